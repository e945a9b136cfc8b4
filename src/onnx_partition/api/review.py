"""All that `partition analyze` tells: the prediction, the planner's advice, a live run and the gate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.gate import Baseline, GateResult, run_gate
from onnx_partition.analysis.simulate import simulate
from onnx_partition.analysis.waivers import WaivedFindings, Waiver, waive
from onnx_partition.api.analyze import analyze
from onnx_partition.model.io.files import Model
from onnx_partition.support import optimizer
from onnx_partition.support.text import StrPath

if TYPE_CHECKING:
    from onnx_partition.observe.live_run import LiveRun
    from onnx_partition.splitting.advice import Advice


@dataclass(frozen=True)
class Review:
    analysis: Analysis
    advice: "Advice"
    checks: Sequence[GateResult]
    others: Sequence[Analysis] = ()
    """The same model on other providers."""
    live: "LiveRun | None" = None
    waived: Sequence[WaivedFindings] = ()
    is_default: bool = False
    """No provider was named."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def to_dict(self) -> dict[str, Any]:
        checks = [vars(check) for check in self.checks]
        waived = {"waived": [asdict(each) for each in self.waived]} if self.waived else {}
        return self.analysis.to_dict() | {"advice": self.advice.to_dict(), "checks": checks} | waived


def review(
    model: Model,
    options: Mapping[str, Any],
    *,
    overview: Sequence[str] = (),
    device: StrPath | None = None,
    live: bool = False,
    inputs: Path | None = None,
    baseline: Baseline | None = None,
    waivers: Sequence[Waiver] = (),
    progress: Callable[[str], None],
    **budgets: Any,
) -> Review:
    """`options` are those of `analyze`, and `budgets` those of `run_gate`.

    `overview` names the providers to set side by side, the analyzed one first.
    """
    seen = None
    optimizer.import_meanwhile("onnx_partition.splitting.advice")
    if live:
        from onnx_partition.api.live import analyze_live

        analysis, seen = analyze_live(model, options, progress, inputs)
    else:
        analysis = analyze(model, **options)
    from onnx_partition.splitting.advice import advise

    advice = advise(analysis, device)
    checks = run_gate(analysis, baseline=baseline, waivers=waivers, **budgets)
    if seen and seen.results.is_fault:
        ending = "fails" if seen.results.status == "fails" else "gives wrong results"
        checks.append(GateResult("--live", False, f"the run on {analysis.target.preferred.title} {ending}"))
    return Review(
        analysis, advice, checks, _on_others(model, overview, options), seen,
        waived=waive(analysis.to_dict(), waivers).by_waiver if waivers else (),
        is_default="providers" not in options,
    )  # fmt: skip


def _on_others(model: Model, providers: Sequence[str], options: Mapping[str, Any]) -> list[Analysis]:
    if not providers:
        return []
    from onnx_partition.api.compare import each_target

    shared = {name: value for name, value in options.items() if name != "ort"}
    return [
        simulate(model, target) for target in each_target(providers, [options.get("ort", "")], shared)[1:]
    ]
