"""Prints how far a rewritten model on a real provider is from its original on the CPU.

run_rewritten.py ORIGINAL REWRITTEN PROVIDER FEEDS.npz
"""

import os
import sys

import numpy as np
import onnx

from onnx_partition.pipeline.sessions import open_session
from onnx_partition.verify import instrument
from onnx_partition.verify.compare import relative_error

CLOSE = 1e-1 if sys.argv[3] == "qnn" else 1e-3  # It computes in half precision.
AMPLIFIERS = ("Atan", "CumSum", "Div", "Floor", "Greater", "Less", "Round", "Sin", "Sigmoid")
CONSTANTS = ("Constant", "ConstantOfShape")
QUANTISERS = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "QuantizeLinear")


def worst_part(original: onnx.ModelProto, rewritten: onnx.ModelProto) -> float:
    """Cuts the model around each rewritten node and before each amplifier, and feeds it the CPU's tensors."""
    changed = set(instrument.changed_tensors(original, rewritten))
    cuts = changed.union(
        *(
            node.input
            for node in original.graph.node
            if node.op_type in AMPLIFIERS + QUANTISERS or changed & {*node.output}
        )
    )
    cuts.intersection_update(*map(instrument.made_tensors, (original, rewritten)))
    # These hold no rounding, and OpenVINO cannot load a model that returns one which it has folded.
    cuts.difference_update(node.output[0] for node in original.graph.node if node.op_type in CONSTANTS)
    instrument.expose(original, sorted(cuts))
    names = [value.name for value in original.graph.output]
    expected = dict(zip(names, open_session(original.SerializeToString()).run(None, feeds), strict=True))
    given = {name: expected[name] for name in sorted(cuts) if expected[name].dtype.kind == "f"}
    outputs = [value.name for value in rewritten.graph.output]
    renamed = instrument.cut_open(rewritten, given)
    for value in rewritten.graph.input[len(rewritten.graph.input) - len(given) :]:
        value.type.tensor_type.shape.SetInParent()
        for _ in given[value.name].shape:
            value.type.tensor_type.shape.dim.add()
    names = [*given, *outputs]
    session = open_session(rewritten.SerializeToString(), provider)
    actual = session.run([renamed.get(name, name) for name in names], feeds | given)
    return max(map(relative_error, (expected[name] for name in names), actual))


*paths, provider = sys.argv[1:4]
feeds = dict(np.load(sys.argv[4]))
expected = open_session(paths[0]).run(None, feeds)
session = open_session(paths[1], provider)
error = max(map(relative_error, expected, session.run(None, feeds)))
if error > CLOSE:
    print(f"{error:.0e} from end to end", flush=True)
print(f"{error:.0e}" if error <= CLOSE else f"{worst_part(*map(onnx.load, paths)):.0e} by part", flush=True)
os._exit(0)  # Some providers crash in their destructors.
