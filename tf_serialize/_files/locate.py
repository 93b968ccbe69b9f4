"""Finds the files that a path, a pattern or a list stands for."""

from __future__ import annotations

import collections
import functools
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tf_serialize._files import filesystem as fs
from tf_serialize._files import manifest as manifests
from tf_serialize._files.layout import SHARD_NAME, Layout
from tf_serialize._files.manifest import Manifest
from tf_serialize._files.scan import find_compression
from tf_serialize._native.status import data_loss
from tf_serialize._native.writer import ShardSummary

Paths = fs.AnyPath | Iterable[fs.AnyPath]

_SIDE_FILE = re.compile(r"[._].*|.*\.(json|idx|index|crc|txt|md)|README|LICENSE", re.DOTALL)
_NUMBERED = re.compile(r"(.*)-(\d{5})-of-(\d{5})(.*)", re.DOTALL)


@dataclass
class ShardFile:
    path: str
    compression: str | None
    manifest: Manifest | None = None
    listed: ShardSummary | None = None  # What the manifest says of it.
    records: int | None = None  # From the manifest, or from a scan.
    uncompressed_bytes: int = 0  # An estimate.

    def check_size(self) -> None:
        if self.listed is None:
            return
        if not fs.exists(self.path):
            raise FileNotFoundError(f"{self.path} is missing, but its manifest lists it")
        if (size := fs.size(self.path)) != self.listed.size:
            raise data_loss(
                f"{self.path} has {size} bytes, but its manifest says {self.listed.size}"
            )


@dataclass
class ShardGroup:
    files: list[ShardFile]
    dealt: bool = False  # Whether its records were dealt to the files in turn.


def is_side_file(name: str) -> bool:
    """Whether a file that a folder or a pattern brings along is not data."""
    return bool(_SIDE_FILE.fullmatch(name))


def group_of(manifest: Manifest) -> ShardGroup:
    average = manifest._uncompressed_bytes / max(manifest.num_records, 1)
    files = [
        ShardFile(path, manifest._compression, manifest, s, s.records, int(average * s.records))
        for path, s in zip(manifest.files, manifest._shards, strict=True)
    ]
    return ShardGroup(files, manifest._dealt)


def _files_of_folder(folder: str) -> list[str]:
    names = [name for name in fs.names_in(folder) if not is_side_file(name)]
    files = [name for name in names if not fs.is_folder(fs.join(folder, name))]
    if not files:
        inside = f"; it holds the folders {', '.join(names[:10])}" if names else ""
        raise FileNotFoundError(f"{folder} has no TFRecord files{inside}")
    series = collections.defaultdict(set)
    for match in filter(None, map(_NUMBERED.fullmatch, files)):
        series[match[1], match[3], match[4]].add(int(match[2]))
    for (start, count, end), numbers in series.items():
        # Some tools count from 1.
        if len(numbers) < int(count):
            absent = min(set(range(int(count))) - numbers)
            name = f"{start}-{absent:05}-of-{count}{end}"
            raise FileNotFoundError(
                f"{fs.join(folder, name)} is missing. To read the others, give a pattern"
            )
    return [fs.join(folder, name) for name in files]


def _one_file(path: str, listed_in: Callable[[Layout], dict[str, ShardFile]]) -> ShardFile:
    folder, name = fs.split(path)
    layout = Layout(folder, folder) if SHARD_NAME.fullmatch(name) else Layout.of(path)
    known = listed_in(layout) if layout.folder == folder else {}
    return known.get(path) or ShardFile(
        path, find_compression(path), None, None, None, fs.size(path)
    )


def locate(paths: Paths) -> list[ShardGroup]:
    """A file is described by the manifest that lists it, even if it is named on its own."""

    @functools.cache
    def listed_in(layout: Layout) -> dict[str, ShardFile]:
        manifest = manifests.load(layout)
        return {file.path: file for file in group_of(manifest).files} if manifest else {}

    groups = []
    loose: list[ShardFile] = []
    for given in [paths] if isinstance(paths, str | bytes | os.PathLike) else paths:
        path = fs.normalize(given)
        single = Layout.of(path)
        has_manifest = single.is_single_file and fs.exists(single.manifest_path)
        for match in [path] if has_manifest else fs.matching(path):
            if not fs.is_folder(match):
                if match == path or not is_side_file(fs.split(match)[1]):
                    loose.append(_one_file(match, listed_in))
            elif manifest := manifests.load(Layout(match, match)):
                groups += [ShardGroup(loose), group_of(manifest)]
                loose = []
            else:
                loose += [_one_file(file, listed_in) for file in _files_of_folder(match)]
    groups = [group for group in (*groups, ShardGroup(loose)) if group.files]
    if not groups:
        raise FileNotFoundError(f"{paths!r} names no TFRecord files")
    return groups
