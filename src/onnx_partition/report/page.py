"""The HTML report: one file that needs no network, and whose policy allows it none."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.size_advice import size_advice
from onnx_partition.report.console import note
from onnx_partition.report.phrases import target_title
from onnx_partition.report.picture import Picture, picture
from onnx_partition.report.staged import staged_analysis, staged_verdict
from onnx_partition.report.verdict import doubt, verdict
from onnx_partition.splitting.plan import Plan
from onnx_partition.support.safe_writing import write_text
from onnx_partition.support.text import StrPath
from onnx_partition.support.wording import printable

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("dagre.min.js", "graph.js", "page.js")


def write_page(path: StrPath, before: Analysis, after: Analysis | None = None) -> None:
    """Draws one analysis, or a model before and after a rewrite side by side."""
    pictures = [picture(before, "Before" if after else "", verdict(before))]
    if after:
        pictures.append(picture(after, "After the rewrite", verdict(after)))
    _write(path, before, pictures)


def write_split_page(path: StrPath, plan: Plan) -> None:
    """Draws ONNX Runtime's own placement beside a plan's stages."""
    before = picture(plan.analysis, "In one session", verdict(plan.analysis))
    after = picture(staged_analysis(plan), "Split", staged_verdict(plan), part="stage")
    _write(path, plan.analysis, [before, after])


def _write(path: StrPath, analysis: Analysis, pictures: Sequence[Picture]) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = "\n".join([f"/* dagre\n{_asset('dagre.LICENSE')}*/", *map(_asset, _SCRIPTS)])
    reason = doubt(analysis)
    notes = [
        f"May be off: {reason}" if reason else "",
        *analysis.notes,
        size_advice(analysis, analysis.copies),
    ]
    page = environment.from_string(_asset("page.html")).render(
        model=printable(analysis.model),
        target=target_title(analysis),
        notes=[printable(note) for note in notes if note],
        pictures=pictures,
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, page)
    note(f"wrote {path}")


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
