"""Finds the nodes that ONNX Runtime's and the providers' messages name."""

import re
from dataclasses import dataclass

from onnx_partition.explain.pasted import Pasted, loose_pattern

_RUNNING = loose_pattern(
    r"while running (?P<operator>[\w.:-]{1,100}?) node\. Name: '(?P<name>[^']{0,300})' Status"
    r"(?! Message: Non-zero)"  # An If or a Loop passes on the failure of a node within it.
)
_IN_BROWSER = loose_pattern(r'\[WebGPU\] Kernel "\[(?P<operator>\w{1,60})\] (?P<name>.{0,300}?)" failed')
_AT_LOAD = [
    loose_pattern(r"<Node\((?P<operator>\w{1,100})\): (?P<name>.{1,300}?)>'"),
    loose_pattern(r"(?P<operator>\w{1,100})(?:\(\d+\))? node with name '(?P<name>.{1,300}?)'"),
]
_STATUS_LENGTH = 1500
_NEXT_MESSAGE = re.compile(r"\[[EW]:onnxruntime|Traceback")


@dataclass(frozen=True)
class FailedNode:
    operator: str
    name: str

    @property
    def is_compiled(self) -> bool:
        """Whether the provider made it of many nodes, so that the model has none of this name."""
        return self.operator.startswith(("OpenVINO-EP-", "DmlFused", "DmlRuntimeFused"))

    @property
    def place(self) -> str:
        if self.operator.startswith("OpenVINO-EP-"):
            return f"the OpenVINO cluster {self.operator}"
        if self.is_compiled:
            return f"the fused graph {self.operator}"
        return f"the {self.operator} node {self.name}" if self.name else f"a {self.operator} node"


def failed_node(pasted: Pasted) -> FailedNode | None:
    """The first that the text names. A node of the model goes before its cluster or fused graph."""
    nodes = []
    for pattern in (_RUNNING, _IN_BROWSER, *_AT_LOAD):
        if match := next(pasted.find(pattern), None):
            operator, name = (
                pasted.spelled(match, key) if match[key] else "" for key in ("operator", "name")
            )
            nodes.append(FailedNode(operator.replace("\n", ""), name.replace("\n", "")))
    return min(nodes, key=lambda node: node.is_compiled, default=None)


def failed_node_at(pasted: Pasted, match: re.Match[str]) -> FailedNode | None:
    """The node in whose status message the match lies, or with which it starts."""
    text = pasted.until(match, _STATUS_LENGTH)
    start = len(text) - len("".join(match[0].split()))
    named = [each for pattern in (_RUNNING, _IN_BROWSER) for each in pattern.finditer(text)]
    last = max((each for each in named if each.start() <= start), key=re.Match.start, default=None)
    if last is None or _NEXT_MESSAGE.search(text, last.end(), start):
        return None
    return FailedNode(last["operator"], last["name"])
