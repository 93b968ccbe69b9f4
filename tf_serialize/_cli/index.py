"""tf-serialize index"""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable
from typing import NamedTuple

from rich.filesize import decimal

from tf_serialize._base.text import counted
from tf_serialize._cli.each_file import on_each_file
from tf_serialize._cli.splits import each_split
from tf_serialize._cli.terminal import printable
from tf_serialize._find.contents import Contents
from tf_serialize._format import saved_scan
from tf_serialize._format.shards import ShardFile
from tf_serialize._write.one_file import new_file


class _Indexed(NamedTuple):
    records: int
    new_bytes: int = 0


def _index(file: ShardFile, advance: Callable[[int], None]) -> _Indexed:
    file.check_size()
    if file.seek_path and file.summary:
        file.check_seek_index_exists()
        return _Indexed(file.summary.records)
    path = saved_scan.path_for(file.path)
    with contextlib.suppress(OSError):
        saved = saved_scan.load(path)
        # A copy has another stamp. Its index is made anew, so that opening need not check the file.
        is_same_file = saved.stamp == file.path.stamp()
        if is_same_file and saved_scan.is_current(saved, file) and saved_scan.is_whole(saved, path):
            return _Indexed(saved.summary.records)
    saved, pieces = saved_scan.make(file, advance)
    with new_file(path, overwrite=True, sync=True) as out:
        out.writelines(pieces)
    return _Indexed(saved.summary.records, sum(map(len, pieces)))


def _index_all(contents: Contents, title: str) -> bool:
    files = contents.listed_shards()
    done = on_each_file(_index, files)
    new = [each for each in done if each.new_bytes]
    said = []
    if new:
        records, size = sum(each.records for each in new), sum(each.new_bytes for each in new)
        said.append(
            f"Indexed {counted(records, 'record')} in {counted(len(new), 'file')}. "
            f"That takes {decimal(size)}"
        )
    if len(new) < len(done):
        said.append(f"{counted(len(done) - len(new), 'file')} had an index already")
    if said:
        print(printable(title + ". ".join(said)))
    return len(done) == len(files)


def run(arguments: argparse.Namespace) -> int:
    outcomes = [_index_all(contents, title) for title, contents in each_split(arguments).items()]
    return 0 if all(outcomes) else 1
