"""The data that is measured. Every column is a NumPy array whose first dimension is the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    batch_size: int
    make: Callable[[np.random.Generator, int], Columns]

    def columns(self, scale: float = 1.0) -> Columns:
        return self.make(np.random.default_rng(0), max(int(self.rows * scale), self.batch_size))


def _pairs(rng: np.random.Generator, rows: int) -> Columns:
    return {name: rng.integers(0, 10**6, rows) for name in ("user", "item")}


def _tabular(rng: np.random.Generator, rows: int) -> Columns:
    floats = {f"dense_{i}": rng.standard_normal(rows, np.float32) for i in range(13)}
    widths = np.linspace(4, 31, 26).round().astype(int)
    ids = {f"id_{i}": rng.integers(0, 1 << bits, rows) for i, bits in enumerate(widths)}
    return floats | ids | {"label": rng.integers(0, 2, rows)}


def _wide(rng: np.random.Generator, rows: int) -> Columns:
    return {"x": rng.random((rows, 4004), np.float32), "y": rng.random((rows, 2), np.float32)}


def _tokens(rng: np.random.Generator, rows: int) -> Columns:
    # Drawing from Zipf is slow, so the rows are windows at random places of one long draw.
    text = rng.zipf(1.2, 1 << 23) % 50257
    windows = np.lib.stride_tricks.sliding_window_view(text, 512)
    return {"tokens": windows[rng.integers(0, len(windows), rows)]}


def _images(rng: np.random.Generator, rows: int) -> Columns:
    images = [rng.bytes(size) for size in rng.integers(30_000, 170_000, rows)]
    return {"image": np.array(images, object), "label": rng.integers(0, 1000, rows)}


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("pairs", 10_000_000, 16_384, _pairs),
        Workload("tabular", 1_000_000, 4_096, _tabular),
        Workload("wide", 40_000, 256, _wide),
        Workload("tokens", 400_000, 2_048, _tokens),
        Workload("images", 6_000, 32, _images),
    )
}


def taxi(path: str) -> Workload:
    """The Chicago taxi sample of TFX, repeated. Empty cells become NaN or "".

    Its floats are float32, as tfx-bsl needs, so that every contender writes the same records.
    """

    def make(_: np.random.Generator, rows: int) -> Columns:
        from pyarrow import csv

        table = csv.read_csv(path)
        arrays = {name: table[name].to_numpy() for name in table.column_names}
        narrow = {k: np.float32(a) if a.dtype == np.float64 else a for k, a in arrays.items()}
        return {name: np.resize(array, rows) for name, array in narrow.items()}

    return Workload("taxi", 1_000_000, 4_096, make)


def count_rows(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def rows_of(columns: Columns, start: int, stop: int) -> Columns:
    return {name: array[start:stop] for name, array in columns.items()}


def fingerprints(batch: Columns) -> np.ndarray:
    """A number for each row, which depends on every value of the row."""
    total = np.zeros(count_rows(batch), np.uint64)
    for name in sorted(batch):
        values = np.asarray(batch[name])
        if values.dtype == object:
            values = np.array([hash(v.encode() if isinstance(v, str) else v) for v in values])
        bits = values.view(f"u{values.itemsize}").reshape(len(total), -1)
        total = total * np.uint64(1_000_003) + bits.sum(1, np.uint64)
    return total


def _flat(array: np.ndarray) -> pa.Array:
    return pa.array(array.ravel(), pa.large_binary() if array.dtype == object else None)


def list_table(columns: Columns) -> pa.Table:
    """Every column as a large_list, as tfx-bsl needs."""
    return pa.table(
        {
            name: pa.LargeListArray.from_arrays(np.arange(len(a) + 1) * a[:1].size, _flat(a))
            for name, a in columns.items()
        }
    )


def plain_table(columns: Columns) -> pa.Table:
    return pa.table(
        {
            name: pa.FixedSizeListArray.from_arrays(_flat(a), a.shape[1])
            if a.ndim > 1
            else _flat(a)
            for name, a in columns.items()
        }
    )
