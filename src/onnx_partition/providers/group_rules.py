"""The tables of provider.toml that only a provider which claims supported groups has."""

from dataclasses import dataclass

from onnx_partition.providers.conditions import Condition
from onnx_partition.providers.rules import for_release, read_condition
from onnx_partition.support.fields import Fields


@dataclass(frozen=True, slots=True)
class Pattern:
    """A chain of nodes that the provider takes together, though it may refuse each alone."""

    operators: frozenset[str]
    """Those of the node that `when` speaks of."""
    before: tuple[str, ...]
    """The operators that lead to it, in running order."""
    after: tuple[str, ...]
    """Those that follow it. Each is the only reader of the one before."""
    when: Condition


@dataclass(frozen=True, slots=True)
class GroupRules:
    not_alone: frozenset[str]
    """A group of one such node is dropped."""
    same_scale: frozenset[str]
    """They form a quantised unit only if both its ends have one scale."""
    first_input: frozenset[str]
    """They form one even if only their first input is quantised."""
    refused_units: frozenset[str]
    """They form one too, though the provider has no kernel for it."""
    when: Condition
    """What else a node must meet to form one."""
    overlooks_outer_values: bool
    """It does not wait for what a nested graph reads from outside."""
    patterns: tuple[Pattern, ...]


def read_group_rules(fields: Fields, release: str) -> GroupRules:
    table = fields.table("groups")
    return GroupRules(
        not_alone=table.words("not_alone"),
        same_scale=table.words("same_scale"),
        first_input=table.words("first_input"),
        refused_units=table.words("refused_units"),
        when=read_condition(table),
        overlooks_outer_values=table.get("overlooks_outer_values", bool, False),
        patterns=tuple(map(_pattern, for_release(fields, "patterns", release))),
    )


def _pattern(entry: Fields) -> Pattern:
    before, after = (tuple(entry.get(key, str, "").split()) for key in ("before", "after"))
    return Pattern(entry.words("operators"), before, after, read_condition(entry))
