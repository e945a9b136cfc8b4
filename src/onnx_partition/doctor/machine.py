"""Tries every provider that an interpreter has, and names what keeps each from working."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from onnx_partition.doctor.adapters import Adapter, find_adapters
from onnx_partition.doctor.advice import NEEDS_PRELOAD, advice, driver_faults, several_adapters
from onnx_partition.doctor.directml import DirectML, directml_faults, find_directml
from onnx_partition.doctor.trials import SECONDS_A_TRIAL, Answer, ask_interpreter, ask_runtime, try_provider
from onnx_partition.doctor.wheels import Interpreter, wheel_faults
from onnx_partition.errors import InputError, MachineError
from onnx_partition.explain.diagnosis import Diagnosis, worst_first
from onnx_partition.explain.known_errors import cure_of, recognise
from onnx_partition.pipeline.providers import CPU, PROVIDERS, KnownProvider, find_provider
from onnx_partition.providers.target import adapter_options
from onnx_partition.support.messages import plain_message
from onnx_partition.support.text import StrPath

Status = Literal[
    "works", "no device", "not installed", "does not start", "fails to run", "crashes", "hangs",
    "wrong result",
]  # fmt: skip

_FIRST_WITH_CUDA_EXTRAS = (1, 21)
_NOT_LOCAL = "AzureExecutionProvider"


@dataclass(frozen=True)
class ProviderDevice:
    """A provider on one kind of device."""

    key: str
    """One of ours, or else another provider's full name, or another plugin's module."""
    device: str = ""
    """As in `gpu` or `gpu.1`."""

    @property
    def options(self) -> dict[str, str]:
        return adapter_options(self.label)[self.key] if self.device else {}

    @property
    def label(self) -> str:
        return f"{self.key}:{self.device}" if self.device else self.key

    @property
    def title(self) -> str:
        known = PROVIDERS.get(self.key)
        name = known.title if known else self.key.removesuffix("ExecutionProvider")
        return f"{name} {self.device.upper()}".strip()


@dataclass(frozen=True)
class Attempt:
    subject: ProviderDevice
    status: Status
    devices: tuple[str, ...] = ()
    adapter: str = ""
    """The one that ran the trial."""


@dataclass(frozen=True)
class Checkup:
    interpreter: Interpreter
    runtime: str | None
    adapters: tuple[Adapter, ...]
    attempts: tuple[Attempt, ...]
    directml: DirectML | None
    diagnoses: tuple[Diagnosis, ...]


def examine_machine(
    providers: Sequence[str] = (),
    python: StrPath | None = None,
    timeout: float = SECONDS_A_TRIAL,
    progress: Callable[[str], None] = lambda _: None,
) -> Checkup:
    """With `providers`, only those are tried, and it is a fault if one is missing."""
    wanted = [_subject(spelling) for spelling in providers]
    answer = ask_interpreter(python, max(timeout, SECONDS_A_TRIAL))
    if answer.failure:
        raise (InputError if python else MachineError)(
            f"cannot examine {python or 'Python'}: {answer.failure}"
        )
    interpreter, adapters = Interpreter.of(answer.facts), find_adapters()
    first_wanted = next((PROVIDERS[subject.key] for subject in wanted if subject.key != CPU.key), None)
    diagnoses = [*wheel_faults(interpreter, first_wanted), *driver_faults(adapters)]
    progress("Importing ONNX Runtime")
    runtime = ask_runtime(python, max(timeout, SECONDS_A_TRIAL))
    if runtime.failure:
        explained = any(diagnosis.severity == "error" for diagnosis in diagnoses)
        diagnoses += [] if explained else _import_faults(runtime, interpreter, first_wanted)
        return Checkup(interpreter, None, adapters, (), None, worst_first(diagnoses))

    listed, attempts, directml = list(_listed(runtime)), [], None
    for subject in [each for asked in wanted for each in _matching(asked, listed)] or listed:
        if all(subject.key != each.key for each in listed):
            attempts.append(Attempt(subject, "not installed"))
            diagnoses.append(_missing(PROVIDERS[subject.key], interpreter, listed))
            continue
        progress(f"Trying {subject.title}")
        answer = try_provider(subject.key, subject.options, python, timeout)
        facts = answer.facts
        attempt = Attempt(subject, _status(answer), tuple(facts.get("devices", ())), facts.get("adapter", ""))
        faults = _faults(attempt, answer, interpreter)
        if _lacks_device(answer) and subject not in wanted and not _is_present(subject, adapters):
            attempt, faults = replace(attempt, status="no device"), []
        if any(fault.code == "not-intel" for fault in faults):
            attempt = replace(attempt, status="no device")
            faults = faults if wanted else [replace(fault, severity="warning") for fault in faults]
        if subject.key == "dml":
            directml = find_directml(answer.directml, Path(interpreter.origin or "").parent / "capi")
            if cause := directml_faults(directml, interpreter, works=attempt.status == "works"):
                faults = cause
        if subject.key == "cuda" and _needs_preload(answer, python, timeout):
            faults.append(NEEDS_PRELOAD)
        if len(facts.get("adapters", ())) > 1:
            faults.append(several_adapters(subject.key, list(facts["adapters"].values())))
        attempts.append(attempt)
        diagnoses += faults
    working = [attempt.subject.label for attempt in attempts if attempt.status == "works"]
    troubled = any(diagnosis.severity == "error" for diagnosis in diagnoses) or bool(wanted)
    diagnoses += advice(working, runtime.facts, interpreter, () if troubled else adapters)
    return Checkup(
        interpreter, runtime.facts["version"], adapters, tuple(attempts), directml, worst_first(diagnoses)
    )


def _subject(spelling: str) -> ProviderDevice:
    adapter_options(spelling)  # Refuses a device that the provider cannot have.
    return ProviderDevice(find_provider(spelling).key, spelling.partition(":")[2].strip().lower())


def _matching(asked: ProviderDevice, listed: list[ProviderDevice]) -> list[ProviderDevice]:
    return [each for each in listed if each.key == asked.key and asked.device in ("", each.device)] or [asked]


def _listed(runtime: Answer) -> Iterator[ProviderDevice]:
    keys = {name: known.key for known in reversed(PROVIDERS.values()) for name in (known.name, known.plugin)}
    names = [*runtime.facts["plugins"], *runtime.facts["providers"]]
    for key in dict.fromkeys(keys.get(name, name) for name in names if name != _NOT_LOCAL):
        labels = PROVIDERS[key].preference if key in PROVIDERS else ()
        yield from (ProviderDevice(key, label.partition(":")[2]) for label in labels or [key])


def _status(answer: Answer) -> Status:
    if answer.died:
        return "hangs" if "no answer" in answer.failure else "crashes"
    if answer.failure:
        return "fails to run" if answer.facts.get("started") else "does not start"
    return "works" if answer.facts["right"] else "wrong result"


def _lacks_device(answer: Answer) -> bool:
    codes = [diagnosis.code for diagnosis in recognise(answer.log)]
    return "openvino-device" in codes or "OpenVINO plugin finds no" in answer.failure


def _needs_preload(answer: Answer, python: StrPath | None, timeout: float) -> bool:
    """By its full name, the provider is opened as a user's own program opens it, with nothing preloaded."""
    if not answer.facts.get("started") or _lacks_cuda_libraries(answer):
        return False
    return _lacks_cuda_libraries(try_provider(PROVIDERS["cuda"].name, {}, python, timeout))


def _lacks_cuda_libraries(answer: Answer) -> bool:
    return any(each.code == "cuda-libraries" for each in recognise(f"{answer.log} {answer.failure}"))


def _is_present(subject: ProviderDevice, adapters: Sequence[Adapter]) -> bool:
    """OpenVINO always lists all three devices. Only one that the machine has is missed."""
    return subject.device == "cpu" or (
        subject.device == "gpu" and any(each.vendor == "Intel" for each in adapters)
    )


def _faults(attempt: Attempt, answer: Answer, interpreter: Interpreter) -> list[Diagnosis]:
    """A provider that is not one of ours came along in the wheel, so its faults are only warnings."""
    if attempt.status == "works":
        return []
    known = [] if attempt.status == "wrong result" else _machine_causes(answer)
    faults = [_with_commands(each, interpreter) for each in known] or [_unexplained(attempt, answer)]
    if attempt.subject.key in PROVIDERS:
        return faults
    return [replace(fault, severity="warning") for fault in faults]


def _unexplained(attempt: Attempt, answer: Answer) -> Diagnosis:
    update = "update the device's driver"
    afresh = f"{update}, and install the wheel afresh"
    silent = "is listed but does not start, so a session would run on the CPU"
    code, what, cure = {
        "wrong result": ("wrong-result", "runs a tiny model, and gets it wrong", update),
        "crashes": ("crash", "crashes on a tiny model", afresh),
        "hangs": ("hang", "hangs on a tiny model", f"{afresh}; on a slow machine, raise --timeout"),
        "fails to run": ("run-failed", "starts, and fails to run a tiny model", update),
        "does not start": ("silent-cpu", silent, update),
    }[attempt.status]
    evidence = answer.failure if answer.died else plain_message(answer.failure, 300)
    return Diagnosis("error", code, f"{attempt.subject.title} {what}", cure, evidence=evidence)


def _machine_causes(answer: Answer) -> list[Diagnosis]:
    """The trial's model is sound, so a cause that blames a model is not the true one here."""
    return [
        each for each in recognise(f"{answer.log}\n{answer.failure}", of_machine=True) if each.code != "crash"
    ]


def _with_commands(fault: Diagnosis, interpreter: Interpreter) -> Diagnosis:
    if fault.code == "cuda-libraries" and (wheel := interpreter.active) and wheel.name == "onnxruntime-gpu":
        extras = f"{wheel.name}[cuda,cudnn]=={wheel.version}"
        if tuple(map(int, wheel.version.split(".")[:2])) >= _FIRST_WITH_CUDA_EXTRAS:
            return replace(fault, commands=(interpreter.pip("install", extras),))
    if fault.code == "silent-cpu":
        return replace(fault, help="a device, its driver or one of the provider's libraries is missing")
    if fault.code in ("openvino-libraries", "openvino-version") and (wheel := interpreter.active):
        if interpreter.platform != "win32":  # There the wheel holds them.
            return replace(fault, commands=interpreter.repair(None))
        release = f"=={wheel.openvino}" if wheel.openvino else ""
        return replace(fault, commands=(interpreter.pip("install", f"openvino{release}"),))
    return fault


def _missing(provider: KnownProvider, interpreter: Interpreter, listed: list[ProviderDevice]) -> Diagnosis:
    message = (
        f"{interpreter.active or 'this ONNX Runtime'} has no {provider.title}, so a session runs on the CPU"
    )
    if provider.windows_only and interpreter.platform != "win32":
        return Diagnosis("error", "provider-missing", message, f"{provider.title} exists on Windows only")
    commands = interpreter.commands_for(provider)
    cure = f"install {provider.wheel}"
    present = (PROVIDERS[each.key] for each in listed if each.key in PROVIDERS)
    if twin := next((known for known in present if known.name == provider.name), None):
        cure = f"what is installed is {twin.wheel}, whose name here is {twin.key}; for this one, {cure}"
    return Diagnosis("error", "provider-missing", message, cure, commands)


def _import_faults(
    runtime: Answer, interpreter: Interpreter, wanted: KnownProvider | None
) -> list[Diagnosis]:
    known = _machine_causes(runtime)
    verb = "crashes" if runtime.died else "fails"
    unknown = Diagnosis(
        "error", "damaged-runtime", f"`import onnxruntime` {verb}", cure_of("damaged-runtime"),
        interpreter.repair(wanted), plain_message(runtime.failure, 300),
    )  # fmt: skip
    return [
        replace(each, commands=unknown.commands) if each.code == unknown.code else each for each in known
    ] or [unknown]
