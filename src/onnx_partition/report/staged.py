"""A plan seen as an analysis whose partitions are its stages, so that one page can draw both."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx_partition.analysis.analysis import CPU, Analysis, Copy, Group, PlacedNode
from onnx_partition.report.explain_node import placement_reason
from onnx_partition.report.phrases import copies_cost, provider_title
from onnx_partition.report.verdict import Verdict
from onnx_partition.splitting.plan import Plan
from onnx_partition.support.wording import plural

NO_STAGE = -1
"""The partition of a node that no stage needs."""


def staged_verdict(plan: Plan) -> Verdict:
    cost = copies_cost(plan.crossings) or "no copy but feeds and fetches"
    takes = "It takes" if len(plan.stages) == 1 else "They take"
    return Verdict("plain", plural(len(plan.stages), "stage"), f"{takes} {cost}.")


def staged_analysis(plan: Plan) -> Analysis:
    nodes = [replace(node, partition=NO_STAGE, fallback=None, group=None) for node in plan.analysis.nodes]
    # Shape arithmetic may be repeated in several stages; it is drawn as coming from the first.
    for number, stage in reversed(list(enumerate(plan.stages))):
        for index in stage.nodes:
            is_left = not stage.made_on_cpu.isdisjoint(filter(None, nodes[index].outputs))
            provider = CPU if is_left else stage.provider.name
            nodes[index] = replace(nodes[index], provider=provider, partition=number)
    return replace(
        plan.analysis,
        nodes=tuple(nodes),
        copies=tuple(_located(plan, nodes)),
        partitions=tuple(Group(stage.provider.name, (), stage.nodes) for stage in plan.stages),
        fallbacks=(),
        hazards=tuple(hazard for stage in plan.stages for hazard in stage.hazards),
        groups=(),
    )


def _located(plan: Plan, nodes: Sequence[PlacedNode]) -> Iterator[Copy]:
    """The copies, each from and to a node of the right stage.

    The stages' ports say which: the whole model's analysis may know the tensor by another name.
    """
    members = {node.partition: index for index, node in enumerate(nodes) if node.partition != NO_STAGE}
    inner = {id(copy): number for number, stage in enumerate(plan.stages) for copy in stage.inner_copies}
    makers = {port.tensor: number for number, stage in enumerate(plan.stages) for port in stage.outputs}
    takers = defaultdict(list)
    for number, stage in enumerate(plan.stages):
        for port in stage.inputs:
            takers[port.tensor].append(number)
    for copy in plan.copies:
        start = inner.get(id(copy), makers.get(copy.tensor, NO_STAGE))
        ends = [start] if id(copy) in inner else takers[copy.tensor]
        if copy.direction == "to_device":
            ends = [end for end in ends if not plan.stages[end].provider.is_cpu]
        reading = [end for end in ends if set(copy.readers).issubset(plan.stages[end].nodes)]
        end = next(iter(reading or ends), NO_STAGE)
        producer = None if copy.kind == "feed" else members.get(start)
        is_read = copy.kind != "fetch" and end in members
        yield replace(copy, producer=producer, readers=(members[end],) if is_read else (), fallback=None)


def staged_reason(plan: Plan, whole: PlacedNode, staged: PlacedNode) -> tuple[str, str]:
    """Why a node is where the plan has it, and the cure if any. `whole` is that node in one session."""
    if staged.partition == NO_STAGE:
        return "No stage needs it.", ""
    if staged.provider == whole.provider:
        cause = None if whole.fallback is None else plan.analysis.fallbacks[whole.fallback]
        cure = cause.help if cause and not cause.harmless else ""
        return placement_reason(replace(whole, group=None), plan.analysis), cure
    provider = next(each for each in plan.analysis.target.providers if each.name == whole.provider)
    usual = "the CPU" if provider.is_cpu else provider_title(provider, release=False)
    if staged.provider != plan.stages[staged.partition].provider.name:
        return f"Why: ONNX Runtime leaves it on the CPU within its stage. One session runs it on {usual}.", ""
    return f"Why: the plan puts it here. One session runs it on {usual}.", ""
