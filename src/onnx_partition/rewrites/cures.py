"""Proposes the rewrite that answers each fallback and hazard, from the analysis alone.

`rewrite` keeps one only if it fits the nodes and turns out to help; `tried_cures` finds that out.
"""

from collections.abc import Iterable
from dataclasses import replace

from onnx_partition.analysis.analysis import Analysis, Fallback, Hazard
from onnx_partition.model.types import UNKNOWN
from onnx_partition.model.walk import operator_key
from onnx_partition.providers.target import Target
from onnx_partition.rewrites.blame import hazard_codes
from onnx_partition.rewrites.catalogue import LOSSY, REWRITES
from onnx_partition.rewrites.families.types import PICKS, SMALL
from onnx_partition.rewrites.rule import HAZARD, TYPE_REFUSED, NodeRewrite
from onnx_partition.support.fields import nearest_of


def name_cures(analysis: Analysis, among: Iterable[str] = REWRITES) -> Analysis:
    """The analysis with `rewrite` filled in, wherever one of the rewrites named is the cure."""
    _check_named_cures(analysis.target)
    names = set(among)
    domains = {name: node.domain for node in analysis.nodes if node.domain for name in node.outputs}

    def first(cures: Iterable[str]) -> str | None:
        return next((name for name in cures if name in names), None)

    return replace(
        analysis,
        fallbacks=tuple(
            replace(each, rewrite=first(_for_fallback(analysis, each))) for each in analysis.fallbacks
        ),
        hazards=tuple(
            replace(each, rewrite=first(_for_hazard(each, domains.get(each.tensor or "", ""))))
            for each in analysis.hazards
        ),
    )


def _for_hazard(hazard: Hazard, domain: str) -> Iterable[str]:
    operator = operator_key(domain, hazard.op_type or "")
    yield from (
        name for name, each in REWRITES.items() if hazard.code in each.codes and each.is_for(operator)
    )
    if HAZARD in hazard_codes(hazard):
        yield from sorted(_equivalents(operator, HAZARD, hazard.cures), key=lambda name: name in LOSSY)


def _for_fallback(analysis: Analysis, fallback: Fallback) -> Iterable[str]:
    if fallback.harmless or not fallback.nodes:
        return
    node = analysis.nodes[fallback.nodes[0]]
    if fallback.code == "cpu-preferred":
        yield "fold-shapes"
    elif fallback.code == "version" and fallback.safe_opset:
        yield "opset"
    elif fallback.code == "control-flow" or node.op_type == "Loop":
        if node.op_type == "Loop" and node.inputs[0] in analysis.constants:
            yield "unroll-loop"
        return
    if fallback.op_type:
        yield from _equivalents(operator_key(node.domain, node.op_type), fallback.code, fallback.cures)
    if fallback.code in TYPE_REFUSED:
        elements = {analysis.types.get(name, UNKNOWN).name for name in node.inputs[:2]}
        if node.op_type == "Where" and elements == {"bool"}:
            yield "select-booleans"
        elif node.op_type == "Mod" and all("int" in element for element in elements):
            yield "mod"
        if elements & {"float16", "bfloat16"} or (elements <= set(SMALL) and node.op_type in PICKS.split()):
            yield "widen-to-float"
        elif elements & {"double", "int64"}:
            yield "narrow"


def _equivalents(operator: str, code: str, named: frozenset[str]) -> list[str]:
    """The other spellings of the operator that answer this code, first those that the rule names."""
    fitting = [
        each
        for each in REWRITES.values()
        if isinstance(each, NodeRewrite) and operator in each.operators and code in each.codes
    ]
    return [each.name for each in fitting if each.name in named] + [e.name for e in fitting if e.suggested]


def _check_named_cures(target: Target) -> None:
    """The rules are read before the rewrites are known, so a misspelled cure shows only here."""
    for provider in target.providers:
        for rule in (*provider.behaviour.refusals, *provider.behaviour.hazards):
            for name in sorted(rule.cures.difference(REWRITES)):
                rule.source.refuse("cure", f"no rewrite is called {name!r}; {nearest_of(name, REWRITES)}")
