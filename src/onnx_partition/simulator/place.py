"""The steps by which ONNX Runtime places an optimised graph, in its order."""

from onnx_partition.model.editing import Names
from onnx_partition.providers.target import Target
from onnx_partition.simulator.optimizer.optimize import Optimized
from onnx_partition.simulator.partitioners.claim import assign
from onnx_partition.simulator.passes.casts import cancel_casts, place_leftovers
from onnx_partition.simulator.passes.graph_fusion import fused_graphs
from onnx_partition.simulator.passes.late_fusions import fuse_across_borders
from onnx_partition.simulator.passes.layout.passes import push_on_cpu
from onnx_partition.simulator.passes.quantized_units import fuse_quantized_units
from onnx_partition.simulator.passes.range_fusion import slice_ranges
from onnx_partition.simulator.state import Placement


def place(result: Optimized, target: Target) -> Placement:
    names = Names.of(result.proto.graph)
    placement = assign(result.graph, target, names, result.bodies)
    place_leftovers(placement)
    # With clusters and no copy nodes, these passes would change no copy.
    if placement.device or not target.preferred.claims_subgraphs:
        fuse_across_borders(placement)
        push_on_cpu(placement, names)
        fuse_quantized_units(placement)
        slice_ranges(placement, names)
        cancel_casts(placement)
    placement.fused = fused_graphs(placement)
    return placement
