"""The `rewrite` command."""

from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli import options
from onnx_partition.cli.options import TargetOptions, target_options


def _list_rewrites(wanted: bool) -> None:
    if wanted:
        from onnx_partition.report import console
        from onnx_partition.report.rewrite import catalogue_lines

        console.show(catalogue_lines())
        raise typer.Exit


@target_options()
def rewrite(
    model: options.ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")],
    target: TargetOptions,
    targets: options.TargetsOption = None,
    constant: options.ConstantOption = None,
    outputs: options.OutputsOption = None,
    only: options.OnlyOption = None,
    skip: options.SkipOption = None,
    allow: options.AllowOption = None,
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Apply the --only rewrites wherever they fit, help or not.")
    ] = False,
    list_all: Annotated[
        bool,
        typer.Option("--list", is_eager=True, callback=_list_rewrites, help="List the rewrites and exit."),
    ] = False,
    inputs: options.InputsOption = None,
    tolerance: options.ToleranceOption = None,
    no_check: options.NoCheckOption = False,
    no_check_limit: options.NoCheckLimitOption = False,
    require_check: options.RequireCheckOption = False,
    force: options.ForceOption = False,
    as_json: options.JsonOption = False,
    html: options.HtmlOption = None,
) -> None:
    """Rewrite a model so that its copies and hazards go away."""
    from onnx_partition.support import optimizer

    optimizer.start(target.get("python"))  # Its imports run beside ours.

    from onnx_partition.api.files import read_protected
    from onnx_partition.api.rewrite import rewrite as rewrite_model
    from onnx_partition.report import console
    from onnx_partition.report.rewrite import rewrite_lines

    with console.progress("Reading the model") as progress:
        source = read_protected(
            model, [output], html, inputs=inputs, constants=options.parse_constants(constant),
            outputs=outputs or (), **target,
        )  # fmt: skip
        result = rewrite_model(
            source, output, only=only or (), skip=skip or (), allow=allow or (), everywhere=everywhere,
            check=not no_check, require_check=require_check, check_limit=not no_check_limit, inputs=inputs,
            tolerance=tolerance, force=force, progress=progress, targets=targets or None, **target,
        )  # fmt: skip
    console.show_json(result.to_dict()) if as_json else console.show(rewrite_lines(result))
    if html:
        from onnx_partition.report.page import write_rewrite_page

        write_rewrite_page(html, result)
