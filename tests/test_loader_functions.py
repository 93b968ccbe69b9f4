"""`transform` and `collate`: what they get, and what becomes of what they return."""

import itertools
import os
import threading
import time

import numpy as np
import pytest

import tf_serialize as tfs


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    data = {"n": np.arange(60), "ids": [[n] * (n % 3) for n in range(60)]}
    tfs.write(data, path := tmp_path_factory.mktemp("functions"))
    return tfs.Reader(path)


@pytest.mark.parametrize("batch_size", [1, 7])
@pytest.mark.parametrize("kind", ["array", "view", "list", "dict"])
def test_a_transform_may_return_one_buffer_each_time(reader, kind, batch_size):
    array, items, whole = np.zeros(3, int), [0, 0], {}

    def fill(row, rng):
        array[:], items[:], whole["x"] = row["n"], [int(row["n"])] * 2, np.full(2, row["n"])
        # Another thread would now fill the buffer with its own row.
        time.sleep(0.0002)
        return {"array": {"x": array}, "view": {"x": array[:2]}, "list": {"x": items}}.get(
            kind, whole
        )

    batches = tfs.Loader(reader, batch_size, transform=fill)
    assert [n for batch in batches for n in batch["x"][:, 1]] == list(range(60))


def test_a_transform_that_returns_a_constant_still_runs_on_threads(reader):
    constant, threads = np.array([np.nan, 1]), set()

    def note(row, rng):
        threads.add(threading.current_thread().name)
        time.sleep(0.001)
        return row["n"], constant

    assert len(list(tfs.Loader(reader, 4, transform=note))) == 15
    assert len(threads - {"MainThread"}) >= min(len(os.sched_getaffinity(0)), 2)


def test_the_rng_is_a_whole_generator(reader):
    def draw(row, rng):
        assert type(rng) is np.random.Generator
        children = rng.spawn(2) + rng.spawn(1) if hasattr(rng, "spawn") else []
        return [each.random() for each in (rng, *children)]

    (draws,) = tfs.Loader(reader, 60, transform=draw)
    assert len(np.unique(draws)) == draws.size and abs(draws.mean() - 0.5) < 0.1


def test_collate_gets_the_rows_of_each_batch_on_any_worker_and_after_a_resume(reader):
    def loaders(**options):
        return [tfs.Loader(reader, 4, shuffle=True, shard=(i, 2), **options) for i in range(2)]

    def collate(rows):
        return [(int(row["n"]), row["ids"].tolist()) for row in rows]

    for plain, collated, resumed in zip(
        loaders(), *(loaders(collate=collate) for _ in "ab"), strict=True
    ):
        expected = [list(zip(b["n"].tolist(), b["ids"].to_list(), strict=True)) for b in plain]
        assert list(itertools.islice(collated, 3)) == expected[:3]
        resumed.load_state_dict(collated.state_dict())
        assert list(resumed) == expected[3:]


def test_collate_gets_whatever_a_transform_returns(reader):
    loader = tfs.Loader(reader, 2, transform=lambda row, rng: range(row["n"]), collate=tuple)
    assert next(iter(loader)) == (range(0), range(1))


def test_mistakes_with_collate(reader):
    with pytest.raises(TypeError, match="a function of a list of rows"):
        tfs.Loader(reader, 2, collate="pad")
    for options in ({"pad": True}, {"label": "n"}):
        with pytest.raises(ValueError, match="`collate` makes the whole batch"):
            tfs.Loader(reader, 2, collate=list, **options)
    batches = iter(tfs.Loader(reader, 2, collate=lambda rows: 1 / int(rows[0]["n"] - 2)))
    assert next(batches) == -0.5
    with pytest.raises(RuntimeError, match="`collate` failed on the rows 2, 3 of the Reader: Zero"):
        next(batches)
