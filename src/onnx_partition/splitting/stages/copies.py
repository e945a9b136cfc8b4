"""Lists the copies that a chain of stages makes in one run."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal

from onnx_partition.analysis.analysis import Analysis, Copy
from onnx_partition.model.types import UNKNOWN
from onnx_partition.providers.provider import Provider
from onnx_partition.splitting.stages.stage import PlannedStage

Kind = Literal["memcpy", "feed", "fetch", "cluster"]


def chain_copies(
    stages: Sequence[PlannedStage], outputs: Collection[str], analysis: Analysis, origin: Callable[[str], str]
) -> list[Copy]:
    """The copies between the stages and inside them, in running order.

    A tensor stays in each memory that it has reached, and passes between two devices through the host.
    `origin` gives the whole model's name for a tensor.
    """
    lister = CopyLister(analysis, origin)
    places: dict[str, set[Provider | None]] = {}  # None is the host.
    fed: set[str] = set()
    for stage in stages:
        provider = stage.provider
        copies_its_ports = provider.has_memory and not provider.has_device_tensors
        for port in stage.inputs:
            present = places.get(port.tensor)
            upload: Kind = "cluster" if copies_its_ports else "memcpy"
            if present is None or port.tensor in fed:
                fed.add(port.tensor)
                present, upload = places.setdefault(port.tensor, {None}), "feed"
            wanted = provider if port.memory == "device" else None
            if wanted not in present and None not in present:
                download: Kind = "fetch" if port.tensor in outputs else "memcpy"
                lister.add(port.tensor, "to_host", download, stage.nodes)
                present.add(None)
            if wanted not in present or copies_its_ports:
                lister.add(port.tensor, "to_device", upload, stage.nodes)
                present.add(wanted)
        lister.copies += stage.inner_copies
        for port in stage.outputs:
            places.setdefault(port.tensor, {provider if port.memory == "device" else None})
            if copies_its_ports:
                lister.add(port.tensor, "to_host", "fetch" if port.tensor in outputs else "cluster")
    for name in dict.fromkeys(outputs):
        if None not in places.get(name, {None}):
            lister.add(name, "to_host", "fetch")
    return lister.copies


class CopyLister:
    """Describes copies with the sizes and node indices of the whole model's analysis."""

    def __init__(self, analysis: Analysis, origin: Callable[[str], str] = str) -> None:
        self.copies: list[Copy] = []
        self._analysis, self._origin = analysis, origin
        self._readers: dict[str, set[int]] = {}
        for edge in analysis.edges:
            self._readers.setdefault(edge.tensor, set()).add(edge.reader)

    def add(
        self, tensor: str, direction: Literal["to_device", "to_host"], kind: Kind, stage: Sequence[int] = ()
    ) -> None:
        name = self._origin(tensor)
        value = self._analysis.types.get(name, UNKNOWN)
        readers = tuple(sorted(self._readers.get(name, set()).intersection(stage)))
        nominal = self._analysis.nominal_bytes.get(name, 0)
        producer = self._analysis.producers.get(name)
        self.copies.append(
            Copy(tensor, direction, kind, (), value, value.bytes, nominal, False, producer, readers)
        )
