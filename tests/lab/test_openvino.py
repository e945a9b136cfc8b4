"""OpenVINO's hazards against the real provider, and its GPU's claims with a stand-in for the device."""

# ruff: noqa: E501

import json
import os
import shutil
import subprocess

import onnx
import pytest

import onnx_partition
from onnx_partition.observe.inquiry import name_nodes
from tools.lab.comparison import Verdict
from tools.lab.install import install
from tools.lab.score import Judge
from tools.lab.targets import LAB, lab_target

pytestmark = pytest.mark.lab

# The hazard, the opset, the inputs, the weights, and the node that makes `r`.
FAILING = """
activation            | 17 | float[T,1,1] x, float[1,1,1] w | | r = RNN<hidden_size=1, activations=["Elu"]>(x, w, w)
computed-weight       | 17 | float[N,16] x, uint8[1,1,8] w, float[1] s | | r = ms.MatMulNBits<K=16, N=1, block_size=16, bits=4>(x, w, s)
dropout-on-input      | 22 | float[N] x | | r = Dropout(x)
dynamic-dimension     | 17 | float[1,1,4] x, float[O,1,3] w | | r = Conv(x, w)
dynamic-dimension     | 17 | float[N,1,4,4] x | | r = GlobalLpPool(x)
dynamic-dimension     | 17 | float[T,N,1] x | float[1,1,1] w = {1} | r = RNN<hidden_size=1>(x, w, w, "", "", w)
dynamic-dimension     | 17 | float[1,K,C] x, float[1,1,K] s | int64[1] m = {5} | k = NonMaxSuppression(x, s, m) r = Cast<to=1>(k)
dynamic-rank          | 17 | float[N,2] x, int64[K] k | | r = ReduceSum(x, k)
dynamic-rank          | 17 | float[N,2] x, int64[A,B] k | | r = GatherND(x, k)
dynamic-rank          | 17 | float[N] x, bool[N] k | | r = Compress(x, k)
dynamic-rank          | 17 | float[N,1] x | | r = Squeeze(x)
mixed-types           | 17 | float[N,2] x, float[2] s, float16[2] m | | r = BatchNormalization(x, s, s, m, m)
omitted-input         | 17 | float[N,2] x | | r = ReduceSum(x, "")
pad-size              | 17 | float[2] x | int64[2] p = {0, 3} | r = Pad<mode="reflect">(x, p)
quantization-blocks   | 21 | float[1,4] x, float[1,2] s | | q = QuantizeLinear<block_size=2>(x, s) r = Cast<to=1>(q)
quantization-blocks   | 21 | int8[7,1] q, float[2,1] s | | r = DequantizeLinear<axis=0, block_size=4>(q, s)
quantization-blocks   | 21 | int8[1,8] q, float[1,2] s | | r = DequantizeLinear<axis=-1, block_size=4>(q, s)
rank                  | 17 | float[1,1,2,2,2,2] x | | r = MaxPool<kernel_shape=[1,1,1,1]>(x)
rank                  | 17 | float[N,2] x, float[2] g | | r = ms.SkipLayerNormalization(x, x, g, g)
scaled-vector-product | 17 | float[N,4,2] x | float[2] w = {1, 2} | r = MatMul(x, w)
zero-point            | 17 | float[N,2] x, float[2] s | | q = QuantizeLinear(x, s) r = Cast<to=1>(q)
zero-point            | 17 | float[N,2] x, int8[2,2] w, float[1] s, float[2] b | | r = ms.DynamicQuantizeMatMul(x, w, s, "", b)
"""
# What the GPU takes and the CPU device does not, or the other way round, and one that both take.
DEVICE_DEPENDENT = """
sinh    | 17 | float[4] x | | r = Sinh(x)
scalar  | 17 | float x | | less = Less(x, x) r = Cast<to=1>(less)
uint32  | 17 | float[4] x | | c = Cast<to=12>(x) s = Add(c, c) r = Cast<to=1>(s)
int16   | 17 | float[4] x | | c = Cast<to=5>(x) s = Add(c, c) r = Cast<to=1>(s)
grouped | 17 | float[1,1,16] x, float[1,1,4,16] k, int32[1] m | | r, p, q = ms.GroupQueryAttention<num_heads=1, kv_num_heads=1>(x, x, x, k, k, m, m)
"""
# Saving in ORT format assigns the nodes and compiles none.
CLAIMS = """
import json, sys, onnxruntime as ort
claimed = []
for path in sys.argv[1:]:
    options = ort.SessionOptions()
    options.optimized_model_filepath = path + ".ort"
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = ort.InferenceSession(path, options, [("OpenVINOExecutionProvider", {"device_type": "GPU"})])
    claims = session.get_provider_graph_assignment_info()
    claimed.append({node.name: claim.ep_name for claim in claims for node in claim.get_nodes()})
print(json.dumps(claimed))
"""


def models(table):
    for line in table.strip().splitlines():
        label, opset, inputs, weights, body = (part.strip() for part in line.split("|"))
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> g ({inputs}) => (float[] y)'
            f"<{weights}> {{ {body.replace('ms.', 'com.microsoft.')} n = Neg(r) a = Abs(n) y = Sin(a) }}"
        )
        name_nodes(model)
        yield label, model


@pytest.mark.parametrize(("code", "model"), [pytest.param(*case, id=case[0]) for case in models(FAILING)])
def test_a_hazard_is_a_real_failure_of_its_node(code, model):
    judge = Judge(lab_target("openvino"))
    score = judge.score(model)
    assert score.verdict is Verdict.FORESEEN, score.details
    assert [hazard.code for hazard in judge.predict(model).errors] == [code]


def test_a_reduced_concat_that_loads_has_the_wrong_shape(run_python, tmp_path):
    [(_, model)] = models(
        "joined | 17 | float[2,4] x | | c = Concat<axis=1>(x, x) r = ReduceMax<axes=[1]>(c)"
    )
    onnx.save(model, tmp_path / "model.onnx")
    code = (
        "import sys, numpy, onnxruntime as ort;"
        "session = ort.InferenceSession(sys.argv[1], providers=['OpenVINOExecutionProvider']);"
        "print(session.run(None, {'x': numpy.ones((2, 4), 'f')})[0].shape)"
    )
    assert run_python("openvino", "-c", code, tmp_path / "model.onnx").stdout.strip() == "(2, 4)"
    [error] = onnx_partition.analyze(model, "openvino").errors
    assert (error.code, error.when, error.op_type) == ("reduced-concat", "run", "ReduceMax")


def test_the_gpu_claims_what_its_rules_say(tmp_path):
    target = lab_target("openvino")
    install(target)
    [package] = target.folder.glob("lib/*/site-packages/onnxruntime")
    shutil.copytree(package, tmp_path / "onnxruntime", copy_function=os.symlink)
    for core in tmp_path.glob(
        "onnxruntime/capi/libopenvino.so*"
    ):  # It looks for plugins beside its real file.
        real = core.readlink()
        core.unlink()
        shutil.copy(real, core)
    plugin = tmp_path / "onnxruntime/capi/libopenvino_intel_gpu_plugin.so"
    plugin.unlink()
    source = LAB / "standins/openvino_gpu.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN", source, "-o", plugin], check=True)
    cases = dict(models(DEVICE_DEPENDENT))
    for label, model in cases.items():
        onnx.save(model, tmp_path / label)
    done = subprocess.run(
        [target.interpreter, "-c", CLAIMS, *cases], cwd=tmp_path, capture_output=True, text=True, check=True
    )

    def predicted(device):
        analyses = (onnx_partition.analyze(model, f"openvino:{device}") for model in cases.values())
        return [{node.name: node.provider for node in analysis.nodes} for analysis in analyses]

    assert json.loads(done.stdout) == predicted("gpu") != predicted("cpu")
