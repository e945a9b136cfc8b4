"""Memory that two processes share, and that the system frees when both have gone, however they end.

It has no name in any file system: on POSIX it is an anonymous file whose descriptor the child inherits,
and on Windows a set of mappings backed by the page file.
"""

import mmap
import os
import sys
import weakref
from collections import defaultdict

from onnx_partition.errors import MachineError

Block = tuple[int, int]
"""Its offset and its size."""

SMALLEST_BLOCK = 1 << 16  # A multiple of every system's mapping granularity.


class SharedMemory:
    """Blocks that one side takes and fills, and the other reads. `token` is how the other side opens it."""

    def __init__(self, token: int | str | None = None) -> None:
        self.token = _create() if token is None else token
        self._release = weakref.finalize(self, _release, self.token)
        self._mappings: dict[Block, mmap.mmap] = {}
        self._free: dict[int, list[Block]] = defaultdict(list)
        self._end = 0

    def take(self, needed: int) -> Block:
        """Sizes are powers of two, so that blocks are reused as shapes change. Untouched pages are free."""
        size = max(SMALLEST_BLOCK, 1 << (needed - 1).bit_length())
        if self._free[size]:
            return self._free[size].pop()
        self._end += size
        return self._end - size, size

    def give_back(self, block: Block) -> None:
        self._free[block[1]].append(block)

    def view(self, block: Block) -> mmap.mmap:
        if block not in self._mappings:
            try:
                self._mappings[block] = _map(self.token, *block)
            except OSError as error:
                raise MachineError(f"cannot share {block[1] >> 20} MB of memory: {error.strerror}") from None
        return self._mappings[block]

    def private_view(self, block: Block) -> mmap.mmap:
        """A view whose writes no fork of this process sees. The other side's writes still show through."""
        if sys.platform == "win32":
            return self.view(block)
        assert isinstance(self.token, int)
        return mmap.mmap(self.token, block[1], offset=block[0], access=mmap.ACCESS_COPY)

    def close(self) -> None:
        """A mapping lasts until the last array over it has gone."""
        self._mappings = {}
        self._release()


def _create() -> int | str:
    if sys.platform == "win32":
        return f"onnx-partition-{os.urandom(16).hex()}"
    if hasattr(os, "memfd_create"):
        return os.memfd_create("onnx-partition")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _map(token: int | str, offset: int, size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=f"{token}-{offset}")
    assert isinstance(token, int)
    if os.fstat(token).st_size < offset + size:
        os.ftruncate(token, offset + size)
    return mmap.mmap(token, size, offset=offset)


def _release(token: int | str) -> None:
    if isinstance(token, int):
        os.close(token)
