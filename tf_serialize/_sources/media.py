"""A folder of images, sounds or texts. Each file is a row, and its subfolder is its class."""

from __future__ import annotations

import collections
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.growth import Seen
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._find.contents import Contents
from tf_serialize._find.kinds import DOCUMENTS
from tf_serialize._find.search import Entry
from tf_serialize._find.split_names import split_words, words_in
from tf_serialize._fs.paths import REQUESTS_AT_ONCE, FilePath
from tf_serialize._native.library import num_threads
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import flatten
from tf_serialize._sources.metadata import is_metadata, metadata_of
from tf_serialize._sources.sink import Sink
from tf_serialize._sources.text import MAX_ROW_BYTES, TEXT, whole_text

# The threads share this. The writer needs long batches to keep its own threads busy.
_AHEAD_BYTES = 24 << 20
_MAX_THREADS = 8
_MAX_TASK_FILES = 256
# A folder of such a name is no class. The first kind holds inputs, and the second their answers.
_INPUTS = re.compile(r"(jpeg|png)?(image|img|input)s?|rgb|audios?|wavs?|noisy|lr")
_ANSWERS = re.compile(r"(mask|label|annotation|target|segmentation|depth)s?|gt|groundtruth")


def _inside_split(entries: Sequence[Entry]) -> list[list[str]]:
    """Returns the folders of one split's files, less those that stand for the split."""
    split, folders = entries[0].split, [list(entry.parts[:-1]) for entry in entries]
    if split is None:
        return folders
    words = "_".join(split_words(split)) or split

    @functools.cache
    def is_its_name(folder: str) -> bool:
        return folder == split or words in "_".join(split_words(folder))

    # An archive often unpacks as train/train/, but one class among others may be that of trains.
    while all(any(map(is_its_name, own)) for own in folders):
        for own in folders:
            place = own.index(next(filter(is_its_name, own)))
            # The split may lie inside another's folder, as train/val/ does.
            own[: place + 1] = [name for name in own[:place] if not split_words(name)]
    return folders


def _classes_of(entries: Sequence[Entry]) -> dict[tuple[str, ...], str | None]:
    """A file's class is its first folder, not counting its split's and any that holds all files."""
    splits = collections.defaultdict(list)
    for entry in entries:
        splits[entry.split].append(entry)
    folders: dict[tuple[str, ...], list[str]] = {}
    for members in splits.values():
        folders.update(zip((e.parts for e in members), _inside_split(members), strict=True))
    level = 0
    # An archive often unpacks into a folder of its own name.
    while len({tuple(own[: level + 1]) for own in folders.values()}) == 1 and any(
        len(own) > level + 1 for own in folders.values()
    ):
        level += 1
    classes = {parts: own[level] if len(own) > level else None for parts, own in folders.items()}
    # Beside splits with classes, one that lies in a single other folder has none, as test/images.
    names = {split: {classes[e.parts] for e in members} for split, members in splits.items()}
    known = set().union(*(own for own in names.values() if len(own) > 1))
    for split, own_names in names.items():
        if known and known.isdisjoint(own_names):
            classes.update(dict.fromkeys(entry.parts for entry in splits[split]))
    return classes


def _refuse_others(folder: Contents) -> None:
    """Any other file may hold captions, boxes or a list of a split."""
    if others := ["/".join(entry.parts) for entry in folder.others if not is_metadata(entry)]:
        raise ValueError(
            f"{folder} holds {folder.kind} files, and also {', '.join(others[:5])}, which may be "
            "data. To read those, give a pattern. To join them to the files, make them a "
            "metadata.csv or metadata.jsonl with the column file_name. To leave them out, ask for "
            f"{folder.kind!r} and 'label' with {option('columns')}"
        )


def _role(folder: str) -> str:
    """Returns a folder's name without its split: masks for train_masks."""
    return "".join(word for word in words_in(folder) if not split_words(word))


def _refuse_pairs(folder: Contents) -> None:
    """Stops at images/ beside masks/, or beside any folder that has files of the same names.

    Equal names alone tell nothing, since the files of classes are often numbered alike.
    """
    stems = collections.defaultdict(list)
    for entry in folder.whole or folder.entries:
        stems[entry.parts[:-1]].append(entry.parts[-1].rpartition(".")[0])
    # For each folder, the stems that lie anywhere below each of its subfolders.
    inside: dict[tuple[str, ...], dict[str, list[str]]] = collections.defaultdict(dict)
    for place, own in stems.items():
        for depth, name in enumerate(place):
            inside[place[:depth]].setdefault(name, []).extend(own)
    for above, below in inside.items():
        inputs = [name for name in below if _INPUTS.fullmatch(_role(name))]
        others = [name for name in below if _role(name) and name not in inputs]
        for first, second in itertools.product(inputs, others):
            if _ANSWERS.fullmatch(_role(second)) or not set(below[first]).isdisjoint(below[second]):
                raise ValueError(
                    f"{'/'.join((*above, first))} and {second} in {folder} seem to hold parts of "
                    "the same rows, and no classes. Pass each folder on its own, or describe the "
                    "files in a metadata.csv with the column file_name. If they are classes, ask "
                    f"for {folder.kind!r} and 'label' with {option('columns')}"
                )


def _read_file(path: FilePath) -> bytes:
    size = path.size()
    if not 0 < size <= MAX_ROW_BYTES:
        raise ValueError(f"{path} is {'past the 2 GiB that a record holds' if size else 'empty'}")
    return path.read_range(0, size)


def _contents(
    paths: Sequence[FilePath], read: Callable[[FilePath], bytes]
) -> Iterator[list[bytes]]:
    """Reads ahead in threads. Each task takes as many files as would have filled the last."""
    # The writer needs the other half of the CPUs.
    threads, taken, count = min((num_threads() + 1) // 2, _MAX_THREADS), 0, 1
    threads = threads if paths[0].is_local else REQUESTS_AT_ONCE
    ahead: collections.deque[Future[list[bytes]]] = collections.deque()
    pool = ThreadPoolExecutor(threads, "tf_serialize")
    try:
        while taken < len(paths) or ahead:
            while taken < len(paths) and len(ahead) <= threads:
                ahead.append(pool.submit(list, map(read, paths[taken : taken + count])))
                taken += count
            contents = ahead.popleft().result()
            size = max(sum(map(len, contents)), 1)
            fitting = len(contents) * _AHEAD_BYTES // (threads + 1) // size
            count = max(min(fitting, 2 * count, _MAX_TASK_FILES), 1)
            yield contents
    finally:
        pool.shutdown(cancel_futures=True)


def media_source(folder: Contents, options: DataOptions) -> Source:
    medium = folder.kind
    # Naming the columns says that nothing else in the folder is wanted.
    if options.columns is None:
        _refuse_others(folder)
        if not folder.others:
            _refuse_pairs(folder)
    metadata = metadata_of(folder, options)
    names = ["/".join(entry.parts) for entry in folder.entries]
    paths = np.array(list(map(os.fsencode, names)), object)
    is_text = not any("\udc80" <= c <= "\udcff" for n in names if not n.isascii() for c in n)
    structure: dict[str, object]
    if medium == DOCUMENTS:
        content, path = TEXT, Feature("path", DType.string, text=is_text)
        structure, read = {content.key: content, path.key: path}, whole_text
    else:
        content = Feature(f"{medium}/bytes", DType.string, info={"media": medium.title()})
        path = Feature(f"{medium}/path", DType.string, text=is_text)
        structure, read = {medium: {"bytes": content, "path": path}}, _read_file
    # All the splits number their classes alike, even if one lacks some.
    classes = _classes_of(folder.whole or folder.entries)
    numbers = {name: n for n, name in enumerate(sorted(set(filter(None, classes.values()))))}
    if any(map(is_metadata, folder.others)) and len(numbers) == 1:
        # Such a folder, often images/, only keeps the files apart from their table.
        numbers = {}
    labels = np.array([numbers.get(classes[e.parts] or "", -1) for e in folder.entries], np.int64)
    if (labels >= 0).any():
        structure["label"] = Feature("label", DType.int64, info={"names": list(numbers)})
        if metadata:
            metadata.yield_label(labels.tolist(), list(numbers))
    sink = Sink(options, functools.partial(media_source, folder))
    features, tree = flatten(structure)
    features = {key: features[key] for key in sink.growth.select(features)}
    sink.observe(Seen(features, (), tree), str(folder))
    if not metadata:
        sink.growth.check_options()

    def write(writer: NativeWriter) -> Outcome:
        for contents in _contents(folder.files, read):
            rows = slice(sink.num_rows, sink.num_rows + len(contents))
            columns = {
                content.key: Column(np.fromiter(contents, object, len(contents))),
                path.key: Column(paths[rows]),
                "label": Column(labels[rows], (), labels[rows] >= 0),
            }
            columns = {key: columns[key] for key in features}
            if metadata:
                metadata.append(sink, writer, rows, features, columns)
            else:
                sink.append(writer, features, columns, len(contents))
        return sink.finish()

    return Source(write, len(names), None if metadata else sink.growth.record_type())
