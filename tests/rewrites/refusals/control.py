"""Models that the rewrites of control flow and of hazards refuse."""

from tests.rewrites.refusals import Refusal

REFUSALS = [
    Refusal("inline-if", "the condition is fed",
        """(bool c, float[2] x) => (y) { y = If(c) <then_branch = t () => (p) { p = Neg(x) },
        else_branch = e () => (q) { q = Abs(x) }> }"""),
    Refusal("inline-if", "a sparse weight",
        """(float[2] x) => (y) <bool c = {1}> { y = If(c) <then_branch = t () => (p)
        <float[2] sparse = {1, 0}> { p = Add(x, sparse) }, else_branch = e () => (q) { q = Abs(x) }> }"""),
    Refusal("if-as-select", "a branch can fail",
        """(bool c, float[2] x, int64[2] i) => (y) { y = If(c) <then_branch = t () => (p) {
        p = Gather(x, i) }, else_branch = e () => (q) { q = Abs(x) }> }"""),
    Refusal("if-as-select", "a free size",
        """(bool c, float[N] x) => (y) { y = If(c) <then_branch = t () => (p) { p = Neg(x) },
        else_branch = e () => (q) { q = Abs(x) }> }"""),
    Refusal("if-as-select", "integers may be divided by 0",
        """(bool c, int32[2] x) => (y) { y = If(c) <then_branch = t () => (p) { p = Div(x, x) },
        else_branch = e () => (q) { q = Abs(x) }> }"""),
    Refusal("if-as-select", "a heavy branch",
        """(bool c, float[512,512] x) => (y) { y = If(c) <then_branch = t () => (p) { p = MatMul(x, x) },
        else_branch = e () => (q) { q = Abs(x) }> }"""),
    Refusal("if-as-select", "the results would broadcast",
        """(bool c, float[2] x) => (y) { y = If(c) <then_branch = t () => (p) { p = ReduceSum(x) },
        else_branch = e () => (q) { q = Abs(x) }> }"""),
    Refusal("unroll-loop", "too many turns",
        """(float[2] x) => (y) <int64 n = {5000}> { y = Loop(n, "", x)
        <body = b (int64 i, bool c, v) => (d, w) { d = Identity(c) w = Neg(v) }> }"""),
    Refusal("unroll-loop", "seeded random numbers",
        """(float[2] x) => (y) <int64 n = {2}> { y = Loop(n, "", x)
        <body = b (int64 i, bool c, v) => (d, w) { d = Identity(c)
        w = RandomNormalLike<seed = 1.0>(v) }> }"""),
    Refusal("unroll-loop", "its body declares a size that is free",
        """(float[N] x) => (y) <int64 n = {2}> { y = Loop(n, "", x)
        <body = b (int64 i, bool c, float[3] v) => (d, w) { d = Identity(c) w = Neg(v) }> }"""),
    Refusal("unroll-loop", "it never starts",
        """(float[2] x) => (y) <int64 n = {2}, bool no = {0}> { y = Loop(n, no, x)
        <body = b (int64 i, bool c, v) => (d, w) { d = Identity(c) w = Neg(v) }> }"""),
    Refusal("unroll-loop", "it stops after one turn",
        """(float[2] x) => (y) <int64 n = {2}, bool yes = {1}> { y = Loop(n, yes, x)
        <body = b (int64 i, bool c, v) => (d, w) { d = Not(c) w = Neg(v) }> }"""),
    Refusal("unroll-scan", "a batch axis",
        """(float[1,2,3] x) => (y) { y = Scan("", x)
        <num_scan_inputs = 1, body = b (float[3] v) => (float[3] w) { w = Neg(v) }> }""", opset=8),
    Refusal("reshape-allowzero", "a size may be 0",
        "(float[N,M] x, int64[2] s) => (y) { y = Reshape<allowzero = 1>(x, s) }"),
    Refusal("scalar-condition", "it is a scalar",
        """(bool c, float[2] x) => (y) { y = If(c) <then_branch = t () => (p) { p = Neg(x) },
        else_branch = e () => (q) { q = Abs(x) }> }"""),
    Refusal("hide-bodies", "they are hidden",
        """(bool c, float[2] x) => (y) { y = If(c) <then_branch = tf2onnx () => (p) { p = Neg(x) },
        else_branch = tf2onnx () => (q) { q = Abs(x) }> }"""),
    Refusal("shape-length", "a constant shape",
        "(float[4] x) => (y) <int64[2] s = {2, 2}> { y = Reshape(x, s) }"),
    Refusal("own-constant", "no constant is an output",
        "(float[1] x) => (y) <float[1] w = {2}> { y = Mul(x, w) }"),
    Refusal("kernel-shape", "it is stated",
        "(float[1,1,4,4] x, float[2,1,1,1] w) => (y) { y = Conv<kernel_shape = [1, 1]>(x, w) }"),
    Refusal("kernel-shape", "a kernel of free size",
        "(float[1,1,4,4] x, float[2,1,K,K] w) => (y) { y = Conv(x, w) }"),
    Refusal("pad-channels", "groups",
        "(float[1,6,4,4] x, float[2,3,1,1] w) => (y) { y = Conv<group = 2>(x, w) }"),
    Refusal("lift-scalars", "it reads no scalar", "(float[2] x) => (y) { y = Abs(x) }"),
    Refusal("lift-scalars", "no zero point is a scalar",
        "(uint8[2,2] x, uint8[1] z) => (y) { y = MatMulInteger(x, x, z) }"),
    Refusal("lift-scalars", "a negative axis may be empty",
            "(float[n] x) => (y) { y = ReduceMean <axes = [-1], keepdims = 0> (x) }", opset=12),
    Refusal("lift-scalars", "it makes no scalar", "(float[2] x) => (y) { y = ReduceSum(x) }"),
]  # fmt: skip
