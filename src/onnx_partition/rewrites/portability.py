"""Whether the CPU can run a node. What it can run before a rewrite, it must be able to run after it."""

from collections.abc import Sequence
from functools import cache

from onnx.defs import OpSchema

from onnx_partition.providers.provider import Provider
from onnx_partition.providers.target import make_target


def runs_on_cpu(schema: OpSchema, opset: int, elements: Sequence[str], release: str) -> bool:
    """`elements` are the types of the node's inputs, empty where one is absent or unknown."""
    cpu = _cpu(release)
    if opset > cpu.max_opsets[""]:
        return False
    formals = [schema.inputs[min(slot, len(schema.inputs) - 1)] for slot in range(len(elements))]
    bound = {formal.type_str: kind for formal, kind in zip(formals, elements, strict=True) if kind}
    for kernel in cpu.table.kernels.get(schema.name, ()):
        if kernel.first <= schema.since_version <= kernel.last and all(
            bound[name] in kinds or (bound[name] == "float16" and "float" in kinds)
            for name, kinds in kernel.types.items()
            if name in bound
        ):
            return True
    return schema.name == "Constant" or schema.has_function or schema.has_context_dependent_function


@cache
def _cpu(release: str) -> Provider:
    return make_target("cpu", ort=release).cpu
