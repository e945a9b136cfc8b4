"""Names the tensors that do not fit the narrower types in which a provider computes."""

from collections.abc import Callable
from dataclasses import replace

from onnx_partition.analysis.analysis import Analysis, Hazard
from onnx_partition.model.io.files import Model
from onnx_partition.model.signature import manifest_for
from onnx_partition.model.symbolic import infer_facts
from onnx_partition.pipeline.feeds import Inputs, read_feeds
from onnx_partition.support.wording import plural, some_names
from onnx_partition.verify.ranges import largest_values

_LIMITS = {"float16": 65504.0, "float": 3.4028235e38, "int32": 2.0**31}


def with_overflows(
    model: Model, analysis: Analysis, inputs: Inputs | None, progress: Callable[[str], None]
) -> Analysis:
    """Adds a warning for each type that overflows on the check's inputs. `model` has its sizes fixed."""
    provider = analysis.target.preferred
    if not (types := _narrowed_tensors(model, analysis)):
        return analysis
    progress(f"Measuring the values that {provider.title} computes in fewer bits")
    signature = manifest_for(model.proto, ())
    given = (
        None
        if inputs is None
        else read_feeds(inputs, signature.inputs, signature.overridable, model.interface.removed)
    )
    largest = largest_values(model, list(types), given, analysis.target.python)
    if largest is None:
        note = "the model did not run on the CPU in time, so no tensor was tried for overflow"
        return replace(analysis, notes=(*analysis.notes, note))
    hazards = []
    for narrow, limit in _LIMITS.items():
        if names := [name for name in types if types[name] == narrow and largest[name] > limit]:
            listed = some_names([f"{name} ({largest[name]:.2g})" for name in names], 200)
            reason = (
                f"{provider.title} computes in {narrow}, and on the check's inputs "
                f"{plural(len(names), 'tensor')} would not fit: {listed}"
            )
            cure = "scale such values down, or keep their nodes on the CPU with `partition split --pin`"
            hazards.append(
                Hazard(
                    "overflow",
                    "warning",
                    "run",
                    provider.name,
                    reason,
                    cure,
                    tensor=names[0],
                    wrong_result=True,
                )
            )
    return replace(analysis, hazards=(*analysis.errors, *hazards, *analysis.hazards[len(analysis.errors) :]))


def _narrowed_tensors(model: Model, analysis: Analysis) -> dict[str, str]:
    """The file's tensors that the provider reads or makes, each with the type that it holds them in."""
    provider = analysis.target.preferred
    narrowed = provider.behaviour.narrowed
    if not narrowed or provider.device not in provider.behaviour.narrowed_devices:
        return {}
    graph, facts, found = model.proto.graph, infer_facts(model.proto), {}
    in_file = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    in_file.update(name for node in graph.node for name in node.output)
    for node in analysis.nodes:
        if node.provider == provider.name and not node.graph:
            for name in (*node.inputs, *node.outputs):
                kind = facts.type(name)
                # An integer constant is a setting, such as the end of a Slice.
                is_setting = kind.name == "int64" and name in analysis.constants
                if name in in_file and kind.name in narrowed and kind.elements != 0 and not is_setting:
                    found[name] = narrowed[kind.name]
    return found
