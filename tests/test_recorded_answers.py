"""Predictions for testmodels/ against the real providers' answers, kept by `python -m tools.lab record`."""

import json
from pathlib import Path

import pytest

import onnx_partition
from onnx_partition.observe.observation import Observation
from tools.lab.comparison import Verdict, compare
from tools.lab.models import load, text_digest

MODELS = Path(__file__).parents[1] / "testmodels"
RECORDS = {path.stem: json.loads(path.read_text()) for path in sorted(MODELS.glob("answers/*.json"))}


def recorded(failing):
    return [
        pytest.param(record, name, id=f"{target}-{name}")
        for target, record in RECORDS.items()
        for name, answer in record["models"].items()
        if ("error" in answer) == failing
    ]


def predict(record, name):
    model = load(MODELS / f"{name}.onnxtxt")
    return onnx_partition.analyze(model, providers=record["provider"], ort=record["release"])


def test_every_provider_has_a_current_answer_for_every_model():
    providers = {"dml", "openvino", "openvino-plugin", "openvino-plugin:npu", "cuda", "webgpu", "qnn"}
    providers |= {"web-webgpu", "web-jsep"}
    assert {record["provider"] for record in RECORDS.values()} == providers
    for record in RECORDS.values():
        paths = [*MODELS.glob("*.onnxtxt"), *MODELS.glob(f"{record['provider'].partition(':')[0]}/*.onnxtxt")]
        current = {path.relative_to(MODELS).with_suffix("").as_posix(): text_digest(path) for path in paths}
        digests = {name: answer["digest"] for name, answer in record["models"].items()}
        assert digests == current, "run `python -m tools.lab record`"


@pytest.mark.parametrize(("record", "name"), recorded(failing=False))
def test_placement_copies_and_groups_are_the_real_ones(record, name):
    answer = record["models"][name]
    real = Observation(placed=answer["placed"], copies=answer["copies"], groups=answer["groups"])
    score = compare(predict(record, name), real)
    assert score.verdict is Verdict.EXACT, score.details


@pytest.mark.parametrize(("record", "name"), recorded(failing=True))
def test_a_failed_load_is_blamed_on_its_cause(record, name):
    answer = record["models"][name]
    errors = [hazard for hazard in predict(record, name).errors if hazard.when == "load"]
    if answer["causes"]:
        assert {hazard.node for hazard in errors} & set(answer["causes"]), answer["error"]
    else:  # No one node is at fault: the opset is too new, say.
        assert errors, answer["error"]
