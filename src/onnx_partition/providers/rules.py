"""The `[[refusals]]`, `[[hazards]]` and `[[pairings]]` of provider.toml."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from onnx_partition.errors import InputError
from onnx_partition.pipeline.providers import PROVIDERS
from onnx_partition.providers.conditions import Condition, compile_condition
from onnx_partition.providers.facts import Facts
from onnx_partition.providers.folders import RuleFolders, release_number
from onnx_partition.support.fields import Fields

_REFUSAL_CODES = ("attribute", "type", "adapter", "dimension", "no-kernel", "control-flow", "high-rank")
_NEEDS = dict.fromkeys(["large-integer", "large-value", "value", "size", "fed-default"], "warning") | {
    "empty-tensor": "note"
}
"""What a run must meet for a hazard to strike, and the severity that this gives it."""


@dataclass(frozen=True, slots=True)
class Rule:
    code: str
    operators: frozenset[str]
    """Empty for every operator."""
    exceptions: frozenset[str]
    when: Condition
    reason: str
    help: str
    cures: frozenset[str] = field(compare=False)
    """The rewrites to propose first."""
    source: Fields = field(compare=False, repr=False)
    severity: str = "error"
    at: str = "load"
    message: str = ""
    once: bool = False
    needs: str = ""
    unconfirmed: bool = False


class RuleSet:
    def __init__(self, rules: list[Rule], cures_of: Callable[[str], frozenset[str]] | None = None) -> None:
        """`cures_of` finds the cures from a reason, for rules that cannot name them."""
        self._rules, self._cures_of = rules, cures_of
        self._by_operator: dict[str, list[Rule]] = {}

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)

    def matches(self, operator: str, facts: Facts) -> Iterator[tuple[Rule, str]]:
        """The rules that hold, each with its reason. `{found}` there stands for the condition's value."""
        if operator not in self._by_operator:
            self._by_operator[operator] = [
                rule
                for rule in self._rules
                if operator not in rule.exceptions and (operator in rule.operators or not rule.operators)
            ]
        for rule in self._by_operator[operator]:
            if found := rule.when(facts):
                reason = rule.reason.replace("{found}", _spelled(found)).replace("{op}", facts.op)
                if self._cures_of and not rule.cures:
                    rule = replace(rule, cures=self._cures_of(reason))
                yield rule, reason


@dataclass(frozen=True, slots=True)
class Pairing:
    """Providers that this one cannot share a session with. `{other}` in the texts stands for such a one."""

    others: frozenset[str]
    severity: str
    at: str
    reason: str
    message: str
    help: str
    devices: frozenset[str]
    """This provider's that it holds for; empty for all."""


def for_release(fields: Fields, key: str, release: str) -> Iterator[Fields]:
    """The entries whose `releases`, written `1.20-1.22`, `-1.22` or `1.23-`, include this one."""
    for entry in fields.tables(key):
        first, dash, last = entry.get("releases", str, "-").partition("-")
        try:
            bounds = release_number(first or "0.0"), release_number((last if dash else first) or "9999.0")
        except InputError as error:
            entry.refuse("releases", str(error))
        if bounds[0] <= release_number(release) <= bounds[1]:
            yield entry
        else:
            entry.allow(entry.values)


def read_refusal(entry: Fields) -> Rule:
    return _rule(entry, entry.choice("code", _REFUSAL_CODES, "attribute"))


def read_hazards(fields: Fields, release: str) -> list[Rule]:
    """Its own, and then those that it has in common with a shipped provider."""
    own = list(map(_hazard, for_release(fields, "hazards", release)))
    shared = list(for_release(fields, "shared_hazards", release))
    keys = {entry.choice("with", PROVIDERS) for entry in shared}
    files = {key: RuleFolders().provider_file(key) for key in keys}
    return own + [rule for entry in shared for rule in _shared(entry, files[entry.get("with", str)], release)]


def _shared(entry: Fields, other: Fields, release: str) -> Iterator[Rule]:
    """A name is a hazard's code, or `code:Operator` for those of that code that list the operator."""
    names, devices, unused = entry.words("hazards"), entry.words("devices"), set(entry.words("hazards"))
    for stored in for_release(other, "hazards", release):
        code = stored.get("code", str)
        if named := names & {code, *(f"{code}:{operator}" for operator in stored.words("operators"))}:
            unused -= named
            rule = _hazard(stored)
            yield replace(rule, when=partial(_holds_on, devices, rule.when)) if devices else rule
    if unused:
        entry.refuse(
            "hazards", f"{other.path.parent.name} has no hazard {min(unused)!r} in release {release}"
        )


def _holds_on(devices: frozenset[str], when: Condition, facts: Facts) -> Any:
    return facts.device in devices and when(facts)


def _hazard(entry: Fields) -> Rule:
    needs = entry.choice("needs", _NEEDS, "")
    return _rule(
        entry,
        entry.get("code", str),
        severity=entry.choice("severity", ("error", "warning", "note"), _NEEDS.get(needs, "error")),
        at=entry.choice("at", ("load", "run", "kernel", "result", "speed"), "load"),
        message=entry.get("message", str, ""),
        once=entry.get("once", bool, False),
        needs=needs,
        unconfirmed=entry.get("unconfirmed", bool, False),
    )


def read_pairing(entry: Fields) -> Pairing:
    return Pairing(
        entry.words("with"),
        entry.choice("severity", ("error", "warning"), "error"),
        entry.choice("at", ("load", "run"), "load"),
        entry.get("reason", str),
        entry.get("message", str, ""),
        entry.get("help", str, "give each provider a session of its own with `partition split`"),
        entry.words("devices"),
    )


def read_condition(entry: Fields) -> Condition:
    try:
        return compile_condition(entry.get("when", str, "True"))
    except ValueError as error:
        entry.refuse("when", str(error))


def _rule(entry: Fields, code: str, **hazard: Any) -> Rule:
    when = read_condition(entry)
    operators, exceptions, cures = entry.words("operators"), entry.words("except"), entry.words("cure")
    reason, advice = entry.get("reason", str), entry.get("help", str)
    entry.refuse_unknown()
    return Rule(code, operators, exceptions, when, reason, advice, cures, entry, **hazard)


def _spelled(found: Any) -> str:
    if isinstance(found, list | tuple | set):
        return " or ".join(sorted(set(map(str, found))))
    return str(found)
