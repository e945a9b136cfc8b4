"""Converts models to float16, by `rewrite` and by ONNX Runtime's converter, and asks the real providers.

python -m tools.benchmarks.float16 [--keep DIR] [--text] [--shape INPUT=N,N] [MODEL...]
"""

import argparse
import contextlib
import math
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

from onnx_partition import rewrite
from onnx_partition.model.dims import fix_dims
from onnx_partition.model.io.files import Model, read_model
from onnx_partition.model.weights import stored_bytes
from onnx_partition.verify.compare import TOLERANCES, relative_error
from onnx_partition.verify.inputs.generator import InputGenerator
from onnx_partition.verify.limits import Limits
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.rows import Rows
from onnx_partition.verify.runner import Runner
from onnx_partition.verify.selections import Selections
from tools.benchmarks.rewrite_corpus import placement
from tools.benchmarks.rewrite_runs import INPUTS, line_of_text
from tools.lab.compute import run_model
from tools.lab.corpus import fetch_models

MODELS = ("ocr_det", "ocr_rec", "minilm", "distilgpt2", "piper", "dinov2_op23", "whisper_enc")
TARGETS = ("dml", "webgpu")
SHAPES = {
    "ocr_rec": {"x": (1, 3, 48, 160)},
    "minilm": dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 32)),
    "distilgpt2": {"x": (1, 16)},
    "piper": {"input": (1, 12), "input_lengths": (1,)},
}
"""The sizes of the feeds on the device. Each model is converted with its sizes free."""
UNSEEN = 1000
"""The seed of those feeds, which the conversion has not met."""

Shapes = dict[str, tuple[int, ...]]


def unseen_feeds(model: Model, name: str, shapes: Shapes) -> dict[str, np.ndarray]:
    if name == "ocr_det":
        return {"x": line_of_text(UNSEEN)}
    generator = InputGenerator(fix_dims(model.proto, {}, SHAPES.get(name, shapes)))
    return generator.make(next(generator.recipes(math.inf))[0], UNSEEN) | INPUTS.get(name, {})


def device_error(path: Path, reference: Reference) -> str:
    """On the float16 WebGPU device, against the original on the CPU. Detections are matched as a set."""
    (result,) = run_model(path, "webgpu-f16", reference.feeds, timeout=3600)
    if result.failed:
        return f"fails to {result.failed}"
    expected, actual = reference.results[0], result.outputs
    errors = [relative_error(value, actual[name]) for name, value in expected.items()]
    if any(node.op_type == "NonMaxSuppression" for node in reference.model.proto.graph.node):
        (table,) = Selections(reference).tables(expected)
        theirs, ours = (Rows.of(each, table, expected) for each in (expected, actual))
        if theirs and ours:
            matched = np.sum(theirs.partners(ours, TOLERANCES["float16"]) >= 0)
            return f"{matched} of {max(theirs.count, ours.count)} boxes"
    if any(value.shape != actual[name].shape for name, value in expected.items()):
        return "another shape"
    return f"{max(errors):.2g}" if max(errors) < math.inf else "NaN"


def converted_by_runtime(source: Path, output: Path) -> Path:
    with warnings.catch_warnings(action="ignore"):
        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), output)
    return output


def row(path: Path, folder: Path, shapes: Shapes, text: bool) -> list[str]:
    name, model = path.stem, read_model(path)
    wide, ours, theirs = (folder / f"{name}-{kind}.onnx" for kind in ("float32", "ours", "theirs"))
    rewrite(model, wide, targets=TARGETS, check=False, force=True)
    inputs = INPUTS[name] if text and name == "ocr_det" else None
    result = rewrite(
        wide, ours, targets=TARGETS, only="float16", allow="float16", inputs=inputs, check=False, force=True
    )
    converted_by_runtime(wide, theirs)
    with contextlib.closing(Runner(None, Limits())) as runner:
        reference = Reference(model, runner, model.proto, unseen_feeds(model, name, shapes))
        reference.prepare([], reference.random, model.proto.ir_version)
        errors = [device_error(each, reference) for each in (ours, theirs)]
    sizes = [stored_bytes(read_model(each).proto) / stored_bytes(model.proto) for each in (ours, theirs)]
    return [
        name,
        *errors,
        ", ".join(placement(each, "dml") for each in (wide, ours, theirs)),
        ", ".join(f"{size:.0%}" for size in sizes),
        "".join(change.detail for change in result.changes),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="corpus names or files")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the converted models here")
    parser.add_argument("--shape", action="append", default=[], help="of the feeds, for a file")
    parser.add_argument("--text", action="store_true", help="convert ocr_det with an image of text")
    args = parser.parse_args()
    given = (each.split("=") for each in args.shape)
    shapes = {name: tuple(map(int, sizes.split(","))) for name, sizes in given}
    print("| model | error, ours | theirs | copies: float32, ours, theirs | size: ours, theirs | converted |")
    print("|---|--:|--:|--:|--:|---|")
    for name in args.models or MODELS:
        model = Path(name) if Path(name).is_file() else fetch_models([name])[0]
        with tempfile.TemporaryDirectory() as folder:
            print("|", " | ".join(row(model, args.keep or Path(folder), shapes, args.text)), "|", flush=True)


if __name__ == "__main__":
    main()
