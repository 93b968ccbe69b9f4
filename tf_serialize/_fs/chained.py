"""fsspec's chained URLs: a local cache before a store, and the members of a zip file in one.

fsspec's own caches go by an object's name alone, and show a download that is half done. They would
serve an old manifest or an old table in silence, so the cache here takes their place.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import tempfile
from dataclasses import dataclass, field, replace
from typing import IO, Any

from tf_serialize._fs.locks import open_lock_file
from tf_serialize._fs.paths import LocalPath
from tf_serialize._fs.url_path import CACHE_FOLDER, UrlPath, version_in

CACHES = ("simplecache", "filecache", "blockcache", "cached")
# In a path's text the member follows its zip file, so that names can be added at the end.
IN_ZIP = "::zip://"
# These say when fsspec's caches ask the store again, and how they name their files.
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


class ZipMember(_ChainedPath):
    @property
    def url(self) -> str:
        return self.text.removeprefix(self.host)

    @property
    def host(self) -> str:
        return self.behind.text + IN_ZIP

    def _http_status(self, error: Exception) -> int:
        # Older versions of fsspec pass on zipfile's own error for a member that is absent.
        return 404 if isinstance(error, KeyError) else 0

    def _connect(self) -> Any:
        file = self.behind.open("rb", reads_ahead=False)
        return self.driver_class("zip")(file, skip_instance_cache=True)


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
        """Describes the version that this call reads: the one that it found first."""
        if self.text not in self.storage.seen:
            if not (info := self.info()):
                raise OSError(errno.ENOENT, f"{self}: No such object")
            # Where the store tells of no version, a copy cannot be trusted beyond this call.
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
            # Whoever may read the cache's folder need not have the right to read the store.
            os.chmod(partial.text, 0o600)
            partial.flush()
            partial.rename(copy)
