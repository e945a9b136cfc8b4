"""A read-only index of a model, shared by every rewrite that is tried on it."""

from collections.abc import Sequence

from onnx import ModelProto

from onnx_partition.model.index import ModelIndex
from onnx_partition.providers.folders import release_number


class SourceGraph(ModelIndex):
    """The proto must be `editing.prepared`: sorted, with no name used twice.

    `release` is the ONNX Runtime whose results are to be kept, where releases disagree about an operator.
    `deployed` are the targets' releases.
    """

    def __init__(self, proto: ModelProto, release: str, deployed: Sequence[str] = ()) -> None:
        super().__init__(proto)
        self.release, self.deployed = release, deployed

    def with_proto(self, proto: ModelProto) -> "SourceGraph":
        return SourceGraph(proto, self.release, self.deployed)

    def has_release(self, first: str) -> bool:
        """Whether the release is this one or a later one."""
        return release_number(self.release) >= release_number(first)
