"""Writes the smallest Windows binaries that have exports, imports and a version."""

import struct

_BASE = 0x1000
_MACHINES = {"x64": 0x8664, "arm64": 0xAA64}


def write_pe(path, version=(1, 0, 0), exports=(), imports=None, architecture="x64", toolset=(14, 40)):
    body = bytearray()

    def add(data):
        body.extend(bytes(-len(body) % 8))
        body.extend(data)
        return _BASE + len(body) - len(data)

    def numbers(code, values):
        return add(struct.pack(f"<{len(values)}{code}", *values))

    def text(word, prefix=b""):
        return add(prefix + word.encode() + b"\0")

    count, code = len(exports), add(bytes(8))
    tables = numbers("I", [code] * count), numbers("I", [text(name) for name in sorted(exports)])
    ordinals = numbers("H", range(count))
    export = add(struct.pack("<12x7I", text(path.name), 1, count, count, *tables, ordinals))
    entries = b""
    for library, names in (imports or {}).items():
        thunks = numbers("Q", [*(text(name, b"\0\0") for name in names), 0])
        entries += struct.pack("<I8x2I", thunks, text(library), thunks)
    needs = add(entries + bytes(20))

    fixed = struct.pack("<4I36x", 0xFEEF04BD, 0x10000, version[0] << 16 | version[1], version[2] << 16)
    info = add(struct.pack("<3H", 92, 52, 0) + "VS_VERSION_INFO\0\0".encode("utf-16-le") + fixed)
    levels = [(16, 0x80000018), (1, 0x80000030), (1033, 0x48)]
    resources = add(
        b"".join(struct.pack("<14xH2I", 1, *level) for level in levels) + struct.pack("<2I8x", info, 92)
    )

    body.extend(bytes(-len(body) % 0x200))
    directories = struct.pack("<6I104x", export * bool(count), 40, needs, len(entries) + 20, resources, 88)
    optional = struct.pack(
        "<H2B20xQ2I16x2I44xI", 0x20B, *toolset, 1 << 32, _BASE, 0x200, 2 * _BASE + len(body), 0x200, 16
    )
    header = struct.pack("<2s58xI4s2H12x2H", b"MZ", 64, b"PE", _MACHINES[architecture], 1, 240, 0x2022)
    section = struct.pack("<8s4I12xI", b".rdata", len(body), _BASE, len(body), 0x200, 0x40000040)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((header + optional + directories + section).ljust(0x200, b"\0") + body)
