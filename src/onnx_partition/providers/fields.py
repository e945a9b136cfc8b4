"""Reads the fields of a rules file, so that any fault names the file, the key and the reason."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from onnx_partition.errors import InputError

T = TypeVar("T")
_KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "a table"}


@dataclass(frozen=True, slots=True)
class Fields:
    values: dict[str, Any]
    path: Path
    place: str = ""

    def refuse(self, key: str, reason: str) -> NoReturn:
        raise InputError(f"{self.path}: {self.place}{key}: {reason}")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """A field with no default is required."""
        value = self.values.get(key)
        if value is None:
            return self.refuse(key, "is missing") if default is None else default
        if type(value) is not kind:
            self.refuse(key, f"must be {_KINDS[kind]}, not {value!r:.40}")
        return value

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.get(key, str, default)
        if value not in choices:
            self.refuse(key, f"must be one of {', '.join(choices)}, not {value!r:.40}")
        return value

    def items(self, key: str, kind: type[T]) -> tuple[T, ...]:
        values = self.get(key, list, [])
        for value in values:
            if type(value) is not kind:
                self.refuse(key, f"each item must be {_KINDS[kind]}, not {value!r:.40}")
        return tuple(values)

    def words(self, key: str) -> frozenset[str]:
        """A list of names, or names with spaces between them."""
        value = self.values.get(key)
        return frozenset(value.split() if isinstance(value, str) else self.items(key, str))

    def table(self, key: str) -> "Fields":
        return Fields(self.get(key, dict, {}), self.path, f"{self.place}{key}.")

    def tables(self, key: str) -> Iterator["Fields"]:
        for index, values in enumerate(self.items(key, dict)):
            yield Fields(values, self.path, f"{self.place}{key}[{index}].")

    def mapping(self, key: str, kind: type[T]) -> dict[str, T]:
        table = self.table(key)
        return {name: table.get(name, kind) for name in table.values}

    def allow_only(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                self.refuse(key, f"is not a known key; the known ones are {', '.join(keys)}")
