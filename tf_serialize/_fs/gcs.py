"""Google Cloud Storage, through gcsfs."""

from __future__ import annotations

import contextlib
import errno
import json
import secrets
from typing import Any
from urllib.parse import quote

from tf_serialize._fs.upload import Upload
from tf_serialize._fs.url_path import ConflictError, UrlPath

_ABORT_SECONDS = 2
_BINARY = {"Content-Type": "application/octet-stream"}
# By default, the store serves a public object from its caches for an hour after it is replaced.
_METADATA = {"cacheControl": "no-cache"}


class GcsPath(UrlPath):
    schemes, needs = ("gs", "gcs"), ("gcsfs", "gcs")

    @classmethod
    def driver_class(cls, scheme: str) -> Any:
        super().driver_class(scheme)
        # The class that gcsfs registers opens a gRPC channel, which hangs in a forked child.
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem

    def _http_status(self, error: Exception) -> int:
        # For a 403, gcsfs raises a plain OSError. An anonymous reader gets a 401 in its place.
        return 403 if str(error).startswith("Forbidden: ") else getattr(error, "code", 0)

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

    @property
    def metadata(self) -> dict[str, str]:
        return {"name": self.text.split("/", 3)[3]} | _METADATA

    def insert(self, kind: str, **arguments: Any) -> Any:
        url = self._url("/upload", with_key=False)
        return self.call("POST", url, uploadType=kind, **arguments)[0]

    def read_bytes(self) -> bytes:
        # Some versions of gcsfs ask for the size first, which may be that of an earlier object.
        return bytes(self.call("GET", self._url("/download"), alt="media")[1])

    def put(self, content: bytes, **condition: str) -> None:
        # Only a request in several parts carries metadata beside the content.
        boundary = secrets.token_hex(16)
        start = (
            f"--{boundary}\r\nContent-Type: application/json\r\n\r\n{json.dumps(self.metadata)}\r\n"
            f"--{boundary}\r\nContent-Type: application/octet-stream\r\n\r\n"
        )
        body = b"".join([start.encode(), content, f"\r\n--{boundary}--".encode()])
        headers = {"Content-Type": f'multipart/related; boundary="{boundary}"'}
        self.insert("multipart", data=body, headers=headers, **condition)

    def replace(self, version: str, content: bytes | None) -> None:
        # Generation 0 stands for no object.
        condition = {"ifGenerationMatch": version or "0"}
        if content is None:
            self.call("DELETE", self._url(""), **condition)
        else:
            self.put(content, **condition)

    def new_upload(self) -> Upload:
        return _ResumableUpload(self)


class _ResumableUpload(Upload):
    path: GcsPath
    _session = ""
    _sent = 0

    def start(self) -> None:
        self._session = self.path.insert("resumable", json=self.path.metadata)["Location"]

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
        """Does nothing: the last chunk, which states the total size, has made the object."""

    def abort(self) -> None:
        # The store forgets a session after a week, and never shows it, so this need not wait.
        with contextlib.suppress(OSError):
            if self._session:
                self.path.call("DELETE", self._session, timeout=_ABORT_SECONDS)
