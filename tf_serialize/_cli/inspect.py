"""tf-serialize inspect"""

from __future__ import annotations

import argparse
import json
from typing import Any

from google.protobuf.message import DecodeError
from rich.filesize import decimal

from tf_serialize._base.text import align, counted
from tf_serialize._cli.code import reader_code
from tf_serialize._cli.records import as_json, stored_lists
from tf_serialize._cli.splits import named_records
from tf_serialize._cli.terminal import printable
from tf_serialize._cli.values import meant_values, tensor_keys
from tf_serialize._find import infer
from tf_serialize._find.contents import Contents
from tf_serialize._format.shards import (
    ShardFile,
    check_sizes,
    count_records,
    metadata_of,
    open_records,
)
from tf_serialize._native.scan import KeyCounts
from tf_serialize._schema.record_type import RecordType

_SHOWN_VALUES = 8
_SHOWN_CHARACTERS = 60
# At least so many records are looked at for serialized tensors.
_SAMPLED_RECORDS = 4


def _shown(value: object, short: bool) -> str:
    if isinstance(value, list):
        some = value[:_SHOWN_VALUES] if short else value
        more = f", ... {len(value):,} in all" if len(some) < len(value) else ""
        return f"[{', '.join(_shown(item, short) for item in some)}{more}]"
    if isinstance(value, bytes):
        try:
            text = value.decode()
        except UnicodeDecodeError:
            return f"<{len(value):,} bytes>"
        cut = short and len(text) > _SHOWN_CHARACTERS
        return f"{text[:_SHOWN_CHARACTERS]!r}..." if cut else repr(text)
    # A FloatList has float32's digits. Decoded numbers are NumPy's, which know their own.
    if type(value) is float:
        return f"{value:.7g}"
    return "missing" if value is None else str(value)


def _describe_key(counts: KeyCounts, is_tensor: bool) -> dict[str, Any]:
    return {
        "records": counts.records,
        "bytes": counts.size,
        "fewest_values": min(counts.fewest, counts.most),
        "most_values": counts.most,
        "feature_list": bool(counts.is_list),
        "problem": infer.unreadable(counts),
        "looks_like_tensor": is_tensor,
    }


def _record_lines(
    number: int, record: dict[str, Any], record_type: RecordType | None, short: bool = True
) -> list[str]:
    meant = meant_values(record, record_type)
    shown = [(printable(key), _shown(values, short)) for key, values in meant.items()]
    return [f"Record {number}", *align(shown)]


def _file_of(files: list[ShardFile], row: int) -> ShardFile:
    """Returns the file with this row or, if records were dealt, some shard of the same output."""
    for file in files:
        row -= count_records([file]) or 0
        if row < 0:
            break
    return file


def _show_row(files: list[ShardFile], row: int, for_programs: bool) -> int:
    """Prints one row in full. With a seek index, it reads only a few kilobytes around the row."""
    records, count = open_records(files), count_records(files) or 0
    if not -count <= row < count:
        raise IndexError(f"there is no row {row:,}: the files hold {counted(count, 'record')}")
    try:
        record = stored_lists(records.record(row % count))
    except DecodeError:
        raise ValueError(
            f"row {row:,} is not a tf.train.Example or tf.train.SequenceExample"
        ) from None
    if for_programs:
        print(json.dumps(as_json(record), indent=2))
        return 0
    # Only the type of the row's own file says how that row is stored.
    catalog = infer.stored_catalog([_file_of(files, row % count)])
    lines = _record_lines(row % count, record, catalog.select() if catalog else None, short=False)
    print("\n".join(map(printable, lines)))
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
    if metadata := report["metadata"]:
        shown = [(printable(k), json.dumps(v, ensure_ascii=False)) for k, v in metadata.items()]
        lines += ["", "Metadata", *align(shown)]
    total = max(sum(key["bytes"] for key in report["keys"].values()), 1)
    rows = [("key", "records", "values", "bytes", "share", "")]
    for name, key in report["keys"].items():
        counts = " to ".join(map(str, sorted({key["fewest_values"], key["most_values"]})))
        size, share = decimal(key["bytes"]), f"{key['bytes'] / total:.1%}"
        rows.append(
            (printable(name), f"{key['records']:,}", counts, size, share, key["problem"] or "")
        )
    lines += ["", "Stored", *align(rows)]
    if tensors := [name for name, key in report["keys"].items() if key["looks_like_tensor"]]:
        schema = json.dumps(dict.fromkeys(tensors, "tensor"), ensure_ascii=False)
        lines += [
            "",
            f"Some keys look like tf.io.serialize_tensor's output. Read with schema={schema}",
        ]
    for number, record in enumerate(report["first_records"]):
        lines += ["", *_record_lines(number, record, record_type)]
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
    rows = range(min(max(arguments.records, _SAMPLED_RECORDS), count))
    sample = list(map(stored_lists, open_records(files).records(rows)))
    tensors = tensor_keys(sample, record_type)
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
        "metadata": metadata_of(files),
        "keys": {key: _describe_key(found[key], key in tensors) for key in sorted(found)},
        "first_records": sample[: arguments.records],
    }
    return report, record_type


def _for_programs(report: dict[str, Any]) -> dict[str, Any]:
    return report | {"first_records": as_json(report["first_records"])}


def _checked_files(contents: Contents) -> list[ShardFile]:
    files = contents.shards()
    check_sizes(files)
    return files


def _show_splits(splits: dict[str, Contents], arguments: argparse.Namespace) -> int:
    found = {name: _describe(_checked_files(own), arguments) for name, own in splits.items()}
    if arguments.json:
        reports = {name: _for_programs(report) for name, (report, _) in found.items()}
        print(json.dumps({"splits": reports}, indent=2))
        return 0
    for number, name in enumerate(found):
        if number:
            print()
        print(printable(f"Split {name}: "), end="")
        _print_report(*found[name])
    return 0


def run(arguments: argparse.Namespace) -> int:
    found = named_records(arguments)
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
        print(json.dumps(_for_programs(report), indent=2))
    else:
        _print_report(report, record_type)
    return 0
