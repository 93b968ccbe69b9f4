"""The commit's verbs on a local disk.

A lock refuses a second writer at once, but safety does not rest on it. A writer changes documents
and removes files only by renames through a subfolder of its own, its *gate*. A new writer first
takes all other gates away, so nothing changes a document between its comparison and its rename.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import stat
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from typing import IO

from tf_serialize._commit.rights import Rights, copy_rights, narrow, rights_of
from tf_serialize._commit.workspace import Workspace
from tf_serialize._format import documents
from tf_serialize._format.layout import Layout, digest
from tf_serialize._format.pending import Pending
from tf_serialize._fs.locks import open_lock_file
from tf_serialize._fs.paths import FilePath, LocalPath
from tf_serialize._native import system

_LOCK, _GATE, _SPLITS = "lock", "gate", "splits.json"


def _lock(folder: FilePath) -> IO[bytes] | None:
    """Takes a lock that dies with the process. Returns None where there are no locks."""
    path = (folder / _LOCK).text
    while True:
        # Its last owner may remove the folder and the file at any moment.
        with contextlib.suppress(FileNotFoundError, FileExistsError):
            os.makedirs(folder.text)
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as closing:
            file = closing.enter_context(open_lock_file(path))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:
                return None
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                closing.pop_all()
                return file


def _hidden_folder(layout: Layout) -> FilePath:
    """Returns where writers work: beside the output, or inside if no rename could lead in."""
    folder = layout.folder
    if not folder.is_folder():
        return layout.hidden_beside
    if not os.access(folder.text, os.W_OK):
        raise PermissionError(f"the folder {folder} is not writable")
    if os.path.ismount(folder.text) or not os.access(folder.parent.text, os.W_OK):
        return layout.hidden_inside
    return layout.hidden_beside


def _refuse_other_spellings(folder: FilePath, names: Iterable[str]) -> None:
    """Refuses a name that the folder has in another case, where the file system ignores case.

    Locks and manifests go by exact names, so they would take one file for two.
    """
    if not system.ignores_case(folder.text):
        return
    # Some file systems list a name with its accents taken apart.
    listed = {unicodedata.normalize("NFC", name) for name in folder.names()}
    taken = {name.casefold(): name for name in listed}
    for name in (unicodedata.normalize("NFC", name) for name in names):
        if name not in listed and (other := taken.get(name.casefold())):
            raise FileExistsError(
                f"{folder / name} would be the same file as {other}, since this file system "
                f"ignores case. Spell it {other}, or choose another name"
            )


class LocalWorkspace(Workspace):
    def __init__(self, layout: Layout, sync: bool) -> None:
        _refuse_other_spellings(layout.path.parent, [layout.path.name])
        super().__init__(layout, _hidden_folder(layout))
        self._sync, self._gate = sync, self.folder / _GATE
        self._old_rights: list[Rights] = []
        self._is_new = not layout.folder.exists()
        self._busy = BlockingIOError(f"another writer is at work on {layout.path}")
        hidden = self.folder.parent
        try:
            self._lock = _lock(hidden)
        except BlockingIOError:
            raise self._busy from None
        try:
            os.makedirs(self._gate.text)
            self._rivals = [hidden / n for n in hidden.names() if n not in (_LOCK, self.token)]
            for rival in self._rivals:
                if (rival / "journal").exists() or rival.name == "journal":
                    raise FileExistsError(
                        f"a write by an earlier release was killed at {layout.path}, and {hidden} "
                        "may hold the old output. Write there once more with that release"
                    )
                self._remove_folder(rival / _GATE)
        except BaseException as error:
            self.release(is_committed=False)
            # Where there are no locks, a rival may have cleared the new folder away.
            if isinstance(error, FileNotFoundError):
                raise self._busy from error
            raise

    def _remove_folder(self, folder: FilePath) -> None:
        """Takes a rival's folder away in one step. It fails if this writer has been overtaken."""
        try:
            folder.rename(self._gate / os.urandom(8).hex())
        except OSError:
            if self.is_stopped():
                raise self._busy from None
            # Some file systems rename no folders.
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(folder.text)

    def _flush(self, *paths: FilePath) -> None:
        for path in paths if self._sync else ():
            path.flush()

    def swap(self, path: FilePath, expected: bytes | None, content: bytes | None) -> bool:
        if documents.read(path) != expected:
            return False
        # The files that have been moved must be on the disk before the document says so.
        self._flush(path.parent)
        if content is None:
            path.rename(self._gate / "removed")
        else:
            (self._gate / "document").put(content)
            narrow(self._gate / "document", rights_of([path]) or self._old_rights)
            self._flush(self._gate / "document")
            (self._gate / "document").rename(path)
        self._flush(path.parent)
        if content is None:
            path.parent.remove_if_empty()
        return True

    def propose(self, path: FilePath, expected: bytes | None, pending: Pending) -> bool:
        # Two splits of this write may differ only in case.
        _refuse_other_spellings(self.layout.path.parent, [self.layout.path.name])
        _refuse_other_spellings(path.parent, [path.name, *dict(pending.arriving)])
        for _, name in pending.arriving:
            narrow(self.folder / name, self._old_rights)
        if expected is None and self._appear(path, pending):
            return True
        os.makedirs(path.parent.text, exist_ok=True)
        self._flush(self.folder, self.folder.parent, self.folder.parent.parent)
        return self.swap(path, expected, pending.encode())

    def _appear(self, path: FilePath, pending: Pending) -> bool:
        """Renames a new folder into place with its files in it, so other tools see all or none."""
        target, draft = path.parent, self._gate / "new"
        if self.layout.is_single_file or target.names():
            return False
        os.mkdir(draft.text)
        # A process that stands in the folder would be left behind in the old one.
        if target.exists() and (
            os.path.samefile(target.text, ".") or not copy_rights(target, draft)
        ):
            return False
        moves = [(self.folder / name, draft / final) for final, name in pending.arriving]
        for staged, final in moves:
            staged.rename(final)
        (draft / path.name).put(pending.encode() or b"")
        narrow(draft / path.name, self._old_rights)
        self._flush(draft / path.name, draft)
        try:
            draft.rename(target)
        except OSError:
            for staged, final in moves:
                final.rename(staged)
            return False
        self._flush(target.parent)
        return True

    def move_in(self, staged: FilePath) -> None:
        narrow(staged, self._old_rights)
        self._flush(staged)
        staged.rename(self.layout.path)
        self._flush(self.layout.folder)

    def discard(self, paths: list[FilePath]) -> None:
        for path in filter(lambda path: path.exists(), paths):
            path.rename(self._gate / f"old-{path.name}")

    def is_stopped(self) -> bool:
        return not self._gate.exists()

    def noted_splits(self) -> list[str]:
        names = []
        for rival in self._rivals:
            with contextlib.suppress(OSError, ValueError):
                names += json.loads((rival / _SPLITS).read_bytes())
        return names

    def note_splits(self, names: list[str]) -> None:
        (self.folder / _SPLITS).put(json.dumps(names).encode())

    def take_over(self) -> None:
        for rival in self._rivals:
            # What cannot be removed now does no harm.
            with contextlib.suppress(OSError):
                self._remove_folder(rival)
        for name in self._gate.names():
            shutil.rmtree((self._gate / name).text, ignore_errors=True)

    def keep_rights(self, old: list[FilePath]) -> None:
        self._old_rights = list(dict.fromkeys([*self._old_rights, *rights_of(old)]))
        self._close_work_folder()

    def _close_work_folder(self) -> None:
        """Narrows the work folder's rights. Staged files have the usual modes until the switch."""
        narrow(self.folder, [*rights_of([self.layout.folder]), *self._old_rights])

    def share(self, above: FilePath) -> None:
        model = self.layout.folder if self.layout.folder.exists() else above
        for folder in (self.folder.parent, self.folder):
            copy_rights(model, folder)
            with contextlib.suppress(OSError):
                os.chown(folder.text, os.stat(model.text).st_uid, -1)
        if not os.stat(self.folder.text).st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            self._close_work_folder()

    def abandon(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def release(self, is_committed: bool) -> None:
        try:
            # NFS keeps a removed file that a Reader has open. The next writer clears that away.
            shutil.rmtree(self.folder.text, ignore_errors=True)
            if self._is_new and not self.layout.is_single_file:
                self.layout.folder.remove_if_empty()
            with contextlib.suppress(FileNotFoundError):
                os.remove((self.folder.parent / _LOCK).text)
        finally:
            self.abandon()
        # It stays if the next writer has already moved in.
        self.folder.parent.remove_if_empty()


@contextlib.contextmanager
def scratch_folder(owner: str) -> Iterator[FilePath]:
    """Gives a temporary folder. After a kill, the next one for the same owner clears it."""
    place = LocalPath(tempfile.gettempdir()) / digest(f"{os.getuid()} {owner}")
    workspace = LocalWorkspace(Layout(place), sync=False)
    try:
        workspace.take_over()
        # The rows are on their way to a store, which this machine's other users may not read.
        os.chmod(workspace.folder.text, stat.S_IRWXU)
        yield workspace.folder
    finally:
        workspace.release(is_committed=False)
