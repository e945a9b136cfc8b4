"""Models that the rewrites of products, transforms and sampling refuse."""

from tests.rewrites.refusals import Refusal

REFUSALS = [
    Refusal("einsum", "a diagonal", '(float[2,2] x) => (y) { y = Einsum<equation = "ii->i">(x) }'),
    Refusal("einsum", "more hidden axes than digits",
        '(float[1,1,1,1,1,1,1,1,1,1,2,3] x) => (y) { y = Einsum<equation = "...i->...">(x) }'),
    Refusal("einsum", "an order that releases differ on",
        '(float[2,2] x) => (y) { y = Einsum<equation = "aB">(x) }'),
    Refusal("merge-batches", "a vector", "(float[2,2,2,2,2] x, float[2] v) => (y) { y = MatMul(x, v) }"),
    Refusal("gemm", "a plain one", "(float[2,2] x) => (y) { y = Gemm(x, x) }"),
    Refusal("vector-product", "a matrix", "(float[2,2] x) => (y) { y = MatMul(x, x) }"),
    Refusal("separate-bias", "no bias",
        """(float[1,16] x, uint8[2,1,8] w, float[2] s) => (y) {
        y = ms.MatMulNBits<K = 16, N = 2, bits = 4, block_size = 16>(x, w, s) }"""),
    Refusal("flatten-matmul", "a known rank", "(uint8[2,2] x) => (y) { y = MatMulInteger(x, x) }"),
    Refusal("flatten-matmul", "a zero point for each row",
        "(uint8[] x, uint8[2,2] w, uint8[2] z) => (y) { y = MatMulInteger(x, w, z) }"),
    Refusal("dft", "a basis too large", "(float[1,8192,1] x) => (y) { y = DFT(x) }"),
    Refusal("dft", "the inverse of half a spectrum",
        "(float[1,5,2] x) => (y) { y = DFT<inverse = 1, onesided = 1>(x) }", opset=28),
    Refusal("stft", "a window of another length",
        """(float[1,16,1] x, float[4] w) => (y) <int64 s = {2}, int64 k = {4}> { n = Add(k, k)
        y = STFT(x, s, w, n) }"""),
    Refusal("resize", "nearest",
        '(float[1,1,2,2] x) => (y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, "", s) }'),
    Refusal("resize", "it keeps the aspect",
        """(float[1,1,2,4] x) => (y) <int64[2] s = {3, 3}> { y = Resize<mode = "linear", axes = [2, 3],
        keep_aspect_ratio_policy = "not_larger">(x, "", "", s) }"""),
    Refusal("resize", "it crops",
        """(float[2,2] x, float[4] r) => (y) <int64[2] s = {3, 3}> { y = Resize<mode = "linear",
        coordinate_transformation_mode = "tf_crop_and_resize">(x, r, "", s) }"""),
    Refusal("resize", "an empty result",
        '(float[2,2] x) => (y) <float[2] s = {1, 0.25}> { y = Resize<mode = "linear">(x, "", s) }'),
    Refusal("resize", "TensorFlow's coordinates",
        """(float[2,2] x) => (y) <float[0] r = {}, float[2] s = {1, 2}> {
        y = Resize<mode = "linear", coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, r, s)
        }""", opset=11),
    Refusal("resize", "a free size and a broken scale",
        '(float[2,N] x) => (y) <float[2] s = {1, 1.5}> { y = Resize<mode = "linear">(x, "", s) }'),
    Refusal("resize", "linear, to a size that is fed",
        '(float[2,2] x, int64[2] s) => (y) { y = Resize<mode = "linear">(x, "", "", s) }'),
    Refusal("resize", "antialiased, to a size that is fed",
        '(float[2,2] x, int64[2] s) => (y) { y = Resize<mode = "cubic", antialias = 1>(x, "", "", s) }'),
    Refusal("affine-grid", "a height of 1",
        "(float[1,2,3] t) => (y) <int64[4] s = {1, 1, 1, 4}> { y = AffineGrid(t, s) }", opset=20),
    Refusal("conv-transpose-pads", "a stated shape that no padding gives",
        """(float[1,1,3] x, float[1,1,3] w) => (y) {
        y = ConvTranspose<output_shape = [6]>(x, w) }"""),
    Refusal("conv-transpose-pads", "automatic pads and more",
        """(float[1,1,3] x, float[1,1,3] w) => (y) {
        y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2], output_padding = [1]>(x, w) }"""),
    Refusal("conv-transpose-pads", "a stride beyond the kernel",
        """(float[1,1,3] x, float[1,1,1] w) => (y) {
        y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2]>(x, w) }"""),
    Refusal("conv-transpose-pads", "even pads",
        "(float[1,1,3] x, float[1,1,3] w) => (y) { y = ConvTranspose<pads = [1, 1]>(x, w) }"),
    Refusal("conv-2d", "two dimensions", "(float[1,1,3,3] x) => (y) { y = Conv(x, x) }"),
    Refusal("recurrent-layout", "time first",
        "(float[2,1,1] x, float[1,1,1] w) => (y) { y = RNN<hidden_size = 1>(x, w, w) }"),
    Refusal("batch-norm", "training",
        """(float[2,2] x, float[2] p) => (y) {
        y, m, v = BatchNormalization<training_mode = 1>(x, p, p, p, p) }"""),
    Refusal("mean-variance", "the older operator",
        "(float[1,2,2,2] x) => (y) { y = MeanVarianceNormalization<across_channels = 1>(x) }", opset=8),
    Refusal("lp-pool", "automatic pads that depend on a free size",
        """(float[1,1,n] x) => (y) {
        y = LpPool<kernel_shape = [2], strides = [2], auto_pad = "SAME_UPPER">(x) }"""),
    Refusal("max-pool", "it has no indices",
        "(float[1,1,4] x) => (y) { y = MaxPool<kernel_shape = [2]>(x) }"),
    Refusal("max-pool", "its indices are read",
        "(float[1,1,4] x) => (y, i) { y, i = MaxPool<kernel_shape = [2]>(x) }"),
    Refusal("last-index", "it selects the first", "(float[4] x) => (y) { y = ArgMax(x) }"),
    Refusal("dropout", "training",
        "(float[4] x) => (y) <float r = {0.5}, bool t = {1}> { y = Dropout(x, r, t) }"),
]  # fmt: skip
