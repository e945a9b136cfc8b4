"""Everything that the planner asks the simulator about the whole model, asked once."""

import copy
from dataclasses import dataclass, replace
from functools import partial

from onnx import ModelProto, NodeProto

from onnx_partition.analysis.analysis import CPU, Analysis
from onnx_partition.analysis.simulate import simulate
from onnx_partition.model.dims import fix_dims
from onnx_partition.model.editing import Names, set_nodes
from onnx_partition.model.functions import expand_node, local_functions
from onnx_partition.model.io.files import Model
from onnx_partition.model.repair import repair
from onnx_partition.model.walk import opsets, plain_domain
from onnx_partition.providers.target import Target
from onnx_partition.simulator.optimizer.names import name_nodes
from onnx_partition.splitting.stages.abilities import Abilities
from onnx_partition.splitting.stages.steps import Pieces, pieces_of


@dataclass(frozen=True)
class Survey:
    model: Model
    """Repaired, with every node named and its dimensions fixed."""
    target: Target
    """For that model and its stages, so with no dimension left to fix."""
    analysis: Analysis
    """With all the providers in their order."""
    pieces: Pieces
    alone: tuple[Abilities, ...]
    """With each provider but the CPU first in turn; with the CPU alone if there is no other."""
    repairs: tuple[str, ...]

    @classmethod
    def of(cls, model: Model, target: Target) -> "Survey":
        proto = copy.deepcopy(model.proto)
        repairs = _named_and_repaired(proto)
        survey = cls._simulated(model.with_proto(proto), target, repairs)
        if survey._has_divided_function():
            _inline_functions(proto)
            name_nodes(proto.graph)
            survey = cls._simulated(model.with_proto(proto), target, repairs)
        return survey

    @classmethod
    def _simulated(cls, model: Model, target: Target, repairs: tuple[str, ...]) -> "Survey":
        nodes = list(enumerate(model.proto.graph.node))
        analysis = simulate(model, target)
        pieces = pieces_of(nodes, analysis)
        alone = []
        for provider in [provider for provider in target.providers if not provider.is_cpu] or [target.cpu]:
            if target.only(provider).providers == target.providers:
                alone.append(Abilities(analysis, pieces))
            else:
                own = simulate(model, target.only(provider))
                alone.append(Abilities(own, pieces_of(nodes, own)))
        fixed = model.with_proto(fix_dims(model.proto, target.dims, target.shapes))
        return cls(fixed, replace(target, dims={}, shapes={}), analysis, pieces, tuple(alone), repairs)

    def _has_divided_function(self) -> bool:
        """Whether a border runs through a call of a local function, which must then be opened to be cut."""
        functions = local_functions(self.model.proto)
        for alone in self.alone if functions else ():
            analysis = alone.analysis
            copied = {end for copy in analysis.crossings for end in (copy.producer, *copy.readers)}
            failing = {hazard.tensor for hazard in analysis.errors}
            for index, node in enumerate(self.model.proto.graph.node):
                parts = alone.pieces.get(index, [])
                if (node.domain, node.op_type, node.overload) not in functions or len(parts) < 2:
                    continue
                placed = [analysis.nodes[position] for position in parts]
                mixed = len({part.provider == CPU for part in placed}) > 1
                if mixed or copied.intersection(parts) or any(failing & {*part.outputs} for part in placed):
                    return True
        return False


def _named_and_repaired(proto: ModelProto) -> tuple[str, ...]:
    """Repairs the model, and gives its nodes the names that `analyze` shows. Returns what was changed."""
    renamed = name_nodes(proto.graph)
    notes = [f"renamed {len(renamed)} nodes whose names were taken"] if renamed else []
    return (*notes, *repair(proto))


def _inline_functions(proto: ModelProto) -> None:
    functions, versions = local_functions(proto), opsets(proto)
    names = Names.of(proto.graph)

    def fresh_in(call: str, name: str) -> str:
        return names.fresh(f"{call}/{name}")

    nodes: list[NodeProto] = []
    pending = [copy.deepcopy(node) for node in reversed(proto.graph.node)]
    while pending:
        node = pending.pop()
        function = functions.get((node.domain, node.op_type, node.overload))
        if function is None:
            nodes.append(node)
            continue
        for entry in function.opset_import:
            if plain_domain(entry.domain) not in versions:
                versions[plain_domain(entry.domain)] = entry.version
                proto.opset_import.append(entry)
        body = expand_node(node, versions, [], functions, partial(fresh_in, node.name))
        pending += reversed(body or [])
    set_nodes(proto.graph, nodes)
