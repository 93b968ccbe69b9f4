"""The one search for the files that a path, a folder or a pattern stands for."""

from __future__ import annotations

import collections
import contextlib
import functools
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from tf_serialize._find import braces, dataset_card, left_out
from tf_serialize._find.zips import Zips, is_zip
from tf_serialize._format import documents, pending
from tf_serialize._format import manifest as manifests
from tf_serialize._format.layout import LIST_NAME, SHARD_NAME, Layout, uploaded_tag
from tf_serialize._format.manifest import Manifest
from tf_serialize._format.shards import ShardFile, shards_of
from tf_serialize._format.splits import SplitList
from tf_serialize._fs.paths import FilePath, for_each
from tf_serialize._tfds_folder import folder as tfds_folder
from tf_serialize._tfds_folder.folder import TfdsFolder, TfdsShard

_SHARD_COUNT = re.compile(r"(.*)@(\d{1,5})(\D.*|)", re.DOTALL)
# A folder with one of these files lists its own data files.
_LISTS_OF_FILES = ("manifest.json", "state.json")
# Table formats that keep files of deleted rows, by marker folder, with how to read each.
_VERSIONED_TABLES = {
    "_delta_log": ("a Delta", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    ".hoodie": ("a Hudi", "a table that hudi.HudiTable has read"),
    "metadata": ("an Iceberg", "pyiceberg's table.scan().to_arrow()"),
}


class Entry(NamedTuple):
    """A file that may hold data."""

    path: FilePath
    # Its path components below the searched folder, or () if no folder was searched.
    parts: tuple[str, ...] = ()
    split: str | None = None
    shard: ShardFile | None = None  # Set if a manifest or a TFDS folder lists the file.
    is_named: bool = False  # Whether the user gave its own path.
    origin: int = 0  # Which of the user's paths led to it.
    columns: Sequence[str] | None = None  # The columns that a `save_to_disk` folder selects.


def is_one_output(entries: Sequence[Entry]) -> bool:
    """Whether one manifest lists all the files, without splits, so their names need no checks."""
    listed_by = [e.shard.manifest if e.shard and not e.split else None for e in entries]
    return bool(entries) and all(m is not None and m is listed_by[0] for m in listed_by)


def literal_folder(path: FilePath) -> FilePath:
    """Returns the deepest folder that holds everything a path or a pattern can match."""
    start = braces.literal_start(path)
    return start if start != path or path.is_folder() else path.parent


def _json_field(path: FilePath, field: str) -> Any:
    with documents.reporting(path):
        return json.loads(path.read_bytes()).get(field)


def _inside(folder: FilePath, name: object) -> FilePath:
    if not isinstance(name, str) or "/" in name or name in ("", ".", ".."):
        raise ValueError(f"{folder} names {name!r}, which is not directly inside it")
    return folder / name


def _saved_files(folder: FilePath, parts: tuple[str, ...]) -> list[Entry]:
    """Returns the files that `save_to_disk` lists in state.json, with its format's columns."""
    with documents.reporting(folder / "state.json"):
        state = json.loads((folder / "state.json").read_bytes())
        names = [file.get("filename") for file in state.get("_data_files") or ()]
    columns = None if state.get("_output_all_columns") else state.get("_format_columns")
    return [Entry(_inside(folder, name), (*parts, name), columns=columns) for name in names]


def _refuse_versioned_table(folder: FilePath, names: Sequence[str]) -> None:
    for name in _VERSIONED_TABLES.keys() & names:
        if name != "metadata" or any(n.endswith(".metadata.json") for n in (folder / name).names()):
            table, way = _VERSIONED_TABLES[name]
            raise ValueError(
                f"{folder} is {table} table, whose files also hold deleted rows. Pass {way}"
            )


def _unfinished(path: FilePath) -> FileNotFoundError:
    return FileNotFoundError(
        f"{path} cannot be read on its own, because a write has not finished there. If it was "
        "killed, the next write to that path puts things right"
    )


def _refuse_arriving_files(folder: FilePath) -> None:
    """Refuses a TFDS folder that `tfds.write` has not finished. Only then has it a manifest."""
    path = Layout(folder).manifest_path
    content = documents.read(path)
    if content is None:
        raise _unfinished(folder)
    found = pending.Pending.parse(path, content) if documents.is_pending(content) else None
    if found and found.arriving and found.after is None:
        raise _unfinished(folder)


def _counted_shards(path: FilePath) -> list[FilePath]:
    """Expands x@2.gz to x-00000-of-00002.gz and its sibling. Other names give []."""
    match = _SHARD_COUNT.fullmatch(path.name)
    if not match:
        return []
    start, count, end = match[1], int(match[2]), match[3]
    names = [f"{start}-{number:05}-of-{count:05}{end}" for number in range(count)]
    if missing := set(names).difference(path.parent.names()):
        raise FileNotFoundError(
            f"{path.parent / min(missing)} is missing, which {path.name} stands for"
        )
    return [path.parent / name for name in names]


def _refuse_versions(path: FilePath, entries: Sequence[Entry]) -> None:
    """Refuses a path that holds several TFDS folders, such as versions or configurations."""
    shards = (entry.shard for entry in entries if isinstance(entry.shard, TfdsShard))
    found = {shard.folder.path for shard in shards if shard.folder}
    folders = sorted({folder.real().text for folder in found})
    if len(folders) > 1:
        listed = ", ".join(folders[:10]) + (", ..." if len(folders) > 10 else "")
        raise ValueError(
            f"{path} holds several TFDS folders, which are never mixed unasked: {listed}. Name "
            "one, or join them with a list or a pattern"
        )


class Search:
    """Finds files. It reads each manifest once, and so sees one version of each output."""

    def __init__(self) -> None:
        self._manifest = functools.cache(self._load_manifest)
        self._shards = functools.cache(self._load_shards)
        self._real = functools.cache(lambda folder: folder.real())
        self._zips = Zips()
        self._tfds: dict[FilePath, TfdsFolder | None] = {}
        self.card_splits: dict[FilePath, list[str]] = {}  # The splits that each README lists.

    def _tfds_folder(
        self, folder: FilePath, names: Collection[str] | None = None
    ) -> TfdsFolder | None:
        if folder not in self._tfds:
            if names is None:
                names = ()
                with contextlib.suppress(PermissionError):
                    if any((folder / n).exists() for n in (tfds_folder.INFO_NAME, "manifest.json")):
                        names = folder.names()
            found = tfds_folder.load(folder, names)
            if found is None and "manifest.json" in names and tfds_folder.has_shards(names):
                _refuse_arriving_files(folder)
            self._tfds.setdefault(folder, found)
        return self._tfds[folder]

    def _load_manifest(self, layout: Layout) -> Manifest | None:
        """Loads an output's manifest. Returns None if there is none, or if it is another tool's."""
        try:
            return manifests.load(layout)
        except PermissionError:
            # Without the right to list the bucket, S3 also refuses a missing key this way.
            if layout.path.is_local:
                raise
        except ValueError:
            is_expected = layout.is_single_file and ".tfrecord" in layout.path.name
            if is_expected or documents.is_ours(layout.manifest_path.read_bytes()):
                raise
            if any(map(SHARD_NAME.fullmatch, layout.path.names())):
                raise
        return None

    def _load_shards(self, layout: Layout) -> dict[str, ShardFile]:
        manifest = self._manifest(layout)
        return dict(zip(manifest.shard_names, shards_of(manifest), strict=True)) if manifest else {}

    def listed(self, path: FilePath) -> ShardFile | None:
        """Returns a file's description from its manifest or TFDS folder, or None if it has none."""
        if SHARD_NAME.fullmatch(path.name) or uploaded_tag(path.name):
            layout = Layout(path.parent)
            manifest = self._manifest(layout)
            # A pattern would miss the files that have not been moved in yet.
            if manifest and manifest.still_staged:
                raise _unfinished(path)
            if shard := self._shards(layout).get(path.name):
                return shard
            if layout.token_in(path.name) or (not manifest and layout.manifest_path.exists()):
                raise _unfinished(path)
        shard = self._shards(Layout.single(path)).get(path.name)
        # On an object store, spend a request on this only if the name looks like TFDS's.
        if shard is None and (path.is_local or ".tfrecord-" in path.name):
            tfds = self._tfds_folder(path.parent)
            shard = tfds.shards.get(path.name) if tfds else None
        if shard is None and path.is_local and os.path.islink(path.text):
            return self.listed(path.real()) if os.path.exists(path.text) else None
        return shard

    def _of_splits(
        self, folder: FilePath, names: Sequence[str], parts: tuple[str, ...]
    ) -> Iterator[Entry]:
        for name in names:
            entries = list(self._of_folder(_inside(folder, name), (*parts, name)))
            if not entries:
                raise FileNotFoundError(f"{folder / name} is missing, but it is a listed split")
            yield from (entry._replace(split=name) for entry in entries)

    def _of_output(self, folder: FilePath, parts: tuple[str, ...]) -> list[Entry]:
        """Returns the files that a folder's manifest or split list names, without listing it."""
        if shards := self._shards(Layout(folder)):
            return [Entry(s.path, (*parts, name), shard=s) for name, s in shards.items()]
        listed = None
        with contextlib.suppress(PermissionError):
            listed = pending.load(folder / LIST_NAME, lambda s: SplitList.from_document(s.document))
        return list(self._of_splits(folder, listed.names, parts)) if listed else []

    def _of_folder(
        self, folder: FilePath, parts: tuple[str, ...] = (), above: tuple[FilePath, ...] = ()
    ) -> Iterator[Entry]:
        if own := self._of_output(folder, parts):
            yield from own
            return
        listing = dict(folder.entries())
        _refuse_versioned_table(folder, list(listing))
        # Hugging Face's `save_to_disk` leaves these. Its folders can hold caches too.
        if "dataset_dict.json" in listing:
            names = _json_field(folder / "dataset_dict.json", "splits") or ()
            yield from self._of_splits(folder, names, parts)
            return
        if "state.json" in listing and (saved := _saved_files(folder, parts)):
            yield from saved
            return
        if tfds := self._tfds_folder(folder, listing):
            for split, shards in tfds.splits.items():
                for name, shard in shards.items():
                    yield Entry(shard.path, (*parts, *name.split("/")), split, shard)
            return
        if listing.get(dataset_card.NAME) is False:
            self.card_splits[folder] = dataset_card.listed_splits(folder)
        # The one file of an output may be lost, or not moved in yet.
        singles: dict[str, ShardFile] = {}
        for name in filter(lambda name: name.endswith(".manifest.json"), listing):
            stem = name.removesuffix(".manifest.json")
            singles |= self._shards(Layout(folder / stem, stem))
        above = (*above, self._real(folder))
        for name in sorted(listing.keys() | singles.keys()):
            path = folder / name
            if name in singles:
                yield Entry(singles[name].path, (*parts, name), shard=singles[name])
            elif not listing[name] and is_zip(name) and not left_out.is_hidden(name):
                inside = self._zips.folder(path, listing)
                yield from self._of_folder(inside, (*parts, inside.steps[-1]))
            elif not listing[name]:
                if not left_out.is_file_left_out(name, listing):
                    yield Entry(path, (*parts, name))
            # A link may lead back to a folder above.
            elif not left_out.is_folder_left_out(name) and self._real(path) not in above:
                yield from self._of_folder(path, (*parts, name), above)

    def _describes_its_folder(self, file: FilePath) -> bool:
        """Whether a file is one of the documents of a TFDS folder or a `save_to_disk` folder."""
        if file.name == "state.json":
            return bool(_saved_files(file.parent, ()))
        return file.name.endswith((".json", ".txt")) and bool(self._tfds_folder(file.parent))

    def _is_wanted(
        self, match: FilePath, pattern: FilePath, is_folder: dict[FilePath, bool]
    ) -> bool:
        """Whether a pattern's match should be read. `is_folder` has all the pattern's matches."""
        layout = Layout.of(match)
        if layout.is_single_file and not is_folder[match] and self._shards(layout):
            return True
        # A name that the pattern spells out is wanted, whatever it is.
        spelled, folder = pattern.text.split("/"), match if is_folder[match] else match.parent
        if any(map(left_out.is_folder_left_out, set(folder.text.split("/")).difference(spelled))):
            return False
        is_unasked_file = not is_folder[match] and match.name not in spelled
        beside = (other.name for other in is_folder if other.parent == match.parent)
        if is_unasked_file and (
            left_out.is_file_left_out(match.name, beside) or self._describes_its_folder(match)
        ):
            return False
        # On an object store, the shards of a write that has not committed lie beside the others.
        if Layout(match.parent).token_in(match.name) and self._manifest(Layout(match.parent)):
            return match.name in self._shards(Layout(match.parent))
        if match.parent not in is_folder:
            return True
        # The parent matched too, and its search finds this, unless the parent lists its own files.
        return is_folder[match] and any((match.parent / n).exists() for n in _LISTS_OF_FILES)

    def _of_pattern(self, pattern: FilePath) -> list[Entry]:
        matches = list(map(pattern.at, sorted(pattern.glob()))) or _counted_shards(pattern)
        if not matches:
            raise FileNotFoundError(f"no file is at or matches {pattern}")
        _refuse_versioned_table(top := literal_folder(pattern), top.names())
        is_folder = dict(zip(matches, for_each(lambda m: m.is_folder(), matches), strict=True))
        names = collections.defaultdict(set)
        for match in matches:
            names[match.parent].add(match.name)

        def of_match(match: FilePath) -> list[Entry]:
            if not self._is_wanted(match, pattern, is_folder):
                return []
            if not is_folder[match] and is_zip(match.name):
                return list(self._of_folder(self._zips.folder(match, names[match.parent])))
            return list(self._of_folder(match)) if is_folder[match] else [Entry(match)]

        entries = [entry for found in for_each(of_match, matches) for entry in found]
        if "**" in pattern.text:
            # ** also matches the files inside splits, so it joins the splits.
            return [entry._replace(parts=(), split=None) for entry in entries]
        return entries

    def each_once(self, entries: Sequence[Entry]) -> list[Entry]:
        """Drops the files that one of the user's paths leads to again, through a link.

        Links to a file that lies elsewhere all stay. A cache keeps equal files that way.
        """
        first: dict[tuple[int, FilePath], Entry] = {}
        for entry in entries:
            first.setdefault((entry.origin, self._real(entry.path.parent) / entry.path.name), entry)
        return [
            entry
            for (origin, path), entry in first.items()
            if not (path.is_local and os.path.islink(path.text))
            or (target := path.real()) == path
            or (origin, target) not in first
        ]

    def entered(self, path: FilePath) -> FilePath:
        """Turns a path to or through a zip into one inside it, unless a manifest lists the file."""
        return path if is_zip(path.name) and self.listed(path) else self._zips.entered(path)

    def entries(self, path: FilePath) -> list[Entry]:
        """Returns the files for a path, which is a pattern unless it exists or has a manifest."""
        spelled = braces.expanded(path) or [path]
        found = for_each(lambda each: self._of_path(self.entered(each)), spelled)
        return [entry for entries in found for entry in entries]

    def _of_path(self, path: FilePath) -> list[Entry]:
        layout = Layout.of(path)
        if layout.is_single_file and (shard := self._shards(layout).get(path.name)):
            return [Entry(shard.path, shard=shard, is_named=True)]
        try:
            exists = path.exists()
        except PermissionError:
            if own := self._of_output(path, ()):
                return own
            raise
        if exists and not path.is_folder():
            return [Entry(path, is_named=True)]
        if not exists:
            return self._of_pattern(path)
        entries = list(self._of_folder(path))
        _refuse_versions(path, entries)
        return entries
