"""GroupQueryAttention, the operator of language models that keeps its own key/value cache.

Each sequence of a batch has its own length, `seqlens_k + 1`, and its new keys are the last of that length.
A run whose queries are as many as `total_sequence_length` is a prompt: it starts at 0, and shorter sequences
are padded on the right. The cache comes out as long as it went in, or as the total length if that is more.
"""

from dataclasses import dataclass

from onnx import NodeProto, helper

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.families import attention
from onnx_partition.rewrites.nodes import padded_inputs, require
from onnx_partition.rewrites.rule import microsoft, rewrite

_FIRST_WINDOW_WITH_QUERY = "1.24"
"""From this release `local_window_size` counts the query's own position."""
_BEFORE_SOFTMAX = 1


@dataclass(frozen=True)
class _Steps:
    """Where a run's queries lie in their sequences. All are int32, and broadcast to [batch, queries]."""

    is_prompt: str
    lengths: str
    offsets: str
    """0, 1, 2 and so on."""
    start: str
    positions: str


@rewrite("grouped-attention", microsoft("GroupQueryAttention"))
def grouped_attention(g: Builder, node: NodeProto) -> list[str]:
    """GroupQueryAttention as a Gather that updates the cache, two matrix products and a Softmax."""
    *_, past_key, past_value, lengths, total, cos, sin, position_ids, bias, sinks = padded_inputs(node, 12)
    has_plain_cache = not any(node.input[12:]) and not attribute(node, "sliding_window_cache")
    require(has_plain_cache and attribute(node, "local_window_size") != 0)
    query, key, value = _heads(g, node)
    element, steps = g.element(query), _steps(g, node.input[0], lengths, total)
    if attribute(node, "do_rotary") == 1:
        positions = _given_positions(g, steps, query, position_ids) if position_ids else steps.positions
        query, key = (_rotated(g, node, x, cos, sin, positions, query) for x in (query, key))
    size = _cache_size(g, past_key, total)
    places = g.count(size)
    rows = _cache_rows(g, steps, places, key, past_key)
    key, value = _cache(g, key, past_key, rows), _cache(g, value, past_value, rows)

    # The heads that share keys become rows of one matrix, so that the cache is not repeated for each.
    heads, shared = attribute(node, "num_heads"), attribute(node, "kv_num_heads")
    product = attention.scaled_scores(g, node, _regrouped(g, g.widened(query), heads, shared), g.widened(key))
    scores = attention.capped(g, node, _regrouped(g, product, shared, heads))
    if bias:
        unused = g.op("Sub", g.join(size), g.join(g.dim(bias, 3)))
        scores = g.op("Add", scores, g.op("Pad", g.widened(bias), g.join(*[0] * 7, unused)))
    visible = _visible(g, node, steps, places)
    weights = _softmax(g, node, g.op("Where", visible, scores, float("-inf")), g.widened(sinks))
    stacked = g.op("MatMul", _regrouped(g, g.cast(weights, element), heads, shared), value)
    result = _regrouped(g, stacked, shared, heads)
    results = [attention.join_heads(g, result, heads * g.size(query, 3)), key, value]
    if mode := attribute(node, "qk_output"):
        shown = g.op("Where", visible, scores, 0) if mode == _BEFORE_SOFTMAX else weights
        results.append(g.cast(g.slice(shown, 3, 0, _as_size(g, total)), element))
    return results


def _heads(g: Builder, node: NodeProto) -> list[str]:
    """The queries, and the new keys and values, as [batch, heads, length, size]."""
    counts = [attribute(node, name) for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    parts = padded_inputs(node, 3)
    if not parts[1]:
        size = g.size(parts[0], 2) // sum(counts)
        parts = attention.cut(g, parts[0], [count * size for count in counts])
    return [attention.split_heads(g, part, count) for part, count in zip(parts, counts, strict=True)]


def _steps(g: Builder, query: str, last_places: str, total: str) -> _Steps:
    length = g.dim(query, 1)
    number, lengths = g.number(length, "int32"), g.op("Add", g.op("Reshape", last_places, [-1, 1]), 1)
    is_prompt, offsets = g.op("Equal", total, number), g.count(length)
    start = g.op("Where", is_prompt, 0, g.op("Sub", lengths, number))
    return _Steps(is_prompt, lengths, offsets, start, g.op("Add", start, offsets))


def _as_size(g: Builder, total: str) -> int | str:
    known = g.value(total)
    return g.op("Reshape", g.cast(total, "int64"), [1]) if known is None else int(known.item())


def _given_positions(g: Builder, steps: _Steps, query: str, position_ids: str) -> str:
    """For a prompt the kernel counts on from the first id. Else it reads them as one flat list."""
    ids = g.op("Reshape", g.cast(position_ids, "int32"), [-1])
    first = g.op("Mul", g.op("Unsqueeze", g.count(g.dim(query, 0)), [1]), g.number(g.dim(query, 2), "int32"))
    places = g.op("Where", steps.is_prompt, 0, g.op("Add", first, steps.offsets))
    return g.op("Add", g.op("Gather", ids, places), g.op("Where", steps.is_prompt, steps.offsets, 0))


def _rotated(g: Builder, node: NodeProto, x: str, cos: str, sin: str, positions: str, query: str) -> str:
    if not g.same_size(x, 2, query, 2):  # A layer that reads another's cache has no new keys.
        positions = g.slice(positions, 1, 0, g.dim(x, 2))
    rotation = helper.make_node(
        "RotaryEmbedding",
        [x, cos, sin, positions],
        [],
        interleaved=int(attribute(node, "rotary_interleaved") == 1),
        rotary_embedding_dim=2 * g.size(cos, 1),
    )
    return str(attention.rotary_embedding.replace(g, rotation))


def _cache_size(g: Builder, past: str, total: str) -> int | str:
    needed, held = _as_size(g, total), g.dim(past, 2) if past else 0
    if isinstance(needed, int) and isinstance(held, int):
        return max(needed, held)
    return g.op("Max", g.join(needed), g.join(held)) if past else needed


def _cache_rows(g: Builder, steps: _Steps, places: str, new: str, past: str) -> str:
    """For each row of the new cache, as [batch, heads, places], the row of `_cache`'s table that fills it."""
    count = g.dim(new, 2)
    number = g.number(count, "int32")
    kept = g.op("Where", g.op("Equal", number, 0), steps.lengths, steps.start)
    beyond = g.op("Sub", places, kept)
    row = g.op("Where", g.op("Less", beyond, number), beyond, number)
    row = g.op("Where", g.op("Less", beyond, 0), g.op("Add", places, g.op("Add", number, 1)), row)
    heads, height = g.size(new, 1), g.sum([count, 1, g.dim(past, 2) if past else 0])
    end, step = g.scalar(g.product([g.dim(new, 0), heads, height])), g.scalar(height)
    firsts = g.op("Reshape", g.op("Range", 0, end, step), [-1, heads, 1])
    return g.op("Add", firsts, g.op("Unsqueeze", row, [1]))


def _cache(g: Builder, new: str, past: str, rows: str) -> str:
    """Picks from a table that has, for each head, the new rows, a row of zeros, and the past."""
    heads, size = g.size(new, 1), g.size(new, 3)
    zeros = g.op("Expand", g.constant(0, g.element(new)), g.join(g.dim(new, 0), heads, 1, size))
    table = g.op("Concat", new, zeros, *([past] if past else []), axis=2)
    return g.op("Gather", g.op("Reshape", table, [-1, size]), rows)


def _regrouped(g: Builder, x: str, own: int, count: int) -> str:
    """The rows that `x` has for each query and head, as `count` matrices a sequence in place of `own`."""
    if own == count:
        return x
    rows = g.quotient(g.product([g.dim(x, 2), own]), count)
    return g.reshape(x, g.dim(x, 0), count, rows, g.dim(x, 3))


def _visible(g: Builder, node: NodeProto, steps: _Steps, places: str) -> str:
    """Which keys each query sees, as [batch, 1, queries, places]."""
    ends = steps.lengths
    if attribute(node, "causal", 1):
        ends = g.op("Min", g.op("Add", steps.positions, 1), ends)
    ends = g.op("Unsqueeze", ends, [1, 3])
    visible, window = g.op("Less", places, ends), attribute(node, "local_window_size", -1)
    if window < 0:
        return visible
    width = window if g.graph.has_release(_FIRST_WINDOW_WITH_QUERY) else window + 1
    return g.op("And", visible, g.op("Greater", places, g.op("Sub", g.op("Sub", ends, 1), width)))


def _softmax(g: Builder, node: NodeProto, scores: str, sinks: str) -> str:
    """A sink is the score of one more key, which has no value. A smooth softmax has a sink of 0."""
    if not sinks and attribute(node, "smooth_softmax") != 1:
        return g.op("Softmax", scores, axis=-1)
    sink = g.op("Reshape", sinks, [-1, 1, 1]) if sinks else g.constant(0, "float")
    column = g.op("Expand", sink, g.join(g.dim(scores, 0), attribute(node, "num_heads"), g.dim(scores, 2), 1))
    return g.slice(g.op("Softmax", g.op("Concat", column, scores, axis=3), axis=-1), 3, 1)
