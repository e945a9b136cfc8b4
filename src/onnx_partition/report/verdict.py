"""The answer in plain words, before any detail."""

from dataclasses import dataclass, replace

from onnx_partition.analysis.analysis import CPU, Analysis, fallback_nodes
from onnx_partition.analysis.size_advice import needed_sizes
from onnx_partition.report.decoder import decoder_sentences
from onnx_partition.report.findings import findings
from onnx_partition.report.phrases import copies_cost, provider_title
from onnx_partition.rewrites.catalogue import REWRITES
from onnx_partition.splitting.advice import Advice
from onnx_partition.support.wording import format_range, format_share, listed, plural


@dataclass(frozen=True, slots=True)
class Verdict:
    tone: str
    """A console style: good, warning or error."""
    headline: str
    """A few words, short enough for a table's cell."""
    detail: str


def verdict(analysis: Analysis) -> Verdict:
    answer, sizes = _as_it_stands(analysis), sizes_first(analysis)
    return replace(answer, detail=f"{sizes} {answer.detail}") if sizes else answer


def sizes_first(analysis: Analysis) -> str:
    """The sentence that a report for an NPU opens with, while sizes are free."""
    flags = needed_sizes(analysis)
    grows = analysis.decoder and analysis.decoder.growing
    cure = "export it with a cache of fixed length" if grows else f"add {flags}"
    return flags and f"The {analysis.target.preferred.device.upper()} needs fixed sizes, so {cure}."


def _as_it_stands(analysis: Analysis) -> Verdict:
    preferred = analysis.target.preferred
    title = provider_title(preferred, release=False)
    if analysis.errors and all(hazard.wrong_result for hazard in analysis.errors):
        nodes = plural(len(analysis.errors), "node")
        will = "may" if all(hazard.unconfirmed for hazard in analysis.errors) else "will"
        return Verdict("error", "Wrong results", f"The model runs, but {nodes} {will} give wrong numbers.")
    if analysis.errors:
        when = "load" if any(hazard.when == "load" for hazard in analysis.errors) else "run"
        return Verdict("error", f"Fails to {when}", _failure(analysis, when))
    if not analysis.nodes:
        return Verdict("good", "Nothing to run", "No node is left once the constants are folded.")
    if all(node.provider == CPU for node in analysis.nodes):
        if preferred.is_cpu:
            return Verdict("good", "All on the CPU", "Nothing is copied.")
        why = ": the CPU is listed before it" if analysis.target.providers[0].is_cpu else " of this model"
        return Verdict("warning", "All on the CPU", f"{title} gets no node{why}.")

    fallen, crossings = fallback_nodes(analysis), analysis.crossings
    if not fallen:
        takers = [p for p in analysis.target.providers if p.name != CPU and _has_nodes(analysis, p.name)]
        who = listed(provider_title(provider, release=False) for provider in takers)
        but = " but harmless shape arithmetic" if _has_nodes(analysis, CPU) else ""
        runs = f"{who} {'runs' if len(takers) == 1 else 'run'} everything{but}"
        if crossings:
            return Verdict("warning", "Makes copies", f"{runs}, yet it takes {copies_cost(crossings)}.")
        copied = ", and only inputs and outputs are copied" if analysis.copies else ""
        return Verdict("good", "No fallback", f"{runs}{copied}.")

    flops, total = sum(node.flops for node in fallen), analysis.flops()
    share = f", with {format_share(flops, total)} of the arithmetic," if flops else ""
    falls = f"{plural(len(fallen), 'node')}{share} {'falls' if len(fallen) == 1 else 'fall'} back to the CPU"
    if crossings:
        cost = f". The cost is {copies_cost(crossings)}"
    elif preferred.claims_subgraphs:
        cost = f", and {title} runs the rest as {plural(len(analysis.groups), 'cluster')}"
    else:
        cost = ", at no extra copy"
    return Verdict(
        "warning", "Mostly on the CPU" if flops * 2 > total else "Partly on the CPU", f"{falls}{cost}."
    )


def doubt(analysis: Analysis) -> str:
    """Why this prediction may be off, in a clause; empty if there is no such reason."""
    preferred = analysis.target.preferred
    reasons = []
    if analysis.target.optimization != "disable":
        if analysis.optimizer is None:
            reasons.append("the graph was analyzed as written, not as ONNX Runtime optimises it")
        elif preferred.name != CPU and analysis.optimizer.split(".")[:2] != preferred.release.split(".")[:2]:
            reasons.append(f"ONNX Runtime {analysis.optimizer} optimised the graph, not {preferred.release}")
    reasons += [
        f"the rules for {provider_title(provider, release=False)} were never checked on such a device"
        for provider in analysis.target.providers
        if not provider.verified
    ]
    return ", and ".join(reasons)


def advice_sentences(analysis: Analysis, advice: Advice) -> list[str]:
    """What to do: a rewrite, the planner's verdict, and its estimates with what they rest on."""
    preferred = analysis.target.preferred
    if preferred.is_cpu:
        return []
    causes = [finding for finding in findings(analysis) if finding.severity != "note"]
    sentences = [advice.text]
    if cures := [finding.rewrite for finding in causes if finding.rewrite]:
        otherwise = f"As it stands, {advice.text[0].lower()}{advice.text[1:]}"
        sentences = [_rewrite_advice(cures, len(causes)), otherwise]
    if analysis.decoder and advice.steps:
        return sentences + decoder_sentences(analysis, analysis.decoder, advice)
    if not preferred.has_memory:  # The same cores would be on both sides of the estimate.
        return sentences
    times = f"CPU alone {format_range(advice.cpu.low, advice.cpu.high)}"
    if advice.default:
        times = f"{format_range(advice.default.low, advice.default.high)}; {times}"
    sizes = ", guessed sizes" if analysis.free_dims or analysis.open_inputs else ""
    return [*sentences, f"Estimate ({advice.profile}{sizes}): {times}."]


def _rewrite_advice(cures: list[str], causes: int) -> str:
    lossy = [name for name in dict.fromkeys(cures) if REWRITES[name].lossy]
    flags = " ".join(f"--allow {name}" for name in lossy)
    if lossy and (exact := sum(name not in lossy for name in cures)):
        more = f"`{flags}` may cure more, but changes the results"
        return f"Try `partition rewrite`: it may cure {exact} of the {causes} causes. {more}."
    command = f"partition rewrite {flags}".strip()
    which = f"{len(cures)} of the {causes} causes"
    if len(cures) == causes:
        which = "this" if causes == 1 else "all of this"
    return f"Try `{command}`: it may cure {which}{', but changes the results' if lossy else ''}."


def _has_nodes(analysis: Analysis, provider: str) -> bool:
    return any(node.provider == provider for node in analysis.nodes)


def _failure(analysis: Analysis, when: str) -> str:
    errors = [hazard for hazard in analysis.errors if hazard.when == when and not hazard.wrong_result]
    what = "Creating the session will fail" if when == "load" else "The session opens, but a run will fail"
    operators = sorted({hazard.op_type for hazard in errors if hazard.op_type})
    if len(operators) == 1 and all(hazard.node for hazard in errors):
        what += f" on {plural(len(errors), f'{operators[0]} node')}"
    return f"{what}. Below is the placement that it would have had."
