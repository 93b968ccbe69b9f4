"""Shows a record as it is stored, whatever its schema."""

from __future__ import annotations

import base64
import math
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message

# TensorFlow's example.proto, whose own classes cannot be had without importing TensorFlow. Each
# field is (name, type, repeated). An Example is a SequenceExample with only a context.
_MESSAGES: dict[str, list[tuple[str, str, bool] | None]] = {
    "Bytes": [("value", "TYPE_BYTES", True)],
    "Floats": [("value", "TYPE_FLOAT", True)],
    "Ints": [("value", "TYPE_INT64", True)],
    "Feature": [("bytes", "Bytes", False), ("floats", "Floats", False), ("ints", "Ints", False)],
    "Steps": [("steps", "Feature", True)],
    "Entry": [("key", "TYPE_STRING", False), ("value", "Feature", False)],
    "ListEntry": [("key", "TYPE_STRING", False), ("value", "Steps", False)],
    "Context": [("entries", "Entry", True)],
    "Lists": [("entries", "ListEntry", True)],
    "Record": [("context", "Context", False), ("lists", "Lists", False)],
    # These are of tensor.proto. A field that is None only takes up its number.
    "Dim": [("size", "TYPE_INT64", False)],
    "Shape": [None, ("dims", "Dim", True)],
    "Tensor": [
        ("dtype", "TYPE_INT64", False),
        ("shape", "Shape", False),
        None,
        ("content", "TYPE_BYTES", False),
        *[None] * 3,
        ("strings", "TYPE_BYTES", True),
    ],
}


_POOL = descriptor_pool.DescriptorPool()


def _classes() -> dict[str, type[Message]]:
    file = descriptor_pb2.FileDescriptorProto(name="record.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        oneofs = [{"name": "kind"}] if name == "Feature" else []
        message = file.message_type.add(name=name, oneof_decl=oneofs)
        for number, declared in enumerate(fields, 1):
            if declared is None:
                continue
            field, kind, repeated = declared
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in _MESSAGES else {"type": kind}
            )
            oneof = {"oneof_index": 0} if message.oneof_decl else {}
            message.field.add(
                name=field, number=number, label=3 if repeated else 1, **typed, **oneof
            )
    _POOL.Add(file)
    return {n: message_factory.GetMessageClass(_POOL.FindMessageTypeByName(n)) for n in _MESSAGES}


# Protobuf 4 crashes if the class of an inner message has been collected, so all are kept.
_CLASSES = _classes()


class Steps(list[Any]):
    """The lists of a feature list."""


def json_value(value: bytes | float) -> object:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return value if math.isfinite(value) else str(value)


def _values(feature: Message) -> list[Any] | None:
    kind = feature.WhichOneof("kind")
    return None if kind is None else list(getattr(feature, kind).value)


def stored_lists(record: bytes) -> dict[str, Any]:
    """Returns each key's list, or its `Steps`."""
    message = _CLASSES["Record"].FromString(record)
    context, lists = ({e.key: e.value for e in m.entries} for m in (message.context, message.lists))
    shown: dict[str, Any] = {key: _values(context[key]) for key in sorted(context)}
    for key in sorted(lists):
        shown[f"{key}/steps" if key in shown else key] = Steps(map(_values, lists[key].steps))
    return shown


def as_json(stored: Any) -> Any:
    """Converts the result of `stored_lists` to values that JSON can hold."""
    if isinstance(stored, dict):
        return {key: as_json(values) for key, values in stored.items()}
    if isinstance(stored, list):
        return list(map(as_json, stored))
    return None if stored is None else json_value(stored)


def parsed_tensor(content: bytes) -> Any:
    """Returns a TensorProto's dtype, shape and values, or None if the bytes are no such message."""
    try:
        return _CLASSES["Tensor"].FromString(content)
    except DecodeError:
        return None
