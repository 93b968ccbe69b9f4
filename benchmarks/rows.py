"""Rows from Python one by one, and a folder of images."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_serialize as tfs
from benchmarks.measure import Contender, best_rates, clear, drain, print_table
from benchmarks.workloads import WORKLOADS, Columns
from benchmarks.write import check_output, stock_write

Row = dict[str, int | float]


def _tutorial(rows: list[Row]) -> Iterator[bytes]:
    def feature(value: int | float) -> tf.train.Feature:
        if isinstance(value, float):
            return tf.train.Feature(float_list=tf.train.FloatList(value=[value]))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))

    for row in rows:
        features = tf.train.Features(feature={key: feature(value) for key, value in row.items()})
        yield tf.train.Example(features=features).SerializeToString()


def _python_rows(columns: Columns, folder: Path) -> list[str]:
    lists = (array.tolist() for array in columns.values())
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
    out, few = folder / "out", rows[: len(rows) // 8]

    def add() -> None:
        with tfs.Writer(out, sync=False, encodings="list") as writer:
            for row in rows:
                writer.add(row)

    def after(name: str) -> None:
        if name != "tutorial":
            check_output(out, columns)
        clear(folder)

    rates = best_rates(
        {
            "tutorial": Contender(len(few), lambda: stock_write(out, _tutorial(few))),
            "add": Contender(len(rows), add),
            "generator": Contender(
                len(rows),
                lambda: tfs.write((row for row in rows), out, sync=False, encodings="list"),
            ),
        },
        after,
    )
    return [
        f"{rates['tutorial']:,.0f}",
        *(f"{rates[n] / rates['tutorial']:.1f}" for n in ("add", "generator")),
    ]


def python_rows(scale: float, folder: Path) -> None:
    rows = [
        [name, *_python_rows(WORKLOADS[name].columns(scale / 10), folder)]
        for name in ("pairs", "tabular")
    ]
    header = ["workload", "tutorial rows/s", "Writer.add", "a generator of rows"]
    print_table("Rows of Python numbers, as multiples of the tutorial's loop", header, rows)


def image_folder(scale: float, folder: Path) -> None:
    count, rng = int(6000 * scale), np.random.default_rng(0)
    source = folder.parent / "images"
    paths = sorted(source / f"class-{number % 10}" / f"{number}.jpg" for number in range(count))
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rng.bytes(100_000))

    def after(name: str) -> None:
        if name == "write":
            images = tfs.Reader(folder / "out")[[0, -1]]["image"]["bytes"].tolist()
            if images != [paths[0].read_bytes(), paths[-1].read_bytes()]:
                raise SystemExit("the folder's images were not written in order")
        clear(folder)

    rates = best_rates(
        {
            "read": Contender(
                count, lambda: drain(map(Path.read_bytes, sorted(source.glob("*/*"))))
            ),
            "write": Contender(count, lambda: tfs.write(source, folder / "out", sync=False)),
        },
        after,
    )
    clear(source)
    row = [*(f"{rate:,.0f}" for rate in rates.values()), f"{rates['write'] / rates['read']:.2f}"]
    print_table(
        "A folder of 100 KB images: files a second", ["only reading", "write", "ratio"], [row]
    )
