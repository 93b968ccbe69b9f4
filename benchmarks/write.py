"""From data in memory to files."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import tensorflow as tf

import tf_serialize as tfs
from benchmarks import peers, workloads
from benchmarks.measure import Contender, best_rates, clear, drain
from benchmarks.workloads import Columns, Workload

# The contenders that go row by row through Python or tf.data get a part of the rows.
PEER_SHARE, SLOW_SHARE = 4, 100


def stock_write(path: Path, records: Iterable[bytes], options: Any = None) -> None:
    with tf.io.TFRecordWriter(str(path), options) as writer:
        for record in records:
            writer.write(record)


def check_output(path: Path, columns: Columns) -> int:
    """Compares the count and both ends with the tutorial's records. Returns the size."""
    files = sorted(map(str, path.glob("*.tfrecord")))
    rows = workloads.count_rows(columns)
    count, first, last = 0, None, None
    for last in tf.data.TFRecordDataset(files).batch(32 if rows < 10_000 else 4096):
        first = last if first is None else first
        count += len(last)
    if count != rows or first is None or last is None:
        raise SystemExit(f"wrote {count} records of {rows}")
    for found, start in ((first[:8], 0), (last[-1:], rows - 1)):
        expected = peers.tutorial(workloads.rows_of(columns, start, start + len(found)))
        peers.require_same_examples("tfs.write", found.numpy(), expected)
    return sum(map(os.path.getsize, files))


def dataset_of_batches(columns: Columns, size: int) -> tf.data.Dataset:
    """Ready batches, in a cache, so that yielding them costs nothing."""
    batches = peers.tensor_batches(columns, size)
    spec = {k: tf.TensorSpec([None, *t.shape[1:]], t.dtype) for k, t in batches[0].items()}
    dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=spec).cache()
    drain(dataset)
    return dataset


def against_peers(workload: Workload, columns: Columns, folder: Path) -> dict[str, float]:
    rows, size, out = workloads.count_rows(columns), workload.batch_size, folder / "out"
    table = workloads.list_table(columns)
    tfs.write(table, out, sync=False)
    num_bytes = check_output(out, columns)
    clear(folder)

    block = os.urandom(1 << 20)

    def bare_write() -> None:
        with open(out, "wb", buffering=0) as file:
            drain(map(file.write, itertools.repeat(block, num_bytes // len(block))))

    def with_tfx_bsl() -> None:
        stock_write(out, itertools.chain.from_iterable(peers.tfx_bsl(part, size)))

    def with_encode_proto() -> None:
        records = batches.map(peers.encode_proto, tf.data.AUTOTUNE).unbatch()
        tf.data.experimental.TFRecordWriter(str(out)).write(records)

    part = table[: max(rows // PEER_SHARE, size)]
    some = max(rows // PEER_SHARE // 2, size)
    batches = dataset_of_batches(workloads.rows_of(columns, 0, some), size)
    few = workloads.rows_of(columns, 0, max(rows // SLOW_SHARE, 1))
    contenders = {
        "tf_serialize": Contender(rows, lambda: tfs.write(table, out, sync=False)),
        "with sync": Contender(rows, lambda: tfs.write(table, out)),
        "tfx-bsl": Contender(len(part), with_tfx_bsl),
        "encode_proto": Contender(some, with_encode_proto),
        "tutorial": Contender(
            workloads.count_rows(few), lambda: stock_write(out, peers.tutorial(few))
        ),
        "Dataset.save": Contender(some, lambda: batches.save(str(out))),
        "bare write": Contender(rows, bare_write),
    }

    def after(_: str) -> None:
        # A virtual machine may give free memory back to its host, and is then several times as
        # slow to fill it. This way, every contender finds pages that were in use a moment ago.
        clear(folder)
        bare_write()
        clear(folder)

    return best_rates(contenders, after)


def by_source(workload: Workload, columns: Columns, folder: Path) -> dict[str, float]:
    rows, out = workloads.count_rows(columns), folder / "out"
    plain = workloads.plain_table(columns)
    parquet = folder.parent / "source.parquet"
    pq.write_table(plain, parquet)
    sources = {
        "Arrow lists": workloads.list_table(columns),
        "plain Arrow": plain,
        "NumPy": columns,
        "Dataset": dataset_of_batches(columns, workload.batch_size),
        "Parquet": parquet,
    }

    def writing(source: Any) -> Contender:
        return Contender(rows, lambda: tfs.write(source, out, batched=True, sync=False))

    def read_then_write() -> None:
        tfs.write(pq.read_table(parquet), out, sync=False)

    contenders = {name: writing(source) for name, source in sources.items()}
    checked: set[str] = set()

    def after(name: str) -> None:
        if name not in checked:
            check_output(out, columns)
        checked.add(name)
        clear(folder)

    return best_rates(
        contenders | {"read_table, then write": Contender(rows, read_then_write)}, after
    )


def shuffled(columns: Columns, repeats: int, folder: Path) -> list[str]:
    """Writes the data with and without the shuffle. More than one repeat makes it a stream."""
    rows, out = workloads.count_rows(columns) * repeats, folder / "out"
    sizes, written = set(), np.tile(workloads.fingerprints(columns), repeats)

    def writing(shuffle: bool) -> Contender:
        def run() -> None:
            data = columns if repeats == 1 else itertools.repeat(columns, repeats)
            tfs.write(data, out, batched=True, shuffle=shuffle, sync=False)

        return Contender(rows, run)

    def after(name: str) -> None:
        sizes.add(sum(path.stat().st_size for path in out.glob("*.tfrecord")))
        found = np.concatenate(list(map(workloads.fingerprints, tfs.Reader(out).batches(256))))
        is_whole = len(sizes) == 1 and np.array_equal(np.sort(found), np.sort(written))
        if not is_whole or np.array_equal(found, written) == (name == "shuffled"):
            raise SystemExit(f"the {name} records are wrong")
        clear(folder)

    rates = best_rates({"plain": writing(False), "shuffled": writing(True)}, after)
    ratio = rates["shuffled"] / rates["plain"]
    return [f"{sizes.pop() / 1e9:.1f}", f"{rates['shuffled']:,.0f}", f"{ratio:.2f}"]
