"""Cuts the files of one writer into parts, and sends those while the writer goes on."""

from __future__ import annotations

import collections
import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO

from tf_serialize._fs.paths import REQUESTS_AT_ONCE, FilePath, in_threads
from tf_serialize._fs.upload import Upload
from tf_serialize._fs.url_path import UrlPath

# The most that is kept in memory, of parts that are being filled and of parts that are being sent.
FILLING_BYTES = 48 << 20
SENDING_BYTES = 64 << 20
_REQUEST_BYTES = 1 << 20  # The least that a request counts against SENDING_BYTES.


@dataclass
class _File:
    upload: Upload
    pieces: list[memoryview] = field(default_factory=list)
    filled: int = 0  # The bytes of the present part, of which the first `spilled` lie in `slot`.
    spilled: int = 0
    slot: int = 0
    parts: int = 0
    # The request that starts the upload, and then one for each part.
    requests: list[Future[None]] = field(default_factory=list)


class _Spill:
    """A temporary file for unfinished parts. Stores refuse small parts, and shards may be many."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._free: dict[int, list[int]] = collections.defaultdict(list)
        self._end = 0

    def add(self, file: _File) -> None:
        # The file has no name, so it disappears when the process ends.
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        size = file.upload.part_bytes(file.parts)
        if not file.spilled:
            if not self._free[size]:
                self._free[size].append(self._end)
                self._end += size
            file.slot = self._free[size].pop()
        self._file.seek(file.slot + file.spilled)
        self._file.writelines(file.pieces)
        self._file.flush()
        file.pieces, file.spilled = [], file.filled

    def take(self, file: _File) -> bytes:
        assert self._file
        self._file.seek(file.slot)
        self._free[file.upload.part_bytes(file.parts)].append(file.slot)
        return self._file.read(file.spilled)

    def close(self) -> None:
        if self._file:
            self._file.close()


class Uploader:
    """Uploads a writer's files in parts, on threads.

    It completes each file when that is closed, since a store drops uploads that stay unfinished. It
    keeps its first error. Different threads may write different files.
    """

    def __init__(self, path_of: Callable[[str], FilePath]) -> None:
        self._path_of = path_of
        self._files: dict[str, _File] = {}
        self._unfinished: set[Upload] = set()
        self._pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "tf_serialize")
        self._spill, self._process = _Spill(), os.getpid()
        self._changed = threading.Condition()
        self._filling = self._sending = 0
        self._error: BaseException | None = None

    def create(self, name: str) -> None:
        path = self._path_of(name)
        assert isinstance(path, UrlPath)
        self._files[name] = _File(path.new_upload())

    def append(self, name: str, content: bytes) -> None:
        file, rest = self._files[name], memoryview(content)
        with self._changed:
            self._wait_until(lambda: True)
            while rest:
                # Send a full part only when more follows, so that the last is never empty.
                if file.filled == file.upload.part_bytes(file.parts):
                    self._send(file, last=False)
                piece = rest[: file.upload.part_bytes(file.parts) - file.filled]
                file.pieces.append(piece)
                file.filled += len(piece)
                self._filling += len(piece)
                rest = rest[len(piece) :]
            if self._filling > FILLING_BYTES and file.pieces:
                self._filling -= file.filled - file.spilled
                self._spill.add(file)

    def close(self, name: str) -> None:
        with self._changed:
            self._send(self._files.pop(name), last=True)

    def finish(self) -> None:
        """Returns once all that was closed has been sent."""
        with self._changed:
            self._wait_until(lambda: not self._sending)

    def interrupt(self) -> None:
        """Makes every later call fail, and those that are waiting too."""
        self._fail(OSError("the writer is closed"))

    def stop(self) -> None:
        """Stops sending, waits for the threads, and aborts the unfinished uploads."""
        if os.getpid() == self._process:
            self.interrupt()
            self._pool.shutdown()
            self._spill.close()
            # If the store cannot be reached, the next writer aborts them.
            with contextlib.suppress(OSError):
                in_threads(lambda upload: upload.abort(), list(self._unfinished))

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            self._error = self._error or error
            self._changed.notify_all()

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        # Poll, because a signal that another thread receives does not end a wait.
        while not self._changed.wait_for(lambda: self._error or condition(), 0.1):
            pass
        if self._error:
            raise self._error

    def _submit(
        self, size: int, after: Sequence[Future[None]], step: Callable[[], None]
    ) -> Future[None]:
        cost = max(size, _REQUEST_BYTES)

        def run() -> None:
            try:
                # Those were submitted earlier, so they never wait for this thread.
                for request in after:
                    request.result()
                if not self._error:
                    step()
            except BaseException as error:
                self._fail(error)
            with self._changed:
                self._sending -= cost
                self._changed.notify_all()

        self._sending += cost
        return self._pool.submit(run)

    def _send(self, file: _File, last: bool) -> None:
        self._wait_until(lambda: self._sending + min(file.filled, SENDING_BYTES) <= SENDING_BYTES)
        content = b"".join([self._spill.take(file) if file.spilled else b"", *file.pieces])
        upload, number = file.upload, file.parts
        self._filling -= file.filled - file.spilled
        file.pieces, file.filled, file.spilled, file.parts = [], 0, 0, number + 1
        if last and not number:
            self._submit(len(content), (), lambda: upload.path.put(content))
            return

        def complete() -> None:
            upload.complete()
            self._unfinished.remove(upload)

        if not number:
            self._unfinished.add(upload)
            file.requests.append(self._submit(0, (), upload.start))
        awaited = file.requests[-1 if upload.in_order else 0]
        file.requests.append(
            self._submit(len(content), [awaited], lambda: upload.send(number, content, last))
        )
        if last:
            self._submit(0, file.requests, complete)
