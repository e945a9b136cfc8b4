"""A target: the providers in priority order, their release, and the session's options."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from onnx_partition.errors import InputError
from onnx_partition.pipeline.manifest import OPTIMIZATION_LEVELS
from onnx_partition.pipeline.providers import CPU, DEFAULT_PROVIDER, PROVIDERS, KnownProvider
from onnx_partition.providers.behaviour import DEVICE, LAYOUTS, read_behaviour
from onnx_partition.providers.folders import RuleFolders, release_number
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.tables import Signatures, load_table
from onnx_partition.support.text import StrPath

_DEVICE = re.compile(rf"({DEVICE})(?:_(?P<precision>fp16|fp32)|\.(?P<number>\d{{1,4}}))*")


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
    spec: str = field(default="", compare=False)
    """As the user spelled it, in the form that `--target` takes: `cuda@1.23`."""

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
    providers: str | Iterable[str] = DEFAULT_PROVIDER,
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
    devices = _devices(folders, spellings := _words(providers))
    lacking = frozenset(word.lower() for word in _words(without))
    layout = layout and _chosen("layout", layout, LAYOUTS)
    wanted = "{}.{}".format(*release_number(str(ort))) if ort else _default_release(folders, list(devices))
    load = _load_provider if folders.own else _load_shipped_provider
    loaded = tuple(load(folders, known, device, wanted, lacking, layout) for known, device in devices.items())
    loaded = _with_own_cpu(loaded)
    capabilities = sorted({name for provider in loaded for name in provider.behaviour.capabilities})
    if unknown := sorted(lacking.difference(capabilities)):
        choices = (
            f"the known ones are {', '.join(capabilities)}" if capabilities else "these providers have none"
        )
        raise InputError(f"unknown adapter capability {unknown[0]!r}; {choices}")
    return Target(
        loaded,
        wanted,
        Signatures(folders) if folders.own else _shipped_signatures(),
        _chosen("optimization level", optimization, OPTIMIZATION_LEVELS),
        dict(dims or {}),
        dict(shapes or {}),
        os.fspath(python) if python else None,
        tuple(_warnings(loaded, wanted)),
        ",".join(spellings) + (f"@{ort}" if ort else ""),
    )


def make_targets(
    specs: str | Iterable[str] | None, providers: str | Iterable[str] = DEFAULT_PROVIDER, **options: Any
) -> list[Target]:
    """A target for each of the `specs`, or with none the one target of `providers`."""
    if specs is None:
        return [make_target(providers, **options)]
    if providers != DEFAULT_PROVIDER:
        raise InputError("`providers` is one session's list and each target a deployment; give one of them")
    return [replace(make_target(**own), spec=spec) for spec, own in options_by_spec(specs, options).items()]


def options_by_spec(specs: str | Iterable[str], options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The arguments of `make_target` for each `PROVIDERS[@RELEASE]`.

    They share the `options`, but each lacks only the capabilities that it knows.
    """
    listed = [specs] if isinstance(specs, str) else list(specs)
    if not listed or not all(isinstance(spec, str) for spec in listed):
        raise InputError(f"expected targets such as 'dml' or 'cuda@1.23', not {specs!r}")
    lacking = {word.lower() for word in _words(options.get("without", ()))}
    known: set[str] = set()
    found = {}
    for spec in dict.fromkeys(map(str.strip, listed)):
        names, at, release = spec.partition("@")
        if at and not re.fullmatch(r"[\w.]+", release):
            raise InputError(f"a target ends with one release, as in cuda,dml@1.23, not {spec!r}")
        own: dict[str, Any] = {**options, "providers": names, "without": ()}
        if at:
            own["ort"] = release
        capabilities = {name for each in make_target(**own).providers for name in each.behaviour.capabilities}
        known |= capabilities
        found[spec] = own | {"without": sorted(lacking & capabilities)}
    if unknown := sorted(lacking - known):
        raise InputError(f"none of these providers has the adapter capability {unknown[0]!r}")
    return found


def adapter_options(providers: str | Iterable[str]) -> dict[str, dict[str, str]]:
    """For each provider that is spelled with a device, as `dml:gpu.1` is, the options that choose it."""
    chosen = [make_target(word).providers[0] for word in _words(providers) if ":" in word]
    return {provider.key: dict(provider.options) for provider in chosen}


def _words(listed: str | Iterable[str]) -> list[str]:
    items = [listed] if isinstance(listed, str) else list(listed)
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"expected names such as 'dml' or 'openvino:gpu', not {listed!r}")
    return [word.strip() for item in items for word in item.split(",") if word.strip()]


def _devices(folders: RuleFolders, spellings: list[str]) -> dict[KnownProvider, str]:
    """Each provider with the device asked for, and the CPU appended as ONNX Runtime does."""
    devices: dict[KnownProvider, str] = {}
    for spelling in spellings or [""]:  # No name at all is an unknown one.
        known, device = folders.provider(spelling), spelling.partition(":")[2].strip().lower()
        if devices.setdefault(known, device) != device:
            raise InputError(f"{known.key} is listed twice; a session holds each provider once")
    devices.setdefault(folders.provider(CPU.key), "")
    for known in devices:
        if len(twins := [other.key for other in devices if other.name == known.name]) > 1:
            raise InputError(f"{' and '.join(twins)} are both {known.name}, which a session holds once")
    bundled = next((known for known in devices if known.bundle), None)
    if bundled and (others := [known.title for known in devices if known.key not in (bundled.key, CPU.key)]):
        raise InputError(f"{bundled.bundle} has no {others[0]}; to compare them, give each its own -t")
    return devices


def _with_own_cpu(providers: tuple[Provider, ...]) -> tuple[Provider, ...]:
    """A build for the browser has fewer CPU kernels than the usual one."""
    table = next((provider.table.cpu for provider in providers if provider.table.cpu), None)
    return tuple(
        replace(provider, table=table, _matches={}) if table and provider.is_cpu else provider
        for provider in providers
    )


def _warnings(providers: Sequence[Provider], wanted: str) -> Iterator[str]:
    for provider in providers:
        if provider.release != wanted and (provider is providers[0] or not provider.is_cpu):
            title, release = provider.title, provider.release
            yield f"{title} has no rules for ONNX Runtime {wanted}; those of {release} were used"
        for message in (*provider.behaviour.ignored, *provider.table.ignored):
            yield f"ignored in {message}"


def _chosen(what: str, value: str, choices: Sequence[str]) -> str:
    if str(value).lower() not in choices:
        raise InputError(f"unknown {what} {value!r}; the known ones are {', '.join(choices)}")
    return value.lower()


def _default_release(folders: RuleFolders, providers: list[KnownProvider]) -> str:
    """The user's own newest rules, or else the default of the first provider that is not the CPU."""
    first = next((known for known in providers if known.key != CPU.key), PROVIDERS[DEFAULT_PROVIDER])
    if own := folders.own_releases(first.key):
        return own[-1]
    return first.default_release or _releases(folders, first.key)[-1]


def _releases(folders: RuleFolders, key: str) -> list[str]:
    if releases := folders.releases(key):
        return releases
    folder = folders.find(f"{key}/provider.toml").parent
    raise InputError(f"{folder} has no release's table, such as 1.24.json, to say which operators it takes")


def _nearest(releases: list[str], wanted: str) -> str:
    def distance(release: str) -> tuple[int, ...]:
        return tuple(abs(a - b) for a, b in zip(release_number(release), release_number(wanted), strict=True))

    return min(releases, key=distance)


def _load_provider(
    folders: RuleFolders,
    known: KnownProvider,
    device: str,
    wanted: str,
    without: frozenset[str],
    layout: str | None,
) -> Provider:
    key, release = known.key, _nearest(_releases(folders, known.key), wanted)
    behaviour = read_behaviour(folders.provider_file(key), release, wanted)
    chip = behaviour.chips.get(device)
    spelled = _DEVICE.fullmatch(device if device and not chip else behaviour.devices[0])
    if not spelled or spelled[1] not in behaviour.devices:
        hint = f", and {key}:gpu.1 names an adapter" if known.has_device_id else ""
        choices = ", ".join((*behaviour.devices, *behaviour.chips))
        raise InputError(f"{key} has no device {device!r}; it has {choices}{hint}")
    table = load_table(folders, key, release)
    number = int(spelled["number"]) if spelled["number"] else None
    if len(behaviour.devices) > 1 and spelled[1] not in behaviour.options:
        options = _device_type(spelled[1], number, spelled["precision"])
    else:
        options = {**behaviour.options.get(spelled[1], {}), **_device_id(known, number)}
    if chip:
        options, without = {**options, **chip.options}, without | chip.without
    return Provider(
        known, key, known.name, known.title, spelled[1], release, table, behaviour,
        (without | table.without) & behaviour.capabilities,
        layout if layout in behaviour.layouts else behaviour.layouts[0], options, number,
        device if chip else "",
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
