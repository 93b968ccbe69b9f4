"""tf-serialize convert"""

from __future__ import annotations

import argparse
import time

from rich.filesize import decimal

from tf_serialize._cli.export import export, is_export
from tf_serialize._cli.terminal import printable
from tf_serialize._model.text import counted
from tf_serialize._store.paths import to_path
from tf_serialize._verbs.schema import stored_manifest
from tf_serialize._verbs.write import write

_NOT_OPTIONS = ("command", "sources", "output")


def run(arguments: argparse.Namespace) -> int:
    options = {name: v for name, v in vars(arguments).items() if name not in _NOT_OPTIONS}
    sources, where = arguments.sources, arguments.output
    start = time.perf_counter()
    if is_export(where):
        count = export(sources, to_path(where), **options)
        sizes = [to_path(where).size()]
    else:
        result = write(sources[0] if len(sources) == 1 else sources, where, **options)
        manifests = list(result.values()) if isinstance(result, dict) else [result]
        outputs = list(map(stored_manifest, manifests))
        count = sum(output.num_records for output in outputs)
        sizes = [shard.size for output in outputs for shard in output.shards]
        if isinstance(result, dict):
            where += f" ({', '.join(f'{name}: {m.num_records:,}' for name, m in result.items())})"
    seconds = time.perf_counter() - start
    size, records = (
        f"{counted(len(sizes), 'file')}, {decimal(sum(sizes))}",
        counted(count, "record"),
    )
    done = (
        f"Appended, for a total of {records} in" if "append" in options else f"Wrote {records} to"
    )
    print(printable(f"{done} {where}: {size}, in {seconds:.1f} s"))
    return 0
