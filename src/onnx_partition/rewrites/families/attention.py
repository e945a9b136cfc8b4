"""The operators of transformers: those that came with opset 23, and ONNX Runtime's own."""

import math
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np
from onnx import NodeProto

from onnx_partition.model.types import ELEMENT_NAMES
from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.elements import holds, largest
from onnx_partition.rewrites.nodes import padded_inputs, require
from onnx_partition.rewrites.portability import stays_in_half
from onnx_partition.rewrites.rule import microsoft, rewrite

_SWAP_HEADS = (0, 2, 1, 3)
_FIRST_CAPPED_BEFORE_MASK = "1.27"
_FIRST_WITH_EMPTY_ROWS = "1.28"
"""From this release a query whose keys are all masked gives zeros; before, the mean of the values."""
_FIRST_CAUSAL_ALONE = "1.28"
"""From this release `is_causal` applies to a lone query that has no past; before, a lone query sees all."""
_FIRST_WITH_OPSET_25 = "1.30"
"""Attention 25 has no kernel, and nor has float64. ONNX's function body runs, which masks with infinity."""


@rewrite("attention", "Attention")
def attention(g: Builder, node: NodeProto) -> list[str]:
    """Attention as two matrix products and a Softmax."""
    query, key, value, mask, past_key, past_value, unpadded = padded_inputs(node, 7)
    windows = [attribute(node, f"{side}_window_size", -1) for side in ("left", "right")]
    require(not unpadded and windows == [-1, -1])
    packed, element = g.rank(query) == 3, g.element(query)
    as_body = element == "double" or (g.graph.opset >= 25 and g.graph.has_release(_FIRST_WITH_OPSET_25))
    require(not (as_body and mask) or g.graph.has_release(_FIRST_WITH_OPSET_25))
    # The type of the scores decides what a row that is all masked gives, and what overflows.
    working = "float" if element == "float16" and (as_body or not stays_in_half(g.graph, node)) else element
    lowest = -math.inf if as_body else -largest(working)
    if packed:
        query = split_heads(g, query, attribute(node, "q_num_heads"))
        key, value = (split_heads(g, name, attribute(node, "kv_num_heads")) for name in (key, value))
    has_rows = mask and g.type(mask).rank == 2 and g.shape(mask)[0] != 1
    if has_rows and not as_body and not g.same_size(mask, 0, query, 2):
        mask = g.slice(mask, 0, 0, g.dim(query, 2))  # The kernel ignores rows that it has no query for.
    bias = mask and _as_bias(g, mask, g.constant(lowest, working))
    if mask and as_body:
        bias = _filled_up(g, bias, _key_count(g, key, past_key))
    if attribute(node, "is_causal"):
        last_seen = _positions(g, query, past_key) if as_body else _last_seen(g, query, key, past_key)
        bias = _causal_bias(g, last_seen, key, past_key, bias, g.constant(lowest, working))
    if past_key:
        key, value = g.op("Concat", past_key, key, axis=2), g.op("Concat", past_value, value, axis=2)
    heads = g.size(query, 1)

    query, all_keys = g.cast(query, working), g.cast(_repeat_heads(g, key, heads), working)
    scores = product = scaled_scores(g, node, query, all_keys)
    caps_first = g.graph.has_release(_FIRST_CAPPED_BEFORE_MASK)
    scores = capped(g, node, scores) if caps_first else scores
    scores = g.plus(scores, bias)
    if mask and working == "float16":
        # In a row that is all masked, only rounding the sum hides the scores. The CPU leaves that out, and
        # even drops a Cast, unless two nodes in a row have float16 kernels.
        scores = g.op("Min", g.op("Min", scores, largest(element)), largest(element))
    scores = scores if caps_first else capped(g, node, scores)
    precision = ELEMENT_NAMES.get(attribute(node, "softmax_precision"), working)
    precision = precision if holds(precision, working) else working
    weights = g.cast(g.op("Softmax", g.cast(scores, precision), axis=-1), element)
    if mask and g.graph.has_release(_FIRST_WITH_EMPTY_ROWS):
        allowed = g.cast(g.op("Greater", bias, lowest), "float")
        weights = g.op("Where", g.op("Greater", g.op("ReduceSum", allowed, [-1]), 0), weights, 0)
    result = g.op("MatMul", weights, _repeat_heads(g, value, heads))
    if packed:
        result = join_heads(g, result, heads * g.size(value, 3))
    product = g.cast(product, element)
    # The modes between these two have changed their meaning from one ONNX release to the next.
    return [result, key, value, {0: product, 3: weights}.get(attribute(node, "qk_matmul_output_mode", 0), "")]


def scaled_scores(g: Builder, node: NodeProto, query: str, key: str) -> str:
    scale = attribute(node, "scale") or 1 / math.sqrt(g.size(query, 3))
    return g.op("MatMul", g.op("Mul", query, scale), g.transpose(key, (0, 1, 3, 2)))


def capped(g: Builder, node: NodeProto, scores: str) -> str:
    cap = attribute(node, "softcap", 0)
    return g.op("Mul", g.op("Tanh", g.op("Div", scores, cap)), cap) if cap > 0 else scores


def split_heads(g: Builder, x: str, heads: int) -> str:
    return g.transpose(_by_head(g, x, heads), _SWAP_HEADS)


def _by_head(g: Builder, x: str, heads: int) -> str:
    require(heads)
    return g.op("Reshape", x, [0, 0, heads, g.size(x, 2) // heads])


def join_heads(g: Builder, x: str, width: int) -> str:
    return g.op("Reshape", g.transpose(x, _SWAP_HEADS), [0, 0, width])


def _repeat_heads(g: Builder, x: str, heads: int) -> str:
    own = g.size(x, 1)
    return x if own == heads else g.op("Gather", x, np.arange(heads) // (heads // own), axis=1)


def _as_bias(g: Builder, mask: str, lowest: str) -> str:
    return g.op("Where", mask, 0, lowest) if g.element(mask) == "bool" else g.cast(mask, g.element(lowest))


def _filled_up(g: Builder, bias: str, keys: int | str) -> str:
    """A mask that is too short hides the remaining keys."""
    missing = g.sum([keys, g.product([g.dim(bias, -1), -1])])
    if missing == 0:
        return bias
    return g.op("Pad", bias, g.join(*[0] * (2 * g.rank(bias) - 1), missing), -math.inf)


def _causal_bias(g: Builder, last_seen: str, key: str, past_key: str, bias: str, lowest: str) -> str:
    """`bias`, with `lowest` for the keys after each query's last. `key` is without the past."""
    later = g.op("Less", g.op("Unsqueeze", last_seen, [1]), g.count(_key_count(g, key, past_key)))
    return g.op("Where", later, lowest, bias or 0)


def _positions(g: Builder, query: str, past_key: str) -> str:
    return g.count(g.dim(query, 2), start=g.dim(past_key, 2) if past_key else 0)


def _key_count(g: Builder, key: str, past_key: str) -> int | str:
    return g.sum([g.dim(name, 2) for name in (past_key, key) if name])


def _last_seen(g: Builder, query: str, key: str, past_key: str) -> str:
    """For each query of the standard Attention, the position of the last key that it sees."""
    length, past = g.dim(query, 2), g.dim(past_key, 2) if past_key else 0
    masks_alone = g.graph.has_release(_FIRST_CAUSAL_ALONE)
    is_never_alone = isinstance(length, int) and length != 1
    if g.same_size(query, 2, key, 2) or is_never_alone or (masks_alone and past == 0):
        return g.count(length, start=past)
    skipped = [g.dim(key, 2), 1 if length == 1 else g.cast(g.op("Equal", length, 1), "int64")]
    if masks_alone and isinstance(past, str):
        skipped.append(g.cast(g.op("Greater", past, 0), "int64"))
    return g.count(length, start=g.sum([past, g.product(skipped)]))


def _last_seen_when_fused(g: Builder, query: str, key: str, past_key: str) -> str:
    """The same for Microsoft's operators, whose last query sees every key."""
    length, past = g.dim(query, 2), g.dim(past_key, 2) if past_key else 0
    if g.same_size(query, 2, key, 2):
        return g.count(length, start=past)
    last = g.count(1, start=_key_count(g, key, past_key))
    if length in (0, 1):
        return last
    return g.op("Concat", g.count(g.sum([length, -1]), start=past), last, axis=0)


@rewrite("fused-attention", microsoft("Attention MultiHeadAttention"))
def fused_attention(g: Builder, node: NodeProto) -> list[str]:
    """Microsoft's Attention and MultiHeadAttention as matrix products and a Softmax."""
    heads = attribute(node, "num_heads")
    if node.op_type == "Attention":
        x, weights, bias, mask, past, added = padded_inputs(node, 6)
        require(not attribute(node, "do_rotary") and not attribute(node, "past_present_share_buffer"))
        widths = attribute(node, "qkv_hidden_sizes") or [g.size(weights, 1) // 3] * 3
        parts = [g.op("MatMul", x, part) for part in cut(g, weights, widths)]
        past_key, past_value = (past and g.op("Gather", past, half) for half in (0, 1))
    else:
        *parts, bias, mask, added, past_key, past_value = padded_inputs(node, 8)
        require(not any(node.input[8:]) and all(parts) and g.rank(parts[0]) == 3)
        # Where it gives no present state, the kernel ignores the past.
        require(not past_key or (len(node.output) >= 3 and all(node.output[1:3])))
        widths = [g.size(part, -1) * (1 if g.rank(part) == 3 else heads) for part in parts]
    # Keys and values that come split into heads are a cache, which already holds its share of the bias.
    biases = cut(g, bias, widths) if bias else [""] * 3
    query, key, value = (
        part if g.rank(part) == 4 else split_heads(g, g.plus(part, own), heads)
        for part, own in zip(parts, biases, strict=True)
    )
    # Beside a padding penalty, float16 has no digits left for the scores.
    penalties, filtered = "", g.constant(attribute(node, "mask_filter_value", -10000), "float")
    if mask:
        penalties = g.op("Where", _padding(g, mask, query, _key_count(g, key, past_key)), filtered, 0)
    if attribute(node, "unidirectional"):
        last_seen = _last_seen_when_fused(g, query, key, past_key)
        lowest = g.constant(-largest("float"), "float")
        penalties = _causal_bias(g, last_seen, key, past_key, penalties, lowest)
    if added:
        penalties = g.plus(g.widened(added), penalties)
    if past_key:
        key, value = g.op("Concat", past_key, key, axis=2), g.op("Concat", past_value, value, axis=2)
    scores = scaled_scores(g, node, g.widened(query), g.widened(key))
    weights = g.op("Softmax", g.plus(scores, penalties), axis=-1)
    result = join_heads(g, g.op("MatMul", g.cast(weights, g.element(value)), value), widths[2])
    if node.op_type == "Attention" and any(node.output[1:]):
        return [result, g.stack([key, value], 0)]
    return [result, key, value]


def cut(g: Builder, name: str, widths: list[int]) -> list[str]:
    return [g.slice(name, g.rank(name) - 1, *ends) for ends in pairwise(accumulate(widths, initial=0))]


def _padding(g: Builder, mask: str, query: str, keys: int | str) -> str:
    """Which keys are padding, by a mask of ends and perhaps starts, of keys, or of queries and keys."""
    if g.rank(mask) == 1:
        positions = g.count(keys)
        if g.same_size(mask, 0, query, 0):
            return g.op("Not", g.op("Less", positions, g.op("Unsqueeze", mask, [1, 2, 3])))
        batch, length = g.dim(query, 0), g.dim(mask, 0)
        double = g.product([batch, 2])
        has_starts = g.cast(g.op("Equal", g.join(length), g.join(double)), "int32")
        starts = g.op("Mul", g.slice(g.op("Concat", mask, mask, axis=0), 0, batch, double), has_starts)
        ends, starts = (g.op("Unsqueeze", name, [1, 2, 3]) for name in (g.slice(mask, 0, 0, batch), starts))
        return g.op("Or", g.op("Not", g.op("Less", positions, ends)), g.op("Less", positions, starts))
    require(g.rank(mask) in (2, 3))
    return g.op("Less", g.op("Unsqueeze", mask, [1, 2] if g.rank(mask) == 2 else [1]), 1)


@rewrite("embed-norm", microsoft("EmbedLayerNormalization"))
def embed_norm(g: Builder, node: NodeProto) -> list[str]:
    """EmbedLayerNormalization as three Gathers and a LayerNormalization."""
    ids, segments, words, places, kinds, scale, bias, mask, positions = padded_inputs(node, 9)
    lookups = [(words, ids), (places, positions or g.count(g.dim(ids, 1))), (kinds, segments)]
    rows = [g.widened(g.op("Gather", table, indices)) for table, indices in lookups if indices]
    total = reduce(lambda a, b: g.op("Add", a, b), rows)
    # With no mask the lengths are 0, but not a constant, which OpenVINO cannot have as an output.
    counted = g.cast(g.op("Equal", mask, 1), "int32") if mask else g.op("Mul", ids, 0)
    lengths = g.op("ReduceSum", counted, [1], keepdims=0)
    epsilon = attribute(node, "epsilon", 1e-12)
    result = g.op("LayerNormalization", total, g.widened(scale), g.widened(bias), epsilon=epsilon)
    return [g.cast(result, g.element(words)), lengths, g.cast(total, g.element(words))]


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
    angles = (g.type(cos).shape or [None])[-1]
    require(not isinstance(angles, int) or 2 * angles == turned)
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
