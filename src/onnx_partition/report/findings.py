"""Hazards and fallbacks as diagnostics, worst first: a code, the cause, the place, the cost and the cure."""

from collections import defaultdict
from dataclasses import dataclass, replace

from onnx_partition.analysis.analysis import CPU, Analysis, Fallback, Hazard
from onnx_partition.report.phrases import copies_cost
from onnx_partition.support.messages import plain_message
from onnx_partition.support.wording import format_share, listed, operator_counts, plural, some_names

_UNCONFIRMED = "unconfirmed: seen on a software device only"


@dataclass(frozen=True, slots=True)
class Finding:
    severity: str
    code: str
    message: str
    help: str
    subject: str = ""
    """Such as `53 Conv`."""
    names: tuple[str, ...] = ()
    """The nodes' names in the file."""
    added: tuple[str, ...] = ()
    """The names of those that ONNX Runtime made."""
    nodes: tuple[int, ...] = ()
    copies: tuple[int, ...] = ()
    cost: str = ""
    symptom: str = ""
    """What ONNX Runtime would say."""
    rewrite: str | None = None
    needs: str = ""

    def place(self, width: int | None) -> str:
        """The names that fit in the width, or all. Added nodes are only counted, unless there is no other."""
        if not self.names and self.added:
            names, tail = self.added, " (made by the optimiser)"
        else:
            names, tail = self.names, f"; {len(self.added):,} made by the optimiser" if self.added else ""
        return (", ".join(names) if width is None else some_names(names, width - len(tail))) + tail

    @property
    def cure(self) -> str:
        """The help, and the rewrite that does it."""
        if not self.rewrite or "partition rewrite" in self.help:
            return self.help
        return f"{self.help} (rewrite: {self.rewrite})"


def findings(analysis: Analysis) -> list[Finding]:
    """Failures, then fallbacks, then the lesser hazards. Harmless shape arithmetic is left out."""
    hazards = hazard_findings(analysis)
    total = analysis.flops()
    fallbacks = [_fallback_finding(analysis, cause, total) for cause in _causes(analysis)]
    return [
        *(finding for finding in hazards if finding.severity == "error"),
        *fallbacks,
        *(finding for finding in hazards if finding.severity == "warning"),
        *(finding for finding in hazards if finding.severity == "note"),
    ]


def harmless_finding(analysis: Analysis) -> Finding | None:
    """All the shape arithmetic that costs no copy, as one note."""
    nodes = tuple(index for cause in analysis.fallbacks if cause.harmless for index in cause.nodes)
    if not nodes:
        return None
    message = f"{plural(len(nodes), 'node')} of shape arithmetic on the CPU: no copy, no harm"
    return Finding("note", "harmless", message, "", nodes=nodes)


def idle_provider_notes(analysis: Analysis) -> list[str]:
    """For a list of providers that may have been meant as separate deployments."""
    named = [provider for provider in analysis.target.providers if not provider.is_cpu]
    used = {node.provider for node in analysis.nodes}
    idle = [provider.title for provider in named if provider.name not in used]
    if len(named) < 2 or not idle or not used:
        return []
    flags = " ".join(f"-t {provider.label}" for provider in named)
    return [
        f"{listed(idle)} {'gets' if len(idle) == 1 else 'get'} no node: a list of providers is one "
        f"session's order of priority. To judge each alone, use --target: {flags}"
    ]


def closing_notes(analysis: Analysis) -> list[str]:
    harmless, target = harmless_finding(analysis), analysis.target
    notes = idle_provider_notes(analysis) + ([harmless.message] if harmless else [])
    if target.dims or target.shapes:  # Shape arithmetic then folds away, and its copies with it.
        notes.append("this is with the sizes fixed in the model; left free, they may cost more copies")
    told = tuple(plain_message(each.message) for each in analysis.errors if each.code == "invalid-model")
    return [*notes, *(note for note in analysis.notes if not note.endswith(told))]


def _causes(analysis: Analysis) -> list[Fallback]:
    """The harmful ones. A device that needs fixed sizes refuses all operators alike: that is told once."""
    causes: dict[int | str, Fallback] = {}
    for index, cause in enumerate(analysis.fallbacks):
        if cause.harmless:
            continue
        is_general = cause.code == "dimension" and analysis.target.preferred.needs_fixed_sizes
        key = cause.reason if is_general else index
        causes[key] = _merged(causes[key], cause) if key in causes else cause
    return list(causes.values())


def _merged(first: Fallback, other: Fallback) -> Fallback:
    return replace(
        first,
        op_type="",
        nodes=first.nodes + other.nodes,
        copies=first.copies + other.copies,
        rewrite=first.rewrite if first.rewrite == other.rewrite else None,
    )


def _fallback_finding(analysis: Analysis, cause: Fallback, total_flops: float) -> Finding:
    nodes = [analysis.nodes[index] for index in cause.nodes]
    on_cpu = [node for node in nodes if node.provider == CPU]
    if cause.op_type:
        subject = f"{len(nodes):,} {cause.op_type}"
    else:
        subject = f"{plural(len(nodes), 'node')} ({operator_counts((node.op_type for node in nodes), 2)})"
    opening = f"{subject} on CPU"
    if len(on_cpu) < len(nodes):
        opening = _operator_nodes(cause.op_type, len(nodes)) if cause.op_type else subject
    costs = [copies_cost([analysis.copies[index] for index in cause.copies])]
    if (flops := sum(node.flops for node in on_cpu)) >= total_flops / 100 > 0:
        costs.append(f"{format_share(flops, total_flops)} of the arithmetic")
    return Finding(
        "warning",
        cause.code,
        f"{opening}: {cause.reason}" if nodes else cause.reason,
        cause.help + _common_opset(analysis, cause),
        subject=subject.partition(" (")[0],
        names=tuple(node.name for node in nodes if not node.added),
        added=tuple(node.name for node in nodes if node.added),
        nodes=cause.nodes,
        copies=cause.copies,
        cost=", ".join(filter(None, costs)),
        rewrite=cause.rewrite,
    )


def _common_opset(analysis: Analysis, cause: Fallback) -> str:
    """A model has one opset, so the step that cures one operator may be too short for the next."""
    if not cause.safe_opset or not cause.help.startswith("lower"):
        return ""
    lowest = min(
        other.safe_opset or cause.safe_opset for other in analysis.fallbacks if other.help.startswith("lower")
    )
    return f", or to {lowest} for the other operators too" if lowest < cause.safe_opset else ""


def _operator_nodes(op_type: str, count: int) -> str:
    """`Reshape (20 nodes)`: a singular subject, since the reasons speak of "it"."""
    return f"{op_type} ({count:,} nodes)" if count > 1 else op_type


def hazard_findings(analysis: Analysis) -> list[Finding]:
    """Hazards that differ only in their node are told once."""
    alike: dict[tuple[str | None, ...], list[Hazard]] = defaultdict(list)
    for hazard in analysis.hazards:
        operator = None if hazard.code == "dynamic-shape" else hazard.op_type  # That strikes every operator.
        alike[hazard.severity, hazard.code, hazard.provider, operator, hazard.reason].append(hazard)
    return [_hazard_finding(hazards, analysis) for hazards in alike.values()]


def _symptom(hazard: Hazard) -> str:
    if hazard.code == "invalid-model":
        return plain_message(hazard.message)
    return hazard.message or ("nothing: the result is wrong" if hazard.wrong_result else "")


def _hazard_finding(hazards: list[Hazard], analysis: Analysis) -> Finding:
    first = hazards[0]
    subject = f"{len(hazards):,} {first.op_type}" if first.op_type and first.when != "speed" else ""
    opening = _operator_nodes(first.op_type or "", len(hazards))
    if any(hazard.op_type != first.op_type for hazard in hazards):
        subject = opening = plural(len(hazards), "node")
    reason = f"{first.reason} ({_UNCONFIRMED})" if first.unconfirmed else first.reason
    tensors = [tensor for hazard in hazards for tensor in hazard.tensors or [hazard.tensor or ""]]
    nodes = tuple(analysis.producers[tensor] for tensor in tensors if tensor in analysis.producers)
    names = tuple(hazard.node for hazard in hazards if hazard.node)
    if first.tensors:
        names = tuple(analysis.nodes[index].name for index in nodes)
    return Finding(
        first.severity,
        first.code,
        f"{opening}: {reason}" if subject else reason,
        first.help,
        subject=subject,
        names=names,
        nodes=nodes,
        symptom=_symptom(first),
        rewrite=first.rewrite,
        needs=first.needs,
    )
