"""tf-serialize convert"""

from __future__ import annotations

import argparse
import time

from rich.filesize import decimal

from tf_serialize._base.text import counted
from tf_serialize._cli.export import export, is_export
from tf_serialize._cli.salvage import without_damage
from tf_serialize._cli.terminal import printable
from tf_serialize._find.contents import Contents, assumed_kind, look
from tf_serialize._find.kinds import RECORDS
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.storage import to_path, to_paths
from tf_serialize._read.schema import stored_manifest
from tf_serialize._write.write import write

_NOT_OPTIONS = ("command", "sources", "output", "storage_options", "split", "skip_damaged")


def _chosen(sources: list[FilePath], arguments: argparse.Namespace) -> Contents:
    skips_damage = "skip_damaged" in arguments
    assumed = assumed_kind(getattr(arguments, "text", None), "csv_options" in arguments)
    found = look(sources, RECORDS if skips_damage else assumed)
    if arguments.split is not None:
        found = found.chosen(arguments.split)
    return without_damage(found, getattr(arguments, "progress", None)) if skips_damage else found


def run(arguments: argparse.Namespace) -> int:
    options = {name: v for name, v in vars(arguments).items() if name not in _NOT_OPTIONS}
    sources = to_paths(arguments.sources, arguments.storage_options)
    output = to_path(arguments.output, arguments.storage_options)
    # A URL is shown without its password.
    where = arguments.output if output.is_local else output.text
    start = time.perf_counter()
    if is_export(arguments.output):
        count = export(sources, output, arguments.split, "skip_damaged" in arguments, **options)
        sizes = [output.size()]
    else:
        result = write(_chosen(sources, arguments), output, **options)
        manifests = list(result.values()) if isinstance(result, dict) else [result]
        outputs = list(map(stored_manifest, manifests))
        count = sum(each.num_records for each in outputs)
        sizes = [shard.size for each in outputs for shard in each.shards]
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
