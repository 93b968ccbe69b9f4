"""Trains a classifier under DDP, from PNG files in records (needs: torch, the extra `image`)."""

import io
import os
import tempfile
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
from torch import nn

import tf_serialize as tfs

WORKERS = 2
DECODE = {"image": tfs.Image(mode="L")}


def prepare(folder: str) -> None:
    from sklearn.datasets import load_digits

    digits, files = load_digits(), []
    for pixels in digits.images:
        file = io.BytesIO()
        Image.fromarray((pixels * 15).astype(np.uint8)).save(file, "PNG")
        files.append(file.getvalue())
    tfs.write({"image": files, "label": digits.target}, f"{folder}/digits")


def scale(row: dict[str, Any], rng: np.random.Generator) -> tuple[np.ndarray, int]:
    return row["image"].transpose(2, 0, 1) / np.float32(255), row["label"]


def augment(row: dict[str, Any], rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """With `rng`, a row is changed in the same way whichever worker gets it."""
    image, label = scale(row, rng)
    noise = 0.05 * rng.standard_normal(image.shape, np.float32)
    return image * rng.uniform(0.8, 1.2) + noise, label


def train(rank: int, folder: str) -> None:
    # On GPUs or several machines, start the script with torchrun, and drop all but the back end.
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=WORKERS)
    digits = tfs.Reader(f"{folder}/digits")
    is_test = np.arange(len(digits)) % 5 == 0

    # Each Loader finds its rank in torch.distributed, and reads that worker's rows.
    training = tfs.Loader(
        digits.select(~is_test), 32, shuffle=True, decode=DECODE, transform=augment, tensors="torch"
    )
    testing = tfs.Loader(
        digits.select(is_test), 64, decode=DECODE, transform=scale, tensors="torch"
    )

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 6 * 6, 10))
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(parallel.parameters(), 0.01)
    for _ in range(4):
        for images, labels in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(images), labels).backward()
            optimizer.step()

    # No row is repeated to even out the workers, so the sums are exact.
    counts = torch.zeros(2, dtype=torch.int64)
    for images, labels in testing:
        counts += torch.tensor([(model(images).argmax(1) == labels).sum(), len(labels)])
    dist.all_reduce(counts)
    if rank == 0:
        print(f"accuracy: {counts[0] / counts[1]:.2f} on {counts[1]} images")
    del parallel  # If this wrapper outlives its gloo group, PyTorch can hang.
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as folder:
        prepare(folder)
        torch.multiprocessing.spawn(train, (folder,), WORKERS)
