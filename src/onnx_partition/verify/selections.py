"""Compares detections, and other results that a threshold or a ranking selects, as sets of rows.

Rounding can move a score across a threshold, or past its neighbour. To learn which rows that can happen to,
the model runs again with noise of the tolerance's size on whatever it compares or ranks.

A row that every such run has may not be lost, and one that no run has may not appear. Where the runs
themselves disagree on more than two rows in that way, the result may too, by up to twice the excess. Rows
may change places only if the noise moves them, and at most twice as far. The result may not be empty if no
run is.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from functools import cached_property

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from onnx_partition.model.editing import set_nodes
from onnx_partition.model.io.files import Model
from onnx_partition.model.symbolic import ModelFacts, infer_facts
from onnx_partition.model.types import ELEMENT_NAMES
from onnx_partition.model.walk import all_graphs, all_nodes, attribute
from onnx_partition.pipeline.values import Values
from onnx_partition.verify.compare import MASK_VALUE
from onnx_partition.verify.deployment import UNOPTIMIZED, Deployment
from onnx_partition.verify.flow import made_after
from onnx_partition.verify.half import round_to_half
from onnx_partition.verify.inputs.hints import COMPARISONS
from onnx_partition.verify.noise import NoiseNodes
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.rows import RowAxes, Rows, same_selection
from onnx_partition.verify.runner import Outcome, RunFailed

_SELECTORS = {"NonMaxSuppression", "NonZero", "Compress", "Unique", "TopK"}
_DECIDING_SLOTS = {"NonMaxSuppression": (0, 1), "TopK": (0,), "ArgMax": (0,), "ArgMin": (0,)}
_DECIDING_SLOTS |= dict.fromkeys(COMPARISONS - {"Equal"}, (0,))
_FLOATS = {
    ELEMENT_NAMES[number]: number for number in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
}
_MOST_ROWS = 3000
_SHIFT, _SPREAD = "#shift", "#spread"
_NOISES = ((1, 0), (-1, 0), (0, 1), (0, 1), (0, 1), (0, 1))


class Selections:
    """The expected results are those of `model`, by default the original, in true float16.

    With a `deployment` they are those that the CPU provider gives there.
    """

    def __init__(
        self, reference: Reference, model: Model | None = None, deployment: Deployment | None = None
    ) -> None:
        self._reference, self._model, self._deployment = reference, model, deployment
        self._noisy: dict[tuple[int, float], list[Outcome]] = {}

    @cached_property
    def tensors(self) -> set[str]:
        """Those that depend on a selection."""
        return made_after(self._reference.model.proto.graph, lambda node: node.op_type in _SELECTORS)

    def tables(self, expected: Values) -> list[RowAxes]:
        """The selected outputs, grouped by the rows that they share, such as boxes, scores and labels."""
        groups: dict[tuple[bool, object], dict[str, int]] = defaultdict(dict)
        for name in self._reference.outputs:
            value = expected[name]
            if name in self.tensors and isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
                axis, ranked = self._row_axis(name, value)
                if axis is not None and math.prod(value.shape[: axis + 1]) <= _MOST_ROWS:
                    groups[ranked, value.shape[: axis + 1] if ranked else value.shape[axis]][name] = axis
        return [RowAxes(axes, ranked=key[0]) for key, axes in groups.items()]

    def agreeing(
        self,
        index: int,
        expected: Values,
        actual: Values,
        names: Collection[str],
        tolerance: float,
        others: Callable[[], Sequence[Outcome]] = tuple,
    ) -> set[str]:
        """Those of the named outputs that differ only by rows which rounding can add, drop or swap.

        `others` gives more runs of the same input set that differ by rounding alone.
        """
        wanted = self.tensors.intersection(names, self._reference.outputs)
        if not wanted or self._reference.random:
            return set()
        tables = [table for table in self.tables(expected) if not wanted.isdisjoint(table.axes)]
        counts = [name for name in wanted if _is_count(actual[name])]
        if not tables and not counts:  # As for a waveform, which has too many rows.
            return set()
        noisy = [
            run for run in (*self._noisy_runs(index, tolerance), *others()) if not isinstance(run, RunFailed)
        ]
        agreeing = {name for name in counts if _count_within(actual[name], [run[name] for run in noisy])}
        for table in tables:
            ours, theirs, *rest = (Rows.of(each, table, expected) for each in (expected, actual, *noisy))
            if ours and theirs and same_selection(ours, theirs, list(filter(None, rest)), tolerance):
                agreeing.update(table.axes)
        return agreeing

    def _row_axis(self, name: str, value: np.ndarray) -> tuple[int | None, bool]:
        """The axis whose length depends on the data, or else the one that a TopK ranks; and which of them."""
        shape = self._reference.facts.type(name).shape
        if shape is None or len(shape) != value.ndim:
            shape = (None,) * value.ndim
        varying = [
            axis for axis, dim in enumerate(shape) if isinstance(dim, str) and ("?" in dim or "#" in dim)
        ]
        ranked = [axis for axis, size in enumerate(value.shape) if size in self._ranked_counts]
        unknown = [axis for axis, dim in enumerate(shape) if dim is None]
        if ranked and not varying:
            return max(ranked, key=lambda axis: axis > 0), True
        return max(varying or unknown, key=lambda axis: value.shape[axis] != 1, default=None), False

    @cached_property
    def _ranked_counts(self) -> set[int]:
        counts = set()
        for node in all_nodes(self._reference.model.proto.graph):
            if node.op_type == "TopK":
                count = self._reference.facts.constant(node.input[1]) if len(node.input) > 1 else None
                counts.add(attribute(node, "k", -1) if count is None else count.item())
        return counts

    def _noisy_runs(self, index: int, tolerance: float) -> list[Outcome]:
        if (index, tolerance) not in self._noisy:
            reference = self._reference
            proto = deepcopy(self._model.proto) if self._model else reference.loadable_copy()
            _add_noise(proto, infer_facts(proto))
            if self._deployment is None:
                round_to_half(proto)
            sizes = np.array(_NOISES, np.float32) * tolerance / 2
            feed_sets = [
                reference.feeds[index] | {_SHIFT: np.asarray(shift), _SPREAD: np.asarray(spread)}
                for shift, spread in sizes
            ]
            self._noisy[index, tolerance] = reference.runner.run_model(
                reference.model.with_proto(proto),
                feed_sets,
                reference.outputs,
                self._deployment or UNOPTIMIZED,
            )
        return self._noisy[index, tolerance]


def _is_count(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.size == 1


def _count_within(actual: np.ndarray, others: Sequence[np.ndarray]) -> bool:
    """Whether a count of rows lies among the others."""
    counts = [other.item() for other in others if (other.shape, other.dtype) == (actual.shape, actual.dtype)]
    return 0 < len(counts) == len(others) and bool(min(counts) <= actual.item() <= max(counts))


def _add_noise(proto: ModelProto, facts: ModelFacts) -> None:
    """Moves the floats that are compared or ranked by a `shift` and a random `spread`, two new inputs."""
    for name in (_SHIFT, _SPREAD):
        proto.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, []))
    count = 0
    for graph in reversed(list(all_graphs(proto.graph))):  # A graph is rebuilt after those in it.
        nodes = []
        for node in graph.node:
            for slot in _DECIDING_SLOTS.get(node.op_type, ()):
                if element := _FLOATS.get(facts.type(node.input[slot]).name):
                    count += 1
                    nodes += _noise(proto, node.input[slot], element, count)
                    node.input[slot] = nodes[-1].output[0]
            nodes.append(node)
        set_nodes(graph, nodes)


def _noise(proto: ModelProto, source: str, element: int, number: int) -> list[NodeProto]:
    """x + r * (|x| + max |x|) / 2, so that a value near a threshold of 0 moves too. Masks do not count."""
    added = NoiseNodes(proto, f"#noise{number}.")
    op = added.op

    def constant(value: float) -> str:
        return added.constant(np.array(value, np.float32))

    x = op("Cast", source, to=TensorProto.FLOAT)
    size = op("Abs", x)
    size = op("Where", op("Less", size, constant(MASK_VALUE)), size, constant(0))
    size = op("Mul", op("Add", size, op("ReduceMax", size, keepdims=0)), constant(0.5))
    spread = op("Mul", added.uniform_like(x, number), _SPREAD)
    op("Cast", op("Add", x, op("Mul", size, op("Add", spread, _SHIFT))), to=element)
    return added.nodes
