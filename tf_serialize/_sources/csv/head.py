"""Finds the delimiter and the start of the table in the first lines of a file."""

import contextlib
import csv
import io
import itertools
import re
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

from tf_serialize._sources.csv import flag, not_utf8, settle
from tf_serialize._sources.csv.readings import MISSING

HEAD_BYTES = 1 << 20
_HEAD_ROWS = 200
# A first line that starts so is a hint for Excel, or for PowerShell.
_HINTS = ("sep=", "#TYPE ")
_is_number = re.compile(r"\s*[+-]?([0-9][0-9.,]*([eE][+-]?[0-9]+)?|\.[0-9]+)\s*\Z").match


class Row(NamedTuple):
    skip: int  # This many lines of the file stand above the row.
    cells: list[str]


def _is_word(cell: str) -> bool:
    text = cell.strip().upper()
    return not (text in MISSING or _is_number(text) or re.fullmatch("[+-]*(NAN|INF(INITY)?)", text))


def _parse(lines: list[str], delimiter: str, given: Mapping[str, Any]) -> list[Row]:
    """Returns the first rows, without those that are blank or comments."""
    quote, comment = given.get("quote", '"'), given.get("comment")
    skip = before = int(given.get("skip", 0))
    # The csv module refuses long cells, NUL and long delimiters, so it is given stand-ins for them.
    reader = csv.reader(
        (re.sub(r"[^\W_]{999,}|\0", "x", line).replace(delimiter, "\x1f") for line in lines[skip:]),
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


def _usual_width(rows: list[Row]) -> int:
    return max(statistics.multimode(len(row.cells) for row in rows), default=0)


def _of_width(rows: list[Row], width: int) -> list[list[str]]:
    return [row.cells for row in rows if len(row.cells) == width]


def _numeric_columns(rows: list[Row], width: int) -> list[int]:
    columns = enumerate(zip(*_of_width(rows, width), strict=True))
    return [i for i, c in columns if any(map(_is_number, c)) and not any(map(_is_word, c))]


def _evenness(rows: list[Row]) -> tuple[float, int]:
    """Scores a delimiter by the share of rows that it splits alike, and then by their width."""
    width = _usual_width(rows)
    splits = rows and max(width, len(rows[0].cells)) > 1
    return len(_of_width(rows, width)) / len(rows) if splits else 0, width


def _refuse_title(path: str, rows: list[Row]) -> None:
    """The header names each column with values, except maybe the first."""
    width = _usual_width(rows)
    used = [i for i in range(1, width) if any(c[i].strip() for c in _of_width(rows, width))]
    full = (r for r in rows if len(r.cells) == width and all(r.cells[i].strip() for i in used))
    header = next(full, None)
    if header is rows[0]:
        return
    skips = [f"{flag('skip', 'N')} for the lines above the header (0 if none)"]
    if header and not any(map(_is_number, header.cells)):
        skips.insert(0, f"{flag('skip', str(header.skip))} if line {header.skip + 1} is the header")
    raise settle(
        f"{path}: line {rows[0].skip + 1} does not name each of the {width} columns that most "
        "lines have, so it may be a title, or a line is broken",
        *skips,
        flag("delim", "C"),
    )


def _check_header(path: str, rows: list[Row]) -> None:
    """Refuses a first row that may be data, and a second row that may be another header."""
    (skip, names), *data = rows
    if number := next(filter(_is_number, names), "").strip():
        problem = f"line {skip + 1} holds the number {number}, so it may be data, not a header"
        raise settle(f"{path}: {problem}", flag("header", "true"), flag("header", "false"))
    numeric = _numeric_columns(data[1:], len(names))
    if not numeric or len(data[0].cells) != len(names):
        return
    if all(_is_word(data[0].cells[i]) for i in numeric):
        line = data[0].skip + 1
        raise settle(
            f"{path}: line {line} has text in every column of numbers, as a second header or a "
            "row of units has",
            f"{flag('skip', str(line - 1))} if it is the header",
            f"{flag('header', 'true')} if it is data",
            f"{flag('skip', str(line))} {flag('header', 'false')} {flag('names', 'a,b,...')}",
        )


def _check_one_column(path: str, rows: list[Row], given: Mapping[str, Any]) -> None:
    """Refuses what may be plain text, or a table with spaces for delimiters, as from np.savetxt."""
    words = [Row(row.skip, re.findall("[^ ]+", row.cells[0])) for row in rows]
    width = len(words[0].cells)
    even = width > 1 and all(len(row.cells) == width for row in words)
    if even and _numeric_columns(words[1:] or words, width) and "delim" not in given:
        problem = f"{path} may hold {width} columns with spaces between them"
        raise settle(problem, flag("delim", "' '"), f"{flag('delim', ',')} if it holds one")
    if re.search(r"\.txt(\.\w+)?$", path, re.IGNORECASE) and "header" not in given:
        problem = f"{path} holds lines of text, so its first may be data, not a header"
        raise settle(problem, flag("header", "true"), flag("header", "false"))


def find_table(path: str, head: bytes, given: Mapping[str, Any]) -> tuple[str, list[Row]]:
    """Returns the delimiter and the table's first rows. The options in `given` are trusted."""
    text = head.decode(given.get("encoding", "utf-8"), "replace").removeprefix("\ufeff")
    if "\ufffd" in text[:1] + text.partition("\n")[0][:-1]:
        raise not_utf8(f"{path} is not UTF-8 text")
    lines = list(io.StringIO(text, newline=""))
    if len(head) == HEAD_BYTES and len(lines) > 1:
        lines.pop()  # The last line may be cut short.
    delimiter = given.get("delim") or max(",;\t|", key=lambda d: _evenness(_parse(lines, d, given)))
    rows = _parse(lines, delimiter, given)
    if rows and rows[0].cells[0].startswith(_HINTS) and "skip" not in given:
        del rows[0]
    if not rows:
        raise ValueError(f"{path} is empty")
    if _usual_width(rows) == 1:
        _check_one_column(path, rows, given)
    if "header" not in given:
        if "skip" not in given:
            _refuse_title(path, rows)
        _check_header(path, rows)
    return delimiter, rows
