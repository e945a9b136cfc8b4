"""Gives every node a name of its own, by which it is followed through the optimiser."""

from onnx import GraphProto

from onnx_partition.model.walk import all_graphs, all_nodes, defined_names


class Names:
    """Hands out names that no node or tensor of a graph has."""

    def __init__(self, graph: GraphProto) -> None:
        self._taken = {node.name for node in all_nodes(graph)}
        self._taken.update(*map(defined_names, all_graphs(graph)))

    def fresh(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._taken:
            name, count = f"{wanted}_{len(self._taken)}_{count}", count + 1
        self._taken.add(name)
        return name


def name_nodes(graph: GraphProto) -> dict[str, str]:
    """In place. Returns the name in the file of each node that had to give it up."""
    names: Names | None = None
    seen, given_up = set(), {}
    for index, node in enumerate(all_nodes(graph)):
        # A model that ONNX Runtime saved has names that would pass for traces of our own session.
        if not node.name or node.name in seen or node.name.startswith(("_inlfunc_", "InsertedPrecisionFree")):
            names = names or Names(graph)
            original, node.name = node.name, names.fresh(f"{node.op_type}_{index}")
            if original:
                given_up[node.name] = original
        seen.add(node.name)
    return given_up
