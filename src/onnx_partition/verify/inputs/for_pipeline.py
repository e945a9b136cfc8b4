"""Generates inputs for a pipeline whose original model is not at hand."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from onnx_partition.errors import InputError
from onnx_partition.model.dims import fix_dims
from onnx_partition.model.io.files import read_model
from onnx_partition.pipeline.manifest import Argument
from onnx_partition.pipeline.manifest_file import read_manifest
from onnx_partition.pipeline.values import Values
from onnx_partition.support.text import StrPath
from onnx_partition.verify.inputs.generator import InputGenerator


def candidate_feeds(
    folder: StrPath, dims: Mapping[str, int] | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> Iterator[Values]:
    """Input sets of several sizes, to try until one runs."""
    generator = InputGenerator(fix_dims(_joined_stages(Path(folder)), dims, shapes))
    return (generator.make(recipe, 0) for recipes in generator.recipes() for recipe in reversed(recipes))


def _joined_stages(folder: Path) -> ModelProto:
    """All the stages' nodes in one graph. It shows how the inputs are used, and is never run."""
    manifest, joined = read_manifest(folder), ModelProto()
    declared: dict[str, ValueInfoProto] = {}
    for stage in manifest.stages:
        graph = read_model(folder / stage.file).proto.graph
        joined.graph.node.extend(graph.node)
        joined.graph.initializer.extend(graph.initializer)
        values = {value.name: value for value in graph.input}
        for port in stage.inputs:
            joined.graph.node.append(helper.make_node("Identity", [port.tensor], [port.name]))
            if port.name in values:
                declared.setdefault(port.tensor, values[port.name])
        for port in stage.outputs:
            joined.graph.node.append(helper.make_node("Identity", [port.name], [port.tensor]))
    for argument in manifest.inputs:
        if argument.name in declared:
            joined.graph.input.add(name=argument.name, type=declared[argument.name].type)
        elif any(output.name == argument.name for output in manifest.outputs):
            joined.graph.input.append(_passed_through(argument))
    return joined


def _passed_through(argument: Argument) -> ValueInfoProto:
    try:
        element = TensorProto.DataType.Value(argument.type.removeprefix("tensor(")[:-1].upper())
        return helper.make_tensor_value_info(argument.name, element, argument.shape)
    except ValueError:
        raise InputError(f"cannot generate the input {argument.name!r}; give --inputs FILE.npz") from None
