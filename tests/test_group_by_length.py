"""A Loader's `group_by_length`."""

import itertools
import pickle

import numpy as np
import pytest
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._read import loader as loader_module


def reader_of(data, path, **options):
    tfs.write(data, path, sync=False, **options)
    return tfs.Reader(path)


def texts(count, path, **options):
    lengths = np.random.default_rng(0).lognormal(3.5, 1, count).astype(int) + 1
    tokens = tfs.Ragged(np.ones(lengths.sum(), np.int8), np.cumsum([0, *lengths]))
    return reader_of({"id": np.arange(count), "x": tokens}, path, **options), lengths


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return texts(400_003, tmp_path_factory.mktemp("large"))


def grouped(reader, size, **options):
    return tfs.Loader(reader, size, shuffle=True, group_by_length="x", **options)


def ids_of(loader, count=None):
    return [batch["id"] for batch in itertools.islice(loader, count)]


def steps_of(loaders, count=None):
    each = zip(*(ids_of(loader, count) for loader in loaders), strict=True)
    return [np.concatenate(step).tolist() for step in each]


def padding(batches, lengths):
    used = sum(lengths[ids].sum() for ids in batches)
    return 1 - used / sum(len(ids) * lengths[ids].max() for ids in batches)


@pytest.mark.parametrize("size", [8, 64, 256])
def test_little_is_padding_and_every_row_comes_once(large, size):
    reader, lengths = large
    batches = ids_of(grouped(reader, size))
    np.testing.assert_array_equal(np.sort(np.concatenate(batches)), np.arange(len(reader)))
    assert padding(batches, lengths) < 0.1
    # Any stretch has short and long batches, as the whole epoch has.
    widths = np.log([lengths[ids].max() for ids in batches])
    for stretch in np.array_split(widths, 16):
        assert abs(stretch.mean() - widths.mean()) < 0.4 and stretch.std() > 0.7
    assert abs(np.corrcoef(widths[1:], widths[:-1])[0, 1]) < 0.1


@pytest.mark.parametrize(("count", "size"), [(96, 8), (3000, 8), (3000, 100)])
def test_the_groups_are_new_in_each_epoch(tmp_path, count, size):
    loader = grouped(texts(count, tmp_path)[0], size)
    first, second = ({frozenset(ids) for ids in ids_of(loader)} for _ in range(2))
    assert len(first & second) <= len(first) // 6


def test_it_resumes_on_any_workers_with_the_same_global_batch(large):
    reader, _ = large
    whole = steps_of([grouped(reader, 600)])
    before = [grouped(reader, 300, shard=(i, 2)) for i in range(2)]
    steps = steps_of(before, 301)
    after = [grouped(reader, 200, shard=(i, 3)) for i in range(3)]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    after[1] = pickle.loads(pickle.dumps(after[1]))
    assert steps + steps_of(after) == whole


def test_another_global_batch_is_refused_only_within_an_epoch(tmp_path, monkeypatch):
    reader, _ = texts(100, tmp_path)
    loader, plain = grouped(reader, 8), tfs.Loader(reader, 8, shuffle=True)
    ids_of(loader, 2)
    within = loader.state_dict()
    with pytest.raises(ValueError, match=r"global batches of 8, but .* of 16"):
        grouped(reader, 8, shard=(0, 2)).load_state_dict(within)
    with pytest.raises(ValueError, match="not grouped"):
        plain.load_state_dict(within)
    ids_of(loader)
    for other in (plain, grouped(reader, 5)):
        other.load_state_dict(loader.state_dict())
        assert sorted(np.concatenate(ids_of(other))) == list(range(100))

    # The processes may be set up only after the state was loaded.
    loader.load_state_dict(within)
    monkeypatch.setattr(loader_module, "own_shard", lambda _: (0, 2))
    assert loader.state_dict() == within
    with pytest.raises(ValueError, match=r"global batches of 8, but .* of 16"):
        ids_of(loader)


@pytest.mark.parametrize(
    ("count", "size", "workers"), [(1, 4, 1), (7, 9, 2), (25, 4, 3), (24, 1, 1)]
)
def test_few_rows(tmp_path, count, size, workers):
    reader, _ = texts(count, tmp_path)
    steps = steps_of([grouped(reader, size, shard=(i, workers)) for i in range(workers)])
    assert sorted(itertools.chain(*steps)) == list(range(count))


def test_other_rows_are_dropped_in_each_epoch(tmp_path):
    reader, lengths = texts(1010, tmp_path)
    loader, dropped = grouped(reader, 20, drop_remainder=True), []
    for _ in range(20):
        batches = ids_of(loader)
        assert {len(ids) for ids in batches} == {20}
        dropped.extend(set(range(1010)) - set(np.concatenate(batches)))
    assert len(dropped) == 200 and len(set(dropped)) > 150
    assert 0.25 < np.mean(lengths[dropped] > np.median(lengths)) < 0.75


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "num_shards": 3}])
def test_views(tmp_path, options):
    reader, lengths = texts(9000, tmp_path, **options)
    chosen = np.random.default_rng(0).integers(0, 9000, 7000)
    mix = tfs.mix([reader.select(slice(6000)), reader.select(slice(6000, None))], [4, 3])
    for view in (reader, reader.select(chosen), mix):
        batches = ids_of(grouped(view, 16))
        assert sorted(np.concatenate(batches)) == sorted(
            np.concatenate(ids_of(view.batches(999, shuffle=True)))
        )
        assert padding(batches, lengths) < 0.1


def test_rows_that_are_read_one_by_one(tmp_path):
    lengths = np.random.default_rng(0).integers(20_000, 60_000, 600)
    reader = reader_of({"id": np.arange(600), "x": [bytes(n) for n in lengths]}, tmp_path)
    steps = steps_of([grouped(reader, 2, shard=(i, 2)) for i in range(2)])
    assert steps == steps_of([grouped(reader, 4)]) and padding(steps, lengths) < 0.03
    assert sorted(itertools.chain(*steps)) == list(range(600))


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda n: [300] * n, {}),
        (lambda n: [300] * n, {"encodings": "raw"}),
        (lambda n: [0.1] * n, {"sequences": "x"}),
        (lambda n: np.ones((n, 3), np.complex64), {}),
        (lambda n: np.ones((3, n)), {}),
        (lambda n: "é" * n, {}),
        (lambda n: ["a" * (60 // n)] * n, {}),
        (lambda n: [[1] * (60 // n), *[[]] * (n - 1)], {}),
        (lambda n: [{"role": "user", "parts": [1] * (60 // n)}] * n, {}),
    ],
)
def test_lengths_of_any_kind_with_missing_rows(tmp_path, make, options):
    lengths = np.random.default_rng(0).permutation(np.repeat([0, 2, 5, 11], 200))
    rows = [{"id": i, "x": make(n)} if n else {"id": i} for i, n in enumerate(lengths.tolist())]
    batches = ids_of(grouped(reader_of(iter(rows), tmp_path, **options), 8))
    # Only the two batches around each change of length are mixed.
    assert sum(np.ptp(lengths[ids]) > 0 for ids in batches) <= 6


def test_a_sparse_feature_has_its_entries_for_a_length(tmp_path):
    lengths = np.tile([1, 9], 200)
    sparse = tf.sparse.from_dense(np.int64(np.arange(9) < lengths[:, None]))
    batches = ids_of(grouped(reader_of({"id": np.arange(400), "x": sparse}, tmp_path), 8))
    assert sum(np.ptp(lengths[ids]) > 0 for ids in batches) <= 2


def test_functions_and_columns_change_no_order(tmp_path):
    reader, _ = texts(500, tmp_path)
    expected = steps_of([grouped(reader, 8)])
    assert steps_of([grouped(tfs.Reader(tmp_path, columns="id"), 8)]) == expected
    assert steps_of([grouped(reader, 8, transform=lambda row, _: {"id": row["id"]})]) == expected
    assert list(grouped(reader, 8, collate=lambda rows: [row["id"] for row in rows])) == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"group_by_length": "x", "shuffle": False}, ValueError, "needs shuffle=True"),
        ({"group_by_length": "z"}, ValueError, "group_by_length.*'z'"),
        ({"group_by_length": "id"}, ValueError, "a list or a string, but 'id' is int64"),
        ({"group_by_length": "d"}, ValueError, "several keys; name one, such as 'd/a'"),
        ({"group_by_length": True}, TypeError, "one key"),
    ],
)
def test_bad_input_is_named(tmp_path, options, error, message):
    reader = reader_of({"id": [0], "x": [[1]], "d": {"a": [1], "b": [2]}}, tmp_path)
    with pytest.raises(error, match=message):
        tfs.Loader(reader, 1, **{"shuffle": True} | options)
