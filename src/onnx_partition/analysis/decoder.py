"""What an analysis says of a decoder: its cache, and helps that leave the growing sizes free."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from onnx import ModelProto

from onnx_partition.analysis.document import Document
from onnx_partition.analysis.records import Copy, Fallback, Hazard, PlacedNode
from onnx_partition.model.cache import Cache, CacheTensor, input_types

_Finding = TypeVar("_Finding", Fallback, Hazard)


@dataclass(frozen=True)
class DecoderStep:
    """The same placement, sized for one step."""

    new: int
    past: int
    nodes: tuple[PlacedNode, ...]
    copies: tuple[Copy, ...]
    nominal_bytes: Mapping[str, int]
    branches: Mapping[str, bool]
    """For each branch of a merged decoder, by its level in a `GraphPath`, whether this step takes it."""


@dataclass(frozen=True)
class Decoder:
    cache: tuple[CacheTensor, ...]
    growing: str
    """A free dimension that grows with each token; empty if none is left."""
    varying_dims: frozenset[str]
    """The free dimensions that differ from step to step."""
    varying_inputs: frozenset[str]
    steps: tuple[DecoderStep, ...] = ()
    """The prompt's, then one token's. Only `analyze` sizes them."""

    @classmethod
    def of(cls, cache: Cache, sized: ModelProto) -> "Decoder":
        varying = cache.varying(input_types(sized))
        growing = next((dim for place, dim in varying.items() if cache.roles[place] != "new"), "")
        return cls(
            cache.tensors, growing, frozenset(varying.values()), frozenset(name for name, _ in varying)
        )

    def on_device(self, copies: Iterable[Copy]) -> tuple[CacheTensor, ...]:
        """The tensors that the device both takes and gives, and that a binding can therefore leave there."""
        copied = {(copy.kind, copy.tensor) for copy in copies}
        return tuple(
            tensor
            for tensor in self.cache
            if ("feed", tensor.past) in copied and (not tensor.present or ("fetch", tensor.present) in copied)
        )

    def with_sizes_left_free(self, finding: _Finding) -> _Finding:
        """Drops from a help the alternatives that fix sizes."""
        options: list[str] = finding.help.split(", or ")
        kept: list[str] = [option for option in options if "--dim" not in option and "--shape" not in option]
        if not self.growing or kept == options:
            return finding
        export = f"export it with a cache of fixed length: {self.growing} grows with each token"
        return replace(finding, help=", or ".join([*kept, export]))

    def to_dict(self) -> Document:
        cache = [{"past": each.past, "present": each.present, "axis": each.axis} for each in self.cache]
        return {"cache": cache, "varying_dims": sorted(self.varying_dims)}
