"""What `rewrite` returns: plain frozen data."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from onnx import ModelProto

from onnx_partition.analysis.analysis import CPU, Analysis, summary_document
from onnx_partition.model.io.files import Model
from onnx_partition.model.weights import all_tensors, embed, extent_of, is_deferred, stored_bytes
from onnx_partition.verify.check import Check

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Change:
    """One rewrite that was kept."""

    rewrite: str
    description: str
    detail: str
    """What a change to the whole model did, such as `23 to 19`; empty for a change to nodes."""
    operators: Mapping[str, int]
    """How many nodes of each operator it replaced."""
    lossy: bool
    crossings: int
    """The copies that were left after it, and after the rewrites that it was kept together with."""


@dataclass(frozen=True, slots=True)
class Footprint:
    """What a rewrite may grow."""

    file_bytes: int
    flops: int
    """Estimated, at nominal sizes where a dimension is free."""
    device_nodes: int

    @classmethod
    def of(cls, model: Model, analysis: Analysis) -> "Footprint":
        on_devices = sum(node.provider != CPU for node in analysis.nodes)
        return cls(stored_bytes(model.proto), round(analysis.flops()), on_devices)


@dataclass(frozen=True)
class RewriteResult:
    before: Analysis
    after: Analysis
    changes: tuple[Change, ...]
    check: Check
    files: tuple[Path, ...]
    """The model and any data file beside it; none if no output was asked for."""
    _model: Model = field(repr=False)
    footprints: tuple[Footprint, Footprint] = field(repr=False)
    """Before and after."""
    targets: Mapping[str, "RewriteResult"] = field(default_factory=dict, repr=False)
    """With `targets=`, the same file's result on each, by its spelling. This result is the first one's."""
    conflict: str = ""
    """What this target gives up for the others, if a file of its own would do better."""

    def to_proto(self) -> ModelProto:
        """The rewritten model with all its weights in memory."""
        proto = deepcopy(self._model.proto)
        for tensor in all_tensors(proto):
            if is_deferred(tensor):
                embed(tensor, extent_of(tensor).read())
        return proto

    def to_graphsurgeon(self) -> Any:
        """The same as an `onnx_graphsurgeon.Graph`, which holds no metadata and no defaults of inputs."""
        import onnx_graphsurgeon

        return onnx_graphsurgeon.import_onnx(self.to_proto())

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. `left` holds the fallbacks and hazards of the rewritten model's report."""
        report = self.after.to_dict()
        document = {
            "format": FORMAT,
            "model": self.before.model,
            "target": report["target"],
            "files": [str(path) for path in self.files],
            "changes": [asdict(change) for change in self.changes],
            "before": summary_document(self.before) | asdict(self.footprints[0]),
            "after": summary_document(self.after) | asdict(self.footprints[1]),
            "left": {key: report[key] for key in ("fallbacks", "hazards")},
            "check": self.check.to_dict(),
            "notes": report["notes"],
        }
        if len(self.targets) > 1:
            document["targets"] = [each._row(spec) for spec, each in self.targets.items()]
        return document

    def _row(self, spec: str) -> dict[str, Any]:
        whole = self.to_dict()
        own = {key: whole[key] for key in ("target", "before", "after", "left", "notes")}
        return {"spec": spec, **own, "conflict": self.conflict or None}
