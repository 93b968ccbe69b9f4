"""The one way to find the files that paths, patterns and folders stand for."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from tf_serialize._format.layout import Layout
from tf_serialize._fs.paths import FilePath, in_threads
from tf_serialize._fs.storage import AnyPath, Storage, StorageOptions

Paths = AnyPath | Iterable[AnyPath]
_Found = TypeVar("_Found")

# What a folder or a pattern brings along that is not data.
_NOTE = re.compile(r"[._].*|.*\.(json|seek|idx|index|crc|txt|md)|README|LICENSE", re.DOTALL)
_SHARD_COUNT = re.compile(r"(.*)@(\d{1,5})(\D.*|)", re.DOTALL)
# A folder with one of these says itself which of its files are data.
_LISTS_OF_FILES = ("manifest.json", "state.json")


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
    return Storage.of(options).paths(as_list(paths))


def for_each(work: Callable[[FilePath], _Found], paths: Sequence[FilePath]) -> list[_Found]:
    """Remote paths are worked on several at a time."""
    is_local = all(path.is_local for path in paths)
    return list(map(work, paths)) if is_local else in_threads(work, paths)


def is_single_output(path: FilePath) -> bool:
    layout = Layout.of(path)
    return layout.is_single_file and layout.manifest_path.exists()


def _counted_shards(path: FilePath) -> list[FilePath]:
    """x@2.gz stands for x-00000-of-00002.gz and its sibling."""
    match = _SHARD_COUNT.fullmatch(path.name)
    if not match:
        return []
    start, count, end = match[1], int(match[2]), match[3]
    names = [f"{start}-{number:05}-of-{count:05}{end}" for number in range(count)]
    for name in sorted(set(names).difference(path.parent.names()))[:1]:
        raise FileNotFoundError(f"{path.parent / name} is missing, which {path.name} stands for")
    return [path.parent / name for name in names]


def _each_once(matches: Sequence[FilePath]) -> list[FilePath]:
    """** matches a folder as well as what it holds, and a folder again through each link to it."""
    real = functools.cache(lambda folder: folder.real())
    places = {real(m) if m.is_folder() else real(m.parent) / m.name: m for m in reversed(matches)}
    folders = {place for place in places if place.is_folder()}
    listed = {f for f in folders if any((f / name).exists() for name in _LISTS_OF_FILES)}
    above = set()
    for place in places:
        while (parent := place.parent) != place and parent not in above:
            above.add(place := parent)
    left_out = {folder for folder in folders - listed if folder in above or not folder.names()}
    return sorted(
        match
        for place, match in places.items()
        if place not in left_out
        and (place in folders or place.parent not in listed or is_single_output(place))
    )


def _matches(pattern: FilePath) -> list[FilePath]:
    matches = list(map(pattern.at, sorted(pattern.glob())))
    matches = _each_once(matches) if "**" in pattern.text else matches
    return matches or _counted_shards(pattern)


def find(
    paths: Iterable[FilePath],
    of_file: Callable[[FilePath], _Found],
    of_folder: Callable[[FilePath], Iterable[_Found]],
    data_among: Callable[[list[FilePath]], Iterable[FilePath]],
) -> list[_Found]:
    """Returns what the first two functions make of each file and folder that the paths name.

    A path that exists, or that has a manifest, is taken literally. Any other is a pattern, and
    `data_among` chooses among the files that it matches.
    """

    def of_path(path: FilePath) -> Iterable[_Found]:
        if path.exists() or Layout.of(path).manifest_path.exists():
            return of_folder(path) if path.is_folder() else [of_file(path)]
        matches = _matches(path)
        if not matches:
            raise FileNotFoundError(f"no file is at or matches {path}")
        is_folder = dict(zip(matches, for_each(lambda m: m.is_folder(), matches), strict=True))
        data = set(data_among([match for match in matches if not is_folder[match]]))
        results = for_each(
            lambda match: of_folder(match) if is_folder[match] else [of_file(match)],
            [match for match in matches if is_folder[match] or match in data],
        )
        return [each for found in results for each in found]

    return [each for found in for_each(of_path, list(paths)) for each in found]
