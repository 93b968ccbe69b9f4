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

import numpy as np

from tf_serialize._schema.structure import MAX_DEPTH, Value
from tf_serialize._sources.rows import Block, Row

# Files that were joined with `cat` have a BOM at the start of each.
_SPACE = re.compile(r"[ \t\n\ufeff]*")
# An error in a cut-off word or escape points at its start. None is longer than this.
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
# A row usually begins within this distance of a piece's end.
_NEAR_BYTES = 32 << 10
_ARRAY_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[\s*(\{\s*"[^"]*")')
_ITEM_END = re.compile(rb"\}\s*,\s*\Z")
_ENDS = ("start", "after a line", "array end")
_SURPRISES = {
    "after an item": "it is not JSON: a comma or the end of the array must come here",
    "after a comma": "it is not a JSON object, which must follow each comma of the array",
    "array end": "more follows the array, but a file holds one array, or an object for each row",
}


def exact_number(text: str) -> float | Decimal:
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


DECODER = json.JSONDecoder(parse_float=exact_number, object_pairs_hook=_object)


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


class Piece(NamedTuple):
    """A part of a file's bytes. One that `is_whole` seems to begin and end between two rows."""

    content: np.ndarray
    is_whole: bool = False
    is_in_array: bool = False


def _last(content: np.ndarray, mark: bytes, end: int) -> int:
    """Returns where `mark` last begins, after the first byte and wholly before `end`, or -1."""
    for first in (max(end - _NEAR_BYTES, 1), 1):
        if (place := content[first:end].tobytes().rfind(mark)) >= 0:
            return first + place
    return -1


def pieces_of(file: IO[bytes], first_size: int, size: int) -> Iterator[Piece]:
    """Cuts a file where its rows seem to start. Only parsing can show whether they do."""
    content = np.frombuffer(file.read(max(first_size, 4)), np.uint8)
    in_array = _ARRAY_START.match(content.data)
    # Nested objects usually begin with another key, or are indented.
    start, is_whole = bytes(in_array[1]) if in_array else b"\n{", False
    # The items of an array are parsed as one document, of which pyarrow takes 1 MB at most.
    size = size // 4 if in_array else size
    while len(content):
        end = _last(content, start, len(content)) + (not in_array)
        while in_array and end > 0 and not _ITEM_END.search(content.data, max(end - 64, 0), end):
            end = _last(content, start, end)
        end = end if end > 0 else len(content)
        rest = len(content) - end
        following = np.empty(rest + size, np.uint8)
        following[:rest] = content[end:]
        following = following[: rest + file.readinto(following[rest:].data)]  # type: ignore[attr-defined]
        if len(following) == rest:
            # The last piece of an array has its closing bracket.
            yield Piece(content, is_whole and not in_array)
            return
        yield Piece(content[:end], is_whole and rest > 0, bool(in_array))
        content, is_whole = following, rest > 0


class Objects:
    """An incremental parser for the objects in one file."""

    def __init__(self, name: str, head: bytes) -> None:
        self._encoding = json.detect_encoding(head)
        decoder = codecs.getincrementaldecoder(self._encoding)()
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._window, self._state = _Window(name), "start"
        self._waiting = bytearray()

    @property
    def is_array(self) -> bool:
        return self._state not in ("start", "after a line")

    @property
    def unfinished(self) -> int:
        """The length of the text of the object that has not ended yet."""
        return len(self._window.text)

    def is_before(self, piece: Piece) -> bool:
        """Whether the parser is between rows, in the state that the piece was cut for."""
        is_at_rest = not (self._window.text or self._waiting or any(self._decoder.getstate()))
        expected = "after a comma" if piece.is_in_array else "after a line"
        return is_at_rest and self._state == expected and self._encoding.startswith("utf-8")

    def pass_over(self, piece: Piece, lines: int) -> None:
        """Skips the next piece, which was parsed elsewhere and has `lines` line ends."""
        name, _, line, column = self._window
        tail = piece.content if piece.is_in_array else piece.content[-1:]
        if lines:
            tail, column = tail[np.flatnonzero(tail == ord("\n")).max(initial=-1) + 1 :], 1
        # As int8, the bytes that only continue a character are below -64.
        characters = int(np.count_nonzero(tail.view(np.int8) >= -64))
        self._window = _Window(name, "", line + lines, column + characters)

    def take(self, content: bytes, is_last: bool = False) -> Block:
        """Feeds bytes, and returns the objects that they complete. It may buffer them instead."""
        self._waiting += content
        # An unfinished object is parsed anew each time, so wait until the text has doubled.
        if len(self._waiting) < self.unfinished and not is_last:
            return Block([], str)
        content, self._waiting = bytes(self._waiting), bytearray()
        try:
            more = self._decoder.decode(content, final=is_last)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(error.encoding, "replace")
            window = self._window.moved(0, re.sub(r"\r\n?", "\n", before))
            raise ValueError(
                f"{window.where(len(window.text))}: it is not UTF-8; save the file as that"
            ) from None
        self._window = self._window.moved(0, more)
        return self._parse(is_last)

    def _parse(self, is_last: bool) -> Block:
        """Takes the whole objects out of the window."""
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
        self._state, self._window = state, window.moved(place, "")
        return Block(rows, lambda row: window.where(starts[row]))
