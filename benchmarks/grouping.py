"""What `group_by_length` and `transform` cost a shuffled Loader. It can be run alone."""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path

import numpy as np

import tf_serialize as tfs
from benchmarks.measure import Contender, best_rates, clear, drain, print_table
from benchmarks.views import documents_of

SIZES = (8, 32, 256)


def _padding(loader: tfs.Loader, lengths: np.ndarray) -> float:
    """Returns the share of an epoch that is padding, and checks that epoch's rows."""
    batches, cells = [], 0
    for batch in loader:
        own = np.diff(batch["tokens"].row_splits)
        if not np.array_equal(own, lengths[batch["id"]]):
            raise SystemExit("a Loader gave wrong rows")
        batches.append(batch["id"])
        cells += len(own) * int(own.max())
    if not np.array_equal(np.sort(np.concatenate(batches)), np.arange(len(lengths))):
        raise SystemExit("a Loader did not give every row once")
    return 1 - int(lengths.sum()) / cells


def _grouping(scale: float, folder: Path) -> None:
    documents = documents_of(int(300_000 * scale))
    lengths = np.diff(documents.row_splits)
    tfs.write({"id": np.arange(len(lengths)), "tokens": documents}, folder / "out")
    reader, table = tfs.Reader(folder / "out"), []
    for size in SIZES:
        loaders = {
            "plain": tfs.Loader(reader, size, shuffle=True),
            "grouped": tfs.Loader(reader, size, shuffle=True, group_by_length="tokens"),
        }
        padding = [f"{_padding(loader, lengths):.1%}" for loader in loaders.values()]
        # No order has less padding than that of all the rows by their length.
        widths = np.sort(lengths)[::-1][::size]
        cells = np.repeat(widths, size)[: len(lengths)].sum()
        padding.append(f"{1 - lengths.sum() / cells:.1%}")
        rates = best_rates(
            {
                name: Contender(len(reader), functools.partial(drain, loader))
                for name, loader in loaders.items()
            }
        )
        ratio = rates["grouped"] / rates["plain"]
        table.append([str(size), *padding, f"{rates['grouped']:,.0f}", f"{ratio:.2f}"])
    header = [
        "batch",
        "padding, plain",
        "grouped",
        "fully sorted",
        "rows/s",
        "of the plain shuffle",
    ]
    print_table("group_by_length, on log-normal lengths", header, table)
    clear(folder)


def _transform(scale: float, folder: Path) -> None:
    rows = int(200_000 * scale)
    x = np.random.default_rng(0).random((rows, 4), np.float32)
    tfs.write({"x": x, "id": np.arange(rows)}, folder / "out")
    loader = tfs.Loader(tfs.Reader(folder / "out"), 256, shuffle=True, transform=lambda row, _: row)
    if not all(np.array_equal(batch["x"], x[batch["id"]]) for batch in loader):
        raise SystemExit("a Loader gave wrong rows")
    (rate,) = best_rates({"": Contender(rows, functools.partial(drain, loader))}).values()
    print_table("A transform that does nothing, on narrow rows", ["rows/s"], [[f"{rate:,.0f}"]])
    clear(folder)


def measure(scale: float, folder: Path) -> None:
    _grouping(scale, folder)
    _transform(scale, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        measure(1.0, Path(temporary))
