"""What every kind of input has in common."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tf_serialize._encodings import Encodings
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.schema import Schema
from tf_serialize._structure import select, unknown_key

FROM_ROWS = (
    "An iterable must yield batches; join single rows first, with np.stack, pandas.DataFrame or "
    "tf.data.Dataset.from_generator"
)


def _is_within(column: str, name: str) -> bool:
    """Whether either key lies inside the other."""
    return f"{column}/".startswith(f"{name}/") or name.startswith(f"{column}/")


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
    # Set by callers that are specified to take rows, and have no `batched`.
    rows_by_default: bool = False
    # TFDS looks for an encoded image under the column's own key.
    media_as_bytes: bool = False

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

    def selected(self, keys: Collection[str]) -> set[str]:
        """The keys to write. It also checks those of `fill_nulls`."""
        if isinstance(self.fill_nulls, Mapping):
            for key in self.fill_nulls.keys() - keys:
                raise unknown_key("fill_nulls", key, keys)
        return set(keys) if self.columns is None else select("columns", self.columns, keys)

    def top_level(self, names: Iterable[str]) -> list[str]:
        """Those of a table's columns that must be read. All, if `columns` matches none."""
        known = list(names)
        related = [n for n in known if any(_is_within(c, n) for c in self.columns or ())]
        return related or known

    def check_columns(self, names: Collection[str]) -> None:
        """Refuses a misspelt column while a message can still list all of the table's."""
        for column in self.columns or ():
            if not any(_is_within(column, name) for name in names):
                raise unknown_key("columns", column, names)

    def fill_for(self, key: str, zero: Any) -> Any:
        """What replaces a null in this feature, or None."""
        if isinstance(self.fill_nulls, Mapping):
            return self.fill_nulls.get(key)
        return zero if self.fill_nulls else None

    def refuse(self, what: str, *names: str) -> None:
        """An option that would have no effect is a mistake."""
        for name in names:
            if getattr(self, name):
                raise ValueError(f"`{name}` does not apply to {what}")


def common_rows(counts: Mapping[str, int]) -> int:
    (first, rows), *others = counts.items()
    for key, count in others:
        if count != rows:
            raise ValueError(f"feature {first!r} has {rows} rows, but feature {key!r} has {count}")
    return rows


def require(module: str, purpose: str, extra: str = "arrow") -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module} ({error}). Install tf_serialize with its `{extra}` extra: "
            f"pip install '.[{extra}]' in a clone"
        ) from error


@dataclass(frozen=True)
class Source:
    # Writes everything, and returns the schema of what it wrote if that is known.
    write: Callable[[NativeWriter], Schema | None]
    num_records: int | None = None
    # As far as it is known beforehand: `write` may find that some features have missing rows.
    schema: Schema | None = None
