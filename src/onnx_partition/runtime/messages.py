"""Rids ONNX Runtime's messages of status codes, source files and C++ signatures."""

import re

from onnx_partition.runtime.text import one_line

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_SIGNATURE = (
    r"(?:[\w:<>,*&]+ ){0,4}?[\w<>]*::[\w:~<>{}]*(?:, [\w:<>]+)*"
    rf"(?:{_PARENTHESES}(?:::<lambda{_PARENTHESES}>)?)?(?: const)? (?:\(\) )?(?:\[with [^\]]*\] )?"
)
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned |Name:'' |Status Message: "
    r"|Exception during initialization: |\[OpenVINO-EP\] |\[ERROR\] "
    rf"|(?<!\S)\S+\.(?:h|cc|cpp):\d+ (?:{_SIGNATURE})?(?:(?:(?!\. |\S+\.cc:\d).){{0,300}}? was false\. )?"
    r"|Exception while (?:Loading Network for graph \S+|Reading network): |FrontEnd API failed with \w+: "
    r"|Errors during ONNX translation: "
    r"|(?:Exception from|Check '[^']*' failed at) \S+:\d+: "
    r"|\S+!\w{8,16}: \(caller: \w+\) \w+\(\d+\) tid\(\w+\) "
)


def plain_message(error: object, limit: int = 600) -> str:
    spaced = one_line(str(error).replace(" failed:", " failed: "), 8000)
    return one_line(_NOISE.sub("", spaced), limit)
