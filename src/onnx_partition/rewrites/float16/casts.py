"""Decides the type of the nodes that may have either, so that the fewest Casts are left: a minimum cut."""

from collections import defaultdict
from collections.abc import Collection

from onnx_partition.cost.flow import SINK, SOURCE, Network
from onnx_partition.rewrites.float16.conversion import Precision, reads_by_type
from onnx_partition.rewrites.float16.graph import FloatGraph

_FUSED_INTO_PRODUCER = ("Add", "Mul", "BatchNormalization", "Relu", "Clip")


def with_fewest_casts(graph: FloatGraph, kept: Collection[str]) -> Precision:
    """Heavy nodes and large weights are float16 unless they are `kept`, or read a weight that is.

    Among equal cuts it avoids parting a bias or an activation from the node that the optimiser would fuse
    it into, and then it prefers float16.
    """
    parting = len(graph.float_nodes) + 1
    cast = parting * parting
    network = Network()  # The source's side is float16.
    vertices: dict[str, int] = {}
    readers: dict[str, set[int]] = defaultdict(set, {name: {SINK} for name in graph.outputs})
    for key in graph.float_nodes:
        half, wide = reads_by_type(graph, key)
        if key in kept or key not in graph.half_slots or any(_is_kept_weight(graph, x, kept) for x in half):
            vertex = SINK
        else:
            vertex = SOURCE if key in graph.heavy else network.add_vertex()
            network.add_edge(SOURCE, vertex, 1)
        vertices[key] = vertex
        for name in half:
            readers[name].add(vertex)
        for name in wide:
            readers[name].add(SINK)
    made = {name: vertex for key, vertex in vertices.items() for name in graph.main[key].output}
    for name, ends in readers.items():
        if graph.is_float(name) and name not in graph.weights:
            reader = graph.only_reader(name, *_FUSED_INTO_PRODUCER)
            fuses = reader is not None and graph.weights.issuperset(set(reader.input) - {name, ""})
            price = cast + parting * fuses
            network.add_hyperedge(made.get(name, SINK), ends, price, price)
    side = network.source_side()
    return Precision(
        frozenset(key for key, vertex in vertices.items() if side[vertex]),
        frozenset(name for name in graph.large_weights if name not in kept),
    )


def _is_kept_weight(graph: FloatGraph, name: str, kept: Collection[str]) -> bool:
    return name in kept and name in graph.large_weights
