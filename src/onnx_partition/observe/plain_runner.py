"""A Runner whose sessions are an application's: all the target's providers, and `InferenceSession.run`.

The engines of `Pipeline` work round some faults of providers, which `--live` is there to show.
"""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from onnx_partition.pipeline.engine import Loaded
from onnx_partition.pipeline.manifest import Stage
from onnx_partition.pipeline.packing import pack_file, unpack_file
from onnx_partition.pipeline.values import Value
from onnx_partition.pipeline.worker import WorkerLost
from onnx_partition.providers.session_description import describe_session
from onnx_partition.providers.target import Target
from onnx_partition.support.child import Child, ChildDied, Message
from onnx_partition.support.text import StrPath
from onnx_partition.verify.deployment import Deployment
from onnx_partition.verify.limits import Limits
from onnx_partition.verify.runner import Runner


class PlainRunner(Runner):
    """`device` is the deployment that stands for the target."""

    def __init__(self, target: Target) -> None:
        super().__init__(target.python, Limits())
        self._session = describe_session(target)
        key, options = next(iter(self._session["providers"].items()))
        self.device = Deployment(target.optimization, key, options)
        self._plain: dict[bool, _PlainEngine] = {}
        self.run_seconds: list[float] = []
        """How long each run has taken, on either side."""

    def engine(self, deployment: Deployment) -> Any:
        on_cpu = deployment.on_cpu
        if on_cpu not in self._plain or not self._plain[on_cpu].alive:
            self._plain[on_cpu] = _PlainEngine(
                self.python, None if on_cpu else self._session, self.run_seconds
            )
        return self._plain[on_cpu]

    def close(self) -> None:
        for engine in self._plain.values():
            engine.close()
        super().close()


class _PlainEngine:
    """Has the methods of WorkerEngine that a Session calls. With no `session`, it opens the CPU's."""

    def __init__(self, python: StrPath | None, session: Message | None, run_seconds: list[float]) -> None:
        self._run_seconds = run_seconds
        self._child, self._session = Child("onnx_partition.observe.plain_child", python), session

    @property
    def alive(self) -> bool:
        return self._child.alive

    def load(self, path: Path, stage: Stage) -> Loaded:
        session = self._session or {"providers": {"cpu": {}}, "settings": asdict(stage.session_options)}
        return Loaded(
            self._call({"do": "load", "path": str(path), "session": session})["handle"], (), (), False
        )

    def run(self, handle: int, feeds: Mapping[str, Value], outputs: Mapping[str, bool]) -> list[Value]:
        with tempfile.TemporaryDirectory(prefix="partition-", ignore_cleanup_errors=True) as folder:
            file, started = Path(folder, "values"), time.monotonic()
            request = {"do": "run", "handle": handle, "inputs": list(feeds), "outputs": list(outputs)}
            reply = self._call(request | {"file": str(file), "values": pack_file(list(feeds.values()), file)})
            self._run_seconds.append(time.monotonic() - started)
            return unpack_file(reply["values"], file)

    def unload(self, handle: int) -> None:
        self._call({"do": "unload", "handle": handle})

    def close(self) -> None:
        self._child.close()

    def _call(self, request: Message) -> Message:
        try:
            return self._child.call(request)
        except ChildDied as error:
            raise WorkerLost(str(error).replace("the child process", "the process")) from None
