"""Keeps each input of a DirectML session on one allocator, so that it never reads an old buffer.

A fused graph binds its inputs again only when a buffer's id changes, and every allocator counts its ids
from 1. Each session has an allocator, and Python has one more for `ortvalue_from_numpy`. An input that is
fed from two of them can get a new buffer with the old id, and the graph then reads the old buffer.

Outputs are safe: they always come from the session's own allocator.
"""

from collections.abc import Collection, Mapping
from typing import Any

from onnx_partition.pipeline.copier import Copier
from onnx_partition.pipeline.values import Value, is_ort_value


class InputAllocators:
    """Chooses an allocator for each of a session's `varying` inputs at its first run, and holds it to that.

    Mostly that is the copier's, which can take any value without it leaving the device. The session's own
    takes host values and its own outputs at no cost, and the rest only by way of the host.
    """

    def __init__(self, session: Any, copier: Copier, varying: Collection[str]) -> None:
        self._session, self._copier, self._varying = session, copier, varying
        self._chosen: dict[str, object] = {}

    def prepare(self, feeds: Mapping[str, Value], kept: Collection[str]) -> dict[str, Value]:
        """The feeds, each where its input reads it. `kept` names the outputs that go to the caller."""
        settled = dict(feeds)
        for name in feeds.keys() & self._varying:
            value = feeds[name]
            on_device = is_ort_value(value) and value.device_name() != "cpu"
            source = getattr(value, "allocator", None) if on_device else self._session
            if name not in self._chosen:
                is_state = source is self._session and self._is_like_any(name, kept)
                self._chosen[name] = self._session if is_state else self._copier
            if source is not self._chosen[name]:
                copy = self._copier.to_device if self._chosen[name] is self._copier else self._copier.to_host
                settled[name] = copy(value)
        return settled

    def _is_like_any(self, name: str, outputs: Collection[str]) -> bool:
        """Whether one of the outputs could come back as that input, as a key/value cache does."""
        given = next(arg for arg in self._session.get_inputs() if arg.name == name)
        return any(_fits(arg, given) for arg in self._session.get_outputs() if arg.name in outputs)


def _fits(made: Any, given: Any) -> bool:
    if made.type != given.type or len(made.shape) != len(given.shape):
        return False
    pairs = zip(made.shape, given.shape, strict=True)
    return all(one == other for one, other in pairs if isinstance(one, int) and isinstance(other, int))
