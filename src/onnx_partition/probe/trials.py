"""Learns what no registry lists, by offering tiny models to the installed provider."""

from collections.abc import Mapping
from typing import Any, Self

import onnx

from onnx_partition.errors import MachineError
from onnx_partition.support.child import Child, ChildDied

OPENVINO_SOURCE = "a model for each operator, offered to the real provider on its CPU device"
_SECONDS = 300

# OpenVINO goes by a node's name and ignores its domain, so a local function can pose as any operator.
# Turned down, the function is expanded into one that only the CPU runs.
_POSING = """
<ir_version: 9, opset_import: ["" : 17, "posing" : 1]>
posing (float[2, 3] x, int64[2] shape) => (float[2, 3] y) <float[2, 3] c>
{
  a = Tanh(x)
  b = Sin(a)
  c = posing.OPERATOR(b, shape, b)
  d = Cos(c)
  y = Tanh(d)
}
<domain: "posing", opset_import: ["" : 17]>
OPERATOR (first, second, third) => (result) { result = Hardmax(first) }
"""
_NEEDING = {
    "float64": "(double[2] x) => (double[4] y) { y = Concat<axis = 0>(x, x) }",
    "float16": "(float16[1, 1, 2, 2] x) => (float16[1, 1, 1, 2] y) { y = GridSample(x, x) }",
}


class Trials:
    """The child process that holds the runtime, started again after a request that kills it."""

    def __init__(self, python: str | None) -> None:
        self._python = python
        self._child: Child | None = None

    def ask(self, action: str, **arguments: str) -> dict[str, Any]:
        if self._child is None or not self._child.alive:
            self._child = Child("onnx_partition.probe.trials_child", self._python)
        return self._child.call({"action": action, **arguments}, _SECONDS)

    def takes(self, provider: str, model_text: str) -> bool:
        """Whether the provider claims every node. To crash on one, it must have known it."""
        model = onnx.parser.parse_model(model_text).SerializeToString()
        try:
            return not self.ask("offer", provider=provider, model=model.hex())["needs_cpu"]
        except ChildDied:
            return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child:
            self._child.close()


def openvino_names(trials: Trials, listing: Mapping[str, Any]) -> list[str]:
    """The operator names that OpenVINO accepts, of all that this runtime defines."""

    def accepted(name: str) -> bool:
        return trials.takes("openvino", _POSING.replace("OPERATOR", name))

    if accepted("NoSuchOperator") or not accepted("Relu"):
        raise MachineError(
            f"cannot tell which operators OpenVINO accepts in ONNX Runtime {listing['runtime']}"
        )
    return sorted(filter(accepted, {schema["op_type"] for schema in listing["schemas"]}))


def adapter_lacks(trials: Trials) -> list[str]:
    """The capabilities that this machine's DirectML adapter lacks."""
    head = '<ir_version: 9, opset_import: ["" : 17]> needing '
    return [name for name, graph in _NEEDING.items() if not trials.takes("dml", head + graph)]
