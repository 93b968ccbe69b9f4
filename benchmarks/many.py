"""Thousands of small files, where a fixed cost for each would show."""

from __future__ import annotations

import contextlib
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

import tf_serialize as tfs
from benchmarks.measure import Contender, best_rates, clear, print_table
from tf_serialize._cli import main

_ROWS = 100_000


def _require(found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"many files: found {found} where {expected} belongs")


def _total(batches: tf.data.Dataset) -> int:
    return int(batches.reduce(np.int64(0), lambda total, batch: total + tf.reduce_sum(batch["x"])))


def _reading(folder: Path) -> dict[str, tuple[Contender, Contender]]:
    values, spec = np.arange(_ROWS), {"x": tf.io.FixedLenFeature([], tf.int64)}
    outputs = [folder / f"output-{number:04}" for number in range(1000)]
    for output, part in zip(outputs, np.split(values, len(outputs)), strict=True):
        tfs.write({"x": part}, output, num_shards=2, sync=False)
    for count in (1000, 10_000):
        tfs.write({"x": values[: 10 * count]}, folder / str(count), num_shards=count, sync=False)

    def read(path: Path | list[Path]) -> Contender:
        return Contender(1, lambda: _require(_total(tfs.read(path, batch_size=4096)), values.sum()))

    def stock() -> None:
        records = tf.data.TFRecordDataset(sorted(map(str, folder.glob("10000/*.tfrecord"))))
        batches = records.batch(4096).map(lambda batch: tf.io.parse_example(batch, spec))
        _require(_total(batches), values.sum())

    def verify(name: str) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            _require(main(["verify", str(folder / name)]), 0)

    return {
        "read of 1,000 outputs, against their shards by pattern": (
            read(outputs),
            read(folder / "output-*/*.tfrecord"),
        ),
        "read of 10,000 shards, against stock": (read(folder / "10000"), Contender(1, stock)),
        "verify of 10,000 shards, against 1,000": (
            Contender(1, lambda: verify("10000")),
            Contender(1, lambda: verify("1000")),
        ),
    }


def _converting(folder: Path) -> dict[str, tuple[Contender, Contender]]:
    for number in range(1000):
        (folder / f"{number}.csv").write_text(f"id,name\n{number},a\n{number},b\n")
        table = pa.table({"id": [number] * 2, "name": ["a", "b"]})
        pq.write_table(table, folder / f"{number}.parquet")

    def convert(pattern: str) -> Contender:
        def run() -> None:
            manifest = tfs.write(folder / pattern, folder / "out", overwrite=True, sync=False)
            _require(manifest.num_records, 2000)

        return Contender(1, run)

    return {"1,000 CSV files, against Parquet": (convert("*.csv"), convert("*.parquet"))}


def measure(folder: Path) -> None:
    rows = []
    for name, (ours, other) in (_reading(folder) | _converting(folder)).items():
        rates = best_rates({"ours": ours, "other": other})
        rows.append([name, f"{1 / rates['ours']:.2f}", f"{rates['other'] / rates['ours']:.1f}"])
    clear(folder)
    print_table("Many small files", ["case", "seconds", "times as long"], rows)
