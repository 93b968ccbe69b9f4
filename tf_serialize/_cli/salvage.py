"""The part of `convert` that leaves damage out, and says what it has left."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tf_serialize._base.progress import progress_bar
from tf_serialize._base.text import counted
from tf_serialize._cli.terminal import complain
from tf_serialize._find.contents import Contents
from tf_serialize._find.search import Entry
from tf_serialize._format.shards import ShardFile, in_parallel, with_survey
from tf_serialize._fs.paths import FilePath, for_each
from tf_serialize._native.scan import Gap, IndexOfSound

_SHOWN_GAPS = 10


class _Salvaged(NamedTuple):
    file: ShardFile | None  # None if it is missing.
    losses: list[str]


def _size(path: FilePath) -> int | None:
    try:
        return path.size()
    except FileNotFoundError:
        return None


def _scanned(
    file: ShardFile, index: IndexOfSound, advance: Callable[[int], None]
) -> tuple[ShardFile, list[Gap]]:
    # Nothing that is listed of the file is checked here.
    bare = ShardFile(file.path, file.compression)
    scanned, surveyed = with_survey(bare, lambda survey: bare.scan(survey, index, advance))
    sound = replace(
        file,
        summary=scanned.summary._replace(size=index.file_bytes),
        stream_bytes=scanned.stream_bytes,
        listed_records=scanned.summary.records,
        seek_path="",
        index=index,
        surveyed=surveyed,
    )
    return sound, index.gaps


def _sound_part(
    file: ShardFile, size: int, total: int, advance: Callable[[int], None]
) -> tuple[ShardFile, list[Gap]]:
    first = sound, gaps = _scanned(file, IndexOfSound(total, size), advance)
    if not file.compression or not gaps:
        return first
    second = first
    if file.seek_path and file.summary and file.summary.size == size:
        # The restart points lead past the damage, unless their index is damaged too.
        stored = (file.seek_path, file.summary.seek_size, file.summary.seek_crc32c)
        with contextlib.suppress(OSError):
            second = _scanned(file, IndexOfSound(total, size, stored), advance)
    elif not file.manifest and not sound.stream_bytes:
        # A plain file whose first bytes are damaged can look compressed.
        second = _scanned(replace(file, compression=None), IndexOfSound(total, size), advance)
    return second if second[0].stream_bytes > sound.stream_bytes else first


def _described(gap: Gap, file: ShardFile, records: int) -> str:
    if gap.end < 0:
        return (
            f"left out all that follows the first {counted(records, 'record')}, from byte "
            f"{gap.begin:,} of the inflated data on"
        )
    where = " of the inflated data" if file.compression else ""
    held = "an unknown number of records" if gap.records < 0 else counted(gap.records, "record")
    return f"left out bytes {gap.begin:,} to {gap.end - 1:,}{where}, which held {held}"


def _salvage(
    file: ShardFile, size: int | None, total: int, advance: Callable[[int], None]
) -> _Salvaged:
    listed = file.summary.records if file.summary else file.listed_records
    if size is None:
        held = f", with its {counted(listed, 'record')}" if listed else ""
        return _Salvaged(None, [f"the file is missing{held}"])
    sound, gaps = _sound_part(file, size, total, advance)
    assert sound.summary
    records = sound.summary.records
    losses = [_described(gap, sound, records) for gap in gaps[:_SHOWN_GAPS]]
    if more := gaps[_SHOWN_GAPS:]:
        left = counted(sum(gap.end - gap.begin for gap in more), "byte")
        losses.append(f"left out {left} in {counted(len(more), 'more range')}")
    if listed is not None and listed != records:
        losses.append(f"found {records:,} of the {counted(listed, 'record')} it should have")
    return _Salvaged(sound, losses)


def _sound_entries(contents: Contents, progress: bool | None) -> list[Entry]:
    files = contents.listed_shards(lambda error: complain(f"skipped: {error}"))
    paths = [file.path for file in files]
    sizes = dict(zip(paths, for_each(_size, paths), strict=True))
    total = sum(filter(None, sizes.values()))

    def salvage(file: ShardFile, advance: Callable[[int], None]) -> _Salvaged:
        return _salvage(file, sizes[file.path], total, advance)

    read: list[int] = []
    done: list[_Salvaged] = []
    with (
        progress_bar(progress, len(files), lambda: (len(done), sum(read)), "files"),
        in_parallel(salvage, files, read.append) as results,
    ):
        done.extend(result.result() for result in results)
    entries = []
    for number, (entry, (sound, losses)) in enumerate(zip(contents.entries, done, strict=True)):
        for loss in losses:
            complain(f"skipped: {entry.path}: {loss}")
        dealt_to = files[number].dealt_to
        if dealt_to > 1 and any(each.losses for each in done[number : number + dealt_to]):
            complain(
                f"warning: records were dealt in turn to {dealt_to:,} shards, from {entry.path} "
                "on. Their order is lost with the damage, so they are copied shard by shard"
            )
            dealt_to = 0
        if sound:
            entries.append(entry._replace(shard=replace(sound, dealt_to=dealt_to)))
    return entries


def _has_records(contents: Contents) -> bool:
    return any(entry.shard and entry.shard.stream_bytes for entry in contents.entries)


def without_damage(contents: Contents, progress: bool | None) -> Contents:
    """Reads all the files once. Returns them with indexes that lead only to their sound records."""
    parts = {
        name: replace(part, entries=_sound_entries(part, progress))
        for name, part in (contents.splits or {"": contents}).items()
    }
    if not any(map(_has_records, parts.values())):
        raise ValueError(f"no record in {contents} is sound, so nothing was written")
    if not contents.splits:
        return parts[""]
    # A split with no file left has no schema to be written with.
    splits = {name: part for name, part in parts.items() if part.entries}
    entries = [entry for part in splits.values() for entry in part.entries]
    return replace(contents, entries=entries, splits=splits)
