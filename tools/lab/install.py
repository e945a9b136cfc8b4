"""Installs a target on first use. Written for Debian 12 on x86-64, with micromamba on PATH."""

import contextlib
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tools.lab.system import (
    DIRECT3D,
    STANDINS,
    apt_install,
    build_windows_library,
    conda_create,
    need_compiler,
    once,
    run,
)
from tools.lab.targets import HOME, LAB, LAVAPIPE, WINDOWS_ML, LabError, LabTarget, lab_target
from tools.lab.vkd3d import install_vkd3d

WINDOWS_PACKAGES = ("--python-platform", "x86_64-pc-windows-msvc", "--python-version", "3.11")
WINDOWS_NUMPY = "numpy==1.26.4"  # Later ones need a newer C runtime than Wine 8 has.
_OPENVINO_PLUGIN = "onnxruntime-ep-openvino==1.8.1"

_CUDA_PREFIX = r"_*(?:cu|nv)"
_CUDA_SYMBOL = re.compile(_CUDA_PREFIX + "|create(Infer|NvOnnx)|get(Infer|Builder|Plugin|NvOnnx)|initLibNv")


def install(target: LabTarget) -> None:
    if target.bundle:
        once(target.folder.name, lambda: _install_browser(target))
        return
    if target.lavapipe:
        install(target.plain)
        once("lavapipe", lambda: conda_create(LAVAPIPE, "mesa-lavapipe=26.2"))
        if target.key == "dml":
            install_vkd3d()
        return
    if target != target.plain:
        install(target.plain)
        if library := target.environment.get("LD_PRELOAD"):
            once(f"{target.plain.name}-devices", lambda: _build_library("openvino_devices.c", Path(library)))
        return
    if target.windows and target != lab_target("dml"):
        install(lab_target("dml"))  # All share its Wine prefix.
    once(target.name, lambda: _INSTALLERS[target.key](target))
    if target.key == "dml":
        sources, names = ["bcryptprimitives.c"], ["bcryptprimitives"]
        once("bcryptprimitives", lambda: build_windows_library(target, sources, names))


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
    apt_install("python3-pip")
    return "/usr/bin/python3"


def build_kernel_spy() -> Path:
    return _build_library("kernel_spy.c", HOME / "kernel_spy.so")


def _build_library(source: str, library: Path, windows: bool = False) -> Path:
    need_compiler()
    compiler = "x86_64-w64-mingw32-gcc" if windows else "gcc"
    run(compiler, "-std=gnu11", "-O1", "-shared", "-fPIC", STANDINS / source, "-o", library)
    return library


def _install_cpu(target: LabTarget) -> None:
    make_venv(target.folder, "onnx", f"onnxruntime=={target.version}", "huggingface_hub")


def _install_openvino(target: LabTarget) -> None:
    make_venv(target.folder, "onnx", f"onnxruntime-openvino=={target.version}")


def _install_openvino_plugin(target: LabTarget) -> None:
    packages = (f"onnxruntime=={target.version}", _OPENVINO_PLUGIN)
    if target.windows:
        _make_windows_python(target, *packages)
    else:
        make_venv(target.folder, "onnx", *packages)
    _pose_as_intel(target)


def _pose_as_intel(target: LabTarget) -> None:
    """The plugin then offers its CPU device, whoever made the processor."""
    _build_library("intel_cpu.c", target.folder / "intel_cpu.library", target.windows)
    shutil.copy(LAB / "inside/intel_cpu.py", target.packages)
    module = target.packages / "onnxruntime_ep_openvino/__init__.py"
    text = module.read_text("utf-8")
    module.unlink()  # It is a hard link into uv's cache.
    module.write_text(f"{text}\nimport intel_cpu\n", "utf-8")


def _install_webgpu(target: LabTarget) -> None:
    """The software GPU is SwiftShader, which Debian ships only inside Chromium."""
    make_venv(target.folder, "onnx", f"onnxruntime=={target.version}", "onnxruntime-ep-webgpu==0.4.0")
    apt_install("libvulkan1")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run("apt-get", "download", "chromium-common", cwd=scratch)
        run("dpkg-deb", "--extract", next(scratch.glob("*.deb")), scratch)
        for file in scratch.rglob("*vk_swiftshader*"):
            shutil.copy(file, target.folder)


def _install_browser(target: LabTarget) -> None:
    """The bundles hold their dependencies, so the one package is enough."""
    if missing := [program for program in ("chromium", "npm") if not shutil.which(program)]:
        apt_install(*missing)
    with tempfile.TemporaryDirectory() as name:
        run("npm", "pack", f"onnxruntime-web@{target.version}", cwd=Path(name))
        shutil.unpack_archive(next(Path(name).glob("*.tgz")), target.folder)


def _install_qnn(target: LabTarget) -> None:
    """Qualcomm's libraries in the wheel come under its own licence."""
    make_venv(target.folder, "onnx", f"onnxruntime=={target.version}", "onnxruntime-qnn==2.7.0")


def _install_cuda(target: LabTarget) -> None:
    """Builds a stand-in for each NVIDIA library that the wheel links, with every symbol that it imports."""
    make_venv(target.folder, "onnx", f"onnxruntime-gpu=={target.version}")
    need_compiler()
    libraries, symbols = _cuda_imports(target.packages / "onnxruntime/capi")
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
            "gcc", "-O1", "-w", "-shared", "-fPIC", f"-DCUDA_MAJOR={major}", STANDINS / "mockcuda.c",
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


def _install_dml(target: LabTarget) -> None:
    if target.version == WINDOWS_ML:
        _make_windows_python(target, f"onnxruntime-windowsml=={WINDOWS_ML}.202609102321", _OPENVINO_PLUGIN)
        _pose_as_intel(target)
    else:
        _make_windows_python(target, f"onnxruntime-directml=={target.version}")
    if target == lab_target("dml"):
        _make_wine_prefix(target)


def _make_windows_python(target: LabTarget, *packages: str) -> None:
    python = target.interpreter.parent
    conda_create(python, "--platform", "win-64", "python=3.11")
    uv(
        "pip", "install", "--target", python / "Lib/site-packages", *WINDOWS_PACKAGES, "--no-deps",
        *packages, WINDOWS_NUMPY, "flatbuffers",
    )  # fmt: skip


def _make_wine_prefix(target: LabTarget) -> None:
    if not shutil.which("wine") or not shutil.which("x86_64-w64-mingw32-gcc"):
        apt_install("wine", "wine64", "gcc-mingw-w64-x86-64-win32")
    for command in (["wineboot", "-i"], ["wine", "winecfg", "-v", "win10"], ["wineserver", "-w"]):
        run(*command, env=target.environment)
    build_windows_library(target, ["nullgpu.c", "nullgpu.def"], DIRECT3D)


_INSTALLERS = {
    "cpu": _install_cpu,
    "dml": _install_dml,
    "openvino": _install_openvino,
    "openvino-plugin": _install_openvino_plugin,
    "cuda": _install_cuda,
    "webgpu": _install_webgpu,
    "qnn": _install_qnn,
}
