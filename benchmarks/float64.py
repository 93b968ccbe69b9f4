"""What exact float64 costs in time and bytes, against float32 and against rounding."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np

import tf_serialize as tfs
from benchmarks import workloads
from benchmarks.measure import Contender, best_rates, clear, drain, print_table
from benchmarks.workloads import Columns, Workload

HEADER = ["workload", "floats", "bytes a row", "write", "Reader.batches", "Reader.dataset", "read"]


def _with_floats_as(columns: Columns, dtype: type, factor: float = 1.0) -> Columns:
    return {
        name: array.astype(dtype) * factor if array.dtype.kind == "f" else array
        for name, array in columns.items()
    }


def _check(path: Path, size: int, expected: Columns) -> None:
    reader = tfs.Reader(path)
    for batches in (reader.batches(size), reader.dataset(size), tfs.read(path, batch_size=size)):
        start = 0
        for batch in batches:
            for name, wanted in workloads.rows_of(expected, start, start + size).items():
                if np.asarray(batch[name]).tobytes() != wanted.tobytes():
                    raise SystemExit(f"float64: {name!r} came back with other values")
            start += size
        if start < workloads.count_rows(expected):
            raise SystemExit("float64: rows are missing")


def _rates(columns: Columns, encodings: str | None, size: int, out: Path) -> list[float]:
    """Rows a second, in the order of the header. It leaves the output in place."""
    rows = workloads.count_rows(columns)

    def write() -> None:
        tfs.write(columns, out, batched=True, encodings=encodings, sync=False)

    writing = best_rates({"write": Contender(rows, write)}, lambda _: shutil.rmtree(out))
    write()
    reader = tfs.Reader(out)
    dataset, stock = reader.dataset(size), tfs.read(out, batch_size=size)
    reading = best_rates(
        {
            "batches": Contender(rows, lambda: drain(reader.batches(size))),
            "dataset": Contender(rows, lambda: dataset.reduce(0, lambda count, _: count + 1)),
            "read": Contender(rows, lambda: stock.reduce(0, lambda count, _: count + 1)),
        }
    )
    return [*writing.values(), *reading.values()]


def _table(workload: Workload, scale: float, folder: Path) -> list[list[str]]:
    singles, out = workload.columns(scale), folder / "out"
    widened = _with_floats_as(singles, np.float64)
    # This changes the lowest bits of each value, so that it rounds to what it was.
    doubles = _with_floats_as(singles, np.float64, 1 + 2.0**-40)
    cases = {
        "float32": (singles, None, singles),
        'float64, encodings="list"': (doubles, "list", widened),
        "float64 that float32 holds": (widened, None, widened),
        "float64, exact": (doubles, None, doubles),
    }
    table: list[list[str]] = []
    baseline: list[float] = []
    for name, (columns, encodings, expected) in cases.items():
        rates = _rates(columns, encodings, workload.batch_size, out)
        _check(out, workload.batch_size, expected)
        size = sum(path.stat().st_size for path in out.glob("*.tfrecord"))
        clear(folder)
        baseline = baseline or rates
        ratios = [f"{rate / base:.2f}" for rate, base in zip(rates, baseline, strict=True)]
        table.append([workload.name, name, f"{size / workloads.count_rows(columns):,.0f}", *ratios])
    return table


def measure(scale: float, folder: Path) -> None:
    """`folder` must exist, and is emptied."""
    # The data is held three times over, twice with floats of double the size.
    tables = [_table(workloads.WORKLOADS[name], scale / 2, folder) for name in ("wide", "tabular")]
    rows = [row for table in tables for row in table]
    print_table("float64: rows a second, as multiples of float32", HEADER, rows)
