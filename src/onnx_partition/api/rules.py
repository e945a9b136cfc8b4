"""Looks up the rules: which targets there are, and what each does with one operator."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

import onnx

from onnx_partition.errors import InputError
from onnx_partition.model.walk import operator_key
from onnx_partition.providers.folders import RuleFolders
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.rules import RuleSet
from onnx_partition.providers.target import Target, make_target
from onnx_partition.support.text import StrPath

FORMAT = 1


def chosen_targets(
    providers: str | None = None, ort: str | None = None, rules: StrPath | None = None
) -> list[Target]:
    """A target for each provider in each of its releases, newest first, or in that release alone."""
    folders = RuleFolders.with_folder(rules)
    return [
        make_target(spelling, ort=release, rules=rules)
        for spelling in (providers.split(",") if providers else [known.key for known in folders.providers()])
        for release in ([ort] if ort else reversed(folders.releases(folders.provider(spelling).key)))
    ]


def list_targets(targets: list[Target]) -> dict[str, Any]:
    rows = [
        _identity(provider)
        | {
            "devices": list(provider.behaviour.devices),
            "unverified_devices": sorted(provider.behaviour.unverified_devices),
            "operators": len(_operators(provider)),
            "max_opset": provider.max_opsets.get(""),
            "max_ir_version": provider.max_ir_version,
        }
        for provider in (target.preferred for target in targets)
    ]
    return {"format": FORMAT, "targets": rows}


def operator_support(spelling: str, targets: list[Target]) -> dict[str, Any]:
    """`spelling` is `Conv` or `com.microsoft:Attention`, in any letter case; a domain may be left out."""
    operator = _find_operator(spelling, targets)
    return {"format": FORMAT, "operator": operator, "targets": [_support(operator, t) for t in targets]}


def _support(operator: str, target: Target) -> dict[str, Any]:
    provider = target.preferred
    domain, _, op_type = operator.rpartition(":")
    name = operator if provider.has_kernels else op_type
    kernels = provider.table.kernels.get(operator, ())
    taken: list[int] = []
    missing: list[int] = []
    for opset in range(1, provider.max_opsets.get(domain, 0) + 1):
        if signature := target.signatures(domain, op_type, opset):
            has_kernel = any(kernel.first <= signature.since <= kernel.last for kernel in kernels)
            (taken if has_kernel or provider.claims_name(operator) else missing).append(opset)
    return _identity(provider) | {
        "opsets": taken,
        "missing_opsets": missing,
        "kernels": [
            {
                "versions": [kernel.first, kernel.last],
                "types": {constraint: sorted(types) for constraint, types in kernel.types.items()},
                "host_inputs": list(kernel.host_inputs),
                "host_outputs": list(kernel.host_outputs),
            }
            for kernel in kernels
        ],
        "refusals": list(_rules_naming(name, provider.behaviour.refusals)),
        "hazards": list(_rules_naming(name, provider.behaviour.hazards)),
    }


def _rules_naming(name: str, rules: RuleSet) -> Iterator[dict[str, str]]:
    for rule in rules:
        if name in rule.operators:
            reason = rule.reason.replace("{op}", name.rpartition(":")[2]).replace("{found}", "...")
            yield {"code": rule.code, "reason": reason, "help": rule.help}


def _identity(provider: Provider) -> dict[str, Any]:
    return {"provider": provider.key, "release": provider.release}


def _operators(provider: Provider) -> set[str]:
    return {*provider.table.kernels, *provider.table.operators}


def _find_operator(spelling: str, targets: list[Target]) -> str:
    known = {operator_key(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    for target in targets:
        known.update(target.preferred.table.kernels, target.cpu.table.kernels)
    # The standard domain goes first, then the shortest, which is com.microsoft.
    spellings: dict[str, str] = {}
    for operator in sorted(known, key=lambda name: (len(name), name)):
        for form in (operator, operator.replace(":", "."), operator.rpartition(":")[2]):
            spellings.setdefault(form.lower(), operator)
    wanted = spelling.strip().lower().replace("::", ":").removeprefix("ai.onnx:")
    if wanted not in spellings:
        close = get_close_matches(wanted, spellings, n=1)
        hint = f"; did you mean {spellings[close[0]]}?" if close else ""
        raise InputError(f"no rules know an operator {spelling!r}{hint}")
    return spellings[wanted]
