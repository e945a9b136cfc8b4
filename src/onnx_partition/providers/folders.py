"""Finds rules files: in the user's folder first, then among those shipped."""

import re
from dataclasses import dataclass
from pathlib import Path

from onnx_partition.errors import InputError
from onnx_partition.providers.fields import Fields
from onnx_partition.runtime.text import StrPath, check_format, read_json, read_toml

FORMAT = 1
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the rules inside the package; a checkout has them at its top.
SHIPPED = _PACKAGE / "rules" if (_PACKAGE / "rules").is_dir() else _PACKAGE.parents[1] / "rules"
_RELEASE = re.compile(r"(\d{1,4})\.(\d{1,4})")


def release_number(release: str) -> tuple[int, int]:
    """`1.24`, `1.24.4` and `v1.24.0.dev1` are all (1, 24)."""
    found = _RELEASE.match(release.strip().removeprefix("v"))
    if not found:
        raise InputError(f"{release!r} is not an ONNX Runtime release; write it as 1.24")
    return int(found[1]), int(found[2])


@dataclass(frozen=True, slots=True)
class RuleFolders:
    own: Path | None = None

    @classmethod
    def with_folder(cls, folder: StrPath | None) -> "RuleFolders":
        if folder is None:
            return cls()
        path = Path(folder)
        if not path.is_dir():
            raise InputError(f"{path} is not a folder of rules")
        if not any(path.glob("*/*.json")) and not any(path.glob("*/provider.toml")):
            raise InputError(f"{path} holds no rules: expected files such as dml/1.24.json in it")
        return cls(path)

    def releases(self, provider: str) -> list[str]:
        """Oldest first."""
        return sorted({*_releases(SHIPPED, provider), *self.own_releases(provider)}, key=release_number)

    def own_releases(self, provider: str) -> list[str]:
        return sorted(_releases(self.own, provider), key=release_number) if self.own else []

    def find(self, name: str) -> Path:
        return self.own / name if self.own and (self.own / name).exists() else SHIPPED / name


def read_fields(path: Path) -> Fields:
    document = read_toml(path) if path.suffix == ".toml" else read_json(path)
    check_format(document, FORMAT, path)
    return Fields(document, path)


def _releases(folder: Path, provider: str) -> list[str]:
    return [path.stem for path in (folder / provider).glob("*.json") if _RELEASE.fullmatch(path.stem)]
