"""Values as JSON, the way that every runner's driver reads and writes them. It needs only NumPy."""

import numpy as np

ELEMENT_TYPES = {1: "float32", 2: "uint8", 6: "int32", 7: "int64", 9: "bool", 10: "float16", 11: "float64"}
STRING = 8


def encode(value):
    if isinstance(value, list):
        return {"sequence": [encode(item) for item in value]}
    if isinstance(value, dict):
        return {"map": [encode(np.int64(list(value))), encode(np.float32(list(value.values())))]}
    if value.dtype.kind == "O":
        return {"type": STRING, "shape": list(value.shape), "strings": value.ravel().tolist()}
    number = next(number for number, name in ELEMENT_TYPES.items() if name == value.dtype)
    return {"type": number, "shape": list(value.shape), "bytes": list(value.tobytes())}


def decode(value):
    """A map comes back as a list of its keys and its values."""
    if "type" not in value:
        return [decode(item) for item in value.get("sequence", value.get("map"))]
    if value["type"] == STRING:
        return np.array(value["strings"], object).reshape(value["shape"])
    return np.frombuffer(bytearray(value["bytes"]), ELEMENT_TYPES[value["type"]]).reshape(value["shape"])
