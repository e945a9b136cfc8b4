"""Puts a conversion into words: what is in float16, what stayed in float32 and why, and what was measured."""

from collections import defaultdict
from collections.abc import Mapping

from onnx_partition.rewrites.float16.choice import Choice
from onnx_partition.rewrites.float16.graph import FloatGraph
from onnx_partition.rewrites.float16.reasons import Reason
from onnx_partition.support.wording import format_bytes, format_share, operator_counts, plural, some_names
from onnx_partition.verify.accumulation import Product
from onnx_partition.verify.half_trials import HalfTrials

_NAMES_WIDTH = 60


def summary(graph: FloatGraph, choice: Choice, products: Mapping[str, Product]) -> str:
    precision, sizes = choice.precision, graph.large_weights
    parts = [f"{len(precision.nodes):,} of {plural(len(graph.float_nodes), 'float node')}"]
    flops = {key: product.flops for key, product in products.items() if key in graph.float_nodes}
    if total := sum(flops.values()):
        share = format_share(sum(flops.get(key, 0) for key in precision.nodes), total)
        parts.append(f"{share} of the products' arithmetic")
    if sizes:
        share = format_share(sum(sizes[name] for name in precision.weights), sum(sizes.values()))
        parts.append(f"{share} of the weights")
    return f"{', '.join(parts)}, with {plural(len(choice.converted.casts), 'Cast')}"


def kept_notes(graph: FloatGraph, choice: Choice) -> list[str]:
    """One for each reason."""
    operators, names, weights = defaultdict(list), defaultdict(list), defaultdict(list)
    for key, node in graph.float_nodes.items():
        if key not in choice.precision.nodes:
            inherited = (choice.kept.get(name) for name in node.input if name in graph.large_weights)
            reason = choice.kept.get(key) or next(filter(None, inherited), Reason.CASTS)
            operators[reason].append(node.op_type)
            names[reason].append(node.name or key)
    for name, size in graph.large_weights.items():
        if name not in choice.precision.weights:
            weights[choice.kept[name]].append(size)
    notes = []
    for reason in Reason:
        parts = []
        if reason in operators:
            parts.append(f"{operator_counts(operators[reason])} ({some_names(names[reason], _NAMES_WIDTH)})")
        if reason in weights:
            parts.append(f"{plural(len(weights[reason]), 'weight')} of {format_bytes(sum(weights[reason]))}")
        if parts:
            notes.append(f"kept in float32, since {reason.value}: {'; '.join(parts)}")
    return notes


def measurement_notes(
    graph: FloatGraph, choice: Choice, trials: HalfTrials, tolerance: float, *, generated: bool
) -> list[str]:
    figures = [f"{choice.error:.2g} with a GPU's rounding emulated"]
    figures += [f"{error:.2g} on {device}" for device, error in choice.device_errors.items()]
    notes = [f"the error of float16 is {' and '.join(figures)}; the tolerance is {tolerance:g}"]
    direct = {*trials.judged, *trials.saturated}
    if others := [value.name for value in graph.proto.graph.output if value.name not in direct]:
        notes.append(
            f"that error is of the floats behind {some_names(others, _NAMES_WIDTH)}; where two scores are "
            "as close as that, a selection or an integer can change"
        )
    if trials.saturated:
        notes.append(
            f"generated inputs leave {some_names(list(trials.saturated), _NAMES_WIDTH)} near 0, so that "
            "error is the most by which the change in the logits could move a probability"
        )
    if not choice.precision.nodes:
        way_out = "; a larger --tolerance converts more" if Reason.ROUNDING in choice.kept.values() else ""
        notes.append(f"only weights are in float16, so the file is smaller but runs as before{way_out}")
    if generated:
        notes.append(
            "the ranges and errors of float16 come only from generated inputs, and real ones may overflow "
            "or lose more; give --inputs FILE.npz"
        )
    return notes
