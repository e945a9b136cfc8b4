"""What leaves a GPU idle although nothing is broken: the wrong wheel, and the program's own options."""

import json
from collections.abc import Iterator, Sequence

from onnx_partition.doctor.adapters import Adapter
from onnx_partition.doctor.wheels import Interpreter
from onnx_partition.explain.diagnosis import Diagnosis
from onnx_partition.explain.known_errors import cure_of
from onnx_partition.pipeline.providers import CPU, PROVIDERS, KnownProvider, find_provider
from onnx_partition.providers.target import adapter_options
from onnx_partition.support.child import Message

DIRECTML_OPTIONS = Diagnosis(
    "note", "directml-options", "DirectML needs memory patterns off and sequential execution",
    cure_of("directml-options"),
)  # fmt: skip
OPENVINO_ON_CPU = Diagnosis(
    "note", "openvino-on-cpu", "without a device_type OpenVINO uses its CPU device, and the GPU stays idle",
    cure_of("openvino-on-cpu"),
)  # fmt: skip
MIXED_PROVIDERS = Diagnosis(
    "warning", "mixed-providers", "this build has DirectML and OpenVINO; one session may not hold both",
    cure_of("mixed-providers"),
)  # fmt: skip
NEEDS_PRELOAD = Diagnosis(
    "warning", "cuda-libraries",
    "NVIDIA's libraries are in pip's wheels only, where your own program does not find them",
    "call onnxruntime.preload_dlls() before the first session, as `partition` and its Pipeline do",
)  # fmt: skip


def several_adapters(key: str, names: Sequence[str]) -> Diagnosis:
    default = "the fastest in Python, and GPU.0 in C# and C++" if key == "dml" else "GPU.0"
    message = f"{PROVIDERS[key].title} has {', '.join(names)}; by default it takes {default}"
    cure = f"choose one with the provider option device_id, and with -p {key}:gpu.N in `partition`"
    return Diagnosis("note", "several-adapters", message, cure)


def driver_faults(adapters: Sequence[Adapter]) -> list[Diagnosis]:
    return [
        Diagnosis(
            "warning", "no-driver", f"{each.name} has no driver", f"install {each.vendor}'s graphics driver"
        )
        for each in adapters
        if each.vendor and not each.has_driver
    ]


def advice(
    working: Sequence[str], runtime: Message, interpreter: Interpreter, adapters: Sequence[Adapter]
) -> Iterator[Diagnosis]:
    """`working` holds labels such as `openvino:gpu`. Each of `adapters` should have a provider."""
    devices = [label for label in working if label.partition(":")[0] in PROVIDERS and label != CPU.key]
    if all(label.endswith(":cpu") for label in devices) and (
        gpu := next((each for each in adapters if each.vendor), None)
    ):
        wanted = _provider_for(gpu, interpreter)
        message = f"no installed provider can use {gpu.name}"
        yield Diagnosis(
            "warning", "wrong-wheel", message, f"install {wanted.wheel}", interpreter.commands_for(wanted)
        )
    if {PROVIDERS["dml"].name, PROVIDERS["openvino"].name} <= set(runtime["providers"]):
        yield MIXED_PROVIDERS
    has_openvino = any(label.startswith("openvino:") for label in devices)
    if has_openvino and interpreter.platform == "win32" and not interpreter.openvino_on_path:
        message = (
            "OpenVINO's libraries are not on PATH, "
            "so your own program fails with error 126 unless it adds them"
        )
        yield Diagnosis("warning", "openvino-libraries", message, cure_of("openvino-libraries"))
    if any(label.startswith("openvino:gpu") for label in devices):
        yield OPENVINO_ON_CPU
    if any(label.startswith("dml") for label in devices):
        yield DIRECTML_OPTIONS
    if devices:
        yield _how_to_ask(devices[0], runtime)


def _provider_for(gpu: Adapter, interpreter: Interpreter) -> KnownProvider:
    """The first in the rules' order that runs on this system, and on this vendor's GPUs."""
    return next(
        known
        for known in PROVIDERS.values()
        if known.vendor in (gpu.vendor, "any") and (interpreter.platform == "win32" or not known.windows_only)
    )


def _how_to_ask(label: str, runtime: Message) -> Diagnosis:
    provider = find_provider(label)
    options = adapter_options(label).get(provider.key)
    default = runtime["default"]
    if default is None:
        message = "this release opens no session without a list of providers"
    elif default == CPU.name:
        message = f"a session that names no provider runs on the CPU, not on {provider.title}"
    else:
        message = f"a session that names no provider already runs on {default}, so it is no CPU baseline"
    if provider.name not in runtime["providers"]:
        ask = (
            "a plugin is ignored in providers=[...]: register its library, "
            "and call add_provider_for_devices()"
        )
    else:
        entry = f'("{provider.name}", {json.dumps(options)})' if options else f'"{provider.name}"'
        ask = f"give providers=[{entry}], as a list and never a bare string"
    baseline = f'To time the CPU, give ["{CPU.name}"], or run `partition bench`'
    return Diagnosis("note", "default-provider", message, f"{ask}. {baseline}")
