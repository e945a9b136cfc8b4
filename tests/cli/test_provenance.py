import hashlib
import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_partition import Pipeline, rewrite, split
from onnx_partition.cli.main import main
from tests.report.models import CONV21, CONV22
from tests.rewrites.drawing import parse

KEY = "onnx_partition.provenance"
DOUBLES = "(double[4] x) => (double[4] y) { a = Sigmoid(x) b = Sqrt(a) y = Tanh(b) }"


def records(path):
    (text,) = (entry.value for entry in onnx.load(path).metadata_props if entry.key == KEY)
    return [json.loads(line) for line in text.splitlines()]


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def test_a_written_model_says_what_made_it(tmp_path):
    result = rewrite(CONV22, out := tmp_path / "out.onnx", targets=["dml", "openvino:gpu@1.23"], check=False)
    assert records(out) == [
        {
            "format": 1,
            "version": version("onnx-partition"),
            "command": "rewrite",
            "targets": ["dml@1.24", "openvino:gpu@1.23"],
            "rewrites": ["opset"],
            "lossy": False,
            "source_sha256": sha256(CONV22),
            "source_data_sha256": [],
        }
    ]
    assert result.to_proto().metadata_props == onnx.load(out).metadata_props


def test_equal_inputs_give_equal_files_wherever_they_lie(tmp_path):
    model = parse("(float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.eye(64, dtype=np.float32), "w"))
    for folder, options in (("a", {}), ("b", {"providers": "DmlExecutionProvider", "ort": "1.24"})):
        (tmp_path / folder).mkdir()
        copy = onnx.load_from_string(model.SerializeToString())
        onnx.save(
            copy, source := tmp_path / folder / f"{folder}.onnx", save_as_external_data=True, location="w"
        )
        rewrite(source, tmp_path / folder / "out.onnx", **options)
    assert (tmp_path / "a/out.onnx").read_bytes() == (tmp_path / "b/out.onnx").read_bytes()
    (record,) = records(tmp_path / "a/out.onnx")
    assert (record["rewrites"], record["source_data_sha256"]) == ([], [sha256(tmp_path / "a/w")])


def test_later_runs_add_a_line_so_a_loss_is_never_forgotten(tmp_path):
    first, second, third, noted = (tmp_path / f"{number}.onnx" for number in range(4))
    rewrite(parse(DOUBLES), first, allow="narrow", check=False)
    rewrite(first, second, check=False)
    assert second.read_bytes() == first.read_bytes()
    rewrite(second, third, "cuda", check=False)
    assert main(["analyze", str(third), "-p", "dml", "--annotate", str(noted)]) == 0
    assert [(each["lossy"], each["source_sha256"]) for each in records(noted)] == [
        (True, None),
        (False, sha256(second)),
    ]


def test_a_record_that_someone_edited_is_kept():
    helper.set_model_props(model := parse(DOUBLES), {KEY: "mine"})
    assert rewrite(model, check=False).to_proto().metadata_props[0].value.startswith('mine\n{"format": 1')


def test_each_stage_has_one_and_the_pipeline_keeps_the_originals_metadata(tmp_path):
    for folder, rewrites, count in (("plain", [], 3), ("cured", ["opset"], 1)):
        split(CONV22, tmp_path / folder, placement="ort", rewrite=bool(rewrites), check=False)
        found = [record for stage in (tmp_path / folder).glob("*.onnx") for record in records(stage)]
        told = [(each["command"], each["rewrites"], each["source_sha256"]) for each in found]
        assert told == [("split", rewrites, sha256(CONV22))] * count
    with Pipeline(tmp_path / "plain", allow_cpu=True) as pipeline:
        assert pipeline.get_modelmeta().custom_metadata_map == {}


def test_a_file_that_gains_only_its_provenance_is_not_called_unchanged(tmp_path, capsys):
    out = tmp_path / "out.onnx"
    assert main(["rewrite", str(CONV21), "-o", str(out)]) == 0
    assert capsys.readouterr().out.endswith(": the same graph, with its provenance in the metadata\n")
    assert records(out)[0]["rewrites"] == []
