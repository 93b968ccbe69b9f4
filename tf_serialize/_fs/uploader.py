"""Cuts the files of one writer into parts, and sends those while the writer goes on."""

from __future__ import annotations

import collections
import os
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO

from tf_serialize._fs.paths import REQUESTS_AT_ONCE
from tf_serialize._fs.upload import Upload

# The most that is kept in memory: of parts that are being filled, of parts that are being sent,
# and of what uploads hold back until they are completed.
FILLING_BYTES = 48 << 20
SENDING_BYTES = 64 << 20
HELD_BYTES = 32 << 20
_REQUEST_BYTES = 1 << 20  # What a request counts for, at the least.


@dataclass
class _File:
    upload: Upload
    is_urgent: bool  # It is completed at once, since no one looks for it without a manifest.
    pieces: list[memoryview] = field(default_factory=list)
    filled: int = 0  # The bytes of the present part, of which the first `spilled` lie in `slot`.
    spilled: int = 0
    slot: int = 0
    parts: int = 0
    awaited: Future[None] | None = None  # What the next part must wait for.


class _Spill:
    """A store takes no small parts, so with many shards the unfinished ones wait on the disk."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._free: dict[int, list[int]] = collections.defaultdict(list)
        self._end = 0

    def add(self, file: _File) -> None:
        # The file has no name, so it goes with the process.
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
    """It keeps its first error. Different threads may write different files."""

    def __init__(self, start: Callable[[str], tuple[Upload, bool]], may_hold: bool = True) -> None:
        """`start` returns the upload for a name, and whether to complete that at once."""
        self._start, self._held = start, 0 if may_hold else HELD_BYTES
        self.uploads: dict[str, Upload] = {}
        self._files: dict[str, _File] = {}
        self._pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "tf_serialize")
        self._spill, self._process = _Spill(), os.getpid()
        self._changed = threading.Condition()
        self._filling = self._sending = 0
        self._error: BaseException | None = None

    def create(self, name: str) -> None:
        self._files[name] = _File(*self._start(name))
        self.uploads[name] = self._files[name].upload

    def append(self, name: str, content: bytes) -> None:
        file, rest = self._files[name], memoryview(content)
        with self._changed:
            self._wait_until(lambda: True)
            while rest:
                # A full part leaves only now, so that the last is never empty.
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
        """Makes every call fail, those that wait too."""
        self._fail(OSError("the writer is closed"))

    def stop(self) -> None:
        """When it returns, nothing more is sent. The uploads are still to be aborted."""
        if os.getpid() == self._process:
            self.interrupt()
            self._pool.shutdown()
            self._spill.close()

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            self._error = self._error or error
            self._changed.notify_all()

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        # A signal that another thread receives does not end a wait.
        while not self._changed.wait_for(lambda: self._error or condition(), 0.1):
            pass
        if self._error:
            raise self._error

    def _submit(
        self, size: int, after: Future[None] | None, step: Callable[[], None]
    ) -> Future[None]:
        cost = max(size, _REQUEST_BYTES)

        def run() -> None:
            try:
                # That was submitted earlier, so it never waits for this thread.
                if after:
                    after.result()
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
        upload.count(content)

        def put() -> None:
            upload.path.put(content)
            upload.is_open = False

        def send() -> None:
            upload.send(number, content, last)
            with self._changed:
                # An upload that replaces an object must wait for the commit.
                is_too_much = upload.replaces is None and self._held + len(upload.held) > HELD_BYTES
                self._held += len(upload.held) * (not is_too_much)
            if is_too_much and upload.held:
                upload.complete()

        if last and file.is_urgent and not number:
            self._submit(len(content), None, put)
            return
        file.awaited = file.awaited or self._submit(0, None, upload.start)
        sent = self._submit(len(content), file.awaited, send)
        file.awaited = sent if upload.in_order else file.awaited
