"""A value means the same in every verb, and whatever lies beside it."""

import datetime
import re
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs

NEIGHBOURS = {
    "alone": {},
    "a Series": {"other": pd.Series([1, 2])},
    "a RaggedTensor": {"other": tf.ragged.constant([[1], []])},
    "a SparseTensor": {"other": tf.sparse.eye(2)},
}
LARGE = pd.array([16777217, None], dtype="Int64")


@pytest.fixture(params=NEIGHBOURS)
def written(request, tmp_path):
    """Returns the column as Arrow, after checking that it is stored as it is alone."""

    def written(value, **options):
        beside = tfs.write({"x": value} | NEIGHBOURS[request.param], tmp_path / "a", **options)
        alone = tfs.write({"x": value}, tmp_path / "b", **options)
        stored = (
            [row.get("x") for row in reference.stored_values(m.files)] for m in (beside, alone)
        )
        assert next(stored) == next(stored)
        return tfs.Reader(tmp_path / "a", columns="x").to_arrow()["x"]

    return written


@pytest.mark.parametrize("value", [LARGE, pd.Series(LARGE).values, pd.Index(LARGE)])
def test_pandas_integers_with_a_gap(written, value):
    assert written(value).to_pylist() == [16777217, None]
    expected = [reference.example({"x": 16777217}), reference.example({})]
    assert tfs.serialize_example({"x": value}).numpy().tolist() == expected


def test_pandas_integers_with_a_gap_inside_a_row(tmp_path):
    manifest = tfs.write([{"id": 1, "x": LARGE}], tmp_path, fill_nulls=True)
    assert reference.stored_values(manifest.files) == [{"id": [1], "x": [16777217, 0]}]


@pytest.mark.parametrize("missing", [None, np.nan, "categorical"])
def test_strings_with_a_gap(written, missing):
    if missing == "categorical":
        value = pd.Categorical(["a", None])
    elif hasattr(np.dtypes, "StringDType"):
        value = np.array(["a", missing], np.dtypes.StringDType(na_object=missing))
    else:
        pytest.skip("this NumPy has no StringDType")
    assert written(value).cast(pa.string()).to_pylist() == ["a", None]


@pytest.mark.parametrize(
    ("value", "is_dense"),
    [
        ([[1, 2], [3, 4]], True),
        ([np.ones([2, 3], int)] * 2, True),
        ([[1, 2], None], False),
        ([[1, 2], [3]], False),
    ],
)
def test_lists_of_equal_length_are_dense(written, value, is_dense):
    column = written(value)
    assert pa.types.is_fixed_size_list(column.type) == is_dense
    assert column.to_pylist() == [np.asarray(row).tolist() for row in value]


def test_nulls_are_filled(written):
    assert written([[1, None], [2]], fill_nulls=True).to_pylist() == [[1, 0], [2]]


def test_missing_scalars_are_filled(written):
    assert written([1, None], fill_nulls={"x": 7}).to_pylist() == [1, 7]


def test_filled_times_keep_their_unit(written):
    times = np.array([["2020-01-01", "NaT"], ["2020-01-02", "2020-01-03"]], "M8[ms]")
    column = written(times, fill_nulls={"x": np.datetime64("2021-05-06")})
    assert column.type.value_type == pa.timestamp("ms")
    assert column[0].as_py() == [datetime.datetime(2020, 1, 1), datetime.datetime(2021, 5, 6)]


@pytest.mark.parametrize("dtype", [tf.string, tf.int64, tf.float32])
def test_an_empty_list_has_no_kind(dtype):
    record, empty = tfs.serialize_single_example({"text": [], "id": 1}), tf.train.Feature()
    assert record.numpy() == reference.example({"text": empty, "id": 1})
    parsed = tf.io.parse_single_example(record, {"text": tf.io.VarLenFeature(dtype)})
    assert not parsed["text"].values.shape[0]
    assert tfs.serialize_example({"t": [[], []]})[1] == reference.example({"t": empty})
    steps = tfs.serialize_single_sequence_example({"a": []}, {"b": [[], []]})
    assert steps == reference.sequence_example({"a": empty}, {"b": [empty, empty]})


def test_an_empty_list_in_a_map_reads_back(tmp_path):
    rows = tf.data.Dataset.range(2).map(lambda n: tfs.serialize_single_example({"n": n, "t": []}))
    tfs.write(rows, tmp_path)
    assert [(int(row["n"]), len(row["t"])) for row in tfs.Reader(tmp_path)] == [(0, 0), (1, 0)]
    assert [(int(row["n"]), len(row["t"])) for row in tfs.read(tmp_path)] == [(0, 0), (1, 0)]


def test_concrete_functions_need_no_encodings():
    batch = {"a": tf.constant([1, 2])}
    records = tf.function(tfs.serialize_example).get_concrete_function(batch)(batch)
    assert records.numpy().tolist() == reference.examples({"a": [1, 2]})
    function = tf.function(tfs.serialize_single_sequence_example).get_concrete_function({}, batch)
    assert function({}, batch) == reference.sequence_example({}, {"a": [1, 2]})
    with pytest.raises(TypeError, match="'encoding'"):
        tfs.serialize_example(batch, encoding="raw")


@pytest.mark.parametrize("part", ["values", "offsets", "strings"])
def test_memory_that_another_thread_changes(tmp_path, part):
    values, offsets = np.zeros(400_000, np.int64), np.arange(0, 400_001, 4000)
    data = {"x": tfs.Ragged(values, offsets), "s": np.full(100, b"a", object)}
    # Each change leaves data that is valid at every moment, though its size as a record differs.
    array, other = {
        "values": (values, -1),
        "offsets": (data["x"].row_splits[1:-1], offsets[1:-1] + 1000),
        "strings": (data["s"], bytes(5000)),
    }[part]
    first, done = array.copy(), threading.Event()

    def change():
        while not done.wait(0.0005):
            array[...] = other
            done.wait(0.0005)
            array[...] = first

    lengths = {3000, 4000, 5000} if part == "offsets" else {4000}
    thread, num_written = threading.Thread(target=change), 0
    thread.start()
    try:
        for _ in range(10):
            try:
                manifest = tfs.write(data, tmp_path / "out", overwrite=True, sync=False)
            except ValueError as error:
                assert part != "strings" and re.search("'x'.*changed", str(error))
                continue
            num_written += 1
            rows = reference.stored_values(manifest.files)
            assert len(rows) == 100 and {len(row["x"]) for row in rows} <= lengths
            assert {v for row in rows for v in row["x"]} <= ({0, -1} if part == "values" else {0})
            assert all(row["s"] in ([b"a"], [bytes(5000)]) for row in rows)
    finally:
        done.set()
        thread.join()
    # Offsets and strings are read once, so only a change of values can refuse every write.
    assert num_written or part == "values"
    # Once the data is at rest, nothing remains of a refused write.
    files = tfs.write(data, tmp_path / "out", overwrite=True, sync=False).files
    assert reference.stored_values(files) == [{"x": [0] * 4000, "s": [b"a"]}] * 100


@pytest.mark.parametrize("sequences", [(), ("tokens", "grid")])
def test_some_columns_of_tfrecord_files(tmp_path, sequences):
    data = {
        "id": np.arange(3),
        "name": ["a", None, "c"],
        "tokens": [[[1], [2, 3]], [], [[4]]],
        "grid": np.arange(12, dtype=np.uint8).reshape(3, 2, 2),
        "unwanted": np.ones(3, bool),
    }
    options = {"sequences": sequences, "encodings": {"grid": "raw"}}
    columns = ["id", "name", "tokens", "grid"]
    tfs.write(data, tmp_path / "all", num_shards=2, **options)
    some = tfs.write(tmp_path / "all", tmp_path / "some", columns=columns)
    direct = tfs.write(data, tmp_path / "direct", columns=columns, **options)
    assert reference.stock_records(some.files) == reference.stock_records(direct.files)
    assert some.schema == direct.schema


def test_some_columns_of_another_tools_file(cli):
    rows = [{"a": [1, 2], "b": 1.5}, {"b": 2.5}, {"a": [3], "b": 0.5}]
    reference.stock_write("x.tfrecord", map(reference.example, rows))
    assert cli("convert", "x.tfrecord", "out", "--columns", "a")[0] == 0
    assert reference.stored_values(tfs.Reader("out").files) == [{"a": [1, 2]}, {}, {"a": [3]}]


def test_plain_numbers_are_not_appended_to_times(tmp_path):
    tfs.write({"t": np.array(["2024-01-01"], "M8[us]")}, tmp_path)
    for numbers in ({"t": [1704067200]}, pd.DataFrame({"t": [1704067200]})):
        with pytest.raises(ValueError, match="'t'"):
            tfs.write(numbers, tmp_path, append=True)
    tfs.write({"t": [None], "n": [1]}, tmp_path, append=True)
    assert tfs.Reader(tmp_path).to_arrow()["t"].to_pylist() == [datetime.datetime(2024, 1, 1), None]


def test_an_index_that_a_column_hides_is_named(tmp_path):
    with pytest.raises(ValueError, match="index and a column are both called 'a'"):
        tfs.write(pd.DataFrame({"a": [1]}, pd.Index([5], name="a")), tmp_path / "one")
    assert tfs.write(
        pd.DataFrame({"a": [1]}).set_index("a", drop=False), tmp_path / "two"
    ).num_records


@pytest.mark.parametrize(
    ("value", "dtype"), [(300, "uint8"), (-1, "uint32"), (2**32, "int32"), (2, "bool")]
)
def test_read_refuses_what_a_narrower_schema_cannot_hold(tmp_path, value, dtype):
    tfs.write({"a": [[1, value], [0]]}, tmp_path)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"`a` .*{dtype} cannot"):
        list(tfs.read(tmp_path, schema={"a": dtype}))
