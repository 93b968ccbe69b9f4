"""Lists the ways in which a cell's text can be read, such as an integer or a date in some format.

A reading is SQL in which {v} stands for the cell. It gives NULL for a cell that it does not fit.
"""

from collections.abc import Mapping
from typing import Any

from tf_serialize._sources.csv import flag, settle

POINT, COMMA, SHORT_YEAR = "point", "comma", "short year"
INTEGERS = ("BIGINT", "UBIGINT")
MISSING = ("", "NA", "N/A", "#N/A", "NULL")
# Every reading starts from this value, which is the trimmed cell unless that means "missing".
VALUE = f"CASE WHEN upper(trim({{v}})) NOT IN {MISSING} THEN trim({{v}}) END"

# A leading zero marks a code, such as a postcode, which must stay text.
_INTEGER = r"[+-]?(0|[1-9]\d*)"
# Spaces and apostrophes can only group thousands, as in 1 234,5.
_GAP = r"[ \x{A0}\x{2009}\x{202F}\x{27}\x{2019}]"
_WITH_GAPS = rf"-?[1-9]\d?\d?({_GAP}\d\d\d)+([.,]\d+)?"
# The fraction is limited because DuckDB would drop the digits that a type cannot hold.
_TIME = r"\d\d?:\d\d(:\d\d(\.\d{1,6}0*)?)?"
_DATE = r"\d{4}-\d\d?-\d\d?"
_STAMP = f"{_DATE}([T ]{_TIME})?"
_DATES = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%d %b %Y"]
_DATES += ["%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
_TIMES = [" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""]


def apply(reading: str, cell: str) -> str:
    return reading.replace("{v}", cell)


def _matching(pattern: str, sql: str) -> str:
    return f"CASE WHEN regexp_full_match({{v}}, '{pattern}') THEN {sql} END"


def _cast(pattern: str, to: str) -> str:
    return _matching(pattern, f"TRY_CAST({{v}} AS {to})")


def _float(point: str, group: str | None) -> str:
    whole = r"(0|[1-9]\d*" + (rf"|[1-9]\d?\d?([{group}]\d\d\d)+)" if group else ")")
    exponent = r"[eE][+-]?\d+"
    pattern = (
        rf"[+-]?(({whole}([{point}]\d*)?|[{point}]\d+)({exponent})?|\d+{exponent}"
        r"|(?i:nan|inf|infinity))"
    )
    text = f"replace({{v}}, '{group}', '')" if group else "{v}"
    return _matching(pattern, f"TRY_CAST(replace({text}, '{point}', '.') AS DOUBLE)")


def _or_with_gaps(reading: str) -> str:
    closed = apply(reading, f"regexp_replace({{v}}, '{_GAP}', '', 'g')")
    return f"coalesce({reading}, {_matching(_WITH_GAPS, closed)})"


def declared_integers() -> dict[str, str]:
    """Returns the readings for a column that is known to hold integers, such as 007 or 7.0."""
    whole = "split_part({v}, '.', 1)"
    return {
        f"declared {name}": _matching(r"[+-]?\d+(\.0{0,2})?", f"TRY_CAST({whole} AS {name})")
        for name in INTEGERS
    }


def is_rounded(cell: str, number: str) -> str:
    """Returns SQL for whether a float64 fails to print back as the cell that it was read from.

    It may be printed in its shortest form, or with as many digits as the cell has, as %.17g does.
    """

    def digits(text: str) -> str:
        return rf"trim(regexp_replace({text}, '[eE].*|\D', '', 'g'), '0')"

    shortest = f"({number})::VARCHAR"
    as_long = f"printf('%.' || least(length({digits(cell)}) - 1, 800) || 'e', {number})"
    return rf"""CASE
        WHEN strlen({cell}) <= 15 AND NOT regexp_matches({cell}, '[eE][+-]?\d\d\d') THEN false
        WHEN ({number}) IS NULL THEN false
        WHEN {shortest} = {cell} OR {digits(cell)} = '' THEN false
        WHEN regexp_full_match({cell}, '[+-]?\d+')
            THEN printf('%.0f', {number}) != ltrim({cell}, '+')
        ELSE {digits(cell)} != {digits(shortest)} AND {digits(cell)} != {digits(as_long)} END"""


def all_readings(delimiters: set[str], given: Mapping[str, Any]) -> dict[str, str]:
    """Returns the readings by name, best first. They find `given` in the SQL variable `csv`."""
    readings = {name: _cast(_INTEGER, name) for name in INTEGERS}
    decimal = given.get("decimal_separator")
    if decimal not in (None, ".", ","):
        marks = (flag("decimal_separator", mark) for mark in ".,")
        raise settle(f"{decimal!r} is not a decimal mark", *marks)
    # Files with different delimiters may differ in their decimal marks too.
    may_group = decimal or len(delimiters) == 1
    if decimal != ",":
        readings[POINT] = _float(".", "," if may_group else None)
    if decimal != ".":
        readings[COMMA] = _float(
            ",", "." if decimal or (may_group and delimiters != {","}) else None
        )
    readings = {name: _or_with_gaps(sql) for name, sql in readings.items()}
    if given.get("thousands"):
        ungrouped = "replace({v}, getvariable('csv')['thousands'], '')"
        readings = {name: apply(sql, ungrouped) for name, sql in readings.items()}
    readings["bool"] = _cast("(?i:true|false)", "BOOLEAN")
    for option, to in (("dateformat", "::DATE"), ("timestampformat", "")):
        if option in given:
            readings[option] = f"try_strptime({{v}}, getvariable('csv')['{option}']){to}"
    readings["date"] = _cast(_DATE, "DATE")
    readings["timestamp"] = _cast(_STAMP, "TIMESTAMP")
    readings["nanoseconds"] = _cast(_STAMP.replace("1,6", "1,9"), "TIMESTAMP_NS")
    readings["zoned"] = _cast(_STAMP + r" ?(Z|UTC|[+-]\d\d(:?\d\d)?)", "TIMESTAMPTZ")
    readings["time"] = _cast(_TIME, "TIME")
    with_year = r".*\d{4}.*"  # Otherwise %Y would take the 3 of version 1.2.3 for a year.
    for date in _DATES:
        formats = [date + time for time in _TIMES]
        readings[date] = _matching(with_year, f"try_strptime({{v}}, '{date}')::DATE")
        readings[formats[0]] = _matching(with_year, f"try_strptime({{v}}, {formats})")
    readings[SHORT_YEAR] = _matching(r"\d\d?/\d\d?/\d\d|\d\d[.-]\d\d[.-]\d\d", "true")
    return readings
