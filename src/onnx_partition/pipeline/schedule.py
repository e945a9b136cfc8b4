"""Works out, once for each kind of request, which stages run, what is copied and when it is freed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from onnx_partition.pipeline.engine import Engine, Loaded
from onnx_partition.pipeline.manifest import Port, Stage

Place = Engine | None
"""An engine's device memory, or None for host memory."""


@dataclass(frozen=True, slots=True)
class OpenStage:
    label: str
    stage: Stage
    engine: Engine
    loaded: Loaded

    def reads_at(self, port: Port) -> Place:
        return self.engine if port.memory == "device" and port.name in self.loaded.device_inputs else None

    def makes_at(self, port: Port) -> Place:
        return self.engine if port.memory == "device" and port.name in self.loaded.device_outputs else None


@dataclass(slots=True)
class RunStep:
    """Runs a stage. Values live in numbered slots; `frees` are those that no later step reads."""

    label: str
    engine: Engine
    handle: int
    inputs: dict[str, int]
    outputs: dict[str, bool]
    results: list[int]
    kept: list[str]
    """The outputs that go to the caller in device memory."""
    frees: list[int] = field(default_factory=list)


@dataclass(slots=True)
class CopyStep:
    label: str
    engine: Engine
    to_device: bool
    source: int
    result: int
    frees: list[int] = field(default_factory=list)


class Schedule:
    """The steps from `feeds`, which take the first slots in order, to `outputs`.

    An output named in `kept` stays where its stage makes it. `missing` lists the tensors that a needed
    stage reads and nothing provides.
    """

    def __init__(
        self,
        stages: Sequence[OpenStage],
        feeds: Mapping[str, Place],
        outputs: Sequence[str],
        kept: Collection[str],
    ) -> None:
        self.steps: list[RunStep | CopyStep] = []
        self.missing: list[str] = []
        self.size = 0
        self.producers: dict[int, Engine] = {}
        """For each slot that a stage fills in device memory, its engine."""
        self._slots: dict[str, dict[Place, int]] = defaultdict(dict)
        self._kept = kept
        for tensor, place in feeds.items():
            self._new_slot(tensor, place)
        needed = _needed(stages, feeds, outputs)
        self._readers = Counter(
            (port.tensor, stage.reads_at(port)) for stage, _ in needed for port in stage.stage.inputs
        )
        for stage, ports in needed:
            self._add_stage(stage, ports)
        self.outputs = [self._output_slot(tensor) for tensor in outputs]
        self._free_after_last_use()

    def _new_slot(self, tensor: str, place: Place) -> int:
        self._slots[tensor][place] = self.size
        self.size += 1
        return self.size - 1

    def _add_stage(self, stage: OpenStage, ports: list[Port]) -> None:
        inputs = {}
        for port in stage.stage.inputs:
            if port.tensor in self._slots:
                inputs[port.name] = self._slot_at(port.tensor, stage.reads_at(port))
            else:
                self.missing.append(port.tensor)
        outputs, results = {}, []
        for port in ports:
            place = stage.makes_at(port)
            if not self._readers[port.tensor, place] and port.tensor not in self._kept:
                place = None  # Nothing reads it there, so the session's own fetch is the one copy.
            outputs[port.name] = place is not None
            results.append(self._new_slot(port.tensor, place))
            if place:
                self.producers[results[-1]] = place
        kept = [port.name for port in ports if outputs[port.name] and port.tensor in self._kept]
        handle = stage.loaded.handle
        self.steps.append(RunStep(stage.label, stage.engine, handle, inputs, outputs, results, kept))

    def _slot_at(self, tensor: str, place: Place) -> int:
        slots = self._slots[tensor]
        if place in slots:
            return slots[place]
        if None not in slots:
            home, source = next(iter(slots.items()))
            assert home is not None
            self._add_copy(tensor, home, source, None)
        # A lone reader's session uploads it just as well.
        if place is None or self._readers[tensor, place] == 1:
            return slots[None]
        self._add_copy(tensor, place, slots[None], place)
        return slots[place]

    def _add_copy(self, tensor: str, engine: Engine, source: int, destination: Place) -> None:
        label = f"copying {tensor!r} {'to' if destination else 'from'} {engine.provider.title}"
        result = self._new_slot(tensor, destination)
        self.steps.append(CopyStep(label, engine, destination is not None, source, result))

    def _output_slot(self, tensor: str) -> int:
        if tensor not in self._slots:
            self.missing.append(tensor)
            return self._new_slot(tensor, None)
        return self._slot_at(tensor, next(iter(self._slots[tensor])) if tensor in self._kept else None)

    def _free_after_last_use(self) -> None:
        seen = set(self.outputs)
        for step in reversed(self.steps):
            used = [*step.inputs.values(), *step.results] if isinstance(step, RunStep) else [step.source]
            step.frees = sorted(set(used) - seen)
            seen.update(used)


def varying_inputs(
    stage: Stage, engine: Engine, earlier: Sequence[OpenStage], stages: Sequence[Stage], fed: Collection[str]
) -> list[str]:
    """The device inputs of a stage that schedules do not always fill from the same place.

    The caller may give those in `fed` in any memory. A tensor from the host is uploaded by its reader's
    session or ahead of it, as one stage or several read it in that run. A stage with defaults has two
    sessions.
    """
    readers = Counter(port.tensor for other in stages for port in other.inputs if port.memory == "device")
    varying = {tensor for tensor, count in readers.items() if count > 1}.union(fed)
    for other in earlier:
        made = {port.tensor for port in other.stage.outputs if other.makes_at(port) is engine}
        varying = varying | made if other.loaded.has_defaults else varying - made
    return [port.name for port in stage.inputs if port.memory == "device" and port.tensor in varying]


def _needed(
    stages: Sequence[OpenStage], fed: Collection[str], outputs: Sequence[str]
) -> list[tuple[OpenStage, list[Port]]]:
    """The stages that the outputs depend on, in running order, each with the outputs that are used."""
    wanted, needed = set(outputs).difference(fed), []
    for stage in reversed(stages):
        ports = list({port.tensor: port for port in stage.stage.outputs if port.tensor in wanted}.values())
        if ports:
            wanted.update(port.tensor for port in stage.stage.inputs if port.tensor not in fed)
            needed.append((stage, ports))
    return needed[::-1]
