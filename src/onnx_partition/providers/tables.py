"""The generated half of the rules: one release's kernels or operator names, and ONNX Runtime's schemas."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx_partition.model.schemas import Signature, standard_signature
from onnx_partition.model.walk import operator_key
from onnx_partition.providers.fields import Fields
from onnx_partition.providers.folders import SHIPPED, RuleFolders, read_fields


@dataclass(frozen=True, slots=True)
class Kernel:
    first: int
    last: int
    types: Mapping[str, frozenset[str]]
    host_inputs: tuple[int, ...]
    host_outputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Table:
    max_ir_version: int
    max_opsets: Mapping[str, int]
    kernels: Mapping[str, tuple[Kernel, ...]]
    operators: frozenset[str]
    """For a provider that compiles clusters, and has names in place of kernels."""
    without: frozenset[str]
    """What the adapter lacked on which the table was measured."""


def load_table(folders: RuleFolders, provider: str, release: str) -> Table:
    """A release's file holds what differs from its `base`."""
    chain: list[Fields] = []
    path = folders.find(f"{provider}/{release}.json")
    while True:
        chain.append(read_fields(path))
        if not (base := chain[-1].get("base", str, "")):
            break
        path = _base_path(chain, folders, provider, base)
    kernels: dict[str, tuple[Kernel, ...]] = {}
    operators: frozenset[str] = frozenset()
    max_ir_version: int | None = None
    max_opsets: Mapping[str, int] = {}
    for fields in reversed(chain):
        listed = fields.table("kernels")
        kernels |= {key: tuple(map(_kernel, listed.tables(key))) for key in listed.values}
        operators |= fields.words("operators") | fields.words("operators_added")
        operators -= fields.words("operators_removed")
        max_ir_version = fields.get("max_ir_version", int, max_ir_version)
        max_opsets = fields.mapping("max_opsets", int) or max_opsets
    assert max_ir_version is not None
    kernels = {key: rows for key, rows in kernels.items() if rows}
    return Table(max_ir_version, max_opsets, kernels, operators, frozenset(chain[0].items("without", str)))


def _base_path(chain: list[Fields], folders: RuleFolders, provider: str, base: str) -> Path:
    name = f"{provider}/{base}.json"
    # A user's file may amend the shipped file of the same release.
    unread = [path for path in (folders.find(name), SHIPPED / name) if all(path != f.path for f in chain)]
    if base not in folders.releases(provider) or not unread or not unread[0].exists():
        chain[-1].refuse("base", f"there are no other {provider} rules for release {base!r}")
    return unread[0]


def _kernel(fields: Fields) -> Kernel:
    fields.allow_only("versions", "types", "host_inputs", "host_outputs")
    versions = fields.items("versions", int)
    if len(versions) != 2 or versions[0] > versions[1]:
        fields.refuse("versions", "must be the first and the last version, as [13, 18]")
    types = fields.table("types")
    return Kernel(
        *versions,
        {constraint: types.words(constraint) for constraint in types.values},
        fields.items("host_inputs", int),
        fields.items("host_outputs", int),
    )


class Signatures:
    """ONNX's own schemas, and those that only ONNX Runtime has."""

    def __init__(self, folders: RuleFolders) -> None:
        self._extra: dict[str, list[Signature]] = {}
        for path in dict.fromkeys((SHIPPED / "signatures.json", folders.find("signatures.json"))):
            listed = read_fields(path).table("operators")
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
