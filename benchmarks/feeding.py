"""Feeding PyTorch: the Loader against Streaming, Lance and Grain, each on its own format.

It runs in an environment of its own, which has PyTorch and no TensorFlow.
"""

from __future__ import annotations

import argparse
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import DataLoader

import tf_serialize as tfs
from benchmarks import photos, workloads
from benchmarks.measure import best_steady_rates, clear, print_table
from benchmarks.workloads import WORKLOADS, Columns

# The batch size, and the share of the workload's rows, since the peers take long to write them.
CASES = {"tabular": (1024, 0.3), "tokens": (64, 0.5), "images": (64, 1.0)}
PEERS = ("Streaming", "Lance", "Grain")
_CHECKED_BATCHES = 3

Batches = Iterable[Any]


def _streaming(columns: Columns, size: int, path: Path) -> dict[str, Batches]:
    from streaming import MDSWriter, StreamingDataset

    def encoding(array: np.ndarray) -> str:
        if array.dtype == object:
            return "bytes"
        return f"ndarray:{array.dtype}:{array.shape[1]}" if array.ndim > 1 else str(array.dtype)

    with MDSWriter(out=str(path), columns={k: encoding(a) for k, a in columns.items()}) as writer:
        for row in zip(*columns.values(), strict=True):
            writer.write(dict(zip(columns, row, strict=True)))
    dataset = StreamingDataset(local=str(path), shuffle=True, batch_size=size)
    return {"2 workers": DataLoader(dataset, size, num_workers=2, persistent_workers=True)}


class _LanceRows(torch.utils.data.Dataset):
    """One `take` for a whole batch, which stays in columns. That beats Lance's own dataset."""

    def __init__(self, path: Path, rows: int) -> None:
        self._path, self._rows = path, rows
        self._dataset: Any = None

    def __len__(self) -> int:
        return self._rows

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_dataset": None}

    def __getitems__(self, rows: list[int]) -> dict[str, Any]:
        import lance
        import pyarrow as pa

        if self._dataset is None:
            self._dataset = lance.dataset(self._path)
        table, batch = self._dataset.take(rows), {}
        for name, chunks in zip(table.column_names, table.columns, strict=True):
            column = chunks.combine_chunks()
            if pa.types.is_large_binary(column.type):
                batch[name] = column.to_pylist()
            elif pa.types.is_fixed_size_list(column.type):
                batch[name] = torch.from_dlpack(column.flatten()).reshape(len(rows), -1)
            else:
                batch[name] = torch.from_dlpack(column)
        return batch


def _as_it_is(batch: Any) -> Any:
    return batch


def _lance(columns: Columns, size: int, path: Path) -> dict[str, Batches]:
    import lance

    lance.write_dataset(workloads.plain_table(columns), path)
    rows: Any = _LanceRows(path, workloads.count_rows(columns))
    # Lance's docs ask for spawned workers, since it does not survive a fork.
    spawned = {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True}
    settings: dict[str, dict[str, Any]] = {"no workers": {}, "2 workers": spawned}
    return {
        name: DataLoader(rows, size, shuffle=True, collate_fn=_as_it_is, **options)
        for name, options in settings.items()
    }


def _grain(records: tfs.Reader, size: int, path: Path) -> dict[str, Batches]:
    """Its batches are lists of records. It is spared the parsing, and the making of tensors."""
    import grain
    from absl import flags
    from array_record.python.array_record_module import ArrayRecordWriter

    flags.FLAGS.mark_as_parsed()
    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
    for record in records:
        writer.write(record)
    writer.close()
    source = grain.sources.ArrayRecordDataSource(str(path))
    batches = grain.MapDataset.source(source).shuffle(0).repeat().batch(size, batch_fn=list)
    alone = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    return {
        "no threads": alone,
        "16 threads": batches.to_iter_dataset(grain.ReadOptions(16, prefetch_buffer_size=16)),
        "2 workers": alone.mp_prefetch(grain.MultiprocessingOptions(num_workers=2)),
    }


def _endless(batches: Batches) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(batches))


def _fingerprints(batch: Any) -> np.ndarray:
    if isinstance(batch, list):
        return np.array([hash(bytes(record)) for record in batch])
    columns = {
        key: np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
        for key, values in batch.items()
    }
    return workloads.fingerprints(columns)


def _check(name: str, batches: Batches, expected: np.ndarray) -> None:
    found = np.concatenate(list(map(_fingerprints, batches)))
    if not np.isin(found, expected).all() or np.array_equal(found, expected[: len(found)]):
        raise SystemExit(f"{name} gave wrong rows, or did not shuffle them")


def _count(batch: Any) -> int:
    return len(batch if isinstance(batch, list) else next(iter(batch.values())))


def against_peers(columns: Columns, size: int, folder: Path) -> dict[str, float]:
    """Each peer has the rate of the best of its set-ups."""
    tfs.write(columns, folder / "ours")
    reader, records = tfs.Reader(folder / "ours"), tfs.Reader(folder / "ours", raw=True)
    expected = workloads.fingerprints(columns)
    loader = tfs.Loader(reader, size, shuffle=True, tensors="torch")
    whole = np.concatenate(list(map(_fingerprints, loader)))
    if not np.array_equal(np.sort(whole), np.sort(expected)):
        raise SystemExit("the Loader did not give every row once")
    contenders: dict[str, Mapping[str, Batches]] = {
        "Loader": {"": loader},
        "Reader in a DataLoader": {
            f"{count} workers": DataLoader(cast(Any, reader), size, shuffle=True, num_workers=count)
            for count in (0, 2)
        },
        "Streaming": _streaming(columns, size, folder / "mds"),
        "Lance": _lance(columns, size, folder / "lance"),
        "Grain": _grain(records, size, folder / "array_record"),
    }
    passes, of_records = {}, _fingerprints(list(records))
    for name, setups in contenders.items():
        for setup, batches in setups.items():
            passes[name, setup] = endless = _endless(batches)
            first = itertools.islice(endless, _CHECKED_BATCHES)
            _check(name, first, of_records if name == "Grain" else expected)
    rates = best_steady_rates({key: map(_count, batches) for key, batches in passes.items()})
    return {name: max(rates[name, setup] for setup in own) for name, own in contenders.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.feeding")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--rates", type=Path, help="gets the rates as JSON, for the chart")
    options = parser.parse_args()
    packages = ("torch", "mosaicml-streaming", "pylance", "grain", "array_record", "pillow")
    print("\n" + ", ".join(f"{name} {version(name)}" for name in packages))
    results = {}
    with tempfile.TemporaryDirectory() as temporary:
        for name, (size, share) in CASES.items():
            folder = Path(temporary, name)
            folder.mkdir()
            rates = against_peers(WORKLOADS[name].columns(share * options.scale), size, folder)
            results[name] = rates | {"fastest peer": max(rates[peer] for peer in PEERS)}
            clear(folder)
        names = list(rates)
        table = [
            [name, *(f"{own[n]:,.0f}" for n in names), f"{own['Loader'] / own['fastest peer']:.1f}"]
            for name, own in results.items()
        ]
        header = ["workload", *names, "Loader, times the fastest peer"]
        print_table("Feeding PyTorch: shuffled rows a second", header, table)
        photos.measure(options.scale, folder)
    if options.rates:
        options.rates.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
