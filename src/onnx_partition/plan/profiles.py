"""Device profiles: the few speeds that every time estimate rests on."""

import json
import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from onnx_partition.errors import InputError
from onnx_partition.providers.folders import SHIPPED
from onnx_partition.runtime.staging import write_text
from onnx_partition.runtime.text import StrPath, check_format, read_toml

FORMAT = 1
_LARGEST, _SMALLEST_RATE = 1e9, 1e-6


@dataclass(frozen=True, slots=True)
class Processor:
    """Sustained speeds, not a data sheet's peak."""

    gflops: float
    gb_per_s: float
    node_us: float
    """What any node costs, however small."""

    def seconds(self, flops: float, accessed_bytes: float) -> float:
        return self.node_us * 1e-6 + max(flops / self.gflops, accessed_bytes / self.gb_per_s) * 1e-9


@dataclass(frozen=True, slots=True)
class Transfer:
    latency_us: float
    gb_per_s: float

    def seconds(self, size: float) -> float:
        return self.latency_us * 1e-6 + size / self.gb_per_s * 1e-9


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    cpu: Processor
    device: Processor
    upload: Transfer
    download: Transfer
    """Its latency includes the stall while the device's queue drains."""
    stage_us: float
    """What one more session in a chain costs."""
    spread: float
    """A time is shown as the range from estimate / spread to estimate * spread."""
    provider: str = ""
    """The provider that was measured, such as `openvino:gpu`; empty in a generic profile."""


_Table = TypeVar("_Table", Processor, Transfer)


def load_profile(device: StrPath) -> Profile:
    """A built-in profile by its name, or a profile file."""
    built_in = _built_in()
    path = built_in.get(device.lower()) if isinstance(device, str) else None
    if path is None and not Path(device).exists():
        raise InputError(f"unknown device {str(device)!r}; give a profile file, or {', '.join(built_in)}")
    path = path or Path(device)
    document = read_toml(path)
    check_format(document, FORMAT, path)
    _refuse_unknown(document, {"format", *(field.name for field in fields(Profile))}, path, "")
    name, provider = document.get("name", path.stem), document.get("provider", "")
    if not isinstance(name, str) or not isinstance(provider, str):
        raise InputError(f"{path}: `name` and `provider` must be text")
    return Profile(
        name=name,
        cpu=_table(Processor, document, "cpu", path),
        device=_table(Processor, document, "device", path),
        upload=_table(Transfer, document, "upload", path),
        download=_table(Transfer, document, "download", path),
        stage_us=_number(document.get("stage_us"), 0, path, "stage_us"),
        spread=_number(document.get("spread"), 1, path, "spread"),
        provider=provider,
    )


def save_profile(profile: Profile, path: StrPath, comment: str = "") -> None:
    """Writes a file that `load_profile` reads. The comment says how the figures were found."""
    lines = [*(f"# {line}" for line in comment.splitlines()), f"format = {FORMAT}"]
    tables = []
    for key, value in asdict(profile).items():
        if isinstance(value, dict):
            tables += ["", f"[{key}]", *(f"{name} = {number:.4g}" for name, number in value.items())]
        elif isinstance(value, str):
            lines.append(f"{key} = {json.dumps(value, ensure_ascii=False)}")
        else:
            lines.append(f"{key} = {value:.4g}")
    write_text(path, "\n".join([*lines, *tables, ""]))


def _built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted((SHIPPED / "devices").glob("*.toml"))}


def _table(kind: type[_Table], document: dict[str, Any], key: str, path: Path) -> _Table:
    table = document.get(key)
    if not isinstance(table, dict):
        raise InputError(f"{path}: the table [{key}] is missing")
    names = [field.name for field in fields(kind)]
    _refuse_unknown(table, set(names), path, f"{key}.")
    least = {name: 0 if name.endswith("_us") else _SMALLEST_RATE for name in names}
    return kind(*(_number(table.get(name), least[name], path, f"{key}.{name}") for name in names))


def _number(value: Any, least: float, path: Path, key: str) -> float:
    if type(value) not in (int, float) or not least <= value <= _LARGEST or math.isnan(value):
        raise InputError(f"{path}: `{key}` must be a number from {least:g} to {_LARGEST:g}")
    return float(value)


def _refuse_unknown(table: dict[str, Any], known: set[str], path: Path, prefix: str) -> None:
    if unknown := sorted(table.keys() - known):
        raise InputError(
            f"{path}: unknown key `{prefix}{unknown[0]}`; the keys are {', '.join(sorted(known))}"
        )
