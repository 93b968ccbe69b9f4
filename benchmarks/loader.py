"""What a Loader promises besides speed: a worker's share of the bytes, mixing and resuming."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import tf_serialize as tfs
from benchmarks import memory
from benchmarks.measure import Contender, best_rates, clear, print_table
from tests import servers

WORKERS, BATCH, ROW_VALUES = (2, 4, 8, 24, 64), 32, 250


def _sorted_rows(rows: int) -> Iterator[dict[str, np.ndarray]]:
    """Rows of about 1 KB, sorted into 100 classes."""
    values = np.random.default_rng(0).random((rows // 100, ROW_VALUES), np.float32)
    return ({"x": values, "label": np.full(len(values), label)} for label in range(100))


def _bytes_read_locally() -> int:
    return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])


@contextlib.contextmanager
def _counting_downloads() -> Iterator[Callable[[], int]]:
    import s3fs

    call, sizes = s3fs.S3FileSystem._call_s3, []

    async def counted(self: Any, method: str, *arguments: Any, **options: Any) -> Any:
        response = await call(self, method, *arguments, **options)
        sizes.append(response["ContentLength"] if method == "get_object" else 0)
        return response

    with mock.patch.object(s3fs.S3FileSystem, "_call_s3", counted):
        yield lambda: sum(sizes)


def _shares(open_reader: Callable[[], tfs.Reader], size: int, read: Callable[[], int]) -> list[str]:
    """Gives the most that one of up to four workers reads, opening included, in shares."""
    found = []
    for count in WORKERS:
        most = 0
        for worker in {0, 1, count // 2, count - 1}:
            before, reader = read(), open_reader()
            loader = tfs.Loader(reader, BATCH, shuffle=True, shard=(worker, count))
            if abs(sum(len(batch["label"]) for batch in loader) - len(reader) / count) >= 1:
                raise SystemExit("a worker did not get its share of the rows")
            most = max(most, read() - before)
        found.append(f"{most * count / size:.2f}")
    return found


def _classes(reader: tfs.Reader, count: int) -> str:
    """A step has 256 rows."""
    loaders = [
        tfs.Loader(reader, 256 // count, shuffle=True, shard=(i, count)) for i in range(count)
    ]
    steps = itertools.islice(zip(*loaders, strict=True), 1000)
    return f"{np.mean([len(np.unique([b['label'] for b in step])) for step in steps]):.1f}"


def _resuming(reader: tfs.Reader) -> str:
    trained = tfs.Loader(reader, 1000, shuffle=True)
    states = [trained.state_dict() for _ in itertools.islice(trained, len(trained) // 2)]

    def first_batch(state: dict[str, Any] | None) -> None:
        loader = tfs.Loader(reader, 256, shuffle=True)
        if state:
            loader.load_state_dict(state)
        next(iter(loader))

    # Some of these places lie just before the end of a window.
    places = {str(state["position"]): state for state in states[-20:]} | {"new": None}
    rates = best_rates({n: Contender(1, lambda s=s: first_batch(s)) for n, s in places.items()})  # type: ignore[misc]
    return f"{rates['new'] / min(rates.values()):.2f}"


def _figures(reader: Callable[[], tfs.Reader], size: int, read: Callable[[], int]) -> list[str]:
    return [
        *_shares(reader, size, read),
        _classes(reader(), 1),
        _classes(reader(), 8),
        _resuming(reader()),
    ]


def measure(scale: float, folder: Path) -> None:
    rows = int(2_000_000 * scale)
    files = tfs.write(_sorted_rows(rows), folder / "out", batched=True).files
    size = sum(Path(file).stat().st_size for file in files)
    table = [["disk", *_figures(lambda: tfs.Reader(folder / "out"), size, _bytes_read_locally)]]
    clear(folder)
    if servers.find_seaweedfs():
        with servers.seaweedfs(folder) as port, _counting_downloads() as read:
            url, options = f"s3://{servers.BUCKET}/out", servers.s3_options(port)
            tfs.write(_sorted_rows(rows), url, batched=True, storage_options=options)
            table.append(
                ["S3", *_figures(lambda: tfs.Reader(url, storage_options=options), size, read)]
            )
        clear(folder)
    header = ["place", *(f"shares read by 1 of {count}" for count in WORKERS)]
    header += ["classes in 256", "in 8 times 32", "slowest resume, of a new epoch's first batch"]
    print_table(f"A shuffled Loader on {size / 1e9:.1f} GB, sorted into 100 classes", header, table)
    memory.measure(["Loader"], scale, folder)


def feeding(python: Path, scale: float, folder: Path) -> dict[str, dict[str, float]]:
    """Runs benchmarks/feeding.py in its own environment, and returns its rates."""
    sys.stdout.flush()
    arguments = ["--scale", str(scale), "--rates", str(folder / "rates.json")]
    subprocess.run([python, "-m", "benchmarks.feeding", *arguments], check=True)
    rates = json.loads((folder / "rates.json").read_text())
    clear(folder)
    return rates
