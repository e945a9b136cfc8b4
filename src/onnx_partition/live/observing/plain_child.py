"""Opens and runs sessions for `plain_runner`, just as an application would."""

import itertools
from pathlib import Path
from typing import Any

from onnx_partition.live.setups_child import FATAL_ONLY, open_described
from onnx_partition.runtime.parcels import pack_file, unpack_file
from onnx_partition.runtime.sessions import import_onnxruntime

_sessions: dict[int, Any] = {}
_handles = itertools.count()


def handle(request: dict[str, Any]) -> dict[str, Any]:
    if request["do"] == "load":
        import_onnxruntime().set_default_logger_severity(FATAL_ONLY)
        number = next(_handles)
        _sessions[number] = open_described(request["path"], request["session"])
        return {"handle": number}
    if request["do"] == "unload":
        del _sessions[request["handle"]]
        return {}
    file = Path(request["file"])
    feeds = dict(zip(request["inputs"], unpack_file(request["values"], file), strict=True))
    return {"values": pack_file(_sessions[request["handle"]].run(request["outputs"], feeds), file)}
