"""Opening another tool's files with the index that `tf-serialize index` saves, and without."""

from __future__ import annotations

import contextlib
import io
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_serialize as tfs
from benchmarks.measure import Contender, best_rates, clear, print_table
from tf_serialize._cli import main

_FILES, _ROWS_IN_A_FILE, _DISTINCT_ROWS = 8, 400_000, 1000


def _require(found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"indexed files: found {found} where {expected} belongs")


def _record(number: int) -> bytes:
    example = tf.train.Example()
    features, rng = example.features.feature, np.random.default_rng(number)
    features["id"].int64_list.value.append(number)
    features["tokens"].int64_list.value.extend(rng.integers(0, 30_000, 20))
    features["scores"].float_list.value.extend(rng.random(8))
    return bytes(example.SerializeToString())


def _write(folder: Path, rows: int, compression: str) -> None:
    folder.mkdir()
    records = list(map(_record, range(_DISTINCT_ROWS)))
    first, *others = (folder / f"data-{n:05}-of-{_FILES:05}.tfrecord" for n in range(_FILES))
    with tf.io.TFRecordWriter(str(first), compression) as writer:
        for row in range(rows):
            writer.write(records[row % _DISTINCT_ROWS])
    for other in others:
        shutil.copy(first, other)


def _opening(folder: Path, rows: int) -> Contender:
    def run() -> None:
        reader = tfs.Reader(folder)
        _require(len(reader), _FILES * rows)
        _require(reader[-1]["id"], (rows - 1) % _DISTINCT_ROWS)

    return Contender(1, run)


def measure(scale: float, folder: Path) -> None:
    rows, table = max(int(_ROWS_IN_A_FILE * scale), 1), []
    for name, compression in (("plain", ""), ("gzip", "GZIP")):
        _write(folder / "scanned", rows, compression)
        shutil.copytree(folder / "scanned", folder / "indexed")
        with contextlib.redirect_stdout(io.StringIO()):
            _require(main(["index", str(folder / "indexed")]), 0)
        shutil.copytree(folder / "indexed", folder / "copied")
        cases = ("scanned", "indexed", "copied")
        rates = best_rates({case: _opening(folder / case, rows) for case in cases})
        shares = (f"{rates['scanned'] / rates[case]:.3f}" for case in cases[1:])
        table.append([name, f"{1 / rates['scanned']:.3f}", *shares])
        clear(folder)
    header = ["files", "seconds with a scan", "indexed", "a copy of the indexed folder"]
    print_table("Opening and reading one row, as a share of the time with a scan", header, table)
