"""Variable-length audio with labels, to a TFDS dataset, to sliding windows (extra: tfds)."""

import tempfile

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

import tf_serialize.tfds

RATE, WINDOW, HOP = 8000, 2000, 1000


def clips(count: int) -> dict[str, object]:
    labels = np.arange(count) % 3
    times = [np.arange(RATE // 2 + 1000 * (clip % 4)) / RATE for clip in range(count)]
    tones = [
        np.sin(2 * np.pi * 220 * (1 + label) * t) for label, t in zip(labels, times, strict=True)
    ]
    return {"audio": [np.int16(tone * 30_000) for tone in tones], "label": labels}


def windows(audio: tf.Tensor, label: tf.Tensor) -> tf.data.Dataset:
    frames = tf.data.Dataset.from_tensor_slices(tf.signal.frame(audio, WINDOW, HOP))
    return frames.map(lambda frame: (frame, label))


with tempfile.TemporaryDirectory() as folder:
    splits = {"train": clips(40), "test": clips(8)}
    tf_serialize.tfds.write(splits, folder, name="tones", supervised_keys=("audio", "label"))

    half = tfds.builder_from_directory(folder).as_dataset("train[:50%]", as_supervised=True)
    frames, labels = next(iter(half.flat_map(windows).batch(1000)))
    print(f"windows: {frames.shape}, labels: {labels.shape}")
