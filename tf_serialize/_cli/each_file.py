"""Runs a command's work on many files at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from tf_serialize._base.progress import progress_bar
from tf_serialize._cli.terminal import complain_of
from tf_serialize._format.shards import ShardFile, in_parallel

_Result = TypeVar("_Result")


def on_each_file(
    work: Callable[[ShardFile, Callable[[int], None]], _Result], files: Sequence[ShardFile]
) -> list[_Result]:
    """Returns the results for the sound files, and prints the error of each other one."""
    read: list[int] = []
    done: list[_Result] = []
    with (
        progress_bar(None, len(files), lambda: (len(done), sum(read)), "files"),
        in_parallel(work, files, read.append) as results,
    ):
        for result in results:
            try:
                done.append(result.result())
            except OSError as error:
                complain_of(error)
    return done
