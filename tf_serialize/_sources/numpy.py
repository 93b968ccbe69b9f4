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
from tf_serialize._columns.arrays import slicer_of
from tf_serialize._columns.growth import Seen
from tf_serialize._columns.options import DataOptions, common_rows
from tf_serialize._columns.rows import Transposed, snapshot, starts_with_dict
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.structure import Value, flatten
from tf_serialize._sources.sink import Columns, Sink

# Arrays that need converting are converted about this much at a time.
_SLICE_BYTES = 32 << 20


def with_fields(_: str, value: Value) -> Value:
    """Turns a structured array into a dict of its fields."""
    names = value.dtype.names if isinstance(value, np.ndarray) else None
    return value if names is None else {name: value[name] for name in names}


def transposed(sink: Sink, rows: Sequence[Value], key: str | None = None) -> Value:
    """Turns rows, or their values under one key, into one structure with a list at each leaf."""
    growth = sink.growth
    known, path = (growth.tree, ()) if key is None else (growth.tree.at(key), (key,))
    turned = Transposed(rows, known, path)
    grown = turned.grown_list
    is_new = grown in growth.features and growth.is_vacant(grown)
    if grown is not None and sink.num_rows and not is_new and not sink.options.schema.tree:
        if not sink.can_read_again:
            raise ValueError(
                f"the dicts in the list {grown!r} have a field that earlier rows lack, and this "
                f"source can be read only once; name all the keys with `schema=`"
            )
        sink.outdate()
    return turned.batch


def _expanded(sink: Sink, key: str, value: Value) -> Value:
    """Turns a column whose rows have fields into a dict of columns."""
    is_python = type(value) is list or (type(value) is np.ndarray and value.dtype == object)
    was_dict = is_python and sink.growth.tree.at(key).kind == "dict"
    if was_dict or starts_with_dict(value):
        return transposed(sink, snapshot(value)[0], key)
    return with_fields(key, value)


def slices(count: int, copied_bytes: int) -> Iterator[range]:
    """Cuts rows into slices that take little memory to convert."""
    step = max(count * _SLICE_BYTES // max(copied_bytes, _SLICE_BYTES), 1)
    return (range(start, min(start + step, count)) for start in range(0, count, step))


class Batch:
    """One batch of arrays or lists.

    Attributes:
      seen: what it shows of the schema.
    """

    def __init__(self, batch: Value, sink: Sink, num_rows: int | None = None) -> None:
        leaves, tree = flatten(batch, functools.partial(_expanded, sink))
        self._sink, growth = sink, sink.growth
        self._slicers = {
            key: slicer_of(key, leaves[key], sink.options, sink.num_rows, growth.filler(key))
            for key in growth.select(leaves)
        }
        counts = {key: slicer.num_rows for key, slicer in self._slicers.items()}
        if not counts and num_rows is None:
            # Even where no column is wanted, the rows count.
            counts = {k: v.shape[0] if hasattr(v, "shape") else len(v) for k, v in leaves.items()}
        self.num_rows = common_rows(counts) if counts else num_rows or 0
        features = {key: slicer.feature for key, slicer in self._slicers.items()}
        untyped = {key for key, slicer in self._slicers.items() if not slicer.is_typed}
        lists = {key for key, slicer in self._slicers.items() if slicer.holds_lists}
        self.seen = Seen(features, untyped, tree, lists)
        self.masked = [key for key, slicer in self._slicers.items() if slicer.always_masked]

    def observed(self, where: str) -> Batch:
        """Lets the sink's schema grow. The shapes of a batch with no rows say nothing."""
        if self.num_rows:
            self._sink.observe(self.seen, where)
        return self

    def columns(self, rows: range) -> Columns:
        return {key: s.column(rows, self._sink.num_rows) for key, s in self._slicers.items()}

    def copied_bytes(self) -> int:
        """Returns about how much memory it would take to convert all the rows at once."""
        copied = sum(slicer.copied_bytes for slicer in self._slicers.values())
        if self._sink.converts(self.seen.features):
            copied += 6 * sum(slicer.num_bytes for slicer in self._slicers.values())
        return copied

    def append_to(self, writer: NativeWriter) -> None:
        writer.note_copies(copied := self.copied_bytes())
        for rows in slices(self.num_rows, copied):
            columns = self.columns(rows)
            self._sink.append(writer, self.seen.features, columns, len(rows), self.masked)


def arrays_source(
    batches: Iterable[tuple[str, Value]],
    sink: Sink,
    num_records: int | None = None,
    whole: bool = False,
) -> Source:
    """Each batch comes with what messages call it. With `whole`, there is only one."""
    remaining = (Batch(batch, sink).observed(name) for name, batch in batches)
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
    step = _SLICE_BYTES // (sum(member.row_bytes for member in members.values()) + 1) + 1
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
