"""float64 comes back bit for bit, by every way of writing and reading."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
import reference
import tensorflow as tf
from sweeps import heavy_but

import tf_serialize as tfs

# NaN, its negative, R's NA, and a NaN with a payload that float32 holds.
NANS = np.uint64([0x7FF8 << 48, 0xFFF8 << 48, 0x7FF00000000007A2, 0x7FFC << 48]).view(np.float64)
TINY = [5e-324, -5e-324, 2.0**-149, -1.5 * 2.0**-149, 2.0**-150, 1e-40, 2.0**-126 - 2.0**-151]
PLAIN = [0.5, 0.1, 123456789, 123456790, 1234567.89, 0.0, -0.0, np.inf, -np.inf, 3.4028235e38]
VALUES = np.concatenate([PLAIN, TINY, NANS])

ADVICE = "dtype float32 in `schema`"


def bits(values):
    values = np.asarray(values)
    assert values.dtype == np.float64
    return values.view(np.uint64).tolist()


def exact(*values):
    return reference.feature(np.float64(values), raw=True)


def rounded(*values):
    return reference.feature(np.float32(values))


def schema_of(shape, **options):
    return tfs.Schema.from_spec({"x": tf.TensorSpec([None, *shape], tf.float64)}, **options)


def test_the_bytes_of_one_record():
    record = tfs.serialize_single_example({"x": 0.1}).numpy()
    assert record.hex() == (
        "0a2a0a0d0a0178120812060a04cdcccc3d0a190a09782f666c6f61743634120c0a0a0a089a9999999999b93f"
    )
    assert record == reference.example({"x": rounded(0.1), "x/float64": exact(0.1)})


def test_what_float32_holds_gets_no_second_key():
    values = np.float32([0.1, -0.0, 1e-45, np.nan, np.inf, 3e38])
    batch = {"one": values, "many": np.tile(values, [6, 30])}
    records = tfs.serialize_example({key: np.float64(array) for key, array in batch.items()})
    assert records.numpy().tolist() == reference.examples(batch)


@pytest.mark.parametrize("width", [1, 70])
@pytest.mark.parametrize("in_graph", [False, True])
def test_the_ops_keep_every_bit(width, in_graph):
    """A graph runs with flush-to-zero. One value of each row decides whether it needs the key."""
    batch = {"x": np.ones([len(VALUES), width])}
    batch["x"][:, -1] = VALUES
    schema = schema_of([width])
    wrap = tf.function if in_graph else lambda function: function
    records = wrap(lambda x: schema.serialize(x))(batch)
    assert records.numpy().tolist() == reference.examples(batch)
    assert bits(wrap(lambda x: schema.parse(x))(records)["x"]) == bits(batch["x"])
    stock = tf.io.parse_example(records, schema.feature_spec())
    with np.errstate(invalid="ignore"):
        assert stock["x"].numpy().tobytes() == np.float32(batch["x"]).tobytes()


@pytest.mark.parametrize("source", [dict, pa.table, tf.data.Dataset.from_tensor_slices])
@pytest.mark.parametrize("has_manifest", [True, False])
def test_every_way_of_reading(tmp_path, source, has_manifest):
    (path,) = tfs.write(source({"x": VALUES}), tmp_path / "out", num_shards=1, sync=False).files
    assert reference.stock_records(path) == reference.examples({"x": VALUES})
    if not has_manifest:
        path = shutil.copy(path, tmp_path / "alone.tfrecord")
    reader = tfs.Reader(path)
    assert list(reader[:]) == reader.to_arrow().column_names == ["x"]
    for found in (
        reader[:]["x"],
        [row["x"] for row in reader],
        reader.to_arrow()["x"],
        reader.dataset(99).get_single_element()["x"],
        tfs.read(path, batch_size=99).get_single_element()["x"],
    ):
        assert bits(found) == bits(VALUES)


@pytest.mark.parametrize("shape", [[], [2], [None]])
def test_a_batch_whose_rows_are_all_alike(shape):
    """Such batches skip the merging of exact and rounded values. A graph flushes denormals."""
    schema = schema_of(shape)
    parse = tf.function(lambda records: schema.parse(records)["x"])
    for value in VALUES:
        batch = np.full([3, *[2] * len(shape)], value)
        assert bits(parse(tf.constant(reference.examples({"x": batch})))) == bits(batch)


def test_the_encoding_list_rounds_and_adds_nothing(tmp_path):
    values = np.array([0.1, 123456789])
    files = tfs.write({"x": values}, tmp_path / "out", encodings="list", sync=False).files
    assert reference.stock_records(files) == reference.examples({"x": np.float32(values)})
    assert bits(tfs.Reader(tmp_path / "out")[:]["x"]) == bits(np.float64(np.float32(values)))


def test_a_value_too_large_for_float32_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"'x', row 2: 1e\+300.*\"raw\""):
        tfs.write({"x": np.array([0.1, np.inf, 1e300])}, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_key_of_the_users_is_refused(tmp_path):
    data = {"x": np.array([0.1]), "x/float64": np.array([1])}
    with pytest.raises(ValueError, match="'x/float64' is reserved"):
        tfs.write(data, tmp_path / "out")
    with pytest.raises(ValueError, match="'x/float64' is reserved"):
        tfs.serialize_example(data)
    assert not list(tmp_path.iterdir())


def test_inference_joins_the_keys_of_the_context_and_of_a_list(tmp_path, cli):
    steps = [np.array([0.1, 2]), np.array([]), np.array([3.0])]
    records = [
        reference.sequence_example({"x": np.array([0.5])}, {"x": steps}),
        reference.sequence_example({"n/float64": b"own", "n": 1}, {"x": steps[1:]}),
        reference.sequence_example({"x": np.array([0.3])}, {}),
    ]
    reference.stock_write(tmp_path / "x", records)
    table = tfs.Reader(tmp_path / "x").to_arrow()
    assert table.column_names == ["n", "n/float64", "x", "x/steps"]
    assert table["x"].to_pylist() == [0.5, None, 0.3]
    assert table["x/steps"].to_pylist() == [[[0.1, 2], [], [3]], [[], [3]], None]
    batch = tfs.read(tmp_path / "x", batch_size=3).get_single_element()
    assert batch["x"].values.numpy().tolist() == [0.5, 0, 0.3]
    assert batch["x/steps"].values.to_list() == [[[0.1, 2], [], [3]], [[], [3]], []]
    report = cli("inspect", "x")[1]
    assert report[: report.index("Stored")].count("float64 ") == 3


def test_the_stock_code_points_to_the_exact_key(cli):
    tfs.write({"x": [[[0.1]]], "y": np.float32([1])}, "out", batched=True, sync=False)
    code = cli("inspect", "--code", "out")[1]
    (comment,) = [line for line in code.splitlines() if "#" in line]
    assert comment.startswith("    'x': ") and "/float64'" in comment
    scope = {}
    exec(code, scope)
    assert next(iter(scope["dataset"]))["x"][0, 0, 0] == np.float32(0.1)


def test_any_order_and_spelling(tmp_path):
    x, beside = reference.example({"x": rounded(0.1)}), reference.example({"x/float64": exact(0.1)})
    stale = reference.example({"x/float64": exact(7, 7)})
    records = [x + beside, beside + x, stale + x + beside, beside + b"\x48\x01" + x]
    reference.stock_write(tmp_path / "x", records)
    assert tfs.Reader(tmp_path / "x")[:]["x"].tolist() == [0.1] * 4
    assert schema_of([]).parse(records[:2])["x"].numpy().tolist() == [0.1] * 2


TWO_VALUES = tf.train.Feature(bytes_list={"value": [np.float64(0.1).tobytes(), b""]})
FAULTS = {
    "changed": ({"x": rounded(0.2), "x/float64": exact(0.1)}, {}),
    "flushed": ({"x": rounded(0), "x/float64": exact(1e-40)}, {}),
    "long": ({"x": rounded(0.1), "x/float64": exact(0.1, 0.1)}, {}),
    "empty": ({"x": rounded(0.1), "x/float64": exact()}, {}),
    "cut": ({"x": rounded(0.1), "x/float64": b"1234567"}, {}),
    "two values": ({"x": rounded(0.1), "x/float64": TWO_VALUES}, {}),
    "kind": ({"x": rounded(0.1), "x/float64": 1}, {}),
    "alone": ({"x/float64": exact(0.1)}, {}),
    "fewer steps": ({}, {"x": [rounded(0.1), rounded(1)], "x/float64": [exact(0.1)]}),
    "more steps": ({}, {"x": [rounded(0.1)], "x/float64": [exact(0.1), exact(1)]}),
    "moved": ({}, {"x": [rounded(0.1), rounded()], "x/float64": [exact(), exact(0.1)]}),
    "steps alone": ({}, {"x/float64": [exact(0.1)]}),
}


@pytest.mark.parametrize("fault", heavy_but(FAULTS, "changed", "cut", "moved"))
def test_a_disagreement_names_the_file_and_the_record(tmp_path, fault):
    context, lists = FAULTS[fault]
    value = np.array([0.1])
    sound = ({"x": value}, {}) if context else ({}, {"x": [value]})
    records = [reference.sequence_example(*maps) for maps in (sound, sound, (context, lists))]
    path = tmp_path / "faulty.tfrecord"
    reference.stock_write(path, records)
    reader, message = tfs.Reader(path), f"faulty.tfrecord.*record 2.*'x/float64'.*{ADVICE}"
    for read in (lambda: reader[2], reader.to_arrow, lambda: tfs.read(path)):
        with pytest.raises(ValueError, match=message):
            read()
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        list(reader.dataset(3))
    schemas = [reader.schema, *([schema_of([])] if context and fault != "alone" else [])]
    for parse in (*(s.parse for s in schemas), *(tf.function(s.parse) for s in schemas)):
        parse(tf.constant(records[:2]))
        with pytest.raises(tf.errors.InvalidArgumentError, match="x/float64"):
            parse(tf.constant(records))

    assert list(tfs.Reader(path, schema={"x": "float32"})[:]) == ["x"]
    (batch,) = tfs.read(path, schema={"x": "float32"}, batch_size=3)
    assert getattr(batch["x"], "values", batch["x"]).dtype == tf.float32


def test_an_output_can_be_read_as_float32(tmp_path):
    tfs.write({"x": np.array([0.1])}, tmp_path / "out", sync=False)
    found = tfs.Reader(tmp_path / "out", schema={"x": "float32"})[:]["x"]
    assert found.tobytes() == np.float32(0.1).tobytes()


def test_another_tools_key_of_that_name_can_be_declared(tmp_path):
    reference.stock_write(tmp_path / "x", [reference.example({"x": 1.5, "x/float64": b"own"})])
    reader = tfs.Reader(tmp_path / "x", schema={"x/float64": str})
    assert reader.to_arrow().to_pylist() == [{"x": 1.5, "x/float64": "own"}]


@pytest.mark.parametrize(
    ("dtype", "largest", "overflow"),
    [("float16", 65519, 65520), ("bfloat16", float.fromhex("0x1.fefffep127"), 3.4e38)],
)
def test_a_narrow_dtype_rounds_to_nearest_and_refuses_an_overflow(
    tmp_path, dtype, largest, overflow
):
    values, schema = np.float32([0.3, 0.1, largest, -np.inf, np.nan]), {"x": dtype}
    reference.stock_write(tmp_path / "fits", reference.examples({"x": values}))
    expected = values.astype(tf.as_dtype(dtype).as_numpy_dtype).tobytes()
    assert tfs.Reader(tmp_path / "fits", schema=schema)[:]["x"].tobytes() == expected
    (batch,) = tfs.read(tmp_path / "fits", schema=schema, batch_size=9)
    assert batch["x"].numpy().tobytes() == expected

    reference.stock_write(tmp_path / "large", reference.examples({"x": np.float32([1, -overflow])}))
    with pytest.raises(ValueError, match=r"large.*record 1.*'x' holds -"):
        tfs.Reader(tmp_path / "large", schema=schema)[:]
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"`x` holds a value that {dtype}"):
        list(tfs.read(tmp_path / "large", schema=schema))
