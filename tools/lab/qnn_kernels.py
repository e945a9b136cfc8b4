"""Measures the types and ranks in which QNN takes each operator. It has no registry, so each is tried.

A model holds thousands of calls side by side, and the provider's log has its verdict on each.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, helper, numpy_helper

from onnx_partition.model.walk import operator_key
from onnx_partition.probe.tables import Row, Table
from onnx_partition.providers.target import make_target
from tools.lab.cases.calls import ELEMENTS, Call, Operand, calls
from tools.lab.targets import LabError, LabTarget
from tools.lab.worker import shared_worker

_QUANTIZED = ("qint16", "qint8", "quint16", "quint8")
"""Floats between DequantizeLinear and QuantizeLinear."""
_RANKS = range(7)
"""What takes the last of these counts as having no limit."""
_NO_FLOAT16 = "qnn:sm7325"
_VERDICT = re.compile(r"Validation (PASSED|FAILED) for (\d+) nodes .*((?:\n\tOperator type.*)+)")
# The provider refuses this Conv only when it is asked again, which ends the load before anything is compiled.
_BRAKE = "brake (double[1, 1, 2, 2] bx) => (double[1, 1, 1, 1] by) { by = Conv(bx, bx) }"

_TWINS = {"FusedMatMul": ("MatMul", 2)} | dict.fromkeys(
    ["Inverse", "MatMulNBits", "QuickGelu", "SimplifiedLayerNormalization"], ("Softmax", 1)
)
"""For ONNX Runtime's own operators: one that gives the same types, and how many inputs it has."""

_Ranks = dict[tuple[str, int, str, str], int]
"""The highest rank taken, by operator, slot, that input's type, and the result's if that is chosen."""


def qnn_kernels(target: LabTarget, schemas: Sequence[Row]) -> Table:
    """`schemas` are those of the target's runtime."""
    signatures = defaultdict(list)
    for schema in sorted(schemas, key=lambda schema: schema["since"]):
        signatures[operator_key(schema["domain"], schema["op_type"])].append(schema)
    ranks = _highest_ranks(target, target.options)
    without_float16 = _highest_ranks(target, make_target(_NO_FLOAT16).preferred.options)
    # Of the types of the input and of the result, those with one limit share a row.
    alike = defaultdict(lambda: defaultdict(list))
    for key, rank in sorted(ranks.items()):
        operator, slot, element, result = key
        alike[operator, slot, element, rank, key not in without_float16]["results"].append(result)
    rows = defaultdict(list)
    for (operator, slot, element, rank, needs), found in alike.items():
        rows[operator, slot, " ".join(found["results"]), rank, needs].append(element)
    table: Table = defaultdict(list)
    for (operator, slot, results, rank, needs), elements in rows.items():
        limits = ({"max_rank": rank} if rank < _RANKS[-1] else {}) | ({"needs": "float16"} if needs else {})
        earlier: Row = {}
        for schema in signatures[operator]:
            types = {schema["outputs"][0]: results} if results else {}
            types |= {schema["inputs"][slot]: " ".join(elements)}
            if earlier.get("types") == types:
                earlier["versions"][1] = schema["since"]
            else:
                earlier = {"versions": [schema["since"]] * 2, "types": types, **limits}
                table[operator].append(earlier)
    return dict(sorted(table.items(), key=lambda item: (":" in item[0], item[0])))


def _highest_ranks(target: LabTarget, options: Mapping[str, str]) -> _Ranks:
    found: _Ranks = {}
    for element, tried_rank in itertools.product((*ELEMENTS, "int4", "uint4", *_QUANTIZED), _RANKS):
        trials = defaultdict(list)
        for number, call in enumerate(calls(tried_rank)):
            if graph := _typed(_graph(f"trial{number}", call, element), call):
                trials[call.opset].append((call, graph))
        for opset, pairs in trials.items():
            taken = _taken(target, options, [graph for _, graph in pairs], opset, element in _QUANTIZED)
            for call, graph in pairs:
                if graph.name in taken:
                    slot = [isinstance(o, Operand) and not o.element for o in call.operands].index(True)
                    chooses = call.operator.endswith(("Cast", "CastLike", "QuantizeLinear"))
                    result = TensorProto.DataType.Name(graph.output[0].type.tensor_type.elem_type).lower()
                    key = call.operator, slot, element, result if chooses else ""
                    rank = max(len(v.type.tensor_type.shape.dim) for v in (*graph.input, *graph.output))
                    found[key] = max(rank, found.get(key, 0))
    return found


def _graph(name: str, call: Call, element: str) -> GraphProto:
    """The call between Identity nodes, since QNN treats the inputs and outputs of a graph apart."""
    graph, inputs = GraphProto(name=name), []
    stored = element.removeprefix("q") if element in _QUANTIZED else ""

    # After an Identity, QNN would hold quantised values as plain integers.
    is_packed = (
        bool(stored) or call.operator.endswith("DequantizeLinear") or call.operator.startswith("QLinear")
    )

    def constant(array: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(array, f"{name}_w{len(graph.initializer)}"))
        return graph.initializer[-1].name

    def add(op_type: str, *inputs: str) -> str:
        result = f"{name}_t{len(graph.node)}"
        graph.node.append(helper.make_node(op_type, inputs, [result]))
        return result

    def scale_and_zero(kind: str) -> Iterator[str]:
        return map(constant, (np.array(1, "float32"), np.zeros((), kind)))

    for operand in call.operands:
        if not isinstance(operand, Operand):
            inputs.append("" if operand is None else constant(np.asarray(operand)))
            continue
        kind = operand.element or stored or element
        if stored and not operand.element and operand.constant:
            kind = "int32" if operand.is_bias else stored.replace("16", "8")
        number = getattr(TensorProto, kind.upper())
        if operand.constant:
            tensor = constant(np.ones(operand.shape, helper.tensor_dtype_to_np_dtype(number)))
        else:
            graph.input.append(helper.make_tensor_value_info(f"{name}_x{len(inputs)}", number, operand.shape))
            tensor = graph.input[-1].name if is_packed else add("Identity", graph.input[-1].name)
        is_quantized = stored and not operand.element
        inputs.append(add("DequantizeLinear", tensor, *scale_and_zero(kind)) if is_quantized else tensor)
    domain, _, op_type = call.operator.rpartition(":")
    results = [f"{name}_y{slot}" for slot in range(call.outputs)]
    graph.node.append(helper.make_node(op_type, inputs, results, name, domain=domain, **call.attributes))
    for slot, result in enumerate(results):
        is_float = not op_type.startswith(("Arg", "Equal", "Greater", "Less", "IsNaN")) and (
            op_type != "TopK" or slot == 0
        )
        if stored and is_float:
            result = add("QuantizeLinear", result, *scale_and_zero(stored))
        graph.output.add(name=result if stored and is_float else add("Identity", result))
    return graph


def _model(graph: GraphProto, opset: int) -> onnx.ModelProto:
    imports = [
        helper.make_opsetid("", opset),
        *(helper.make_opsetid(d, 1) for d in ("ai.onnx.ml", "com.microsoft")),
    ]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def _typed(graph: GraphProto, call: Call) -> GraphProto | None:
    """With the types of its outputs; None if it is not valid. ONNX checks a standard operator like it."""
    twin = _model(graph, call.opset)
    node = next(node for node in twin.graph.node if node.name)
    if node.domain == "com.microsoft" or node.op_type in _TWINS:
        node.domain, (node.op_type, inputs) = "", _TWINS.get(node.op_type, (node.op_type, len(node.input)))
        del node.input[inputs:], node.attribute[:]
    try:
        typed = onnx.shape_inference.infer_shapes(twin, check_type=True, strict_mode=True).graph
    except onnx.shape_inference.InferenceError:
        return None
    if call.operator == "GroupNormalization":  # Nothing infers its shape.
        graph.value_info.add(name=f"{graph.name}_y0", type=graph.input[0].type)
        graph.value_info[0].type.tensor_type.elem_type = _element(typed, node.input[0])
    del graph.output[:]
    graph.output.extend(typed.output)
    return graph


def _element(graph: GraphProto, name: str) -> int:
    return int(next(value for value in graph.value_info if value.name == name).type.tensor_type.elem_type)


def _taken(
    target: LabTarget, options: Mapping[str, str], graphs: list[GraphProto], opset: int, in_units: bool
) -> set[str]:
    """The trials that pass each time that the provider is asked."""
    whole, worker = onnx.parser.parse_graph(_BRAKE), shared_worker(target)
    for graph in graphs:
        whole.MergeFrom(graph)
    onnx.save(_model(whole, opset), worker.folder / "trials.onnx")
    session = {"providers": {target.key: dict(options)}, "settings": {"optimization": "disable"}}
    request = {"path": "trials.onnx", "session": session, "dims": {}, "config": {}, "save": None}
    reply = worker.call("inquire", request=request | {"log": "trials.log", "verbose": True})
    log = (worker.folder / "trials.log").read_text(errors="replace")
    if not _VERDICT.search(log):  # ONNX Runtime is stricter than ONNX, and names the call.
        valid = [graph for graph in graphs if not re.search(rf"{graph.name}(?!\d)", reply["refusal"])]
        if len(valid) == len(graphs):
            raise LabError(f"{target.name} judged no trial: {reply['refusal']}")
        return _taken(target, options, valid, opset, in_units)
    verdicts: dict[bool, set[str]] = {True: set(), False: set()}
    for verdict, count, members in _VERDICT.findall(log):
        passed = verdict == "PASSED" and (count != "1") == in_units
        verdicts[passed].update(re.findall(r"Node name: (trial\d+)(?:_token_\d+)? ", members))
    return verdicts[True] - verdicts[False]
