"""Random crops of JPEG photos: a Loader's `transform`, against a DataLoader with Pillow."""

from __future__ import annotations

import functools
import io
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import tf_serialize as tfs
from benchmarks.measure import best_steady_rates, print_table

# A photo has ImageNet's most common size.
WIDTH, HEIGHT, SIDE, BATCH = 500, 375, 224, 64
Box = tuple[int, int, int, int]


def _photos(count: int) -> list[bytes]:
    """They are cut at random from the two photos that scikit-learn has."""
    rng, originals, photos = np.random.default_rng(0), load_sample_images().images, []
    for number in range(count):
        original = originals[number % 2]
        top, left = rng.integers(0, np.subtract(original.shape[:2], (HEIGHT, WIDTH)))
        file = io.BytesIO()
        cut = Image.fromarray(original[top : top + HEIGHT, left : left + WIDTH])
        cut.save(file, "JPEG", quality=95)
        photos.append(file.getvalue())
    return photos


def _box(rng: np.random.Generator, width: int, height: int) -> Box:
    """As in training on ImageNet: 8 to 100% of the area, with sides of 3:4 to 4:3."""
    area, ratio = rng.uniform(0.08, 1) * width * height, (4 / 3) ** rng.uniform(-1, 1)
    w, h = min(int((area * ratio) ** 0.5), width), min(int((area / ratio) ** 0.5), height)
    left, top = int(rng.integers(width - w + 1)), int(rng.integers(height - h + 1))
    return left, top, left + w, top + h


def _with_pillow(photo: bytes, rng: np.random.Generator) -> np.ndarray:
    image = Image.open(io.BytesIO(photo))
    crop = image.crop(_box(rng, *image.size))
    return np.array(crop.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def _with_simplejpeg(photo: bytes, rng: np.random.Generator) -> np.ndarray:
    pixels = simplejpeg.decode_jpeg(photo, fastdct=True, fastupsample=True)
    left, top, right, bottom = _box(rng, pixels.shape[1], pixels.shape[0])
    return cv2.resize(pixels[top:bottom, left:right], (SIDE, SIDE))


def _transform(crop: Callable[..., np.ndarray], row: Any, rng: np.random.Generator) -> Any:
    return crop(row["image"], rng), row["label"]


class _Files(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return _with_pillow(self._paths[index].read_bytes(), np.random.default_rng()), index


def _count(batch: Any) -> int:
    images, labels = batch
    if (images.shape, images.dtype) != ((len(labels), SIDE, SIDE, 3), torch.uint8):
        raise SystemExit("a batch of crops has the wrong form")
    return len(labels)


def measure(scale: float, folder: Path) -> None:
    # The threads are the Loader's, as OpenCV's own would only compete with them.
    cv2.setNumThreads(0)
    photos = _photos(max(int(4000 * scale), BATCH))
    crops = [crop(photos[0], np.random.default_rng(0)) for crop in (_with_pillow, _with_simplejpeg)]
    if np.abs(np.subtract(*crops, dtype=int)).mean() > 8:
        raise SystemExit("the two decoders made different crops")
    paths = [folder / f"{number}.jpg" for number in range(len(photos))]
    for path, photo in zip(paths, photos, strict=True):
        path.write_bytes(photo)
    tfs.write({"image": photos, "label": np.arange(len(photos))}, folder / "photos")

    def ours(crop: Callable[..., np.ndarray]) -> tfs.Loader:
        reader, transform = tfs.Reader(folder / "photos"), functools.partial(_transform, crop)
        return tfs.Loader(reader, BATCH, shuffle=True, transform=transform, tensors="torch")

    peer = "DataLoader, 2 workers, Pillow"
    loaders: dict[str, Any] = {
        "Loader, simplejpeg and OpenCV": ours(_with_simplejpeg),
        "Loader, Pillow": ours(_with_pillow),
        peer: torch.utils.data.DataLoader(
            _Files(paths), BATCH, shuffle=True, num_workers=2, persistent_workers=True
        ),
    }
    endless = {n: itertools.chain.from_iterable(itertools.repeat(x)) for n, x in loaders.items()}
    rates = best_steady_rates({name: map(_count, each) for name, each in endless.items()})
    rows = [[name, f"{rate:,.0f}", f"{rate / rates[peer]:.2f}"] for name, rate in rates.items()]
    title = f"Crops of JPEGs of {np.mean(list(map(len, photos))) / 1e3:.0f} KB"
    print_table(title, ["pipeline", "a second", "ratio"], rows)
