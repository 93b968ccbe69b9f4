"""Google Cloud Storage, through gcsfs."""

from __future__ import annotations

import contextlib
import errno
from typing import Any
from urllib.parse import quote

from tf_serialize._fs.upload import Upload
from tf_serialize._fs.url_path import ConflictError, UrlPath

_ABORT_SECONDS = 2
_BINARY = {"Content-Type": "application/octet-stream"}


class GcsPath(UrlPath):
    def call(self, method: str, url: str, **arguments: Any) -> Any:
        """Makes one request, with the driver's retries. Returns the answer's headers and body."""
        with self.driver() as fs:
            try:
                return fs.call(method, url, **arguments)
            except FileExistsError:
                raise ConflictError(f"another writer has changed {self}") from None

    def _url(self, service: str, with_key: bool = True) -> str:
        bucket, _, key = self.text.partition("://")[2].partition("/")
        with self.driver() as fs:
            objects = f"{fs._location}{service}/storage/v1/b/{quote(bucket)}/o"
        return f"{objects}/{quote(key, safe='')}" if with_key else objects

    def insert(self, kind: str, **arguments: Any) -> Any:
        key = self.text.split("/", 3)[3]
        url = self._url("/upload", with_key=False)
        return self.call("POST", url, uploadType=kind, name=key, **arguments)[0]

    def read_bytes(self) -> bytes:
        # Some versions of gcsfs ask for the size first, which may be that of an earlier object.
        return bytes(self.call("GET", self._url("/download"), alt="media")[1])

    def put(self, content: bytes) -> None:
        self.insert("media", data=content, headers=dict(_BINARY))

    def replace(self, version: str, content: bytes | None) -> None:
        # Generation 0 stands for no object.
        condition = {"ifGenerationMatch": version or "0"}
        if content is None:
            self.call("DELETE", self._url(""), **condition)
        else:
            self.insert("media", data=content, headers=dict(_BINARY), **condition)

    def new_upload(self) -> Upload:
        return _ResumableUpload(self)


class _ResumableUpload(Upload):
    path: GcsPath
    _session = ""
    _sent = 0

    def start(self) -> None:
        self._session = self.path.insert("resumable", json={})["Location"]

    def send(self, number: int, content: bytes, last: bool) -> None:
        total = self._sent + len(content) if last else "*"
        while content:
            span = f"bytes {self._sent}-{self._sent + len(content) - 1}/{total}"
            headers = _BINARY | {"Content-Range": span}
            answer, _ = self.path.call("PUT", self._session, data=content, headers=headers)
            if last and "Range" not in answer:
                return
            # The store may keep only a part of a chunk, and says how much it has.
            kept = int(answer.get("Range", "0--1").partition("-")[2]) + 1
            if kept <= self._sent:
                raise OSError(errno.EIO, f"{self.path}: the store has kept nothing of a chunk")
            content, self._sent = content[kept - self._sent :], kept

    def complete(self) -> None:
        """The chunk that states the total size has made the object."""

    def abort(self) -> None:
        # The store forgets a session after a week, and never shows it, so this need not wait.
        with contextlib.suppress(OSError):
            if self._session:
                self.path.call("DELETE", self._session, timeout=_ABORT_SECONDS)
