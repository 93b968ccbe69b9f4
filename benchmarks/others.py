"""Compression, growth and TFDS."""

from __future__ import annotations

import cProfile
import os
import pstats
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_serialize as tfs
from benchmarks import workloads
from benchmarks.measure import Contender, best_rates, clear, print_table
from benchmarks.workloads import Columns
from benchmarks.write import stock_write


def gzip(columns: Columns, folder: Path) -> list[str]:
    """The same ready records, through both writers."""
    tensor = tfs.serialize_example({name: tf.constant(a) for name, a in columns.items()})
    records, path = tensor.numpy().tolist(), folder / "out.tfrecord.gz"

    def ours(level: int | None) -> None:
        with tfs.Writer(path, compression_level=level, sync=False) as writer:
            writer.write(tensor)

    sizes = {}

    def after(name: str) -> None:
        if name not in sizes:
            found = tf.data.TFRecordDataset(str(path), "GZIP").batch(len(records))
            if next(iter(found)).numpy().tolist() != records:
                raise SystemExit(f"gzip: {name} wrote wrong records")
        sizes[name] = path.stat().st_size
        clear(folder)

    rates = best_rates(
        {
            "default": Contender(1, lambda: ours(None)),
            "level 1": Contender(1, lambda: ours(1)),
            "stock": Contender(1, lambda: stock_write(path, records, "GZIP")),
        },
        after,
    )
    return [f"{of[n] / of['stock']:.3f}" for n in ("default", "level 1") for of in (rates, sizes)]


def _table(rows: int, features: int, values: int) -> Any:
    rng = np.random.default_rng(0)
    array = rng.integers(0, 10**6, (rows, values))
    return workloads.list_table({f"f{i:04}": array for i in range(features)})


def growth(folder: Path) -> None:
    def writing(table: Any) -> Contender:
        return Contender(1, lambda: tfs.write(table, folder / "out", sync=False))

    rows = []
    for name, small, large in [
        ("rows", (100_000, 40, 1), (1_000_000, 40, 1)),
        ("features", (100_000, 40, 1), (100_000, 400, 1)),
        ("values in a record", (40_000, 1, 512), (40_000, 1, 5120)),
    ]:
        pair = {"small": writing(_table(*small)), "large": writing(_table(*large))}
        rates = best_rates(pair, lambda _: clear(folder))
        rows.append([name, f"{rates['small'] / rates['large']:.1f}"])
    print_table("Time at ten times the size", ["ten times the", "times as long"], rows)


def python_share(folder: Path) -> None:
    """Profiles the calling thread, which waits while the native call runs on another."""
    count = 100
    batches = _table(1024, 1000, 1).to_batches() * count
    profile = cProfile.Profile()
    profile.runcall(tfs.write, batches, folder / "out", sync=False)
    clear(folder)
    timings = pstats.Stats(profile).stats.items()  # type: ignore[attr-defined]
    each = [timing for _, timing in timings if timing[1] == count]
    total, python = max(timing[3] for timing in each), sum(timing[2] for timing in each)
    row = [f"{seconds / count * 1e3:.1f}" for seconds in (total, python)]
    header = ["ms a batch", "of which in the functions that run for each batch"]
    print_table("Arrow batches of 1,024 rows and 1,000 columns", header, [row])


def tfds(columns: Columns, folder: Path) -> None:
    import tensorflow_datasets

    import tf_serialize.tfds

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    tensorflow_datasets.disable_progress_bar()
    few = workloads.rows_of(columns, 0, 5000)

    class Theirs(tensorflow_datasets.core.GeneratorBasedBuilder):
        VERSION = tensorflow_datasets.core.Version("1.0.0")

        def _info(self) -> Any:
            features = tensorflow_datasets.features.FeaturesDict(
                {k: a.dtype.type for k, a in few.items()}
            )
            return tensorflow_datasets.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, _: Any) -> Any:
            return {"train": self._generate_examples()}

        def _generate_examples(self) -> Any:
            for row in range(workloads.count_rows(few)):
                yield row, {name: array[row] for name, array in few.items()}

    def after(name: str) -> None:
        path = next(folder.rglob("dataset_info.json")).parent
        count = (
            tensorflow_datasets.builder_from_directory(os.fspath(path))
            .info.splits["train"]
            .num_examples
        )
        if count != contenders[name].rows:
            raise SystemExit(f"{name} wrote {count} examples")
        clear(folder)

    contenders = {
        "tf_serialize.tfds": Contender(
            workloads.count_rows(columns),
            lambda: tf_serialize.tfds.write({"train": columns}, folder / "out", name="ours"),
        ),
        "GeneratorBasedBuilder": Contender(
            5000, lambda: Theirs(data_dir=folder).download_and_prepare()
        ),
    }
    rates = best_rates(contenders, after)
    print_table(
        "TFDS, tabular: rows a second", list(rates), [[f"{r:,.0f}" for r in rates.values()]]
    )
