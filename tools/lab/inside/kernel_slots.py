"""Reads the host-pinned slots of a kernel, which ONNX Runtime holds but does not show to Python.

They are two `std::map<size_t, OrtMemType>` members of the C++ KernelDef behind the Python object. The
layout is checked as it is read, and the operator sweep checks the result against real copies.
"""

import ctypes
import sys

_MSVC = sys.platform == "win32"
_VERSIONS_AT = 32
_MAPS_AT, _MAP_SIZE = (232, 16) if _MSVC else (224, 48)
_HOST_MEMORY = (-2, -1)  # OrtMemTypeCPUInput and OrtMemTypeCPUOutput
_DEFAULT_MEMORY = 0


def host_slots(kernel: object) -> tuple[list[int], list[int]]:
    """The input slots and the output slots that a `KernelDef` keeps in CPU memory."""
    address = _pointer(id(kernel) + object.__basicsize__)
    versions = (_int(address + _VERSIONS_AT), _int(address + _VERSIONS_AT + 4))
    defaults = [_int(address + _MAPS_AT + 2 * _MAP_SIZE + offset) for offset in (4, 8)]
    if versions != tuple(kernel.version_range) or not set(defaults) <= {*_HOST_MEMORY, _DEFAULT_MEMORY}:
        raise RuntimeError("KernelDef's layout has changed in this release")
    inputs, outputs = (_read_map(address + _MAPS_AT + side * _MAP_SIZE) for side in (0, 1))
    return _pinned(inputs, defaults[0]), _pinned(outputs, defaults[1])


def _pinned(memory: dict[int, int], default: int) -> list[int]:
    if default in _HOST_MEMORY:
        raise RuntimeError("a kernel pins every slot by default, which the rules cannot express")
    return sorted(slot for slot, kind in memory.items() if kind in _HOST_MEMORY)


def _read_map(address: int) -> dict[int, int]:
    if _MSVC:  # {head, size}; a node is {left, parent, right, colour, is_nil, key, value}
        end, size, children = _pointer(address), _pointer(address + 8), (0, 16)
        root = _pointer(end + 8)
    else:  # {compare, colour, root, first, last, size}; a node is {colour, parent, left, right, key, value}
        end, size, children = 0, _pointer(address + 40), (16, 24)
        root = _pointer(address + 16)
    found, pending = {}, [root]
    while pending and len(found) <= size:
        if (node := pending.pop()) != end:
            found[_pointer(node + 32)] = _int(node + 40)
            pending += [_pointer(node + child) for child in children]
    if len(found) != size:
        raise RuntimeError("KernelDef's layout has changed in this release")
    return found


def _pointer(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _int(address: int) -> int:
    return ctypes.c_int.from_address(address).value
