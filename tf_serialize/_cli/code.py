"""Writes the stock TensorFlow code that reads a set of files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_serialize._files.locate import ShardFile
from tf_serialize._schema.schema import Schema


def _source(value: Any) -> str:
    if isinstance(value, tf.DType):
        return f"tf.{value.name}"
    if not hasattr(value, "_fields"):
        return (
            f"[{', '.join(map(_source, value))}]"
            if isinstance(value, list | tuple)
            else repr(value)
        )
    name = type(value).__name__
    owner = "tf.io" if hasattr(tf.io, name) else "tf.io.RaggedFeature"
    fields = [
        f"{field}={_source(item)}"
        for field, item in value._asdict().items()
        if item is not None and item is not False and (field, item) != ("partitions", ())
    ]
    return f"{owner}.{name}({', '.join(fields)})"


def _assignment(name: str, specs: dict[str, Any], notes: dict[str, str]) -> list[str]:
    items = [f"    {key!r}: {_source(spec)},{notes.get(key, '')}" for key, spec in specs.items()]
    return [f"{name} = {{", *items, "}"]


def reader_code(files: Sequence[ShardFile], schema: Schema) -> str:
    compressions = {file.compression or "" for file in files}
    if len(compressions) > 1:
        raise ValueError("the files differ in compression, so no one reader takes them all")
    notes = {
        f.values_key: f"  # tf.io.decode_raw as {f.dtype.name}, {f.shape} a record"
        for f in schema._features.values()
        if f.encoding == "raw"
    }
    lines = ["import tensorflow as tf", "", "files = [", *(f"    {f.path!r}," for f in files), "]"]
    specs = schema.feature_spec()
    if isinstance(specs, dict):
        lines += _assignment("features", specs, notes)
        parse = "tf.io.parse_example(batch, features)"
    else:
        lines += _assignment("context", specs[0], notes) + _assignment("sequences", specs[1], notes)
        parse = "tf.io.parse_sequence_example(batch, None, sequences)[1]"
        if specs[0]:
            parse = f"(tf.io.parse_example(batch, context), {parse})"
    lines += [
        f"records = tf.data.TFRecordDataset(files, {compressions.pop()!r})",
        f"dataset = records.batch(256).map(lambda batch: {parse})",
    ]
    return "\n".join(lines)
