"""Seeded random graphs: shape chains, float16, rare operators, shared weights, functions and control flow."""

import random
from collections.abc import Sequence

from onnx import GraphProto, ModelProto, OperatorSetIdProto, helper

from onnx_partition.model.editing import prune
from onnx_partition.model.walk import all_nodes
from onnx_partition.observe.cutting import prune_model
from tools.lab.cases.builder import BOOL, FLOAT, FLOAT16, INT64, Builder, Value
from tools.lab.cases.case import Case
from tools.lab.cases.moves import MOVES

_OPSETS = (11, 12, 13, 13, 14, 15, 16, 17, 17, 17, 18, 18, 19, 20, 20, 21, 21, 22, 23)
_SHAPES = (("batch", 4, 8, 8), ("batch", 4, 8, 8), ("batch", "length", 16), ("batch", 12), (2, "length", 8))
_DOMAIN = "local"
_DEEPEST = 2


def random_case(seed: int, index: int) -> Case:
    return Case(
        f"random-{seed}-{index}", "", random_model(random.Random(f"{seed}/{index}")).SerializeToString()
    )


def random_model(generator: random.Random) -> ModelProto:
    b = Builder(generator, generator.choice(_OPSETS))
    shape = generator.choice(_SHAPES)
    if b.chance(0.4):
        shape = tuple(size if isinstance(size, int) else 2 for size in shape)
    element = FLOAT16 if b.chance(0.2) else FLOAT
    inputs = [b.fresh("x", element, shape) for _ in range(generator.choice([1, 1, 2]))]
    b.values += inputs
    _grow(b, generator.randint(3, 10))
    graph = _graph(b, inputs, [])
    read = {name for node in all_nodes(graph) for name in node.input}
    made = b.values[len(inputs) :]
    graph.output.extend(v.declared() for v in made if (v.name not in read and v.rank) or b.chance(0.03))
    graph.initializer.extend(b.weights)
    imports = _imports(b) if b.functions else _imports(b)[:1]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10, functions=b.functions)
    prune_model(model)
    return model


def _grow(b: Builder, moves: int) -> None:
    """Mostly a chain, with branches from earlier values."""
    weights = MOVES | ({_branch: 3, _loop: 2, _scan: 1, _call: 3} if b.depth < _DEEPEST else {})
    while moves:
        floats = [value for value in b.values if value.element in (FLOAT, FLOAT16) and value.rank]
        value, before = floats[-1] if b.chance(0.75) else b.random.choice(floats), len(b.nodes)
        b.random.choices(list(weights), list(weights.values()))[0](b, value)
        moves -= len(b.nodes) > before


def _grow_like(inner: Builder, start: Value) -> Value:
    """Grows a body, and gives the last value made in it that is like the one it began with."""
    inner.values.append(start)
    inherited = len(inner.values)
    _grow(inner, inner.random.randint(1, 3))
    alike = [value for value in inner.values[inherited:] if value.is_like(start)]
    return alike[-1] if alike else inner.add("Tanh", start)


def _graph(b: Builder, inputs: Sequence[Value], outputs: Sequence[Value]) -> GraphProto:
    declared = ([value.declared() for value in side] for side in (inputs, outputs))
    graph = helper.make_graph(b.nodes, f"graph{next(b.serial)}", *declared)
    if outputs:
        prune(graph)
    return graph


def _branch(b: Builder, x: Value) -> None:
    if b.chance(0.5):
        measure = b.add("Gather", b.add("Shape", x, element=INT64, shape=(x.rank,)), b.constant(0), shape=())
    else:
        measure = b.add("ReduceMax", x, keepdims=0, shape=())
    condition = b.add("Greater", measure, b.constant(1, measure.element), element=BOOL)
    branches = {}
    for name in ("then_branch", "else_branch"):
        inner = b.nested()
        branches[name] = _graph(inner, [], [_grow_like(inner, x)])
    b.add("If", condition, element=x.element, shape=x.shape, **branches)


def _loop(b: Builder, x: Value) -> None:
    inputs = [b.fresh("turn", INT64, ()), b.fresh("again", BOOL, ()), b.fresh("state", x.element, x.shape)]
    inner = b.nested(*inputs)
    state = _grow_like(inner, inputs[2])
    body = _graph(inner, inputs, [inner.add("Identity", inputs[1]), state])
    b.add("Loop", b.constant(3), b.constant(True, BOOL), x, element=x.element, shape=x.shape, body=body)


def _scan(b: Builder, x: Value) -> None:
    if x.rank > 1:
        row = b.fresh("row", x.element, x.shape[1:])
        inner = b.nested()
        b.add("Scan", x, num_scan_inputs=1, body=_graph(inner, [row], [_grow_like(inner, row)]))


def _call(b: Builder, x: Value) -> None:
    argument = b.fresh("argument", x.element, x.shape)
    inner = b.function()
    body = _graph(inner, [argument], [result := _grow_like(inner, argument)])
    name = f"Block{next(b.serial)}"
    b.functions.append(
        helper.make_function(_DOMAIN, name, [argument.name], [result.name], body.node, _imports(b))
    )
    for _ in range(b.random.choice([1, 1, 2])):
        x = b.add(name, x, domain=_DOMAIN)


def _imports(b: Builder) -> list[OperatorSetIdProto]:
    return [helper.make_opsetid("", b.opset), helper.make_opsetid(_DOMAIN, 1)]
