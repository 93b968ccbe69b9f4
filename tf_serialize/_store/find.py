"""The one way to find the files that paths, patterns and folders stand for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from tf_serialize._store.layout import Layout
from tf_serialize._store.paths import AnyPath, FilePath, to_path

Paths = AnyPath | Iterable[AnyPath]
_Found = TypeVar("_Found")

# What a folder or a pattern brings along that is not data.
_NOTE = re.compile(r"[._].*|.*\.(json|seek|idx|index|crc|txt|md)|README|LICENSE", re.DOTALL)


def is_note(name: str) -> bool:
    return bool(_NOTE.fullmatch(name))


class Listing(NamedTuple):
    """The names in a folder, each kind sorted."""

    files: list[str]
    folders: list[str]
    notes: list[str]


def list_folder(folder: FilePath) -> Listing:
    listing = Listing([], [], [])
    for name in folder.names():
        if not (folder / name).is_folder():
            (listing.notes if is_note(name) else listing.files).append(name)
        elif not is_note(name) or "=" in name:  # A partition's key may start with an underscore.
            listing.folders.append(name)
    return listing


def to_paths(paths: Paths) -> list[FilePath]:
    return list(map(to_path, [paths] if isinstance(paths, str | bytes | os.PathLike) else paths))


def find(
    paths: Iterable[FilePath],
    of_file: Callable[[FilePath], _Found],
    of_folder: Callable[[FilePath], Iterable[_Found]],
    never_a_note: Callable[[str], object] = lambda name: False,
) -> list[_Found]:
    """Returns what the two functions make of each file and folder that the paths name.

    A path that exists, or that has a manifest, is taken literally. Any other is a pattern.
    """
    found: list[_Found] = []
    for path in paths:
        literal = path.exists() or Layout.of(path).manifest_path.exists()
        matches = [path] if literal else list(map(type(path), sorted(path.glob())))
        if not matches:
            raise FileNotFoundError(f"no file is at or matches {path}")
        for match in matches:
            if match.is_folder():
                found += of_folder(match)
            elif literal or never_a_note(match.name) or not is_note(match.name):
                found.append(of_file(match))
    return found
