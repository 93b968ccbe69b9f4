"""tf-serialize convert"""

from __future__ import annotations

import argparse
import time

from rich.filesize import decimal

from tf_serialize._cli.terminal import printable
from tf_serialize._model.text import counted
from tf_serialize._store.paths import to_path
from tf_serialize._verbs.write import write

_NOT_OPTIONS = ("command", "sources", "output")


def run(arguments: argparse.Namespace) -> int:
    options = {name: v for name, v in vars(arguments).items() if name not in _NOT_OPTIONS}
    sources = arguments.sources
    start = time.perf_counter()
    result = write(sources[0] if len(sources) == 1 else sources, arguments.output, **options)
    seconds = time.perf_counter() - start
    manifests = list(result.values()) if isinstance(result, dict) else [result]
    count = sum(manifest.num_records for manifest in manifests)
    sizes = [to_path(file).size() for manifest in manifests for file in manifest.files]
    where = arguments.output + (f" ({', '.join(result)})" if isinstance(result, dict) else "")
    files = f"{counted(len(sizes), 'file')}, {decimal(sum(sizes))}"
    print(printable(f"Wrote {count:,} records to {where}: {files}, in {seconds:.1f} s"))
    return 0
