"""`split --force` replaces an earlier split, and nothing else."""

import errno
import json
import os
import signal
import stat
import subprocess
import sys

import onnx
import pytest

from onnx_partition import InputError, MachineError
from onnx_partition.model.io import writing as model_writing
from onnx_partition.splitting import writing
from tests.splitting.splitting import ISLAND, parse, quick_split


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    """Holds stage0_dml, stage1_cpu and stage2_dml. A split with no options writes stage0_cpu."""
    quick_split(ISLAND, tmp_path / "out", placement="ort")
    return tmp_path / "out"


def assert_refused(folder, message, **options):
    before = contents(folder)
    with pytest.raises(InputError, match=message):
        quick_split(ISLAND, folder, force=True, **options)
    assert contents(folder) == before
    assert list(folder.parent.iterdir()) == [folder]


def test_force_removes_only_what_the_manifest_lists(folder):
    mine = dict.fromkeys(
        ["notes.txt", "stage1_pretrain.onnx", "stage7_cpu.onnx", "stage0_dml.onnx.data"], b"mine"
    )
    for name in mine:
        (folder / name).write_bytes(b"mine")
    with pytest.raises(InputError, match="--force"):
        quick_split(ISLAND, folder)
    with (folder / "notes.txt").open("ab") as still_open:
        quick_split(ISLAND, folder, force=True)
        still_open.write(b" too")
    found = contents(folder)
    assert found.keys() - mine.keys() == {"pipeline.json", "stage0_cpu.onnx"}
    assert {name: found[name] for name in mine} == mine | {"notes.txt": b"mine too"}


def test_a_file_that_only_has_the_name_of_a_new_stage_is_not_replaced(folder):
    (folder / "stage0_cpu.onnx").write_text("mine")
    assert_refused(folder, r"stage0_cpu\.onnx, but no split lists it")


def test_a_stage_that_was_edited_stays_with_its_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(model_writing, "INLINE_LIMIT", 0)
    quick_split(ISLAND, folder := tmp_path / "out", placement="ort")
    (folder / "stage1_cpu.onnx").write_text("edited")
    assert_refused(folder, r"stage1_cpu\.onnx has changed since it was split", placement="ort")
    quick_split(ISLAND, folder, force=True)
    stages = {name.removesuffix(".data") for name in contents(folder)} - {"pipeline.json"}
    assert (stages, len(contents(folder))) == ({"stage0_cpu.onnx", "stage1_cpu.onnx"}, 5)
    assert (folder / "stage1_cpu.onnx").read_text() == "edited"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda manifest: manifest.clear(), "no valid `format`"),
        (lambda manifest: manifest.update(stages=["lint", "test"]), "must be a table"),
        (lambda manifest: manifest.update(format=99), "upgrade onnx-partition"),
        (lambda manifest: manifest["stages"][0].update(file="../stage0_dml.onnx"), "is not inside"),
        (lambda manifest: manifest["stages"][0].update(file="encoder.onnx"), "other names"),
        (lambda manifest: manifest["stages"][0].pop("sha256"), "no hashes"),
    ],
)
def test_a_manifest_that_is_not_ours_is_not_replaced(folder, edit, cause):
    manifest = json.loads((folder / "pipeline.json").read_text())
    edit(manifest)
    (folder / "pipeline.json").write_text(json.dumps(manifest))
    assert_refused(folder, rf"pipeline\.json is not replaced.*{cause}", progress=pytest.fail)


@pytest.mark.parametrize("force", [False, True])
def test_a_file_that_appears_during_the_run_is_not_lost(tmp_path, force):
    def interfere(phase):
        if phase.startswith("Checking"):
            (tmp_path / "stage0_cpu.onnx").write_text("mine")

    with pytest.raises(InputError, match="no split lists it" if force else "already exists"):
        quick_split(ISLAND, tmp_path, force=force, progress=interfere)
    assert contents(tmp_path) == {"stage0_cpu.onnx": b"mine"}


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_the_folder_and_the_files_keep_their_modes(folder):
    modes = {folder: 0o2750, folder / "pipeline.json": 0o600, folder / "stage1_cpu.onnx": 0o440}
    for path, mode in modes.items():
        path.chmod(mode)
    quick_split(ISLAND, folder, placement="ort", force=True)
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in modes} == modes


def test_a_folder_that_holds_the_input_is_refused(tmp_path):
    onnx.save(parse(ISLAND), tmp_path / "stage0_cpu.onnx")
    with pytest.raises(InputError, match="holds the input"):
        quick_split(tmp_path / "stage0_cpu.onnx", tmp_path, force=True)


def test_a_full_disk_leaves_the_earlier_split_whole(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    quick_split(ISLAND, folder := tmp_path / "out")
    earlier = contents(folder)
    monkeypatch.setattr(writing, "write_manifest", fail)
    with pytest.raises(MachineError, match="No space"):
        quick_split(ISLAND, folder, placement="ort", force=True)
    assert contents(folder) == earlier
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_kill_leaves_the_earlier_split_whole_and_the_next_run_clears_up(tmp_path):
    onnx.save(parse(ISLAND), tmp_path / "m.onnx")
    quick_split(ISLAND, folder := tmp_path / "out")
    earlier = contents(folder)
    code = """import os, onnx_partition
onnx_partition.split('m.onnx', 'out', placement='ort', check=False, force=True,
    progress=lambda phase: phase.startswith('Checking') and os.kill(os.getpid(), 9))"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert contents(folder) == earlier
    assert len(list(tmp_path.glob(".partial-*"))) == 1
    quick_split(ISLAND, folder, force=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "out"]
