"""Measures a device profile. Each figure is the difference between two small models, so overheads cancel.

- node_us: 66 tiny nodes against 2.
- gflops, gb_per_s: 5 matrix products, or 4 blocks of Add, ReduceMax and Sub, against 1.
- upload: 17 small inputs against 1, and a large input against a small one.
- download: one node on the device against one on the CPU, and a large output against a small one.
- stage_us: 9 stages against 1 with the same nodes.
"""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnx_partition.analysis.simulate import simulate
from onnx_partition.cost.profiles import Processor, Profile, Transfer, save_profile
from onnx_partition.errors import MachineError
from onnx_partition.measure import calibration_models as models
from onnx_partition.measure.calibration_models import Pair
from onnx_partition.measure.timing import TimedModel, time_interleaved
from onnx_partition.model.io.files import read_model
from onnx_partition.model.signature import manifest_for
from onnx_partition.pipeline.manifest import Port, SessionSettings, Stage
from onnx_partition.pipeline.manifest_file import write_manifest
from onnx_partition.pipeline.providers import find_provider
from onnx_partition.pipeline.values import Value
from onnx_partition.providers.target import Target
from onnx_partition.splitting.advice import advise
from onnx_partition.support.text import StrPath

_STEPS = 10
_STAGES = 9
_ENOUGH_SECONDS = 0.004
"""A difference below this is measured again at a larger size."""
_FASTEST_GFLOPS, _FASTEST_GB_PER_S = 1e6, 1e4
_SMALLEST_SPREAD = 1.5


def measure_profile(
    target: Target, name: str, seconds: float, workers: Mapping[str, StrPath], progress: Callable[[str], None]
) -> Profile:
    """Of the target's preferred provider and the CPU beside it. `seconds` is for each pair of models."""
    with tempfile.TemporaryDirectory(prefix="partition-", ignore_cleanup_errors=True) as folder:
        python = {find_provider(key).key: path for key, path in workers.items()}.get(target.preferred.key)
        return _Calibration(target, Path(folder), python or target.python, seconds, progress).profile(name)


class _Calibration:
    def __init__(
        self,
        target: Target,
        folder: Path,
        python: StrPath | None,
        seconds: float,
        progress: Callable[[str], None],
    ) -> None:
        self._device, self._cpu = target.only(target.preferred), target.only(target.cpu)
        self._folder, self._python, self._seconds, self._progress = folder, python, seconds, progress
        self._step, self._subject = 0, ""

    def profile(self, name: str) -> Profile:
        cpu, device = self._processor(self._cpu), self._processor(self._device)
        self._announce("uploads")
        upload_latency = self._cost(models.more_inputs(), self._device)
        upload_rate = self._rate(models.large_input, self._device, _FASTEST_GB_PER_S)
        self._announce("downloads and stages")
        download_rate = self._rate(models.large_output, self._device, _FASTEST_GB_PER_S)
        one_node = models.chain(1)
        on_cpu, on_device = self._time([self._file(one_node, self._cpu), self._file(one_node, self._device)])
        round_trip = max(on_device - on_cpu - device.node_us * 1e-6, upload_latency)
        whole, staged = self._time([self._stages(1, _STAGES), self._stages(_STAGES, 1)])
        stage = (staged - whole) / (_STAGES - 1)
        if not self._device.preferred.known.memory:  # Its stages meet in host memory.
            stage -= round_trip
        profile = Profile(
            name=name,
            cpu=cpu,
            device=device,
            upload=Transfer(upload_latency * 1e6, upload_rate),
            download=Transfer((round_trip - upload_latency) * 1e6, download_rate),
            stage_us=max(stage, on_cpu) * 1e6,
            spread=_SMALLEST_SPREAD,
            provider=self._device.preferred.label,
        )
        return replace(profile, spread=self._spread(profile))

    def _processor(self, target: Target) -> Processor:
        title = target.preferred.title
        self._announce(f"the cost of a node on {title}")
        node = self._cost(models.more_nodes(), target)
        self._announce(f"arithmetic on {title}")
        gflops = self._rate(models.more_arithmetic, target, _FASTEST_GFLOPS, node)
        self._announce(f"memory on {title}")
        return Processor(gflops, self._rate(models.more_traffic, target, _FASTEST_GB_PER_S, node), node * 1e6)

    def _spread(self, profile: Profile) -> float:
        """The worst factor by which the profile misses on models that it was not fitted to."""
        save_profile(profile, self._folder / "draft.toml")
        misses = [_SMALLEST_SPREAD]
        for subject, sample in models.held_out().items():
            self._announce(f"the estimates on {subject}")
            estimates = advise(simulate(read_model(sample.proto), self._device), self._folder / "draft.toml")
            times = self._time(
                [self._file(sample, self._cpu), self._file(sample, self._device)], sample.feeds
            )
            for estimate, measured in zip((estimates.cpu, estimates.default), times, strict=True):
                misses += [estimate.seconds / measured, measured / estimate.seconds] if estimate else []
        return round(max(misses), 1)

    def _rate(self, make: Callable[[int], Pair], target: Target, limit: float, node: float = 0) -> float:
        """Billions of units a second, at the first size that is large enough to tell."""
        for size in range(models.SIZES):
            pair = make(size)
            seconds = self._cost(pair, target) * pair.units - node * pair.nodes
            if seconds > _ENOUGH_SECONDS:
                break
        return pair.units / max(seconds * 1e9, pair.units / limit)

    def _cost(self, pair: Pair, target: Target) -> float:
        """The seconds for each unit of what the larger model has more."""
        timed = [self._file(pair.smaller, target), self._file(pair.larger, target)]
        smaller, larger = self._time(timed, pair.larger.feeds)
        return max(larger - smaller, 0) / pair.units

    def _time(self, timed: list[TimedModel], feeds: Mapping[str, Value] | None = None) -> list[float]:
        feeds = feeds or {"x": np.ones((models.SMALL, models.SMALL), np.float32)}
        timings = time_interleaved(timed, feeds, python=self._python, seconds=self._seconds / 2)
        if failure := next((timing.failure for timing in timings if timing.failure), None):
            raise MachineError(f"the model that measures {self._subject} {failure}")
        return [timing.seconds for timing in timings]

    def _file(self, sample: models.SmallModel, target: Target) -> TimedModel:
        path = Path(tempfile.mkdtemp(dir=self._folder), "model.onnx")
        path.write_bytes(sample.proto.SerializeToString())
        return TimedModel(self._subject, path, target)

    def _stages(self, count: int, nodes: int) -> TimedModel:
        """A pipeline of like stages, all on the device."""
        provider, sample = self._device.preferred, models.chain(nodes)
        file = self._file(sample, self._device).path
        options, config = provider.options, provider.config
        tensors = ["x", *(f"between{number}" for number in range(1, count)), "y"]
        stages = []
        for number in range(count):
            copy = file.with_name(f"stage{number}.onnx")
            copy.write_bytes(file.read_bytes())
            ports = [
                (Port(name, tensors[number + side], "device" if provider.has_memory else "host"),)
                for side, name in enumerate("xy")
            ]
            settings = SessionSettings(threads=1, config=config)
            stages.append(Stage(copy.name, provider.known, ports[0], ports[1], options, settings))
        write_manifest(file.parent, manifest_for(sample.proto, stages))
        return TimedModel(self._subject, file.parent)

    def _announce(self, subject: str) -> None:
        self._step, self._subject = self._step + 1, subject
        self._progress(f"Calibrating, step {self._step} of {_STEPS}: {subject}")
