"""A TFDS folder of small rows, read by a Reader and by TFDS itself.

Every round opens the folder anew, so a Reader's rate includes its scan of each shard.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tf_serialize as tfs
from benchmarks.measure import Contender, best_rates, clear, print_peak_memory, print_table

_ROWS, _BATCH_ROWS = 1_000_000, 1024
_PIECE_ROWS = 100_000
_FORMS = ("batches", "dataset")


def _tfds() -> Any:
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


def _pieces(rows: int) -> Iterator[dict[str, np.ndarray]]:
    for start in range(0, rows, _PIECE_ROWS):
        ids = np.arange(start, min(start + _PIECE_ROWS, rows))
        values = ((ids[:, None] + np.arange(8)) % 100).astype(np.float32)
        yield {"id": ids, "label": ids % 10, "is_odd": ids % 2 == 1, "values": values}


def _make(rows: int, folder: Path) -> Path:
    """TFDS's own builder would take minutes to write the same records."""
    _tfds()
    import tf_serialize.tfds

    path = folder / "small_rows" / "1.0.0"
    tfs.write(_pieces(rows), folder / "source", batched=True, sync=False)
    tf_serialize.tfds.write({"train": tfs.Reader(folder / "source")}, path, name="small_rows")
    return path


def _check(name: str, batches: Iterable[Any], rows: int) -> None:
    """The contenders differ in their order, so each row is checked against its own id."""
    seen = np.zeros(rows, np.int64)
    for batch in batches:
        ids, label, is_odd, values = (
            np.asarray(batch[key]) for key in ("id", "label", "is_odd", "values")
        )
        np.add.at(seen, ids, 1)
        is_right = (label == ids % 10) & (is_odd == (ids % 2 == 1))
        if not is_right.all() or (values != (ids[:, None] + np.arange(8)) % 100).any():
            raise SystemExit(f"{name} read wrong values")
    if (seen != 1).any():
        raise SystemExit(f"{name} did not read each row once")


def _ours(form: str, path: Path | str) -> Any:
    return getattr(tfs.Reader(path, split="train"), form)(_BATCH_ROWS)


def _theirs(path: Path) -> Any:
    builder = _tfds().builder_from_directory(os.fspath(path))
    # TFDS would cache so small a dataset, which only costs time in a single pass.
    config = _tfds().ReadConfig(try_autocache=False)
    return builder.as_dataset("train", read_config=config).batch(_BATCH_ROWS).prefetch(2)


def _count(batches: Iterable[Any]) -> int:
    return sum(len(batch["id"]) for batch in batches)


def _speed(path: Path, rows: int) -> None:
    openers: dict[str, Callable[[], Any]] = {
        "Reader.batches": lambda: _ours("batches", path),
        "Reader.dataset": lambda: _ours("dataset", path),
        "as_dataset": lambda: _theirs(path),
    }
    for name, opener in openers.items():
        _check(name, opener(), rows)

    def reading(opener: Callable[[], Any]) -> Contender:
        return Contender(rows, lambda: _count(opener()))

    rates = best_rates({name: reading(opener) for name, opener in openers.items()})
    print_table(
        f"A TFDS folder of {rows:,} small rows, opened and read once in batches",
        ["reader", "rows/s", "times as_dataset"],
        [[name, f"{r:,.0f}", f"{r / rates['as_dataset']:.1f}"] for name, r in rates.items()],
    )


def _peak_here(form: str, path: str, rows: int) -> None:
    print_peak_memory(lambda: _count(_ours(form, path)), rows)


def _peak(form: str, path: Path, rows: int) -> str:
    command = [sys.executable, "-m", __name__, form, str(path), str(rows)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def measure(scale: float, folder: Path) -> None:
    peaks = []
    for times in (1, 10):
        rows = max(int(_ROWS * scale), 1) * times
        path = _make(rows, folder)
        if times == 1:
            _speed(path, rows)
        peaks.append([f"{rows:,}", *(_peak(form, path, rows) for form in _FORMS)])
        clear(folder)
    header = ["rows", *(f"Reader.{form}, MB" for form in _FORMS)]
    print_table("A TFDS folder: peak anonymous memory above an idle import", header, peaks)


if __name__ == "__main__":
    _peak_here(sys.argv[1], sys.argv[2], int(sys.argv[3]))
