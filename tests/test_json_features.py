"""Columns that have no exact form as tensors, and those that are asked for as JSON."""

import datetime
import json
import os
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import tensorflow as tf
from sweeps import heavy

import tf_serialize as tfs
from tf_serialize._sources import json_lines
from tf_serialize._sources import rows as row_source

CALL = {"function": {"name": "weather", "arguments": {"city": "Zürich", "days": 2}}}
TIDY = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
# For each column: a value of the usual kind, and one beside which it has no form as tensors.
ODD = {
    "tool call": (TIDY, [TIDY[0], {"role": "assistant", "content": None, "tool_calls": [CALL]}]),
    "more keys": (TIDY, [TIDY[0] | {"name": "a"}]),
    "fewer keys": (TIDY, [{"role": "user"}]),
    "parts": (TIDY, [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]),
    "argument": ([{"n": "two"}], [{"n": 2}]),
    "null item": (TIDY, [None]),
    "empty dict": ([{"shape": {"x": 1}}], [{"shape": {"x": 1}, "attrs": {}}]),
    "dict and list": ({"a": [1]}, [{"a": 1}]),
    "dict and empty list": ({"a": [1]}, []),
    "deeper list": ([{"a": [1]}], [[{"a": 1}]]),
    "dict and text": ({"a": 1}, "a"),
    "empty dict and number": ({}, 1),
    "text and number": ("n/a", 1.5),
    "text and list": ("a", ["a"]),
    "null among text": (["a"], ["b", None]),
    "bool and number": (True, 1),
    "large integer and float": (2**53 + 1, 0.5),
    "negative and large": (-1, 2**64 - 1),
    "huge integer": (1, 10**30),
}


def exactly(rows):
    """JSON's own text tells True from 1."""
    return json.dumps(list(rows), sort_keys=True, default=lambda value: value.tolist())


def features_of(path):
    return json.loads(tfs.Reader(path).schema.to_json())["features"]


def as_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


@pytest.fixture
def small_blocks(monkeypatch):
    """Each row is then encoded before the next is seen."""
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(row_source, "BLOCK_BYTES", 1)


SOURCES = {
    "lines": lambda rows, folder: as_lines(folder / "in.jsonl", rows),
    "list": lambda rows, _: rows,
    "batch": lambda rows, _: {
        "id": np.arange(3),
        "m": {"c": [row["m"]["c"] for row in rows], "k": ["k"] * 3},
    },
    "frame": lambda rows, _: pd.DataFrame(rows),
}


@pytest.mark.parametrize("name", ODD)
@pytest.mark.parametrize("blocks", ["one", "many"])
@pytest.mark.parametrize("place", [heavy(0), 1, heavy(2)])
def test_the_smallest_column_becomes_json_wherever_the_odd_row_comes(
    request, tmp_path, name, blocks, place
):
    if blocks == "many":
        request.getfixturevalue("small_blocks")
    values = [ODD[name][number == place] for number in range(3)]
    rows = [{"id": number, "m": {"c": value, "k": "k"}} for number, value in enumerate(values)]
    for source in list(SOURCES)[: 2 if blocks == "many" else None]:
        with pytest.warns(UserWarning, match="'m/c' is stored as JSON.*fill_nulls") as caught:
            manifest = tfs.write(
                SOURCES[source](rows, tmp_path), tmp_path / "out", overwrite=True, sync=False
            )
        assert len(caught) == 1
        assert exactly(tfs.Reader(tmp_path / "out")) == exactly(rows)
        stored = reference.stored_values(manifest.files)
        assert [sorted(record) for record in stored] == [["id", "m/c", "m/k"]] * 3
        assert exactly(json.loads(record["m/c"][0]) for record in stored) == exactly(values)


def test_a_source_that_is_read_once_names_the_schema(tmp_path, small_blocks):
    rows = [{"id": 0, "m": TIDY}, {"id": 1, "m": ODD["tool call"][1]}]
    with pytest.raises(ValueError, match=r"row 1: .*only once.* schema=\{'m': 'json'\}"):
        tfs.write(iter(rows), tmp_path / "out")
    assert not os.listdir(tmp_path)
    tfs.write(iter(rows), tmp_path / "out", schema={"m": "json"})
    assert list(tfs.Reader(tmp_path / "out")) == rows
    # Rows that lack the column are right as they are.
    late = [{"id": 2, "m": None}, *rows[::-1]]
    with pytest.warns(UserWarning, match="as JSON"), tfs.Writer(tmp_path / "late") as writer:
        for row in late:
            writer.add(row)
    assert list(tfs.Reader(tmp_path / "late")) == late


@pytest.mark.parametrize("odd", ["tool call", "null item", "null among text"])
@pytest.mark.parametrize("source", ["parquet", "table", "polars", "beside lists", "datasets"])
def test_a_table_with_nulls_in_a_late_list(tmp_path, source, odd):
    import datasets
    import polars as pl

    table = pa.Table.from_pylist([{"m": ODD[odd][number == 4], "n": number} for number in range(6)])
    (
        pq.write_table(table[:3], tmp_path / "a.parquet"),
        pq.write_table(table[3:], tmp_path / "b.parquet"),
    )
    pieces = pa.concat_tables([table[:3], table[3:]])
    data = {
        "parquet": lambda: tmp_path / "*.parquet",
        "table": lambda: pieces,
        "polars": lambda: pl.from_arrow(pieces, rechunk=False),
        "beside lists": lambda: {"m": pieces["m"], "n": list(range(6))},
        "datasets": lambda: datasets.Dataset(pieces),
    }[source]()
    with pytest.warns(UserWarning, match="'m' is stored as JSON"):
        tfs.write(data, tmp_path / "out")
    assert list(tfs.Reader(tmp_path / "out")) == table.to_pylist()


def test_fill_nulls_gives_tensors_instead(tmp_path):
    rows = [{"id": 1, "m": [{"role": "user", "content": None}, {"role": "tool", "n": 3}]}]
    tfs.write([*rows, {"id": 2, "m": TIDY[:1]}], tmp_path, fill_nulls=True)
    assert tfs.Reader(tmp_path)[1]["m"] == [TIDY[0] | {"n": 0}]


@pytest.mark.parametrize(
    ("values", "options", "problem"),
    [
        ([[1, None]], {}, "row 0: only part of the row is missing"),
        ([[[0.5], None]], {}, "row 0: only part of the row is missing"),
        ([np.zeros(2), np.zeros((2, 2))], {}, "'x'"),
        ([b"\xff", 1], {}, "row 1: .*is int64"),
        (["a", float("nan")], {}, "row 1: .*is float64"),
        ([[{"a": b"\xff"}, {}]], {}, "'x/a', row 0: only part"),
        ([1, "a"], {"schema": {"x": int}}, "row 1: it is string"),
        ([[{"a": 1}, {}]], {"columns": ["x/a"]}, "'x/a', row 0: only part"),
        ([1, {2: "a"}], {"schema": {"x": "json"}}, "row 1: .* a key of the type int"),
        ([1, [float("inf")]], {"schema": {"x": "json"}}, "row 1: it is no JSON value"),
        ([1, [datetime.date.min]], {"schema": {"x": "json"}}, "row 1: .* holds date"),
        ([1, b"{"], {"schema": {"x": "json"}}, "row 1: it is no JSON value"),
        ([1, "\ud800"], {"schema": {"x": "json"}}, "row 1: it is no JSON value"),
    ],
)
def test_what_is_still_refused(tmp_path, values, options, problem):
    for data in ({"x": values}, [{"id": 0, "x": value} for value in values]):
        with pytest.raises((ValueError, TypeError), match=problem):
            tfs.write(data, tmp_path / "out", **options)
    assert not os.listdir(tmp_path)


def test_a_table_whose_odd_column_json_cannot_hold(tmp_path):
    with pytest.raises(ValueError, match=r"'m', row 1: .* holds bytes.*fill_nulls"):
        tfs.write(pa.table({"m": [[], [{"a": b"x"}, {"a": None}]]}), tmp_path)


@pytest.mark.parametrize("depth", [34, 500, 100_000])
@pytest.mark.parametrize("schema", [None, {"x": "json"}])
@pytest.mark.parametrize("nest", ["[%s]", '{"a": %s}', '[{"a": %s}]'])
def test_nesting_past_the_limit_is_refused(tmp_path, nest, depth, schema, no_garbage_collection):
    start, end = nest.split("%s")
    (tmp_path / "in.jsonl").write_text(f'{{"x": {start * depth}1{end * depth}}}')
    with pytest.raises(ValueError, match=r"line 1: .*nested more than 32 deep") as caught:
        tfs.write(tmp_path / "in.jsonl", tmp_path / "out", schema=schema)
    assert len(str(caught.value)) < 400


def test_a_value_that_holds_itself_is_refused(tmp_path):
    circle = []
    circle += [circle, circle]
    for schema in (None, {"x": "json"}):
        with pytest.raises(ValueError, match=r"nested more than|Circular"):
            tfs.write({"x": [circle]}, tmp_path, schema=schema)


VALUES = [{"a": [1, None]}, None, "text", [], 2**70]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    data = {"n": np.arange(5), "j": VALUES, "t": [[n] * n for n in range(5)]}
    tfs.write(data, path := tmp_path_factory.mktemp("json"), schema={"j": "json"})
    return tfs.Reader(path)


def test_every_way_of_reading(reader):
    assert [row["j"] for row in reader] == VALUES == reader.to_pandas()["j"].tolist()
    for batch in (reader[:], next(reader.batches(5, pad=True)), next(iter(tfs.Loader(reader, 5)))):
        assert type(batch["j"]) is np.ndarray and batch["j"].shape == (5,)
        assert batch["j"].tolist() == VALUES
    assert next(reader.batches(5, pad={"j": {"b": 1}}))["j"][1] == {"b": 1}
    (batch,) = reader.dataset(5, pad=True)
    assert list(map(json.loads, batch["j"].numpy())) == VALUES
    column = reader.to_arrow()["j"]
    assert column.type == pa.json_() and column.null_count == 1
    assert [text and json.loads(text) for text in column.to_pylist()] == VALUES
    assert json.loads(tfs.Reader(reader.files, schema={"j": str})[2]["j"]) == "text"


def test_views_and_the_loaders_functions(reader):
    assert [row["j"] for row in reader.select([4, 0])] == [VALUES[4], VALUES[0]]
    assert [row["j"] for row in reader.windows("t", 2)] == VALUES[2:] + VALUES[4:]
    assert tfs.mix([reader, reader], [1, 1])[::2]["j"].tolist() == VALUES
    assert next(iter(tfs.Loader(reader, 5, collate=lambda rows: [r["j"] for r in rows]))) == VALUES
    (batch,) = tfs.Loader(reader, 5, transform=lambda row, rng: row | {"j": {"was": row["j"]}})
    assert batch["j"]["was"].tolist() == VALUES

    def in_place(row, rng):
        if isinstance(row["j"], dict):
            row["j"]["a"].append(2)
        return row

    (batch,) = tfs.Loader(reader, 5, transform=in_place)
    assert batch["j"].tolist() == [{"a": [1, None, 2]}, *VALUES[1:]]
    (batch,) = tfs.Loader(reader, 5, transform=lambda row, rng: {"j": len(str(row["j"]))})
    assert batch["j"].dtype == np.int64


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "arrow"])
@pytest.mark.filterwarnings("ignore:.*is stored as JSON")
def test_exports_come_back(reader, cli, suffix):
    assert cli("convert", reader.files[0], f"out.{suffix}")[0] == 0
    if suffix == "jsonl":
        with open("out.jsonl") as lines:
            assert [json.loads(line)["j"] for line in lines] == VALUES
    tfs.write(f"out.{suffix}", "back")
    assert [row["j"] for row in tfs.Reader("back")] == VALUES


def test_any_source_can_be_asked_for_json_and_appended(tmp_path):
    values = [{"a": [1, 2], "b": "x"}, {"a": [], "b": "é"}]
    texts = list(map(json.dumps, values))
    tfs.write({"j": values}, tmp_path / "tensors")
    pd.DataFrame({"j": texts}).to_csv(tmp_path / "in.csv", index=False)
    columns = {"a": tf.ragged.constant([[1, 2], []]), "b": ["x", "é"]}
    sources = [
        {"j": values},
        {"j": columns},
        pa.table({"j": values}),
        pa.table({"j": pa.array(texts, pa.json_())}),
        pd.DataFrame({"j": values}),
        as_lines(tmp_path / "in.jsonl", [{"j": value} for value in values]),
        tmp_path / "in.csv",
        tfs.Reader(tmp_path / "tensors"),
        tf.data.Dataset.from_tensor_slices({"j": texts}),
    ]
    for number, source in enumerate(sources):
        tfs.write(source, tmp_path / str(number), schema={"j": "json"}, sync=False)
        assert tfs.Reader(tmp_path / str(number))[:]["j"].tolist() == values, number
        tfs.write(source, tmp_path / "0", append=True, sync=False)
    assert tfs.Reader(tmp_path / "0")[:]["j"].tolist() == values * (1 + len(sources))
    reference.stock_write(tmp_path / "other", reference.examples({"j": texts}))
    assert tfs.Reader(tmp_path / "other", schema={"j": "json"})[:]["j"].tolist() == values


def test_hugging_faces_json_also_inside_lists(tmp_path):
    import datasets

    chats = [TIDY, ODD["tool call"][1]]
    features = datasets.Features(one=datasets.Json(), each=datasets.List(datasets.Json()))
    dataset = datasets.Dataset.from_dict({"one": chats, "each": chats}, features)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tfs.write(dataset, tmp_path)
        tfs.write(dataset.to_list(), tmp_path, append=True, batched=False)
    assert list(tfs.Reader(tmp_path)) == list(dataset) * 2


def test_a_number_keeps_its_digits(tmp_path):
    digits = "0.12345678901234567890123"
    (tmp_path / "in.jsonl").write_text(f'{{"j": {{"a": [{digits}]}}}}')
    tfs.write(tmp_path / "in.jsonl", tmp_path / "out", schema={"j": "json"})
    (text,) = tfs.Reader(tmp_path / "out").to_arrow()["j"].to_pylist()
    assert json.loads(text, parse_float=Decimal) == {"a": [Decimal(digits)]}


@pytest.mark.parametrize("streams", [False, True])
def test_a_later_split_makes_json_of_the_earlier_ones_too(tmp_path, streams):
    import datasets

    splits = {"test": [{"m": TIDY, "n": 1}], "train": [{"m": ODD["tool call"][1], "n": 2}]}
    (source := tmp_path / "in").mkdir()
    for name, rows in splits.items():
        as_lines(source / f"{name}.jsonl", rows)
    if streams:
        splits = {"test": [{"m": ["a"], "n": 1}], "train": [{"m": ["b", None], "n": 2}]}
        source = datasets.DatasetDict({k: datasets.Dataset.from_list(v) for k, v in splits.items()})
    with pytest.warns(UserWarning, match="'m' is stored as JSON") as caught:
        manifests = tfs.write(source, tmp_path / "out")
    assert len(caught) == 1 and manifests["train"].schema == manifests["test"].schema
    assert {name: list(tfs.Reader(tmp_path / "out", split=name)) for name in splits} == splits


@pytest.mark.parametrize("values", [[{"a": 1}, {"a": 2.5}], [{"a": 1}, {"b": 2}], ["s", {}]])
def test_a_transform_leaves_dicts_whole(tmp_path, values):
    tfs.write({"id": [0, 1], "j": values}, tmp_path, schema={"j": "json"})
    (batch,) = tfs.Loader(tfs.Reader(tmp_path), 2, transform=lambda row, rng: row)
    assert repr(batch["j"].tolist()) == repr(values)


def test_json_in_one_output_and_tensors_in_another_are_refused(tmp_path):
    tfs.write([{"id": 0, "m": TIDY}], tmp_path / "a")
    tfs.write([{"id": 1, "m": TIDY}], tmp_path / "b", schema={"m": "json"})
    paths = [tmp_path / "a", tmp_path / "b"]
    for columns in (None, "m"):
        with pytest.raises(ValueError, match="'m' is JSON in one output, but tensors"):
            tfs.Reader(paths, columns=columns)
    assert tfs.Reader(paths, columns="id")[:]["id"].tolist() == [0, 1]
    tfs.write(paths[0], tmp_path / "c", schema={"m": "json"})
    assert [row["m"] for row in tfs.Reader([tmp_path / "c", paths[1]])] == [TIDY, TIDY]


@pytest.mark.parametrize(("vacant", "full"), [(None, {"a": 1}), (None, TIDY), ([], TIDY)])
@pytest.mark.parametrize("names", [("test", "train"), ("train", "test")])
def test_a_split_that_has_no_dict_in_a_column(tmp_path, vacant, full, names):
    (tmp_path / "in").mkdir()
    for name, value in zip(names, (vacant, full), strict=True):
        (tmp_path / f"in/{name}.jsonl").write_text(json.dumps({"id": 0, "m": value}))
    tfs.write(tmp_path / "in", tmp_path / "out")
    found = [tfs.Reader(tmp_path / "out", split=name)[0]["m"] for name in names]
    assert found == [{"a": None} if isinstance(full, dict) else vacant, full]
