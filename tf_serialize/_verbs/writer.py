"""The Writer class, for records that arrive over time."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from contextlib import ExitStack
from types import TracebackType

from tf_serialize._model.optional import no_autograph
from tf_serialize._model.structure import Value
from tf_serialize._store.options import FileOptions
from tf_serialize._store.output import Output, Staged, open_output
from tf_serialize._store.paths import AnyPath, to_path
from tf_serialize._verbs.progress import progress_bar
from tf_serialize._verbs.schema import Manifest, public_manifest


def _discard_unclosed(output: Output, cleanup: ExitStack, pid: int) -> None:
    # A forked child must not clear away what its parent is writing.
    if os.getpid() == pid:
        cleanup.close()
        warnings.warn(
            f"a Writer was never closed, so {output.layout.path} was not written", stacklevel=1
        )


class Writer:
    """Writes records that arrive over time. The output appears when it is closed, whole.

    Leaving a `with` block closes it, or discards everything if the block raised.

    Args:
      path: a folder for shards, or one file if it ends in `.tfrecord` or `.tfrecords`.
      **options: `num_shards`, `shard_bytes`, `compression`, `compression_level`, `index`,
        `overwrite`, `sync` and `progress`, as for `write`. A bar shows only if asked for.
    """

    def __init__(self, path: AnyPath, **options: Value) -> None:
        progress = bool(options.pop("progress", False))
        with ExitStack() as stack:
            self._output = stack.enter_context(open_output(to_path(path), FileOptions(**options)))
            self._native = self._output.open_writer()
            stack.callback(self._native.release)
            stack.enter_context(progress_bar(progress, None, self._native.progress))
            self._cleanup = stack.pop_all()
        self._closing = threading.Lock()
        self._manifest: Manifest | None = None
        self._unclosed = weakref.finalize(
            self, _discard_unclosed, self._output, self._cleanup, os.getpid()
        )

    @no_autograph
    def write(self, records: Value) -> None:
        """Writes a string tensor of any rank, in C order.

        It is a graph op, so it also works inside a `tf.function`. Calls from several threads are
        safe, and each call's records stay together.
        """
        from tf_serialize._tf.source import write_records

        if not self._unclosed.alive:
            raise ValueError(f"the Writer of {self._output.layout.path} is closed")
        write_records(records, self._native.handle)

    def close(self) -> Manifest:
        """Commits the output, or raises the first error that writing met."""
        with self._closing:
            if self._unclosed.detach():
                with self._cleanup:
                    committed = self._output.commit([Staged.close(self._native)], None)
                    self._manifest = public_manifest(committed)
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
            self._cleanup.close()
