"""tf-serialize verify"""

from __future__ import annotations

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

from rich.filesize import decimal

from tf_serialize._base.text import counted
from tf_serialize._cli.each_file import on_each_file
from tf_serialize._cli.splits import each_split
from tf_serialize._cli.terminal import printable
from tf_serialize._columns.decoding import TASK_BYTES
from tf_serialize._find.contents import Contents
from tf_serialize._format import saved_scan
from tf_serialize._format.shards import ShardFile, open_records, with_survey
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.library import data_loss
from tf_serialize._native.passes import stretches
from tf_serialize._native.records import RecordSet
from tf_serialize._native.scan import LOSSY_JOINS, RISKY_JOINS, Scanned
from tf_serialize._native.writer import ShardSummary

_FRAME_BYTES = 16


def _index_lines(records: RecordSet, count: int) -> Iterator[bytes]:
    offset = 0
    for rows in stretches(records, TASK_BYTES, range(count)):
        for record in records.records(rows):
            yield b"%d %d\n" % (offset, len(record) + _FRAME_BYTES)
            offset += len(record) + _FRAME_BYTES


def _check_index(file: ShardFile, path: FilePath, expected: Iterator[bytes]) -> None:
    with path.open("rb") as lines:
        for number, (line, right) in enumerate(itertools.zip_longest(lines, expected), 1):
            if line != right:
                raise data_loss(f"{path}: line {number} does not match {file.path}")


def _check_joins(file: ShardFile, joins: int) -> None:
    advice = "`Reader` reads them all, and `convert` writes them as one stream"
    problem = f"{file.path} is several compressed streams, and stock TensorFlow"
    if joins == LOSSY_JOINS:
        raise data_loss(f"{problem} loses records here without an error. {advice}")
    if joins == RISKY_JOINS:
        warnings.warn(f"{problem} can lose records between such streams. {advice}", stacklevel=1)


def _check_saved_scan(file: ShardFile, advance: Callable[[int], None]) -> Scanned:
    """Scans the file, and compares all that its saved index says."""
    scanned, surveyed = with_survey(file, lambda survey: file.scan(survey, advance=advance))
    file.check_found(scanned.summary)
    path = saved_scan.path_for(file.path)
    advice = f"The records of {file.path.name} are sound; run `tf-serialize index` again"
    try:
        saved = saved_scan.load(path)
    except OSError as error:
        raise data_loss(f"{error}. {advice}") from None
    if saved.summary[:3] != scanned.summary[:3]:
        raise data_loss(f"the saved index {path} is stale. {advice}")
    is_true = (saved.stream_bytes, saved.surveyed.keys) == (scanned.stream_bytes, surveyed.keys)
    if not is_true or not saved_scan.is_whole(saved, path):
        raise data_loss(f"the saved index {path} is damaged. {advice}")
    open_records([replace(saved_scan.applied(saved, file), dealt_to=0)]).verify_index()
    return scanned


def _check(file: ShardFile, advance: Callable[[int], None]) -> ShardSummary:
    file.check_size()
    if not file.seek_path and saved_scan.exists_for(file.path):
        found, _, joins = _check_saved_scan(file, advance)
    else:
        found, _, joins = file.scan(advance=advance)
    _check_joins(file, joins)
    file.check_found(found)
    if not file.manifest:
        return found
    records = open_records([replace(file, dealt_to=0)])
    if file.seek_path:
        file.check_seek_index_exists()
        records.verify_index()
    if name := file.manifest.files_of(file.number).get("index"):
        _check_index(file, file.manifest.path_of(name), _index_lines(records, found.records))
    return found


def _verify(contents: Contents, title: str) -> bool:
    files = contents.listed_shards()
    is_counted = [file.summary is not None for file in files]
    sound = on_each_file(_check, files)
    if len(sound) < len(files):
        return False
    count, size = sum(s.records for s in sound), sum(s.size for s in sound)
    doubt = ". Without a manifest, a plain file that was cut between two records looks whole"
    if all(is_counted):
        doubt = ""
    held = f"{counted(count, 'record')} in {counted(len(files), 'file')}, {decimal(size)}"
    print(printable(f"{title}OK: {held}{doubt}"))
    return True


def run(arguments: argparse.Namespace) -> int:
    outcomes = [_verify(contents, title) for title, contents in each_split(arguments).items()]
    return 0 if all(outcomes) else 1
