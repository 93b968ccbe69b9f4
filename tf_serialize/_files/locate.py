"""Finds the files that a path, a pattern or a list stands for."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tf_serialize._files import filesystem as fs
from tf_serialize._files import manifest as manifests
from tf_serialize._files.commit import refuse_unfinished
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


def _lost_files(folder: str, names: list[str]) -> Iterator[str]:
    """The single files of which only the manifest is left."""
    present = {Layout.of(fs.join(folder, name)).manifest_name for name in names}
    for name in names:
        if name.endswith(".manifest.json") and name not in present:
            layout = Layout.of(fs.join(folder, name.removesuffix("manifest.json") + "tfrecord"))
            # Another tool's file may have such a name.
            with contextlib.suppress(ValueError):
                manifest = manifests.load(layout)
                yield from manifest._shard_names if manifest else ()


def _files_of_folder(folder: str) -> list[str]:
    every = fs.names_in(folder)
    names = [name for name in every if not is_side_file(name)]
    folders = [name for name in names if fs.is_folder(fs.join(folder, name))]
    files = sorted({*names, *_lost_files(folder, every)}.difference(folders))
    if not files:
        inside = f"; it holds the folders {', '.join(folders[:10])}" if folders else ""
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
    if folders:
        warnings.warn(
            f"the folders in {folder} are left out ({', '.join(folders[:10])}); give a pattern, "
            "such as the folder and /*, to choose what is read",
            stacklevel=2,
        )
    return [fs.join(folder, name) for name in files]


def _regroup(files: Iterable[ShardFile]) -> list[ShardGroup]:
    """All the shards of a dealt output, named in order, are read in the written order."""
    groups: list[ShardGroup] = []
    for _, items in itertools.groupby(files, lambda file: id(file.manifest)):
        run = list(items)
        manifest = run[0].manifest
        dealt = bool(manifest and manifest._dealt and [f.path for f in run] == manifest.files)
        if dealt or not groups or groups[-1].dealt:
            groups.append(ShardGroup(run, dealt))
        else:
            groups[-1].files += run
    return groups


def locate(paths: Paths) -> list[ShardGroup]:
    """A file is described by the manifest that lists it, even if it is named on its own."""
    names_in = functools.cache(fs.names_in)

    @functools.cache
    def listed_in(layout: Layout) -> dict[str, ShardFile]:
        manifest = manifests.load(layout)
        if manifest is None:
            refuse_unfinished(layout, names_in)
        return {file.path: file for file in group_of(manifest).files} if manifest else {}

    def one_file(path: str) -> ShardFile:
        folder, name = fs.split(path)
        layouts = [Layout(folder, folder)] if SHARD_NAME.fullmatch(name) else []
        for layout in [*layouts, Layout.of(path)]:
            if layout.folder == folder and path in listed_in(layout):
                return listed_in(layout)[path]
        return ShardFile(path, find_compression(path), None, None, None, fs.size(path))

    groups = []
    loose: list[ShardFile] = []
    for given in [paths] if isinstance(paths, str | bytes | os.PathLike) else paths:
        path = fs.normalize(given)
        single = Layout.of(path)
        has_manifest = single.is_single_file and fs.exists(single.manifest_path)
        for match in [path] if has_manifest else fs.matching(path):
            if not fs.is_folder(match):
                if match == path or not is_side_file(fs.split(match)[1]):
                    loose.append(one_file(match))
            elif manifest := manifests.load(Layout(match, match)):
                groups += [*_regroup(loose), group_of(manifest)]
                loose = []
            else:
                refuse_unfinished(Layout(match, match), names_in)
                loose += map(one_file, _files_of_folder(match))
    groups += _regroup(loose)
    if not groups:
        raise FileNotFoundError(f"{paths!r} names no TFRecord files")
    return groups
