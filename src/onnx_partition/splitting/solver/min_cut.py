"""Minimises compute plus copies by minimum cuts: exactly for two providers, by expansion moves for more.

A tensor's copies are a sum over device memories, each of the form "made inside and read outside, or the
reverse". That is a hyperedge, and stays one when every task chooses between its provider and one other.
"""

from onnx_partition.cost.flow import SINK, SOURCE, Network
from onnx_partition.cost.machine import HOST
from onnx_partition.splitting.solver.problem import Placement, Problem

_ROUNDS = 3


def cheapest(problem: Problem, start: Placement, penalty: int = 0) -> list[int]:
    """The best placement found from `start`. `penalty` on each border stands for its stage."""
    if len(problem.providers) <= 2:
        return expand(problem, problem.nearest([HOST] * len(start)), problem.providers[-1], penalty)
    placement = list(start)
    for _ in range(_ROUNDS if len(start) < 5000 else 1):
        before = placement
        for provider in (*problem.providers[1:], HOST):
            placement = expand(problem, placement, provider, penalty)
        if placement == before:
            break
    return placement


def expand(problem: Problem, placement: Placement, provider: int, penalty: int = 0) -> list[int]:
    """The best placement in which each task stays or moves to `provider`. The source's side moves."""
    network = Network()
    vertices = [
        SINK if now == provider or task.options[provider] is None else network.add_vertex()
        for task, now in zip(problem.tasks, placement, strict=True)
    ]
    if network.size == 2:
        return list(placement)
    memories = problem.providers[1:]
    # For each device memory and tensor: the vertex whose side says whether each end is in that memory.
    made: list[dict[int, int]] = [{} for _ in problem.providers]
    read: list[dict[int, set[int]]] = [{} for _ in problem.providers]
    for index, (task, vertex) in enumerate(zip(problem.tasks, vertices, strict=True)):
        stay = problem.option(index, placement[index])
        move = stay if vertex == SINK else problem.option(index, provider)
        if move.cost < stay.cost:
            network.add_edge(SOURCE, vertex, stay.cost - move.cost)
        else:
            network.add_edge(vertex, SINK, move.cost - stay.cost)
        for memory in memories:
            inside, outside = _sides(memory, provider)
            option = move if memory == provider else stay
            follows = inside if vertex == SINK else vertex
            for tensor, home in zip(task.outputs, option.writes, strict=True):
                made[memory][tensor] = follows if home == memory else outside
            for tensor, wanted in option.reads:
                read[memory].setdefault(tensor, set()).add(follows if wanted == memory else outside)
    for memory in memories:
        outside = _sides(memory, provider)[1]
        for tensor in problem.outputs:
            read[memory].setdefault(tensor, set()).add(outside)
        for tensor, readers in read[memory].items():
            prices = problem.tensors[tensor]
            extra = penalty if tensor in made[memory] and tensor not in problem.outputs else 0
            up, down = prices.upload[memory] + extra, prices.download[memory] + extra
            leaving, entering = (down, up) if memory == provider else (up, down)
            network.add_hyperedge(made[memory].get(tensor, outside), readers, leaving, entering)
    if penalty:
        _add_host_borders(network, problem, placement, vertices, provider, penalty)
    side = network.source_side()
    return [provider if side[vertex] else now for vertex, now in zip(vertices, placement, strict=True)]


def _sides(memory: int, provider: int) -> tuple[int, int]:
    """The terminals that stand for inside and outside a memory: moving enters one and leaves the others."""
    return (SOURCE, SINK) if memory == provider else (SINK, SOURCE)


def _add_host_borders(
    network: Network, problem: Problem, placement: Placement, vertices: list[int], provider: int, penalty: int
) -> None:
    """Two providers that work in host memory copy nothing, but a border between them is still a stage."""
    if provider == HOST or any(tensor.upload[provider] for tensor in problem.tensors):
        return
    ends = [SOURCE if now == provider else vertex for now, vertex in zip(placement, vertices, strict=True)]
    for producer, readers in zip(problem.producers, problem.readers, strict=True):
        if producer and readers:
            network.add_hyperedge(ends[producer[0]], {ends[reader] for reader in readers}, penalty, penalty)
