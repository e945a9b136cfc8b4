"""The pipelines that the Python, C++ and C# runners are all held to.

Each case writes a folder whose device stages are for a given provider, and says how it is called. A driver
reads them as a job, and opens each pipeline once. In each of `threads` threads it makes the calls in order,
filling the same feed buffers again and spoiling them after each call, and only then reads all the outputs.
Its answer has the `providers` and each thread's results, or else an `error` and whether a provider was
`unavailable`. The results must be those of the whole model in one session on the CPU.
"""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from onnx_partition import split
from onnx_partition.pipeline.manifest_file import FORMAT, file_hash
from onnx_partition.pipeline.providers import PROVIDERS
from tests.pipeline.chains import fork_texts, parse, write_chain
from tests.runners.values import decode, encode

CASES = {}
ACME = {
    "provider": "AcmeExecutionProvider",
    "provider_description": {"key": "acme", "name": "AcmeExecutionProvider"},
}
# Enough nodes for DirectML to fuse them and reuse their command list, which is what goes stale.
FUSED = (
    "{0}1 = Tanh({1}) {0}2 = Add({0}1, {1}) {0}3 = Sigmoid({0}2) {0}4 = Mul({0}3, {0}1) {0} = Sub({0}4, {1})"
)


@dataclass(frozen=True)
class Previous:
    """A feed that is an output of the call before, in whichever memory that left it."""

    name: str


@dataclass
class Call:
    feeds: dict
    outputs: list = field(default_factory=list)
    keep: list = field(default_factory=list)
    error: str = ""


@dataclass
class Case:
    folder: Path
    whole: onnx.ModelProto
    calls: list = field(default_factory=list)
    options: dict = field(default_factory=dict)
    threads: int = 1
    error: str = ""
    """What opening it must say."""
    unavailable: bool = False
    providers: list = field(default_factory=list)


def case(write):
    CASES[write.__name__] = write
    return write


def write_cases(folder, provider, names=CASES):
    return {name: CASES[name](folder / name, provider) for name in names}


def job(cases, spell=str):
    """`spell` gives a path as the driver's system has it."""

    def feed(value):
        return {"previous": value.name} if isinstance(value, Previous) else encode(value)

    def call(each):
        feeds = {name: feed(value) for name, value in each.feeds.items()}
        return {"feeds": feeds, "outputs": each.outputs, "keep": each.keep}

    return {
        name: {
            "folder": spell(each.folder),
            "options": each.options,
            "threads": each.threads,
            "calls": list(map(call, each.calls)),
        }
        for name, each in cases.items()
    }


def check(case, answer, provider):
    if case.error:
        assert re.search(case.error, answer.get("error", ""), re.S), answer
        assert answer["unavailable"] == case.unavailable
        return
    assert answer.get("providers") == case.providers, answer
    assert len(answer["threads"]) == case.threads
    for results in answer["threads"]:
        for call, expected, result in zip(case.calls, _expected(case), results, strict=True):
            if call.error:
                assert re.search(call.error, result.get("error", ""), re.S), result
                continue
            assert "error" not in result, result
            assert result["outputs"].keys() == expected.keys()
            assert result["on_device"] == (call.keep if PROVIDERS[provider].memory else [])
            for name, value in expected.items():
                _assert_close(decode(result["outputs"][name]), decode(encode(value)), name)


def _expected(case):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = ort.InferenceSession(case.whole.SerializeToString(), options)
    names, feeds, results = [output.name for output in session.get_outputs()], {}, {}
    required = [each.name for each in session.get_inputs() if not each.type.startswith("optional")]
    for call in case.calls:
        if call.error:
            yield None
            continue
        # A session wants every input, so those that the call's outputs do not need are as they last were.
        given = {k: results[v.name] if isinstance(v, Previous) else v for k, v in call.feeds.items()}
        feeds = {name: value for name, value in feeds.items() if name in required} | given
        results = dict(zip(names, session.run(None, feeds), strict=True))
        yield {name: results[name] for name in call.outputs or results if results[name] is not None}


def _assert_close(found, expected, name):
    assert type(found) is type(expected), name
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            _assert_close(*pair, name)
    elif expected.dtype.kind == "f":
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4, err_msg=name)
    else:
        np.testing.assert_array_equal(found, expected, name, strict=True)


def chain(folder, signature, *stages):
    """As `write_chain`. The whole model has the nodes of all the stages."""
    write_chain(folder, signature + " {}", *stages)
    whole = parse(signature + " {}")
    for _, text in stages:
        whole.graph.node.extend(parse(text.replace("__host", "")).graph.node)
    return Case(folder, whole, providers=[PROVIDERS[key].name for key, _ in stages])


def edit_manifest(folder, stage=None, **changes):
    path = folder / "pipeline.json"
    manifest = json.loads(path.read_text())
    (manifest if stage is None else manifest["stages"][stage]).update(changes)
    path.write_text(json.dumps(manifest))


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@case
def tensors_read_on_both_sides_at_changing_sizes(folder, provider):
    made = chain(folder, *fork_texts(provider, "cpu"))
    return replace(made, calls=[Call({"x": normal(seed, n)}) for seed, n in enumerate((3, 3, 700, 1, 3))])


def fork(folder, provider):
    made = tensors_read_on_both_sides_at_changing_sizes(folder, provider)
    return replace(made, calls=made.calls[:1])


@case
def several_threads(folder, provider):
    return replace(tensors_read_on_both_sides_at_changing_sizes(folder, provider), threads=3)


@case
def a_real_split_in_a_folder_with_any_name(folder, provider):
    whole = parse("(float[4,3,3] x) => (float[4] y) { a = Relu(x) d = Det(a) y = Neg(d) }")
    folder = folder / "étapes 段"
    planned = "dml" if provider == "cpu" else provider
    stages = split(whole, folder, planned, placement="ort", check=False).plan.stages
    providers = [PROVIDERS["cpu" if stage.provider.is_cpu else provider].name for stage in stages]
    calls = [Call({"x": normal(seed, 4, 3, 3)}) for seed in range(3)]
    return Case(folder, whole, calls, {"allow_cpu": provider == "cpu"}, providers=providers)


@case
def new_inputs_whichever_outputs_are_asked_for(folder, provider):
    """`x` has one reader in some calls and two in others, and must come from one allocator in all."""
    last = FUSED.format("y", "s")
    made = chain(
        folder,
        "(float[4,3,3] x) => (float[4] d, float[4,3,3] y)",
        (provider, f"(float[4,3,3] x) => (float[4,3,3] a) {{ {FUSED.format('a', 'x')} }}"),
        ("cpu", "(float[4,3,3] a) => (float[4] d) { d = Det(a) }"),
        (provider, f"(float[4,3,3] x, float[4,3,3] a) => (float[4,3,3] y) {{ s = Add(x, a) {last} }}"),
    )
    asked = (["d"], [], [], ["d"], ["y"], ["d"])
    return replace(
        made, calls=[Call({"x": normal(seed, 4, 3, 3)}, names) for seed, names in enumerate(asked)]
    )


def _decoder(folder, provider):
    return chain(
        folder,
        "(float[4,3,3] past) => (float[4] logits, float[4,3,3] present)",
        (provider, f"(float[4,3,3] past) => (float[4,3,3] a) {{ {FUSED.format('a', 'past')} }}"),
        ("cpu", "(float[4,3,3] a) => (float[4] logits) { logits = Det(a) }"),
        (provider, "(float[4,3,3] a) => (float[4,3,3] present) { present = Cos(a) }"),
    )


@case
def a_cache_that_stays_on_the_device(folder, provider):
    """The input comes from the host and from another session, which leads to DirectML's stale binding."""
    feeds = [normal(0, 4, 3, 3), *[Previous("present")] * 3, normal(1, 4, 3, 3), Previous("present")]
    return replace(
        _decoder(folder, provider), calls=[Call({"past": each}, keep=["present"]) for each in feeds]
    )


@case
def a_device_value_after_host_values(folder, provider):
    calls = [
        Call({"past": normal(0, 4, 3, 3)}, ["logits"]),
        Call({"past": normal(1, 4, 3, 3)}, keep=["present"]),
        Call({"past": Previous("present")}, keep=["present"]),
        Call({"past": Previous("present")}),
    ]
    return replace(_decoder(folder, provider), calls=calls)


@case
def only_the_needed_stages_and_their_inputs(folder, provider):
    made = chain(
        folder,
        "(float[2] x, float[2] w) => (float[2] a, float[2] y)",
        (provider, "(float[2] x) => (float[2] a) { a = Neg(x) }"),
        ("cpu", "(float[2] a, float[2] w) => (float[2] y) { y = Add(a, w) }"),
    )
    x, w = normal(0, 2), normal(1, 2)
    calls = [
        Call({"x": x, "w": w}),
        Call({"x": w}, ["a"]),
        Call({"x": x}, error="required inputs are missing: 'w'"),
        Call({"x": x, "v": w}, error="unknown input 'v'; the model has 'x', 'w'"),
        Call({"x": x, "w": w}, ["z"], error="unknown output 'z'; the model has 'a', 'y'"),
        Call({"x": x, "w": w}, keep=["z"], error="unknown output 'z'"),
        Call({"x": x, "w": normal(2, 5)}, error=r"stage 1 \(stage1.onnx, CPU\) failed: .*\bw\b"),
        Call({"x": w, "w": x}),
    ]
    return replace(made, calls=calls)


@case
def an_input_with_a_default(folder, provider):
    """The stage after it is fed by two sessions in turn, whose buffers have the same ids on DirectML."""
    ports = "(float[2] x, float[2] w) => (float[2] {0}) <float[2] w = {{1, 1}}>"
    made = chain(
        folder,
        ports.format("y"),
        (provider, ports.format("b") + " { b = Add(x, w) }"),
        (provider, f"(float[2] b) => (float[2] y) {{ {FUSED.format('y', 'b')} }}"),
    )
    feeds = [{"x": normal(seed, 2)} | ({"w": normal(seed + 9, 2)} if seed % 2 else {}) for seed in range(5)]
    return replace(made, calls=list(map(Call, feeds)))


@case
def an_output_that_is_a_default(folder, provider):
    ports = "(float[2] x, float[2] w) => (float[2] y, float[2] w) <float[2] w = {1, 1}>"
    made = chain(folder, ports, (provider, ports + " { a = Add(x, w) y = Neg(a) }"))
    return replace(made, calls=[Call({"x": normal(0, 2)}), Call({"x": normal(1, 2), "w": normal(2, 2)})])


@case
def optional_values(folder, provider):
    made = chain(
        folder,
        "(float[2] x, optional(float[2]) o) => (float[2] y, optional(float[2]) p)",
        ("cpu", "(optional(float[2]) o) => (optional(float[2]) p) { p = Identity(o) }"),
        ("cpu", "(optional(float[2]) p) => (float f) { h = OptionalHasElement(p) f = Cast<to = 1>(h) }"),
        (provider, "(float[2] x, float f) => (float[2] y) { y = Add(x, f) }"),
    )
    x = normal(0, 2)
    return replace(made, calls=[Call({"x": x, "o": normal(1, 2)}), Call({"x": x})])


@case
def outputs_that_are_inputs(folder, provider):
    ports = "float[n] x, string[2] s, seq(float[2]) q"
    made = chain(
        folder,
        f"({ports}) => ({ports}, float[n] y)",
        (provider, "(float[n] x) => (float[n] x, float[n] y) { y = Neg(x) }"),
    )
    others = {"s": np.array(["", "naïve"], object), "q": [normal(5, 2), normal(6, 2)]}
    calls = [
        Call({"x": normal(0, 3), **others}),
        Call({"x": normal(1, 3), **others}, keep=["y"]),
        Call({"x": Previous("y"), **others}),
    ]
    return replace(made, calls=calls)


@case
def strings_sequences_and_maps(folder, provider):
    second = "i = Constant<value = int64 {1}>() b = SequenceAt(q, i)"
    zipped = "m = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(b)"
    made = chain(
        folder,
        "(string[1,2] s) => (string[1,2] t, seq(float[1,2]) q, seq(map(int64, float)) m)",
        ("cpu", "(string[1,2] s) => (string[1,2] t, float[1,2] a) { t = Identity(s) a = Cast<to = 1>(s) }"),
        (provider, "(float[1,2] a) => (seq(float[1,2]) q) { n = Neg(a) q = SequenceConstruct(a, n) }"),
        (provider, f"(seq(float[1,2]) q) => (float[1,2] b) {{ {second} }}"),
        ("cpu", f"(float[1,2] b) => (seq(map(int64, float)) m) {{ {zipped} }}"),
    )
    return replace(
        made, calls=[Call({"s": np.array([texts], object)}) for texts in (["1.5", "-2"], ["3", "4"])]
    )


@case
def empty_tensors(folder, provider):
    ports = "(float[n] a, float[m] b) => (float[n] x, float[m] y, float[n] a)"
    made = chain(folder, ports, (provider, ports + " { x = Neg(a) y = Abs(b) }"))
    sizes = ((0, 5), (2, 0), (0, 0), (2, 5))
    return replace(made, calls=[Call({"a": normal(n, n), "b": normal(m, m)}) for n, m in sizes])


@case
def a_sequence_with_an_empty_tensor(folder, provider):
    ports = "(float[n] a, float[m] b) => (seq(float[k]) q)"
    made = chain(folder, ports, (provider, ports + " { c = Neg(b) q = SequenceConstruct(a, c) }"))
    error = "DirectML cannot download a sequence with an empty tensor" if provider == "dml" else ""
    mixed, empty = ({"a": normal(0, 0), "b": normal(1, size)} for size in (2, 0))
    return replace(made, calls=[Call(mixed, error=error), Call(empty)])


@case
def every_kind_of_number_uploaded_and_downloaded(folder, provider):
    types = {"bool": bool, "uint8": np.uint8, "int32": np.int32, "int64": np.int64}
    types |= {"float16": np.float16, "double": np.float64}

    def ports(*prefixes):
        return ", ".join(f"{name}[3] {prefix}_{name}" for prefix in prefixes for name in types)

    def stage(prefix):
        nodes = " ".join(f"{prefix}_{name} = Identity(x_{name})" for name in types)
        return provider, f"({ports('x')}) => ({ports(prefix)}) {{ {nodes} }}"

    made = chain(folder, f"({ports('x')}) => ({ports('a', 'b')})", stage("a"), stage("b"))
    feeds = [
        {f"x_{name}": np.array(row, kind) for name, kind in types.items()} for row in ([1, 0, 7], [0, 9, 0])
    ]
    return replace(made, calls=list(map(Call, feeds)))


@case
def one_tensor_in_both_memories_of_a_stage(folder, provider):
    second = "(float[3] a, float m, float m__host) => (float[3] y) { c = Clip(a, m__host) y = Add(c, m) }"
    made = chain(
        folder,
        "(float[3] x) => (float[3] y)",
        (provider, "(float[3] x) => (float m, float[3] a) { m = ReduceMin<keepdims = 0>(x) a = Neg(x) }"),
        (provider, second),
    )
    return replace(made, calls=[Call({"x": normal(seed, 3)}) for seed in range(3)])


@case
def external_data(folder, provider):
    """The further files end on each side of where SHA-256 needs another block, or a reader another chunk."""
    ports = "(float[40000] x) => (float y)"
    made = chain(folder, ports, (provider, ports + " { a = Mul(x, w) y = ReduceMax<keepdims = 0>(a) }"))
    made.whole.graph.initializer.append(onnx.numpy_helper.from_array(normal(0, 40000), "w"))
    made.whole.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    stage = onnx.load_from_string(made.whole.SerializeToString())
    onnx.save(stage, folder / "stage0.onnx", save_as_external_data=True, location="weights")
    for size in (0, 55, 56, 64, 65535, 65536):
        (folder / f"weights{size}").write_bytes(np.random.default_rng(size).bytes(size))
    data = {path.name: file_hash(path) for path in folder.glob("weights*")}
    edit_manifest(folder, 0, sha256=file_hash(folder / "stage0.onnx"), data=data)
    return replace(made, calls=[Call({"x": np.float32([2])})])


@case
def format_2(folder, provider):
    made = fork(folder, provider)
    edit_manifest(folder, format=2)
    edit_manifest(folder, 0, provider_description={"key": provider, "title": "Mine"})
    return replace(
        made, calls=[*made.calls, Call({"x": normal(0, 2, 2)}, error=r"stage0.onnx, Mine\) failed")]
    )


@case
def a_missing_provider(folder, provider):
    made = fork(folder, provider)
    edit_manifest(folder, format=2)
    edit_manifest(folder, 2, **ACME)
    return replace(
        made, error=r"stage 2 \(stage2.onnx, .*is not in th.*(allow_cpu|AllowCpu)", unavailable=True
    )


@case
def a_missing_provider_with_the_cpu_allowed(folder, provider):
    made = a_missing_provider(folder, provider)
    providers = [*made.providers[:2], PROVIDERS["cpu"].name]
    return replace(made, error="", options={"allow_cpu": True}, providers=providers)


@case
def options_for_an_unknown_provider(folder, provider):
    options = {"provider_options": {"dnl": {"device_id": "1"}}}
    return replace(fork(folder, provider), options=options, error="unknown provider 'dnl'.*dml")


@case
def the_session_options_reach_the_session(folder, provider):
    made = fork(folder, provider)
    edit_manifest(folder, 1, session_options={"config": {"session.load_model_format": "ORT"}})
    return replace(made, error=r"stage 1 \(stage1.onnx, CPU\) failed to load: .*ORT model verification")


@case
def a_changed_file(folder, provider):
    made = fork(folder, provider)
    stage = onnx.load(folder / "stage1.onnx")
    stage.doc_string = "edited"
    onnx.save(stage, folder / "stage1.onnx")
    return replace(made, error=r"stage1.onnx: has changed since it was split")


@case
def a_changed_file_with_hashes_unchecked(folder, provider):
    return replace(a_changed_file(folder, provider), error="", options={"check_hashes": False})


@case
def changed_weights(folder, provider):
    made = external_data(folder, provider)
    (folder / "weights").write_bytes((folder / "weights").read_bytes()[:-1] + b"\0")
    return replace(made, error="weights: has changed since it was split")


@case
def a_missing_file(folder, provider):
    made = fork(folder, provider)
    (folder / "stage2.onnx").unlink()
    return replace(
        made, options={"check_hashes": False}, error="stage2.onnx: is missing, but pipeline.json lists"
    )


@case
def no_manifest(folder, provider):
    made = fork(folder, provider)
    (folder / "pipeline.json").unlink()
    return replace(made, error="has no pipeline.json; give the folder that `partition split` wrote")


@case
def a_manifest_that_is_cut_short(folder, provider):
    made = fork(folder, provider)
    (folder / "pipeline.json").write_text('{"format": 1, "inp')
    return replace(made, error="pipeline.json: ")


def _add_damaged(name, error, stage=None, **changes):
    def write(folder, provider):
        made = fork(folder, provider)
        edit_manifest(folder, stage, **changes)
        return replace(made, error=error)

    CASES[name] = write


def _ports(name, tensor):
    return [{"name": name, "tensor": tensor, "memory": "host"}]


_add_damaged(
    "a_newer_format",
    f"pipeline.json: format {FORMAT + 1} is newer than this",
    format=FORMAT + 1,
    stages=0,
)
_add_damaged(
    "a_file_above_the_folder", "is not inside the pipeline's folder", 1, file="a\\..\\..\\stage1.onnx"
)
_add_damaged("a_file_with_a_full_path", "is not inside the pipeline's folder", 1, data={"/weights": ""})
_add_damaged("an_unknown_provider", "unknown provider 'AcmeExecutionProvider'", 1, provider=ACME["provider"])
_add_damaged("an_unknown_level", "optimization.*most", 1, session_options={"optimization": "most"})
_add_damaged("a_tensor_with_no_source", "reads 'z', which nothing before it", 1, inputs=_ports("a", "z"))
_add_damaged(
    "a_tensor_with_two_sources", "makes 'x', which already has a source", 1, outputs=_ports("b", "x")
)
_add_damaged("an_output_with_no_source", "no stage makes the output 'z'", outputs=["z"])
_add_damaged("an_input_that_the_file_lacks", "lists 'z', which the file lacks", 1, inputs=_ports("z", "a"))
_add_damaged("an_output_that_the_file_lacks", "lists 'z', which the file lacks", 1, outputs=_ports("z", "b"))
