"""Each guard of a rewrite has a valid model that it refuses."""

import ast
import contextlib
import inspect
import pkgutil
import re
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from onnx_partition.model.walk import all_graphs
from onnx_partition.rewrites import nodes
from onnx_partition.rewrites.catalogue import REWRITES
from onnx_partition.rewrites.editing import prepared
from onnx_partition.rewrites.families.opset import converted_to
from onnx_partition.rewrites.graph import SourceGraph
from tests.rewrites import refusals
from tests.rewrites.test_families import applied

NEWEST_LOADED = 24
"""The newest opset that every ONNX Runtime under test loads."""
RELEASE = "1.24"
"""Some guards are about the faults of one release."""
SOURCE = Path(nodes.__file__).parent
GUARD = re.compile(r"require\(|raise (InapplicableError|OpsetTooOldError)\b")
REFUSALS = [
    refusal
    for module in pkgutil.iter_modules(refusals.__path__)
    for refusal in import_module(f"{refusals.__name__}.{module.name}").REFUSALS
]
each_refusal = pytest.mark.parametrize("refusal", REFUSALS, ids=lambda each: f"{each.rewrite}: {each.why}")


def model_of(refusal):
    imports = f'["" : {refusal.opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1]'
    graph = re.sub(r"\bms\.", "com.microsoft.", refusal.graph)
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> case {graph}")
    for inner in all_graphs(model.graph):
        for tensor in [tensor for tensor in inner.initializer if tensor.name == "sparse"]:
            indices = onnx.numpy_helper.from_array(np.arange(tensor.dims[0], dtype=np.int64))
            inner.sparse_initializer.add(values=tensor, indices=indices, dims=tensor.dims)
            inner.initializer.remove(tensor)
    return model


@cache
def attempt(refusal):
    """Whether the rewrite changed the model, and the file and line of each guard that objected."""
    places = set()

    def record(*_):
        frame = inspect.currentframe().f_back
        if frame.f_code is nodes.require.__code__:
            frame = frame.f_back
        places.add((Path(frame.f_code.co_filename), frame.f_lineno))

    model = model_of(refusal)
    with mock.patch.object(nodes.InapplicableError, "__init__", record):
        if refusal.to:
            edit = converted_to(SourceGraph(prepared(model), RELEASE), refusal.to)
        else:
            edit = applied(REWRITES[refusal.rewrite], model, RELEASE)
    return bool(edit), places


@each_refusal
def test_a_guard_refuses_the_model(refusal):
    changed, tripped = attempt(refusal)
    assert not changed
    assert tripped, "the rewrite was never tried"


@each_refusal
def test_the_model_is_valid(refusal):
    """ONNX Runtime checks operators, attributes, types and shapes before it looks for kernels."""
    if refusal.opset > NEWEST_LOADED:
        onnx.shape_inference.infer_shapes(model_of(refusal), check_type=True, strict_mode=True)
        return
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with contextlib.suppress(NoKernel):
        onnxruntime.InferenceSession(model_of(refusal).SerializeToString(), options, ["CPUExecutionProvider"])


def guards():
    """Each `require` and each `raise` of the rewrites: its file, its lines and its text."""
    for path in sorted(SOURCE.rglob("*.py")):
        for statement in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(statement, ast.Raise | ast.Expr) and GUARD.match(text := ast.unparse(statement)):
                yield path, range(statement.lineno, statement.end_lineno + 1), text


def test_every_guard_refuses_some_model():
    tripped = {place for refusal in REFUSALS for place in attempt(refusal)[1]}
    found = [guard for guard in guards() if guard[0] != Path(nodes.__file__)]
    idle = [
        f"{path.relative_to(SOURCE)}:{lines[0]}: {text}"
        for path, lines, text in found
        if tripped.isdisjoint((path, line) for line in lines)
    ]
    assert found
    assert not idle, f"{len(idle)} of {len(found)} guards need a case in refusals/:\n" + "\n".join(idle)
