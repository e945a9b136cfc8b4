"""Puts one model after another to the installed provider, in a child process that a crash only restarts."""

import contextlib
import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Self

from onnx_partition.model.io.files import Model
from onnx_partition.model.io.writing import save_model
from onnx_partition.observe.inquiry import Inquiry, LoadFailed, name_nodes
from onnx_partition.observe.observation import Observation
from onnx_partition.providers.session_description import describe_session
from onnx_partition.providers.target import Target
from onnx_partition.support.child import Child, ChildDied, Message


class Observer:
    def __init__(self, python: str | None) -> None:
        self._python = python
        self._child: Child | None = None
        self._scratch = tempfile.TemporaryDirectory(prefix="partition-", ignore_cleanup_errors=True)

    def observe(self, model: Model, target: Target, file: Path | None = None) -> Observation:
        """`file` is a binary file that holds just this model, and saves writing its weights again."""
        folder, proto = Path(self._scratch.name, "inquiry"), deepcopy(model.proto)
        folder.mkdir(exist_ok=True)
        for stale in [*folder.glob("model.*"), *folder.glob("final.*")]:  # The log stays open in the child.
            with contextlib.suppress(OSError):
                stale.unlink()
        if name_nodes(proto) or file is None:
            file = save_model(model.with_proto(proto), folder / "model.onnx")[0]
        return Inquiry(proto, file, describe_session(target), self._call, folder).observe()

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, request: Message, timeout: float) -> Message:
        """A crash counts only in a fresh process, since an earlier model may have done the damage."""
        while True:
            fresh = self._child is None
            self._child = self._child or Child("onnx_partition.observe.inquiry_child", self._python)
            try:
                return self._child.call(request, timeout)
            except ChildDied as error:
                self._child = None
                if fresh:
                    raise LoadFailed(str(error).replace("the child process", "the process")) from None
