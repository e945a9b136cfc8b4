"""Lists the kernels and limits of the ONNX Runtime in this interpreter. Needs onnxruntime alone.

It runs in a child process, because the listing crashes when a provider's libraries are missing.
"""

from collections.abc import Callable
from typing import Any

_OLDEST_IR, _PLAIN_OPSET, _TOO_NEW = 7, 14, 100


def handle(request: dict[str, Any]) -> dict[str, Any]:
    from onnx_partition.pipeline.sessions import import_onnxruntime

    onnxruntime = import_onnxruntime()
    if request["action"] == "runtime":
        return describe_runtime()
    if request["action"] == "kernels":
        listed = onnxruntime.capi._pybind_state.get_all_opkernel_def()
        return {"kernels": [describe_kernel(kernel) for kernel in listed]}
    return {"needs_cpu": _needs_cpu(bytes.fromhex(request["model"]), request["provider"])}


def describe_kernel(kernel: Any) -> dict[str, Any]:
    return {
        "provider": kernel.provider,
        "domain": kernel.domain,
        "op_type": kernel.op_name,
        "versions": list(kernel.version_range),
        "types": {name: list(types) for name, types in kernel.type_constraints.items()},
    }


def describe_runtime() -> dict[str, Any]:
    """Its version, its operators' signatures, and the newest IR version and opsets that it really loads."""
    import onnxruntime
    from onnxruntime.capi import _pybind_state

    onnxruntime.set_default_logger_severity(4)
    schemas = [
        {
            "domain": schema.domain,
            "op_type": schema.name,
            "since": schema.since_version,
            "inputs": [formal.typeStr for formal in schema.inputs],
            "outputs": [formal.typeStr for formal in schema.outputs],
        }
        for schema in _pybind_state.get_all_operator_schema()
    ]

    def newest_opset(domain: str) -> int:
        oldest = 1 if domain else _PLAIN_OPSET
        return _highest(oldest, lambda version: _loads(_OLDEST_IR, {"": _PLAIN_OPSET, domain: version}))

    return {
        "runtime": onnxruntime.__version__,
        "providers": onnxruntime.get_available_providers(),
        "schemas": schemas,
        "max_ir_version": _highest(_OLDEST_IR, lambda version: _loads(version, {"": _PLAIN_OPSET})),
        "max_opsets": {domain: newest_opset(domain) for domain in sorted({s["domain"] for s in schemas})},
    }


def _needs_cpu(model: bytes, provider: str) -> bool:
    """Whether the provider turns down a node. One that it takes and then fails on does not count."""
    from onnx_partition.pipeline.manifest import SessionSettings
    from onnx_partition.pipeline.sessions import ProviderUnavailable, open_session, session_options

    options = session_options(SessionSettings(config={"session.disable_cpu_ep_fallback": "1"}))
    try:
        open_session(model, provider, {"device_type": "CPU"} if provider == "openvino" else {}, options)
    except ProviderUnavailable:
        raise
    except Exception as error:
        return "fallback to CPU EP has been explicitly disabled" in str(error)
    return False


def _highest(accepted: int, accepts: Callable[[int], bool]) -> int:
    while accepted < _TOO_NEW and accepts(accepted + 1):
        accepted += 1
    return accepted


def _loads(ir_version: int, opsets: dict[str, int]) -> bool:
    import onnxruntime

    try:
        onnxruntime.InferenceSession(_relu_model(ir_version, opsets), providers=["CPUExecutionProvider"])
    except Exception:  # ONNX Runtime's errors share no base of their own.
        return False
    return True


def _relu_model(ir_version: int, opsets: dict[str, int]) -> bytes:
    """`y = Relu(x)`, encoded by hand because this interpreter need not have the onnx package."""
    floats = _field(2, _field(1, _field(1, 1)))
    node = _field(1, b"x") + _field(2, b"y") + _field(4, b"Relu")
    ends = _field(11, _field(1, b"x") + floats) + _field(12, _field(1, b"y") + floats)
    imports = [_field(8, _field(1, name.encode()) + _field(2, version)) for name, version in opsets.items()]
    return _field(1, ir_version) + _field(7, _field(1, node) + _field(2, b"probe") + ends) + b"".join(imports)


def _field(number: int, value: int | bytes) -> bytes:
    """One protobuf field, whose number is below 16 and whose value or length is below 128."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value
