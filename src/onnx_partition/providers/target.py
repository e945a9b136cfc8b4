"""A target: the providers in priority order, their release, and the session's options."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from onnx_partition.errors import InputError
from onnx_partition.providers.behaviour import load_behaviour
from onnx_partition.providers.folders import RuleFolders, read_fields, release_number
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.tables import Signatures, load_table
from onnx_partition.runtime.manifest import OPTIMIZATION_LEVELS
from onnx_partition.runtime.providers import KnownProvider, find_provider
from onnx_partition.runtime.text import StrPath

_LAYOUTS = ("nhwc", "nchw")
_DEVICE = re.compile(r"([a-z]+)(?:_(?P<precision>fp16|fp32)|\.(?P<number>\d{1,4}))*")


@dataclass(frozen=True)
class Target:
    providers: tuple[Provider, ...]
    """In priority order. The CPU is always among them."""
    release: str
    """The release asked for, which each provider's own `release` is the nearest to."""
    signatures: Signatures = field(repr=False)
    optimization: str = "all"
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    python: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def preferred(self) -> Provider:
        """The provider that the user wants the work on: the first that is not the CPU, if there is one."""
        return next((provider for provider in self.providers if not provider.is_cpu), self.cpu)

    @property
    def cpu(self) -> Provider:
        return next(provider for provider in self.providers if provider.is_cpu)

    @property
    def fuses_late(self) -> bool:
        """Whether the optimiser goes on after partitioning."""
        return self.optimization in ("extended", "all")

    def only(self, provider: Provider) -> "Target":
        """That provider, then the CPU."""
        return replace(self, providers=tuple(dict.fromkeys((provider, self.cpu))))


def make_target(
    providers: str | Iterable[str] = "dml",
    *,
    ort: str | None = None,
    optimization: str = "all",
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    rules: StrPath | None = None,
    without: str | Iterable[str] = (),
    layout: str | None = None,
    python: StrPath | None = None,
) -> Target:
    folders = RuleFolders.with_folder(rules)
    devices = _devices(_words(providers))
    lacking = frozenset(word.lower() for word in _words(without))
    layout = layout and _chosen("layout", layout, _LAYOUTS)
    wanted = "{}.{}".format(*release_number(str(ort))) if ort else _default_release(folders, list(devices))
    load = _load_provider if folders.own else _load_shipped_provider
    loaded = tuple(
        load(folders, key, device, _nearest(folders.releases(key), wanted), lacking, layout)
        for key, device in devices.items()
    )
    known = sorted({name for provider in loaded for name in provider.behaviour.capabilities})
    if unknown := sorted(lacking.difference(known)):
        choices = f"the known ones are {', '.join(known)}" if known else "these providers have none"
        raise InputError(f"unknown adapter capability {unknown[0]!r}; {choices}")
    return Target(
        loaded,
        wanted,
        Signatures(folders) if folders.own else _shipped_signatures(),
        _chosen("optimization level", optimization, OPTIMIZATION_LEVELS),
        dict(dims or {}),
        dict(shapes or {}),
        os.fspath(python) if python else None,
        tuple(
            f"{provider.title} has no rules for ONNX Runtime {wanted}; those of {provider.release} were used"
            for provider in loaded[:1] + tuple(other for other in loaded[1:] if not other.is_cpu)
            if provider.release != wanted
        ),
    )


def adapter_options(providers: str | Iterable[str]) -> dict[str, dict[str, str]]:
    """For each provider that is spelled with a device, as `dml:gpu.1` is, the options that choose it."""
    chosen = [make_target(word).providers[0] for word in _words(providers) if ":" in word]
    return {provider.key: dict(provider.options) for provider in chosen}


def _words(listed: str | Iterable[str]) -> list[str]:
    items = [listed] if isinstance(listed, str) else list(listed)
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"expected names such as 'dml' or 'openvino:gpu', not {listed!r}")
    return [word.strip() for item in items for word in item.split(",") if word.strip()]


def _devices(spellings: list[str]) -> dict[str, str]:
    """Each provider's key with the device asked for, and the CPU appended as ONNX Runtime does."""
    if not spellings:
        find_provider("")  # Raises, with the known ones listed.
    devices: dict[str, str] = {}
    for spelling in spellings:
        key, device = find_provider(spelling).key, spelling.partition(":")[2].strip().lower()
        if devices.setdefault(key, device) != device:
            raise InputError(f"{key} is listed twice; a session holds each provider once")
    return devices | {"cpu": devices.get("cpu", "")}


def _chosen(what: str, value: str, choices: Sequence[str]) -> str:
    if str(value).lower() not in choices:
        raise InputError(f"unknown {what} {value!r}; the known ones are {', '.join(choices)}")
    return value.lower()


def _default_release(folders: RuleFolders, keys: list[str]) -> str:
    """The user's own newest rules, or else the newest of the first provider that is not the CPU."""
    key = next((key for key in keys if key != "cpu"), "dml")
    releases = folders.own_releases(key) or folders.releases(key)
    return releases[-1] if releases else ""


def _nearest(releases: list[str], wanted: str) -> str:
    def distance(release: str) -> tuple[int, ...]:
        return tuple(abs(a - b) for a, b in zip(release_number(release), release_number(wanted), strict=True))

    if not releases:
        raise InputError("the rules of a provider are missing; install onnx-partition again")
    return min(releases, key=distance)


def _load_provider(
    folders: RuleFolders, key: str, device: str, release: str, without: frozenset[str], layout: str | None
) -> Provider:
    known = find_provider(key)
    fields = read_fields(folders.find(f"{key}/provider.toml"))
    behaviour = load_behaviour(fields, release)
    spelled = _DEVICE.fullmatch(device or behaviour.devices[0])
    if not spelled or spelled[1] not in behaviour.devices:
        hint = f", and {key}:gpu.1 names an adapter" if known.has_device_id else ""
        raise InputError(f"{key} has no device {device!r}; it has {', '.join(behaviour.devices)}{hint}")
    layouts = fields.items("layouts", str) or ("nchw",)
    table = load_table(folders, key, release)
    number = int(spelled["number"]) if spelled["number"] else None
    if len(behaviour.devices) > 1:
        options = _device_type(spelled[1], number, spelled["precision"])
    else:
        options = _device_id(known, number)
    return Provider(
        key, known.name, known.title, spelled[1], release, table, behaviour,
        (without | table.without) & behaviour.capabilities, layout if layout in layouts else layouts[0],
        options, number,
    )  # fmt: skip


def _device_type(kind: str, number: int | None, precision: str | None) -> dict[str, str]:
    options = {"device_type": kind.upper() if number is None else f"{kind.upper()}.{number}"}
    return options | ({"precision": precision.upper()} if precision else {})


def _device_id(known: KnownProvider, number: int | None) -> dict[str, str]:
    if number is None:
        return {}
    if not known.has_device_id:
        raise InputError(f"{known.title} has no option that chooses an adapter by its number; leave it out")
    return {"device_id": str(number)}


_load_shipped_provider = cache(_load_provider)


@cache
def _shipped_signatures() -> Signatures:
    return Signatures(RuleFolders())
