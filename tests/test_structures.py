"""Ragged, sparse, masked and sequence features, and what the raw op refuses."""

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._tf.library import ops

NO_INTEGERS = np.zeros(0, np.int64)


def test_value_empty_list_and_missing():
    expected = [reference.example(row) for row in ({"x": [1]}, {"x": NO_INTEGERS}, {})]
    assert tfs.serialize_example({"x": [[1], [], None]}).numpy().tolist() == expected


def test_one_deep_row():
    record = tfs.serialize_single_example({"x": [[1, 2], [], [3]]})
    assert record.numpy() == reference.example(
        {"x/ragged_flat_values": [1, 2, 3], "x/ragged_row_lengths_0": [2, 0, 1]}
    )


def test_sparse_list_undoes_var_len_feature():
    records = [reference.example({"x": row}) for row in ([1, 2], NO_INTEGERS, [3])]
    parsed = tf.io.parse_example(records, {"x": tf.io.VarLenFeature(tf.int64)})
    assert tfs.serialize_example(parsed, encodings="list").numpy().tolist() == records


def test_a_vector_named_as_a_sequence_has_a_step_for_each_value():
    record = tfs.serialize_single_sequence_example(None, {"x": [1, 1, 1]})
    assert record.numpy() == reference.sequence_example({}, {"x": [1, 1, 1]})


def test_signals_of_different_lengths_with_metadata():
    signals = [np.ones((steps, 2), np.float32) * steps for steps in (3, 0, 1)]
    expected = [reference.sequence_example({"id": i}, {"xy": s}) for i, s in enumerate(signals)]
    batch = tf.RaggedTensor.from_row_lengths(np.concatenate(signals), [3, 0, 1])
    rows = tf.data.Dataset.from_tensor_slices(({"id": [0, 1, 2]}, {"xy": batch}))
    assert list(rows.map(tfs.serialize_single_sequence_example).as_numpy_iterator()) == expected
    batches = rows.batch(2).map(tfs.serialize_sequence_example)
    assert list(batches.unbatch().as_numpy_iterator()) == expected


@pytest.mark.parametrize(
    "values",
    [
        tf.constant([[1, 2], [3, 4], [5, 6]]),
        tf.ragged.constant([[1], [2, 3], []]),
        tf.ragged.constant([[[1], []], [[2, 3]], []]),
        tf.sparse.from_dense([[0, 1], [2, 0], [0, 0]]),
    ],
)
def test_masked_survives_map_batch_and_unbatch(values):
    masked = tfs.Masked(values, [True, False, True])
    expected = tfs.serialize_example(masked).numpy().tolist()
    assert expected[1] == reference.example({})
    rows = tf.data.Dataset.from_tensor_slices(masked).batch(2).map(lambda x: x).unbatch()
    assert list(rows.map(tfs.serialize_example).as_numpy_iterator()) == expected
    assert next(iter(rows.batch(3).map(tfs.serialize_example))).numpy().tolist() == expected


def test_numpy_mask_is_kept():
    records = tfs.serialize_example({"x": np.ma.array([0, 5], mask=[False, True])})
    assert records.numpy().tolist() == [reference.example({"x": 0}), reference.example({})]
    with pytest.raises(ValueError, match="'x', row 1: only part"):
        tfs.serialize_example({"x": np.ma.array([[0, 0], [1, 2]], mask=[[0, 0], [0, 1]])})


def unchecked_ragged(*splits):
    return tf.RaggedTensor.from_nested_row_splits([1, 2, 3], splits, validate=False)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (unchecked_ragged([-1, 1, 3]), "'f', row 0: the row offsets"),
        (unchecked_ragged([0, 2, 1]), "'f', row 1: the row offsets"),
        (unchecked_ragged([0, 1, 4]), "'f', row 1: the row offsets"),
        (unchecked_ragged([0, 2**63 - 1, 3]), "'f', row 0: the row offsets"),
        (unchecked_ragged([0, 1, 9], [0, 1, 3]), "'f/ragged_row_lengths_0', row 1"),
        (unchecked_ragged([0, 2], [0, 5, 3]), "'f/ragged_flat_values', row 0"),
        (tf.SparseTensor([[1, 10]], [1], [2, 10]), r"'f', row 1: .*\[1, 10\] is outside"),
        (tf.SparseTensor([[2, 0]], [1], [2, 10]), "'f', row 2: .*outside"),
        (tf.SparseTensor([[0, -1]], [1], [2, 10]), "'f', row 0: .*outside"),
        (tf.SparseTensor([[0, 0]], [1], [2**62, 1]), "'f': the sparse shape"),
        (tfs.Masked([1, 2], [True]), "'f': its mask must be a vector of 2"),
        (tfs.Masked([1, 2], [[True, True]]), "'f': its mask must be a vector of 2"),
    ],
)
def test_broken_structures_are_named(value, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        tfs.serialize_example({"f": value})


def test_endless_empty_steps_are_refused_at_once():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'s', row 0: .*2 GiB"):
        tfs.serialize_sequence_example(None, {"s": tf.zeros([1, 2**50, 0])})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keys": [b"\xff"]}, "must be UTF-8"),
        ({"keys": ["f", "g"]}, "equally long"),
        ({"values": [[1], [2]], "keys": ["f", "f"], "layouts": [0, 0]}, "two features"),
        ({"layouts": [128]}, "'f': layout 128"),
        ({"layouts": [1]}, "'f': its layout calls for"),
        ({"layouts": [2]}, "'f': its layout calls for"),
        ({"offsets": [[0, 1]]}, "more offsets"),
        ({"layouts": [1], "offsets": [NO_INTEGERS]}, "'f': offsets must be"),
        ({"layouts": [1], "offsets": [[0, 1, 2]], "rows": "single"}, "'f' has 2 rows"),
        ({"layouts": [8]}, "'f' is a feature list"),
        ({"layouts": [8], "sequence_example": True}, "'f' has rank 1"),
        ({"layouts": [17], "offsets": [[0, 1], [0, 1]]}, "'f': step offsets"),
        (
            {"layouts": [25], "offsets": [[0, 1], [0, 3]], "sequence_example": True},
            "'f', row 0: the step offsets",
        ),
        ({"values": [1]}, "'f' has rank 0"),
        ({"values": [["a"]], "layouts": [4]}, "'f': its dtype has no raw"),
        ({"values": [tf.zeros([1], tf.qint8)]}, "'f': its dtype"),
        ({"values": [tf.zeros([2**50, 0])]}, "'f' has too many rows"),
    ],
)
def test_raw_op_trusts_nothing(arguments, message):
    usual = {"values": [[1, 2]], "offsets": [], "present": [], "keys": ["f"], "layouts": [0]}
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.tfs_serialize_example(**usual | arguments)
