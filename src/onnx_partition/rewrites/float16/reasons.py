"""Finds the nodes and weights that must stay in float32, whatever the tolerance.

Some follow from the graph, since a few inputs could not show their fault; the rest from measured ranges.
"""

import math
from collections.abc import Iterable, Mapping
from enum import Enum

from onnx import NodeProto

from onnx_partition.model.order import reachable
from onnx_partition.model.walk import attribute, identity, subgraphs
from onnx_partition.rewrites.float16.graph import SHAPE_READERS, FloatGraph
from onnx_partition.verify.flow import feeding
from onnx_partition.verify.inputs.hints import COMPARISONS

LARGEST, SMALLEST_NORMAL = 65504.0, 2.0**-14
RANGE_MARGIN = 4
_MASK = 1e9
_LONGEST_WINDOW = 64

_SELECTORS = {"ArgMax", "ArgMin", "Compress", "NonMaxSuppression", "NonZero", "TopK", "Unique"}
_SIZE_SLOTS = {"ConstantOfShape": slice(1), "Loop": slice(1), "Range": slice(3)}
_SIZE_SLOTS |= dict.fromkeys(["Expand", "OneHot", "Pad", "Reshape", "Split", "Tile", "TopK"], slice(1, 2))
_SIZE_SLOTS |= dict.fromkeys(["Resize", "Slice", "Upsample"], slice(1, None))
_MOVERS = {"Cast", "Concat", "Expand", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_CARRY_MASKS = _MOVERS | {"Add", "Max", "Mul", "Sub", "Trilu", "Where"}
_CARRY_DIVISORS = _MOVERS | {"Pow", "Reciprocal", "Sqrt"}
_SUMS = {"CumSum", "GlobalAveragePool", "GlobalLpPool", "LpNormalization", "LpPool", "LRN"}
_SUMS |= {f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Mean", "Prod", "Sum", "SumSquare")}
_SUMS |= {"MeanVarianceNormalization"}


class Reason(Enum):
    """Each value follows "since"."""

    SIZES = "a size depends on their values"
    COUNTS = "they compute with integers, which float16 holds only up to 2,048"
    SELECTION = "they rank or select, or follow a node that does"
    NESTED = "the ranges inside a nested graph are not measured"
    NO_FORM = "no float16 form of them is known"
    QUANTIZED = "a Cast would part them from their quantisers"
    NORMALIZATION = "the optimiser would fuse a Cast into their normalisation, which then fails"
    SUMS = "a kernel may sum or square in float16, which overflows"
    MASK = "they carry a mask value beyond float16"
    OVERFLOW = f"a value comes within {RANGE_MARGIN} times of float16's limit, or passes it"
    UNDERFLOW = "their values, or the constant that keeps them from 0, are too small for float16"
    ON_CPU = "they run on the CPU"
    TARGET = "in float16 a target would refuse them, get them wrong or copy more"
    ROUNDING = "their rounding would take the error near the tolerance or past it"
    CASTS = "converting them would add Casts"


class Kept(dict[str, Reason]):
    """Nodes by identity and large weights by name, each with the first reason that was found."""

    def add(self, keys: Iterable[str], reason: Reason) -> None:
        for key in keys:
            self.setdefault(key, reason)


def kept_by_structure(graph: FloatGraph) -> tuple[Kept, list[str]]:
    """Also returns the float tensors by which the error is judged.

    Those are the outputs. But rounding changes a selection or an integer by all or nothing, so the floats
    from which such an output is made stand in for it.
    """
    kept, nodes = Kept(), graph.float_nodes
    sizing = _sizing(graph)
    kept.add((key for key, node in nodes.items() if not sizing.isdisjoint(node.output)), Reason.SIZES)
    kept.add(sizing.intersection(graph.large_weights), Reason.SIZES)
    kept.add(_counts(graph).intersection(nodes), Reason.COUNTS)

    rounded = graph.spread({*graph.heavy, *graph.large_weights} - kept.keys(), lambda _: True)
    selectors = [
        name
        for key, node in graph.main.items()
        if node.op_type in _SELECTORS and not rounded.isdisjoint(graph.reads[key])
        for name in node.output
    ]
    selected = graph.spread(filter(None, selectors), lambda _: True)
    kept.add(selected.intersection(nodes), Reason.SELECTION)

    for node in nodes.values():
        kept.add(map(identity, _normalization(graph, node)), Reason.NORMALIZATION)
    for key, node in nodes.items():
        if key not in graph.half_slots:
            kept.add([key], Reason.NESTED if any(subgraphs(node)) else Reason.NO_FORM)
        if _is_beside_quantizer(graph, node):
            kept.add([key], Reason.QUANTIZED)
        if node.op_type in _SUMS or _is_wide_average(node):
            kept.add([key], Reason.SUMS)

    def is_judged(name: str) -> bool:
        return graph.facts.type(name).name in ("float", "float16", "double") and name not in selected

    def sources(name: str) -> list[str]:
        is_made = name in graph.producers and not is_judged(name)
        return graph.reads[identity(graph.producers[name])] if is_made else []

    outputs = [value.name for value in graph.proto.graph.output]
    behind = reachable(outputs, sources)
    kept.add(
        (name for name in behind if name in graph.large_weights and name not in outputs), Reason.SELECTION
    )
    return kept, [name for name in behind if is_judged(name) and (name in graph.producers or name in outputs)]


def keep_by_range(graph: FloatGraph, kept: Kept, measured: Mapping[str, float]) -> None:
    """`measured` has the largest magnitude of each float32 tensor of a run."""
    stored = graph.stored_magnitudes
    masks = {name for name, size in (stored | dict(measured)).items() if size >= _MASK}
    large = {name for name, size in stored.items() if size > LARGEST}
    kept.add(large.intersection(graph.large_weights), Reason.OVERFLOW)
    # The inputs may have masked nothing, so a mask is followed to the Softmax that ends it.
    masked = graph.spread(masks, lambda node: node.op_type in _CARRY_MASKS)
    kept.add(graph.touching(set(filter(graph.is_float, masked))), Reason.MASK)
    large.update(name for name, size in measured.items() if size * RANGE_MARGIN > LARGEST)
    kept.add(graph.touching(large), Reason.OVERFLOW)

    small = {name for name, size in measured.items() if 0 < size < SMALLEST_NORMAL}
    scalars = {name for name, size in stored.items() if 0 < size < SMALLEST_NORMAL}
    scalars = {name for name in scalars if math.prod(graph.stored[name].dims) == 1}
    # An epsilon matters only for inputs that make the other term 0, so it is followed to the division.
    guarded = [key for key in graph.touching(scalars) if graph.main[key].op_type in ("Add", "Clip", "Max")]
    divisors = graph.spread(guarded, lambda node: node.op_type in _CARRY_DIVISORS)
    kept.add(graph.touching(small | scalars | divisors), Reason.UNDERFLOW)


def _sizing(graph: FloatGraph) -> set[str]:
    """The tensors whose values a size is computed from, such as the durations of a speech model."""
    sizes = [
        name for node in graph.nodes.values() for name in node.input[_SIZE_SLOTS.get(node.op_type, slice(0))]
    ]
    ends = {*SHAPE_READERS, *_SELECTORS, *COMPARISONS}
    return feeding(graph.proto.graph, sizes, lambda node: () if node.op_type in ends else node.input) - {""}


def _counts(graph: FloatGraph) -> set[str]:
    """The floats that are made from wide integers and small constants alone, such as rotary angles.

    They grow with the input's length, so short inputs understate their range.
    """
    counts: set[str] = set()
    for key, node in graph.float_nodes.items():
        floats = set(filter(graph.is_float, graph.reads[key]))
        varying = {name for name in floats if name not in graph.weights or name in graph.large_weights}
        source = graph.facts.type(node.input[0]).name if node.op_type == "Cast" else ""
        is_first = node.op_type == "Range" or source.endswith(("int16", "int32", "int64"))
        if is_first or (varying and varying <= counts):
            counts.update(filter(None, node.output))
    return counts


def _normalization(graph: FloatGraph, square: NodeProto) -> list[NodeProto]:
    """The spelled-out layer or RMS normalisation around this Pow, and the node that makes its input.

    ONNX Runtime fuses a Cast before or inside one into it, and WebGPU cannot run the mixed types.
    """
    if square.op_type != "Pow":
        return []
    nodes = [square]
    for op_type in ("ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"):
        if (reader := graph.only_reader(nodes[-1].output[0], op_type)) is None:
            break
        nodes.append(reader)
    if not any(node.op_type == "Div" for node in nodes):
        return []
    source = square.input[0]
    while producer := graph.producers.get(source):
        nodes.append(producer)
        if producer.op_type not in ("Sub", "Identity", "Dropout", "Cast"):
            break
        source = producer.input[0]
    return nodes


def _is_beside_quantizer(graph: FloatGraph, node: NodeProto) -> bool:
    neighbours = [node, *graph.feeders(node), *graph.readers.get(node.output[0], [])]
    return any(each.op_type in ("QuantizeLinear", "DequantizeLinear") for each in neighbours)


def _is_wide_average(node: NodeProto) -> bool:
    return node.op_type == "AveragePool" and math.prod(attribute(node, "kernel_shape", ())) > _LONGEST_WINDOW
