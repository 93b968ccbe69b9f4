"""The shuffle, the parts of an epoch, and picking up where one left off."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import reference
import scipy.stats
import tensorflow as tf

import tf_serialize as tfs

COUNT = 100_003
LAYOUTS = {
    "one shard": {},
    "cut by size": {"shard_bytes": 300_000},
    "dealt": {"num_shards": 7},
    "gzip": {"compression": "gzip", "compression_level": 1},
    "dealt zlib": {"num_shards": 20, "compression": "zlib", "compression_level": 1},
}


@pytest.fixture(scope="module", params=[*LAYOUTS, "foreign", "foreign gzip"])
def reader(request, tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("order"), request.param
    options = LAYOUTS.get(name.removeprefix("foreign").strip(), {})
    files = tfs.write({"x": np.arange(COUNT)}, folder / "out", sync=False, **options).files
    return tfs.Reader(shutil.copy(files[0], folder / "x") if "foreign" in name else folder / "out")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """It has 43 MB, and so several windows."""
    path = tmp_path_factory.mktemp("large")
    tfs.write({"x": np.arange(400_000), "pad": np.zeros((400_000, 16), "f4")}, path, sync=False)
    return tfs.Reader(path, columns="x")


def order_of(batches):
    return np.concatenate([np.zeros(0, int), *(batch["x"] for batch in batches)]).tolist()


def test_written_order_and_any_rows(reader):
    assert order_of(reader.batches(999)) == order_of(reader.dataset(40_000)) == list(range(COUNT))
    rows = np.random.default_rng(0).integers(0, COUNT, 300)
    assert reader[rows]["x"].tolist() == rows.tolist()
    assert reader[77_777:99_999]["x"].tolist() == list(range(77_777, 99_999))


@pytest.mark.parametrize("shuffle", [False, True])
def test_parts_are_disjoint_whole_and_even(reader, shuffle):
    parts = [order_of(reader.batches(5000, shuffle=shuffle, shard=(i, 6))) for i in range(6)]
    assert sorted(row for part in parts for row in part) == list(range(COUNT))
    assert {len(part) for part in parts} == {16_667, 16_668}
    assert (
        order_of(reader.batches(777, shuffle=shuffle, shard=(5, 6), start=9999)) == parts[5][9999:]
    )


def test_the_order_depends_on_seed_and_epoch_and_on_nothing_else(large, fork):
    order = order_of(large.batches(4096, shuffle=True, seed=3, epoch=2))
    assert sorted(order) == list(range(len(large)))
    assert order == order_of(large.batches(150_001, shuffle=True, seed=3, epoch=2))
    assert order == order_of(large.dataset(1000, shuffle=True, seed=3, epoch=2))
    assert order[-9:] == order_of(
        large.dataset(shuffle=True, seed=3, epoch=2, start=399_991).batch(9)
    )
    for other in ({"seed": 3, "epoch": 1}, {"seed": 2, "epoch": 3}, {"seed": -3, "epoch": 2}):
        assert not set(order[:5]) & set(next(large.batches(5, shuffle=True, **other))["x"])
    code = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(*next(tfs.Reader(sys.argv[1]).batches(5, shuffle=True, seed=3, epoch=2, start=300_000))["x"])
"""
    assert fork(code, large.files[0]).stdout.split() == list(map(str, order[300_000:300_005]))


def test_each_pass_has_a_new_order_on_which_all_parts_agree(tmp_path):
    tfs.write({"x": np.arange(5000)}, tmp_path)
    parts = [tfs.Reader(tmp_path).dataset(512, shuffle=True, shard=(i, 2)) for i in range(2)]
    passes = [[order_of(part) for part in parts] for _ in range(2)]
    assert all(sorted(a + b) == list(range(5000)) for a, b in passes)
    assert passes[0][0] != passes[1][0]
    twice = order_of(tfs.Reader(tmp_path).dataset(512, shuffle=True).repeat(2))
    assert twice[:5000] != twice[5000:] and sorted(twice[:5000]) == sorted(twice[5000:])


@pytest.mark.parametrize("row_bytes", [0, 40_000])
def test_a_small_shuffle_is_uniform(tmp_path, row_bytes):
    tfs.write({"x": np.arange(20), "pad": [b"." * row_bytes] * 20}, tmp_path)
    reader = tfs.Reader(tmp_path, columns="x")
    counts = np.zeros((20, 20))
    for seed in range(400):
        counts[np.arange(20), order_of(reader.batches(20, shuffle=True, seed=seed))] += 1
    assert scipy.stats.chisquare(counts.ravel(), ddof=38).pvalue > 1e-4


@pytest.mark.parametrize(
    ("rows", "row_bytes", "options"),
    [
        (3_000_000, 0, {}),
        (3_000_000, 0, {"num_shards": 5}),
        (20_000, 5_000, {}),
        (3_000, 40_000, {}),
    ],
)
def test_sorted_classes_are_mixed_from_the_first_batch_on(tmp_path, rows, row_bytes, options):
    data = {"x": np.arange(rows) * 100 // rows}
    data |= {"pad": [b"." * row_bytes] * rows} if row_bytes else {}
    tfs.write(data, tmp_path, sync=False, **options)
    batches = tfs.Reader(tmp_path, columns="x").batches(256, shuffle=True, drop_remainder=True)
    classes = [len(set(batch["x"].tolist())) for batch in batches]
    # A uniform shuffle gives 92, give or take 2.3.
    assert min(classes[:10]) >= 83 and min(np.mean(classes), np.mean(classes[-10:])) >= 89


def test_drop_remainder_gives_every_part_as_many_batches(tmp_path):
    tfs.write({"x": np.arange(11)}, tmp_path)
    reader = tfs.Reader(tmp_path)
    for part in range(3):
        dataset = reader.dataset(2, shuffle=True, shard=(part, 3), drop_remainder=True)
        assert dataset.element_spec["x"].shape == [2] and len(dataset) == len(list(dataset)) == 1
        assert len(list(reader.batches(2, shard=(part, 3), drop_remainder=True))) == 1
    assert (
        len(reader.dataset(4)),
        len(reader.dataset(start=2)),
        len(reader.dataset(4, start=11)),
    ) == (3, 9, 0)
    assert [len(order_of(reader.batches(4, shuffle=True, shard=(i, 13)))) for i in range(13)].count(
        1
    ) == 11


def test_drop_remainder_gives_every_part_as_many_single_rows(tmp_path):
    tfs.write({"x": np.arange(11)}, tmp_path)
    for part, expected in enumerate([[0, 1, 2], [3, 4, 5], [7, 8, 9]]):
        rows = tfs.Reader(tmp_path).dataset(shard=(part, 3), drop_remainder=True)
        assert len(rows) == 3 and [int(row["x"]) for row in rows] == expected


def test_the_order_does_not_depend_on_tensorflows_seed(tmp_path):
    tfs.write({"x": np.arange(1000)}, tmp_path)
    orders = []
    for seed in (0, 1, None):
        tf.random.set_seed(seed)
        orders.append(order_of(tfs.Reader(tmp_path).dataset(100, shuffle=True)))
    assert orders[0] == orders[1] == orders[2] != list(range(1000))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_part_or_a_late_start_reads_only_its_share(large, shuffle):
    size = Path(large.files[0]).stat().st_size
    part = reference.bytes_read_by(lambda: list(large.batches(999, shuffle=shuffle, shard=(1, 4))))
    assert size / 4 < part < size / 3
    late = reference.bytes_read_by(lambda: list(large.batches(999, shuffle=shuffle, start=399_000)))
    assert late < size * (0.45 if shuffle else 0.02)
    assert reference.bytes_read_by(lambda: large[123_456]) < 10_000


@pytest.mark.parametrize("batch_size", [None, 20_000])
@pytest.mark.parametrize("epoch", [None, 4])
def test_a_checkpoint_is_small_and_resumes_exactly(large, tmp_path, batch_size, epoch):
    def new_iterator():
        return iter(large.dataset(batch_size, shuffle=True, epoch=epoch).repeat())

    def next_rows(iterator):
        return [np.ravel(next(iterator)["x"])[:3].tolist() for _ in range(25)]

    first, second = new_iterator(), new_iterator()
    next_rows(first)
    saved = tf.train.Checkpoint(iterator=first).write(str(tmp_path / "saved"))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 20_000
    tf.train.Checkpoint(iterator=second).read(saved)
    assert next_rows(first) == next_rows(second)


@pytest.mark.parametrize("width", [1, 20_000])
def test_workers_that_differ_in_their_seeds_and_passes_read_every_row_once(tmp_path, width):
    tfs.write({"i": np.arange(300), "wide": np.zeros([300, width], np.float32)}, tmp_path)
    seen = []
    for rank in range(3):
        tf.random.set_seed(rank)
        dataset = tfs.Reader(tmp_path, columns="i").dataset(50, shuffle=True, shard=(rank, 3))
        passes = [[int(i) for batch in dataset for i in batch["i"]] for _ in range(rank + 1)]
        assert len(set(map(tuple, passes))) == rank + 1
        seen += passes[-1]
    assert sorted(seen) == list(range(300))
