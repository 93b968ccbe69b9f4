"""Gives a writer a hidden folder to work in, and takes over what earlier writers left.

Where the file system has locks, a second writer is refused at once. Safety does not rest on that.
Every step of a commit goes through the writer's own folder, and a new writer first moves all
other writers' folders away, so of two writers at most one commits.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import tempfile
from collections.abc import Callable

from tf_serialize._format.layout import Layout, digest
from tf_serialize._fs.paths import FilePath, LocalPath

_LOCK = "lock"
# A file in the writer's own folder. If it is gone, another writer has taken over.
CLAIM = "claim"


def hidden_folders(layout: Layout) -> list[FilePath]:
    """Returns where the writers of an output can have their folders, the usual place first."""
    # The name is a digest, which a pattern such as *.tfrecord* cannot match.
    name = layout.manifest_path.name if layout.is_single_file else layout.path.name
    beside, inside = (
        layout.path.parent / f".tfs-{digest(name)}",
        layout.path / f".tfs-{digest('')}",
    )
    return [beside] if layout.is_single_file else [beside, inside] if beside.is_local else [inside]


def _process_name(pid: str) -> str | None:
    """Tells a living process from any other, on any machine, that has had its number."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat") as file:
        state, *fields = file.read().rpartition(")")[2].split()
        identity = os.uname().nodename + os.readlink("/proc/self/ns/pid") + fields[18]
        return None if state == "Z" else f"{pid}-{digest(identity)}"
    return None


def _lock(folder: FilePath) -> int | None:
    """Takes a lock that dies with the process. Returns None where there are no locks."""
    path = (folder / _LOCK).text
    while folder.is_local:
        # Its last owner may remove the folder and the file at any moment.
        try:
            folder.make_folder()
        except FileExistsError:
            if folder.exists() and not folder.is_folder():
                raise
        with contextlib.suppress(FileNotFoundError), open(path, "ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:
                return None
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                return os.dup(file.fileno())
    return None


class Workspace:
    def __init__(self, layout: Layout, recover: Callable[[FilePath], None]) -> None:
        """`recover` is called with each earlier writer's folder, before that is removed."""
        target = layout.folder
        self._hidden, *inside = hidden_folders(layout)
        if target.is_local and target.is_folder():
            if not os.access(target.text, os.W_OK):
                raise PermissionError(f"the folder {target} is not writable")
            if inside and (
                os.path.ismount(target.text) or not os.access(target.parent.text, os.W_OK)
            ):
                self._hidden = inside[0]
        self._made = [] if target.is_local or target.exists() else [target]
        self.busy = BlockingIOError(f"another writer is at work on {layout.path}")
        self.folder = self._hidden / f"{_process_name(str(os.getpid()))}-{os.urandom(4).hex()}"
        try:
            self._lock = _lock(self._hidden)
        except BlockingIOError:
            raise self.busy from None
        try:
            self.folder.make_folder()
            (self.folder / CLAIM).write_text("", sync=False)
            self._take_over(recover)
        except BaseException as error:
            displaced = isinstance(error, FileNotFoundError | FileExistsError) and self.lost
            self.release()
            if displaced:
                raise self.busy from error
            raise

    def _others(self) -> list[str]:
        return [name for name in self._hidden.names() if name not in (_LOCK, self.folder.name)]

    def _take_over(self, recover: Callable[[FilePath], None]) -> None:
        for name in self._others() if self._lock is None else ():
            if name.startswith(f"{_process_name(name.partition('-')[0])}-"):
                raise self.busy
        # The first release had no folder for each writer, and kept its journal here.
        recover(self._hidden)
        # A rival that takes over renames the folders too, so the list is read until it is empty.
        while others := self._others():
            if self.lost:
                raise self.busy
            other, taken = self._hidden / others[0], self._hidden / f"taken-{os.urandom(8).hex()}"
            try:
                # Where a folder cannot be renamed, removing its files stops its owner instead.
                if other.is_local:
                    with contextlib.suppress(OSError):
                        other.rename(taken)
                        other = taken
                recover(other)
                # Its owner, or a rival, may be removing it too.
                with contextlib.suppress(FileNotFoundError):
                    other.remove()
            except OSError as error:
                if other.exists() and error.errno != errno.ENOTEMPTY:
                    raise

    @property
    def lost(self) -> bool:
        return not (self.folder / CLAIM).exists()

    def abandon(self) -> None:
        """Leaves the folder to the next writer."""
        if self._lock is not None:
            os.close(self._lock)

    def release(self) -> None:
        try:
            for path in filter(lambda path: path.exists(), [self.folder, self._hidden / _LOCK]):
                # Without a lock, a rival may be clearing it away too.
                with contextlib.suppress(FileNotFoundError):
                    path.remove()
        finally:
            self.abandon()
        for folder in [self._hidden, *self._made]:
            # It stays if the next writer has already moved in.
            folder.remove_if_empty()


def local_workspace(owner: str) -> Workspace:
    """Returns a temporary folder. After a kill, the next one for the same owner clears it."""
    place = LocalPath(tempfile.gettempdir()) / digest(f"{os.getuid()} {owner}")
    return Workspace(Layout(place), lambda _: None)
