"""Opens and runs sessions for `plain_runner`, just as an application would."""

import itertools
from pathlib import Path
from typing import Any

from onnx_partition.errors import MachineError, PartitionError
from onnx_partition.pipeline.described_session import FATAL_ONLY, open_described
from onnx_partition.pipeline.packing import pack_file, unpack_file
from onnx_partition.pipeline.sessions import import_onnxruntime
from onnx_partition.support.messages import plain_message

_sessions: dict[int, Any] = {}
_loads: dict[int, dict[str, Any]] = {}
_handles = itertools.count()


def handle(request: dict[str, Any]) -> dict[str, Any]:
    try:
        return _serve(request)
    except PartitionError:
        raise
    except Exception as error:
        raise MachineError(plain_message(error) or type(error).__name__) from None


def _serve(request: dict[str, Any]) -> dict[str, Any]:
    if request["do"] == "load":
        import_onnxruntime().set_default_logger_severity(FATAL_ONLY)
        number = next(_handles)
        _sessions[number] = open_described(request["path"], request["session"])
        _loads[number] = request
        return {"handle": number}
    if request["do"] == "unload":
        _sessions.pop(request["handle"], None)
        return {}
    file = Path(request["file"])
    feeds = dict(zip(request["inputs"], unpack_file(request["values"], file), strict=True))
    # A session whose run fails is dropped, since OpenVINO's gives garbage from then on.
    load = _loads[request["handle"]]
    session = _sessions.pop(request["handle"], None) or open_described(load["path"], load["session"])
    values = session.run(request["outputs"], feeds)
    _sessions[request["handle"]] = session
    return {"values": pack_file(values, file)}
