"""tf-serialize inspect"""

from __future__ import annotations

import argparse
import base64
import json
from typing import Any

from google.protobuf.message import DecodeError
from rich.filesize import decimal

from tf_serialize._base.text import align, counted
from tf_serialize._cli.code import reader_code
from tf_serialize._cli.records import stored_values
from tf_serialize._cli.terminal import printable
from tf_serialize._format import infer
from tf_serialize._format.contents import Contents, look
from tf_serialize._format.kinds import RECORDS
from tf_serialize._format.shards import ShardFile, check_sizes, count_records, open_records
from tf_serialize._fs.storage import to_paths
from tf_serialize._native.scan import KeyCounts
from tf_serialize._schema.record_type import RecordType

_SHOWN_VALUES = 8
_SHOWN_CHARACTERS = 60


def _shown(value: object, short: bool) -> str:
    if isinstance(value, list):
        some = value[:_SHOWN_VALUES] if short else value
        more = f", ... {len(value):,} in all" if len(some) < len(value) else ""
        return f"[{', '.join(_shown(item, short) for item in some)}{more}]"
    if isinstance(value, dict):
        return f"<{len(base64.b64decode(value['base64'])):,} bytes>"
    if isinstance(value, str):
        cut = short and len(value) > _SHOWN_CHARACTERS
        return f"{value[:_SHOWN_CHARACTERS]!r}..." if cut else repr(value)
    return (
        f"{value:.7g}" if isinstance(value, float) else "missing" if value is None else str(value)
    )


def _describe_key(counts: KeyCounts) -> dict[str, Any]:
    return {
        "records": counts.records,
        "bytes": counts.size,
        "fewest_values": min(counts.fewest, counts.most),
        "most_values": counts.most,
        "feature_list": bool(counts.is_list),
        "problem": infer.unreadable(counts),
    }


def _record_lines(number: int, record: dict[str, Any], short: bool = True) -> list[str]:
    shown = [(printable(key), _shown(values, short)) for key, values in record.items()]
    return [f"Record {number}", *align(shown)]


def _show_row(files: list[ShardFile], row: int, as_json: bool) -> int:
    """With a stored seek index, it reads only the few kilobytes around the row."""
    records, count = open_records(files), count_records(files) or 0
    if not -count <= row < count:
        raise IndexError(f"there is no row {row:,}: the files hold {counted(count, 'record')}")
    try:
        record = stored_values(records.record(row % count))
    except DecodeError:
        raise ValueError(
            f"row {row:,} is not a tf.train.Example or tf.train.SequenceExample"
        ) from None
    lines = _record_lines(row % count, record, short=False)
    print(json.dumps(record, indent=2) if as_json else "\n".join(map(printable, lines)))
    return 0


def _print_report(report: dict[str, Any], record_type: RecordType | None) -> None:
    files = report["files"]
    kinds = sorted({(file["compression"] or "uncompressed").lower() for file in files})
    lines = [
        f"{counted(report['num_records'], 'record')} in {counted(len(files), 'file')}, "
        f"{decimal(sum(file['bytes'] for file in files))}, {' and '.join(kinds)}"
    ]
    if record_type:
        lines += ["", *str(record_type).split("\n")]
    total = max(sum(key["bytes"] for key in report["keys"].values()), 1)
    rows = [("key", "records", "values", "bytes", "share", "")]
    for name, key in report["keys"].items():
        counts = " to ".join(map(str, sorted({key["fewest_values"], key["most_values"]})))
        size, share = decimal(key["bytes"]), f"{key['bytes'] / total:.1%}"
        rows.append(
            (printable(name), f"{key['records']:,}", counts, size, share, key["problem"] or "")
        )
    lines += ["", "Stored", *align(rows)]
    for number, record in enumerate(report["first_records"]):
        lines += ["", *_record_lines(number, record)]
    print("\n".join(map(printable, lines)))


def _describe(
    files: list[ShardFile], arguments: argparse.Namespace
) -> tuple[dict[str, Any], RecordType | None]:
    catalog = infer.stored_catalog(files)
    record_type = catalog.select() if catalog else None
    found = {} if arguments.code and record_type else infer.survey(files, index=True)
    count = count_records(files) or 0
    readable = {key: counts for key, counts in found.items() if not infer.unreadable(counts)}
    if record_type is None and readable:
        record_type = infer.inferred_type(readable, count)
    if arguments.code:
        return {}, record_type
    first_records = open_records(files).records(range(min(arguments.records, count)))
    report = {
        "num_records": count,
        "files": [
            {
                "path": file.path.text,
                "records": file.summary and file.summary.records,
                "bytes": file.summary and file.summary.size,
                "compression": file.compression,
            }
            for file in files
        ],
        "schema": record_type and record_type.to_document(),
        "keys": {key: _describe_key(found[key]) for key in sorted(found)},
        "first_records": list(map(stored_values, first_records)),
    }
    return report, record_type


def _checked_files(contents: Contents) -> list[ShardFile]:
    files = contents.shards()
    check_sizes(files)
    return files


def _show_splits(splits: dict[str, Contents], arguments: argparse.Namespace) -> int:
    found = {name: _describe(_checked_files(own), arguments) for name, own in splits.items()}
    if arguments.json:
        print(json.dumps({"splits": {name: found[name][0] for name in found}}, indent=2))
        return 0
    for number, name in enumerate(found):
        if number:
            print()
        print(printable(f"Split {name}: "), end="")
        _print_report(*found[name])
    return 0


def run(arguments: argparse.Namespace) -> int:
    found = look(to_paths(arguments.paths, arguments.storage_options), RECORDS)
    # A row, or the code that reads the files, belongs to one split.
    if found.splits and arguments.row is None and not arguments.code:
        return _show_splits(found.splits, arguments)
    files = _checked_files(found.chosen(None))
    if arguments.row is not None:
        return _show_row(files, arguments.row, arguments.json)
    report, record_type = _describe(files, arguments)
    if arguments.code:
        if record_type is None:
            raise ValueError("the files hold no features that could be parsed")
        print(reader_code(files, record_type))
    elif arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print_report(report, record_type)
    return 0
