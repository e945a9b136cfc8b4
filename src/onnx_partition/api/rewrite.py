"""`rewrite`: read, improve, check, write."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx_partition.api.checking import Checking, checked_improvement
from onnx_partition.api.files import files_read
from onnx_partition.errors import InputError
from onnx_partition.model.dims import describe_fixed
from onnx_partition.model.interface import with_interface
from onnx_partition.model.io.files import ModelSource, read_model
from onnx_partition.model.io.writing import check_output_path, save_model
from onnx_partition.pipeline.feeds import Inputs
from onnx_partition.providers.target import make_target
from onnx_partition.rewrites.catalogue import select
from onnx_partition.rewrites.cures import name_cures
from onnx_partition.rewrites.result import RewriteResult
from onnx_partition.rewrites.tried_cures import with_cures_left_out
from onnx_partition.rewrites.user_edits import EditFunction, edit_functions
from onnx_partition.support import optimizer
from onnx_partition.support.text import StrPath


def rewrite(
    model: ModelSource,
    output: StrPath | None = None,
    providers: str | Iterable[str] = "dml",
    *,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    allow: str | Iterable[str] = (),
    edits: Iterable[EditFunction] = (),
    everywhere: bool = False,
    constants: Mapping[str, Any] | None = None,
    outputs: str | Iterable[str] = (),
    check: bool = True,
    require_check: bool = False,
    check_limit: bool = True,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
    force: bool = False,
    progress: Callable[[str], None] | None = None,
    **target_options: Any,
) -> RewriteResult:
    """Rewrites a model so that the providers can run more of it, and writes it to `output` if one is given.

    `only` and `skip` pick among the rewrites by name, and `allow` admits the lossy ones: `dequantize` and
    `narrow`. `edits` are your own cures, functions that change a GraphSurgeon graph in place. They are tried
    first, and judged and checked like the rewrites. `everywhere` applies the edits, and the rewrites in
    `only` wherever they fit, whether or not that helps.

    Unless `check` is false, the result is first run against the original, on `inputs` or on generated ones; a
    mismatch raises `CheckError` and writes nothing, and with `require_check` so does a check that cannot be
    made. Without `check_limit` the check may take any time and memory. The other options are those of
    `analyze`; `dims`, `shapes`, `constants` and `outputs` are written into the model.
    """
    report = progress or (lambda _: None)
    rewrites, target = select(only, skip, allow), make_target(providers, **target_options)
    functions = edit_functions(edits)
    if everywhere and not only:
        if not functions:
            raise InputError(
                "--everywhere applies rewrites whether or not they help, so it needs --only NAMES"
            )
        rewrites = []
    checking = Checking(check, require_check, check_limit, inputs, tolerance)
    if not check and (inputs is not None or tolerance is not None):
        raise InputError("inputs and a tolerance are for the check, which is turned off")
    optimizer.start(target.python)
    original = with_interface(read_model(model), constants, outputs)
    read = files_read(inputs=inputs, **target_options)
    if output is not None:
        check_output_path(original, output, force, read)

    checked = checked_improvement(original, target, rewrites, checking, report, everywhere, functions)
    improved = checked.improved
    after = with_cures_left_out(improved.model, improved.after, rewrites, checked.left_out, report)
    after = replace(after, notes=tuple(dict.fromkeys((*checked.notes, *after.notes))))
    report("Writing")
    files: tuple[Path, ...] = ()
    if output is not None:
        # The result may need a data file where the original did not, and time has passed.
        check_output_path(improved.model, output, force, read)
        files = save_model(improved.model, output)
    if fixed := describe_fixed(original.proto, target.dims, target.shapes):
        after = replace(after, notes=(f"{fixed}; the result takes no other size", *after.notes))
    if files:
        after = replace(after, model=files[0].name)
    before = name_cures(improved.before)
    return RewriteResult(
        before, after, improved.changes, checked.check, files, improved.model, improved.footprints
    )
