"""Puts finished files in place, all or nothing.

A local folder is swapped for a new one. Elsewhere the old files are moved out and the new ones in,
with the manifest first out and last in. A journal, written before either, lets this run or the
next undo a commit that did not finish.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Mapping, Sequence

from tf_serialize._files import filesystem as fs
from tf_serialize._files.claim import LocalClaim, RemoteClaim, possible_folders
from tf_serialize._files.layout import Layout, resolve

_JOURNAL, _PLACING, _NEW, _OLD = "journal", "placing", "new", "old"


def refuse_unfinished(layout: Layout, names_in: Callable[[str], list[str]]) -> None:
    """For files with no manifest, which would pass for another tool's and get another schema."""
    if fs.is_local(layout.path):
        layout = resolve(layout.path)
    if any(fs.exists(fs.join(f, _JOURNAL)) for f in possible_folders(layout, names_in)):
        raise FileNotFoundError(
            f"{layout.manifest_path} is missing, because a write has not finished there. If it "
            "was killed, the next write to that path puts things right"
        )


def _inode(folder: str, name: str) -> int | None:
    path = fs.join(folder, name)
    return os.lstat(path).st_ino if fs.exists(path) else None


def _restore_folder(old: str, target: str, output: Sequence[str]) -> None:
    """Undoes the first half of a swap. Someone may have made the folder anew since."""
    if not fs.names_in(target):
        fs.rename(old, target)
        return
    for name in set(fs.names_in(old)).difference(output):
        free = name
        while fs.exists(fs.join(target, free)):
            free += ".old"
        fs.rename(fs.join(old, name), fs.join(target, free))
    left = [name for name in output if fs.exists(fs.join(old, name))]
    if not any(fs.exists(fs.join(target, name)) for name in left):
        for name in left:
            fs.rename(fs.join(old, name), fs.join(target, name))


class Transaction:
    """A hidden folder to write files in. Unless `commit` succeeds, `end` leaves no trace."""

    def __init__(self, layout: Layout, sync: bool) -> None:
        self._layout = layout
        self._sync = sync
        claim = LocalClaim if fs.is_local(layout.path) else RemoteClaim
        self._claim: LocalClaim | RemoteClaim | None = claim(layout, self._settle)
        self.folder = self._claim.folder

    def commit(self, files: Mapping[str, str], replaces: Sequence[str]) -> None:
        """Publishes `files`, from final name to name in the hidden folder, in place of `replaces`.

        In both, the last is the file whose presence says that the others are whole.
        """
        target = self._layout.folder
        new, old = fs.join(self.folder, _NEW), fs.join(self.folder, _OLD)
        present = set(fs.names_in(target))
        for name in sorted(present.intersection(files).difference(replaces)):
            raise FileExistsError(f"{fs.join(target, name)} is in the way, and is not ours")
        fs.make_folder(new)
        for name, staged in files.items():
            fs.rename(fs.join(self.folder, staged), fs.join(new, name))
        others = present.difference(replaces)
        swap = self._prepare_swap(others)
        linked = {name: _inode(new, name) for name in others} if swap else {}
        replaces = [name for name in replaces if name in present]
        sizes = {name: fs.size(fs.join(new, name)) for name in files}
        journal = json.dumps({"swap": swap, "new": sizes, "old": replaces, "linked": linked})
        fs.write_text(fs.join(self.folder, _JOURNAL + "~"), journal, self._sync)
        fs.rename(fs.join(self.folder, _JOURNAL + "~"), fs.join(self.folder, _JOURNAL))
        self._flush(new, self.folder)

        if swap:
            if fs.exists(target):
                fs.rename(target, old)
            fs.rename(new, target)
            self._flush(fs.split(target)[0])
            return
        fs.make_folder(old)
        for name in reversed(replaces):
            fs.rename(fs.join(target, name), fs.join(old, name))
        fs.write_text(fs.join(self.folder, _PLACING), "", self._sync)
        for name in files:
            fs.rename(fs.join(new, name), fs.join(target, name))
        self._flush(target)

    def _flush(self, *folders: str) -> None:
        for folder in folders if self._sync else ():
            fs.flush(folder)

    def _prepare_swap(self, others: set[str]) -> bool:
        """Links the folder's other files into the new one. Returns False if it must stay put."""
        target = self._layout.folder
        if self._layout.is_single_file or not fs.is_local(target):
            return False
        if not fs.exists(target):
            return True
        if os.path.samefile(target, ".") or os.stat(target).st_uid != os.geteuid():
            return False
        new = fs.join(self.folder, _NEW)
        try:
            for name in others:
                os.link(fs.join(target, name), fs.join(new, name), follow_symlinks=False)
            os.chown(new, -1, os.stat(target).st_gid)
            shutil.copymode(target, new)
        except OSError:
            # Such as for a subfolder, which cannot be linked.
            return False
        return True

    def _settle(self, folder: str) -> None:
        """Undoes a commit that did not finish, and rescues what a finished one left behind."""
        if not fs.exists(fs.join(folder, _JOURNAL)):
            return
        journal = json.loads(fs.read_bytes(fs.join(folder, _JOURNAL)))
        if any("/" in name for name in (*journal["new"], *journal["old"])):
            raise ValueError(f"{fs.join(folder, _JOURNAL)} lists a file outside its folder")
        target, old = self._layout.folder, fs.join(folder, _OLD)
        finished = not fs.exists(fs.join(folder, _NEW, list(journal["new"])[-1]))
        if journal["swap"] and not finished and fs.exists(old):
            _restore_folder(old, target, journal["old"])
        elif journal["swap"]:
            # Files that someone added or replaced between the linking and the swap.
            for name in set(fs.names_in(old)).difference(journal["old"]):
                fs.make_folder(target)
                linked = journal["linked"].get(name)
                if _inode(old, name) != linked and _inode(target, name) in (None, linked):
                    fs.rename(fs.join(old, name), fs.join(target, name))
        elif not finished:
            if fs.exists(fs.join(folder, _PLACING)):
                for name, size in reversed(journal["new"].items()):
                    path = fs.join(target, name)
                    # Elsewhere a rename copies first, so a file can be in both places.
                    moved = not (fs.is_local(path) and fs.exists(fs.join(folder, _NEW, name)))
                    if moved and fs.exists(path) and fs.size(path) == size:
                        fs.remove(path)
                fs.remove(fs.join(folder, _PLACING))
            for name in journal["old"]:
                if fs.exists(fs.join(old, name)) and not fs.exists(fs.join(target, name)):
                    fs.rename(fs.join(old, name), fs.join(target, name))
        fs.remove(fs.join(folder, _JOURNAL))

    def end(self) -> None:
        claim, self._claim = self._claim, None
        if claim is None:
            return
        try:
            self._settle(self.folder)
        except BaseException:
            claim.abandon()
            raise
        claim.release()
