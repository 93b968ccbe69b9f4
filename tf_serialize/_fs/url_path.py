"""A path on any file system of fsspec. The stores that need more have subclasses."""

from __future__ import annotations

import contextlib
import errno
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, ClassVar, TypeVar

from tf_serialize._base.optional import require
from tf_serialize._fs.connections import Connections
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.upload import Upload

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_Result = TypeVar("_Result")

_READ_AHEAD_BYTES = 4 << 20
_ERROR_NUMBERS = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}
_HTTP_ERROR_NUMBERS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT}
_NO_BUCKET = re.compile("(bucket|container) does not exist")
# What the drivers call the value that changes when an object is replaced, the best first.
_STAMP_FIELDS = ("generation", "ETag", "etag", "blob_id", "xet_hash")
_VERSION_FIELDS = (*_STAMP_FIELDS, "mtime", "last_modified", "created")
# The option that is for the cache of a chained URL, even if it is given among the store's.
CACHE_FOLDER = "cache_storage"


def version_in(info: dict[str, Any], fields: tuple[str, ...] = _VERSION_FIELDS) -> str:
    """Returns the best sign of an object's version in what a driver says of it, or ""."""
    return next((str(info[name]) for name in fields if info.get(name)), "")


class ConflictError(OSError):
    """A conditional write has found another version of the object."""


@dataclass(frozen=True, eq=False)
class UrlPath(FilePath):
    storage: Connections = field(repr=False)
    # The store's URL schemes; and its driver's module, with the extra that installs it.
    schemes: ClassVar[tuple[str, ...]] = ()
    needs: ClassVar[tuple[str, str] | None] = None

    @classmethod
    def driver_class(cls, scheme: str) -> Any:
        """Imports the driver. The error for a missing one says how to install it."""
        import fsspec

        if cls.needs:
            require(cls.needs[0], f"{scheme}://", cls.needs[1])
        return fsspec.get_filesystem_class(scheme)

    @property
    def url(self) -> str:
        """What the driver calls this path."""
        return self.text

    @property
    def host(self) -> str:
        """The URL's scheme and host. Paths with the same one share a driver."""
        return "/".join(self.text.split("/", 3)[:3])

    def _connect(self) -> AbstractFileSystem:
        scheme = self.host.partition("://")[0]
        driver = self.driver_class(scheme)
        general, own = self.storage.options_for([scheme, *self.schemes])
        general.pop(CACHE_FOLDER, None)
        options = driver._get_kwargs_from_urls(self.host) | general | own
        if self.host in self.storage.passwords:
            options["password"] = self.storage.passwords[self.host]
        # fsspec's own cache would keep the credentials for as long as the process lasts.
        file_system = driver(**options | {"skip_instance_cache": True})
        # A cached listing would hide what another machine has committed. A driver that keeps its
        # listings in a plain dict cannot do without them, but lasts for only one call.
        if not isinstance(file_system.dircache, dict):
            file_system.dircache.use_listings_cache = False
        return file_system

    def at(self, text: str) -> UrlPath:
        return type(self)(text, self.storage)

    def __truediv__(self, name: str) -> UrlPath:
        return self.at(super().__truediv__(name).text)

    def _http_status(self, error: Exception) -> int:
        """Returns the status behind an error that the driver has not translated, or 0."""
        return 0

    @contextlib.contextmanager
    def driver(self) -> Iterator[AbstractFileSystem]:
        """Gives the driver, and reports its errors as `reporting` does."""
        with self.reporting():
            driver = self.storage.driver(self.host, self._connect)
            # A driver with one connection, such as SFTP's, hangs if two threads use it at once.
            with contextlib.nullcontext() if driver.async_impl else self.storage.lock:
                yield driver

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns the block's errors into OSErrors that name the path, and show no credentials."""
        try:
            yield
        except ConflictError:
            raise
        except Exception as error:
            number = _HTTP_ERROR_NUMBERS.get(self._http_status(error), errno.EIO)
            number = next((n for k, n in _ERROR_NUMBERS.items() if isinstance(error, k)), number)
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            if not cause.startswith(f"{self.text}: "):
                is_absent = number == errno.ENOENT and not _NO_BUCKET.search(cause)
                cause = f"{self.text}: {'No such object' if is_absent else cause}"
            raise OSError(number, self.storage.without_secrets(cause)) from None

    def info(self) -> dict[str, Any]:
        """Returns what the driver says of the path, or {} if nothing is there."""
        with contextlib.suppress(FileNotFoundError), self.driver() as fs:
            return dict(fs.info(self.url))
        return {}

    def exists(self) -> bool:
        return bool(self.info())

    def is_folder(self) -> bool:
        return self.info().get("type") == "directory"

    def size(self) -> int:
        with self.driver() as fs:
            return int(fs.info(self.url)["size"])

    def version(self) -> str:
        """Returns a token that changes when the object is replaced, or "" if there is no object."""
        info = self.info()
        return (version_in(info) or str(info["size"])) if info.get("type") == "file" else ""

    def stamp(self) -> str:
        # A web server derives its ETag from mtime and size, which do not prove the content.
        return "" if self.text.startswith("http") else version_in(self.info(), _STAMP_FIELDS)

    def listing(self) -> list[tuple[str, int | None]]:
        """Returns each name in a folder with its size, which is None for a folder."""
        with self.driver() as fs:
            own = fs._strip_protocol(self.url).strip("/")
            return [
                (name.rpartition("/")[2], None if info["type"] == "directory" else info["size"])
                for info in fs.ls(self.url, detail=True)
                if (name := info["name"].strip("/")) != own
            ]

    def entries(self) -> list[tuple[str, bool]]:
        with contextlib.suppress(FileNotFoundError):
            return sorted({name: size is None for name, size in self.listing() if name}.items())
        return []

    def listed_sizes(self) -> dict[str, int]:
        # A reader may have the right to get objects, but not to list them.
        with contextlib.suppress(OSError):
            return {name: size for name, size in self.listing() if size is not None}
        return {}

    def glob(self) -> list[str]:
        # The driver names its matches in its own way, so only what lies below `top` is taken.
        start = self.text.removesuffix(self.url)
        top = self.at(start + re.split(r"[*?[]", self.url)[0] + "*").parent
        assert isinstance(top, UrlPath)
        with contextlib.suppress(FileNotFoundError), self.driver() as fs:
            own = fs._strip_protocol(top.url).strip("/")
            depth = own.count("/") + 1 if own else 0
            below = (name.strip("/").split("/")[depth:] for name in fs.glob(self.url))
            return [(top / "/".join(names) if names else top).text for names in below]
        return []

    def _with_parents(self, make: Callable[[AbstractFileSystem], _Result]) -> _Result:
        """Runs `make`, creating missing folders, but not on a store: that may make a bucket."""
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
            file: IO[bytes] = fs.open(self.url, mode, _READ_AHEAD_BYTES, **cache)
            return file

    def read_bytes(self) -> bytes:
        with self.driver() as fs:
            return bytes(fs.cat_file(self.url))

    def _fetch(self, offset: int, size: int) -> bytes:
        with self.driver() as fs:
            return fs.cat_file(self.url, start=offset, end=offset + size)

    def read_range(self, offset: int, size: int) -> bytes:
        content, failure = b"", None
        try:
            content = self._fetch(offset, size) if size else b""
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
        return _StreamedUpload(self)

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


class _StreamedUpload(Upload):
    """Uploads through any driver's file object. The file may be visible before it is complete."""

    path: UrlPath
    _file: IO[bytes] | None = None

    def start(self) -> None:
        self._file = self.path.open("wb")

    def send(self, number: int, content: bytes, last: bool) -> None:
        assert self._file
        with self.path.driver():
            self._file.write(content)

    def complete(self) -> None:
        if self._file:
            with self.path.driver():
                self._file.close()

    def abort(self) -> None:
        self.complete()
        self.path.remove()
