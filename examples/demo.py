"""Takes scikit-learn's handwritten digits to TFRecord and back, and compares the rates."""

import tempfile
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import tf_serialize as tfs
from tf_serialize._native.library import vector_path

REPEATS = 200

digits = load_digits()
data = {"image": digits.images.astype(np.uint8), "label": digits.target}
count = len(digits.target)
batches = tf.data.Dataset.from_tensor_slices(data).batch(count).cache()


def with_our_writer(path: str, repeats: int) -> None:
    batches.repeat(repeats).map(tfs.serialize_example).apply(tfs.write_to(path))


def with_the_stock_writer(path: str, repeats: int) -> None:
    records = batches.repeat(repeats).map(tfs.serialize_example).unbatch()
    tf.data.experimental.TFRecordWriter(path).write(records)


def as_in_the_tutorial(path: str, repeats: int) -> None:
    with tf.io.TFRecordWriter(path) as writer:
        for row in list(range(count)) * repeats:
            features = {
                key: tf.train.Feature(int64_list=tf.train.Int64List(value=values[row].ravel()))
                for key, values in data.items()
            }
            example = tf.train.Example(features=tf.train.Features(feature=features))
            writer.write(example.SerializeToString())


def run(write: Callable[[str, int], None], path: str, repeats: int) -> None:
    start = time.perf_counter()
    write(path, repeats)
    rate = count * repeats / (time.perf_counter() - start)

    spec = {
        "image": tf.io.FixedLenFeature([8, 8], tf.int64),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    parsed = [tf.io.parse_example(b, spec) for b in tf.data.TFRecordDataset(path).batch(count)]
    assert len(parsed) == repeats
    for batch in parsed:
        for key, values in data.items():
            np.testing.assert_array_equal(batch[key], values)
    print(f"{write.__name__.replace('_', ' '):>22}: {rate:>10,.0f} records/s, every value checked")


with tempfile.TemporaryDirectory() as folder:
    print(f"{count:,} digits, repeated; vector path: {vector_path()}")
    run(with_our_writer, f"{folder}/digits.tfrecord", REPEATS)
    run(with_the_stock_writer, f"{folder}/stock.tfrecord", REPEATS)
    run(as_in_the_tutorial, f"{folder}/tutorial.tfrecord", 5)

    images = tfs.Reader(f"{folder}/digits.tfrecord")[:count]["image"]
    np.testing.assert_array_equal(images, data["image"], strict=True)
    print(f"tfs.Reader gives {images.dtype.name} {images.shape}, with no spec")
