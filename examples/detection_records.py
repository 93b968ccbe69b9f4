"""Writes records for the Object Detection API, which the parser that you have then reads."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import tf_serialize as tfs

annotations: list[dict[str, Any]] = [
    {"file": "a.jpg", "width": 200, "height": 100, "boxes": []},
    {"file": "b.jpg", "width": 200, "height": 100, "boxes": [("cat", 50, 25, 100, 75)]},
    {
        "file": "c.jpg",
        "width": 80,
        "height": 80,
        "boxes": [("dog", 0, 0, 40, 80), ("cat", 20, 0, 80, 10)],
    },
]
class_ids = {"cat": 1, "dog": 2}


def examples() -> Iterator[dict[str, Any]]:
    for image in annotations:
        width, height, boxes = image["width"], image["height"], image["boxes"]
        yield {
            "image/encoded": tf.io.encode_jpeg(tf.zeros([height, width, 3], tf.uint8)).numpy(),
            "image/format": "jpeg",
            "image/filename": image["file"],
            "image/width": width,
            "image/height": height,
            "image/object/bbox/xmin": np.array([box[1] / width for box in boxes], np.float32),
            "image/object/bbox/ymin": np.array([box[2] / height for box in boxes], np.float32),
            "image/object/bbox/xmax": np.array([box[3] / width for box in boxes], np.float32),
            "image/object/bbox/ymax": np.array([box[4] / height for box in boxes], np.float32),
            "image/object/class/text": [box[0] for box in boxes],
            "image/object/class/label": [class_ids[box[0]] for box in boxes],
        }


spec = {
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    "image/width": tf.io.FixedLenFeature([], tf.int64),
    "image/object/bbox/xmin": tf.io.VarLenFeature(tf.float32),
    "image/object/class/text": tf.io.VarLenFeature(tf.string),
    "image/object/class/label": tf.io.VarLenFeature(tf.int64),
}
with tempfile.TemporaryDirectory() as folder:
    # An image with no boxes gets empty lists of the right types, even if it comes first.
    tfs.write(examples(), path := f"{folder}/train.record")
    parsed = [tf.io.parse_single_example(r, spec) for r in tf.data.TFRecordDataset(path)]
found = {key: [row[key].values.numpy().tolist() for row in parsed] for key in list(spec)[2:]}

assert found["image/object/bbox/xmin"] == [[], [0.25], [0, 0.25]]
assert found["image/object/class/text"] == [[], [b"cat"], [b"dog", b"cat"]]
assert found["image/object/class/label"] == [[], [1], [2, 1]]
assert tf.io.decode_jpeg(parsed[2]["image/encoded"]).shape[1] == parsed[2]["image/width"] == 80
print(found)
