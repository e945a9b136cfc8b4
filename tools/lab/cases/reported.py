"""Faults that users reported, and others that the drawn models do not meet, each beside a sound twin."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from tools.lab.cases.trial import Run, Trial
from tools.lab.compute import plain_feeds

_CACHE = "float[1,2,4,16]"


@dataclass(frozen=True)
class Reported:
    name: str
    providers: str
    code: str
    severity: str
    fault: str
    """`run` or `wrong`."""
    text: str
    twin: tuple[str, str]
    """The replacement in `text` that makes it sound."""
    dims: Mapping[str, int] = field(default_factory=dict)
    feeds: Mapping[str, Any] = field(default_factory=dict)
    opset: int = 19
    earlier: Mapping[str, Any] | None = None
    """Feeds that differ in a run before the faulty one."""

    def trial(self, sound: bool = False) -> Trial:
        text = self.text.replace(*self.twin) if sound else self.text
        head = f'<ir_version: 10, opset_import: ["" : {self.opset}, "com.microsoft" : 1]>'
        model = onnx.parser.parse_model(f"{head} case {text}".replace("ms.", "com.microsoft."))
        names = {value.name for value in model.graph.input}
        feeds = plain_feeds(model, self.dims) | {k: v for k, v in self.feeds.items() if k in names}
        earlier = [Run(feeds | dict(self.earlier))] if self.earlier else []
        return Trial(self.name, self.code, model, [*earlier, Run(feeds)])


REPORTED = [
    Reported(
        "gated linear unit", "dml", "fused-gate", "error", "wrong",
        "(float[1,4,5] x) => (y) { a, b = Split <axis = 1, num_outputs = 2> (x)"
        "g = Sigmoid(b) y = Mul(a, g) }",
        ("Mul(a", "Mul(b"),
    ),
    Reported(
        "causal attention", "dml", "attention-causal", "error", "wrong",
        "(float[1,4,16] x) => (y) {"
        "y = ms.MultiHeadAttention <num_heads = 2, unidirectional = 1> (x, x, x) }",
        ("unidirectional = 1", "unidirectional = 0"),
    ),
    Reported(
        "sliding window", "dml", "attention-options", "error", "wrong",
        f"(float[1,4,32] x, {_CACHE} past, int32[1] last) => (y, {_CACHE} k, {_CACHE} v)"
        "<int32 total = {4}> { y, k, v = ms.GroupQueryAttention"
        "<num_heads = 2, kv_num_heads = 2, local_window_size = 2> (x, x, x, past, past, last, total) }",
        (", local_window_size = 2", ""), feeds={"last": np.array([3], np.int32)},
    ),
    Reported(
        "cached cross attention", "dml", "attention-cached-keys", "error", "run",
        "(float[B,1,16] q, float[B,2,L,8] k) => (y) { y = ms.MultiHeadAttention <num_heads = 2> (q, k, k) }",
        ("B,2,L,8", "B,L,16"),
    ),
    Reported(
        "stale output", "dml", "stale-size", "error", "run",
        "(float[1,S,2] x) => (float[1,8,2] y) { y = Relu(x) }", ("1,8,2", "1,S,2"),
    ),
    Reported(
        "stale value of an unnamed size", "dml", "stale-size", "error", "run",
        "(float[1,?,2] x) => (y) <float[1,8,2] a> { a = Relu(x) y = Neg(a) }", ("1,8,2", "1,?,2"),
    ),
    Reported(
        "stale rank", "dml", "stale-size", "error", "run",
        "(float[N,4] x, int64[3] s) => (float[N,M] y) { y = Reshape(x, s) }", ("N,M", "N,1,M"),
        feeds={"s": np.array([-1, 1, 4])}, opset=12,
    ),
    Reported(
        "last window", "dml openvino", "pool-last-window", "error", "wrong",
        "(float[1,3,17,17] x) => (float[1,3,H,W] y) { y = AveragePool "
        "<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1> (x) }",
        ("17,17", "16,16"),
    ),
    Reported(
        "last window of a free size", "dml openvino", "pool-last-window", "warning", "wrong",
        "(float[1,3,N] x) => (y) {"
        "y = MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x) }",
        ("pads = [1, 1]", "pads = [1, 0]"), dims={"N": 5},
    ),
    Reported(
        "hashed id", "openvino", "float-integers", "warning", "wrong",
        "(int32[N] ids) => (y) <int32 k = {13}> { y = Mod(ids, k) }", ("Mod", "Add"),
        feeds={"ids": np.array([987654321], np.int32)},
    ),
    Reported(
        "huge argument", "webgpu", "square-overflow", "warning", "wrong",
        "(float[1] x) => (y) { y = Asinh(x) }", ("Asinh", "Atan"), feeds={"x": np.array([1e20], np.float32)},
    ),
    Reported(
        "hash constant", "openvino", "wide-constant", "error", "wrong",
        "(int64[N] x) => (y) <int64 k = {4294967297}> { a = Sign(x) y = Add(a, k) }",
        ("4294967297", "97"),
    ),
    Reported(
        "nothing found", "dml", "empty-result", "warning", "wrong",
        "(float[4] x) => (y) <float limit = {99}, int64[2] pads = {0, 1}, float seven = {7}> {"
        "keep = Greater(x, limit) found = Compress(x, keep) y = Pad(found, pads, seven) }",
        ("Pad(found", "Pad(x"),
    ),
    Reported(
        "empty output", "dml", "empty-output", "error", "wrong",
        "(float[0] a, float[3] b) => (x, y) { x = Neg(a) y = Neg(b) }", ("float[0]", "float[2]"),
    ),
    Reported(
        "fed default", "dml openvino", "ignored-feed", "warning", "wrong",
        "(float[2] x, float[2] w) => (y) <float[2] w = {1, 1}> { a = Add(x, w) y = Neg(a) }",
        ("<float[2] w = {1, 1}>", ""), feeds={"w": np.array([5, 6], np.float32)},
    ),
    Reported(
        "nothing found to take the largest of", "openvino", "empty-result", "warning", "wrong",
        "(float[4] x) => (y) <float limit = {99}> {"
        "keep = Greater(x, limit) found = Compress <axis = 0> (x, keep) y = ReduceMax(found) }",
        ("ReduceMax", "ReduceSum"),
    ),
    Reported(
        "the other branch", "openvino", "stale-branch", "warning", "wrong",
        "(bool c, float[N] x) => (y) { y = If(c) <then_branch = yes () => (float[?] a) { a = Neg(x) },"
        "else_branch = no () => (float[?] b) { b = Exp(x) }> }",
        ("float[N]", "float[2]"), earlier={"c": np.array(False)},
    ),
    Reported(
        "low byte", "dml", "saturating-cast", "warning", "wrong",
        "(int32[1] x) => (y) { y = Cast <to = 2> (x) }", ("to = 2", "to = 7"),
        feeds={"x": np.array([300], np.int32)},
    ),
    Reported(
        "long product", "dml", "long-reduce", "warning", "run",
        "(int64[N] x) => (y) { y = ReduceProd(x) }", ("int64", "int32"), dims={"N": 8},
    ),
    Reported(
        "narrow values", "dml", "attention-present", "error", "run",
        "(float[1,N,32] q, float[1,N,8] v) => (y, keys, values) {"
        "y, keys, values = ms.MultiHeadAttention <num_heads = 2> (q, q, v) }",
        ("N,8]", "N,32]"),
    ),
    Reported(
        "empty last part", "dml", "empty-part", "error", "wrong",
        "(float[2,3] x) => (a) { a, b = Split <split = [2, 0]> (x) }", ("2, 0", "1, 1"), opset=11,
    ),
    Reported(
        "old softmax", "openvino", "softmax-axis", "error", "wrong",
        "(float[2,3,4] x) => (y) { y = Softmax <axis = 1> (x) }", ("axis = 1", "axis = 2"), opset=12,
    ),
    Reported(
        "indices of a computed shape", "dml", "partial-indices", "error", "run",
        "(float[N,3,4] x, float[N,1,1] u) => (y) <int64[1,1,1] zero = {0}> {"
        "s = Shape(u) i = Expand(zero, s) y = ScatterElements <axis = 1> (x, i, u) }",
        ("N,1,1", "N,1,4"), opset=17,
    ),
]  # fmt: skip


def reported_cases() -> list[tuple[str, Reported]]:
    """Each with each of its providers."""
    return [(provider, case) for case in REPORTED for provider in case.providers.split()]
