"""Pieces of the messages and tables that users read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import SupportsIndex

from rich.cells import cell_len

NO_LIMIT = 2**63 - 1
# The command line sets this, so that messages name its flags in place of Python's arguments.
on_command_line = ContextVar("on_command_line", default=False)


def option(name: str, switched_on: bool = False) -> str:
    """Spells one of `write`'s options as the user would."""
    if on_command_line.get():
        return "--" + name.removesuffix("_options").replace("_", "-")
    return f"{name}=True" if switched_on else f"`{name}`"


def whole_number(name: str, value: SupportsIndex | float, low: int, high: int = NO_LIMIT) -> int:
    """Checks an argument that must be an integer within these bounds."""
    # R's numbers are floats.
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    if isinstance(value, bool | float) or not hasattr(value, "__index__"):
        raise TypeError(f"{option(name)} must be an integer, not {value!r}")
    number = value.__index__()
    if not low <= number <= high:
        limit = (
            f"at least {low}" if number < low and high == NO_LIMIT else f"from {low} to {high:,}"
        )
        raise ValueError(f"{option(name)} must be {limit}, not {value}")
    return number


def as_seed(value: SupportsIndex | float) -> int:
    """Checks that a seed fits in 64 bits, signed or not, and returns it as a signed number."""
    return (whole_number("seed", value, -(2**63), 2**64 - 1) + 2**63) % 2**64 - 2**63


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def align(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns an indented line for each row, with the columns lined up."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    padded = ([c + " " * (w - cell_len(c)) for c, w in zip(r, widths, strict=True)] for r in rows)
    return ["  ".join(["", *row]).rstrip() for row in padded]


@contextlib.contextmanager
def prefixing(place: str) -> Iterator[None]:
    """Prefixes `place` to the message of a plain TypeError or ValueError from the block."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if type(error) not in (TypeError, ValueError):
            raise
        raise type(error)(f"{place}: {error}") from error
