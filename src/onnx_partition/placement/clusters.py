"""How OpenVINO cuts a graph into the clusters that it compiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.placement.fused_graph import FusedGraph
from onnx_partition.placement.state import Cluster, Placement
from onnx_partition.providers.cluster_rules import ClusterRules
from onnx_partition.providers.provider import Provider, Refusal

_CURE_THE_OTHERS = "cure the model's other fallbacks"


def propose_clusters(placement: Placement, provider: Provider, graph: Graph) -> list[Cluster]:
    """What the provider asks for. It does not look at who holds a node, and may ask for one that is taken."""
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
        graph, rules, title = self.graph, self.rules, self.provider.title
        shunned = [n for n in graph.nodes if n.op_type in rules.only_in_whole_graph and n not in refused]
        self._drop(shunned, f"{title} takes this operator only if it takes the whole graph")
        order = FusedGraph(graph, self.placement.clusters_in(graph)).running_order()
        groups = [part for run in _runs(order, refused.union(shunned)) for part in _components(graph, run)]
        place = {node: index for index, group in enumerate(groups) for node in group}
        joined: set[Node] = set()
        position, age = {node: index for index, node in enumerate(order)}, self._age()
        for index, group in enumerate(groups):
            if len(group) < rules.fewest_nodes:
                self._drop(
                    group, f"the fallbacks around it leave a cluster of under {rules.fewest_nodes} nodes"
                )
            elif len(group) == 1 and index < len(groups) - 1:
                lone = group[0]
                neighbours = (place.get(n, -1) for n in graph.predecessors(lone) + graph.successors(lone))
                if later := min((other for other in neighbours if other > index), default=None):
                    groups[later].append(lone)
                    place[lone] = later
                    joined.add(lone)
                else:
                    self._drop(group, "the fallbacks around it would leave it a cluster of one node")
                    self.placement.blame(self.provider, [("lone-node", lone, "")])
            elif last := _forbidden_exit(graph, group, rules.never_last):
                self._drop(
                    group,
                    f"its cluster ends in {last.op_type}, so {title} drops it whole",
                    f"cure the fallback that comes after the {last.op_type}, or run `partition split`",
                )
            elif not any(node.inputs or node.implicit_inputs for node in group):
                self._drop(group, "its cluster has no input")
            else:
                nodes = sorted(group, key=position.__getitem__)
                yield Cluster(self.provider, nodes, joined=tuple(n for n in nodes if n in joined), age=age)

    def _age(self) -> int:
        return max(node.index for node in self.graph.nodes)

    def _drop(self, nodes: list[Node], reason: str, cure: str = _CURE_THE_OTHERS) -> None:
        refusal = Refusal("cluster-dropped", reason, cure)
        for node in nodes:
            self.placement.refuse(self.provider, node, refusal)


def _runs(order: list[Node], refused: set[Node]) -> Iterator[list[Node]]:
    """The running order is cut at every refused node, even one on an unrelated branch."""
    run: list[Node] = []
    for node in order:
        if node not in refused:
            run.append(node)
        elif run:
            yield run
            run = []
    yield run


def _components(graph: Graph, run: list[Node]) -> Iterator[list[Node]]:
    left = set(run)
    for start in run:
        component, waiting = [], [start]
        while waiting:
            if (node := waiting.pop()) in left:
                left.remove(node)
                component.append(node)
                waiting += graph.predecessors(node) + graph.successors(node)
        if component:
            yield component


def _forbidden_exit(graph: Graph, cluster: list[Node], never_last: frozenset[str]) -> Node | None:
    members = set(cluster)
    for node in cluster:
        readers = graph.successors(node) if node.op_type in never_last else []
        if readers and (not members.issuperset(readers) or node.outputs[0] in graph.outputs):
            return node
    return None
