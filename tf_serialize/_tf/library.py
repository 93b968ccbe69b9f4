"""Loads the ops, and connects them to the library of C functions."""

from __future__ import annotations

import ctypes

import tensorflow as tf

from tf_serialize._native import library

CPU = "/device:CPU:0"

ops = library.load(library.library_path(), tf.load_op_library)
_registry = library.declare("tfs_registry", ctypes.c_void_p)()
ctypes.CDLL(library.library_path()).tfs_use_registry(ctypes.c_void_p(_registry))

for _op in ("SerializeExample", "SparseRows", "WriteExamples", "WriteRecords", "ReadBatch"):
    tf.no_gradient(f"Tfs{_op}")
