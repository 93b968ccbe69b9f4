"""Text, lists of dicts, maps and the user's metadata come back as they were written."""

import json
import os
import pickle
import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_serialize as tfs
from tf_serialize._sources import json_lines

# Each width of Python's strings, short and long, with the wide character at either end.
TEXTS = [
    text
    for wide in "a\0\x7f\x80é\u0100€\U0001f600"
    for filler in ("", "x" * 511, "word " * 4000, wide * 700)
    for text in (wide + filler, filler + wide)
]


@pytest.mark.parametrize("options", [{}, {"sequences": ["lists"]}])
def test_text_is_str_everywhere(tmp_path, options):
    data = {"one": TEXTS, "lists": [[text, ""] for text in TEXTS], "raw": [b"a"] * len(TEXTS)}
    tfs.write(data, tmp_path, **options)
    reader, count = tfs.Reader(tmp_path), len(TEXTS)
    loaders = [tfs.Loader(reader, count, transform=f) for f in (None, lambda row, _: dict(row))]
    for batch in (reader[:], next(reader.batches(count)), *(next(iter(x)) for x in loaders)):
        assert {key: column.tolist() for key, column in batch.items()} == data
    # A str that was made with the wrong width would hash and encode differently.
    assert {row["one"]: row["one"].encode() for row in reader} == {t: t.encode() for t in TEXTS}
    assert next(iter(reader.dataset(count)))["one"].dtype == tf.string
    assert tfs.Reader(tmp_path, schema={"one": bytes})[8]["one"] == TEXTS[8].encode()


def test_a_comparison_with_text_selects_rows(tmp_path):
    tfs.write({"q": ["good", "bad", None, "bad"], "n": np.arange(4)}, tmp_path)
    reader = tfs.Reader(tmp_path)
    assert reader.select((reader[:]["q"] != "bad").filled(True))[:]["n"].tolist() == [0, 2]
    assert next(reader.batches(4, pad=True))["q"].tolist() == ["good", "bad", "", "bad"]
    assert next(reader.batches(4, pad={"q": b"?"}))["q"][2] == "?"


@pytest.mark.parametrize("bad", [b"\xff", b"x" * 600 + b"\xc3", b"\xed\xa0\x80"])
@pytest.mark.parametrize("shape", [lambda value: value, lambda value: [b"", value]])
def test_other_tools_text_and_text_that_is_not_utf8(tmp_path, bad, shape):
    values = ["é".encode()] * 70 + [bad]
    reference.stock_write(tmp_path / "x", [reference.example({"s": shape(v)}) for v in values])
    assert np.ravel(tfs.Reader(tmp_path / "x", schema={"s": "string"})[0]["s"])[-1] == values[0]
    reader = tfs.Reader(tmp_path / "x", schema={"s": str})
    assert np.ravel(reader[0]["s"])[-1] == "é"
    for read in (lambda: reader[70], lambda: list(reader.batches(9)), reader.to_arrow):
        with pytest.raises(ValueError, match=r"x.*record 70: feature 's' is not UTF-8.*bytes"):
            read()


def test_bytes_become_text_only_if_that_is_asked_or_stored(tmp_path):
    def dataset(value):
        return tf.data.Dataset.from_tensor_slices({"s": [value]})

    tfs.write(dataset("é"), tmp_path / "open", schema={"s": "string"})
    assert tfs.Reader(tmp_path / "open")[0] == {"s": "é".encode()}
    tfs.write(dataset("é"), tmp_path / "text", schema={"s": str})
    tfs.write(dataset("a"), tmp_path / "text", append=True)
    with pytest.raises(ValueError, match=r"'s', row 0: it is not UTF-8.*'bytes'"):
        tfs.write(dataset(b"\xff"), tmp_path / "text", append=True)
    assert tfs.Reader(tmp_path / "text")[:]["s"].tolist() == ["é", "a"]
    tfs.write(dataset(b"\xff"), tmp_path / "text", append=True, schema={"s": "bytes"})
    assert tfs.Reader(tmp_path / "text")[2] == {"s": b"\xff"}


CHATS = [
    {"id": 1, "messages": [{"role": "user", "content": "hi"}, {"role": "bot", "content": "é"}]},
    {"id": 2, "messages": []},
    {"id": 3, "messages": None},
    {"id": 4, "messages": [{"role": "user", "content": "bye"}]},
]


@pytest.fixture(params=["rows", "columns", "arrow"])
def chats(request, tmp_path):
    columns = {key: [row[key] for row in CHATS] for key in CHATS[0]}
    source = {"rows": CHATS, "columns": columns, "arrow": pa.table(columns)}[request.param]
    tfs.write(source, tmp_path / "chats")
    return tfs.Reader(tmp_path / "chats")


def test_a_list_of_dicts_comes_back_and_its_records_are_a_list_for_each_field(chats, cli):
    assert (
        list(chats) == CHATS == chats.to_arrow().to_pylist() == chats.to_pandas().to_dict("records")
    )
    assert list(chats[0]["messages"][0]) == ["role", "content"]
    assert chats.__getitems__([3, 0]) == [CHATS[3], CHATS[0]] == list(chats.select([3, 0]))
    assert chats[:]["messages"]["role"].to_list() == [["user", "bot"], [], None, ["user"]]
    first = {"id": 1, "messages/role": ["user", "bot"], "messages/content": ["hi", "é"]}
    assert reference.stock_records(chats.files)[0] == reference.example(first)
    assert cli("convert", "chats", "out.jsonl")[0] == 0
    with open("out.jsonl") as lines:
        assert list(map(json.loads, lines)) == CHATS
    assert tfs.Reader("chats", columns="messages/role")[3] == {"messages": [{"role": "user"}]}


def test_the_loaders_functions_get_lists_of_dicts(chats):
    assert next(iter(tfs.Loader(chats, 4, collate=list))) == CHATS
    (batch,) = tfs.Loader(chats, 4, transform=lambda row, rng: row)
    assert batch["messages"]["role"].to_list() == chats[:]["messages"]["role"].to_list()

    def in_place(row, rng):
        (row["messages"] or []).reverse()
        return row

    (batch,) = tfs.Loader(chats, 4, transform=in_place, pad=True)
    assert batch["messages"]["role"][0].tolist() == [m["role"] for m in CHATS[0]["messages"][::-1]]
    assert batch["messages"]["role"][3].tolist() == ["user", ""]


def test_appends_to_a_list_of_dicts(chats, tmp_path):
    path, named = tmp_path / "chats", {"id": 5, "messages": [{"role": "a", "name": "b"}]}
    tfs.write(CHATS[1:2], path, append=True)
    tfs.write([named], path, append=True)
    tfs.write(chats[:1], path, append=True)
    uneven = {"id": [6], "messages": {"role": [["a"]], "content": [["b", "c"]]}}
    with pytest.raises(ValueError, match=r"'messages' is a list of dicts, but .* differ in length"):
        tfs.write(uneven, path, append=True)
    assert list(tfs.Reader(path)) == [*CHATS, CHATS[1], named, CHATS[0]]
    assert tfs.Reader(path).to_arrow()["messages"][5].as_py() == [
        named["messages"][0] | {"content": None}
    ]


def test_fields_that_are_cut_apart_are_plain_lists(chats):
    both = [row["messages"] for row in chats.windows("messages", 1)]
    assert both == [[message] for row in CHATS for message in row["messages"] or ()]
    assert chats.windows("messages/role", 1)[1]["messages"]["content"].tolist() == ["hi", "é"]


def test_numpy_values_inside_a_list_of_dicts_keep_their_dtype(tmp_path):
    boxes = [{"xy": np.float32([1, 2]), "n": np.uint8(3), "tags": [1, 2]}]
    tfs.write([{"id": 1, "boxes": boxes}], tmp_path)
    (box,) = tfs.Reader(tmp_path)[0]["boxes"]
    np.testing.assert_array_equal(box["xy"], boxes[0]["xy"], strict=True)
    assert type(box["n"]) is np.uint8 and box["tags"] == [1, 2]


POINT = pa.struct([("y", pa.float32()), ("x", pa.list_(pa.int8()))])


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.map_(pa.string(), pa.int32()), [{"b": 1, "a": 2}, None, {}]),
        (pa.map_(pa.int64(), pa.map_(pa.string(), pa.bool_())), [{1: {"a": True}, 2: {}}]),
        (pa.list_(pa.map_(pa.string(), pa.string())), [[{"a": "b"}, {}], []]),
        (pa.list_(pa.list_(POINT)), [[[{"y": 0.5, "x": [1]}], []], None, []]),
        (
            pa.struct([("in", pa.list_(pa.struct([("p", POINT)])))]),
            [{"in": [{"p": {"y": 1, "x": []}}]}],
        ),
    ],
)
def test_maps_and_lists_of_structs_keep_their_arrow_type(cli, kind, values):
    pq.write_table(table := pa.table({"v": pa.array(values, kind)}), "in.parquet")
    assert cli("convert", "in.parquet", "out")[0] == cli("convert", "out", "back.parquet")[0] == 0
    assert tfs.Reader("out").to_arrow() == table == pq.read_table("back.parquet")
    assert plain([row["v"] for row in tfs.Reader("out")]) == values
    assert tfs.Reader("out").to_pandas()["v"].tolist() == values


def test_a_map_that_has_a_key_twice_keeps_its_pairs(tmp_path):
    pairs = [("a", 1), ("a", 2)]
    tfs.write(pa.table({"v": pa.array([pairs], pa.map_(pa.string(), pa.int64()))}), tmp_path)
    assert tfs.Reader(tmp_path)[0] == {"v": pairs}


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tfs.Ragged):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def assert_same(found, given, is_in_list=False):
    """Outside lists, a key that was absent may be None, and a None a dict of Nones."""
    if isinstance(found, dict) and not is_in_list and (given is None or isinstance(given, dict)):
        assert (given or {}).keys() <= found.keys()
        for key, item in found.items():
            assert_same(item, (given or {}).get(key))
    elif isinstance(given, dict | list):
        assert type(found) is type(given) and len(found) == len(given)
        for key in given if isinstance(given, dict) else range(len(given)):
            assert_same(found[key], given[key], is_in_list=True)
    else:
        assert found == given and isinstance(found, bool) == isinstance(given, bool)


REFUSED_PARQUET = {
    "int96_from_spark.parquet": "INT96",  # One of its times overflowed when Spark wrote it.
    "list_columns.parquet": "a null inside a list",  # These two have it among plain numbers.
    "nullable.impala.parquet": "a null inside a list",
    "nested_maps.snappy.parquet": "a key of the type int",  # Its nulls would need JSON.
}


@pytest.mark.filterwarnings("ignore:.*is stored as JSON")
def test_public_parquet_files_come_back_with_pyarrows_values(tmp_path, public_data):
    for file in sorted((public_data / "parquet").iterdir()):
        if file.name in REFUSED_PARQUET:
            with pytest.raises(ValueError, match=REFUSED_PARQUET[file.name]):
                tfs.write(file, tmp_path / file.stem)
            continue
        tfs.write(file, tmp_path / file.stem)
        reader, table = tfs.Reader(tmp_path / file.stem), pq.read_table(file)
        for name, column in zip(table.column_names, table.columns, strict=True):
            found, given = [plain(row[name]) for row in reader], column.to_pylist()
            if pa.types.is_timestamp(column.type):
                found = reader.to_arrow()[name].to_pylist()
            if pa.types.is_decimal(column.type):
                given = list(map(float, given))
            if pa.types.is_floating(column.type):
                found, given = ([v if v == v else "NaN" for v in each] for each in (found, given))
            for pair in zip(found, given, strict=True):
                assert_same(*pair)


def has_null_among_numbers(values):
    """Whether a column, or one inside its dicts, is a plain list of numbers with a null."""
    if dicts := [value for value in values if isinstance(value, dict)]:
        keys = {key for each in dicts for key in each}
        return any(has_null_among_numbers([each.get(key) for each in dicts]) for key in keys)
    leaves = tf.nest.flatten([value for value in values if isinstance(value, list)])
    return None in leaves and any(type(leaf) in (int, float) for leaf in leaves)


KEYS = st.sampled_from(["a", "b", "c", "é"])
SCALARS = [st.booleans(), st.integers(), st.floats(-1e30, 1e30), st.text(max_size=3)]
ANY_JSON = st.recursive(
    st.one_of(st.none(), *SCALARS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
# Each of these is a strategy for the values of one regular type, which arbitrary JSON seldom has.
REGULAR = st.recursive(
    st.sampled_from(SCALARS),
    lambda inner: (
        inner.map(lambda item: st.lists(item, max_size=3))
        | inner.map(lambda item: item | st.none())
        | st.dictionaries(KEYS, inner, max_size=3).map(st.fixed_dictionaries)
    ),
    max_leaves=5,
)
ROWS = st.dictionaries(KEYS, REGULAR | st.just(ANY_JSON), min_size=1).flatmap(
    lambda columns: st.lists(st.fixed_dictionaries({}, optional=columns), min_size=1, max_size=5)
)


def test_any_json_comes_back(tmp_path, monkeypatch):
    accepted = dict.fromkeys(["list", "lines", "parquet"], 0)

    def source_of(route, rows):
        if route == "list":
            return rows, rows
        if route == "lines":
            (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
            return tmp_path / "in.jsonl", rows
        table = pa.Table.from_struct_array(pa.array(rows))
        pq.write_table(table, tmp_path / "in.parquet", row_group_size=2)
        return tmp_path / "in.parquet", table.to_pylist()

    @given(ROWS, st.sampled_from([1, 1 << 20]))
    def check(rows, block_bytes):
        rows = [{"id": number} | row for number, row in enumerate(rows)]
        monkeypatch.setattr(json_lines, "_BLOCK_BYTES", block_bytes)
        for route in accepted:
            try:
                source, expected = source_of(route, rows)
            except (pa.ArrowException, OverflowError):
                continue
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*is stored as JSON")
                    tfs.write(source, tmp_path / "out", overwrite=True, sync=False)
            except ValueError as error:
                assert "fill_nulls" in str(error) and has_null_among_numbers(expected)
                continue
            accepted[route] += 1
            for found, row in zip(tfs.Reader(tmp_path / "out"), expected, strict=True):
                assert_same(plain(found), row)

    check()
    assert min(accepted.values()) >= settings().max_examples // 3, accepted


METADATA = {"tokenizer": "gpt2", "crc32c": "00000000", "sizes": [1, 2**70], "é": {"a": None}}


def test_metadata_is_kept_by_views_appends_and_copies(cli):
    tfs.write({"t": [[1, 2], [3]]}, "a", metadata=METADATA)
    reader = tfs.Reader("a")
    views = [reader.select([0]), reader.pack("t", 2), tfs.mix([reader, reader], [1, 2])]
    for each in (reader, *views, pickle.loads(pickle.dumps(reader))):
        assert each.metadata == METADATA
    dataset = tfs.read("a")
    tfs.write({"t": [[4]]}, "a", append=True, metadata={"day": 2})
    assert tfs.Reader("a").metadata == METADATA | {"day": 2} and len(list(dataset)) == 2
    tfs.write(
        reader.select([0] * 50), "b", splits={"x": 0.5, "y": 0.5}, metadata={"tokenizer": "bert"}
    )
    assert tfs.Reader("b", split="y").metadata == METADATA | {"tokenizer": "bert"}
    assert cli("convert", "a", "c.tfrecord", "--metadata", "day=3")[0] == 0
    assert tfs.Reader(["a", "c.tfrecord"]).metadata == METADATA
    assert re.search(r'Metadata\n +tokenizer +"gpt2"', cli("inspect", "c.tfrecord")[1])
    assert json.loads(cli("inspect", "c.tfrecord", "--json")[1])["metadata"]["day"] == 3
    tfs.write({"t": [[4]]}, "a", overwrite=True)
    assert tfs.Reader("a").metadata == {}


@pytest.mark.parametrize("metadata", [["a"], {1: 2}, {"a": b"b"}, {"a": "x" * 2**20}])
def test_metadata_that_cannot_be_stored(tmp_path, metadata):
    with pytest.raises((TypeError, ValueError), match="`metadata`"):
        tfs.Writer(tmp_path / "out", metadata=metadata)
    assert not os.listdir(tmp_path)
