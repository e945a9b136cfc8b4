"""What the layout steps remember of a model from one pass to the next."""

from dataclasses import dataclass, field

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.model.types import Dim
from onnx_partition.simulator.passes.layout.perms import Perm

Shape = tuple[Dim, ...]


@dataclass(eq=False)
class Layout:
    """The graph keeps the user's shapes and attributes, for rules and reports. Their new order is here."""

    shapes: dict[tuple[Graph, str], Shape | None] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    """For each tensor made up, the tensor of the model that it holds in another order."""
    axis_orders: dict[Node, Perm] = field(default_factory=dict)
    """For a node that a Transpose has passed, the new position of each axis that its attributes name."""
    converted: set[Node] = field(default_factory=set)
    """The nodes that run channels-last."""
    added: set[Node] = field(default_factory=set)
