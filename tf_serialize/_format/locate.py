"""Finds TFRecord files, and what their manifests say of them."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import os
import re
from collections.abc import Iterator, Sequence

from tf_serialize._format import manifest as manifests
from tf_serialize._format.commit import refuse_unfinished
from tf_serialize._format.find import (
    Listing,
    find,
    for_each,
    is_note,
    is_single_output,
    list_folder,
)
from tf_serialize._format.layout import SHARD_NAME, Layout, uploaded_tag
from tf_serialize._format.shards import ShardFile, find_compression, inflated_head, shards_of
from tf_serialize._format.splits import refuse_splits
from tf_serialize._fs.paths import FilePath

_NUMBERED = re.compile(r"(.*)-(\d{3,9})-of-(\d{3,9})(\D.*|)", re.DOTALL)
_RECORDS_ENDING = re.compile(r"(tfrecords?|tfrec|record|-of-\d+)(\.gz|\.zlib|\.z)?\Z", re.I)


def extension_of(path: FilePath) -> str:
    return re.sub(r"\d+", "0", os.path.splitext(path.name.lower().removesuffix(".gz"))[1])


def without_text(files: list[FilePath]) -> list[FilePath]:
    """Leaves out the text files that lie beside records.

    A damaged shard may hold anything, so a file stays if it is named as the shards are.
    """
    unclear = [file for file in files if not _RECORDS_ENDING.search(file.name)]
    # The length that a record starts with always has a zero byte.
    heads = zip(unclear, for_each(inflated_head, unclear), strict=True)
    text = {file for file, head in heads if b"\0" not in head}
    of_shards = {extension_of(file) for file in files if file not in text}
    return [f for f in files if f not in text or not of_shards or extension_of(f) in of_shards]


def _lost_files(folder: FilePath, listing: Listing) -> Iterator[str]:
    """Yields the single files of which only the manifest is left."""
    present = {Layout.single(folder / name).manifest_path.name for name in listing.files}
    for name in set(listing.notes) - present:
        if name.endswith(".manifest.json"):
            # Another tool's file may have such a name.
            with contextlib.suppress(ValueError):
                layout = Layout.of(folder / (name.removesuffix("manifest.json") + "tfrecord"))
                manifest = manifests.load(layout)
                yield from manifest.shard_names if manifest else ()


def _refuse_gaps(folder: FilePath, files: Sequence[str]) -> None:
    series = collections.defaultdict(set)
    for match in filter(None, map(_NUMBERED.fullmatch, files)):
        series[match[1], match[4], int(match[3]), len(match[2]), match[3]].add(int(match[2]))
    counted_to: dict[tuple[str, str], int] = {}
    for (start, end, count, digits, total), numbers in sorted(series.items()):
        # An append counts on from the shards before it, and some tools count from 1.
        earlier = counted_to.get((start, end), 0)
        first = (earlier if min(numbers) >= earlier else 0) + (max(numbers) == count)
        counted_to[start, end] = count
        expected = range(first, count + (max(numbers) == count))
        if (missing := next((n for n in expected if n not in numbers), None)) is not None:
            name = f"{start}-{missing:0{digits}}-of-{total}{end}"
            raise FileNotFoundError(
                f"{folder / name} is missing. To read the others, give a pattern"
            )


def _loose_files(folder: FilePath) -> list[FilePath]:
    """Returns the files of a folder that is no output, unless one is plainly missing."""
    listing = list_folder(folder)
    present = (file.name for file in without_text([folder / name for name in listing.files]))
    files, folders = sorted({*present, *_lost_files(folder, listing)}), listing.folders[:10]
    if not files:
        inside = f"; it holds the folders {', '.join(folders)}" if folders else ""
        raise FileNotFoundError(f"{folder} has no TFRecord files{inside}")
    _refuse_gaps(folder, files)
    if folders:
        raise ValueError(
            f"{folder} holds both TFRecord files and folders ({', '.join(folders)}), which may "
            f"hold more. Choose with a list or a pattern: {folder / '**'} takes them all"
        )
    return [folder / name for name in files]


def locate(paths: Sequence[FilePath]) -> list[ShardFile]:
    """A file is described by the manifest that lists it, even if it is named on its own."""

    @functools.cache
    def listed_in(layout: Layout) -> dict[str, ShardFile]:
        manifest = manifests.load(layout)
        if manifest is None:
            refuse_unfinished(layout, f"{layout.manifest_path} is missing")
        return {file.path.text: file for file in shards_of(manifest)} if manifest else {}

    def of_file(path: FilePath) -> ShardFile:
        is_shard = SHARD_NAME.fullmatch(path.name) or uploaded_tag(path.name)
        layouts = [Layout(path.parent)] if is_shard else []
        for layout in [*layouts, Layout.of(path)]:
            if layout.folder == path.parent and path.text in listed_in(layout):
                return listed_in(layout)[path.text]
        for layout in layouts:
            # An append that has not finished leaves shards that the manifest does not list.
            refuse_unfinished(layout, f"{path} is in no manifest", layout.token_in(path.name))
        # Beside a file of any other name, what is called like a manifest may be another tool's.
        if not Layout.of(path).is_single_file and manifests.may_be_ours(Layout.single(path)):
            listed = listed_in(Layout.single(path))
            if path.text in listed:
                return listed[path.text]
        if path.is_local and os.path.islink(path.text) and os.path.exists(path.text):
            target = of_file(path.real())
            if target.manifest:
                return target
        # Even no records take some bytes when they are compressed.
        if path.name.lower().endswith((".gz", ".zlib")) and not path.size():
            raise ValueError(f"{path} is cut short: it has no bytes at all. Replace or remove it")
        return ShardFile(path, find_compression(path))

    def of_folder(folder: FilePath) -> list[ShardFile]:
        if listed := listed_in(Layout(folder)):
            return list(listed.values())
        refuse_splits(folder)
        return for_each(of_file, _loose_files(folder))

    def data_among(matches: list[FilePath]) -> list[FilePath]:
        return without_text([m for m in matches if not is_note(m.name) or is_single_output(m)])

    files = find(paths, of_file, of_folder, data_among)
    if not files:
        raise FileNotFoundError(f"there are no TFRecord files in [{', '.join(map(str, paths))}]")
    # Dealt shards give their written order only if they are all there, in order.
    for number, file in enumerate(files):
        if file.dealt_to and file.manifest:
            group = [each.path for each in files[number : number + file.dealt_to]]
            if group != file.manifest.paths[file.number : file.number + file.dealt_to]:
                files[number] = copy.copy(file)
                files[number].dealt_to = 0
    return files
