"""The HTML report: one file that needs no network, and whose policy allows it none.

Its text is the terminal's own report. Beside that are the pictures, which `assets/` draws and searches.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.report.analyze import finding_lines
from onnx_partition.report.check import check_lines, device_warning
from onnx_partition.report.console import Line, note, paragraphs
from onnx_partition.report.phrases import target_title
from onnx_partition.report.picture import Panel, picture
from onnx_partition.report.sections import Section, sections
from onnx_partition.report.staged import staged_analysis, staged_reason, staged_verdict
from onnx_partition.report.verdict import doubt, verdict
from onnx_partition.rewrites.result import Change, RewriteResult
from onnx_partition.splitting.writing import stage_files
from onnx_partition.support.safe_writing import write_text
from onnx_partition.support.text import StrPath
from onnx_partition.support.wording import plural, printable
from onnx_partition.verify.check import Check

if TYPE_CHECKING:
    from onnx_partition.api.reviews import Entry
    from onnx_partition.api.split import SplitResult

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("dagre.min.js", "graph.js", "search.js", "page.js")


@dataclass(frozen=True)
class Scene:
    """One model on one target. A page shows one scene at a time."""

    title: str
    report: list[Section]
    panels: list[Panel]
    """Side by side. The report's causes are those of the last."""


def write_analysis_page(path: StrPath, entries: Sequence["Entry"], saved: Path | None = None) -> None:
    """`saved` is the file that holds the reproducer of a live run."""
    from onnx_partition.report import reviews
    from onnx_partition.report.review import review_lines

    first = entries[0].review.analysis
    if len(entries) == 1:
        report = sections(review_lines(entries[0].review, saved, everything=True), tables_last=True)
        _write(path, first.model, target_title(first), [Scene("", report, [Panel(first, "Graph")])])
        return
    scenes = [
        Scene(
            f"{entry.path} on {entry.spec}",
            sections(reviews.entry_lines(entry), tables_last=True),
            [_panel(entry.review.analysis, "Graph")],
        )
        for entry in entries
    ]
    models, targets = {entry.path for entry in entries}, {entry.spec for entry in entries}
    _write(
        path,
        first.model if len(models) == 1 else plural(len(models), "model"),
        target_title(first) if len(targets) == 1 else plural(len(targets), "target"),
        scenes,
        paragraphs(reviews.overview_lines(entries, everything=True), reviews.ending_lines(entries)),
    )


def write_rewrite_page(path: StrPath, result: RewriteResult) -> None:
    """Draws the model before and after, for each target."""
    from onnx_partition.report.rewrite import rewrite_lines

    caveats = _caveats(result.check, result.changes) if result.changes else []

    def panels(own: RewriteResult) -> list[Panel]:
        return [_panel(own.before, "Before"), _panel(own.after, "After", caveats)]

    lines, model = rewrite_lines(result), result.before.model
    if len(result.targets) > 1:
        scenes = [Scene(spec, [], panels(own)) for spec, own in result.targets.items()]
        _write(path, model, plural(len(scenes), "target"), scenes, lines)
    else:
        report = sections(lines, tables_last=True)
        _write(path, model, target_title(result.after), [Scene("", report, panels(result))])


def write_split_page(path: StrPath, split: "SplitResult") -> None:
    """Draws the model as it came, in one session, beside the stages."""
    from onnx_partition.report.split import split_lines

    plan, rewritten = split.plan, split.rewritten
    given = (rewritten.before if rewritten else plan).analysis
    staged = staged_analysis(plan)
    caveats = _caveats(rewritten.check, rewritten.changes) if rewritten else []
    stages = Panel(
        staged,
        "Rewritten and split" if rewritten else "Split",
        staged_verdict(plan),
        caveats=[*_doubts(plan.analysis), *dict.fromkeys([*caveats, *_caveats(split.check)])],
        files=stage_files(plan),
        reasons=[staged_reason(plan, *pair) for pair in zip(plan.analysis.nodes, staged.nodes, strict=True)],
    )
    panels = [_panel(given, "Original" if rewritten else "One session"), stages]
    _write(path, given.model, target_title(given), [Scene("", sections(split_lines(split)), panels)])


def _panel(analysis: Analysis, title: str, caveats: Sequence[tuple[str, str]] = ()) -> Panel:
    """A verdict on placement alone is not shown as good news beside a check that is not."""
    answer = verdict(analysis)
    if caveats and answer.tone == "good":
        answer = replace(answer, tone="plain")
    return Panel(analysis, title, answer, caveats=[*caveats, *_doubts(analysis)])


def _doubts(analysis: Analysis) -> list[tuple[str, str]]:
    """The report beside the pictures says why."""
    return [("May be off", "")] if doubt(analysis) else []


def _caveats(check: Check, changes: Sequence[Change] = ()) -> list[tuple[str, str]]:
    """The check's own words, unless it simply matches."""
    if seen := device_warning(check):
        return [(seen.removesuffix("."), "")]
    outcome = sections(check_lines(check, lossy=any(change.lossy for change in changes)))[0][0]
    label = outcome["lead"][0]
    return [] if label.style == "good" else [(label.removesuffix(":"), outcome["text"])]


def _scene_context(scene: Scene) -> dict[str, Any]:
    """Each cause has one card: the report's own where it tells that cause, or else one below the report."""
    told = defaultdict(list)
    for item in chain.from_iterable(scene.report):
        if item["kind"] == "diagnostic":
            told[item["message"]].append(item)
    panels = []
    for number, panel in enumerate(scene.panels):
        untold = []
        for index, cause in enumerate(panel.causes):
            if panel is scene.panels[-1] and told[cause.message]:
                card = told[cause.message].pop(0)
            else:
                [[card]] = sections(finding_lines(cause, everything=True))
                untold.append(card)
            card["cause"] = {"key": f"{number}-{index}", "nodes": cause.nodes, "copies": cause.copies}
        panels.append({"panel": panel, "untold": untold, "picture": picture(panel)})
    report = _untitled(scene.report, target_title(scene.panels[0].analysis))
    return {"title": scene.title, "report": report, "panels": panels}


def _untitled(report: list[Section], target: str) -> list[Section]:
    """Without the line that the page has as its heading."""

    def is_title(item: dict[str, Any]) -> bool:
        return (
            item.get("style") == "bold" and not any(item["lead"]) and item["text"].endswith(f" on {target}")
        )

    return [[item for item in section if not is_title(item)] for section in report]


def _write(
    path: StrPath, model: str, target: str, scenes: Sequence[Scene], summary: Sequence[Line] = ()
) -> None:
    """`summary` is the report on all of several scenes."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"printable": printable, "plural": plural}
    script = "\n".join([f"/* dagre\n{_asset('dagre.LICENSE')}*/", *map(_asset, _SCRIPTS)])
    shown = [_scene_context(scene) for scene in scenes]
    page = environment.from_string(_asset("page.html")).render(
        model=model,
        target=target,
        summary=_untitled(sections(summary), target),
        scenes=shown,
        pictures=[[each["picture"] for each in scene["panels"]] for scene in shown],
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, page)
    note(f"wrote {path}")


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
