"""Writes the stock TensorFlow code that reads a set of files."""

from __future__ import annotations

from collections.abc import Sequence

from tf_serialize._find.zips import refuse_zipped
from tf_serialize._format.shards import ShardFile
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.stock_specs import Call, stock_specs


def _source(value: object) -> str:
    if isinstance(value, Call):
        arguments = ", ".join(f"{name}={_source(item)}" for name, item in value.arguments.items())
        return f"tf.io.{value.name}({arguments})"
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    return f"tf.{value.name}" if isinstance(value, DType) else repr(value)


def reader_code(files: Sequence[ShardFile], record_type: RecordType) -> str:
    refuse_zipped(file.path for file in files)
    compressions = {file.compression or "" for file in files}
    if len(compressions) > 1:
        raise ValueError("the files differ in compression, so no one reader takes them all")
    notes = {}
    for f in record_type.features.values():
        if f.encoding == "raw":
            notes[f.values_key] = f"  # tf.io.decode_raw as {f.dtype.name}, {f.shape} a record"
        elif f.is_exact_float64:
            # The spec has the feature's own key, unless each part needs a spec.
            notes[f.alias or f.key] = notes[f.values_key] = (
                f"  # Rounded. A record with {f.exact_key!r} has the float64 there, as raw bytes"
            )

    def assignment(name: str, specs: dict[str, Call]) -> list[str]:
        items = [f"    {key!r}: {_source(s)},{notes.get(key, '')}" for key, s in specs.items()]
        return [f"{name} = {{", *items, "}"]

    lines = ["import tensorflow as tf", "", "files = ["]
    lines += [*(f"    {file.path.text!r}," for file in files), "]"]
    context, lists = stock_specs(record_type)
    if not lists:
        lines += assignment("features", context)
        parse = "tf.io.parse_example(batch, features)"
    else:
        lines += assignment("context", context) + assignment("sequences", lists)
        parse = "tf.io.parse_sequence_example(batch, None, sequences)[1]"
        if context:
            parse = f"(tf.io.parse_example(batch, context), {parse})"
    lines += [
        f"records = tf.data.TFRecordDataset(files, {compressions.pop()!r})",
        f"dataset = records.batch(256).map(lambda batch: {parse})",
    ]
    return "\n".join(lines)
