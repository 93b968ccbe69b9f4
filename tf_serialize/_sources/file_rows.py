"""Decides the rows of a folder of images, sounds or texts, and which files each row has.

Each file is a row, which a table may describe by its `file_name`. If a table has a column
NAME_file_name, the rows are the tables' own, and each such column gives them a file.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tf_serialize._base.text import option
from tf_serialize._columns.options import DataOptions
from tf_serialize._find import kinds
from tf_serialize._find.contents import Contents, refuse_mixed_media
from tf_serialize._find.search import Entry
from tf_serialize._sources.file_columns import Files
from tf_serialize._sources.metadata import Metadata, is_metadata, read_tables

_KEY = "file_name"
_NAMING = re.compile(r"(?:(.*)_)?file_name(s?)", re.DOTALL)

Parts = tuple[str, ...]


class FileRows(NamedTuple):
    """The rows of one split.

    Attributes:
      files: by key, the kind of a column's files if that is known, and each row's file.
      others: the files that are no images, sounds or tables, and that no table names.
      are_files: whether each file is a row, so that folders may be classes.
    """

    num_rows: int
    files: Mapping[str, tuple[str | None, Files]]
    others: Sequence[Entry]
    metadata: Metadata | None
    are_files: bool


def _folders_above(entries: Sequence[Entry]) -> set[Parts]:
    folders = {entry.parts[:-1] for entry in entries}
    return {folder[:depth] for folder in folders for depth in range(len(folder) + 1)}


def _has_own_rows(table: Entry, options: DataOptions) -> bool:
    """Whether a table has a column of files other than file_name.

    It is parsed only if it spells such a name, since `columns` can leave a broken table out.
    """
    # Without its zeros, UTF-16 spells the name as UTF-8 does.
    if not re.search(rb"_file_name|file_names", table.path.read_bytes().replace(b"\0", b"")):
        return False
    names = read_tables([table], (), replace(options, columns=None)).names()
    return any(name != _KEY and _NAMING.fullmatch(name) for name in names)


def _look_up(
    metadata: Metadata, column: str, found: Mapping[Parts, Entry], kind: str, advice: str | None
) -> Iterator[Entry | None]:
    """Removes a column of file names, and yields each row's file from among those `found`.

    A name is only looked up, never opened. An empty cell gives None, and without `advice` so does a
    missing file.
    """
    for name, (table, where) in zip(metadata.pop(column), metadata.origins, strict=True):
        if name is None or name == "":
            yield None
            continue
        if not isinstance(name, str):
            raise ValueError(
                f"{where}: the {column} {name!r} must be the path of one file. If the column "
                "names no files, rename it"
            )
        parts = (*table.parts[:-1], *name.split("/"))
        if parts not in found:
            tidy = posixpath.normpath(name.replace("\\", "/"))
            if advice and re.match(r"/|[A-Za-z]\w*:/|\.\.(/|\Z)", tidy):
                raise ValueError(
                    f"{where}: the {column} {name!r} must be a path from the table's folder, and "
                    "cannot leave it"
                )
            parts = (*table.parts[:-1], *tidy.split("/"))
        if advice and parts not in found:
            raise ValueError(
                f"{where}: there is no {kind} {name!r} in {table.path.parent}. Add the file, or "
                f"remove the row. {advice}"
            )
        yield found.get(parts)


def _describes(metadata: Metadata, folder: Contents) -> bool:
    """Orders the tables' rows by file. Returns False if none belongs to this split."""
    advice = f"To leave the metadata out, ask for only {folder.kind!r} with {option('columns')}"
    found = {entry.parts: entry for entry in folder.whole or folder.entries}
    rows: dict[Parts, int] = {}
    for row, entry in enumerate(_look_up(metadata, _KEY, found, f"{folder.kind} file", advice)):
        where = metadata.origins[row][1]
        if entry is None:
            raise ValueError(f"{where}: it has no {_KEY} to say which file it is for. {advice}")
        if rows.setdefault(entry.parts, row) != row:
            raise ValueError(
                f"{'/'.join(entry.parts)} has two rows: {metadata.origins[rows[entry.parts]][1]} "
                f"and {where}. Make them one, with lists in a metadata.jsonl, or call the column "
                f"{folder.kind}_{_KEY} to keep both"
            )
    lacking = [entry for entry in folder.entries if entry.parts not in rows]
    # A table at the top may leave out a whole split, such as an unlabelled test set.
    if rows and len(lacking) == len(folder.entries):
        return False
    if lacking:
        raise ValueError(
            f"{lacking[0].path} has no row in the metadata. Add one, which needs only the {_KEY}, "
            f"or remove the file. {advice}"
        )
    metadata.order = [rows[entry.parts] for entry in folder.entries]
    return True


def _kind_of(column: str, files: Files) -> str | None:
    """Returns whether a column's files are images or sounds, or None if they are neither."""
    examples = {kinds.medium_of(entry.parts[-1]): entry.path for entry in files if entry}
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise ValueError(
            f"the column {column} names files of two kinds, such as {first} and {second}. Give "
            "each kind a column of its own"
        )
    return next(iter(examples), None)


def _named_columns(
    metadata: Metadata, table: Entry, found: Mapping[Parts, Entry], options: DataOptions
) -> dict[str, tuple[str | None, Files]]:
    """Takes the columns that name files out of the tables. One that names none is dropped."""
    columns: dict[str, tuple[str | None, Files]] = {}
    for match in filter(None, map(_NAMING.fullmatch, metadata.names())):
        column, name, is_list = match[0], match[1], match[2]
        if is_list:
            raise ValueError(
                f"{table.path} has the column {column}, but lists of files are "
                f"not supported. Give each file a row, or a column NAME_{_KEY}. If the column "
                "names no files, rename it"
            )
        is_wanted = not name or options.may_want(name)
        advice = f"If {column} names no files, rename that column" if is_wanted else None
        files = list(_look_up(metadata, column, found, "file", advice))
        if not any(files):
            continue
        kind = _kind_of(column, files)
        if (key := name or kind or "file") in columns:
            raise ValueError(
                f"two columns of {table.path} give a file under {key!r}. Rename {column}"
            )
        columns[key] = kind, files
    return columns


def _rows_of_split(metadata: Metadata, columns: Sequence[Files], folder: Contents) -> Iterator[int]:
    """Yields the rows whose files are in this split. One with none is in its table's split."""
    own = {entry.parts for entry in folder.entries}
    foreign = {entry.parts: entry for entry in folder.whole if entry.parts not in own}
    shared = _folders_above(list(foreign.values()))
    for row, (table, where) in enumerate(metadata.origins):
        files = [entry.parts for column in columns if (entry := column[row])]
        is_here, elsewhere = not own.isdisjoint(files), [foreign[p] for p in files if p in foreign]
        if is_here and elsewhere:
            raise ValueError(
                f"{where}: its files are in two splits, {folder.entries[0].split} and "
                f"{elsewhere[0].split}. Put them under one, as in train/images and train/masks"
            )
        if not (is_here or elsewhere) and table.parts[:-1] in shared:
            raise ValueError(
                f"{where}: it names no image or sound, so it is in no split. Give each split's "
                "folder a table of its own"
            )
        if not elsewhere:
            yield row


def _refuse_unnamed(folder: Contents, named: Collection[Parts]) -> None:
    if lacking := next((entry for entry in folder.entries if entry.parts not in named), None):
        raise ValueError(
            f"{lacking.path} has no row in the metadata, whose columns NAME_{_KEY} make the rows. "
            "Name it in a row, or remove the file"
        )


def _tables_rows(
    folder: Contents, tables: Sequence[Entry], beside: Sequence[Entry], options: DataOptions
) -> FileRows:
    """Returns rows that the tables define, with their files. `beside` has other splits' tables."""
    if not tables:
        _refuse_unnamed(folder, ())
    metadata = read_tables(tables, beside, replace(options, columns=None))
    # Files under another split's table are left for that split to use or refuse.
    theirs = {table.parts[:-1] for table in beside}
    others = [e for e in folder.others if not is_metadata(e)]
    others = [e for e in others if theirs.isdisjoint(_folders_above([e]))]
    found = {entry.parts: entry for entry in (*(folder.whole or folder.entries), *others)}
    columns = _named_columns(metadata, tables[0], found, options)
    named = {entry.parts for _, files in columns.values() for entry in files if entry}
    _refuse_unnamed(folder, named)
    for name in metadata.names():
        if not options.may_want(name):
            metadata.pop(name)
    order = list(_rows_of_split(metadata, [files for _, files in columns.values()], folder))
    metadata.order = order
    own = {key: (kind, [files[row] for row in order]) for key, (kind, files) in columns.items()}
    unnamed = [entry for entry in others if entry.parts not in named]
    return FileRows(len(order), own, unnamed, metadata, are_files=False)


def rows_of(folder: Contents, options: DataOptions) -> FileRows:
    """Returns the rows of one split. The tables of all the splits decide what a row is."""
    kind, every = folder.kind, list(filter(is_metadata, folder.others))
    if not any(kinds.kind_by_name(table.path.name) == kinds.CSV for table in every):
        options.refuse(f"{kind} files", "csv_options")
    # The tables of other splits may have other columns. One that is in no split is still checked.
    of_others = _folders_above(folder.whole) - _folders_above(folder.entries) if every else set()
    beside = [table for table in every if table.parts[:-1] in of_others]
    tables = [table for table in every if table.parts[:-1] not in of_others]
    if kind in kinds.MEDIA and every:
        if any(_has_own_rows(table, options) for table in every):
            return _tables_rows(folder, tables, beside, options)
        refuse_mixed_media(folder.whole or folder.entries)
    metadata = None
    if tables and {name.partition("/")[0] for name in options.columns or ()} != {kind}:
        wanted = None if options.columns is None else (*options.columns, _KEY)
        metadata = read_tables(tables, beside, replace(options, columns=wanted))
        metadata = metadata if _describes(metadata, folder) else None
    others = [entry for entry in folder.others if not is_metadata(entry)]
    files = {kind: (kind, folder.entries)}
    return FileRows(len(folder.entries), files, others, metadata, are_files=True)
