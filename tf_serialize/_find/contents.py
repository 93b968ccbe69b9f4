"""Says what paths hold: one kind of file, and its splits. Every verb asks `look`."""

from __future__ import annotations

import collections
import contextlib
import copy
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tf_serialize._base.text import on_command_line, option
from tf_serialize._find import dataset_card, kinds, left_out, split_names
from tf_serialize._find.kinds import (
    ARROW,
    AUDIO,
    BINARY,
    CSV,
    DOCUMENTS,
    IMAGE,
    JSON,
    LINES,
    MEDIA,
    NPY,
    NPZ,
    PARQUET,
    RECORDS,
    TAR,
    TEXT,
)
from tf_serialize._find.search import Entry, Search, is_one_output, literal_folder
from tf_serialize._format.saved_scan import with_saved_scans
from tf_serialize._format.shards import ShardFile
from tf_serialize._fs.paths import FilePath, for_each
from tf_serialize._tfds_folder.folder import TfdsShard

_NUMBERED = re.compile(r"(.*)-(\d{3,9})-of-(\d{3,9})(\D.*|)", re.DOTALL)
_LAST_ENDING = re.compile(r"(\.[^\d./][^./]*|~)\Z")
_LIKELIEST_DATA = (RECORDS, *MEDIA, PARQUET, ARROW, NPY, NPZ, TAR, CSV, JSON)
_CHOOSE = "Move it away, or choose the files with a pattern or a list"


class HasSplitsError(FileNotFoundError, ValueError):
    """A folder of splits was named where one set of rows is needed."""


def _raise(error: Exception) -> None:
    raise error


@dataclass(frozen=True)
class Contents:
    """Files of one kind.

    Attributes:
      paths: what the user has named.
      others: the files beside images or sounds that are not left out. Their source
        must use or refuse each.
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
        levels = zip(*(literal_folder(path).steps for path in self.paths), strict=False)
        depth = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
        return ["/".join(path.steps[depth:]) for path in self.files]

    def _name_for(self, split: str) -> str | None:
        """Returns the one split that matches, or None. train may match Train or mnist_train."""
        if split in self.splits:
            return split
        names = [name for name in self.splits if name.lower() == split.lower()]
        names = names or [n for n in self.splits if split_names.split_words(n) == [split.lower()]]
        return names[0] if len(names) == 1 else None

    def chosen(self, split: str | None) -> Contents:
        """Returns one split. The name may be None only without splits, or for TFDS's only split."""
        if split is None and not self.splits:
            return self
        if split is None and len(self.splits) == 1 and isinstance(self.entries[0].shard, TfdsShard):
            (split,) = self.splits
        if not isinstance(split, str | None):
            raise TypeError(f"{option('split')} is the name of one split, not {split!r}")
        if split is not None and (name := self._name_for(split)):
            return self.splits[name]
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
        # A compressed file is never empty, even if it has no records.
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
        # Round-robin shards can be read in written order only if all are present, in order.
        for number, file in enumerate(files):
            if file.dealt_to and file.manifest:
                group = [each.path for each in files[number : number + file.dealt_to]]
                if group != file.manifest.paths[file.number : file.number + file.dealt_to]:
                    files[number] = copy.copy(file)
                    files[number].dealt_to = 0
        return files


def _text_advice() -> str:
    form = "--text {}" if on_command_line.get() else 'text="{}"'
    lines, files = map(form.format, kinds.FOR_TEXT)
    return f". For plain text, {lines} makes a row of each line, and {files} of each file"


@contextlib.contextmanager
def suggesting_text(contents: Contents) -> Iterator[None]:
    """Adds advice on `text` to a ValueError about .txt files that were read as tables."""
    try:
        yield
    except ValueError as error:
        if contents.kind == CSV and any(_ending(entry) == ".txt" for entry in contents.entries):
            raise ValueError(f"{error}{_text_advice()}") from None
        raise


def _refuse_gaps(files: Sequence[FilePath], on_loss: Callable[[Exception], None]) -> None:
    """Calls `on_loss` for each series of names like x-00001-of-00004 that has a shard missing."""
    series = collections.defaultdict(set)
    for match in filter(None, (_NUMBERED.fullmatch(file.text) for file in files)):
        series[match[1], match[4], int(match[3]), len(match[2]), match[3]].add(int(match[2]))
    counted_to: dict[tuple[str, str], int] = {}
    for (start, end, count, digits, total), numbers in sorted(series.items()):
        # An append continues the earlier shards' numbers, and some tools count from 1.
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


def _without_companions(entries: Sequence[Entry]) -> Sequence[Entry]:
    """Drops prose, code, indexes and manifests, unless they could be part of the data."""
    is_data = [e.is_named or e.shard or not left_out.is_companion(e.path.name) for e in entries]
    if all(is_data):
        return entries
    found = {kinds.kind_by_name(e.path.name) for e in itertools.compress(entries, is_data)} - {None}
    if not found.isdisjoint(MEDIA):
        return entries
    pairs = zip(entries, is_data, strict=True)
    return [
        entry for entry, is_so in pairs if is_so or kinds.kind_by_name(entry.path.name) in found
    ]


def _ending(entry: Entry) -> str:
    """Returns a file's extension, with numbers normalized. A manifest.json counts as its own."""
    if entry.path.name.endswith("manifest.json"):
        return "manifest.json"
    return re.sub(r"\d+", "0", kinds.stem_and_ending(entry.path.name)[1].lower())


def _by_kind(entries: Sequence[Entry], assumed: str | None) -> dict[str, list[Entry]]:
    """Groups the files by kind, in order. A file of unknown kind gets the `assumed` one."""

    def known(entry: Entry) -> str | None:
        if entry.shard or (entry.is_named and assumed == RECORDS):
            return RECORDS
        return kinds.kind_by_name(entry.path.name)

    named = list(map(known, entries))
    unclear = [entry.path for entry, kind in zip(entries, named, strict=True) if kind is None]
    sniffed = iter(for_each(kinds.kind_by_content, unclear))
    pairs = [(entry, kind or next(sniffed)) for entry, kind in zip(entries, named, strict=True)]
    of_shards = {_ending(entry) for entry, kind in pairs if kind == RECORDS}
    found = collections.defaultdict(list)
    for entry, kind in pairs:
        if kind not in (TEXT, BINARY):
            found[kind].append(entry)
        elif of_shards:
            # A damaged shard may hold anything, so a file that is named like the shards is one.
            found[RECORDS if entry.is_named or _ending(entry) in of_shards else kind].append(entry)
        else:
            found[assumed or kind].append(entry)
    return dict(found)


def refuse_mixed_media(entries: Sequence[Entry]) -> None:
    """Refuses a mix of images and sounds, which only a metadata table can pair into rows."""
    examples = {kinds.medium_of(entry.path.name): entry.path.text for entry in reversed(entries)}
    if len(examples) > 1:
        raise ValueError(
            f"the files are both images and sounds, such as {' and '.join(examples.values())}. "
            "Choose one kind with a pattern, or pair them in a metadata.csv with the columns "
            "image_file_name and audio_file_name"
        )


def _one_kind(found: dict[str, list[Entry]]) -> tuple[str, list[Entry]]:
    """Returns the kind of the data, and the files beside images or sounds that may be columns.

    Beside a table, which may name both in one row, sounds are added to the images in `found`.
    """
    tables = (entry for kind in (CSV, JSON) for entry in found.get(kind, ()))
    has_table = any(kinds.is_metadata(entry.path.name) for entry in tables)
    if all(kind in found for kind in MEDIA):
        found[IMAGE] += found.pop(AUDIO)
        if not has_table:
            refuse_mixed_media(found[IMAGE])
    known = [kind for kind in _LIKELIEST_DATA if kind in found]
    # A table may name arrays too, such as depths.
    arrays = (NPY, NPZ) if has_table else ()
    beside = (CSV, JSON, TAR, TEXT, BINARY, *arrays) if known and known[0] in MEDIA else ()
    if not beside and (unknown := found.get(TEXT) or found.get(BINARY)):
        raise ValueError(
            f"{unknown[0].path} is not Parquet, Arrow, .npy, .npz, tar or TFRecord, and is not "
            "named as CSV is (.csv, .tsv, .tab or .txt) or as JSON is (.json, .jsonl or .ndjson)"
            + (f". {_CHOOSE}" if known else "")
            + (_text_advice() if TEXT in found and set(known) <= {CSV} else "")
        )
    kind = known[0]
    if mixed := [other for other in found if other not in (kind, *beside)]:
        raise ValueError(
            f"the files must be of one kind, but {found[kind][0].path} is {kind}, and "
            f"{found[mixed[0]][0].path} may hold rows too, as {mixed[0]}. {_CHOOSE}"
        )
    return kind, [entry for other in beside for entry in found.get(other, ())]


def _refuse_odd_endings(entries: Sequence[Entry], kind: str) -> None:
    """Refuses a.csv.gz beside a.csv, and text files of one split with different extensions."""
    found = {(e.origin, e.path.text): e for e in entries if not (e.shard or e.is_named)}
    first: dict[int, Entry] = {}
    for (origin, path), entry in found.items():
        original = found.get((origin, _LAST_ENDING.sub("", path)), entry)
        if original is not entry:
            raise ValueError(
                f"{path} may be more data, or a copy of {original.path.name}. {_CHOOSE}"
            )
        other = first.setdefault(origin, entry)
        must_agree = kind in (CSV, JSON) or (kind in (LINES, DOCUMENTS) and entry.parts)
        if must_agree and _ending(other) != _ending(entry):
            raise ValueError(
                f"{path} may hold rows, but ends unlike {other.path}, so either may be a note. "
                f"{_CHOOSE}"
            )


def _checked(contents: Contents) -> Contents:
    """Drops one split's duplicate files, and checks their endings. Media may be in two classes."""
    if contents.kind in MEDIA:
        return contents
    entries = contents.entries
    if contents.kind != DOCUMENTS:
        entries = contents.search.each_once(entries)
    _refuse_odd_endings(entries, contents.kind)
    return replace(contents, entries=entries)


def _refuse_unseen_splits(contents: Contents) -> None:
    """Refuses a folder whose README lists splits that the file names do not show."""
    for folder, names in contents.search.card_splits.items():
        below = ["/".join(entry.parts) for entry in contents.entries]
        # Only one of the splits may have been downloaded.
        is_one = len(below) == 1 or any(all(name in path for path in below) for name in names)
        if len(names) > 1 and not is_one:
            raise ValueError(
                f"{folder / dataset_card.NAME} lists the splits {', '.join(names)}, but the files "
                "are not named for them. Pass a pattern for each, or what "
                "datasets.load_dataset returns"
            )


def _with_splits(contents: Contents) -> Contents:
    labels = split_names.labels_of(contents.entries, contents.kind, len(contents.paths) == 1)
    if not labels:
        _refuse_unseen_splits(contents)
        return _checked(contents)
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
        has_any_case = not is_listed and label.lower() in split_names.SPLITS
        name = spelled.setdefault(label.lower(), label) if has_any_case else label
        whole.append(entry._replace(split=label))
        groups.setdefault(name, []).append(whole[-1])
    splits = {n: _checked(replace(contents, entries=own, whole=whole)) for n, own in groups.items()}
    return replace(contents, splits=splits)


def _below_root(contents: Contents) -> Sequence[Entry]:
    """Returns the entries with `parts` relative to their common folder.

    That way, files chosen by a pattern or a list keep their classes and find their sidecars.
    """
    if len(contents.paths) == 1 and contents.paths[0].is_folder():
        return contents.entries
    pairs = zip(contents.entries, contents.below_root(), strict=True)
    once = {(e.origin, tuple(own.split("/"))): e for e, own in pairs}
    return [e._replace(parts=parts, is_named=True) for (_, parts), e in once.items()]


def _as_media(contents: Contents) -> Contents:
    """Makes the entries of media files relative to their one folder, and refuses several."""
    if len(set(map(literal_folder, contents.paths))) > 1:
        raise ValueError(
            "for images or sounds, name one folder that holds them all, or patterns that start "
            f"in one, not {contents}"
        )
    others = _below_root(replace(contents, entries=contents.others))
    return replace(contents, entries=_below_root(contents), others=others)


def _as_text(contents: Contents) -> Contents:
    """Treats every file as text, whatever its name, except for metadata tables."""
    if contents.kind == LINES:
        return contents
    entries = _below_root(contents)
    texts = [entry for entry in entries if not kinds.is_metadata(entry.path.name)]
    tables = [entry for entry in entries if kinds.is_metadata(entry.path.name)]
    return replace(contents, entries=texts or tables, others=tables if texts else ())


def assumed_kind(text: str | None, has_csv_options: bool) -> str | None:
    """Returns the kind of file that the options of a write imply, or None."""
    return kinds.FOR_TEXT[text] if text else CSV if has_csv_options else None


def look(paths: Sequence[FilePath], assumed: str | None = None) -> Contents:
    """Returns what files, folders and patterns hold together.

    Each file that is not left out is in the result, or is named in an error. A file of no known
    kind is `assumed` to be of that one. Assuming RECORDS also refuses every other kind.
    LINES and DOCUMENTS hold for every file.
    """
    search, named = Search(), ", ".join(map(str, paths))
    paths = for_each(search.entered, paths)
    everything = [
        entry._replace(origin=origin) if origin else entry
        for origin, found in enumerate(for_each(search.entries, paths))
        for entry in found
    ]
    if everything and assumed in (LINES, DOCUMENTS):
        return _with_splits(_as_text(Contents(paths, assumed, everything, search)))
    entries = _without_companions(everything)
    # A ** pattern may match an output's files twice.
    if is_one_output(entries) and not any("**" in path.text for path in paths):
        return Contents(paths, RECORDS, entries, search)
    found = _by_kind(entries, assumed)
    if assumed == RECORDS and RECORDS not in found:
        other = "".join(f"; {own[0].path} is {kind}" for kind, own in found.items())
        raise FileNotFoundError(f"there are no TFRecord files in [{named}]{other}")
    if not found:
        advice = _text_advice() if everything else ""
        raise FileNotFoundError(f"there are no data files in {named}{advice}")
    kind, others = _one_kind(found)
    with suggesting_text(contents := Contents(paths, kind, found[kind], search, others)):
        return _with_splits(_as_media(contents) if kind in MEDIA else contents)


def find_records(paths: Sequence[FilePath], split: str | None = None) -> list[ShardFile]:
    return look(paths, RECORDS).chosen(split).shards()
