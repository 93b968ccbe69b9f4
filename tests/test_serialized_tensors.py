"""`schema={"x": "tensor"}`. What `tf.io.parse_tensor` gives is what is expected."""

import pickle

import numpy as np
import pytest
import reference
import tensorflow as tf
from sweeps import heavy, heavy_but
from tfds_folders import every_form, plain

import tf_serialize as tfs
from tf_serialize._schema.dtypes import DType

TENSOR = {"x": "tensor"}
SHAPES = [(2, 3), (1, 1), (0, 2), (3, 0), (4, 2)]


def array(shape, dtype):
    rng = np.random.default_rng(shape)
    if dtype == tf.string:
        return np.array([b"\0a" * n for n in range(np.prod(shape, dtype=int))], object).reshape(
            shape
        )
    if dtype.is_integer:
        return rng.integers(dtype.min, dtype.max, shape, dtype.as_numpy_dtype)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.is_complex else 0)
    return np.asarray(values > 0 if dtype.is_bool else values).astype(dtype.as_numpy_dtype)


def serialized(values):
    return tf.io.serialize_tensor(values).numpy()


def listed(values, dtype, shape=None):
    """A TensorProto with its values in the repeated field of their type."""
    proto = tf.make_tensor_proto(array((0,), dtype), dtype)
    for value in values.ravel():
        one = tf.make_tensor_proto(np.asarray(value, values.dtype), dtype)
        one.ClearField("tensor_shape")
        proto.MergeFrom(one)
    proto.tensor_shape.CopyFrom(tf.TensorShape(values.shape if shape is None else shape).as_proto())
    return proto.SerializeToString()


def write(path, lists):
    records = []
    for values in lists:
        example = tf.train.Example()
        example.features.feature["n"].int64_list.value.append(len(records))
        if values is not None:
            example.features.feature["x"].bytes_list.value.extend(values)
        records.append(example.SerializeToString())
    reference.stock_write(path, records)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.tfrecord"


@pytest.mark.parametrize("name", heavy_but(DType.__members__, "int64", "float32", "string"))
def test_every_dtype_as_content_and_as_a_list(path, name):
    dtype = tf.as_dtype(name)
    messages = [serialized(array(shape, dtype)) for shape in SHAPES]
    messages += [listed(array(shape, dtype), dtype) for shape in SHAPES]
    # The last value fills the rest, and values that are too many are dropped.
    messages += [listed(array((count,), dtype), dtype, (2, 2)) for count in (0, 1, 3, 5)]
    expected = [tf.io.parse_tensor(message, dtype).numpy() for message in messages]
    reader = tfs.Reader(write(path, [[m] for m in messages]), schema=TENSOR)
    for rows in (reader, reader.dataset().as_numpy_iterator(), tfs.read(path, schema=TENSOR)):
        for row, values in zip(rows, expected, strict=True):
            np.testing.assert_array_equal(np.asarray(row["x"]), values, strict=True)
    assert reader[:]["x"].to_list() == plain(expected)


@pytest.mark.parametrize(
    "shapes",
    [
        heavy([[()], [()]]),
        [[(2,)], None, [(0,)], [(3,)]],
        [None, [(1, 2, 3)], [(2, 1, 1)]],
        heavy([[(), ()], [(), ()]]),
        [[(2,), (1,)], [], None, [(3,)]],
        heavy([[(2, 1), (1, 3)], [(1, 1), (2, 2)]]),
    ],
    ids=str,
)
def test_ranks_gaps_and_lists_in_every_form(path, tmp_path, shapes):
    arrays = [row and [array(shape, tf.int16) for shape in row] for row in shapes]
    write(path, [row and list(map(serialized, row)) for row in arrays])
    is_single = all(row is None or len(row) == 1 for row in shapes)
    values = [row[0] if row and is_single else row for row in arrays]
    expected = [{"n": n, "x": plain(row)} for n, row in enumerate(values)]
    for form, rows in every_form(path, schema=TENSOR):
        assert rows == expected, form
    reader = pickle.loads(pickle.dumps(tfs.Reader(path, schema=TENSOR)))
    assert reader.to_arrow().to_pylist() == expected
    tfs.write(reader, tmp_path / "out")
    assert plain(list(tfs.Reader(tmp_path / "out"))) == expected


def test_the_steps_of_a_sequence_example(path):
    rows = [[array((2, n), tf.float32) for n in range(1, count)] for count in (3, 1, 4)]
    records = []
    for steps in rows:
        example = tf.train.SequenceExample()
        own = example.feature_lists.feature_list["x"]
        own.SetInParent()
        for step in steps:
            own.feature.add().bytes_list.value.append(serialized(step))
        records.append(example.SerializeToString())
    reference.stock_write(path, records)
    reader = tfs.Reader(path, schema=TENSOR)
    assert reader[:]["x"].to_list() == plain(rows)
    for batches in (reader.dataset(3), tfs.read(path, batch_size=3, schema=TENSOR)):
        assert next(iter(batches))["x"].to_list() == plain(rows)


def test_a_given_shape_makes_dense_batches(tmp_path):
    values = array((5, 2, 3), tf.float64)
    tfs.write(
        {"x": np.array(list(map(serialized, values)), object)}, tmp_path / "out", num_shards=2
    )
    schema = {"x": ("tensor", (2, 3))}
    reader = tfs.Reader(tmp_path / "out", schema=schema)
    for batches in (reader.dataset(5), tfs.read(tmp_path / "out", batch_size=5, schema=schema)):
        np.testing.assert_array_equal(next(iter(batches))["x"].numpy(), values, strict=True)
    np.testing.assert_array_equal(reader[:]["x"], values, strict=True)
    with pytest.raises(ValueError, match=r"record 0.*shape \[2, 3\].*calls for \[3, 2\]"):
        tfs.Reader(tmp_path / "out", schema={"x": ("tensor", (3, 2))})[0]


GOOD = serialized(np.ones((2, 2), np.float32))
ONE = np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (b"", "no TensorProto"),
        (GOOD[:-1], "is damaged"),
        (GOOD[:-18] + b"\x22\x04abcd", "has 4 bytes for 4 values"),
        (serialized(np.ones((2, 2), np.int32)), "of int32, but the schema calls for float32"),
        (serialized(ONE), r"shape \[1\], but the schema calls for \[None, None\]"),
        (listed(ONE, tf.float32, (2**30, 2**30)), "impossible shape"),
        (listed(ONE, tf.float32, (2**30, 0)), "impossible shape"),
        (listed(ONE, tf.float32, (2**15, 2**15)), "too few stored values"),
    ],
    ids=range(8),
)
def test_damage_names_the_file_and_the_record(path, bad, problem):
    reader = tfs.Reader(write(path, [[GOOD], [bad]]), schema=TENSOR)
    with pytest.raises(ValueError, match=f"{path.name}: record 1.*'x'.*{problem}"):
        reader[:]
    with pytest.raises(tf.errors.OpError, match=f"{path.name}: record 1.*{problem}"):
        list(reader.dataset(2))


@pytest.mark.parametrize("shape", [(2**15, 2**15), (2**30, 2**30), (2**30, 0)], ids=str)
@pytest.mark.parametrize("spec", ["tensor", ("tensor", (2, 2))], ids=str)
def test_read_refuses_an_absurd_shape_before_it_parses(path, shape, spec):
    write(path, [[GOOD], [listed(ONE, tf.float32, shape)]])
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"`x` holds (a tensor larger|tensors)"
    ):
        list(tfs.read(path, schema={"x": spec}, batch_size=2))


def test_many_tensors_of_many_empty_lists(path):
    write(path, [[serialized(np.zeros((2**20, 0)))]] * 1000)
    with pytest.raises(ValueError, match=r"record 8.*at most 64 MiB"):
        tfs.Reader(path, schema=TENSOR)[:]


def test_keys_that_hold_no_tensors(path, tmp_path):
    write(path, [None, [b"\xff"]])
    with pytest.raises(ValueError, match=f"{path.name}: record 1: .*no TensorProto"):
        tfs.Reader(path, schema=TENSOR)
    with pytest.raises(ValueError, match="calls 'n' a tensor, but it is int64"):
        tfs.Reader(path, schema={"n": "tensor"})
    with pytest.raises(ValueError, match="names 'y', which is not a feature"):
        tfs.Reader(path, schema={"y": "tensor"})
    with pytest.raises(ValueError, match="only for reading"):
        tfs.write(path, tmp_path / "out", schema=TENSOR)
