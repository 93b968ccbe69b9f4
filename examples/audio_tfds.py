"""Variable-length audio with labels, to a TFDS dataset, to sliding windows (extra: tfds)."""

import tempfile

import numpy as np

import tf_serialize as tfs
import tf_serialize.tfds

RATE, WINDOW, HOP = 8000, 2000, 1000


def clips(count: int) -> dict[str, object]:
    labels = np.arange(count) % 3
    times = [np.arange(RATE // 2 + 1000 * (clip % 4)) / RATE for clip in range(count)]
    tones = [
        np.sin(2 * np.pi * 220 * (1 + label) * t) for label, t in zip(labels, times, strict=True)
    ]
    return {"audio": [np.int16(tone * 30_000) for tone in tones], "label": labels}


with tempfile.TemporaryDirectory() as folder:
    splits = {"train": clips(40), "test": clips(8)}
    tf_serialize.tfds.write(splits, folder, name="tones", supervised_keys=("audio", "label"))

    half = tfs.Reader(folder, split="train").select(slice(20))
    windows = half.windows("audio", WINDOW, HOP)[:]
    print(f"windows: {windows['audio'].shape}, labels: {windows['label'].shape}")
