"""Holds the bytes that `analyze` reports for each copy against the real tensor in a run on the CPU.

python -m tools.benchmarks.copy_sizes [MODEL...]

Each corpus model is analyzed for each provider, as it is and with the run's shapes. A copy is unknown if
the report gives no size, and unseen if a CPU run has no such tensor in its main graph.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from onnx_partition import analyze
from onnx_partition.cli.options import EVERY_PROVIDER
from onnx_partition.model.dims import fix_dims
from onnx_partition.model.io.files import read_model
from onnx_partition.simulator.optimizer.names import name_after_source
from onnx_partition.verify.checker import Checker
from tools.lab.corpus import fetch_models

OUTCOMES = ("equal", "different", "unknown", "unseen")


def open_session(model: onnx.ModelProto, optimize_into: str = "") -> onnxruntime.InferenceSession:
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_BASIC if optimize_into else levels.ORT_DISABLE_ALL
    options.optimized_model_filepath, options.log_severity_level = optimize_into, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def real_bytes(source: onnx.ModelProto, feeds: dict[str, np.ndarray], wanted: set[str]) -> dict[str, int]:
    """Runs the graph that providers see, with its real weights, and with the wanted tensors as outputs."""
    with tempfile.TemporaryDirectory() as folder:
        open_session(source, f"{folder}/optimized.onnx")
        model = onnx.load(f"{folder}/optimized.onnx")
    name_after_source(model.graph, source.graph, {})
    names = [name for node in model.graph.node for name in node.output if name in wanted]
    del model.graph.input[:], model.graph.output[:]  # An IR 3 file keeps its folded weights as inputs.
    model.graph.input.extend(value for value in source.graph.input if value.name in feeds)
    model.ir_version = max(model.ir_version, 4)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = feeds | dict(zip(names, open_session(model).run(names, feeds), strict=True))
    return {name: value.nbytes for name, value in values.items()}


def tally(path: Path) -> Counter[str]:
    with Checker(read_model(path)) as checker:
        feeds = dict(checker.feeds())
    counts: Counter[str] = Counter()
    for shapes in (None, {name: value.shape for name, value in feeds.items()}):
        copies = [copy for key in EVERY_PROVIDER for copy in analyze(path, key, shapes=shapes).copies]
        real = real_bytes(fix_dims(onnx.load(path), shapes=shapes), feeds, {copy.tensor for copy in copies})
        for copy in copies:
            if copy.bytes is None or copy.tensor not in real:
                counts["unknown" if copy.bytes is None else "unseen"] += 1
            elif copy.bytes == real[copy.tensor]:
                counts["equal"] += 1
            else:
                counts["different"] += 1
                print(f"{copy.tensor} has {real[copy.tensor]} bytes, not {copy.bytes}", file=sys.stderr)
    return counts


def main() -> int:
    print(f"| model | {' | '.join(OUTCOMES)} |\n|---{'|--:' * len(OUTCOMES)}|")
    total: Counter[str] = Counter()
    for path in fetch_models(sys.argv[1:]):
        total += (counts := tally(path))
        print(f"| {path.stem} | {' | '.join(str(counts[outcome]) for outcome in OUTCOMES)} |", flush=True)
    print(f"| all | {' | '.join(str(total[outcome]) for outcome in OUTCOMES)} |")
    return int(total["different"] > 0)


if __name__ == "__main__":
    sys.exit(main())
