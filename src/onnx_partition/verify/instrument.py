"""Edits private copies of models, so that their insides can be seen, fed and repeated."""

import contextlib
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
import onnx.inliner
from onnx import ModelProto, NodeProto, TensorProto, helper

from onnx_partition.model.editing import Names
from onnx_partition.model.schemas import GENERATORS
from onnx_partition.model.walk import all_graphs, all_nodes, top_bodies
from onnx_partition.model.weights import all_tensors
from onnx_partition.verify.compare import TOLERANCES

_FLOATS = {
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.FLOAT16: "float16",
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
}


def inline_functions(proto: ModelProto) -> None:
    """Writes the model's own functions out in place, where ONNX can."""
    if proto.functions:
        with contextlib.suppress(RuntimeError, onnx.checker.ValidationError):
            proto.CopyFrom(onnx.inliner.inline_local_functions(proto))


def made_tensors(proto: ModelProto) -> list[str]:
    """The outputs of the main graph's nodes, in file order."""
    return [name for node in proto.graph.node for name in node.output if name]


def drop_annotations(proto: ModelProto) -> None:
    """Removes what can stop a load but cannot change a result: stated types, and repeated node names."""
    for graph in all_graphs(proto.graph):
        del graph.value_info[:]
        names = set()
        for node in graph.node:
            if node.name in names:
                node.name = ""
            names.add(node.name)


def expose(proto: ModelProto, tensors: Iterable[str]) -> None:
    present = {value.name for value in proto.graph.output}
    for name in dict.fromkeys(tensors):
        if name not in present:
            proto.graph.output.add(name=name)


def probe_magnitudes(proto: ModelProto, tensors: Iterable[str]) -> dict[str, str]:
    """Adds nodes that find each float tensor's largest magnitude, and returns the names of their results."""
    probes = {name: f"{name}#largest" for name in tensors}
    for name, probe in probes.items():
        proto.graph.node.extend(
            [
                helper.make_node("Cast", [name], [f"{name}#float"], to=TensorProto.FLOAT),
                helper.make_node("Abs", [f"{name}#float"], [f"{name}#size"]),
                helper.make_node("ReduceMax", [f"{name}#size"], [probe], keepdims=0),
            ]
        )
    return probes


def refuse_misfit_masks(proto: ModelProto) -> None:
    """Makes a run fail if an Attention's mask has neither one row nor one for each query.

    The CPU kernel does not check that, and reads such a mask with the wrong strides.
    """
    for graph in all_graphs(proto.graph):
        for node in list(graph.node):
            if node.op_type == "Attention" and not node.domain and any(node.input[3:4]):
                queries, rows, mask, spread, fit = (f"{node.output[0]}#fit{step}" for step in range(5))
                graph.node.extend(
                    [
                        helper.make_node("Shape", [node.input[0]], [queries], start=-2, end=-1),
                        helper.make_node("Shape", [node.input[3]], [rows], start=-2, end=-1),
                        helper.make_node("ConstantOfShape", [rows], [mask]),
                        helper.make_node("Expand", [mask, queries], [spread]),
                        helper.make_node("Reshape", [spread, queries], [fit], allowzero=1),
                    ]
                )


def random_outputs(proto: ModelProto) -> set[str]:
    return {node.output[0] for node in _unseeded(proto)}


def seed_random_nodes(proto: ModelProto, shared: Collection[str]) -> None:
    """Seeds each random node, so that a fresh session repeats its numbers and a change in them shows.

    A node whose output is `shared` with the other model has a seed of its own. The rest have one between
    them, which lets a renamed node still match.
    """
    for node in _unseeded(proto):
        seed = 2 + zlib.crc32(node.output[0].encode()) % 2**20 if node.output[0] in shared else 1
        node.attribute.append(
            helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed))
        )


def _unseeded(proto: ModelProto) -> Iterator[NodeProto]:
    for body in top_bodies(proto):
        for node in all_nodes(body):
            is_random = node.op_type in GENERATORS or (node.op_type == "Dropout" and len(node.input) > 2)
            if is_random and not node.domain and all(item.name != "seed" for item in node.attribute):
                yield node


def changed_tensors(original: ModelProto, candidate: ModelProto) -> list[str]:
    """The tensors that both models make, but not by the same node with the same weights."""
    producers = {name: node for node in original.graph.node for name in node.output if name}
    weights = {tensor.name: tensor for tensor in original.graph.initializer}
    altered = {tensor.name for tensor in candidate.graph.initializer if weights.get(tensor.name) != tensor}
    return [
        name
        for node in candidate.graph.node
        for name in node.output
        if name in producers and (producers[name] != node or not altered.isdisjoint(node.input))
    ]


def cut_open(proto: ModelProto, examples: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Makes each named tensor an input for its readers, and returns the outputs that show it as computed."""
    names = Names.of(proto.graph)
    renamed = {name: names.fresh(f"{name}#made") for name in examples}
    for node in proto.graph.node:
        node.output[:] = [renamed.get(name, name) for name in node.output]
    for value in proto.graph.output:
        value.name = renamed.get(value.name, value.name)
    for name, example in examples.items():
        element = helper.np_dtype_to_tensor_dtype(example.dtype)
        proto.graph.input.append(helper.make_tensor_value_info(name, element, None))
    expose(proto, renamed.values())
    return renamed


def element_types(proto: ModelProto) -> set[int]:
    """The types that the model computes with. A weight that is only stored in a type does not count."""
    nodes = [node for body in top_bodies(proto) for node in all_nodes(body)]
    used = {value.type.tensor_type.elem_type for value in (*proto.graph.input, *proto.graph.output)}
    cast_only = {node.input[0] for node in nodes if node.op_type == "Cast" and node.input}
    used.update(tensor.data_type for tensor in all_tensors(proto) if tensor.name not in cast_only)
    used.update(
        item.i for node in nodes if node.op_type == "Cast" for item in node.attribute if item.name == "to"
    )
    return used


def model_tolerance(proto: ModelProto) -> float:
    """What rounding explains in the coarsest floating-point type that the model computes with."""
    used = element_types(proto)
    return TOLERANCES[next((name for number, name in _FLOATS.items() if number in used), "float32")]
