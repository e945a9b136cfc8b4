"""Every node test of ONNX's backend suite, at each version of its operator that can express it."""

import contextlib
import warnings
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.defs import OpSchema

from onnx_partition.model.walk import all_nodes, opsets, plain_domain
from onnx_partition.observe.inquiry import name_nodes
from tools.lab.cases.trial import Run, Trial

_OLDEST_OPSET = 7  # ONNX Runtime promises nothing below it.
_OPSETS_FOR_EXPANDED = (25, 21)  # The newest that 1.24 loads, and the newest that DirectML knows.
_NEWEST_IR = 10  # Every release loads it, and ONNX Runtime does not tie types or opsets to it.
_WEIGHTED = ("MatMul", "Gemm", "Conv", "ConvTranspose", "InstanceNormalization", "LayerNormalization")
_RANDOM = ("Bernoulli", "Dropout", "RandomUniformLike")
_FLOAT_LIST = OpSchema.AttrType.FLOATS


def backend_models() -> Iterator[tuple[str, str, ModelProto]]:
    """Each model with a name and its operator. Inputs that are usually weights are tried both ways."""
    tests = _node_tests()
    operators = {test.name: test.model.graph.node[0].op_type for test in tests}
    for test in tests:
        graph, name = test.model.graph, test.name.removeprefix("test_")
        values = dict(zip((value.name for value in graph.input), test.data_sets[0][0], strict=False))
        operator = operators.get(test.name.partition("_expanded")[0], graph.node[0].op_type)
        for opset, model in _at_each_version(test.model, values):
            yield f"{name}-{opset}", operator, model
            if fixed := _with_weights(model, values):
                yield f"{name}-{opset}-weights", operator, fixed


def backend_trials() -> Iterator[Trial]:
    """Each test of one node on plain tensors, with its own data, at the newest opset that DirectML knows."""
    for test in _node_tests():
        graph, data = test.model.graph, test.data_sets[0]
        tensors = [each for side in data for each in side]
        is_plain = all(isinstance(t, np.ndarray | np.generic) and t.dtype.isbuiltin == 1 for t in tensors)
        if len(graph.node) > 1 or not is_plain or graph.node[0].op_type in _RANDOM:
            continue
        values = {value.name: np.asarray(each) for value, each in zip(graph.input, data[0], strict=False)}
        known = [m for opset, m in _at_each_version(test.model, values) if opset <= _OPSETS_FOR_EXPANDED[-1]]
        if known and all(each.dtype.kind in "biuf" for each in tensors):
            model = _with_weights(known[-1], values) or known[-1]
            feeds = {value.name: values[value.name] for value in model.graph.input}
            yield Trial(test.name.removeprefix("test_"), graph.node[0].op_type, model, [Run(feeds)])


def _node_tests() -> list[Any]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(collect_testcases(None))


def _at_each_version(model: ModelProto, values: dict[str, Any]) -> Iterator[tuple[int, ModelProto]]:
    first = model.graph.node[0]
    domain = plain_domain(first.domain)
    own = opsets(model)[domain]
    if len(model.graph.node) > 1:
        older = {opset for opset in _OPSETS_FOR_EXPANDED if opset < own and not domain}
    else:
        older = {_schema(first, opset).since_version for opset in range(1, own) if _schema(first, opset)}
    oldest = 1 if domain else _OLDEST_OPSET
    for opset in sorted({max(opset, oldest) for opset in (own, *older)}):
        variant = deepcopy(model)
        variant.ir_version = _NEWEST_IR
        variant.graph.name = variant.producer_name = "case"
        del variant.opset_import[:]
        imports = {"": 17} | opsets(model) | {domain: opset}
        variant.opset_import.extend(helper.make_opsetid(*entry) for entry in imports.items())
        if len(variant.graph.node) == 1:
            _inputs_to_attributes(variant, own, opset, values)
        name_nodes(variant)
        if opset == own or _is_valid(variant):
            yield opset, variant


def _inputs_to_attributes(model: ModelProto, own: int, opset: int, values: dict[str, Any]) -> None:
    """Axes, pads, bounds and the like were attributes before they were inputs."""
    node = model.graph.node[0]
    newer, older = _schema(node, own), _schema(node, opset)
    while newer and older and older.max_input < len(node.input) <= len(newer.inputs):
        formal, tensor = newer.inputs[len(node.input) - 1].name.lower(), node.input[-1]
        if tensor:
            formal = "value" if formal == "constant_value" else formal
            if formal not in older.attributes or not np.size(values.get(tensor, ())):
                return
            kind = older.attributes[formal].type
            as_number = float if kind in (OpSchema.AttrType.FLOAT, _FLOAT_LIST) else int
            numbers = [as_number(item) for item in np.ravel(values[tensor])]
            is_list = kind in (OpSchema.AttrType.INTS, _FLOAT_LIST)
            node.attribute.append(helper.make_attribute(formal, numbers if is_list else numbers[0]))
            _drop_input(model, tensor)
        node.input.pop()


def _with_weights(model: ModelProto, values: dict[str, Any]) -> ModelProto | None:
    """The model with all inputs but the first as initializers, unless it is a plain binary operator."""
    if len(model.graph.node) > 1 or len(model.graph.input) < 2:
        return None
    node = model.graph.node[0]
    schema = _schema(node, opsets(model)[plain_domain(node.domain)])
    if schema is None or (schema.inputs[-1].name in ("B", "Y") and node.op_type not in _WEIGHTED):
        return None
    model = deepcopy(model)
    for name in [value.name for value in model.graph.input[1:]]:
        value = values.get(name)
        if isinstance(value, np.ndarray | np.generic | TensorProto):
            tensor = value if isinstance(value, TensorProto) else numpy_helper.from_array(np.asarray(value))
            model.graph.initializer.append(tensor)
            model.graph.initializer[-1].name = name
            _drop_input(model, name)
    return model


def _drop_input(model: ModelProto, name: str) -> None:
    model.graph.input.remove(next(value for value in model.graph.input if value.name == name))


def _schema(node: NodeProto, opset: int) -> OpSchema | None:
    with contextlib.suppress(onnx.defs.SchemaError):
        return onnx.defs.get_schema(node.op_type, opset, plain_domain(node.domain))
    return None


def _is_valid(model: ModelProto) -> bool:
    imports = opsets(model)
    if not all(_schema(node, imports.get(plain_domain(node.domain), 1)) for node in all_nodes(model.graph)):
        return False
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True
