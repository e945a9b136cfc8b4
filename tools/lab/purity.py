"""Holds a split against the real providers: does each device stage load, and is it pure?"""

import json
import re
from pathlib import Path

import onnx

from onnx_partition.analysis.analysis import CPU
from onnx_partition.model.walk import all_graphs, all_nodes
from onnx_partition.observe.observation import Observation
from onnx_partition.pipeline.providers import find_provider
from tools.lab.oracle import observe

_HEAVY = re.compile("Conv|MatMul|Gemm|Attention|LSTM|GRU|RNN")


def stage_faults(folder: Path) -> list[str]:
    """A line for each stage that fails the checker, fails to load, or is impure."""
    faults = []
    for path, key in _stages(folder):
        try:
            onnx.checker.check_model(path)
        except onnx.checker.ValidationError as error:
            faults.append(f"{path.name}: onnx.checker: {error}")
        if key != "cpu" and (fault := _impurity(path, key)):
            faults.append(f"{path.name}: {fault}")
    return faults


def heavy_nodes_lost(model: Path, folder: Path, target: str) -> list[str]:
    """Heavy nodes that the provider runs in the whole model, and the split leaves to the CPU."""
    whole = observe(model, target)
    taken = {
        name
        for node in whole.nodes
        if node["provider"] not in (CPU, None) and _HEAVY.search(node["op_type"])
        for name in node["outputs"]
    }
    on_cpu: set[str] = set()
    for path, key in _stages(folder):
        if key == "cpu":
            graph = onnx.load(path, load_external_data=False).graph
            on_cpu.update(name for node in all_nodes(graph) for name in node.output)
        else:
            on_cpu.update(name for node in observe(path, key).cpu_nodes for name in node["outputs"])
    return sorted(taken & on_cpu - {""})


def _stages(folder: Path) -> list[tuple[Path, str]]:
    stages = json.loads((folder / "pipeline.json").read_text())["stages"]
    return [(folder / stage["file"], find_provider(stage["provider"]).key) for stage in stages]


def _impurity(path: Path, target: str) -> str:
    seen = observe(path, target)
    if seen.error:
        return f"fails to load: {seen.error[-300:]}"
    if target == "openvino":
        operators = sorted({node["op_type"] for node in seen.cpu_nodes})
        return f"{seen.groups} clusters, CPU nodes {operators}" if operators or seen.groups != 1 else ""
    graph = onnx.load(path, load_external_data=False).graph
    nested = [node for inner in list(all_graphs(graph))[1:] for node in inner.node]
    named = {name for node in graph.node for name in (*node.input, *node.output)}
    named -= {name for node in nested for name in node.output}

    def is_main(tensor: str) -> bool:
        """The observation does not tell graphs apart, so a made-up name counts only where none is nested."""
        return not nested or tensor in named

    if copies := [copy["tensor"] for copy in seen.copies if is_main(copy["tensor"])]:
        return f"copy nodes for {copies}"
    strays = [node["op_type"] for node in _not_shape_arithmetic(seen) if any(map(is_main, node["outputs"]))]
    return f"CPU nodes {strays}" if set(strays) - {"Loop", "Scan", "If"} else ""


def _not_shape_arithmetic(seen: Observation) -> list[dict]:
    """The CPU nodes that are heavy, or that no Shape of this stage leads to through the CPU alone."""
    from_shapes = {
        name for node in seen.nodes if node["op_type"] in ("Shape", "Size") for name in node["outputs"]
    }
    strays = []
    for node in seen.cpu_nodes:
        if from_shapes.intersection(node["inputs"] + node["outputs"]) and not _HEAVY.search(node["op_type"]):
            from_shapes.update(node["outputs"])
        else:
            strays.append(node)
    return strays
