"""Reads the kernel registries out of onnxruntime-web's memory, since its API lists no kernel.

The offsets are those of libc++ and protobuf on wasm32. The layout is checked as it is read, and the
operator sweep checks the result against real placements.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

_STRING_SIZE, _IS_LONG = 12, 0x80000000
_KERNEL_AT = 16
_REGISTRY_KEY = re.compile(rb"(\w+) [\w.]+ (\w+ExecutionProvider)")
_VERSIONS_AT, _DOMAIN_AT, _PROVIDER_AT, _TYPES_AT = 12, 20, 32, 44
_INPUTS_AT, _OUTPUTS_AT, _DEFAULTS_AT = 104, 116, 132
_HOST_MEMORY = (-2, -1)  # OrtMemTypeCPUInput and OrtMemTypeCPUOutput
_CHANGED = "KernelDef's layout has changed in this release"


class Memory:
    def __init__(self, data: bytes) -> None:
        self.data, self.words = data, np.frombuffer(data, "<u4")

    def word(self, address: int) -> int:
        return int.from_bytes(self.data[address : address + 4], "little", signed=True)

    def string(self, address: int) -> bytes:
        """A long one is {data, size, capacity}; a short one has its size in its last byte."""
        if self.word(address + 8) & _IS_LONG:
            return self.data[self.word(address) : self.word(address) + self.word(address + 4)]
        return self.data[address : address + self.data[address + _STRING_SIZE - 1]]


def list_kernels(data: bytes) -> list[dict[str, Any]]:
    """A registry is a multimap from `OPERATOR DOMAIN PROVIDER` to a pointer to the KernelDef."""
    memory = Memory(data)
    sizes, capacities = memory.words[1:-2], memory.words[2:-1]
    long_strings = np.flatnonzero((sizes > 20) & (sizes < 128) & (capacities >> 8 == _IS_LONG >> 8))
    kernels = []
    for address in map(int, long_strings * 4):
        key, kernel = _REGISTRY_KEY.fullmatch(memory.string(address)), memory.word(address + _KERNEL_AT)
        if key and 0 < kernel < len(data) and key.groups() == _names(memory, kernel):
            kernels.append(_kernel(memory, kernel))
    return kernels


def _names(memory: Memory, kernel: int) -> tuple[bytes, bytes]:
    return memory.string(kernel), memory.string(kernel + _PROVIDER_AT)


def _kernel(memory: Memory, address: int) -> dict[str, Any]:
    if memory.word(address + _DEFAULTS_AT) or memory.word(address + _DEFAULTS_AT + 4):
        raise RuntimeError("a kernel pins every slot by default, which the rules cannot express")
    operator, provider = _names(memory, address)
    return {
        "provider": provider.decode(),
        "domain": memory.string(address + _DOMAIN_AT).decode(),
        "op_type": operator.decode(),
        "versions": [memory.word(address + _VERSIONS_AT), memory.word(address + _VERSIONS_AT + 4)],
        "types": dict(_constraints(memory, address + _TYPES_AT)),
        "host_inputs": _host_slots(memory, address + _INPUTS_AT),
        "host_outputs": _host_slots(memory, address + _OUTPUTS_AT),
    }


def _constraints(memory: Memory, address: int) -> Iterator[tuple[str, list[str]]]:
    """An unordered_map is {buckets, their count, first, size}; a node is {next, hash, name, vector}."""
    node = memory.word(address + 8)
    for _ in range(memory.word(address + 12)):
        items = range(memory.word(node + 20), memory.word(node + 24), 4)
        # An MLDataType is {vtable, kind, size, impl}, and the impl begins with its TypeProto.
        protos = [memory.word(memory.word(item) + 12) for item in items]
        yield memory.string(node + 8).decode(), [_type_name(memory, proto) for proto in protos]
        node = memory.word(node)
    if node:
        raise RuntimeError(_CHANGED)


def _type_name(memory: Memory, proto: int) -> str:
    """As ONNX spells it: `seq(tensor(float))`."""
    kind, held = TypeProto.DESCRIPTOR.fields_by_number[memory.word(proto + 24)].name, memory.word(proto + 20)
    inner, element = memory.word(held + 16), memory.word(held + 20)
    if kind in ("sequence_type", "optional_type"):
        return f"{'seq' if kind == 'sequence_type' else 'optional'}({_type_name(memory, inner)})"
    name = TensorProto.DataType.Name(element).lower()
    if kind == "map_type":
        return f"map({name},{_type_name(memory, inner)})"
    return f"{kind.removesuffix('_type')}({name})"


def _host_slots(memory: Memory, address: int) -> list[int]:
    """A map is {first, root, size}; a node is {left, right, parent, colour, slot, memory type}."""
    found, pending, size = {}, [memory.word(address + 4)], memory.word(address + 8)
    while pending and len(found) <= size:
        if node := pending.pop():
            found[memory.word(node + 16)] = memory.word(node + 20)
            pending += [memory.word(node), memory.word(node + 4)]
    if len(found) != size:
        raise RuntimeError(_CHANGED)
    return sorted(slot for slot, kind in found.items() if kind in _HOST_MEMORY)
