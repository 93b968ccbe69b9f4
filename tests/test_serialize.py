"""The graph functions on dense data: bytes, modes, shapes and errors."""

import collections
import csv
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf
from strategies import DTYPES, random_values

import tf_serialize as tfs


def in_every_mode(function, value):
    return {
        "eager": function(value),
        "function": tf.function(function)(value),
        "data": tf.data.Dataset.from_tensors(value).map(function).get_single_element(),
    }


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_in_every_mode(dtype):
    rng = np.random.default_rng(0)
    shapes = {"scalar": [70], "list": [70, 37], "cube": [70, 2, 3, 4], "empty": [70, 0]}
    arrays = {key: random_values(rng, dtype, shape) for key, shape in shapes.items()}
    tensors = {key: tf.constant(a, dtype, a.shape) for key, a in arrays.items()}
    expected = reference.examples(
        {key: [a[i : i + 1] for i in range(70)] for key, a in arrays.items()}
    )
    for mode, records in in_every_mode(tfs.serialize_example, tensors).items():
        assert records.numpy().tolist() == expected, mode


def test_float64_rounds_as_protobuf_does_in_every_mode():
    rng = np.random.default_rng(1)
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-50, 37, 3000)
    ties = np.arange(1, 9) * 2.0**-150
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 2.0**-126 - 2.0**-151, 3.4028235e38]
    values = np.concatenate([values, ties, edges])
    batch = {"one": values, "two": np.stack([values, -values], 1)}
    results = in_every_mode(lambda x: tfs.serialize_example(x, encodings="list"), batch)
    expected = reference.examples({key: array.tolist() for key, array in batch.items()})
    for mode, records in results.items():
        assert records.numpy().tolist() == expected, mode


def test_every_float16():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    values = values[~np.isnan(values)]
    assert tfs.serialize_single_example({"x": values}).numpy() == reference.example({"x": values})


def test_bytes_match_the_pure_python_backend():
    code = """
import sys, types
# An empty package leads to the messages, without the seconds that importing TensorFlow takes.
sys.modules["tensorflow"] = types.ModuleType("tensorflow")
sys.modules["tensorflow"].__path__ = sys.argv[1:]
from tensorflow.core.example.example_pb2 import Example
message = Example()
for key in ["f10", "b", "f1", "ab", "é", "a", ""]:
    message.features.feature[key].int64_list.value.append(len(key))
print(message.SerializeToString(deterministic=True).hex())
"""
    env = {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    result = reference.run_python(code, Path(tf.__file__).parent, env=env)
    features = {key: len(key) for key in ["", "f1", "a", "é", "f10", "b", "ab"]}
    assert tfs.serialize_example(features).numpy().hex() == result.stdout.strip()


@pytest.mark.heavy
def test_lengths_at_every_varint_boundary():
    for size in [*range(95, 135), *range(16350, 16390), 2**21 - 1, 2**21]:
        features = {"k" * min(size, 200): 1, "s": b"\0" * size, "i": [1] * min(size, 20000)}
        assert tfs.serialize_single_example(features).numpy() == reference.example(features)


@pytest.mark.parametrize("middle", ["a", "b"])
def test_long_keys_that_differ_only_in_the_middle(middle):
    for key in (f"{'k' * 50}{middle}{'k' * 50}", f"{'列' * 4}{middle}{'列' * 4}"):
        assert tfs.serialize_example({key: 1}).numpy() == reference.example({key: 1})


def test_empty_list_keeps_its_kind():
    record = tfs.serialize_single_example({"a": tf.zeros([0], tf.int64)})
    assert record.numpy().hex() == "0a090a070a016112021a00"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array([True, False]), [1, 0]),
        (np.array([1, 300], ">i4"), [1, 300]),
        (np.arange(6)[::2], [0, 2, 4]),
        (np.array(["é", "bc"]), ["é", "bc"]),
        (np.array([b"a\0", "b"], object), [b"a\0", b"b"]),
        (np.array([1, 2], object), [1, 2]),
        ([b"a\0", "b"], [b"a\0", b"b"]),
        (np.array([b"a\0"], "V2"), [b"a\0"]),
        (np.array(["2020-01-01"], "M8[D]"), [18262]),
        ([2**40, -1], [2**40, -1]),
        ([2**64 - 1, 1], [-1, 1]),
        ([1.5, 2], [1.5, 2.0]),
        (True, [1]),
        (np.float32(0.1), np.float32([0.1])),
        ([tf.constant(1), tf.constant(2)], [1, 2]),
        (tf.Variable([3, 4]), [3, 4]),
    ],
)
def test_numpy_and_python_values(value, expected):
    assert tfs.serialize_single_example({"x": value}).numpy() == reference.example({"x": expected})


Point = collections.namedtuple("Point", ["row", "column"])


@pytest.mark.parametrize(
    ("structure", "keys"),
    [
        (({"a": {"b": 1}}, 0), {"x/a/b": 1, "y": 0}),
        ((1, 2, 3), {"x": 1, "y": 2, "sample_weight": 3}),
        ((1, 2, 3, 4), {"0": 1, "1": 2, "2": 3, "3": 4}),
        ({"p": (1, 2)}, {"p/0": 1, "p/1": 2}),
        (Point(1, 2), {"row": 1, "column": 2}),
        ({"a": 1, "b": None}, {"a": 1}),
        (7, {"x": 7}),
    ],
)
def test_structures_become_keys(structure, keys):
    assert tfs.serialize_example(structure).numpy() == reference.example(keys)
    mapped = tf.data.Dataset.from_tensors(structure).map(tfs.serialize_example)
    assert mapped.get_single_element().numpy() == reference.example(keys)


def test_static_shapes():
    rows = tf.data.Dataset.from_tensor_slices({"a": [1, 2, 3], "b": [[1], [2], [3]]})
    assert rows.map(tfs.serialize_example).element_spec.shape == []
    assert rows.batch(2).map(tfs.serialize_example).element_spec.shape.as_list() == [None]
    assert rows.batch(2, True).map(tfs.serialize_example).element_spec.shape == [2]
    assert rows.batch(2).map(tfs.serialize_single_example).element_spec.shape == []


def test_unknown_rank_is_decided_at_run_time():
    serialize = tf.function(tfs.serialize_example, input_signature=[tf.TensorSpec(None, tf.int32)])
    scalar = reference.example({"x": 5, "x/shape": np.zeros(0, int)})
    assert serialize(tf.constant(5)).numpy() == scalar
    assert serialize(tf.constant([5])).numpy().tolist() == [scalar]


def test_dense_features_take_one_node():
    spec = {"a": tf.TensorSpec([None, 2, 3], tf.uint8), "b": tf.TensorSpec([None], tf.float16)}
    graph = tf.function(tfs.serialize_example).get_concrete_function(spec).graph
    types = [op.type for op in graph.get_operations() if op.type not in ("Placeholder", "Identity")]
    assert types == ["TfsSerializeExample"]


def test_batch_of_no_rows():
    records = tfs.serialize_example({"a": tf.zeros([0, 3]), "b": tf.zeros([0], tf.string)})
    assert records.shape == [0]


@pytest.mark.parametrize("batch_size", [None, 4])
def test_stock_writer_takes_the_records(tmp_path, batch_size):
    batch = {"id": np.arange(10), "v": np.arange(20, dtype=np.float32).reshape(10, 2)}
    rows = tf.data.Dataset.from_tensor_slices(batch)
    if batch_size:
        records = rows.batch(batch_size).map(tfs.serialize_example).unbatch()
    else:
        records = rows.map(tfs.serialize_example)
    tf.data.experimental.TFRecordWriter(str(tmp_path / "x")).write(records)
    assert reference.stock_records(tmp_path / "x") == reference.examples(batch)


def test_taxi_columns_through_the_stock_writer_and_parser(tmp_path, public_data):
    with open(public_data / "csv/chicago_taxi.csv", newline="") as file:
        header, *rows = csv.reader(file)
    columns = {}
    for name, cells in zip(header, zip(*rows, strict=True), strict=True):
        if name in ("payment_type", "company"):
            columns[name] = np.array([cell.encode() for cell in cells], object)
        elif all(cell.isdigit() for cell in cells):
            columns[name] = np.array(cells, np.int64)
        else:
            columns[name] = np.array([cell or "nan" for cell in cells], np.float32)
    dataset = tf.data.Dataset.from_tensor_slices(columns).batch(512).map(tfs.serialize_example)
    tf.data.experimental.TFRecordWriter(str(tmp_path / "taxi")).write(dataset.unbatch())
    spec = {name: tf.io.FixedLenFeature([], tf.constant(v).dtype) for name, v in columns.items()}
    parsed = tf.io.parse_example(reference.stock_records(tmp_path / "taxi"), spec)
    assert (len(rows), len(columns)) == (5000, 18)
    for name, values in columns.items():
        np.testing.assert_array_equal(parsed[name].numpy(), values)


def test_raw_float64_is_one_bytes_value():
    values = np.array([0.620390625, 16777217.0, 1e300])
    record = tfs.serialize_single_example({"a": values}, encodings="raw")
    assert record.numpy() == reference.example({"a": values.tobytes()})


def test_raw_int16_takes_two_bytes_a_value():
    record = tfs.serialize_single_example({"x": np.full(1000, -1, np.int16)}, encodings="raw")
    assert record.numpy() == reference.example({"x": b"\xff" * 2000})


def test_float64_overflow_names_feature_and_row():
    values = np.zeros((5000, 2))
    values[4321, 1] = 1e300
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'x', row 4321: 1e\+300"):
        tfs.serialize_example({"x": values}, encodings="list")
    tfs.serialize_example({"x": tfs.Masked(values, values[:, 1] == 0)}, encodings="list")


def test_first_dimensions_that_disagree():
    row = {"a": [1, 2], "b": [1, 2, 3]}
    assert tfs.serialize_example(row).numpy() == reference.example(row)
    spec = {key: tf.TensorSpec([None], tf.int64) for key in row}
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"'a' has 2 rows.*'b' has 3.*serialize_single_example"
    ):
        tf.function(tfs.serialize_example, input_signature=[spec])(row)


def test_record_past_two_gib():
    # Few bytes in memory, ten for each value in the record.
    values = tf.RaggedTensor.from_row_lengths(tf.fill([215_000_000], np.int8(-1)), [0, 215_000_000])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'big', row 1: .*2 GiB"):
        tfs.serialize_example({"a": [1, 2], "big": values})


def nested(depth):
    return 1 if depth == 0 else {"a": nested(depth - 1)}


@pytest.mark.parametrize(
    ("features", "encodings", "error", "message"),
    [
        ({"q": tf.zeros([1], tf.qint8)}, None, TypeError, "'q'.*qint8"),
        ({"o": object()}, None, TypeError, "'o'.*object"),
        ({"m": [1, "a"]}, None, ValueError, "'m', row 1: it is string"),
        ({"n": [[1, None]]}, None, ValueError, "'n', row 0: only part of the row is missing"),
        ({"i": [2**63, -1]}, None, ValueError, "'i', row 1: it holds -1"),
        ({"l": np.zeros(1, np.longdouble)}, None, TypeError, "'l'.*float128"),
        ({1: 1}, None, TypeError, "key 1 must be a str"),
        ({"a": {"\ud800": 1}}, None, ValueError, "in 'a' is not UTF-8"),
        ({"a/b": 1, "a": {"b": 2}}, None, ValueError, "two features have the key 'a/b'"),
        ({"a": [[[1], []]], "a/ragged_flat_values": [1]}, None, ValueError, "two features"),
        ({}, None, ValueError, "0 features"),
        (dict.fromkeys(map(str, range(65537)), 1), None, ValueError, "65,536"),
        (nested(33), None, ValueError, "more than 32"),
        ({"a": 1}, {"b": "raw"}, ValueError, "names 'b'"),
        ({"a": 1}, "packed", ValueError, "'packed'"),
        ({"s": "x"}, {"s": "raw"}, ValueError, "'s' is string"),
        ({"c": 1j}, {"c": "list"}, ValueError, "'c' is complex128"),
    ],
)
def test_bad_input_is_named(features, encodings, error, message):
    with pytest.raises(error, match=message):
        tfs.serialize_example(features, encodings=encodings)


def test_nesting_up_to_the_limit():
    assert tfs.serialize_example(nested(32)).numpy() == reference.example({"/".join("a" * 32): 1})
