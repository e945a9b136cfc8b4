"""Describes an ONNX model from outside, as an InferenceSession would. Only splitting imports this."""

from collections.abc import Iterable

from onnx import GraphProto, ModelProto, TensorProto, TypeProto, ValueInfoProto

from onnx_partition.pipeline.manifest import Argument, Manifest, Metadata, Stage

_FIRST_IR_WITH_DEFAULTS = 4
_NO_VERSION = 2**63 - 1


def manifest_for(original: ModelProto, stages: Iterable[Stage]) -> Manifest:
    """The manifest of these stages, with the inputs, outputs and metadata of the model that they replace."""
    graph, weights = original.graph, weight_names(original.graph)
    return Manifest(
        inputs=tuple(_argument(value) for value in graph.input if value.name not in weights),
        outputs=tuple(_argument(value) for value in graph.output),
        stages=tuple(stages),
        overridable=tuple(map(_argument, overridable_inputs(original))),
        metadata=Metadata(
            producer_name=original.producer_name,
            graph_name=graph.name,
            graph_description=graph.doc_string,
            domain=original.domain,
            description=original.doc_string,
            version=original.model_version if original.HasField("model_version") else _NO_VERSION,
            custom_metadata_map={entry.key: entry.value for entry in original.metadata_props},
        ),
    )


def weight_names(graph: GraphProto) -> set[str]:
    dense = {tensor.name for tensor in graph.initializer}
    return dense.union(tensor.values.name for tensor in graph.sparse_initializer)


def overridable_inputs(proto: ModelProto) -> list[ValueInfoProto]:
    """The inputs that have a default. IR 3 lists every weight as an input, and lets none be fed."""
    defaults = weight_names(proto.graph) if proto.ir_version >= _FIRST_IR_WITH_DEFAULTS else set()
    return [value for value in proto.graph.input if value.name in defaults]


def _argument(value: ValueInfoProto) -> Argument:
    inner = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in inner.tensor_type.shape.dim
    ]
    return Argument(value.name, _type_name(value.type), shape)


def _type_name(proto: TypeProto) -> str:
    match proto.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({_element(proto.tensor_type.elem_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({_element(proto.sparse_tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_name(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(proto.optional_type.elem_type)})"
        case "map_type":
            return f"map({_element(proto.map_type.key_type)},{_type_name(proto.map_type.value_type)})"
    return ""


def _element(number: int) -> str:
    return TensorProto.DataType.Name(number).lower()
