"""The one way to find the files that paths, patterns and folders stand for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from tf_serialize._store.layout import Layout
from tf_serialize._store.paths import FilePath, in_threads
from tf_serialize._store.storage import AnyPath, Storage, StorageOptions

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
    for name, is_folder in folder.entries():
        if not is_folder:
            (listing.notes if is_note(name) else listing.files).append(name)
        elif not is_note(name) or "=" in name:  # A partition's key may start with an underscore.
            listing.folders.append(name)
    return listing


def as_list(paths: Paths) -> list[AnyPath]:
    return [paths] if isinstance(paths, str | bytes | os.PathLike | FilePath) else list(paths)


def to_paths(paths: Paths, options: StorageOptions = None) -> list[FilePath]:
    return list(map(Storage.of(options).path, as_list(paths)))


def for_each(work: Callable[[FilePath], _Found], paths: Sequence[FilePath]) -> list[_Found]:
    """Remote paths are worked on several at a time."""
    is_local = all(path.is_local for path in paths)
    return list(map(work, paths)) if is_local else in_threads(work, paths)


def find(
    paths: Iterable[FilePath],
    of_file: Callable[[FilePath], _Found],
    of_folder: Callable[[FilePath], Iterable[_Found]],
    never_a_note: Callable[[str], object] = lambda name: False,
) -> list[_Found]:
    """Returns what the two functions make of each file and folder that the paths name.

    A path that exists, or that has a manifest, is taken literally. Any other is a pattern.
    """

    def of_match(match: FilePath, literal: bool = False) -> Iterable[_Found]:
        if match.is_folder():
            return of_folder(match)
        is_data = literal or never_a_note(match.name) or not is_note(match.name)
        return [of_file(match)] if is_data else []

    def of_path(path: FilePath) -> Iterable[_Found]:
        if path.exists() or Layout.of(path).manifest_path.exists():
            return of_match(path, literal=True)
        matches = list(map(path.at, sorted(path.glob())))
        if not matches:
            raise FileNotFoundError(f"no file is at or matches {path}")
        return [each for found in for_each(of_match, matches) for each in found]

    return [each for found in for_each(of_path, list(paths)) for each in found]
