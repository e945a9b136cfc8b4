"""The graph that providers see: the model after ONNX Runtime's own level-1 optimisation."""

import copy
import tempfile
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from onnx_partition.errors import InputError, MachineError
from onnx_partition.model.dims import fix_dims
from onnx_partition.model.editing import unlist_weights
from onnx_partition.model.io import wire
from onnx_partition.model.repair import repair, sort_nodes
from onnx_partition.model.typed_graph import Graph
from onnx_partition.model.walk import all_graphs, all_nodes, opsets
from onnx_partition.model.weights import SMALL_BYTES, is_deferred
from onnx_partition.providers.folders import release_number
from onnx_partition.providers.target import Target
from onnx_partition.simulator.graph_types import typed_graph
from onnx_partition.simulator.optimizer import subexpressions
from onnx_partition.simulator.optimizer.cpu_traces import TraceRemover
from onnx_partition.simulator.optimizer.custom_operators import put_back, take_out
from onnx_partition.simulator.optimizer.inline_early import expand_early
from onnx_partition.simulator.optimizer.names import name_after_source, name_nodes
from onnx_partition.simulator.optimizer.older_optimizer import passes_to_skip
from onnx_partition.simulator.optimizer.stand_ins import hide_weights
from onnx_partition.support import optimizer
from onnx_partition.support.child import ChildError
from onnx_partition.support.text import one_line

# Every supported release reads this IR version, and none holds a model's types against it.
_READABLE_IR = 10
# The compile API adds less for the CPU than a session does, but
# older releases write nested graphs unoptimised.
_COMPILES_NESTED = (1, 32)
_ZEROS = "zeros"


@dataclass(frozen=True)
class Optimized:
    proto: ModelProto
    graph: Graph
    names_in_file: dict[str, str]
    unique_names: list[str]
    """The name by which each node of the file is followed, in the file's order."""
    version: str | None
    """The ONNX Runtime at hand, if any."""
    failure: str | None = None
    """Why it did not optimise the model, which then stands as written."""
    bodies: dict[str, list[NodeProto]] = field(default_factory=dict)


def optimize(source: ModelProto, target: Target, mend: bool) -> Optimized:
    """Optimises a copy of the model. `mend` first repairs the defects that would keep it from loading."""
    optimizer.start(target.python)
    proto = copy.deepcopy(fix_dims(source, target.dims, target.shapes))
    names_in_file = name_nodes(proto.graph)
    unique_names = [node.name for node in all_nodes(proto.graph)]
    if mend:
        repair(proto)
    unlist_weights(proto)
    proto.ir_version = min(proto.ir_version, _READABLE_IR)
    if proto.functions:
        expand_early(proto, target)
    position = {node.name: index for index, node in enumerate(all_nodes(proto.graph))}
    version, failure = _runtime_version(target.python), None
    if version:
        try:
            result, remover = _optimized(proto, target, version)
        except _Refused as error:
            failure = str(error)
        else:
            graph = typed_graph(result, target.signatures, trust_stated=True)
            _renumber(graph, position, reorder=remover.changed)
            written = {(n.name, *n.input) for n in all_nodes(proto.graph) if n.op_type != "Constant"}
            left = {(node.name, *node.inputs) for node in graph.all_nodes()}
            graph.untouched = not source.functions and written == left
            return Optimized(result, graph, names_in_file, unique_names, version, bodies=remover.bodies)
    sort_nodes(proto.graph)
    graph = typed_graph(proto, target.signatures)
    _renumber(graph, position, reorder=True)
    return Optimized(proto, graph, names_in_file, unique_names, version, failure)


class _Refused(Exception):
    """ONNX Runtime could not optimise the model."""


def _runtime_version(python: str | None) -> str | None:
    try:
        return optimizer.version(python)
    except ChildError as error:
        if python:
            raise InputError(f"the Python at {python} does not work: {error}") from None
        return None  # Importing the installed runtime crashes.


def _optimized(proto: ModelProto, target: Target, version: str) -> tuple[ModelProto, TraceRemover]:
    basic = target.optimization != "disable"
    given = copy.deepcopy(proto)
    custom = take_out(given, target)
    zero_bytes = hide_weights(given, _ZEROS, fold=basic)
    graphs = list(all_graphs(given.graph))
    for graph in graphs:
        _ask_for_types(graph)
    compiles_well = len(graphs) == 1 or release_number(version) >= _COMPILES_NESTED
    methods = ("compile", "session") if compiles_well else ("session", "compile")
    skip = passes_to_skip(proto, version, target.release)

    def run(*more: str) -> tuple[str, ModelProto]:
        serialized, skipped = given.SerializeToString(), (*skip, *more)
        method, data = _run_optimizer(target.python, serialized, zero_bytes, methods, basic, skipped)
        return method, _read_result(data, proto)

    distinct = subexpressions.distinct_nodes(given.graph) if basic else None
    method, result = run(subexpressions.PASS) if distinct else run()
    if distinct and subexpressions.distinct_nodes(result.graph) != distinct:
        method, result = run()
    if custom:
        put_back(result.graph, custom, proto.graph)
    remover = TraceRemover(proto.graph, opsets(proto), cancelled_casts=method == "session")
    remover.clean(result.graph, proto.graph)
    try:
        # A session saves a graph that it did not change as it came, sorted or not.
        remover.changed |= sort_nodes(result.graph)
    except InputError:  # The fault is not in the user's graph, which has been sorted before.
        raise _Refused("its result could not be read back") from None
    name_after_source(result.graph, proto.graph, remover.bodies)
    return result, remover


@lru_cache(maxsize=1)  # One model is often simulated for several providers in a row.
def _run_optimizer(
    python: str | None,
    given: bytes,
    zero_bytes: int,
    methods: tuple[str, ...],
    basic: bool,
    skip: tuple[str, ...],
) -> tuple[str, bytes]:
    """The method that worked, and the optimised model without its weights."""
    try:
        with tempfile.TemporaryDirectory(prefix="partition-", ignore_cleanup_errors=True) as folder:
            model, output = Path(folder, "model.onnx"), Path(folder, "optimized.onnx")
            model.write_bytes(given)
            with Path(folder, _ZEROS).open("wb") as file:
                file.truncate(zero_bytes)
            reply = optimizer.optimize(
                python, model=str(model), output=str(output), methods=methods,
                basic=basic, skip=skip, small_bytes=SMALL_BYTES,
            )  # fmt: skip
            if "errors" in reply:
                message = reply["errors"][methods.index("session")]
                raise _Refused(one_line(message.replace(f" from {model}", "")))
            with output.open("rb") as result:
                return reply["method"], wire.without_weights(result, "unread")
    except ChildError as error:
        raise _Refused(str(error)) from None
    except OSError as error:
        raise MachineError(f"cannot write to the temporary folder: {error.strerror}") from None


def _read_result(data: bytes, source: ModelProto) -> ModelProto:
    """Parses the optimised model, which was read without weights, and gives it the source's back."""
    result = ModelProto.FromString(data)
    for graph, original in zip(all_graphs(result.graph), all_graphs(source.graph), strict=False):
        known = {tensor.name: tensor for tensor in original.initializer}
        known |= {
            n.output[0]: n.attribute[0].t for n in original.node if n.op_type == "Constant" and n.attribute
        }
        for tensor in graph.initializer:
            # A provider can trip over how 4-bit values are stored, which saving changes.
            lost = is_deferred(tensor) or tensor.data_type in (TensorProto.INT4, TensorProto.UINT4)
            stored = known.get(name := tensor.name) if lost else None
            if stored and (stored.dims, stored.data_type) == (tensor.dims, tensor.data_type):
                tensor.CopyFrom(stored)
                tensor.name = name
    return result


def _ask_for_types(graph: GraphProto) -> None:
    """ONNX Runtime saves the type that it inferred for each tensor that value_info names."""
    listed = {value.name for value in (*graph.value_info, *graph.output)}
    for name in (name for node in graph.node for name in node.output):
        if name and name not in listed:
            graph.value_info.add(name=name)


def _renumber(graph: Graph, position: dict[str, int], reorder: bool) -> None:
    """Numbers the nodes as ONNX Runtime does: the file's in their order, then those that it made."""
    for part in graph.all_graphs():
        positions = [position.get(node.name, -1) for node in part.nodes]
        # A session saves a graph that it did not change in the file's order, and not in its own.
        as_written = -1 not in positions and positions == sorted(positions)
        for index, node in enumerate(
            sorted(part.nodes, key=lambda n: position.get(n.name, len(position) + n.index))
        ):
            node.index = index
        if reorder or as_written:
            part.reorder()
