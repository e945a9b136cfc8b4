"""Makes small models, and runs them on ONNX Runtime's CPU."""

import os

import numpy as np
import onnx
import onnxruntime

from tools.lab.differential.drawing import Draw

EXAMPLES = int(os.environ.get("REWRITE_EXAMPLES", 10))
NEWEST_OPSET = 24
"""That every ONNX Runtime under test loads. Replacements for newer operators use none that has changed."""


def draws():
    return map(Draw, range(EXAMPLES))


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(
        None, feeds
    )


def runs(case):
    try:
        run(case.model, case.feeds)
    except Exception:
        return False
    return True


def assert_same(case, rewritten):
    rewritten.opset_import[0].version = min(rewritten.opset_import[0].version, NEWEST_OPSET)
    if case.reference:
        from onnx.reference import ReferenceEvaluator

        with np.errstate(all="ignore"):
            wanted = ReferenceEvaluator(case.model).run(None, case.feeds)
    else:
        wanted = run(case.model, case.feeds)
    for expected, actual in zip(wanted, run(rewritten, case.feeds), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=case.tolerance, atol=case.tolerance)
        else:
            np.testing.assert_array_equal(actual, expected)


def parse(text, opset=18, functions=""):
    head = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(f"{head} case {text} {functions}")
