"""How OpenVINO cuts a graph into the clusters that it compiles.

If no node is refused, the graph is one cluster. Otherwise:

1. TopK and NonZero are refused too.
2. The running order is cut at every refused node, and each run is split into its connected parts.
3. A part of one node joins the first later part that it touches. If there is none it is dropped, unless it
   is the last. Release 1.22 drops every part of fewer than three nodes.
4. A part is dropped whole if a Conv or an Identity in it makes a tensor that leaves it and that a node
   reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from onnx_partition.model.order import components
from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.cluster_rules import ClusterRules
from onnx_partition.providers.provider import Provider, Refusal
from onnx_partition.simulator.partitioners.fused_graph import FusedGraph
from onnx_partition.simulator.state import Cluster, Placement

_CURE_THE_OTHERS = "cure the model's other fallbacks"


def propose_clusters(placement: Placement, provider: Provider, graph: Graph) -> list[Cluster]:
    """The clusters that the provider asks for. They may hold nodes that another has already taken."""
    rules = provider.behaviour.clusters
    if not graph.nodes or (
        graph.parent and (graph.name in rules.skipped_graphs or _is_compiled(placement, graph))
    ):
        return []
    cutter = _Cutter(placement, provider, graph, rules)
    refused = {node for cluster in placement.clusters_in(graph) for node in cluster.nodes}
    for node in graph.nodes:
        if node not in refused and (refusal := provider.refusal(node)):
            placement.refuse(provider, node, refusal)
            refused.add(node)
    return list(cutter.parts(refused) if refused else cutter.whole())


def _is_compiled(placement: Placement, graph: Graph) -> bool:
    holder = placement.providers.get(graph.parent) if graph.parent else None
    return holder is not None and holder.claims_subgraphs


@dataclass(frozen=True)
class _Cutter:
    placement: Placement
    provider: Provider
    graph: Graph
    rules: ClusterRules

    def whole(self) -> Iterator[Cluster]:
        """With no node refused: the graph as one cluster, unless it is left alone."""
        graph, first = self.graph, self.graph.nodes[0]
        drop = partial(self._drop, graph.nodes)
        if not graph.inputs and graph.parent:
            drop("a branch is taken only along with its If", "cure what keeps the If on the CPU")
        elif not graph.inputs:
            drop("the model has no input", "store its result in place of the model")
        elif self.rules.needs_input_ranks and any(graph.type(name).shape is None for name in graph.inputs):
            drop("an input of its graph has no known rank", "state the input's shape, or give --shape")
        elif len(graph.nodes) <= self.rules.small_graph and first.op_type in self.rules.not_alone:
            drop(
                f"a graph this small that starts with {first.op_type} is left alone",
                "nothing to do: it is too small to matter",
            )
        else:
            yield Cluster(self.provider, list(graph.nodes), whole=True, age=self._age())

    def parts(self, refused: set[Node]) -> Iterator[Cluster]:
        """The connected runs between refused nodes. A lone node joins a later cluster, or is dropped."""
        graph, rules, title = self.graph, self.rules, self.provider.title
        whole_only = [n for n in graph.nodes if n.op_type in rules.only_in_whole_graph and n not in refused]
        self._drop(whole_only, f"{title} takes this operator only if it takes the whole graph")
        order = FusedGraph(graph, self.placement.clusters_in(graph)).running_order()
        components = [
            part for run in _runs(order, refused.union(whole_only)) for part in _components(graph, run)
        ]
        place = {node: index for index, component in enumerate(components) for node in component}
        joined: set[Node] = set()
        position, age = {node: index for index, node in enumerate(order)}, self._age()
        for index, component in enumerate(components):
            if len(component) < rules.fewest_nodes:
                self._drop(
                    component, f"the fallbacks around it leave a cluster of under {rules.fewest_nodes} nodes"
                )
            elif len(component) == 1 and index < len(components) - 1:
                lone = component[0]
                neighbours = (place.get(n, -1) for n in graph.predecessors(lone) + graph.successors(lone))
                if later := min((other for other in neighbours if other > index), default=None):
                    components[later].append(lone)
                    place[lone] = later
                    joined.add(lone)
                else:
                    self._drop(component, "the fallbacks around it would leave it a cluster of one node")
                    self.placement.blame(self.provider, [("lone-node", lone, "")])
            elif last := _forbidden_exit(graph, component, rules.never_last):
                self._drop(
                    component,
                    f"its cluster ends in {last.op_type}, so {title} drops it whole",
                    f"cure the fallback that comes after the {last.op_type}, or run `partition split`",
                )
            elif not any(node.inputs or node.implicit_inputs for node in component):
                self._drop(component, "its cluster has no input")
            else:
                nodes = sorted(component, key=position.__getitem__)
                yield Cluster(self.provider, nodes, joined=tuple(n for n in nodes if n in joined), age=age)

    def _age(self) -> int:
        return max(node.index for node in self.graph.nodes)

    def _drop(self, nodes: list[Node], reason: str, cure: str = _CURE_THE_OTHERS) -> None:
        refusal = Refusal("cluster-dropped", reason, cure)
        for node in nodes:
            self.placement.refuse(self.provider, node, refusal)


def _runs(order: list[Node], refused: set[Node]) -> list[list[Node]]:
    """Cuts the running order at every refused node, even one on an unrelated branch."""
    return [list(run) for is_refused, run in groupby(order, refused.__contains__) if not is_refused]


def _components(graph: Graph, run: list[Node]) -> Iterator[list[Node]]:
    members = set(run)

    def neighbours(node: Node) -> list[Node]:
        return [other for other in graph.predecessors(node) + graph.successors(node) if other in members]

    return components(run, neighbours)


def _forbidden_exit(graph: Graph, cluster: list[Node], never_last: frozenset[str]) -> Node | None:
    members = set(cluster)
    for node in cluster:
        readers = graph.successors(node) if node.op_type in never_last else []
        if readers and (not members.issuperset(readers) or node.outputs[0] in graph.outputs):
            return node
    return None
