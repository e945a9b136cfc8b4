"""Builds a C++ program with the runner, against conda-forge's ONNX Runtime, and runs it beside a provider."""

import hashlib
import shutil
import subprocess
from pathlib import Path

from onnx_partition.pipeline.providers import PROVIDERS
from tools.lab.install import install
from tools.lab.interpreters import full_environment, start_wine
from tools.lab.system import apt_install, conda_create, once, run
from tools.lab.targets import HOME, REPOSITORY, LabTarget

SDK = HOME / "cpp"
RUNNER = REPOSITORY / "runners/cpp/onnx_partition.hpp"
_MINGW = "x86_64-w64-mingw32-g++-posix"  # The default variant has no std::mutex.
_WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror")


def install_cpp() -> None:
    once("cpp", _install)


def _install() -> None:
    conda_create(SDK, "onnxruntime-cpp=1.24.2=*_cpu", "nlohmann_json=3.12")
    if not shutil.which("g++") or not shutil.which(_MINGW):
        apt_install("g++", "g++-mingw-w64-x86-64-posix")


def build(source: Path, windows: bool = False) -> Path:
    """The program, which is kept until its source or the runner changes. It links no ONNX Runtime."""
    install_cpp()
    # conda-forge's library needs its own libstdc++.
    command = [_MINGW, "-static", "-Wa,-mbig-obj"] if windows else ["g++", f"-Wl,-rpath,{SDK}/lib"]
    command += ["-std=c++20", "-pthread", *_WARNINGS]
    digest = hashlib.sha256(repr(command).encode() + source.read_bytes() + RUNNER.read_bytes()).hexdigest()
    program = SDK / f"{source.stem}-{digest[:12]}{'.exe' if windows else ''}"
    includes = ["-isystem", SDK / "include", "-isystem", SDK / "include/onnxruntime/core/session"]
    once(program.name, lambda: run(*command, *includes, "-I", RUNNER.parent, source, "-o", program))
    return program


def runtime_library(target: LabTarget) -> Path:
    """conda-forge's for the CPU. It has no other provider and is too old for plugins, so else the wheel's."""
    if target.key == "cpu":
        install_cpp()
        return SDK / "lib/libonnxruntime.so"
    install(target)
    name = "onnxruntime.dll" if target.windows else "libonnxruntime.so.*"
    return next(target.packages.glob(f"onnxruntime/capi/{name}"))


def plugin_libraries(target: LabTarget) -> dict[str, Path]:
    """The library of a target that is a plugin on Linux, by its provider's name."""
    if not (module := PROVIDERS[target.key].plugin):
        return {}
    install(target)
    library = next(target.packages.glob(f"{module}/**/libonnxruntime_providers_*.so"))
    posing = target.environment.get("INTEL_CPU")  # Its name sorts first, since it must be registered first.
    return ({"IntelCpu": Path(posing)} if posing else {}) | {target.provider: library}


def run_program(
    target: LabTarget, program: Path, *files: Path, env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    start_wine(target)
    command = [*([target.wine] if target.windows else []), str(program), *map(target.path, files)]
    return subprocess.run(
        command, env=full_environment(target) | (env or {}), timeout=300, stdin=subprocess.DEVNULL,
        capture_output=True, encoding="utf-8", errors="replace",
    )  # fmt: skip
