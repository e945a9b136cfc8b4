"""Undoes what the optimiser's session did for the sake of its CPU provider, which a device never sees.

That session expands each function that the CPU has no kernel for, wraps float16 nodes in Casts, and then
cancels pairs of Casts, the model's own among them.
"""

import copy
import re
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from onnx import GraphProto, NodeProto, TensorProto, helper

from onnx_partition.model.editing import set_nodes
from onnx_partition.model.order import components
from onnx_partition.model.schemas import find_schema
from onnx_partition.model.typed_graph import constant_tensor
from onnx_partition.model.walk import all_nodes, attribute, defined_names, implicit_inputs, subgraphs

_PREFIX = "InsertedPrecisionFreeCast_"
_WIDENED = re.compile(f"{_PREFIX}(.*)", re.DOTALL)
_INLINED = "_inlfunc_"
_INLINED_OPERATOR = re.compile(r"_inlfunc_([A-Za-z0-9]+)_")
_TRANSPARENT = ("Identity", "Dropout")
_SEARCH_DEPTH = 8


class TraceRemover:
    """Cleans an optimised graph by holding it against its source.

    `bodies` collects, by node name, the expansion that ONNX Runtime gave each function put back.
    """

    def __init__(self, source: GraphProto, opsets: Mapping[str, int], cancelled_casts: bool) -> None:
        self._by_name = {node.name: node for node in all_nodes(source)}
        self._opsets, self._cancelled_casts = opsets, cancelled_casts
        self.bodies: dict[str, list[NodeProto]] = {}
        self.changed = False

    def clean(self, graph: GraphProto, source: GraphProto, outer: "_TensorMap | None" = None) -> None:
        nodes = list(graph.node)
        if self._cancelled_casts:
            nodes = _without_inserted_casts(nodes, source)
        scope = _TensorMap(graph, source, nodes, outer)
        nodes = self._with_functions_whole(nodes, scope)
        for node in nodes:
            original = self._by_name.get(node.name)
            if original and self._cancelled_casts and node.name not in self.bodies:
                scope.restore_casts(node, original)
            originals = dict(subgraphs(original)) if original else {}
            for name, nested in subgraphs(node) if node.name not in self.bodies else ():
                self.clean(nested, originals.get(name, GraphProto()), scope)
        nodes += scope.restored
        if self._cancelled_casts:
            _restate_casts(graph, nodes)
        if len(nodes) != len(graph.node) or any(a is not b for a, b in zip(nodes, graph.node, strict=True)):
            self.changed = True
            set_nodes(graph, nodes)

    def _with_functions_whole(self, nodes: list[NodeProto], scope: "_TensorMap") -> list[NodeProto]:
        kept = [node for node in nodes if not _is_inlined(node)]
        taken = {node.name for node in kept}
        for region in _regions([node for node in nodes if _is_inlined(node)]):
            whole = self._function_node(region, scope, taken)
            taken.add(whole.name)
            kept.append(whole)
            if whole is not region[0]:
                self.bodies[whole.name] = list(GraphProto(node=region).node)
        return kept

    def _function_node(self, region: list[NodeProto], scope: "_TensorMap", taken: set[str]) -> NodeProto:
        outputs = [name for name in _made(region) if not name.startswith(_INLINED)]
        read = dict.fromkeys(name for node in region for name in (*node.input, *implicit_inputs(node)))
        inputs = [name for name in read if name and not name.startswith(_INLINED) and name not in outputs]
        operators = [
            match[1] for name in (*region[-1].input, *read) if (match := _INLINED_OPERATOR.match(name))
        ]
        original = self._expanded_source(outputs[0], operators, scope, taken)
        if (
            original is None and len(region) == 1
        ):  # Its source was in a branch that the optimiser has inlined.
            region[0].name = f"{outputs[0]}/{region[0].op_type}"
            return region[0]
        if original is None:  # The optimiser made it, by fusing others.
            operator = operators[0] if operators else region[-1].op_type
            domain = "" if find_schema("", operator, self._opsets.get("", 1)) else "com.microsoft"
            return helper.make_node(operator, inputs, outputs, f"{outputs[0]}/{operator}", domain=domain)
        whole = copy.deepcopy(original)
        renamed = iter([name for name in outputs if name not in original.output])
        whole.output[:] = [
            name if name in outputs or not name else next(renamed, name) for name in original.output
        ]
        found = [
            name if name in inputs or not name else scope.recover(name, inputs) for name in original.input
        ]
        spare = iter([name for name in inputs if name not in found])
        whole.input[:] = [
            next(spare, None) or scope.recover(name) or whole.input[0] if known is None else known
            for name, known in zip(original.input, found, strict=True)
        ]
        return whole

    def _expanded_source(
        self, output: str, operators: list[str], scope: "_TensorMap", taken: set[str]
    ) -> NodeProto | None:
        """Finds the function's node. No-ops after it may have given it their output, so it looks upstream."""
        node = scope.source_nodes.get(output)
        for _ in range(_SEARCH_DEPTH):
            if node is None or node.name in taken:
                break
            schema = find_schema(node.domain, node.op_type, self._opsets.get(node.domain, 1))
            has_body = schema is None or schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
            if node.op_type in operators if operators else has_body:
                return node
            node = scope.source_nodes.get(node.input[0]) if node.input else None
        return None


class _TensorMap:
    """Maps the tensors of a source graph to those of its optimised one, and restores what is missing."""

    def __init__(
        self, graph: GraphProto, source: GraphProto, nodes: list[NodeProto], outer: "_TensorMap | None"
    ) -> None:
        self._graph, self._outer = graph, outer
        own = defined_names(graph).difference(_made(graph.node)).union(_made(nodes))
        self._defined: ChainMap[str, None] = ChainMap(
            dict.fromkeys(own), *(outer._defined.maps if outer else ())
        )
        self.source_nodes = {name: node for node in source.node for name in node.output}
        self._source_weights = {tensor.name: tensor for tensor in source.initializer}
        self._casts = {
            (node.input[0], attribute(node, "to")): node.output[0] for node in nodes if _is_cast(node)
        }
        stated = (*graph.value_info, *graph.output, *graph.input)
        self._elements: ChainMap[str, int] = ChainMap(
            {value.name: element for value in stated if (element := value.type.tensor_type.elem_type)},
            *(outer._elements.maps if outer else ()),
        )
        self.restored: list[NodeProto] = []

    def restore_casts(self, node: NodeProto, original: NodeProto) -> None:
        if node.op_type == original.op_type:
            for slot, (now, before) in enumerate(zip(node.input, original.input, strict=False)):
                tensor = self._through_casts(before, [now]) if now != before else None
                if tensor and tensor not in node.output:
                    node.input[slot] = tensor

    def recover(self, name: str, origins: list[str] | None = None) -> str | None:
        """The tensor that now stands for one of the source's; with `origins`, only one made from them."""
        if origins is not None:
            return self._through_casts(name, origins)
        if name in self._defined:
            return name
        producer = self.source_nodes.get(name)
        constant = constant_tensor(producer) if producer and producer.op_type == "Constant" else None
        if weight := constant or self._source_weights.get(name):
            self._graph.initializer.append(weight)
            self._graph.initializer[-1].name = name
            self._defined[name] = None
            return name
        return None

    def _through_casts(self, name: str, origins: list[str]) -> str | None:
        if self._outer and name not in self.source_nodes:
            return self._outer._through_casts(name, origins)
        chain = []
        while name not in origins:
            producer = self.source_nodes.get(name)
            if producer is None or not (_is_cast(producer) or producer.op_type in _TRANSPARENT):
                return None
            chain.append(producer)
            name = producer.input[0]
        for cast in filter(_is_cast, reversed(chain)):
            name = self._cast_of(name, cast)
        return name

    def _cast_of(self, name: str, cast: NodeProto) -> str:
        to = attribute(cast, "to")
        if self._elements.get(name) == to:
            return name
        if (name, to) not in self._casts:
            self._casts[name, to], self._elements[cast.output[0]] = cast.output[0], to
            if cast.output[0] not in self._defined:
                self._defined[cast.output[0]] = None
                self.restored.append(helper.make_node("Cast", [name], cast.output, cast.name, to=to))
        return str(self._casts[name, to])


def _without_inserted_casts(nodes: list[NodeProto], source: GraphProto) -> list[NodeProto]:
    made = set(_made(nodes))
    merged = {node.output[0]: node for node in source.node if _is_cast(node) and node.output[0] not in made}
    narrow: dict[str, str] = {}
    kept = []
    for node in nodes:
        if not (_is_cast(node) and _WIDENED.fullmatch(node.name)):
            kept.append(node)
        elif attribute(node, "to") == TensorProto.FLOAT16:
            narrow[node.input[0]] = node.output[0]
        elif (own := merged.get(node.output[0].removeprefix(_PREFIX))) and own.output != node.input:
            # The model's own Cast to float16 was merged into this one.
            kept.append(helper.make_node("Cast", node.input, own.output, own.name, to=TensorProto.FLOAT16))
        else:
            narrow[node.output[0]] = node.input[0]

    def narrowed(name: str) -> str:
        while found := _WIDENED.fullmatch(name):
            name = narrow.get(name, found[1])
        return name

    for node in kept:
        for slots in (node.input, node.output):
            if any(map(_WIDENED.fullmatch, slots)):
                slots[:] = map(narrowed, list(slots))
    return kept


def _restate_casts(graph: GraphProto, nodes: list[NodeProto]) -> None:
    """Merging two Casts leaves the first one's output declared with the second one's type."""
    elements = {node.output[0]: attribute(node, "to") for node in nodes if _is_cast(node)}
    for value in graph.value_info:
        if value.name in elements and value.type.HasField("tensor_type"):
            value.type.tensor_type.elem_type = elements[value.name]


def _regions(nodes: list[NodeProto]) -> Iterator[list[NodeProto]]:
    """The nodes of each expansion: those joined by its inner tensors. One with no result is dead."""
    touching = defaultdict(list)
    for index, node in enumerate(nodes):
        for name in _inner_tensors(node):
            touching[name].append(index)

    def neighbours(index: int) -> list[int]:
        return [other for name in _inner_tensors(nodes[index]) for other in touching.pop(name, ())]

    for members in components(range(len(nodes)), neighbours):
        region = [nodes[index] for index in sorted(members)]
        if any(not name.startswith(_INLINED) for name in _made(region)):
            yield region


def _inner_tensors(node: NodeProto) -> list[str]:
    return [name for name in (*node.input, *implicit_inputs(node), *node.output) if name.startswith(_INLINED)]


def _made(nodes: Iterable[NodeProto]) -> list[str]:
    return [name for node in nodes for name in node.output if name]


def _is_inlined(node: NodeProto) -> bool:
    return not node.name or node.name.startswith(_INLINED)


def _is_cast(node: NodeProto) -> bool:
    return node.op_type == "Cast" and not node.domain
