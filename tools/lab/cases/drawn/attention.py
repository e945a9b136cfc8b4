"""Attention in its several operators, and rotary embeddings."""

from typing import Any

import numpy as np

from tools.lab.cases.trial import FLOATS, Draw, Size, Sizes, Values, between, draws, integers, size_of


def _sizes(d: Draw) -> tuple[str, Size, Size, int]:
    """The type, the batch, the number of queries and a head's size."""
    d.takes_large_values = False
    # For four queries or more, the software device takes minutes to compile WebGPU's shader.
    return d.pick(*FLOATS), d.pick(1, 2), d.pick(1, *[d.dim((1, 2, 3), empty=False)] * 3), d.pick(8, 16)


def _padding(rng: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> Any:
    """Ones and then zeros in each row, which starts with a one."""
    return np.arange(shape[-1]) <= rng.integers(shape[-1], size=(*shape[:-1], 1))


def _lengths(total: Size) -> Values:
    return lambda rng, shape, sizes: rng.integers(size_of(total, sizes), size=shape) + 1


def _mask(d: Draw, batch: Size, queries: Size, total: Size) -> str | None:
    if d.chance(0.55):
        return None
    shape = d.pick([batch], [batch, total], [batch, total], [batch, queries, total])
    return d.input(shape, "int32", _lengths(total) if len(shape) == 1 else _padding)


def _bias(d: Draw, dtype: str, batch: Size, heads: int, queries: Size, total: Size) -> str | None:
    shape = [d.pick(batch, batch, 1), d.pick(heads, heads, 1), queries, total]
    return d.input(shape, dtype) if d.chance(0.3) else None


@draws("ms.MultiHeadAttention multi-head-with-past")
def multi_head(d: Draw, op: str) -> None:
    dtype, batch, queries, head = _sizes(d)
    keys, past = d.pick(queries, queries, 5), d.dim() if op == "multi-head-with-past" else None
    total, value_head = f"{past}+{keys}" if past else keys, d.pick(head, head, head, 4)
    in_heads = not past and d.chance(0.2)
    q = d.input([batch, queries, 2 * head], dtype)
    k, v = (
        d.input([batch, 2, keys, n] if in_heads else [batch, keys, 2 * n], dtype) for n in (head, value_head)
    )
    bias = d.weight([4 * head + 2 * value_head], dtype) if not in_heads and d.chance(0.3) else None
    inputs = [q, k, v, bias, _mask(d, batch, queries, total), _bias(d, dtype, batch, 2, queries, total)]
    if past:
        inputs += [d.input([batch, 2, past, n], dtype) for n in (head, value_head)]
    d.nodes_of(
        "ms.MultiHeadAttention", inputs, [dtype] * (3 if past or d.chance(0.2) else 1), num_heads=2,
        scale=d.maybe(0.1), unidirectional=d.maybe(1, probability=0.25), mask_filter_value=d.maybe(-1e3),
    )  # fmt: skip


@draws("ms.Attention")
def with_projection(d: Draw, op: str) -> None:
    dtype, batch, queries, head = _sizes(d)
    past, widths = d.dim() if d.chance(0.15) else None, [2 * head] * 3
    total = f"{past}+{queries}" if past else queries
    if not past and d.chance(0.25):
        widths[2] = 8
    inputs = [
        d.input([batch, queries, 2 * head], dtype),
        d.weight([2 * head, sum(widths)], dtype, between(-0.4, 0.4)),
        d.weight([sum(widths)], dtype),
        _mask(d, batch, queries, total),
        d.input([2, batch, 2, past, head], dtype) if past else None,
        None if past else _bias(d, dtype, batch, 2, queries, total),
    ]
    d.nodes_of(
        op, inputs, [dtype] * (2 if past else 1), num_heads=2, scale=d.maybe(0.1),
        unidirectional=d.maybe(1, probability=0.25), qkv_hidden_sizes=widths if widths[2] == 8 else None,
    )  # fmt: skip


@draws("ms.GroupQueryAttention group-query-with-past")
def grouped(d: Draw, op: str) -> None:
    dtype, batch, queries, _ = _sizes(d)
    head, shared = 16, d.pick(1, 2)
    past = d.dim((1, 2, 3)) if op == "group-query-with-past" else 0
    if past and queries != 1:
        batch = 1
    total = f"{past}+{queries}"
    if d.chance(0.2):
        inputs: list[str | None] = [d.input([batch, queries, (2 + 2 * shared) * head], dtype), None, None]
    else:
        inputs = [d.input([batch, queries, heads * head], dtype) for heads in (2, shared, shared)]
    # The cache is as long as the past, or a buffer with room to spare. The spare rows hold zeros.
    length = d.pick(past, 8) if past else None

    def cache(rng: np.random.Generator, shape: tuple[int, ...], sizes: Sizes) -> Any:
        return rng.standard_normal(shape) * (np.arange(shape[2]) < size_of(past, sizes))[:, None]

    inputs += [d.input([batch, shared, length, head], dtype, cache) if length else None for _ in "kv"]
    inputs.append(d.input([batch], "int32", lambda _, __, sizes: size_of(total, sizes) - 1))
    inputs.append(d.input([], "int32", lambda _, __, sizes: size_of(total, sizes)))
    rotary = d.maybe(1, probability=0.2)
    if rotary:
        inputs += [d.weight([8, head // 2], dtype, between(-1, 1)) for _ in range(2)]
    d.nodes_of(
        "ms.GroupQueryAttention", inputs, [dtype] * 3, num_heads=2, kv_num_heads=shared, scale=d.maybe(0.1),
        do_rotary=rotary, rotary_interleaved=rotary and d.maybe(1), softcap=d.maybe(0.5, probability=0.15),
        local_window_size=d.maybe(2, probability=0.15), smooth_softmax=d.maybe(1, probability=0.1),
    )  # fmt: skip


@draws("Attention")
def standard(d: Draw, op: str) -> None:
    d.needs_opset(23)
    dtype, batch, queries, head = _sizes(d)
    keys, shared, flat = d.pick(queries, 5), d.pick(1, 2), d.chance(0.4)
    inputs: list[str | None] = [
        d.input([batch, length, heads * head] if flat else [batch, heads, length, head], dtype)
        for heads, length in ((2, queries), (shared, keys), (shared, keys))
    ]
    if d.chance(0.5):
        inputs.append(d.input([queries, keys], *d.pick((dtype, None), ("bool", _padding))))
    heads = {"q_num_heads": 2, "kv_num_heads": shared} if flat else {}
    d.node(op, *inputs, scale=d.maybe(0.1), is_causal=d.maybe(1), softcap=d.maybe(0.5), **heads)


@draws("RotaryEmbedding ms.RotaryEmbedding")
def rotary_embedding(d: Draw, op: str) -> None:
    dtype, batch, length, head = _sizes(d)
    part, flat = d.maybe(head // 2, probability=0.3), d.chance(0.5)
    x = d.input([batch, length, 2 * head] if flat else [batch, 2, length, head], dtype)
    tables = [d.weight([9, (part or head) // 2], dtype, between(-1, 1)) for _ in range(2)]
    positions = d.input(
        [1] if op != "RotaryEmbedding" and d.chance(0.3) else [batch, length], "int64", integers(0, 5)
    )
    if op == "RotaryEmbedding":
        d.needs_opset(23)
    inputs = [*tables, positions] if op == "RotaryEmbedding" else [positions, *tables]
    heads = 2 if part or op == "RotaryEmbedding" else d.maybe(2)
    d.node(op, x, *inputs, interleaved=d.maybe(1), rotary_embedding_dim=part, num_heads=heads)
