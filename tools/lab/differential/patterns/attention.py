"""The operators of transformers."""

from dataclasses import replace

import numpy as np

from tools.lab.differential.drawing import Fixed, const
from tools.lab.differential.patterns import case


@case("attention")
def attention(d):
    shared, repeats, length, keys, size, past = d.one(2, 1), d.one(1, 2), *d.numbers(3, 1, 4), d.one(0, 2)
    keys = length if past else keys
    heads = shared * repeats
    tensors = [
        d.floats(2, heads, length, size),
        d.floats(2, shared, keys, size),
        d.floats(2, shared, keys, 3),
    ]
    options = {"is_causal": d.flag(), "scale": d.one(None, 0.3), "opset": d.one(23, 24)}
    packed = d.flag()
    if packed:
        tensors = [x.transpose(0, 2, 1, 3).reshape(2, x.shape[2], -1) for x in tensors]
        options |= {"q_num_heads": heads, "kv_num_heads": shared}
    allowed = d.booleans(length, past + keys)
    allowed[:, 0] = True
    mask = d.one(None, Fixed(allowed), d.floats(2, 1, length, past + keys))
    cache = [d.floats(2, shared, past, size), d.floats(2, shared, past, 3)] if past else []
    options["softcap"] = None if mask is not None or options["is_causal"] else d.one(None, 1.5)
    drawn = d.node("Attention", *tensors, mask, *cache, outputs=3 if past else 1, free=(0,), **options)
    # ONNX Runtime 1.24 mixes up the heads of packed float16 inputs.
    return replace(drawn, keeps_types=bool(packed))


@case("rotary-embedding")
def rotary_embedding(d):
    turned, packed, by_position = d.one(0, 4), d.flag(), d.flag()
    half = (turned or 6) // 2
    caches = [const(d.floats(9, half)) if by_position else d.floats(2, 5, half) for _ in "cs"]
    positions = d.integers(0, 8, 2, 5) if by_position else None
    options = {"interleaved": d.flag(), "rotary_embedding_dim": turned, "num_heads": 3 if packed else None}
    x = d.floats(2, 5, 18) if packed else d.floats(2, 3, 5, 6)
    return d.node("RotaryEmbedding", x, *caches, positions, opset=23, free=(0,), **options)


@case("tensor-scatter")
def tensor_scatter(d):
    circular = d.flag()
    inputs = (
        d.floats(2, 2, 6, 3),
        d.floats(2, 2, d.number(1, 3), 3),
        d.one(d.integers(0, 5 if circular else 3, 2), None),
    )
    mode = "circular" if circular else "linear"
    return d.node("TensorScatter", *inputs, opset=24, free=(0,), reference=True, mode=mode)


@case("attention")
def attention_with_a_query_that_sees_no_key(d):
    allowed = d.booleans(3, 3) & np.array([[False], [True], [True]])
    inputs = (d.floats(2, 2, 3, 4) for _ in range(3))
    return d.node("Attention", *inputs, Fixed(allowed), opset=23, free=(0,))


def padding_mask(d, length, keys):
    lengths = d.integers(1, keys, 2, dtype=np.int32)
    by_key = (np.arange(keys) < lengths[:, None]).astype(np.int32)
    return d.one(None, lengths, by_key, np.repeat(by_key[:, None], length, 1))


@case("fused-attention")
def microsoft_attention(d):
    length, sizes = d.number(1, 4), d.one([4, 4, 4], [4, 4, 6])
    weights, bias = const(d.floats(5, sum(sizes))), const(d.floats(sum(sizes)))
    added = d.one(None, d.floats(2, 2, length, length))
    inputs = d.floats(2, length, 5), weights, bias, padding_mask(d, length, length), None, added
    options = {
        "num_heads": 2,
        "qkv_hidden_sizes": sizes,
        "unidirectional": d.flag(),
        "scale": d.one(None, 0.3),
    }
    return d.node("com.microsoft:Attention", *inputs, free=(), tolerance=1e-4, **options)


@case("fused-attention")
def multi_head_attention(d):
    length, past = d.number(1, 4), d.one(0, 2)
    inputs = [*(d.floats(2, length, 6) for _ in range(3)), d.one(None, const(d.floats(18)))]
    inputs += [padding_mask(d, length, past + length), d.one(None, d.floats(1, 2, length, past + length))]
    inputs += [d.floats(2, 2, past, 3) for _ in range(past)]
    options = {"num_heads": 2, "unidirectional": d.flag(), "outputs": 3 if past else 1}
    return d.node("com.microsoft:MultiHeadAttention", *inputs, free=(), tolerance=1e-4, **options)


@case("embed-norm")
def embed_norm(d):
    length, segmented = d.number(1, 4), d.flag()
    ids, segments, positions = (d.integers(0, most, 2, length, dtype=np.int32) for most in (6, 1, 3))
    words, places, kinds, scale, bias = (const(d.floats(*rows, 4)) for rows in ([7], [8], [2], [], []))
    mask = (np.arange(length) < d.integers(1, length, 2, 1)).astype(np.int32)
    inputs = ids, segments if segmented else None, words, places, kinds if segmented else None, scale, bias
    return d.node("com.microsoft:EmbedLayerNormalization", *inputs, mask, d.one(None, positions), outputs=2)


@case("rotary-embedding")
def microsoft_rotary_embedding(d):
    x, positions = (
        d.one(d.floats(2, 3, 8), d.floats(2, 2, 3, 4)),
        d.one(d.integers(0, 5, 2, 3), d.integers(0, 2, 1)),
    )
    tables = const(d.floats(6, 2)), const(d.floats(6, 2))
    return d.node("com.microsoft:RotaryEmbedding", x, positions, *tables, interleaved=d.flag(), free=(0,))


@case("attention")
def attention_on_padded_rows(d):
    """Padding on the left leaves the first queries of a causal model no key."""
    dtype, length, keys = d.one(np.float16, np.float32), *d.one((4, 4), (1, 3), (2, 5), (3, 1))
    query, key, value = (d.floats(2, 2, size, 4, dtype=dtype) for size in (length, keys, keys))
    allowed = np.tile(np.arange(keys) >= d.integers(0, keys, 2, 1, 1, 1), (1, 1, length, 1))
    lowest = d.one(np.finfo(dtype).min, -10000)
    mask = d.one(None, allowed, np.where(allowed, 0, lowest).astype(dtype))
    options = {"is_causal": d.one(0, 1, 1), "softcap": d.one(None, None, 1.5), "opset": d.one(23, 24)}
    tolerance = 0.01 if dtype == np.float16 else 2e-3 if lowest == -10000 else 1e-5
    return d.node("Attention", query, key, value, mask, free=(0, 2), tolerance=tolerance, **options)


@case("attention")
def attention_with_a_cache(d):
    length, keys, past = d.one(1, 1, 2), d.one(1, 3), d.one(2, 4)
    inputs = [d.floats(2, 2, size, 5) for size in (length, keys, keys, past, past)]
    return d.node("Attention", *inputs[:3], None, *inputs[3:], outputs=3, free=(0, 2), opset=23, is_causal=1)


@case("fused-attention")
def causal_cross_attention(d):
    length, keys = d.one((2, 5), (1, 3), (3, 1), (3, 3))
    inputs = [d.floats(2, size, 8) for size in (length, keys, keys)]
    mask = d.one(None, d.integers(0, 1, 2, keys, dtype=np.int32))
    options = {"num_heads": 2, "unidirectional": d.one(0, 1, 1), "free": (0, 1), "tolerance": 2e-3}
    return d.node("com.microsoft:MultiHeadAttention", *inputs, None, mask, **options)


@case("fused-attention")
def attention_with_starts_and_ends(d):
    weights, bias = const(0.5 * d.floats(5, 12)), const(d.floats(12))
    mask = np.array([4, 3, *d.one((), (0, 1), (2, 3))], np.int32)
    options = {"num_heads": 2, "unidirectional": d.flag(), "free": (0, 1), "tolerance": 2e-3}
    return d.node("com.microsoft:Attention", d.floats(2, 4, 5), weights, bias, mask, **options)
