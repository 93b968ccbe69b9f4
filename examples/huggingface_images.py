"""A Hugging Face image dataset, to shards, to Keras."""

import tempfile
from typing import Any

import datasets
import keras
import numpy as np
import tensorflow as tf
from PIL import Image
from sklearn.datasets import load_digits

import tf_serialize as tfs

digits = load_digits()
dataset = datasets.Dataset.from_dict(
    {
        "image": [Image.fromarray(np.uint8(image * 15)) for image in digits.images],
        "label": digits.target,
    },
    datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(num_classes=10)),
).train_test_split(0.2, seed=0)


def decode(features: dict[str, Any], label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    image = tf.io.decode_png(features["image"]["bytes"], channels=1)
    return tf.cast(tf.reshape(image, [64]), tf.float32) / 255, label


with tempfile.TemporaryDirectory() as folder:
    # A folder for each split. The images stay PNG.
    print(tfs.write(dataset, folder, columns=["image/bytes", "label"], num_shards=2))
    train = tfs.Reader(f"{folder}/train").dataset(label="label", shuffle=True).map(decode).batch(32)
    test = tfs.Reader(f"{folder}/test").dataset(label="label").map(decode).batch(32)

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(10, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(train, epochs=3, verbose=0)
    print(f"accuracy: {model.evaluate(test, verbose=0)[1]:.2f}")
