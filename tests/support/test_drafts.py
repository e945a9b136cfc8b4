"""What a killed run leaves is cleared by the next; a live run's draft and the user's files are not."""

import os
import subprocess
import sys

import pytest

from onnx_partition.support.drafts import clear_dead_drafts
from onnx_partition.support.safe_writing import staged_file, staged_folder, write_text

# Replaces the folder `out` in two renames, as on Windows, and dies once it has made as many as it is told.
KILLED = """
import os, pathlib, sys
from onnx_partition.support import safe_writing
safe_writing._exchange = lambda *_: False
left = int(sys.argv[1])
def rename(source, target):
    global left
    if left:
        os.rename(source, target)
        left -= 1
    if not left:
        os._exit(9)
pathlib.Path.rename = rename
with safe_writing.staged_folder("out") as draft:
    (draft / "file").write_text("later")
"""


def kill_after(renames, folder):
    write_text(folder / "out/file", "earlier")
    assert subprocess.run([sys.executable, "-c", KILLED, str(renames)], cwd=folder).returncode == 9
    assert len(list(folder.glob(".partial-*"))) == 1


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(("renames", "text"), [(0, "earlier"), (1, "earlier"), (2, "later")])
def test_the_next_write_beside_it_leaves_one_whole_folder(tmp_path, renames, text):
    kill_after(renames, tmp_path)
    write_text(tmp_path / "other", "")
    assert names(tmp_path) == ["other", "out"]
    assert (tmp_path / "out/file").read_text() == text


def test_a_folder_that_cannot_be_put_back_stays(tmp_path):
    kill_after(1, tmp_path)
    (tmp_path / "out").mkdir()
    for _ in range(2):
        clear_dead_drafts(tmp_path / "out")
    assert [file.read_text() for file in tmp_path.rglob("file")] == ["earlier"]


def test_the_draft_of_a_live_run_stays_however_old(tmp_path):
    with staged_folder(tmp_path / "out") as folder, staged_file(tmp_path / "page") as file:
        (folder / "file").write_text("first")
        file.write_text("first")
        for path in tmp_path.rglob("*"):
            os.utime(path, (0, 0))
        write_text(tmp_path / "page", "second")
    assert (tmp_path / "out/file").read_text() == (tmp_path / "page").read_text() == "first"


def test_without_a_lock_only_an_old_draft_of_this_output_goes(tmp_path):
    old = [".partial-0123abcd-out", ".partial-0123abcd-other", ".partial-notes", "out.earlier-20250101"]
    for name in old:
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (0, 0))
    (tmp_path / ".partial-4567abcd-out").touch()
    write_text(tmp_path / "out", "")
    assert names(tmp_path) == sorted([*old[1:], ".partial-4567abcd-out", "out"])
