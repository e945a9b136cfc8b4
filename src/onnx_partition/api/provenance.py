"""The provenance that `rewrite` and `split` write."""

from collections.abc import Iterable, Sequence

from onnx_partition.model.io.files import Model
from onnx_partition.model.provenance import provenance
from onnx_partition.providers.target import Target
from onnx_partition.rewrites.result import Change


def provenance_of(command: str, source: Model, targets: Iterable[Target], changes: Sequence[Change]) -> str:
    lossy = any(change.lossy for change in changes)
    return provenance(command, source, map(_spelled, targets), (change.rewrite for change in changes), lossy)


def _spelled(target: Target) -> str:
    """As `--target` takes it. Every spelling of one target gives the same."""
    labels = [provider.label for provider in target.providers]
    if len(labels) > 1 and target.providers[-1].is_cpu:
        labels.pop()
    return f"{','.join(labels)}@{target.release}"
