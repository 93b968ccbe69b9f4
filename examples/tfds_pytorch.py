"""Trains PyTorch on a TFDS folder, with neither TFDS nor TensorFlow.

It needs torch, and the extra `image`.
Usage: python tfds_pytorch.py ~/tensorflow_datasets/mnist/3.0.1

Any folder will do that has the splits "train" and "test", with a `label` and a small `image`.
"""

import sys
from typing import Any

import numpy as np
import torch

import tf_serialize as tfs

# TFDS stores each image as a PNG or JPEG file.
DECODE = {"image": tfs.Image(mode="L")}


def flat(row: dict[str, Any], _: np.random.Generator) -> tuple[np.ndarray, int]:
    return row["image"].ravel() / np.float32(255), row["label"]


def main(folder: str) -> None:
    train, test = tfs.Reader(folder, split="train"), tfs.Reader(folder, split="test")
    classes = int(tfs.Reader(folder, split="train", columns="label")[:]["label"].max()) + 1
    loader = tfs.Loader(train, 64, shuffle=True, decode=DECODE, transform=flat, tensors="torch")

    torch.manual_seed(0)
    first_pixels, _ = next(iter(loader))
    model = torch.nn.Linear(first_pixels.shape[1], classes)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(3):
        for pixels, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(pixels), labels).backward()
            optimizer.step()

    right = 0
    for pixels, labels in tfs.Loader(test, 256, decode=DECODE, transform=flat, tensors="torch"):
        right += int((model(pixels).argmax(1) == labels).sum())
    print(f"accuracy: {right / len(test):.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
