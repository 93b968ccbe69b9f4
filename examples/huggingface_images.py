"""A Hugging Face image dataset, to shards, to Keras."""

import tempfile
from typing import Any

import datasets
import keras
import numpy as np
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


def loader(path: str, shuffle: bool) -> tfs.Loader:
    reader, gray = tfs.Reader(path), tfs.Image((8, 8), mode="L")
    return tfs.Loader(reader, 32, shuffle=shuffle, decode={"image": gray}, transform=as_pair)


def as_pair(row: dict[str, Any], _: np.random.Generator) -> tuple[np.ndarray, int]:
    return row["image"], row["label"]


with tempfile.TemporaryDirectory() as folder:
    # A folder for each split. The images stay PNG.
    print(tfs.write(dataset, folder, num_shards=2))
    train, test = loader(f"{folder}/train", True), loader(f"{folder}/test", False)

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(10, "softmax")]
    )
    model.compile(
        keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(train.to_keras(), epochs=3, verbose=0)
    print(f"accuracy: {model.evaluate(test.to_keras(), verbose=0)[1]:.2f}")
