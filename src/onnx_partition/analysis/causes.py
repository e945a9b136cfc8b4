"""Groups the CPU nodes and the copies by cause, and ranks the causes by harm."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from onnx_partition.model.typed_graph import Node
from onnx_partition.providers.provider import Refusal
from onnx_partition.simulator.copies import TensorCopy
from onnx_partition.simulator.state import Placement

FIX_SIZES = "fix the input sizes with `partition rewrite --dim`"
_SMALL_BYTES = 4096
# Only the order of the causes rests on these: the seconds of a copy, of a byte copied, of an operation.
_COPY, _BYTE, _FLOP = 1e-4, 1e-10, 2e-11

_SHAPE_ARITHMETIC = Refusal(
    "cpu-preferred", "ONNX Runtime computes shapes on the CPU on purpose", "nothing to do"
)
_FROM_SHAPE = Refusal(
    "cpu-preferred",
    "a value is computed from a shape on the CPU, and the device needs it",
    f"{FIX_SIZES}, or fold what does not depend on them",
)
_LARGE_FROM_SHAPE = Refusal(
    "cpu-preferred",
    "a large tensor is made from a shape, and so on the CPU",
    f"make the tensor on the device, or {FIX_SIZES}",
)
_DRAGGED = Refusal(
    "cpu-preferred",
    "what reads only model inputs and CPU results stays on the CPU, whatever its size",
    f"cure the fallback upstream, or {FIX_SIZES}",
)
_EXPANDED = Refusal(
    "expanded",
    "they are the body of a function, which is expanded only after the nodes around it are compiled",
    "spell the function out in the model with `partition rewrite`",
)
_OF_ANY_OPERATOR = ("cpu-preferred", "cluster-dropped", "expanded", "priority")
_LISTED_FIRST = Refusal("priority", "the CPU is listed first, and takes all that it can", "list the CPU last")


@dataclass(eq=False)
class Cause:
    refusal: Refusal
    harmless: bool
    nodes: dict[Node, None] = field(default_factory=dict)
    copies: list[TensorCopy] = field(default_factory=list)

    @property
    def op_type(self) -> str:
        operators = {node.op_type for node in self.nodes}
        return operators.pop() if len(operators) == 1 else ""


def find_causes(
    placement: Placement, copies: list[TensorCopy], size: Callable[[str], int], flops: Mapping[Node, float]
) -> list[Cause]:
    if placement.target.preferred.is_cpu:
        return []
    culprits = {copy: _culprit(placement, copy) for copy in copies if copy.host_nodes}
    costly, from_shapes = set(culprits.values()), _shape_arithmetic(placement)
    causes: dict[tuple[Refusal, str, bool], Cause] = {}

    def charge(node: Node, refusal: Refusal, harmless: bool = False) -> Cause:
        operator = "" if refusal.code in _OF_ANY_OPERATOR else node.op_type
        cause = causes.setdefault((refusal, operator, harmless), Cause(refusal, harmless))
        cause.nodes[node] = None
        return cause

    cause_of: dict[Node, Cause] = {}
    for node in filter(placement.on_cpu, placement.graph.all_nodes()):
        refusal = placement.refusals.get(node, _LISTED_FIRST)
        small = all(size(name) <= _SMALL_BYTES for name in node.outputs if name)
        harmless = (
            small
            and node in from_shapes
            and node not in costly
            and not placement.target.preferred.claims_subgraphs
        )
        if not refusal.reason:
            if harmless:
                refusal = _SHAPE_ARITHMETIC
            elif node in from_shapes:
                refusal = _FROM_SHAPE if small else _LARGE_FROM_SHAPE
            else:
                refusal = _DRAGGED
        cause_of[node] = charge(node, refusal, harmless)
    for copy, node in culprits.items():
        (cause_of.get(node) or charge(node, _pinned(placement, node, copy))).copies.append(copy)

    def harm(cause: Cause) -> tuple[bool, float, int]:
        copying = sum(_COPY + _BYTE * size(copy.tensor) for copy in cause.copies)
        computing = _FLOP * sum(flops[node] for node in cause.nodes if placement.on_cpu(node))
        return not cause.harmless, copying + computing, len(cause.nodes)

    return sorted(causes.values(), key=harm, reverse=True)


def _culprit(placement: Placement, copy: TensorCopy) -> Node:
    """The node to charge a copy to: one the device refuses, else a CPU-preferred one, else a pinned one."""

    def rank(node: Node) -> int:
        if not placement.on_cpu(node):
            return 2
        code = placement.refusals.get(node, _LISTED_FIRST).code
        return 1 if code in ("cpu-preferred", "cluster-dropped") else 0

    return min(copy.host_nodes, key=rank)


def _pinned(placement: Placement, node: Node, copy: TensorCopy) -> Refusal:
    if node in placement.expanded:
        return _EXPANDED
    if node in placement.copying:
        return placement.copying[node]
    title = placement.providers[node].title
    if node.subgraphs and copy.kind == "implicit":
        reason = "its nested graph has a value on the other side"
        return Refusal(
            "control-flow", reason, "fix an input that picks the branch with `--constant`, or unroll the loop"
        )
    if placement.providers[node] is not placement.device:
        return Refusal("pinned", f"{title} shares tensors only through the host", "run `partition split`")
    if copy.tensor in node.outputs:
        reason = f"{title} leaves its result on the host, and a device node reads it"
        return Refusal("pinned", reason, FIX_SIZES)
    if node.op_type == "If":
        reason = f"{title} reads its condition on the host"
        return Refusal(
            "pinned", reason, "fix an input that picks the branch with `--constant`, or select with Where"
        )
    slot = node.inputs.index(copy.tensor) if copy.tensor in node.inputs else 0
    formals = node.signature.input_names if node.signature else ()
    described = f"input `{formals[slot]}`" if slot < len(formals) else f"input {slot}"
    reason = f"{title} reads its {described} on the host, but it is also on the device"
    return Refusal(
        "pinned", reason, "make that input a constant (`--constant`, if it is fed), or compute it from shapes"
    )


def _shape_arithmetic(placement: Placement) -> set[Node]:
    """The nodes whose results depend on shapes and constants alone."""
    nodes: set[Node] = set()
    for node in placement.graph.all_nodes():
        graph = node.graph
        if node.op_type in ("Shape", "Size") or all(
            graph.initializer(name) is not None or graph.scope_of(name).producers.get(name) in nodes
            for name in node.reads
        ):
            nodes.add(node)
    return nodes
