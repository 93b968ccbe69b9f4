"""Writes NumPy arrays, from memory or from .npy and .npz files. The writer reads them in place."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import math
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO

import numpy as np

from tf_serialize._columns.arrays import ArraySlicer, SparseSlicer
from tf_serialize._columns.options import DataOptions, common_rows
from tf_serialize._model.column import Column
from tf_serialize._model.feature import Feature
from tf_serialize._model.record_type import RecordType, require_same
from tf_serialize._model.structure import Tree, Value, flatten
from tf_serialize._model.text import option
from tf_serialize._native.columns import Plan
from tf_serialize._native.writer import NativeWriter
from tf_serialize._store.output import Source

# Arrays that need converting are converted about this much at a time.
_SLICE_BYTES = 32 << 20

_Arrays = dict[str, ArraySlicer | SparseSlicer]


def is_scipy_sparse(value: Value) -> bool:
    return hasattr(value, "tocsr")


def with_fields(value: Value) -> Value:
    """Turns a structured array into a dict of its fields."""
    names = value.dtype.names if isinstance(value, np.ndarray) else None
    return value if names is None else {name: with_fields(value[name]) for name in names}


def selected_leaves(batch: Value, options: DataOptions) -> tuple[dict[str, Value], Tree]:
    leaves, tree = flatten(batch)
    leaves, tree = flatten(tree.pack({key: with_fields(v) for key, v in leaves.items()}))
    kept = tree.keep(options.selected(leaves))
    if kept is None:
        raise ValueError("there is no feature to write")
    return flatten(kept.pack(leaves))[0], kept


def _prepare(
    batch: Value, options: DataOptions, first_row: int, described: Mapping[str, Feature]
) -> tuple[_Arrays, Tree, int]:
    def column(key: str, value: Value) -> ArraySlicer | SparseSlicer:
        if is_scipy_sparse(value):
            return SparseSlicer(key, value)
        ragged_rank = described[key].ragged_rank if key in described else 0
        fill = functools.partial(options.fill_for, key)
        return ArraySlicer(key, value, fill, first_row, ragged_rank)

    leaves, kept = selected_leaves(batch, options)
    arrays = {key: column(key, value) for key, value in leaves.items()}
    return arrays, kept, common_rows({key: array.num_rows for key, array in arrays.items()})


def arrays_source(
    batches: Iterable[Value],
    options: DataOptions,
    whole: bool = False,
    num_records: int | None = None,
    names: Sequence[str] = (),
) -> Source:
    """`whole` says that there is one batch. `names` are what messages call the batches."""
    remaining = iter(batches)
    head = _prepare(next(remaining), options, 0, {})
    described = {key: array.feature for key, array in head[0].items()}
    record_type = RecordType.of(head[1].pack(described))
    record_type = record_type.with_options(options.encodings, options.sequences)
    features = list(record_type.features.values())

    def write(writer: NativeWriter) -> RecordType:
        plan = Plan(features)
        missing: set[str] = set()
        binary: set[str] = set()
        written = 0
        prepared = (_prepare(batch, options, written, described) for batch in remaining)
        for number, (arrays, _, rows) in enumerate(itertools.chain([head], prepared)):
            if not rows:
                continue
            where = names[number] if names else f"batch {number}"
            require_same(described, {k: a.feature for k, a in arrays.items()}, where)
            binary.update(key for key, array in arrays.items() if not array.feature.text)
            copied = sum(array.copied_bytes for array in arrays.values())
            step = max(rows * _SLICE_BYTES // max(copied, _SLICE_BYTES), 1)
            for start in range(0, rows, step):
                part = range(start, min(start + step, rows))
                columns: list[Column] = []
                for f in features:
                    array = arrays[f.key]
                    columns += array.columns(f, part, written, f.key in options.named_fills)
                    present = columns[-1].present
                    if present is not None and (array.always_masked or not present.all()):
                        missing.add(f.key)
                writer.append_columns(plan, columns, len(part))
                written += len(part)
        return record_type.with_masks(missing).without_text(binary)

    return Source(write, head[2] if whole else num_records, record_type)


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path}: {error}") from error


def npy_source(paths: Sequence[str], options: DataOptions) -> Source:
    def load(path: str) -> np.ndarray:
        with _naming(path):
            array: np.ndarray = np.load(path, mmap_mode="r", allow_pickle=False)
        return array

    total = sum(math.prod(load(path).shape[:1]) for path in paths)
    return arrays_source(map(load, paths), options, num_records=total, names=paths)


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
    """An array in an archive, read a few rows at a time."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._file = archive.open(name)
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


def _npz_batches(path: str, options: DataOptions) -> Iterator[dict[str, np.ndarray]]:
    with _naming(path), zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy"): name for name in archive.namelist()}
        options.check_columns(names)
        wanted = options.top_level(names)
        members = {key: _Member(archive, names[key]) for key in wanted}
        counts = {key: member.shape[0] for key, member in members.items()}
        if len(set(counts.values())) != 1:
            raise ValueError(
                f"its arrays differ in length, {counts}; choose some with {option('columns')}"
            )
        rows = max(counts.values())
        step = _SLICE_BYTES // (sum(member.row_bytes for member in members.values()) + 1) + 1
        for start in range(0, max(rows, 1), step):
            yield {key: member.take(min(step, rows - start)) for key, member in members.items()}


def npz_source(paths: Sequence[str], options: DataOptions) -> Source:
    names: list[str] = []

    def batches() -> Iterator[Value]:
        for path in paths:
            for batch in _npz_batches(path, options):
                names.append(path)
                yield batch

    return arrays_source(batches(), options, names=names)
