"""Rows one by one, and a schema that grows with the data."""

import collections
import datetime
import itertools
import json
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import tensorflow as tf
from hypothesis import strategies as st
from sweeps import sweep

import tf_serialize as tfs
from tf_serialize._sources import json_lines
from tf_serialize._sources import rows as row_source

NO_INTEGERS, NO_STRINGS = np.zeros(0, np.int64), np.array([], object)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Each row is then a block of its own."""
    monkeypatch.setattr(row_source, "BLOCK_BYTES", 0)


def write(data, path, **options):
    return tfs.write(data, path, sync=False, overwrite=True, **options)


def records(data, path, **options):
    return reference.stock_records(write(data, path, **options).files)


def added(rows, path, **options):
    with tfs.Writer(path, sync=False, overwrite=True, **options) as writer:
        for row in rows:
            writer.add(row)
    return writer.close()


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_generator_of_rows_that_reuses_its_objects(out):
    def generate():
        row = {"id": 0, "tokens": [], "in": {"xy": np.zeros(2, np.float32)}, "name": bytearray()}
        for number in range(3):
            row["id"] = number
            row["tokens"].append(number)
            row["in"]["xy"] += 1
            row["name"] += b"x"
            yield row

    expected = [
        reference.example(
            {"id": i, "tokens": range(i + 1), "in/xy": [i + 1.0] * 2, "name": b"x" * (i + 1)}
        )
        for i in range(3)
    ]
    assert (
        records(generate(), out)
        == reference.stock_records(added(generate(), out).files)
        == expected
    )
    batch = tfs.Reader(out)[:]
    assert batch["tokens"].to_list() == [[0], [0, 1], [0, 1, 2]] and batch["in"]["xy"].shape == (
        3,
        2,
    )


def test_rows_of_any_structure(out):
    point = collections.namedtuple("Point", ["row", "column"])
    write([({"p": point(1, tf.constant(2))}, np.bool_(True)), ({"p": None}, False)], out)
    assert list(tfs.Reader(out)) == [({"p": (1, 2)}, True), ({"p": (None, None)}, False)]
    assert records(range(3), out) == reference.examples({"x": range(3)})
    assert records([[1, 2], [3]], out, batched=False) == reference.examples({"x": [[1, 2], [3]]})


def test_rows_of_only_lists_need_batched(out):
    items = [{"tokens": [1, 2]}, {"tokens": [3]}]
    with pytest.raises(ValueError, match="batched=False or batched=True"):
        write(iter(items), out)
    assert [write(items, out, batched=b).num_records for b in (True, False)] == [3, 2]


@pytest.mark.parametrize("lengths", [[[1, 1], [2, 3]], [[2, 3], [0, 0]], [[0, 0], [0], [2, 2]]])
@pytest.mark.parametrize("as_array", [False, True])
def test_boxes_whatever_the_luck_of_the_batches(out, lengths, as_array):
    def boxes(count):
        return np.ones((count, 4), np.float32) if as_array else [[1.0] * 4] * count

    batches = (
        {"boxes": [boxes(n) for n in batch], "text": [["a"] * n for n in batch]}
        for batch in lengths
    )
    counts = list(itertools.chain(*lengths))
    expected = [{"boxes": np.ones((n, 4)), "text": ["a"] * n or NO_STRINGS} for n in counts]
    assert records(batches, out, batched=True) == list(map(reference.example, expected))
    assert tfs.Reader(out)[:]["boxes"].to_list() == [[[1] * 4] * n for n in counts]


LEAVES = {
    "int": st.integers(-5, 300),
    "big": st.sampled_from([0, 2**64 - 1]),
    "float": st.floats(width=32, allow_nan=False),
    "flag": st.booleans(),
    "text": st.text("aé", max_size=2),
    "blob": st.text("a", max_size=2) | st.binary(max_size=2),
    "number": st.integers(0, 9) | st.just(0.5) | st.just(0.1),
}


@st.composite
def row_lists(draw, leaves):
    columns = {}
    for key in draw(st.lists(st.sampled_from("abc"), min_size=1, unique=True)):
        values = leaves[draw(st.sampled_from(list(leaves)))]
        for _ in range(draw(st.integers(0, 3))):
            low, high = draw(st.sampled_from([(0, 2), (2, 2), (1, 2), (0, 1)]))
            values = st.lists(values, min_size=low, max_size=high)
        columns[key] = st.one_of(values, values, st.none())
    return draw(
        st.lists(
            st.fixed_dictionaries({"id": st.just(7)}, optional=columns), min_size=1, max_size=6
        )
    )


def as_batch(rows):
    return {key: [row.get(key) for row in rows] for key in itertools.chain(*rows)}


@sweep(data=st.data(), once=st.booleans(), encodings=st.sampled_from([None, "raw"]))
def test_any_cut_gives_the_same_files_and_the_same_schema(tmp_path, data, once, encodings):
    rows = data.draw(row_lists(LEAVES))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(rows)), max_size=4)))
    batches = [as_batch(rows[a:b]) for a, b in itertools.pairwise([0, *cuts, len(rows)]) if a < b]
    options = {
        "encodings": encodings,
        **data.draw(st.sampled_from([{}, {"num_shards": 2, "compression": "gzip"}])),
    }
    folder, given_as = tmp_path, iter if once else list
    write(as_batch(rows), folder / "whole", **options)
    write(given_as(batches), folder / "cut", batched=True, **options)
    write(given_as(rows), folder / "rows", **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_source, "BLOCK_BYTES", 0)
        (added if once else write)(rows, folder / "one by one", **options)
    for name in ("cut", "rows", "one by one"):
        assert contents(folder / name) == contents(folder / "whole"), name

    def stored(value):
        return (
            [stored(item) for item in value]
            if isinstance(value, list)
            else value.encode()
            if isinstance(value, str)
            else value
        )

    table = tfs.Reader(folder / "whole").to_arrow()
    for key in table.column_names:
        assert stored(table[key].to_pylist()) == stored([row.get(key) for row in rows])


@pytest.mark.parametrize("blocks", ["one", "many"])
def test_a_change_of_kind(out, request, blocks):
    if blocks == "many":
        request.getfixturevalue("tiny_blocks")
    rows = [{"v": 1}, {"v": 2}, {"v": 0.5}]
    expected = reference.examples({"v": [1.0, 2.0, 0.5]})
    assert records(rows, out) == records(iter(rows), out) == expected
    rows[2] = {"v": "x"}
    with pytest.warns(UserWarning, match="'v' is stored as JSON"):
        assert records(rows, out) == reference.examples({"v": ["1", "2", '"x"']})
    spelled = records(iter(rows), out, schema={"v": "string"})
    assert spelled == reference.examples({"v": ["1", "2", "x"]})


def test_integers_may_follow_floats_in_any_source(out):
    assert records(iter([{"v": 0.5}, {"v": 2}]), out) == reference.examples({"v": [0.5, 2.0]})


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"v": [b"1"]}, r"row 2: the column 'v' is string \(1,\)"),
        ({"v": object()}, "row 2: feature 'v' holds object"),
        ({"v": {"w": b"1"}}, "row 2: .*'v'"),
        ({"v": 1, "l": [1, None]}, "'l', row 2: .*fill_nulls"),
        ({"v": 1, 5: 1}, "row 2: the key 5"),
        ((1, 2), "row 2: .*another structure"),
    ],
)
def test_a_bad_row_is_named_and_leaves_nothing(out, bad, message):
    rows = [{"v": 1}, {"v": 2}, bad, {"v": 3}]
    for attempt in (write, added):
        with pytest.raises((TypeError, ValueError), match=message):
            attempt(rows, out)
        assert not os.listdir(out.parent)


def test_options_may_name_keys_that_appear_late(out, tiny_blocks):
    rows = [{"id": 0, "junk": object()}, {"id": 1, "n": 5, "steps": [1, 2], "raw": np.int8(3)}]
    options = {"columns": ["id", "n", "steps", "raw"], "sequences": ["steps"]}
    options |= {"fill_nulls": {"n": -1}, "encodings": {"raw": "raw"}}
    assert records(iter(rows), out, **options) == [
        reference.sequence_example({"id": 0, "n": -1}, {}),
        reference.sequence_example({"id": 1, "n": 5, "raw": b"\3"}, {"steps": [1, 2]}),
    ]
    for name in ("columns", "sequences", "fill_nulls", "encodings", "schema"):
        value = {"fill_nulls": {"nope": 0}, "encodings": {"nope": "raw"}, "schema": {"nope": int}}
        value["sequences"] = ["nope"]
        with pytest.raises(ValueError, match=f"`{name}` names 'nope'"):
            write(iter([{"id": 0}]), out, **{name: value.get(name, ["id", "nope"])})


def test_a_list_of_dicts_is_a_list_for_each_field(out, tiny_blocks):
    rows = [{"id": 0, "things": []}, {"id": 1, "things": [{"x": 1, "y": "a"}, {"x": 2, "y": "b"}]}]
    rows.append(rows[0])
    write(pa.Table.from_pylist(rows), out.with_name("arrow"))
    assert records(rows, out) == reference.stock_records(tfs.Reader(out.with_name("arrow")).files)
    with pytest.raises(ValueError, match=r"row 1: .*'things'.*`schema=`"):
        write(iter(rows), out)


def test_arrow_batches_and_files_grow_too(out, tmp_path):
    tables = [
        pa.table({"id": [0], "name": [None], "tags": [[]]}),
        pa.table({"id": pa.array([1], pa.int8()), "name": [5], "tags": [[1]], "late": ["x"]}),
    ]
    rows = [{"id": 0, "tags": NO_INTEGERS}, {"id": 1, "name": 5, "tags": [1], "late": "x"}]
    for number, table in enumerate(tables):
        pq.write_table(table, tmp_path / f"{number}.parquet")
    for source in (iter(tables), tables, tmp_path / "*.parquet"):
        assert records(source, out) == list(map(reference.example, rows))
        assert tfs.Reader(out)[:]["late"].tolist() == [None, "x"]
    frames = [pd.DataFrame({"v": [1]}), pd.DataFrame({"v": [None, 0.5]})]
    assert records(frames, out) == list(map(reference.example, [{"v": 1.0}, {}, {"v": 0.5}]))


def test_a_writer_takes_rows_and_batches_of_every_kind_in_order(out):
    with tfs.Writer(out, encodings="raw") as writer:
        writer.add({"n": np.int8(0)})
        writer.add_batch({"n": np.int8([1, 2]), "r": tf.ragged.constant([["a"], []])})
        writer.add_batch(pa.table({"n": pa.array([3], pa.int8())}))
        writer.add_batch({"n": tfs.Masked(np.int8([4, 9]), [True, False])})
        writer.add({"n": 1000})
    batch = tfs.Reader(out)[:]
    assert batch["n"].tolist() == [0, 1, 2, 3, 4, None, 1000] and batch["n"].dtype == np.int64
    assert batch["r"].to_list() == [None, [b"a"], [], *[None] * 4]
    assert reference.stock_records(writer.close().files)[1] == reference.example(
        {"n": np.int64(1).tobytes(), "r": "a"}
    )


def test_a_writer_that_has_failed_commits_nothing(out):
    writer = tfs.Writer(out)
    writer.add_batch({"v": [1]})
    with pytest.raises(ValueError, match="'v'"):
        writer.add_batch({"v": ["x"]})
    for later in (lambda: writer.add({"v": 2}), writer.close):
        with pytest.raises(ValueError, match="'v'"):
            later()
    assert not os.listdir(out.parent)


def test_ready_records_beside_rows(out):
    for schema in (None, {"v": tf.io.FixedLenFeature([], tf.int64)}):
        with tfs.Writer(out, schema=schema, overwrite=True) as writer:
            writer.add({"v": 0})
            writer.write(reference.example({"v": 1}))
            writer.add({"v": 2})
        assert (writer.close().schema is None) == (schema is None)
        assert tfs.Reader(out)[:]["v"].tolist() == [0, 1, 2]


def test_threads_add_to_one_writer(out):
    with tfs.Writer(out) as writer:

        def work(part):
            for number in range(part, 40_000, 4):
                writer.add({"n": number})

        threads = [threading.Thread(target=work, args=[part]) for part in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(tfs.Reader(out)[:]["n"]) == list(range(40_000))


def test_a_forked_child_cannot_add(out):
    code = """
import os, sys, tf_serialize as tfs
with tfs.Writer(sys.argv[1]) as writer:
    writer.add({"n": 1})
    if os.fork() == 0:
        writer.add({"n": 2})
    os.wait()
"""
    assert "process that forked" in reference.run_python(code, out).stderr
    assert list(tfs.Reader(out)) == [{"n": 1}]


def test_write_takes_a_readers_rows(out):
    data = {"deep": [[[1], []], None, [[2, 3]]], "s": ["a", None, "c"], "id": np.uint8([1, 2, 3])}
    first = write(data, out.with_name("first"))
    assert records(iter(tfs.Reader(first.files)), out) == reference.stock_records(first.files)


@pytest.mark.parametrize("values", [["x", float("nan")], [float("nan"), "x"]])
@pytest.mark.parametrize("tiny", [False, True])
def test_nan_never_becomes_text(out, request, values, tiny):
    if tiny:
        request.getfixturevalue("tiny_blocks")
    with pytest.raises(ValueError, match=r"'s'.* NaN"):
        write([{"s": value} for value in values], out, schema={"s": "string"})


def test_a_first_row_of_only_none(out):
    assert records(iter([{"a": None}, {"a": 1}]), out)[1] == reference.example({"a": 1})


def test_dates_and_times(out):
    zone = datetime.timezone(datetime.timedelta(hours=1))
    row = {
        "day": datetime.date(1970, 1, 3),
        "time": datetime.datetime(1970, 1, 1, 1, 0, 2, tzinfo=zone),
        "span": datetime.timedelta(seconds=3),
        "stamp": pd.Timestamp(5, unit="ns"),
    }
    assert records([row, {"day": row["day"], "stamp": pd.NaT}], out) == [
        reference.example({"day": 2, "time": 2_000_000, "span": 3_000_000, "stamp": 5}),
        reference.example({"day": 2}),
    ]


NAN = float("nan")


@pytest.mark.parametrize("form", ["rows", "batches", "arrow", "json"])
@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ([[1, None], [0.5]], [[1.0, NAN], [0.5]]),
        ([[0.5], [1, None], [None]], [[0.5], [1.0, NAN], [NAN]]),
        ([[None], [1, None], [None]], [[0], [1, 0], [0]]),
        ([[None], ["a", None], [None]], [[""], ["a", ""], [""]]),
        ([[True, None], [None]], [[True, False], [False]]),
    ],
)
def test_a_filler_does_not_depend_on_the_blocks(tmp_path, monkeypatch, form, lists, expected):
    monkeypatch.setattr(row_source, "BLOCK_BYTES", 1)
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 1)
    data = {
        "rows": [{"x": own} for own in lists],
        "batches": [{"x": [own]} for own in lists],
        "arrow": [pa.table({"x": [own]}) for own in lists],
        "json": tmp_path / "in.jsonl",
    }[form]
    (tmp_path / "in.jsonl").write_text("\n".join(json.dumps({"x": own}) for own in lists))
    batched = None if form == "json" else form != "rows"
    tfs.write(data, tmp_path / "out", fill_nulls=True, batched=batched, sync=False)
    assert repr(tfs.Reader(tmp_path / "out")[:]["x"].to_list()) == repr(expected)


def test_a_source_that_is_read_once_never_keeps_the_wrong_filler(tmp_path):
    batches = [{"x": np.ma.array([[1, 2]], mask=[[0, 1]])}, {"x": np.array([[0.5, 2]])}]
    options = {"fill_nulls": True, "batched": True}
    with pytest.raises(ValueError, match=r"only once.*schema=\{'x': 'float64'\}"):
        tfs.write(iter(batches), tmp_path / "out", **options)
    tfs.write(iter(batches), tmp_path / "out", schema={"x": "float64"}, **options)
    np.testing.assert_array_equal(tfs.Reader(tmp_path / "out")[:]["x"], [[1, NAN], [0.5, 2]])


def test_batches_of_arrays_and_of_arrow_may_follow_each_other(tmp_path):
    batches = [{"x": np.array([1])}, pa.table({"x": [2]}), pd.DataFrame({"x": [3]}), {"x": [4]}]
    manifest = tfs.write(iter(batches), tmp_path / "out", batched=True)
    assert reference.stored_values(manifest.files) == [{"x": [n]} for n in (1, 2, 3, 4)]
