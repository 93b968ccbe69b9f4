"""Trains PyTorch on a TFDS folder, with neither TFDS nor TensorFlow (needs: torch, pillow).

Usage: python tfds_pytorch.py ~/tensorflow_datasets/mnist/3.0.1

Any folder will do that has the splits "train" and "test", with a `label` and a small `image`.
"""

import io
import sys

import numpy as np
import torch
from PIL import Image

import tf_serialize as tfs


def pixels(files: np.ndarray) -> torch.Tensor:
    """TFDS stores each image as a PNG or JPEG file, and a Reader leaves it so."""
    images = np.stack([np.asarray(Image.open(io.BytesIO(file))) for file in files])
    return torch.from_numpy(images).flatten(1) / 255


def main(folder: str) -> None:
    train, test = tfs.Reader(folder, split="train"), tfs.Reader(folder, split="test")
    classes = int(tfs.Reader(folder, split="train", columns="label")[:]["label"].max()) + 1

    torch.manual_seed(0)
    model = torch.nn.Linear(pixels(train[:1]["image"]).shape[1], classes)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for epoch in range(3):
        for batch in train.batches(64, shuffle=True, epoch=epoch):
            scores, labels = model(pixels(batch["image"])), torch.from_numpy(batch["label"])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()

    right = 0
    for batch in test.batches(256):
        right += np.sum(model(pixels(batch["image"])).argmax(1).numpy() == batch["label"])
    print(f"accuracy: {right / len(test):.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
