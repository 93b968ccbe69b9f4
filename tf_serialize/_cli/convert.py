"""tf-serialize convert"""

from __future__ import annotations

import argparse
import time

from rich.filesize import decimal

from _tf_serialize_main import printable
from tf_serialize._write import write

_NOT_OPTIONS = ("command", "sources", "output")


def run(arguments: argparse.Namespace) -> int:
    options = {name: v for name, v in vars(arguments).items() if name not in _NOT_OPTIONS}
    sources = arguments.sources
    start = time.perf_counter()
    result = write(sources[0] if len(sources) == 1 else sources, arguments.output, **options)
    seconds = time.perf_counter() - start
    manifests = list(result.values()) if isinstance(result, dict) else [result]
    shards = [shard for manifest in manifests for shard in manifest._shards]
    splits = f" ({', '.join(result)})" if isinstance(result, dict) else ""
    print(
        printable(
            f"Wrote {sum(shard.records for shard in shards):,} records "
            f"to {arguments.output}{splits}: "
            f"{len(shards):,} file{'s' * (len(shards) != 1)}, "
            f"{decimal(sum(shard.size for shard in shards))}, in {seconds:.1f} s"
        )
    )
    return 0
