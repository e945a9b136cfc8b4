"""`split --runner` copies a runner beside the stages, and a later split never loses an edit to it."""

import json

import pytest

from onnx_partition import InputError, Pipeline
from onnx_partition.cli.main import main
from onnx_partition.splitting.runners import runner_file
from tests.splitting.splitting import ISLAND, MODELS, quick_split


def names(folder):
    return {path.name for path in folder.iterdir()} - {"pipeline.json", "stage0_cpu.onnx"}


@pytest.fixture
def header(tmp_path):
    assert quick_split(ISLAND, tmp_path / "out", runner="cpp").to_dict()["runner"] == "onnx_partition.hpp"
    return tmp_path / "out/onnx_partition.hpp"


def test_the_command_copies_it_and_says_so(tmp_path, capsys):
    arguments = ["split", str(MODELS / "cpu_island.onnxtxt"), "--no-check", "-o", str(tmp_path / "out")]
    assert main([*arguments, "--runner", "CSharp"]) == 0
    assert "1 stage, pipeline.json and Pipeline.cs" in " ".join(capsys.readouterr().out.split())
    assert (tmp_path / "out/Pipeline.cs").read_bytes() == runner_file("csharp").read_bytes()


def test_an_unknown_language_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="unknown runner 'java'; the known ones are cpp, csharp"):
        quick_split(ISLAND, tmp_path / "out", runner="java")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("runner", "left"), [("cpp", {"onnx_partition.hpp"}), ("csharp", {"Pipeline.cs"}), (None, set())]
)
def test_an_untouched_one_is_part_of_the_split_that_is_replaced(header, runner, left):
    quick_split(ISLAND, header.parent, force=True, runner=runner)
    assert names(header.parent) == left


def test_an_edited_one_is_never_lost(header):
    header.write_text("mine")
    Pipeline(header.parent).close()
    with pytest.raises(InputError, match=r"the runner would overwrite .*hpp has changed since it was split"):
        quick_split(ISLAND, header.parent, force=True, runner="cpp", progress=pytest.fail)
    quick_split(ISLAND, header.parent, force=True)
    with pytest.raises(InputError, match=r"the runner would overwrite .*no split lists it"):
        quick_split(ISLAND, header.parent, force=True, runner="cpp")
    assert header.read_text() == "mine"


def test_a_manifest_cannot_claim_another_file_as_its_runner(header):
    manifest = header.with_name("pipeline.json")
    document = json.loads(manifest.read_text())
    header.rename(header.with_name("main.cpp"))
    manifest.write_text(json.dumps(document | {"runner": {"main.cpp": document["runner"][header.name]}}))
    quick_split(ISLAND, header.parent, force=True)
    assert names(header.parent) == {"main.cpp"}
