"""The other ways to make Examples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa
import tensorflow as tf
from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

from benchmarks.workloads import Columns, count_rows, rows_of

_LISTS = {"i": "int64_list", "f": "float_list", "O": "bytes_list"}


def tutorial(columns: Columns) -> Iterator[bytes]:
    """`tf.train.Example`, row by row."""
    kinds = {"i": tf.train.Int64List, "f": tf.train.FloatList, "O": tf.train.BytesList}
    for row in range(count_rows(columns)):
        features = {}
        for name, array in columns.items():
            values = array[row].tolist() if array.ndim > 1 else [array[row]]
            values = [values[0].encode()] if isinstance(values[0], str) else values
            kind = array.dtype.kind
            features[name] = tf.train.Feature(**{_LISTS[kind]: kinds[kind](value=values)})
        yield tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def tfx_bsl(table: pa.Table, batch_size: int) -> Iterator[list[bytes]]:
    return map(RecordBatchToExamplesEncoder().encode, table.to_batches(batch_size))


def _message(name: str, **fields: tf.Tensor) -> tf.Tensor:
    """Encodes fields of the shape [rows, count] as a column of messages."""
    shapes = [tf.shape(values) for values in fields.values()]
    sizes = tf.tile([[shape[1] for shape in shapes]], [shapes[0][0], 1])
    encoded = tf.io.encode_proto(sizes, list(fields.values()), list(fields), f"tensorflow.{name}")
    return encoded[:, None]


def encode_proto(batch: dict[str, tf.Tensor]) -> tf.Tensor:
    """`tf.io.encode_proto`, one call for each level of each feature."""
    entries = []
    for name, values in sorted(batch.items()):
        field = _LISTS[
            "O" if values.dtype == tf.string else "f" if values.dtype.is_floating else "i"
        ]
        values = tf.reshape(values, [tf.shape(values)[0], -1])
        kind = _message(field.title().replace("_", ""), value=values)
        feature = _message("Feature", **{field: kind})
        key = tf.fill(tf.shape(feature), name)
        entries.append(_message("Features.FeatureEntry", key=key, value=feature))
    return _message("Example", features=_message("Features", feature=tf.concat(entries, 1)))[:, 0]


def require_same_examples(name: str, records: Iterable[bytes], expected: Iterable[bytes]) -> None:
    """Compares messages, since the peers order keys as they like."""
    parse = tf.train.Example.FromString
    if list(map(parse, records)) != list(map(parse, expected)):
        raise SystemExit(f"{name} made wrong records")


def tensor_batches(columns: Columns, batch_size: int) -> list[dict[str, tf.Tensor]]:
    return [
        {name: tf.constant(a) for name, a in rows_of(columns, start, start + batch_size).items()}
        for start in range(0, count_rows(columns), batch_size)
    ]
