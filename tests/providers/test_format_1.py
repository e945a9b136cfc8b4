"""Folders of rules as the first release read them."""

import json
import shutil
from pathlib import Path

import pytest

from onnx_partition import analyze, split
from onnx_partition.pipeline.providers import PROVIDERS
from onnx_partition.providers.folders import RuleFolders
from onnx_partition.providers.target import make_target

TESTS = Path(__file__).parents[1]
STORED = TESTS / "released/stored/rules"
CUBIC, ISLAND = (TESTS.parent / f"testmodels/{name}.onnxtxt" for name in ("cubic_resize", "cpu_island"))
REFUSAL = '[[refusals]]\noperators = "Resize"\nwhen = "attr(\'mode\')"\nhelp = "none"\n'


def folder_with(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("key", [path.name for path in sorted(STORED.iterdir())])
def test_a_copy_of_the_first_rules_describes_the_same_provider_with_no_warning(key):
    old, new = make_target(key, rules=STORED, ort="1.24"), make_target(key, ort="1.24")
    assert old.warnings == new.warnings
    for member in ("known", "has_kernels", "claims_subgraphs", "has_device_tensors", "profile", "options"):
        assert getattr(old.preferred, member) == getattr(new.preferred, member)


def test_a_split_with_them_is_still_written_in_format_1(tmp_path):
    split(ISLAND, tmp_path / "stages", rules=STORED, placement="ort", check=False)
    assert json.loads((tmp_path / "stages/pipeline.json").read_text())["format"] == 1


@pytest.mark.parametrize(
    ("reason", "cure"), [("no cubic mode", "resize"), ("no {found} mode", "resize"), ("not that mode", None)]
)
def test_a_word_in_the_reason_still_names_the_cure(tmp_path, reason, cure):
    folder = folder_with(tmp_path, "dml/provider.toml", f'format = 1\n{REFUSAL}reason = "{reason}"')
    assert analyze(CUBIC, rules=folder).fallbacks[0].rewrite == cure


def test_a_message_that_begins_with_nothing_still_marks_a_wrong_result(tmp_path):
    hazard = 'code = "odd"\noperators = "Neg"\nat = "run"\nmessage = "nothing"\nreason = "r"\nhelp = "h"'
    folder = folder_with(tmp_path, "dml/provider.toml", f"format = 1\n[[hazards]]\n{hazard}")
    assert [each.wrong_result for each in analyze(ISLAND, rules=folder).errors] == [True]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[hazard]]\ncode = "x"', "hazard: is not a known key; did you mean `hazards`?"),
        ('partitioner = "ours"', "partitioner: is not a known key"),
        ('tensors = "host"', "tensors: is not a known key"),
        ("[provider]\nname = 7", "provider: is not a known key"),
        ("[fusion]\nnote = 1", "fusion.note: is not a known key"),
        ('[[pairings]]\nwith = "cuda"\nreason = "r"\nhelp = "h"', "pairings[0].help: is not a known key"),
        ('layouts = ["nchw", "blocked"]', None),
    ],
)
def test_what_was_never_read_changes_nothing_but_a_note(tmp_path, text, words):
    analysis = analyze(ISLAND, rules=folder_with(tmp_path, "dml/provider.toml", f"format = 1\n{text}"))
    assert analysis.target.preferred.known == PROVIDERS["dml"]
    assert [copy.tensor for copy in analysis.crossings] == ["a", "b"]
    notes = [note for note in analysis.notes if "provider.toml" in note]
    assert [words in note for note in notes] == ([True] if words else [])


def test_an_unknown_key_of_a_release_s_table_is_a_note(tmp_path):
    table = json.dumps({"format": 1, "base": "1.24", "kernel": {}})
    (warning,) = make_target(rules=folder_with(tmp_path, "dml/1.24.json", table)).warnings
    assert "1.24.json: kernel: is not a known key; did you mean `kernels`?" in warning


def test_folders_that_were_never_read_do_no_harm(tmp_path):
    folder_with(tmp_path, "directml/provider.toml", "not TOML")
    shutil.copytree(STORED / "dml", tmp_path / "dml backup")
    folder_with(tmp_path, "draft/provider.toml", "not TOML")
    folder_with(tmp_path, "cuda/provider.toml", "not TOML")
    assert make_target("DirectML", rules=tmp_path).release == make_target("dml").release
    assert RuleFolders(tmp_path).providers() == list(PROVIDERS.values())
