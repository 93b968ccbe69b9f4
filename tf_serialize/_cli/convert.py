"""tf-serialize convert"""

from __future__ import annotations

import argparse
import time

from rich.filesize import decimal

from tf_serialize._cli.export import export, is_export
from tf_serialize._cli.terminal import printable
from tf_serialize._model.text import counted
from tf_serialize._store.paths import to_path
from tf_serialize._verbs.write import write

_NOT_OPTIONS = ("command", "sources", "output")


def run(arguments: argparse.Namespace) -> int:
    options = {name: v for name, v in vars(arguments).items() if name not in _NOT_OPTIONS}
    sources, where = arguments.sources, arguments.output
    start = time.perf_counter()
    if is_export(where):
        count, files = export(sources, to_path(where), **options), [where]
    else:
        result = write(sources[0] if len(sources) == 1 else sources, where, **options)
        manifests = list(result.values()) if isinstance(result, dict) else [result]
        count = sum(manifest.num_records for manifest in manifests)
        files = [file for manifest in manifests for file in manifest.files]
        where += f" ({', '.join(result)})" if isinstance(result, dict) else ""
    seconds = time.perf_counter() - start
    size = f"{counted(len(files), 'file')}, {decimal(sum(to_path(f).size() for f in files))}"
    print(printable(f"Wrote {count:,} records to {where}: {size}, in {seconds:.1f} s"))
    return 0
