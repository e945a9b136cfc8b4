"""Offers an operator to a plugin, as one node whose inputs have no sizes and whose attributes are blank."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import onnx
import onnxruntime as ort
from onnx import TensorProto, helper

from onnx_partition.pipeline.described_session import log_to
from onnx_partition.pipeline.manifest import SessionSettings
from onnx_partition.pipeline.sessions import open_session, session_options

_BLANKS = {
    "INT": 1, "FLOAT": 1.0, "STRING": "a", "INTS": [1], "FLOATS": [1.0], "STRINGS": ["a"],
    "TENSOR": helper.make_tensor("", TensorProto.FLOAT, [1], [0]),
}  # fmt: skip
# The others take more than a blank: a nested graph, or shapes that fit.
_WRITTEN = {
    "If": "(bool c, float x) => (float y) { y = If<then_branch = a () => (float t) { t = Abs(x) },"
    " else_branch = b () => (float e) { e = Neg(x) }>(c) }",
    "Loop": "(int64 n, bool c, float x) => (float y) { y = Loop<body = b (int64 i, bool d, float s) =>"
    " (bool e, float t) { e = Identity(d) t = Abs(s) }>(n, c, x) }",
    "Scan": "(float[2] x) => (float[2] y) { y = Scan<num_scan_inputs = 1, body = b (float s) =>"
    " (float t) { t = Abs(s) }>(x) }",
}


def offer(provider: str, operator: str, attempt: int, log: str) -> dict[str, bool]:
    """The verbose log tells what became of it. Each attempt has other inputs, and there are only so many."""
    log_to(log)
    models = list(_models(_schemas()[operator])) if operator in _schemas() else []
    if attempt < len(models):
        options = session_options(SessionSettings("disable", threads=1))
        options.log_severity_level = 0
        with contextlib.suppress(Exception):
            open_session(models[attempt].SerializeToString(), provider, {}, options)
    return {"offered": attempt < len(models)}


@functools.cache
def _schemas() -> dict[str, Any]:
    """Each operator's newest that is not deprecated."""
    schemas = ort.capi._pybind_state.get_all_operator_schema()
    schemas.sort(key=lambda schema: (not schema.deprecated, schema.since_version))
    return {f"{schema.domain}:{schema.name}".lstrip(":"): schema for schema in schemas}


def _models(schema: Any) -> Iterator[onnx.ModelProto]:
    imports = [
        helper.make_opsetid(*each) for each in ({"": 17} | {schema.domain: schema.since_version}).items()
    ]
    if schema.name in _WRITTEN:
        graph = onnx.parser.parse_graph(f"offer {_WRITTEN[schema.name]}")
        yield helper.make_model(graph, opset_imports=imports, ir_version=10)
        return
    required = {name: each.type.name for name, each in schema.attributes.items() if each.required}
    attributes = {name: _BLANKS[kind] for name, kind in required.items() if kind in _BLANKS}
    if schema.name == "EPContext":
        attributes["source"] = "OpenVINOExecutionProvider"
    slots = [(schema.min_input, max(schema.min_output, 1)), (len(schema.inputs), len(schema.outputs))]
    for (reads, makes), rank in itertools.product(dict.fromkeys(slots), (None, 2, 3, 4)):
        inputs = [
            helper.make_tensor_value_info(f"x{slot}", _element(formal), rank and [None] * rank)
            for slot, formal in enumerate(schema.inputs[:reads])
        ]
        outputs = [onnx.ValueInfoProto(name=f"y{slot}") for slot in range(makes)]
        names = ([value.name for value in side] for side in (inputs, outputs))
        node = helper.make_node(schema.name, *names, domain=schema.domain, **attributes)
        graph = helper.make_graph([node], "offer", inputs, outputs)
        yield helper.make_model(graph, opset_imports=imports, ir_version=10)


def _element(formal: Any) -> int:
    names = sorted(kind[7:-1].upper() for kind in formal.types if kind.startswith("tensor("))
    name = next((name for name in ("FLOAT", "INT64", "UINT8", *names) if name in names), "FLOAT")
    return TensorProto.DataType.Value(name)
