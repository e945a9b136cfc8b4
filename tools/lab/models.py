"""Reads a model for the lab, with the node names by which ONNX Runtime's log can be understood."""

import hashlib
import os
from pathlib import Path

import onnx
from onnx import ModelProto

from onnx_partition.observe.inquiry import name_nodes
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
