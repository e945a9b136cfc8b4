"""Runs models in child processes, so that a crash in ONNX Runtime is only a failed run."""

import contextlib
import math
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from onnx_partition.errors import PartitionError
from onnx_partition.model.io.files import Model
from onnx_partition.model.io.writing import ScratchFolder
from onnx_partition.pipeline.manifest import SessionSettings, Stage
from onnx_partition.pipeline.sessions import ProviderUnavailable
from onnx_partition.pipeline.values import Value, Values
from onnx_partition.pipeline.worker import WorkerEngine, WorkerLost
from onnx_partition.support.safe_writing import write_error
from onnx_partition.support.text import StrPath, one_line
from onnx_partition.verify.deployment import UNOPTIMIZED, Deployment
from onnx_partition.verify.limits import Limits

# Several children take turns, and one that has finished would keep the cores busy.
_NO_SPINNING = {"session.intra_op.allow_spinning": "0"}
_OUT_OF_MEMORY = ("signal 9 ", "bad_alloc", "Failed to allocate", "cannot share")


class RunFailed(Exception):
    """`lost` means that the child has gone, and `inconclusive` that this machine may be to blame."""

    def __init__(self, error: PartitionError, *, loading: bool = False) -> None:
        super().__init__(one_line(error, 300))
        self.loading = loading
        self.lost = isinstance(error, WorkerLost)
        self.unavailable = isinstance(error, ProviderUnavailable)
        self.inconclusive = self.unavailable or any(sign in str(error) for sign in _OUT_OF_MEMORY)


Outcome = Values | RunFailed


class Runner:
    """Keeps a child for each provider, and a scratch folder. Past the time limit it raises OverLimit."""

    def __init__(self, python: StrPath | None, limits: Limits) -> None:
        self.python, self.limits = python, limits
        self._engines: dict[str, WorkerEngine] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def save(self, model: Model, slot: str) -> Path:
        """Writes a scratch copy, in place of the last one in that slot."""
        return self._folder.save(model, slot)

    @cached_property
    def _folder(self) -> ScratchFolder:
        try:
            self._scratch = tempfile.TemporaryDirectory(prefix="partition-", ignore_cleanup_errors=True)
        except OSError as error:
            raise write_error("a temporary folder", error) from None
        return ScratchFolder(Path(self._scratch.name))

    def engine(self, deployment: Deployment) -> WorkerEngine:
        provider = deployment.known_provider
        if provider.key not in self._engines or not self._engines[provider.key].alive:
            self._engines[provider.key] = WorkerEngine(
                provider, deployment.provider_options, 0, self.python, None, reuse_outputs=False
            )
        return self._engines[provider.key]

    def run_each(
        self,
        path: Path,
        feed_sets: Sequence[Outcome],
        outputs: Sequence[str],
        deployment: Deployment = UNOPTIMIZED,
    ) -> list[Outcome]:
        """The outputs or the failure for each input set, in a fresh session. A failure is passed on."""
        outcomes: list[Outcome] = []
        with Session(self, path, deployment) as session:
            for feeds in feed_sets:
                try:
                    outcomes.append(feeds if isinstance(feeds, RunFailed) else session.run(feeds, outputs))
                except RunFailed as error:
                    outcomes.append(error)
                    if error.loading:
                        return outcomes + [error] * (len(feed_sets) - len(outcomes))
        return outcomes

    def run_model(
        self,
        model: Model,
        feed_sets: Sequence[Outcome],
        outputs: Sequence[str],
        deployment: Deployment = UNOPTIMIZED,
    ) -> list[Outcome]:
        """As `run_each`, for a model that is needed only this once."""
        return self.run_each(self.save(model, "once"), feed_sets, outputs, deployment)

    def close(self) -> None:
        for engine in self._engines.values():
            engine.close()
        if self._scratch:
            self._scratch.cleanup()


class Session:
    """A model in a child. It is loaded for the first run, and again after a crash."""

    def __init__(self, runner: Runner, path: Path, deployment: Deployment = UNOPTIMIZED) -> None:
        self._runner, self._path, self._deployment = runner, path, deployment
        self._loaded: tuple[WorkerEngine, int] | None = None

    def run(self, feeds: Mapping[str, Value], outputs: Sequence[str], patience: float = math.inf) -> Values:
        """Raises RunFailed, also for a run that takes more than `patience` seconds."""
        engine, handle = self.load()
        wanted = dict.fromkeys(outputs, False)
        try:
            with self._watched(engine, patience):
                return dict(zip(wanted, engine.run(handle, feeds, wanted), strict=True))
        except PartitionError as error:
            if self._deployment.known_provider.memory:  # A failed run can take the device with it.
                engine.close()
            raise RunFailed(error) from error

    def load(self) -> tuple[WorkerEngine, int]:
        if self._loaded and self._loaded[0].alive:
            return self._loaded
        deployment = self._deployment
        engine = self._runner.engine(deployment)
        settings = SessionSettings(deployment.optimization, config={**_NO_SPINNING, **deployment.config})
        options = dict(deployment.provider_options)
        stage = Stage(self._path.name, deployment.known_provider, (), (), options, settings)
        try:
            with self._watched(engine, math.inf):
                self._loaded = engine, engine.load(self._path.absolute(), stage).handle
        except PartitionError as error:
            raise RunFailed(error, loading=True) from error
        return self._loaded

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._loaded and self._loaded[0].alive:
            with contextlib.suppress(WorkerLost):
                self._loaded[0].unload(self._loaded[1])

    @contextlib.contextmanager
    def _watched(self, engine: WorkerEngine, patience: float) -> Iterator[None]:
        """Ends the child when its time is up."""
        limits = self._runner.limits
        if limits.seconds_left <= 0:
            raise limits.out_of_time()
        timer = threading.Timer(min(patience, limits.seconds_left, threading.TIMEOUT_MAX / 2), engine.close)
        timer.daemon = True
        timer.start()
        try:
            yield
        except WorkerLost:
            if limits.seconds_left <= 0:
                raise limits.out_of_time() from None
            raise
        finally:
            timer.cancel()
