"""Expected values, from protobuf and stock TensorFlow alone."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf


def feature(values, raw=False):
    values = np.asarray(values, object if _is_text(values) else None)
    if raw or values.dtype.kind == "c":
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[values.tobytes()]))
    values = values.ravel()
    if values.dtype == object:
        strings = [v.encode() if isinstance(v, str) else v for v in values]
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=strings))
    if values.dtype.kind in "biu":
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values.astype(np.int64)))
    floats = values.astype(np.float64).tolist()
    return tf.train.Feature(float_list=tf.train.FloatList(value=floats))


def _is_text(values):
    return not isinstance(values, np.ndarray) and any(
        isinstance(v, str | bytes) for v in tf.nest.flatten(values)
    )


def rounding_changes(values):
    """Whether they are float64, and come back from float32 with other bits."""
    if not isinstance(values, np.ndarray | np.generic) or values.dtype != np.float64:
        return False
    with np.errstate(invalid="ignore"):
        return values.astype(np.float32).astype(np.float64).tobytes() != values.tobytes()


def _as_feature(value):
    return value if isinstance(value, tf.train.Feature) else feature(value)


def _field(tag, payload):
    # Protobuf writes the length too: a bytes value is framed as any message is.
    return bytes([tag]) + tf.train.BytesList(value=[payload]).SerializeToString()[1:]


def _sorted_map(message, name, entries):
    # Protobuf's backends disagree on the order of map keys, so each entry is written alone.
    keys = sorted(entries, key=str.encode)
    return b"".join(message(**{name: {key: entries[key]}}).SerializeToString() for key in keys)


def example(features):
    """NumPy's float64 gets its exact key where it needs one. A ready Feature is taken as it is."""
    entries = {key: _as_feature(value) for key, value in features.items()}
    for key, value in features.items():
        if rounding_changes(value):
            entries[f"{key}/float64"] = feature(value, raw=True)
    return _field(0x0A, _sorted_map(tf.train.Features, "feature", entries))


def sequence_example(context, sequences):
    exact = {
        f"{key}/float64": [feature(step, raw=True) for step in steps]
        for key, steps in sequences.items()
        if any(map(rounding_changes, steps))
    }
    lists = {
        key: tf.train.FeatureList(feature=[_as_feature(step) for step in steps])
        for key, steps in (sequences | exact).items()
    }
    return example(context) + _field(
        0x12, _sorted_map(tf.train.FeatureLists, "feature_list", lists)
    )


def examples(batch):
    rows = len(next(iter(batch.values())))
    return [example({key: value[row] for key, value in batch.items()}) for row in range(rows)]


def stock_records(files, compression=""):
    """By the reader that is inside TFRecordDataset, without the cost of starting a pipeline."""
    files = files if isinstance(files, list | tuple) else [files]
    read = tf.compat.v1.io.tf_record_iterator
    return [record for file in files for record in read(str(file), compression)]


def stock_write(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)


def run_python(code, *arguments, check=True, env=None, python=sys.executable, **options):
    result = subprocess.run(
        [python, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=280,
        **options,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def stored_values(files):
    """Each record as a dict of lists, by protobuf's parser."""
    messages = map(tf.train.Example.FromString, stock_records(files))
    return [
        {key: list(getattr(f, f.WhichOneof("kind")).value) for key, f in m.features.feature.items()}
        for m in messages
    ]


def bytes_read_by(action):
    def so_far():
        return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])

    before = so_far()
    action()
    return so_far() - before


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.01)
