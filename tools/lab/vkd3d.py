"""Installs Direct3D 12 on Vulkan. Only Debian sid has a vkd3d that runs DirectML's shaders, and sid moves.

vkd3d/packages.txt in the lab's folder names the version. VKD3D_DEBUG=fixme VKD3D_SHADER_DEBUG=fixme shows
what it could not translate.
"""

import functools
import shlex
import shutil
import tempfile
from pathlib import Path

from tools.lab.system import DIRECT3D, STANDINS, apt, build_windows_library, need_compiler, once, run
from tools.lab.targets import LAB, VKD3D, DeviceUnavailable, LabError, lab_target


def install_vkd3d() -> None:
    """Raises DeviceUnavailable if sid's does not work today. A process tries only once."""
    if fault := _try_install():
        raise DeviceUnavailable(f"DirectML does not compute on Debian sid's vkd3d: {fault}")


@functools.cache
def _try_install() -> str:
    try:
        once("vkd3d", _install)
    except DeviceUnavailable as error:
        return str(error)
    return ""


def _install() -> None:
    target = lab_target("dml-compute")
    shutil.rmtree(VKD3D, ignore_errors=True)
    VKD3D.mkdir()
    # Hard links give it a prefix for its own Direct3D libraries, at no cost in time or space.
    first, second = (Path(each.environment["WINEPREFIX"]) for each in (target.plain, target))
    run("cp", "-al", first, second)
    run("cp", "--remove-destination", *first.glob("*.reg"), second)  # Wine rewrites these in place.
    build_windows_library(target, ["vkd3d_bridge.c", "vkd3d_bridge.def"], DIRECT3D)
    need_compiler()
    run("gcc", "-O1", "-Wall", "-shared", "-fPIC", STANDINS / "vkd3d_preload.c", "-o", VKD3D / "preload.so")
    try:
        _unpack_from_sid(VKD3D, "libvkd3d1", "libvulkan1")
        _make_wine_loader(Path(target.wine))
        # Windows Python needs a pipe, which Wine's services must not inherit.
        run(target.wine, "cmd", "/c", "exit", env=target.environment)
        trial = [target.wine, target.interpreter, target.path(LAB / "inside/dml_trial.py")]
        run("bash", "-o", "pipefail", "-c", '"$@" 2>&1 </dev/null | cat', "-", *trial, env=target.environment)
    except (LabError, FileNotFoundError) as error:
        raise DeviceUnavailable(error) from None


def _unpack_from_sid(folder: Path, *packages: str) -> None:
    """With all that they depend on, from this machine's own Debian mirror. Nothing is installed."""
    apt("update")
    listing = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Codename: bookworm").split()
    if not listing:
        raise LabError("apt has no source for bookworm")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for part in ("lists", "archives"):
            (scratch / part / "partial").mkdir(parents=True)
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (scratch / "sid.list").write_text(f"deb [arch=amd64 signed-by={keyring}] {listing[0]} sid main\n")
        (scratch / "apt.conf").write_text(
            f'Dir::Etc::SourceList "{scratch}/sid.list"; Dir::Etc::SourceParts "-"; Dir::Cache "{scratch}";\n'
            f'Dir::State::Lists "{scratch}/lists"; Dir::State::status "/dev/null"; Debug::NoLocking "1";\n'
            "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
        )
        from_sid = ["apt-get", "-qq", "-c", scratch / "apt.conf"]
        run(*from_sid, "update")
        run(*from_sid, "install", "--download-only", "--no-install-recommends", *packages)
        archives = sorted(scratch.glob("archives/*.deb"))
        for archive in archives:
            run("dpkg-deb", "--extract", archive, folder)
        (folder / "packages.txt").write_text("".join(f"{archive.stem}\n" for archive in archives))


def _make_wine_loader(script: Path) -> None:
    """Starts Wine on sid's C library, which vkd3d needs.

    Wine looks for its files beside the running program, and starts each child with the `wine64` there.
    """
    folder, libraries = script.parent, VKD3D / "usr/lib/x86_64-linux-gnu"
    folder.mkdir()
    shutil.copy(libraries / "ld-linux-x86-64.so.2", folder / "ld.so")
    for file in Path("/usr/lib/wine").iterdir():
        if file.name != script.name:
            (folder / file.name).symlink_to(file)
    (libraries / "wine").symlink_to("/usr/lib/x86_64-linux-gnu/wine")
    (VKD3D / "usr/share/wine").symlink_to("/usr/share/wine")
    command = [folder / "ld.so", "--library-path", libraries, "--preload", VKD3D / "preload.so"]
    line = shlex.join(map(str, [*command, "/usr/lib/wine/wine64"]))
    script.write_text(f'#!/bin/sh\nWINELOADERNOEXEC=1 exec {line} "$@"\n')
    script.chmod(0o755)
