"""Reads one split's files in batches, on threads, and tallies each batch once."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from tf_serialize._base.ahead import ahead
from tf_serialize._native.library import num_threads
from tf_serialize._sources.csv.cells import cells_of
from tf_serialize._sources.csv.columns import Column
from tf_serialize._sources.csv.database import Database
from tf_serialize._sources.csv.file import PIECE_BYTES, CsvFile
from tf_serialize._sources.csv.tally import Sorted, Tally
from tf_serialize._sources.csv.text import Piece

# Each thread takes memory for its batch.
_MOST_THREADS = 8
_Task = list[tuple[CsvFile, Piece]]


def _tasks(files: Sequence[CsvFile]) -> Iterator[_Task]:
    """Groups the files' pieces into batches. Small files share one, since a query is costly."""
    task, size = _Task(), 0
    for file in files:
        for piece in filter(lambda piece: len(piece.ends), file.pieces()):
            task.append((file, piece))
            if 2 * (size := size + len(piece.content)) > PIECE_BYTES:
                yield task
                task, size = [], 0
    if task:
        yield task


class Survey:
    def __init__(
        self, files: Sequence[CsvFile], columns: Mapping[str, Column], database: Database
    ) -> None:
        """The cells that are read are tallied into `columns`."""
        self._database = database
        self.groups = [list(alike) for _, alike in itertools.groupby(files, lambda f: f.form)]
        self.tally = Tally(files[0], columns, database)
        self.num_rows = 0
        self.num_empty = Counter[
            CsvFile
        ]()  # Rows with delimiters but no value, which are left out.
        self._counted = [0] * len(self.groups)  # How many batches of each group are tallied.
        self._unfinished = set(range(len(self.groups)))

    def read(
        self,
        group: int,
        convert: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda cells: cells,
        most: int | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """Yields a group's batches, or only the first `most`, and tallies the new ones."""

        def work(task: _Task, is_new: bool) -> tuple[pa.RecordBatch, Sorted | None, Counter]:
            parts, empty = [], Counter[CsvFile]()
            for file, piece in task:
                cells, count = cells_of(file, piece, self._database)
                parts.append(cells)
                empty[file] += count
            cells = pa.concat_batches(parts) if parts[1:] else parts[0]
            return convert(cells), self.tally.sort(cells) if is_new else None, +empty

        tasks, counted = itertools.islice(_tasks(self.groups[group]), most), self._counted[group]
        with ThreadPoolExecutor(threads := min(num_threads(), _MOST_THREADS)) as pool:
            begun = (pool.submit(work, task, n >= counted) for n, task in enumerate(tasks))
            for coming in ahead(begun, threads + 1):
                batch, found, empty = coming.result()
                if found:
                    self.tally.add(found)
                    self.num_rows += batch.num_rows
                    self.num_empty += empty
                    self._counted[group] += 1
                yield batch
        if most is None:
            self._unfinished.discard(group)

    def begin(self) -> None:
        """Counts the first batch."""
        list(self.read(0, most=1))
        self.tally.flush()

    def finish(self) -> None:
        """Counts all that has not been counted."""
        for group in sorted(self._unfinished):
            for _ in self.read(group):
                pass
        self.tally.flush()
