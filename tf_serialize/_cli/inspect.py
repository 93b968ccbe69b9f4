"""tf-serialize inspect"""

from __future__ import annotations

import argparse
import base64
import json
import math
from typing import Any

import tensorflow as tf
from rich.filesize import decimal

from _tf_serialize_main import printable
from tf_serialize._cli.code import reader_code
from tf_serialize._files import filesystem as fs
from tf_serialize._files import infer, records
from tf_serialize._files.locate import ShardGroup, locate
from tf_serialize._native.scan import KeySummary
from tf_serialize._schema.schema import Schema
from tf_serialize._table import align

_SHOWN_VALUES = 8
_SHOWN_CHARACTERS = 60


def _json_value(value: Any) -> Any:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return value if math.isfinite(value) else str(value)


def _values(feature: tf.train.Feature) -> list[Any] | None:
    kind = feature.WhichOneof("kind")
    return kind and [_json_value(value) for value in getattr(feature, kind).value]


def _first_records(groups: list[ShardGroup], count: int) -> list[dict[str, Any]]:
    first = []
    for record in records.chunks_in_order(groups).unbatch().take(count) if count else ():
        # An Example is a SequenceExample with only a context.
        message = tf.train.SequenceExample.FromString(record.numpy())
        shown = {key: _values(value) for key, value in sorted(message.context.feature.items())}
        for key, steps in sorted(message.feature_lists.feature_list.items()):
            shown[f"{key}/steps" if key in shown else key] = list(map(_values, steps.feature))
        first.append(shown)
    return first


def _short(value: Any) -> str:
    if isinstance(value, list):
        more = f", ... {len(value):,} in all" if len(value) > _SHOWN_VALUES else ""
        return f"[{', '.join(map(_short, value[:_SHOWN_VALUES]))}{more}]"
    if isinstance(value, dict):
        return f"<{len(base64.b64decode(value['base64'])):,} bytes>"
    if isinstance(value, str):
        return repr(value[:_SHOWN_CHARACTERS]) + "..." * (len(value) > _SHOWN_CHARACTERS)
    return (
        f"{value:.7g}" if isinstance(value, float) else "missing" if value is None else str(value)
    )


def _describe_key(summary: KeySummary) -> dict[str, Any]:
    return {
        "records": summary.records,
        "bytes": summary.size,
        "fewest_values": min(summary.fewest, summary.most),
        "most_values": summary.most,
        "feature_list": bool(summary.is_list),
        "problem": infer.unreadable(summary),
    }


def _print_report(report: dict[str, Any], schema: Schema | None) -> None:
    files = report["files"]
    kinds = sorted({(file["compression"] or "uncompressed").lower() for file in files})
    lines = [
        f"{report['num_records']:,} records in {len(files):,} file{'s' * (len(files) != 1)}, "
        f"{decimal(sum(file['bytes'] for file in files))}, {' and '.join(kinds)}"
    ]
    if schema:
        lines += ["", *repr(schema).split("\n")]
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
        shown = [(printable(key), _short(values)) for key, values in record.items()]
        lines += ["", f"Record {number}", *align(shown)]
    print("\n".join(map(printable, lines)))


def run(arguments: argparse.Namespace) -> int:
    groups = locate(arguments.paths)
    files = [file for group in groups for file in group.files]
    for file in files:
        file.check_size()
    schema = infer.stored_schema(files)
    found = {} if arguments.code and schema else infer.by_key(infer.survey(files))
    count = records.count_records(files) or 0
    if schema is None and (readable := [s for s in found.values() if not infer.unreadable(s)]):
        schema = infer.infer_schema(readable, count)
    if arguments.code:
        if schema is None:
            raise ValueError("the files hold no features that could be parsed")
        print(reader_code(files, schema))
        return 0
    report = {
        "num_records": count,
        "files": [
            {
                "path": f.path,
                "records": f.records,
                "bytes": fs.size(f.path),
                "compression": f.compression,
            }
            for f in files
        ],
        "schema": schema and schema._to_document(),
        "keys": {key: _describe_key(found[key]) for key in sorted(found)},
        "first_records": _first_records(groups, arguments.records),
    }
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print_report(report, schema)
    return 0
