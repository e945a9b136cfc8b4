"""How the processor time of `partition split -p dml` grows, on chains in which every third node falls back.

python -m tools.benchmarks.split_speed [--nodes 3000 20000] [CASE...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from tools.benchmarks.rewrite_speed import seconds

CASES = {
    "best": (False, []),
    "stages": (False, ["--placement", "ort", "--no-check"]),
    "residual": (True, []),
}
"""Whether the chain is residual, and the options. The best plan has one stage; `ort` has two for each Det."""
_SESSION = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"


def write_chain(count: int, residual: bool, path: Path) -> None:
    """Tanh, Det and Add in turn. The Add reads the model's input or, if `residual`, the Det's own."""
    nodes = []
    for n in range(0, count - 2, 3):
        nodes += [
            helper.make_node("Tanh", [f"t{n}"], [f"t{n + 1}"]),
            helper.make_node("Det", [f"t{n + 1}"], [f"t{n + 2}"]),
            helper.make_node("Add", [f"t{n + 2}", f"t{n + 1}" if residual else "t0"], [f"t{n + 3}"]),
        ]
    first, last = (helper.make_tensor_value_info(f"t{n}", TensorProto.FLOAT, [4, 4]) for n in (0, len(nodes)))
    graph = helper.make_graph(nodes, "chain", [first], [last])
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)]), path)


def measure(case: str, count: int) -> tuple[float, float]:
    """The processor seconds of `split`, and of a Python that opens a CPU session."""
    residual, options = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        write_chain(count, residual, model := Path(folder, "chain.onnx"))
        split = ["-m", "onnx_partition", "split", str(model), "-o", f"{folder}/out", "-p", "dml", *options]
        return seconds([sys.executable, *split])[1], seconds([sys.executable, "-c", _SESSION, str(model)])[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--nodes", type=int, nargs=2, default=[3000, 20_000])
    args = parser.parse_args()
    print("| case | small, s | large, s | times | a CPU session, times |\n|---|--:|--:|--:|--:|")
    for case in args.cases or CASES:
        (small, small_session), (large, large_session) = (measure(case, count) for count in args.nodes)
        cells = small, large, large / small, large_session / small_session
        print("|", " | ".join([case, *(f"{cell:.1f}" for cell in cells)]), "|", flush=True)


if __name__ == "__main__":
    main()
