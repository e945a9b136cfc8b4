"""Seeded random models whose inner shapes vary from run to run, and whose declarations need not admit it."""

import contextlib

import numpy as np
import onnx
import onnxruntime as ort

from tests.splitting.splitting import parse

INPUTS = """float[N,4] x, float[N,4] z, float[?,?] u, bool c,
    int64[3] shape, int64[1] n, int64[?] axes, float[?] k"""
WEIGHTS = """int64[3] shape = {-1, 2, 2}, int64[1] n = {2}, int64[1] axes = {0}, float[4] k = {1, 2, 3, 4},
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] rest = {-1}, int64[1] far = {99},
    int64[2] rows = {-1, 4}, float half = {0.5}, int64 first = {0}, int64 step = {1}"""
_LENGTH = "$s = Shape(@b) $l = Slice($s, zero, one)"
_IF = "$y = If({}) <then_branch = $t () => ($p) {{ $p = {} }}, else_branch = $e () => ($q) {{ $q = {} }}>"
# `@a` and `@b` are earlier tensors, and `$y` is the result.
STEPS = (
    "$y = Abs(@a)",
    "$r = Abs(@a) $s = Floor($r) $y = Ceil($s)",
    "$y = Add(@a, @b)",
    "$y = Mul(@a, k)",
    "$y = Concat<axis = 0>(@a, @a)",
    "$p = Reshape(@a, rest) $q = Reshape(@b, rest) $y = Concat<axis = 0>($p, $q)",
    "$y = Transpose(@a)",
    "$y = Squeeze(@a)",
    "$y = Reshape(@a, shape)",
    "$y = Reshape(@a, rows)",
    "$y = Unsqueeze(@a, axes)",
    "$y = ReduceSum<keepdims = 0>(@a, axes)",
    "$y = Slice(@a, zero, n)",
    "$y = ConstantOfShape(n)",
    "$s = Shape(@a) $y = Cast<to = 1>($s)",
    "$s = Size(@a) $f = Cast<to = 1>($s) $y = Add(@b, $f)",
    "$s = Shape(@b) $y = Reshape(@a, $s)",
    "$s = Shape(@b) $y = Expand(@a, $s)",
    "$m = Greater(@a, half) $i = NonZero($m) $y = Cast<to = 1>($i)",
    "$f = Reshape(@a, rest) $m = Greater($f, half) $y = Compress<axis = 0>($f, $m)",
    "$s = SequenceConstruct(@a, @b) $i = Cast<to = 7>(c) $y = SequenceAt($s, $i)",
    f"{_LENGTH} $y = Slice(@a, $l, far)",
    f"{_LENGTH} $t = Concat<axis = 0>($l, rest) $y = Reshape(@a, $t)",
    f"{_LENGTH} $e = Squeeze($l) $r = Range(first, $e, step) $y = Cast<to = 1>($r)",
    _IF.format("c", "Abs(@a)", "Abs(@b)"),
    _IF.format("c", "Abs(@a)", "Unsqueeze(@a, zero)"),
    f"{_LENGTH} $m = Shape<end = 1>(@a) $c = Equal($l, $m) " + _IF.format("$c", "Abs(@a)", "Transpose(@a)"),
    # As PyTorch writes `squeeze(-1)`. One branch is invalid wherever the size is known.
    "$s = Shape<start = -1>(@a) $c = Equal($s, one) " + _IF.format("$c", "Squeeze(@a, rest)", "Abs(@a)"),
    "$m = Shape<start = -1>(@b) $t = Concat<axis = 0>(rest, $m) $y = Reshape(@a, $t)",
    """$n = Squeeze(n) $y = Loop($n, "", @a) <body = $b (int64 $i, bool $c, $v) => (bool $d, $w)
        { $d = Identity($c) $w = Concat<axis = 0>($v, $v) }>""",
)


def draw_feeds(rng, usual=False):
    """The `usual` ones are those that an exporter would trace with."""
    numbers = np.random.default_rng(rng.getrandbits(32))

    def floats(*shape):
        return numbers.integers(-2, 3, shape).astype(np.float32)

    rows = [2, 2, 2] if usual else [rng.choice([0, 1, 2, 2, 3, 4, 8]) for _ in range(3)]
    feeds = {"x": floats(rows[0], 4), "z": floats(rng.choice(rows[:2]), 4), "u": floats(rows[2], 4)}
    others = {
        "shape": rng.choice([[-1, 4, 1], [1, -1, 2], [0, -1, 1]]),
        "n": [rng.choice([0, 1, 3])],
        "axes": rng.choice([[1], [-1], [0, 1]]),
        "k": floats(1),
    }
    feeds |= {name: np.array(value) for name, value in others.items() if not usual and rng.random() < 0.4}
    return feeds | {"c": np.array(usual or rng.random() < 0.5)}


def runner(proto, optimization):
    """Runs the model on the CPU. The result is None where it fails."""
    options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    options.graph_optimization_level = (
        levels.ORT_ENABLE_ALL if optimization == "all" else levels.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = None
    with contextlib.suppress(Exception):
        session = ort.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(feeds):
        with contextlib.suppress(Exception):
            return session and session.run(None, feeds)

    return run


def draw_model(rng):
    """Every step ends in a Neg or an Abs, so that pinning Neg to the CPU cuts the model at many places."""
    feeds, tensors, lines, unread = draw_feeds(rng, usual=True), ["x", "z", "u"], [], {}

    def model(lines, outputs):
        return parse(f"({INPUTS}) => ({', '.join(outputs)}) <{WEIGHTS}> {{ {' '.join(lines)} }}")

    while len(lines) < 6:
        prefix, a, b = f"t{len(lines)}", rng.choice(tensors), rng.choice(tensors)
        line = f"{rng.choice(STEPS)} $ = {rng.choice(['Neg', 'Abs']) if lines else 'Neg'}($y)"
        line = line.replace("@a", a).replace("@b", b).replace("$", prefix)
        if runner(model([*lines, line], [prefix]), "disable")(feeds):
            unread = {name: None for name in unread if f"{name}," not in line and f"{name})" not in line}
            unread[prefix] = None
            lines.append(line)
            tensors += [prefix, prefix]
    proto = model(lines, unread)
    inner = [name for node in proto.graph.node for name in node.output]
    traced = dict(zip(inner, runner(model(lines, inner), "disable")(feeds), strict=True))
    _declare(proto, traced, rng.choice(["nothing", "traced", "ranks", "one name"]))
    return proto


def _declare(proto, traced, style):
    outputs = {value.name: value for value in proto.graph.output}
    for name, array in traced.items():
        if not isinstance(array, np.ndarray) or (style == "nothing" and name not in outputs):
            continue
        shape = {"traced": array.shape, "one name": ["N" if size == 2 else size for size in array.shape]}
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        value = outputs.get(name) or proto.graph.value_info.add()
        value.CopyFrom(
            onnx.helper.make_tensor_value_info(name, element, shape.get(style, [None] * array.ndim))
        )
