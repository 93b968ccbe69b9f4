"""Write and read tf.train.Example records and TFRecord files, fast."""

import importlib as _importlib
import typing as _typing

import wrapt as _wrapt

from tf_serialize._columns.ragged import Ragged
from tf_serialize._decoders.audio import Audio
from tf_serialize._decoders.image import Image
from tf_serialize._native.library import library_path
from tf_serialize._read.loader import Loader
from tf_serialize._read.read import read
from tf_serialize._read.reader import Reader, mix
from tf_serialize._read.schema import Schema
from tf_serialize._write.write import write, write_to
from tf_serialize._write.writer import Writer

if _typing.TYPE_CHECKING:
    from tf_serialize._tf.masked import Masked
    from tf_serialize._tf.serialize import (
        serialize_example,
        serialize_sequence_example,
        serialize_single_example,
        serialize_single_sequence_example,
    )

__all__ = [
    "Audio",
    "Image",
    "Loader",
    "Masked",
    "Ragged",
    "Reader",
    "Schema",
    "Writer",
    "library_path",
    "mix",
    "read",
    "serialize_example",
    "serialize_sequence_example",
    "serialize_single_example",
    "serialize_single_sequence_example",
    "write",
    "write_to",
]


def _import(module: str) -> _typing.Any:
    return _importlib.import_module(f"{__name__}.{module}")


def _unavailable(name: str, error: ImportError) -> type:
    """Returns a stand-in that raises `error` when called, so that `import *` and `help` work."""

    def refuse(*_: object, **__: object) -> _typing.NoReturn:
        raise ImportError(f"{name}: {error}") from error

    return type(name, (), {"__new__": refuse, "__doc__": f"Not available: {error}"})


def __getattr__(name: str) -> _typing.Any:
    """Imports whatever needs TensorFlow or another extra, at its first use."""
    if name in ("spark", "tfds"):
        try:
            return _import(name)
        except ImportError as error:
            # `hasattr` takes only this for a no.
            raise AttributeError(str(error)) from error
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = _import("_tf.masked" if name == "Masked" else "_tf.serialize")
    except ImportError as error:
        return _unavailable(name, error)
    globals()[name] = getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# A SavedModel needs the ops and `Masked`, whichever of the two packages is imported first.
_wrapt.register_post_import_hook(lambda _: _import("_tf.serialize"), "tensorflow")
