import json
from pathlib import Path

import pytest

from onnx_partition import InputError, analyze
from onnx_partition.pipeline.providers import PROVIDERS, read_provider
from onnx_partition.providers.folders import RuleFolders
from onnx_partition.providers.target import make_target
from onnx_partition.rewrites.catalogue import REWRITES

MODELS = Path(__file__).parents[2] / "testmodels"
REFUSAL = '[[refusals]]\noperators = "Conv"\nreason = "no"\nhelp = "none"\n'


def rules_folder(tmp_path, name, text):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path


def amendment(**keys):
    return json.dumps({"format": 1, "base": "1.24", **keys})


def on_cpu(model, **options):
    nodes = analyze(MODELS / f"{model}.onnxtxt", **options).nodes
    return {node.op_type for node in nodes if node.provider == "CPUExecutionProvider"}


@pytest.mark.parametrize(
    ("spelling", "labels"),
    [
        ("DML", ["dml", "cpu"]),
        ("DmlExecutionProvider, CPUExecutionProvider", ["dml", "cpu"]),
        (["cpu", "cuda"], ["cpu", "cuda"]),
        ("openvino", ["openvino:cpu", "cpu"]),
        ("OpenVINO:GPU_FP16", ["openvino:gpu", "cpu"]),
        ("openvino:GPU.1", ["openvino:gpu.1", "cpu"]),
    ],
)
def test_spellings_of_providers(spelling, labels):
    assert [provider.label for provider in make_target(spelling).providers] == labels


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"providers": "tpu"}, "dml.*openvino"),
        ({"providers": "openvino:tpu"}, "cpu, gpu, npu"),
        ({"providers": "openvino:gpu,openvino:npu"}, "listed twice"),
        ({"ort": "newest"}, "write it as 1.24"),
        ({"optimization": "most"}, "disable, basic"),
        ({"without": "int4"}, "float16, float64"),
    ],
)
def test_a_wrong_option_names_the_right_ones(options, words):
    with pytest.raises(InputError, match=words):
        make_target(**options)


def test_a_release_with_no_rules_gets_the_nearest_with_a_warning():
    target = make_target("dml", ort="1.19.2")
    assert target.preferred.release == "1.20"
    assert "1.19" in target.warnings[0] and "1.20" in target.warnings[0]
    assert not make_target("dml", ort="1.22.1").warnings


def test_a_new_release_is_only_data(tmp_path):
    conv = [{"versions": [22, 22], "types": {"T": "float"}}]
    folder = rules_folder(tmp_path, "dml/1.40.json", amendment(kernels={"Conv": conv}))
    assert make_target("dml", rules=folder).release == "1.40"
    assert on_cpu("conv_opset22") == {"Conv"}
    assert on_cpu("conv_opset22", rules=folder) == set()


def test_a_probed_adapter_s_limits_hold_like_the_option(tmp_path):
    folder = rules_folder(tmp_path, "dml/1.24.json", amendment(without=["float64"]))
    assert on_cpu("double_math", rules=folder) == on_cpu("double_math", without="float64")
    assert on_cpu("double_math", rules=folder) > on_cpu("double_math")


def test_rules_take_a_byte_order_mark_and_windows_line_ends(tmp_path):
    text = f"format = 1\n{REFUSAL}".replace("\n", "\r\n").encode("utf-8-sig")
    assert on_cpu("conv_opset21", rules=rules_folder(tmp_path, "dml/provider.toml", text)) == {"Conv"}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("dml/1.24.json", amendment(kernels={"Conv": [{"versions": [3]}]}), r"kernels.Conv\[0\].versions"),
        ("dml/1.24.json", amendment(max_ir_version="9"), "max_ir_version: must be a whole number"),
        ("dml/1.30.json", json.dumps({"format": 1, "base": "1.29"}), "base: there are no other"),
        ("dml/1.24.json", json.dumps({"format": 2}), "format"),
        ("dml/provider.toml", f"format = 1\n{REFUSAL}when = 'colour'", r"refusals\[0\].when: unknown name"),
        ("dml/provider.toml", f"format = 1\n{REFUSAL}wen = 'True'", r"refusals\[0\].wen: is not a known key"),
    ],
)
def test_a_malformed_file_is_named_with_the_key_and_the_reason(tmp_path, name, text, words):
    with pytest.raises(InputError, match=words) as error:
        make_target("dml", rules=rules_folder(tmp_path, name, text))
    assert Path(name).name in str(error.value)


@pytest.mark.parametrize(
    ("spelling", "options"),
    [
        ("dml", {}),
        ("openvino", {"device_type": "CPU"}),
        ("openvino:gpu.1", {"device_type": "GPU.1"}),
        ("dml:gpu.1", {"device_id": "1"}),
        ("cuda:GPU.0", {"device_id": "0"}),
        ("openvino:GPU.1_FP32", {"device_type": "GPU.1", "precision": "FP32"}),
    ],
)
def test_a_device_s_number_and_precision_reach_the_session(spelling, options):
    assert make_target(spelling).preferred.options == options


def test_a_number_is_kept_in_the_label_or_refused():
    assert make_target("dml:gpu.1").preferred.label == "dml:gpu.1"
    with pytest.raises(InputError, match="WebGPU has no option that chooses an adapter"):
        make_target("webgpu:gpu.1")


@pytest.mark.parametrize("key", PROVIDERS)
def test_the_shipped_rules_hold_no_unknown_key_or_cure(key):
    folders = RuleFolders()
    for release in folders.releases(key):
        target = make_target(key, ort=release)
        assert not target.warnings
        behaviour = target.preferred.behaviour
        assert all(rule.cures <= REWRITES.keys() for rule in (*behaviour.refusals, *behaviour.hazards))
    # A Pipeline reads only the head of the file.
    assert read_provider(key, folders.provider_file(key).table("provider")) == PROVIDERS[key]
