"""From files to batches, against the stock pipelines."""

from __future__ import annotations

import functools
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_serialize as tfs
from benchmarks import workloads
from benchmarks.measure import Contender, best_rates, clear, drain, print_table
from benchmarks.workloads import Columns, fingerprints

BATCH_SIZES = {
    "pairs": 4096,
    "tabular": 4096,
    "wide": 256,
    "tokens": 256,
    "images": 32,
    "taxi": 4096,
}
# The stock pipelines read a quarter of the rows, but no fewer than this.
STOCK_ROWS = 400_000


def draining(dataset: tf.data.Dataset, rows: int) -> Contender:
    """The loop runs inside TensorFlow, so that Python's cost for each batch does not count."""

    @tf.function(autograph=False)
    def count() -> tf.Tensor:
        return dataset.reduce(0, lambda n, batch: n + tf.shape(tf.nest.flatten(batch)[0])[0])

    def run() -> None:
        if int(count()) != rows:
            raise SystemExit(f"a Dataset did not give {rows} rows")

    return Contender(rows, run)


def _stock(reader: tfs.Reader, size: int, compression: str = "") -> dict[str, Contender]:
    spec, auto = reader.schema.feature_spec(), tf.data.AUTOTUNE
    batches = max(
        min(max(len(reader) // 4, STOCK_ROWS), len(reader)) // size - len(reader.files), 1
    )

    def parsed(records: tf.data.Dataset) -> tf.data.Dataset:
        return records.batch(size, True).map(lambda r: tf.io.parse_example(r, spec), auto)

    records = tf.data.TFRecordDataset(reader.files, compression)
    interleaved = tf.data.Dataset.from_tensor_slices(reader.files).interleave(
        lambda path: parsed(tf.data.TFRecordDataset(path, compression)), num_parallel_calls=auto
    )
    pipelines = {
        "stock": parsed(records),
        "stock interleaved": interleaved,
        "stock shuffled": parsed(records.shuffle(10_000)),
    }
    return {
        n: draining(p.take(batches).prefetch(auto), batches * size) for n, p in pipelines.items()
    }


def _check(batches: Iterable[Columns], expected: np.ndarray, shuffled: bool) -> None:
    found = np.concatenate(list(map(fingerprints, batches)))
    same_order = np.array_equal(found, expected)
    if same_order == shuffled or not np.array_equal(np.sort(found), np.sort(expected)):
        raise SystemExit("Reader gave wrong rows, or a wrong order")


def _ours(reader: tfs.Reader, size: int, columns: Columns) -> dict[str, Contender]:
    contenders, expected = {}, fingerprints(columns)
    for suffix, shuffle in [("", False), (" shuffled", True)]:
        dataset = reader.dataset(size, shuffle=shuffle)
        batches = functools.partial(reader.batches, size, shuffle=shuffle)
        _check(dataset.rebatch(max(size, 256)), expected, shuffle)
        _check(batches(), expected, shuffle)
        contenders[f"dataset{suffix}"] = draining(dataset, len(reader))
        contenders[f"batches{suffix}"] = Contender(len(reader), lambda b=batches: drain(b()))  # type: ignore[misc]
    return contenders


def against_stock(
    columns: Columns, size: int, folder: Path, compression: str = ""
) -> dict[str, float]:
    tfs.write(columns, folder / "out", compression=compression or None)
    reader = tfs.Reader(folder / "out")
    contenders = _stock(reader, size, compression) | _ours(reader, size, columns)
    batches = contenders["stock"].rows // size
    contenders["read"] = draining(
        tfs.read(folder / "out", batch_size=size).take(batches), batches * size
    )
    rates = best_rates(contenders)
    clear(folder)
    return rates | {"best stock": max(rates["stock"], rates["stock interleaved"])}


def figures(size: int, rates: dict[str, float]) -> list[str]:
    stock, shuffled = rates["best stock"], rates["stock shuffled"]
    return [
        f"{size:,}",
        f"{stock:,.0f}",
        *(f"{rates[name] / stock:.1f}" for name in ("read", "dataset", "batches")),
        f"{shuffled:,.0f}",
        *(f"{rates[f'{name} shuffled'] / shuffled:.1f}" for name in ("dataset", "batches")),
    ]


HEADER = ["workload", "batch", "stock rows/s", "read", "dataset", "batches"]
HEADER += ["stock shuffled rows/s", "dataset shuffled", "batches shuffled"]


def some_columns(columns: Columns, folder: Path) -> None:
    """The two are the first key and the last, so no part of a record can be left unread."""
    tfs.write(columns, folder / "out")
    names = [min(columns), max(columns)]
    some = _ours(tfs.Reader(folder / "out", columns=names), 4096, {n: columns[n] for n in names})
    every = _ours(tfs.Reader(folder / "out"), 4096, columns)
    forms = ("dataset", "batches")
    rates = best_rates(
        {f"{n} {form}": c[form] for form in forms for n, c in [(2, some), (40, every)]}
    )
    clear(folder)
    row = [f"{rates[f'2 {form}'] / rates[f'40 {form}']:.2f}" for form in forms]
    print_table("Two columns of tabular, as multiples of all 40", forms, [row])


def random_rows(columns: Columns, folder: Path) -> None:
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    tfs.write(columns, folder / "out")
    reader = tfs.Reader(folder / "out")
    writer = ArrayRecordWriter(str(folder / "array"), "group_size:1,uncompressed")
    for records in tf.data.TFRecordDataset(reader.files).batch(4096).as_numpy_iterator():
        drain(map(writer.write, records))
    writer.close()
    theirs = ArrayRecordReader(str(folder / "array"), "readahead_buffer_size:0")
    spec = reader.schema.feature_spec()
    parse = tf.function(lambda records: tf.io.parse_example(records, spec))
    picks = np.random.default_rng(0).integers(0, len(reader), (200, 256)).tolist()
    readers: dict[str, Callable[[list[int]], Columns]] = {
        "Reader": reader.__getitem__,
        "ArrayRecord": lambda rows: parse(tf.constant(theirs.read(rows))),
    }
    for read in readers.values():
        _check([read(picks[0])], fingerprints({n: a[picks[0]] for n, a in columns.items()}), False)

    def reading(read: Callable[[list[int]], Columns]) -> Contender:
        return Contender(200 * 256, lambda: drain(map(read, picks)))

    rates = best_rates({name: reading(read) for name, read in readers.items()})
    clear(folder)
    row = [
        *(f"{rate:,.0f}" for rate in rates.values()),
        f"{rates['Reader'] / rates['ArrayRecord']:.1f}",
    ]
    print_table("256 random rows of tabular at a time: rows a second", [*rates, "ratio"], [row])


def opening(columns: Columns, folder: Path) -> None:
    few = workloads.rows_of(columns, 0, 10)
    tfs.write(
        workloads.rows_of(columns, 0, 10_000), folder / "shards", num_shards=10_000, sync=False
    )
    outputs = [folder / f"output-{number}" for number in range(1000)]
    for output in outputs:
        tfs.write(few, output, sync=False)

    def opened(path: Path | list[Path]) -> None:
        if len(tfs.Reader(path)) != 10_000:
            raise SystemExit("a Reader has the wrong length")

    def python(code: str, *arguments: str | Path) -> None:
        subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)

    inspect = "import sys; from tf_serialize._cli import main; sys.exit(main())"
    rates = best_rates(
        {
            "import tensorflow": Contender(1, lambda: python("import tensorflow")),
            "open 10,000 shards": Contender(1, lambda: opened(folder / "shards")),
            "open 1,000 outputs": Contender(1, lambda: opened(outputs)),
            "tf-serialize inspect": Contender(1, lambda: python(inspect, "inspect", outputs[0])),
        }
    )
    clear(folder)
    rows = [[n, f"{1 / r:.2f}", f"{rates['import tensorflow'] / r:.0%}"] for n, r in rates.items()]
    print_table("Starting", ["step", "seconds", "of importing TensorFlow"], rows)


def mixing(scale: float, folder: Path) -> None:
    rows = []
    for name, count, size in [("small rows", 20_000_000, 0), ("images of 100 KB", 20_000, 100_000)]:
        count = int(count * scale)
        data = {"label": np.arange(count) * 100 // count}
        data |= {"image": np.full(count, bytes(size), object)} if size else {}
        tfs.write(data, folder / "out", sync=False)
        reader = tfs.Reader(folder / "out", columns="label")
        batches = reader.batches(256, shuffle=True, drop_remainder=True)
        classes = np.array([len(np.unique(batch["label"])) for batch in batches])
        figures = [
            classes[0],
            classes[:100].min(),
            f"{classes.mean():.1f}",
            f"{(classes < 83).mean():.3%}",
        ]
        rows.append([f"{count:,} {name}", *map(str, figures)])
        clear(folder)
    header = [
        "sorted into 100 classes",
        "first batch",
        "fewest of the first 100",
        "mean",
        "under 83",
    ]
    print_table("Classes in a shuffled batch of 256 (a uniform shuffle gives 92.4)", header, rows)
