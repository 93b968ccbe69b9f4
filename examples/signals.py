"""Variable-length float64 signals as SequenceExamples, read as shuffled windows for Keras."""

import tempfile
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_serialize as tfs

WINDOW = 128


def recordings() -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    for number in range(60):
        fast = number % 2
        phase = np.arange(rng.integers(300, 900)) * (0.6 if fast else 0.1)
        signal = np.stack([np.sin(phase), np.cos(phase)], 1) + rng.normal(0, 0.1, (len(phase), 2))
        yield {"signal": signal, "fast": fast, "sensor": f"sensor-{number}"}


spec = {
    "signal": tf.TensorSpec([None, 2], tf.float64),
    "fast": tf.TensorSpec([], tf.int32),
    "sensor": tf.TensorSpec([], tf.string),
}
with tempfile.TemporaryDirectory() as folder:
    source = tf.data.Dataset.from_generator(recordings, output_signature=spec)
    manifest = tfs.write(source, folder, sequences=["signal"])
    print(manifest.schema)

    windows = tfs.Reader(folder, columns=["signal", "fast"]).windows("signal", WINDOW, WINDOW // 2)
    labelled = windows.dataset(32, label="fast", shuffle=True)
    batches = labelled.map(lambda features, label: (features["signal"], label))
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.layers.Conv1D(8, 5, activation="relu"),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(1, "sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy", metrics=["accuracy"])
    history = model.fit(batches.repeat(), epochs=4, steps_per_epoch=15, verbose=0)
    print(f"accuracy: {history.history['accuracy'][-1]:.2f}")
