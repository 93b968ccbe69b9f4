"""Files to hold `flock`s on, so that a lock ends with the process that took it."""

from __future__ import annotations

import os
import threading
import weakref
from typing import IO

_OPEN: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()
# It keeps a fork from coming between the opening of a file and its entry above.
_OPENING = threading.RLock()


def open_lock_file(path: str) -> IO[bytes]:
    """Opens or makes a file, which a forked child closes. Its copy would keep the lock alive."""
    with _OPENING:
        _OPEN.add(file := open(path, "ab", buffering=0))  # noqa: SIM115
    return file


def _after_fork() -> None:
    _OPENING.release()
    for file in _OPEN:
        file.close()


os.register_at_fork(
    before=_OPENING.acquire, after_in_parent=_OPENING.release, after_in_child=_after_fork
)
