"""What a rewrite is. A family registers its rewrites with the decorators here."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import wraps
from types import ModuleType
from typing import Any

from onnx import ModelProto, NodeProto

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.elements import HALVES
from onnx_partition.rewrites.graph import SourceGraph

HAZARD = "hazard"
"""Stands for the code of every hazard that any equal spelling of its node may cure."""
TYPE_REFUSED = ("type", "adapter")
REFUSED = (
    "no-kernel", "version", "attribute", "unknown-operator", "cluster-dropped", "dimension", "expanded",
    HAZARD,
)  # fmt: skip
ON_HOST = ("cpu-preferred", "pinned", "control-flow")
ANY = REFUSED + TYPE_REFUSED + ON_HOST


@dataclass(frozen=True)
class Site:
    """One node that a rewrite replaced."""

    rewrite: str
    op_type: str
    results: dict[str, str]
    """For each of the node's outputs, the tensor that now holds it."""
    nodes: tuple[str, ...] = ()
    """The identities of the new nodes."""


@dataclass(frozen=True)
class Edit:
    """A changed model. `sites` is by the identity of the node replaced; `notes` is by rewrite."""

    proto: ModelProto
    sites: dict[str, Site] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def rewrites(self) -> list[str]:
        return list(self.notes or dict.fromkeys(site.rewrite for site in self.sites.values()))

    def __bool__(self) -> bool:
        return bool(self.sites or self.notes)


Replace = Callable[[Builder, NodeProto], str | Sequence[str]]
Locate = Callable[[SourceGraph, NodeProto], Iterable[NodeProto | None]]
Propose = Callable[[SourceGraph, Analysis], Iterable[Edit]]


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    name: str
    description: str
    codes: tuple[str, ...]
    """The fallbacks and hazards that it is proposed for."""
    operators: tuple[str, ...] = ()
    """The operators that it is proposed for; empty for all."""
    lossy: bool = False
    suggested: bool = True
    """Whether a report names it wherever it fits. Otherwise only where a provider's rule has it as `cure`."""

    def is_for(self, operator: str) -> bool:
        return not self.operators or operator in self.operators


@dataclass(frozen=True, kw_only=True)
class NodeRewrite(Rewrite):
    replace: Replace
    locate: Locate | None = None
    """Finds the nodes to replace, where they are not the one blamed."""
    everywhere: bool = False
    """Tried on every node, and not only on those blamed."""


@dataclass(frozen=True, kw_only=True)
class ModelRewrite(Rewrite):
    propose: Propose


def rewrite(
    name: str, operators: str = "", codes: Sequence[str] = REFUSED, **options: Any
) -> Callable[[Replace], NodeRewrite]:
    """Makes a rewrite of a function that returns the tensors which replace a node's outputs.

    The first line of its docstring is the description that users see. `options` are fields of `NodeRewrite`.
    """
    options |= {"name": name, "codes": tuple(codes), "operators": tuple(operators.split())}
    return lambda function: NodeRewrite(description=_summary(function), replace=function, **options)


def model_rewrite(name: str, codes: Sequence[str]) -> Callable[[Propose], ModelRewrite]:
    """Makes a rewrite of a function that yields whole models, the most promising first."""
    return lambda function: ModelRewrite(
        name=name, description=_summary(function), codes=tuple(codes), propose=function
    )


def in_float32(replace: Replace) -> Replace:
    """Makes a rewrite compute 16-bit floats in float32, so that no step of it overflows."""

    @wraps(replace)
    def widened(g: Builder, node: NodeProto) -> str | Sequence[str]:
        element = g.type(node.input[0]).name
        if element not in HALVES:
            return replace(g, node)
        wide = deepcopy(node)
        wide.input[:] = [g.widened(name) for name in node.input]
        results = replace(g, wide)
        names = [results] if isinstance(results, str) else results
        return [name and g.cast(name, element) for name in names]

    return widened


def microsoft(operators: str) -> str:
    return " ".join(f"com.microsoft:{operator}" for operator in operators.split())


def rewrites_in(*families: ModuleType) -> list[Rewrite]:
    """The rewrites that these modules define, in the order in which they are written."""
    found = (value for family in families for name, value in vars(family).items() if not name.startswith("_"))
    return list(dict.fromkeys(value for value in found if isinstance(value, Rewrite)))


def _summary(function: object) -> str:
    return (function.__doc__ or "").split("\n", 1)[0].removesuffix(".")
