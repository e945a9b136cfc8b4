"""Runs a pipeline once, for `partition run`, and saves what it gives."""

import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnx_partition.api.files import protect_files
from onnx_partition.errors import InputError, MachineError, PartitionError
from onnx_partition.pipeline.adapters import stage_adapters
from onnx_partition.pipeline.feeds import read_feeds
from onnx_partition.pipeline.manifest import Manifest, Stage
from onnx_partition.pipeline.manifest_file import read_manifest
from onnx_partition.pipeline.pipeline import Pipeline
from onnx_partition.pipeline.providers import PROVIDERS, find_provider
from onnx_partition.pipeline.values import Value, is_ort_value
from onnx_partition.pipeline.worker import WorkerLost
from onnx_partition.support.safe_writing import staged_file
from onnx_partition.support.text import StrPath

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, slots=True)
class Run:
    inputs: Arrays
    outputs: Arrays
    seconds: float
    stages: Sequence[Stage]
    providers: Sequence[str]
    """The one that really ran each stage."""
    adapters: Sequence[str]
    generated: bool


def run_once(
    folder: Path,
    output: Path | None,
    *,
    providers: str,
    inputs: Path | None,
    allow_cpu: bool,
    workers: Mapping[str, StrPath],
    timeout: float,
    force: bool,
    dims: Mapping[str, int] | None,
    shapes: Mapping[str, Sequence[int]] | None,
) -> Run:
    """Runs on `inputs`, or on generated ones within `dims` and `shapes`."""
    manifest = read_manifest(folder)
    if output and output.suffix.lower() != ".npz":
        raise InputError(f"the output {output} must be named FILE.npz")
    protect_files([output], force=force, pipeline=folder, inputs=inputs, workers=workers)
    options = _adapter_options(manifest, providers)
    if inputs and (dims or shapes):
        raise InputError("--dim and --shape size generated inputs, so they cannot go with --inputs")
    candidates: Iterable[Mapping[str, Value]]
    if inputs:
        candidates = [read_feeds(inputs, manifest.inputs, manifest.overridable)]
    with Pipeline(
        folder, provider_options=options, allow_cpu=allow_cpu, python=workers, timeout=timeout
    ) as pipeline:
        if not inputs:
            from onnx_partition.verify.inputs.for_pipeline import candidate_feeds  # Loads onnx.

            candidates = candidate_feeds(folder, dims, shapes)
        fed, results, seconds = _run_first(pipeline, candidates)
        used = pipeline.get_providers()
    if output:
        save_arrays(output, results)
    adapters = stage_adapters(manifest.stages, options)
    return Run(fed, results, seconds, manifest.stages, used, adapters, generated=not inputs)


def _adapter_options(manifest: Manifest, spellings: str) -> dict[str, dict[str, str]]:
    """The provider options that spellings such as `dml:gpu.1` lay over those of the stages."""
    if not spellings.strip():
        return {}
    from onnx_partition.providers.target import adapter_options  # Loads onnx, which a plain run does without.

    planned = [stage.provider for stage in manifest.stages]
    for spelling in filter(str.strip, spellings.split(",")):
        if (provider := find_provider(spelling, [*planned, *PROVIDERS.values()])) not in planned:
            raise InputError(f"no stage is planned for {provider.title}; split the model again for it")
        if ":" in spelling and provider.key not in PROVIDERS:
            raise InputError(
                f"only its rules know the devices of {provider.title}; split again for {spelling}"
            )
    return adapter_options(spellings)


def _run_first(pipeline: Pipeline, candidates: Iterable[Mapping[str, Value]]) -> tuple[Arrays, Arrays, float]:
    """The inputs, outputs and seconds of the first set that runs. If none does, the first error is raised."""
    failures: list[PartitionError] = []
    names = [output.name for output in pipeline.get_outputs()]
    for feeds in candidates:
        start = time.perf_counter()
        try:
            results = pipeline.run(names, feeds)
        except (InputError, MachineError) as error:
            if isinstance(error.__cause__, WorkerLost):
                raise
            failures.append(error)
            continue
        seconds = time.perf_counter() - start
        return dict(_arrays(feeds.items())), dict(_arrays(zip(names, results, strict=True))), seconds
    raise failures[0] if failures else InputError("the inputs are too large to generate; give --inputs")


def save_arrays(path: StrPath, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes a .npz file. numpy.savez would trip over a tensor called `file`."""
    with staged_file(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _arrays(values: Iterable[tuple[str, Value]]) -> Iterator[tuple[str, np.ndarray]]:
    """Plain arrays, which need no pickle: a sequence gives NAME.0 and on, a map NAME.keys and NAME.values."""
    for name, value in values:
        if isinstance(value, list):
            yield from _arrays((f"{name}.{index}", item) for index, item in enumerate(value))
        elif isinstance(value, dict):
            yield f"{name}.keys", np.array(list(value))
            yield f"{name}.values", np.array(list(value.values()))
        elif is_ort_value(value):
            from onnx_partition.verify.compare import as_array

            yield name, as_array(value).astype(np.float32)
        elif value is not None:
            yield name, value.astype(str) if value.dtype == object else value
