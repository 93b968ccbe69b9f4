"""What every kind of input has in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tf_serialize._encodings import Encodings
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.schema import Schema


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@dataclass(frozen=True)
class DataOptions:
    """The options of `write` that concern the data."""

    batched: bool | None = None
    encodings: Encodings = None
    sequences: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    fill_nulls: bool | Mapping[str, Any] | None = None
    csv_options: Mapping[str, Any] | None = None

    @classmethod
    def of(
        cls,
        batched: bool | None = None,
        encodings: Encodings = None,
        sequences: Iterable[str] = (),
        columns: Iterable[str] | None = None,
        fill_nulls: bool | Mapping[str, Any] | None = None,
        csv_options: Mapping[str, Any] | None = None,
    ) -> DataOptions:
        if not isinstance(fill_nulls, bool | Mapping | None):
            raise TypeError(f"`fill_nulls` is True or a dict from key to value, not {fill_nulls!r}")
        chosen = None if columns is None else _names(columns)
        if chosen == ():
            raise ValueError("`columns` is empty")
        return cls(batched, encodings, _names(sequences), chosen, fill_nulls, csv_options)

    def refuse(self, what: str, *names: str) -> None:
        """An option that would have no effect is a mistake."""
        for name in names:
            if getattr(self, name):
                raise ValueError(f"`{name}` does not apply to {what}")


@dataclass(frozen=True)
class Source:
    # Writes everything, and returns the schema of what it wrote if that is known.
    write: Callable[[NativeWriter], Schema | None]
    num_records: int | None = None
