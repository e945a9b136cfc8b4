"""Runs Python, and the product, where a target's provider is installed."""

import hashlib
import importlib.metadata
import os
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path

from onnx_partition.support.safe_writing import staged_file
from tools.lab.install import WINDOWS_NUMPY, WINDOWS_PACKAGES, install, once, uv
from tools.lab.targets import HOME, REPOSITORY, VERSIONS, LabTarget, lab_target, release_of

_MAIN = "import sys; from onnx_partition.cli.main import main; sys.argv[0] = 'partition'; sys.exit(main())"


def python_command(target: LabTarget) -> list[str]:
    install(target)
    return [target.wine, str(target.interpreter)] if target.windows else [str(target.interpreter)]


def full_environment(target: LabTarget, *, product: bool = False) -> dict[str, str]:
    """With `product`, the working tree's onnx_partition and its dependencies can be imported."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment = inherited | target.environment
    if product:
        folders = [target.path(folder) for folder in (REPOSITORY / "src", _dependencies(target))]
        environment["PYTHONPATH"] = (";" if target.windows else ":").join(folders)
    return environment


def launcher(target: str | LabTarget) -> str:
    """A program that acts as the target's Python with its environment set, for the product's `--python`."""
    target = lab_target(target)
    settings = [f"{name}={value}" for name, value in target.environment.items()]
    script = f'#!/bin/sh\nexec env {shlex.join([*settings, *python_command(target)])} "$@"\n'
    path = HOME / "bin" / f"python-{target.name}"
    if not path.exists() or path.read_text() != script:
        with staged_file(path) as draft:
            draft.write_text(script)
            draft.chmod(0o755)
    return str(path)


def optimizer_python(release: str | None) -> str:
    """An interpreter whose plain onnxruntime is that release, or the newest if the lab lacks it."""
    target = lab_target("cpu", release if release in map(release_of, VERSIONS["cpu"]) else None)
    if any(found.version == target.version for found in importlib.metadata.distributions(name="onnxruntime")):
        return sys.executable
    return python_command(target)[0]


def run_python(
    target: str | LabTarget,
    *arguments: str | Path,
    cwd: Path = REPOSITORY,
    env: Mapping[str, str] | None = None,
    timeout: float = 600,
) -> subprocess.CompletedProcess[str]:
    """Runs the target's Python, in which the product can be imported, and captures its output."""
    target = lab_target(target)
    command = python_command(target)
    command += [target.path(item) if isinstance(item, Path) else item for item in arguments]
    environment = full_environment(target, product=True) | dict(env or {})
    start_wine(target)
    return subprocess.run(
        command, cwd=cwd, env=environment, timeout=timeout, stdin=subprocess.DEVNULL, capture_output=True,
        encoding="utf-8", errors="replace",
    )  # fmt: skip


def run_product(
    target: str | LabTarget,
    *arguments: str | Path,
    cwd: Path = REPOSITORY,
    env: Mapping[str, str] | None = None,
    timeout: float = 600,
) -> subprocess.CompletedProcess[str]:
    """Runs `partition ARGUMENTS` beside the target's provider: on `dml`, that is in Windows Python."""
    return run_python(target, "-c", _MAIN, *arguments, cwd=cwd, env=env, timeout=timeout)


def start_wine(target: LabTarget) -> None:
    """Starts Wine's services first, or they would inherit a caller's pipes and hold them open."""
    if target.windows:
        null = subprocess.DEVNULL
        command = [target.wine, "cmd", "/c", "exit"]
        subprocess.run(command, env=full_environment(target), stdin=null, stdout=null, stderr=null)


def _dependencies(target: LabTarget) -> Path:
    required = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    windows = [*WINDOWS_PACKAGES, WINDOWS_NUMPY] if target.windows else []
    arguments = [*required, *(windows or ["--python-version", "3.11"])]
    name = "product-" + hashlib.sha256(repr(arguments).encode()).hexdigest()[:8]
    once(name, lambda: uv("pip", "install", "--compile-bytecode", "--target", HOME / name, *arguments))
    return HOME / name
