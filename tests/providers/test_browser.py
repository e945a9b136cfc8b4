"""The providers of onnxruntime-web. Their placements are in test_recorded_answers.py."""

import json
from pathlib import Path

import onnx
import pytest

import onnx_partition
from onnx_partition.api.doctor import doctor
from onnx_partition.doctor.installed import installed_options
from onnx_partition.errors import InputError
from onnx_partition.pipeline.sessions import ProviderUnavailable, open_session
from onnx_partition.providers.target import make_target
from onnx_partition.splitting.advice import advise
from tools.lab.models import load

MODELS = Path(__file__).parents[2] / "testmodels"


@pytest.mark.parametrize(
    ("spelling", "key"),
    [
        ("onnxruntime-web", "web-jsep"),
        ("onnxruntime-web/all", "web-jsep"),
        ("JsExecutionProvider", "web-jsep"),
        ("onnxruntime-web/webgpu", "web-webgpu"),
        ("onnxruntime-web/jspi", "web-webgpu"),
        ("WebGpuExecutionProvider", "webgpu"),
    ],
)
def test_what_a_page_imports_names_its_provider(spelling, key):
    assert make_target(spelling).preferred.key == key


def test_a_bundle_has_no_other_provider():
    with pytest.raises(InputError, match="onnxruntime-web has no CUDA"):
        make_target("web-jsep,cuda")


def test_a_type_that_the_browser_s_cpu_lacks_is_not_advised_to_stay_there():
    model = load(MODELS / "double_math.onnxtxt")
    analysis = onnx_partition.analyze(model, providers="web-webgpu")
    assert {hazard.code for hazard in analysis.errors} == {"no-provider"}
    assert "fails on the CPU too" in advise(analysis).text
    assert not onnx_partition.analyze(model, providers="webgpu").errors


def test_a_build_s_own_cpu_table_needs_a_base_that_exists(tmp_path):
    (tmp_path / "web-jsep").mkdir()
    table = {"format": 1, "base": "1.31", "cpu": {"base": "0.9", "kernels": {}}}
    (tmp_path / "web-jsep/1.31.json").write_text(json.dumps(table))
    with pytest.raises(InputError, match=r"cpu\.base"):
        make_target("web-jsep", rules=tmp_path)


@pytest.mark.parametrize("key", ["web-webgpu", "web-jsep"])
def test_python_never_stands_in_for_the_browser(key):
    with pytest.raises(ProviderUnavailable, match="only in a browser"):
        open_session(onnx.ModelProto().SerializeToString(), key)
    with pytest.raises(InputError, match="only in a browser"):
        installed_options({"providers": key})
    with pytest.raises(InputError, match="only in a browser"):
        doctor([key], None, None, 10, print)


def test_a_rewrite_says_that_its_check_did_not_run_in_the_browser():
    result = onnx_partition.rewrite(load(MODELS / "mish.onnxtxt"), providers="web-jsep")
    assert result.check.status == "matches"
    assert "runs only in a browser" in json.dumps(result.to_dict())
