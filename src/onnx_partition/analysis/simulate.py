"""Predicts what ONNX Runtime does with a model on a target: optimises it, places it, and explains that."""

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.hazards import placement_hazards
from onnx_partition.analysis.loading import load_hazards, notes
from onnx_partition.analysis.origins import FileNodes
from onnx_partition.analysis.outcome import Outcome
from onnx_partition.model.dims import free_dims, open_inputs
from onnx_partition.model.io.files import Model
from onnx_partition.model.repair import find_defects
from onnx_partition.model.sizes import measure
from onnx_partition.providers.lineage import Lineage, inputs_with_defaults
from onnx_partition.providers.target import Target
from onnx_partition.simulator.copies import find_copies
from onnx_partition.simulator.optimizer.optimize import optimize
from onnx_partition.simulator.place import place

_SEVERITIES = ("error", "warning", "note")


def simulate(model: Model, target: Target) -> Analysis:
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

    outcome = Outcome(placement, copies, result, sizes, FileNodes(model.proto.graph, result.unique_names))
    return Analysis(
        model=model.name,
        target=target,
        optimizer=None if result.failure else result.version,
        nodes=outcome.nodes(),
        copies=outcome.copies(),
        fallbacks=outcome.fallbacks(),
        hazards=tuple(sorted(hazards, key=lambda hazard: _SEVERITIES.index(hazard.severity))),
        groups=outcome.groups(),
        partitions=outcome.partitions(),
        notes=(*model.interface.notes, *notes(target, result)),
        free_dims=free_dims(result.proto),
        open_inputs=open_inputs(result.proto),
        edges=outcome.edges(),
        types=outcome.types,
        nominal_bytes=outcome.nominal_bytes,
        constants=frozenset(name for graph in result.graph.all_graphs() for name in graph.initializers),
    )
