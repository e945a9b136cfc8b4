"""Decoders of one layer, in the forms that exporters write."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

WIDTH = 64
ATTEND = """
    {s}h = Gather(table, ids) {s}u = Unsqueeze({s}h, one) {s}k = MatMul({s}u, w)
    {s}all = {join}
    {s}t = Transpose <perm = [0, 1, 3, 2]> ({s}all) {s}p = MatMul({s}u, {s}t) {s}a = Softmax({s}p)
    {s}y = MatMul({s}a, {s}all)"""


def model(text):
    proto = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]> m {text}'
    )
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.2, (WIDTH, WIDTH)).astype(np.float32) for name in ("table", "w")}
    for name, array in (weights | {"one": np.array([1])}).items():
        proto.graph.initializer.append(numpy_helper.from_array(array, name))
    return proto


def plain(past="past_key", present="present_key", cached="cached", new="new"):
    body = ATTEND.format(s="", join=f"Concat <axis = 2> ({past}, k)")
    return model(f"""(int64[batch, {new}] ids, float[batch, 1, {cached}, {WIDTH}] {past})
        => (float[batch, 1, ?, {WIDTH}] y, float[batch, 1, ?, {WIDTH}] {present})
        {{ {body} {present} = Identity(all) }}""")


def merged():
    def branch(s, join):
        results = f"float[1, 1, ?, {WIDTH}] {s}y, float[1, 1, ?, {WIDTH}] {s}all"
        return f"{s} () => ({results}) {{ {ATTEND.format(s=s, join=join)} }}"

    return model(f"""(int64[1, new] ids, float[1, 1, cached, {WIDTH}] past_0, bool[1] use_cache_branch)
        => (float[1, 1, new, {WIDTH}] y, float[1, 1, grown, {WIDTH}] present_0) {{
        y, present_0 = If(use_cache_branch) <
            then_branch = {branch("with", "Concat <axis = 2> (past_0, withk)")},
            else_branch = {branch("first", "Relu(firstk)")}> }}""")


def grouped():
    past = "float[b, 1, old, size]"
    return model(f"""(int64[b, s] ids, int32[b, whole] mask, {past} a, {past} c)
        => (float[b, s, {WIDTH}] y, float[b, 1, ?, ?] d, float[b, 1, ?, ?] e) <int32 unit = {{1}}> {{
        h = Gather(table, ids) count = ReduceSum <keepdims = 0> (mask, one) last = Sub(count, unit)
        shape = Shape <start = 1> (mask) size = Squeeze(shape) total = Cast <to = 6> (size)
        y, d, e = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
            (h, h, h, a, c, last, total)
    }}""")
