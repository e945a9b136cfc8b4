"""Valid models that a rewrite must leave alone. Each module here has a table of them, called `REFUSALS`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Refusal:
    rewrite: str
    why: str
    graph: str
    """In ONNX's text syntax, from the inputs on. Outputs need no type, and `ms.` is com.microsoft.

    A vector called `sparse` becomes a sparse initializer, which that syntax cannot write.
    """
    opset: int = 18
    to: int | None = None
    """For the rewrite `opset`: the opset that the model cannot be moved to."""
