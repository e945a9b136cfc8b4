"""Models that a rewrite refuses because ONNX Runtime's kernels differ between opsets or types."""

from tests.rewrites.refusals import Refusal

REFUSALS = [
    Refusal("attention", "float64 runs as a function body, whose masks have changed",
        "(double[1,2,3,4] x, bool[3,3] m) => (y) { y = Attention(x, x, x, m) }", opset=23),
    Refusal("opset", "Attention masks otherwise in 25, and cannot be spelled out for any number of heads",
        "(float[1,h,3,4] x) => (y) { y = Attention<is_causal = 1>(x, x, x) }", opset=24, to=25),
    Refusal("opset", "an average whose padding the runtime miscounts",
        """(float[1,1,4,4] x) => (y) {
        y = AveragePool<kernel_shape = [2, 2], pads = [1, 0, 1, 0], count_include_pad = 1>(x) }""",
        opset=19, to=18),
    Refusal("mod", "the CPU has no Where for int8", "(int8[2] x, int8[2] n) => (y) { y = Mod(x, n) }"),
    Refusal("clip", "Max does not broadcast before opset 8", "(float[2] x) => (y) { y = Relu(x) }", opset=7),
    Refusal("ceil-mode", "an average whose padding the runtime miscounts",
        """(float[1,1,4,4] x) => (y) {
        y = AveragePool<kernel_shape = [2, 2], pads = [1, 0, 1, 0], count_include_pad = 1, ceil_mode = 1>(x)
        }""", opset=19),
    Refusal("fold-quantized", "an empty constant",
        """(float[0] x) => (y) <int8[0] q = {}, float s = {0.5}>
        { c = DequantizeLinear(q, s) y = Add(x, c) }"""),
    Refusal("undo-widening", "a large constant, in an opset whose Equal takes no floats",
        "(int32[2] x) => (y) <int64 k = {4294967296}> { w = Cast<to = 7>(x) y = Equal(w, k) }", opset=9),
    Refusal("opset", "float16 that the optimiser would quantise twice",
        """(float16[2,2] x) => (y) <float16 s = {11878}, int8 z = {0}>
        { t = Transpose(x) y = QuantizeLinear(t, s, z) }""", opset=23, to=21),
    Refusal("quantize-arithmetic", "float16, which the CPU truncates",
        "(float16[2] x) => (y) <float16 s = {11878}> { y = QuantizeLinear(x, s) }", opset=21),
    Refusal("variadic", "the node is invalid at sizes that ONNX's inference does not know",
        "(float[3] x, float[4] z) => (y) { s = Shape(x) t = Abs(s) a = Reshape(x, t) y = Sum(a, z) }"),
]  # fmt: skip
