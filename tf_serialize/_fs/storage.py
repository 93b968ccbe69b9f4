"""Turns what users call a path into a FilePath, and keeps the options that its URL needs."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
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
StorageOptions = Mapping[str, Any] | None
# By scheme and user@host.
_Passwords = Mapping[tuple[str, str], str]

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://([^/]*)(.*)", re.DOTALL)
_SECRET_NAME = re.compile("key|secret|token|passw|credential|connection_string|sas|auth", re.I)
# For the stores that have an extra: the class of their paths, their driver and that extra.
_S3, _GCS = (S3Path, "s3fs", "s3"), (GcsPath, "gcsfs", "gcs")
_STORES = {"s3": _S3, "s3a": _S3, "gs": _GCS, "gcs": _GCS}

# Returns None for a URL whose scheme TensorFlow lacks.
_tensorflow_path: Callable[[str], FilePath | None]


def use_tensorflow_paths(make: Callable[[str], FilePath | None]) -> None:
    """TensorFlow's file systems belong to a higher layer."""
    global _tensorflow_path
    _tensorflow_path = make


def _secrets_in(value: object, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets_in(inner, is_secret or bool(_SECRET_NAME.search(str(name))))
    elif is_secret and isinstance(value, str) and len(value) > 4:
        yield value


class Storage:
    """One set of options for fsspec, with the passwords in the URLs of one call.

    It lasts as long as the process, as fsspec's own state does. A graph names it by its `number`,
    which tells nothing of the options.
    """

    _known: dict[object, Storage] = {}  # noqa: RUF012

    def __init__(self, options: Mapping[str, Any], passwords: _Passwords, token: str) -> None:
        self._options, self._passwords, self.token = dict(options), dict(passwords), token
        self.number = secrets.randbits(62) + 1 if options or passwords else 0
        self._file_systems: dict[tuple[int, str, str], AbstractFileSystem] = {}
        urls.serve_reads(self.number, lambda url, *span: self.path(url).read_range(*span))

    @classmethod
    def of(cls, options: StorageOptions = None, passwords: _Passwords | None = None) -> Storage:
        if not isinstance(options, Mapping | None):
            raise TypeError(f"{option('storage_options')} is a dict, not {type(options).__name__}")
        token = ""
        if options:
            from fsspec.utils import tokenize

            token = tokenize(dict(options))
        passwords = passwords or {}
        key = token, frozenset(passwords.items())
        return cls._known.get(key) or cls._known.setdefault(
            key, cls(options or {}, passwords, token)
        )

    def __reduce__(self) -> tuple[object, ...]:
        return Storage.of, (self._options, self._passwords)

    def paths(self, given: Iterable[AnyPath]) -> list[FilePath]:
        """Returns paths that share one Storage, which has the passwords of them all."""
        paths = list(map(self.path, given))
        passwords: dict[tuple[str, str], str] = {}
        for path in paths:
            passwords |= path.storage._passwords if isinstance(path, UrlPath) else {}
        return [
            type(path)(path.text, Storage.of(path.storage._options, passwords))
            if passwords and isinstance(path, UrlPath)
            else path
            for path in paths
        ]

    def path(self, path: AnyPath) -> FilePath:
        """Makes a local path absolute, so that a later change of directory does not move it."""
        if isinstance(path, FilePath):
            return path
        if not isinstance(path, str | bytes | os.PathLike):
            raise TypeError(f"the path must be a str or os.PathLike, not {type(path).__name__}")
        text = os.fsdecode(path).removeprefix("file://")
        if not text:
            raise ValueError("the path is empty")
        if isinstance(path, PurePath) and re.match(f"({'|'.join(_STORES)}|az|memory|ram):/", text):
            raise ValueError(f"pathlib has made {text!r} of a URL; pass it as a str")
        if url := _URL.fullmatch(text):
            return self._url_path(url[1], url[2], url[3].rstrip("/"))
        return LocalPath.of(os.path.join(os.getcwd(), os.path.expanduser(text)))

    def _url_path(self, scheme: str, host: str, rest: str) -> FilePath:
        storage = self
        # The text of a path appears in messages and graphs, so a password is taken out of it.
        if login := re.fullmatch(r"([^:@]*):(.*)@(.*)", host):
            host = f"{login[1]}@{login[3]}"
            storage = Storage.of(self._options, {(scheme, host): unquote(login[2])})
        url = f"{scheme}://{host}{rest}"
        import fsspec

        kind, driver, extra = _STORES.get(scheme, (UrlPath, "", ""))
        try:
            if driver:
                require(driver, f"{scheme}://", extra)
            fsspec.get_filesystem_class(scheme)
        except (ImportError, ValueError) as error:
            # TensorFlow's file systems take no options.
            if not self._options_for(scheme) and (path := _tensorflow_path(url)):
                return path
            raise type(error)(f"{url} cannot be opened: {error}") from None
        return kind(url, storage)

    def _options_for(self, scheme: str) -> Mapping[str, Any]:
        """Options for several stores come in a dict from scheme to options."""
        from fsspec import available_protocols

        schemes = {*available_protocols(), scheme}
        if all(name in schemes and isinstance(v, Mapping) for name, v in self._options.items()):
            aliases = [name for name, store in _STORES.items() if store is _STORES.get(scheme)]
            return next((self._options[n] for n in (scheme, *aliases) if n in self._options), {})
        return self._options

    def file_system(self, url: str) -> AbstractFileSystem:
        scheme, _, rest = url.partition("://")
        host = rest.partition("/")[0]
        # A forked child cannot use its parent's connections.
        key = os.getpid(), scheme, host
        if key not in self._file_systems:
            from fsspec.core import url_to_fs

            # A cached listing would hide what another machine has committed.
            options = {**self._options_for(scheme), "use_listings_cache": False}
            if (scheme, host) in self._passwords:
                options["password"] = self._passwords[scheme, host]
            self._file_systems[key] = url_to_fs(f"{scheme}://{host}", **options)[0]
        return self._file_systems[key]

    def without_secrets(self, message: str) -> str:
        found = {*_secrets_in(self._options), *self._passwords.values()} - {""}
        for secret in sorted(found, key=len, reverse=True):
            message = message.replace(secret, "***")
        # Whoever has a signed URL, or that of an upload, can use it.
        return re.sub(r"(?i)(upload_id|signature|sig)=[^&\s'\"]+", r"\1=***", message)


def to_path(path: AnyPath, options: StorageOptions = None) -> FilePath:
    return Storage.of(options).path(path)


def stock_path(path: AnyPath) -> FilePath | None:
    """Returns the path as TensorFlow's own ops see it, or None if they lack its scheme."""
    text = path.text if isinstance(path, FilePath) else path
    is_url = isinstance(text, str) and _URL.fullmatch(text.removeprefix("file://"))
    return _tensorflow_path(str(text).rstrip("/")) if is_url else to_path(path)


def storage_of(paths: Iterable[FilePath]) -> Storage:
    """The paths of one call share their options."""
    return next((path.storage for path in paths if isinstance(path, UrlPath)), None) or Storage.of()


# It serves the graphs that other processes have made.
Storage.of()
