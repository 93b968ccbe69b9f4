"""Finds the delimiter and the start of the table in the first lines of a file."""

import io
import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tf_serialize._sources.csv import flag, not_utf8, settle
from tf_serialize._sources.csv.preamble import below_titles, header_among_comments, without_headings
from tf_serialize._sources.csv.rows import (
    Row,
    is_number,
    is_typed_header,
    numeric_columns,
    of_width,
    parse,
    usual_width,
)

HEAD_BYTES = 1 << 20
# A first line that starts so is a hint for Excel, or for PowerShell.
_HINTS = ("sep=", "#TYPE ")


class Head(NamedTuple):
    delimiter: str
    rows: list[Row]  # The table's first rows, from its header on.
    passed_over: list[str]  # Non-empty lines above the header that no option explains.


def _evenness(rows: list[Row]) -> tuple[float, int]:
    """Scores a delimiter by the share of rows that it splits alike, and then by their width."""
    rows = without_headings(rows)
    width = usual_width(rows)
    splits = rows and max(width, len(rows[0].cells)) > 1
    return len(of_width(rows, width)) / len(rows) if splits else 0, width


def _check_header(path: str, rows: list[Row]) -> None:
    """Refuses a first row that may be data, and a second row that may be another header."""
    (skip, names), *data = rows
    if number := next(filter(is_number, names), "").strip():
        problem = f"line {skip + 1} holds the number {number}, so it may be data, not a header"
        raise settle(f"{path}: {problem}", flag("header", "true"), flag("header", "false"))
    if is_typed_header(data) and len(data[0].cells) == len(names):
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
    if even and numeric_columns(words[1:] or words, width) and "delim" not in given:
        problem = f"{path} may hold {width} columns with spaces between them"
        raise settle(problem, flag("delim", "' '"), f"{flag('delim', ',')} if it holds one")
    if re.search(r"\.txt(\.\w+)?$", path, re.IGNORECASE) and "header" not in given:
        problem = f"{path} holds lines of text, so its first may be data, not a header"
        raise settle(problem, flag("header", "true"), flag("header", "false"))


def _end_of_comments(lines: list[str], start: int) -> int:
    """Returns where the lines that begin with # or are empty end. Without any #, it is `start`."""
    is_other = (not re.match(r"#|[\s,;|]*\Z", line) for line in lines[start:])
    end = next(itertools.compress(itertools.count(start), is_other), start)
    return end if any(line.startswith("#") for line in lines[start:end]) else start


def find_table(path: str, head: bytes, given: Mapping[str, Any]) -> Head:
    """Finds the table in the first UTF-8 bytes of a file. The options in `given` are trusted."""
    text = head.decode(errors="replace").removeprefix("\ufeff")
    if "\ufffd" in text[:1] + text.partition("\n")[0][:-1]:
        raise not_utf8(f"{path} is not UTF-8 text")
    lines = list(io.StringIO(text, newline=""))
    if len(head) >= HEAD_BYTES and len(lines) > 1:
        lines.pop()  # The last line may be cut short.
    start = int(given.get("skip", 0))
    if "skip" not in given and "".join(lines[:1]).lstrip('"').startswith(_HINTS):
        start = 1
    seeks_header = "header" not in given and "skip" not in given
    body = _end_of_comments(lines, start) if seeks_header and "comment" not in given else start
    usual = [",", *(mark for mark in ";\t|" if mark in text)]
    tried = {
        d: parse(lines, d, given, body) for d in ([given["delim"]] if given.get("delim") else usual)
    }
    delimiter = max(tried, key=lambda d: _evenness(tried[d]))
    rows = tried[delimiter]
    if not rows:
        raise ValueError(f"{path} is empty")
    # Each comment is parsed alone, since a quote in it need not be closed.
    comments = [
        Row(number, row.cells)
        for number in range(start, body)
        for row in parse([lines[number]], delimiter, given, 0)
    ]
    if header := header_among_comments(path, comments, rows):
        rows = parse(lines, delimiter, given, header.skip)
    if usual_width(without_headings(rows)) == 1:
        _check_one_column(path, rows, given)
    if seeks_header:
        rows = below_titles(path, rows)
    if "\ufffd" in "".join(rows[0].cells) and rows[0].skip > start:
        raise not_utf8(f"{path} is not UTF-8 text")
    if "header" not in given:
        _check_header(path, rows)
    above = (line.strip(" \r\n") for line in lines[start : rows[0].skip])
    own = given.get("comment") or ()
    passed_over = [line for line in above if line and not line.startswith(own)]
    return Head(delimiter, rows, passed_over)
