"""An exact s-t minimum cut for capacities of any size. The cut is unique, so both solvers give the same."""

from dataclasses import dataclass, field
from typing import ClassVar

SOURCE, SINK = 0, 1
# SciPy's solver works in 32 bits, and a residual is a capacity plus a flow.
_SOLVER_BITS, _TOTAL_BITS = 29, 61
_USUAL_ROUNDS = 20


@dataclass
class Network:
    size: int = 2
    tails: list[int] = field(default_factory=list)
    heads: list[int] = field(default_factory=list)
    capacities: list[int] = field(default_factory=list)
    python_budget: ClassVar[int] = 800_000
    """The edges that a process may still visit in plain Python: as slow as importing SciPy once."""

    def add_vertex(self) -> int:
        self.size += 1
        return self.size - 1

    def add_edge(self, tail: int, head: int, capacity: int) -> None:
        """Costs `capacity` if the tail ends on the source's side and the head on the sink's."""
        if capacity and tail not in (head, SINK) and head != SOURCE:
            self.tails.append(tail)
            self.heads.append(head)
            self.capacities.append(capacity)

    def add_hyperedge(self, producer: int, readers: set[int], leaving: int, entering: int) -> None:
        """Costs `leaving` if the producer is on the source's side and a reader is not, and the reverse."""
        if len(readers) == 1:
            (reader,) = readers
            self.add_edge(producer, reader, leaving)
            self.add_edge(reader, producer, entering)
            return
        if leaving and producer != SINK:
            hub = self.add_vertex()
            self.add_edge(producer, hub, leaving)
            for reader in readers:
                self.add_edge(hub, reader, leaving)
        if entering and producer != SOURCE:
            hub = self.add_vertex()
            self.add_edge(hub, producer, entering)
            for reader in readers:
                self.add_edge(reader, hub, entering)

    def source_side(self) -> list[bool]:
        """For each vertex, whether it is on the source's side of the minimum cut nearest the source."""
        return self._by_preflow() or self._by_scipy()

    def _by_preflow(self) -> list[bool] | None:
        """Push-relabel in plain Python, which spares `analyze` SciPy's import. None once over budget.

        It finds the cut nearest to where the flow goes, so the flow goes backwards, from the sink.
        """
        work = len(self.tails) + self.size
        if work * _USUAL_ROUNDS > Network.python_budget:
            return None
        residual: list[dict[int, int]] = [{} for _ in range(self.size)]
        excess = [0] * self.size
        for tail, head, capacity in zip(self.tails, self.heads, self.capacities, strict=True):
            if head == SINK:
                excess[tail] += capacity
            else:
                residual[head][tail] = residual[head].get(tail, 0) + capacity
                residual[tail].setdefault(head, 0)
        while Network.python_budget > 0:
            Network.python_budget -= work
            order, labels = [SOURCE], {SOURCE: 0}
            for vertex in order:  # Breadth first, over the vertices that can still reach the source.
                for other in residual[vertex]:
                    if other not in labels and residual[other][vertex]:
                        labels[other] = len(order)
                        order.append(other)
            if not any(excess[vertex] for vertex in order[1:]):
                return [vertex in labels for vertex in range(self.size)]
            for vertex in reversed(order[1:]):
                for other, capacity in residual[vertex].items() if excess[vertex] else ():
                    if labels.get(other, self.size) < labels[vertex]:
                        pushed = min(excess[vertex], capacity)
                        residual[vertex][other] -= pushed
                        residual[other][vertex] += pushed
                        excess[vertex] -= pushed
                        excess[other] += pushed
        return None

    def _by_scipy(self) -> list[bool]:
        import numpy as np
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import breadth_first_order, maximum_flow

        excess = max(0, sum(self.capacities).bit_length() - _TOTAL_BITS)  # Only absurd sizes lose bits.
        capacities = np.array([capacity >> excess for capacity in self.capacities], np.int64)
        ends = np.array(self.tails, np.int32), np.array(self.heads, np.int32)
        residual = csr_array((capacities, ends), shape=(self.size, self.size))
        # Capacity scaling: each round sends the high bits of what the last round left.
        remaining = int(min(capacities[ends[0] == SOURCE].sum(), capacities[ends[1] == SINK].sum()))
        while True:
            shift = max(0, remaining.bit_length() - _SOLVER_BITS)
            scaled = residual.copy()
            scaled.data = (np.minimum(scaled.data, remaining) >> shift).astype(np.int32)
            result = maximum_flow(scaled, SOURCE, SINK)
            residual = residual - result.flow.astype(np.int64) * (1 << shift)
            residual.eliminate_zeros()
            if not shift:
                break
            remaining = min(remaining - (int(result.flow_value) << shift), (scaled.nnz + 1) << shift)
        side = np.zeros(self.size, bool)
        side[breadth_first_order(residual, SOURCE, return_predecessors=False)] = True
        return list(side.tolist())
