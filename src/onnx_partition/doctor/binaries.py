"""Reads what a Windows or Linux binary is, needs and offers. Nothing is loaded."""

import mmap
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Version = tuple[int, ...]

_PE_MACHINES = {0x14C: "x86", 0x8664: "x64", 0xAA64: "arm64", 0x1C4: "arm"}
_ELF_MACHINES = {"EM_386": "x86", "EM_X86_64": "x64", "EM_AARCH64": "arm64", "EM_ARM": "arm"}
_PE_TABLES = ("EXPORT", "IMPORT", "RESOURCE", "DELAY_IMPORT")
_CLR_TABLE, _CLR_FLAGS_OFFSET, _NEEDS_32_BITS = 14, 16, 0x2
_MOST_EXPORTS = 1 << 16


class Unreadable(Exception):
    """The file is damaged, or no binary."""


@dataclass(frozen=True)
class Binary:
    path: Path
    system: str
    """`windows` or `linux`."""
    architecture: str
    """`any` for .NET code that runs on all."""
    version: Version = ()
    exports: frozenset[str] = frozenset()
    imports: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Each library that it needs, spelled as `name` is; on Windows, with the symbols that it takes."""
    managed: bool = False
    toolset: Version = ()
    """The version of Microsoft's linker, which the C++ runtime must not be older than."""

    @property
    def name(self) -> str:
        return self.path.name.lower() if self.system == "windows" else self.path.name


def read_binary(path: Path) -> Binary:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic.startswith(b"MZ"):
            return _read_pe(path)
        if magic == b"\x7fELF":
            return _read_elf(path)
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None
    except Exception:  # A damaged table fails in many ways.
        raise Unreadable("is cut off or damaged") from None
    raise Unreadable("is a Git LFS pointer, not the library" if magic == b"vers" else "is not a library")


def spelled(version: Version) -> str:
    return ".".join(map(str, version)) or "unknown"


def _read_pe(path: Path) -> Binary:
    import pefile

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        image = pefile.PE(data=data, fast_load=True, max_symbol_exports=_MOST_EXPORTS)
        if any(part.PointerToRawData + part.SizeOfRawData > len(data) for part in image.sections):
            raise ValueError
        image.parse_data_directories(
            [pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{n}"] for n in _PE_TABLES]
        )
        header = image.OPTIONAL_HEADER
        architecture = _PE_MACHINES.get(image.FILE_HEADER.Machine, "other")
        clr = header.DATA_DIRECTORY[_CLR_TABLE].VirtualAddress
        if (
            clr
            and architecture == "x86"
            and not image.get_dword_at_rva(clr + _CLR_FLAGS_OFFSET) & _NEEDS_32_BITS
        ):
            architecture = "any"
        needed = [
            *getattr(image, "DIRECTORY_ENTRY_IMPORT", ()),
            *getattr(image, "DIRECTORY_ENTRY_DELAY_IMPORT", ()),
        ]
        exported = getattr(image, "DIRECTORY_ENTRY_EXPORT", None)
        return Binary(
            path,
            "windows",
            architecture,
            _pe_version(image),
            _names(exported.symbols if exported else ()),
            {entry.dll.decode(errors="replace").lower(): _names(entry.imports) for entry in needed},
            managed=bool(clr),
            toolset=(header.MajorLinkerVersion, header.MinorLinkerVersion),
        )


def _names(symbols: Any) -> frozenset[str]:
    return frozenset(symbol.name.decode(errors="replace") for symbol in symbols if symbol.name)


def _pe_version(image: Any) -> Version:
    for info in getattr(image, "VS_FIXEDFILEINFO", ()):
        version = (*divmod(info.FileVersionMS, 1 << 16), *divmod(info.FileVersionLS, 1 << 16))
        return version if version[-1] else version[:-1]
    return ()


def _read_elf(path: Path) -> Binary:
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        image: Any = ELFFile(file)
        tags = [
            tag for section in image.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags("DT_NEEDED")
        ]
        symbols = [
            symbol for section in image.iter_sections("SHT_DYNSYM") for symbol in section.iter_symbols()
        ]
        exports = frozenset(symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF")
        architecture = _ELF_MACHINES.get(image["e_machine"], "other")
    # ONNX Runtime versions its symbols with its release; others have theirs in the file's name.
    names = "\n".join([*sorted(exports), path.resolve().name])
    stated = re.search(r"(?:^VERS_|\.so\.)(\d+\.\d+\.\d+)$", names, re.MULTILINE)
    version = tuple(map(int, stated[1].split("."))) if stated else ()
    return Binary(path, "linux", architecture, version, exports, {tag.needed: frozenset() for tag in tags})
