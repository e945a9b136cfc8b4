"""What the installers do to this machine: commands, packages and compilers."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tools.lab.targets import HOME, LAB, LabError, LabTarget

STANDINS = LAB / "standins"
DIRECT3D = ["d3d12", "dxgi", "dxcore"]


def once(name: str, step: Callable[[], object]) -> None:
    """Runs a step unless it has succeeded before. Other processes wait for it."""
    marker = HOME / f".ready-{name}"
    if marker.exists():
        return
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            print(f"lab: setting up {name}", file=sys.stderr)
            step()
            marker.touch()


def run(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """A command's output. It goes through a file, since Wine's services would hold a pipe open."""
    with tempfile.TemporaryFile() as output:
        try:
            status = subprocess.run(
                command, cwd=cwd, env={**os.environ, **(env or {})}, stdout=output, stderr=output
            ).returncode
        except FileNotFoundError:
            raise LabError(f"{command[0]} must be on PATH") from None
        output.seek(0)
        text = output.read().decode(errors="replace")
    if status:
        raise LabError(f"{' '.join(map(str, command))} failed:\n{text[-2000:]}")
    return text


def apt(*arguments: str) -> None:
    as_root = ["sudo"] if os.geteuid() else []
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
    run(*apt, *arguments)


def apt_install(*packages: str) -> None:
    apt("update")
    apt("install", "-y", "--no-install-recommends", *packages)


def need_compiler() -> None:
    if not shutil.which("gcc") or not Path("/usr/include/stdio.h").exists():
        apt_install("gcc", "libc6-dev", "binutils")


def conda_create(folder: Path, *arguments: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME) as root:
        command = ["micromamba", "create", "-q", "-y", "-r", root, "-p", folder, "-c", "conda-forge"]
        run(*command, *arguments, env={"CONDA_PKGS_DIRS": f"{root}/pkgs"})


def build_windows_library(target: LabTarget, sources: list[str], names: list[str]) -> None:
    system = Path(target.environment["WINEPREFIX"], "drive_c/windows/system32")
    for name in names:
        library = system / f"{name}.dll"
        library.unlink(missing_ok=True)  # It may be a hard link into the other prefix.
        run("x86_64-w64-mingw32-gcc", "-O1", "-Wall", "-shared", "-s", "-o", library, *sources, cwd=STANDINS)
