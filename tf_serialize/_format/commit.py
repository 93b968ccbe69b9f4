"""Puts finished files in place, all or nothing.

A local folder that is new, or holds nothing but the earlier output, is renamed into place.
Otherwise the old files move out and the new ones in, one by one, with the manifest first out and
last in. A journal, written before either, lets this run or the next undo an unfinished commit.
Where only the manifest is replaced, as in an append, it never moves out: one rename replaces it.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from tf_serialize._format import documents
from tf_serialize._format.layout import Layout
from tf_serialize._format.splits import Pending
from tf_serialize._format.workspace import Workspace, hidden_folders, local_workspace
from tf_serialize._fs.paths import FilePath

_JOURNAL, _NEW, _OLD, _SPLITS = "journal", "new", "old", "splits.json"


def _has_journal(hidden: FilePath) -> bool:
    names = hidden.names()
    return _JOURNAL in names or any((hidden / name / _JOURNAL).exists() for name in names)


def refuse_unfinished(layout: Layout, problem: str, is_certain: object = False) -> None:
    """Files with no manifest would pass for another tool's, and be read with another schema."""
    if is_certain or any(map(_has_journal, hidden_folders(layout.resolved()))):
        raise FileNotFoundError(
            f"{problem}, because a write has not finished there. If it was killed, the next write "
            "to that path puts things right"
        )


def _copy_rights(source: FilePath, target: FilePath) -> bool:
    """Gives `target` the group, mode, ACLs and attributes of `source`. Returns whether it could."""

    def rights(path: str) -> tuple[int, int, int, dict[str, bytes]]:
        stat, attributes = os.stat(path), {n: os.getxattr(path, n) for n in os.listxattr(path)}
        return stat.st_uid, stat.st_gid, stat.st_mode, attributes

    with contextlib.suppress(OSError):
        _, group, mode, attributes = wanted = rights(source.text)
        present = rights(target.text)[-1]
        os.chown(target.text, -1, group)
        for name in present.keys() - attributes:
            os.removexattr(target.text, name)
        for name, value in attributes.items() - present.items():
            os.setxattr(target.text, name, value)
        os.chmod(target.text, mode)
        return rights(target.text) == wanted
    return False


def _swap(new: FilePath, target: FilePath, old: FilePath) -> bool:
    """Returns False, with nothing changed, if the file system will not rename these folders."""
    moved = False
    try:
        if target.exists():
            target.rename(old)
            moved = True
        new.rename(target)
    except OSError:
        if moved:
            old.rename(target)
            old.make_folder()
        return False
    return True


class Transaction:
    """A hidden folder to write files in. Unless `commit` succeeds, leaving it leaves no trace."""

    def __init__(self, layout: Layout, sync: bool) -> None:
        self._layout, self._sync = layout, sync
        self._workspace = Workspace(layout, self._recover)
        self._local: Workspace | None = None
        self.folder, self._process = self._workspace.folder, os.getpid()

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A forked child that ends must not clear away what its parent is writing.
        if os.getpid() != self._process:
            return
        # A writer that has been displaced can fail in any step.
        lost = isinstance(error, Exception) and self._workspace.lost
        try:
            if self._local:
                self._local.release()
            (self._recover if error else self._settle)(self.folder)
        except BaseException as failure:
            self._workspace.abandon()
            if isinstance(failure, OSError) and self._workspace.lost:
                raise self._workspace.busy from failure
            raise
        self._workspace.release()
        if lost:
            raise self._workspace.busy from error

    def scratch(self) -> FilePath:
        """Returns a local folder for temporary files, which the next writer clears after a kill."""
        if self.folder.is_local:
            return self.folder
        self._local = self._local or local_workspace(self._layout.path.text)
        return self._local.folder

    def share(self, above: FilePath) -> None:
        """Gives the hidden folder the rights of the output's or, if that is new, of `above`."""
        if not self.folder.is_local:
            return
        model = self._layout.folder if self._layout.folder.exists() else above
        for folder in (self.folder.parent, self.folder):
            _copy_rights(model, folder)
            with contextlib.suppress(OSError):
                os.chown(folder.text, os.stat(model.text).st_uid, -1)

    def stage(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text, self._sync)
        return name

    def _put(self, text: str, target: FilePath) -> None:
        (self.folder / self.stage("partial", text)).rename(target)

    def note_splits(self, names: Sequence[str]) -> None:
        """After a kill, the next writer of this path then puts these splits right too."""
        self._put(json.dumps(list(names)), self.folder / _SPLITS)

    def watch(self, name: str) -> bytes | None:
        """Reads the file that `replace` will replace."""
        return documents.read(self._layout.folder / name)

    def replace(self, name: str, text: str) -> None:
        """Puts one file into the output's folder, in one step."""
        self._put(text, self._layout.folder / name)
        self._flush(self._layout.folder, self._layout.folder.parent)

    def commit(
        self,
        files: Mapping[str, str],
        replaces: Sequence[str],
        awaits: tuple[Pending, str | None] | None = None,
    ) -> None:
        """Publishes `files`, from final name to name in the hidden folder, in place of `replaces`.

        In both, the last is the file whose presence says that the others are whole. With
        `awaits`, `settle` undoes it all unless that commit has been made. If it has, the last file
        gives way to the staged one that `awaits` names, or is removed.
        """
        target, new, old = self._layout.folder, self.folder / _NEW, self.folder / _OLD
        present = set(target.names())
        for name in sorted(present.intersection(files).difference(replaces)):
            raise FileExistsError(f"{target / name} is in the way, and is not ours")
        replaces = [name for name in replaces if name in present]
        new.make_folder()
        old.make_folder()
        for name, staged in files.items():
            (self.folder / staged).rename(new / name)
        swap = target.is_local and not self._layout.is_single_file
        if existed := target.exists():
            # A process that stands in the folder would be left behind in the old one.
            swap = swap and len(present) == len(replaces) and not os.path.samefile(target.text, ".")
            swap = swap and replaces != list(files)[-1:] and _copy_rights(target, new)
        sizes = {name: (new / name).size() for name in files}
        in_place = replaces == list(files)[-1:]
        if in_place and awaits:
            (old / replaces[0]).write_text((target / replaces[0]).read_bytes().decode(), self._sync)
        journal = {"swap": swap and existed, "new": sizes, "old": replaces, "awaits": awaits}
        self._put(json.dumps(journal | {"made": not existed}), self.folder / _JOURNAL)
        self._flush(new, self.folder, self.folder.parent)

        if swap and _swap(new, target, old):
            self._flush(target.parent)
            return
        target.make_folder()
        for name in () if in_place else reversed(replaces):
            (target / name).rename(old / name)
        *others, last = files
        for name in others:
            (new / name).rename(target / name)
        self._flush(target)
        (new / last).rename(target / last)
        self._flush(target, *[target.parent] * (not existed))

    def _flush(self, *folders: FilePath) -> None:
        for folder in folders if self._sync else ():
            folder.flush()

    def _recover(self, folder: FilePath) -> None:
        self._settle(folder)
        for name in (
            json.loads((folder / _SPLITS).read_bytes()) if (folder / _SPLITS).exists() else ()
        ):
            # A split that cannot be claimed is put right by its next writer.
            with contextlib.suppress(OSError):
                split = Layout.of(self._layout.folder / name).resolved()
                Transaction(split, self._sync).__exit__(None, None, None)

    def settle(self) -> None:
        self._settle(self.folder)

    def _undo(self, folder: FilePath, journal: Mapping[str, Any]) -> None:
        target, new, old = self._layout.folder, folder / _NEW, folder / _OLD
        if journal["swap"] and old.exists() and not target.exists():
            old.rename(target)
        if not new.exists():
            # If another writer has just taken the folder over, this must fail.
            new.make_folder(parents=False)
        not_yet_out = set(journal["old"]).difference(old.names())
        for name, size in reversed(journal["new"].items()):
            # A rename that is not local copies first, so a file can be in both places.
            placed = name not in not_yet_out and not (new.is_local and (new / name).exists())
            if placed and (target / name).exists() and (target / name).size() == size:
                (target / name).rename(new / name)
        for name in journal["old"]:
            if (old / name).exists() and not (target / name).exists():
                (old / name).rename(target / name)
        if journal.get("made"):
            target.remove_if_empty()

    def _settle(self, folder: FilePath) -> None:
        """Undoes a commit if it did not finish, and puts back any files that are not ours."""
        if not (folder / _JOURNAL).exists():
            return
        journal = json.loads((folder / _JOURNAL).read_bytes())
        pending, final = journal.get("awaits") or (None, None)
        if any("/" in name for name in (*journal["new"], *journal["old"], final or "")):
            raise ValueError(f"{folder / _JOURNAL} lists a file outside its folder")
        target, old, last = self._layout.folder, folder / _OLD, list(journal["new"])[-1]
        if (folder / _NEW / last).exists() or (
            pending and not Pending(*pending).is_committed(self._layout)
        ):
            self._undo(folder, journal)
        elif final and (folder / final).exists():
            (folder / final).rename(target / last)
            self._flush(target)
        elif pending and not final and (target / last).exists():
            (target / last).remove()
            target.remove_if_empty()
        # Someone may have added a file to the folder just before it was swapped.
        for name in set(old.names()).difference(journal["old"]):
            free = name
            while (target / free).exists():
                free += ".old"
            target.make_folder()
            (old / name).rename(target / free)
        (folder / _JOURNAL).remove()
