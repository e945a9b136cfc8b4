"""Asks the simulator which nodes a target would place worse in float16."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from onnx_partition.analysis.analysis import CPU, Analysis
from onnx_partition.rewrites.float16.conversion import Converted, Precision
from onnx_partition.rewrites.float16.graph import FloatGraph
from onnx_partition.rewrites.score import Score


def made_on_cpu(analysis: Analysis) -> set[str]:
    """The file's tensors whose nodes run there."""
    origins = (origin for node in analysis.nodes if node.provider == CPU for origin in node.origins)
    return {name for origin in origins for name in origin.outputs}


def as_asked(analysis: Analysis) -> Analysis:
    """Without the warning that some adapters lack float16, which asking for float16 accepts."""
    hazards = (each for each in analysis.hazards if (each.code, each.severity) != ("float16", "warning"))
    return replace(analysis, hazards=tuple(hazards))


def harm(before: Analysis, after: Analysis) -> str:
    """How the converted model is worse; empty if it is not."""
    old, new = Score.of(before), Score.of(as_asked(after))
    if new.optimized < old.optimized:
        return "ONNX Runtime cannot optimise it"
    if added := (new.errors - old.errors) + (new.warnings - old.warnings):
        return f"it adds the hazard {min(added)}"
    return "it adds copies or clusters" if new.copies > old.copies or new.clusters > old.clusters else ""


def misplaced(
    graph: FloatGraph, precision: Precision, converted: Converted, before: Analysis, after: Analysis
) -> set[str]:
    """The float16 nodes to blame: those that fell back or met a hazard, or else those beside the harm."""
    originals = converted.originals
    struck = {tensor for _, tensor in _hazards(after, originals) - _hazards(before, {})}
    struck.update(originals.get(name, name) for name in made_on_cpu(after) & _results(precision, converted))
    blamed = {key for key in precision.nodes if not struck.isdisjoint(graph.main[key].output)}
    if blamed or not harm(before, after):
        return blamed
    copied = _copies(after, originals) - _copies(before, {})
    new_on_cpu = {originals.get(name, name) for name in made_on_cpu(after) - made_on_cpu(before)}
    beside = precision.nodes.intersection(graph.touching({*struck, *copied, *new_on_cpu}))
    return set(beside or precision.nodes)


def _results(precision: Precision, converted: Converted) -> set[str]:
    """The first outputs of the float16 nodes, under their new names."""
    twins = {name: twin for twin, name in converted.originals.items()}
    return {twins.get(key, key) for key in precision.nodes}


def _hazards(analysis: Analysis, originals: Mapping[str, str]) -> set[tuple[str, str]]:
    """Each code with the float32 tensors of the nodes that it strikes, fused ones included."""
    found: set[tuple[str, str]] = set()
    for hazard in as_asked(analysis).hazards:
        if hazard.severity != "note" and hazard.tensor:
            index = analysis.producers.get(hazard.tensor)
            origins = () if index is None else analysis.nodes[index].origins
            tensors = [hazard.tensor, *(name for origin in origins for name in origin.outputs)]
            found.update((hazard.code, originals.get(name, name)) for name in tensors)
    return found


def _copies(analysis: Analysis, originals: Mapping[str, str]) -> Counter[str]:
    return Counter(originals.get(copy.tensor, copy.tensor) for copy in analysis.crossings)
