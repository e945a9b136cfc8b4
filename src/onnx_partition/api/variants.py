"""Variants of one model, such as its float16 and quantised files: what each loses, and which to ship."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from onnx_partition.api.compare import Comparison
from onnx_partition.api.model_sets import sizes_by_model
from onnx_partition.cost.machine import Machine
from onnx_partition.errors import InputError
from onnx_partition.model.dims import fed_inputs
from onnx_partition.model.editing import Names, rename, set_nodes
from onnx_partition.model.io.files import Model
from onnx_partition.model.walk import all_nodes
from onnx_partition.model.weights import stored_bytes
from onnx_partition.pipeline.feeds import Inputs
from onnx_partition.rewrites.score import is_dearer, price
from onnx_partition.verify.check import Check
from onnx_partition.verify.checker import Checker
from onnx_partition.verify.compare import TOLERANCES
from onnx_partition.verify.instrument import model_tolerance

TOLERANCE = 0.01
_QUANTISED = re.compile(r"[Qq]uantiz|^Q[A-Z]|Integer|NBits|Bnb4")
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


@dataclass(frozen=True)
class Variant:
    file_bytes: int
    reference: int | None = None
    """The index of the float32 model that has the same inputs and outputs, which may be this one."""
    error: float | None = None
    """The largest relative error of an output, detections apart."""
    detections: float | None = None
    """The share of them that both models find."""
    unmeasured: str = ""
    """Why it has neither."""

    def is_within(self, tolerance: float) -> bool:
        losses = [self.error or 0, 0 if self.detections is None else 1 - self.detections]
        return not self.unmeasured and max(losses) <= tolerance


@dataclass(frozen=True)
class Recommendation:
    """The models are indices."""

    reference: int
    target: int
    model: int | None
    """None if no variant within the tolerance works there."""
    rewritten: bool = False


def has_variants(models: Sequence[Model]) -> bool:
    """Whether one model is there in float32 and in a lower precision."""
    return any(len({_is_float32(models[i]) for i in family}) > 1 for family in _families(models))


def measure_variants(
    models: Sequence[Model],
    options: Mapping[str, Any],
    inputs: Inputs | None,
    progress: Callable[[str], None],
) -> list[Variant]:
    """Runs each model against its float32 variant on the CPU. `options` are those of the targets."""
    sizes = sizes_by_model(models, options)
    found: dict[int, Variant] = {}
    for family in _families(models):
        exact = [index for index in family if _is_float32(models[index])]
        if len(family) == 1 or not exact:
            why = "no float32 model has its inputs and outputs" if not exact else ""
            found |= {i: Variant(stored_bytes(models[i].proto), unmeasured=why) for i in family}
            continue
        # One that is much smaller stores its weights in fewer bits. A variant's name adds to the original's.
        whole = 0.75 * max(stored_bytes(models[i].proto) for i in exact)
        first = min(exact, key=lambda i: (stored_bytes(models[i].proto) < whole, len(models[i].name)))
        reference = models[first]
        found[first] = Variant(stored_bytes(reference.proto), first, 0.0)
        with Checker(
            reference, inputs=inputs, tolerance=math.inf, python=options.get("python"), deployment=None,
            **sizes[first],
        ) as checker:  # fmt: skip
            for index in (index for index in family if index != first):
                model = models[index]
                progress(f"Running {model.name} against {reference.name}")
                like = model.with_proto(_with_float_interface(model.proto, reference.proto))
                found[index] = Variant(
                    stored_bytes(model.proto), first, *_loss(checker.check_model(like, lossy=True))
                )
    return [found[index] for index in range(len(models))]


def recommend(
    comparisons: Sequence[Sequence[Comparison]], variants: Sequence[Variant], tolerance: float
) -> list[Recommendation]:
    """For each family and target, the cheapest variant that works and is within the tolerance."""
    return [
        _cheapest(reference, target, [row[target] for row in comparisons], variants, tolerance)
        for reference in dict.fromkeys(each.reference for each in variants if each.reference is not None)
        for target in range(len(comparisons[0]))
    ]


def checked_tolerance(tolerance: float | None) -> float:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"the tolerance must be 0 or more, not {tolerance}")
    return TOLERANCE if tolerance is None else tolerance


def _cheapest(
    reference: int, target: int, column: Sequence[Comparison], variants: Sequence[Variant], tolerance: float
) -> Recommendation:
    """The float32 model comes first, and gives way only to a gain that the estimate can resolve."""
    machine = Machine.of(column[reference].analysis.target)
    best, lowest = Recommendation(reference, target, None), math.inf
    for index in sorted(range(len(variants)), key=lambda index: index != reference):
        variant, cell = variants[index], column[index]
        if variant.reference != reference or not variant.is_within(tolerance):
            continue
        for analysis in (cell.analysis, cell.rewritten):
            if analysis is None or analysis.errors:
                continue
            if is_dearer(lowest, cost := price(analysis, variant.file_bytes, machine)):
                best, lowest = Recommendation(reference, target, index, analysis is cell.rewritten), cost
    return best


def _families(models: Sequence[Model]) -> Iterator[list[int]]:
    """The indices of the models whose inputs and outputs have the same names."""
    families = defaultdict(list)
    for index, model in enumerate(models):
        sides = fed_inputs(model.proto), model.proto.graph.output
        families[tuple(frozenset(value.name for value in side) for side in sides)].append(index)
    return iter(families.values())


def _is_float32(model: Model) -> bool:
    is_quantised = any(_QUANTISED.search(node.op_type) for node in all_nodes(model.proto.graph))
    return not is_quantised and model_tolerance(model.proto) <= TOLERANCES["float32"]


def _loss(check: Check) -> tuple[float | None, float | None, str]:
    if check.status != "matches":
        return None, None, check.reason
    if check.output_error == math.inf:
        return None, None, "an output has another shape, or is not finite"
    if check.output_error is None and check.detections is None:
        return None, None, "neither model detects anything in the inputs"
    return check.output_error, check.detections, ""


def _with_float_interface(proto: ModelProto, reference: ModelProto) -> ModelProto:
    """Casts the 16-bit inputs and outputs that are float32 in the reference, as its application would."""
    wide = {
        v.name for v in (*reference.graph.input, *reference.graph.output) if _element(v) == TensorProto.FLOAT
    }
    proto = deepcopy(proto)
    graph, names = proto.graph, Names.of(proto.graph)
    inputs, outputs = (
        [value for value in side if value.name in wide and _element(value) in _HALVES]
        for side in (fed_inputs(proto), graph.output)
    )
    inner = {value.name: names.fresh(f"{value.name}_half") for value in (*inputs, *outputs)}
    before = [helper.make_node("Cast", [v.name], [inner[v.name]], to=_element(v)) for v in inputs]
    after = [helper.make_node("Cast", [inner[v.name]], [v.name], to=TensorProto.FLOAT) for v in outputs]
    outer = [value.name for value in (*inputs, *outputs)]
    rename(graph, inner)
    for value, name in zip((*inputs, *outputs), outer, strict=True):
        value.name, value.type.tensor_type.elem_type = name, TensorProto.FLOAT
    set_nodes(graph, [*before, *graph.node, *after])
    return proto


def _element(value: ValueInfoProto) -> int:
    return value.type.tensor_type.elem_type
