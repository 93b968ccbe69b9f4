"""Documents that a commit is changing, and which version holds meanwhile. See `_commit`."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from tf_serialize._format import documents
from tf_serialize._format.documents import Document
from tf_serialize._format.layout import LIST_NAME, Layout, hidden_name
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.url_path import UrlPath
from tf_serialize._native.scan import extend_crc

_Parsed = TypeVar("_Parsed")

# The states of a commit. Only its primary document tells which it is in.
OPEN, MADE, VOID = "open", "made", "void"

# How long readers wait for a live writer to move its staged files, which would vanish under them.
PATIENCE_SECONDS = 1.0
_PIECE_BYTES = 8 << 20
_SPAN_BYTES, _FOOTER_BYTES = 12, 40
_WORK_FOLDER = re.compile(r"(\.\./)?\.tfs-[0-9a-f]{12}/[0-9a-f]+")


def check_name(name: str) -> str:
    if "/" in name or name in ("", ".", ".."):
        raise ValueError(f"it lists {name!r}, which is not directly in its folder")
    return name


def listed_files(document: Document | None) -> dict[str, Document]:
    """Returns a manifest's entries for shards and seek indexes by name, or else {}."""
    shards = (document or {}).get("shards", [])
    files = [*shards, *(shard["seek_index"] for shard in shards if "seek_index" in shard)]
    return {check_name(file["name"]): file for file in files}


def _holds(path: FilePath, listed: Document) -> bool:
    """Whether a file has the size and the checksum that are listed for it."""
    crc, start, size = 0, 0, listed["bytes"]
    if path.size() != size:
        return False
    if "records" not in listed:
        # A seek index's checksum covers what follows its spans. The footer starts with their count.
        start = _SPAN_BYTES * int.from_bytes(path.read_range(size - _FOOTER_BYTES, 8), "little")
    for offset in range(start, size, _PIECE_BYTES):
        crc = extend_crc(crc, path.read_range(offset, min(_PIECE_BYTES, size - offset)))
    return crc == int(listed["crc32c"], 16)


@dataclass(frozen=True)
class Pending:
    """One document's part in a commit. Its paths are relative to the document's folder."""

    commit: str
    before: Document | None
    after: Document | None
    work_folder: str
    # The final name of each new file, and its name in the work folder until it is moved.
    arriving: list[tuple[str, str]] = field(default_factory=list)
    # The old files to delete, other than those that a new file replaces.
    leaving: list[str] = field(default_factory=list)
    # The primary document has the state, and names the splits that change with it.
    state: str = OPEN
    splits: list[str] = field(default_factory=list)
    # In any other document, the relative path to the primary one.
    primary: str | None = None

    def encode(self) -> bytes | None:
        return documents.encode(vars(self))

    @classmethod
    def of(cls, document: Document) -> Pending | None:
        if "commit" not in document:
            return None
        pending = cls(**{name: document[name] for name in cls.__dataclass_fields__})
        for name in itertools.chain(*pending.arriving, pending.leaving, pending.splits):
            check_name(name)
        if not _WORK_FOLDER.fullmatch(pending.work_folder):
            raise ValueError(f"{pending.work_folder!r} is no writer's folder")
        return pending

    @classmethod
    def parse(cls, path: FilePath, content: bytes | None) -> Pending | None:
        if content is None:
            return None
        with documents.parsed(path, content) as document:
            return cls.of(document)

    def is_made(self, path: FilePath) -> bool:
        """Whether the primary document says that the commit is made. `path` is this one's."""
        if self.primary is None:
            return self.state == MADE
        primary = path.parent.follow(self.primary)
        found = Pending.parse(primary, documents.read(primary))
        return found is not None and (found.commit, found.state) == (self.commit, MADE)

    def _own_work_folder(self, path: FilePath) -> FilePath | None:
        """Returns the work folder, or None if this document was copied from another output."""
        folder = path.parent.follow(self.work_folder)
        is_beside = self.work_folder.startswith("../")
        owners = [path.parent.real().name] if is_beside else ["", path.name]
        return folder if folder.parent.name in map(hidden_name, owners) else None

    def still_staged(self, path: FilePath) -> dict[str, FilePath]:
        """Returns the new files that have not been moved yet, by their final names."""
        if not self.arriving or not (folder := self._own_work_folder(path)):
            return {}
        present = set(folder.names())
        return {final: folder / name for final, name in self.arriving if name in present}

    def lack(self, path: FilePath, is_made: bool) -> FileNotFoundError | None:
        """Returns an error if the output has lost files that its commit was moving, or else None.

        A work folder outlasts its pending document. Without one, only a file's content tells
        whether it has been moved in, or is the old one of the same name.
        """
        if not self.arriving or ((folder := self._own_work_folder(path)) and folder.exists()):
            return None
        before, after = listed_files(self.before), listed_files(self.after)
        standing, present = after if is_made else before, set(path.parent.names())

        def is_right(name: str) -> bool:
            if name not in present:
                return False
            if name in before and name in after:
                return _holds(path.parent / name, standing[name])
            # A TFDS folder lists no files. Trust it only on a store, where empty folders vanish.
            return bool(standing) or not path.is_local

        for name, _ in self.arriving:
            if (is_made or name in before) and not is_right(name):
                return FileNotFoundError(
                    f"{path.parent} lacks its {name}: it was copied or moved while a write was "
                    "unfinished, or its hidden .tfs- folder is gone. Remove it, or put it "
                    "back beside that folder under its first name. The next write there repairs it"
                )
        return None


def standing_in_version_2(layout: Layout, document: Document) -> Document | None:
    """Returns the manifest that holds, of the two that a killed version 2 write may leave."""
    if "replacing" in document:
        assert isinstance(layout.path, UrlPath)
        is_made = layout.path.version() != document["replacing"]["version"]
    elif "pending" in document:
        way, name, commit = (document["pending"][key] for key in ("way", "name", "commit"))
        path = layout.folder.follow(way) if way != "." else layout.folder
        content = documents.read(path / LIST_NAME)
        is_made = content is not None and f'"{name}": "{commit}"'.encode() in content
    else:
        return document
    return document["after" if is_made else "before"]


class Standing(NamedTuple):
    """The version of a document that currently holds, with its file's bytes."""

    document: Document
    content: bytes
    still_staged: Mapping[str, FilePath] = {}


def load(path: FilePath, interpret: Callable[[Standing], _Parsed]) -> _Parsed | None:
    """Returns `interpret` of the document's current version, or None if there is none."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (content := documents.read(path)) is not None:
        with documents.parsed(path, content) as document:
            pending = Pending.of(document)
            if pending is None:
                return interpret(Standing(document, content))
            is_made = pending.is_made(path)
            staged = pending.still_staged(path) if is_made else {}
            lack = pending.lack(path, is_made)
            # Read it again: a commit that finished since the first read would look uncommitted.
            if documents.read(path) == content and not (staged and time.monotonic() < deadline):
                if lack:
                    raise lack
                standing = pending.after if is_made else pending.before
                return interpret(Standing(standing, content, staged)) if standing else None
        time.sleep(0.01)
    return None
