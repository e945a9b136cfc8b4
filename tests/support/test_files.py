import errno

import numpy as np
import pytest

from onnx_partition.errors import InputError, MachineError
from onnx_partition.pipeline.feeds import read_feeds
from onnx_partition.pipeline.manifest import Argument
from onnx_partition.support import safe_writing
from onnx_partition.support.text import read_json, read_toml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_takes_marks_and_crlf(tmp_path, encoding):
    (tmp_path / "a").write_bytes('a = """é\r\nb"""\r\n'.encode(encoding))
    assert read_toml(tmp_path / "a") == {"a": "é\nb"}


@pytest.mark.parametrize("content", [b"", b"[1]", b"\xff\x00\x80", b"[" * 100_000], ids=range(4))
def test_bad_json_names_the_file(tmp_path, content):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.json"):
        read_json(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), MachineError)],
)
@pytest.mark.parametrize("name", ["old", "new/deep/folder"])
def test_a_failed_write_changes_nothing(tmp_path, failure, raised, name):
    safe_writing.write_text(tmp_path / "old/file", "earlier")
    with pytest.raises(raised), safe_writing.staged_folder(tmp_path / name) as draft:
        (draft / "file").write_text("later")
        raise failure
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "old"]
    assert (tmp_path / "old/file").read_text() == "earlier"


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_is_replaced_whole(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(safe_writing, "_exchange", lambda *_: False)
    safe_writing.write_text(tmp_path / "out/stale", "")
    with safe_writing.staged_folder(tmp_path / "out") as draft:
        (draft / "fresh").touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["fresh", "out"]


ARGUMENTS = [Argument("x", "tensor(float)", ["n", 2]), Argument("ids", "tensor(int32)", [])]


def test_feeds_take_the_declared_types(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.ones((3, 2)), ids=7)
    feeds = read_feeds(tmp_path / "in.npz", ARGUMENTS)
    assert (feeds["x"].dtype, feeds["ids"].dtype, feeds["ids"]) == (np.float32, np.int32, 7)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones((1, 2))}, "'ids' is missing"),
        ({"z": 1}, "no input 'z'; it takes 'x', 'ids'"),
        ({"x": np.ones((1, 3)), "ids": 1}, r"shape \[1, 3\], not \[n, 2\]"),
        ({"x": np.ones((1, 2)), "ids": 1.5}, "do not fit"),
        ({"x": np.ones((1, 2)), "ids": 2**40}, "do not fit"),
        ({"x": np.array([{}])}, "pickled"),
    ],
)
def test_wrong_feeds_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_feeds(tmp_path / "in.npz", ARGUMENTS)
