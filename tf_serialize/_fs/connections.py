"""The options of one call for fsspec, and the drivers that have been made with them."""

from __future__ import annotations

import functools
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# By scheme://user@host.
Passwords = Mapping[str, str]

SECRET_NAME = re.compile("key|secret|token|passw|credential|connection_string|sas|auth", re.I)


def _secrets_in(value: object, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets_in(inner, is_secret or bool(SECRET_NAME.search(str(name))))
    elif is_secret and isinstance(value, str) and len(value) > 4:
        yield value


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class Connections:
    """The options and drivers that one call's URLs share. It lives as long as their paths.

    Attributes:
      seen: what the store said of each cached object, when this call first asked.
    """

    def __init__(self, options: Mapping[str, Any], passwords: Passwords) -> None:
        self._options, self.passwords = dict(options), dict(passwords)
        self.seen: dict[str, dict[str, Any]] = {}
        self.forget_drivers()
        _ALL.add(self)

    def forget_drivers(self) -> None:
        self.drivers: dict[str, AbstractFileSystem] = {}
        self.lock = threading.RLock()

    @functools.cached_property
    def temporary(self) -> str:
        """A private local folder, which is removed with this object. Forked children share it."""
        folder = tempfile.mkdtemp(prefix="tfs-cache-")
        weakref.finalize(self, _remove_folder, folder, os.getpid())
        return folder

    def driver(self, key: str, connect: Callable[[], AbstractFileSystem]) -> AbstractFileSystem:
        """Returns the driver with this key, and makes it at the first call."""
        with self.lock:
            if key not in self.drivers:
                self.drivers[key] = connect()
            return self.drivers[key]

    def options_for(self, schemes: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the options that are for any URL, and those given for one of `schemes`."""
        from fsspec import available_protocols

        known = {*available_protocols(), *schemes}
        by_scheme = {
            name: value
            for name, value in self._options.items()
            if name in known and isinstance(value, Mapping)
        }
        general = {name: v for name, v in self._options.items() if name not in by_scheme}
        return general, next((dict(by_scheme[name]) for name in schemes if name in by_scheme), {})

    def without_secrets(self, message: str) -> str:
        found = {*_secrets_in(self._options), *self.passwords.values()} - {""}
        for secret in sorted(found, key=len, reverse=True):
            message = message.replace(secret, "***")
        # Signatures and upload ids grant access, so they are hidden too.
        return re.sub(r"(?i)(upload_id|signature|sig)=[^&\s'\"]+", r"\1=***", message)


_ALL: weakref.WeakSet[Connections] = weakref.WeakSet()
_INHERITED: list[object] = []


def _after_fork() -> None:
    """Sets the parent's drivers aside in a child, which can neither use nor close them."""
    for connections in _ALL:
        _INHERITED.append(connections.drivers)
        connections.forget_drivers()


os.register_at_fork(after_in_child=_after_fork)
