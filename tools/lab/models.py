"""Reads a model for the lab, with the node names by which ONNX Runtime's log can be understood."""

import hashlib
import os
from collections import Counter
from pathlib import Path

import onnx
from onnx import ModelProto

from onnx_partition.model.walk import all_graphs, all_nodes
from tools.lab.targets import LabError

Source = str | os.PathLike[str] | ModelProto


def load(source: Source) -> ModelProto:
    """The model without its external data. ONNX text is parsed, and its nodes are named."""
    if isinstance(source, ModelProto):
        return source
    path = Path(source)
    try:
        if path.suffix != ".onnxtxt":
            return onnx.load(path, load_external_data=False)
        model = onnx.parser.parse_model(path.read_text())
    except Exception as error:  # Each parser has errors of its own.
        raise LabError(f"cannot read {path}: {error}") from None
    name_nodes(model)
    return model


def text_digest(path: Path) -> str:
    """Changes when a model in ONNX text does, but not with its comments or its layout."""
    words = [word for line in path.read_text().splitlines() for word in line.partition("#")[0].split()]
    return hashlib.sha256("".join(words).encode()).hexdigest()[:12]


def name_nodes(model: ModelProto) -> bool:
    """Gives every node a name of its own, and says whether any changed.

    A name that repeats within one graph is left, because ONNX Runtime refuses that model.
    """
    for graph in all_graphs(model.graph):
        names = [node.name for node in graph.node if node.name]
        if len(names) != len(set(names)):
            return False
    seen, changed = set(), False
    for index, node in enumerate(all_nodes(model.graph)):
        if not node.name or node.name in seen:
            node.name, changed = f"{node.name or node.op_type}_{index}", True
            while node.name in seen:
                node.name += "_"
        seen.add(node.name)
    return changed


def uniquely_made(model: ModelProto) -> set[str]:
    """The tensors whose name identifies one node of the file."""
    makers = Counter(name for node in all_nodes(model.graph) for name in node.output if name)
    return {name for name, count in makers.items() if count == 1}
