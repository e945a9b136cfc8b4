"""Compares a prediction with what the installed provider does, and reduces a difference to a small model."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Literal

from onnx import ModelProto, TensorProto, helper

from onnx_partition.analysis.analysis import Analysis, Hazard
from onnx_partition.analysis.simulate import simulate
from onnx_partition.errors import PartitionError
from onnx_partition.model.dims import fix_dims
from onnx_partition.model.editing import keep_only
from onnx_partition.model.io.files import Model
from onnx_partition.model.io.text import TEXT_SUFFIXES
from onnx_partition.model.walk import all_graphs, all_nodes, with_nested
from onnx_partition.model.weights import SMALL_BYTES, is_deferred
from onnx_partition.observe.blame import names_the_cause
from onnx_partition.observe.differences import find_differences
from onnx_partition.observe.inquiry import name_nodes
from onnx_partition.observe.observation import Observation
from onnx_partition.observe.observer import Observer
from onnx_partition.observe.results import Results, compare_results
from onnx_partition.observe.shrink import shrink
from onnx_partition.pipeline.values import Values
from onnx_partition.providers.target import Target
from onnx_partition.support.messages import plain_message

_SECONDS_TO_SHRINK = 120
_LONGEST_MESSAGE, _TELLING_WORDS = 8000, 12
NOT_LOADED = Results("not compared", "it fails to load")
_Holds = Callable[[ModelProto], bool]


@dataclass(frozen=True)
class LiveRun:
    runtime: str
    observation: Observation
    differences: Mapping[str, list[str]] = field(default_factory=dict)
    """Of placement and loading; empty if the prediction holds. To `find_differences` it adds `load`."""
    reproducer: Model | None = None
    """The smallest model found that fails to load, or is mispredicted, in the same way."""
    culprits: tuple[tuple[str, str], ...] = ()
    """The name and the operator of the nodes that a failed load was narrowed down to."""
    fails_on_cpu: bool = False
    results: Results = NOT_LOADED
    adapter: str = ""
    """The one that it ran on, where the provider tells."""

    @property
    def failure(self) -> str | None:
        return self.observation.error and plain_message(self.observation.error)


def run_live(
    model: Model,
    analysis: Analysis,
    runtime: str,
    progress: Callable[[str], None],
    given: Values | None = None,
    virtual: bool = False,
) -> LiveRun:
    """Loads the model on the provider, and runs it there, on `given` inputs or generated ones."""
    live = load_live(model, analysis, runtime, progress)
    if live.observation.error:
        return live
    if virtual:
        return replace(live, results=Results("not compared", "a virtual device compiles, and cannot run"))
    results = compare_results(_sized(model, analysis.target), analysis.target, given, progress)
    part = results.trace.part and model.with_proto(_without_notes(results.trace.part))
    return replace(live, results=results, reproducer=part or live.reproducer)


def _sized(model: Model, target: Target) -> Model:
    sized = model.with_proto(deepcopy(fix_dims(model.proto, target.dims, target.shapes)))
    name_nodes(sized.proto)
    return sized


def load_live(model: Model, analysis: Analysis, runtime: str, progress: Callable[[str], None]) -> LiveRun:
    """Only loads it. A failure, or a placement that was not predicted, is narrowed down to a few nodes."""
    target, sized = analysis.target, _sized(model, analysis.target)
    is_as_stored = model.path and model.path.suffix.lower() not in TEXT_SUFFIXES and not model.interface
    # Sizes are written in, as predicted. A session's overrides leave the optimiser another graph.
    file = model.path if is_as_stored and not target.dims and not target.shapes else None
    subject = model if file else sized
    bare = replace(target, dims={}, shapes={})  # A part of the model has its sizes, and may lack their names.

    with Observer(target.python) as observer:

        def ask(proto: ModelProto) -> Observation:
            progress(f"Narrowing it down: trying {len(proto.graph.node):,} nodes")
            return observer.observe(model.with_proto(proto), bare)

        progress(f"Loading the model on {target.preferred.title}")
        real = observer.observe(subject, target, file)
        if real.error is None:
            differences = find_differences(analysis, real)
            if not differences:
                return LiveRun(runtime, real)

            def is_mispredicted(proto: ModelProto) -> bool:
                seen = ask(proto)
                try:
                    guess = None if seen.error else simulate(model.with_proto(proto), bare)
                except PartitionError:
                    return False
                return guess is not None and next(iter(differences)) in find_differences(guess, seen)

            return LiveRun(
                runtime, real, differences, model.with_proto(_smallest(sized.proto, is_mispredicted))
            )

        alarms = [hazard for hazard in analysis.errors if hazard.when == "load"]
        unforeseen = {"load": ["it fails to load, which was not predicted"]}
        if observer.observe(subject, target.only(target.cpu), file).error:
            return LiveRun(runtime, real, {} if alarms else unforeseen, fails_on_cpu=True)
        complaints = _complaints(real.error, sized.proto)
        small = _smallest(
            sized.proto, lambda proto: set() < _complaints(ask(proto).error, proto) <= complaints
        )
        culprits = _culprits(small, sized.proto, real.error)
        blamed = {hazard.node for hazard in alarms}
        foreseen = any(name in blamed for name, _ in culprits) or names_the_cause(
            alarms, sized.proto, real.error, ask
        )
        return LiveRun(runtime, real, {} if foreseen else unforeseen, model.with_proto(small), culprits)


def with_real_failure(analysis: Analysis, live: LiveRun) -> Analysis:
    """Adds the faults that were not predicted, so that the verdict and `--fail-on` know of them."""
    results = live.results.awkward or live.results
    if results.is_fault and not was_foreseen(analysis, results):
        severity: Literal["error", "warning"] = "warning" if live.results.awkward else "error"
        return replace(analysis, hazards=(_run_hazard(analysis, results, severity), *analysis.hazards))
    if "load" not in live.differences:
        return analysis
    node, op_type = live.culprits[-1] if live.culprits else (None, None)
    pattern = op_type if len(live.culprits) == 1 else node
    cure = f"try `partition split --pin {pattern}=cpu`; other nodes may fail likewise" if pattern else ""
    provider = analysis.target.preferred
    reason = f"the installed {'ONNX Runtime' if live.fails_on_cpu else provider.title} fails to load it"
    hazard = Hazard("live", "error", "load", provider.name, reason, cure, node, op_type)
    return replace(analysis, hazards=(hazard, *analysis.hazards))


def was_foreseen(analysis: Analysis, results: Results) -> bool:
    """Whether a rule predicts this kind of fault as an error, at one of the nodes that show it."""
    tensors = {name for node in with_nested(results.nodes) for name in node.output}
    return any(
        hazard.code != "live"
        and hazard.tensor in tensors
        and hazard.wrong_result == (results.status == "wrong")
        for hazard in analysis.errors
        if hazard.when == "run"
    )


def _run_hazard(analysis: Analysis, results: Results, severity: Literal["error", "warning"]) -> Hazard:
    provider, node, is_wrong = analysis.target.preferred, results.trace.node, results.status == "wrong"
    reason = f"the installed {provider.title} {'gives wrong results' if is_wrong else 'fails to run it'}"
    if severity == "warning":
        reason += f" with {results.inputs}"
    hazard = Hazard("live", severity, "run", provider.name, reason, "", wrong_result=is_wrong)
    if node is None:
        return hazard
    cure = f"try `partition split --pin {node.op_type}=cpu`; other nodes may be at fault too"
    return replace(hazard, help=cure, node=node.name, op_type=node.op_type, tensor=node.output[0])


def _complaints(error: str | None, proto: ModelProto) -> set[str]:
    """What a message says, without the names and shapes that change as nodes are taken away.

    OpenVINO complains of the faulty node, and then of each that reads from it.
    """
    if error is None:
        return set()
    if error.startswith("the process"):
        return {"hang" if "no answer" in error else "crash"}
    names = {name for node in all_nodes(proto.graph) for name in (node.name, *node.input, *node.output)}
    complaints = set()
    for part in plain_message(error, _LONGEST_MESSAGE).split("While validating ONNX node"):
        words = re.findall(r"[^\s'\"<>(),:]+", re.sub(r"\([^()]*\)|\[[^\]]*\]", " ", part))
        plain = [word for word in words if word not in names and not re.search(r"[_/]|\.\d", word)]
        complaints.add(" ".join(plain[:_TELLING_WORDS]))
    return complaints - {""} or {"a message of names alone"}


def _culprits(small: ModelProto, whole: ModelProto, error: str) -> tuple[tuple[str, str], ...]:
    """Of the nodes that are left, those that the provider's message names, or else all."""
    own = {node.name for node in all_nodes(whole.graph)}
    left = [(node.name, node.op_type) for node in all_nodes(small.graph) if node.name in own]
    words = set(re.findall(r"[^\s'\"<>(),]+", plain_message(error)))
    return tuple(
        [node for node in left if node[0] in words] or [node for node in left if node[1] in words] or left
    )


def _smallest(proto: ModelProto, holds: _Holds) -> ModelProto:
    """If it can be, without the user's weights: then it is small enough to print, and safe to share."""
    small = _without_notes(shrink(proto, holds, _SECONDS_TO_SHRINK))
    return next(filter(holds, _without_weights(small)), small)


def _without_notes(proto: ModelProto) -> ModelProto:
    small = deepcopy(proto)
    for graph in all_graphs(small.graph):
        graph.ClearField("doc_string")
        for node in graph.node:
            node.ClearField("doc_string")
            node.ClearField("metadata_props")
    for name in ("doc_string", "metadata_props"):
        small.ClearField(name)
    return small


def _without_weights(proto: ModelProto) -> Iterator[ModelProto]:
    """With its large weights as inputs, and then as constants that are filled with ones."""
    large = [
        tensor for tensor in proto.graph.initializer if is_deferred(tensor) or tensor.ByteSize() > SMALL_BYTES
    ]
    names = {tensor.name for tensor in large}
    for as_inputs in (True, False) if large else ():
        candidate = deepcopy(proto)
        graph = candidate.graph
        keep_only(graph.initializer, lambda tensor: tensor.name not in names)
        for values in (graph.input, graph.value_info):
            keep_only(values, lambda value: value.name not in names)
        for tensor in large:
            if as_inputs:
                graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
                continue
            shape = helper.make_tensor(
                f"{tensor.name}_shape", TensorProto.INT64, [len(tensor.dims)], tensor.dims
            )
            one = helper.make_tensor("", tensor.data_type, [1], [1])
            graph.initializer.append(shape)
            graph.node.insert(0, helper.make_node("ConstantOfShape", [shape.name], [tensor.name], value=one))
        yield candidate
