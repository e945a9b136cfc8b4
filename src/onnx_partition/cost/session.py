"""Prices one run of a whole model in one session. The planner and the rewriter both judge by it."""

from dataclasses import dataclass

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.cost.machine import HOST, Machine
from onnx_partition.cost.work import running_nodes, work_of


@dataclass(frozen=True, slots=True)
class SessionCost:
    """Nanoseconds."""

    total: int
    """With ONNX Runtime's own placement, copies included."""
    on_devices: int
    """The part of `total` that the providers other than the CPU spend on their nodes."""
    cpu_only: int
    floor: int
    """With each node where it is fastest, and no copy."""

    @classmethod
    def of(cls, analysis: Analysis, machine: Machine) -> "SessionCost":
        numbers = {provider.name: index for index, provider in enumerate(machine.providers)}
        total = on_devices = cpu_only = floor = 0
        for _, node in running_nodes(analysis):
            work, place = (work_of(node, analysis),), numbers.get(node.provider, HOST)
            costs = [machine.work_cost(work, index) for index in numbers.values()]
            total += costs[place]
            on_devices += 0 if place == HOST else costs[place]
            cpu_only += costs[HOST]
            floor += min(costs)
        # A compiled cluster is a call of its own, like a stage.
        compiling = {provider.name for provider in machine.providers if provider.claims_subgraphs}
        calls = max(1, sum(group.provider in compiling for group in analysis.groups))
        total += machine.copies_cost(analysis.copies, analysis.branches) + calls * max(machine.stage_costs)
        return cls(total, on_devices, cpu_only + machine.stage_costs[HOST], floor + min(machine.stage_costs))
