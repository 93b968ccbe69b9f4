"""The Writer class, for records that arrive over time."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from types import TracebackType
from typing import Any

import tensorflow as tf

from tf_serialize._files.filesystem import AnyPath
from tf_serialize._files.manifest import Manifest
from tf_serialize._files.options import FileOptions
from tf_serialize._files.output import Output, Part
from tf_serialize._graph import no_autograph
from tf_serialize._library import CPU, ops
from tf_serialize._native.writer import NativeWriter


def _discard(output: Output, native: NativeWriter) -> None:
    native.release()
    output.transaction.end()


def _discard_unclosed(output: Output, native: NativeWriter, pid: int) -> None:
    # A forked child must not clear away what its parent is writing.
    if os.getpid() == pid:
        _discard(output, native)
        warnings.warn(
            f"a Writer was never closed, so {output.layout.path} was not written", stacklevel=1
        )


class Writer:
    """Writes records that arrive over time. The output appears when it is closed, whole.

    Leaving a `with` block closes it, or discards everything if the block raised.

    Args:
      path: a folder for shards, or one file if it ends in `.tfrecord` or `.tfrecords`.
      **options: `num_shards`, `shard_bytes`, `compression`, `compression_level`, `index`,
        `overwrite` and `sync`, as for `write`.
    """

    def __init__(self, path: AnyPath, **options: Any) -> None:
        self._output = Output(path, FileOptions(**options))
        self._native = self._output.open_writer()
        self._closing = threading.Lock()
        self._manifest: Manifest | None = None
        self._unclosed = weakref.finalize(
            self, _discard_unclosed, self._output, self._native, os.getpid()
        )

    @no_autograph
    def write(self, records: Any) -> None:
        """Writes a string tensor of any rank, in C order.

        It is a graph op, so it also works inside a `tf.function`. Calls from several threads are
        safe, and each call's records stay together.
        """
        if not self._unclosed.alive:
            raise ValueError(f"the Writer of {self._output.layout.path} is closed")
        with tf.device(CPU):
            ops.tfs_write_records(tf.convert_to_tensor(records, tf.string), self._native.handle)

    def close(self) -> Manifest:
        """Commits the output, or raises the first error that writing met."""
        with self._closing:
            if self._unclosed.detach():
                try:
                    self._manifest = self._output.commit([Part.close(self._native)], None)
                finally:
                    _discard(self._output, self._native)
        if self._manifest is None:
            raise ValueError(f"the Writer of {self._output.layout.path} failed, and wrote nothing")
        return self._manifest

    def __enter__(self) -> Writer:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        elif self._unclosed.detach():
            _discard(self._output, self._native)
