"""Turns what users call a path into a FilePath, and keeps the options that its URL needs."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from tf_serialize._base.optional import require
from tf_serialize._base.text import option
from tf_serialize._fs.gcs import GcsPath
from tf_serialize._fs.paths import FilePath, LocalPath
from tf_serialize._fs.s3 import S3Path
from tf_serialize._fs.url_path import UrlPath
from tf_serialize._native import urls

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

AnyPath = str | os.PathLike[str] | FilePath
Paths = AnyPath | Iterable[AnyPath]
StorageOptions = Mapping[str, Any] | None
# By scheme and user@host.
_Passwords = Mapping[tuple[str, str], str]

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://([^/]*)(.*)", re.DOTALL)
SECRET_NAME = re.compile("key|secret|token|passw|credential|connection_string|sas|auth", re.I)
# For the stores that have an extra: the class of their paths, their driver and that extra.
_S3, _GCS = (S3Path, "s3fs", "s3"), (GcsPath, "gcsfs", "gcs")
_STORES = {"s3": _S3, "s3a": _S3, "gs": _GCS, "gcs": _GCS}


def _secrets_in(value: object, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets_in(inner, is_secret or bool(SECRET_NAME.search(str(name))))
    elif is_secret and isinstance(value, str) and len(value) > 4:
        yield value


class Storage:
    """The options of one call for fsspec, and the passwords in its URLs. Its paths own it."""

    def __init__(self, options: Mapping[str, Any], passwords: _Passwords) -> None:
        self._options, self._passwords = dict(options), dict(passwords)
        self.number = urls.serve_reads(self, has_options=bool(options or passwords))
        self.forget_connections()
        _STORAGES.add(self)

    def __reduce__(self) -> tuple[object, ...]:
        return _storage, (self._options, self._passwords)

    def forget_connections(self) -> None:
        self.file_systems: dict[tuple[str, str], AbstractFileSystem] = {}
        self.lock = threading.RLock()

    def path(self, url: str) -> UrlPath:
        scheme = url.partition("://")[0]
        return (_STORES[scheme][0] if scheme in _STORES else UrlPath)(url, self)

    def read_range(self, url: str, offset: int, size: int) -> bytes:
        return self.path(url).read_range(offset, size)

    def _options_for(self, scheme: str) -> Mapping[str, Any]:
        """Options for several stores come in a dict from scheme to options."""
        from fsspec import available_protocols

        schemes = {*available_protocols(), scheme}
        if all(name in schemes and isinstance(v, Mapping) for name, v in self._options.items()):
            aliases = [name for name, store in _STORES.items() if store is _STORES.get(scheme)]
            return next((self._options[n] for n in (scheme, *aliases) if n in self._options), {})
        return self._options

    def _connect(self, scheme: str, host: str) -> AbstractFileSystem:
        driver = _driver(scheme)
        options = {
            **driver._get_kwargs_from_urls(f"{scheme}://{host}"),
            **self._options_for(scheme),
        }
        if (scheme, host) in self._passwords:
            options["password"] = self._passwords[scheme, host]
        # fsspec's own cache would keep the credentials for as long as the process lasts.
        file_system = driver(**options | {"skip_instance_cache": True})
        # A cached listing would hide what another machine has committed.
        file_system.dircache.use_listings_cache = False
        return file_system

    def file_system(self, url: str) -> AbstractFileSystem:
        scheme, _, rest = url.partition("://")
        key = scheme, rest.partition("/")[0]
        with self.lock:
            if key not in self.file_systems:
                self.file_systems[key] = self._connect(*key)
            return self.file_systems[key]

    def without_secrets(self, message: str) -> str:
        found = {*_secrets_in(self._options), *self._passwords.values()} - {""}
        for secret in sorted(found, key=len, reverse=True):
            message = message.replace(secret, "***")
        # Whoever has a signed URL, or that of an upload, can use it.
        return re.sub(r"(?i)(upload_id|signature|sig)=[^&\s'\"]+", r"\1=***", message)


_STORAGES: weakref.WeakSet[Storage] = weakref.WeakSet()
# It also serves the graphs that other processes have made.
_WITHOUT_OPTIONS = Storage({}, {})
_INHERITED: list[object] = []


def _after_fork() -> None:
    """A child can neither use its parent's connections nor close them."""
    for storage in _STORAGES:
        _INHERITED.append(storage.file_systems)
        storage.forget_connections()


os.register_at_fork(after_in_child=_after_fork)


def _storage(options: StorageOptions, passwords: _Passwords) -> Storage:
    return Storage(options or {}, passwords) if options or passwords else _WITHOUT_OPTIONS


def _driver(scheme: str) -> Any:
    if scheme in _STORES:
        _, module, extra = _STORES[scheme]
        require(module, f"{scheme}://", extra)
    if _STORES.get(scheme) is _GCS:
        # The class that gcsfs registers opens a gRPC channel, which hangs in a forked child.
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem
    import fsspec

    return fsspec.get_filesystem_class(scheme)


def _parsed(path: AnyPath, passwords: dict[tuple[str, str], str]) -> FilePath | str:
    """Returns a path, or the text of a URL. A password is moved from that to `passwords`."""
    if isinstance(path, FilePath):
        return path
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"the path must be a str or os.PathLike, not {type(path).__name__}")
    text = os.fsdecode(path).removeprefix("file://")
    if not text:
        raise ValueError("the path is empty")
    if isinstance(path, PurePath) and re.match(f"({'|'.join(_STORES)}|az|memory):/", text):
        raise ValueError(f"pathlib has made {text!r} of a URL; pass it as a str")
    url = _URL.fullmatch(text)
    if not url:
        # It is made absolute, so that a later change of directory does not move it.
        return LocalPath.of(os.path.join(os.getcwd(), os.path.expanduser(text)))
    scheme, host, rest = url.groups()
    # The text of a path appears in messages and graphs.
    if login := re.fullmatch(r"([^:@]*):(.*)@(.*)", host):
        host = f"{login[1]}@{login[3]}"
        passwords[scheme, host] = unquote(login[2])
    text = f"{scheme}://{host}{rest.rstrip('/')}"
    try:
        _driver(scheme)
    except (ImportError, ValueError) as error:
        raise type(error)(f"{text} cannot be opened: {error}") from None
    return text


def as_list(given: Paths) -> list[AnyPath]:
    return [given] if isinstance(given, str | bytes | os.PathLike | FilePath) else list(given)


def to_paths(given: Paths, options: StorageOptions = None) -> list[FilePath]:
    """Takes one path or several. Their URLs share one Storage."""
    if not isinstance(options, Mapping | None):
        raise TypeError(f"{option('storage_options')} is a dict, not {type(options).__name__}")
    passwords: dict[tuple[str, str], str] = {}
    parsed = [_parsed(path, passwords) for path in as_list(given)]
    storage = _storage(options, passwords)
    return [storage.path(path) if isinstance(path, str) else path for path in parsed]


def to_path(path: AnyPath, options: StorageOptions = None) -> FilePath:
    return to_paths([path], options)[0]


def stock_ops_open(path: object) -> bool:
    """Whether TensorFlow's own ops know the path's scheme."""
    url = _URL.fullmatch(str(path))
    return url is None or url[1] in ("file", "gs")


def storage_of(paths: Iterable[FilePath]) -> Storage:
    """The paths of one call share their options."""
    return next((path.storage for path in paths if isinstance(path, UrlPath)), _WITHOUT_OPTIONS)
