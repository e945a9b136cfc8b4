"""For each rewrite of a node, how to draw a model that it applies to."""

import numpy as np

from tests.rewrites.drawing import const

CASES = {}


def case(name):
    def register(function):
        CASES.setdefault(name, []).append(function)
        return function

    return register


def unary(name, *operators, opset=18, finite=False, tolerance=1e-5):
    for operator in operators:

        def draw(d, operator=operator):
            values = d.floats if finite else d.awkward
            return d.node(operator, values(*d.shape()), opset=opset, tolerance=tolerance)

        draw.__name__ = operator
        case(name)(draw)


unary("isnan", "IsNaN", opset=13)
unary("sign", "Sign")
unary("round", "Round", tolerance=0)
unary("tan", "Tan", finite=True)
unary("arctangent", "Atan", "Asin", "Acos", tolerance=5e-7)
unary("inverse-hyperbolic", "Asinh", "Acosh", "Atanh")
unary("softplus", "Softplus")
unary("swish", "HardSwish", "Mish", "com.microsoft:QuickGelu", finite=True)
unary("function-body", "Softsign", "Selu", "Elu", "Shrink", "ThresholdedRelu", opset=13, finite=True)
unary("size", "Size")


@case("hyperbolic")
def hyperbolic(d):
    x = d.awkward(*d.shape())
    return d.node(d.one("Sinh", "Cosh"), np.where(abs(abs(x) - 89) < 1, np.float32(80), x))


@case("isinf")
def isinf(d):
    positive, negative = d.one((1, 1), (1, 0), (0, 1))
    return d.node(
        "IsInf", d.awkward(*d.shape()), opset=13, detect_positive=positive, detect_negative=negative
    )


@case("variadic")
def variadic(d):
    shape, operator = d.shape(), d.one("Sum", "Mean", "Max", "Min")
    inputs = [d.floats(*shape[d.number(0, len(shape)) :]) for _ in range(d.one(3, 4, 1))]
    return d.node(operator, *inputs, opset=d.one(9, 13))


@case("logic")
def logic(d):
    shape = d.shape()
    return d.node(d.one("Or", "Xor"), d.booleans(*shape), d.booleans(*shape[1:]))


@case("bitwise-logic")
def bitwise_logic(d):
    text = f"p = Cast<to=7>(a) q = Cast<to=7>(b) y = Bitwise{d.one('And', 'Or', 'Xor')}(p, q)"
    return d.graph(text, a=d.booleans(3, 4), b=d.booleans(4))


@case("select-booleans")
def select_booleans(d):
    return d.node("Where", d.booleans(3, 4), d.booleans(4), d.booleans(3, 1), reference=True)


@case("mod")
def mod(d):
    shape, dtype = d.shape(), d.one(np.int32, np.int64)
    divisors = d.integers(1, 4, *shape, dtype=dtype) * np.where(d.booleans(*shape), 1, -1).astype(dtype)
    return d.node("Mod", d.integers(-9, 9, *shape, dtype=dtype), divisors, fmod=d.flag())


@case("power")
def power(d):
    x = d.one(d.awkward(*d.shape()), d.integers(-9, 9, 4))
    return d.node("Pow", x, const(d.one(1, 2, 3, 4, 5), np.int32))


@case("clip")
def clip(d):
    if d.flag():
        return d.node("Relu", d.awkward(*d.shape()))
    return d.node("Clip", d.awkward(*d.shape()), d.one(d.floats(), None), d.floats())


@case("negate")
def negate(d):
    return d.node(d.one("Neg", "Abs"), d.integers(-9, 9, *d.shape(), dtype=np.int32))


@case("gelu")
def gelu(d):
    return d.node("Gelu", 3 * d.floats(*d.shape()), opset=20, approximate=d.one("none", "tanh"))


@case("gelu")
def microsoft_gelu(d):
    operator = d.one("Gelu", "BiasGelu", "FastGelu")
    return d.node(
        f"com.microsoft:{operator}", d.floats(2, 3), None if operator == "Gelu" else d.floats(3), opset=12
    )


@case("unfuse-gelu")
def unfuse_gelu(d):
    text = "q = Div(x, root) e = Erf(q) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)"
    return d.graph(text, 20, x=d.floats(*d.shape()), root=const(2**0.5), one=const(1.0), half=const(0.5))


@case("swish")
def swish(d):
    return d.node("Swish", d.floats(*d.shape()), opset=24, alpha=d.one(1.0, 0.5))


@case("log-softmax")
def log_softmax(d):
    shape = d.shape(1, smallest=1)
    return d.node("LogSoftmax", 50 * d.floats(*shape), opset=d.one(11, 13, 18), axis=d.axis(len(shape)))


@case("hardmax")
def hardmax(d):
    shape = d.shape(1, smallest=1)
    return d.node("Hardmax", d.integers(0, 2, *shape, dtype=np.float32), axis=d.axis(len(shape)))


@case("function-body")
def bodies_with_attributes(d):
    return d.one(
        lambda: d.node("DynamicQuantizeLinear", d.floats(3, 4), outputs=3, opset=d.one(11, 18)),
        lambda: d.node("Celu", d.floats(3), alpha=0.7),
        lambda: d.node("HardSigmoid", d.floats(3), opset=11, alpha=0.3),
        lambda: d.node("GreaterOrEqual", d.awkward(9), d.awkward(9), opset=16),
    )()


@case("rms-norm")
def rms_norm(d):
    shape, dtype = d.shape(1, smallest=1), d.one(np.float32, np.float16)
    axis = d.axis(len(shape))
    x, scale = d.floats(*shape, dtype=dtype), d.floats(*shape[axis:], dtype=dtype)
    return d.node(
        "RMSNormalization", x, scale, opset=23, axis=axis, epsilon=0.01, tolerance=20 * np.finfo(dtype).eps
    )


@case("layer-norm")
def layer_norm(d):
    shape = d.shape(1, smallest=1)
    axis, statistics = d.axis(len(shape)), d.flag()
    inputs = d.floats(*shape), d.floats(*shape[axis:]), d.one(d.floats(*shape[axis:]), None)
    return d.node(
        "LayerNormalization", *inputs, opset=17, outputs=[1, statistics, statistics], axis=axis, epsilon=0.1
    )


@case("group-norm")
def group_norm(d):
    groups = d.one(1, 2, 3, 6)
    x = d.floats(2, 6, *d.shape(1, 2, smallest=1))
    return d.node("GroupNormalization", x, d.floats(6), d.floats(6), opset=21, num_groups=groups, epsilon=0.1)


@case("batch-norm")
def batch_norm(d):
    parameters = d.floats(3), d.floats(3), d.floats(3), abs(d.floats(3))
    return d.node("BatchNormalization", d.floats(2, 3, *d.shape(0, 2, smallest=1)), *parameters, opset=15)


@case("lrn")
def lrn(d):
    return d.node(
        "LRN", d.floats(2, 6, 3, 2), free=(0, 2, 3), size=d.one(1, 3, 5), alpha=0.5, beta=0.6, bias=2.0
    )


@case("lp-norm")
def lp_norm(d):
    shape = d.shape(1, smallest=1)
    x = d.integers(-1, 1, *shape, dtype=np.float32)
    return d.node("LpNormalization", x, axis=d.axis(len(shape)), p=d.one(1, 2))


@case("lp-pool")
def lp_pool(d):
    x, p = d.floats(2, 2, 6, 5), d.one(1, 2, 3)
    if d.flag():
        return d.node("GlobalLpPool", x, p=p)
    return d.node("LpPool", x, p=p, kernel_shape=[2, 3], strides=d.numbers(2, 1, 2), pads=d.numbers(4, 0, 1))


@case("max-pool")
def max_pool(d):
    return d.node(
        "MaxPool", d.floats(1, 2, 4, 4), outputs=[1, 0], kernel_shape=[2, 2], storage_order=d.flag()
    )


@case("last-index")
def last_index(d):
    shape = d.shape(1, smallest=1)
    x, options = (
        d.integers(0, 1, *shape, dtype=np.float32),
        {"axis": d.axis(len(shape)), "keepdims": d.flag()},
    )
    return d.node(d.one("ArgMax", "ArgMin"), x, free=(), select_last_index=1, **options)


@case("dropout")
def dropout(d):
    return d.node(
        "Dropout", d.awkward(*d.shape()), const(0.5), d.one(None, const(False)), outputs=d.one(1, 2)
    )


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
    mask = d.one(None, allowed, d.floats(2, 1, length, past + keys))
    cache = [d.floats(2, shared, past, size), d.floats(2, shared, past, 3)] if past else []
    options["softcap"] = None if mask is not None or options["is_causal"] else d.one(None, 1.5)
    return d.node("Attention", *tensors, mask, *cache, outputs=3 if past else 1, free=(0,), **options)


@case("rotary-embedding")
def rotary_embedding(d):
    turned, packed, by_position = d.one(0, 4), d.flag(), d.flag()
    half = (turned or 6) // 2
    caches = [d.floats(9, half) if by_position else d.floats(2, 5, half) for _ in "cs"]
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


@case("stft")
def stft(d):
    size, windowed = d.one(8, 5, 16), d.flag()
    signal = d.floats(d.one(1, 2), d.number(16, 40), *d.one((1,), ()))
    window, length = d.floats(size) if windowed else None, None if windowed and d.flag() else const(size)
    return d.node(
        "STFT", signal, const(d.number(1, 5)), window, length, free=(1,), tolerance=1e-4, onesided=d.flag()
    )


@case("dft")
def dft(d):
    shape, parts, inverse = d.shape(2, 3, smallest=1), d.one(1, 2), d.flag()
    x, axis = d.floats(*shape, parts), d.number(1, len(shape) - 1)
    length = d.one(None, const(4), const(7))
    options = {
        "inverse": inverse,
        "onesided": parts == 1 and not inverse and d.flag(),
        "free": (0,),
        "tolerance": 1e-4,
    }
    if d.flag():
        return d.node("DFT", x, length, const(axis - x.ndim), opset=20, **options)
    return d.node("DFT", x, length, opset=17, axis=axis, **options)


@case("einsum")
def einsum(d):
    sizes = dict(zip("abcde", d.shape(5, 5, smallest=1), strict=True))
    terms = ["".join(d.random.permutation(list("abcde"))[: d.number(1, 4)]) for _ in range(d.number(1, 3))]
    used = sorted(set("".join(terms)))
    output = "".join(d.random.permutation(used)[: d.number(0, len(used))])
    dots, hidden = d.one(("", ()), ("...", (2,)), ("...", (2, 3)))
    equation = ",".join(dots + term for term in terms) + d.one(f"->{dots}{output}", "")
    inputs = [d.floats(*hidden, *(sizes[label] for label in term)) for term in terms]
    return d.node("Einsum", *inputs, opset=d.one(12, 18), tolerance=1e-4, equation=equation)


@case("pad-modes")
def pad_modes(d):
    rank, mode = d.number(1, 3), d.one("reflect", "edge", "wrap", "constant")
    axes = d.one(None, [-1])
    pads = const(d.numbers(2 if axes else 2 * rank, 0, 2))
    x = d.awkward(*d.numbers(rank, 3, 4))
    return d.node(
        "Pad",
        x,
        pads,
        d.one(None, d.floats()),
        axes and const(axes),
        opset=19,
        mode=mode,
        free=() if mode == "wrap" else None,
    )


@case("space-to-depth")
def space_to_depth(d):
    block, (batch, channels, height, width) = d.number(1, 3), d.shape(4, 4, smallest=1)
    if d.flag():
        return d.node(
            "SpaceToDepth", d.awkward(batch, channels, height * block, width * block), blocksize=block
        )
    x = d.awkward(batch, channels * block**2, height, width)
    return d.node("DepthToSpace", x, opset=d.one(11, 18), blocksize=block, mode=d.one("DCR", "CRD"))


@case("slice-as-gather")
def slice_as_gather(d):
    bounds = [const([value]) for value in (d.number(-6, 6), d.number(-6, 6), d.axis(2), d.number(1, 3))]
    return d.node("Slice", d.integers(0, 99, 4, 5, dtype=np.int32), *bounds, free=())


@case("one-hot")
def one_hot(d):
    shape = d.shape(1, smallest=1)
    values = d.one(const([0.0, 1.0]), const([2.0, 5.0]), const([0, 1]))
    return d.node("OneHot", d.integers(-6, 6, *shape), const(4), values, axis=d.axis(len(shape) + 1))


@case("trilu")
def trilu(d):
    x = d.one(d.awkward, d.booleans)(*d.shape(2))
    return d.node("Trilu", x, d.one(None, const(d.number(-3, 3))), upper=d.flag())


@case("eye")
def eye(d):
    return d.node("EyeLike", d.floats(*d.shape(2, 2, smallest=1)), k=d.number(-2, 2), dtype=d.one(None, 7))


@case("compress")
def compress(d):
    shape = d.shape(1, smallest=1)
    axis = d.one(None, d.axis(len(shape)))
    return d.node("Compress", d.awkward(*shape), d.booleans(shape[axis or 0]), axis=axis)


@case("max-unpool")
def max_unpool(d):
    window = "<kernel_shape=[2,2], strides=[2,2]>"
    return d.graph(f"m, i = MaxPool{window}(x) y = MaxUnpool{window}(m, i)", free=(), x=d.floats(2, 2, 4, 6))


@case("col2im")
def col2im(d):
    image, block = np.array(d.numbers(2, 5, 7)), np.array(d.numbers(2, 1, 3))
    pads, strides, dilations = d.numbers(4, 0, 1), d.numbers(2, 1, 3), d.numbers(2, 1, 2)
    steps = (image + pads[:2] + pads[2:] - dilations * (block - 1) - 1) // strides + 1
    x = d.floats(2, 2 * block.prod(), steps.prod())
    return d.node(
        "Col2Im", x, const(image), const(block), free=(0,), pads=pads, strides=strides, dilations=dilations
    )


@case("sequences")
def split_sequence(d):
    split = d.one(None, const(2), const([1, 3, 1]))
    made = "<axis=-1>(x, n)" if split else f"<axis=-1, keepdims={d.flag()}>(x)"
    text = f"s = SplitToSequence{made} y = SequenceAt(s, i)"
    return d.graph(
        text, free=(0,), x=d.floats(2, 5), i=const(d.number(-3, 2)), **({"n": split} if split else {})
    )


@case("sequences")
def built_sequence(d):
    text = f"s = SequenceConstruct(a, b) y = ConcatFromSequence<axis={d.axis(2)}, new_axis={d.flag()}>(s)"
    return d.graph(text, a=d.floats(2, 3), b=d.floats(2, 3))


@case("resize")
def resize(d):
    x, mode = d.floats(1, 2, *d.numbers(2, 4, 8)), d.one("cubic", "linear")
    where = d.one("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
    options = {"mode": mode, "coordinate_transformation_mode": where, "cubic_coeff_a": d.one(-0.75, -0.5)}
    options |= {"exclude_outside": mode == "cubic" and d.flag(), "antialias": d.flag()}
    scales = [None, const([1.0, 1.0, d.one(2.0, 0.6, 1.5), d.one(3.0, 0.5)])]
    sizes = [None, None, const([1, 2, *d.numbers(2, 2, 11)])]
    return d.node("Resize", x, *d.one(scales, sizes), opset=19, free=(), tolerance=1e-4, **options)


@case("resize")
def enlarge(d):
    scales, where = const([1.0, 1.0, d.one(2.0, 3.0), d.one(4.0, 1.0)]), d.one("half_pixel", "asymmetric")
    x = d.floats(2, 2, *d.numbers(2, 1, 5))
    return d.node(
        "Resize", x, None, scales, mode=d.one("cubic", "linear"), coordinate_transformation_mode=where
    )


@case("affine-grid")
def affine_grid(d):
    sizes = d.numbers(d.one(2, 3), 2, 4)
    theta = d.floats(2, len(sizes), len(sizes) + 1)
    return d.node("AffineGrid", theta, const([2, 3, *sizes]), opset=20, align_corners=d.flag())


@case("conv-transpose-pads")
def conv_transpose_pads(d):
    padding = d.one({"pads": [0, d.flag(), 1, 2]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"})
    weights = const(d.floats(2, 3, 3, 4))
    return d.node(
        "ConvTranspose", d.floats(1, 2, 4, 3), weights, d.floats(3), strides=d.numbers(2, 1, 2), **padding
    )


@case("conv-2d")
def conv_2d(d):
    operator = d.one("Conv", "ConvTranspose")
    options = {"strides": [2], "pads": d.numbers(2, 0, 1), "dilations": [d.number(1, 2)], "group": 2}
    options["output_padding"] = None if operator == "Conv" else [d.flag()]
    return d.node(
        operator,
        d.floats(2, 4, 7),
        d.floats(4, 2, 3),
        d.one(None, d.floats(4)),
        opset=d.one(11, 18),
        **options,
    )


@case("recurrent-layout")
def recurrent_layout(d):
    operator, gates = d.one(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    inputs = d.floats(2, 5, 3), d.floats(1, 4 * gates, 3), d.floats(1, 4 * gates, 4)
    return d.node(operator, *inputs, outputs=2, reference=True, hidden_size=4, layout=1)


@case("standard-operator")
def standard_operator(d):
    x = d.floats(1, 2, 4, 4)
    return d.one(
        lambda: d.node(
            "com.microsoft:GridSample", x, d.floats(1, 3, 3, 2), mode=d.one("bilinear", "bicubic", "nearest")
        ),
        lambda: d.node("com.microsoft:GatherND", x, np.array([[0, 1]], np.int32)),
    )()


@case("unfuse-activation")
def unfuse_activation(d):
    if d.flag():
        options = {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1}
        return d.node("com.microsoft:FusedGemm", d.floats(2, 3), d.floats(4, 3), d.floats(4), **options)
    activation, parameters = d.one(("Relu", None), ("Clip", [0.0, 1.0]), ("HardSigmoid", [0.3, 0.4]))
    inputs = d.floats(1, 2, 4, 4), d.floats(3, 2, 2, 2), d.floats(3), d.one(None, d.floats(1, 3, 3, 3))
    return d.node("com.microsoft:FusedConv", *inputs, activation=activation, activation_params=parameters)


@case("unfuse-matmul")
def unfuse_matmul(d):
    flags = {name: d.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    return d.node("com.microsoft:FusedMatMul", d.floats(3, 3, 3, 3), d.floats(3, 3, 3, 3), alpha=0.5, **flags)


@case("skip-norm")
def skip_norm(d):
    simplified = d.flag()
    inputs = [
        d.floats(2, 3, 4),
        d.floats(2, 3, 4),
        *(d.floats(4) for _ in range(d.number(1, 3 - simplified))),
    ]
    operator = f"com.microsoft:Skip{'Simplified' * simplified}LayerNormalization"
    return d.node(operator, *inputs, outputs=[1, 0, 0, 1], epsilon=0.01)


@case("ml-arithmetic")
def ml_arithmetic(d):
    operator, options = d.one(
        ("Scaler", {"offset": [1.0, 2.0], "scale": [0.5, 3.0]}),
        ("Binarizer", {"threshold": 0.3}),
        (
            "LinearRegressor",
            {"coefficients": d.floats(6).tolist(), "intercepts": [1.0, 2.0, 3.0], "targets": 3},
        ),
    )
    return d.node(f"ai.onnx.ml:{operator}", d.floats(4, 2), **options)


@case("fold-shapes")
def fold_shapes(d):
    text = """h = Reshape(x, split)
        s = Shape(h) n = Gather(s, last) f = Cast<to=1>(n) r = Sqrt(f) y = Div(h, r)"""
    x = d.floats(d.number(1, 3), 2 * d.number(1, 4))
    return d.graph(text, free=(0,), x=x, split=const([0, 2, -1]), last=const(-1))


@case("share-shapes")
def share_shapes(d):
    text = "r = Relu(x) a = Shape(x) b = Shape(r) c = Shape(z) y = Concat<axis=0>(a, b, c)"
    case = d.graph(text, x=d.floats(*d.shape(1)), z=d.floats(*d.shape(1)))
    case.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    return case


@case("remove-no-ops")
def remove_no_ops(d):
    text = (
        "s = Shape(x) a = Reshape(x, s) b = Expand(a, one) c = Slice(b, last, first, zero, last) y = Neg(c)"
    )
    x = d.floats(*d.shape(1, smallest=1))
    return d.graph(text, x=x, one=const([1]), zero=const([0]), last=const([-1]), first=const([-99]))


@case("explicit-reshape")
def explicit_reshape(d):
    text = "n = Shape<end=1>(x) s = Concat<axis=0>(n, rest) y = Reshape<allowzero=1>(x, s)"
    return d.graph(text, free=(0,), x=d.floats(d.number(1, 3), 6), rest=const(d.one([2, -1], [3, 2])))


@case("fill-on-device")
def fill_on_device(d):
    value = d.one("", "<value=int64[1]{7}>", "<value=float[1]{1.5}>")
    return d.graph(f"s = Shape(x) y = ConstantOfShape{value}(s)", d.one(9, 20), x=d.floats(*d.shape(1)))


BRANCHES = """y = If(c) <
    then_branch = t () => (float[2,3] p) { k = Constant<value_float=2.0>() p = Mul(x, k) },
    else_branch = e () => (float[2,3] p) { k = Log(x) p = Neg(k) }>"""


@case("inline-if")
def inline_if(d):
    text = f"s = Shape(x) n = Gather(s, one) c = Equal(n, size) {BRANCHES}"
    return d.graph(text, free=(0,), x=d.awkward(2, 3), one=const(1), size=const(d.one(3, 4)))


@case("if-as-select")
def if_as_select(d):
    return d.graph(BRANCHES, free=(), x=d.awkward(2, 3), c=d.booleans(*d.one((), (1,), (1, 1))))


@case("scalar-condition")
def scalar_condition(d):
    return d.graph(BRANCHES, x=d.awkward(2, 3), c=d.booleans(*d.one((1, 1), (1, 1, 1))))


@case("unroll-loop")
def unroll_loop(d):
    text = """y, all = Loop(n, go, x) <
        body = b (int64 i, bool c, float[3] v) => (bool on, float[3] w, float[3] t) {
        on = Identity(c) f = Cast<to=1>(i) t = Tanh(v) u = Mul(t, f) w = Add(u, x) }>"""
    return d.graph(text, outputs="y, all", x=d.floats(3), n=const(d.number(1, 4)), go=const(True))


@case("undo-widening")
def undo_widening(d):
    text = f"""a = Cast<to=11>(x) t = Transpose(a)
        b = {d.one("Mul", "Div", "Add", "Max")}(t, k) y = Cast<to=1>(b)"""
    return d.graph(text, x=d.awkward(*d.shape(1)), k=const(np.float32(0.3), np.float64), tolerance=0)


@case("cast-early")
def cast_early(d):
    last = d.one("Cast<to=1>(b)", "Gather(table, b)")
    tensors = {"x": d.integers(-4, 3, 2, 3), "axes": const([1]), "table": const(d.floats(4, 2))}
    return d.graph(f"a = Unsqueeze(x, axes) b = Transpose(a) y = {last}", **tensors)


@case("cast-as-select")
def cast_as_select(d):
    return d.graph(
        f"a = {d.one('Not', 'Identity')}(x) c = Cast<to=7>(a) y = Neg(c)", x=d.booleans(*d.shape())
    )


@case("widen-to-float")
def widen_to_float(d):
    if d.flag():
        return d.node("Sqrt", d.awkward(*d.shape(), dtype=np.float16), tolerance=0)
    return d.node("Concat", d.booleans(2, 3), d.booleans(1, 3), axis=0)


@case("widen-to-int32")
def widen_to_int32(d):
    return d.node("Tile", d.integers(-128, 127, 2, 3, dtype=d.one(np.int8, np.uint16, bool)), const([2, 1]))


@case("narrow")
def narrow(d):
    if d.flag():
        return d.graph(
            "a = Exp(x) b = Mul(a, k) y = Sqrt(b)", x=d.floats(3, dtype=float), k=const(0.1, float)
        )
    text = "s = Shape(x) z = ConstantOfShape<value=int64[1]{3}>(s) a = Add(x, z) y = Min(a, most)"
    return d.graph(text, x=d.integers(-99, 99, *d.shape(1)), most=const(2**62))


@case("dequantize")
def dynamic_product(d):
    convolves, by_channel = d.flag(), d.flag()
    x, weights = (d.floats(1, 4, 3, 3), (2, 4, 2, 2)) if convolves else (d.floats(3, 4), (4, 2))
    bias = "t = Div(bias, k) r = Floor(t) i = Cast<to=6>(r) o = Reshape(i, channels) p = Add(m, o)"
    text = f"""q, qs, qz = DynamicQuantizeLinear(x) k = Mul(qs, ws)
        m = {"ConvInteger" if convolves else "MatMulInteger"}(q, w, qz, wz)
        {bias if convolves else ""} f = Cast<to=1>({"p" if convolves else "m"}) y = Mul(f, k)"""
    scale = const([0.002, 0.004] if by_channel and not convolves else 0.003)
    constants = {"w": const(d.integers(0, 255, *weights), np.uint8), "wz": const(120, np.uint8), "ws": scale}
    return d.graph(
        text, x=x, bias=const(d.floats(2)), channels=const([1, -1, 1, 1]), tolerance=0.03, **constants
    )


@case("dequantize")
def integer_product(d):
    a, b = d.integers(0, 255, 3, 4, dtype=np.uint8), d.integers(0, 255, 4, 2, dtype=np.uint8)
    return d.node("MatMulInteger", a, b, const(3, np.uint8), d.one(None, const([5, 9], np.uint8)))


@case("dequantize")
def quantized_lstm(d):
    directions = d.one(1, 2)
    weights = [const(d.integers(-60, 60, directions, size, 12), np.int8) for size in (4, 3)]
    shape = d.one((directions,), (directions, 12))
    scales = [const(0.005 + 0.005 * d.random.random(shape)), const(np.zeros(shape), np.int8)] * 2
    inputs = d.floats(5, 2, 4), *weights, const(d.floats(directions, 24)), None, None, None, None, *scales
    direction = ["forward", "bidirectional"][directions - 1]
    return d.node(
        "com.microsoft:DynamicQuantizeLSTM",
        *inputs,
        outputs=3,
        tolerance=0.02,
        hidden_size=3,
        direction=direction,
    )


@case("dequantize")
def linear_operators(d):
    first, opset = d.one(
        ("QLinearConv(x, s, z, w, ws, wz, s, z, b)", 13),
        ("QLinearMatMul(x, s, z, w, s, z, t, z)", 11),
        ("com.microsoft.QLinearAdd(x, s, z, x, t, z, t, z)", 13),
        ("com.microsoft.QLinearConcat<axis=1>(t, z, x, s, z, x, t, z)", 13),
        ("com.microsoft.QLinearGlobalAveragePool(x, s, z, s, z)", 13),
    )
    text = f"a = {first} c = com.microsoft.QLinearLeakyRelu<alpha=0.5>(a, s, z, s, z) y = Cast<to=1>(c)"
    tensors = {
        "x": d.integers(100, 150, 2, 2, 2, 2, dtype=np.uint8),
        "w": const(d.integers(110, 140, 2, 2, 2, 2), np.uint8),
    }
    tensors |= {"s": const(0.05), "t": const(0.1), "z": const(128, np.uint8), "b": const([30, -70], np.int32)}
    return d.graph(
        text, opset, tolerance=0.016, ws=const([0.01, 0.02]), wz=const([128, 128], np.uint8), **tensors
    )


@case("reshape-allowzero")
def reshape_allowzero(d):
    text = "n = Shape<end=1>(x) s = Concat<axis=0>(rest, n) y = Reshape<allowzero=1>(x, s)"
    return d.graph(text, x=d.floats(*d.shape(1, smallest=1)), rest=const([-1]))


@case("flatten-matmul")
def flatten_matmul(d):
    tensors = {
        "x": d.integers(0, 255, 8, dtype=np.uint8),
        "s": np.array(d.one([4, 2], [2, 2, 2], [1, 4, 1, 2])),
    }
    case = d.graph(
        "r = Reshape(x, s) y = MatMulInteger(r, w)", w=const(d.integers(0, 9, 2, 3), np.uint8), **tensors
    )
    case.model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "rank"
    return case


@case("lift-scalars")
def lift_scalars(d):
    return d.one(
        lambda: d.node("Sin", d.floats()),
        lambda: d.node("Less", d.floats(*d.shape()), d.floats()),
        lambda: d.node("ReduceMean", d.floats(*d.shape(1, smallest=1)), keepdims=0),
    )()


@case("merge-batches")
def merge_batches(d):
    batches = d.shape(3, 4)
    a = [d.one(size, size, 1) for size in batches]
    b = [d.one(size, size, 1) for size in batches][d.number(0, len(batches)) :]
    a, b = d.one((a, b), (b, a))
    return d.node("MatMul", d.floats(*a, 2, 3), d.floats(*b, 3, 4))


@case("vector-product")
def vector_product(d):
    return d.node("MatMul", d.floats(*d.shape(smallest=1), 3), d.floats(3))


@case("pad-channels")
def pad_channels(d):
    channels, axes = d.one(6, 9, 15), d.number(1, 2)
    kernel = const(d.floats(4, channels, *[3] * axes))
    inputs = d.floats(2, channels, *[5] * axes), kernel, d.one(None, d.floats(4))
    return d.node("Conv", *inputs, opset=d.one(10, 18), pads=d.numbers(2 * axes, 0, 1))


@case("separate-bias")
def separate_bias(d):
    weights, scales = const(d.integers(0, 255, 3, 1, 8), np.uint8), const(d.floats(3))
    inputs = d.floats(*d.shape(1, 2, smallest=1), 16), weights, scales, None, None, const(d.floats(3))
    return d.node("com.microsoft:MatMulNBits", *inputs, K=16, N=3, bits=4, block_size=16)


@case("hide-bodies")
def hide_bodies(d):
    branches = "then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Exp(x) }"
    return d.graph(f"y = If <{branches}> (c)", c=d.booleans(), x=d.awkward(*d.shape()))


@case("shape-length")
def shape_length(d):
    shape = d.shape(1)
    return d.node("Expand", d.awkward(shape[-1]), np.array(shape), free=())


@case("own-constant")
def own_constant(d):
    text = "c = Neg(w) y = Add(x, c)"
    return d.graph(text, outputs="y, c", x=d.integers(-9, 9, *d.shape(), 2), w=const(d.numbers(2, -5, 5)))


@case("split-as-slices")
def split_as_slices(d):
    sizes = d.numbers(3, 0, 2)
    x, axis = d.one((d.awkward(sum(sizes), 2), 0), (d.awkward(2, sum(sizes)), -1))
    return d.node("Split", x, const(sizes), outputs=3, axis=axis)


@case("scatter-elements")
def scatter_elements(d):
    shape, points = d.shape(1, smallest=1), d.shape(1, 2, smallest=1)
    depth = d.number(1, len(shape))
    indices = np.stack([d.integers(-size, size - 1, *points) for size in shape[:depth]], -1)
    inputs = d.floats(*shape), indices, d.floats(*points, *shape[depth:])
    reduction = d.one("add", "mul", "max", "min")
    return d.node("ScatterND", *inputs, reduction=reduction, free=(), reference=True)


@case("fold-comparison")
def fold_comparison(d):
    text = f"r = Range(zero, n, one) u = Unsqueeze(r, axes) y = {d.one('GreaterOrEqual', 'Less')}(u, bound)"
    constants = {"zero": const(0), "one": const(1), "axes": const([0, -1]), "bound": const(d.number(-1, 0))}
    return d.graph(text, n=d.integers(0, 3), **constants)


@case("unroll-scan")
def unroll_scan(d):
    axis, steps = d.one(0, -1), d.number(1, 3)
    body = "b (float[2] s, float[2] i) => (float[2] t, float[2] o) { t = Add(s, i) o = Mul(t, s) }"
    ways = f"scan_input_directions = [{d.flag()}], scan_output_directions = [{d.flag()}]"
    axes = f"scan_input_axes = [{axis}], scan_output_axes = [{d.axis(2)}]"
    text = f"y, z = Scan <body = {body}, num_scan_inputs = 1, {ways}, {axes}> (start, x)"
    x = d.floats(2, steps) if axis else d.floats(steps, 2)
    return d.graph(text, outputs="y, z", free=(), start=d.floats(2), x=x)


@case("near-zero")
def near_zero(d):
    x = d.one(d.awkward(*d.shape()), d.floats(5) * np.float32(1e-6))
    text = f"z = {d.one('Log1p', 'Expm1')}(x) y = Div(z, x)"  # The quotient shows the relative error.
    return d.graph(text, 29, reference=True, x=x)


@case("mean-variance")
def mean_variance(d):
    return d.node("MeanVarianceNormalization", d.floats(3, 2, 4, 5), axes=d.one(None, [-1], [0, 2]), opset=13)


@case("attention")
def attention_with_a_query_that_sees_no_key(d):
    allowed = d.booleans(3, 3) & np.array([[False], [True], [True]])
    inputs = (d.floats(2, 2, 3, 4) for _ in range(3))
    return d.node("Attention", *inputs, allowed, opset=23, free=(0,))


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
    words, places, kinds, scale, bias = (const(d.floats(*rows, 4)) for rows in ([7], [4], [2], [], []))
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


@case("size-on-device")
def size_on_device(d):
    use = d.one("Cast <to = 1> (n)", "Mul(x, n)", "Sub(n, x)", "Less(x, n)")
    text = f"s = Shape(x) n = Gather(s, axis) y = {use}"
    case = d.graph(text, d.one(11, 18), x=d.integers(-9, 9, *d.shape(1)), axis=const(d.one(0, [0])))
    case.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "length"
    return case


@case("resize")
def to_a_computed_size(d):
    where = d.one("half_pixel", "pytorch_half_pixel")
    text = f"""s = Concat <axis = 0> (kept, sizes)
        y = Resize <mode = "cubic", coordinate_transformation_mode = "{where}"> (x, "", "", s)"""
    x, sizes = d.floats(1, 2, *d.numbers(2, 2, 6)), np.array(d.numbers(2, 1, 9))
    return d.graph(text, free=(), tolerance=1e-4, x=x, sizes=sizes, kept=const([1, 2]))


@case("fold-quantized")
def fold_quantized(d):
    dtype, shape = d.one(np.int8, np.uint8), d.shape(0, 1)
    whole, source = d.one(("", "q"), ("r = QuantizeLinear(w, scale, zero)", "r"))
    constants = {"w": const(30 * d.floats(*shape)), "q": const(d.integers(0, 99, *shape), dtype)}
    constants |= {"scale": const(d.one(0.1, 0.37)), "zero": const(d.number(0, 9), dtype)}
    text = f"{whole} c = DequantizeLinear({source}, scale, zero) y = Add(x, c)"
    return d.graph(text, tolerance=0, x=d.floats(*shape), **constants)


@case("lift-scalars")
def zero_points(d):
    x, weights = (
        d.integers(0, 255, 1, 2, 3, 3, dtype=np.uint8),
        const(d.integers(0, 255, 1, 2, 3, 3), np.uint8),
    )
    zeros = d.one(None, d.integers(0, 9, dtype=np.uint8)), const(d.number(0, 9), np.uint8)
    return d.node(d.one("ConvInteger", "MatMulInteger"), x, weights, *zeros)


@case("undo-widening")
def infinity_tested_in_double(d):
    x = d.awkward(*d.shape(), dtype=d.one(np.float16, np.float32))
    return d.graph(f"w = Cast <to = 11> (x) y = {d.one('IsInf', 'IsNaN')}(w)", x=x)


@case("gather-as-slice")
def gather_as_slice(d):
    text = f"r = Range(start, end, step) y = Gather <axis = {d.axis(2)}> (x, r)"
    bounds = {"start": const(d.number(0, 3)), "end": d.integers(-2, 4), "step": const(d.number(1, 2))}
    return d.graph(text, x=d.awkward(4, 5), **bounds)


@case("round-in-float")
def round_in_float(d):
    x = d.one(40 * d.floats(*d.shape()), np.arange(-9, 9, dtype=np.float32) / 4)
    zero = d.one(None, const(3, np.int8), const(128, np.uint8))
    return d.node("QuantizeLinear", x, const(d.one(0.5, 0.1)), zero, opset=d.one(13, 19))


@case("dequantize")
def rounded_and_restored(d):
    text = "q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero)"
    zero = d.one(const(0, np.uint8), const(-5, np.int8))
    return d.graph(text, tolerance=0.0051, x=2 * d.floats(*d.shape()), scale=const(0.01), zero=zero)
