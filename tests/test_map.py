"""`write(map=fn)`."""

import collections
import datetime
import json
import os
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import scipy.sparse
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._sources import json_lines

ROWS = [{"id": n, "text": "é " * (n % 5) + "x", "pair": [n, 0.5]} for n in range(2500)]


def lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def saved(path, save):
    save(pa.Table.from_pylist(ROWS), path)
    return path


def reader_of(data, path, **options):
    tfs.write(data, path, sync=False, **options)
    return tfs.Reader(path)


SOURCES = {
    "rows": lambda _: ROWS,
    "generator": lambda _: iter(ROWS),
    "columns": lambda _: pa.Table.from_pylist(ROWS).to_pydict(),
    "frame": lambda _: pd.DataFrame(ROWS),
    "categories": lambda _: pd.DataFrame(ROWS).drop(columns="pair").astype({"text": "category"}),
    "table": lambda _: pa.Table.from_pylist(ROWS),
    "reader": lambda folder: reader_of(ROWS, folder / "in"),
    "records": lambda folder: reader_of(ROWS, folder / "in").files,
    "jsonl": lambda folder: lines(folder / "in.jsonl", ROWS),
    "parquet": lambda folder: saved(folder / "in.parquet", pq.write_table),
    "csv": lambda folder: saved(
        folder / "in.csv", lambda t, path: t.drop("pair").to_pandas().to_csv(path, index=False)
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source(tmp_path, name):
    seen, threads = [], set()

    def tokenize(batch):
        assert list(batch) == ["id", "text"] and type(batch["text"]) is list
        assert batch["id"].dtype == np.int64 and not batch["id"].flags.writeable
        seen.extend(batch["id"])
        threads.add(threading.get_ident())
        tokens = [list(map(ord, text)) for text in batch["text"]]
        # A tokenizer's BatchEncoding is such a mapping.
        return collections.UserDict(tokens=tokens, id=batch["id"])

    source, options = SOURCES[name](tmp_path), {"columns": ["id", "text"], "map": tokenize}
    reader = reader_of(source, tmp_path / "out", schema={"tokens": "uint16"}, **options)
    expected = [{"id": row["id"], "tokens": list(map(ord, row["text"]))} for row in ROWS]
    assert reference.stock_records(reader.files) == list(map(reference.example, expected))
    assert reader[0]["tokens"].dtype == np.uint16
    assert seen == list(range(len(ROWS))) and len(threads) == 1


def test_columns_that_come_back_keep_their_types(tmp_path):
    day = datetime.datetime(2020, 1, 2)
    columns = {
        "at": pa.array([day, None], pa.timestamp("ms", "UTC")),
        "small": pa.array([[1], []], pa.list_(pa.int8())),
        "turns": pa.array([[{"on": day.date(), "n": 1}], None]),
        "counts": pa.array([[("a", 1)], [("b", 2)]], pa.map_(pa.string(), pa.int16())),
        "any": pa.array(['{"a":[null]}', "1"], pa.json_()),
        "in": pa.array([{"blob": b"\xff"}, {"blob": None}]),
        "label": [1, 0],
    }
    source = reader_of(pa.table(columns), tmp_path / "in", class_names={"label": ["cat", "dog"]})
    for number, data in enumerate([source, source.to_arrow()]):
        copy = reader_of(data, tmp_path / f"copy{number}", map=lambda batch: batch)
        assert copy.to_arrow().schema == source.to_arrow().schema
        assert copy.to_arrow().to_pylist() == source.to_arrow().to_pylist()
    renamed = reader_of(source, tmp_path / "out", map=lambda b: {"new": {"x": b["turns"], **b}})
    assert renamed.schema.class_names == {"new/label": ["cat", "dog"]}
    assert renamed.to_arrow()["new"].combine_chunks().field("x") == columns["turns"]


def test_arrays_of_varying_size_and_sparse_rows(tmp_path):
    images = [np.full((n, n + 1, 3), n, np.uint8) for n in (1, 2)]
    data = {"image": images, "bag": scipy.sparse.csr_array(np.eye(2, dtype=np.float32))}

    def check(batch):
        for given, image in zip(batch["image"], images, strict=True):
            np.testing.assert_array_equal(given, image, strict=True)
        return batch

    plain = reader_of(data, tmp_path / "in")
    for number, source in enumerate([data, plain]):
        copy = reader_of(source, tmp_path / f"copy{number}", map=check)
        assert reference.stock_records(copy.files) == reference.stock_records(plain.files)


def test_a_list_that_is_changed_in_place_is_written_as_it_then_is(tmp_path):
    def change(batch):
        batch["text"][0] = "new"
        batch["turns"][0].append({"n": 2})
        return batch

    table = pa.table({"text": ["old"], "turns": [[{"n": 1}]]})
    assert list(reader_of(table, tmp_path, map=change)) == [
        {"text": "new", "turns": [{"n": 1}, {"n": 2}]}
    ]


def test_any_number_of_rows_with_splits_shuffle_and_append(tmp_path):
    def doubled(batch):
        return {"id": np.repeat(batch["id"][batch["id"] >= 1200], 2)}

    options = {"splits": {"a": 0.5, "b": 0.5}, "split_by": "id", "shuffle": True, "append": True}
    for _ in range(2):
        tfs.write(ROWS, tmp_path, map=doubled, **options)
    a, b = (tfs.Reader(tmp_path, split=name)[:]["id"].tolist() for name in "ab")
    assert sorted(a + b) == sorted([*range(1200, 2500)] * 4)
    assert a != sorted(a) and not set(a) & set(b)


@pytest.mark.filterwarnings("ignore:.*is stored as text")
def test_a_sources_own_splits_share_their_types(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/train.csv").write_text("code,n\n12,1\n")
    (tmp_path / "in/test.csv").write_text("code,n\n007,2\n")
    tfs.write(tmp_path / "in", tmp_path / "out", map=lambda b: {"code": b["code"], "m": -b["n"]})
    assert list(tfs.Reader(tmp_path / "out", split="train")) == [{"code": "12", "m": -1}]


@pytest.mark.parametrize("form", ["jsonl", "table"])
def test_it_gets_what_could_not_be_written(tmp_path, form):
    rows = [{"x": [1, 2]}, {"x": [3, None]}]
    source = lines(tmp_path / "in.jsonl", rows) if form == "jsonl" else pa.Table.from_pylist(rows)
    cleaned = reader_of(
        source, tmp_path / "a", map=lambda b: {"x": [list(filter(None, x)) for x in b["x"]]}
    )
    assert cleaned[:]["x"].to_list() == [[1, 2], [3]]
    filled = reader_of(source, tmp_path / "b", map=lambda batch: batch, fill_nulls={"x": -1})
    assert filled.to_arrow()["x"].to_pylist() == [[1, 2], [3, -1]]


def test_a_late_odd_row_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 40)
    rows = [{"turns": [{"role": "a"}], "n": n, "note": "a"} for n in range(9)]
    rows += [{"turns": [{"role": "a", "calls": [1]}], "n": "n/a"}]

    def check(batch):
        assert len(batch["note"]) == len(batch["n"])
        return batch

    with pytest.warns(UserWarning, match="is stored as JSON") as caught:
        reader = reader_of(lines(tmp_path / "in.jsonl", rows), tmp_path / "out", map=check)
    assert list(reader) == [{"note": None} | row for row in rows] and len(caught) == 2


def failing(batch):
    return {"x": [1 / (int(n) - 1500) for n in batch["id"]]}


@pytest.mark.parametrize(
    ("data", "function", "message"),
    [
        ({"id": np.arange(2500)}, failing, "rows 1000 to 1999 of the source: ZeroDivisionError"),
        ({"id": [0]}, lambda batch: None, "rows 0 to 0 of the source: .*returned None"),
        ({"id": [0]}, lambda b: b | {"x": [1, 2]}, "returned for the rows 0 to 0: .*'x' has 2"),
        ({"id": [0]}, lambda batch: [{"id": 1}], "returned a list, and not a dict"),
        ({"id": [0]}, "lower", "`map` is a function"),
        (tf.data.Dataset.range(1), dict, "a `map` of its own"),
    ],
)
def test_an_error_names_the_rows_and_nothing_is_written(tmp_path, data, function, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        tfs.write(data, tmp_path / "out", map=function)
    assert not os.listdir(tmp_path)


def test_a_map_that_keeps_no_row(tmp_path):
    reader = reader_of({"id": np.arange(3)}, tmp_path, map=lambda b: {"id": b["id"][:0]})
    assert reader.to_arrow() == pa.table({"id": pa.array([], pa.int64())})


@pytest.mark.parametrize(("text", "expected"), [("lines", [1, 2]), ("files", [4])])
def test_plain_text(tmp_path, text, expected):
    (tmp_path / "in/pos").mkdir(parents=True)
    (tmp_path / "in/pos/1.txt").write_text("é\nab")
    options = {"text": text, "map": lambda batch: {"size": list(map(len, batch["text"]))}}
    assert reader_of(tmp_path / "in", tmp_path / "out", **options)[:]["size"].tolist() == expected


@pytest.mark.parametrize("vacant", [None, []])
def test_a_column_that_shows_its_dicts_only_later(tmp_path, vacant):
    rows = [{"id": 0, "m": vacant}, {"id": 1, "m": [{"a": 1}]}]
    files = [lines(tmp_path / f"{row['id']}.jsonl", [row]) for row in rows]
    assert list(reader_of(files, tmp_path / "out", map=dict)) == rows
    assert list(reader_of(rows[:1], tmp_path / "out", map=dict, append=True)) == rows + rows[:1]


def test_what_is_to_be_json_or_text_is_not_changed_on_the_way_in(tmp_path):
    rows = [{"v": {"a": 1}}, {"v": {"a": 0.5, "b": 2}}]
    reader = reader_of(rows, tmp_path / "a", map=dict, schema={"v": "json"})
    assert repr(list(reader)) == repr(rows)
    assert repr(list(reader_of(rows, tmp_path / "a", map=dict, append=True))) == repr(rows * 2)
    table = pa.table({"w": [{"b": 1}]})
    renamed = reader_of(table, tmp_path / "b", map=lambda b: {"v": b["w"]}, schema={"v": "json"})
    assert list(renamed) == [{"v": {"b": 1}}]
    (tmp_path / "in.csv").write_text("v,x\n1.10,0.1234567890123456789\nNA,1\n")
    options = {"map": dict, "schema": {"v": str, "x": "float64"}}
    batch = reader_of(tmp_path / "in.csv", tmp_path / "c", **options)[:]
    assert batch["v"].tolist() == ["1.10", "NA"] and batch["x"][0] == 0.1234567890123456789
