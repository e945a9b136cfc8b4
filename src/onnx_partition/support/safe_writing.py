"""Writes a file or a folder all or nothing: a failure or Ctrl-C leaves the earlier one whole."""

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from onnx_partition.errors import InputError, MachineError, PartitionError
from onnx_partition.support.drafts import drafting, earlier_path
from onnx_partition.support.text import StrPath

_BAD_PATH = {
    errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EACCES, errno.EPERM, errno.EROFS,
    errno.ENAMETOOLONG, errno.EINVAL, errno.ELOOP,
}  # fmt: skip


@contextlib.contextmanager
def staged_file(path: StrPath) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` when the block succeeds.

    Parent folders are made, and a file that is replaced passes on its mode.
    """
    with _staging(path) as (target, draft):
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is a {'folder' if target.is_dir() else 'device'}")
        yield draft
        _flush(draft)
        copy_access(target, draft)
        draft.replace(target)


@contextlib.contextmanager
def staged_folder(path: StrPath, kept: Callable[[Path], Iterable[str]] = lambda _: ()) -> Iterator[Path]:
    """Yields an empty folder, which replaces `path` and all in it when the block succeeds.

    `kept` is then given the full draft, and names the files of the earlier folder that stay. The folder and
    the files that are replaced pass on their modes.
    """
    with _staging(path) as (target, draft):
        if target.exists() and not target.is_dir():
            raise InputError(f"cannot write the folder {path}: it is a file")
        draft.mkdir()
        copy_access(target, draft)
        yield draft
        for file in draft.rglob("*"):
            if file.is_file():
                _flush(file)
                copy_access(target / file.relative_to(draft), file)
        if not target.exists():
            draft.rename(target)
            return
        for name in kept(draft):
            link_or_copy(target / name, draft / name)
        if not _exchange(draft, target):
            target.rename(earlier_path(draft, target))  # It is put back if the next step is never made.
            draft.rename(target)


def write_text(path: StrPath, text: str) -> None:
    with staged_file(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def link_or_copy(source: Path, target: Path) -> None:
    """Hard-links a file where possible: that takes no space, and keeps its owner and open handles."""
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copy2(source, target)


def copy_access(source: Path, target: Path) -> None:
    """Gives `target` the mode, owner and access lists of `source`, if there is one and as far as we may."""
    if not source.exists():
        return
    if sys.platform != "win32":
        status = source.stat()
        with contextlib.suppress(OSError):
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        shutil.copystat(source, target)
        os.utime(target)


def write_error(path: StrPath, error: OSError) -> PartitionError:
    """An InputError for a wrong path, and a MachineError for anything else, such as a full disk."""
    kind = InputError if error.errno in _BAD_PATH else MachineError
    return kind(f"cannot write {path}: {error.strerror or error}")


@contextlib.contextmanager
def _staging(path: StrPath) -> Iterator[tuple[Path, Path]]:
    """The real target, and a path for its draft."""
    target = Path(os.path.realpath(path))
    made: list[Path] = []
    try:
        made = [folder for folder in target.parents if not folder.exists()]
        target.parent.mkdir(parents=True, exist_ok=True)
        with drafting(target) as draft:
            yield target, draft
    except OSError as error:
        raise write_error(path, error) from None
    finally:
        for folder in made:
            with contextlib.suppress(OSError):  # It stays if it holds the result.
                folder.rmdir()


def _flush(file: Path) -> None:
    """Writes a file through to the disk. Some file systems report a full disk only then."""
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
