"""S3 on this machine, through a proxy that delays each request, against s3fs alone."""

from __future__ import annotations

import contextlib
from pathlib import Path

import numpy as np

import tf_serialize as tfs
from benchmarks import workloads
from benchmarks.measure import Contender, best_rates, clear, print_table
from benchmarks.workloads import Columns
from tests import servers

DELAY_SECONDS = 0.02


def _against_s3fs(columns: Columns, size: int, port: int, folder: Path) -> list[str]:
    import s3fs

    options, rows = servers.s3_options(port), workloads.count_rows(columns)
    store = s3fs.S3FileSystem(use_listings_cache=False, **options)
    shards = [Path(file).read_bytes() for file in tfs.write(columns, folder / "out").files]
    ours = f"s3://{servers.BUCKET}/ours"
    theirs = {f"{servers.BUCKET}/theirs/{n}": shard for n, shard in enumerate(shards)}

    def write() -> None:
        tfs.write(columns, ours, overwrite=True, storage_options=options)

    def read() -> None:
        batches = tfs.Reader(ours, storage_options=options).batches(size)
        labels = np.concatenate([batch["label"] for batch in batches])
        if not np.array_equal(labels, columns["label"]):
            raise SystemExit("Reader gave wrong rows from S3")

    # s3fs moves all the shards at once, and sends the parts of each at once too.
    rates = best_rates(
        {
            "write": Contender(rows, write),
            "pipe": Contender(rows, lambda: store.pipe(theirs)),
            "read": Contender(rows, read),
            "cat": Contender(rows, lambda: store.cat(list(theirs))),
        }
    )
    if list(map(store.cat_file, tfs.Reader(ours, storage_options=options).files)) != shards:
        raise SystemExit("the shards on S3 are not the local ones")
    megabytes = sum(map(len, shards)) / rows / 1e6
    return [
        figure
        for mine, other in [("write", "pipe"), ("read", "cat")]
        for figure in (f"{rates[mine] * megabytes:,.0f}", f"{rates[mine] / rates[other]:.2f}")
    ]


def measure(cases: dict[str, tuple[Columns, int]], folder: Path) -> None:
    if not servers.find_seaweedfs():
        print("\nS3 is left out, since SeaweedFS is not installed.")
        return
    rows = []
    for name, (columns, size) in cases.items():
        with contextlib.ExitStack() as stack:
            port = stack.enter_context(servers.seaweedfs(folder))
            port = stack.enter_context(servers.delayed(port, DELAY_SECONDS, folder))
            rows.append([name, *_against_s3fs(columns, size, port, folder)])
        clear(folder)
    header = ["workload", "write MB/s", "of s3fs", "read MB/s", "of s3fs"]
    print_table(f"S3, with {DELAY_SECONDS * 1000:g} ms added to each request", header, rows)
