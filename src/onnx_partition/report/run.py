"""What `partition run` prints."""

from pathlib import Path
from typing import Any

import numpy as np

from onnx_partition.api.run import Run
from onnx_partition.pipeline.providers import PROVIDERS
from onnx_partition.report.console import Line, table, wrap
from onnx_partition.support.wording import format_seconds, plural

FORMAT = 1


def run_document(run: Run) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "stages": [
            {
                "file": stage.file,
                "planned": stage.provider.name,
                "provider": provider,
                "adapter": adapter if adapter and provider == stage.provider.name else None,
            }
            for stage, provider, adapter in zip(run.stages, run.providers, run.adapters, strict=True)
        ],
        "generated_inputs": run.generated,
        "inputs": [_summary(name, array) for name, array in run.inputs.items()],
        "outputs": [_summary(name, array) for name, array in run.outputs.items()],
        "seconds": run.seconds,
    }


def run_lines(document: dict[str, Any], saved: Path | None) -> list[Line]:
    known = {provider.name: provider.title for provider in reversed(PROVIDERS.values())}
    titles = [each["adapter"] or known.get(each["provider"], each["provider"]) for each in document["stages"]]
    where = ", ".join(f"{titles.count(title)} on {title}" for title in dict.fromkeys(titles))
    source = "generated" if document["generated_inputs"] else "the given"
    rows = [["", "name", "type", "shape", "values"]]
    for side in ("input", "output"):
        for entry in document[f"{side}s"]:
            rows.append([side, entry["name"], entry["type"], str(entry["shape"]), _values(entry)])
    stages = plural(len(titles), "stage") + (f" ({where})" if where else "")
    opening = f"Ran {stages} on {source} inputs in {format_seconds(document['seconds'])}, with no warm-up."
    closing = ["", *wrap(f"Saved the outputs in {saved}.")] if saved else []
    return [*wrap(opening), "", *table(rows, "<<<<<"), *closing]


def _summary(name: str, array: np.ndarray) -> dict[str, Any]:
    is_text = array.dtype.kind in "US"
    finite = np.empty(0) if is_text else array[np.isfinite(array)]
    return {
        "name": name,
        "type": "string" if is_text else array.dtype.name,
        "shape": list(array.shape),
        "min": float(finite.min()) if finite.size else None,
        "max": float(finite.max()) if finite.size else None,
        "not_finite": 0 if is_text else array.size - finite.size,
    }


def _values(entry: dict[str, Any]) -> str:
    ends = [] if entry["min"] is None else dict.fromkeys(f"{entry[end]:.5g}" for end in ("min", "max"))
    odd = f"{entry['not_finite']} not finite" if entry["not_finite"] else ""
    return ", ".join(filter(None, [" to ".join(ends), odd]))
