"""Models of ONNX Runtime's own operators, which optimised transformers and quantised networks use."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, helper, numpy_helper

from onnx_partition.observe.inquiry import name_nodes

_HEAD = '<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]>\n'
_WEIGHT = re.compile(r"(\w+)(?:\[([\d, ]*)\])? (\w+)(?: = \{([^}]*)\})?")
_FREE = {"batch": "2", "length": "4"}


def contrib_models() -> Iterator[tuple[str, str, ModelProto]]:
    """Each entry of contrib.txt in float and float16, with its dimensions free and fixed."""
    text = re.sub(r"(?m)^#.*\n", "", Path(__file__).with_name("contrib.txt").read_text())
    for entry in text.strip().split("\n\n"):
        for element in ("float", "float16"):
            typed = re.sub(r"\bT\b", element, entry)
            fixed = re.sub(r"\b(batch|length)\b", lambda match: _FREE[match[1]], typed)
            for form, source in (("free", typed), ("fixed", fixed)):
                model = _build(source)
                yield f"{model.graph.name}-{element}-{form}", model.graph.node[-1].op_type, model


def _build(entry: str) -> ModelProto:
    signature, *lines = entry.splitlines()
    body = "\n".join(line for line in lines if not line.startswith("weights:"))
    model = onnx.parser.parse_model(f"{_HEAD}{signature} {{\n{body}\n}}".replace("ms.", "com.microsoft."))
    for line in lines:
        if line.startswith("weights:"):
            for element, shape, name, values in _WEIGHT.findall(line.removeprefix("weights:")):
                model.graph.initializer.append(_weight(element, shape, name, values))
    name_nodes(model)
    return model


def _weight(element: str, shape: str, name: str, values: str) -> onnx.TensorProto:
    dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(element.upper()))
    sizes = [int(size) for size in re.findall(r"\d+", shape)]
    numbers = np.array(values.split(","), float) if values else np.arange(np.prod(sizes)) % 3 + 1
    return numpy_helper.from_array(numbers.astype(dtype).reshape(sizes), name)
