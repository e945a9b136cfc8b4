"""The execution providers that we know: their names, and what to install to get each."""

from dataclasses import dataclass

from onnx_partition.errors import InputError


@dataclass(frozen=True, slots=True)
class KnownProvider:
    key: str
    name: str
    title: str
    wheel: str
    """The distribution that brings it."""
    extra: str
    """Our own extra that installs that wheel."""
    memory: str | None = None
    """ONNX Runtime's name for its device memory; None if callers see its tensors in host memory only."""
    plugin: str | None = None
    """The module that brings it as a plugin, if there is one."""
    has_device_id: bool = False
    """Whether the option `device_id` chooses among its adapters."""

    @property
    def install(self) -> str:
        return f"pip install {self.wheel}"


CPU = KnownProvider("cpu", "CPUExecutionProvider", "CPU", "onnxruntime", "cpu")
PROVIDERS = {
    provider.key: provider
    for provider in (
        KnownProvider(
            "dml", "DmlExecutionProvider", "DirectML", "onnxruntime-directml", "directml", "dml",
            has_device_id=True,
        ),
        KnownProvider(
            "openvino", "OpenVINOExecutionProvider", "OpenVINO", "onnxruntime-openvino", "openvino",
            plugin="onnxruntime_ep_openvino",
        ),
        KnownProvider(
            "cuda", "CUDAExecutionProvider", "CUDA", "onnxruntime-gpu", "cuda", "cuda", has_device_id=True
        ),
        KnownProvider(
            "webgpu", "WebGpuExecutionProvider", "WebGPU", "onnxruntime-ep-webgpu", "webgpu", "webgpu",
            plugin="onnxruntime_ep_webgpu",
        ),
        CPU,
    )
}  # fmt: skip
_SPELLINGS = {
    spelling.lower(): provider
    for provider in PROVIDERS.values()
    for spelling in (provider.key, provider.name, provider.title)
}


def find_provider(spelling: str) -> KnownProvider:
    """The provider with this key, full name or title, in any letter case. A `:device` suffix is ignored."""
    provider = _SPELLINGS.get(spelling.partition(":")[0].strip().lower())
    if provider is None:
        raise InputError(f"unknown provider {spelling!r}; the known ones are {', '.join(PROVIDERS)}")
    return provider
