"""Parses JSON exactly, and streams the objects of an array, or those that follow each other."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, NamedTuple

from tf_serialize._schema.structure import MAX_DEPTH, Value
from tf_serialize._sources.rows import Block, Row

# Files that were joined with `cat` have a BOM at the start of each.
_SPACE = re.compile(r"[ \t\n\ufeff]*")
# The parser blames the start of a word or an escape that is cut off. None is longer than this.
_LONGEST_WORD = 16
# For each place between objects, the characters that may come next, and where each leads.
_STEPS = {
    "start": {"{": "after a line", "[": "array start"},
    "after a line": {"{": "after a line"},
    "array start": {"{": "after an item", "]": "array end"},
    "after an item": {",": "after a comma", "]": "array end"},
    "after a comma": {"{": "after an item"},
    "array end": {},
}
_ENDS = ("start", "after a line", "array end")
_SURPRISES = {
    "after an item": "it is not JSON: a comma or the end of the array must come here",
    "after a comma": "it is not a JSON object, which must follow each comma of the array",
    "array end": "more follows the array, but a file holds one array, or an object for each row",
}


def _number(text: str) -> float | Decimal:
    """Returns a float if that prints back as these digits, and otherwise the exact number."""
    number = float(text)
    if (len(text) <= 15 and 1e-300 < abs(number) < 1e300) or repr(number) == text:
        return number
    exact = Decimal(text)
    digits = re.sub(r"[eE].*|\D", "", text).strip("0")
    printed = repr(number), f"{number:.{max(len(digits) - 1, 0)}e}"
    return number if exact in map(Decimal, printed) else exact


def _object(pairs: list[tuple[str, Value]]) -> Row:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, count)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"one object has the key {key!r} {count} times; rename or remove one")
    return members


DECODER = json.JSONDecoder(parse_float=_number, object_pairs_hook=_object)


class _Window(NamedTuple):
    """The part of a file's text that is in memory, and the line and column at which it starts."""

    name: str
    text: str = ""
    line: int = 1
    column: int = 1

    def line_at(self, place: int) -> int:
        return self.line + self.text.count("\n", 0, place)

    def column_at(self, place: int) -> int:
        line_end = self.text.rfind("\n", 0, place)
        return place - line_end if line_end >= 0 else self.column + place

    def where(self, place: int) -> str:
        return f"{self.name}, line {self.line_at(place)}"

    def moved(self, place: int, more: str) -> _Window:
        text = self.text[place:] + more
        return _Window(self.name, text, self.line_at(place), self.column_at(place))


class Objects:
    """The objects in a file. Each block has those that end in one stretch of its text."""

    def __init__(self, file: IO[bytes], name: str, block_bytes: int) -> None:
        self._file, self._block_bytes = file, block_bytes
        self._head = file.read(4)
        self._encoding = json.detect_encoding(self._head)
        decoder = codecs.getincrementaldecoder(self._encoding)()
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._window = _Window(name)
        self._state = "start"
        # This much text belongs to an object that has not ended yet.
        self.unfinished = 0

    @property
    def is_array(self) -> bool:
        return self._state not in ("start", "after a line")

    def _read(self, place: int) -> bool:
        """Drops the text before `place`, and adds more. Returns whether that was the last."""
        # An object is parsed anew after each read, so the reads grow with it.
        content = self._head + self._file.read(max(self._block_bytes, self.unfinished))
        self._head = b""
        try:
            more = self._decoder.decode(content, final=not content)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(error.encoding, "replace")
            window = self._window.moved(place, re.sub(r"\r\n?", "\n", before))
            raise ValueError(
                f"{window.where(len(window.text))}: it is not UTF-8; save the file as that"
            ) from None
        self._window = self._window.moved(place, more)
        return not content

    def _parse(self, is_last: bool) -> tuple[Block, int]:
        """Returns the window's whole objects, and the place at which the rest starts."""
        window, state = self._window, self._state
        text, rows, starts, place = window.text, [], [], 0
        try:
            while (place := _SPACE.match(text, place).end()) < len(text):  # type: ignore[union-attr]
                character = text[place]
                following = _STEPS[state].get(character)
                if following is None:
                    raise ValueError(_SURPRISES.get(state, "it is not a JSON object"))
                if character == "{":
                    row, end = DECODER.raw_decode(text, place)
                    rows.append(row)
                    starts.append(place)
                else:
                    end = place + 1
                place, state = end, following
        except json.JSONDecodeError as error:
            is_cut = error.msg.startswith("Unterminated") or len(text) - error.pos < _LONGEST_WORD
            if is_last or not is_cut:
                raise ValueError(
                    f"{window.where(place)}: it is not JSON: {error.msg.removesuffix(' at')} at "
                    f"line {window.line_at(error.pos)}, column {window.column_at(error.pos)}"
                ) from None
        except RecursionError:
            where = window.where(place)
            raise ValueError(f"{where}: it is nested more than {MAX_DEPTH} deep") from None
        except (ValueError, ArithmeticError) as error:
            raise ValueError(f"{window.where(place)}: {error}") from None
        if is_last and state not in _ENDS:
            raise ValueError(f"{window.where(place)}: it is cut short, as its array does not end")
        self._state, self.unfinished = state, len(text) - place
        return Block(rows, lambda row: window.where(starts[row])), place

    def __iter__(self) -> Iterator[Block]:
        """A block has no rows if it lies within one object."""
        place, is_last = 0, False
        while not is_last:
            is_last = self._read(place)
            block, place = self._parse(is_last)
            yield block
