"""The generated half of the rules: one release's kernels or operator names, and ONNX Runtime's schemas."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from onnx_partition.model.schemas import Signature, standard_signature
from onnx_partition.model.walk import operator_key
from onnx_partition.pipeline.providers import CPU, SHIPPED
from onnx_partition.providers.folders import RuleFolders
from onnx_partition.support.fields import Fields, read_fields

_FORMAT = 1
_PROVENANCE = ("provider", "release", "runtime", "source")


@dataclass(frozen=True, slots=True)
class Kernel:
    first: int
    last: int
    types: Mapping[str, frozenset[str]]
    host_inputs: tuple[int, ...]
    host_outputs: tuple[int, ...]
    max_rank: int | None = None
    needs: str = ""
    """A capability of the adapter."""


@dataclass(frozen=True, slots=True)
class Table:
    max_ir_version: int
    max_opsets: Mapping[str, int]
    kernels: Mapping[str, tuple[Kernel, ...]]
    operators: frozenset[str]
    """The names that a provider with no kernels takes."""
    without: frozenset[str]
    """What the adapter lacked on which the table was measured."""
    ignored: tuple[str, ...]
    """A message for each unknown key."""
    cpu: "Table | None" = None
    """The CPU's in the same build, where that is not the usual one."""


def load_table(folders: RuleFolders, provider: str, release: str) -> Table:
    """A release's file holds what differs from its `base`."""
    chain: list[Fields] = []
    path = folders.find(f"{provider}/{release}.json")
    while True:
        chain.append(read_fields(path, _FORMAT))
        if not (base := chain[-1].get("base", str, "")):
            break
        path = _base_path(chain, folders, provider, base)
    kernels: dict[str, tuple[Kernel, ...]] = {}
    operators: frozenset[str] = frozenset()
    max_ir_version: int | None = None
    max_opsets: Mapping[str, int] = {}
    cpu = None
    for fields in reversed(chain):
        fields.allow([*_PROVENANCE, "without"])
        kernels = _amended(kernels, fields)
        cpu = _cpu_table(folders, fields.table("cpu")) if "cpu" in fields.values else cpu
        operators |= fields.words("operators") | fields.words("operators_added")
        operators -= fields.words("operators_removed")
        max_ir_version = fields.get("max_ir_version", int, max_ir_version)
        max_opsets = fields.mapping("max_opsets", int) or max_opsets
    assert max_ir_version is not None
    without = frozenset(chain[0].items("without", str))
    ignored = tuple(message for fields in chain for message in fields.unknown())
    cpu = cpu and replace(cpu, max_ir_version=max_ir_version, max_opsets=max_opsets)
    return Table(max_ir_version, max_opsets, kernels, operators, without, ignored, cpu)


def _amended(kernels: Mapping[str, tuple[Kernel, ...]], fields: Fields) -> dict[str, tuple[Kernel, ...]]:
    listed = fields.table("kernels")
    own = {key: tuple(map(_kernel, listed.tables(key))) for key in listed.values}
    return {key: rows for key, rows in {**kernels, **own}.items() if rows}


def _cpu_table(folders: RuleFolders, fields: Fields) -> Table:
    base = load_table(folders, CPU.key, fields.choice("base", folders.releases(CPU.key)))
    return replace(base, kernels=_amended(base.kernels, fields))


def _base_path(chain: list[Fields], folders: RuleFolders, provider: str, base: str) -> Path:
    name = f"{provider}/{base}.json"
    # A user's file may amend the shipped file of the same release.
    unread = [path for path in (folders.find(name), SHIPPED / name) if all(path != f.path for f in chain)]
    if base not in folders.releases(provider) or not unread or not unread[0].exists():
        chain[-1].refuse("base", f"there are no other {provider} rules for release {base!r}")
    return unread[0]


def _kernel(fields: Fields) -> Kernel:
    versions = fields.items("versions", int, required=True)
    if len(versions) != 2 or versions[0] > versions[1]:
        fields.refuse("versions", "must be the first and the last version, as [13, 18]")
    types = fields.table("types")
    kernel = Kernel(
        *versions,
        {constraint: types.words(constraint) for constraint in types.values},
        fields.items("host_inputs", int),
        fields.items("host_outputs", int),
        fields.get("max_rank", int, 0) or None,
        fields.get("needs", str, ""),
    )
    fields.refuse_unknown()
    return kernel


class Signatures:
    """ONNX's own schemas, and those that only ONNX Runtime has."""

    def __init__(self, folders: RuleFolders) -> None:
        self._extra: dict[str, list[Signature]] = {}
        for path in dict.fromkeys((SHIPPED / "signatures.json", folders.find("signatures.json"))):
            listed = read_fields(path, _FORMAT).table("operators")
            for key in listed.values:
                self._extra[key] = [
                    Signature(row.get("since", int), row.items("inputs", str), row.items("outputs", str))
                    for row in listed.tables(key)
                ]

    def __call__(self, domain: str, op_type: str, opset: int) -> Signature | None:
        if standard := standard_signature(domain, op_type, opset):
            return standard
        known = [
            found for found in self._extra.get(operator_key(domain, op_type), ()) if found.since <= opset
        ]
        return max(known, key=lambda found: found.since, default=None)
