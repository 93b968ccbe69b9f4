"""From a folder of images, sorted by class, to a trained Keras model."""

import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import tf_serialize as tfs


def save_digits(folder: Path) -> None:
    """Saves the handwritten digits that come with scikit-learn as `<class>/<number>.png`."""
    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder / str(digit)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(pixels * 15)).save(folder / str(digit) / f"{number}.png")


def loader(path: Path, shuffle: bool) -> tfs.Loader:
    reader, gray = tfs.Reader(path), tfs.Image((8, 8), mode="L")
    return tfs.Loader(reader, 32, shuffle=shuffle, decode={"image": gray}, transform=as_pair)


def as_pair(row: dict[str, Any], _: np.random.Generator) -> tuple[np.ndarray, int]:
    return row["image"], row["label"]


with tempfile.TemporaryDirectory() as temporary:
    images, out = Path(temporary, "images"), Path(temporary, "out")
    save_digits(images)
    print(tfs.write(images, out, shuffle=True, splits={"train": 0.9, "validation": 0.1}))

    train, validation = loader(out / "train", True), loader(out / "validation", False)

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(10, "softmax")]
    )
    model.compile(
        keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(train.to_keras(), epochs=5, verbose=0)
    print(f"accuracy: {model.evaluate(validation.to_keras(), verbose=0)[1]:.2f}")
