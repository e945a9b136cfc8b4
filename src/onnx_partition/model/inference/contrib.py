"""Rules for ONNX Runtime's own operators, of which ONNX's inference knows nothing."""

from onnx_partition.model.inference.expressions import maximum
from onnx_partition.model.inference.facts import NOTHING, Call, Fact, Shape, broadcast_shapes, rule
from onnx_partition.model.inference.layers import gemm_shape, matrix_product
from onnx_partition.model.inference.movement import concatenated


@rule("ms:FusedMatMul ms:TransposeMatMul ms:FusedMatMulActivation")
def _fused_matmul(call: Call) -> Fact:
    def operand(index: int, letter: str) -> Shape:
        shape = call.shape(index)
        if len(shape) > 2 and call.attribute(f"transBatch{letter}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        if len(shape) > 1 and call.attribute(f"trans{letter}"):
            shape = (*shape[:-2], shape[-1], shape[-2])
        return shape

    return call.like_input(matrix_product(operand(0, "A"), operand(1, "B")))


@rule("ms:MatMulNBits ms:MatMulBnb4")
def _packed_matmul(call: Call) -> Fact:
    return call.like_input((*call.shape()[:-1], call.attribute("N" if call.attribute("transB", 1) else "K")))


@rule("ms:DynamicQuantizeMatMul ms:MatMulIntegerToFloat")
def _matmul_to_float(call: Call) -> Fact:
    return Fact(call.inputs[2].type, matrix_product(call.shape(0), call.shape(1)))


@rule("ms:QGemm")
def _quantized_gemm(call: Call) -> Fact:
    return Fact(call.inputs[8].type if call.has(8) else "float", gemm_shape(call, 3))


@rule("ms:QLinearAdd ms:QLinearMul")
def _quantized_arithmetic(call: Call) -> Fact:
    return call.like_input(broadcast_shapes(call.shape(0), call.shape(3)))


@rule("ms:QLinearWhere")
def _quantized_where(call: Call) -> Fact:
    return Fact(
        call.inputs[1].type, broadcast_shapes(call.shape(0), broadcast_shapes(call.shape(1), call.shape(4)))
    )


@rule("ms:QLinearConcat")
def _quantized_concat(call: Call) -> Fact:
    return Fact(call.inputs[1].type, concatenated(call.inputs[2::3], call.attribute("axis")).shape)


@rule("ms:QuantizeLinear")
def _quantize(call: Call) -> Fact:
    return Fact(call.inputs[2].type if call.has(2) else "uint8", call.inputs[0].shape)


@rule("ms:DequantizeLinear")
def _dequantize(call: Call) -> Fact:
    return Fact(call.inputs[1].type, call.inputs[0].shape)


@rule("ms:GatherBlockQuantized")
def _gather_quantized(call: Call) -> Fact:
    shape = list(call.shape())
    if call.inputs[0].type == "uint8":  # Each byte packs several values.
        shape[-1] *= 8 // call.attribute("bits", 4)
    axis = call.attribute("gather_axis", 0) % len(shape)
    return Fact(call.inputs[2].type, (*shape[:axis], *call.shape(1), *shape[axis + 1 :]))


@rule("ms:GridSample")
def _grid_sample(call: Call) -> Fact:
    return call.like_input((*call.shape(0)[:2], *call.shape(1)[1:-1]))


@rule("ms:BiasSplitGelu")
def _split_gelu(call: Call) -> Fact:
    return call.like_input((*call.shape()[:-1], call.shape()[-1] // 2))


@rule("SimplifiedLayerNormalization")
def _simplified_normalization(call: Call) -> Fact:
    return Fact(call.inputs[1].type, call.inputs[0].shape)


@rule("ms:SkipLayerNormalization ms:SkipSimplifiedLayerNormalization")
def _skip_normalization(call: Call) -> list[Fact]:
    result, statistic = call.like_input(call.shape()), Fact("float", (*call.shape()[:-1], 1))
    return [result, statistic, statistic, result]


@rule("ms:SkipGroupNorm")
def _skip_group_normalization(call: Call) -> list[Fact]:
    return [call.like_input(call.shape())] * 2


@rule("ms:EmbedLayerNormalization")
def _embedding(call: Call) -> list[Fact]:
    result = Fact(call.inputs[2].type, (*call.shape(0), call.shape(2)[1]))
    return [result, Fact("int32", call.shape()[:1]), result]


@rule("ms:DynamicQuantizeLSTM")
def _quantized_lstm(call: Call) -> list[Fact]:
    length, batch, _ = call.shape()
    state = (2 if call.attribute("direction") == "bidirectional" else 1, batch, call.attribute("hidden_size"))
    return [call.like_input((length, *state)), call.like_input(state), call.like_input(state)]


@rule("ms:Attention ms:QAttention")
def _attention(call: Call) -> list[Fact]:
    batch, length, _ = call.shape()
    type_name, past = (
        (call.inputs[2].type, 8) if call.node.op_type == "QAttention" else (call.inputs[0].type, 4)
    )
    hidden, heads = (
        call.attribute("qkv_hidden_sizes", [call.shape(1)[1] // 3])[-1],
        call.attribute("num_heads"),
    )
    total = call.shape(past)[3] if call.has(past) else 0
    if not call.attribute("past_present_share_buffer"):
        total += length
    return [
        Fact(type_name, (batch, length, hidden)),
        Fact(type_name, (2, batch, heads, total, hidden // heads)),
    ]


@rule("ms:MultiHeadAttention")
def _multi_head_attention(call: Call) -> list[Fact]:
    query, heads = call.shape(), call.attribute("num_heads")
    batch, length = query[:2]
    if not call.has(2):  # The value is packed with the query or the key.
        return [call.like_input((batch, length, heads * call.shape(1 if call.has(1) else 0)[-1]))]
    key, value = call.shape(1), call.shape(2)
    if len(value) == 4:
        return [call.like_input((batch, length, value[1] * value[3])), NOTHING, NOTHING]
    past = call.shape(6)[2] if call.has(6) else 0
    total = past if call.has(8) else past + key[1]
    caches = [call.like_input((batch, heads, total, shape[2] // heads)) for shape in (key, value)]
    return [
        call.like_input((batch, length, value[2])),
        *caches,
        call.like_input((batch, heads, length, total)),
    ]


@rule("ms:GroupQueryAttention")
def _group_query_attention(call: Call) -> list[Fact]:
    batch, length, width = call.shape()
    heads, shared_heads = call.attribute("num_heads"), call.attribute("kv_num_heads")
    head_size = width // (heads if call.has(1) else heads + 2 * shared_heads)
    past = call.shape(3)[2] if call.has(3) else 0
    # The cache grows to the total length, unless it was made larger beforehand.
    cache = call.like_input((batch, shared_heads, maximum(past, call.sizes(6, past + length)[0]), head_size))
    return [call.like_input((batch, length, heads * head_size)), cache, cache]
