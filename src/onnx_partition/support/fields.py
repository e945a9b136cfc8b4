"""Validates the fields of a JSON or TOML file, so that any fault names the file, the key and the reason."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from onnx_partition.errors import InputError
from onnx_partition.support.text import check_format, read_json, read_toml

T = TypeVar("T")
_KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "a table"}


@dataclass(frozen=True, slots=True)
class Fields:
    """One table of a file. It notes the keys that are asked for: any other key is unknown."""

    values: dict[str, Any]
    path: Path
    place: str = ""
    _asked: dict[str, None] = field(default_factory=dict)
    _inner: list["Fields"] = field(default_factory=list)

    def where(self, key: str) -> str:
        return f"{self.path}: {self.place}{key}"

    def refuse(self, key: str, reason: str) -> NoReturn:
        raise InputError(f"{self.where(key)}: {reason}")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """A field with no default is required."""
        value = self._value(key, default)
        if type(value) is not kind:
            self.refuse(key, f"must be {_KINDS[kind]}, not {value!r:.40}")
        return value

    def number(self, key: str, least: float, most: float) -> float:
        value = self._value(key, None)
        if type(value) not in (int, float) or not least <= value <= most:
            self.refuse(key, f"must be a number from {least:g} to {most:g}, not {value!r:.40}")
        return float(value)

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.get(key, str, default)
        if value not in choices and value != default:
            self.refuse(key, f"must be one of {', '.join(choices)}, not {value!r:.40}")
        return value

    def items(self, key: str, kind: type[T], required: bool = False) -> tuple[T, ...]:
        values = self.get(key, list, None if required else [])
        for value in values:
            if type(value) is not kind:
                self.refuse(key, f"each item must be {_KINDS[kind]}, not {value!r:.40}")
        return tuple(values)

    def words(self, key: str) -> frozenset[str]:
        """A list of names, or names with spaces between them."""
        value = self._value(key, [])
        return frozenset(value.split() if isinstance(value, str) else self.items(key, str))

    def table(self, key: str, required: bool = False) -> "Fields":
        return self._enter(self.get(key, dict, None if required else {}), key)

    def tables(self, key: str, required: bool = False) -> list["Fields"]:
        listed = self.items(key, dict, required)
        return [self._enter(values, f"{key}[{index}]") for index, values in enumerate(listed)]

    def mapping(self, key: str, kind: type[T]) -> dict[str, T]:
        table = self.table(key)
        return {name: table.get(name, kind) for name in table.values}

    def allow(self, keys: Iterable[str]) -> None:
        """Counts these keys as known, though nothing reads them."""
        self._asked.update(dict.fromkeys(keys))

    def unknown(self) -> Iterator[str]:
        """A message for each key that was not asked for, here and in the tables that were read."""
        for key in self.values:
            if key not in self._asked:
                yield f"{self.where(key)}: is not a known key; {nearest_of(key, self._asked)}"
        for table in self._inner:
            yield from table.unknown()

    def refuse_unknown(self) -> None:
        for message in self.unknown():
            raise InputError(message)

    def _value(self, key: str, default: object) -> Any:
        self._asked[key] = None
        value = self.values.get(key)
        if value is None and default is None:
            typo = _closest(key, self.values.keys() - self._asked.keys())
            self.refuse(key, f"is missing; is `{typo}` meant for it?" if typo else "is missing")
        return default if value is None else value

    def _enter(self, values: dict[str, Any], key: str) -> "Fields":
        self._inner.append(Fields(values, self.path, f"{self.place}{key}."))
        return self._inner[-1]


def read_fields(path: Path, newest: int, toml: bool = False) -> Fields:
    """The top table of a stored file, whose `format` is at most `newest`."""
    fields = Fields(read_toml(path) if toml else read_json(path), path)
    check_format(fields.values, newest, path)
    fields.allow(["format"])
    return fields


def nearest_of(name: str, known: Collection[str]) -> str:
    """Ends a message about an unknown name: with the one that was meant, or else with all."""
    meant = _closest(name, known)
    return f"did you mean `{meant}`?" if meant else f"the known ones are {', '.join(known)}"


def _closest(name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches  # Only a fault pays for the import.

    return "".join(get_close_matches(name.lower(), known, n=1, cutoff=0.7))
