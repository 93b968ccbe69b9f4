"""tf-serialize verify"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace

from rich.filesize import decimal

from tf_serialize._cli.terminal import complain, printable
from tf_serialize._model.text import counted
from tf_serialize._native.library import data_loss
from tf_serialize._native.writer import ShardSummary
from tf_serialize._store.find import to_paths
from tf_serialize._store.locate import locate
from tf_serialize._store.paths import FilePath
from tf_serialize._store.shards import ShardFile, in_parallel, open_records
from tf_serialize._store.splits import splits_of
from tf_serialize._verbs.progress import progress_bar


def _check_index(file: ShardFile, path: FilePath, found: ShardSummary) -> None:
    count = end = 0
    with path.open("rb") as lines:
        for line in lines:
            offset, _, size = line.removesuffix(b"\n").partition(b" ")
            if offset != b"%d" % end or not size.isdigit():
                break
            count, end = count + 1, end + int(size)
    if (count, end) != (found.records, found.size):
        raise data_loss(f"{path}: line {count + 1} does not match {file.path}")


def _check(file: ShardFile, advance: Callable[[int], None]) -> ShardSummary:
    file.check_size()
    found, _ = file.scan(advance=advance)
    if file.summary and found[:3] != file.summary[:3]:
        raise data_loss(f"{file.path}: its checksum is not the one in its manifest")
    if file.seek_path:
        if not file.path.at(file.seek_path).exists():
            raise FileNotFoundError(
                f"{file.seek_path} is missing. The records of {file.path.name} are sound, but "
                "Reader must scan them first; `convert` writes them anew, with an index"
            )
        open_records([replace(file, dealt_to=0)]).verify_index()
    if file.manifest and file.manifest.indexed:
        _check_index(file, file.path.parent / file.manifest.files_of(file.number)["index"], found)
    return found


def _verify(paths: Sequence[FilePath], title: str = "") -> bool:
    files = locate(paths)
    read: list[int] = []
    sound: list[ShardSummary] = []
    with (
        progress_bar(None, len(files), lambda: (len(sound), sum(read)), "files"),
        in_parallel(_check, files, read.append) as results,
    ):
        for result in results:
            try:
                sound.append(result.result())
            except OSError as error:
                complain(str(error))
    if len(sound) < len(files):
        return False
    count, size = sum(s.records for s in sound), sum(s.size for s in sound)
    doubt = ". Without a manifest, a plain file that was cut between two records looks whole"
    doubt *= not all(file.manifest for file in files)
    held = f"{counted(count, 'record')} in {counted(len(files), 'file')}, {decimal(size)}"
    print(printable(f"{title}OK: {held}{doubt}"))
    return True


def run(arguments: argparse.Namespace) -> int:
    paths, outcomes = to_paths(arguments.paths, arguments.storage_options), []
    splits = {path: names for path in paths if (names := splits_of(path))}
    for folder, names in splits.items():
        for name in names:
            try:
                outcomes.append(_verify([folder / name], f"Split {name}: "))
            except (OSError, ValueError) as error:
                complain(str(error))
                outcomes.append(False)
    if others := [path for path in paths if path not in splits]:
        outcomes.append(_verify(others))
    return int(not all(outcomes))
