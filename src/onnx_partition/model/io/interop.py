"""Takes models from GraphSurgeon and onnx-ir. Neither is imported here: whoever holds one has done that."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from onnx import ModelProto

from onnx_partition.errors import InputError
from onnx_partition.support.text import one_line

if TYPE_CHECKING:
    import onnx_graphsurgeon
    import onnx_ir

    ForeignModel: TypeAlias = onnx_graphsurgeon.Graph | onnx_ir.Model
else:
    ForeignModel = Any


def exported(source: object) -> tuple[ModelProto, Path | None] | None:
    """The proto that the source's own library would save, and the folder of its external data, if known.

    None if the source is neither a GraphSurgeon Graph nor an onnx-ir Model.
    """
    gs, ir = sys.modules.get("onnx_graphsurgeon"), sys.modules.get("onnx_ir")
    try:
        if gs and isinstance(source, gs.Graph):
            return _from_graphsurgeon(gs, source), None
        if ir and isinstance(source, ir.Model):
            return ir.to_proto(source), _data_folder(ir, source)
    except InputError:
        raise
    except Exception as error:  # A damaged graph makes these libraries raise all kinds.
        raise InputError(f"the {type(source).__name__} cannot be saved as ONNX: {one_line(error)}") from error
    return None


def _from_graphsurgeon(gs: Any, graph: Any) -> ModelProto:
    # Exporting adds to the lists of domains, so it is given copies.
    owners = [graph, *graph.functions]
    domains = [owner.import_domains for owner in owners]
    try:
        for owner, own in zip(owners, domains, strict=True):
            owner.import_domains = None if own is None else list(own)
        proto: ModelProto = gs.export_onnx(graph)
    finally:
        for owner, own in zip(owners, domains, strict=True):
            owner.import_domains = own
    return proto


def _data_folder(ir: Any, model: Any) -> Path | None:
    tensors = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    tensors += [entry.value for node in model.graph.all_nodes() for entry in node.attributes.values()]
    folders = {Path(tensor.base_dir) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
    if len(folders) > 1:
        raise InputError("the Model has external data in several folders; save it, and pass its path")
    return next(iter(folders), None)
