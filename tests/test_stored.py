"""What earlier releases stored still opens. The files in stored/ are never rewritten."""

from pathlib import Path

import reference
import tensorflow as tf

import tf_serialize as tfs

V1 = Path(__file__).with_name("stored") / "v1"


def test_output_of_format_1():
    features, label = next(iter(tfs.read(V1 / "output", batch_size=3)))
    assert label.dtype == tf.uint8 and label.numpy().tolist() == [1, 2, 3]
    assert features["raw"].numpy().tolist() == [[0.1], [0.2], [0.3]]
    assert features["deep"].to_list() == [[[1], []], [], [[2, 3]]]
    assert features["name"].present.numpy().tolist() == [True, False, True]
    assert features["steps"].to_list() == [[1, 2], [], [3]]


def test_saved_model_of_format_1():
    model = tf.saved_model.load(str(V1 / "model"))
    expected = {"dense": [0, 7], "sparse/sparse_values": 7, "sparse/sparse_indices_0": 1}
    assert model.serialize(tf.constant([[0, 7]])).numpy().tolist() == [reference.example(expected)]
