"""Peak anonymous memory above an idle import. Each case runs in a process of its own."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Iterable, Sized
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_serialize as tfs
from benchmarks.measure import clear, print_peak_memory, print_table

_ROW_VALUES, _BATCH_ROWS = 250, 50_000
_BATCH_BYTES = 4 * _ROW_VALUES * _BATCH_ROWS
_READERS: dict[str, Callable[[tfs.Reader], Iterable[Sized]]] = {
    "Reader.batches": lambda reader: reader.batches(4096, shuffle=True),
    "Reader.dataset": lambda reader: reader.dataset(4096, shuffle=True),
    "Loader": lambda reader: tfs.Loader(reader, 4096, shuffle=True),
}


def _make(kind: str, size: int, path: Path) -> None:
    batch = np.random.default_rng(0).random((_BATCH_ROWS, _ROW_VALUES), np.float32)
    count = size // _BATCH_BYTES
    if kind in ("npy", "shuffle"):
        shape = (count, *batch.shape)
        with open(path, "wb") as file:
            header = {
                "descr": "<f4",
                "fortran_order": False,
                "shape": (count * _BATCH_ROWS, shape[2]),
            }
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(count):
                batch.tofile(file)
    elif kind in _READERS:
        tfs.write([batch] * count, path, batched=True, sync=False)


def _writing(kind: str, size: int, source: str, out: str) -> tuple[int, Callable[[], int]]:
    data: object = source
    rows = size // (4 * _ROW_VALUES)
    if kind == "dataset":
        data = tf.data.Dataset.from_tensors({"x": tf.ones([_ROW_VALUES]), "y": 1}).repeat(rows)
    shuffle = kind == "shuffle"
    return rows, lambda: tfs.write(data, out, sync=False, shuffle=shuffle).num_records


def _reading(form: str, size: int, source: str, _: str) -> tuple[int, Callable[[], int]]:
    def count() -> int:
        return sum(map(len, _READERS[form](tfs.Reader(source))))

    return size // (4 * _ROW_VALUES), count


def _measure_here(kind: str, size: int, source: str, out: str) -> None:
    prepare = _reading if kind in _READERS else _writing
    rows, run = prepare(kind, size, source, out)
    print_peak_memory(run, rows)


def measure(kinds: list[str], scale: float, folder: Path) -> None:
    rows = []
    for kind in kinds:
        batches = 20 if kind == "dataset" else 10
        for times in (1, 10):
            size = max(int(batches * scale), 1) * times * _BATCH_BYTES
            source = folder / f"source.{kind}"
            _make(kind, size, source)
            command = [sys.executable, "-m", __name__, kind, str(size), source, folder / "out"]
            result = subprocess.run(command, capture_output=True, text=True, check=True)  # type: ignore[arg-type]
            rows.append([kind, f"{size / 1e9:g}", result.stdout.strip()])
            clear(folder)
    print_table("Peak anonymous memory above an idle import", ["case", "GB", "MB"], rows)


if __name__ == "__main__":
    _measure_here(sys.argv[1], int(sys.argv[2]), *sys.argv[3:5])
