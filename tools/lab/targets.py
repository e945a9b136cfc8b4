"""The providers and releases that the lab can run, and where each is installed."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from onnx_partition.pipeline.providers import PROVIDERS

HOME = Path(os.environ.get("PARTITION_LAB") or Path.home() / ".cache/partition-lab")
LAB = Path(__file__).resolve().parent
REPOSITORY = LAB.parent.parent

VERSIONS = {
    "dml": ("1.24.4", "1.23.0", "1.22.0", "1.21.1", "1.20.1", "1.30.0"),
    "openvino": ("1.24.1", "1.23.0", "1.22.0"),
    "openvino-plugin": ("1.32.0", "1.30.0"),
    "cuda": ("1.32.0", "1.24.4", "1.23.2"),
    "webgpu": ("1.32.0",),
    "qnn": ("1.32.0",),
    "web-webgpu": ("1.31.1",),
    "web-jsep": ("1.31.1",),
    "cpu": ("1.32.0", "1.24.4", "1.23.2", "1.22.0", "1.21.1", "1.20.1", "1.30.0"),
}
"""Of ONNX Runtime: the default, then older ones from the newest, then Windows ML's."""
WINDOWS_ML = "1.30.0"
OTHER_DEVICES = ("openvino:gpu", "openvino:npu", "openvino-plugin:npu")
"""The built-in provider claims nodes for a stand-in. The plugin compiles for its own virtual NPU."""
DEVICE_TARGETS = ("dml", "openvino", "cuda", "webgpu")
BROWSER_TARGETS = ("web-webgpu", "web-jsep")
LAVAPIPE_TARGETS = {"dml-compute": "dml", "webgpu-f16": "webgpu"}
"""The same providers on Mesa's software Vulkan, where DirectML computes and WebGPU has float16."""
TARGETS = (*VERSIONS, *OTHER_DEVICES, *LAVAPIPE_TARGETS)
LAVAPIPE = HOME / "lavapipe"
VKD3D = HOME / "vkd3d"


class LabError(Exception):
    """The lab itself failed, which says nothing about the model or the product."""


class DeviceUnavailable(LabError):
    """The vkd3d that Debian sid has today cannot be fetched, or does not work."""


@dataclass(frozen=True)
class LabTarget:
    """One provider in one release of ONNX Runtime."""

    key: str
    version: str
    lavapipe: bool = False
    device: str = ""
    """Where it is not the provider's first."""

    @property
    def spec(self) -> str:
        """As the product's `--providers` has it."""
        return f"{self.key}:{self.device}" if self.device else self.key

    @property
    def windows(self) -> bool:
        """Whether it runs under Wine. Only the plugin's Windows wheel has the NPU compiler."""
        return self.key == "dml" or (
            self.key == "openvino-plugin" and (self.device == "npu" or self.version == WINDOWS_ML)
        )

    @property
    def bundle(self) -> str:
        """What a page imports to get it; empty unless it runs in Chromium."""
        return PROVIDERS[self.key].bundle

    @property
    def plain(self) -> "LabTarget":
        """The target whose interpreter it shares."""
        if self.key == "openvino-plugin" and self.version == WINDOWS_ML:
            return LabTarget("dml", WINDOWS_ML)
        return replace(self, lavapipe=False, device=self.device if self.windows else "")

    @property
    def computing(self) -> "LabTarget":
        """The same provider and release on the fastest device that gives real numbers."""
        if self.key == "cuda" or self.device:
            raise LabError(f"the lab has no {self.spec} that computes")
        return replace(self, lavapipe=self.key in LAVAPIPE_TARGETS.values())

    @property
    def reference(self) -> "LabTarget":
        """The runtime whose CPU provider judges a model. A browser's lacks types and operators."""
        return lab_target("cpu") if self.bundle else self

    @property
    def release(self) -> str:
        return release_of(self.version)

    @property
    def provider(self) -> str:
        return PROVIDERS[self.key].name

    @property
    def options(self) -> dict[str, str]:
        """For its provider. DirectML's device_id selects DXGI over DXCore, which Wine 8 lacks."""
        if self.key == "qnn":
            return {"backend_type": "htp", "soc_model": "60", "htp_arch": "73"}
        if self.spec == "openvino-plugin":  # Its default precision depends on the processor.
            return {"device_type": "CPU", "precision": "FP32"}
        if self.key.startswith("openvino"):
            return {"device_type": self.device.upper() or "CPU"}
        return {"device_id": "0"} if self.key == "dml" else {}

    @property
    def name(self) -> str:
        name = self.spec.replace(":", "-")
        if self.lavapipe:
            name = next(name for name, key in LAVAPIPE_TARGETS.items() if key == self.key)
        if self.version != VERSIONS[self.key][0]:
            return f"{name}-{self.release}"
        return "base" if self.key == "cpu" else name

    @property
    def lacks(self) -> tuple[str, ...]:
        """What its adapter lacks that a GPU mostly has. SwiftShader has no shader-f16."""
        return ("float16",) if self.bundle or (self.key == "webgpu" and not self.lavapipe) else ()

    @property
    def folder(self) -> Path:
        return HOME / (f"onnxruntime-web-{self.version}" if self.bundle else self.plain.name)

    @property
    def packages(self) -> Path:
        """Its site-packages, once it is installed."""
        return next(self.folder.glob("py/Lib/site-packages" if self.windows else "lib/*/site-packages"))

    @property
    def interpreter(self) -> Path:
        """It needs `environment`; it may be a Windows program. The lab's own drives Chromium."""
        if self.bundle:
            return Path(sys.executable)
        return self.folder / ("py/python.exe" if self.windows else "bin/python")

    @property
    def wine(self) -> str:
        """The program that starts a Windows program."""
        return str(VKD3D / "usr/lib/wine/wine64") if self.lavapipe else "wine"

    @property
    def environment(self) -> dict[str, str]:
        """The variables that its interpreter needs."""
        by_provider = {
            "cuda": {"LD_LIBRARY_PATH": str(self.folder / "mock")},
            "webgpu": {
                "VK_ICD_FILENAMES": str(self.folder / "vk_swiftshader_icd.json"),
                "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
                "XDG_RUNTIME_DIR": os.environ.get("XDG_RUNTIME_DIR", str(HOME)),
            },
            "dml": {
                "WINEPREFIX": str(HOME / "dml/prefix"),
                "WINEDEBUG": "-all",
                "LC_ALL": "C.UTF-8",
                "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d;d3d12,dxgi,dxcore=n",
            },
        }
        variables = {"ORT_DISABLE_TELEMETRY": "1", **by_provider.get("dml" if self.windows else self.key, {})}
        if self.key == "openvino-plugin" or (self.key, self.version) == ("dml", WINDOWS_ML):
            variables["INTEL_CPU"] = self.path(self.folder / "intel_cpu.library")
        if self.key == "openvino" and self.device:
            variables["LD_PRELOAD"] = str(self.folder / "openvino_devices.so")
        if self.bundle:
            variables["ORT_WEB_PACKAGE"] = str(self.folder / "package")
            variables["ORT_WEB_BUNDLE"] = self.bundle
        if self.lavapipe:
            variables["VK_ICD_FILENAMES"] = str(LAVAPIPE / "share/vulkan/icd.d/lvp_icd.x86_64.json")
            variables["MESA_SHADER_CACHE_DIR"] = str(HOME / "shaders")
            variables["XDG_RUNTIME_DIR"] = os.environ.get("XDG_RUNTIME_DIR", str(HOME))
        if self.lavapipe and self.key == "dml":
            variables["WINEPREFIX"] = str(VKD3D / "prefix")
            variables["WINELOADER"] = self.wine
            for name in ("VKD3D_DEBUG", "VKD3D_SHADER_DEBUG"):
                variables[name] = os.environ.get(name, "none")
        return variables

    def path(self, path: str | os.PathLike[str]) -> str:
        """A file of this machine, as its interpreter spells it."""
        absolute = str(Path(path).absolute())
        return "Z:" + absolute.replace("/", "\\") if self.windows else absolute


def release_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def lab_target(key: "str | LabTarget", release: str | None = None) -> LabTarget:
    """The target of this name, in its default release unless one is named."""
    if isinstance(key, LabTarget):
        return key
    if key in LAVAPIPE_TARGETS:
        return lab_target(LAVAPIPE_TARGETS[key], release).computing
    if key.removesuffix(":cpu") not in TARGETS:
        raise LabError(f"no target {key!r}; the lab has {', '.join(TARGETS)}")
    key, _, device = key.removesuffix(":cpu").partition(":")
    for version in VERSIONS[key]:
        if release in (None, version, release_of(version)):
            return LabTarget(key, version, device=device)
    raise LabError(f"the lab has no {key} {release}; it has {', '.join(map(release_of, VERSIONS[key]))}")
