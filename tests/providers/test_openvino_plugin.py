"""What sets OpenVINO's plugin and Windows ML apart. testmodels/answers has their real placements."""

import json
from pathlib import Path

import pytest

from onnx_partition import InputError, analyze
from onnx_partition.api.explain import explain
from onnx_partition.pipeline.plugins import plugin_options
from onnx_partition.pipeline.providers import PROVIDERS
from onnx_partition.providers.target import make_target
from onnx_partition.report.findings import findings

MODELS = Path(__file__).parents[2] / "testmodels"
NPU_LOG = (
    "[E:onnxruntime:, ov_provider.cc:156 OpenVINOEpPlugin::Compile] Compilation failed. "
    "vclAllocatedExecutableCreate4 result: 0x78000004 - [NPU_VCL] Compiler returned msg: "
    "Missing upper bound for one or more nodes."
)


def test_directmls_default_release_is_not_windows_mls():
    assert make_target("dml").release == "1.24"
    assert make_target("dml", ort="1.30").warnings == ()


def test_the_runtimes_name_means_the_built_in_provider():
    assert make_target("OpenVINOExecutionProvider").preferred.key == "openvino"


def test_a_precision_goes_where_the_plugin_reads_it():
    given = {"device_type": "GPU.1", "precision": "FP32", "load_config": '{"GPU": {"NUM_STREAMS": "2"}}'}
    options = plugin_options(PROVIDERS["openvino-plugin"], given)
    assert list(options) == ["load_config"]
    assert json.loads(options["load_config"]) == {
        "GPU": {"NUM_STREAMS": "2", "INFERENCE_PRECISION_HINT": "f32"}
    }


@pytest.mark.parametrize(("device", "codes"), [("cpu", []), ("npu", ["two-providers"])])
def test_only_its_cpu_device_shares_a_session_with_directml_as_it_is(device, codes):
    analysis = analyze(MODELS / "mish.onnxtxt", f"openvino-plugin:{device},dml", ort="1.30")
    assert [hazard.code for hazard in analysis.hazards if hazard.when == "load"] == codes


def test_explain_knows_the_plugin_and_its_device_by_their_words():
    explanation = explain(NPU_LOG, MODELS / "shape_chain.onnxtxt", {})
    assert explanation.analysis.target.preferred.label == "openvino-plugin:npu"


def test_free_sizes_are_one_finding_whatever_the_operators():
    analysis = analyze(MODELS / "shape_chain.onnxtxt", "openvino-plugin:npu")
    assert [(each.code, each.subject) for each in findings(analysis)] == [("dynamic-shape", "3 nodes")]


def test_the_linux_wheels_missing_compiler_is_not_blamed_on_the_search_path():
    text = 'Cannot load library "/x/libopenvino_intel_npu_compiler_loader.so": cannot open shared object file'
    assert [each.code for each in explain(text, None, {}).diagnoses] == ["no-npu-compiler"]


def test_a_shared_hazard_must_exist(tmp_path):
    (tmp_path / "openvino-plugin").mkdir()
    text = 'format = 2\n[provider]\n[[shared_hazards]]\nwith = "openvino"\nhazards = "pad-mode:Conv"'
    (tmp_path / "openvino-plugin/provider.toml").write_text(text)
    with pytest.raises(InputError, match="openvino has no hazard 'pad-mode:Conv'"):
        make_target("openvino-plugin", rules=tmp_path)
