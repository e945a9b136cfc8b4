"""Writes models of a chosen size, for benchmarks. Each falls back to the CPU on DirectML here and there.

python -m tools.benchmarks.synthetic chain|wide NODES OUT.onnx
python -m tools.benchmarks.synthetic weights SIDE OUT.onnx
"""

import argparse
from pathlib import Path

import onnx
from onnx import NodeProto, TensorProto, helper

LAYERS = 32
"""The square weights in `weights`: with a side of 8192, they take 8.6 GB."""
_BRANCH_NODES = 100
_CYCLE = ("Neg", "Sigmoid", "Abs", "Tanh")
_FALLBACK, _FALLBACK_EVERY = "Gelu", 50


def _operator(number: int) -> str:
    return _FALLBACK if number % _FALLBACK_EVERY == 1 else _CYCLE[number % len(_CYCLE)]


def _node(op_type: str, inputs: list[str], output: str, **attributes: object) -> NodeProto:
    return helper.make_node(op_type, inputs, [output], name=f"/{output}/{op_type}", **attributes)


def _save(nodes: list[NodeProto], width: int, path: Path, weights: list[TensorProto] | None = None) -> None:
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, width])
        for name in ("t0", nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, path.stem, [first], [last], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    path.write_bytes(model.SerializeToString())


def chain(count: int, path: Path) -> None:
    _save([_node(_operator(n), [f"t{n}"], f"t{n + 1}") for n in range(count)], 64, path)


def wide(count: int, path: Path) -> None:
    """Branches that all read the input, then a tree of sums. No two are alike, so none is merged.

    A larger one is wider, not deeper. ONNX Runtime's own time grows with the nodes times the branches.
    """
    nodes, ends = [], []
    for branch in range(max(count // _BRANCH_NODES, 1)):
        nodes.append(_node("LeakyRelu", ["t0"], f"b{branch}_0", alpha=1 / (branch + 2)))
        nodes += [
            _node(_operator(n), [f"b{branch}_{n}"], f"b{branch}_{n + 1}") for n in range(_BRANCH_NODES - 2)
        ]
        ends.append(nodes[-1].output[0])
    for n in range(len(ends) - 1):
        nodes.append(_node("Add", ends[2 * n : 2 * n + 2], f"s{n}"))
        ends.append(f"s{n}")
    _save(nodes, 64, path)


def weights(side: int, path: Path) -> None:
    """MatMuls, half of whose weights lie behind a Transpose or a Cast. The data file is sparse: all zeros."""
    data, nodes, tensors, offset = path.with_name(f"{path.name}.data"), [], [], 0
    for n in range(LAYERS):
        tensor = TensorProto(name=f"w{n}", data_type=TensorProto.FLOAT, dims=[side, side], raw_data=b"")
        weight, length = tensor.name, side * side * 4
        if n % 4 == 1:
            nodes.append(_node("Transpose", [weight], weight := f"turned{n}"))
        elif n % 4 == 3:
            tensor.data_type = TensorProto.INT32
            nodes.append(_node("Cast", [weight], weight := f"cast{n}", to=TensorProto.FLOAT))
        onnx.external_data_helper.set_external_data(tensor, data.name, offset, length)
        tensor.ClearField("raw_data")
        tensors.append(tensor)
        offset += length
        nodes.append(_node("MatMul", [f"t{n}", weight], f"m{n}"))
        nodes.append(_node(_FALLBACK if n % 8 == 4 else "Tanh", [f"m{n}"], f"t{n + 1}"))
    with data.open("wb") as file:
        file.truncate(offset)
    _save(nodes, side, path, tensors)


def main() -> None:
    kinds = {write.__name__: write for write in (chain, wide, weights)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("size", type=int)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    kinds[args.kind](args.size, args.output)


if __name__ == "__main__":
    main()
