"""What a provider accepts and then fails on or gets wrong, and what slows it down unseen."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from onnx_partition.analysis.analysis import Hazard
from onnx_partition.analysis.capture import capture_blockers
from onnx_partition.analysis.causes import FIX_SIZES
from onnx_partition.model.typed_graph import Node
from onnx_partition.providers.facts import Facts
from onnx_partition.providers.lineage import ALWAYS_EMPTY, NOTHING_SELECTED, Lineage
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.rules import Rule
from onnx_partition.simulator.copies import TensorCopy
from onnx_partition.simulator.partitioners.cluster_faults import cluster_faults
from onnx_partition.simulator.partitioners.cluster_shapes import insights
from onnx_partition.simulator.passes.graph_fusion import fuses, has_static_shapes, is_fixed
from onnx_partition.simulator.passes.range_fusion import unloadable_slices
from onnx_partition.simulator.state import Placement


def placement_hazards(
    placement: Placement, copies: list[TensorCopy], names: Mapping[str, str], lineage: Lineage
) -> Iterator[Hazard]:
    yield from _orphans(placement, names)
    yield from _fused_ranges(placement, names)
    yield from _by_rule(placement, names, lineage)
    for provider in placement.target.providers:
        yield from _pairings(placement, provider)
        for code, culprit, tensor in cluster_faults(placement, provider):
            fault = provider.behaviour.clusters.faults[code]
            refusal = placement.refusals.get(culprit) if culprit else None
            words = {"{tensor}": tensor} | (
                {"{reason}": refusal.reason, "{help}": refusal.help} if refusal else {}
            )
            texts = list(fault.texts)
            for blank, word in words.items():
                texts = [text.replace(blank, word) for text in texts]
            reason, cure, message = texts
            place = place_of(culprit, names) if culprit else {"tensor": tensor}
            yield Hazard(code, "error", "load", provider.name, reason, cure, message=message, **place)
        nodes = [node for node in placement.graph.all_nodes() if placement.providers[node] is provider]
        if not nodes:
            continue
        yield from _dynamic_shapes(placement, provider, nodes)
        if provider.behaviour.graph_capture:
            for blockers, reason, cure in capture_blockers(placement, provider, copies):
                place = place_of(blockers[0], names) | {"tensors": _first_outputs(blockers)}
                yield Hazard("graph-capture", "note", "speed", provider.name, reason, cure, **place)


def place_of(node: Node | None, names: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a Hazard that say where it is. `names` has the nodes' names in the file."""
    if node is None:
        return {}
    tensor = next(filter(None, node.outputs), None)
    return {"node": names.get(node.name, node.name), "op_type": node.op_type, "tensor": tensor}


def _first_outputs(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(next(filter(None, node.outputs), "") for node in nodes)


def _orphans(placement: Placement, names: Mapping[str, str]) -> Iterator[Hazard]:
    for node in placement.orphans:
        refusal = placement.target.cpu.refusal(node)
        yield Hazard(
            "no-provider", "error", "load", placement.target.cpu.name,
            f"no provider in the list can run it: {refusal.reason if refusal else 'it has no kernel'}",
            refusal.help if refusal else "give it another type",
            message=f"Could not find an implementation for {node.op_type}({node.version}) node",
            **place_of(node, names),
        )  # fmt: skip


def _fused_ranges(placement: Placement, names: Mapping[str, str]) -> Iterator[Hazard]:
    for node, unsqueeze, refusal in unloadable_slices(placement):
        provider = placement.providers[unsqueeze]
        place = place_of(node, names)
        place["op_type"] = "Gather"
        yield Hazard(
            "fused-range", "error", "load", provider.name,
            f"it is fused with its Range into a Slice, with an Unsqueeze that {provider.title} lacks",
            f"write the Slice in the model, or {refusal.help}",
            message=f"Failed to find kernel for Unsqueeze({unsqueeze.version})",
            **place,
        )  # fmt: skip


def _by_rule(placement: Placement, names: Mapping[str, str], lineage: Lineage) -> Iterator[Hazard]:
    groups = {node: members for c in placement.groups for members in [set(c.nodes)] for node in members}
    insight = insights(placement)
    fusable: defaultdict[Provider, set[Node]] = defaultdict(set)
    for node, provider in placement.providers.items() if placement.target.fuses_late else ():
        fusable[provider].add(node)
    told: set[Rule] = set()
    for node in placement.graph.all_nodes():
        provider = placement.providers[node]
        facts = provider.facts(node, groups.get(node, ()), insight.get(node), fusable[provider], lineage)
        matches = _matches(provider, node, facts, lineage)
        found = ((_weighed(rule, reason), reason) for rule, reason in matches if _can_strike(rule, node))
        for rule, reason in _worth_telling(found, told):
            told.add(rule)
            severity, when = cast(Any, (rule.severity, "run" if rule.at == "result" else rule.at))
            if when == "kernel":
                when = "load" if is_fixed(provider, node, results=False) else "run"
            yield Hazard(
                rule.code, severity, when, provider.name, reason, rule.help, message=rule.message,
                wrong_result=rule.at == "result", needs=rule.needs, unconfirmed=rule.unconfirmed,
                cures=rule.cures, **place_of(node, names),
            )  # fmt: skip


def _matches(provider: Provider, node: Node, facts: Facts, lineage: Lineage) -> Iterable[tuple[Rule, str]]:
    """A kernel meets the real sizes, also those that ONNX Runtime cannot infer at load."""
    rules, key = provider.behaviour.hazards, provider.rule_key(node)
    types = {name: node.graph.type(name) for name in (*node.inputs, *node.outputs) if name}
    if all(lineage.completed(name, seen) == seen for name, seen in types.items()):
        return rules.matches(key, facts)
    at_load = [match for match in rules.matches(key, facts) if match[0].at == "load"]
    later = rules.matches(key, replace(facts, in_a_run=True))
    return at_load + [match for match in later if match[0].at != "load"]


def _can_strike(rule: Rule, node: Node) -> bool:
    """Results with no elements cannot be wrong, unless that is the fault."""
    if rule.at != "result" or rule.needs == "empty-tensor":
        return True
    return any(node.graph.type(name).elements != 0 for name in node.outputs if name)


def _weighed(rule: Rule, reason: str) -> Rule:
    """An empty tensor is certain where its size is fixed, and likely where data selects its rows."""
    if rule.needs == "empty-tensor" and ALWAYS_EMPTY in reason:
        return replace(rule, severity="error", needs="", once=False)
    if rule.needs == "empty-tensor" and NOTHING_SELECTED in reason:
        return replace(rule, severity="warning", once=False)
    return rule


def _worth_telling(found: Iterable[tuple[Rule, str]], told: set[Rule]) -> list[tuple[Rule, str]]:
    """For one node: its first failure, else its first wrong result, else a warning for each need."""
    kept: dict[str, tuple[Rule, str]] = {}
    wrong = []
    for rule, reason in found:
        if rule.once and rule in told:
            continue
        if rule.severity != "error":
            kept.setdefault(rule.needs, (rule, reason))
        elif rule.at == "result":
            wrong.append((rule, reason))
        else:
            return [(rule, reason)]
    return wrong[:1] or list(kept.values())


def _pairings(placement: Placement, provider: Provider) -> Iterator[Hazard]:
    """Two providers that cannot share a session."""
    for rule in provider.behaviour.pairings:
        for other in placement.target.providers:
            if other.key in rule.others and (not rule.devices or provider.device in rule.devices):
                yield Hazard(
                    "two-providers",
                    cast(Any, rule.severity),
                    cast(Any, rule.at),
                    provider.name,
                    rule.reason.replace("{other}", other.title),
                    rule.help,
                    message=rule.message.replace("{other}", other.name),
                )


def _dynamic_shapes(placement: Placement, provider: Provider, nodes: list[Node]) -> Iterator[Hazard]:
    graph = placement.graph
    if any(rule.code == "dynamic-shape" for rule in provider.behaviour.hazards):  # Its rules name the nodes.
        return
    tensors = _first_outputs(node for node in nodes if not has_static_shapes(node))
    dynamic = len(tensors)
    free = any(graph.type(name).elements is None and graph.type(name).is_tensor for name in graph.inputs)
    cure = f"{FIX_SIZES} or `--shape`"
    if not free:
        cure = "the sizes depend on data, so run those nodes on the CPU with `partition split --pin`"
    share = "every node has dynamic ones"
    if dynamic < len(nodes):
        share = f"{dynamic:,} of {len(nodes):,} nodes {'has' if dynamic == 1 else 'have'} dynamic ones"
    if dynamic and provider.needs_fixed_sizes:
        reason = f"the {provider.device.upper()} compiles only static shapes, and {share}"
        yield Hazard("dynamic-shape", "warning", "load", provider.name, reason, cure, tensors=tensors)
    elif dynamic and free and fuses(provider):
        reason = f"{provider.title} fuses only static shapes, and {share}; such nodes are launched one by one"
        yield Hazard("unfused", "warning", "speed", provider.name, reason, cure, tensors=tensors)
