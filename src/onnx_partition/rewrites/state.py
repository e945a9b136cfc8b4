"""A model on its way through the search, with what the simulator says of it."""

from collections.abc import Sequence
from functools import cached_property

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.cost.machine import Machine
from onnx_partition.model.io.files import Model
from onnx_partition.model.weights import stored_bytes
from onnx_partition.rewrites.blame import Charge, charges
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.rule import Edit
from onnx_partition.rewrites.score import Score, is_dearer, price


class State:
    """A model, and the edits that led to it from the last state that was kept."""

    def __init__(
        self, model: Model, analysis: Analysis, machine: Machine, edits: Sequence[Edit] = ()
    ) -> None:
        self.model, self.analysis, self.machine, self.edits = model, analysis, machine, tuple(edits)
        self.graph = SourceGraph(model.proto, analysis.optimizer or analysis.target.release)
        self.graph.facts = model.facts  # The simulator has inferred them already.
        self.score = Score.of(analysis)

    @cached_property
    def charges(self) -> set[Charge]:
        return charges(self.graph, self.analysis)

    @cached_property
    def price(self) -> float:
        return price(self.analysis, stored_bytes(self.model.proto), self.machine)

    def objection(self, other: "State") -> str:
        """Empty if it is placed better and pays for its growth. Safety is worth any price."""
        if (objection := self.score.objection(other.score)) or self.score.is_safer_than(other.score):
            return objection
        return "it is estimated to cost more time than it saves" if is_dearer(self.price, other.price) else ""

    def beats(self, other: "State") -> bool:
        return not self.objection(other)
