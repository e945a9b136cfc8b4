"""Composes patterns into one graph, with neighbours that a provider takes and the optimiser fuses."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from onnx_partition.model.editing import rename
from onnx_partition.model.walk import all_graphs, all_nodes, defined_names
from onnx_partition.rewrites.catalogue import LOSSY
from tools.lab.compute import Result, run_model
from tools.lab.differential.drawing import Case, Draw
from tools.lab.differential.feeding import Feeds, variations
from tools.lab.differential.patterns import CASES
from tools.lab.targets import LabTarget, lab_target

OLDEST_OPSET = 7
NEWEST_OPSETS = {"1.24": 25, "1.32": 28}
_WAYS = ("everywhere", "all", "only", "all")
"""By turns, a graph's first rewrite is forced on it, searched for among all, or searched for alone."""
_EXTRA_TURNS = ("opset",) * 12 + ("attention", "explicit-reshape", "fold-shapes", "share-shapes") * 3
"""For the rewrites that have the most to get wrong."""
_FEED_SETS = 5
_HALF_TOLERANCE = 8 * 2.0**-10
_MOVERS = frozenset(
    """Clip Compress Concat DepthToSpace Dropout Expand Gather Identity IsInf IsNaN Neg Pad Relu Reshape Round
    Shape Sign Size Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze""".split()  # noqa: SIM905
)
"""Their results are exact, so that whatever follows them gets the same input after a rewrite."""


@dataclass
class Sample:
    """A graph to rewrite. `tolerances` is by output, and `options` are arguments of `rewrite`."""

    model: ModelProto
    feed_sets: list[Feeds]
    tolerances: dict[str, float]
    options: dict[str, Any] = field(default_factory=dict)
    reference: bool = False
    sound: ModelProto | None = None
    """As in `Case`."""
    on_device: bool = False
    """Whether its result is also run on the real provider, whatever its types."""


@dataclass
class _Part:
    """A pattern that runs, with names of its own. `outputs` are its results for the first set of feeds."""

    case: Case
    feed_sets: list[Feeds]
    outputs: dict[str, np.ndarray]


def runtime_of(target: str) -> LabTarget:
    """The CPU provider of the target's release."""
    return lab_target("cpu", lab_target(target).release)


def sample(seed: int, index: int, target: str) -> Sample:
    """The rewrites take turns to give the first pattern. The target's release tells what is valid."""
    d, runtime = Draw([seed, index, *target.encode()]), runtime_of(target)
    names = sorted(CASES)
    turns = [*names, *_EXTRA_TURNS]
    name, way = turns[index % len(turns)], _WAYS[(index // len(turns) + index % len(turns)) % len(_WAYS)]
    first = next(part for attempt in range(60) if (part := _first_part(d, name, runtime, attempt)))
    options: dict[str, Any] = {"allow": name} if name in LOSSY else {}
    if way != "all":
        options |= {"only": name, "everywhere": way == "everywhere"}
    case, parts = first.case, [first]
    if case.sound:
        return Sample(
            case.model,
            first.feed_sets,
            dict.fromkeys(first.outputs, case.tolerance),
            options,
            sound=case.sound,
        )
    # A lossy rewrite would reach the other patterns too, and the reference evaluator knows few operators.
    for _ in range(0 if name in LOSSY or case.reference else d.one(0, 1, 2, 3)):
        other = d.one(*CASES[d.one(*(each for each in names if each not in LOSSY))])(d)
        if not (other.reference or other.sound):
            other = _retyped(_at_opset(other, case.model.opset_import[0].version), _float_type(d, case))
            parts += filter(None, [_tried(d, other, runtime)])
    return replace(_Composer(d, parts).sample(), options=options, reference=case.reference)


def _first_part(d: Draw, name: str, runtime: LabTarget, attempt: int) -> _Part | None:
    """Tries any opset and float type, and then the pattern's own."""
    case = d.one(*CASES[name])(d)
    if attempt < 3 and not (case.reference or case.sound):
        if d.chance(0.7):
            case = _at_opset(case, d.number(OLDEST_OPSET, NEWEST_OPSETS[runtime.release]))
        if name not in LOSSY:
            case = _retyped(case, d.one(*["float32"] * 6, *["float16"] * 3, "float64"))
    return _tried(d, case, runtime)


def _float_type(d: Draw, first: Case) -> str:
    return "float16" if any(x.dtype == np.float16 for x in first.feeds.values()) and d.flag() else "float32"


def _at_opset(case: Case, opset: int) -> Case:
    for holder in (case.model, *case.model.functions):
        holder.opset_import[0].version = opset
    return case


def _retyped(case: Case, dtype: str) -> Case:
    """The same with float32 inputs and weights in another type. The model may then be invalid."""
    dtype = "float32" if case.keeps_types else dtype
    graph, number = case.model.graph, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    scales = {
        name for node in graph.node if node.op_type in ("Resize", "Upsample") for name in node.input[1:]
    }
    with np.errstate(over="ignore"):
        for value in graph.input:
            if value.type.tensor_type.elem_type == TensorProto.FLOAT and value.name in case.feeds:
                value.type.tensor_type.elem_type = number
                case.feeds[value.name] = case.feeds[value.name].astype(dtype)
        for tensor in graph.initializer:
            if tensor.data_type == TensorProto.FLOAT and tensor.name not in scales:
                tensor.CopyFrom(
                    numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name)
                )
    return case


def evaluated(model: ModelProto, feed_sets: list[Feeds]) -> list[Result]:
    """By ONNX's reference evaluator."""
    from onnx.reference import ReferenceEvaluator

    names = [value.name for value in model.graph.output]
    with np.errstate(all="ignore"):
        runs = [ReferenceEvaluator(model).run(None, feeds) for feeds in feed_sets]
    return [Result(dict(zip(names, map(np.asarray, run), strict=True))) for run in runs]


def _tried(d: Draw, case: Case, runtime: LabTarget) -> _Part | None:
    if case.reference:  # The evaluator checks no input, so it gets only those that were drawn.
        return _Part(case, [case.feeds], evaluated(case.model, [case.feeds])[0].outputs)
    if not case.sound and not _is_valid(case.model):
        return None
    feed_sets = [case.feeds, *variations(d, case, _FEED_SETS + 1)]
    results = run_model(case.sound or case.model, runtime, feed_sets, optimization="disable")
    if results[0].failed:
        return None
    is_finite = _all_finite(results[0].outputs)
    accepted = [
        feeds
        for feeds, result in zip(feed_sets, results, strict=True)
        if not result.failed and (_all_finite(result.outputs) or not is_finite or not _is_large(feeds))
    ]
    del accepted[_FEED_SETS:-1]
    return _Part(case, accepted, results[0].outputs)


def _all_finite(arrays: Feeds) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())


def _is_large(feeds: Feeds) -> bool:
    """An original that overflows on large inputs has failed on them."""
    return any(array.dtype.kind == "f" and np.abs(array).max(initial=0) >= 64 for array in feeds.values())


def _is_valid(model: ModelProto) -> bool:
    """Saves a session for most forms that the opset lacks."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {entry.domain: entry.version for entry in model.opset_import}
    try:
        for node in model.graph.node:
            if not node.domain and not any(entry.HasField("g") for entry in node.attribute):
                onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError:
        return False
    return True


class _Composer:
    def __init__(self, d: Draw, parts: list[_Part]) -> None:
        self._d, self._parts = d, parts
        self._model = deepcopy(parts[0].case.model)
        self._model.graph.CopyFrom(GraphProto(name="sweep"))
        self._graph, self._opset = self._model.graph, self._model.opset_import[0].version
        self._feed_sets: list[Feeds] = [{} for _ in range(max(len(part.feed_sets) for part in parts))]
        self._tolerances: dict[str, float] = {}
        self._exact: dict[str, np.ndarray] = {}
        """Results that a later pattern may read."""
        self._made = 0

    def sample(self) -> Sample:
        for number, part in enumerate(self._parts):
            self._add(part, f"p{number}_")
        self._name_dimensions()
        return Sample(self._model, self._feed_sets, self._tolerances)

    def _add(self, part: _Part, prefix: str) -> None:
        d, model, graph = self._d, part.case.model, part.case.model.graph
        rename(graph, {name: prefix + name for inner in all_graphs(graph) for name in defined_names(inner)})
        if model.functions and not self._model.functions:
            self._model.functions.extend(model.functions)
            self._model.opset_import.append(model.opset_import[-1])
        self._graph.initializer.extend(graph.initializer)
        for value in graph.input:
            name = value.name.removeprefix(prefix)
            arrays = [
                part.feed_sets[turn % len(part.feed_sets)][name] for turn in range(len(self._feed_sets))
            ]
            if len(graph.input) > 1 or not self._joined(value, arrays[0], part):
                self._feed(value, arrays)
        outputs = {prefix + name: array for name, array in part.outputs.items()}
        declared = {value.name: value for value in graph.output if value.HasField("type")}
        is_bare = part.case.bare or bool(declared)
        self._graph.node.extend(
            self._in_branch(graph, outputs) if d.chance(0.08) and not is_bare else graph.node
        )
        is_half = any(array.dtype == np.float16 for array in (*part.case.feeds.values(), *outputs.values()))
        tolerance = max(part.case.tolerance, _HALF_TOLERANCE) if is_half else part.case.tolerance
        for name, array in outputs.items():
            if _is_exact(graph):
                self._exact[name] = array
            if not is_bare:
                self._return(name, array, tolerance)
                continue
            self._output(name, array.dtype, array.ndim, tolerance)
            if name in declared:
                self._graph.output[-1].type.tensor_type.shape.CopyFrom(declared[name].type.tensor_type.shape)

    def _joined(self, value: onnx.ValueInfoProto, array: np.ndarray, part: _Part) -> bool:
        """Feeds a pattern of one elementwise node from an earlier one."""
        (node, *others), alike = part.case.model.graph.node, []
        if not others and len(node.input) == 1 and not node.attribute and not np.isfinite(array).all():
            alike = [name for name, result in self._exact.items() if result.dtype == array.dtype]
        if not alike:
            return False
        source = self._d.one(*alike)
        node.input[0] = source
        part.outputs = {
            name: np.empty(
                self._exact[source].shape if result.shape == array.shape else result.shape, result.dtype
            )
            for name, result in part.outputs.items()
        }
        return True

    def _feed(self, value: onnx.ValueInfoProto, arrays: list[np.ndarray]) -> None:
        """Puts a node in front of an input, and feeds that node what it turns into the pattern's input."""
        fed, dtype = deepcopy(value), arrays[0].dtype
        choices = {"f": ("Neg", "Neg", "Transpose", ""), "b": ("Not", "")}.get(
            dtype.kind, ("Transpose", "", "")
        )
        has_default = any(tensor.name == value.name for tensor in self._graph.initializer)
        if op_type := "" if has_default else self._d.one(*choices):
            fed.name += "_fed"
            self._graph.node.append(helper.make_node(op_type, [fed.name], [value.name]))
            inverse = {"Neg": np.negative, "Not": np.logical_not, "Transpose": np.transpose}[op_type]
            arrays = [np.array(inverse(array), order="C") for array in arrays]
        if op_type == "Transpose":
            del fed.type.tensor_type.shape.dim[:]
            fed.type.tensor_type.shape.dim.extend(reversed(value.type.tensor_type.shape.dim))
        self._graph.input.append(fed)
        for feeds, array in zip(self._feed_sets, arrays, strict=True):
            feeds[fed.name] = array

    def _in_branch(self, graph: GraphProto, outputs: dict[str, np.ndarray]) -> list[onnx.NodeProto]:
        """The pattern's nodes in both branches of an If."""
        condition, branches = f"{next(iter(outputs))}_if", {}
        self._graph.input.append(helper.make_tensor_value_info(condition, TensorProto.BOOL, []))
        for feeds in self._feed_sets:
            feeds[condition] = self._d.booleans()
        for side in ("then_branch", "else_branch"):
            declared = [_declared(name, array.dtype, array.ndim) for name, array in outputs.items()]
            body = branches[side] = helper.make_graph(graph.node, side, [], declared)
            rename(
                body, {name: f"{name}_{side}" for inner in all_graphs(body) for name in defined_names(inner)}
            )
        return [helper.make_node("If", [condition], list(outputs), **branches)]

    def _return(self, name: str, array: np.ndarray, tolerance: float) -> None:
        """Makes an output of a result, after some nodes that keep its precision."""
        d, dtype = self._d, array.dtype
        if d.chance(0.25):  # The optimiser folds this from what it infers.
            self._output(self._node("Shape", name), np.dtype("int64"), 1, 0)
        for _ in range(d.one(0, 1, 1, 1, 2)):
            floats = ("Neg", "Neg", "Relu", "Mul", "Add", "Transpose")
            op_type = d.one(*{"f": floats, "b": ("Not",)}.get(dtype.kind, ("Transpose", "Identity")))
            if dtype == np.float64 and op_type == "Relu":
                op_type = "Neg"
            operands = [self._constant(np.array(0.5, dtype))] if op_type in ("Mul", "Add") else []
            name = self._node(op_type, name, *operands)
        self._output(name, dtype, array.ndim, tolerance)

    def _node(self, op_type: str, *inputs: str) -> str:
        self._made += 1
        self._graph.node.append(helper.make_node(op_type, inputs, [f"n{self._made}"]))
        return f"n{self._made}"

    def _constant(self, array: np.ndarray) -> str:
        self._made += 1
        self._graph.initializer.append(numpy_helper.from_array(array, f"n{self._made}"))
        return f"n{self._made}"

    def _output(self, name: str, dtype: np.dtype, rank: int, tolerance: float) -> None:
        self._graph.output.append(_declared(name, dtype, rank))
        self._tolerances[name] = tolerance

    def _name_dimensions(self) -> None:
        """Free dimensions get a name each, no name, or one name for each size that they have at first."""
        style = self._d.one("own", "none", "shared")
        for value in self._graph.input:
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if dim.dim_param and style == "none":
                    dim.ClearField("dim_param")
                elif dim.dim_param:
                    size = self._feed_sets[0][value.name].shape[axis]
                    dim.dim_param = f"size{size}" if style == "shared" else f"{value.name}_{axis}"


def _is_exact(graph: GraphProto) -> bool:
    return all(node.op_type in _MOVERS for node in all_nodes(graph))


def _declared(name: str, dtype: np.dtype, rank: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), [None] * rank)
