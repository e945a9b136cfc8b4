"""The options that commands share, written once.

A command takes them by declaring a `target: TargetOptions` parameter under `@target_options()`.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypedDict

import typer

from onnx_partition.errors import InputError
from onnx_partition.pipeline.providers import DEFAULT_PROVIDER, PROVIDERS, KnownProvider

Command = Callable[..., None]
EVERY_PROVIDER = tuple(known.compared for known in PROVIDERS.values() if known.compared)
"""Those that are set side by side when none is named. The first is the default."""


class Format(StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"


def _page_path(path: Path | None) -> Path | None:
    """A page replaces an earlier one without asking, so a slip such as `--html model.onnx` is refused."""
    if path and Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html wants a file name that ends in .html, not '{path}'")
    return path


ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .onnxtxt file.")]
MODELS_HELP = ".onnx or .onnxtxt files, folders of them, or patterns."
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
FormatOption = Annotated[Format, typer.Option("--format", metavar="FORMAT", help="text, json or markdown.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace what is already at the output path.")]
HtmlOption = Annotated[
    Path | None,
    typer.Option(
        "--html", metavar="FILE", callback=_page_path, help="Also write a page that draws the partitions."
    ),
]
TargetsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        "-t",
        metavar="SPEC",
        help="A deployment of its own, in place of --providers: dml, openvino:gpu, cuda@1.23. Repeatable.",
    ),
]
DeviceOption = Annotated[
    str | None,
    typer.Option("--device", metavar="PROFILE", help="The device profile for estimates: a name or a file."),
]
InputsOption = Annotated[
    Path | None, typer.Option("--inputs", metavar="FILE.npz", help="The inputs, by name. Default: generated.")
]
ToleranceOption = Annotated[
    float | None,
    typer.Option("--tolerance", metavar="ERROR", help="The relative error that the check allows."),
]
NoCheckOption = Annotated[bool, typer.Option("--no-check", help="Don't run the result against the original.")]
NoCheckLimitOption = Annotated[
    bool, typer.Option("--no-check-limit", help="Let the check take any time and memory.")
]
RequireCheckOption = Annotated[
    bool, typer.Option("--require-check", help="Fail, and write nothing, if the result cannot be checked.")
]
OnlyOption = Annotated[
    list[str] | None, typer.Option("--only", metavar="NAMES", help="Try only these rewrites. Repeatable.")
]
SkipOption = Annotated[
    list[str] | None, typer.Option("--skip", metavar="NAMES", help="Never try these rewrites. Repeatable.")
]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(
        "--allow", metavar="NAMES", help="Admit lossy rewrites: float16, dequantize, narrow. Repeatable."
    ),
]
ConstantOption = Annotated[
    list[str] | None,
    typer.Option(
        "--constant", metavar="INPUT=VALUE", help="Fix an input's value, and remove it. Repeatable."
    ),
]
OutputsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--outputs", metavar="NAMES", help="Compute only these tensors, inner ones too. Repeatable."
    ),
]


def providers_option(text: str) -> Any:
    """For a command in which `--providers` means something else than a session's list."""
    return typer.Option("--providers", "-p", metavar="LIST", help=text)


class TargetOptions(TypedDict, total=False):
    """Keyword arguments for `make_target`, `analyze`, `rewrite` and `split`: only those that were given."""

    providers: str
    ort: str
    optimization: str
    dims: dict[str, int]
    shapes: dict[str, tuple[int, ...]]
    rules: Path
    without: tuple[str, ...]
    layout: str
    python: str


def _with_devices(known: KnownProvider) -> str:
    devices = sorted(label.partition(":")[2] for label in known.preference if ":" in label)
    return f"{known.key}[:{'|'.join(devices)}]" if devices else known.key


def _option(name: str, kind: Any, metavar: str, text: str, *short: str) -> inspect.Parameter:
    annotation = Annotated[kind | None, typer.Option(f"--{name}", *short, metavar=metavar, help=text)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_TARGET = (
    _option(
        "providers",
        str,
        "LIST",
        f"In priority order: {', '.join(map(_with_devices, PROVIDERS.values()))}. "
        f"Default: {DEFAULT_PROVIDER}. "
        "dml:gpu.1 names an adapter.",
        "-p",
    ),
    _option("ort", str, "RELEASE", "The ONNX Runtime release that you deploy, such as 1.24."),
    _option("optimization", str, "LEVEL", "The session's level: disable, basic, extended or all (default)."),
    _option("dim", list[str], "NAME=N", "Fix a symbolic dimension. Repeatable."),
    _option("shape", list[str], "INPUT=N,N,...", "Fix an input's whole shape. Repeatable."),
    _option("without", list[str], "TYPE", "The adapter lacks float64 or float16. Repeatable."),
    _option("layout", str, "LAYOUT", "WebGPU's preferred layout: nhwc (default) or nchw."),
    _option("rules", Path, "DIR", "A folder of your own provider rules, tried before ours."),
    _option("python", str, "PATH", "The interpreter whose onnxruntime to use."),
)


def target_options(*only: str) -> Callable[[Command], Command]:
    """Replaces a command's `target` parameter with the target options, or with those named."""
    shared = [option for option in _TARGET if not only or option.name in only]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {option.name: arguments.pop(option.name) for option in shared}
            command(target=_keywords(given), **arguments)

        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for own in inspect.signature(command, eval_str=True).parameters.values()
            for parameter in (shared if own.name == "target" else [own])
        ]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        del wrapper.__wrapped__
        return wrapper

    return decorate


def _keywords(given: dict[str, Any]) -> TargetOptions:
    options: Any = {name: value for name, value in given.items() if value not in (None, [])}
    if "dim" in options:
        options["dims"] = parse_dims(options.pop("dim"))
    if "shape" in options:
        options["shapes"] = parse_shapes(options.pop("shape"))
    if "without" in options:
        options["without"] = tuple(name.strip() for text in options["without"] for name in text.split(","))
    keywords: TargetOptions = options
    return keywords


def parse_dims(texts: Iterable[str]) -> dict[str, int]:
    """Reads `batch=1`, and `batch=1,length=128`. A dimension's name may itself hold a comma."""
    dims = {}
    for text in texts:
        pieces = text.split(",")
        for piece in pieces if all("=" in piece for piece in pieces) else [text]:
            name, _, size = piece.rpartition("=")
            if not name.strip() or not size.strip().isdecimal():
                raise InputError(f"--dim wants a name and a whole number, as in batch=1, not '{piece}'")
            dims[name.strip()] = int(size)
    return dims


def parse_shapes(texts: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Reads `x=1,3,224,224`, `x=1x3x224x224` and `x=[1,3]`; `x=` is a scalar."""
    shapes = {}
    for text in texts:
        name, _, shape = text.rpartition("=")
        shape = shape.strip("[] ")
        sizes = shape.replace("x", ",").split(",") if shape else []
        if not name or not all(size.strip().isdecimal() for size in sizes):
            raise InputError(f"--shape wants an input and its sizes, as in x=1,3,224,224, not '{text}'")
        shapes[name] = tuple(map(int, sizes))
    return shapes


def parse_constants(texts: Iterable[str] | None) -> dict[str, str]:
    """Reads `sr=16000`. The value stays text until its input's type is known."""
    constants = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise InputError(f"--constant wants an input and its value, as in sr=16000, not '{text}'")
        constants[name] = value
    return constants


def parse_pythons(texts: Iterable[str]) -> tuple[str | None, dict[str, str]]:
    """Reads `PATH` and `openvino=PATH`: the interpreter for everything, and those for single providers."""
    general, workers = None, {}
    for text in texts:
        provider, equals, path = text.partition("=")
        if not equals or "/" in provider or "\\" in provider:
            general = text
        elif provider and path:
            workers[provider] = path
        else:
            raise InputError(f"--python wants a provider and a path, as in openvino=PATH, not '{text}'")
    return general, workers
