"""Finds providers and their rules files: in the user's folder first, then among those shipped."""

import re
from dataclasses import dataclass
from pathlib import Path

from onnx_partition.errors import InputError
from onnx_partition.pipeline.providers import (
    KEY,
    PROVIDERS,
    SHIPPED,
    KnownProvider,
    find_provider,
    read_provider,
)
from onnx_partition.support.fields import Fields, read_fields
from onnx_partition.support.text import StrPath

_FORMAT = 2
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

    def providers(self) -> list[KnownProvider]:
        """The shipped ones, then those of the user's that can be read."""
        return self._described()[0]

    def provider(self, spelling: str) -> KnownProvider:
        key = spelling.partition(":")[0].strip().lower()
        if key not in (*PROVIDERS, *self._own_keys()):
            providers, faults = self._described()
            try:
                key = find_provider(spelling, providers).key
            except InputError as error:
                raise InputError(". ".join([str(error), *faults[:1]])) from None
        return self._own_provider(key) if key in self._own_keys() else PROVIDERS[key]

    def provider_file(self, key: str) -> Fields:
        return read_fields(self.find(f"{key}/provider.toml"), _FORMAT, toml=True)

    def releases(self, provider: str) -> list[str]:
        """Oldest first."""
        return sorted({*_releases(SHIPPED, provider), *self.own_releases(provider)}, key=release_number)

    def own_releases(self, provider: str) -> list[str]:
        return sorted(_releases(self.own, provider), key=release_number) if self.own else []

    def find(self, name: str) -> Path:
        return self.own / name if self.own and (self.own / name).exists() else SHIPPED / name

    def _described(self) -> tuple[list[KnownProvider], list[str]]:
        """The providers, and the faults of the files that describe none."""
        found, faults = dict(PROVIDERS), []
        for key in self._own_keys():
            try:
                found[key] = self._own_provider(key)
            except InputError as error:
                faults.append(str(error))
        return list(found.values()), faults

    def _own_keys(self) -> list[str]:
        """A folder such as `directml` is left out, since that name means the shipped `dml`."""
        taken = {name for known in PROVIDERS.values() for name in known.spellings} - PROVIDERS.keys()
        names = [path.parent.name for path in self.own.glob("*/provider.toml")] if self.own else []
        return sorted(set(names) - taken)

    def _own_provider(self, key: str) -> KnownProvider:
        fields = self.provider_file(key)
        if not KEY.fullmatch(key):
            raise InputError(f"{fields.path.parent}: name the folder with small letters, digits, - and _")
        if fields.values["format"] > 1:
            return read_provider(key, fields.table("provider"), PROVIDERS.get(key))
        if key not in PROVIDERS:
            fields.refuse("format", "must be 2 for a provider of your own")
        return PROVIDERS[key]


def _releases(folder: Path, provider: str) -> list[str]:
    return [path.stem for path in (folder / provider).glob("*.json") if _RELEASE.fullmatch(path.stem)]
