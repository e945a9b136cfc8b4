"""An analysis as the data that the HTML page draws: a box for each partition, an arrow for each flow."""

from collections import Counter, defaultdict
from typing import Any

from onnx_partition.analysis.analysis import CPU, Analysis, Copy, Group
from onnx_partition.report.findings import Finding, findings, harmless_finding
from onnx_partition.report.phrases import KINDS, direction, type_text
from onnx_partition.report.tables import size_cell
from onnx_partition.report.verdict import Verdict
from onnx_partition.support.wording import format_bytes, format_share, plural, printable

_MOST_OPERATORS = 8
Picture = dict[str, Any]
Link = tuple[int, int]
"""From one box to another. Box 0 is the inputs, box n + 1 is partition n, and the last is the outputs."""


def picture(analysis: Analysis, title: str, answer: Verdict, part: str = "partition") -> Picture:
    """`part` is what a partition is called here."""
    harmless = harmless_finding(analysis)
    links = [_link(analysis, copy) for copy in analysis.copies]
    carried: dict[Link, list[int]] = defaultdict(list)
    for index, link in enumerate(links):
        carried[link].append(index)
    total = analysis.flops()
    failing = {node for found in findings(analysis) if found.severity == "error" for node in found.nodes}
    return {
        "title": title,
        "part": part,
        "verdict": {"tone": answer.tone, "headline": answer.headline, "detail": printable(answer.detail)},
        "figures": _figures(analysis, part),
        "boxes": [
            {"title": "Inputs", "kind": "end", "nodes": []},
            *(
                _box(analysis, group, number, total, carried.get((number + 1, number + 1), []), failing)
                for number, group in enumerate(analysis.partitions)
            ),
            {"title": "Outputs", "kind": "end", "nodes": []},
        ],
        "arrows": _arrows(analysis, carried),
        "findings": [_finding(found) for found in [*findings(analysis), *([harmless] if harmless else [])]],
        "nodes": [
            [
                printable(node.name),
                printable(node.op_type),
                node.partition + 1,
                printable(" ".join(node.outputs)),
            ]
            for node in analysis.nodes
        ],
        "copies": [_copy(analysis, copy, link) for copy, link in zip(analysis.copies, links, strict=True)],
    }


def _figures(analysis: Analysis, part: str) -> list[tuple[str, str]]:
    crossings, preferred = analysis.crossings, analysis.target.preferred
    return [
        (f"{len(crossings):,}", "copy" if len(crossings) == 1 else "copies"),
        (size_cell(crossings) if crossings else "0 B", "bytes copied"),
        (f"{len(analysis.partitions):,}", part if len(analysis.partitions) == 1 else f"{part}s"),
        (
            format_share(analysis.flops(preferred.name), analysis.flops()),
            f"of the arithmetic on {preferred.title}",
        ),
    ]


def _box(
    analysis: Analysis, group: Group, number: int, total_flops: float, inside: list[int], failing: set[int]
) -> Picture:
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
    share = [f"{format_share(flops, total_flops)} of arithmetic"] if flops >= total_flops / 100 > 0 else []
    return {
        "title": provider.title,
        "number": number,
        "kind": "cpu" if provider.name == CPU else f"device{min(rank, 2)}",
        "size": ", ".join([plural(len(nodes), "node"), *share]),
        "operators": [printable(words) for words in heaviest],
        "graph": printable(" > ".join(group.graph)),
        "inside": f"{plural(len(inside), 'copy')} inside" if inside else "",
        "fails": not failing.isdisjoint(group.nodes),
        "nodes": list(group.nodes),
    }


def _link(analysis: Analysis, copy: Copy) -> Link:
    """A tensor is copied once, so it is drawn once: into the first partition that reads it."""
    readers = [analysis.nodes[index].partition + 1 for index in copy.readers]
    end = min(readers, default=len(analysis.partitions) + 1)
    if copy.producer is not None:
        return analysis.nodes[copy.producer].partition + 1, end
    return 0, end


def _arrows(analysis: Analysis, carried: dict[Link, list[int]]) -> list[Picture]:
    flows = _essential_flows(_flows(analysis), set(carried))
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


def _flows(analysis: Analysis) -> set[Link]:
    """Which partitions read from which, whether or not that takes a copy."""
    nodes = analysis.nodes
    flows: set[Link] = set()
    has_source = set()
    for producer, reader, _ in analysis.edges:
        if producer is not None and nodes[producer].graph == nodes[reader].graph:
            flows.add((nodes[producer].partition + 1, nodes[reader].partition + 1))
            has_source.add(reader)
    holders: dict[int, int] = {}  # By depth. A nested graph's nodes follow the node that holds it.
    for index, node in enumerate(nodes):
        holders[len(node.graph) + 1] = node.partition + 1
        if node.graph and index not in has_source:
            flows.add((holders[len(node.graph)], node.partition + 1))
    flows = {(start, end) for start, end in flows if start != end}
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


def _finding(finding: Finding) -> Picture:
    return {
        "severity": finding.severity,
        "code": finding.code,
        "message": printable(finding.message),
        "cost": finding.cost,
        "says": printable(finding.symptom),
        "help": printable(finding.cure),
        "nodes": finding.nodes,
        "copies": finding.copies,
    }


def _copy(analysis: Analysis, copy: Copy, link: Link) -> Picture:
    size = format_bytes(copy.bytes) + (" per iteration" if copy.per_iteration else "")
    return {
        "tensor": printable(copy.tensor),
        "about": printable(f"{type_text(copy.type)}, {KINDS[copy.kind][0]} {direction(analysis, copy)}"),
        "size": size,
        "link": link,
    }
