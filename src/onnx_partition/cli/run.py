"""The `run` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from onnx_partition.cli.options import (
    ForceOption,
    InputsOption,
    JsonOption,
    TargetOptions,
    parse_pythons,
    protect_files,
    target_options,
)
from onnx_partition.errors import InputError


@target_options("dim", "shape")
def run(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `partition split` wrote.")],
    target: TargetOptions,
    providers: Annotated[
        str | None,
        typer.Option(
            "--providers", "-p", metavar="LIST", help="Other adapters than the planned ones, as in dml:gpu.1."
        ),
    ] = None,
    inputs: InputsOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.npz", help="Save the outputs here.")
    ] = None,
    allow_cpu: Annotated[
        bool, typer.Option("--allow-cpu", help="Run a stage on the CPU if its provider is missing.")
    ] = False,
    python: Annotated[
        list[str] | None,
        typer.Option(metavar="PROVIDER=PATH", help="Run a provider's stages in another interpreter."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a stage in another interpreter may run.")
    ] = 120.0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run the stages of a split model, once."""
    from onnx_partition.api.run import chosen_adapters, run_first, save_arrays
    from onnx_partition.report import console
    from onnx_partition.report.run import run_document, run_lines
    from onnx_partition.runtime.adapters import stage_adapters
    from onnx_partition.runtime.feeds import read_feeds
    from onnx_partition.runtime.manifest_file import read_manifest
    from onnx_partition.runtime.pipeline import Pipeline

    manifest, (bare, pythons) = read_manifest(folder), parse_pythons(python or ())
    if bare is not None:
        raise InputError(f"--python wants a provider and a path, as in openvino=PATH, not '{bare}'")
    if output and output.suffix.lower() != ".npz":
        raise InputError(f"the output {output} must be named FILE.npz")
    protect_files([output], force=force, pipeline=folder, inputs=inputs, workers=pythons)
    adapters = chosen_adapters(manifest, providers or "")
    candidates: Iterable[dict[str, Any]]
    if inputs and target:
        raise InputError("--dim and --shape size generated inputs, so they cannot go with --inputs")
    if inputs:
        candidates = [read_feeds(inputs, manifest.inputs, manifest.overridable)]
    with (
        console.progress("Running the stages"),
        Pipeline(
            folder, provider_options=adapters, allow_cpu=allow_cpu, python=pythons, timeout=timeout
        ) as pipeline,
    ):
        if not inputs:
            from onnx_partition.verify.pipeline_inputs import candidate_feeds

            candidates = candidate_feeds(folder, target.get("dims"), target.get("shapes"))
        result, used = run_first(pipeline, candidates), pipeline.get_providers()
    if output:
        save_arrays(output, result.outputs)
    document = run_document(
        manifest, used, stage_adapters(manifest.stages, adapters), result, generated=not inputs
    )
    if moved := sum(stage["provider"] != stage["planned"] for stage in document["stages"]):
        console.warn(f"{console.plural(moved, 'stage')} ran on the CPU, for want of the planned provider")
    console.show_json(document) if as_json else console.show(run_lines(document, output))
