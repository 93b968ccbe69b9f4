"""Shows a record as it is stored, whatever its schema."""

from __future__ import annotations

import base64
import math
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

# TensorFlow's example.proto, whose own classes cannot be had without importing TensorFlow. Each
# field is (name, type, repeated). An Example is a SequenceExample with only a context.
_MESSAGES = {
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
}


_POOL = descriptor_pool.DescriptorPool()


def _classes() -> list[type[Message]]:
    file = descriptor_pb2.FileDescriptorProto(name="record.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        oneofs = [{"name": "kind"}] if name == "Feature" else []
        message = file.message_type.add(name=name, oneof_decl=oneofs)
        for number, (field, kind, repeated) in enumerate(fields, 1):
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in _MESSAGES else {"type": kind}
            )
            oneof = {"oneof_index": 0} if message.oneof_decl else {}
            message.field.add(
                name=field, number=number, label=3 if repeated else 1, **typed, **oneof
            )
    _POOL.Add(file)
    return [message_factory.GetMessageClass(_POOL.FindMessageTypeByName(n)) for n in _MESSAGES]


# Protobuf 4 crashes if the class of an inner message has been collected, so all are kept.
*_INNER_CLASSES, _Record = _classes()


def json_value(value: bytes | float) -> object:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return value if math.isfinite(value) else str(value)


def _values(feature: Message) -> list[object] | None:
    kind = feature.WhichOneof("kind")
    return None if kind is None else list(map(json_value, getattr(feature, kind).value))


def stored_values(record: bytes) -> dict[str, Any]:
    """Returns each key's list, or list of steps, as JSON can hold it."""
    message = _Record.FromString(record)
    context, lists = ({e.key: e.value for e in m.entries} for m in (message.context, message.lists))
    shown: dict[str, Any] = {key: _values(context[key]) for key in sorted(context)}
    for key in sorted(lists):
        shown[f"{key}/steps" if key in shown else key] = list(map(_values, lists[key].steps))
    return shown
