"""Gets ONNX Runtime's messages out of its exceptions, whole or without codes, files and C++ signatures."""

import re
import sys

from onnx_partition.support.text import one_line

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
    r"|Compilation failed\. vcl\w+ result: \w+ - \[NPU_VCL\] Compiler returned msg: "
    r"|(?:Exception from|Check '[^']*' failed at) \S+:\d+: "
    r"|\S+!\w{8,16}: \(caller: \w+\) \w+\(\d+\) tid\(\w+\) "
)
NO_NPU_FALLBACK = "NO_NPU_FALLBACK"
"""A setting that `open_session` gives OpenVINO's CPU device, so that it refuses to stand in for the NPU."""
_SYSTEM_ENCODING = "mbcs" if sys.platform == "win32" else "utf-8"


def error_text(error: object) -> str:
    """The whole message. Use it in place of `str` on whatever ONNX Runtime raises.

    DirectML's errors end in Windows' own words, in the system's code page. Where those are not ASCII,
    Python raises a UnicodeDecodeError in the error's place, which holds the message as bytes.
    """
    if isinstance(error, UnicodeDecodeError):
        return error.object.decode(_SYSTEM_ENCODING, "replace")
    if NO_NPU_FALLBACK in str(error):
        return "OpenVINO cannot compile the model for the NPU, and would run it on its CPU device"
    return str(error)


def plain_message(error: object, limit: int = 600) -> str:
    spaced = one_line(error_text(error).replace(" failed:", " failed: "), 8000)
    return one_line(_NOISE.sub("", spaced), limit)
