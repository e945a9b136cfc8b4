"""Models that the cures of failed runs and wrong results refuse."""

from tests.rewrites.refusals import Refusal

REFUSALS = [
    Refusal("ceil-mode", "it rounds down already",
        "(float[1,1,5] x) => (y) { y = MaxPool<kernel_shape = [2], strides = [2]>(x) }"),
    Refusal("grouped-attention", "a window of no keys",
        """(float[1,2,16] x, int32[1] last, int32 total) => (y, k, v) { y, k, v = ms.GroupQueryAttention
        <num_heads = 1, kv_num_heads = 1, local_window_size = 0>(x, x, x, "", "", last, total) }"""),
    Refusal("cast-as-comparison", "a cast to integers", "(float[2] x) => (y) { y = Cast<to = 6>(x) }"),
    Refusal("crop-to-indices", "the indices cover the data",
        "(float[2,3] x, int64[1,3] i) => (y) { y = GatherElements(x, i) }"),
    Refusal("reductions", "a mean of floats", "(float[2] x) => (y) { y = ReduceMean(x) }"),
    Refusal("reductions", "squares of floats", "(float[2] x) => (y) { y = ReduceSumSquare(x) }"),
    Refusal("reductions", "powers of integers", "(int32[2] x) => (y) { y = ReduceLogSumExp(x) }"),
    Refusal("empty-tensors", "a result that is only sometimes empty", "(float[N] x) => (y) { y = Neg(x) }"),
    Refusal("empty-tensors", "a negative axis",
        "(float[N] x) => (y) { y = ReduceMax<axes = [-1]>(x) }", opset=13),
    Refusal("zero-points", "it has them all",
        "(float[2] x, float s, uint8 z) => (y) { y = QuantizeLinear(x, s, z) }"),
    Refusal("quantize-arithmetic", "8-bit floats",
        "(float[2] x, float s, float8e5m2 z) => (y) { y = QuantizeLinear(x, s, z) }", opset=19),
    Refusal("conv-2d", "a volume whose size is stated",
        """(float[1,1,2,2,2] x) => (y) { y = ConvTranspose<output_shape = [3, 3, 3]>(x, x) }"""),
    Refusal("conv-2d", "SAME padding that would be negative",
        """(float[1,1,1,1,1] x) => (y)
        { y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2, 2]>(x, x) }"""),
    Refusal("recurrent-scan", "float64, which the CPU does not run",
        "(double[1,2,2] x) => (y) { y = RNN<hidden_size = 2>(x, x, x) }"),
    Refusal("recurrent-scan", "an activation that is no operator",
        """(float[1,2,2] x) => (y) { y = RNN<hidden_size = 2, activations = ["ScaledTanh"]>(x, x, x) }"""),
    Refusal("omitted-inputs", "it lists none", "(float[2,2] x) => (y) { y = Gemm(x, x) }"),
    Refusal("ceil-mode", "a quantised average that counts its padding",
        """(uint8[1,1,5] x, float s, uint8 z) => (y) { y = ms.QLinearAveragePool
        <kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1>(x, s, z, s, z) }"""),
    Refusal("merge-channels", "an image",
        '(float[2,2,2,2] x) => (y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, "", s) }'),
    Refusal("merge-channels", "the channels are resized",
        '(float[2,2,2,2,2] x) => (y) <float[5] s = {1, 2, 2, 2, 2}> { y = Resize(x, "", s) }'),
    Refusal("bias-first", "it has no bias",
        "(float[1,2,4] x, float[4] s) => (y) { y = ms.SkipSimplifiedLayerNormalization(x, x, s) }"),
    Refusal("clip-limit", "a step of unknown sign", "(int64 a, int64 b) => (y) { y = Range(a, b, b) }"),
    Refusal("square-as-product", "a cube",
        "(float[2] x) => (y) <float three = {3}> { p = Pow(x, three) y = ReduceMean(p) }"),
]  # fmt: skip
