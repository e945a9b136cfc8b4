"""Installs a target on first use. Written for Debian 12 on x86-64, with micromamba on PATH."""

import contextlib
import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tools.lab.targets import HOME, LAB, LAVAPIPE, VKD3D, DeviceUnavailable, LabError, LabTarget, lab_target

WINDOWS_PACKAGES = ("--python-platform", "x86_64-pc-windows-msvc", "--python-version", "3.11")
WINDOWS_NUMPY = "numpy==1.26.4"  # Later ones need a newer C runtime than Wine 8 has.

_STANDINS = LAB / "standins"
_DIRECT3D = ["d3d12", "dxgi", "dxcore"]
_CUDA_PREFIX = r"_*(?:cu|nv)"
_CUDA_SYMBOL = re.compile(_CUDA_PREFIX + "|create(Infer|NvOnnx)|get(Infer|Builder|Plugin|NvOnnx)|initLibNv")


def install(target: LabTarget) -> None:
    if target.lavapipe:
        install(target.plain)
        once("lavapipe", lambda: _conda_create(LAVAPIPE, "mesa-lavapipe=26.2"))
        if target.key == "dml":
            _install_vkd3d()
        return
    if target.key == "dml" and target != lab_target("dml"):
        install(lab_target("dml"))  # All releases share its Wine prefix.
    once(target.name, lambda: _INSTALLERS[target.key](target))
    if target.key == "dml":
        sources, names = ["bcryptprimitives.c"], ["bcryptprimitives"]
        once("bcryptprimitives", lambda: _build_windows_library(target, sources, names))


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


def uv(*arguments: str | Path) -> None:
    program = shutil.which("uv") or HOME / "uv/bin/uv"
    if not Path(program).exists():
        run(python_with_pip(), "-m", "pip", "install", "-q", "--target", HOME / "uv", "uv")
    run(program, "-q", *arguments, cwd=HOME)


def make_venv(folder: Path, *packages: str) -> None:
    uv("venv", "--allow-existing", "-p", "3.11", folder)
    uv("pip", "install", "--compile-bytecode", "-p", folder, *packages)


def python_with_pip() -> str:
    for python in (sys.executable, "python3"):
        with contextlib.suppress(LabError):
            run(python, "-m", "pip", "--version")
            return python
    _apt_install("python3-pip")
    return "/usr/bin/python3"


def build_kernel_spy() -> Path:
    library = HOME / "kernel_spy.so"
    _need_compiler()
    run("gcc", "-std=gnu11", "-O1", "-shared", "-fPIC", _STANDINS / "kernel_spy.c", "-o", library)
    return library


def _apt(*arguments: str) -> None:
    as_root = ["sudo"] if os.geteuid() else []
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
    run(*apt, *arguments)


def _apt_install(*packages: str) -> None:
    _apt("update")
    _apt("install", "-y", "--no-install-recommends", *packages)


def _need_compiler() -> None:
    if not shutil.which("gcc") or not Path("/usr/include/stdio.h").exists():
        _apt_install("gcc", "libc6-dev", "binutils")


def _install_cpu(target: LabTarget) -> None:
    make_venv(target.folder, "onnx", f"onnxruntime=={target.version}", "huggingface_hub")


def _install_openvino(target: LabTarget) -> None:
    make_venv(target.folder, "onnx", f"onnxruntime-openvino=={target.version}")


def _install_webgpu(target: LabTarget) -> None:
    """The software GPU is SwiftShader, which Debian ships only inside Chromium."""
    make_venv(target.folder, "onnx", f"onnxruntime=={target.version}", "onnxruntime-ep-webgpu==0.4.0")
    _apt_install("libvulkan1")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run("apt-get", "download", "chromium-common", cwd=scratch)
        run("dpkg-deb", "--extract", next(scratch.glob("*.deb")), scratch)
        for file in scratch.rglob("*vk_swiftshader*"):
            shutil.copy(file, target.folder)


def _install_cuda(target: LabTarget) -> None:
    """Builds a stand-in for each NVIDIA library that the wheel links, with every symbol that it imports."""
    make_venv(target.folder, "onnx", f"onnxruntime-gpu=={target.version}")
    _need_compiler()
    libraries, symbols = _cuda_imports(next(target.folder.glob("lib/*/site-packages/onnxruntime/capi")))
    major = next(name for name in libraries if name.startswith("libcudart")).split(".")[2]
    mock = target.folder / "mock"
    mock.mkdir(exist_ok=True)
    stubs = [f"__attribute__((weak)) long {name}(void) {{ return 0; }}\n" for name in sorted(symbols)]
    (mock / "stubs.c").write_text("".join(stubs))
    versions = [
        f"{version} {{ global: {'; '.join(name for name in symbols if symbols[name] == version)}; }};\n"
        for version in set(symbols.values()) - {""}
    ]
    (mock / "versions.map").write_text("".join(versions))
    for library in libraries:
        run(
            "gcc", "-O1", "-w", "-shared", "-fPIC", f"-DCUDA_MAJOR={major}", _STANDINS / "mockcuda.c",
            "stubs.c", f"-Wl,--version-script=versions.map,-soname,{library}", "-o", library, cwd=mock,
        )  # fmt: skip


def _cuda_imports(capi: Path) -> tuple[set[str], dict[str, str]]:
    """TensorRT's too: the kernel listing crashes if any built-in provider fails to load."""
    libraries, symbols = {"libcudnn.so.9"}, {}
    for binary in [*capi.glob("libonnxruntime_providers_[ct]*.so"), *capi.glob("onnxruntime_pybind11*.so")]:
        libraries.update(re.findall(rf"NEEDED.*\[(lib{_CUDA_PREFIX}[^\]]*)\]", run("readelf", "-d", binary)))
        for line in run("nm", "-Du", binary).splitlines():
            name, _, version = line.split()[-1].partition("@")
            if _CUDA_SYMBOL.match(name):
                symbols[name] = version
    # Newer releases open cuDNN at run time and look its functions up by name.
    text = run("strings", "-a", capi / "libonnxruntime_providers_cuda.so")
    return libraries, dict.fromkeys(re.findall(r"^cudnn[A-Z]\w+$", text, re.M), "") | symbols


def _conda_create(folder: Path, *arguments: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME) as root:
        command = ["micromamba", "create", "-q", "-y", "-r", root, "-p", folder, "-c", "conda-forge"]
        run(*command, *arguments, env={"CONDA_PKGS_DIRS": f"{root}/pkgs"})


def _install_dml(target: LabTarget) -> None:
    python = target.interpreter.parent
    _conda_create(python, "--platform", "win-64", "python=3.11")
    uv(
        "pip", "install", "--target", python / "Lib/site-packages", *WINDOWS_PACKAGES, "--no-deps",
        f"onnxruntime-directml=={target.version}", WINDOWS_NUMPY, "flatbuffers",
    )  # fmt: skip
    if target == lab_target("dml"):
        _make_wine_prefix(target)


def _make_wine_prefix(target: LabTarget) -> None:
    if not shutil.which("wine") or not shutil.which("x86_64-w64-mingw32-gcc"):
        _apt_install("wine", "wine64", "gcc-mingw-w64-x86-64-win32")
    for command in (["wineboot", "-i"], ["wine", "winecfg", "-v", "win10"], ["wineserver", "-w"]):
        run(*command, env=target.environment)
    _build_windows_library(target, ["nullgpu.c", "nullgpu.def"], _DIRECT3D)


def _install_vkd3d() -> None:
    """Direct3D 12 on Vulkan. Only Debian sid has a vkd3d that runs DirectML's shaders, and sid moves."""
    target = lab_target("dml-compute")

    def step() -> None:
        shutil.rmtree(VKD3D, ignore_errors=True)
        # Hard links: a second prefix, for its own Direct3D libraries, at no cost in time or space.
        VKD3D.mkdir()
        run("cp", "-al", target.plain.environment["WINEPREFIX"], target.environment["WINEPREFIX"])
        _build_windows_library(target, ["vkd3d_bridge.c", "vkd3d_bridge.def"], _DIRECT3D)
        _need_compiler()
        preload = _STANDINS / "vkd3d_preload.c"
        run("gcc", "-O1", "-Wall", "-shared", "-fPIC", preload, "-o", VKD3D / "preload.so")
        try:
            _unpack_from_sid(VKD3D, "libvkd3d1", "libvulkan1")
            _make_wine_loader(Path(target.wine))
            trial = [target.wine, target.interpreter, target.path(LAB / "inside/dml_trial.py")]
            # Windows Python needs a pipe, which Wine's services must not inherit.
            run(target.wine, "cmd", "/c", "exit", env=target.environment)
            run(
                "bash",
                "-o",
                "pipefail",
                "-c",
                '"$@" 2>&1 </dev/null | cat',
                "-",
                *trial,
                env=target.environment,
            )
        except (LabError, FileNotFoundError) as error:
            raise DeviceUnavailable(f"DirectML does not compute on Debian sid's vkd3d: {error}") from None

    once("vkd3d", step)


def _unpack_from_sid(folder: Path, *packages: str) -> None:
    """With all that they depend on, from this machine's own Debian mirror. Nothing is installed."""
    _apt("update")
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
        apt = ["apt-get", "-qq", "-c", scratch / "apt.conf"]
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--no-install-recommends", *packages)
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


def _build_windows_library(target: LabTarget, sources: list[str], names: list[str]) -> None:
    system = Path(target.environment["WINEPREFIX"], "drive_c/windows/system32")
    for name in names:
        library = system / f"{name}.dll"
        library.unlink(missing_ok=True)  # It may be a hard link into the other prefix.
        run("x86_64-w64-mingw32-gcc", "-O1", "-Wall", "-shared", "-s", "-o", library, *sources, cwd=_STANDINS)


_INSTALLERS = {
    "cpu": _install_cpu,
    "dml": _install_dml,
    "openvino": _install_openvino,
    "cuda": _install_cuda,
    "webgpu": _install_webgpu,
}
