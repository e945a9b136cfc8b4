"""Small readers and writers of one node, and how a rewrite declines one or fails on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from onnx import NodeProto, helper

from onnx_partition.errors import InputError, MachineError


class InapplicableError(Exception):
    """The one way in which a rewrite declines a node, which then stays as it is."""


class OpsetTooOldError(InapplicableError):
    """The replacement cannot be written in the model's opset, but might in a later one."""


class RewriteBugError(Exception):
    """One of these rewrites raised something other than InapplicableError, or made an invalid graph."""

    def __init__(self, rewrites: Sequence[str], cause: Exception) -> None:
        super().__init__(str(cause) if isinstance(cause, RewriteBugError) else repr(cause))
        self.rewrites = rewrites


@contextmanager
def answerable(rewrite: str) -> Iterator[None]:
    """Blames a rewrite for any exception but its declining, an unreadable file or a failing machine."""
    try:
        yield
    except (InapplicableError, InputError, MachineError, MemoryError):
        raise
    except Exception as error:
        raise RewriteBugError([rewrite], error) from error


def require(condition: object) -> None:
    if not condition:
        raise InapplicableError


def input_at(node: NodeProto, slot: int) -> str:
    """An optional input's name; empty when it is absent."""
    return node.input[slot] if slot < len(node.input) else ""


def padded_inputs(node: NodeProto, count: int) -> list[str]:
    return [input_at(node, slot) for slot in range(count)]


def set_input(node: NodeProto, slot: int, name: str) -> None:
    node.input.extend([""] * (slot + 1 - len(node.input)))
    node.input[slot] = name
    while node.input and not node.input[-1]:
        node.input.pop()


def attributes(node: NodeProto, *without: str) -> dict[str, Any]:
    """The node's attributes, as keyword arguments for `Builder.op`."""
    return {entry.name: entry for entry in node.attribute if entry.name not in without}


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    """Sets an attribute; None removes it."""
    for index, entry in enumerate(node.attribute):
        if entry.name == name:
            del node.attribute[index]
            break
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))
