"""Write tf.train.Example records and TFRecord files from inside TensorFlow."""

from tf_serialize._library import library_path
from tf_serialize._masked import Masked
from tf_serialize._read import read
from tf_serialize._schema.schema import Schema
from tf_serialize._serialize import (
    serialize_example,
    serialize_sequence_example,
    serialize_single_example,
    serialize_single_sequence_example,
)
from tf_serialize._write import write, write_to
from tf_serialize._writer import Writer

__all__ = [
    "Masked",
    "Schema",
    "Writer",
    "library_path",
    "read",
    "serialize_example",
    "serialize_sequence_example",
    "serialize_single_example",
    "serialize_single_sequence_example",
    "write",
    "write_to",
]


def __getattr__(name: str) -> object:
    # These two need extras, so they are imported at first use.
    if name in ("spark", "tfds"):
        import importlib

        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
