"""From a tf.data.Dataset of rows to files."""

from __future__ import annotations

from pathlib import Path

import tensorflow as tf

import tf_serialize as tfs
from benchmarks import workloads
from benchmarks.measure import Contender, best_rates, clear, print_ratios
from benchmarks.workloads import Columns
from benchmarks.write import check_output

ROWS = {"pairs": 10_000_000, "tabular": 2_000_000}
BATCH_SIZE = 4096
# A map that tf.data must run for each row gets a part of the rows.
MAPPED_SHARE = 20

from_slices = tf.data.Dataset.from_tensor_slices


def _checked_rates(
    contenders: dict[str, Contender], expected: Columns, out: Path, no_output: str = ""
) -> dict[str, float]:
    checked = {no_output}

    def after(name: str) -> None:
        if name not in checked:
            check_output(out, expected)
        checked.add(name)
        clear(out.parent)

    return best_rates(contenders, after)


def _from_tensors(columns: Columns, out: Path) -> dict[str, float]:
    """The times include `from_tensor_slices`, which copies the arrays, but for the one so named."""
    write, serialize = tfs.write_to(out, sync=False), tfs.serialize_example
    ready = from_slices(columns)
    runs = {
        "map": lambda: from_slices(columns).map(serialize).apply(write),
        "batch, map": lambda: from_slices(columns).batch(BATCH_SIZE).map(serialize).apply(write),
        "write(slices)": lambda: tfs.write(from_slices(columns), out, sync=False),
        "map, slices made before": lambda: ready.map(serialize).apply(write),
        "write(arrays)": lambda: tfs.write(columns, out, sync=False),
    }
    rows = workloads.count_rows(columns)
    return _checked_rates({name: Contender(rows, run) for name, run in runs.items()}, columns, out)


def _after_a_map(columns: Columns, out: Path) -> dict[str, float]:
    key, rows = next(iter(columns)), workloads.count_rows(columns)
    mapped = from_slices(columns).map(lambda row: {**row, key: row[key] * 2})
    write = tfs.write_to(out, sync=False)
    contenders = {
        "map, write_to": Contender(rows, lambda: mapped.map(tfs.serialize_example).apply(write)),
        "only iterating": Contender(
            rows, lambda: mapped.batch(BATCH_SIZE).reduce(0, lambda count, _: count + 1)
        ),
    }
    return _checked_rates(contenders, {**columns, key: columns[key] * 2}, out, "only iterating")


def measure(scale: float, folder: Path) -> None:
    """`folder` must exist, and is emptied."""
    from_tensors, after_a_map = {}, {}
    for name, rows in ROWS.items():
        workload = workloads.WORKLOADS[name]
        columns = workload.columns(scale * rows / workload.rows)
        from_tensors[name] = _from_tensors(columns, folder / "out")
        part = workloads.rows_of(columns, 0, workloads.count_rows(columns) // MAPPED_SHARE)
        after_a_map[name] = _after_a_map(part, folder / "out")
    print_ratios("Rows of from_tensor_slices to files", from_tensors, "write(arrays)")
    print_ratios("Rows of another map to files", after_a_map, "only iterating")
