"""Views, against tf.data and against reading their base. Run alone, it measures `windows`."""

from __future__ import annotations

import ctypes
import functools
import gc
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_serialize as tfs
from benchmarks.measure import Contender, anonymous_bytes, best_rates, clear, drain, print_table
from benchmarks.read import draining
from benchmarks.workloads import Columns

SIZE, STEP, BATCH, LENGTH = 256, 64, 256, 2048
HEADER = ["view", "a second", "ratio", "against"]


def _ragged(values: np.ndarray, lengths: np.ndarray) -> tfs.Ragged:
    return tfs.Ragged(values, np.concatenate([[0], np.cumsum(lengths)]))


def documents_of(count: int) -> tfs.Ragged:
    """The median document has 400 tokens, and one in twenty more than 2,048."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(6, 1, count).astype(np.int64) + 1
    return _ragged(rng.zipf(1.2, lengths.sum()) % 50_257, lengths)


def _shuffled(reader: tfs.Reader, size: int, count: int | None = None) -> Contender:
    return Contender(count or len(reader), lambda: drain(reader.batches(size, shuffle=True)))


def _require(holds: object, what: str) -> None:
    if not holds:
        raise SystemExit(f"{what} gave wrong rows")


def _windows(scale: float, folder: Path) -> list[list[str]]:
    rng = np.random.default_rng(0)
    lengths = rng.integers(5000, 50_000, max(int(2000 * scale), 4))
    tfs.write({"signal": _ragged(rng.random(lengths.sum(), np.float32), lengths)}, folder / "out")
    reader = tfs.Reader(folder / "out")
    view, spec = reader.windows("signal", SIZE, STEP), {"signal": tf.io.RaggedFeature(tf.float32)}

    def frames(record: tf.Tensor) -> tf.Tensor:
        return tf.signal.frame(tf.io.parse_single_example(record, spec)["signal"], SIZE, STEP)

    windows = tf.data.TFRecordDataset(reader.files).map(frames, tf.data.AUTOTUNE).unbatch()
    _require(np.array_equal(view[:999]["signal"], next(iter(windows.batch(999)))), "windows")
    firsts = [
        np.sort(np.concatenate([b["signal"][:, 0] for b in batches]))
        for batches in (view.batches(4096), view.dataset(4096, shuffle=True))
    ]
    _require(np.array_equal(firsts[0], firsts[1]), "shuffled windows")
    few = len(view) // 4 // BATCH
    stock = windows.shuffle(10_000).batch(BATCH).take(few).prefetch(tf.data.AUTOTUNE)
    rates = best_rates(
        {
            "batches": _shuffled(view, BATCH),
            "dataset": draining(view.dataset(BATCH, shuffle=True), len(view)),
            "stock": draining(stock, few * BATCH),
        }
    )
    return [
        [
            f"windows, {name}",
            f"{rates[name]:,.0f}",
            f"{rates[name] / rates['stock']:.2f}",
            "tf.data",
        ]
        for name in ("batches", "dataset")
    ]


def _pack(scale: float, folder: Path) -> list[list[str]]:
    documents = documents_of(int(150_000 * scale))
    tfs.write({"tokens": documents}, folder / "out")
    reader, tokens = tfs.Reader(folder / "out"), len(documents.values)
    view = reader.pack("tokens", LENGTH)
    sums = [(b["tokens"].sum(), np.count_nonzero(b["segment_ids"])) for b in view.batches(64)]
    _require(np.sum(sums, 0).tolist() == [np.sum(np.asarray(documents.values)), tokens], "pack")
    rates = best_rates(
        {"view": _shuffled(view, 64, tokens), "base": _shuffled(reader, 200, tokens)}
    )
    name = f"pack, {tokens / len(view) / LENGTH:.1%} full, in tokens"
    return [[name, f"{rates['view']:,.0f}", f"{rates['view'] / rates['base']:.2f}", "its base"]]


def _select_and_mix(columns: Columns, folder: Path) -> list[list[str]]:
    for name in ("a", "b"):
        tfs.write(columns, folder / name)
    base, other = tfs.Reader(folder / "a"), tfs.Reader(folder / "b")
    keep, key = np.random.default_rng(0).random(len(base)) < 0.99, min(columns)
    views = {"select of 99%": base.select(keep), "mix of two": tfs.mix([base, other], [1, 1])}
    for view, expected in zip(
        views.values(), [columns[key][keep], [columns[key]] * 2], strict=True
    ):
        found = np.concatenate([batch[key] for batch in view.batches(4096, shuffle=True)])
        _require(
            np.array_equal(np.sort(found), np.sort(np.ravel(np.asarray(expected)))), repr(view)
        )
    rates = best_rates({name: _shuffled(r, 4096) for name, r in {**views, "base": base}.items()})
    return [[n, f"{rates[n]:,.0f}", f"{rates[n] / rates['base']:.2f}", "its base"] for n in views]


def _bytes_in_use() -> int:
    """Freed memory is given back first. A view could reuse it, and so seem to take none."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return anonymous_bytes()


def _making(scale: float, folder: Path) -> list[list[str]]:
    """The rows are short, so that a view's own memory shows."""
    makers: dict[str, Callable[[tfs.Reader], tfs.Reader]] = {
        "select": lambda reader: reader.select(slice(None)),
        "windows": lambda reader: reader.windows("x", 4),
        "pack": lambda reader: reader.pack("x", 512),
        "mix": lambda reader: tfs.mix([reader, reader], [1, 3]),
    }
    table = {name: [name] for name in makers}
    for count in (int(1e6 * scale), int(1e7 * scale)):
        lengths = np.random.default_rng(0).integers(1, 16, count)
        tfs.write({"x": _ragged(np.ones(lengths.sum(), np.int8), lengths)}, folder / str(count))
        reader = tfs.Reader(folder / str(count))
        for name, make in makers.items():
            before, start = _bytes_in_use(), time.perf_counter()
            view = make(reader)
            seconds, size = time.perf_counter() - start, _bytes_in_use() - before
            rate = best_rates({name: Contender(1, functools.partial(make, reader))})[name]
            table[name].append(f"{min(seconds, 1 / rate):.3f}")
            del view
            if count == int(1e7 * scale):
                table[name].append(f"{size / count:.1f}")
    return list(table.values())


def measure(tabular: Columns, scale: float, folder: Path) -> dict[str, float]:
    """Returns the ratios of `batches`, for the chart."""
    rows = []
    for part in (_windows, _pack, lambda _, own: _select_and_mix(tabular, own)):
        rows += part(scale, folder)
        clear(folder)
    print_table("Views, shuffled", HEADER, rows)
    header = ["view", "seconds", "at ten times the rows", "bytes a row"]
    print_table("Making a view", header, _making(scale, folder))
    clear(folder)
    charted = (row for row in rows if "dataset" not in row[0])
    return {
        f"{name.split()[0].rstrip(',')}\nto {rival}": float(ratio)
        for name, _, ratio, rival in charted
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print_table("Windows, shuffled", HEADER, _windows(1.0, Path(temporary)))
