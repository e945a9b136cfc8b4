"""Refuses graphs that nothing could run, or that are too large to work on."""

from onnx import ModelProto

from onnx_partition.errors import InputError

MAX_DEPTH = 24
TOO_DEEP = f"its graphs are nested more than {MAX_DEPTH} deep"


def check_structure(proto: ModelProto) -> None:
    if not proto.HasField("graph"):
        raise InputError("it holds no graph")
