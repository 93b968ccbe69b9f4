"""A chess network's positions as raw bytes with gzip, fed by a Reader and by a Python generator."""

import gzip
import struct
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

import tf_serialize as tfs

POSITIONS, BATCH = 12_800, 256
SHAPES = {"x": (112, 64), "y": (1858,), "z": (1,)}
DTYPES = {"x": np.uint8, "y": np.float32, "z": np.float32}


def self_play() -> Iterator[dict[str, np.ndarray]]:
    """Stands in for real games: few pieces on each plane, and some thirty legal moves."""
    rng = np.random.default_rng(0)
    for _ in range(POSITIONS // BATCH):
        planes = rng.random((BATCH, 112, 64), np.float32) < 0.03
        policy = rng.random((BATCH, 1858), np.float32) * (rng.random((BATCH, 1858)) < 0.016)
        result = rng.integers(-1, 2, (BATCH, 1))
        yield {"x": planes.astype(np.uint8), "y": policy, "z": result.astype(np.float32)}


def decode_in_python(paths: list[str]) -> Iterator[dict[str, np.ndarray]]:
    for path in paths:
        with gzip.open(path) as file:
            while header := file.read(12):
                record = file.read(struct.unpack("<QI", header)[0] + 4)[:-4]
                features = tf.train.Example.FromString(record).features.feature
                yield {
                    key: np.frombuffer(features[key].bytes_list.value[0], DTYPES[key]).reshape(
                        shape
                    )
                    for key, shape in SHAPES.items()
                }


def feed(batches: tf.data.Dataset) -> tuple[float, float]:
    """Returns positions a second, and a sum to compare."""
    start = time.perf_counter()
    total = sum(float(batch["z"].numpy().sum()) for batch in batches)
    return POSITIONS / (time.perf_counter() - start), total


with tempfile.TemporaryDirectory() as folder:
    manifest = tfs.write(
        self_play(), folder, batched=True, encodings="raw", compression="gzip", num_shards=4
    )
    spec = {key: tf.TensorSpec(shape, DTYPES[key]) for key, shape in SHAPES.items()}
    generator = tf.data.Dataset.from_generator(
        lambda: decode_in_python(manifest.files), output_signature=spec
    )
    ours, our_sum = feed(tfs.Reader(folder).dataset(BATCH))
    python, python_sum = feed(generator.batch(BATCH).prefetch(2))
    assert our_sum == python_sum
    print(f"Reader: {ours:,.0f} positions/s; Python generator: {python:,.0f}", end="; ")
    print(f"{ours / python:.1f} times")
