"""Loads the compiled library, once as TensorFlow ops and once for ctypes."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any

import tensorflow as tf

CPU = "/device:CPU:0"


def library_path() -> str:
    """Returns the path of the op library, for hosts that load it themselves."""
    return str(Path(__file__).resolve().with_name("libtf_serialize.so"))


def _load(path: str) -> Any:
    if not Path(path).exists():
        raise ImportError(
            f"tf_serialize's compiled library is missing: {path}. Install the package with pip; "
            "in a checkout, run `make build`."
        )
    try:
        return tf.load_op_library(path)
    except (tf.errors.OpError, OSError) as error:
        raise ImportError(
            f"TensorFlow {tf.__version__} could not load tf_serialize's library: {error}\n"
            "It needs Linux and TensorFlow 2.16 or later. If it was built on another machine or "
            "is damaged, build it here: `pip install --force-reinstall --no-deps .` in a clone."
        ) from error


ops = _load(library_path())
native = ctypes.CDLL(library_path())

for _op in ("TfsSerializeExample", "TfsSparseRows", "TfsWriteExamples", "TfsWriteRecords"):
    tf.no_gradient(_op)


def declare(name: str, result: Any, *arguments: Any) -> Any:
    """Returns one of the library's C functions. Calls to it release the GIL."""
    return ctypes.CFUNCTYPE(result, *arguments)((name, native))


def vector_path() -> str:
    """Returns the name of the varint code that was chosen for this CPU."""
    return str(declare("tfs_vector_path", ctypes.c_char_p)().decode())
