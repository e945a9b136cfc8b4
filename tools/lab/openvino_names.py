"""Finds the operator names that OpenVINO's provider accepts. It has no kernel registry to list."""

from collections.abc import Mapping
from typing import Any

import onnx

from tools.lab.oracle import observe
from tools.lab.targets import LabError, LabTarget

# The provider looks at a node's name and ignores its domain, so a local function can pose as any operator.
# Turned down, it is expanded and its body runs on the CPU. Taken, it fails to compile, or leaves no CPU node.
_POSING = """
<ir_version: 9, opset_import: ["" : 17, "posing" : 1]>
posing (float[2, 3] x, int64[2] shape) => (float[2, 3] y) <float[2, 3] b>
{
  a = Sin(x)
  b = posing.OPERATOR(a, shape, a)
  y = Cos(b)
}
<domain: "posing", opset_import: ["" : 17]>
OPERATOR (first, second, third) => (result) { result = Hardmax(first) }
"""


def supported_names(target: LabTarget, listing: Mapping[str, Any]) -> list[str]:
    def accepted(name: str) -> bool:
        seen = observe(onnx.parser.parse_model(_POSING.replace("OPERATOR", name)), target)
        return seen.error is not None or not seen.cpu_nodes

    if accepted("NoSuchOperator") or not accepted("Relu"):
        raise LabError(f"posing as an operator no longer tells what {target.name} accepts")
    return sorted(filter(accepted, {schema["op_type"] for schema in listing["schemas"]}))
