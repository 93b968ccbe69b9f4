"""The ways in which a column's text can be read, and the choice between them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tf_serialize._sources.csv import flag, settle


@dataclass(frozen=True)
class Reading:
    name: str
    # SQL over the cell, {v}. It gives NULL for a cell that cannot be read this way.
    sql: str

    def of(self, cell: str) -> str:
        return self.sql.replace("{v}", cell)


def _matching(name: str, pattern: str, sql: str) -> Reading:
    return Reading(name, f"CASE WHEN regexp_full_match({{v}}, '{pattern}') THEN {sql} END")


def _number(name: str, point: str, group: str | None) -> Reading:
    # A leading zero marks a code, and a float would lose the digits of a very long integer.
    whole = r"(0|[1-9]\d*" + (rf"|[1-9]\d?\d?([{group}]\d\d\d)+)" if group else ")")
    exponent = r"[eE][+-]?\d+"
    pattern = (
        rf"[+-]?(({whole}[{point}]\d*|[{point}]\d+)({exponent})?|\d+{exponent}"
        rf"|{whole.replace('*', '{0,19}')}|(?i:nan|inf|infinity))"
    )
    text = f"replace({{v}}, '{group}', '')" if group else "{v}"
    number = f"TRY_CAST(replace({text}, '{point}', '.') AS DOUBLE)"
    overflows = rf"regexp_matches({{v}}, '[eE]\+?\d\d\d') AND isinf({number})"
    return _matching(name, pattern, f"CASE WHEN NOT ({overflows}) THEN {number} END")


_WHOLE = r"[+-]?(0|[1-9]\d*)"
_ISO_DATE = r"\d{4}-\d\d?-\d\d?"
# DuckDB would drop the digits that a type cannot hold.
_ISO_TIME = r"\d\d?:\d\d(:\d\d(\.\d{1,6}0*)?)?"
_DATES = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%d %b %Y"]
_DATES += ["%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
_TIMES = [" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p"]

POINT, COMMA, SHORT_YEAR = "point", "comma", "short year"


def all_readings(delimiter: str, given: Mapping[str, Any]) -> list[Reading]:
    """In order of preference. A given format is passed to SQL as a variable."""
    readings = [
        _matching("integer", _WHOLE, "TRY_CAST({v} AS BIGINT)"),
        _matching("unsigned", _WHOLE, "TRY_CAST({v} AS UBIGINT)"),
    ]
    decimal = given.get("decimal_separator") or {",": ".", ".": ","}.get(given.get("thousands", ""))
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal_separator is '.' or ',', not {decimal!r}")
    if decimal != ",":
        readings.append(_number(POINT, ".", ","))
    if decimal != ".":
        readings.append(_number(COMMA, ",", "." if decimal or delimiter != "," else None))
    if given.get("thousands"):
        plain = "replace({v}, getvariable('thousands'), '')"
        readings = [Reading(r.name, r.of(plain)) for r in readings]
    readings.append(_matching("bool", "(?i:true|false)", "TRY_CAST({v} AS BOOLEAN)"))

    if "dateformat" in given:
        readings.append(Reading("given", "try_strptime({v}, getvariable('dateformat'))::DATE"))
    if "timestampformat" in given:
        readings.append(Reading("given", "try_strptime({v}, getvariable('timestampformat'))"))
    stamp = f"{_ISO_DATE}([T ]{_ISO_TIME})?"
    readings += [
        _matching("date", _ISO_DATE, "TRY_CAST({v} AS DATE)"),
        _matching("timestamp", stamp, "TRY_CAST({v} AS TIMESTAMP)"),
        _matching("nanoseconds", stamp.replace("1,6", "1,9"), "TRY_CAST({v} AS TIMESTAMP_NS)"),
        _matching("zoned", stamp + r" ?(Z|UTC|[+-]\d\d(:?\d\d)?)", "TRY_CAST({v} AS TIMESTAMPTZ)"),
        _matching("time", _ISO_TIME, "TRY_CAST({v} AS TIME)"),
    ]
    for date in _DATES:
        # %Y alone would take the 3 of version 1.2.3 for a year.
        with_year = r".*\d{4}.*"
        readings.append(_matching(date, with_year, f"try_strptime({{v}}, '{date}')::DATE"))
        formats = ", ".join(f"'{date}{time}'" for time in [*_TIMES, ""])
        readings.append(
            _matching(f"{date} %H:%M:%S", with_year, f"try_strptime({{v}}, [{formats}])")
        )
    readings.append(_matching(SHORT_YEAR, r"\d\d?/\d\d?/\d\d|\d\d[.-]\d\d[.-]\d\d", "true"))
    return readings


# Such as (12.5), 12.5-, $12, 12 % or 12 000. These stay text, but not in silence.
DECORATED = _matching("decorated", r"[-+(\pS\x{2212}]*\pN[\pN\pZ.,\x{FF0E}]*[-)%\pS]?", "true")


def decimal_mark(fitting: Collection[Collection[str]]) -> str | None:
    """The mark that the file's columns agree on, of those that leave no doubt."""
    marks = {m for names in fitting for m in (POINT, COMMA) if {POINT, COMMA} & {*names} == {m}}
    return marks.pop() if len(marks) == 1 else None


def choose(
    where: str, fitting: list[Reading], example: str, delimiter: str, mark: str | None
) -> Reading | None:
    """Picks among the readings that fit every cell of a column. None means text."""
    if not fitting:
        return None
    best = fitting[0]
    names = {reading.name: reading for reading in fitting}
    as_text = f"{flag('types', 'COLUMN:VARCHAR')} for text"
    if best.name == POINT and COMMA in names:
        if mark or ("," not in example and ("." not in example or delimiter != ";")):
            return names[mark or POINT]
        raise settle(
            f"{where} has numbers such as {example}, "
            "whose mark may be a decimal one or may group thousands",
            flag("decimal_separator", "."),
            flag("decimal_separator", ","),
        )
    swapped = best.name.replace("%d", "%_").replace("%m", "%d").replace("%_", "%m")
    if best.name == SHORT_YEAR or (best.name.startswith("%d") and swapped in names):
        formats = ["%d/%m/%y", "%m/%d/%y"] if best.name == SHORT_YEAR else [best.name, swapped]
        option = "timestampformat" if " " in formats[0] else "dateformat"
        raise settle(
            f"{where} has dates such as {example}, in which the order of day and month is open",
            *(flag(option, repr(text)) for text in formats),
            as_text,
        )
    return best
