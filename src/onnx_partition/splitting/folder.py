"""The folder that `split` writes: what in it is an earlier split's, and may be replaced, and what is not.

A file belongs to the earlier split if the folder's own pipeline.json lists it with its present hash.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from onnx_partition.errors import InputError
from onnx_partition.model.io.files import Model
from onnx_partition.model.io.writing import source_files
from onnx_partition.pipeline.manifest_file import FILE_NAME, file_hash, read_manifest
from onnx_partition.splitting.runners import RUNNERS
from onnx_partition.support.drafts import clear_dead_drafts
from onnx_partition.support.output_paths import (
    check_can_hold_files,
    check_outputs,
    is_within,
    real_path,
    same_file,
)
from onnx_partition.support.safe_writing import staged_folder, write_error
from onnx_partition.support.text import StrPath

_STAGE_FILE = re.compile(r"stage\d+_\w+\.onnx(\.data)?")
_ADVICE = "move it, or choose another folder"


def check_output_folder(model: Model, folder: StrPath, force: bool, read: Mapping[Path, str]) -> None:
    """Refuses a folder that holds anything, unless `force` is given, and one that replacing would damage.

    `read` are the command's other inputs.
    """
    real = real_path(folder)
    try:
        if real.exists() and not real.is_dir():
            raise InputError(f"the output {folder} is a file; name a folder")
        if any(is_within(place, real) for path in source_files(model) for place in (path, path.parent)):
            raise InputError(f"the folder {folder} holds the input, and would be replaced; choose another")
        if is_within(Path.cwd(), real):
            raise InputError(
                f"the output {folder} holds the current folder, and would be replaced; name a new one"
            )
        check_can_hold_files(folder)
        check_can_hold_files(real.parent)
        clear_dead_drafts(real)
        clear_dead_drafts(real / FILE_NAME)  # A page may have been on its way into the folder.
        _check_contents(folder, force)
        listed = [FILE_NAME, *(name for group in _earlier_files(folder) for name in group)]
    except OSError as error:
        raise write_error(folder, error) from None
    for name in listed:
        check_outputs([Path(folder, name)], read, force)


def check_apart(other: Path, folder: StrPath) -> None:
    """Refuses another output of the command that would land on the folder, or on a file of the split."""
    real = real_path(other)
    is_split_file = real.name == FILE_NAME or _STAGE_FILE.fullmatch(real.name)
    if is_within(folder, other) or (is_split_file and same_file(real.parent, folder)):
        raise InputError(f"writing {other} would overwrite the split in {folder}; choose another output")


def check_new_names(folder: StrPath, names: Collection[str]) -> None:
    """Refuses to write these files where the folder has one of the name that no split wrote."""
    try:
        _other_files(folder, names)
    except OSError as error:
        raise write_error(folder, error) from None


def staged_split(folder: StrPath, force: bool) -> AbstractContextManager[Path]:
    """Yields an empty folder, whose files replace those of the earlier split when the block succeeds."""

    def kept(draft: Path) -> list[str]:
        _check_contents(folder, force)  # Again, since much time may have passed.
        return _other_files(folder, [path.name for path in draft.iterdir()])

    return staged_folder(folder, kept)


def _names_in(folder: StrPath) -> list[str]:
    real = real_path(folder)
    return sorted(path.name for path in real.iterdir()) if real.exists() else []


def _check_contents(folder: StrPath, force: bool) -> None:
    for name in _names_in(folder):
        if not force:
            raise InputError(f"{folder} already exists; use --force to replace it")
        path = real_path(folder) / name
        if path.is_symlink() or not path.is_file():
            raise InputError(f"{folder} holds {name!r}, which no split wrote; {_ADVICE}")


def _earlier_files(folder: StrPath) -> list[Mapping[str, str]]:
    """The hashes of each stage's files, and of the runner.

    Raises if the folder's pipeline.json is not one that this version of `split` writes.
    """
    real = real_path(folder)
    if not (real / FILE_NAME).exists():
        return []
    refusal = f"{Path(folder, FILE_NAME)} is not replaced, since this version of split did not write it"
    try:
        manifest = read_manifest(real)
    except InputError as error:
        cause = str(error).removeprefix(f"{real / FILE_NAME}: ")
        raise InputError(f"{refusal} ({cause}); {_ADVICE}") from None
    hashes = [entry for stage in manifest.stages for entry in stage.sha256.items()]
    if not hashes or not all(_STAGE_FILE.fullmatch(name) and digest for name, digest in hashes):
        raise InputError(f"{refusal} (its stages have other names, or no hashes); {_ADVICE}")
    runner = {name: digest for name, digest in manifest.runner.items() if name in RUNNERS.values()}
    return [*(stage.sha256 for stage in manifest.stages), runner]


def _other_files(folder: StrPath, new_names: Collection[str]) -> list[str]:
    """The files that are not the earlier split's. Raises if one has the name of a new file."""
    real, present = real_path(folder), dict.fromkeys(_names_in(folder))
    ours, edited = {FILE_NAME}, {}
    for group in _earlier_files(folder):
        hashes = {name: digest for name, digest in group.items() if name in present}
        changed = [name for name, digest in hashes.items() if file_hash(real / name) != digest.lower()]
        if changed:  # A model and its weights stay together.
            edited.update(dict.fromkeys(hashes, changed[0]))
        else:
            ours.update(hashes)
    others = [name for name in present if name not in ours]
    taken = {name.casefold() for name in new_names}
    for name in others:
        if name.casefold() in taken:
            cause = (
                f"{edited[name]} has changed since it was split" if name in edited else "no split lists it"
            )
            new = "the runner" if name.casefold() in map(str.casefold, RUNNERS.values()) else "a new stage"
            raise InputError(f"{new} would overwrite {Path(folder, name)}, but {cause}; {_ADVICE}")
    return others
