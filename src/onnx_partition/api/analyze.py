"""`analyze`: where ONNX Runtime puts each node, and why."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.simulate import simulate
from onnx_partition.model.interface import with_interface
from onnx_partition.model.io.files import ModelSource, read_model
from onnx_partition.providers.target import make_target
from onnx_partition.support import optimizer
from onnx_partition.support.text import StrPath


def analyze(
    model: ModelSource,
    providers: str | Iterable[str] = "dml",
    *,
    ort: str | None = None,
    optimization: str = "all",
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: str | Iterable[str] = (),
    rules: StrPath | None = None,
    without: str | Iterable[str] = (),
    layout: str | None = None,
    python: StrPath | None = None,
) -> Analysis:
    """Predicts ONNX Runtime's placement of a model, given as a path or a ModelProto. Needs no GPU.

    providers: in priority order, such as "dml" or ["openvino:gpu", "cpu"]. The CPU is appended.
    ort: the release whose rules apply; by default the newest known for the first provider.
    optimization: the session's level: "disable", "basic", "extended" or "all".
    dims, shapes: sizes for free dimensions by name, and for whole inputs.
    constants: values for inputs, which are then inputs no longer.
    outputs: the only tensors to compute; they may lie inside the model.
    rules: a folder of rules that goes before those shipped.
    without: what the adapter lacks: "float64", "float16".
    layout: WebGPU's preferred layout, "nhwc" or "nchw".
    python: the interpreter whose onnxruntime optimises the graph; by default this one.
    """
    target = make_target(
        providers, ort=ort, optimization=optimization, dims=dims, shapes=shapes, rules=rules,
        without=without, layout=layout, python=python,
    )  # fmt: skip
    optimizer.start(target.python)
    optimizer.import_meanwhile("onnx_partition.rewrites.tried_cures")
    source = with_interface(read_model(model), constants, outputs)
    analysis = simulate(source, target)
    from onnx_partition.rewrites.tried_cures import with_cures

    return with_cures(source, analysis)
