"""The Writer class, for records that arrive over time."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import TracebackType

from tf_serialize._base.optional import no_autograph
from tf_serialize._base.progress import progress_bar
from tf_serialize._columns.source import Outcome, Redo, Source
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.storage import AnyPath, to_path
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.encodings import Encodings
from tf_serialize._schema.structure import Value
from tf_serialize._sources import append_batch
from tf_serialize._sources.rows import RowBuffer
from tf_serialize._sources.sink import Sink
from tf_serialize._write.destination import Outputs, open_destination
from tf_serialize._write.draining import appending, drain
from tf_serialize._write.write import FOR_SOURCES, results, sorted_options


def _discard_unclosed(path: FilePath, cleanup: ExitStack, pid: int) -> None:
    # A forked child must not clear away what its parent is writing.
    if os.getpid() == pid:
        cleanup.close()
        warnings.warn(f"a Writer was never closed, so {path} was not written", stacklevel=1)


class Writer:
    """Writes data that arrives over time. The output appears when it is closed, whole.

    Leaving a `with` block closes it, or discards everything if the block raised. It is safe from
    several threads.

    Args:
      path: as for `write`.
      schema, encodings, sequences: as for `write`.
      **options: the others of `write`, except `batched` and `csv_options`. A bar shows only if
        asked for.
    """

    def __init__(
        self,
        path: AnyPath,
        *,
        schema: Value = None,
        encodings: Encodings = None,
        sequences: Iterable[str] = (),
        **options: Value,
    ) -> None:
        given = {"schema": schema, "encodings": encodings, "sequences": sequences, **options}
        data, files = sorted_options(given, "Writer", lacks=("batched", *FOR_SOURCES))
        output, progress = to_path(path, given.get("storage_options")), bool(given.get("progress"))
        with ExitStack() as stack:
            destination = stack.enter_context(open_destination(Outputs, output, files))
            destination.check(
                destination.names, data.schema.record_type if data.schema.is_whole else None
            )
            self._destination, self._path = destination, destination.layout.path
            self._sink = Sink(appending(data, destination))
            self._staging = destination.staging(destination.names)
            self._native = self._staging.open_writer()
            stack.callback(self._native.release)
            shuffles = bool(destination.options.shuffle)
            stack.enter_context(
                progress_bar(progress, None, self._native.progress, shuffles=shuffles)
            )
            self._cleanup = stack.pop_all()
        self._rows = RowBuffer(self._sink, self._native)
        self._lock = threading.Lock()
        self._takes_records = False
        self._failure: BaseException | None = None
        self._result: Value = None
        self._process = os.getpid()
        # The one process that may add rows, until the Writer is closed or has failed.
        self._open_in: int | None = self._process
        self._unclosed = weakref.finalize(
            self, _discard_unclosed, self._path, self._cleanup, self._process
        )

    def _check_open(self) -> None:
        path = self._path
        if os.getpid() != self._process:
            raise ValueError(f"the Writer of {path} belongs to the process that forked this one")
        if not self._unclosed.alive:
            raise ValueError(f"the Writer of {path} is closed")
        if self._failure:
            raise ValueError(f"the Writer of {path} has failed: {self._failure}") from self._failure

    def add(self, row: Value) -> None:
        """Adds one row: a dict or tuple of Python or NumPy values, which may be reused afterwards.

        Rows are encoded in blocks, so a bad row's error may come from a later call, or `close`.
        """
        with self._lock:
            if self._open_in != os.getpid():
                self._check_open()
            if self._rows.add(row):
                self._keeping_errors(self._rows.flush)

    def add_batch(self, batch: Value) -> None:
        """Adds anything that `write` takes as one batch, such as a dict of arrays or a table."""

        def append() -> None:
            self._rows.flush()
            append_batch(self._sink, self._native, batch, "this batch")

        with self._lock:
            self._check_open()
            self._keeping_errors(append)

    def _keeping_errors(self, step: Callable[[], None]) -> None:
        """Runs a step. A failure is permanent, since the step may have written some rows."""
        try:
            step()
        except BaseException as error:
            self._failure, self._open_in = error, None
            raise

    @no_autograph
    def write(self, records: Value) -> None:
        """Writes ready records: a string tensor of any rank, in C order.

        It is a graph op, so it also works inside a `tf.function`. One call's records stay
        together.
        """
        from tf_serialize._tf.source import write_records

        self._check_open()
        self._takes_records = True
        if self._rows or self._sink.num_rows:
            with self._lock:
                self._keeping_errors(self._rows.flush)
        write_records(records, self._native.handle)

    def _finish(self, _: NativeWriter) -> Outcome:
        if self._failure:
            raise self._failure
        self._rows.flush()
        sink, declared = self._sink, self._sink.options.schema
        grown = sink.finish() if sink.num_rows or declared.tree else None
        if isinstance(grown, Redo) and self._takes_records:
            raise ValueError(
                "a Writer that takes both ready records and rows needs a whole `schema`"
            )
        # Ready records have no schema unless the user declared one.
        return None if self._takes_records and not declared.tree else grown

    def close(self) -> Value:
        """Commits the output, or raises the first error that writing met.

        Returns:
          The manifest or, with `splits`, a dict of them.
        """
        with self._lock:
            if os.getpid() != self._process:
                self._check_open()
            self._open_in = None
            if self._unclosed.detach():
                with self._cleanup:
                    written = drain(Source(self._finish), self._staging, False, self._native)
                    self._result = results(self._destination.commit([written]))
        if self._result is None:
            raise ValueError(f"the Writer of {self._path} failed, and wrote nothing")
        return self._result

    def __enter__(self) -> Writer:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        elif os.getpid() == self._process and self._unclosed.detach():
            self._open_in = None
            self._cleanup.close()
