"""Each guard of a rewrite has a valid model that it refuses."""

import contextlib
import inspect
import pkgutil
import re
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest import mock

import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from onnx_partition.rewrites import nodes
from onnx_partition.rewrites.catalogue import REWRITES
from onnx_partition.rewrites.editing import prepared
from onnx_partition.rewrites.families.opset import moved_to
from onnx_partition.rewrites.graph import Graph
from tests.rewrites import refusals
from tests.rewrites.test_families import applied

REFUSALS = [
    refusal
    for module in pkgutil.iter_modules(refusals.__path__)
    for refusal in import_module(f"{refusals.__name__}.{module.name}").REFUSALS
]
each_refusal = pytest.mark.parametrize("refusal", REFUSALS, ids=lambda each: f"{each.rewrite}: {each.why}")


def model_of(refusal):
    imports = f'["" : {refusal.opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1]'
    graph = re.sub(r"\bms\.", "com.microsoft.", refusal.graph)
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> case {graph}")


@cache
def attempt(refusal):
    """Whether the rewrite changed the model, and the file and line of the last guard that objected."""
    places = [None]

    def record(*_):
        frame = inspect.currentframe().f_back
        if frame.f_code is nodes.require.__code__:
            frame = frame.f_back
        places.append((Path(frame.f_code.co_filename), frame.f_lineno))

    model = model_of(refusal)
    with mock.patch.object(nodes.InapplicableError, "__init__", record):
        if refusal.to:
            edit = moved_to(Graph(prepared(model), onnxruntime.__version__), refusal.to)
        else:
            edit = applied(REWRITES[refusal.rewrite], model)
    return bool(edit), places[-1]


@each_refusal
def test_a_guard_refuses_the_model(refusal):
    changed, guard = attempt(refusal)
    assert not changed
    assert guard, "the rewrite was never tried"


@each_refusal
def test_the_model_is_valid(refusal):
    """ONNX Runtime checks operators, attributes, types and shapes before it looks for kernels."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with contextlib.suppress(NoKernel):
        onnxruntime.InferenceSession(model_of(refusal).SerializeToString(), options, ["CPUExecutionProvider"])
