"""From files to records, against engines that convert the same files. It can be run alone."""

from __future__ import annotations

import argparse
import functools
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

import tf_serialize as tfs
from benchmarks import chart
from benchmarks.measure import Contender, best_rates, clear, print_peak_memory, print_table

FILES = [
    *(f"{name}.jsonl" for name in ("documents", "chats", "tabular", "tokens")),
    *(f"{name}.csv" for name in ("documents", "tabular")),
    *(f"{name}.parquet" for name in ("documents", "tabular", "tokens")),
]
OTHER_FORMS = ["documents.jsonl.gz", "documents.json", "tabular.csv.gz"]
ROWS = {"documents": 50_000, "chats": 70_000, "tabular": 300_000, "tokens": 50_000}
_CHUNK_ROWS = 10_000


def _texts(rng: np.random.Generator, count: int, mean_words: int) -> list[str]:
    """Words of Zipf's frequencies, with line ends, quotes, accents and numbers among them."""
    letters = np.random.default_rng(0).choice(list("etaoinshrdlucmfwyp"), (5000, 9))
    words = ["".join(row[: 2 + n % 7]) for n, row in enumerate(letters)]
    for place, word in {9: "end.\n", 19: "so,", 59: '"said"', 99: "café", 149: "1987"}.items():
        words[place] = word
    vocabulary, sizes = np.array(words, object), rng.poisson(mean_words, count) + 1
    drawn = vocabulary[rng.zipf(1.2, sizes.sum()) % len(words)]
    return [" ".join(text) for text in np.split(drawn, np.cumsum(sizes)[:-1])]


def table_of(name: str, first: int, count: int) -> pa.Table:
    rng, ids = np.random.default_rng(first), np.arange(first, first + count)
    if name == "documents":
        return pa.table({"id": ids, "score": rng.random(count), "text": _texts(rng, count, 520)})
    if name == "tabular":
        floats = {f"f{n}": rng.normal(size=count).round(6) for n in range(13)}
        integers = {f"i{n}": rng.integers(0, 2 ** (4 + n), count) for n in range(26)}
        return pa.table({"id": ids} | floats | integers)
    sizes = rng.integers(*((2, 9) if name == "chats" else (100, 900)), count)
    offsets = pa.array(np.concatenate([[0], np.cumsum(sizes)]), pa.int32())
    if name == "tokens":
        tokens = rng.zipf(1.2, sizes.sum()) % 50_257
        return pa.table({"id": ids, "tokens": pa.ListArray.from_arrays(offsets, tokens)})
    roles = [("user", "assistant")[n % 2] for size in sizes for n in range(size)]
    turns = pa.StructArray.from_arrays([roles, _texts(rng, len(roles), 60)], ["role", "content"])
    return pa.table({"id": ids, "messages": pa.ListArray.from_arrays(offsets, turns)})


def _tables(name: str, scale: float) -> Iterator[pa.Table]:
    total = max(int(ROWS[name] * scale), 2)
    for first in range(0, total, _CHUNK_ROWS):
        yield table_of(name, first, min(_CHUNK_ROWS, total - first))


def make(path: Path, scale: float) -> pa.Table:
    """Saves the file as people do, and returns its rows."""
    name, ending, *packed = path.name.split(".")
    table, plain = pa.concat_tables(_tables(name, scale)), path.with_name(f"{name}.{ending}")
    if ending == "parquet":
        pq.write_table(table, plain, row_group_size=_CHUNK_ROWS)
    elif ending == "csv":
        pyarrow.csv.write_csv(table, plain)
    else:
        lines = (json.dumps(row) for batch in table.to_batches() for row in batch.to_pylist())
        plain.write_text(f"[{', '.join(lines)}]" if ending == "json" else "\n".join(lines) + "\n")
    if packed:
        with plain.open("rb") as source, gzip.open(path, "wb", 1) as target:
            shutil.copyfileobj(source, target)
    return table


def _with_duckdb(path: Path, out: Path) -> None:
    with duckdb.connect() as db:
        db.sql(f"FROM '{path}'").to_parquet(str(out), compression="uncompressed")


def _with_polars(path: Path, out: Path) -> None:
    scans: dict[str, Any] = {
        "jsonl": pl.scan_ndjson,
        "csv": pl.scan_csv,
        "parquet": pl.scan_parquet,
    }
    scans[path.name.split(".")[1]](path).sink_ipc(out, compression="uncompressed")


def _with_pyarrow(path: Path, out: Path) -> None:
    readers: dict[str, Any] = {
        "jsonl": pyarrow.json.read_json,
        "csv": functools.partial(
            pyarrow.csv.read_csv, parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True)
        ),
        "parquet": pq.read_table,
    }
    table = readers[path.name.split(".")[1]](path)
    with pa.ipc.new_file(out, table.schema) as writer:
        writer.write(table)


def _rates(path: Path, scale: float) -> dict[str, float]:
    """Returns each contender's MB a second, of the file without its compression."""
    table, out = make(path, scale), path.with_name("out")
    size = path.with_name(path.name.removesuffix(".gz")).stat().st_size
    runs: dict[str, Callable[[Path, Path], object]] = {
        "tfs.write": functools.partial(tfs.write, sync=False),
        "DuckDB": _with_duckdb,
    }
    if path.suffix != ".json":
        runs |= {"Polars": _with_polars, "pyarrow": _with_pyarrow}

    def check_and_remove(name: str) -> None:
        if name != "tfs.write":
            out.unlink()
            return
        if not tfs.Reader(out).to_arrow().cast(table.schema).equals(table):
            raise SystemExit(f"{path.name} was converted wrongly")
        shutil.rmtree(out)

    contenders = {n: Contender(size, functools.partial(run, path, out)) for n, run in runs.items()}
    return {name: rate / 1e6 for name, rate in best_rates(contenders, check_and_remove).items()}


def _peak_memory(path: Path, copies: int) -> str:
    """Converts one file that has the rows so many times, in a process of its own."""
    large = path.with_name(f"large{path.suffix}")
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        pq.write_table(pa.concat_tables([table] * copies), large, row_group_size=_CHUNK_ROWS)
    else:
        content = path.read_bytes()
        rows = content.partition(b"\n")[2] if path.suffix == ".csv" else content
        with large.open("wb") as target:
            target.writelines([content, *[rows] * (copies - 1)])
    command = [sys.executable, "-m", "benchmarks.files", "--memory-of", str(large)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def _print_own_memory(path: Path) -> None:
    def convert() -> int:
        return tfs.write(path, path.with_name("out"), sync=False, overwrite=True).num_records > 0

    print_peak_memory(convert, 1)


def measure(scale: float, folder: Path, names: list[str]) -> dict[str, Any]:
    """Returns the rates of the nine files, for the chart. Named files get no figures of memory."""
    found, table = {}, []
    for name in names or [*FILES, *OTHER_FORMS]:
        found[name] = rates = _rates(folder / name, scale)
        ours, *others = rates
        fastest = max(others, key=rates.__getitem__)
        rates["fastest"] = rates[fastest]
        row = [name, f"{rates[ours]:.0f}", f"{fastest}, {rates[fastest]:.0f}"]
        row.append(f"{rates[ours] / rates[fastest]:.2f}")
        peaks = [
            _peak_memory(folder / name, copies) for copies in (1, 10) if name in FILES and not names
        ]
        table.append([*row, " and ".join(peaks)])
        clear(folder)
    header = ["file", "MB/s", "the fastest engine", "share", "peak MB, and at ten times the size"]
    print_table(f"From a file to records, with {_versions()}", header, table)
    return {name: rates for name, rates in found.items() if name in FILES}


def _versions() -> str:
    return ", ".join(f"{each.__name__} {each.__version__}" for each in (duckdb, pl, pa))


def _panel(rates: dict[str, Any]) -> chart.Panel:
    return chart.Panel(
        "Converting files, beside engines that write Parquet or Arrow",
        {name.replace("documents", "docs").replace(".", "\n"): own for name, own in rates.items()},
        {name: name for name in ("tfs.write", "DuckDB", "Polars", "pyarrow")},
        "fastest",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.files")
    parser.add_argument("names", nargs="*", help="such as tabular.csv; by default, all")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--memory-of", type=Path, help="only prints the peak for this file")
    options = parser.parse_args()
    if options.memory_of:
        return _print_own_memory(options.memory_of)
    with tempfile.TemporaryDirectory() as temporary:
        rates = measure(options.scale, Path(temporary), options.names)
    if options.chart:
        chart.draw([_panel(rates)], _versions(), options.chart)


if __name__ == "__main__":
    main()
