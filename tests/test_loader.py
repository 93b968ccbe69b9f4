"""The Loader: its one order, its state, its threads and its errors."""

import contextlib
import itertools
import json
import pickle
import shutil
import threading
from pathlib import Path

import fsspec
import numpy as np
import pytest
import reference
from hypothesis import strategies as st
from sweeps import sweep

import tf_serialize as tfs

LAYOUTS = {
    "small": (61, 0, {}),
    "lanes": (3000, 3000, {}),
    "dealt": (1000, 1500, {"num_shards": 3}),
    "gzip": (1000, 1500, {"compression": "gzip", "compression_level": 1}),
    "large rows": (90, 30_000, {}),
}


def written(path, rows, row_bytes=0, **options):
    data = {"x": np.arange(rows), "pad": np.full(rows, b"." * row_bytes, object)}
    tfs.write(data, path, sync=False, **options)
    return tfs.Reader(path, columns="x")


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loader")
    found = {name: written(folder / name, n, size, **o) for name, (n, size, o) in LAYOUTS.items()}
    return found | {"view": found["lanes"].select(np.arange(2999, 0, -2))}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """It has 42 MB, and so several windows."""
    return written(tmp_path_factory.mktemp("large"), 40_000, 1000)


def rows_of(batches):
    return [int(x) for batch in batches for x in batch["x"]]


def workers_of(reader, count, batch_size, state=None, **options):
    loaders = [tfs.Loader(reader, batch_size, shard=(i, count), **options) for i in range(count)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


@sweep(
    name=st.sampled_from([*LAYOUTS, "view"]),
    shuffle=st.booleans(),
    seed=st.integers(-(2**63), 2**64 - 1),
    runs=st.lists(st.tuples(st.integers(1, 6), st.integers(1, 70), st.integers(1, 9)), max_size=2),
    last=st.tuples(st.integers(1, 6), st.integers(9, 300), st.just(None)),
)
def test_every_row_comes_once_in_one_order_however_training_is_resumed(
    readers, name, shuffle, seed, runs, last
):
    reader, state, position = readers[name], None, 0
    epoch = rows_of(reader.batches(500, shuffle=shuffle, seed=seed))
    assert sorted(epoch) == sorted(reader[:]["x"])
    for count, batch_size, num_steps in [*runs, last]:
        if position == len(epoch):
            break
        count = min(count, len(epoch) - position)
        loaders = workers_of(reader, count, batch_size, state, shuffle=shuffle, seed=seed)
        for step in itertools.islice(zip(*loaders, strict=True), num_steps):
            sizes, end = [len(batch["x"]) for batch in step], position + count * batch_size
            # Too few rows for one more step join this one.
            end = len(epoch) if len(epoch) - end < count else end
            assert 1 <= min(sizes) >= max(sizes) - 1
            assert sorted(rows_of(step)) == sorted(epoch[position:end])
            position = end
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
    assert position == len(epoch)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("small", [35, 29, 43, 8, 50, 12]),
        ("lanes", [171, 2636, 1983, 727, 2116, 1354]),
        ("dealt", [861, 323, 211, 964, 672, 550]),
        ("gzip", [0, 135, 633, 484, 402, 851]),
        ("large rows", [13, 8, 42, 80, 28, 9]),
    ],
)
def test_the_order_is_pinned_because_users_resume_from_it(readers, name, expected):
    loader = tfs.Loader(readers[name], 4, shuffle=True, seed=7)
    loader.set_epoch(2)
    order = rows_of(loader)
    assert order[:4] + order[-2:] == expected
    assert order == rows_of(readers[name].batches(100, shuffle=True, seed=7, epoch=2))
    assert order == rows_of(readers[name].dataset(100, shuffle=True, seed=7, epoch=2))


def test_a_state_of_this_release_still_resumes(large):
    state = {
        "version": 1,
        "epoch": 3,
        "position": 25025,
        "rows": 40000,
        "shuffle": True,
        "seed": 1,
        "data": "f37a1f07a8d50aeb",
        "view": "74234e98afe7498f",
        "order": "b7630cad83547964",
        "checksum": "f825c0b42367bbcb",
    }
    (worker,) = workers_of(large, 3, 2, state, shuffle=True, seed=1)[1:2]
    assert rows_of(itertools.islice(worker, 2)) == [25621, 26193, 28377, 15668]


def test_steps_cross_windows_and_late_resumes(large):
    epoch = rows_of(tfs.Loader(large, 4096, shuffle=True))
    for count, batch_size in [(8, 32), (2, 128), (5, 1111)]:
        steps = zip(*workers_of(large, count, batch_size, shuffle=True), strict=True)
        size = count * batch_size
        expected = [sorted(epoch[i : i + size]) for i in range(0, len(epoch), size)]
        assert [sorted(rows_of(step)) for step in steps] == expected


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("count", [2, 5, 24, 64])
def test_a_worker_reads_at_most_twice_its_share(large, count, shuffle):
    size = Path(large.files[0]).stat().st_size
    for worker in (0, count // 2, count - 1):
        loader = tfs.Loader(large, 32, shuffle=shuffle, shard=(worker, count))
        assert size < reference.bytes_read_by(lambda: list(loader)) * count * 1.01 < 2 * size  # noqa: B023


@pytest.mark.parametrize(
    ("rows", "drop", "sizes"),
    [
        (12, False, [[2, 2], [2, 2], [2, 2]]),
        (14, False, [[2, 2], [2, 3], [2, 3]]),
        (16, False, [[2, 2, 1], [2, 2, 1], [2, 2, 2]]),
        (17, True, [[2, 2], [2, 2], [2, 2]]),
        (4, False, [[1], [1], [2]]),
        (4, True, [[], [], []]),
    ],
)
def test_the_last_step(tmp_path, rows, drop, sizes):
    loaders = workers_of(written(tmp_path, rows), 3, 2, drop_remainder=drop)
    assert [len(loader) for loader in loaders] == list(map(len, sizes))
    assert [[len(batch["x"]) for batch in loader] for loader in loaders] == sizes
    assert {loader.state_dict()["epoch"] for loader in loaders} == {1}


def test_fewer_rows_than_workers(tmp_path):
    reader = written(tmp_path, 5)
    with pytest.raises(ValueError, match="has 5 rows, too few for 6 workers"):
        tfs.Loader(reader, 1, shard=(0, 6))
    first = tfs.Loader(reader, 3)
    next(iter(first))
    resumed = workers_of(reader, 3, 1, first.state_dict())[0]
    with pytest.raises(ValueError, match="has 2 rows left, too few for 3 workers"):
        list(resumed)


def test_epochs(readers):
    reader = readers["small"]
    epochs = [rows_of(reader.batches(61, shuffle=True, epoch=e)) for e in range(6)]
    loader = tfs.Loader(reader, 8, shuffle=True)
    assert rows_of([next(iter(loader))]) == epochs[0][:8]
    assert rows_of(loader) == epochs[0], "a look at one batch must not cost the epoch that batch"
    assert rows_of(itertools.islice(loader, len(loader))) == epochs[1]
    assert rows_of(loader) == epochs[2]
    loader.set_epoch(2)
    assert rows_of(loader) == epochs[2]
    for _ in loader:
        loader.set_epoch(5)
    assert loader.state_dict()["epoch"] == 5


@pytest.mark.parametrize("taken", [3, 8])
def test_a_loop_that_sets_the_epoch_keeps_a_loaded_place(readers, taken):
    def new(state=None):
        return workers_of(readers["small"], 1, 8, state, shuffle=True)[0]

    first = new()
    epochs = [rows_of(first), rows_of(first), rows_of(first)]
    first.set_epoch(1)
    list(itertools.islice(first, taken))
    resumed = new(first.state_dict())
    assert resumed.state_dict() == first.state_dict()
    resumed.set_epoch(1)
    assert [rows_of(resumed), rows_of(resumed)] == [epochs[1][8 * taken :], epochs[2]]
    assert rows_of(new(first.state_dict())) == (epochs[1][8 * taken :] or epochs[2])


def test_a_pass_does_not_outlive_a_load(readers):
    loader = tfs.Loader(readers["small"], 8)
    state, batches = loader.state_dict(), iter(loader)
    next(batches)
    loader.load_state_dict(state)
    with pytest.raises(RuntimeError, match="loaded during this pass"):
        next(batches)


def test_a_state_of_anything_else_is_refused(tmp_path):
    reader = written(tmp_path / "a", 100)
    tfs.write({"x": np.arange(100)[::-1], "pad": [b""] * 100}, tmp_path / "b")
    view = reader.select(slice(50))
    state = tfs.Loader(view, 8, shuffle=True).state_dict()
    for other, options, message in [
        (view, {"seed": 1}, "it has seed=0, but this Loader has seed=1"),
        (view, {"shuffle": False}, "it has shuffle=True"),
        (tfs.Reader(tmp_path / "b").select(slice(50)), {}, "other data"),
        (reader.select(slice(50, 100)), {}, "another view"),
        (reader, {}, "another view.* 50 rows, but this Loader has 100"),
    ]:
        with pytest.raises(ValueError, match=message):
            tfs.Loader(other, 8, **{"shuffle": True} | options).load_state_dict(state)

    moved = tfs.Reader(shutil.move(tmp_path / "a", tmp_path / "moved")).select(slice(50))
    loader = tfs.Loader(moved, 3, shuffle=True)
    loader.load_state_dict({k: np.int64(v) if type(v) is int else v for k, v in state.items()})
    for key in state:
        for damaged in (
            state | {key: 17},
            state | {key: {1}},
            {k: state[k] for k in state.keys() - {key}},
        ):
            with pytest.raises(ValueError, match="damaged"):
                loader.load_state_dict(damaged)
    with pytest.raises(TypeError, match="not a str"):
        loader.load_state_dict(json.dumps(state))


def test_a_state_moves_to_an_object_store_only_between_epochs(tmp_path):
    here, url = written(tmp_path / "a", 3000, 3000), f"memory://{tmp_path}/a"
    fsspec.filesystem("memory").put(str(tmp_path / "a"), url, recursive=True)
    loader = tfs.Loader(here, 100, shuffle=True)
    moved = tfs.Loader(tfs.Reader(url, columns="x"), 100, shuffle=True)
    batches = iter(loader)
    first = rows_of([next(batches)])
    assert first != rows_of(moved)[:100]
    with pytest.raises(ValueError, match="between a disk and an object store"):
        moved.load_state_dict(loader.state_dict())
    assert len(rows_of(batches)) == 2900
    moved.load_state_dict(loader.state_dict())
    assert sorted(rows_of(moved)) == list(range(3000))


def test_views_differ_in_their_states_by_their_arguments(tmp_path):
    tfs.write({"t": [[1, 2, 3, 4]] * 6}, tmp_path)
    reader = tfs.Reader(tmp_path)
    views = [reader.windows("t", 2), reader.windows("t", 3, 1), reader.pack("t", 2)]
    views.append(tfs.mix([reader, reader], [1, 1]))
    assert {len(view) for view in views} == {12}
    for one, other in itertools.product(views, repeat=2):
        loader, state = (
            tfs.Loader(pickle.loads(pickle.dumps(one)), 2),
            tfs.Loader(other, 2).state_dict(),
        )
        if one is other:
            loader.load_state_dict(state)
        else:
            with pytest.raises(ValueError, match="does not fit"):
                loader.load_state_dict(state)


def test_label_pad_and_mistakes(tmp_path):
    tfs.write({"t": [[1], [2, 3]], "age": [None, 4], "y": [0, 1]}, tmp_path)
    reader = tfs.Reader(tmp_path)
    ((features, labels),) = tfs.Loader(reader, 2, label="y", pad={"t": -1, "age": 9})
    assert features["t"].tolist() == [[1, -1], [2, 3]] and features["age"].tolist() == [9, 4]
    assert labels.tolist() == [0, 1]
    for options, error, message in [
        ({"label": "z"}, ValueError, "`label` names 'z'"),
        ({"pad": 3}, TypeError, "`pad` is True or a dict"),
        ({"tensors": "jax"}, ValueError, '"numpy" or "torch"'),
        ({"transform": "flip"}, TypeError, "is a function"),
        ({"shard": (2, 2)}, ValueError, r"shard\[0\]"),
    ]:
        with pytest.raises(error, match=message):
            tfs.Loader(reader, 2, **options)
    with pytest.raises(TypeError, match=r"takes a tfs\.Reader"):
        tfs.Loader(tmp_path, 2)


def with_noise(row, rng):
    return row | {"noise": rng.integers(2**62)}


def test_the_rng_follows_from_the_seed_the_epoch_and_the_position(readers):
    def noise(count, batch_size, epoch=0, seed=0):
        options = {"shuffle": True, "seed": seed, "transform": with_noise}
        found = {}
        for loader in workers_of(readers["dealt"], count, batch_size, **options):
            loader.set_epoch(epoch)
            for batch in loader:
                found |= zip(batch["x"].tolist(), batch["noise"].tolist(), strict=True)
        return found

    first = noise(1, 64)
    assert first == noise(3, 7) and len(first) == 1000
    others = [*first.values(), *noise(1, 64, epoch=1).values(), *noise(1, 64, seed=-1).values()]
    assert len(set(others)) == 3000


def test_what_a_transform_returns_is_stacked_padded_and_labelled(tmp_path):
    data = {"t": [[1, 2], [3, 4], [5]], "age": [None, None, 4], "name": ["a", "b\0", "c"]}
    tfs.write(data | {"y": [1, 2, 3]}, tmp_path)
    reader = tfs.Reader(tmp_path)

    def change(row, rng):
        square = np.ones((row["y"], row["y"]), np.uint8)
        extra = {"square": square, "maybe": 0.5 if row["y"] == 1 else None}
        return row | {"new": extra, "name": row["name"] * 2, "target": row["y"] * 10}

    loader = tfs.Loader(reader, 2, transform=change, label="target", pad={"new": 7})
    (features, labels), _ = loader
    assert labels.tolist() == [10, 20] and features["name"].tolist() == ["aa", "b\0b\0"]
    assert features["new"]["square"].tolist() == [[[1, 7], [7, 7]], [[1, 1], [1, 1]]]
    assert features["new"]["square"].dtype == np.uint8
    assert features["new"]["maybe"].tolist() == [0.5, 7]
    # What was left alone has the form that it has without a transform.
    assert features["t"].to_list() == [[1, 2], [3, 4]] and features["age"].mask.all()
    features, _ = next(iter(tfs.Loader(reader, 2, transform=change, label="y", pad=True)))
    assert features["age"].tolist() == [0, 0] and features["t"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match=r"gave 'new/\w+' .* pad=True"):
        list(tfs.Loader(reader, 2, transform=change))

    some = tfs.Reader(tmp_path, columns="name")
    pairs = tfs.Loader(some, 3, transform=lambda row, rng: row, label="y")
    assert [(list(x), y.tolist()) for x, y in pairs] == [(["name"], [1, 2, 3])]
    raw = tfs.Reader(tmp_path, raw=True)
    ((sizes, ones),) = tfs.Loader(raw, 3, transform=lambda record, rng: (len(record), 1))
    assert sizes.tolist() == list(map(len, raw)) and ones.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda x: None, "returned None"),
        (lambda x: (x, x) if x else {"x": x}, "another structure"),
        (lambda x: np.zeros([2] * int(x % 2)), "different ranks"),
        (lambda x: np.uint64(2**63) if x else np.int64(-1), "int64 and uint64"),
        (lambda x: b"a" if x else 1, "no one dtype"),
        (lambda x: 2**53 + 1 if x else 0.5, "9007199254740993, which float64 would round"),
        (lambda x: [2**53 + 1, 0.5], "9007199254740993.* would round"),
    ],
)
def test_a_transform_whose_rows_make_no_batch(readers, result, message):
    loader = tfs.Loader(readers["small"], 4, transform=lambda row, rng: result(row["x"]), pad=True)
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        list(loader)


@pytest.mark.parametrize("name", [*LAYOUTS, "view"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_an_error_in_a_transform_names_the_row_and_comes_at_its_batch(readers, name, shuffle):
    reader, options = readers[name], {"shuffle": shuffle, "shard": (1, 3)}
    order = rows_of(tfs.Loader(reader, 5, **options))

    def fail(row, rng):
        if row["x"] == order[12]:
            raise StopIteration("no")
        return row

    number = reader[:]["x"].tolist().index(order[12])
    batches = iter(tfs.Loader(reader, 5, transform=fail, **options))
    assert rows_of(itertools.islice(batches, 2)) == order[:10]
    with pytest.raises(RuntimeError, match=f"row {number} of the Reader: StopIteration: no"):
        next(batches)
    with pytest.raises(RuntimeError, match=f"row {number} of the Reader"):
        next(batches)


@pytest.mark.parametrize("part", ["data", "length"])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("way", ["plain", "transform", "view"])
def test_damage_comes_at_the_batch_that_holds_it(tmp_path, part, shuffle, way):
    # Each record is a span of its own, so a damaged length spoils no other.
    reader = written(tmp_path, 500, 5000)
    reader = reader.select(slice(1, None)) if way == "view" else reader
    options = {"shuffle": shuffle, "transform": with_noise if way == "transform" else None}
    order = rows_of(tfs.Loader(reader, 10, **options))
    shard, victim = Path(reader.files[0]), order[234]
    records, content = reference.stock_records(shard), bytearray(shard.read_bytes())
    content[content.index(records[victim]) + (100 if part == "data" else -12)] ^= 1
    shard.write_bytes(content)

    loader = tfs.Loader(reader, 10, **options)
    batches = iter(loader)
    assert rows_of(itertools.islice(batches, 23)) == order[:230]
    with pytest.raises(OSError, match=f"{shard.name} is damaged: record {victim}: its {part}"):
        next(batches)
    assert loader.state_dict()["position"] == 230


def our_threads():
    found = {each.native_id for each in threading.enumerate() if "tf_serialize" in each.name}
    for path in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            if path.read_text() == "tfs_reader\n":
                found.add(int(path.parent.name))
    return found


@pytest.mark.parametrize("transform", [None, with_noise])
def test_leaving_a_loop_stops_the_threads(large, transform):
    earlier = our_threads()
    for _ in tfs.Loader(large, 64, shuffle=True, transform=transform):
        # A thread that has no work ends after a while, so this goes on until some are seen.
        if started := our_threads() - earlier:
            break
    assert started
    reference.wait_until(lambda: our_threads() <= earlier)


INTERRUPTED = """
import signal, threading, time
loader = tfs.Loader(tfs.Reader(sys.argv[1]), 512, shuffle=True, transform=eval(sys.argv[2]))
def press():
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
# Python drops an interrupt that lands in a finalizer, and a user then presses again.
sys.unraisablehook = lambda e, kind=KeyboardInterrupt, show=sys.unraisablehook: (
    press() if e.exc_type is kind else show(e)
)
press()
try:
    while True:
        for batch in loader:
            pass
except KeyboardInterrupt:
    print("interrupted")
while "tfs_reader" in os.popen(f"cat /proc/{os.getpid()}/task/*/comm 2>&1").read():
    time.sleep(0.01)
batches = iter(loader)
next(batches)
"""


@pytest.mark.parametrize("transform", ["None", "lambda row, rng: time.sleep(0.0005) or row"])
def test_ctrl_c_stops_the_threads_and_an_open_pass_does_not_spoil_the_exit(large, transform):
    code = "import os, sys, tf_serialize as tfs" + INTERRUPTED
    result = reference.run_python(code, large.files[0], transform)
    assert (result.stdout, result.stderr) == ("interrupted\n", "")


IN_A_CYCLE = """
import gc, sys, tf_serialize as tfs
gc.freeze()
for _ in range(50):
    cycle = [iter(tfs.Loader(tfs.Reader(sys.argv[1]), 8, shuffle=True))]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
print(len(tfs._native.passes.Crew._running))
"""


def test_an_open_pass_may_be_collected_as_part_of_a_cycle(tmp_path):
    tfs.write(np.zeros((20_000, 300), np.float32), tmp_path)
    assert reference.run_python(IN_A_CYCLE, str(tmp_path)).stdout == "0\n"


FORKED = """
import itertools, os, sys, tf_serialize as tfs
transform = eval(sys.argv[2])
reader = tfs.Reader(sys.argv[1]).select(slice(6000))
loader = tfs.Loader(reader, 64, shuffle=True, transform=transform)
whole = [batch["x"].tolist() for batch in loader]
loader.set_epoch(0)
batches = iter(loader)
list(itertools.islice(batches, 5))
child = os.fork()
assert [batch["x"].tolist() for batch in batches] == whole[5:]
assert loader.state_dict()["epoch"] == 1
if child:
    assert os.waitpid(child, 0)[1] == 0
    print(sorted({"tensorflow", "torch", "jax"} & sys.modules.keys()))
"""


@pytest.mark.parametrize("transform", ["None", "lambda row, rng: row"])
def test_a_pass_goes_on_in_a_forked_child_and_imports_no_framework(large, transform):
    assert reference.run_python(FORKED, large.files[0], transform).stdout == "[]\n"


def test_a_pickled_loader_goes_on_where_it_was(readers):
    loader = tfs.Loader(readers["view"], 100, shuffle=True, transform=with_noise, shard=(1, 2))
    batches = iter(loader)
    looked = next(batches)
    np.testing.assert_equal(next(iter(pickle.loads(pickle.dumps(loader)))), looked)
    next(batches)
    copy = pickle.loads(pickle.dumps(loader))
    assert copy.state_dict() == loader.state_dict()
    np.testing.assert_equal(list(copy), list(batches))
