"""Tells the header from the titles and the comments above it."""

import itertools

from tf_serialize._sources.csv import flag, settle
from tf_serialize._sources.csv.rows import (
    Row,
    is_number,
    is_spaced,
    is_typed_header,
    of_width,
    usual_width,
)


def _either(path: str, first: Row, second: Row) -> ValueError:
    return settle(
        f"{path}: the header could be line {first.skip + 1} or line {second.skip + 1}",
        *(
            f"{flag('skip', str(r.skip))} if line {r.skip + 1} is the header"
            for r in (first, second)
        ),
    )


def _has_number(row: Row) -> bool:
    return any(map(is_number, row.cells))


def _is_prose(row: Row, table: list[Row]) -> bool:
    """Whether a row looks like a sentence: spaces follow its delimiters, unlike the table's."""
    return is_spaced(row.cells) and not any(is_spaced(other.cells) for other in table)


def _is_set_apart(above: Row, rows: list[Row]) -> bool:
    """Whether an empty line lies above the rows, in a file that has none after every row."""
    return above.skip + 1 < rows[0].skip and all(rows[0].skip + 1 == r.skip for r in rows[1:2])


def without_headings(rows: list[Row]) -> list[Row]:
    """Leaves out lines of one cell above a clear table, since they may outnumber its rows."""
    rest = list(itertools.dropwhile(lambda row: len(row.cells) == 1, rows))
    return rest if is_typed_header(rest) and not _has_number(rest[0]) else rows


def header_among_comments(path: str, comments: list[Row], rows: list[Row]) -> Row | None:
    """Returns the line that begins with # and yet is the header, as np.savetxt writes it."""
    width = usual_width(without_headings(rows))

    def is_row(row: Row) -> bool:
        return len(row.cells) == width and not _is_prose(row, rows) and not _is_padded(row)

    # Rows of data may begin with # too, as colours do.
    alike = list(itertools.takewhile(is_row, reversed(comments)))[::-1]
    if not alike or (_has_number(alike[0]) and is_typed_header(rows)):
        return None
    header = alike[0]
    if is_typed_header(rows) and not _has_number(rows[0]):
        if width == 1:
            return None
        raise _either(path, header, rows[0])
    if header.cells[0].startswith("# ") and not any(map(_has_number, [*alike, *rows])):
        raise _either(path, alike[-1], rows[0])
    return header


def _is_padded(row: Row) -> bool:
    return len(row.cells) > 1 and not "".join(row.cells[1:]).strip()


def _is_title(row: Row, table: list[Row]) -> bool:
    """Whether a row above a table of text is a sentence, or too sparse to be its header."""
    filled = [cell.strip() for cell in row.cells if cell.strip()]
    is_sentence = (len(filled) == 1 and " " in filled[0]) or _is_prose(row, table)
    # Spaced rows may be one column whose commas lack quotes.
    return (is_sentence or 2 * len(filled) < len(table[0].cells)) and not is_spaced(table[0].cells)


def below_titles(path: str, rows: list[Row]) -> list[Row]:
    """Returns the rows from the header on. It must name every used column but the first."""
    width = usual_width(without_headings(rows))
    used = [i for i in range(1, width) if any(c[i].strip() for c in of_width(rows, width))]
    full = [
        number
        for number, row in enumerate(rows)
        if len(row.cells) == width and all(row.cells[i].strip() for i in used)
    ]
    if len(full) > 1 and _is_prose(rows[full[0]], rest := rows[full[1] :]):
        # A title with commas can be as wide as the table.
        if is_typed_header(rest) and not _has_number(rest[0]):
            del full[0]
        elif _is_set_apart(rows[full[0]], rest) and not _has_number(rest[0]):
            raise _either(path, rows[full[0]], rest[0])
    if full and full[0] == 0:
        return rows
    if not full or _has_number(rows[full[0]]):
        raise settle(
            f"{path}: line {rows[0].skip + 1} does not name each of the {width} columns that most "
            "lines have, so it may be a title, or a line is broken",
            f"{flag('skip', 'N')} for the lines above the header (0 if none)",
            flag("delim", "C"),
        )
    titles, table = rows[: full[0]], rows[full[0] :]
    doubtful = [row for row in titles if not _is_title(row, table)]
    if doubtful and not is_typed_header(table) and not _is_set_apart(titles[-1], table):
        raise _either(path, doubtful[0], table[0])
    return table
