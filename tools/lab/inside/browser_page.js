// The page's half of browser_server.py: it opens and runs sessions of onnxruntime-web.

const SAVED_FILE = 0; // The build has no file system, and its open() gives every file this descriptor.
const ARRAYS = {
  bool: Uint8Array, uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int16: Int16Array,
  uint32: Uint32Array, int32: Int32Array, uint64: BigUint64Array, int64: BigInt64Array,
  float16: Uint16Array, float32: Float32Array, float64: Float64Array,
};
let ort, memory, log = [], saved = [];

export async function start(bundle) {
  for (const level of ["debug", "log", "info", "warn", "error"]) {
    console[level] = (...words) => log.push(words.join(" "));
  }
  const instantiate = WebAssembly.instantiateStreaming;
  WebAssembly.instantiateStreaming = (response, imports) => {
    keepSavedFile(imports.a ?? imports.env);
    return instantiate(response, imports);
  };
  ort = await import(bundle);
  ort.env.wasm.numThreads = 1;
  if (!(await navigator.gpu.requestAdapter())) throw new Error("Chromium has no WebGPU adapter");
}

// Lets the runtime write its optimised model. The imports' names are minified, so they are known by their text.
function keepSavedFile(imports) {
  memory = Object.values(imports).find((value) => value instanceof WebAssembly.Memory);
  const replace = (arity, text, forSavedFile) => {
    const found = Object.entries(imports).filter(([, each]) => each.length === arity && text.test(each));
    if (found.length !== 1) throw new Error(`${found.length} imports match ${text} in this release`);
    const [[name, original]] = found;
    imports[name] = (file, ...rest) => (file === SAVED_FILE ? forSavedFile(...rest) : original(file, ...rest));
  };
  replace(4, /===10\?.*\.push\(/, write); // fd_write, which prints a line at each newline
  replace(1, /:52}$/, () => 0); // fd_close, which only says ENOSYS
}

function write(vectors, count, written) {
  const words = new Uint32Array(memory.buffer);
  let total = 0;
  for (let at = vectors >>> 2; count--; at += 2) {
    saved.push(new Uint8Array(memory.buffer, words[at], words[at + 1]).slice());
    total += words[at + 1];
  }
  words[written >>> 2] = total;
  return 0;
}

const upload = (name, parts) => fetch(`/${name}`, { method: "PUT", body: new Blob(parts) });
const words = (error) => String(error?.message ?? error);

// The server takes the saved model and the log as files.
export async function open(options) {
  [log, saved] = [[], []];
  let refusal = null;
  try {
    await (await ort.InferenceSession.create("/model", options)).release();
  } catch (error) {
    refusal = words(error);
  }
  await upload("log", [log.join("\n")]);
  if (saved.length) await upload("saved", saved);
  saved = [];
  return refusal;
}

export async function uploadMemory() {
  await upload("memory", [new Uint8Array(memory.buffer).slice()]);
}

// Gives why the load failed or null, and then each run's outputs or why it failed.
export async function run({ options, feedSets }) {
  let session;
  try {
    session = await ort.InferenceSession.create("/model", options);
  } catch (error) {
    return [words(error)];
  }
  const results = [null];
  for (const feeds of feedSets) {
    try {
      const outputs = await session.run(mapValues(feeds, decode));
      results.push(Object.fromEntries(session.outputNames.map((name) => [name, encode(outputs[name])])));
    } catch (error) {
      results.push(words(error));
    }
  }
  await session.release().catch(() => {});
  return results;
}

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));
}

function decode({ type, dims, data }) {
  return new ort.Tensor(type, new ARRAYS[type](Uint8Array.fromBase64(data).buffer), dims);
}

function encode({ type, dims, data }) {
  return { type, dims, data: new Uint8Array(data.buffer, data.byteOffset, data.byteLength).toBase64() };
}
