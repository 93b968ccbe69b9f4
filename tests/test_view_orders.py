"""The shuffled order of windows and of a mix, against uniform draws."""

import itertools
import json

import numpy as np
import pytest

import tf_serialize as tfs

SIGNALS, LENGTH, SIZE = 1000, 5000, 128


def reader_of(data, path, **options):
    tfs.write(data, path, sync=False, **options)
    return tfs.Reader(path)


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    """Each value is its own number among all, so a crop's first value tells where it is from."""
    values = np.arange(SIGNALS * LENGTH, dtype=np.float32).reshape(SIGNALS, LENGTH)
    return reader_of({"s": values}, tmp_path_factory.mktemp("signals"))


def first_values(batches, count=None):
    found = []
    for batch in batches:
        found.extend(np.asarray(batch["s"])[:, 0].tolist())
        if count and len(found) >= count:
            break
    return np.int64(found[:count])


def assert_like_uniform_draws(starts, signals):
    rng = np.random.default_rng(0)
    for count in (64, 640, 3200):
        stretches = starts[: len(starts) // count * count].reshape(-1, count) // LENGTH
        drawn = rng.integers(0, signals, (100, count))
        own, uniform = (np.mean([len(set(s)) for s in each]) for each in (stretches, drawn))
        assert own > 0.95 * uniform
    # Within their signals, the crops lie anywhere.
    tenths = np.bincount(starts % LENGTH * 10 // (LENGTH - SIZE + 2)) / len(starts)
    assert np.abs(tenths - 0.1).max() < 0.02


@pytest.mark.parametrize(
    "way",
    [
        lambda view: view.batches(64, shuffle=True),
        lambda view: view.batches(64, shuffle=True, epoch=3, shard=(1, 3), start=1_000_001),
        lambda view: view.dataset(64, shuffle=True),
        lambda view: view.dataset(64, shuffle=True, shard=(2, 4)),
        lambda view: tfs.Loader(view, 64, shuffle=True, seed=5),
    ],
)
def test_shuffled_windows_are_random_crops(signals, way):
    assert_like_uniform_draws(first_values(way(signals.windows("s", SIZE, 1)), 12_800), SIGNALS)


@pytest.mark.parametrize(
    ("over", "count"),
    [
        (lambda view: view.select(slice(None, None, -3)), SIGNALS),
        (lambda view: view.select(np.arange(len(view)) // (LENGTH - SIZE + 1) % 4 == 0), 250),
        (lambda view: tfs.mix([view, view.select(slice(None, None, 2))], [1, 1]), SIGNALS),
        (lambda view: view.windows("s", SIZE - 1, 1), SIGNALS),
        (lambda view: view.select(slice(None, None, 16)).pack("s", SIZE), SIGNALS),
    ],
)
def test_windows_under_other_views_are_random_crops(signals, over, count):
    view = over(signals.windows("s", SIZE, 1))
    assert_like_uniform_draws(first_values(view.batches(64, shuffle=True), 12_800), count)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "num_shards": 3}])
def test_every_window_comes_once_in_an_order_that_workers_share(tmp_path, options):
    ends = np.cumsum([0, *np.random.default_rng(0).integers(0, 1500, 200)])
    reader = reader_of({"s": tfs.Ragged(np.arange(ends[-1]), ends)}, tmp_path, **options)
    view = reader.windows("s", 100, 1)
    whole = first_values(tfs.Loader(view, 999, shuffle=True))
    expected = np.concatenate([np.arange(a, b - 99) for a, b in itertools.pairwise(ends)])
    np.testing.assert_array_equal(np.sort(whole), expected)
    parts = [first_values(view.dataset(999, shuffle=True, shard=(i, 2))) for i in range(2)]
    np.testing.assert_array_equal(np.sort(np.concatenate(parts)), expected)
    workers = [tfs.Loader(view, 333, shuffle=True, shard=(i, 3)) for i in range(3)]
    assert sorted(first_values(next(iter(w)) for w in workers)) == sorted(whole[:999])


def test_a_failed_transform_names_the_window(signals):
    def fail(row, rng):
        raise KeyError(int(row["s"][0]))

    view = signals.windows("s", SIZE, 1)
    start = first_values(view.batches(1, shuffle=True), 1)[0]
    row = start // LENGTH * (LENGTH - SIZE + 1) + start % LENGTH
    with pytest.raises(RuntimeError, match=f"row {row} .*{start}"):
        next(iter(tfs.Loader(view, 4, shuffle=True, transform=fail)))


def ids_of(batches):
    return np.concatenate([np.asarray(batch["id"]) for batch in batches])


def ten_epochs(view, way):
    if way == "batches":
        return [ids_of(view.batches(500, shuffle=True, epoch=epoch)) for epoch in range(10)]
    parts = {
        "dataset": lambda: [view.dataset(500, shuffle=True)],
        "shards": lambda: [view.dataset(500, shuffle=True, shard=(i, 2)) for i in range(2)],
        "loaders": lambda: [tfs.Loader(view, 250, shuffle=True, shard=(i, 2)) for i in range(2)],
    }[way]()
    return [np.concatenate(list(map(ids_of, parts))) for _ in range(10)]


@pytest.mark.parametrize("way", ["batches", "dataset", "shards", "loaders"])
def test_a_shuffled_mix_repeats_other_rows_in_each_epoch(tmp_path, way):
    few = reader_of({"id": np.arange(1000)}, tmp_path / "few")
    many = reader_of({"id": np.arange(1000, 2500)}, tmp_path / "many")
    times = np.array([np.bincount(ids) for ids in ten_epochs(tfs.mix([few, many], [1, 1]), way)])
    assert (times[:, 1000:] == 1).all()
    extra = times[:, :1000] - 1
    assert set(extra.ravel()) == {0, 1} and (extra.sum(1) == 500).all()
    # The labels alternate.
    assert abs(times[:, :1000:2].sum() - 7500) < 150
    rng = np.random.default_rng(0)
    uniform = np.array([rng.permutation(1000) < 500 for _ in range(10)])
    assert extra.sum(0).std() == pytest.approx(uniform.sum(0).std(), rel=0.15)


def test_a_mix_within_a_mix_changes_too_but_a_selection_keeps_its_rows(tmp_path):
    a = reader_of({"id": np.arange(70), "x": np.arange(70)}, tmp_path / "a")
    b = reader_of({"id": np.arange(70, 187)}, tmp_path / "b")
    c = reader_of({"id": np.arange(187, 655), "y": np.arange(468)}, tmp_path / "c")
    inner = tfs.mix([b, a], [1, 1])
    times = np.array([np.bincount(i) for i in ten_epochs(tfs.mix([inner, c], [1, 1]), "batches")])
    assert (times[:, 70:187] == 2).all() and (times[:, 187:] == 1).all()
    assert (times[:, :70].sum(1) == 234).all() and set(times[:, :70].ravel()) == {2, 3, 4}
    assert (np.ptp(times[:, :70], axis=0) > 0).mean() > 0.9
    even = inner.select(inner[:]["id"] % 2 == 0)
    for ids in ten_epochs(even, "batches"):
        assert sorted(ids) == sorted(even[:]["id"])


def released_views(folder):
    values = np.arange(200_000, dtype=np.float32).reshape(100, -1)
    reader = reader_of({"s": values}, folder)
    return {
        "windows": reader.windows("s", 128, 1),
        "mix": tfs.mix([reader, reader.select(slice(30))], [1, 1]),
        "even mix": tfs.mix([reader, reader.select(slice(50))], [1, 1]),
        "pack": reader.pack("s", 700),
    }


def test_released_states_resume_unless_they_are_within_an_order_that_changed(tmp_path, request):
    stored = json.loads((request.path.parent / "stored/v3/view_states.json").read_text())
    for name, view in released_views(tmp_path).items():
        loader = tfs.Loader(view, 8, shuffle=True)
        loader.load_state_dict(stored[name]["between"])
        assert loader.state_dict()["epoch"] == 1
        if name in ("windows", "mix"):
            with pytest.raises(ValueError, match="shuffled in another way"):
                loader.load_state_dict(stored[name]["within"])
        else:
            loader.load_state_dict(stored[name]["within"])
            assert first_values(loader, 8).tolist() == stored[name]["next"]
