"""Cuts the first lines of a file into rows, and describes those."""

import contextlib
import csv
import itertools
import re
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

from tf_serialize._sources.csv.readings import MISSING

_HEAD_ROWS = 200
is_number = re.compile(r"\s*[+-]?([0-9][0-9.,]*([eE][+-]?[0-9]+)?|\.[0-9]+)\s*\Z").match


class Row(NamedTuple):
    skip: int  # This many lines of the file stand above the row.
    cells: list[str]


def is_word(cell: str) -> bool:
    text = cell.strip().upper()
    return not (text in MISSING or is_number(text) or re.fullmatch("[+-]*(NAN|INF(INITY)?)", text))


def _with_stand_ins(line: str, delimiter: str) -> str:
    """Replaces what the csv module refuses: very long cells, NUL and long delimiters."""
    line = re.sub(r"[^\W_]{999,}", "x", line) if len(line) >= 999 else line
    return line.replace("\0", "x").replace(delimiter, "\x1f")


def parse(lines: list[str], delimiter: str, given: Mapping[str, Any], skip: int) -> list[Row]:
    """Returns the first rows below `skip` lines, without those that are blank or comments."""
    quote, comment = given.get("quote", '"'), given.get("comment")
    before = skip
    reader = csv.reader(
        (_with_stand_ins(line, delimiter) for line in lines[skip:]),
        delimiter="\x1f",
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
    )
    rows = []
    with contextlib.suppress(csv.Error):  # DuckDB reports a broken line when it reads the file.
        for cells in itertools.islice(reader, _HEAD_ROWS):
            if any(map(str.strip, cells)) and not (comment and cells[0].startswith(comment)):
                rows.append(Row(before, [cell.replace("\x1f", delimiter) for cell in cells]))
            before = skip + reader.line_num
    return rows


def usual_width(rows: list[Row]) -> int:
    return max(statistics.multimode(len(row.cells) for row in rows), default=0)


def of_width(rows: list[Row], width: int) -> list[list[str]]:
    return [row.cells for row in rows if len(row.cells) == width]


def numeric_columns(rows: list[Row], width: int) -> list[int]:
    columns = enumerate(zip(*of_width(rows, width), strict=True))
    with_numbers = ((i, cells) for i, cells in columns if any(map(is_number, cells)))
    return [
        i for i, c in with_numbers if not any(map(is_word, itertools.filterfalse(is_number, c)))
    ]


def is_typed_header(rows: list[Row]) -> bool:
    """Whether the first row has a word above each column of numbers, and there is such a column."""
    numeric = numeric_columns(rows[1:], len(rows[0].cells)) if rows else []
    return bool(numeric) and all(is_word(rows[0].cells[i]) for i in numeric)


def is_spaced(cells: list[str]) -> bool:
    """Whether a space follows each delimiter."""
    return len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
