"""The random graphs as an NPU gets them: with their sizes fixed, and quantised."""

import random

import numpy as np
import onnx.inliner
from onnx import ModelProto, TensorProto, helper, numpy_helper

from onnx_partition.model.dims import fix_dims, free_dims
from onnx_partition.model.editing import set_nodes
from onnx_partition.model.walk import opsets
from onnx_partition.observe.cutting import prune_model
from tools.lab.cases.case import Case
from tools.lab.cases.image_graphs import image_case
from tools.lab.cases.random_graphs import random_case

_KEEP_SCALE = "Expand Flatten Gather MaxPool Reshape Resize Slice Split Squeeze Tile Transpose Unsqueeze"
_FIRST_INPUT_ONLY = ("Clip", "Pad", "Resize")
_LEFT_ALONE = ("Cast", "Constant", "DequantizeLinear", "QuantizeLinear", "Shape")
_BIASED = (
    "BatchNormalization",
    "Conv",
    "ConvTranspose",
    "Gemm",
    "InstanceNormalization",
    "LayerNormalization",
)


def fixed_case(seed: int, index: int) -> Case:
    return Case(f"fixed-{seed}-{index}", "", _fixed(seed, index).SerializeToString())


def quantized_case(seed: int, index: int) -> Case:
    model = onnx.inliner.inline_local_functions(_fixed(seed, index))
    _quantize(model, random.Random(f"{seed}/{index}"))
    return Case(f"quantized-{seed}-{index}", "", model.SerializeToString())


def _fixed(seed: int, index: int) -> ModelProto:
    model = (image_case if index % 2 else random_case)(seed, index).model
    return fix_dims(model, {name: 1 if name == "batch" else 6 for name in free_dims(model)})


def _quantize(model: ModelProto, generator: random.Random) -> None:
    """Puts most nodes of the main graph between DequantizeLinear and QuantizeLinear, as a quantiser does."""
    graph, typed = model.graph, onnx.shape_inference.infer_shapes(model).graph
    values = (*typed.input, *typed.value_info, *typed.output)
    floats = {value.name for value in values if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    weights = {w.name: tuple(w.dims) for w in graph.initializer if w.data_type == TensorProto.FLOAT}
    element = generator.choice(["uint8", "uint8", "uint16" if opsets(model)[""] >= 21 else "int8"])
    nodes: list[onnx.NodeProto] = []
    rounded: dict[str, tuple[str, list[str]]] = {}

    def constant(array: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(array, f"q{len(graph.initializer)}"))
        return graph.initializer[-1].name

    def add(op_type: str, *inputs: str, **attributes: int) -> str:
        name = f"{op_type.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [name], f"n_{name}", **attributes))
        return name

    def scales(kind: str, *shape: int) -> list[str]:
        scale = np.full(shape, generator.uniform(0.01, 0.1), "float32")
        return [constant(scale), constant(np.zeros(shape, kind))]

    def round_off(name: str, given: list[str] | None = None) -> str:
        if name not in rounded:
            given = given or scales(element)
            rounded[name] = add("DequantizeLinear", add("QuantizeLinear", name, *given), *given), given
        return rounded[name][0]

    def stored(node: onnx.NodeProto, slot: int) -> str:
        shape, is_weighted = weights[node.input[slot]], node.op_type in (*_BIASED, "MatMul")
        kind = (
            "int32" if slot == 2 and is_weighted else element.replace("16", "8") if is_weighted else element
        )
        if (node.op_type, slot) == ("Conv", 1) and opsets(model)[""] >= 13 and generator.random() < 0.5:
            return add(
                "DequantizeLinear", constant(np.ones(shape, "int8")), *scales("int8", shape[0]), axis=0
            )
        return add("DequantizeLinear", constant(np.ones(shape, kind)), *scales(kind))

    for node in graph.node:
        is_quantized = node.op_type not in _LEFT_ALONE and generator.random() < 0.9
        first = node.input[0] if node.input else ""
        for slot, name in enumerate(node.input):
            wanted = is_quantized and not (slot and node.op_type in _FIRST_INPUT_ONLY)
            if wanted and name in weights:
                node.input[slot] = stored(node, slot)
            elif name in rounded or (wanted and name in floats):
                node.input[slot] = round_off(name)
        nodes.append(node)
        for name in [name for name in node.output if is_quantized and name in floats]:
            round_off(
                name, rounded[first][1] if node.op_type in _KEEP_SCALE.split() and first in rounded else None
            )
    for output in graph.output:
        output.name = rounded.get(output.name, [output.name])[0]
    set_nodes(graph, nodes)
    prune_model(model)
