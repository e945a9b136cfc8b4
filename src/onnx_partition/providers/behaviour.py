"""The written half of the rules, provider.toml: what a provider refuses, and what it fails on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onnx_partition.errors import InputError
from onnx_partition.providers.cluster_rules import ClusterRules, load_cluster_rules
from onnx_partition.providers.conditions import Condition, compile_condition
from onnx_partition.providers.facts import Facts
from onnx_partition.providers.fields import Fields
from onnx_partition.providers.folders import release_number

_REFUSAL_CODES = ("attribute", "type", "adapter", "dimension", "no-kernel")
_RULE_KEYS = ("code", "operators", "except", "releases", "when", "reason", "help")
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
    severity: str = "error"
    at: str = "load"
    message: str = ""
    once: bool = False
    needs: str = ""
    unconfirmed: bool = False


class RuleSet:
    def __init__(self, rules: list[Rule]) -> None:
        self._rules = rules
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
                yield rule, rule.reason.replace("{found}", _spelled(found)).replace("{op}", facts.op)


@dataclass(frozen=True, slots=True)
class Behaviour:
    devices: tuple[str, ...]
    """The default first."""
    unverified_devices: frozenset[str]
    capabilities: frozenset[str]
    compiles: bool
    graph_capture: bool
    tentative: str
    """Which nodes take part in the choice of CPU-preferred ones: all with a `kernel`, or the `accepted`."""
    refusals: RuleSet
    hazards: RuleSet
    clusters: ClusterRules
    details: Fields
    """The whole file, for the tables that one placement step alone reads."""


def load_behaviour(fields: Fields, release: str) -> Behaviour:
    return Behaviour(
        devices=fields.items("devices", str) or ("gpu",),
        unverified_devices=fields.words("unverified_devices"),
        capabilities=fields.words("capabilities"),
        compiles=fields.get("compiles", bool, False),
        graph_capture=fields.get("graph_capture", bool, False),
        tentative=fields.choice("tentative", ("kernel", "accepted"), "accepted"),
        refusals=RuleSet([_refusal(rule) for rule in for_release(fields, "refusals", release)]),
        hazards=RuleSet([_hazard(rule) for rule in for_release(fields, "hazards", release)]),
        clusters=load_cluster_rules(
            for_release(fields, "clusters", release), for_release(fields, "cluster_faults", release)
        ),
        details=fields,
    )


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


def _refusal(fields: Fields) -> Rule:
    fields.allow_only(*_RULE_KEYS)
    return _rule(fields, fields.choice("code", _REFUSAL_CODES, "attribute"))


def _hazard(fields: Fields) -> Rule:
    fields.allow_only(*_RULE_KEYS, "severity", "at", "message", "once", "needs", "unconfirmed")
    message = fields.get("message", str, "")
    at = fields.choice("at", ("load", "run", "kernel", "result", "speed"), "load")
    needs = fields.choice("needs", _NEEDS) if "needs" in fields.values else ""
    return _rule(
        fields,
        fields.get("code", str),
        severity=fields.choice("severity", ("error", "warning", "note"), _NEEDS.get(needs, "error")),
        # Rules written before `at = "result"` mark a wrong result by its message.
        at="result" if at == "run" and message.startswith("nothing") else at,
        message=message,
        once=fields.get("once", bool, False),
        needs=needs,
        unconfirmed=fields.get("unconfirmed", bool, False),
    )


def _rule(fields: Fields, code: str, **hazard: Any) -> Rule:
    try:
        when = compile_condition(fields.get("when", str, "True"))
    except ValueError as error:
        fields.refuse("when", str(error))
    return Rule(
        code,
        fields.words("operators"),
        fields.words("except"),
        when,
        fields.get("reason", str),
        fields.get("help", str),
        **hazard,
    )


def _spelled(found: Any) -> str:
    if isinstance(found, list | tuple | set):
        return " or ".join(sorted(set(map(str, found))))
    return str(found)
