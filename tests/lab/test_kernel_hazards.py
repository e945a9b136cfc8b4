"""Each hazard of WebGPU and CUDA against the real provider: it fails then and there, with that message."""

import json

import onnx
import pytest

import onnx_partition
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab

IMAGE, ROWS = "float[1,2,4,4] x", "float[1,2,32] x"
QUERY = f"{ROWS}, float[1,2,16] k, float[1,1,4,16] past, int32[1] lengths, int32 total"
GROUPED = "ms.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, {}> (x, k, k, past, past, lengths, total)"
NBITS = "ms.MatMulNBits <K = 32, N = 2, bits = 4, block_size = 32{}> (x, w, s{})"
PACKED = f"{ROWS}, uint8[2,1,16] w, float[2] s"
SCATTER = "float[2,2] x, int64[2,2] i"

# The code, the opset, the inputs and the node, whose outputs are the model's.
LOADS = {
    "cuda": [
        (
            "training-mode",
            15,
            f"{IMAGE}, float[2] p",
            "y, m, v = BatchNormalization <training_mode = 1> (x, p, p, p, p)",
        ),
        ("scatter-reduction", 18, SCATTER, 'y = ScatterElements <reduction = "mean"> (x, i, x)'),
        ("scatter-reduction", 18, f"{SCATTER}, float[2] u", 'y = ScatterND <reduction = "mean"> (x, i, u)'),
        ("activation", 17, f"{IMAGE}, float[2,2,1,1] w", 'y = ms.FusedConv <activation = "Tanh"> (x, w)'),
        ("cast-saturate", 19, IMAGE, "y = Cast <to = 10, saturate = 0> (x)"),
        ("precision", 23, IMAGE, "y = Attention <softmax_precision = 11> (x, x, x)"),
        ("precision", 23, f"{IMAGE}, float[4] s", "y = RMSNormalization <stash_type = 10> (x, s)"),
        (
            "attention-mode",
            17,
            QUERY.replace("float", "float16"),
            f"y, a, b = {GROUPED.format('local_window_size = 0')}",
        ),
        ("prepacked-weight", 17, PACKED, f"y = {NBITS.format(', weight_prepacked = 1', '')}"),
    ],
    "webgpu": [
        (
            "float16",
            17,
            "float16[1,1,4,4] x",
            "w = Constant <value = float16[1,1,1,1] {1}> ()\ny = Conv(x, w)",
        ),
        ("scatter-reduction", 18, SCATTER, 'y = ScatterElements <reduction = "mean"> (x, i, x)'),
        (
            "activation",
            17,
            "float[3,1,2] x, float[1,6,2] w",
            'y = GRU <hidden_size = 2, activations = ["Elu", "Tanh"]> (x, w, w)',
        ),
        ("attention-mode", 17, QUERY, f"y, a, b = {GROUPED.format('causal = 0')}"),
    ],
}
# The last one crashes the process.
RUNS = [
    ("float16", 17, "float16[2] x", "y = Neg(x)"),
    (
        "activation",
        17,
        "float[3,1,2] x, float[1,8,2] w",
        'y = LSTM <hidden_size = 2, activations = ["Elu", "Tanh", "Tanh"]> (x, w, w)',
    ),
    (
        "training-mode",
        15,
        f"{IMAGE}, float[2] p",
        "y, m, v = BatchNormalization <training_mode = 1> (x, p, p, p, p)",
    ),
    ("high-rank", 17, "float[1,1,2,2,2] x", "y = ConvTranspose(x, x)"),
    ("high-rank", 17, "float[1,1,2,2,2,2] x", "y = Conv(x, x)"),
    ("conv-groups", 17, "float[1,2,2,2,2] x, float[2,1,1,1,1] w", "y = Conv <group = 2> (x, w)"),
    ("pool-indices", 17, IMAGE, "y, i = MaxPool <kernel_shape = [2, 2]> (x)"),
    ("pool-indices", 17, IMAGE, "y = MaxPool <kernel_shape = [2, 2], storage_order = 1> (x)"),
    (
        "antialias",
        18,
        "float[1,1,4,4] x, int64[4] s",
        'y = Resize <mode = "linear", antialias = 1> (x, "", "", s)',
    ),
    ("broadcast-scale", 17, f"{IMAGE}, float[2,1,4] s", "y = LayerNormalization(x, s)"),
    ("empty-input", 17, "float[2,0] x", "y = ReduceMax(x)"),
    ("training-outputs", 17, f"{ROWS}, float[32] s", "y, mean = ms.SkipLayerNormalization(x, x, s)"),
    (
        "attention-mask",
        17,
        f"{ROWS}, int32[1,2] m",
        'y = ms.MultiHeadAttention <num_heads = 2> (x, x, x, "", m)',
    ),
    ("attention-packed", 17, "float[1,2,2,3,16] x", "y = ms.MultiHeadAttention <num_heads = 2> (x)"),
    ("attention-mode", 17, QUERY, f"y, a, b, scores = {GROUPED.format('qk_output = 1')}"),
    ("quantization-groups", 17, f"{PACKED}, int32[32] g", "y = " + NBITS.format("", ', "", g')),
    ("many-outputs", 17, "float[32] x", ", ".join(f"y{n}" for n in range(32)) + " = Split(x)"),
    ("attention-bias", 17, f"{ROWS}, float[32,96] w", "y = ms.Attention <num_heads = 2> (x, w)"),
]

OPEN_AND_RUN = """
import json, sys, numpy, onnxruntime as ort
target, capture, *paths = sys.argv[1:]
if target == "webgpu":
    import onnxruntime_ep_webgpu as plugin
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == "WebGpuExecutionProvider"][-1:]
sessions = []
for path in paths:
    options, error = ort.SessionOptions(), ""
    providers = [("CUDAExecutionProvider", {"enable_cuda_graph": capture})]
    if target == "webgpu":
        providers = options.add_provider_for_devices(devices, {"enableGraphCapture": capture})
    try:
        sessions.append(session := ort.InferenceSession(path, options, providers, enable_fallback=False))
        kind = lambda value: "float32" if value.type == "tensor(float)" else value.type[7:-1]
        if capture == "0":
            session.run(None, {v.name: numpy.ones(v.shape, kind(v)) for v in session.get_inputs()})
    except Exception as failure:
        error = str(failure)
    print(json.dumps(error), flush=True)
"""


def model_of(opset, inputs, nodes):
    outputs = nodes.splitlines()[-1].partition(" = ")[0]
    head = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    return onnx.parser.parse_model(
        f"{head} case ({inputs}) => ({outputs}) {{ {nodes.replace('ms.', 'com.microsoft.')} }}"
    )


@pytest.fixture
def hazards_of(launcher):
    def predict(model, target):
        settings = {"without": lab_target(target).lacks, "python": launcher("cpu")}
        return onnx_partition.analyze(model, providers=target, **settings).hazards

    return predict


@pytest.fixture
def errors_of(run_python, tmp_path):
    def ask(models, target, capture, device=None):
        paths = [tmp_path / f"{index}.onnx" for index in range(len(models))]
        for model, path in zip(models, paths, strict=True):
            onnx.save(model, path)
        done = run_python(device or target, "-c", OPEN_AND_RUN, target, str(int(capture)), *paths)
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith('"')]

    return ask


@pytest.mark.parametrize(("target", "case"), [(key, case) for key, cases in LOADS.items() for case in cases])
def test_a_failed_load_is_foreseen_with_its_message(target, case, observe, hazards_of):
    model = model_of(*case[1:])
    (hazard,) = [hazard for hazard in hazards_of(model, target) if hazard.when == "load"]
    assert (hazard.code, hazard.severity) == (case[0], "error")
    assert hazard.message in observe(model, target).error


def test_a_failed_run_on_webgpu_is_foreseen_with_its_message(observe, hazards_of, errors_of):
    models = [model_of(*case[1:]) for case in RUNS]
    errors = errors_of(models, "webgpu", capture=False)
    for case, model, error in zip(RUNS, models, [*errors, "the process ended"], strict=True):
        (hazard,) = [hazard for hazard in hazards_of(model, "webgpu") if hazard.when != "speed"]
        assert (hazard.code, hazard.when) == (case[0], "run")
        assert observe(model, "webgpu").error is None, case
        assert error and hazard.message in error, case


@pytest.mark.parametrize("target", ["cuda", "webgpu"])
def test_graph_capture_is_refused_just_where_a_blocker_is_noted(target, hazards_of, errors_of):
    bodies = [
        "y = Neg(x)",
        "a = Neg(x)\nb = Hardmax(a)\ny = Neg(b)",
        # WebGPU leaves this to the CPU at no cost, but not once it is asked to capture.
        "s = Shape(x)\nturned = Concat <axis = 0> (s, s)\ny = Expand(x, turned)",
        # And this costs a copy only as long as it is not asked to.
        "mask = Cast <to = 1> (i)\ny = Mul(x, mask)",
    ]
    models = [model_of(17, "float[n] x, int64[n] i", body) for body in bodies]
    noted = [any(hazard.code == "graph-capture" for hazard in hazards_of(model, target)) for model in models]
    assert noted == ["graph capture" in error for error in errors_of(models, target, capture=True)]
    assert set(noted) == {True, False}


def normalization(before, inside, residual):
    """A layer normalisation in small nodes, with a Cast before it, one inside it, or both."""
    scale = "Constant <value = float[4] {1, 2, 3, 4}> ()"
    nodes = [
        "r = Relu(x)",
        "c = Cast <to = 1> (r)" if before else "c = Neg(r)",
        "two = Constant <value = float {2}> ()",
        f"scale = {scale}\ng = Cast <to = {10 if inside else 1}> (scale)",
        "m = ReduceMean <axes = [-1]> (c)\nd = Sub(c, m)\np = Pow(d, two)\nv = ReduceMean <axes = [-1]> (p)",
        "e = Add(v, two)\ns = Sqrt(e)\nn = Div(d, s)",
        "h = Cast <to = 10> (n)\nk = Mul(h, g)" if inside else "k = Mul(n, g)",
        "o = Add(k, g)",
        "y = Mul(o, c)" if residual else "y = Neg(o)",
    ]
    return model_of(14, f"{'float16' if before else 'float'}[2,4] x", "\n".join(nodes))


def test_a_cast_fused_into_a_normalization_fails_just_where_foreseen(launcher, errors_of):
    kinds = [(False, False, False), (False, True, False), (True, False, False), (True, True, False)]
    models = [normalization(*kind) for kind in (*kinds, (True, False, True))]
    errors = errors_of(models, "webgpu", capture=False, device="webgpu-f16")
    for model, error in zip(models, errors, strict=True):
        hazards = onnx_partition.analyze(model, providers="webgpu", python=launcher("cpu")).errors
        assert [hazard.message in error for hazard in hazards] == ([True] if error else [])
    assert any(errors) and not all(errors)
