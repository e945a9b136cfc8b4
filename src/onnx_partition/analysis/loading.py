"""What keeps a model from loading before any provider is asked, and what limits the prediction."""

import re
from collections.abc import Iterator

from onnx import ModelProto, NodeProto

from onnx_partition.analysis.analysis import Hazard
from onnx_partition.analysis.hazards import place_of
from onnx_partition.model.repair import Defect
from onnx_partition.model.walk import all_nodes, opsets
from onnx_partition.pipeline.plugins import installed_twin
from onnx_partition.pipeline.providers import KnownProvider
from onnx_partition.providers.folders import release_number
from onnx_partition.providers.target import Target
from onnx_partition.simulator.optimizer.optimize import Optimized
from onnx_partition.support.messages import plain_message

_INVALID = re.compile(r"INVALID_GRAPH|Load model failed|ShapeInferenceError|TypeInferenceError")


def load_hazards(proto: ModelProto, target: Target, defects: list[Defect], result: Optimized) -> list[Hazard]:
    provider = target.preferred.name
    hazards = list(_too_new(proto, target))
    suspects = list(all_nodes(proto.graph)) if defects else []
    owners = {name: node for node in reversed(suspects) for name in (node.name, *node.output)}
    for defect in defects:
        node = owners.get(defect.name, NodeProto())
        hazards.append(
            Hazard(
                defect.code, "error", "load", provider, defect.message, "repair it with `partition rewrite`",
                node.name or None, node.op_type or None, next(iter(node.output), None),
            )
        )  # fmt: skip
    unknown = {node.key: node for node in result.graph.all_nodes() if node.signature is None}
    for key, placed in unknown.items():
        custom = placed.domain not in target.cpu.max_opsets
        if custom or not hazards:
            hazards.append(
                Hazard(
                    "unknown-operator", "warning" if custom else "error", "load", provider,
                    f"ONNX Runtime {target.release} does not define {key}",
                    "register the library that holds it before the session opens",
                    message=f"{key} is not a registered function/op",
                    **place_of(placed, result.names_in_file),
                )
            )  # fmt: skip
    if result.failure and not hazards and _INVALID.search(result.failure) and _same_release(result, target):
        hazards.append(_invalid(result, provider))
    return [*hazards, *_unusable_ends(target, result)]


def notes(target: Target, result: Optimized) -> Iterator[str]:
    yield from target.warnings
    install = f"pip install onnxruntime=={target.release}.*"
    if result.version is None:
        yield f"no onnxruntime works here, so the graph was analyzed as written; to be exact: {install}"
    elif result.failure:
        cause = plain_message(result.failure)
        yield f"the graph was analyzed as written, since ONNX Runtime could not optimise it: {cause}"
    elif not _same_release(result, target):
        yield (
            f"the graph was optimised by ONNX Runtime {result.version}, not {target.release}, so a few "
            f"nodes may differ; --python picks an interpreter that has {target.release}"
        )
    for provider in target.providers:
        title, device = provider.title, provider.device.upper()
        if not provider.verified:
            yield f"on a machine with that {device}, `analyze --live` shows {title}'s real placement"
        elif not provider.has_memory and "gpu" in provider.behaviour.devices:
            default = "" if provider.known.wheel_is_plugin else ", ONNX Runtime's default"
            yield f"this is {title}'s CPU device{default}; for a GPU use {provider.key}:gpu"
        if note := provider.behaviour.notes.get(provider.device):
            yield note
        if not target.python and (twin := installed_twin(provider.known)) and not _has_wheel(provider.known):
            spelling = f"{twin.key}:{provider.device}"
            yield f"the {twin.title} that is installed here is another provider; for it, use {spelling}"


def _has_wheel(provider: KnownProvider) -> bool:
    from importlib.metadata import distributions

    return any(True for _ in distributions(name=provider.wheel))


def _same_release(result: Optimized, target: Target) -> bool:
    return result.version is not None and release_number(result.version) == release_number(target.release)


def _too_new(proto: ModelProto, target: Target) -> Iterator[Hazard]:
    provider = target.preferred
    # The nearest release's limits say nothing of a later one.
    if release_number(target.release) > release_number(provider.release):
        return
    runtime = f"ONNX Runtime {provider.release}"
    if proto.ir_version > provider.max_ir_version:
        yield Hazard(
            "ir-too-new", "error", "load", provider.name,
            f"IR version {proto.ir_version} is newer than {runtime} reads ({provider.max_ir_version})",
            f"lower the IR version to {provider.max_ir_version}",
            message=f"Unsupported model IR version: {proto.ir_version}, "
            f"max supported IR version: {provider.max_ir_version}",
        )  # fmt: skip
    for domain, version in opsets(proto).items():
        if version > (newest := provider.max_opsets.get(domain, version)):
            yield Hazard(
                "opset-too-new", "error", "load", provider.name,
                f"opset {version} of {domain or 'ai.onnx'} is newer than {runtime} reads ({newest})",
                f"lower the opset to {newest}",
                message="ONNX Runtime only *guarantees* support for models stamped with official released "
                "onnx opset versions",
            )  # fmt: skip


def _invalid(result: Optimized, provider: str) -> Hazard:
    message = result.failure or ""
    named = [node for node in result.graph.all_nodes() if re.search(rf"\W{re.escape(node.name)}\W", message)]
    node = max(named, key=lambda node: len(node.name), default=None)
    return Hazard(
        "invalid-model", "error", "load", provider, "ONNX Runtime rejects the model, whatever the provider",
        "export the model again, or mend what the message names",
        message=message, **place_of(node, result.names_in_file),
    )  # fmt: skip


def _unusable_ends(target: Target, result: Optimized) -> Iterator[Hazard]:
    provider, graph = target.preferred, result.graph
    for name in dict.fromkeys([*graph.inputs, *graph.outputs]):
        if (kind := graph.type(name).name) in provider.behaviour.no_io_types:
            node = graph.producers.get(name) or next(iter(graph.consumers.get(name, ())), None)
            yield Hazard(
                "io-type", "error", "load", provider.name,
                f"{provider.title} cannot take or give a tensor of {kind}, such as {name}",
                "give the model's inputs and outputs another type, with a Cast inside it",
                message="unsupported data type", **place_of(node, result.names_in_file),
            )  # fmt: skip
