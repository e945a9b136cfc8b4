"""Names nodes so that they can be followed through the optimiser, and names what the optimiser makes."""

import re
from collections.abc import Mapping

from onnx import GraphProto, NodeProto

from onnx_partition.model.editing import Names, rewire
from onnx_partition.model.walk import all_graphs, all_nodes

_FROM_BRANCH = re.compile(r"^(_if_(then|else)_branch_)+|_token_\d+$")


def name_nodes(graph: GraphProto) -> dict[str, str]:
    """Gives each node a unique name, in place. Returns the file's name for each node that lost one."""
    names: Names | None = None
    seen, given_up = set(), {}
    for index, node in enumerate(all_nodes(graph)):
        # A model that ONNX Runtime saved has names that would pass for traces of our own session.
        if not node.name or node.name in seen or node.name.startswith(("_inlfunc_", "InsertedPrecisionFree")):
            names = names or Names.of(graph)
            original, node.name = node.name, names.fresh(f"{node.op_type}_{index}")
            if original:
                given_up[node.name] = original
        seen.add(node.name)
    return given_up


def name_after_source(graph: GraphProto, source: GraphProto, bodies: Mapping[str, list[NodeProto]]) -> None:
    """Names each node and tensor that the optimiser made after the file's one that it leads to, in place."""
    producers = {name: node for node in all_nodes(source) for name in node.output if name}
    own_nodes = {node.name for node in all_nodes(source)} | bodies.keys()
    if all(
        node.name in own_nodes and producers.keys() >= set(node.output) - {""} for node in all_nodes(graph)
    ):
        return
    names, renamed = Names.of(graph), {}
    leads_to: dict[str, str] = {}
    for node in reversed(list(all_nodes(graph))):
        goals = [name for name in map(_in_branch, node.output) if name in producers]
        goal = next(iter(goals or [leads_to[name] for name in node.output if name in leads_to]), None)
        if goal is None:
            continue
        leads_to |= dict.fromkeys(node.input, goal)
        if node.name not in own_nodes:
            own = producers[goal]
            stands_in = bool(goals) and own.op_type == node.op_type
            node.name = names.fresh(own.name if stands_in else f"{own.name}/{node.op_type}")
        for name in node.output:
            if name and name not in producers:
                was = _in_branch(name)
                renamed[name] = names.fresh(was if was in producers else f"{goal}/{node.op_type}")
    for node in (*all_nodes(graph), *(piece for body in bodies.values() for piece in body)):
        rewire(node, renamed)
    for part in all_graphs(graph):
        for value in (*part.value_info, *part.output):
            value.name = renamed.get(value.name, value.name)


def _in_branch(name: str) -> str:
    """The name that a tensor had before the optimiser inlined its branch."""
    return _FROM_BRANCH.sub("", name) if name.startswith("_if_") else name
