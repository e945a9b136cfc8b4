"""Runs models on the CPU in a child process, so that a crash in ONNX Runtime is only a failed run."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from onnx_partition.errors import PartitionError
from onnx_partition.model.files import Model
from onnx_partition.model.writing import save_model
from onnx_partition.runtime.manifest import SessionSettings, Stage
from onnx_partition.runtime.providers import CPU
from onnx_partition.runtime.staging import write_error
from onnx_partition.runtime.text import StrPath, one_line
from onnx_partition.runtime.values import Value
from onnx_partition.runtime.worker import WorkerEngine, WorkerLost

Values = dict[str, Value]
Session = Callable[[Mapping[str, Value], Sequence[str]], Values]

_SECONDS_A_RUN = 600.0


class RunFailed(Exception):
    """`lost` means that the child has gone, and `inconclusive` that time or memory may be to blame."""

    def __init__(self, error: PartitionError) -> None:
        super().__init__(one_line(error, 300))
        self.lost = isinstance(error, WorkerLost)
        signs = ("no answer", "signal 9 ", "bad_alloc", "Failed to allocate", "cannot share")
        self.inconclusive = any(sign in str(error) for sign in signs)


class Runner:
    def __init__(self, python: StrPath | None) -> None:
        self._python = python
        self._engine = self._start()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def save(self, model: Model, slot: str) -> Path:
        """Writes a scratch copy, in place of the last one in that slot."""
        try:
            if self._scratch is None:
                self._scratch = tempfile.TemporaryDirectory(prefix="partition-", ignore_cleanup_errors=True)
        except OSError as error:
            raise write_error("a temporary folder", error) from None
        folder = Path(self._scratch.name, slot)
        shutil.rmtree(folder, ignore_errors=True)
        return save_model(model, folder / "model.onnx")[0]

    @contextlib.contextmanager
    def open(self, path: Path, optimization: str = "disable") -> Iterator[Session]:
        """Unoptimised by default: then equal graphs give equal bits, wherever they are cut."""
        if not self._engine.alive:
            self._engine = self._start()
        engine = self._engine
        stage = Stage(path.name, CPU.name, (), (), session_options=SessionSettings(optimization))
        with _as_failed_run():
            handle = engine.load(path.absolute(), stage).handle

        def run(feeds: Mapping[str, Value], outputs: Sequence[str]) -> Values:
            wanted = dict.fromkeys(outputs, False)
            with _as_failed_run():
                return dict(zip(wanted, engine.run(handle, feeds, wanted), strict=True))

        try:
            yield run
        finally:
            with contextlib.suppress(WorkerLost):
                engine.unload(handle)

    def close(self) -> None:
        self._engine.close()
        if self._scratch:
            self._scratch.cleanup()

    def _start(self) -> WorkerEngine:
        return WorkerEngine(CPU, {}, 0, self._python, _SECONDS_A_RUN)


@contextlib.contextmanager
def _as_failed_run() -> Iterator[None]:
    try:
        yield
    except PartitionError as error:
        raise RunFailed(error) from error
