"""CUDA's failed runs against each release of the real provider: a hazard just where its kernel refuses."""

# ruff: noqa: E501

import json

import onnx
import pytest

from onnx_partition.analysis.simulate import simulate
from onnx_partition.model.io.files import read_model
from onnx_partition.providers.target import make_target
from tests.lab.test_kernel_hazards import model_of
from tools.lab.interpreters import optimizer_python
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab

NINE = "float[2,2,2,2,2,2,2,2,2] x"
QUERY = "float16[1,2,32] x, float16[1,2,16] k, int32[1] n"
GROUPED = 't = Constant <value = int32 {{2}}> ()\ny, a, b = ms.GroupQueryAttention <num_heads = 2, kv_num_heads = 1{}> (x, k, k, "", "", n, t{})'
RESIZE = 's = Constant <value_floats = [{}]> ()\ny = Resize <mode = "linear", {}> (x, "", s)'
NBITS = "y = ms.MatMulNBits <K = 32, N = 2, bits = 4, block_size = 32> (x, w, s{})"
PACKED = "float[1,32] x, uint8[2,1,16] w, float[2] s"

# The opset, the inputs and the nodes. Beside what fails stands the nearest case that does not.
CASES = [
    (21, "int8[2,4] x, float[2,2] s", "y = DequantizeLinear <block_size = 2> (x, s)"),
    (21, "float[2,4] x, float[2,2] s", "y = QuantizeLinear <block_size = 2> (x, s)"),
    (21, "float[2,4] x, float[2,2] s", "q = QuantizeLinear <block_size = 2, output_dtype = 22> (x, s)\ny = DequantizeLinear <block_size = 2> (q, s)"),
    (13, "int8[4] x, float[4] s", "y = DequantizeLinear <axis = 0> (x, s)"),
    (13, "int8[4,1] x, float[4] s", "y = DequantizeLinear <axis = 0> (x, s)"),
    (17, "int8[4,4] x, int8 a, int8[4] z", "y = MatMulInteger(x, x, a, z)"),
    (17, "int8[4,4] x, int8 z", "y = MatMulInteger(x, x, z, z)"),
    (17, "int8[4,4] x, int8 z", 'y = MatMulInteger(x, x, "", z)'),
    (17, "int8[1,2,32] x, int8[32,96] w, float[96] b, float s", 'z = Constant <value = int8 {3}> ()\ny = ms.QAttention <num_heads = 2> (x, w, b, s, s, "", z, z)'),
    (17, PACKED, NBITS.format(', "", "", s')),
    (17, PACKED, NBITS.format("")),
    (18, "int64[2,2] x, int64[1,2] i, int64[1] u", 'y = ScatterND <reduction = "add"> (x, i, u)'),
    (18, "float[2,2] x, int64[1,2] i, float[1] u", 'y = ScatterND <reduction = "add"> (x, i, u)'),
    (20, "float x", "y = Gelu(x)"),
    (20, "float[1] x", "y = Gelu(x)"),
    (17, f"{NINE}, int64[1] k", "y, i = TopK(x, k)"),
    (17, f"{NINE}, int64[18] p", "y = Pad(x, p)"),
    (17, NINE, "y = Transpose(x)"),
    (17, NINE, "y = Transpose <perm = [8, 7, 6, 5, 4, 3, 2, 0, 1]> (x)"),
    (17, NINE, "y = ReduceMax <axes = [3]> (x)"),
    (16, "float[1,1,2,2,2] x, float[1,2,2,2,3] g", "y = GridSample(x, g)"),
    (20, "float[1,1,2,2,2] x, float[1,2,2,2,3] g", "y = GridSample(x, g)"),
    (18, "float[1,1,4,4] x", RESIZE.format("1.0, 1.0, 2.0, 2.0", 'coordinate_transformation_mode = "half_pixel_symmetric"')),
    (18, "float[1,4,4,3] x", RESIZE.format("1.0, 0.5, 0.5, 1.0", "antialias = 1")),
    (18, "uint8[1,4,4,3] x", RESIZE.format("1.0, 0.5, 0.5, 1.0", "antialias = 1")),
    (18, "uint8[1,3,4,4] x", RESIZE.format("1.0, 1.0, 0.5, 0.5", "antialias = 1")),
    (23, "float[1,2,2,8] x", "y, k, v, q = Attention <qk_matmul_output_mode = 3> (x, x, x, \"\", x, x)"),
    (23, "float[1,2,2,8] x", "y = Attention <qk_matmul_output_mode = 3> (x, x, x)"),
    (17, "float x", "y = ms.Gelu(x)"),
    (17, "float[1,2,32] x, float[1,2,2,16] k", "y, a, b = ms.MultiHeadAttention <num_heads = 2> (x, k, k)"),
    (17, "float[1,2,32] x, float[1,2,2,16] k", "y = ms.MultiHeadAttention <num_heads = 2> (x, k, k)"),
    (17, "float[1,2,32] x, float[1,2,2,16] p", 'y = ms.MultiHeadAttention <num_heads = 2> (x, x, x, "", "", "", p, p)'),
    (17, "float[1,2,32] x, float[1,2,2,16] p", 'y, a, b = ms.MultiHeadAttention <num_heads = 2> (x, x, x, "", "", "", p, p)'),
    (17, QUERY, GROUPED.format("", "")),
    (17, f"{QUERY}, float16[1,1,2,2] m", GROUPED.format("", ', "", "", "", m')),
    (17, f"{QUERY}, float16[1,1,2,2] m", GROUPED.format(", smooth_softmax = 1", ', "", "", "", m')),
    (17, "float[1,2,8] x, float[8] g", "y, m, s = ms.SkipLayerNormalization(x, x, g, g)"),
    (17, "float[1,2,8] x, float[8] g", "a, m, s, t = ms.SkipLayerNormalization(x, x, g, g)\ny = Add(a, t)"),
    (17, "float[1,32,2,2] x, float[32] g", "y = ms.GroupNorm <groups = 2, activation = 0, channels_last = 0> (x, g, g)"),
    (17, "float16[1,2,2,32] x, float16[32] g", "y = ms.GroupNorm <groups = 2, activation = 0> (x, g, g)"),
    (17, "float[0,4] x", "y = ReduceMax <axes = [0], keepdims = 0> (x)"),
    (17, "float[0,4] x", "y = ReduceMax <axes = [0]> (x)"),
    (17, "float[0,4] x", "y = ReduceMax <axes = [1], keepdims = 0> (x)"),
    (17, "float[0,4] x", "y = ReduceMax(x)"),
    (17, "float[0,1,2,2] x", "y, i = MaxPool <kernel_shape = [1, 1]> (x)"),
    (17, "float[0,1,2,2] x", "y = MaxPool <kernel_shape = [1, 1]> (x)"),
    (17, "float[0,2,2] x, float[2] s", "y = InstanceNormalization(x, s, s)"),
    (17, "float[0,2] x, bool[0] c", "y = Compress <axis = 0> (x, c)"),
    (18, "float[0,2] x, int64[1] a", "y = ReduceL1(x, a)"),
]  # fmt: skip

RUN_EACH = """
import json, os, sys, numpy, onnxruntime as ort
for path in sys.argv[1:]:
    if os.fork():
        if os.wait()[1]:
            print(json.dumps("crash"), flush=True)
        continue
    error = ""
    try:
        session = ort.InferenceSession(path, providers=["CUDAExecutionProvider"], enable_fallback=False)
        session.disable_fallback()
        kind = lambda value: {"float": "float32"}.get(value.type[7:-1], value.type[7:-1])
        session.run(None, {v.name: numpy.ones(v.shape, kind(v)) for v in session.get_inputs()})
    except Exception as failure:
        error = str(failure)
    print(json.dumps(error), flush=True)
    os._exit(0)
"""


@pytest.mark.parametrize("release", ["1.32", "1.24", "1.23"])
def test_a_run_fails_just_where_a_hazard_says_and_in_its_words(release, run_python, tmp_path):
    real = lab_target("cuda", release)
    if real != lab_target("cuda") and not real.folder.exists():
        pytest.skip("an older release takes a minute to install, which `python -m tools.lab rules` does")
    paths = [tmp_path / f"{index}.onnx" for index in range(len(CASES))]
    for case, path in zip(CASES, paths, strict=True):
        onnx.save(model_of(*case), path)
    done = run_python(real, "-c", RUN_EACH, *paths)
    errors = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('"')]
    target = make_target("cuda", ort=release, python=optimizer_python(release))
    misses = []
    for case, path, error in zip(CASES, paths, errors, strict=True):
        messages = [each.message for each in simulate(read_model(path), target).errors]
        messages = ["crash" if "violation" in each or "crashes" in each else each for each in messages]
        if bool(messages) != bool(error) or not all(each in error for each in messages):
            misses.append((case[2], messages, error))
    assert misses == []
    assert sum(map(bool, errors)) > 15
