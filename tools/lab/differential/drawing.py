"""Draws small models with their inputs."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

AWKWARD = (
    np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 1.5, 2.5, 1.0, -1.0, 1e-20, 88.9, -89.0, 3e38, 0.49999997,
)  # fmt: skip


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: dict
    tolerance: float = 1e-5
    reference: bool = False
    """ONNX Runtime has no kernel for the original, so ONNX's reference evaluator runs it."""
    may_refuse: bool = False
    """The rewrite need not apply; if it does, it must be right."""
    may_fail: bool = False
    """The model was put together blindly, and may not run."""
    tied: bool = False
    """The kernel does not check that its inputs' sizes fit each other, so equal ones must stay equal."""
    keeps_types: bool = False
    """In other float types the original overflows on these inputs, or depends on its neighbours."""
    never_empty: bool = False
    """On an empty input the kernel leaves its results unwritten."""
    bare: bool = False
    """Its results must be outputs of the graph."""
    sound: onnx.ModelProto | None = None
    """For a model with a defect that keeps it from loading: the same without the defect."""


@dataclass
class Weight:
    array: np.ndarray


@dataclass
class Fixed:
    """An input whose sizes are never free."""

    array: np.ndarray


def const(value, dtype=None):
    array = np.asarray(value, dtype)
    return Weight(array.astype(np.float32) if dtype is None and array.dtype == np.float64 else array)


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def chance(self, share):
        return self.random.random() < share

    def flag(self):
        return self.one(0, 1)

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def shape(self, least_rank=0, most_rank=4, smallest=0):
        sizes = [2, 3, 1, 4, 5, 2, 3] + [0] * (smallest == 0)
        return tuple(self.one(*sizes) for _ in range(self.number(least_rank, most_rank)))

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def floats(self, *shape, dtype=np.float32):
        return self.random.standard_normal(shape).astype(dtype)

    def awkward(self, *shape, dtype=np.float32):
        with np.errstate(over="ignore"):
            special = self.random.choice(AWKWARD, shape)
            return np.where(self.random.random(shape) < 0.6, special, 3 * self.floats(*shape)).astype(dtype)

    def integers(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.random.integers(low, high + 1, shape)).astype(dtype)

    def extremes(self, *shape, dtype=np.int64):
        """Integers at and near the limits of their type, and of the types that they might be computed in."""
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        # Not 2**31, which the int64 Max of ONNX Runtime 1.24 takes for a negative number.
        edges = [low, low + 1, high, high - 1, 0, 1, -1, 7, 2049, 2**24 + 1, 2**32, -(2**32) - 1, 2**53 + 1]
        return np.asarray(self.random.choice(np.array([n for n in edges if low <= n <= high], dtype), shape))

    def booleans(self, *shape):
        return np.asarray(self.random.random(shape) < 0.5)

    def graph(self, text, opset=18, outputs="y", free=None, tolerance=1e-5, reference=False, **tensors):
        """`free` are the axes that may be symbolic, in every input; None for all."""
        graph = onnx.parser.parse_graph(f"case () => ({outputs}) {{ {text} }}")
        return self._case(graph, opset, free, tolerance, reference, tensors)

    def node(
        self, operator, *inputs, opset=18, outputs=1, free=None, tolerance=1e-5, reference=False, **attributes
    ):
        """`outputs` is a count, or a flag for each that says whether it is used."""
        domain, _, op_type = operator.rpartition(":")
        used = [True] * outputs if isinstance(outputs, int) else outputs
        names = ["" if given is None else f"x{slot}" for slot, given in enumerate(inputs)]
        while names and not names[-1]:
            names.pop()
        node = helper.make_node(
            op_type, names, [f"y{slot}" for slot in range(len(used))], domain=domain, **attributes
        )
        results = [
            onnx.ValueInfoProto(name=name) for name, keep in zip(node.output, used, strict=True) if keep
        ]
        tensors = {name: given for name, given in zip(names, inputs, strict=False) if name}
        return self._case(
            helper.make_graph([node], "case", [], results), opset, free, tolerance, reference, tensors
        )

    def _case(self, graph, opset, free, tolerance, reference, tensors):
        symbolic, feeds = self.chance(0.6), {}
        for name, given in tensors.items():
            if isinstance(given, Weight):
                graph.initializer.append(numpy_helper.from_array(given.array, name))
                continue
            is_free = symbolic and not isinstance(given, Fixed)
            feeds[name] = np.asarray(given.array if isinstance(given, Fixed) else given)
            shape = [
                f"{name}_{axis}"
                if is_free and (free is None or {axis, axis - feeds[name].ndim} & set(free))
                else size
                for axis, size in enumerate(feeds[name].shape)
            ]
            element = helper.np_dtype_to_tensor_dtype(feeds[name].dtype)
            graph.input.append(helper.make_tensor_value_info(name, element, shape))
        versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 3}
        imports = [helper.make_opsetid(*entry) for entry in versions.items()]
        return Case(
            helper.make_model(graph, opset_imports=imports, ir_version=10), feeds, tolerance, reference
        )
