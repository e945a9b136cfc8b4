"""The hidden folder in which an output is written, and clearing away those that killed runs left.

`.partial-TOKEN-NAME` lies beside the output, since a rename is atomic only within one file system. It holds
the draft and a lock. The system frees a lock however its process ends, so a free one marks a dead run.
"""

import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_FOLDER = re.compile(r"\.partial-(?P<token>[0-9a-f]{8})-(?P<name>.+)", re.DOTALL)
_DRAFT, _LOCK = "new", "lock"
_NAME_LENGTH = 40
_ABANDONED_SECONDS = 24 * 3600


@contextlib.contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Yields a free path for the draft of `target`. Whatever is there afterwards is removed."""
    clear_dead_drafts(target)
    folder = target.parent / f".partial-{os.urandom(4).hex()}-{target.name[-_NAME_LENGTH:]}"
    # On Windows the output would keep a private folder's access list.
    folder.mkdir(0o777 if sys.platform == "win32" else 0o700)
    try:
        with (folder / _LOCK).open("wb", buffering=0) as lock:
            if _try_lock(lock):  # An empty lock file marks a run that has no lock, and may be alive.
                lock.write(os.fsencode(target.name))
            try:
                yield folder / _DRAFT
            finally:
                _discard(folder / _DRAFT, target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def earlier_path(draft: Path, target: Path) -> Path:
    """Where the folder `target` waits while `draft` takes its place."""
    token = draft.parent.name.split("-")[1]
    return target.with_name(f"{target.name}.earlier-{token}")


def clear_dead_drafts(target: Path) -> None:
    """Removes the drafts that killed runs left beside `target`, and puts back a folder that one had moved."""
    for path in _draft_folders(target.parent):
        with contextlib.suppress(OSError):
            lock = path / _LOCK
            if lock.is_file() and lock.stat().st_size:
                _clear_if_dead(path)
            elif _is_for(path, target.name) and _idle_seconds(path) > _ABANDONED_SECONDS:
                _remove(path)  # From a file system without locks, or a release that took none.


def has_draft(target: Path) -> bool:
    """Whether some run may be writing `target` now."""
    return any(_is_for(path, target.name) for path in _draft_folders(target.parent))


def _draft_folders(parent: Path) -> list[Path]:
    named = (path for path in parent.glob(".partial-*") if _FOLDER.fullmatch(path.name))
    return [path for path in named if not path.is_symlink()]


def _is_for(folder: Path, name: str) -> bool:
    return folder.name.split("-", 2)[2] == name[-_NAME_LENGTH:]


def _clear_if_dead(folder: Path) -> None:
    with (folder / _LOCK).open("rb+", buffering=0) as lock:
        if not _try_lock(lock):
            return
        name = os.fsdecode(lock.read(4096))
        if not _is_for(folder, name) or Path(name).name != name:
            return
        _discard(folder / _DRAFT, folder.parent / name)
    shutil.rmtree(folder)


def _discard(draft: Path, target: Path) -> None:
    """Removes a draft. A folder that made way for it is removed only if the draft did take its place."""
    earlier = earlier_path(draft, target)
    if os.path.lexists(earlier):
        if not draft.exists():
            _remove(earlier)
        elif not target.exists():
            earlier.rename(target)
        else:  # It is the only copy. Under another token no later run takes it for replaced.
            earlier.rename(f"{target}.earlier-{os.urandom(4).hex()}")
    _remove(draft)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _idle_seconds(path: Path) -> float:
    return time.time() - max(each.lstat().st_mtime for each in (path, *path.rglob("*")))


def _try_lock(file: BinaryIO) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
