"""Says what paths hold: one kind of file, and its splits. Every verb asks `look`."""

from __future__ import annotations

import collections
import copy
import itertools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tf_serialize._base.text import option
from tf_serialize._find import kinds, split_names
from tf_serialize._find.kinds import BINARY, CSV, JSON, MEDIA, RECORDS, TEXT
from tf_serialize._find.search import Entry, Search, is_one_output, literal_folder
from tf_serialize._format.saved_scan import with_saved_scans
from tf_serialize._format.shards import ShardFile
from tf_serialize._fs.paths import FilePath, for_each
from tf_serialize._tfds_folder.folder import TfdsShard

_NUMBERED = re.compile(r"(.*)-(\d{3,9})-of-(\d{3,9})(\D.*|)", re.DOTALL)
# What editors, browsers and compressors add to the name of a file's copy.
_COPY_MARK = re.compile(r"(\.\D[^.]*|~)\Z| \(\d+\)(?=\.)| (- )?copy(?=\.)", re.I)
_CHOOSE = "Choose the files with a pattern or a list"


class HasSplitsError(FileNotFoundError, ValueError):
    """A folder of splits was named where one set of rows is needed."""


def _raise(error: Exception) -> None:
    raise error


@dataclass(frozen=True)
class Contents:
    """Files of one kind.

    Attributes:
      paths: what the user has named.
      others: the files beside images or sounds that are neither those nor notes.
      splits: the files of each split, if there are splits.
      whole: in a split, the files of all the splits.
    """

    paths: Sequence[FilePath]
    kind: str
    entries: Sequence[Entry]
    search: Search
    others: Sequence[Entry] = ()
    splits: dict[str, Contents] = field(default_factory=dict)
    whole: Sequence[Entry] = ()

    def __str__(self) -> str:
        return ", ".join(map(str, self.paths))

    @property
    def files(self) -> list[FilePath]:
        return [entry.path for entry in self.entries]

    def below_root(self) -> list[str]:
        """Returns each file's path, less the folder that all the named paths start with."""
        tops = (literal_folder(path).text.rstrip("/").split("/") for path in self.paths)
        levels = zip(*tops, strict=False)
        depth = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
        return ["/".join(path.text.split("/")[depth:]) for path in self.files]

    def chosen(self, split: str | None) -> Contents:
        """Returns one split. Without a name, there must be no splits."""
        if split is None and not self.splits:
            return self
        if split is None and len(self.splits) == 1 and isinstance(self.entries[0].shard, TfdsShard):
            (split,) = self.splits
        if not isinstance(split, str | None):
            raise TypeError(f"{option('split')} is the name of one split, not {split!r}")
        if split is not None:
            alike = (own for name, own in self.splits.items() if name.lower() == split.lower())
            if found := self.splits.get(split) or next(alike, None):
                return found
        if not self.splits:
            raise ValueError(f"{self} has no splits, so it has no {split!r}")
        problem = "which are never mixed unasked" if split is None else f"but no {split!r}"
        raise HasSplitsError(
            f"{self} holds the splits {', '.join(self.splits)}, {problem}. Name one with "
            f"{option('split')}, or join them with a list or a pattern"
        )

    def _described(self, path: FilePath, on_loss: Callable[[Exception], None]) -> ShardFile:
        if shard := self.search.listed(path):
            return shard
        head = path.read_range(0, 12)
        # Even no records take some bytes when they are compressed.
        if not head and path.name.lower().endswith((".gz", ".zlib")):
            on_loss(
                ValueError(f"{path} is cut short: it has no bytes at all. Replace or remove it")
            )
        return ShardFile(path, kinds.compression_of(head))

    def shards(self) -> list[ShardFile]:
        """Describes files of records, with their saved scans."""
        return with_saved_scans(self.listed_shards())

    def listed_shards(self, on_loss: Callable[[Exception], None] = _raise) -> list[ShardFile]:
        """Describes each entry. `on_loss` gets the error for a file that is absent or emptied."""
        unlisted = [entry for entry in self.entries if entry.shard is None]
        paths = [entry.path for entry in unlisted]
        described = iter(for_each(lambda path: self._described(path, on_loss), paths))
        _refuse_gaps([entry.path for entry in unlisted if entry.parts], on_loss)
        files = [entry.shard or next(described) for entry in self.entries]
        # Dealt shards give their written order only if they are all there, in order.
        for number, file in enumerate(files):
            if file.dealt_to and file.manifest:
                group = [each.path for each in files[number : number + file.dealt_to]]
                if group != file.manifest.paths[file.number : file.number + file.dealt_to]:
                    files[number] = copy.copy(file)
                    files[number].dealt_to = 0
        return files


def _refuse_gaps(files: Sequence[FilePath], on_loss: Callable[[Exception], None]) -> None:
    """Shards that are numbered as in x-00001-of-00004 must all be there."""
    series = collections.defaultdict(set)
    for match in filter(None, (_NUMBERED.fullmatch(file.text) for file in files)):
        series[match[1], match[4], int(match[3]), len(match[2]), match[3]].add(int(match[2]))
    counted_to: dict[tuple[str, str], int] = {}
    for (start, end, count, digits, total), numbers in sorted(series.items()):
        # An append counts on from the shards before it, and some tools count from 1.
        earlier = counted_to.get((start, end), 0)
        first = earlier if min(numbers) >= earlier else 0
        expected = range(first + 1, count + 1) if max(numbers) == count else range(first, count)
        counted_to[start, end] = count
        missing = (number for number in expected if number not in numbers)
        if (lowest := next(missing, None)) is not None:
            more = len(expected) - sum(number in expected for number in numbers) - 1
            others = f", as are {more:,} more" if more else ""
            name = f"{start}-{lowest:0{digits}}-of-{total}{end}"
            advice = ". To read the others, give a pattern" if on_loss is _raise else ""
            on_loss(FileNotFoundError(f"{name} is missing{others}{advice}"))


def _refuse_copies(entries: Sequence[Entry]) -> None:
    names = {(entry.path.parent.text, entry.path.name) for entry in entries}
    for entry in entries:
        original = _COPY_MARK.sub("", entry.path.name, count=1)
        is_copy = original != entry.path.name and (entry.path.parent.text, original) in names
        if is_copy and not entry.is_named:
            raise ValueError(f"{entry.path} may be more data, or a copy of {original}. {_CHOOSE}")


def _extension(entry: Entry) -> str:
    return re.sub(r"\d+", "0", os.path.splitext(entry.path.name.lower().removesuffix(".gz"))[1])


def _by_kind(entries: Sequence[Entry], assumed: str | None) -> dict[str, list[Entry]]:
    """Sorts the files by kind, each in their order, and settles what those of no known kind are."""

    def known(entry: Entry) -> str | None:
        if entry.shard or (entry.is_named and assumed == RECORDS):
            return RECORDS
        return kinds.kind_by_name(entry.path.name)

    named = list(map(known, entries))
    unclear = [entry.path for entry, kind in zip(entries, named, strict=True) if kind is None]
    sniffed = iter(for_each(kinds.kind_by_content, unclear))
    pairs = [(entry, kind or next(sniffed)) for entry, kind in zip(entries, named, strict=True)]
    of_shards = {_extension(entry) for entry, kind in pairs if kind in (RECORDS, BINARY)}
    has_records = any(kind == RECORDS for _, kind in pairs)
    found = collections.defaultdict(list)
    for entry, kind in pairs:
        if kind in (TEXT, BINARY) and has_records:
            # A damaged shard may hold anything, so a file stays if it is named as the shards are.
            if _extension(entry) in of_shards or entry.is_named:
                found[RECORDS].append(entry)
        elif kind in (TEXT, BINARY) and assumed:
            found[assumed].append(entry)
        else:
            found[kind].append(entry)
    return dict(found)


def _without_notes(found: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    """Leaves out .json and .txt files beside other data, unless they could be more of that."""
    sure: dict[str, list[Entry]] = {}
    unsure: dict[str, list[Entry]] = {}
    for kind, entries in found.items():
        for entry in entries:
            is_sure = entry.is_named or entry.shard or not kinds.may_be_note(entry.path.name)
            (sure if is_sure else unsure).setdefault(kind, []).append(entry)
    if RECORDS not in sure and not sure.keys().isdisjoint(MEDIA):
        # Beside images they may be captions or boxes, which the source of media tells.
        return found
    if alike := sure.keys() & unsure.keys():
        kind = min(alike)
        raise ValueError(
            f"{unsure[kind][0].path} may hold rows, or be a note beside the {kind} files. {_CHOOSE}"
        )
    return sure or unsure


def _one_kind(found: dict[str, list[Entry]]) -> tuple[str, list[Entry]]:
    """Returns the kind of the data, and the files beside it that may still be left out."""
    media = [kind for kind in MEDIA if kind in found]
    if RECORDS in found and sum(len(found[kind]) for kind in media) <= len(found[RECORDS]):
        # A few pictures beside shards only show what those hold.
        found, media = {kind: own for kind, own in found.items() if kind not in MEDIA}, []
    if len(media) > 1:
        examples = " and ".join(found[kind][0].path.text for kind in media)
        raise ValueError(f"the files are both images and sounds, such as {examples}")
    kind = media[0] if media else RECORDS if RECORDS in found else next(iter(found))
    # Lists of labels or captions often lie beside images.
    tolerated = (CSV, JSON, kinds.TAR, TEXT, BINARY) if media else ()
    if not media and (unknown := found.get(TEXT) or found.get(BINARY)):
        raise ValueError(
            f"{unknown[0].path} is not Parquet, Arrow, .npy, .npz, tar or TFRecord, and is not "
            "named as CSV is (.csv, .tsv, .tab or .txt) or as JSON is (.json, .jsonl or .ndjson)"
        )
    if mixed := [other for other in found if other not in (kind, *tolerated)]:
        raise ValueError(
            f"the files must be of one kind, but {found[kind][0].path} is {kind}, and "
            f"{found[mixed[0]][0].path} may hold rows too, as {mixed[0]}. {_CHOOSE}"
        )
    return kind, [entry for other in tolerated for entry in found.get(other, ())]


def _with_splits(contents: Contents) -> Contents:
    labels = split_names.labels_of(contents.entries, contents.kind, len(contents.paths) == 1)
    if not labels:
        return contents
    is_listed = any(entry.split for entry in contents.entries)
    spelled: dict[str, str] = {}
    groups: dict[str, list[Entry]] = {}
    whole = []
    for entry, label in zip(contents.entries, labels, strict=True):
        if label is None:
            names = ", ".join(dict.fromkeys(filter(None, labels)))
            raise ValueError(
                f"{contents} has the splits {names}, but {entry.path} is in none of them. It may "
                f"be another split, or all of this may be one dataset. {_CHOOSE}"
            )
        name = label if is_listed else spelled.setdefault(label.lower(), label)
        whole.append(entry._replace(split=label))
        groups.setdefault(name, []).append(whole[-1])
    splits = {name: replace(contents, entries=own, whole=whole) for name, own in groups.items()}
    return replace(contents, splits=splits)


def look(paths: Sequence[FilePath], assumed: str | None = None) -> Contents:
    """Returns what files, folders and patterns hold together.

    A file of no known kind is `assumed` to be of that one. Assuming RECORDS also leaves out the
    files of other kinds, which a reader of records could not use.
    """
    search, named = Search(), ", ".join(map(str, paths))
    entries = [entry for found in for_each(search.entries, paths) for entry in found]
    if is_one_output(entries):
        return Contents(paths, RECORDS, entries, search, [])
    found = _by_kind(entries, assumed)
    if assumed == RECORDS:
        if RECORDS not in found:
            other = "".join(f"; {own[0].path} is {kind}" for kind, own in found.items())
            raise FileNotFoundError(f"there are no TFRecord files in [{named}]{other}")
        found = {RECORDS: found[RECORDS]}
    elif not found:
        raise FileNotFoundError(f"there are no data files in {named}")
    else:
        found = _without_notes(found)
    kind, others = _one_kind(found)
    if kind not in MEDIA:
        _refuse_copies(found[kind])
    elif len(paths) > 1 or not paths[0].is_folder():
        raise ValueError(f"for images or sounds, name one folder that holds them all, not {named}")
    return _with_splits(Contents(paths, kind, found[kind], search, others))


def find_records(paths: Sequence[FilePath], split: str | None = None) -> list[ShardFile]:
    return look(paths, RECORDS).chosen(split).shards()
