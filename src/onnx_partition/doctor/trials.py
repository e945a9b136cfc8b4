"""Asks an interpreter what it has, and whether a provider works. Each question gets a process of its own."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from onnx_partition.support.child import Child, ChildError, Message
from onnx_partition.support.log_text import log_text
from onnx_partition.support.text import StrPath

SECONDS_A_TRIAL = 60.0
_LOG_BYTES = 1 << 16
_TINY_MODEL = """
    <ir_version: 7, opset_import: ["" : 13]>
    trial (float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y) <float[1, 1, 1, 1] half = {0.5}> {
        halved = Conv(x, half)
        product = MatMul(halved, x)
        y = Relu(product)
    }
"""
"""The Conv is there for cuDNN, which newer releases load only when a node needs it."""
_QUANTIZED_MODEL = """
    <ir_version: 7, opset_import: ["" : 13]>
    trial (float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y)
    <float step = {0.0625}, float fine = {0.005}, uint8 middle = {128}, uint8 zero = {0}, uint8 eight = {8}> {
        packed = QuantizeLinear(x, step, middle)
        whole = DequantizeLinear(packed, step, middle)
        half = DequantizeLinear(eight, step, zero)
        halved = Mul(whole, half)
        halved_packed = QuantizeLinear(halved, step, middle)
        halved_whole = DequantizeLinear(halved_packed, step, middle)
        product = MatMul(halved_whole, whole)
        positive = QuantizeLinear(product, fine, zero)
        y = DequantizeLinear(positive, fine, zero)
    }
"""
"""The same function, for QNN: some Snapdragons have no floats."""


@dataclass(frozen=True)
class Answer:
    facts: Message = field(default_factory=dict)
    failure: str = ""
    """The exception's text, or how the process died."""
    died: bool = False
    log: str = ""
    directml: str = ""
    """The DirectML.dll that Windows loaded."""


def ask_interpreter(python: StrPath | None, timeout: float = SECONDS_A_TRIAL) -> Answer:
    """Its version and its wheels. Nothing of theirs is imported."""
    return _ask({"do": "interpreter"}, python, timeout)


def ask_runtime(python: StrPath | None, timeout: float = SECONDS_A_TRIAL) -> Answer:
    """ONNX Runtime's version, the providers that it lists, and the plugins beside it."""
    return _ask({"do": "runtime", "model": _tiny_model()}, python, timeout)


def ask_adapter(provider: str, options: Mapping[str, str], python: StrPath | None) -> str:
    """The name of the adapter that these options choose there; empty if the provider does not tell."""
    request = {"do": "adapter", "provider": provider, "options": options}
    return str(_ask(request, python, SECONDS_A_TRIAL).facts.get("adapter", ""))


def try_provider(
    provider: str,
    options: Mapping[str, str],
    python: StrPath | None,
    timeout: float = SECONDS_A_TRIAL,
    run: bool = True,
) -> Answer:
    """Opens a tiny model on the provider alone, and with `run`, checks its result."""
    model = _tiny_model(provider)
    request = {"do": "try", "provider": provider, "options": options, "model": model, "run": run}
    return _ask(request, python, timeout)


def try_compiler(provider: str, options: Mapping[str, str], python: StrPath | None) -> Answer:
    """Opens a tiny model, on a virtual device if there is no other. The fact `virtual` then names that."""
    request = {
        "do": "compile",
        "provider": provider,
        "options": dict(options),
        "model": _tiny_model(provider),
    }
    return _ask(request, python, SECONDS_A_TRIAL)


def _ask(request: Message, python: StrPath | None, timeout: float) -> Answer:
    with tempfile.TemporaryDirectory(prefix="partition-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "trial.log")
        try:
            with Child("onnx_partition.doctor.trials_child", python) as child:
                facts, died = child.call(request | {"log": str(path)}, timeout), False
        except ChildError as error:
            facts, died = {"failure": str(error).replace("the child process", "its process")}, True
        log = log_text(path.read_bytes()[-_LOG_BYTES:]) if path.exists() else ""
    marker = re.compile(r"^loaded DirectML: (.*)\n", re.MULTILINE)
    directml = "".join(marker.findall(log)[-1:])
    return Answer(facts, facts.get("failure", ""), died, marker.sub("", log).strip(), directml)


@cache
def _tiny_model(provider: str = "") -> str:
    import onnx.parser

    text = _QUANTIZED_MODEL if provider == "qnn" else _TINY_MODEL
    return onnx.parser.parse_model(text).SerializeToString().hex()
