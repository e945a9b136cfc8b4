"""After partitioning: float16 nodes that nobody took go to the CPU in float32, and pairs of Casts cancel.

The Casts that ONNX Runtime adds are on the CPU beside their node, so they are not listed. They matter only
where they cancel against one of the model's own.
"""

import re

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.folders import release_number
from onnx_partition.providers.provider import Refusal
from onnx_partition.simulator.state import Placement

_NUMBER = re.compile(r"(bool|int|uint|float|bfloat|double)(8|16|32|64)?")
_MERGED = Refusal(
    "cpu-preferred",
    "it merges with the Cast that lets the CPU run a float16 node",
    "cure that node's fallback",
)
# From this release on, two Casts on different providers are not merged into one.
_KEEPS_BORDERS = (1, 25)


def place_leftovers(placement: Placement) -> None:
    cpu = placement.target.cpu
    for node in placement.graph.all_nodes():
        if node in placement.providers:
            continue
        placement.providers[node] = cpu
        has_half = any(node.graph.type(name).name == "float16" for name in node.inputs)
        if has_half and cpu.kernel(node, widened=True):
            placement.widened.add(node)
        elif node.signature:
            placement.orphans.append(node)


def cancel_casts(placement: Placement) -> None:
    compiled = placement.clustered_nodes()
    for graph in placement.graph.all_graphs():
        casts = [n for n in graph.nodes if n.op_type == "Cast" and not n.domain and n not in compiled]
        gone: set[Node] = set()
        eligible = set(casts)
        for cast in sorted(casts, key=lambda node: node.index):
            if cast not in gone:
                gone.update(_cancel_after(placement, cast, eligible))
        if gone:
            graph.remove(gone)
        for cast in casts:
            if cast not in gone and _undoes_narrowing(placement, cast):
                _move_to_cpu(placement, cast)


def _cancel_after(placement: Placement, cast: Node, casts: set[Node]) -> list[Node]:
    """Cancels or merges a Cast with the Casts that read it, and returns the nodes that vanish."""
    graph = cast.graph
    source, result = cast.inputs[0], cast.outputs[0]
    before, after = graph.type(source).name, graph.type(result).name
    readers = list(graph.consumers.get(result, ()))
    followers = [reader for reader in readers if reader in casts]
    widened = [reader for reader in readers if reader in placement.widened and after == "float16"]
    targets = [graph.type(follower.outputs[0]).name for follower in followers]
    if not (followers or widened) or (_may_lose(before, after) and any(_may_lose(t, after) for t in targets)):
        return []
    undoing = [
        follower
        for follower, kind in zip(followers, targets, strict=True)
        if kind == before
        and follower.outputs[0] not in graph.outputs
        and _read_directly(graph, follower.outputs[0])
    ]
    for follower in undoing:
        graph.redirect(graph.consumers.get(follower.outputs[0], ()), follower.outputs[0], source)
        graph.consumers[result].remove(follower)
    if before == "float":
        graph.redirect(widened, result, source)
    others = list(graph.consumers.get(result, ()))
    if result in graph.outputs or any(other not in followers and other not in widened for other in others):
        return undoing
    crosses = any(placement.providers[other] is not placement.providers[cast] for other in others)
    if crosses and release_number(placement.target.release) >= _KEEPS_BORDERS:
        return undoing
    graph.redirect(others, result, source)
    graph.consumers[source].remove(cast)
    return [*undoing, cast]


def _undoes_narrowing(placement: Placement, cast: Node) -> bool:
    """Whether it casts to float32 the float16 result of a node that the CPU computes in float32."""
    graph, source, result = cast.graph, cast.inputs[0], cast.outputs[0]
    return (
        graph.producers.get(source) in placement.widened
        and (graph.type(source).name, graph.type(result).name) == ("float16", "float")
        and result not in graph.outputs
    )


def _move_to_cpu(placement: Placement, cast: Node) -> None:
    if not placement.on_cpu(cast):
        placement.providers[cast] = placement.target.cpu
        placement.refusals[cast] = _MERGED


def _read_directly(graph: Graph, name: str) -> bool:
    return all(name not in reader.implicit_inputs for reader in graph.consumers.get(name, ()))


def _may_lose(source: str, target: str) -> bool:
    """ONNX Runtime's cautious test of whether a Cast can change a value."""
    first, second = _number_kind(source), _number_kind(target)
    if first is None or second is None:
        return True
    (kind, bits), (new_kind, new_bits) = first, second
    if (new_kind == "uint" and kind in ("int", "float")) or (kind == "float" and new_kind != "float"):
        return True
    if (kind, new_kind) in (("uint", "int"), ("int", "float"), ("uint", "float")):
        return new_bits <= bits
    return bits > new_bits or {source, target} == {"float16", "bfloat16"}


def _number_kind(name: str) -> tuple[str, int] | None:
    found = _NUMBER.fullmatch(name)
    if not found:
        return None
    kind = "float" if found[1] in ("bfloat", "double") else found[1]
    return kind, int(found[2] or {"bool": 1, "float": 32, "double": 64}[found[1]])
