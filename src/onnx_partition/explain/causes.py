"""Why the nodes that a log or a profile shows on the CPU are there."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import onnx.defs

from onnx_partition.analysis.analysis import CPU, Analysis
from onnx_partition.explain.record import Record, SeenNode
from onnx_partition.providers.provider import Provider


class Why(NamedTuple):
    code: str
    reason: str
    help: str = ""
    rewrite: str | None = None


@dataclass(frozen=True)
class SeenCause:
    why: Why
    nodes: tuple[SeenNode, ...]

    @property
    def is_harmless(self) -> bool:
        return self.why is _HARMLESS

    @property
    def seconds(self) -> float:
        return sum(node.seconds or 0 for node in self.nodes)


_HARMLESS = Why("harmless", "shape arithmetic, which ONNX Runtime keeps on the CPU on purpose")
_ASK_FOR_MODEL = "give the model too, for the exact cause and its cure"
_SHAPE_OPERATORS = frozenset({"Shape", "Gather", "Unsqueeze", "Squeeze", "Concat", "Slice", "Cast"})


def find_causes(
    record: Record, provider: Provider | None, analysis: Analysis | None
) -> tuple[SeenCause, ...]:
    """The costliest first. The analysis gives exact causes; a provider's rules, those of an operator."""
    if record.is_cpu_only:
        return ()
    predicted = _predicted(analysis) if analysis else lambda _: None
    groups = defaultdict(list)
    for node in record.cpu_nodes:
        groups[predicted(node) or _by_operator(node, provider, analysis is not None)].append(node)
    causes = [SeenCause(why, tuple(nodes)) for why, nodes in groups.items()]
    return tuple(sorted(causes, key=lambda cause: (cause.is_harmless, -cause.seconds, -len(cause.nodes))))


def _predicted(analysis: Analysis) -> Callable[[SeenNode], Why | None]:
    """By name, or for a node without one, by its operator if all such nodes have one cause."""
    by_name: dict[tuple[str, str], Why] = {}
    by_operator = defaultdict(set)
    for node in analysis.nodes:
        if node.provider == CPU and node.fallback is not None:
            cause = analysis.fallbacks[node.fallback]
            why = _HARMLESS if cause.harmless else Why(cause.code, cause.reason, cause.help, cause.rewrite)
            by_operator[node.op_type].add(why)
        else:
            why = Why(
                "not-predicted",
                f"the rules put it on {analysis.target.preferred.title}",
                "give the session's own --ort, --optimization, --dim and --without, or use `analyze --live`",
            )
        by_name[node.name, node.op_type] = why

    def find(seen: SeenNode) -> Why | None:
        alike = by_operator.get(seen.op_type, set())
        return by_name.get((seen.name, seen.op_type)) or (next(iter(alike)) if len(alike) == 1 else None)

    return find


def _by_operator(node: SeenNode, provider: Provider | None, has_model: bool) -> Why:
    ask = "see the other causes" if has_model else _ASK_FOR_MODEL
    if node.is_shape_arithmetic:
        return _HARMLESS
    if provider is None:
        return Why("unknown", "there are no rules for this session's provider")
    versions = provider.versions(node.op_type)
    if not onnx.defs.has(node.op_type):
        return Why("fused", "ONNX Runtime's own operators, mostly made from nodes that had fallen back", ask)
    if not versions and not provider.claims_name(node.op_type):
        return Why("no-kernel", f"{provider.title} lacks this operator", f"try `partition rewrite`, or {ask}")
    if node.op_type in _SHAPE_OPERATORS and node.seconds is None and not provider.claims_subgraphs:
        return Why("shapes", "most likely shape arithmetic, which is harmless unless it is copied", ask)
    if not provider.has_kernels:
        return Why(
            "refused", f"{provider.title} has the operator, but not for this node's types or place", ask
        )
    newest = max(min(last, provider.max_opsets.get("", last)) for _, last in versions)
    if onnx.defs.get_schema(node.op_type).since_version > newest:
        reason = f"{provider.title} has no version of it after {newest}; or a type or an attribute is refused"
        return Why("version", reason, f"export at a lower opset, or {ask}")
    return Why(
        "refused", f"{provider.title} has the operator, but not for this node's types or attributes", ask
    )
