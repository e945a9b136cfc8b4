"""An analysis as the data that the HTML page draws: a box for each partition, an arrow for each flow."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnx_partition.analysis.analysis import CPU, Analysis, Copy, GraphPath, Group, PlacedNode
from onnx_partition.providers.provider import Provider
from onnx_partition.report.explain_node import placement_reason
from onnx_partition.report.findings import Finding, findings, harmless_finding
from onnx_partition.report.phrases import KINDS, direction, total_size, type_text
from onnx_partition.report.tables import size_cell
from onnx_partition.report.verdict import Verdict
from onnx_partition.support.wording import format_share, plural, printable

_MOST_OPERATORS = 8
Picture = dict[str, Any]
Link = tuple[int, int]
"""From one box to another. Box 0 is the inputs, box n + 1 is partition n, and the last is the outputs."""


@dataclass(frozen=True)
class Panel:
    """An analysis, with what the page says above its picture."""

    analysis: Analysis
    title: str
    verdict: Verdict | None = None
    """None where the report beside it opens with the same."""
    caveats: Sequence[tuple[str, str]] = ()
    """Each is a label and its text."""
    files: Sequence[str] = ()
    """If the partitions are stages, their files."""
    reasons: Sequence[tuple[str, str]] = ()
    """For each node, why it is there and its cure, if the analysis does not say."""

    @cached_property
    def causes(self) -> list[Finding]:
        harmless = harmless_finding(self.analysis)
        return [*findings(self.analysis), *([harmless] if harmless else [])]


def picture(panel: Panel) -> Picture:
    analysis, part = panel.analysis, "stage" if panel.files else "partition"
    holders = _holders(analysis)
    links = [_link(analysis, copy, holders) for copy in analysis.copies]
    carried: dict[Link, list[int]] = defaultdict(list)
    for index, link in enumerate(links):
        carried[link].append(index)
    total, found = analysis.flops(), panel.causes
    failing = {node for cause in found if cause.severity == "error" for node in cause.nodes}
    wrong = {analysis.producers.get(each.tensor or "") for each in analysis.errors if each.wrong_result}
    boxes = [
        _box(analysis, group, number, total, carried.get((number + 1, number + 1), []))
        | {"fault": _fault(group, failing, wrong), "file": panel.files[number] if panel.files else ""}
        for number, group in enumerate(analysis.partitions)
    ]
    reasons = panel.reasons or [(placement_reason(node, analysis), "") for node in analysis.nodes]
    numbers = {reason: number for number, reason in enumerate(dict.fromkeys(reasons))}
    ranks = {provider.name: rank for rank, provider in enumerate(analysis.target.providers)}
    return {
        "title": panel.title,
        "part": part,
        "figures": _figures(analysis, part),
        "providers": [_provider(provider, rank) for rank, provider in enumerate(analysis.target.providers)],
        "boxes": [
            {"title": "Inputs", "kind": "end", "nodes": []},
            *boxes,
            {"title": "Outputs", "kind": "end", "nodes": []},
        ],
        "arrows": _arrows(analysis, carried, holders),
        "causes": [
            {"severity": cause.severity, "code": cause.code, "nodes": cause.nodes, "copies": cause.copies}
            for cause in found
        ],
        "reasons": [list(map(printable, reason)) for reason in numbers],
        "nodes": [
            _node(node) | {"provider": ranks[node.provider], "reason": numbers[reason]}
            for node, reason in zip(analysis.nodes, reasons, strict=True)
        ],
        "copies": [_copy(analysis, copy, link) for copy, link in zip(analysis.copies, links, strict=True)],
    }


def _provider(provider: Provider, rank: int) -> Picture:
    return {
        "title": provider.title,
        "kind": "cpu" if provider.name == CPU else f"device{min(rank, 2)}",
        "names": [provider.name, provider.title, provider.key, provider.label],
    }


def _node(node: PlacedNode) -> Picture:
    """Its provider may not be its box's: harmless shape arithmetic is in the partition that it serves."""
    merged = dict.fromkeys(origin.name for origin in node.origins if origin.name not in ("", node.name))
    return {
        "name": printable(node.name),
        "operator": printable(node.op_type),
        "box": node.partition + 1,
        "outputs": [printable(name) for name in (*node.outputs, *node.former_outputs) if name],
        "origins": list(map(printable, merged)),
    }


def _fault(group: Group, failing: set[int], wrong: set[int | None]) -> str:
    if faulty := failing.intersection(group.nodes):
        return "wrong results here" if faulty <= wrong else "fails here"
    return ""


def _figures(analysis: Analysis, part: str) -> list[tuple[str, str]]:
    crossings, preferred = analysis.crossings, analysis.target.preferred
    size = size_cell(crossings) if crossings else "0 B"
    return [
        (f"{len(crossings):,}", "copy" if len(crossings) == 1 else "copies"),
        *([(size, "copied")] if size != "unknown" else []),
        (f"{len(analysis.partitions):,}", part if len(analysis.partitions) == 1 else f"{part}s"),
        (
            format_share(analysis.flops(preferred.name), analysis.flops()),
            f"of arithmetic on {preferred.title}",
        ),
    ]


def _box(analysis: Analysis, group: Group, number: int, total_flops: float, inside: list[int]) -> Picture:
    providers = analysis.target.providers
    rank, provider = next((i, p) for i, p in enumerate(providers) if p.name == group.provider)
    nodes = [analysis.nodes[index] for index in group.nodes]
    flops = sum(node.flops for node in nodes)
    work: Counter[str] = Counter()
    for node in nodes:
        work[node.op_type] += round(node.flops)
    counts = Counter(node.op_type for node in nodes)
    heaviest = [
        f"{counts[op]:,} {op}" if counts[op] > 1 else op for op, _ in work.most_common(_MOST_OPERATORS)
    ]
    left = sum(node.provider != group.provider for node in nodes)
    share = [f"{format_share(flops, total_flops)} of arithmetic"] if flops >= total_flops / 100 > 0 else []
    return {
        "title": provider.title,
        "number": number,
        "kind": _provider(provider, rank)["kind"],
        "size": ", ".join([plural(len(nodes), "node"), *share]),
        "operators": [printable(words) for words in heaviest],
        "graph": printable(" > ".join(group.graph)),
        "inside": f"{plural(len(inside), 'copy')} inside" if inside else "",
        "left": f"{left:,} of them on the CPU" if left else "",
        "nodes": list(group.nodes),
    }


def _holders(analysis: Analysis) -> dict[GraphPath, int]:
    """For each nested graph, the box of the node that holds it. Its nodes follow that node."""
    holders: dict[GraphPath, int] = {}
    latest: dict[int, int] = {}  # By depth.
    for node in analysis.nodes:
        latest[len(node.graph)] = node.partition + 1
        if node.graph:
            holders[node.graph] = latest[len(node.graph) - 1]
    return holders


def _link(analysis: Analysis, copy: Copy, holders: Mapping[GraphPath, int]) -> Link:
    """A tensor is copied once, so it is drawn once: into the first partition that reads it."""
    readers = [analysis.nodes[index].partition + 1 for index in copy.readers]
    end = min(readers, default=len(analysis.partitions) + 1)
    if copy.producer is not None:
        return analysis.nodes[copy.producer].partition + 1, end
    # A nested graph gets its inputs from the node that holds it.
    return (holders.get(copy.graph, end) if copy.graph else 0), end


def _arrows(
    analysis: Analysis, carried: dict[Link, list[int]], holders: Mapping[GraphPath, int]
) -> list[Picture]:
    flows = _essential_flows(_flows(analysis, holders), set(carried))
    return [
        *(_copy_arrow(analysis, link, indices) for link, indices in carried.items() if link[0] != link[1]),
        *({"link": link, "kind": "flow", "copies": []} for link in flows),
    ]


def _copy_arrow(analysis: Analysis, link: Link, indices: list[int]) -> Picture:
    copies = [analysis.copies[index] for index in indices]
    kinds = {copy.kind for copy in copies}
    nouns = KINDS[copies[0].kind] if kinds in ({"feed"}, {"fetch"}) else ("copy", "copies")
    label, size = plural(len(copies), *nouns), size_cell(copies)
    if size != "unknown":
        label = size if label == "1 copy" else f"{label}, {size}"
    if any(copy.per_iteration for copy in copies):
        label += " per iteration"
    return {
        "link": link,
        "kind": "edge" if kinds <= {"feed", "fetch"} else "copy",
        "label": label,
        "weight": sum(copy.nominal_bytes for copy in copies),
        "copies": indices,
    }


def _flows(analysis: Analysis, holders: Mapping[GraphPath, int]) -> set[Link]:
    """Which partitions read from which, whether or not that takes a copy."""
    nodes = analysis.nodes
    flows: set[Link] = set()
    has_source = set()
    for producer, reader, _ in analysis.edges:
        if producer is not None and nodes[producer].graph == nodes[reader].graph:
            flows.add((nodes[producer].partition + 1, nodes[reader].partition + 1))
            has_source.add(reader)
    for index, node in enumerate(nodes):
        if node.graph and index not in has_source:
            flows.add((holders[node.graph], node.partition + 1))
    flows = {(start, end) for start, end in flows if start != end and start and end}
    last = len(analysis.partitions) + 1
    outer = {number + 1 for number, group in enumerate(analysis.partitions) if not group.graph}
    fed, read = {end for _, end in flows}, {start for start, end in flows if end in outer}
    return flows | {(0, box) for box in outer - fed} | {(box, last) for box in outer - read}


def _essential_flows(flows: set[Link], drawn: set[Link]) -> list[Link]:
    """Leaves out each flow that a longer path already implies: skip connections would bury the copies."""
    sources: dict[int, list[int]] = defaultdict(list)
    for start, end in flows | drawn:
        sources[end].append(start)
    ancestors: dict[int, int] = defaultdict(int)  # A bit for each box.
    kept = []
    for end in sorted(sources):
        for start in sorted(sources[end], reverse=True):
            if (start, end) not in drawn and not ancestors[end] >> start & 1:
                kept.append((start, end))
            ancestors[end] |= ancestors[start] | 1 << start
    return kept


def _copy(analysis: Analysis, copy: Copy, link: Link) -> Picture:
    size = total_size([copy]) + (" per iteration" if copy.per_iteration else "")
    return {
        "tensor": printable(copy.tensor),
        "about": printable(f"{type_text(copy.type)}, {KINDS[copy.kind][0]} {direction(analysis, copy)}"),
        "size": size,
        "link": link,
    }
