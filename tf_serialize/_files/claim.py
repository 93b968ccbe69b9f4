"""Gives one writer at a time a hidden folder to work in, and clears what dead ones left."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import socket
import uuid
from collections.abc import Callable

from tf_serialize._files import filesystem as fs
from tf_serialize._files.layout import Layout

PREFIX = ".tfs-"
_LOCK = "lock"


def _digest(text: str) -> str:
    # Not the name itself, which a pattern such as *.tfrecord* could match.
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _busy(layout: Layout) -> OSError:
    return BlockingIOError(f"another writer is at work on {layout.path}")


def _beside(layout: Layout) -> str:
    parent, name = fs.split(layout.path)
    return fs.join(
        parent, PREFIX + _digest(layout.manifest_name if layout.is_single_file else name)
    )


def _inside(layout: Layout) -> str:
    return fs.join(layout.folder, PREFIX + _digest(""))


def _remote_prefix(layout: Layout) -> str:
    return f"{PREFIX}{_digest(layout.manifest_name)}-"


def possible_folders(layout: Layout, names_in: Callable[[str], list[str]]) -> list[str]:
    """Where a writer of this output, living or dead, would have its hidden folder."""
    if fs.is_local(layout.path):
        return [_beside(layout)] if layout.is_single_file else [_beside(layout), _inside(layout)]
    prefix = _remote_prefix(layout)
    return [fs.join(layout.folder, n) for n in names_in(layout.folder) if n.startswith(prefix)]


class LocalClaim:
    """Holds a lock that the kernel drops when its owner dies, however it dies."""

    def __init__(self, layout: Layout, recover: Callable[[str], None]) -> None:
        parent, folder = fs.split(layout.path)[0], layout.folder
        if os.path.isdir(folder) and not os.access(folder, os.W_OK):
            raise PermissionError(f"the folder {folder} is not writable")
        fixed = os.path.ismount(folder) or (
            os.path.isdir(folder) and not os.access(parent, os.W_OK)
        )
        self.folder = _inside(layout) if fixed and not layout.is_single_file else _beside(layout)
        self._lock = self._acquire(layout)
        try:
            recover(self.folder)
            self._empty()
        except BaseException:
            self.abandon()
            raise

    def _acquire(self, layout: Layout) -> int:
        path = fs.join(self.folder, _LOCK)
        while True:
            os.makedirs(self.folder, exist_ok=True)
            lock = -1
            try:
                lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Its last owner may have removed it in the meantime.
                if os.path.samestat(os.fstat(lock), os.stat(path)):
                    return os.dup(lock)
            except BlockingIOError:
                raise _busy(layout) from None
            except FileNotFoundError:
                pass
            finally:
                if lock >= 0:
                    os.close(lock)

    def _empty(self) -> None:
        for name in set(os.listdir(self.folder)) - {_LOCK}:
            path = fs.join(self.folder, name)
            (fs.remove_tree if os.path.isdir(path) else fs.remove)(path)

    def abandon(self) -> None:
        """Leaves the folder to the next run."""
        os.close(self._lock)

    def release(self) -> None:
        try:
            self._empty()
            fs.remove(fs.join(self.folder, _LOCK))
        finally:
            self.abandon()
        # It stays if the next writer has already moved in.
        with contextlib.suppress(OSError):
            os.rmdir(self.folder)


class RemoteClaim:
    """Where there are no locks, a folder's name says who owns it.

    Whether an owner on another machine lives cannot be known, so its folder is left alone.
    """

    def __init__(self, layout: Layout, recover: Callable[[str], None]) -> None:
        # Containers that share a host name do not share process numbers.
        machine = _digest(socket.gethostname() + os.readlink("/proc/self/ns/pid"))
        ours = f"{_remote_prefix(layout)}{machine}-"
        self._made = None if fs.exists(layout.folder) else layout.folder
        for name in fs.names_in(layout.folder):
            if name.startswith(ours):
                if os.path.exists(f"/proc/{name.removeprefix(ours).partition('-')[0]}"):
                    raise _busy(layout)
                recover(fs.join(layout.folder, name))
                fs.remove_tree(fs.join(layout.folder, name))
        self.folder = fs.join(layout.folder, f"{ours}{os.getpid()}-{uuid.uuid4().hex[:8]}")
        fs.make_folder(self.folder)

    def abandon(self) -> None:
        """Leaves the folder to a later process."""

    def release(self) -> None:
        fs.remove_tree(self.folder)
        if self._made and not self._made.endswith("://") and not fs.names_in(self._made):
            fs.remove_tree(self._made)
