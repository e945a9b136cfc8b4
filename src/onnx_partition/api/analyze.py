"""`analyze`: where ONNX Runtime puts each node, and why."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.simulate import simulate
from onnx_partition.model.interface import with_interface
from onnx_partition.model.io.files import ModelSource, read_model
from onnx_partition.providers.target import make_targets
from onnx_partition.support import optimizer
from onnx_partition.support.text import StrPath


@overload
def analyze(
    model: ModelSource, providers: str | Iterable[str] = ..., *, targets: None = ..., **options: Any
) -> Analysis: ...
@overload
def analyze(model: ModelSource, *, targets: str | Iterable[str], **options: Any) -> dict[str, Analysis]: ...
def analyze(  # type: ignore[misc]
    model: ModelSource,
    providers: str | Iterable[str] = "dml",
    *,
    targets: str | Iterable[str] | None = None,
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
) -> Analysis | dict[str, Analysis]:
    """Predicts ONNX Runtime's placement of a model, given as a path or a ModelProto. Needs no GPU.

    providers: in priority order, such as "dml" or ["openvino:gpu", "cpu"]. The CPU is appended.
    targets: in place of those, separate deployments, such as ["dml", "cuda@1.23"]. The result is then a
        dictionary with an analysis for each.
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
    fleet = make_targets(
        targets, providers, ort=ort, optimization=optimization, dims=dims, shapes=shapes, rules=rules,
        without=without, layout=layout, python=python,
    )  # fmt: skip
    optimizer.start(fleet[0].python)
    optimizer.import_meanwhile("onnx_partition.rewrites.tried_cures")
    source = with_interface(read_model(model), constants, outputs)
    analyses = {target.spec: simulate(source, target, steps=True) for target in fleet}
    from onnx_partition.rewrites.tried_cures import with_cures

    cured = {spec: with_cures(source, analysis) for spec, analysis in analyses.items()}
    return cured[fleet[0].spec] if targets is None else cured
