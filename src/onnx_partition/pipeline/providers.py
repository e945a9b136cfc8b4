"""The `[provider]` table of rules/KEY/provider.toml: a provider's names, its wheel, and how to run it."""

import dataclasses
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx_partition.errors import InputError
from onnx_partition.support.fields import Fields

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the rules inside the package; a checkout has them at its top.
SHIPPED = _PACKAGE / "rules" if (_PACKAGE / "rules").is_dir() else _PACKAGE.parents[1] / "rules"
KEY = re.compile(r"[a-z][a-z0-9_-]{0,39}")
"""A provider's key is its folder's name, and goes into the names of stage files."""


@dataclass(frozen=True, slots=True)
class KnownProvider:
    key: str
    name: str
    """ONNX Runtime's. Two providers may share it, as one that is built in and its plugin do."""
    title: str
    aliases: tuple[str, ...] = ()
    order: int = 50
    """Its place in lists. Of two providers with one name, the name means the earlier."""
    default_release: str = ""
    """The release of ONNX Runtime that is assumed, where that is not the newest with rules."""
    wheel: str = ""
    """The distribution that brings it."""
    other_wheel: str = ""
    """Another runtime that has it built in."""
    wheel_is_plugin: bool = False
    """The wheel goes beside an onnxruntime wheel, and does not replace it."""
    plugin: str = ""
    """The module whose `get_library_path()` gives it as a plugin library."""
    bundle: str = ""
    """What a web page imports to get it. Such a provider runs in a browser, and never in Python."""
    windows_only: bool = False
    memory: str = ""
    """An IOBinding's name for its device memory; empty if callers see its tensors in host memory only."""
    has_device_id: bool = False
    """The option `device_id` chooses among its adapters."""
    binds_device_id: bool = False
    """An IOBinding wants that number too. Otherwise it calls any adapter 0."""
    sequential: bool = False
    """It needs memory patterns off, and sequential execution."""
    single_threaded: bool = False
    """All its sessions share one command queue, which takes one thread at a time."""
    slow_allocator: bool = False
    """It has no pool of buffers, so outputs are worth reusing."""
    bakes_defaults: bool = False
    """It compiles an input's default into its graphs, and then ignores a value that is fed."""
    unbaking_config: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Session configuration entries that stop that. With none, such a run goes to the CPU."""
    spoiled_by: str = ""
    """After an error that holds this text, its session gives garbage and must be opened again."""
    compared: str = ""
    """How it is spelled among the providers that are set side by side by default; empty if it is not one."""
    preference: Mapping[str, int] = field(default_factory=dict, hash=False)
    """A rank for each of its devices, spelled as in `openvino:gpu`. The lowest that works is the default."""
    vendor: str = ""
    """The maker of the GPUs that `doctor` advises it for, or `any`."""
    log_signs: str = ""
    """A regular expression for the words that show that a log is about it."""
    nuget: str = ""
    entry_point: str = ""
    """The end of the name of its function in the C API."""
    library: str = ""
    """A part of its own library's file name."""
    needed_libraries: tuple[str, ...] = ()
    """The beginnings of the names of the vendor's libraries that it loads."""

    @property
    def spellings(self) -> list[str]:
        return [spelling.lower() for spelling in (self.key, self.name, self.title, *self.aliases)]

    @property
    def install(self) -> str:
        return f"pip install {self.wheel}"

    @property
    def out_of_reach(self) -> str:
        """Why no Python can run it; empty if one can."""
        return f"{self.title} runs only in a browser, as part of {self.bundle}" if self.bundle else ""

    def description(self) -> dict[str, Any]:
        """As JSON that `described_provider` reads: its key, and what differs from the shipped rules."""
        shipped = PROVIDERS.get(self.key) or KnownProvider(self.key, "", "")
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in dataclasses.asdict(self).items()
            if name == "key" or value != getattr(shipped, name)
        }


def read_provider(key: str, table: Fields, base: KnownProvider | None = None) -> KnownProvider:
    """The provider that a `[provider]` table describes. What it leaves out is as in `base`."""
    base = base or KnownProvider(key, table.get("name", str), key)
    stated = dataclasses.asdict(base)
    del stated["key"]
    table.allow(stated)
    for name in [name for name in stated if name in table.values]:
        if isinstance(stated[name], tuple):
            stated[name] = table.items(name, str)
        elif isinstance(stated[name], dict):
            stated[name] = table.mapping(name, int if name == "preference" else str)
        else:
            stated[name] = table.get(name, type(stated[name]))
    table.refuse_unknown()
    if not re.fullmatch(r"\w+", stated["name"]):
        table.refuse("name", "must be ONNX Runtime's name for it, such as AcmeExecutionProvider")
    # The module is imported, and a pipeline.json must not be able to import just any.
    if not re.fullmatch(r"(onnxruntime_\w+)?", stated["plugin"]):
        table.refuse("plugin", "must be a module's name that begins with onnxruntime_")
    try:
        re.compile(stated["log_signs"])
    except re.error as error:
        table.refuse("log_signs", f"is not a regular expression: {error}")
    return KnownProvider(key, **stated)


def described_provider(description: Fields) -> KnownProvider:
    key = description.get("key", str)
    if not KEY.fullmatch(key):
        description.refuse("key", f"{key!r:.40} is not a provider's key")
    return read_provider(key, description, PROVIDERS.get(key))


def find_provider(spelling: str, among: Iterable[KnownProvider] | None = None) -> KnownProvider:
    """The provider with this key, name, title or alias, in any letter case. A `:device` suffix is ignored.

    It is the first such of `among`, by default the shipped ones.
    """
    known = list(PROVIDERS.values() if among is None else among)
    wanted = spelling.partition(":")[0].strip().lower()
    matching = [each for each in known if each.key == wanted] or [e for e in known if wanted in e.spellings]
    if not matching:
        keys = ", ".join(dict.fromkeys(each.key for each in known))
        raise InputError(f"unknown provider {spelling!r}; the known ones are {keys}")
    return matching[0]


def _shipped() -> dict[str, KnownProvider]:
    providers = []
    for path in sorted(SHIPPED.glob("*/provider.toml")):
        # The rules that follow the table take twenty times as long to parse, and a Pipeline needs none.
        head = tomllib.loads(path.read_text("utf-8").partition("\n[[")[0])
        providers.append(read_provider(path.parent.name, Fields(head, path).table("provider")))
    return {provider.key: provider for provider in sorted(providers, key=lambda each: each.order)}


PROVIDERS = _shipped()
CPU = PROVIDERS["cpu"]
DEFAULT_PROVIDER = next(iter(PROVIDERS))
# The names of those for which the code has an algorithm of their own.
DIRECTML, OPENVINO, CUDA, QNN = (PROVIDERS[key].name for key in ("dml", "openvino", "cuda", "qnn"))
