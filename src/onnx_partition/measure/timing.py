"""Times models and pipelines against each other, each in a child process of its own.

They take turns in short bursts, in a changing order, so that a change of clock speed or of background
load falls on all alike.

Two runs warm each up. The start of a burst is not counted, and the next burst begins only when the thread
pools have stopped spinning. One model beats another if it passes a sign test over the rounds and its median
is 1% lower, or if it is 1.5 times as fast in every round.
"""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from onnx_partition.errors import InputError, PartitionError
from onnx_partition.measure.agreement import ExpectedOutputs
from onnx_partition.pipeline.packing import pack, unpack
from onnx_partition.pipeline.providers import find_provider
from onnx_partition.pipeline.values import Value, Values
from onnx_partition.providers.session_description import describe_session
from onnx_partition.providers.target import Target
from onnx_partition.support.child import Child, Message
from onnx_partition.support.shared_memory import SharedMemory
from onnx_partition.support.text import StrPath
from onnx_partition.verify.check import Check
from onnx_partition.verify.inputs.samples import nudged

_ROUNDS, _FEWEST_ROUNDS = 20, 6
_MOST_SECONDS = 3600
_SECONDS_A_LOAD, _SECONDS_A_RUN = 1800, 600
_SMALLEST_GAIN = 0.01
_CHANCE = 0.05
_ROUNDS_BEFORE_DROPPING, _FAR_SLOWER = 2, 1.5


@dataclass(frozen=True)
class TimedModel:
    name: str
    path: Path
    target: Target | None = None
    """The providers and options that open a model file. None for a pipeline's folder."""
    provider_options: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Laid over those of a pipeline's stages."""


@dataclass(frozen=True)
class Timing:
    name: str
    seconds: float = math.inf
    """The median of a run, with its inputs and outputs in host memory."""
    low: float = math.inf
    high: float = math.inf
    """Half of the runs lie between `low` and `high`."""
    runs: int = 0
    load_seconds: float | None = None
    check: Check = field(default=Check("not checked", "it did not run"))
    failure: str | None = None
    rounds: tuple[float, ...] = field(default=(), repr=False)
    """The median of each burst."""
    adapters: tuple[str, ...] = ()
    """Those that it ran on, where the provider tells."""

    @property
    def usable(self) -> bool:
        return self.failure is None and self.check.status != "differs"

    def beats(self, other: "Timing") -> bool:
        """Whether it is faster by more than noise explains: a sign test over the rounds that both ran."""
        if not self.usable or not other.usable:
            return self.usable
        pairs = list(zip(self.rounds, other.rounds, strict=False))
        wins = sum(mine < theirs for mine, theirs in pairs)
        chance = sum(math.comb(len(pairs), count) for count in range(wins, len(pairs) + 1)) / 2 ** len(pairs)
        far_ahead = all(mine * _FAR_SLOWER < theirs for mine, theirs in pairs)
        return far_ahead or (chance < _CHANCE and self.seconds < other.seconds * (1 - _SMALLEST_GAIN))


def fastest(timings: Sequence[Timing], incumbent: Timing) -> Timing:
    """The fastest of those that beat the incumbent, or else the incumbent."""
    return min(
        (each for each in timings if each.beats(incumbent)), key=lambda t: t.seconds, default=incumbent
    )


def check_timing_options(seconds: float, tolerance: float | None) -> None:
    if not 0 < seconds <= _MOST_SECONDS:
        raise InputError(f"--seconds wants a number above 0 and up to {_MOST_SECONDS}, not {seconds:g}")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"the tolerance must be 0 or more, not {tolerance}")


def time_interleaved(
    models: Sequence[TimedModel],
    feeds: Mapping[str, Value],
    *,
    python: StrPath | None = None,
    workers: Mapping[str, StrPath] | None = None,
    seconds: float = 2.0,
    tolerance: float | None = None,
    drop_slow: bool = False,
    progress: Callable[[str], None] | None = None,
) -> list[Timing]:
    """Times each model for about `seconds`, and holds its outputs against those of the first that runs.

    `python` is the interpreter that has the providers, and `workers` gives a provider one of its own. With
    `drop_slow`, those far behind are timed no further. One that fails has a `failure`, and stops no other.
    """
    check_timing_options(seconds, tolerance)
    report = progress or (lambda _: None)
    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(contextlib.closing(SharedMemory()))
        timers = [
            stack.enter_context(contextlib.closing(_Timer(model, shared, python, workers or {})))
            for model in models
        ]
        expected = None
        for number, (model, timer) in enumerate(zip(models, timers, strict=True), 1):
            report(f"Loading and warming up, {number} of {len(timers)}: {model.name}")
            with timer.attempt():
                timer.load()
                outputs = timer.compute(feeds)
                if expected is None:
                    again = timer.compute({name: nudged(value) for name, value in feeds.items()})
                    expected = ExpectedOutputs(outputs, again, tolerance)
                    timer.check = Check("not checked", "the others are held against it")
                else:
                    timer.check = expected.judge(outputs)
                timer.compute(feeds)  # The first run compiles shaders, and the second plans memory.
        _take_turns(timers, seconds, drop_slow, report)
        return [timer.timing() for timer in timers]


def _take_turns(
    timers: list["_Timer"], seconds: float, drop_slow: bool, report: Callable[[str], None]
) -> None:
    order = np.random.default_rng(0)
    for number in range(_ROUNDS):
        running = [timer for timer in timers if timer.failure is None]
        if drop_slow and number >= _ROUNDS_BEFORE_DROPPING:
            running = [timer for timer in running if not any(timer.is_far_behind(other) for other in running)]
            if len(running) < 2:
                return
        if number >= _FEWEST_ROUNDS and all(timer.spent > seconds * 2 for timer in running):
            return
        report(f"Timing, round {number + 1} of {_ROUNDS}")
        for index in order.permutation(len(running)):
            if number < _FEWEST_ROUNDS or running[index].spent <= seconds * 2:
                with running[index].attempt():
                    running[index].burst(seconds / _ROUNDS)


class _Timer:
    """One model's child process, and what has been measured of it."""

    def __init__(
        self, model: TimedModel, feeds: SharedMemory, python: StrPath | None, workers: Mapping[str, StrPath]
    ) -> None:
        self._model, self._feeds, self._results = model, feeds, SharedMemory()
        self._workers = {find_provider(key).key: str(path) for key, path in workers.items()}
        if model.target:
            python = self._workers.get(model.target.preferred.key, python)
        self._tokens = [feeds.token, self._results.token]
        descriptors = [token for token in self._tokens if isinstance(token, int)]
        self._child = Child("onnx_partition.measure.timing_child", python, descriptors=descriptors)
        self._load_seconds: float | None = None
        self._adapters: tuple[str, ...] = ()
        self._bursts: list[list[float]] = []
        self.check = Timing("").check
        self.failure: str | None = None

    @property
    def spent(self) -> float:
        return sum(map(sum, self._bursts))

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except PartitionError as error:
            phase = "load" if self._load_seconds is None else "run"
            message = str(error).replace(str(self._model.path.absolute()), "the model")
            self.failure = f"fails to {phase}: {message}"
            self._child.close()

    def load(self) -> None:
        target = self._model.target
        request = {
            "do": "load",
            "path": str(self._model.path.absolute()),
            "session": target and describe_session(target),
            "provider_options": self._model.provider_options,
            "workers": self._workers,
            "memory": self._tokens,
        }
        reply = self._child.call(request, _SECONDS_A_LOAD)
        self._load_seconds, self._adapters = reply["seconds"], tuple(reply["adapters"])

    def compute(self, feeds: Mapping[str, Value]) -> Values:
        values, block = pack(list(feeds.values()), self._feeds)
        request: Message = {"do": "compute", "values": dict(zip(feeds, values, strict=True)), "block": block}
        try:
            reply = self._child.call(request, _SECONDS_A_RUN)
        finally:
            self._feeds.give_back(block)
        content = np.frombuffer(self._results.view(tuple(reply["block"])), np.uint8)
        return {name: unpack(value, content, copy=True) for name, value in reply["values"].items()}

    def burst(self, seconds: float) -> None:
        self._bursts.append(self._child.call({"do": "burst", "seconds": seconds}, _SECONDS_A_RUN)["times"])

    def is_far_behind(self, other: "_Timer") -> bool:
        pairs = zip(self._medians(), other._medians(), strict=False)
        return other.check.status != "differs" and all(mine > theirs * _FAR_SLOWER for mine, theirs in pairs)

    def timing(self) -> Timing:
        timing = Timing(
            self._model.name, load_seconds=self._load_seconds, check=self.check, adapters=self._adapters
        )
        if self.failure:
            return replace(timing, failure=self.failure)
        times = np.concatenate(self._bursts)
        # A fast burst holds more runs than a slow one, and must not weigh more for that.
        weights = np.concatenate([np.full(len(burst), 1 / len(burst)) for burst in self._bursts])
        ranking = np.argsort(times)
        shares = (np.cumsum(weights[ranking]) - weights[ranking] / 2) / len(self._bursts)
        low, middle, high = np.interp([0.25, 0.5, 0.75], shares, times[ranking]).tolist()
        return replace(timing, seconds=middle, low=low, high=high, runs=len(times), rounds=self._medians())

    def close(self) -> None:
        self._child.close()
        self._results.close()

    def _medians(self) -> tuple[float, ...]:
        return tuple(map(statistics.median, self._bursts))
