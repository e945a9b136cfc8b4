"""Predicts what ONNX Runtime does with a model on a target: optimises it, places it, and explains that."""

from dataclasses import replace

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.decoder import Decoder, DecoderStep
from onnx_partition.analysis.hazards import placement_hazards
from onnx_partition.analysis.loading import load_hazards, notes
from onnx_partition.analysis.origins import FileNodes
from onnx_partition.analysis.outcome import Outcome
from onnx_partition.model.cache import StepSizes, find_cache, fixed_growth_notes, input_types, step_sizes
from onnx_partition.model.dims import fix_dims, free_dims, open_inputs
from onnx_partition.model.io.files import Model
from onnx_partition.model.repair import find_defects
from onnx_partition.model.sizes import Sizes, measure, nominal_types
from onnx_partition.model.typed_graph import Graph
from onnx_partition.providers.lineage import Lineage, inputs_with_defaults
from onnx_partition.providers.target import Target
from onnx_partition.simulator.copies import find_copies
from onnx_partition.simulator.optimizer.optimize import optimize
from onnx_partition.simulator.place import place

_SEVERITIES = ("error", "warning", "note")


def simulate(model: Model, target: Target, *, steps: bool = False) -> Analysis:
    """With `steps`, the placement of a decoder is also sized for each of its steps."""
    defects = find_defects(model.proto, model.facts)
    result = optimize(model.proto, target, mend=bool(defects))
    hazards = load_hazards(model.proto, target, defects, result)

    placement = place(result, target)
    copies = find_copies(placement)
    sizes = measure(result.proto)
    lineage = Lineage(
        result.proto,
        placement.graph,
        sizes.exact,
        placement.layout.origins,
        inputs_with_defaults(model.proto),
    )
    hazards += placement_hazards(placement, copies, result.names_in_file, lineage)

    file = FileNodes(model.proto.graph, result.unique_names)
    outcome = Outcome(placement, copies, result, sizes, file)
    growth = fixed_growth_notes(model.proto, target.dims, target.shapes)
    analysis = Analysis(
        model=model.name,
        target=target,
        optimizer=None if result.failure else result.version,
        nodes=outcome.nodes(),
        copies=outcome.copies(),
        fallbacks=outcome.fallbacks(),
        hazards=tuple(sorted(hazards, key=lambda hazard: _SEVERITIES.index(hazard.severity))),
        groups=outcome.groups(),
        partitions=outcome.partitions(),
        notes=(*model.interface.notes, *growth, *notes(target, result)),
        free_dims=free_dims(result.proto),
        open_inputs=open_inputs(result.proto),
        edges=outcome.edges(),
        types=outcome.types,
        nominal_bytes=outcome.nominal_bytes,
        constants=frozenset(name for graph in result.graph.all_graphs() for name in graph.initializers),
    )
    cache = find_cache(model.proto)
    if cache is None:
        return analysis

    def sized_for(step: StepSizes) -> DecoderStep:
        nominal = nominal_types(fix_dims(result.proto, shapes=step.shapes))
        resized = Outcome(placement, copies, result, Sizes(sizes.exact, sizes.nominal | nominal), file)
        branches = _branches(placement.graph, cache.switch, step.past > 0)
        return DecoderStep(
            step.new, step.past, resized.nodes(), resized.copies(), resized.nominal_bytes, branches
        )

    decoder = Decoder.of(cache, result.proto)
    if steps:
        sized = map(sized_for, step_sizes(model, cache, input_types(result.proto)))
        decoder = replace(decoder, steps=tuple(sized))
    return replace(
        analysis,
        decoder=decoder,
        fallbacks=tuple(map(decoder.with_sizes_left_free, analysis.fallbacks)),
        hazards=tuple(map(decoder.with_sizes_left_free, analysis.hazards)),
    )


def _branches(graph: Graph, switch: str | None, value: bool) -> dict[str, bool]:
    """Whether each branch that this input picks runs."""
    return {
        branch.path[-1]: (branch.attribute_name == "then_branch") == value
        for node in graph.nodes
        if node.op_type == "If" and node.input(0) == switch
        for branch in node.subgraphs
    }
