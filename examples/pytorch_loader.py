"""Trains a PyTorch model from TFRecord files, with no TensorFlow (needs: torch)."""

import tempfile
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader

import tf_serialize as tfs


def main(folder: str) -> None:
    digits = load_digits()
    tfs.write({"pixels": np.float32(digits.data / 16), "label": digits.target}, folder)

    # A Reader has a length and an index, which is all that DataLoader asks of a dataset.
    # DataLoader's annotations want a subclass of its own Dataset, hence the Any.
    reader: Any = tfs.Reader(folder)
    torch.manual_seed(0)
    loader = DataLoader(reader, batch_size=64, shuffle=True)

    model = torch.nn.Linear(64, 10)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(3):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["pixels"]), batch["label"]).backward()
            optimizer.step()

    rows = reader[:]
    predicted = model(torch.from_numpy(rows["pixels"])).argmax(1).numpy()
    print(f"accuracy: {np.mean(predicted == rows['label']):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
