"""Writes a file or a folder all or nothing: a failure or Ctrl-C leaves the earlier one whole."""

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from onnx_partition.errors import InputError, MachineError, PartitionError
from onnx_partition.runtime.text import StrPath

_BAD_PATH = {
    errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EACCES, errno.EPERM, errno.EROFS,
    errno.ENAMETOOLONG, errno.EINVAL, errno.ELOOP,
}  # fmt: skip


@contextlib.contextmanager
def staged_file(path: StrPath) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` when the block succeeds. Parent folders are made."""
    with _staging(path) as (target, draft):
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is a {'folder' if target.is_dir() else 'device'}")
        yield draft
        _flush(draft)
        draft.replace(target)


@contextlib.contextmanager
def staged_folder(path: StrPath) -> Iterator[Path]:
    """Yields an empty folder, which replaces `path` and all in it when the block succeeds.

    Whether an existing folder may be replaced is for the caller to decide beforehand.
    """
    with _staging(path) as (target, draft):
        if target.exists() and not target.is_dir():
            raise InputError(f"cannot write the folder {path}: it is a file")
        draft.mkdir()
        yield draft
        for file in draft.rglob("*"):
            if file.is_file():
                _flush(file)
        if not target.exists():
            draft.rename(target)
        elif not _exchange(draft, target):
            _replace_in_two_steps(draft, target)


def write_text(path: StrPath, text: str) -> None:
    with staged_file(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def write_error(path: StrPath, error: OSError) -> PartitionError:
    """A wrong path is the user's to mend; anything else, such as a full disk, is the machine's."""
    kind = InputError if error.errno in _BAD_PATH else MachineError
    return kind(f"cannot write {path}: {error.strerror or error}")


@contextlib.contextmanager
def _staging(path: StrPath) -> Iterator[tuple[Path, Path]]:
    """The real target, and a draft's name beside it: a rename is atomic only within one file system."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".partial-{os.urandom(4).hex()}-{target.name[-40:]}"
    made: list[Path] = []
    try:
        made = [folder for folder in target.parents if not folder.exists()]
        target.parent.mkdir(parents=True, exist_ok=True)
        yield target, draft
    except OSError as error:
        raise write_error(path, error) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with contextlib.suppress(OSError):
            draft.unlink()
        for folder in made:
            with contextlib.suppress(OSError):  # It stays if it holds the result.
                folder.rmdir()


def _flush(file: Path) -> None:
    """Some file systems report a full disk only here."""
    with file.open("rb+") as stream:
        os.fsync(stream.fileno())


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, where the system can."""
    if sys.platform not in ("linux", "darwin"):
        return False
    import ctypes

    libc, here, swap = ctypes.CDLL(None), -100, 2
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(here, bytes(first), here, bytes(second), swap) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(bytes(first), bytes(second), swap) == 0


def _replace_in_two_steps(draft: Path, target: Path) -> None:
    """A kill between the steps leaves the earlier folder whole, under a name that says so."""
    earlier = target.with_name(f"{target.name}.earlier-{os.urandom(4).hex()}")
    try:
        target.rename(earlier)
        draft.rename(target)
    except BaseException:
        if not target.exists():
            earlier.rename(target)
        raise
    finally:
        if target.exists():
            shutil.rmtree(earlier, ignore_errors=True)
