"""Arrow in memory and in files, against pyarrow's own Python values."""

import datetime
import decimal
import math

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import reference
import tensorflow as tf
from hypothesis import strategies as st
from sweeps import sweep

import tf_serialize as tfs


def leaves(kind, value, key, dims=()):
    """Yields each leaf's key, type, list sizes and nested value, as the contract maps them."""

    def within(item, depth, take):
        if item is None:
            return None
        return [within(i, depth - 1, take) for i in item] if depth else take(item)

    if pa.types.is_map(kind):
        value = within(value, len(dims), lambda m: [{"key": k, "value": v} for k, v in m])
        entry = pa.struct([("key", kind.key_type), ("value", kind.item_type)])
        yield from leaves(entry, value, key, (*dims, None))
    elif pa.types.is_struct(kind):
        for field in kind:
            part = within(value, len(dims), lambda s, name=field.name: s[name])
            yield from leaves(field.type, part, f"{key}/{field.name}", dims)
    elif pa.types.is_dictionary(kind):
        yield from leaves(kind.value_type, value, key, dims)
    elif hasattr(kind, "value_type"):
        yield from leaves(kind.value_type, value, key, (*dims, getattr(kind, "list_size", None)))
    else:
        yield key, kind, dims, value


def stored(kind, value):
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "nan" if value is None or math.isnan(value) else float(np.float32(value))
    if pa.types.is_integer(kind) or kind == pa.bool_():
        return int(value or 0)
    return value.encode() if isinstance(value, str) else value or b""


def expected_rows(table):
    """What `fill_nulls=True` should store."""
    for row in table.to_pylist():
        record = {}
        for field in table.schema:
            for key, kind, dims, value in leaves(field.type, row[field.name], field.name):
                if value is None:
                    continue
                ragged = max((axis for axis, size in enumerate(dims) if size is None), default=0)
                items = [value]
                for axis, size in enumerate(dims):
                    items = [[None] * (size or 0) if item is None else item for item in items]
                    if 0 < axis <= ragged:
                        record[f"{key}/ragged_row_lengths_{axis - 1}"] = list(map(len, items))
                    items = [inner for item in items for inner in item]
                record[key + "/ragged_flat_values" * bool(ragged)] = [
                    stored(kind, i) for i in items
                ]
                if kind == pa.float64() or pa.types.is_decimal(kind):
                    exact = np.array([np.nan if i is None else float(i) for i in items])
                    if reference.rounding_changes(exact):
                        name = key + "/ragged_flat_values" * bool(ragged)
                        record[f"{name}/float64"] = [exact.tobytes()]
        yield record


def has_null_inside_a_list(table):
    def is_inside(value):
        return isinstance(value, list) and any(item is None or is_inside(item) for item in value)

    return any(
        is_inside(value)
        for row in table.to_pylist()
        for field in table.schema
        for *_, value in leaves(field.type, row[field.name], field.name)
    )


def write(data, path, **options):
    manifest = tfs.write(data, path, sync=False, overwrite=True, **options)
    return [
        {key: ["nan" if v != v else v for v in values] for key, values in row.items()}
        for row in reference.stored_values(manifest.files)
    ]


SCALARS = {
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float32(): st.floats(width=32),
    pa.string(): st.text(max_size=20),
    pa.string_view(): st.text(max_size=20),
    pa.large_binary(): st.binary(max_size=20),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.dictionary(pa.int32(), pa.string()): st.sampled_from("ab"),
    pa.null(): st.none(),
}
TYPES = st.recursive(
    st.sampled_from(list(SCALARS)),
    lambda inner: st.one_of(
        inner.map(pa.list_),
        inner.map(pa.large_list),
        inner.map(pa.list_view),
        inner.map(lambda kind: pa.list_(kind, 2)),
        inner.map(lambda kind: pa.map_(pa.int8(), kind)),
        st.tuples(inner, inner).map(lambda kinds: pa.struct(zip("ab", kinds, strict=True))),
    ),
    max_leaves=4,
)


def values_of(kind):
    if kind in SCALARS:
        values = SCALARS[kind]
    elif pa.types.is_map(kind):
        values = st.lists(st.tuples(SCALARS[pa.int8()], values_of(kind.item_type)), max_size=2)
    elif pa.types.is_struct(kind):
        values = st.fixed_dictionaries({field.name: values_of(field.type) for field in kind})
    else:
        size = getattr(kind, "list_size", None)
        values = st.lists(values_of(kind.value_type), min_size=size or 0, max_size=size or 3)
    return st.one_of(values, values, st.none())


@st.composite
def tables(draw):
    columns = {}
    for name in "xy":
        kind = draw(TYPES)
        array = pa.array(draw(st.lists(values_of(kind), min_size=6, max_size=6)), kind)
        cut = draw(st.integers(1, 6))
        columns[name] = pa.chunked_array([array[1:cut], array[cut:]])
    return pa.table(columns)


@sweep(table=tables())
def test_any_nesting_with_nulls_slices_and_chunks(tmp_path, table):
    path = tmp_path / "out"
    expected = list(expected_rows(table))
    assert write(table, path, fill_nulls=True) == expected
    if has_null_inside_a_list(table):
        # The column is refused, or becomes JSON with a warning, which these tests make an error.
        with pytest.raises((ValueError, UserWarning), match="fill_nulls"):
            write(table, path)
    else:
        assert write(table, path) == expected
    manifest = tfs.write(table, path, fill_nulls=True, overwrite=True, sync=False)
    records = reference.stock_records(manifest.files)
    assert manifest.schema.serialize(manifest.schema.parse(records)).numpy().tolist() == records


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[1], None, [2, None]]),
        pa.array([[1, 1], None, [2, None]], pa.list_(pa.int8(), 2)),
        pa.array([[[1]], [], [[2], None]]),
    ],
)
def test_null_inside_a_list_names_column_row_and_option(tmp_path, column):
    table = pa.table({"c": pa.chunked_array([column[:2], column])})
    with pytest.raises(ValueError, match=r"'c', row 4: .*fill_nulls"):
        tfs.write(table, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_chosen_fill_values(tmp_path):
    table = pa.table({"l": [["a", None], None], "n": [None, 1], "m": [None, 1]})
    rows = write(table, tmp_path, fill_nulls={"l": "?", "n": -1})
    assert rows == [{"l": [b"a", b"?"], "n": [-1]}, {"n": [1], "m": [1]}]
    for fills, message in [({"n": "x"}, "'x' for 'n'"), ({"n": 0.5}, "0.5"), ({"z": 0}, "'z'")]:
        with pytest.raises(ValueError, match=message):
            write(table, tmp_path, fill_nulls=fills)


def test_read_gives_back_types_shapes_and_masks(tmp_path):
    when = datetime.datetime(1970, 1, 2)
    table = pa.table(
        {
            "full": pa.array([1, 2], pa.uint16()),
            "gaps": [None, 1.5],
            "lists": [[], None],
            "in": [{"when": when.date(), "price": decimal.Decimal("1.25")}] * 2,
            "at": pa.array([when] * 2, pa.timestamp("ms", "UTC")),
            "image": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 3, 2), np.uint8)),
        }
    )
    schema = tfs.write(table, tmp_path).schema
    batch = next(iter(tfs.read(tmp_path, batch_size=2)))
    assert batch["full"].dtype == tf.uint16 and batch["image"].shape == [2, 3, 2]
    assert batch["gaps"].present.numpy().tolist() == [False, True]
    assert batch["lists"].present.numpy().tolist() == [True, False]
    assert (batch["at"][0], batch["in"]["when"][0], batch["in"]["price"][0]) == (86400000, 1, 1.25)
    assert "unit='ms'" in repr(schema) and "timezone='UTC'" in repr(schema)


def test_lists_as_sequences(tmp_path):
    pairs = pa.array([[[1, 2], [3, 4]], []], pa.list_(pa.list_(pa.int8(), 2)))
    table = pa.table(
        {"id": [0, 1], "flat": [[5], [6, 7]], "pairs": pairs, "deep": [[[1], [2, 3]], [[4]]]}
    )
    manifest = tfs.write(table, tmp_path, sequences=["flat", "pairs", "deep"])
    expected = [reference.sequence_example({"id": row.pop("id")}, row) for row in table.to_pylist()]
    assert reference.stock_records(manifest.files) == expected
    assert next(iter(tfs.read(tmp_path, batch_size=2)))["pairs"].to_list() == pairs.to_pylist()


TABLE = pa.table({"i": [1, None, 3], "s": ["a", "b", None], "l": [[1.5], [], [2.5]]})


@pytest.mark.parametrize(
    "make",
    [
        lambda: TABLE.to_batches()[0],
        lambda: TABLE.to_reader(2),
        lambda: TABLE.to_batches(1),
        lambda: dict(zip(TABLE.column_names, TABLE.columns, strict=True)),
        lambda: pl.from_arrow(TABLE),
        lambda: duckdb.from_arrow(TABLE),
        lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype).set_axis([5, 9, 7]),
        lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype).set_index("s"),
    ],
)
def test_everything_that_speaks_arrow(tmp_path, make):
    assert write(make(), tmp_path) == list(expected_rows(TABLE))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_table_and_arrays_in_a_tuple(tmp_path, make):
    table = make({"a": [1, 2], "b": ["p", "q"]})
    grid = np.arange(12, dtype=">i4").reshape(2, 3, 2)[:, ::-1]
    labels = {"grid": grid, "text": np.array([[b"a\0b"], [b""]]), "tensor": tf.constant([5, 6])}
    manifest = tfs.write((table, labels, pd.Series([0.5, 2], dtype="float32")), tmp_path / "all")
    flat = {"x/a": [1, 2], "x/b": ["p", "q"], "sample_weight": [0.5, 2.0]}
    flat |= {"y/grid": grid, "y/text": [b"a\0b", b""], "y/tensor": [5, 6]}
    assert reference.stock_records(manifest.files) == reference.examples(flat)
    x, y, weight = next(iter(tfs.read(tmp_path / "all", batch_size=2)))
    assert (sorted(x), weight.numpy().tolist()) == (["a", "b"], [0.5, 2])
    np.testing.assert_array_equal(y["grid"], grid)

    manifest = tfs.write((table, grid), tmp_path / "some", columns=["x/b", "y"])
    expected = reference.examples({"x/b": ["p", "q"], "y": grid})
    assert reference.stock_records(manifest.files) == expected


@pytest.mark.parametrize("other", [np.zeros(3), [[1], [2, 3], []]])
def test_what_stands_beside_a_table_needs_as_many_rows(tmp_path, other):
    with pytest.raises(ValueError, match="'x/a' has 2 rows, but feature 'y' has 3"):
        tfs.write((pd.DataFrame({"a": [1, 2]}), other), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "other",
    [
        np.zeros(2, np.complex64),
        np.zeros(2, "M8[ps]"),
        np.zeros((2, 0)),
        tf.ragged.constant([[1], []]),
        tf.sparse.eye(2),
    ],
)
def test_what_arrow_cannot_hold_is_the_same_beside_a_table(tmp_path, other):
    beside = tfs.write((pd.DataFrame({"a": [1, 2]}), other), tmp_path / "beside")
    alone = tfs.write(({"a": [1, 2]}, other), tmp_path / "alone")
    assert beside.schema == alone.schema
    assert reference.stock_records(beside.files) == reference.stock_records(alone.files)


@pytest.mark.parametrize(
    ("array", "rows"),
    [
        (np.ma.array([[1, 2], [3, 4]], mask=[[0, 0], [1, 1]]), [{"v": [1, 2]}, {}]),
        (np.array([b"a\0", b"\0b"], "V2"), [{"v": [b"a\0"]}, {"v": [b"\0b"]}]),
        (np.array([2, "NaT"], "M8[h]"), [{"v": [2]}, {}]),
    ],
)
def test_gaps_and_raw_bytes_beside_a_table(tmp_path, array, rows):
    assert write({"v": array, "none": pa.nulls(2)}, tmp_path) == rows


def test_nan_is_missing_only_as_a_whole_cell_of_a_frame(tmp_path):
    frame = pd.DataFrame({"d": [{"a": 0.5}, {"a": np.nan}, np.nan]})
    assert write(frame, tmp_path) == [{"d/a": [0.5]}, {"d/a": ["nan"]}, {}]


def test_two_columns_of_one_name_matter_only_if_they_are_wanted(tmp_path):
    frame = pd.DataFrame([[1, 2, 3]], columns=["a", "a", "b"])
    with pytest.raises(ValueError, match="two columns have the key 'a'"):
        write(frame, tmp_path)
    assert write(frame, tmp_path, columns="b") == [{"b": [3]}]


def test_files_folders_and_patterns(tmp_path):
    folder = tmp_path / "in [1]"
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    pq.write_table(TABLE[:2], folder / "a.parquet", row_group_size=1)
    pq.write_table(TABLE[2:].select(["l", "s", "i"]), folder / "b")
    for name, opener in [("file.feather", pa.ipc.new_file), ("stream.arrows", pa.ipc.new_stream)]:
        with opener(
            tmp_path / name, TABLE.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
        ) as writer:
            writer.write_table(TABLE, 2)
    for source in [
        folder,
        tmp_path / "in*" / "*",
        tmp_path / "file.feather",
        tmp_path / "stream.arrows",
    ]:
        assert write(source, tmp_path / "out") == list(expected_rows(TABLE))
        assert write(source, tmp_path / "out", columns=["s"]) == [{"s": [b"a"]}, {"s": [b"b"]}, {}]


@pytest.mark.parametrize("kind", ["parquet", "feather", "csv"])
def test_partition_folders_are_columns(tmp_path, kind):
    columns = {"year": [2020, 2021], "city": ["a b/c", None], "zip": ["007", "7"], "v": [1, 2]}
    table, root, out = pa.table(columns), tmp_path / "run=1", tmp_path / "out"
    layout = {"partitioning": ["year", "city", "zip"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(table, root, format=kind, **layout)
    for source in (root, root / "year=*", root / "*/*/*/*", sorted(root.glob("*/*/*/*"))):
        assert write(source, out) == list(expected_rows(table))
    assert write(root, out, columns=["year"]) == [{"year": [2020]}, {"year": [2021]}]


def test_run_end_encoding_under_a_null_struct(tmp_path):
    runs = pc.run_end_encode(pa.array([7, 7, 7, None]))
    structs = pa.StructArray.from_arrays([runs], ["q"], mask=pa.array([False, True, False, False]))
    assert write({"s": structs[1:]}, tmp_path) == [{}, {"s/q": [7]}, {}]
    lists = pa.ListArray.from_arrays([0, 4], structs)
    assert write({"s": lists}, tmp_path, fill_nulls=True) == [{"s/q": [7, 0, 7, 0]}]


def test_pandas_columns_of_arrays(tmp_path):
    grid = np.arange(4, dtype=np.int8).reshape(2, 2)
    frame = pd.DataFrame({"nan": [np.array([1, np.nan]), np.nan], "grid": [grid, grid + 1]})
    frame["steps"] = [grid[:1], None]
    rows = [{"nan": [1, "nan"], "grid": [0, 1, 2, 3], "steps": [0, 1]}, {"grid": [1, 2, 3, 4]}]
    assert write(frame, tmp_path) == rows
    assert tfs.read(tmp_path).element_spec["grid"] == tf.TensorSpec([2, 2], tf.int8)


def test_an_unnamed_index_of_data_is_a_column(tmp_path):
    assert write(pd.DataFrame({"v": [1]}, ["row"]), tmp_path) == [{"index": [b"row"], "v": [1]}]


def test_a_time_in_steps_of_ten_seconds_beside_a_table(tmp_path):
    data = {"a": pa.array([1]), "t": np.array([3], "M8[10s]")}
    assert write(data, tmp_path) == [{"a": [1], "t": [3]}]
    assert tfs.Reader(tmp_path).to_arrow()["t"].cast("int64").to_pylist() == [30]


@pytest.mark.parametrize("make", [lambda v: pd.Series(v, dtype="Int64"), pl.Series, pa.array])
def test_the_op_keeps_the_integers_of_a_column_with_nulls(make):
    records = tfs.serialize_example({"a": make([2**60 + 1, None])}).numpy().tolist()
    assert records == [reference.example({"a": 2**60 + 1}), reference.example({})]


@pytest.mark.parametrize("make", [pl.Series, pa.array])
def test_the_op_refuses_a_null_inside_a_column_of_lists(make):
    with pytest.raises(ValueError, match="'a', row 1"):
        tfs.serialize_example({"a": make([[1], [2, None]])})


def test_a_misspelt_column_lists_all_that_there_are(tmp_path):
    frame = pd.DataFrame({"aa": [1], "bb": [2]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    np.savez(tmp_path / "t.npz", **frame)
    for source in (frame, dict(frame), tmp_path / "t.csv", tmp_path / "t.npz"):
        with pytest.raises(ValueError, match=r"'bx'.*there are 'aa', 'bb'"):
            write(source, tmp_path / "out", columns=["aa", "bx"])


def test_errors_name_the_file_or_column_and_leave_nothing(tmp_path):
    pq.write_table(pa.table({"a": [1], "b": [1]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"a": [2], "b": ["x"]}), tmp_path / "2.parquet")
    (tmp_path / "cut").write_bytes((tmp_path / "1.parquet").read_bytes()[:50])
    odd = pa.table({"a": [1], "gap": [pa.MonthDayNano([1, 2, 3])]})
    for source, message in [
        (tmp_path / "*.parquet", r"'b' is string \(\) in .*2.parquet, but int64.*`columns`"),
        (tmp_path / "cut", "cut cannot be read"),
        (odd, "'gap' has the unsupported type.*`columns`"),
        (pd.DataFrame({"mixed": [1, b"a"]}), "'mixed', row 1: .*schema="),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            tfs.write(source, tmp_path / "out")
        assert len(list(tmp_path.iterdir())) == 3
    assert write(tmp_path / "*.parquet", tmp_path / "out", columns=["a"]) == [
        {"a": [1]},
        {"a": [2]},
    ]
    assert write(odd, tmp_path / "out", columns=["a"]) == [{"a": [1]}]


@pytest.mark.heavy
def test_public_parquet_files(tmp_path, public_data):
    files = sorted((public_data / "parquet").iterdir())
    assert len(files) == 12
    for file in files:
        if "spark" in file.name:
            # One of its times overflowed when Spark wrote it.
            with pytest.raises(ValueError, match="INT96"):
                write(file, tmp_path)
            continue
        table = pq.read_table(file)
        columns = [c.cast("int64") if pa.types.is_timestamp(c.type) else c for c in table.columns]
        table = pa.table(columns, table.column_names)
        assert write(file, tmp_path, fill_nulls=True) == list(expected_rows(table)), file.name
        assert len(list(tfs.read(tmp_path, batch_size=1))) == len(table)
