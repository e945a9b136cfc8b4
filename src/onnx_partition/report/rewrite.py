"""The text report of `partition rewrite`: before and after, what was changed, what is left, and the check."""

from collections import Counter
from collections.abc import Callable, Sequence

from onnx_partition.analysis.analysis import CPU, Analysis, fallback_nodes
from onnx_partition.report.check import check_lines, device_warning
from onnx_partition.report.console import Line, diagnostic, note_lines, paragraphs, styled, table, wrap
from onnx_partition.report.findings import Finding, findings, hazard_findings, idle_provider_notes
from onnx_partition.report.phrases import target_title, total_size
from onnx_partition.report.tables import starred_title
from onnx_partition.report.verdict import doubt, sizes_first
from onnx_partition.rewrites.catalogue import FAMILIES, FLOAT16, LOSSY
from onnx_partition.rewrites.float16.placement import as_asked
from onnx_partition.rewrites.result import Change, Footprint, RewriteResult
from onnx_partition.rewrites.score import Score
from onnx_partition.support.wording import (
    format_bytes,
    format_share,
    listed,
    operator_counts,
    plural,
    shorten,
)

_MOST_LEFT, _MOST_LEFT_EACH = 5, 2
_CONVERTED = "Converted to float16."


def rewrite_lines(result: RewriteResult) -> list[Line]:
    if len(result.targets) > 1:
        return _several_targets(result)
    after = result.after
    return paragraphs(
        _title(result, target_title(after)) + _headline(result) + note_lines(idle_provider_notes(after)),
        table(_comparison(result), "<>>") if result.changes else [],
        _changes(result.changes),
        _left(after),
        _check(result) + note_lines(after.notes) + _written(result),
    )


def _several_targets(result: RewriteResult) -> list[Line]:
    each = result.targets
    notes = {spec: [*idle_provider_notes(own.after), *own.after.notes] for spec, own in each.items()}
    shared = [note for note in result.after.notes if all(note in own for own in notes.values())]
    told = [f"on {spec}, {note}" for spec, own in notes.items() for note in own if note not in shared]
    rows = _target_rows(list(each.values()))
    legend = "before -> after" if result.changes else ""
    if any(doubt(own.after) for own in each.values()):
        legend = f"{legend}   * may be off; `partition analyze` says why".strip()
    return paragraphs(
        _title(result, plural(len(each), "target")) + _joint_headline(result),
        table(rows, "<<" + ">" * (len(rows[0]) - 2), indent=0)
        + (wrap(legend, style="dim") if legend else []),
        _changes(result.changes),
        [
            line
            for spec, own in each.items()
            if own.conflict
            for line in wrap(f"{own.conflict}.", [styled(f"Conflict for {spec}:", "warning"), " "], "  ")
        ],
        *(_left(own.after, f"Left on {spec}:", _MOST_LEFT_EACH) for spec, own in each.items()),
        _check(result) + note_lines([*shared, *told]) + _written(result),
    )


def _joint_headline(result: RewriteResult) -> list[Line]:
    """The worst news comes first."""
    scores = {spec: _scores(own) for spec, own in result.targets.items()}
    failing = [spec for spec, (_, after) in scores.items() if after.errors]
    worse = [spec for spec, (before, after) in scores.items() if _is_worse(before, after)]
    better = [spec for spec, (before, after) in scores.items() if after.gains_on(before)]
    left = any(_has_faults_left(after) for _, after in scores.values())
    if seen := device_warning(result.check):
        headline, tone = seen, "error"
    elif failing:
        is_wrong = all(_only_wrong(result.targets[spec].after) for spec in failing)
        headline, tone = (
            f"{'Gives wrong results' if is_wrong else 'Fails'} on {listed(failing)}.",
            "error",
        )
    elif worse:
        headline, tone = f"Changed for the worse on {listed(worse)}.", "warning"
    elif better:
        headline, tone = _gain(result, f"{'Improved' if left else 'Cured'} on {listed(better)}")
    elif _is_converted(result):
        headline, tone = _CONVERTED, "good"
    elif result.changes:
        headline, tone = (
            "Changed, but no better." if left else "Changed; there was nothing to cure.",
            "warning",
        )
    else:
        headline, tone = ("No rewrite suits them all.", "warning") if left else ("Nothing to cure.", "good")
    lines = wrap(headline, style=tone)
    if any(own.conflict for own in result.targets.values()):
        lines += wrap("The targets conflict: a file for each would do better.")
    return lines


def _target_rows(results: Sequence[RewriteResult]) -> list[list[str]]:
    columns: dict[str, Callable[[Score], int]] = {
        "copies": lambda score: score.copies,
        "clusters": lambda score: score.clusters,
        "fallbacks": lambda score: score.fallback_nodes,
    }
    if not any(each.after.target.preferred.claims_subgraphs for each in results):
        del columns["clusters"]
    rows = [["target", "outcome", *columns]]
    for result in results:
        before, after, provider = (
            Score.of(result.before),
            Score.of(result.after),
            result.after.target.preferred,
        )
        applies = {"copies": provider.has_memory, "clusters": provider.claims_subgraphs}
        cells = [
            " -> ".join(f"{count:,}" for count in dict.fromkeys(map(figure, (before, after))))
            if applies.get(name, True)
            else "-"
            for name, figure in columns.items()
        ]
        rows.append([starred_title(result.after), _short_outcome(result), *cells])
    return rows


def _short_outcome(result: RewriteResult) -> str:
    before, after = _scores(result)
    if after.errors:
        return styled("wrong results" if _only_wrong(result.after) else "fails", "error")
    if _is_worse(before, after):
        return styled("worse", "warning")
    if after.gains_on(before):
        return styled("improved" if _has_faults_left(after) else "cured", "good")
    return styled("no better", "warning") if _has_faults_left(after) else styled("nothing to cure", "good")


def _is_worse(before: Score, after: Score) -> bool:
    """Only what the user forces can be, such as --everywhere."""
    return after.loses_to(before) and bool(after.harm(before, for_safety=True))


def _has_faults_left(score: Score) -> bool:
    return bool(score.copies or score.fallback_nodes or score.risks)


def _title(result: RewriteResult, place: str) -> list[Line]:
    title = f"{shorten(result.before.model, 48)} on {place}"
    if result.changes and result.check.status == "not checked":
        return wrap(title, [styled("Not checked:", "warning"), " "], "", style="bold")
    return wrap(title, style="bold")


def _headline(result: RewriteResult) -> list[Line]:
    before, after = result.before, result.after
    headline, tone = _outcome(result)
    parts = []
    if before.errors and not after.errors and not device_warning(result.check):
        parts.append("its wrong results are gone" if _only_wrong(before) else "it no longer fails")
    if len(before.crossings) != len(after.crossings):
        parts.append(f"{plural(len(before.crossings), 'copy')} before, {len(after.crossings):,} now")
    if parts:
        lines = wrap(f"{'; '.join(parts).capitalize()}.", [styled(headline, tone), " "], "")
    else:
        lines = [[styled(headline, tone)]]
    if sizes := sizes_first(after):
        lines += wrap(sizes)
    if reason := doubt(after):
        lines += wrap(f"{reason}.", [styled("May be off:", "warning"), " "], "")
    return lines


def _outcome(result: RewriteResult) -> tuple[str, str]:
    """A few words, and their console style."""
    before, after = _scores(result)
    if seen := device_warning(result.check):
        return seen, "error"
    if after.errors:
        what = "gives wrong results." if _only_wrong(result.after) else "fails."
        return f"Still {what}" if before.errors else what.capitalize(), "error"
    left = _has_faults_left(after)
    if not result.changes:
        return ("No rewrite helps.", "warning") if left else ("Nothing to cure.", "good")
    if after.gains_on(before):
        return _gain(result, "Improved" if left else "Cured")
    if after.loses_to(before):
        return "Changed for the worse.", "warning"
    if _is_converted(result):
        return _CONVERTED, "good"
    return ("Changed, but no better.", "warning") if left else ("Changed; there was nothing to cure.", "good")


def _gain(result: RewriteResult, words: str) -> tuple[str, str]:
    if any(change.lossy for change in result.changes):
        return f"{words}, with a loss of precision.", "warning"
    return f"{words}.", "good"


def _is_converted(result: RewriteResult) -> bool:
    return any(change.rewrite == FLOAT16.name for change in result.changes)


def _scores(result: RewriteResult) -> tuple[Score, Score]:
    """Before and after."""
    if _is_converted(result):
        return Score.of(as_asked(result.before)), Score.of(as_asked(result.after))
    return Score.of(result.before), Score.of(result.after)


def _only_wrong(analysis: Analysis) -> bool:
    return all(hazard.wrong_result for hazard in analysis.errors)


def _comparison(result: RewriteResult) -> list[list[str]]:
    columns = list(map(_figures, (result.before, result.after), result.footprints))
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    return [["", "before", "after"], *(row for row in rows if set(row[1:]) != {"-"})]


def _figures(analysis: Analysis, footprint: Footprint) -> dict[str, str]:
    provider, crossings = analysis.target.preferred, analysis.crossings
    severities = Counter(finding.severity for finding in hazard_findings(analysis))
    groups = sum(group.provider == provider.name for group in analysis.groups)
    return {
        "copies": f"{len(crossings):,}" if provider.has_memory else "-",
        "copied": total_size(crossings).removeprefix("size ") if crossings else "-",
        "partitions": f"{len(analysis.partitions):,}",
        "clusters" if provider.claims_subgraphs else "fused graphs": f"{groups:,}" if groups else "-",
        "nodes that fall back": f"{len(fallback_nodes(analysis)):,}",
        "arithmetic on the CPU": format_share(analysis.flops(CPU), analysis.flops()),
        "hazards": f"{severities['error'] + severities['warning']:,}",
        "nodes on the device": f"{footprint.device_nodes:,}",
        "arithmetic, estimated": _format_flops(footprint.flops),
        "file size": format_bytes(footprint.file_bytes),
    }


def _format_flops(flops: int) -> str:
    prefixes = ("", "k", "M", "G", "T")
    power = min((len(str(flops)) - 1) // 3, len(prefixes) - 1)
    return f"{flops / 1000**power:,.{1 if power else 0}f} {prefixes[power]}FLOP"


def _changes(changes: Sequence[Change]) -> list[Line]:
    """A rewrite that was kept twice is told once."""
    names = list(dict.fromkeys(change.rewrite for change in changes))
    lines: list[Line] = [[styled("Changed:", "bold")]] if names else []
    for name in names:
        same = [change for change in changes if change.rewrite == name]
        replaced = [operator for change in same for operator in Counter(change.operators).elements()]
        what = "; ".join(filter(None, [operator_counts(replaced), *(change.detail for change in same)]))
        label = styled(name.ljust(max(map(len, names))), "warning" if same[0].lossy else "note")
        lines += wrap(f"{same[0].description}: {what}", ["  ", label, "  "])
    return lines


def _left(analysis: Analysis, title: str = "Left:", most: int = _MOST_LEFT) -> list[Line]:
    found = [finding for finding in findings(analysis) if finding.severity != "note"]
    lines: list[Line] = [[styled(title, "bold")]] if found else []
    for finding in found[:most]:
        details = ("cost", finding.cost), ("help", _help(finding))
        lines += diagnostic(finding.severity, finding.code, finding.message, *details)
    if rest := found[most:]:
        lines += wrap(f"and {plural(len(rest), 'more cause')}; `partition analyze` tells them", style="dim")
    return lines


def _help(finding: Finding) -> str:
    if finding.rewrite in LOSSY:
        return f"--allow {finding.rewrite} may cure it, at some loss of precision"
    return f"{finding.help}; the rewrite {finding.rewrite} was left out" if finding.rewrite else finding.help


def _check(result: RewriteResult) -> list[Line]:
    if not result.changes:
        return []
    return check_lines(result.check, lossy=any(change.lossy for change in result.changes))


def _written(result: RewriteResult) -> list[Line]:
    remark = "" if result.changes else ": the same graph, with its provenance in the metadata"
    return [f"Wrote {listed(map(str, result.files))}{remark}"] if result.files else []


def catalogue_lines() -> list[Line]:
    width = max(len(rewrite.name) for family in FAMILIES.values() for rewrite in family)
    lines: list[Line] = []
    for title, family in FAMILIES.items():
        lines += ["", [styled(title, "bold")]]
        for rewrite in family:
            needs = f" (needs --allow {rewrite.name})" if rewrite.lossy else ""
            lines += wrap(
                rewrite.description + needs, ["  ", styled(rewrite.name.ljust(width), "note"), "  "]
            )
    return lines[1:]
