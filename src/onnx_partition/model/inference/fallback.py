"""Asks ONNX's own inference about one node, for the operators that have no rule here."""

from functools import lru_cache

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnx_partition.model.inference.expressions import Expression, written
from onnx_partition.model.inference.facts import DATA_GUESS, LETTERS, NOTHING, Call, Fact
from onnx_partition.model.shapes import type_proto
from onnx_partition.model.types import UNKNOWN, ValueType


class OnnxInference:
    """Infers one node at a time. It caches, since models repeat layers and each call builds protos."""

    def __init__(self) -> None:
        self._answers: dict[object, list[ValueType]] = {}

    def infer(self, call: Call) -> list[Fact] | None:
        """The facts of the node's outputs; None if ONNX doesn't know the operator."""
        node = call.node
        schema = _schema(node.op_type, call.opset, node.domain)
        if schema is None:
            return None
        attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
        inputs = tuple((fact.type, fact.shape, _plain_values(fact)) for fact in call.inputs)
        question = (schema, attributes, inputs, tuple(map(bool, node.output)))
        if question not in self._answers:
            self._answers[question] = _ask(schema, call)
        return [_to_fact(answer, call) for answer in self._answers[question]]


@lru_cache(maxsize=4096)
def _schema(op_type: str, opset: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _plain_values(fact: Fact) -> tuple[object, ...] | None:
    return None if fact.values is None or Expression in map(type, fact.values) else fact.values


def _ask(schema: onnx.defs.OpSchema, call: Call) -> list[ValueType]:
    node = NodeProto(op_type=call.node.op_type, domain=call.node.domain, attribute=call.node.attribute)
    node.input.extend(f"in{index}" if name else "" for index, name in enumerate(call.node.input))
    node.output.extend(f"out{index}" if name else "" for index, name in enumerate(call.node.output))
    facts = {name: fact for name, fact in zip(node.input, call.inputs, strict=True) if name}
    if not all(fact.type for fact in facts.values()):
        return []
    opsets = [helper.make_opsetid(node.domain, call.opset)]
    # If the shapes don't fit, as in a branch that never runs, the element types still hold.
    for known in (facts, {name: Fact(fact.type) for name, fact in facts.items()}):
        try:
            types = {
                name: type_proto(ValueType(fact.type, written(fact.shape))) for name, fact in known.items()
            }
            data = {name: _tensor(fact) for name, fact in known.items() if _plain_values(fact) is not None}
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
        except Exception:  # Its C++ errors arrive as many unrelated Python types.
            continue
        return [ValueType.from_proto(found[name]) if name in found else UNKNOWN for name in node.output]
    return []


def _tensor(fact: Fact) -> TensorProto:
    return numpy_helper.from_array(np.array(fact.values, LETTERS[fact.type]).reshape(fact.shape))  # type: ignore[arg-type]


def _to_fact(answer: ValueType, call: Call) -> Fact:
    if answer.shape is None:
        return Fact(answer.name) if answer.name else NOTHING
    given = {
        size.text: size for fact in call.inputs for size in fact.shape or () if isinstance(size, Expression)
    }
    first = call.inputs[0].shape if call.inputs else None
    guesses = first if first and len(first) == len(answer.shape) else [DATA_GUESS] * len(answer.shape)
    # Some of ONNX's rules compute with a free size as if it were 0.
    shape = [None if size == 0 and given else size for size in answer.shape]
    sizes = (
        size if isinstance(size, int) else given[size] if size in given else call.unknowns.size(guess)
        for size, guess in zip(shape, guesses, strict=True)
    )
    return Fact(answer.name, tuple(sizes))
