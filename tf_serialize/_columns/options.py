"""The options of `write` that concern the data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from tf_serialize._base.text import option
from tf_serialize._columns.cast import declaring
from tf_serialize._schema.declared import Declared
from tf_serialize._schema.encodings import Encodings
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import Tree, Value, as_names, unknown_key


def _is_within(column: str, name: str) -> bool:
    """Whether either key lies inside the other."""
    return f"{column}/".startswith(f"{name}/") or name.startswith(f"{column}/")


def _checked_class_names(given: Value) -> dict[str, list[str]]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{option('class_names')} is a dict from key to names, not {given!r}")
    checked = {}
    for key, names in (given or {}).items():
        # A set has no order, and a dict may go from name to number or the other way.
        is_list = isinstance(names, Iterable) and not isinstance(names, str | Set | Mapping)
        listed = list(names) if is_list else []
        if not listed or not all(isinstance(name, str) for name in listed):
            raise TypeError(f"{option('class_names')} needs a list of str for {key!r}: {names!r}")
        checked[key] = list(map(str, listed))
    return checked


@dataclass
class DataOptions:
    batched: bool | None = None
    encodings: Encodings = None
    sequences: Iterable[str] = ()
    columns: Iterable[str] | None = None
    fill_nulls: bool | Mapping[str, Value] | None = None
    csv_options: Mapping[str, Value] | None = None
    text: str | None = None
    # If set, the source gives its batches to a `Mapper` instead of the encoder.
    map: Callable[[dict[str, Value]], Value] | None = None
    # The known features of `map`'s results. If one is JSON or text, a source column with the same
    # key must not be read as tensors or numbers first.
    results: Mapping[str, Feature] = field(default_factory=dict)
    schema: Declared = field(default_factory=Declared)
    # The features of the output that is appended to.
    earlier: Mapping[str, Feature] = field(default_factory=dict)
    earlier_tree: Tree = field(default_factory=lambda: Tree("none"))
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The splits of a write have one schema, so their sinks share this Growth.
    shared_growth: Value = None

    def __post_init__(self) -> None:
        self.class_names = _checked_class_names(self.class_names)
        if not isinstance(self.fill_nulls, bool | Mapping | None):
            raise TypeError(
                f"`fill_nulls` is True or a dict from key to value, not {self.fill_nulls!r}"
            )
        if self.text not in (None, "lines", "files"):
            raise ValueError(f'{option("text")} is "lines" or "files", not {self.text!r}')
        if self.map is not None and not callable(self.map):
            raise TypeError(f"`map` is a function of a batch, not {self.map!r}")
        self.sequences = as_names(self.sequences)
        self.columns = None if self.columns is None else as_names(self.columns)
        if self.columns == ():
            raise ValueError(f"{option('columns')} is empty")

    @property
    def named_fills(self) -> Mapping[str, Value]:
        return self.fill_nulls if isinstance(self.fill_nulls, Mapping) else {}

    def may_want(self, name: str) -> bool:
        """Whether a table's column is asked for, or holds a key that is."""
        return self.columns is None or any(_is_within(column, name) for column in self.columns)

    def top_level(self, names: Iterable[str]) -> list[str]:
        """Returns those of a table's columns that must be read, or all if `columns` names none."""
        known = list(names)
        return list(filter(self.may_want, known)) or known

    def wants_tensors_in(self, column: str) -> bool:
        """Whether an option, or the output that is appended to, has features inside a column."""
        named = [*self.earlier, *self.class_names, *self.named_fills, *self.sequences]
        named += [key for key in self.schema.features if key not in self.schema.inferred]
        named += list(self.encodings) if isinstance(self.encodings, Mapping) else []
        named += [name for name in self.columns or () if name.startswith(f"{column}/")]
        return bool(self.schema.tree) or any(_is_within(name, column) for name in named)

    def check_columns(self, names: Collection[str]) -> None:
        """Refuses an entry of `columns` that is not among a table's `names`, and lists those."""
        for column in self.columns or ():
            if not any(_is_within(column, name) for name in names):
                raise unknown_key("columns", column, names)

    def fill_for(self, key: str, default: Value) -> Value:
        """Returns what replaces a null inside this feature's lists, or None if nothing does."""
        if isinstance(self.fill_nulls, Mapping):
            return self.fill_nulls.get(key)
        return default if self.fill_nulls else None

    def with_class_names(self, feature: Feature) -> Feature:
        """Returns the feature as it is to be stored, with the names that the user gave it."""
        names = self.class_names.get(feature.key)
        if names is None:
            return feature
        if not feature.dtype.is_integer or "unit" in feature.info:
            raise ValueError(
                f"{option('class_names')} is for integers, but {feature.key!r} is "
                f"{describe(feature)}. If it holds whole numbers, {declaring(feature.key, 'int64')}"
                " makes it so"
            )
        own = set(feature.info.get("names", ()))
        if own.intersection(names) and not own.issubset(names):
            raise ValueError(
                f"{option('class_names')} lacks {min(own.difference(names))!r}, a class of "
                f"{feature.key!r}. Give all of its names to renumber them, or none to rename them"
            )
        return replace(feature, info={"names": names})

    def understood(self, feature: Feature) -> Feature:
        """Labels a source's feature with the user's class names, unless they overlap its own."""
        names = self.class_names.get(feature.key)
        if names is None or set(names).intersection(feature.info.get("names", ())):
            return feature
        return replace(feature, info={"names": names})

    def settled_as(self, final: RecordType) -> DataOptions:
        """Returns the options for writing the data again, now that its schema is known."""
        inferred = frozenset(key for key in final.features if not self.schema.asked_for(key))
        schema = replace(Declared.exactly(final), inferred=inferred)
        return replace(self, schema=schema, shared_growth=None)

    def refuse(self, what: str, *names: str) -> None:
        """Refuses those of the named options that are set, since they do not apply to `what`."""
        for name in names:
            if getattr(self, name):
                raise ValueError(f"{option(name)} does not apply to {what}")


def only_for_rows() -> ValueError:
    return ValueError("`batched=False` applies to a Dataset, or to a list or an iterator of rows")


def splits_advice(*keys: str) -> str:
    """Returns advice for an error about row counts if the keys look like splits, or else ""."""
    tops = {key.partition("/")[0] for key in keys}
    if len(tops) == 1 or not (all("/" in key for key in keys) or tops & {"train", "test"}):
        return ""
    return (
        ". A dict holds features, not splits. Write each split to a folder of its own, or write "
        f"all the rows with {option('splits')}"
    )


def common_rows(counts: Mapping[str, int]) -> int:
    (first, rows), *others = counts.items()
    for key, count in others:
        if count != rows:
            raise ValueError(
                f"feature {first!r} has {rows} rows, but feature {key!r} has {count}"
                + splits_advice(first, key)
            )
    return rows
