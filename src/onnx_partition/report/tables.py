"""An analysis as rows of text, a header first, for the terminal and for Markdown."""

from collections.abc import Sequence

from onnx_partition.analysis.analysis import CPU, Analysis, Copy, summary_document
from onnx_partition.report.console import styled
from onnx_partition.report.phrases import (
    KINDS,
    direction,
    provider_title,
    size_remark,
    target_title,
    total_size,
    type_text,
)
from onnx_partition.report.verdict import doubt, verdict
from onnx_partition.support.wording import format_bytes, format_share, listed, operator_counts

Rows = list[list[str]]
Table = tuple[Rows, str]
"""The rows, and a `<` or `>` for each column's alignment."""


def overview_table(analyses: Sequence[Analysis]) -> Table:
    """One row for each target."""
    rows = [["provider", "verdict", "arithmetic on it", "copies", "copied"]]
    for analysis in analyses:
        answer, crossings = verdict(analysis), analysis.crossings
        rows.append(
            [
                starred_title(analysis),
                styled(answer.headline[0].lower() + answer.headline[1:], answer.tone),
                format_share(analysis.flops(analysis.target.preferred.name), analysis.flops()),
                f"{len(crossings):,}",
                size_cell(crossings),
            ]
        )
    return rows, "<<>>>"


def starred_title(analysis: Analysis) -> str:
    """A star marks a prediction that may be off."""
    return f"{target_title(analysis)}*" if doubt(analysis) else target_title(analysis)


def size_cell(copies: Sequence[Copy]) -> str:
    return total_size(copies).replace("at least ", ">").removeprefix("size ") if copies else "-"


def provider_table(analysis: Analysis) -> Table:
    totals = list(zip(analysis.target.providers, summary_document(analysis)["providers"], strict=True))
    kinds = {
        "clusters" if one.claims_subgraphs else "fused graphs" for one, total in totals if total["groups"]
    }
    rows = [["placed on", "nodes", "arithmetic", "partitions", " or ".join(sorted(kinds))]]
    rows += [
        [
            provider_title(provider, release=False),
            f"{total['nodes']:,}",
            format_share(analysis.flops(provider.name), analysis.flops()),
            f"{total['partitions']:,}" if total["partitions"] else "-",
            f"{total['groups']:,}" if total["groups"] else "",
        ]
        for provider, total in totals
        if total["nodes"] or provider.name != CPU
    ]
    return (rows, "<>>>>") if kinds else ([row[:-1] for row in rows], "<>>>")


def copy_counts(analysis: Analysis) -> str:
    """`2 (8 kB), not counting 1 feed (4 kB) and 1 fetch (40 B)`. The count is the verdict's."""
    crossings = analysis.crossings
    text = f"{len(crossings):,}{size_remark(crossings)}" if crossings else "none"
    if len(kinds := _by_kind(crossings)) > 1:
        text += f", of which {listed(kinds)}"
    ends = _by_kind([copy for copy in analysis.copies if copy.kind in ("feed", "fetch")])
    return f"{text}, not counting {listed(ends)}" if ends else text


def _by_kind(copies: Sequence[Copy]) -> list[str]:
    counts = []
    for kind, (one, several) in KINDS.items():
        if some := [copy for copy in copies if copy.kind == kind]:
            noun = one if len(some) == 1 and several.startswith(one) else several
            counts.append(f"{len(some):,} {noun}{size_remark(some)}")
    return counts


def ranked_copies(analysis: Analysis) -> list[Copy]:
    """Feeds and fetches come last. Of the rest, those in a loop come first, then the largest."""
    return sorted(
        analysis.copies,
        key=lambda copy: (copy.kind in ("feed", "fetch"), not copy.per_iteration, -copy.nominal_bytes),
    )


def copy_table(analysis: Analysis, copies: Sequence[Copy], *, types: bool = True) -> Table:
    rows = [["size", "direction", "kind", "tensor"]]
    rows += [
        [
            format_bytes(copy.bytes),
            direction(analysis, copy) + (", per iteration" if copy.per_iteration else ""),
            KINDS[copy.kind][0],
            f"{copy.tensor} {type_text(copy.type)}" if types else copy.tensor,
        ]
        for copy in copies
    ]
    return rows, "><<<"


def partition_table(analysis: Analysis) -> Table:
    titles = {provider.name: provider.title for provider in analysis.target.providers}
    rows = [["partition", "provider", "nodes", "operators"]]
    for number, partition in enumerate(analysis.partitions):
        operators = operator_counts(analysis.nodes[index].op_type for index in partition.nodes)
        provider = titles[partition.provider] + (" (nested)" if partition.graph else "")
        rows.append([str(number), provider, f"{len(partition.nodes):,}", operators])
    return rows, "><><"
