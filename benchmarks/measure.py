"""Timing, checking and printing."""

from __future__ import annotations

import os
import re
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

ROUNDS = 3
# So long a loader is left to use up what it has prepared, and so long is it then timed.
_WARM_SECONDS, _TIMED_SECONDS = 0.5, 1.5
_Name = TypeVar("_Name")


class Contender(NamedTuple):
    rows: int
    run: Callable[[], Any]


def best_rates(
    contenders: Mapping[str, Contender], after: Callable[[str], None] = lambda name: None
) -> dict[str, float]:
    """Rows a second: the contenders run in turn, and each keeps its best round.

    `after` runs, untimed, after each.
    """
    rates = dict.fromkeys(contenders, 0.0)
    for _ in range(ROUNDS):
        for name, (rows, run) in contenders.items():
            start = time.perf_counter()
            run()
            rates[name] = max(rates[name], rows / (time.perf_counter() - start))
            after(name)
    return rates


def _rate_over(seconds: float, counts: Iterator[int]) -> float:
    rows, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        rows += next(counts)
    return rows / (time.perf_counter() - start)


def best_steady_rates(
    contenders: Mapping[_Name, Iterator[int]], slowness: float = 1
) -> dict[_Name, float]:
    """The same for loaders that run on without end, and give the rows of each batch.

    `slowness` stretches the times, for loaders whose buffers last long.
    """
    rates = dict.fromkeys(contenders, 0.0)
    for _ in range(ROUNDS):
        for name, counts in contenders.items():
            # The one before fills its buffers meanwhile.
            _rate_over(slowness * _WARM_SECONDS, counts)
            rates[name] = max(rates[name], _rate_over(slowness * _TIMED_SECONDS, counts))
    return rates


def anonymous_bytes() -> int:
    """The memory that this process holds and no file backs."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) << 10


def print_peak_memory(count_rows: Callable[[], int], rows: int) -> None:
    """Prints the most MB that the work takes. The process must end afterwards."""
    idle = peak = anonymous_bytes()

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, anonymous_bytes())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    if count_rows() != rows:
        raise SystemExit("records are missing")
    print(f"{(max(peak, anonymous_bytes()) - idle) / 1e6:.0f}")


def clear(folder: Path) -> None:
    """Also waits for the disk, so that one contender's writes do not slow the next."""
    shutil.rmtree(folder)
    folder.mkdir()
    os.sync()


def drain(items: Iterable[Any]) -> None:
    deque(items, maxlen=0)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |", flush=True)


def print_ratios(title: str, results: Mapping[str, Mapping[str, float]], peer: str) -> None:
    names = list(next(iter(results.values())))
    rows = [
        [workload, f"{rates[names[0]]:,.0f}", *(f"{rates[n] / rates[peer]:.2f}" for n in names)]
        for workload, rates in results.items()
    ]
    print_table(f"{title}, as multiples of {peer}", ["workload", "our rows/s", *names], rows)
