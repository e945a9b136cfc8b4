"""The onnxruntime wheels of an interpreter: what is wrong with them, and the commands that repair it."""

import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from onnx_partition.explain.diagnosis import Diagnosis
from onnx_partition.pipeline.providers import CPU, PROVIDERS, KnownProvider
from onnx_partition.support.child import Message
from onnx_partition.support.wording import listed

_WINDOWS_ML = PROVIDERS["dml"].other_wheel


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    folder: str
    installer: str
    is_runtime: bool
    """Whether it brings the `onnxruntime` package, as a plugin does not."""
    in_place: bool
    """Whether ONNX Runtime's library on disk is the one that this wheel installed."""
    missing: Sequence[str]
    openvino: str
    """The OpenVINO release that it was built with, if it says so."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str
    platform: str
    has_pip: bool
    openvino_on_path: bool
    origin: str | None
    """The file that `import onnxruntime` finds; empty for a bare folder, and None for nothing."""
    wheels: tuple[Wheel, ...]

    @classmethod
    def of(cls, facts: Message) -> Self:
        wheels = sorted((Wheel(**wheel) for wheel in facts["wheels"]), key=lambda wheel: wheel.name)
        return replace(cls(**facts), wheels=tuple(wheels))

    @property
    def runtimes(self) -> list[Wheel]:
        return [wheel for wheel in self.wheels if wheel.is_runtime]

    @property
    def active(self) -> Wheel | None:
        """The wheel whose code is imported."""
        found = (
            wheel
            for wheel in self.runtimes
            if wheel.in_place and (self.origin or "").startswith(wheel.folder)
        )
        return next(found, None)

    def pip(self, action: str, *packages: str) -> str:
        """A command for this very interpreter, in the words of the tool that manages it."""
        request = [action, "-y", *packages] if action == "uninstall" else [action, *packages]
        if not self.has_pip and any(wheel.installer == "uv" for wheel in self.wheels):
            words = ["uv", "pip", action, "--python", self.executable, *packages]
        elif self.has_pip:
            words = [self.executable, "-m", "pip", *request]
        else:
            words = ["pip", "--python", self.executable, *request]
        return subprocess.list2cmdline(words) if self.platform == "win32" else shlex.join(words)

    def replace_runtime(self, *requirements: str) -> tuple[str, ...]:
        """Every runtime wheel must go first: each would take the others' files with it."""
        names = list(dict.fromkeys(wheel.name for wheel in self.runtimes))
        return (*([self.pip("uninstall", *names)] if names else []), self.pip("install", *requirements))

    def commands_for(self, provider: KnownProvider) -> tuple[str, ...]:
        """What brings this provider."""
        if not provider.wheel_is_plugin:
            has_other = any(wheel.name == provider.other_wheel for wheel in self.runtimes)
            return self.replace_runtime(self._pinned(provider.other_wheel if has_other else provider.wheel))
        if [wheel.name for wheel in self.runtimes] == [
            _WINDOWS_ML
        ] and self.active:  # It is made for plugins.
            return (self.pip("install", provider.wheel),)
        if [wheel.name for wheel in self.runtimes] == [CPU.wheel] and self.active:
            return (self.pip("install", "--upgrade", CPU.wheel, provider.wheel),)
        return self.replace_runtime(CPU.wheel, provider.wheel)

    def repair(self, wanted: KnownProvider | None) -> tuple[str, ...]:
        """Leaves the wheel asked for, or else one with a device: the plain one comes as a dependency."""
        if wanted:
            return self.commands_for(wanted)
        best = max(self.runtimes, key=lambda wheel: (wheel.name != CPU.wheel, wheel.in_place), default=None)
        return self.replace_runtime(self._pinned(best.name if best else CPU.wheel))

    def _pinned(self, name: str) -> str:
        return next((f"{name}=={wheel.version}" for wheel in self.runtimes if wheel.name == name), name)


def wheel_faults(interpreter: Interpreter, wanted: KnownProvider | None) -> list[Diagnosis]:
    runtimes, commands = interpreter.runtimes, interpreter.repair(wanted)
    if len(runtimes) > 1:
        shared = len({wheel.folder for wheel in runtimes}) == 1
        why = (
            "They share one folder, so the last one installed wins"
            if shared
            else "The first on the path wins"
        )
        winner = f": {interpreter.active.name}" if interpreter.active else ""
        message = f"{listed(map(str, runtimes))} are installed together. {why}{winner}"
        cure = "uninstall all, since removing one would break the other; then install one"
        return [Diagnosis("error", "wheel-clash", message, cure, commands)]
    if runtimes and (runtimes[0].missing or not interpreter.origin):
        message = (
            f"{runtimes[0]} is recorded as installed, but {len(runtimes[0].missing)} of its files are gone, "
            "as they are after uninstalling another onnxruntime wheel"
        )
        return [Diagnosis("error", "damaged-runtime", message, "install it afresh", commands)]
    if not interpreter.origin:
        cure = "install one wheel: onnxruntime, or for a GPU onnxruntime-directml, -openvino or -gpu"
        return [Diagnosis("error", "no-runtime", "ONNX Runtime is not installed", cure, commands)]
    if runtimes and not interpreter.origin.startswith(runtimes[0].folder):
        message = f"`import onnxruntime` finds {interpreter.origin}, not {runtimes[0]}"
        return [
            Diagnosis("error", "shadowed-runtime", message, "rename that, or take its folder off PYTHONPATH")
        ]
    return []
