"""Lists the ways in which a cell's text can be read, such as an integer or a date in some format.

A reading is SQL in which {v} stands for the cell. It gives NULL for a cell that it does not fit.
"""

from collections.abc import Mapping
from typing import Any

from tf_serialize._sources.csv import flag, settle

POINT, COMMA, SHORT_YEAR = "point", "comma", "short year"
MISSING = ("", "NA", "N/A", "#N/A", "NULL")
# Every reading starts from this value, which is the trimmed cell unless that means "missing".
VALUE = f"CASE WHEN upper(trim({{v}})) NOT IN {MISSING} THEN trim({{v}}) END"

# A leading zero marks a code, such as a postcode, which must stay text.
_INTEGER = r"[+-]?(0|[1-9]\d*)"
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
    # An integer of more than 20 digits stays text, because a float would lose most of them.
    pattern = (
        rf"[+-]?(({whole}[{point}]\d*|[{point}]\d+)({exponent})?|\d+{exponent}"
        rf"|{whole.replace('*', '{0,19}')}|(?i:nan|inf|infinity))"
    )
    text = f"replace({{v}}, '{group}', '')" if group else "{v}"
    number = f"TRY_CAST(replace({text}, '{point}', '.') AS DOUBLE)"
    overflows = rf"regexp_matches({{v}}, '[eE]\+?\d\d\d') AND isinf({number})"
    return _matching(pattern, f"CASE WHEN NOT ({overflows}) THEN {number} END")


def all_readings(delimiters: set[str], given: Mapping[str, Any]) -> dict[str, str]:
    """Returns the readings by name, best first. They find `given` in the SQL variable `csv`."""
    readings = {name: _cast(_INTEGER, name) for name in ("BIGINT", "UBIGINT")}
    decimal = given.get("decimal_separator") or {",": ".", ".": ","}.get(given.get("thousands", ""))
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
