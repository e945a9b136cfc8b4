"""`rewrite`: read, improve, check, write."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from onnx_partition.api.checking import Checking, checked_improvement
from onnx_partition.api.compiling import with_compilers_word
from onnx_partition.api.files import files_read
from onnx_partition.api.float16 import with_float16
from onnx_partition.api.overflow import with_overflows
from onnx_partition.api.provenance import provenance_of
from onnx_partition.errors import InputError
from onnx_partition.model.cache import fixed_growth_notes
from onnx_partition.model.dims import describe_fixed
from onnx_partition.model.interface import with_interface
from onnx_partition.model.io.files import ModelSource, read_model
from onnx_partition.model.io.writing import check_output_path, save_model
from onnx_partition.model.provenance import stamped
from onnx_partition.model.weights import stored_bytes
from onnx_partition.pipeline.feeds import Inputs
from onnx_partition.providers.target import make_targets
from onnx_partition.rewrites.catalogue import FLOAT16, select
from onnx_partition.rewrites.conflicts import conflict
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
    targets: str | Iterable[str] | None = None,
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

    `targets`, in place of `providers`, are separate deployments, such as `["dml", "cuda@1.23"]`. The one
    result is worse on none of them, and its `targets` tell how it does on each.

    `only` and `skip` pick among the rewrites by name, and `allow` admits the lossy ones: `dequantize`,
    `narrow` and `float16`. `edits` are your own cures, functions that change a GraphSurgeon graph in place.
    They are tried first, and judged and checked like the rewrites. `everywhere` applies the edits, and the
    rewrites in `only` wherever they fit, whether or not that helps.

    Unless `check` is false, the result is first run against the original, on `inputs` or on generated ones; a
    mismatch raises `CheckError` and writes nothing, and with `require_check` so does a check that cannot be
    made. Without `check_limit` the check may take any time and memory. The other options are those of
    `analyze`; `dims`, `shapes`, `constants` and `outputs` are written into the model.
    """
    report = progress or (lambda _: None)
    rewrites, fleet = select(only, skip, allow), make_targets(targets, providers, **target_options)
    target = fleet[0]  # All have its sizes and its interpreter.
    functions = edit_functions(edits)
    if everywhere and not only:
        if not functions:
            raise InputError(
                "--everywhere applies rewrites whether or not they help, so it needs --only NAMES"
            )
        rewrites = []
    checking = Checking(check, require_check, check_limit, inputs, tolerance)
    if not (check or FLOAT16 in rewrites) and (inputs is not None or tolerance is not None):
        raise InputError("inputs and a tolerance are for the check, which is turned off")
    optimizer.start(target.python)
    original = with_interface(read_model(model), constants, outputs)
    read = files_read(inputs=inputs, **target_options)
    if output is not None:
        check_output_path(original, output, force, read)

    checked = checked_improvement(original, fleet, rewrites, checking, report, everywhere, functions)
    admitted = [each for each in rewrites if each.name not in checked.left_out]
    conflicts = [
        "" if everywhere else conflict(own, given, admitted, functions, report)
        for given, own in zip(fleet, checked.improved.on_each_target(), strict=True)
    ]
    if FLOAT16 in rewrites:
        checked = with_float16(checked, checking, report)
    improved = checked.improved
    fixed = describe_fixed(original.proto, target.dims, target.shapes)
    notes = (*([f"{fixed}; the result takes no other size"] if fixed else []), *checked.notes)
    notes += tuple(fixed_growth_notes(original.proto, target.dims, target.shapes))
    made = stamped(improved.model, provenance_of("rewrite", original, fleet, improved.changes))
    results = []
    for given_up, own in zip(conflicts, improved.on_each_target(), strict=True):
        after = with_cures_left_out(own.model, own.after, rewrites, checked.left_out, report)
        after = replace(after, notes=tuple(dict.fromkeys((*notes, *after.notes))))
        if check:
            after = with_overflows(own.model, after, inputs, report)
            after = with_compilers_word(own, after, report)
        footprints = own.footprints[0], replace(own.footprints[1], file_bytes=stored_bytes(made.proto))
        results.append(
            RewriteResult(
                name_cures(own.before), after, own.changes, checked.check, (), made, footprints,
                conflict=given_up,
            )
        )  # fmt: skip
    report("Writing")
    if output is not None:
        # The result may need a data file where the original did not, and time has passed.
        check_output_path(made, output, force, read)
        files = save_model(made, output)
        results = [replace(r, files=files, after=replace(r.after, model=files[0].name)) for r in results]
    if targets is None:
        return results[0]
    return replace(results[0], targets={each.spec: r for each, r in zip(fleet, results, strict=True)})
