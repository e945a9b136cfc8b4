"""Models that cannot be moved to another opset."""

from tests.rewrites.refusals import Refusal

REFUSALS = [
    Refusal("opset", "a dilated window that needs more padding",
        """(float[1,1,N] x) => (y) {
        y = MaxPool<kernel_shape = [2], dilations = [2], strides = [4], ceil_mode = 1>(x) }""",
        opset=22, to=21),
    Refusal("opset", "an operator that it lacks", "(int32[2] x) => (y) { y = BitwiseNot(x) }", to=17),
    Refusal("opset", "a type that it lacks", "(int8[2] x) => (y) { y = Add(x, x) }", opset=14, to=13),
    Refusal("opset", "an attribute that it lacks",
        '(float[2,2] x, float[2] s) => (y) { y = Resize<mode = "linear", antialias = 1>(x, "", s) }', to=17),
    Refusal("opset", "an input that it lacks",
        '(float[1,2,3,4] q, int64[1] n) => (y) { y = Attention(q, q, q, "", "", "", n) }', opset=24, to=23),
    Refusal("opset", "a negative axis",
        "(float[2,2] x) => (y) { y = Concat<axis = -1>(x, x) }", opset=11, to=10),
    Refusal("opset", "TopK with an input",
        "(float[4] x) => (y, i) <int64[1] k = {2}> { y, i = TopK(x, k) }", opset=10, to=9),
    Refusal("opset", "axes that are fed",
        "(float[2,2] x, int64[1] a) => (y) { y = Unsqueeze(x, a) }", opset=13, to=12),
    Refusal("opset", "a norm over no axes",
        "(float[2] x) => (y) { y = ReduceL2<noop_with_empty_axes = 1>(x) }", to=17),
    Refusal("opset", "a crop along some axes",
        """(float[2,2] x, float[2] r) => (y) <int64[1] s = {3}> {
        y = Resize<axes = [1], coordinate_transformation_mode = "tf_crop_and_resize">(x, r, "", s) }""",
        to=17),
    Refusal("opset", "coordinates that were dropped",
        """(float[2,2] x) => (y) <float[0] r = {}, float[2] s = {1, 2}> {
        y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, r, s) }""", opset=11, to=13),
    Refusal("opset", "nearest, both up and down",
        "(float[4,4] x) => (y) <float[2] s = {0.5, 2}> { y = Resize(x, s) }", opset=10, to=11),
    Refusal("opset", "a reduction that it lacks",
        '(float[4] x, int64[4] i) => (y) { y = ScatterElements<reduction = "max">(x, i, x) }', to=17),
    Refusal("opset", "a grid of volumes",
        "(float[1,1,2,2,2] x, float[1,2,2,2,3] g) => (y) { y = GridSample(x, g) }", opset=20, to=19),
    Refusal("opset", "half-pixel regions",
        "(float[1,1,4,4] x, float[1,4] r, int64[1] b) => (y) { y = RoiAlign(x, r, b) }", opset=16, to=15),
    Refusal("opset", "running statistics",
        """(float[2,2] x, float[2] p) => (y) {
        y, m, v = BatchNormalization<training_mode = 1>(x, p, p, p, p) }""", opset=14, to=13),
    Refusal("opset", "an old Dropout's mask",
        "(float[2] x) => (y, m) { y, m = Dropout(x) }", opset=11, to=12),
    Refusal("opset", "Dropout in training",
        "(float[2] x, float r) => (y) <bool t = {1}> { y = Dropout(x, r, t) }", opset=12, to=11),
    Refusal("opset", "a scale for each channel",
        "(uint8[3,2] x, float[2] s) => (y) { y = DequantizeLinear(x, s) }", opset=13, to=12),
    Refusal("opset", "Gemm of batches",
        "(float[2,2,2] x, float[2,2] w) => (y) { y = Gemm(x, w) }", opset=29, to=21),
    Refusal("opset", "Scan with a batch axis",
        """(float[1,2,3] x) => (y) { y = Scan("", x)
        <num_scan_inputs = 1, body = b (float[3] v) => (float[3] w) { w = Neg(v) }> }""", opset=8, to=11),
    Refusal("opset", "a floored Mod of floats", "(float[2] x) => (y) { y = Mod(x, x) }", opset=28, to=21),
    Refusal("opset", "a result in an 8-bit float",
        "(float[2] x) => (y) { a = Cast<to = 17>(x) y = Shape(x) }", opset=19, to=18),
    Refusal("opset", "a scale of another type than the input's",
        "(int32[2] x, float s) => (y) { y = QuantizeLinear(x, s) }", opset=18, to=21),
]  # fmt: skip
