"""From a folder of images, sorted by class, to a trained Keras model."""

import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image
from sklearn.datasets import load_digits

import tf_serialize as tfs


def save_digits(folder: Path) -> None:
    """Saves the handwritten digits that come with scikit-learn as `<class>/<number>.png`."""
    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder / str(digit)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(pixels * 15)).save(folder / str(digit) / f"{number}.png")


def decode(features: dict[str, Any], label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    image = tf.io.decode_png(features["image"]["bytes"], channels=1)
    return tf.cast(tf.reshape(image, [64]), tf.float32) / 255, label


with tempfile.TemporaryDirectory() as temporary:
    images, out = Path(temporary, "images"), Path(temporary, "out")
    save_digits(images)
    print(tfs.write(images, out, shuffle=True, splits={"train": 0.9, "validation": 0.1}))

    train = tfs.Reader(out / "train").dataset(label="label", shuffle=True).map(decode).batch(32)
    validation = tfs.Reader(out / "validation").dataset(label="label").map(decode).batch(32)

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(10, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(train, epochs=5, verbose=0)
    print(f"accuracy: {model.evaluate(validation, verbose=0)[1]:.2f}")
