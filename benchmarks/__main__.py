"""Runs the benchmarks and prints their tables."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

from benchmarks import (
    chart,
    datasets,
    encode,
    float64,
    grouping,
    indexed,
    loader,
    many,
    memory,
    others,
    read,
    rows,
    stores,
    text,
    tfds_folder,
    views,
    write,
)
from benchmarks.measure import print_ratios, print_table
from benchmarks.workloads import WORKLOADS, taxi
from tf_serialize._native.deflate import LIBRARIES
from tf_serialize._native.library import vector_path

PARTS = [
    "read",
    "reader",
    "feeding",
    "loader",
    "views",
    "grouping",
    "text",
    "encode",
    "write",
    "files",
    "sources",
    "float64",
    "shuffle",
    "gzip",
    "stores",
    "datasets",
    "rows",
    "ragged",
    "call",
    "growth",
    "many",
    "tfds",
    "tfds_folder",
    "indexed",
    "memory",
]


def describe_machine() -> str:
    info = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    return (
        f"{info.get('model name')} (family {info.get('cpu family')}, model {info.get('model')}), "
        f"{len(os.sched_getaffinity(0))} cores, {vector_path()}, TensorFlow {tf.__version__}"
    )


def main() -> None:
    workloads = dict(WORKLOADS)
    if "TFS_TEST_DATA" in os.environ:
        workloads["taxi"] = taxi(os.path.join(os.environ["TFS_TEST_DATA"], "csv/chicago_taxi.csv"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=list(workloads))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--chart", type=Path, default=Path("build/speed.png"))
    parser.add_argument(
        "--torch-python", type=Path, default=Path("build/bench-torch-venv/bin/python")
    )
    options = parser.parse_args()
    parts, scale = options.parts, options.scale
    chosen = [workloads[name] for name in options.workloads]

    def run_beside(module: str, *arguments: str) -> None:
        """Runs a part in the other environment, since tfx-bsl holds pyarrow back in this one."""
        sys.stdout.flush()
        subprocess.run([options.torch_python, "-m", f"benchmarks.{module}", *arguments], check=True)

    print(describe_machine(), *LIBRARIES, sep=", ")
    panels: list[chart.Panel] = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "work")
        folder.mkdir()
        if "read" in parts:
            cases = [(w.name, w, read.BATCH_SIZES[w.name], scale, "") for w in chosen]
            if (tabular := workloads["tabular"]) in chosen:
                cases.append(("tabular", tabular, 32, scale / 4, ""))
                cases.append(("tabular, gzip", tabular, 4096, scale / 2, "GZIP"))
            results = [
                (name, size, read.against_stock(w.columns(part), size, folder, compression))
                for name, w, size, part, compression in cases
            ]
            table = [[name, *read.figures(size, rates)] for name, size, rates in results]
            print_table("Read, as multiples of the stock pipelines", read.HEADER, table)
            panels.append(
                chart.Panel(
                    "Reading: from files to batches",
                    {name: rates for name, _, rates in results[: len(chosen)]},
                    {
                        "Reader.dataset": "dataset",
                        "Reader.batches": "batches",
                        "stock tf.data": "best stock",
                    },
                    "best stock",
                )
            )
        if "reader" in parts:
            for measure in (read.some_columns, read.random_rows, read.opening):
                measure(workloads["tabular"].columns(scale), folder)
            read.mixing(scale, folder)
            memory.measure(["Reader.batches", "Reader.dataset"], scale, folder)
        if "feeding" in parts:
            rates = loader.feeding(options.torch_python, scale, folder)
            bars = {
                "tfs.Loader": "Loader",
                "Streaming": "Streaming",
                "Lance": "Lance",
                "Grain": "Grain",
            }
            panels.append(chart.Panel("Feeding PyTorch, shuffled", rates, bars, "fastest peer"))
        if "loader" in parts:
            loader.measure(scale, folder)
        if "views" in parts:
            ratios = views.measure(workloads["tabular"].columns(scale), scale, folder)
            rates = {name: {"view": ratio, "rival": 1.0} for name, ratio in ratios.items()}
            bars = {"Reader.batches of the view": "view", "what it is measured against": "rival"}
            panels.append(chart.Panel("Views, shuffled", rates, bars, "rival"))
        if "grouping" in parts:
            grouping.measure(scale, folder)
        if "text" in parts:
            text.measure(scale, folder)
        if "encode" in parts:
            rates = {w.name: encode.measure(w, w.columns(scale)) for w in chosen}
            print_ratios("Encode", rates, "tfx-bsl")
        if "write" in parts:
            rates = {w.name: write.against_peers(w, w.columns(scale), folder) for w in chosen}
            print_ratios("Write from Arrow", rates, "tfx-bsl")
            table = [[n, f"{r['tf_serialize'] / r['bare write']:.2f}"] for n, r in rates.items()]
            print_table("The same, as a fraction of the bare write", ["workload", "ratio"], table)
            bars = {
                "tfs.write": "tf_serialize",
                "tf.train.Example loop": "tutorial",
                "tfx-bsl": "tfx-bsl",
            }
            panels.insert(0, chart.Panel("Writing: from memory to files", rates, bars, "tfx-bsl"))
        if "files" in parts:
            figure = options.chart.with_name("files.png")
            run_beside("files", "--scale", str(scale), "--chart", str(figure))
        if panels:
            chart.draw(panels, describe_machine(), options.chart)
        if "sources" in parts:
            rates = {w.name: write.by_source(w, w.columns(scale / 2), folder) for w in chosen}
            print_ratios("Write from each source", rates, "Dataset")
        if "float64" in parts:
            float64.measure(scale, folder)
        if "shuffle" in parts:
            # Seven times tabular or images is over ten times the shuffle's memory.
            sources = [(w, "in memory", 1) for w in chosen]
            sources += [(w, "a stream", 7) for w in chosen if w.name in ("tabular", "images")]
            table = [
                [w.name, source, *write.shuffled(w.columns(scale), repeats, folder)]
                for w, source, repeats in sources
            ]
            header = ["workload", "source", "GB", "rows/s", "ratio"]
            print_table("shuffle=True, against the same write without", header, table)
            memory.measure(["shuffle"], scale, folder)
        if "gzip" in parts:
            tables = [w for w in chosen if w.name in ("tabular", "taxi")]
            table = [[w.name, *others.gzip(w.columns(scale / 10), folder)] for w in tables]
            header = ["workload", "default: rate", "size", "level 1: rate", "size"]
            print_table("gzip, as multiples of tf.io.TFRecordWriter", header, table)
        if "stores" in parts:
            labelled = [w for w in chosen if w.name in ("tabular", "images")]
            stores.measure(
                {w.name: (w.columns(scale), read.BATCH_SIZES[w.name]) for w in labelled}, folder
            )
        if "datasets" in parts:
            datasets.measure(scale, folder)
        if "rows" in parts:
            rows.python_rows(scale, folder)
            rows.image_folder(scale, folder)
        if "ragged" in parts:
            encode.ragged_against_dense(scale)
        if "call" in parts:
            encode.cost_of_a_call()
        if "growth" in parts:
            others.growth(folder)
            others.python_share(folder)
        if "many" in parts:
            many.measure(folder)
        if "tfds" in parts:
            others.tfds(workloads["tabular"].columns(scale), folder)
        if "tfds_folder" in parts:
            tfds_folder.measure(scale, folder)
        if "indexed" in parts:
            indexed.measure(scale, folder)
        if "memory" in parts:
            memory.measure(["dataset", "npy"], scale, folder)


main()
