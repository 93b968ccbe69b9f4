"""Google Cloud Storage, through gcsfs."""

from __future__ import annotations

import contextlib
import errno
from typing import Any
from urllib.parse import quote

from tf_serialize._fs.upload import ConflictError, Upload
from tf_serialize._fs.url_path import UrlPath

# Every chunk of a resumable upload but the last is a multiple of this.
_CHUNK_UNIT = 256 << 10
_ABORT_SECONDS = 2
_BINARY = {"Content-Type": "application/octet-stream"}


class GcsPath(UrlPath):
    def call(self, method: str, url: str, **arguments: Any) -> Any:
        """Makes one request, with the driver's retries. Returns the answer's headers."""
        with self.driver() as fs:
            try:
                return fs.call(method, url, **arguments)[0]
            except FileExistsError:
                raise ConflictError(f"another writer has changed {self}") from None

    def insert(self, kind: str, replaces: str | None, **arguments: Any) -> Any:
        bucket, _, key = self.text.partition("://")[2].partition("/")
        with self.driver() as fs:
            url = f"{fs._location}/upload/storage/v1/b/{quote(bucket)}/o"
        # Generation 0 stands for no object.
        generation = None if replaces is None else replaces or "0"
        return self.call(
            "POST", url, uploadType=kind, name=key, ifGenerationMatch=generation, **arguments
        )

    def put(self, content: bytes, replaces: str | None = None) -> None:
        self.insert("media", replaces, data=content, headers=dict(_BINARY))

    def new_upload(self, replaces: str | None = None) -> Upload:
        return _ResumableUpload(self, replaces)


class _ResumableUpload(Upload):
    """The chunk that states the total size makes the object, so that one is held back."""

    path: GcsPath
    _session = ""
    _sent = 0

    def start(self) -> None:
        """A small object needs no session, so that waits for the first whole chunk."""

    def _send_chunk(self, content: bytes, total: str) -> Any:
        span = f"bytes {self._sent}-{self._sent + len(content) - 1}/{total}"
        headers = _BINARY | {"Content-Range": span}
        return self.path.call("PUT", self._session, data=content, headers=headers)

    def send(self, number: int, content: bytes, last: bool) -> None:
        if last:
            whole = max(len(content) - 1, 0) // _CHUNK_UNIT * _CHUNK_UNIT
            content, self.held = content[:whole], content[whole:]
        if content and not self._session:
            self._session = self.path.insert("resumable", self.replaces, json={})["Location"]
        while content:
            # The store may keep only a part of a chunk, and says how much it has.
            kept = int(self._send_chunk(content, "*").get("Range", "0--1").partition("-")[2]) + 1
            if kept <= self._sent:
                raise OSError(errno.EIO, f"{self.path}: the store has kept nothing of a chunk")
            content, self._sent = content[kept - self._sent :], kept

    def _complete(self) -> None:
        if not self._session:
            self.path.put(self.held, self.replaces)
        elif "Range" in self._send_chunk(self.held, str(self._sent + len(self.held))):
            raise OSError(errno.EIO, f"{self.path}: the store has not kept the last chunk")

    def _abort(self) -> None:
        # The store forgets a session after a week, and never shows it, so this need not wait.
        with contextlib.suppress(OSError):
            if self._session:
                self.path.call("DELETE", self._session, timeout=_ABORT_SECONDS)
