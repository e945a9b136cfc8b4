"""Models that the rewrites of attention and of other domains refuse."""

from tests.rewrites.refusals import Refusal

REFUSALS = [
    Refusal("attention", "a count of unpadded keys",
        '(float[1,2,3,4] q, int64[1] n) => (y) { y = Attention(q, q, q, "", "", "", n) }', opset=24),
    Refusal("attention", "a free head size",
        "(float[1,2,3,D] q) => (y) { y = Attention(q, q, q) }", opset=23),
    Refusal("attention", "an output whose meaning has changed",
        """(float[1,2,3,4] q) => (y, s) { y, k, v, s = Attention<qk_matmul_output_mode = 1>(q, q, q) }""",
        opset=23),
    Refusal("rotary-embedding", "the width is below one head's",
        "(float[1,3,4] x, int64[1,3] p, float[8,4] t) => (y) { y = ms.RotaryEmbedding(x, p, t, t) }"),
    Refusal("rotary-embedding", "packed batches",
        """(float[1,2,3,4] x, int64[1,3] p, float[8,2] t) => (y) {
        y = ms.RotaryEmbedding<is_packed_batching = 1>(x, p, t, t) }"""),
    Refusal("rotary-embedding", "tables wider than the turned part",
        """(float[1,2,3,8] x, int64[1,3] p, float[8,4] t) => (y) {
        y = ms.RotaryEmbedding<rotary_embedding_dim = 4, num_heads = 2>(x, p, t, t) }"""),
    Refusal("fused-attention", "it rotates",
        """(float[1,3,64] x, float[64,192] w, float[192] b) => (y) {
        y = ms.Attention<num_heads = 2, do_rotary = 1>(x, w, b) }"""),
    Refusal("fused-attention", "keys that are packed with the values",
        "(float[1,3,8] q, float[1,3,2,2,4] k) => (y) { y = ms.MultiHeadAttention<num_heads = 2>(q, k) }"),
    Refusal("fused-attention", "a past with no present",
        """(float[1,3,8] q, float[1,2,5,4] p) => (y) {
        y = ms.MultiHeadAttention<num_heads = 2>(q, q, q, "", "", "", p, p) }"""),
    Refusal("fused-attention", "a mask of the longest length",
        """(float[1,3,8] x, float[8,24] w, float[24] b, int32[1,1,6,6] m) => (y) {
        y = ms.Attention<num_heads = 2>(x, w, b, m) }"""),
    Refusal("unfuse-activation", "an activation with no spelling",
        """(float[2,2] x) => (y) { y = ms.FusedGemm<activation = "ScaledTanh", activation_alpha = 1.0,
        activation_beta = 2.0>(x, x) }"""),
    Refusal("ml-arithmetic", "integers",
        "(int64[2,2] x) => (y) { y = ai.onnx.ml.Scaler<offset = [0.5], scale = [2.0]>(x) }"),
    Refusal("ml-arithmetic", "features in the middle",
        "(float[1,2,2] x) => (y) { y = ai.onnx.ml.Scaler<offset = [0.0, 1.0], scale = [2.0, 3.0]>(x) }"),
    Refusal("ml-arithmetic", "a transform afterwards",
        """(float[2,1] x) => (y) {
        y = ai.onnx.ml.LinearRegressor<coefficients = [2.0], post_transform = "LOGISTIC">(x) }"""),
]  # fmt: skip
