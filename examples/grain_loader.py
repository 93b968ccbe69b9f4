"""Feeds a Grain pipeline from TFRecord files and resumes it, with no TensorFlow (needs: grain)."""

import tempfile
from typing import Any

import grain
import numpy as np
from sklearn.datasets import load_digits

import tf_serialize as tfs


def scale(row: dict[str, Any]) -> dict[str, Any]:
    return {"image": row["image"] / np.float32(16), "label": row["label"]}


def batches(folder: str) -> grain.DatasetIterator:
    # A Reader has a length and an index, which is all that Grain asks of a source.
    rows = grain.MapDataset.source(tfs.Reader(folder))
    return rows.shuffle(seed=0).map(scale).to_iter_dataset().batch(64).__iter__()


def main(folder: str) -> None:
    digits = load_digits()
    tfs.write({"image": digits.images.astype(np.uint8), "label": digits.target}, folder)

    first_run = batches(folder)
    first = next(first_run)
    print(f"a batch: {first['image'].dtype} {first['image'].shape}")

    second_run = batches(folder)
    second_run.set_state(first_run.get_state())
    rest = sum(len(batch["label"]) for batch in second_run)
    print(f"rows: {len(first['label'])} before the checkpoint, {rest} after it")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
