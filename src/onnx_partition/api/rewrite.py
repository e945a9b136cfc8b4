"""`rewrite`: read, improve, check, write."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx_partition.api.files import files_read
from onnx_partition.errors import InputError
from onnx_partition.model.files import ModelSource, read_model
from onnx_partition.model.writing import check_output_path, save_model
from onnx_partition.providers.target import make_target
from onnx_partition.rewrites.catalogue import REWRITES, select
from onnx_partition.rewrites.checking import check_rewrites, check_validity
from onnx_partition.rewrites.cures import name_cures
from onnx_partition.rewrites.improve import improve
from onnx_partition.rewrites.result import RewriteResult
from onnx_partition.runtime import optimizer
from onnx_partition.runtime.feeds import Inputs
from onnx_partition.runtime.text import StrPath
from onnx_partition.verify.check import Check


def rewrite(
    model: ModelSource,
    output: StrPath | None = None,
    providers: str | Iterable[str] = "dml",
    *,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    allow: str | Iterable[str] = (),
    check: bool = True,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
    force: bool = False,
    progress: Callable[[str], None] | None = None,
    **target_options: Any,
) -> RewriteResult:
    """Rewrites a model so that the providers can run more of it, and writes it to `output` if one is given.

    `only` and `skip` pick among the rewrites by name, and `allow` admits the lossy ones: `dequantize` and
    `narrow`. Unless `check` is false, the result is first run against the original on the CPU, on `inputs`
    or on generated ones; a mismatch raises `CheckError` and writes nothing. The other options are those of
    `analyze`; `dims` and `shapes` are written into the model.
    """
    report = progress or (lambda _: None)
    rewrites, target = select(only, skip, allow), make_target(providers, **target_options)
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"the tolerance must be 0 or more, not {tolerance}")
    if not check and (inputs is not None or tolerance is not None):
        raise InputError("inputs and a tolerance are for the check, which is turned off")
    optimizer.start(target.python)
    original = read_model(model)
    read = files_read(inputs=inputs, **target_options)
    if output is not None:
        check_output_path(original, output, force, read)

    improved = improve(original, target, rewrites, report)
    check_validity(improved)
    report("Checking the results")
    outcome = check_rewrites(improved, inputs, tolerance) if check else Check("not checked", "as asked")
    report("Writing")
    files: tuple[Path, ...] = ()
    if output is not None:
        # The result may need a data file where the original did not, and time has passed.
        check_output_path(improved.model, output, force, read)
        files = save_model(improved.model, output)
    after = replace(improved.after, model=files[0].name) if files else improved.after
    after = name_cures(after, among=REWRITES.keys() - {each.name for each in rewrites})
    return RewriteResult(name_cures(improved.before), after, improved.changes, outcome, files, improved.model)
