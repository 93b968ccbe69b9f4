"""A path on any file system of fsspec. S3 and GCS have subclasses."""

from __future__ import annotations

import contextlib
import errno
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, TypeVar

from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.upload import StreamedUpload, Upload

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

    from tf_serialize._fs.storage import Storage

_Result = TypeVar("_Result")

_READ_AHEAD_BYTES = 4 << 20
_ERROR_NUMBERS = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}
# What the drivers call the value that changes when an object is replaced, the best first.
_VERSION_FIELDS = ("generation", "ETag", "etag", "mtime", "last_modified", "created")


class ConflictError(OSError):
    """A conditional write has found another version of the object."""


@dataclass(frozen=True, eq=False)
class UrlPath(FilePath):
    storage: Storage = field(repr=False)

    def at(self, text: str) -> UrlPath:
        return type(self)(text, self.storage)

    def __truediv__(self, name: str) -> UrlPath:
        return self.at(super().__truediv__(name).text)

    @contextlib.contextmanager
    def driver(self) -> Iterator[AbstractFileSystem]:
        """Its errors become OSErrors that name the path, and show no credentials."""
        try:
            driver = self.storage.file_system(self.text)
            # A driver with one connection, such as SFTP's, hangs if two threads use it at once.
            with contextlib.nullcontext() if driver.async_impl else self.storage.lock:
                yield driver
        except ConflictError:
            raise
        except Exception as error:
            number = next((n for k, n in _ERROR_NUMBERS.items() if isinstance(error, k)), errno.EIO)
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            if not cause.startswith(f"{self.text}: "):
                is_absent = number == errno.ENOENT and "bucket does not exist" not in cause
                cause = f"{self.text}: {'No such object' if is_absent else cause}"
            raise OSError(number, self.storage.without_secrets(cause)) from None

    def _info(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError), self.driver() as fs:
            return dict(fs.info(self.text))
        return {}

    def exists(self) -> bool:
        return bool(self._info())

    def is_folder(self) -> bool:
        return self._info().get("type") == "directory"

    def size(self) -> int:
        with self.driver() as fs:
            return int(fs.info(self.text)["size"])

    def version(self) -> str:
        """Returns what changes when the object is replaced, or "" if there is none."""
        info = self._info()
        found = next((info[name] for name in _VERSION_FIELDS if info.get(name)), info.get("size"))
        return str(found) if info.get("type") == "file" else ""

    def stamp(self) -> str:
        # A web server makes its ETag of the mtime and the size.
        info = {} if self.text.startswith("http") else self._info()
        return str(info.get("generation") or info.get("ETag") or info.get("etag") or "")

    def _listing(self) -> list[tuple[str, int | None]]:
        """Returns each name in a folder with its size, which is None for a folder."""
        with self.driver() as fs:
            own = fs._strip_protocol(self.text).strip("/")
            return [
                (name.rpartition("/")[2], None if info["type"] == "directory" else info["size"])
                for info in fs.ls(self.text, detail=True)
                if (name := info["name"].strip("/")) != own
            ]

    def entries(self) -> list[tuple[str, bool]]:
        with contextlib.suppress(FileNotFoundError):
            return sorted({name: size is None for name, size in self._listing() if name}.items())
        return []

    def listed_sizes(self) -> dict[str, int]:
        # A reader may have the right to get objects, but not to list them.
        with contextlib.suppress(OSError):
            return {name: size for name, size in self._listing() if size is not None}
        return {}

    def glob(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self.driver() as fs:
            start = self.text.removesuffix(fs._strip_protocol(self.text))
            return [start + name.rstrip("/") for name in fs.glob(self.text)]
        return []

    def _with_parents(self, make: Callable[[AbstractFileSystem], _Result]) -> _Result:
        """Only a file system with real folders gets any. Elsewhere, that could make a bucket."""
        with self.driver() as fs:
            try:
                return make(fs)
            except FileNotFoundError:
                if fs.async_impl:
                    raise
                fs.makedirs(fs._strip_protocol(self.parent.text), exist_ok=True)
                return make(fs)

    def open(self, mode: str, reads_ahead: bool = True) -> IO[bytes]:
        if mode != "rb":
            return self._with_parents(lambda fs: fs.open(self.text, mode))
        with self.driver() as fs:
            cache = {"cache_type": "readahead" if reads_ahead else "none"}
            file: IO[bytes] = fs.open(self.text, mode, _READ_AHEAD_BYTES, **cache)
            return file

    def read_bytes(self) -> bytes:
        with self.driver() as fs:
            return bytes(fs.cat_file(self.text))

    def read_range(self, offset: int, size: int) -> bytes:
        content, failure = b"", None
        try:
            with self.driver() as fs:
                content = fs.cat_file(self.text, start=offset, end=offset + size) if size else b""
        except (FileNotFoundError, PermissionError):
            raise
        except OSError as error:
            # A range that begins past the end is an error on most stores.
            failure = error
        if len(content) == size or len(content) == min(max(self.size() - offset, 0), size):
            return content
        raise failure or OSError(
            errno.EIO, f"{self}: the store gave {len(content)} bytes where {size} were asked for"
        )

    def put(self, content: bytes) -> None:
        self._with_parents(lambda fs: fs.pipe_file(self.text, content))

    def replace(self, version: str, content: bytes | None) -> None:
        """Replaces the object in one step, or removes it if `content` is None.

        A store with conditional writes raises ConflictError unless the object has this `version`.
        Other stores do not look.
        """
        if content is None:
            self.remove()
            return
        # On a file system, a file that is written in place could be seen half done.
        partial = self.parent / f".{secrets.token_hex(8)}.tmp"
        partial.put(content)
        partial.rename(self)

    def new_upload(self) -> Upload:
        return StreamedUpload(self)

    def unfinished_uploads(self) -> list[Upload]:
        """Returns anyone's uploads to this folder, if the store can list them."""
        return []

    def rename(self, target: FilePath) -> None:
        self.at(target.text)._with_parents(lambda fs: self._move(fs, target.text))

    def _move(self, fs: AbstractFileSystem, target: str) -> None:
        # `mv` and `rm` would take a name with brackets for a pattern.
        try:
            fs.cp_file(self.text, target)
        except NotImplementedError:
            fs.mv(self.text, target)
        else:
            fs.rm_file(self.text)

    def remove(self) -> None:
        """Removes the object, if it is there."""
        with contextlib.suppress(FileNotFoundError), self.driver() as fs:
            fs.rm_file(fs._strip_protocol(self.text))

    def remove_if_empty(self) -> None:
        # On an object store a folder goes with its last file, and `rmdir` would remove a bucket.
        with contextlib.suppress(OSError), self.driver() as fs:
            if not fs.async_impl:
                fs.rmdir(self.text)
