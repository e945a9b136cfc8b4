"""What is checked, a rewritten model or the stages of a pipeline, and the ways to run it."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from onnx import ModelProto, helper

from onnx_partition.model.io.files import Model, read_model
from onnx_partition.model.walk import defined_names
from onnx_partition.pipeline.manifest import NODE_SWITCH, Manifest, Stage
from onnx_partition.verify import instrument
from onnx_partition.verify.compare import is_float
from onnx_partition.verify.deployment import UNOPTIMIZED, Deployment
from onnx_partition.verify.half import round_to_half
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.runner import Outcome, RunFailed

_FIRST_IR_WITH_DEFAULTS = 4


class Subject(Protocol):
    """Each way of running gives an outcome for each of the reference's input sets."""

    part: str
    """The word for one of its pieces."""
    outputs: set[str]

    def exposed(self) -> tuple[list[str], list[Outcome]]:
        """Prepares the reference, and runs unoptimised. Also names the inner tensors that both sides gave."""

    def piecewise(self) -> tuple[list[str], list[Outcome]]:
        """The same, with each piece fed the original's tensors."""

    def as_written(self, deployment: Deployment) -> list[Outcome]:
        """Runs the files that the user gets. Only random nodes differ, by their seeds."""

    def device(self, wanted: Deployment) -> Deployment | None:
        """The device that it runs on: the wanted one if it uses that. None if it keeps to the CPU."""


class RewrittenModel:
    """`tensors` are compared too, where both main graphs make them; a mapping gives their new names."""

    part = "rewritten part"

    def __init__(self, reference: Reference, model: Model, tensors: Iterable[str]) -> None:
        self._reference, self._written = reference, model
        self._model = (
            model.with_proto(_with_old_names(model.proto, tensors)) if isinstance(tensors, Mapping) else model
        )
        self.outputs = {value.name for value in model.proto.graph.output}
        self._named = set(instrument.made_tensors(self._model.proto)).intersection(tensors)
        self._shared_random = reference.random & instrument.random_outputs(model.proto)

    def exposed(self) -> tuple[list[str], list[Outcome]]:
        inner, proto = self._expose(self._named)
        return inner, self._run(proto, list(self._reference.feeds), [*inner, *self._reference.outputs])

    def piecewise(self) -> tuple[list[str], list[Outcome]]:
        reference = self._reference
        changed = instrument.changed_tensors(reference.model.proto, self._model.proto)
        inner, proto = self._expose(self._named.union(changed))
        names = [*inner, *reference.outputs]
        (first,) = self._run(proto, [reference.feeds[0]], names)
        if isinstance(first, RunFailed):
            raise first
        # Only floats carry rounding. Those whose type has changed cannot be swapped.
        examples = {
            name: expected
            for name in inner
            if is_float(expected := reference.results[0][name])
            and is_float(first[name])
            and expected.dtype == first[name].dtype
        }
        renamed = instrument.cut_open(proto, examples)
        feeds: list[Outcome] = [
            given | {name: expected[name] for name in examples}
            for given, expected in zip(reference.feeds, reference.results, strict=True)
        ]
        return inner, [
            made if isinstance(made, RunFailed) else {name: made[renamed.get(name, name)] for name in names}
            for made in self._run(proto, feeds, [renamed.get(name, name) for name in names])
        ]

    def as_written(self, deployment: Deployment) -> list[Outcome]:
        return self._run(
            self._seeded(self._written), list(self._reference.feeds), self._reference.outputs, deployment
        )

    def device(self, wanted: Deployment) -> Deployment | None:
        return None if wanted.on_cpu else wanted

    def _expose(self, wanted: set[str]) -> tuple[list[str], ModelProto]:
        original = self._reference.model.proto
        inner = [name for name in instrument.made_tensors(original) if name in wanted]
        # A rewrite may have lowered an IR version that this ONNX Runtime refuses.
        ir_version = min(original.ir_version, max(self._model.proto.ir_version, _FIRST_IR_WITH_DEFAULTS))
        self._reference.prepare(inner, self._shared_random, ir_version)
        proto = self._seeded(self._model)
        instrument.expose(proto, inner)
        round_to_half(proto)
        return inner, proto

    def _seeded(self, model: Model) -> ModelProto:
        proto = deepcopy(model.proto)
        instrument.seed_random_nodes(proto, self._shared_random)
        return proto

    def _run(
        self, proto: ModelProto, feeds: list[Outcome], names: list[str], deployment: Deployment = UNOPTIMIZED
    ) -> list[Outcome]:
        return self._reference.runner.run_model(self._model.with_proto(proto), feeds, names, deployment)


class Stages:
    """Runs stage by stage for all input sets, so that one stage's weights are in memory at a time."""

    part = "stage"

    def __init__(self, reference: Reference, folder: Path, manifest: Manifest) -> None:
        self._reference, self._folder, self._stages = reference, folder, manifest.stages
        self.outputs = {argument.name for argument in manifest.outputs}
        known = set(instrument.made_tensors(reference.model.proto))
        self._cuts = [port.tensor for stage in self._stages for port in stage.outputs if port.tensor in known]

    def exposed(self) -> tuple[list[str], list[Outcome]]:
        reference, shared_random = self._reference, set()
        for stage in self._stages if reference.random else ():
            shared_random |= instrument.random_outputs(read_model(self._folder / stage.file).proto)
        reference.prepare(self._cuts, shared_random & reference.random, reference.model.proto.ir_version)
        return self._cuts, self._run(None, piecewise=False)

    def piecewise(self) -> tuple[list[str], list[Outcome]]:
        return self._cuts, self._run(None, piecewise=True)

    def as_written(self, deployment: Deployment) -> list[Outcome]:
        return self._run(deployment, piecewise=False)

    def device(self, wanted: Deployment) -> Deployment | None:
        used = [
            Deployment(wanted.optimization, stage.provider, stage.provider_options) for stage in self._stages
        ]
        devices = [each for each in used if not each.on_cpu]
        if any(each.known_provider == wanted.known_provider for each in devices):
            return wanted
        return devices[0] if devices and not wanted.on_cpu else None

    def _run(self, deployment: Deployment | None, *, piecewise: bool) -> list[Outcome]:
        reference = self._reference
        states: list[Outcome] = [dict(feeds) for feeds in reference.feeds]
        for stage in self._stages:
            feed_sets: list[Outcome] = []
            for state, expected in zip(states, reference.results, strict=True):
                if not isinstance(state, RunFailed):
                    source = state | expected if piecewise else state
                    state = {port.name: source[port.tensor] for port in stage.inputs if port.tensor in source}
                feed_sets.append(state)
            path = self._file(stage, in_half=deployment is None and reference.in_half)
            settings = _settings(stage, deployment) if deployment else UNOPTIMIZED
            made = reference.runner.run_each(path, feed_sets, [port.name for port in stage.outputs], settings)
            for failure in {each for each in made if isinstance(each, RunFailed) and each not in states}:
                failure.args = (f"{stage.file}: {failure}",)
            for index, (state, outcome) in enumerate(zip(states, made, strict=True)):
                if isinstance(state, RunFailed) or isinstance(outcome, RunFailed):
                    states[index] = outcome
                else:
                    state.update((port.tensor, outcome[port.name]) for port in stage.outputs)
        return states

    def _file(self, stage: Stage, *, in_half: bool) -> Path:
        reference, path = self._reference, self._folder / stage.file
        if not (reference.random or in_half):
            return path
        model = read_model(path)
        proto = deepcopy(model.proto)
        instrument.seed_random_nodes(proto, reference.random)
        if in_half:
            round_to_half(proto)
        return path if proto == model.proto else reference.runner.save(model.with_proto(proto), "result")


def _with_old_names(proto: ModelProto, holders: Mapping[str, str]) -> ModelProto:
    copy, defined = deepcopy(proto), defined_names(proto.graph)
    copy.graph.node.extend(
        helper.make_node("Identity", [new], [old])
        for old, new in holders.items()
        if new in defined and old not in defined
    )
    return copy


def _settings(stage: Stage, deployment: Deployment) -> Deployment:
    """The stage's own settings: on its provider if that is the one being tried, and else on the CPU."""
    session = stage.session_options
    own = Deployment(session.optimization, stage.provider, stage.provider_options, session.config)
    if own.known_provider == deployment.known_provider:
        return own
    config = {key: value for key, value in session.config.items() if key != NODE_SWITCH}
    return replace(own, provider="cpu", provider_options={}, config=config)
