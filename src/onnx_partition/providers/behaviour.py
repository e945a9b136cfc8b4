"""What provider.toml says of a provider at one release: how it claims nodes, refuses them, and fails."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx_partition.pipeline.providers import SHIPPED
from onnx_partition.providers import format_1
from onnx_partition.providers.cluster_rules import ClusterRules, read_cluster_rules
from onnx_partition.providers.group_rules import GroupRules, read_group_rules
from onnx_partition.providers.rules import (
    Pairing,
    RuleSet,
    for_release,
    read_hazards,
    read_pairing,
    read_refusal,
)
from onnx_partition.support.fields import Fields

DEVICE = "[a-z][a-z0-9]*"
LAYOUTS = ("nhwc", "nchw")
_CLAIMS = {"kernels": ("nodes",)} | dict.fromkeys(["clusters", "runs", "groups"], ("subgraphs",))
"""The partitioners of partitioners/claim.py, and what each can claim at a time, its default first."""


@dataclass(frozen=True, slots=True)
class ChannelsLast:
    operators: frozenset[str]
    """Those that change their layout."""
    opsets: tuple[int, ...]
    """The first and the last at which ONNX Runtime can change it."""


@dataclass(frozen=True, slots=True)
class Chip:
    """One make of the default device."""

    options: Mapping[str, str]
    """The provider options that compile for it."""
    without: frozenset[str]


@dataclass(frozen=True, slots=True)
class Fusion:
    """After partitioning, it joins its nodes of fixed shapes into graphs."""

    never: frozenset[str]
    two_inputs_only: frozenset[str]


@dataclass(frozen=True, slots=True)
class QuantizedUnits:
    """The operators that take over the DequantizeLinears before them and the QuantizeLinear after them."""

    moving: frozenset[str]
    """They only move values, and so run on the quantised ones if both ends have one scale."""
    computing: frozenset[str]
    """They have a quantised twin."""
    resize_modes: frozenset[str]


@dataclass(frozen=True, slots=True)
class Behaviour:
    """docs/rules.md says what each key means."""

    partitioner: str
    claims: str
    tensors: str
    devices: tuple[str, ...]
    unverified_devices: frozenset[str]
    static_devices: frozenset[str]
    options: Mapping[str, Mapping[str, str]]
    """By device, for those that have their own."""
    chips: Mapping[str, Chip]
    notes: Mapping[str, str]
    """By device, what each report for it says."""
    profiles: Mapping[str, Path]
    capabilities: frozenset[str]
    narrowed: Mapping[str, str]
    """The type that it computes in, for each that it lacks."""
    narrowed_devices: frozenset[str]
    no_io_types: frozenset[str]
    """The element types that no input or output of a model may have."""
    layouts: tuple[str, ...]
    nhwc: ChannelsLast
    tentative: str
    plugin: bool
    fusion: Fusion | None
    matmul_absorbs_transpose: bool
    slices_ranges: bool
    sums_in_float32: bool
    quantized_units: QuantizedUnits
    graph_capture: bool
    int64_when_captured: frozenset[str]
    pairings: tuple[Pairing, ...]
    refusals: RuleSet
    hazards: RuleSet
    clusters: ClusterRules
    groups: GroupRules
    ignored: tuple[str, ...]
    """A message for each unknown key of a file in format 1, where it is no error."""


def read_behaviour(stored: Fields, release: str, wanted: str) -> Behaviour:
    """The rules of `release`, which is the nearest to the one `wanted`."""
    is_old = stored.values["format"] == 1
    fields, cures_of = (format_1.upgraded(stored), format_1.cures_of) if is_old else (stored, None)
    fields.allow(["provider"])
    partitioner = fields.choice("partitioner", _CLAIMS, "kernels")
    claims = fields.choice("claims", _CLAIMS[partitioner], _CLAIMS[partitioner][0])
    devices = fields.items("devices", str) or ("gpu",)
    profiles = fields.table("profile")
    behaviour = Behaviour(
        partitioner=partitioner,
        claims=claims,
        tensors=_tensors(fields, claims),
        devices=devices,
        unverified_devices=fields.words("unverified_devices"),
        static_devices=fields.words("static_devices"),
        options=_options(fields.table("options"), devices),
        chips=_chips(fields.table("chips")),
        narrowed=_narrowed(fields.table("narrowed")),
        narrowed_devices=fields.words("narrowed_devices") or frozenset(devices),
        notes=fields.mapping("notes", str),
        profiles={device: _profile(profiles, device) for device in devices},
        capabilities=fields.words("capabilities"),
        no_io_types=fields.words("no_io_types"),
        layouts=fields.items("layouts", str) or ("nchw",),
        nhwc=_channels_last(fields.table("nhwc")),
        tentative=fields.choice("tentative", ("kernel", "accepted"), "accepted"),
        plugin=fields.get("plugin", bool, False),
        fusion=_fusion(fields),
        matmul_absorbs_transpose=fields.get("matmul_absorbs_transpose", bool, False),
        slices_ranges=fields.get("slices_ranges", bool, False),
        sums_in_float32=fields.get("sums_in_float32", bool, False),
        quantized_units=_quantized_units(list(for_release(fields, "quantized_units", release))),
        graph_capture=fields.get("graph_capture", bool, False),
        int64_when_captured=fields.words("int64_when_captured"),
        pairings=tuple(map(read_pairing, for_release(fields, "pairings", wanted))),
        refusals=RuleSet(list(map(read_refusal, for_release(fields, "refusals", release))), cures_of),
        hazards=RuleSet(read_hazards(fields, release), cures_of),
        clusters=read_cluster_rules(fields, release),
        groups=read_group_rules(fields, release),
        ignored=(*stored.unknown(), *fields.unknown()) if is_old else (),
    )
    if not is_old:
        _check_names(fields, behaviour)
        fields.refuse_unknown()
    return behaviour


def _tensors(fields: Fields, claims: str) -> str:
    """A subgraph is handed its inputs on the host."""
    choices = ("device", "host") if claims == "nodes" else ("host",)
    return fields.choice("tensors", choices, choices[0])


def _options(table: Fields, devices: tuple[str, ...]) -> dict[str, dict[str, str]]:
    table.allow(devices)
    return {device: table.mapping(device, str) for device in devices if device in table.values}


def _chips(table: Fields) -> dict[str, Chip]:
    entries = {name: table.table(name) for name in table.values}
    return {name: Chip(each.mapping("options", str), each.words("without")) for name, each in entries.items()}


def _narrowed(table: Fields) -> dict[str, str]:
    choices = {"double": ("float16", "float"), "float": ("float16",), "int64": ("int32",)}
    return {wide: table.choice(wide, narrow) for wide, narrow in choices.items() if wide in table.values}


def _profile(table: Fields, device: str) -> Path:
    name = table.get(device, str, "npu" if device == "npu" else "discrete-gpu")
    shipped = {path.stem: path for path in sorted((SHIPPED / "devices").glob("*.toml"))}
    if name not in shipped and not name.endswith(".toml"):
        table.refuse(device, f"must be a .toml file beside this one, or one of {', '.join(shipped)}")
    return shipped.get(name) or table.path.parent / name


def _check_names(fields: Fields, behaviour: Behaviour) -> None:
    if not set(behaviour.layouts) <= set(LAYOUTS):
        fields.refuse("layouts", f"each item must be {' or '.join(LAYOUTS)}")
    if not all(re.fullmatch(DEVICE, device) for device in behaviour.devices):
        fields.refuse("devices", "each must be small letters and digits, as gpu is")


def _channels_last(table: Fields) -> ChannelsLast:
    return ChannelsLast(table.words("operators"), table.items("opsets", int))


def _fusion(fields: Fields) -> Fusion | None:
    table = fields.table("fusion")
    return Fusion(table.words("never"), table.words("two_inputs_only")) if "fusion" in fields.values else None


def _quantized_units(entries: list[Fields]) -> QuantizedUnits:
    def listed(key: str) -> frozenset[str]:
        return frozenset(word for entry in entries for word in entry.words(key))

    return QuantizedUnits(listed("moving"), listed("computing"), listed("resize_modes"))
