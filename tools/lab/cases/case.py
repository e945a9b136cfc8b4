"""One model of a sweep."""

from dataclasses import dataclass

from onnx import ModelProto


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    """Unique, and safe as a file name."""
    operator: str
    """What it tests; empty for a random graph."""
    data: bytes

    @property
    def model(self) -> ModelProto:
        return ModelProto.FromString(self.data)
