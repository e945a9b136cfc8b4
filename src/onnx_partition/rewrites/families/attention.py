"""The operators of transformers: those that came with opset 23, and ONNX Runtime's own."""

import math
from itertools import accumulate, pairwise

import numpy as np
from onnx import NodeProto

from onnx_partition.model.types import ELEMENT_NAMES
from onnx_partition.model.walk import attribute
from onnx_partition.providers.folders import release_number
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.elements import largest
from onnx_partition.rewrites.nodes import padded_inputs, require
from onnx_partition.rewrites.rule import microsoft, rewrite

_SWAP_HEADS = (0, 2, 1, 3)
_FIRST_WITH_EMPTY_ROWS = release_number("1.28")
"""From this release a query whose keys are all masked gives zeros; before, the mean of the values."""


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

    scores = product = _scores(g, node, query, _repeat_heads(g, key, heads))
    if cap := attribute(node, "softcap"):
        scores = g.op("Mul", g.op("Tanh", g.op("Div", scores, cap)), cap)
    if mask:
        scores = _masked(g, scores, mask)
    causal = _causal_mask(g, query, key, past_key) if attribute(node, "is_causal") else ""
    if causal:
        scores = _masked(g, scores, causal)
    element = g.element(scores)
    precision = ELEMENT_NAMES.get(attribute(node, "softmax_precision"), element)
    weights = g.cast(g.op("Softmax", g.cast(scores, precision), axis=-1), element)
    result = g.op("MatMul", weights, _repeat_heads(g, value, heads))
    if mask and release_number(g.graph.release) >= _FIRST_WITH_EMPTY_ROWS:
        attends = _attends(g, mask, causal, element)
        weights, result = (g.op("Where", attends, name, 0) for name in (weights, result))
    if packed:
        result = _join_heads(g, result, heads * g.size(value, 3))
    # The modes between these two have changed their meaning from one ONNX release to the next.
    return [result, key, value, {0: product, 3: weights}.get(attribute(node, "qk_matmul_output_mode", 0), "")]


def _scores(g: Builder, node: NodeProto, query: str, key: str) -> str:
    scale = attribute(node, "scale") or 1 / math.sqrt(g.size(query, 3))
    return g.op("MatMul", g.op("Mul", query, scale), g.transpose(key, (0, 1, 3, 2)))


def _split_heads(g: Builder, x: str, heads: int) -> str:
    return g.transpose(_by_head(g, x, heads), _SWAP_HEADS)


def _by_head(g: Builder, x: str, heads: int) -> str:
    require(heads)
    return g.op("Reshape", x, [0, 0, heads, g.size(x, 2) // heads])


def _join_heads(g: Builder, x: str, width: int) -> str:
    return g.op("Reshape", g.transpose(x, _SWAP_HEADS), [0, 0, width])


def _repeat_heads(g: Builder, x: str, heads: int) -> str:
    own = g.size(x, 1)
    return x if own == heads else g.op("Gather", x, np.arange(heads) // (heads // own), axis=1)


def _masked(g: Builder, scores: str, mask: str) -> str:
    element = g.element(scores)
    if g.element(mask) != "bool":
        return g.op("Add", scores, g.cast(mask, element))
    return g.op("Where", mask, scores, -largest(element))


def _attends(g: Builder, mask: str, causal: str, element: str) -> str:
    """For each query, whether the masks leave it any key."""
    allowed = mask if g.element(mask) == "bool" else g.op("Greater", g.cast(mask, element), -largest(element))
    allowed = g.op("And", allowed, causal) if causal else allowed
    return g.op("Greater", g.op("ReduceMax", g.cast(allowed, "float"), [-1]), 0)


def _causal_mask(g: Builder, query: str, key: str, past_key: str) -> str:
    past = g.dim(past_key, 2) if past_key else 0
    rows, columns = g.count(g.dim(query, 2), start=past), g.count(g.dim(key, 2))
    return g.op("Not", g.op("Less", g.op("Unsqueeze", rows, [1]), columns))


@rewrite("fused-attention", microsoft("Attention MultiHeadAttention"))
def fused_attention(g: Builder, node: NodeProto) -> list[str]:
    """Microsoft's Attention and MultiHeadAttention as matrix products and a Softmax."""
    if node.op_type == "Attention":
        x, weights, bias, mask, past, added = padded_inputs(node, 6)
        require(not past and not attribute(node, "do_rotary") and not any(node.output[1:]))
        widths = attribute(node, "qkv_hidden_sizes") or [g.size(weights, 1) // 3] * 3
        parts = [g.op("MatMul", x, part) for part in _parts(g, weights, widths)]
        past_key = past_value = ""
    else:
        *parts, bias, mask, added, past_key, past_value = padded_inputs(node, 8)
        require(not any(node.input[8:]) and all(part and g.rank(part) == 3 for part in parts))
        widths = [g.size(part, 2) for part in parts]
    if bias:
        parts = [g.op("Add", *pair) for pair in zip(parts, _parts(g, bias, widths), strict=True)]
    query, key, value = (_split_heads(g, part, attribute(node, "num_heads")) for part in parts)
    if past_key:
        key, value = g.op("Concat", past_key, key, axis=2), g.op("Concat", past_value, value, axis=2)
    scores = _scores(g, node, query, key)
    if added:
        scores = g.op("Add", scores, added)
    if mask:
        penalty = g.constant(attribute(node, "mask_filter_value", -10000), g.element(scores))
        scores = g.op("Add", scores, g.op("Where", _padding(g, mask, query, key), penalty, 0))
    if attribute(node, "unidirectional"):
        scores = _masked(g, scores, _causal_mask(g, query, key, past_key))
    return [_join_heads(g, g.op("MatMul", g.op("Softmax", scores, axis=-1), value), widths[2]), key, value]


def _parts(g: Builder, name: str, widths: list[int]) -> list[str]:
    return [g.slice(name, g.rank(name) - 1, *ends) for ends in pairwise(accumulate(widths, initial=0))]


def _padding(g: Builder, mask: str, query: str, key: str) -> str:
    """Which keys are padding, by a mask of lengths, of keys, or of queries and keys."""
    if g.rank(mask) == 1:
        require(g.shape(mask)[0] == g.shape(query)[0] is not None)
        return g.op("Not", g.op("Less", g.count(g.dim(key, 2)), g.op("Unsqueeze", mask, [1, 2, 3])))
    require(g.rank(mask) in (2, 3))
    return g.op("Less", g.op("Unsqueeze", mask, [1, 2] if g.rank(mask) == 2 else [1]), 1)


@rewrite("embed-norm", microsoft("EmbedLayerNormalization"))
def embed_norm(g: Builder, node: NodeProto) -> list[str]:
    """EmbedLayerNormalization as three Gathers and a LayerNormalization."""
    ids, segments, words, places, kinds, scale, bias, mask, positions = padded_inputs(node, 9)
    total = g.op(
        "Add", g.op("Gather", words, ids), g.op("Gather", places, positions or g.count(g.dim(ids, 1)))
    )
    if segments:
        total = g.op("Add", total, g.op("Gather", kinds, segments))
    lengths = mask and g.op("ReduceSum", g.cast(g.op("Equal", mask, 1), "int32"), [1], keepdims=0)
    epsilon = attribute(node, "epsilon", 1e-12)
    return [g.op("LayerNormalization", total, scale, bias, epsilon=epsilon), lengths, total]


@rewrite("rotary-embedding", "RotaryEmbedding com.microsoft:RotaryEmbedding")
def rotary_embedding(g: Builder, node: NodeProto) -> str:
    """RotaryEmbedding as products of the two halves with the cosines and sines."""
    x, cos, sin, positions = padded_inputs(node, 4)
    packed = g.rank(x) == 3
    if node.domain:
        require(not attribute(node, "is_packed_batching") and attribute(node, "scale", 1) == 1)
        positions, cos, sin = node.input[1:]
        if g.rank(positions) < 2:  # Only the first position is given.
            steps = g.op("Unsqueeze", g.count(g.dim(x, 1 if packed else 2)), [0])
            positions = g.op("Add", steps, g.cast(positions, "int32"))
    if packed:
        x = _by_head(g, x, attribute(node, "num_heads") or g.size(x, 2) // (2 * g.size(cos, -1)))
    if positions:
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
