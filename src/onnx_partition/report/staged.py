"""A plan seen as an analysis whose partitions are its stages, so that one page can draw both."""

from dataclasses import replace

from onnx_partition.analysis.analysis import Analysis, Copy, Group
from onnx_partition.report.phrases import copies_cost
from onnx_partition.report.verdict import Verdict
from onnx_partition.splitting.plan import Plan
from onnx_partition.support.wording import plural


def staged_verdict(plan: Plan) -> Verdict:
    cost = copies_cost(plan.crossings) or "no copy but feeds and fetches"
    return Verdict("note", plural(len(plan.stages), "stage"), f"They take {cost}. {plan.advice.text}")


def staged_analysis(plan: Plan) -> Analysis:
    nodes = list(plan.analysis.nodes)
    # Shape arithmetic may be repeated in several stages; it is drawn as coming from the first.
    for number, stage in reversed(list(enumerate(plan.stages))):
        for index in stage.nodes:
            nodes[index] = replace(
                nodes[index], provider=stage.provider.name, partition=number, fallback=None, group=None
            )
    staged = {index for stage in plan.stages for index in stage.nodes}
    nodes = [node if index in staged else replace(node, partition=0) for index, node in enumerate(nodes)]
    last_readers = {
        tensor: reader for _, reader, tensor in plan.analysis.edges if tensor in nodes[reader].inputs
    }
    homes = {id(copy): stage.nodes[:1] for stage in plan.stages for copy in stage.inner_copies}

    def located(copy: Copy) -> Copy:
        if home := homes.get(id(copy)):
            return replace(copy, producer=home[0], readers=home, fallback=None)
        if not copy.readers and copy.kind != "fetch" and copy.tensor in last_readers:
            return replace(copy, readers=(last_readers[copy.tensor],), fallback=None)
        return replace(copy, fallback=None)

    return replace(
        plan.analysis,
        nodes=tuple(nodes),
        copies=tuple(map(located, plan.copies)),
        partitions=tuple(Group(stage.provider.name, (), stage.nodes) for stage in plan.stages),
        fallbacks=(),
        hazards=(),
        groups=(),
    )
