"""The models of the sweep of results: operators, fused patterns and random graphs."""

import random
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import helper

from onnx_partition.model.types import ValueType
from tools.lab.cases.drawn import attention, elementwise, layers, movement, patterns, quantized, rare, windows
from tools.lab.cases.random_graphs import random_model
from tools.lab.cases.trial import DRAWERS, Draw, Run, Trial

# Importing these fills DRAWERS.
_FAMILIES = (attention, elementwise, layers, movement, patterns, quantized, rare, windows)
_RANDOM = "random-graph"
# A function of one number has little to vary.
_TURNS = {elementwise.function: 1, elementwise.bits: 1, movement.reshape: 1}
_USUAL_TURNS, _RANDOM_TURNS = 3, 20


def trials(seed: int, count: int, only: Sequence[str] = ()) -> Iterator[Trial]:
    """`only` holds operators and patterns, which then share the count."""
    turns = {name: _TURNS.get(drawer, _USUAL_TURNS) for name, drawer in DRAWERS.items()}
    turns[_RANDOM] = _RANDOM_TURNS
    subjects = [(name, turn) for name in sorted(only or turns) for turn in range(turns[name])]
    random.Random(seed).shuffle(subjects)
    for index in range(count):
        laps, place = divmod(index, len(subjects))
        name, turn = subjects[place]
        yield trial(f"{name}-{seed}-{laps * turns[name] + turn}")


def trial(name: str) -> Trial:
    """The trial of this name, such as `Conv-7-0`: its subject, a seed and a number."""
    subject, generator = name.rsplit("-", 2)[0], random.Random(name)
    if subject == _RANDOM:
        return _random_graph(name, generator)
    draw = Draw(generator)
    DRAWERS[subject](draw, subject)
    return draw.finish(name, subject)


def _random_graph(name: str, generator: random.Random) -> Trial:
    model, numbers = random_model(generator), np.random.default_rng(generator.getrandbits(32))
    runs = []
    for sizes in ({"batch": 2, "length": 3}, {"batch": 1, "length": 4}):
        feeds = {}
        for value in model.graph.input:
            shape = [sizes.get(str(size), size) for size in ValueType.from_proto(value.type).shape or ()]
            dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            feeds[value.name] = numbers.standard_normal(shape).astype(dtype)
        runs.append(Run(feeds))
    return Trial(name, _RANDOM, model, runs)
