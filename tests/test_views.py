"""select, windows, pack and mix, against plain Python and tf.signal.frame."""

import collections
import gc
import itertools
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import reference
import tensorflow as tf
from hypothesis import strategies as st
from strategies import random_values
from sweeps import heavy, sweep

import tf_serialize as tfs


def reader_of(data, path, **options):
    tfs.write(data, path, sync=False, overwrite=True, **options)
    return tfs.Reader(path)


def documents(lengths):
    """No two tokens are alike, and none is zero."""
    ends = np.cumsum([0, *lengths])
    return tfs.Ragged(np.arange(1, ends[-1] + 1) * 37, ends)


def plain(rows):
    return [{k: v if v is None else np.asarray(v).tolist() for k, v in row.items()} for row in rows]


def unbatched(batches):
    for batch in batches:
        lists = [
            v.to_list() if hasattr(v, "to_list") else np.asanyarray(v).tolist()
            for v in batch.values()
        ]
        yield from (dict(zip(batch, row, strict=True)) for row in zip(*lists, strict=True))


def counted(rows):
    return collections.Counter(repr(sorted(row.items())) for row in rows)


def windows_of(rows, size, step):
    return [
        row | {"x": row["x"][start : start + size]}
        for row in rows
        for start in range(0, len(row["x"]) - size + 1, step)
    ]


def packed_row(segments, length):
    filler = [0] * (length - sum(map(len, segments)))
    return {
        "x": [*itertools.chain(*segments), *filler],
        "segment_ids": [n for n, s in enumerate(segments, 1) for _ in s] + filler,
        "positions": [p for s in segments for p in range(len(s))] + filler,
    }


def end_to_end(rows, length):
    items = [(number, item) for number, row in enumerate(rows) for item in row["x"]]
    stretches = (items[start : start + length] for start in range(0, len(items), length))
    groups = (itertools.groupby(stretch, lambda pair: pair[0]) for stretch in stretches)
    return [packed_row([[i for _, i in own] for _, own in group], length) for group in groups]


def checked_packing(view, rows, length):
    """Any packing will do that has each piece once, so the view's own is checked and returned."""
    found = plain(view)
    segments = [
        [
            [x for x, own in zip(row["x"], row["segment_ids"], strict=True) if own == number]
            for number in range(1, max(row["segment_ids"]) + 1)
        ]
        for row in found
    ]
    pieces = [r["x"][at : at + length] for r in rows for at in range(0, len(r["x"]), length)]
    assert sorted(itertools.chain(*segments)) == sorted(pieces)
    return [packed_row(own, length) for own in segments]


def checked_mix(view, first, second, weights):
    found = [{k: v for k, v in row.items() if v is not None} for row in plain(view)]
    total = max(
        -(-len(s) * sum(weights) // w) for s, w in zip((first, second), weights, strict=True)
    )
    assert len(found) == total
    assert counted(found).keys() == counted([*first, *second]).keys()
    return plain(view)


@sweep(
    0.5,
    data=st.data(),
    lengths=st.lists(st.integers(0, 12), min_size=1, max_size=12),
    options=st.sampled_from(
        [{}, {"num_shards": 3}, {"compression": "gzip"}, {"encodings": "raw"}, {"sequences": "x"}]
    ),
)
def test_any_stack_through_every_way_of_reading(tmp_path, data, lengths, options):
    folder, numbers = tmp_path, st.integers(1, 7)
    view = reader_of(
        {"id": np.arange(len(lengths)), "x": documents(lengths)}, folder / "a", **options
    )
    rows = [{"id": n, "x": x} for n, x in enumerate(documents(lengths).to_list())]
    last_mix = None
    for kind in data.draw(st.lists(st.sampled_from("swepm"), min_size=1, max_size=4)):
        a, b = data.draw(numbers), data.draw(numbers)
        chosen = data.draw(st.lists(st.integers(0, len(rows) - 1), max_size=7)) if rows else []
        if kind == "s":
            view, rows = view.select(chosen), [rows[n] for n in chosen]
        elif kind == "w":
            view, rows = view.windows("x", a, b), windows_of(rows, a, b)
        elif kind == "e":
            view, rows = view.pack("x", a, split=True), end_to_end(rows, a)
        elif kind == "p":
            view = view.pack("x", a)
            rows = checked_packing(view, rows, a)
        elif chosen:
            view = last_mix = tfs.mix([view, view.select(chosen)], [a, b])
            rows = checked_mix(view, rows, [rows[n] for n in chosen], [a, b])
    assert len(view) == len(rows) and plain(view) == plain(pickle.loads(pickle.dumps(view))) == rows
    assert view.to_arrow().to_pylist() == list(unbatched(view.batches(3))) == rows
    assert plain(view[n] for n in range(len(rows))[::-1]) == rows[::-1]
    parts = [view.batches(2, shuffle=True, shard=(part, 3), seed=1) for part in range(3)]
    epoch = counted(unbatched(itertools.chain(*parts)))
    assert epoch == counted(unbatched(view.batches(2, shuffle=True, seed=1)))
    if view is last_mix:
        # A shuffled mix chooses anew which rows get one repeat more.
        assert epoch.total() == len(rows) and epoch.keys() == counted(rows).keys()
    else:
        assert epoch == counted(rows)
    shuffled = list(unbatched(view.batches(2, shuffle=True)))
    start = len(rows) // 2
    assert list(unbatched(view.dataset(4, shuffle=True, epoch=0, start=start))) == shuffled[start:]
    assert plain(reader_of(view, folder / "copy")) == rows


@pytest.mark.parametrize("form", [{}, {"encodings": "raw"}, {"sequences": ["x"]}])
@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "int64", "uint8", "bool", "complex64", "string"]
)
def test_windows_are_those_of_tf_signal_frame_and_packing_keeps_every_bit(tmp_path, dtype, form):
    rng = np.random.default_rng(0)
    signals = [random_values(rng, dtype, [length, 2]) for length in (40, 3, 0, 200, 7)]
    if dtype == "float64":
        signals[0] = np.float32(signals[0]).astype(dtype)
    ends = np.cumsum([0, *map(len, signals)])
    data = {
        "x": tfs.Ragged(np.concatenate(signals), ends),
        "name": list("abcde"),
        "f": np.arange(5) / 7,
    }
    reader = reader_of(data, tmp_path, **form)

    def same(a, b):
        return a.shape == b.shape and (
            a.tolist() == b.tolist() if dtype == "string" else a.tobytes() == b.tobytes()
        )

    frames = [tf.signal.frame(np.arange(len(signal)), 7, 3).numpy() for signal in signals]
    windows = reader.windows("x", 7, 3)[:]
    assert same(windows["x"], np.concatenate([s[f] for s, f in zip(signals, frames, strict=True)]))
    assert windows["f"].tolist() == np.repeat(data["f"], list(map(len, frames))).tolist()
    packed = reader.pack("x", 64, split=True)[:]
    filler = np.full([6, 2], b"" if dtype == "string" else 0, signals[0].dtype)
    assert same(packed["x"].reshape(-1, 2), np.concatenate([*signals, filler]))


def test_records_that_are_spelled_in_an_unusual_way(tmp_path):
    # The second message's list is not packed, and replaces the first's.
    unpacked = b"\x0a\x0f\x0a\x0d\x0a\x01x\x12\x08\x1a\x06\x08\x01\x08\x02\x08\x03"
    reference.stock_write(tmp_path / "x", [reference.example({"x": [9], "k": 5}) + unpacked])
    assert plain(tfs.Reader(tmp_path / "x").windows("x", 2, 1)) == [
        {"k": 5, "x": [1, 2]},
        {"k": 5, "x": [2, 3]},
    ]


@pytest.mark.parametrize("options", [{}, heavy({"compression": "gzip", "num_shards": 3})])
def test_large_views_are_shuffled_well(tmp_path, options):
    count = 20_000
    lengths = np.random.default_rng(0).integers(20, 200, count)
    data = {"x": documents(lengths), "label": np.arange(count) * 100 // count}
    reader = reader_of(data, tmp_path, **options)
    views = [
        reader.select(np.random.default_rng(0).permutation(count)[:15_000]),
        reader.windows("x", 16, 8),
        tfs.mix([reader, reader.select(slice(None, None, 8))], [2, 1]),
    ]
    for view in views:
        batches = list(view.batches(256, shuffle=True, pad=True))
        firsts = np.concatenate([batch["x"][:, 0] for batch in batches])
        expected = np.concatenate([batch["x"][:, 0] for batch in view.batches(999, pad=True)])
        np.testing.assert_array_equal(np.sort(firsts), np.sort(expected))
        assert np.mean([len(set(batch["label"])) for batch in batches[:-1]]) > 80


@pytest.mark.parametrize(("kind", "full"), [("lognormal", 0.99), ("uniform", 0.98)])
def test_packing_is_near_the_best(tmp_path, kind, full):
    rng = np.random.default_rng(0)
    drawn = rng.lognormal(4, 1, 10_000) if kind == "lognormal" else rng.uniform(1, 256, 10_000)
    tokens = documents(drawn.astype(int))
    view = reader_of({"x": tokens}, tmp_path).pack("x", 256)
    assert len(tokens.values) / (len(view) * 256) > full
    batch = view[:]
    np.testing.assert_array_equal(np.sort(batch["x"][batch["segment_ids"] > 0]), tokens.values)
    assert batch["positions"].dtype == batch["segment_ids"].dtype == np.int32


@pytest.mark.parametrize("form", [{}, {"encodings": "raw"}, {"sequences": ["x"]}])
@pytest.mark.parametrize(
    ("dtype", "filler"),
    [
        ("int64", -100),
        ("int8", -1),
        ("uint64", 2**64 - 1),
        ("bool", True),
        ("float16", 0.5),
        ("float32", np.nan),
        ("float64", 0.1),
        ("float64", 1.5),
        ("complex64", 1 + 2j),
        ("string", b"<pad>" * 40),
    ],
)
def test_pack_fills_up_with_its_pad(tmp_path, dtype, filler, form):
    values = random_values(np.random.default_rng(0), dtype, [9, 2])
    data = {"x": tfs.Ragged(values, [0, 6, 9]), "y": [[1] * 6, [2] * 3]}
    view = reader_of(data, tmp_path, **form).pack(["x", "y"], 6, pad={"x": filler})
    batch = pickle.loads(pickle.dumps(view))[:]
    expected = np.concatenate([values, np.full([3, 2], filler, values.dtype)])
    np.testing.assert_array_equal(batch["x"].reshape(-1, 2), expected)
    assert batch["y"][1].tolist() == [2, 2, 2, 0, 0, 0]


def test_a_pad_that_comes_after_pack_is_refused_unless_they_agree(tmp_path):
    reader = reader_of({"x": [[1], [2, 3]], "labels": [[4], [5, 6]]}, tmp_path)
    pad = {"labels": -100}
    zeros, own = reader.pack(["x", "labels"], 6), reader.pack(["x", "labels"], 6, pad=pad)
    ways = [
        lambda view: tfs.Loader(view, 1, pad=pad),
        lambda view: tfs.Loader(view, 1, pad=pad, transform=lambda row, _: row),
        lambda view: view.batches(1, pad=pad),
        lambda view: view.dataset(1, pad=pad),
    ]
    for way in ways:
        for view in (zeros, zeros.select([0]), tfs.mix([own, zeros], [1, 1])):
            with pytest.raises(ValueError, match=r"pack\(\.\.\., pad=\{'labels': -100\}\)"):
                way(view)
        labels = next(iter(way(tfs.mix([own, own.select([0])], [1, 1]))))["labels"]
        assert np.asarray(labels).tolist() == [[4, 5, 6, -100, -100, -100]]
    assert next(own.batches(1, pad=True))["labels"][0, -1] == -100


def test_select_takes_the_masks_of_arrow_and_pandas_but_no_zeros_and_ones(tmp_path):
    reader, keep = reader_of(np.arange(100), tmp_path), np.arange(100) % 3 == 0
    chunked = pa.chunked_array([keep[:7], keep[7:]])
    for mask in (pa.array(keep), chunked, pd.Series(keep, dtype="boolean"), pd.array(keep)):
        assert reader.select(mask)[:].tolist() == list(range(0, 100, 3))
    for mask in (pa.array([*keep[1:].tolist(), None]), pd.array([*keep[1:].tolist(), None])):
        with pytest.raises(ValueError, match="missing values"):
            reader.select(mask)
    with pytest.raises(ValueError, match="ambiguous"):
        reader.select(keep.astype(int))
    assert reader.select([0, 1]).select(keep.astype(int))[:].tolist() == keep.tolist()


def test_a_mix_honours_the_schema_of_each_source(tmp_path):
    exact = reader_of({"x": [0.1]}, tmp_path)
    rounded = tfs.Reader(tmp_path, schema={"x": "float32"})
    assert tfs.mix([rounded, exact], [1, 1])[:]["x"].tolist() == [float(np.float32(0.1)), 0.1]
    with pytest.raises(ValueError, match="Reader 0 reads 'x' as float16"):
        tfs.mix([tfs.Reader(tmp_path, schema={"x": "float16"}), exact], [1, 1])


def test_more_segments_than_one_byte_counts(tmp_path):
    reader = reader_of({"x": documents([1] * 300 + [17_000])}, tmp_path)
    assert plain(reader.pack("x", 20_000, split=True)) == end_to_end(plain(reader), 20_000)


@pytest.mark.parametrize(
    ("sizes", "weights", "total"),
    [((10, 3), (0.1, 0.9), 100), ((7, 50, 20), (1, 1, 1), 150), ((5, 9, 2, 30), (3, 1, 2, 1), 210)],
)
def test_a_mix_holds_its_shares_everywhere(tmp_path, sizes, weights, total):
    sources = [
        reader_of({"source": [n] * size, "row": np.arange(size)}, tmp_path / str(n))
        for n, size in enumerate(sizes)
    ]
    batch = tfs.mix(sources, weights)[:]
    assert len(batch["row"]) == total
    for number, share in enumerate(np.array(weights) / sum(weights)):
        is_own = batch["source"] == number
        assert np.ptp(np.cumsum(is_own - share)) < 2.5 and is_own.sum() == round(share * total)
        times = np.bincount(batch["row"][is_own], minlength=sizes[number])
        assert times.min() >= 1 and np.ptp(times) <= 1


def test_the_schemas_of_a_mix_are_joined(tmp_path):
    a = reader_of({"x": np.int8([[1, 2]]), "n": [5]}, tmp_path / "a")
    reader_of({"x": [[300]], "n": [6], "t": ["b"]}, tmp_path / "b")
    b, empty = tfs.Reader(tmp_path / "b", columns=["x", "t"]), a.select([])
    assert tfs.mix([a, b, empty], [1, 1, 0]).to_arrow().to_pylist() == [
        {"x": [1, 2], "n": 5, "t": None},
        {"x": [300], "n": None, "t": "b"},
    ]
    other = reader_of({"x": ["text"]}, tmp_path / "c")
    with pytest.raises(ValueError, match=r"'x' is int8.*Reader 0.*string.*Reader 1"):
        tfs.mix([a, other], [1, 1])


def test_a_selection_is_saved_with_its_meaning(tmp_path):
    data = {"t": np.array(["2024", "2025"], "M8[s]"), "s": ["é", "b"], "y": [1, 0]}
    reader = reader_of(data, tmp_path / "a", class_names={"y": ["no", "yes"]})
    saved = reader_of(reader.select(np.array([False, True])), tmp_path / "b")
    assert saved.schema == reader.schema and saved.to_pandas()["s"].tolist() == ["b"]
    assert next(reader.select(slice(None, None, -1)).batches(2, label="y"))[1].tolist() == [0, 1]
    raw = tfs.Reader(tmp_path / "a", raw=True)
    records = reference.stock_records(raw.files)
    assert tfs.mix([raw.select([1]), raw.select([0])], [1, 1])[:].tolist() == records[::-1]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda r: r.select([True]), ValueError, "mask has the shape .*2 rows"),
        (lambda r: r.select([0, 2]), IndexError, "no row 2"),
        (lambda r: r.select([0.5]), TypeError, "integer"),
        (lambda r: r.select(np.ma.array([1, 0], bool, mask=[1, 0])), ValueError, "missing"),
        (lambda r: r.windows(["x", "y"], 1), ValueError, "record 1: .*'x' has the length 3.*'y'"),
        (lambda r: r.windows("id", 1), ValueError, "needs a first dimension"),
        (lambda r: r.windows("deep", 1), ValueError, "only that may vary"),
        (lambda r: r.windows("z", 1), ValueError, "'z'"),
        (lambda r: r.windows("x", 0), ValueError, "size"),
        (lambda r: r.windows("x", 1, 0), ValueError, "step"),
        (lambda r: r.pack("x", 4, pad={"y": 1}), ValueError, "pad.*'y'"),
        (lambda r: r.pack("x", 4, pad={"x": "a"}), ValueError, "'a' for 'x'"),
        (lambda r: r.pack("x", 4, pad=-100), TypeError, "dict from key to filler"),
        (lambda r: r.pack([], 4), ValueError, "empty"),
        (lambda r: r.pack("x", 2**30), ValueError, "2 GiB"),
        (lambda r: r.pack(["x", "positions"], 4), ValueError, "'positions'"),
        (lambda r: tfs.mix([r, r], [1, -1]), ValueError, "not negative"),
        (lambda r: tfs.mix([r, r], [1, np.nan]), ValueError, "nan"),
        (lambda r: tfs.mix([r, r], [0, 0]), ValueError, "all zero"),
        (lambda r: tfs.mix([r, r], [1]), ValueError, "a weight for each"),
        (lambda r: tfs.mix([r, r], [1, 1e-15]), ValueError, "would need .* rows"),
        (lambda r: tfs.mix([r, r.select([])], [1, 1]), ValueError, "Reader 1 has no rows"),
        (lambda r: tfs.mix(r, [1, 1]), TypeError, "list of"),
    ],
)
def test_bad_input_is_named(tmp_path, make, error, message):
    x = [[1], [2, 3, 4]]
    data = {"id": [0, 1], "x": x, "y": [[1], [2]], "positions": x, "deep": [[[1], []], [[2, 3]]]}
    with pytest.raises(error, match=message):
        make(reader_of(data, tmp_path))


def test_damage_and_an_overwrite_are_named_as_in_the_base(tmp_path):
    reader = reader_of({"x": documents([500] * 100)}, tmp_path)
    views = [reader.select([99]), reader.windows("x", 9), reader.pack("x", 999)]
    views.append(tfs.mix(views[1:], [1, 1]))
    with open(reader.files[0], "r+b") as file:
        file.seek(-50, 2)
        file.write(b"damage")
    for view in views:
        with pytest.raises(OSError, match=r"part-00000.*record 99"):
            view[:]
    pickled = pickle.dumps(views[0])
    tfs.write({"x": documents([499] * 100)}, tmp_path, overwrite=True)
    with pytest.raises(OSError, match=r"part-00000"):
        pickle.loads(pickled)[0]


def test_a_views_dataset_says_that_it_needs_its_process(tmp_path):
    view = reader_of(np.arange(4), tmp_path).select([1])
    graph = view.dataset(1)._as_serialized_graph()
    del view
    gc.collect()
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph)
    with pytest.raises(tf.errors.FailedPreconditionError, match="process that made it"):
        list(tf.data.experimental.from_variant(variant, tf.TensorSpec([None], tf.int64)))
