"""`partition explain`."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli.options import JsonOption, TargetOptions, target_options
from onnx_partition.errors import InputError
from onnx_partition.report import console
from onnx_partition.support.log_text import log_text

_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".ort")
_MOST_BYTES = 256 << 20


@target_options()
def explain(
    target: TargetOptions,
    subjects: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL] [FILE|TEXT|NODE]",
            help="A log, a profile, a message in quotes, or a node's name. Default: standard input.",
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every session, copy and node.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Explain a verbose log, a profile or an error message, or why a node is where it is.

    With the model, it gives each fallback's exact cause. Exits with 1 if it recognises nothing.
    """
    from onnx_partition.api.explain import explain as explain_text
    from onnx_partition.report.explain import explanation_document, explanation_lines, is_empty

    models = [subject for subject in subjects or () if _is_model(subject)]
    if len(models) > 1:
        raise InputError(f"explain takes one model, not {models[0]} and {models[1]}")
    text = _text([subject for subject in subjects or () if subject not in models], bool(models))
    with console.progress("Explaining"):
        explanation = explain_text(text, next(iter(models), None), target)
    if as_json:
        console.show_json(explanation_document(explanation))
    else:
        console.show(explanation_lines(explanation, everything))
    if is_empty(explanation):
        raise typer.Exit(1)


def _is_model(subject: str) -> bool:
    """A message may end in a model's name too."""
    return subject.lower().endswith(_MODEL_SUFFIXES) and (" " not in subject or _is_file(subject))


def _is_file(subject: str) -> bool:
    """Unlike Path.exists, it takes any text, however long."""
    return os.access(subject, os.F_OK) and not Path(subject).is_dir()


def _text(subjects: list[str], has_model: bool) -> str:
    """Of files, or of standard input, or the words themselves: a message may come without its quotes."""
    if subjects in ([], ["-"]):
        if sys.stdin.isatty():
            console.note(f"paste the text, then press {'Ctrl-Z and Enter' if os.name == 'nt' else 'Ctrl-D'}")
        return _decoded(sys.stdin.buffer.read(_MOST_BYTES + 1), "the input")
    if all(map(_is_file, subjects)):
        texts = []
        for name in subjects:
            with Path(name).open("rb") as file:
                texts.append(_decoded(file.read(_MOST_BYTES + 1), name))
        return "\n".join(texts)
    if len(subjects) == 1 and not has_model and os.access(subjects[0], os.F_OK):
        raise InputError(f"{subjects[0]} is a folder; give a log or a profile")
    for subject in subjects:
        if re.fullmatch(r"\S+\.(log|txt|json|out|err)", subject, re.IGNORECASE) and not _is_file(subject):
            raise InputError(f"{subject} does not exist")
    return " ".join(subjects)


def _decoded(data: bytes, name: str) -> str:
    if len(data) > _MOST_BYTES:
        console.warn(f"only the first {_MOST_BYTES >> 20} MB of {name} are read")
    return log_text(data)
