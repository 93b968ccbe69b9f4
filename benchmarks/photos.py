"""Random crops of JPEG photos: a Loader's `decode`, against a DataLoader and DALI.

It needs PyTorch and DALI but no GPU, and can be run alone.
"""

from __future__ import annotations

import io
import itertools
import math
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nvidia import dali
from PIL import Image
from sklearn.datasets import load_sample_images

import tf_serialize as tfs
from benchmarks.measure import best_steady_rates, clear, print_table

# By width and height, how many photos there are. The first is ImageNet's most common size.
SIZES = {(500, 375): 4096, (1600, 1200): 1280}
SIDE, BATCH, THREADS = 224, 64, 2
OURS, PILLOW, DALI = "Loader", "DataLoader with Pillow", "DALI"


def _photos(width: int, height: int, count: int) -> list[bytes]:
    """They are cut at random from the two photos that scikit-learn has.

    For a large one, those are laid side by side and not enlarged, so it has as much detail.
    """
    rng, photos = np.random.default_rng(0), []
    originals = [
        np.pad(photo, [(0, height // 500 * 500), (0, width // 600 * 600), (0, 0)], "symmetric")
        for photo in load_sample_images().images
    ]
    for original in itertools.islice(itertools.cycle(originals), count):
        top, left = rng.integers(0, np.subtract(original.shape[:2], (height, width)))
        cut = Image.fromarray(original[top : top + height, left : left + width])
        cut.save(file := io.BytesIO(), "JPEG", quality=95)
        photos.append(file.getvalue())
    return photos


def _box(width: int, height: int) -> tuple[int, int, int, int]:
    """As in training on ImageNet: 8 to 100% of the area, with sides of 3:4 to 4:3."""
    while True:
        area, ratio = random.uniform(0.08, 1) * width * height, (4 / 3) ** random.uniform(-1, 1)
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if w <= width and h <= height:
            left, top = random.randint(0, width - w), random.randint(0, height - h)
            return left, top, left + w, top + h


class _Files(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        image: Image.Image = Image.open(self._paths[index])
        image = image.crop(_box(*image.size)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.array(image), index


def _from_dali(folder: Path) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """It reads our files, and decodes only the crop. Its resizing is antialiased too."""
    records, indexes = (sorted(map(str, folder.glob(name))) for name in ("*.tfrecord", "*.idx"))
    fn, types = dali.fn, dali.tfrecord

    @dali.pipeline_def(batch_size=BATCH, num_threads=THREADS, device_id=None)
    def crops() -> Any:
        features = {
            "image": types.FixedLenFeature((), types.string, ""),
            "label": types.FixedLenFeature([], types.int64, -1),
        }
        rows = fn.readers.tfrecord(
            path=records, index_path=indexes, features=features, random_shuffle=True
        )
        images = fn.decoders.image_random_crop(rows["image"], random_area=[0.08, 1], device="cpu")
        images = fn.resize(images, size=[SIDE, SIDE], antialias=True)
        return fn.flip(images, horizontal=fn.random.coin_flip()), rows["label"]

    pipeline = crops()
    while True:
        images, labels = (torch.from_numpy(each.as_array()) for each in pipeline.run())
        yield images, labels


def _count(batch: Any) -> int:
    images, labels = batch
    if (images.shape, images.dtype) != ((len(labels), SIDE, SIDE, 3), torch.uint8):
        raise SystemExit("a batch of crops has the wrong form")
    return len(labels)


def _check(photo: bytes) -> None:
    expected = Image.open(io.BytesIO(photo)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    if np.abs(tfs.Image((SIDE, SIDE))(photo) - np.asarray(expected, float)).mean() > 3:
        raise SystemExit("the decoder's pixels are not Pillow's")


def _rates(photos: list[bytes], folder: Path) -> dict[str, float]:
    _check(photos[0])
    paths = [folder / f"{number}.jpg" for number in range(len(photos))]
    for path, photo in zip(paths, photos, strict=True):
        path.write_bytes(photo)
    tfs.write({"image": photos, "label": np.arange(len(photos))}, folder / "photos", index=True)
    decode = {"image": tfs.Image((SIDE, SIDE), crop="random", flip=True)}
    reader = tfs.Reader(folder / "photos")
    ours = tfs.Loader(reader, BATCH, shuffle=True, decode=decode, tensors="torch")
    theirs = torch.utils.data.DataLoader(
        _Files(paths), BATCH, shuffle=True, num_workers=THREADS, persistent_workers=True
    )
    batches = {
        OURS: ((rows["image"], rows["label"]) for _ in itertools.count() for rows in ours),
        PILLOW: (batch for _ in itertools.count() for batch in theirs),
        DALI: _from_dali(folder / "photos"),
    }
    return best_steady_rates({name: map(_count, each) for name, each in batches.items()}, 3)


def measure(scale: float, folder: Path) -> None:
    table = []
    for (width, height), count in SIZES.items():
        photos = _photos(width, height, max(int(count * scale), BATCH))
        rates = _rates(photos, folder)
        name = f"{width} by {height}, {np.mean(list(map(len, photos))) / 1e3:.0f} KB"
        ratios = (f"{rates[OURS] / rates[peer]:.2f}" for peer in (PILLOW, DALI))
        table.append([name, *(f"{rate:,.0f}" for rate in rates.values()), *ratios])
        clear(folder)
    header = ["JPEGs", OURS, PILLOW, DALI, "times the DataLoader", "times DALI"]
    print_table(f"Random crops a second, with DALI {dali.__version__}", header, table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        measure(1.0, Path(temporary))
