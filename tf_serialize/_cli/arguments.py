"""The arguments of the commands."""

from __future__ import annotations

import argparse
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tf_serialize._cli.terminal import printable
from tf_serialize._fs.storage import SECRET_NAME
from tf_serialize._read.schema import Schema
from tf_serialize._schema.structure import Value

_LIST_OPTIONS = ("names", "column_names")
_MAP_OPTIONS = ("types", "dtypes", "column_types", "columns")
_TEXT_OPTIONS = ("delim", "sep", "quote", "escape", "comment", "nullstr", "dateformat")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        print(f"tf-serialize {metadata.version('tf_serialize')}")
        parser.exit()


def _literal(text: str) -> Value:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _names(text: str) -> list[str]:
    """Parses a,b,c, or a JSON list for names that hold commas."""
    value = _literal(text)
    return value if isinstance(value, list) else text.split(",")


def _pairs(text: str, separator: str = "=") -> dict[str, Value]:
    """Parses a=1,b=x, or a JSON object."""
    value = _literal(text)
    if isinstance(value, dict):
        return value
    pairs = [item.rpartition(separator) for item in text.split(",")]
    if not all(found for _, found, _ in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY{separator}VALUE,...")
    return {key: _literal(item) for key, _, item in pairs}


def _fractions(text: str) -> dict[str, Value]:
    fractions = _pairs(text)
    if not text.startswith("{") and len(fractions) <= text.count(","):
        raise argparse.ArgumentTypeError(f"{text!r} names a split twice")
    return fractions


def _encodings(text: str) -> Value:
    return text if text.isalpha() else _pairs(text)


def _schema(text: str) -> Value:
    if not os.path.isfile(text):
        return _pairs(text)
    try:
        return Schema.from_json(Path(text).read_bytes())
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{text}: {error}") from None


def _csv_option(text: str) -> tuple[str, Value]:
    name, found, value = text.partition("=")
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    if name in _LIST_OPTIONS:
        return name, _names(value)
    if name in _MAP_OPTIONS:
        return name, _pairs(value, ":")
    return name, value if name in _TEXT_OPTIONS and not value.startswith("[") else _literal(value)


def _storage_option(text: str) -> tuple[str, Value]:
    name, found, value = text.partition("=")
    if not found:
        # It may be a secret, so it is not repeated.
        raise argparse.ArgumentTypeError("it takes the form KEY=VALUE")
    parsed = _literal(value)
    # A key or a password may look like a number. A switch or a dict may have a name like theirs.
    is_text = SECRET_NAME.search(name) and not isinstance(parsed, bool | dict | list)
    return name, value if is_text else parsed


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+) ?([KMGT]?)(?:I?B)?", text.upper())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1000000 or 256M")
    return int(match[1]) << 10 * " KMGT".index(match[2] or " ")


def _add_convert(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    switch = argparse.BooleanOptionalAction
    add("sources", nargs="+", metavar="SOURCE", help="files, folders or patterns, all of one kind")
    add(
        "output",
        metavar="OUTPUT",
        help="a folder, one .tfrecord[.gz] file, or a .parquet, .arrow or .jsonl file to export to",
    )
    add("--columns", type=_names, action="extend", metavar="A,B", help="write only these")
    add(
        "--encodings", type=_encodings, metavar="raw|list|A=raw,B=list", help="how to store numbers"
    )
    add("--sequences", type=_names, action="extend", metavar="A,B", help="store as feature lists")
    add(
        "--fill-nulls",
        type=_pairs,
        nargs="?",
        const=True,
        metavar="A=VALUE,...",
        help="replace nulls inside lists, by default with the type's zero",
    )
    add(
        "--schema",
        type=_schema,
        metavar="FILE|A=DTYPE,...",
        help="a schema's JSON, or dtypes for some keys",
    )
    add(
        "--skip-damaged",
        action="store_true",
        help="copy the sound records of damaged TFRecord files",
    )
    add("--shuffle", action="store_true", help="shuffle all the rows")
    add("--seed", type=int, metavar="N", help="fixes the shuffle and the splits (default: 0)")
    add("--splits", type=_fractions, metavar="NAME=FRACTION,...", help="a folder for each split")
    add("--split-by", metavar="KEY", help="keep rows with the same value in one split")
    add("--append", action="store_true", help="add to an earlier output, or start it")
    add("--metadata", type=_pairs, metavar="KEY=VALUE,...", help="store your own JSON values")
    add("--single-file", action="store_true", help="write one file, whatever OUTPUT is called")
    add("--num-shards", type=int, metavar="N", help="deal the records to N shards")
    add("--shard-bytes", type=_size, metavar="SIZE", help="the most in one shard (default: 256M)")
    add("--compression", type=str.lower, choices=["gzip", "zlib"])
    add("--compression-level", type=int, metavar="0-9", help="default: 5")
    add("--index", action="store_true", help="also write each record's offset and size")
    add("--overwrite", action="store_true", help="replace an earlier output")
    add("--sync", action=switch, help="wait until the files are on the disk (default: yes)")
    add("--progress", action=switch, help="show a bar (default: on a terminal)")
    add("--text", choices=["lines", "files"], help="read plain text, with a row for each of these")
    add(
        "--csv",
        type=_csv_option,
        action="append",
        dest="csv_options",
        metavar="KEY=VALUE",
        help="an option of DuckDB's read_csv, such as delim=';', skip=2 or types=zip:VARCHAR",
    )


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="tf-serialize", description="Write, inspect, verify and index TFRecord files."
    )
    parser.add_argument(
        "--version",
        action=_Version,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, **options: Value) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, **options)

    purpose = "write Parquet, Arrow, CSV, JSON, text, NumPy, images or sounds as TFRecord, or back"
    convert = command("convert", purpose, argument_default=argparse.SUPPRESS)
    _add_convert(convert)
    inspect = command("inspect", "show the schema, the sizes and the first records")
    verify = command("verify", "check every CRC, and the manifest if there is one")
    index = command("index", "save the scan of other tools' files, so that they open at once")
    for reader in (inspect, verify, index):
        reader.add_argument("paths", nargs="+", metavar="PATH", help="files, folders or patterns")
    for each in (convert, inspect, verify, index):
        each.add_argument(
            "--split", default=None, metavar="NAME", help="take only this split of the files"
        )
        each.add_argument(
            "--storage",
            type=_storage_option,
            action="append",
            default=[],
            dest="storage_options",
            metavar="KEY=VALUE",
            help="an option of fsspec for URLs, such as endpoint_url=... or anon=true",
        )
    inspect.add_argument(
        "-n", "--records", type=_size, default=3, metavar="N", help="how many to show"
    )
    inspect.add_argument("--row", type=int, metavar="N", help="show only this row, in full")
    form = inspect.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--code", action="store_true", help="print TensorFlow code that reads them")

    # A bare --fill-nulls must not take the path after it for its value.
    argv = list(argv)
    for place, argument in enumerate(argv[:-1]):
        if argument == "--fill-nulls" and not re.search(
            r"^[^/]*=|^\{|^\S+=[^/]*$", argv[place + 1]
        ):
            argv.append(argv.pop(place))
            break
    arguments = parser.parse_args(argv)
    if arguments.command == "inspect" and arguments.code and arguments.row is not None:
        inspect.error("argument --row: not allowed with argument --code")
    if "csv_options" in arguments:
        arguments.csv_options = dict(arguments.csv_options)
    arguments.storage_options = dict(arguments.storage_options)
    return arguments
