"""shuffle=True, on writing."""

import collections
import itertools
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import reference
import tensorflow as tf
from scipy import stats
from sweeps import heavy

import tf_serialize as tfs
from tf_serialize._native.writer import NativeWriter
from tf_serialize._write import staging


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(staging, "SHUFFLE_BYTES", 256 << 10)


def files_in(path):
    return {str(f.relative_to(path)): f.read_bytes() for f in path.rglob("*") if f.is_file()}


@pytest.mark.heavy
def test_each_order_of_four_rows_is_equally_likely(tmp_path):
    orders = collections.Counter()
    for seed in range(600):
        tfs.write(np.arange(4), tmp_path / "o", shuffle=True, seed=seed, overwrite=True, sync=False)
        orders[tuple(tfs.Reader(tmp_path / "o")[:])] += 1
    assert orders.keys() == set(itertools.permutations(range(4)))
    assert stats.chisquare(list(orders.values())).pvalue > 0.001


@pytest.mark.parametrize("seed", [0, 1])
def test_rows_land_anywhere_and_beside_any_other(tmp_path, small_budget, seed):
    count = 200_000
    with tfs.Writer(tmp_path / "out", shuffle=True, seed=seed, sync=False) as writer:
        writer.add_batch(np.arange(count))
        assert len(list(tmp_path.rglob("*.bucket"))) > 100
    records = reference.stock_records(writer.close().files)
    order = tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([], tf.int64)})["x"].numpy()
    assert np.array_equal(np.sort(order), np.arange(count))
    pairs = [
        (np.arange(count) * 40 // count, order * 40 // count),
        (order[:-1:2] * 40 // count, order[1::2] * 40 // count),
        (order[:-1:2] % 40, order[1::2] % 40),
    ]
    for a, b in pairs:
        table = np.bincount(40 * a + b, minlength=1600).reshape(40, 40)
        assert 0.001 < stats.chi2_contingency(table).pvalue < 0.999
    assert abs(np.sum(np.diff(order) > 0) - count / 2) < 4 * np.sqrt(count / 12)
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize(
    "options", [{}, heavy({"splits": {"a": 0.8, "b": 0.2}, "compression": "gzip"})]
)
def test_the_same_bytes_whatever_the_source_the_batches_and_the_memory(
    tmp_path, monkeypatch, options
):
    options = options | {"shuffle": True, "seed": 3, "sync": False, "shard_bytes": 40_000}
    data = {"n": np.arange(3000), "x": np.arange(3000, dtype=np.float32)}
    tfs.write(data, tmp_path / "first", **options)
    dataset = tf.data.Dataset.from_tensor_slices(data)
    sources = [
        (1 << 20, pd.DataFrame(data)),
        (1 << 20, dataset.map(lambda row: row).batch(70).map(tfs.serialize_example)),
        (300, ({k: v[i : i + 7] for k, v in data.items()} for i in range(0, 3000, 7))),
    ]
    for number, (budget, source) in enumerate(sources):
        monkeypatch.setattr(staging, "SHUFFLE_BYTES", budget)
        tfs.write(source, tmp_path / str(number), batched=True, **options)
        assert files_in(tmp_path / str(number)) == files_in(tmp_path / "first")
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cpus)])
    try:
        tfs.write(data, tmp_path / "one", **options)
    finally:
        os.sched_setaffinity(0, cpus)
    assert files_in(tmp_path / "one") == files_in(tmp_path / "first")
    tfs.write(data, tmp_path / "other", **options | {"seed": 4})
    assert files_in(tmp_path / "other") != files_in(tmp_path / "first")


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"splits": {"b": 0.5, "a": 0.5}, "num_shards": 2},
        {"splits": {"a": 0.5, "b": 0.5}, "split_by": "n", "shuffle": True},
        {"splits": {"a": 0.5, "b": 0.5}, "split_by": "n"},
    ],
)
def test_records_that_a_growing_schema_outdates_keep_their_places(tmp_path, small_budget, options):
    rows = [{"n": n, "tags": [str(n)] * (n >= 500)} for n in range(700)]
    with tfs.Writer(tmp_path / "grown", **options) as writer:
        for start in range(0, 700, 100):
            writer.add_batch(
                {key: [row[key] for row in rows[start : start + 100]] for key in rows[0]}
            )
    tfs.write(rows, tmp_path / "whole", **options)
    assert files_in(tmp_path / "grown") == files_in(tmp_path / "whole")
    stored = reference.stored_values(list((tmp_path / "grown").rglob("*.tfrecord")))
    assert sorted((r["n"], r["tags"]) for r in stored) == [
        ([row["n"]], [tag.encode() for tag in row["tags"]]) for row in rows
    ]


@pytest.fixture
def buckets(tmp_path, monkeypatch, small_budget):
    """For each write, whether it had bucket files when its source ended."""
    seen, close = [], NativeWriter.close

    def watched(*arguments, **options):
        seen.append(any(tmp_path.rglob("*.bucket")))
        close(*arguments, **options)

    monkeypatch.setattr(NativeWriter, "close", watched)
    return seen


def mixed_table(count):
    rng = np.random.default_rng(0)
    lists = [rng.integers(-9, 1 << 40, size).tolist() for size in rng.integers(0, 60, count)]
    gaps = rng.random(count) < 0.2
    table = pa.table(
        {
            "id": np.arange(count),
            "exact": pa.array(rng.random(count), mask=gaps),
            "text": pa.array([str(row[:3]) for row in lists], mask=gaps),
            "lists": pa.array(lists, mask=~gaps & (rng.random(count) < 0.1)),
            "single": [[n] for n in range(count)],
            "fixed": pa.FixedSizeListArray.from_arrays(rng.random(3 * count, np.float32), 3),
            "flag": gaps,
        }
    )
    return pa.concat_tables([table[7:900], table[:7], table[900:]])


def mixed_arrays(count):
    rng = np.random.default_rng(0)
    return {
        "bytes": rng.integers(0, 256, (count, 10, 30), np.uint8),
        "half": rng.random(count).astype(np.float16),
        "exact": rng.random((count, 2)),
        "gaps": np.ma.masked_less(rng.integers(0, 9, count), 2),
    }


@pytest.mark.parametrize("make", [mixed_table, mixed_arrays])
@pytest.mark.parametrize("options", [{}, {"splits": {"a": 0.7, "b": 0.3}, "num_shards": 3}])
def test_data_in_memory_needs_no_buckets_and_gives_the_same_files(
    tmp_path, monkeypatch, buckets, make, options
):
    data = make(4000)
    tfs.write(data, tmp_path / "gathered", shuffle=True, **options)
    monkeypatch.setattr(NativeWriter, "expect_lasting_batches", lambda _: None)
    tfs.write(data, tmp_path / "scattered", shuffle=True, **options)
    assert buckets == [False, True]
    assert files_in(tmp_path / "gathered") == files_in(tmp_path / "scattered")


def test_a_mapped_file_is_read_in_order(tmp_path, buckets):
    rows = np.arange(1_000_000).reshape(-1, 200)
    np.save(tmp_path / "rows.npy", rows)
    tfs.write(rows, tmp_path / "memory", shuffle=True)
    tfs.write(np.load(tmp_path / "rows.npy", mmap_mode="r"), tmp_path / "mapped", shuffle=True)
    assert buckets == [False, True]
    assert files_in(tmp_path / "memory") == files_in(tmp_path / "mapped")


def test_a_refused_value_is_named_by_its_row_in_the_source(tmp_path):
    values = np.ones(5000)
    values[4321] = 1e300
    with pytest.raises(ValueError, match="'v', row 4321"):
        tfs.write({"v": values}, tmp_path / "out", shuffle=True)
    assert not os.listdir(tmp_path)


def test_no_rows_and_rows_larger_than_the_budget(tmp_path, small_budget):
    assert tfs.write(np.arange(0), tmp_path / "none", shuffle=True).num_records == 0
    blobs = [bytes([n]) * (n * 60_000) for n in range(40)]
    found = reference.stored_values(tfs.write({"b": blobs}, tmp_path / "big", shuffle=True).files)
    assert [row["b"][0] for row in found] != blobs == sorted(row["b"][0] for row in found)


def test_a_bucket_that_was_cut_is_an_error(tmp_path, small_budget):
    writer = tfs.Writer(tmp_path / "out", shuffle=True)
    writer.add_batch(np.arange(400_000))
    os.truncate(next(tmp_path.rglob("*.bucket")), 0)
    with pytest.raises(OSError, match="changed during the shuffle"):
        writer.close()
    assert not os.listdir(tmp_path)


def test_the_bar_shows_both_passes(tmp_path, capsys):
    tfs.write(np.arange(1234), tmp_path / "out", shuffle=True, progress=True)
    first, second = capsys.readouterr().err.strip().splitlines()[-2:]
    assert "Reading" in first and "Shuffling" in second
    assert "1,234 of 1,234" in first and "1,234 of 1,234" in second
