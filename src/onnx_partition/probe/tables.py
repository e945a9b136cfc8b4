"""Turns a runtime's kernel listing into the files of a rules folder, laid out to be read and diffed."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from onnx_partition.model.walk import operator_key

FORMAT = 1
Row = dict[str, Any]
Table = dict[str, list[Row]]

_OPEN_ENDED = 2**31 - 1
_SLOTS = ("host_inputs", "host_outputs")


def release_document(key: str, listing: Mapping[str, Any], source: str) -> Row:
    """The head of a release's file; `kernels` or `operators` is for the caller to add."""
    return {
        "format": FORMAT,
        "provider": key,
        "release": ".".join(listing["runtime"].split(".")[:2]),
        "runtime": listing["runtime"],
        "source": source,
        "base": None,
        "max_ir_version": listing["max_ir_version"],
        "max_opsets": listing["max_opsets"],
    }


def kernel_table(kernels: Iterable[Row]) -> Table:
    """Each operator's kernels. Those that differ in the types of one constraint alone become one."""
    merged: Table = {}
    for kernel in sorted(kernels, key=lambda row: str(sorted(row["types"].items()))):
        first, last = kernel["versions"]
        row = {
            "versions": [first, first if last == _OPEN_ENDED else last],
            "types": {name: set(map(_type_name, types)) for name, types in sorted(kernel["types"].items())},
            **{side: kernel[side] for side in _SLOTS if kernel.get(side)},
        }
        rows = merged.setdefault(operator_key(kernel["domain"], kernel["op_type"]), [])
        if not any(_absorb(earlier, row) for earlier in rows):
            rows.append(row)
    for rows in merged.values():
        for row in rows:
            row["types"] = {name: " ".join(sorted(types)) for name, types in row["types"].items()}
        rows.sort(key=lambda row: (row["versions"], str(row)))
    return _in_order(merged)


def signature_document(schemas: Iterable[Row]) -> Row:
    """The signatures of the operators that the onnx package lacks. Of two alike, the later is kept."""
    known = {(s.domain, s.name, s.since_version) for s in onnx.defs.get_all_schemas_with_history()}
    found: dict[str, dict[int, Row]] = {}
    for schema in schemas:
        if (schema["domain"], schema["op_type"], schema["since"]) not in known:
            versions = found.setdefault(operator_key(schema["domain"], schema["op_type"]), {})
            versions[schema["since"]] = {key: schema[key] for key in ("since", "inputs", "outputs")}
    table = {operator: [row for _, row in sorted(rows.items())] for operator, rows in found.items()}
    return {"format": FORMAT, "operators": _in_order(table)}


def as_difference(document: Row, base: Row) -> Row:
    """A release stored as what differs from another. Both are given in full."""
    head = {key: value for key, value in document.items() if key not in ("kernels", "operators")}
    head["base"] = base["release"]
    if "operators" in document:
        own, other = set(document["operators"]), set(base["operators"])
        return head | {"operators_added": sorted(own - other), "operators_removed": sorted(other - own)}
    ours, theirs = document["kernels"], base["kernels"]
    changed = {name: ours.get(name, []) for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)}
    return head | {"kernels": _in_order(changed)}


def rules_text(document: Row) -> str:
    """JSON with one kernel, signature or operator name a line."""

    def block(opening: str, lines: list[str], closing: str, depth: int) -> str:
        indent = "  " * depth
        body = ",\n".join(f"{indent}  {line}" for line in lines)
        return f"{opening}\n{body}\n{indent}{closing}" if lines else opening + closing

    def spell(value: Any, depth: int) -> str:
        if isinstance(value, list):
            return block("[", [json.dumps(item) for item in value], "]", depth)
        if isinstance(value, dict) and any(isinstance(item, list | dict) for item in value.values()):
            lines = [f"{json.dumps(key)}: {spell(item, depth + 1)}" for key, item in value.items()]
            return block("{", lines, "}", depth)
        return json.dumps(value)

    return spell(document, 0) + "\n"


def _absorb(earlier: Row, row: Row) -> bool:
    ours, theirs = earlier["types"], row["types"]
    alike = ours.keys() == theirs.keys() and all(earlier.get(k) == row.get(k) for k in ("versions", *_SLOTS))
    if not alike or sum(ours[name] != theirs[name] for name in ours) > 1:
        return False
    for name in ours:
        ours[name] |= theirs[name]
    return True


def _type_name(spelling: str) -> str:
    return re.sub(r"\btensor\((\w+)\)", r"\1", spelling).replace("sparse_tensor", "sparse")


def _in_order(table: Table) -> Table:
    return dict(sorted(table.items(), key=lambda item: (":" in item[0], item[0])))
