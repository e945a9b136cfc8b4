"""The operators of transformers that came with opset 23."""

import math

import numpy as np
from onnx import NodeProto

from onnx_partition.model.types import ELEMENT_NAMES
from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.elements import largest
from onnx_partition.rewrites.nodes import input_at, padded_inputs, require
from onnx_partition.rewrites.rule import rewrite

_SWAP_HEADS = (0, 2, 1, 3)


@rewrite("attention", "Attention")
def attention(g: Builder, node: NodeProto) -> list[str]:
    """Attention as two matrix products and a Softmax."""
    query, key, value, mask, past_key, past_value, unpadded = padded_inputs(node, 7)
    windows = [attribute(node, f"{side}_window_size", -1) for side in ("left", "right")]
    require(not unpadded and windows == [-1, -1])
    packed = g.rank(query) == 3
    if packed:
        query = _split_heads(g, query, attribute(node, "q_num_heads"))
        key, value = (_split_heads(g, name, attribute(node, "kv_num_heads")) for name in (key, value))
    if past_key:
        key, value = g.op("Concat", past_key, key, axis=2), g.op("Concat", past_value, value, axis=2)
    heads = g.size(query, 1)

    scale = attribute(node, "scale") or 1 / math.sqrt(g.size(query, 3))
    keys = g.transpose(_repeat_heads(g, key, heads), (0, 1, 3, 2))
    scores = product = g.op("MatMul", g.op("Mul", query, scale), keys)
    if cap := attribute(node, "softcap"):
        scores = g.op("Mul", g.op("Tanh", g.op("Div", scores, cap)), cap)
    if mask:
        scores = _masked(g, scores, mask)
    if attribute(node, "is_causal"):
        scores = _masked(g, scores, _causal_mask(g, query, key, past_key))
    element = g.element(scores)
    precision = ELEMENT_NAMES.get(attribute(node, "softmax_precision"), element)
    weights = g.cast(g.op("Softmax", g.cast(scores, precision), axis=-1), element)
    result = g.op("MatMul", weights, _repeat_heads(g, value, heads))
    if packed:
        result = g.op("Reshape", g.transpose(result, _SWAP_HEADS), [0, 0, heads * g.size(value, 3)])
    # The modes between these two have changed their meaning from one ONNX release to the next.
    return [result, key, value, {0: product, 3: weights}.get(attribute(node, "qk_matmul_output_mode", 0), "")]


def _split_heads(g: Builder, x: str, heads: int) -> str:
    require(heads)
    return g.transpose(g.op("Reshape", x, [0, 0, heads, g.size(x, 2) // heads]), _SWAP_HEADS)


def _repeat_heads(g: Builder, x: str, heads: int) -> str:
    own = g.size(x, 1)
    return x if own == heads else g.op("Gather", x, np.arange(heads) // (heads // own), axis=1)


def _masked(g: Builder, scores: str, mask: str) -> str:
    element = g.element(scores)
    if g.element(mask) != "bool":
        return g.op("Add", scores, g.cast(mask, element))
    return g.op("Where", mask, scores, -largest(element))


def _causal_mask(g: Builder, query: str, key: str, past_key: str) -> str:
    past = g.dim(past_key, 2) if past_key else 0
    rows, columns = g.count(g.dim(query, 2), start=past), g.count(g.dim(key, 2))
    return g.op("Not", g.op("Less", g.op("Unsqueeze", rows, [1]), columns))


@rewrite("rotary-embedding", "RotaryEmbedding")
def rotary_embedding(g: Builder, node: NodeProto) -> str:
    """RotaryEmbedding as products of the two halves with the cosines and sines."""
    x, cos, sin = node.input[:3]
    packed = g.rank(x) == 3
    if packed:
        heads = attribute(node, "num_heads")
        require(heads)
        x = g.op("Reshape", x, [0, 0, heads, g.size(x, 2) // heads])
    if positions := input_at(node, 3):
        cos, sin = g.op("Gather", cos, positions), g.op("Gather", sin, positions)
    cos, sin = (g.op("Unsqueeze", name, [2 if packed else 1]) for name in (cos, sin))
    size = g.size(x, 3)
    turned = attribute(node, "rotary_embedding_dim") or size
    interleaved = attribute(node, "interleaved")
    if interleaved:
        a, b = g.slice(x, 3, 0, turned, 2), g.slice(x, 3, 1, turned, 2)
    else:
        a, b = g.slice(x, 3, 0, turned // 2), g.slice(x, 3, turned // 2, turned)
    real = g.op("Sub", g.op("Mul", a, cos), g.op("Mul", b, sin))
    imaginary = g.op("Add", g.op("Mul", a, sin), g.op("Mul", b, cos))
    result = g.op("Concat", real, imaginary, *([g.slice(x, 3, turned)] if turned < size else []), axis=3)
    if interleaved:
        order = [*np.arange(turned).reshape(2, -1).T.ravel(), *range(turned, size)]
        result = g.op("Gather", result, np.array(order, np.int64), axis=3)
    return g.op("Reshape", result, [0, 0, g.size(node.input[0], 2)]) if packed else result


@rewrite("tensor-scatter", "TensorScatter")
def tensor_scatter(g: Builder, node: NodeProto) -> str:
    """TensorScatter, which updates a key-value cache, as ScatterElements."""
    cache, update, starts = padded_inputs(node, 3)
    rank = g.rank(cache)
    axis = attribute(node, "axis", -2) % rank
    places = g.reshape(g.count(g.dim(update, axis)), -1, *[1] * (rank - axis - 1))
    if starts:
        places = g.op("Add", places, g.reshape(g.cast(starts, g.element(places)), -1, *[1] * (rank - 1)))
    if attribute(node, "mode") == "circular":
        places = g.op("Mod", places, g.size(cache, axis))
    return g.op("ScatterElements", cache, g.op("Expand", places, g.op("Shape", update)), update, axis=axis)
