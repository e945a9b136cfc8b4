"""Makes a graph that was rewritten wrongly as small as it can be while it shows the same fault."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from onnx_partition.model.editing import prune
from tools.lab.compute import run_model
from tools.lab.differential.graphs import Sample, runtime_of
from tools.lab.differential.judging import Verdict, judge


def shrink(sample: Sample, verdict: Verdict, target: str) -> tuple[Sample, Verdict]:
    assert verdict.fault
    kind = verdict.fault.kind
    sample = replace(sample, feed_sets=[sample.feed_sets[verdict.fault.feed_set]])
    while not (sample.reference or sample.sound):
        for smaller in _smaller(sample, target):
            if (found := judge(smaller, target)).fault and found.fault.kind == kind:
                sample, verdict = smaller, found
                break
        else:
            break
    return sample, verdict


def _smaller(sample: Sample, target: str) -> Iterator[Sample]:
    """With one output of several, without an output's last node, or without an input's first."""
    graph, values = sample.model.graph, _every_value(sample, target)
    outputs = [value.name for value in graph.output]
    for name in outputs if len(outputs) > 1 else ():
        yield _cut(sample, values, {name: sample.tolerances[name]})
    for node in graph.node:
        name, source = node.output[0], "".join(node.input[:1])
        if name in outputs and source in values and source not in outputs:
            kept = {source if each == name else each: sample.tolerances[each] for each in outputs}
            yield _cut(sample, values, kept)
        elif name in values and name not in outputs and len(node.output) == 1:
            yield _cut(sample, values, sample.tolerances, fed=name)


def _every_value(sample: Sample, target: str) -> dict[str, np.ndarray]:
    model = deepcopy(sample.model)
    del model.graph.output[:]
    model.graph.output.extend(
        ValueInfoProto(name=name) for node in model.graph.node for name in node.output if name
    )
    (result,) = run_model(model, runtime_of(target), sample.feed_sets, optimization="disable")
    return {name: value for name, value in result.outputs.items() if isinstance(value, np.ndarray)}


def _cut(sample: Sample, values: dict[str, np.ndarray], outputs: dict[str, float], fed: str = "") -> Sample:
    model, feeds = deepcopy(sample.model), dict(sample.feed_sets[0])
    graph = model.graph
    declared = {value.name: value for value in sample.model.graph.output}
    del graph.output[:]
    graph.output.extend(declared.get(name) or _declared(name, values[name], True) for name in outputs)
    if fed:
        graph.node.remove(next(node for node in graph.node if fed in node.output))
        graph.input.append(_declared(fed, values[fed], _has_free_sizes(model)))
        feeds[fed] = values[fed]
    read = prune(graph)
    for value in [value for value in graph.input if value.name not in read]:
        graph.input.remove(value)
        del feeds[value.name]
    return replace(sample, model=model, feed_sets=[feeds], tolerances=outputs)


def _has_free_sizes(model: ModelProto) -> bool:
    return any(
        not dim.HasField("dim_value")
        for value in model.graph.input
        for dim in value.type.tensor_type.shape.dim
    )


def _declared(name: str, array: np.ndarray, free: bool) -> ValueInfoProto:
    shape = [None] * array.ndim if free else array.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
