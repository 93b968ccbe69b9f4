"""Turns what users call a path into a FilePath, and keeps the options that its URL needs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, cast
from urllib.parse import unquote

from tf_serialize._base.text import option
from tf_serialize._fs.azure import AzurePath
from tf_serialize._fs.chained import CACHES, IN_ZIP, CachedPath, ZipMember
from tf_serialize._fs.connections import SECRET_NAME as SECRET_NAME
from tf_serialize._fs.connections import Connections, Passwords
from tf_serialize._fs.gcs import GcsPath
from tf_serialize._fs.hub import HubPath
from tf_serialize._fs.paths import FilePath, LocalPath
from tf_serialize._fs.s3 import S3Path
from tf_serialize._fs.url_path import UrlPath
from tf_serialize._native import urls

AnyPath = str | os.PathLike[str] | FilePath
Paths = AnyPath | Iterable[AnyPath]
StorageOptions = Mapping[str, Any] | None

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://([^/]*)(.*)", re.DOTALL)
# A link at the start of a chained URL: a cache, or a member of a zip file.
_LINK = re.compile(rf"(?:({'|'.join(CACHES)})(?:://)?|zip(?:://(.*?))?)::(.*)", re.DOTALL)
_STORES = {name: kind for kind in (S3Path, GcsPath, AzurePath, HubPath) for name in kind.schemes}
# These drivers cache nothing about their stores, so calls can share them.
_SHARED = (*S3Path.schemes, *GcsPath.schemes, *AzurePath.schemes, "memory")


class Storage(Connections):
    """Makes the paths of one call, and serves C++'s reads of them under its `number`."""

    def __init__(
        self, options: Mapping[str, Any], passwords: Passwords, is_shared: bool = False
    ) -> None:
        super().__init__(options, passwords)
        self.number = urls.serve_reads(self, is_shared)

    def __reduce__(self) -> str | tuple[object, ...]:
        return (Storage, (self._options, self.passwords)) if self.number else "_WITHOUT_OPTIONS"

    def path(self, url: str) -> UrlPath:
        if IN_ZIP in url:
            return ZipMember(url, self, self.path(url.rpartition(IN_ZIP)[0]))
        cache, _, behind = url.partition("::")
        if cache in CACHES:
            return CachedPath(url, self, self.path(behind))
        return _STORES.get(url.partition("://")[0], UrlPath)(url, self)

    def in_zip(self, file: FilePath) -> UrlPath:
        """Returns a zip file as a folder, served by the file's own Storage, or else by this one."""
        own = file.storage if isinstance(file, UrlPath) else _WITHOUT_OPTIONS
        # The Storage that all calls share must not cache a zip.
        storage = self if own is _WITHOUT_OPTIONS else cast(Storage, own)
        return storage.path(f"{'file://' * file.is_local}{file}{IN_ZIP}")

    def read_range(self, url: str, offset: int, size: int) -> bytes:
        return self.path(url).read_range(offset, size)


# The Storage of all calls without options. It also serves graphs made by other processes.
_WITHOUT_OPTIONS = Storage({}, {}, is_shared=True)


def _local(text: str) -> LocalPath:
    """Returns an absolute path, so that a later change of directory does not affect it."""
    return LocalPath.of(os.path.join(os.getcwd(), os.path.expanduser(text.removeprefix("file://"))))


def _is_url(text: str) -> bool:
    return bool(re.match(r"(\w+::)*[a-zA-Z][a-zA-Z0-9+.-]*://", text) or _LINK.fullmatch(text))


def _normal_url(text: str, passwords: dict[str, str]) -> str:
    """Returns a URL in normal form. Any password is moved out of it into `passwords`."""
    if link := _LINK.fullmatch(text):
        cache, member, behind = link[1], link[2] or "", _normal_url(link[3], passwords)
        if not cache:
            return behind + IN_ZIP + member.strip("/")
        return behind if behind.partition("::")[0] in CACHES else f"{cache}::{behind}"
    if IN_ZIP in text:
        behind, _, member = text.rpartition(IN_ZIP)
        return _normal_url(f"zip://{member}::{behind}", passwords)
    if other := re.match(r"(\w+)(::|://.*::\w+://)", text) if _is_url(text) else None:
        raise ValueError(
            f"a chained URL cannot start with {other[1]!r}; it takes zip and {', '.join(CACHES)}"
        )
    url = _URL.fullmatch(text.removeprefix("file://"))
    if not url:
        return f"file://{_local(text)}"
    scheme, host, rest = url.groups()
    # The text of a path appears in messages and graphs.
    if login := re.fullmatch(r"([^:@]*):(.*)@(.*)", host):
        host = f"{login[1]}@{login[3]}"
        passwords[f"{scheme}://{host}"] = unquote(login[2])
    text = f"{scheme}://{host}{rest.rstrip('/')}"
    try:
        _STORES.get(scheme, UrlPath).driver_class(scheme)
    except (ImportError, ValueError) as error:
        raise type(error)(f"{text} cannot be opened: {error}") from None
    return text


def _parsed(path: AnyPath, passwords: dict[str, str]) -> FilePath | str:
    """Returns a path, or the text of a URL."""
    if isinstance(path, FilePath):
        return path
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"the path must be a str or os.PathLike, not {type(path).__name__}")
    given = os.fsdecode(path)
    text = given if IN_ZIP in given else given.removeprefix("file://")
    if not text:
        raise ValueError("the path is empty")
    if isinstance(path, PurePath) and re.match(rf"(\w+::)*({'|'.join(_STORES)}|memory):/", text):
        raise ValueError(f"pathlib has made {text!r} of a URL; pass it as a str")
    return _normal_url(text, passwords) if _is_url(text) else _local(text)


def as_list(given: Paths) -> list[AnyPath]:
    return [given] if isinstance(given, str | bytes | os.PathLike | FilePath) else list(given)


def to_paths(given: Paths, options: StorageOptions = None) -> list[FilePath]:
    """Converts one path or several to FilePaths. Their URLs share one Storage."""
    if not isinstance(options, Mapping | None):
        raise TypeError(f"{option('storage_options')} is a dict, not {type(options).__name__}")
    passwords: dict[str, str] = {}
    parsed = [_parsed(path, passwords) for path in as_list(given)]
    texts = [path for path in parsed if isinstance(path, str)]
    remembers = any(text.partition("://")[0] not in _SHARED or IN_ZIP in text for text in texts)
    is_own = options or passwords or remembers
    storage = Storage(options or {}, passwords) if is_own else _WITHOUT_OPTIONS
    if cached := next((text for text in texts if text.partition("::")[0] in CACHES), None):
        # A temporary folder is made now, so that workers that are forked later share it.
        cast(CachedPath, storage.path(cached.partition(IN_ZIP)[0])).cache_folder()
    return [storage.path(path) if isinstance(path, str) else path for path in parsed]


def to_path(path: AnyPath, options: StorageOptions = None) -> FilePath:
    return to_paths([path], options)[0]


def stock_ops_open(path: object) -> bool:
    """Whether TensorFlow's own ops know the path's scheme."""
    text = str(path)
    return not _is_url(text) or (text.startswith(("file://", "gs://")) and IN_ZIP not in text)


def storage_of(paths: Iterable[FilePath]) -> Storage:
    """Returns the Storage that the paths of one call share."""
    found = (path.storage for path in paths if isinstance(path, UrlPath))
    return cast(Storage, next((s for s in found if s is not _WITHOUT_OPTIONS), _WITHOUT_OPTIONS))
