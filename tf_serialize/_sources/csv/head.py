"""Finds the table in a file's first lines: its delimiter, its header, and what stands above."""

from __future__ import annotations

import collections
import csv
import io
import itertools
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from tf_serialize._sources.csv import flag, not_utf8, settle

_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 200
_MAX_TITLE_ROWS = 30
_NUMBER = re.compile(r"[+-]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?|[+-]?\.[0-9]+")
MISSING_NUMBERS = ("NA", "N/A", "#N/A", "NULL")


class _Row(NamedTuple):
    skip: int  # The lines before it.
    cells: list[str]


@dataclass(frozen=True)
class Head:
    delimiter: str
    skip: int
    header: bool
    names: list[str]  # "" where the header has none.
    spaced: bool  # Whether a space follows each delimiter.
    sample: list[list[str]]


def compression_of(path: str) -> str | None:
    return {"gz": "gzip", "zst": "zstd"}.get(path.rpartition(".")[2].lower())


def _parse(lines: list[str], delimiter: str, given: Mapping[str, Any]) -> list[_Row]:
    """The rows that are not blank."""
    quote = given.get("quote", '"')
    skip = int(given.get("skip", 0))
    reader = csv.reader(
        # The csv module has small limits and takes one character; DuckDB has the last word.
        (re.sub(r"[^\W_]{999,}|\0", "x", line).replace(delimiter, "\x1f") for line in lines[skip:]),
        delimiter="\x1f",
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
    )
    rows, before = [], skip
    try:
        for cells in itertools.islice(reader, _HEAD_ROWS):
            comment = cells and given.get("comment") and cells[0].startswith(given["comment"])
            if any(map(str.strip, cells)) and not comment:
                rows.append(_Row(before, [cell.replace("\x1f", delimiter) for cell in cells]))
            before = skip + reader.line_num
    except csv.Error:
        pass
    return rows


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """How many rows have the most common width, and that width."""
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(((count, width) for width, count in counts.items()), default=(0, 0))


def _find_delimiter(lines: list[str], given: Mapping[str, Any]) -> str:
    def score(delimiter: str) -> tuple[bool, float, int]:
        rows = _parse(lines, delimiter, given)
        count, width = _usual_width(rows)
        splits = width > 1 or (bool(rows) and len(rows[0].cells) > 1)
        return splits, splits * count / max(len(rows), 1), width

    return max(",;\t|", key=score)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _is_word(cell: str) -> bool:
    text = cell.strip().upper()
    special = text in ("", *MISSING_NUMBERS) or text.lstrip("+-") in ("NAN", "INF", "INFINITY")
    return not special and not _is_number(text)


def _numeric_columns(rows: list[_Row], width: int) -> list[int]:
    columns = zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)
    return [
        i for i, c in enumerate(columns) if any(map(_is_number, c)) and not any(map(_is_word, c))
    ]


def _find_header(path: str, rows: list[_Row]) -> int:
    """Returns the first row that names every column with values. The first may have no name."""
    _, width = _usual_width(rows)
    table = [row.cells for row in rows if len(row.cells) == width]
    used = [i for i in range(1, width) if any(cells[i].strip() for cells in table)]
    for index, (skip, cells) in enumerate(rows[:_MAX_TITLE_ROWS]):
        if len(cells) != width or not all(cells[i].strip() for i in used):
            continue
        if not index:
            return 0
        set_apart = skip > rows[index - 1].skip + 1
        titles = all(sum(map(bool, row.cells)) < sum(map(bool, cells)) for row in rows[:index])
        if (
            titles
            and not any(map(_is_number, cells))
            and (set_apart or _numeric_columns(rows[index + 1 :], width))
        ):
            warnings.warn(
                f"{path}: line {skip + 1} is taken as the header, and what stands above it as a "
                f"title; {flag('skip', str(skip))} says so",
                stacklevel=2,
            )
            return index
        break
    raise settle(
        f"{path}: line {rows[0].skip + 1} does not name each of the {width} columns that most "
        "lines have, so it is unclear where the header is, or a line is broken",
        f"{flag('skip', 'N')} for the lines above the header (0 if none)",
        flag("delim", "C"),
    )


def _check_header(path: str, rows: list[_Row]) -> None:
    (skip, names), *data = rows
    for name in filter(_is_number, names):
        raise settle(
            f"{path}: line {skip + 1} holds the number {name.strip()}, "
            "so it may be data, not a header",
            flag("header", "true"),
            flag("header", "false"),
        )
    numeric = _numeric_columns(data[1:], len(names))
    if (
        numeric
        and len(data[0].cells) == len(names)
        and all(_is_word(data[0].cells[i]) for i in numeric)
    ):
        line = data[0].skip + 1
        raise settle(
            f"{path}: line {line} has text in every column of numbers, as a second header or a "
            "row of units has",
            f"{flag('skip', str(line - 1))} if it is the header",
            f"{flag('header', 'true')} if it is data",
            f"{flag('skip', str(line))} {flag('header', 'false')} {flag('names', 'a,b,...')}",
        )


def _check_one_column(path: str, rows: list[_Row], given: Mapping[str, Any]) -> None:
    """It may be no table at all, or one that is set apart by spaces, as np.savetxt writes it."""
    words = [_Row(row.skip, re.findall("[^ ]+", row.cells[0])) for row in rows]
    count, width = _usual_width(words)
    spaced = count == len(rows) and width > 1 and _numeric_columns(words[1:] or words, width)
    if spaced and "delim" not in given:
        raise settle(
            f"{path} may hold {width} columns with spaces between them",
            flag("delim", "' '"),
            f"{flag('delim', ',')} if it holds one",
        )
    if re.search(r"\.txt(\.gz|\.zst)?$", path, re.IGNORECASE) and "header" not in given:
        raise settle(
            f"{path} holds lines of text, so its first may be data, not a header",
            flag("header", "true"),
            flag("header", "false"),
        )


def read_head(path: str, given: Mapping[str, Any]) -> Head:
    """Whatever `given` says is taken on trust."""
    with pa.input_stream(pa.OSFile(path), compression_of(path)) as file:
        data = file.read(_HEAD_BYTES)
    text = data.decode(given.get("encoding", "utf-8"), "replace").removeprefix("\ufeff")
    if "\ufffd" in text[:1] + text.partition("\n")[0][:-1]:
        raise not_utf8(f"{path} is not UTF-8 text")
    lines = list(io.StringIO(text, newline=""))
    if len(data) == _HEAD_BYTES and len(lines) > 1:
        lines.pop()
    delimiter = given.get("delim") or _find_delimiter(lines, given)
    rows = _parse(lines, delimiter, given)
    if rows and rows[0].cells[0].startswith("sep=") and "skip" not in given:
        rows = rows[1:]
    if not rows:
        raise ValueError(f"{path} is empty")
    if _usual_width(rows)[1] == 1:
        _check_one_column(path, rows, given)
    header = bool(given.get("header", True))
    if not given.keys() & {"skip", "header"}:
        rows = rows[_find_header(path, rows) :]
    if "header" not in given:
        _check_header(path, rows)
    skip, first = rows[0]
    spaced = len(first) > 1 and all(cell.startswith(" ") for cell in first[1:])
    names = [cell.strip() if header else "" for cell in first]
    return Head(delimiter, skip, header, names, spaced, [row.cells for row in rows[header:]])
