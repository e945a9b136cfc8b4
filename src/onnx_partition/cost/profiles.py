"""Device profiles: the few speeds that every time estimate rests on."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TypeVar

from onnx_partition.errors import InputError
from onnx_partition.pipeline.providers import SHIPPED
from onnx_partition.support.fields import Fields, read_fields
from onnx_partition.support.safe_writing import write_text
from onnx_partition.support.text import StrPath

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
    document = read_fields(path, FORMAT, toml=True)
    profile = Profile(
        name=document.get("name", str, path.stem),
        cpu=_table(Processor, document.table("cpu", required=True)),
        device=_table(Processor, document.table("device", required=True)),
        upload=_table(Transfer, document.table("upload", required=True)),
        download=_table(Transfer, document.table("download", required=True)),
        stage_us=document.number("stage_us", 0, _LARGEST),
        spread=document.number("spread", 1, _LARGEST),
        provider=document.get("provider", str, ""),
    )
    document.refuse_unknown()
    return profile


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


def _table(kind: type[_Table], table: Fields) -> _Table:
    least = {field.name: 0 if field.name.endswith("_us") else _SMALLEST_RATE for field in fields(kind)}
    return kind(*(table.number(name, smallest, _LARGEST) for name, smallest in least.items()))
