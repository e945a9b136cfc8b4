"""A model on its way through the search, with what the simulator says of it on each target."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.simulate import simulate
from onnx_partition.cost.machine import Machine
from onnx_partition.model.io.files import Model
from onnx_partition.model.weights import stored_bytes
from onnx_partition.rewrites.blame import Charge, charges
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.rule import Edit
from onnx_partition.rewrites.score import NO_GAIN, Score, is_dearer, is_worth_a_loss, price, ranks_better

_DEARER = "it is estimated to cost more time than it saves"


class Rating:
    """How one model does on one target."""

    def __init__(self, graph: SourceGraph, analysis: Analysis, machine: Machine) -> None:
        self._graph, self.analysis, self.machine = graph, analysis, machine
        self.score = Score.of(analysis)

    @cached_property
    def charges(self) -> set[Charge]:
        return charges(self._graph, self.analysis)

    @cached_property
    def price(self) -> float:
        return price(self.analysis, stored_bytes(self._graph.proto), self.machine)

    def objection(self, other: "Rating") -> str:
        """Empty if it is placed better and pays for its growth. Safety is worth any price."""
        if (objection := self.score.objection(other.score)) or self.score.is_safer_than(other.score):
            return objection
        return _DEARER if is_dearer(self.price, other.price) else ""

    def harm(self, other: "Rating", for_safety: bool) -> str:
        """Empty if it is no worse."""
        harm = self.score.harm(other.score, for_safety)
        if harm or for_safety or self.score.is_safer_than(other.score):
            return harm
        return "it is estimated to be slower" if is_dearer(self.price, other.price) else ""


class State:
    """A model, and the edits that led to it from the last state that was kept.

    `floor` rates the model that the search began with: no target may end up worse than that.
    """

    def __init__(
        self,
        model: Model,
        analyses: Sequence[Analysis],
        machines: Sequence[Machine],
        edits: Sequence[Edit] = (),
        floor: Sequence[Rating] = (),
    ) -> None:
        self.model, self.analyses, self.edits = model, tuple(analyses), tuple(edits)
        releases = [each.target.release for each in analyses]
        self.graph = SourceGraph(model.proto, analyses[0].optimizer or releases[0], releases)
        self.graph.facts = model.facts  # The simulator has inferred them already.
        self.ratings = [Rating(self.graph, *pair) for pair in zip(analyses, machines, strict=True)]
        self._floor = floor or self.ratings

    @classmethod
    def of(cls, model: Model, analyses: Sequence[Analysis], edits: Sequence[Edit] = ()) -> "State":
        return cls(model, analyses, [Machine.of(each.target) for each in analyses], edits)

    def edited(self, edits: Sequence[Edit]) -> "State":
        """The model that the last of these edits made, simulated on every target."""
        model = self.model.with_proto(edits[-1].proto)
        analyses = [simulate(model, each.target) for each in self.analyses]
        return State(model, analyses, [each.machine for each in self.ratings], edits, self._floor)

    def on_target(self, index: int) -> "State":
        return State(self.model, [self.analyses[index]], [self.ratings[index].machine], self.edits)

    @property
    def analysis(self) -> Analysis:
        """On the first target."""
        return self.analyses[0]

    @cached_property
    def charges(self) -> set[Charge]:
        return {charge for each in self.ratings for charge in each.charges}

    def objection(self, other: "State") -> str:
        """Empty if it is better on some target, and the others can bear it.

        A target may give back part of what it has gained, where the others gain more by that.
        """
        objections = [mine.objection(theirs) for mine, theirs in self.paired(other)]
        if all(objections):
            return next((each for each in objections if each != NO_GAIN), NO_GAIN)
        if not any(objections):
            return ""
        new, old = ([each.score for each in state.ratings] for state in (self, other))
        if not (harms := dict(self.harms(other))):
            return "" if ranks_better(new, old) else NO_GAIN
        if is_worth_a_loss(new, old) and not self.breaks(other):
            is_safer = self._is_safer_than(other)
            harms = {i: harm for i, harm in harms.items() if self.ratings[i].harm(self._floor[i], is_safer)}
        return ", and ".join(harms.values())

    def beats(self, other: "State") -> bool:
        return not self.objection(other)

    def rescues(self, other: "State") -> bool:
        """Whether it makes a target work, and harms only those that fail either way."""
        if self.breaks(other) or any(not other.ratings[i].score.errors for i, _ in self.harms(other)):
            return False
        return any(theirs.score.errors and not mine.score.errors for mine, theirs in self.paired(other))

    def harms(self, other: "State") -> Iterator[tuple[int, str]]:
        """Each target on which it is worse, by its index, and how."""
        for index, (mine, theirs) in enumerate(self.paired(other)):
            if harm := mine.harm(theirs, self._is_safer_than(other)):
                yield index, f"on {mine.analysis.target.spec} {harm}"

    def breaks(self, other: "State") -> list[Analysis]:
        """The analyses of the targets on which ONNX Runtime optimises the other model, and not this one."""
        return [a.analysis for a, b in self.paired(other) if a.score.optimized < b.score.optimized]

    def gains_on(self, other: "State") -> bool:
        return any(mine.score.gains_on(theirs.score) for mine, theirs in self.paired(other))

    def paired(self, other: "State") -> list[tuple[Rating, Rating]]:
        return list(zip(self.ratings, other.ratings, strict=True))

    def _is_safer_than(self, other: "State") -> bool:
        return any(mine.score.is_safer_than(theirs.score) for mine, theirs in self.paired(other))
