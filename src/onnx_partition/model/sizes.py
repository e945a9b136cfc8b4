"""How large each tensor is: as a fact where the graph settles it, and as a guess everywhere."""

from dataclasses import dataclass

from onnx import ModelProto

from onnx_partition.model.inference.engine import infer
from onnx_partition.model.inference.expressions import DATA, Size, dimension, sources
from onnx_partition.model.inference.facts import Fact
from onnx_partition.model.types import Dim, ValueType


@dataclass(frozen=True)
class Sizes:
    """Both tables cover every value in every graph.

    In `exact`, a size that follows from named input dimensions is a text such as `2*seq`, and one that
    depends on anything else is None. `nominal` is all numbers.
    """

    exact: dict[str, ValueType]
    nominal: dict[str, ValueType]


def measure(proto: ModelProto) -> Sizes:
    """Reads no deferred weight. Inputs with a default are taken at that default."""
    exact = _types(infer(proto, as_declared=True))
    unsettled = {kind for kind in set(exact.values()) if kind.is_tensor and kind.elements is None}
    nominal = dict(exact)
    if unsettled:
        guesses = nominal_types(proto)
        nominal.update((name, guesses[name]) for name, kind in exact.items() if kind in unsettled)
    return Sizes(exact, nominal)


def nominal_types(proto: ModelProto) -> dict[str, ValueType]:
    return _types(infer(proto, as_declared=True, guessing=True))


def _types(facts: dict[str, Fact]) -> dict[str, ValueType]:
    # Most tensors share their type and shape with many others.
    distinct = {
        (name, shape): ValueType(name, None if shape is None else tuple(map(_dim, shape)))
        for name, shape in {fact[:2] for fact in facts.values()}
    }
    return {name: distinct[fact[:2]] for name, fact in facts.items()}


def _dim(size: Size) -> Dim:
    if isinstance(size, int):
        return size
    needed = sources([size])
    return None if DATA in needed else next((name for name in needed if size == dimension(name)), size.text)
