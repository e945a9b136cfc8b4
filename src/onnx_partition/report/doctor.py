"""What `partition doctor` prints."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from onnx_partition.doctor.application import Application
from onnx_partition.doctor.binaries import Binary, spelled
from onnx_partition.doctor.machine import Attempt, Checkup
from onnx_partition.explain.diagnosis import Diagnosis
from onnx_partition.pipeline.providers import PROVIDERS
from onnx_partition.report.console import Line, styled, table, wrap
from onnx_partition.report.diagnoses import diagnosis_documents, diagnosis_lines
from onnx_partition.support.wording import plural

FORMAT = 1
_STYLES = {"works": "good", "no device": "dim"}


def doctor_document(result: Application | Checkup) -> dict[str, Any]:
    return checkup_document(result) if isinstance(result, Checkup) else application_document(result)


def doctor_lines(result: Application | Checkup) -> list[Line]:
    return checkup_lines(result) if isinstance(result, Checkup) else application_lines(result)


def checkup_document(checkup: Checkup) -> dict[str, Any]:
    interpreter, directml = checkup.interpreter, checkup.directml
    return {
        "format": FORMAT,
        "python": {key: getattr(interpreter, key) for key in ("executable", "version", "platform")},
        "wheels": [{"name": wheel.name, "version": wheel.version} for wheel in interpreter.wheels],
        "runtime": checkup.runtime,
        "adapters": [asdict(adapter) for adapter in checkup.adapters],
        "providers": [
            {
                "provider": attempt.subject.label,
                "status": attempt.status,
                "devices": list(attempt.devices),
                "adapter": attempt.adapter or None,
            }
            for attempt in checkup.attempts
        ],
        "directml": directml and {"path": directml.path, "version": spelled(directml.version)},
        "diagnoses": diagnosis_documents(checkup.diagnoses),
    }


def checkup_lines(checkup: Checkup) -> list[Line]:
    interpreter = checkup.interpreter
    adapters = [
        f"{each.name} (no driver)" if each.vendor and not each.has_driver else each.name
        for each in checkup.adapters
    ]
    facts = [
        ["Python", f"{interpreter.version}, {interpreter.executable}"],
        ["Wheels", ", ".join(map(str, interpreter.wheels)) or "none of ONNX Runtime"],
        ["Runtime", checkup.runtime or "does not load"],
        ["Graphics", ", ".join(adapters) or "no adapter found"],
    ]
    if checkup.directml:
        facts.append(["DirectML", f"{spelled(checkup.directml.version)}, {checkup.directml.path}"])
    lines = table(facts, "<<", header=False, indent=0, fold=True)
    if checkup.attempts:
        lines += ["", *table([["provider", "a tiny model", "devices"], *map(_row, checkup.attempts)], "<<<")]
    return [*lines, *diagnosis_lines(checkup.diagnoses), "", _summary(checkup.diagnoses)]


def application_document(application: Application) -> dict[str, Any]:
    def describe(binary: Binary) -> dict[str, Any]:
        return {
            "path": binary.path.relative_to(application.folder).as_posix(),
            "version": spelled(binary.version) if binary.version else None,
            "system": binary.system,
            "architecture": binary.architecture,
        }

    return {
        "format": FORMAT,
        "folder": str(application.folder),
        "programs": [describe(program) for program in application.programs],
        "libraries": [describe(library) for library in application.libraries],
        "entry_points": list(application.entry_points),
        "wanted": list(application.wanted),
        "diagnoses": diagnosis_documents(application.diagnoses),
    }


def application_lines(application: Application) -> list[Line]:
    rows = [_binary_row(each, application.folder) for each in (*application.programs, *application.libraries)]
    wanted = [f"{PROVIDERS[key].title} ({asker})" for key, asker in application.wanted.items()]
    facts = [
        ["Asked for", ", ".join(wanted) or "no provider that the files show; name yours with -p"],
        [
            "Entry points",
            ", ".join(PROVIDERS[key].title for key in application.entry_points) or "no GPU provider's",
        ],
    ]
    return [
        *wrap(f"{application.folder}, read without loading anything", style="bold"),
        *(["", *table([["file", "version", "for"], *rows], "<<<"), ""] if rows else []),
        *(table(facts, "<<", header=False, indent=0, fold=True) if application.libraries else []),
        *diagnosis_lines(application.diagnoses),
        "",
        _summary(application.diagnoses),
    ]


def _row(attempt: Attempt) -> list[str]:
    status = styled(attempt.status, _STYLES.get(attempt.status, "error"))
    ran = attempt.adapter.partition(" ")[2] if "(" in attempt.adapter else ""
    return [attempt.subject.title, status, ran or ", ".join(dict.fromkeys(attempt.devices))]


def _binary_row(binary: Binary, folder: Path) -> list[str]:
    kind = f"{'.NET' if binary.managed else binary.system.title()} {binary.architecture}"
    return [str(binary.path.relative_to(folder)), spelled(binary.version) if binary.version else "-", kind]


def _summary(diagnoses: Sequence[Diagnosis]) -> Line:
    faults, warnings = (
        sum(each.severity == severity for each in diagnoses) for severity in ("error", "warning")
    )
    more = f", and {plural(warnings, 'warning')}" if warnings else ""
    found = (
        styled(f"{plural(faults, 'fault')} found", "error") if faults else styled("No fault found", "good")
    )
    return [found, f"{more}."]
