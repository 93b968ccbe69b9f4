"""Writes NumPy arrays, from memory or from .npy and .npz files. The writer reads them in place."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.structure import Value
from tf_serialize._sources.batch import SLICE_BYTES, Batch
from tf_serialize._sources.sink import Sink


def arrays_source(
    batches: Iterable[tuple[str, Value]],
    sink: Sink,
    num_records: int | None = None,
    whole: bool = False,
) -> Source:
    """Returns a source for (name, batch) pairs. With `whole`, there is only one."""
    remaining = (Batch.observed(batch, sink, name) for name, batch in batches)
    head = next(remaining)
    preview = sink.trial()
    preview.observe(head.seen, "the data")
    if whole:
        preview.growth.check_options()

    def write(writer: NativeWriter) -> Outcome:
        if whole:
            writer.expect_lasting_batches()
        for batch in itertools.chain([head], remaining):
            batch.append_to(writer)
        if not sink.num_rows:
            sink.observe(head.seen, "the data")
        return sink.finish()

    known = preview.growth.record_type() if whole else None
    return Source(write, head.num_rows if whole else num_records, known)


@contextlib.contextmanager
def _naming(path: FilePath) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path}: {error}") from error


def npy_source(paths: Sequence[FilePath], options: DataOptions) -> Source:
    def load(path: FilePath) -> np.ndarray:
        with _naming(path):
            array: np.ndarray = np.load(path.text, mmap_mode="r", allow_pickle=False)
        return array

    sink = Sink(options, functools.partial(npy_source, paths))
    if not all(path.is_local for path in paths):
        return arrays_source(((p.text, batch) for p in paths for batch in _npy_batches(p)), sink)
    total = sum(math.prod(load(path).shape[:1]) for path in paths)
    return arrays_source(((p.text, load(p)) for p in paths), sink, total, len(paths) == 1)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    version = np.lib.format.read_magic(file)
    if version == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    if version == (3, 0):
        # NumPy has no public reader for it. It is version 2.0 in UTF-8, not Latin-1.
        text = file.read(int.from_bytes(file.read(4), "little")).decode()
        header = text.encode("latin-1", "backslashreplace")
        file = io.BytesIO(len(header).to_bytes(4, "little") + header)
    return np.lib.format.read_array_header_2_0(file)


class _Member:
    """An array in an archive or in a file that cannot be mapped, read a few rows at a time."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self.shape, fortran, self._dtype = _read_header(self._file)
        if self._dtype.hasobject or not self.shape:
            problem = "holds pickles, which are never loaded" if self.shape else "is a scalar"
            raise ValueError(f"{name} {problem}; leave it out with {option('columns')}")
        self.row_bytes = math.prod(self.shape[1:]) * self._dtype.itemsize
        # In Fortran order no row is whole before the end.
        self._rest = self._read(self.shape[::-1]).T if fortran else None

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        data = self._file.read(math.prod(shape) * self._dtype.itemsize)
        return np.frombuffer(data, self._dtype).reshape(shape)

    def take(self, rows: int) -> np.ndarray:
        if self._rest is None:
            return self._read((rows, *self.shape[1:]))
        taken, self._rest = self._rest[:rows], self._rest[rows:]
        return taken


def _batches_of(members: dict[str, _Member], rows: int) -> Iterator[dict[str, np.ndarray]]:
    step = SLICE_BYTES // (sum(member.row_bytes for member in members.values()) + 1) + 1
    for start in range(0, max(rows, 1), step):
        yield {key: member.take(min(step, rows - start)) for key, member in members.items()}


def _npy_batches(path: FilePath) -> Iterator[np.ndarray]:
    with _naming(path), path.open("rb") as file:
        member = _Member(file, "it")
        yield from (batch[""] for batch in _batches_of({"": member}, member.shape[0]))


def _npz_batches(path: FilePath, options: DataOptions) -> Iterator[dict[str, np.ndarray]]:
    with _naming(path), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        names = {name.removesuffix(".npy"): name for name in archive.namelist()}
        options.check_columns(names)
        wanted = options.top_level(names)
        members = {key: _Member(archive.open(names[key]), names[key]) for key in wanted}
        counts = {key: member.shape[0] for key, member in members.items()}
        if len(set(counts.values())) != 1:
            raise ValueError(
                f"its arrays differ in length, {counts}; choose some with {option('columns')}"
            )
        yield from _batches_of(members, max(counts.values()))


def npz_source(paths: Sequence[FilePath], options: DataOptions) -> Source:
    batches = ((path.text, batch) for path in paths for batch in _npz_batches(path, options))
    return arrays_source(batches, Sink(options, functools.partial(npz_source, paths)))
