"""Prints a digest of each result that must be the same on every CPU. Run it in an empty folder.

tools/test-aarch64-wheel compares what it prints on two of them.
"""

import gzip
import hashlib
import io
from pathlib import Path

import numpy as np
import PIL.Image

import tf_serialize as tfs

ROWS = 3000


def show(name, parts):
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else np.ascontiguousarray(part))
    print(f"{name}: {digest.hexdigest()[:16]}")


def columns():
    """Returns features of each kind, with integers of every length of varint."""
    rng = np.random.default_rng(0)
    numbers = rng.integers(-(2**63), 2**63, (ROWS, 40)) >> rng.integers(0, 64, (ROWS, 40))
    floats = numbers[:, :8] / 7
    floats[0] = [np.nan, np.inf, -np.inf, -0.0, 5e-324, 1e-40, 3e38, 0.1]
    return {
        "id": np.arange(ROWS),
        "int64": numbers,
        "int8": numbers.astype(np.int8),
        "bool": numbers[:, 0] > 0,
        "float64": floats,
        "float32": (numbers[:, :8] / 3).astype(np.float32),
        "float16": (numbers[:, :8] % 999 / 7).astype(np.float16),
        "text": [f"row {number} ü" for number in range(ROWS)],
        "tokens": [row[: 1 + row[0] % 40] % 50_000 for row in numbers],
    }


def show_files():
    data = columns()
    for name, options in {
        "plain": {"num_shards": 3, "index": True},
        "raw": {"encodings": "raw"},
        "sequences": {"sequences": ["tokens"]},
        "shuffled": {"shuffle": True, "seed": 5, "shard_bytes": 200_000},
        "splits": {"splits": {"a": 0.7, "b": 0.3}},
        "split by": {"splits": {"a": 0.7, "b": 0.3}, "split_by": "text"},
        "gzip": {"compression": "gzip"},
        "zlib 9": {"compression": "zlib", "compression_level": 9},
    }.items():
        tfs.write(data, name, sync=False, **options)
        files = sorted(path for path in Path(name).rglob("*") if path.is_file())
        show(f"files, {name}", map(Path.read_bytes, files))
    # At this level ISA-L compresses, whose code for each CPU finds other matches.
    tfs.write(data, "fast.tfrecord.gz", sync=False, compression_level=1)
    show("content, gzip 1", [gzip.decompress(Path("fast.tfrecord.gz").read_bytes())])


def show_orders():
    reader = tfs.Reader("plain")
    show("values", (reader[:][key] for key in ("int64", "int8", "float64", "float32", "float16")))
    for name, view in {
        "reader": reader,
        "gzip": tfs.Reader("gzip"),
        "windows": reader.windows("tokens", 4, step=1),
        "pack": reader.pack("tokens", 64),
        "mix": tfs.mix([reader.select(slice(700)), reader], [0.37, 0.63]),
    }.items():
        batches = view.batches(256, shuffle=True, seed=3, epoch=2, shard=(1, 3), pad=True)
        show(f"shuffled {name}", (batch["tokens"] for batch in batches))
    for key in (None, "tokens"):
        loader = tfs.Loader(reader, 32, shuffle=True, seed=3, group_by_length=key)
        show(f"Loader, grouped by {key}", (batch["id"] for _ in range(2) for batch in loader))


def show_pixels():
    y, x = np.mgrid[:301, :450]
    noise = np.random.default_rng(0).integers(0, 64, (301, 450, 3))
    picture = PIL.Image.fromarray((np.dstack([x, y, x * y // 99]) + noise).astype(np.uint8))
    for kind in ("PNG", "JPEG"):
        picture.save(file := io.BytesIO(), kind)
        tfs.write({"image": [file.getvalue()] * 16}, kind, sync=False)
        for name, decoder in {
            "whole": tfs.Image(),
            "gray": tfs.Image((97, 61), mode="L"),
            "enlarged": tfs.Image((333, 517)),
            "center": tfs.Image((64, 64), crop="center"),
            "random": tfs.Image((96, 96), crop="random", flip=True),
        }.items():
            loader = tfs.Loader(tfs.Reader(kind), 16, shuffle=True, decode={"image": decoder})
            show(f"{kind}, {name}", (batch["image"] for batch in loader))


if __name__ == "__main__":
    show_files()
    show_orders()
    show_pixels()
