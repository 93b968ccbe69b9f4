"""fsspec's chained URLs: a local cache before a store, and the members of a zip file in one.

fsspec's own caches go by an object's name alone, and show a download that is half done. They would
serve an old manifest or an old table in silence, so the cache here takes their place.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import io
import os
import re
import tempfile
from dataclasses import dataclass, field, replace
from typing import IO, Any

from tf_serialize._fs.locks import open_lock_file
from tf_serialize._fs.paths import FilePath, LocalPath
from tf_serialize._fs.url_path import CACHE_FOLDER, UrlPath, version_in
from tf_serialize._fs.zip_archive import Archive, Recent

CACHES = ("simplecache", "filecache", "blockcache", "cached")
# In a path's text the member follows its zip file, so that names can be added at the end.
IN_ZIP = "::zip://"
ZIP_ENDING = re.compile(r"(?<=[^/])\.zip(?=/|\Z)", re.IGNORECASE)
# Options of fsspec's own caches, which are accepted and ignored.
_MOOT_OPTIONS = {"cache_check", "check_files", "expiry_time", "same_names"}


@dataclass(frozen=True, eq=False)
class _ChainedPath(UrlPath):
    # A path in the store behind the cache, or the zip file.
    behind: UrlPath = field(repr=False)

    def at(self, text: str) -> UrlPath:
        return replace(self, text=text)

    def check_writable(self) -> None:
        raise ValueError(
            f"{self} cannot be an output, since a chained URL is only for reading. Give the "
            "store's own URL, without `::`"
        )


class _MemberFile(io.RawIOBase):
    def __init__(self, path: FilePath) -> None:
        self._path, self._size, self._place = path, path.size(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        place = (0, self._place, self._size)[whence] + offset
        if place < 0:
            raise OSError(errno.EINVAL, f"{self._path}: a seek leads before its start")
        self._place = place
        return place

    def readinto(self, buffer: Any) -> int:
        content = self._path.read_range(self._place, len(buffer))
        buffer[: len(content)] = content
        self._place += len(content)
        return len(content)


class ZipMember(_ChainedPath):
    """A file or a folder inside a zip file, or the zip itself as a folder."""

    @property
    def url(self) -> str:
        return self.text.removeprefix(self.host)

    @property
    def host(self) -> str:
        return self.behind.text + IN_ZIP

    @property
    def steps(self) -> list[str]:
        *above, name = self.behind.steps
        return [*above, ZIP_ENDING.sub("", name), *filter(None, self.url.split("/"))]

    def _open_archive(self) -> Archive:
        file: FilePath = self.behind
        if file.text.startswith("file://") and IN_ZIP not in file.text:
            file = LocalPath(file.text.removeprefix("file://"))
        return Archive(file, self.storage.driver(IN_ZIP, Recent))

    @property
    def _archive(self) -> Archive:
        archive: Archive = self.storage.driver(self.host, self._open_archive)
        return archive

    def info(self) -> dict[str, Any]:
        if member := self._archive.members.get(self.url):
            return {"type": "file", "size": member.file_size}
        return {"type": "directory", "size": 0} if self.url in self._archive.folders else {}

    def listing(self) -> list[tuple[str, int | None]]:
        return list(self._archive.folders.get(self.url, {}).items())

    def glob(self) -> list[str]:
        from fsspec.utils import glob_translate

        names = filter(None, [*self._archive.members, *self._archive.folders])
        return [self.host + n for n in filter(re.compile(glob_translate(self.url)).match, names)]

    def size(self) -> int:
        if self.url not in self._archive.members:
            raise OSError(errno.ENOENT, f"{self}: No such member")
        return self._archive.members[self.url].file_size

    def open(self, mode: str, reads_ahead: bool = True) -> IO[bytes]:
        return io.BufferedReader(_MemberFile(self), 1 << 16)

    def read_bytes(self) -> bytes:
        return self.read_range(0, self.size())

    def read_range(self, offset: int, size: int) -> bytes:
        return self._archive.read_range(self.url, offset, min(size, self.size()))

    def put(self, content: bytes) -> None:
        raise OSError(errno.EROFS, f"{self}: a zip is only for reading")


class CachedPath(_ChainedPath):
    """Reads a local copy of the object's present version. Listings and documents are not cached."""

    @property
    def _remote(self) -> UrlPath:
        return self.behind.at(self.text.partition("::")[2])

    def cache_folder(self) -> str:
        """Returns where the copies are kept. It refuses options that would have no effect."""
        general, own = self.storage.options_for([self.text.partition("::")[0]])
        if unknown := own.keys() - _MOOT_OPTIONS - {CACHE_FOLDER}:
            raise ValueError(f"{self}: a cache takes {CACHE_FOLDER!r}, but not {min(unknown)!r}")
        given = (general | own).get(CACHE_FOLDER, "TMP")
        # Of a list of folders, fsspec writes to the last.
        folder = given[-1] if isinstance(given, list | tuple) else given
        return self.storage.temporary if folder == "TMP" else os.path.expanduser(folder)

    def info(self) -> dict[str, Any]:
        return self._remote.info()

    def listing(self) -> list[tuple[str, int | None]]:
        return self._remote.listing()

    def glob(self) -> list[str]:
        return [f"{self.text.partition('::')[0]}::{match}" for match in self._remote.glob()]

    def stamp(self) -> str:
        return self._remote.stamp()

    def read_bytes(self) -> bytes:
        return self._remote.read_bytes()

    def size(self) -> int:
        return int(self._seen()["size"])

    def open(self, mode: str, reads_ahead: bool = True) -> IO[bytes]:
        return self._copy().open("rb")

    def read_range(self, offset: int, size: int) -> bytes:
        return self._copy().read_range(offset, size)

    def _seen(self) -> dict[str, Any]:
        """Returns the object's size, version and cache path, fixed when this call first asked."""
        if self.text not in self.storage.seen:
            if not (info := self.info()):
                raise OSError(errno.ENOENT, f"{self}: No such object")
            # If the store reports no version, a copy cannot be trusted beyond this call.
            folder = self.cache_folder() if version_in(info) else self.storage.temporary
            key = repr((os.getuid(), self._remote.text, version_in(info), info["size"]))
            copy = os.path.abspath(f"{folder}/{hashlib.sha256(key.encode()).hexdigest()}")
            seen = {"size": info["size"], "version": version_in(info), "copy": LocalPath(copy)}
            self.storage.seen.setdefault(self.text, seen)
        return self.storage.seen[self.text]

    def _copy(self) -> LocalPath:
        """Returns the local copy. Of the threads and processes that lack it, one fetches it."""
        copy: LocalPath = self._seen()["copy"]
        if not copy.exists():
            os.makedirs(copy.parent.text, exist_ok=True)
            with open_lock_file(f"{copy}.lock") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not copy.exists():
                    self._download(copy)
                with contextlib.suppress(FileNotFoundError):
                    os.remove(f"{copy}.lock")
        return copy

    def _download(self, copy: LocalPath) -> None:
        remote, seen = self._remote, self._seen()
        with tempfile.TemporaryDirectory(".part", dir=copy.parent.text) as folder:
            partial = LocalPath(folder) / "object"
            with remote.driver() as fs:
                fs.get_file(remote.url, partial.text)
            if (partial.size(), version_in(remote.info())) != (seen["size"], seen["version"]):
                raise OSError(errno.EIO, f"{self} has been replaced since it was opened")
            # Keep it private: others who can read this folder may have no access to the store.
            os.chmod(partial.text, 0o600)
            partial.flush()
            partial.rename(copy)
