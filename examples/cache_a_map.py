"""Caches an expensive map as records that any TensorFlow reads, in place of Dataset.save."""

import tempfile
import time

import tensorflow as tf

import tf_serialize as tfs


def spectrogram(number: tf.Tensor) -> dict[str, tf.Tensor]:
    noise = tf.random.stateless_normal([16_000 + 100 * number], [number, 0])
    spectrum = tf.abs(tf.signal.stft(noise, frame_length=1024, frame_step=64))
    return {"id": number, "features": tf.math.log1p(spectrum[::8, :64])}


def cached(dataset: tf.data.Dataset, path: str) -> tf.data.Dataset:
    # An output is whole or absent, so a run that was killed leaves no half cache to trust.
    try:
        return tfs.read(path)
    except FileNotFoundError:
        tfs.write(dataset, path)
        return tfs.read(path)


with tempfile.TemporaryDirectory() as folder:
    expensive = tf.data.Dataset.range(100).map(spectrogram)
    for run in ("first run", "second run"):
        start = time.perf_counter()
        total = sum(float(tf.reduce_sum(row["features"])) for row in cached(expensive, folder))
        print(f"{run}: sum {total:.0f} in {time.perf_counter() - start:.2f} s")
