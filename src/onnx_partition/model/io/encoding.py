"""Mends names that are not UTF-8. ONNX Runtime loads them, but protobuf hands them to Python as bytes."""

from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto


def parse_model(data: bytes) -> ModelProto:
    """Parses a serialized model. In its text fields, a stray byte becomes an escape such as `\\xe9`."""
    try:
        _strict_model().FromString(data)
    except DecodeError:
        proto = ModelProto.FromString(data)
        _escape_stray_bytes(proto)
        return proto
    return ModelProto.FromString(data)


@cache
def _strict_model() -> type[Message]:
    """ONNX's messages in proto3, whose parser checks text far faster than a walk in Python could."""
    file = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    file.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(ModelProto.DESCRIPTOR.full_name))


def _escape_stray_bytes(message: Message) -> None:
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for child in [value] if isinstance(value, Message) else value:
                _escape_stray_bytes(child)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, _escaped(value))
        elif field.type == field.TYPE_STRING:
            value[:] = [_escaped(item) for item in value]


def _escaped(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")
