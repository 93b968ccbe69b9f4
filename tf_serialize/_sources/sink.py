"""Takes the batches of one output, whatever their source, while its schema grows.

Most growth changes no byte that has been written: a key appears, or lengths start to vary. Some
does, as where an empty list turns out to be one of strings. Then everything is written once more
with the final schema: from the source if that can be read twice, and otherwise from the records.
"""

from __future__ import annotations

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tf_serialize._columns.conform import conform, stored_columns
from tf_serialize._columns.decoding import TASK_BYTES, ColumnReader
from tf_serialize._columns.growth import Growth, Seen
from tf_serialize._columns.nulls import filled
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.rebuild import by_feature, rebuild
from tf_serialize._columns.source import FirstTry, Redo, Source
from tf_serialize._native.columns import Plan
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.declared import Declared
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.joining import reads_shape
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import Value

# The columns of a batch by key. A sparse or a decoded feature has one for each of its parts.
Columns = Mapping[str, Column[np.ndarray] | Sequence[Column[np.ndarray]]]
# It stands in a record that has no feature, since the encoder needs one.
_NOTHING = Feature("", DType.bool)


def _stored_form(feature: Feature) -> tuple[object, ...]:
    """Two features with the same form write the same bytes for the rows that fit both."""
    exact = feature.encoding == "raw" or feature.dtype is DType.uint64
    keys = [part.key for part in feature.parts]
    return feature.stored_dtype, exact and feature.dtype, feature.info.get("unit"), keys


class Sink:
    def __init__(
        self, options: DataOptions, reopen: Callable[[DataOptions], Source] | None = None
    ) -> None:
        """`reopen` starts the source anew, if that is possible."""
        self.options, self.growth, self._reopen = options, Growth(options), reopen
        self.num_rows = 0
        self.is_sequence = bool(options.sequences) or any(
            f.sequence for f in (*options.schema.features.values(), *options.earlier.values())
        )
        self.arrow_writer: object = None  # Kept for the next batch of the same Arrow schema.
        self._masked: set[str] = set()
        self._rows_with: Counter[str] = Counter()  # The rows of the batches that have the key.
        self._last_seen: Seen | None = None
        # For each run of rows in which no stored form changes: its first row, and its features.
        self._runs: list[tuple[int, dict[str, Feature]]] = [(0, {})]
        self._outdated = False
        self._plan: tuple[list[Feature], Plan] | None = None

    @property
    def can_read_again(self) -> bool:
        return self._reopen is not None

    def trial(self) -> Sink:
        """Returns a copy on which batches can be tried out."""
        other = copy.copy(self)
        other.growth, other._rows_with = copy.copy(self.growth), self._rows_with.copy()
        return other

    def outdate(self) -> None:
        """Notes that the rows so far would now be written in another way."""
        self._outdated = True

    def observe(self, seen: Seen, where: str) -> None:
        last = self._last_seen
        if seen is last:
            return
        if (
            last is None
            or last != seen
            or any(f.text != seen.features[k].text for k, f in last.features.items())
        ):
            self.growth.observe(seen, where, self.num_rows)
            self._last_seen = seen
            self.is_sequence |= any(f.sequence for f in seen.features.values())

    def converts(self, seen: Mapping[str, Feature]) -> bool:
        """Whether columns of these features must be cast or reshaped."""
        known = self.growth.features
        return any(
            k in known and (f.dtype, f.shape) != (known[k].dtype, known[k].shape)
            for k, f in seen.items()
        )

    def begin(self, features: Sequence[Feature]) -> bool:
        """Precedes rows that are written as these features. Returns whether that is worth doing."""
        written = self._runs[-1][1]
        changed = [f for f in features if written.get(f.key) is not f]
        if any(
            f.key in written and _stored_form(f) != _stored_form(written[f.key]) for f in changed
        ):
            self._runs.append((self.num_rows, {f.key: f for f in features}))
            self.outdate()
        else:
            written.update((f.key, f) for f in changed)
        return not (self._outdated and self.can_read_again)

    def end(self, keys: Collection[str], masked: Collection[str], rows: int) -> None:
        """Follows `rows` rows that have these keys, some of which are missing in some rows."""
        for key in sorted(
            self.options.schema.required.intersection(self.growth.features).difference(keys)
        ):
            raise self.forbidden(key, 0)
        self._masked.update(masked)
        self._rows_with.update(dict.fromkeys(keys, rows))
        self.num_rows += rows

    def forbidden(self, key: str, row: int) -> ValueError:
        return ValueError(
            f"feature {key!r}, row {self.num_rows + row}: it is missing, which the schema forbids"
        )

    def _completed(self, column: Column[np.ndarray], target: Feature) -> Column[np.ndarray]:
        """Fills the missing rows of a column of scalars, if `fill_nulls` names it."""
        key, present = target.key, column.present
        if present is None or present.all():
            return Column(column.values, column.offsets)
        fill = self.options.named_fills.get(key)
        whole = None if target.shape else filled(key, column.values, ~present, lambda _: fill)
        if whole is not None:
            return Column(whole)
        if key in self.options.schema.required:
            raise self.forbidden(key, int(np.argmin(present)))
        return column

    def _fitted_parts(
        self, parts: Sequence[Column], found: Feature, target: Feature
    ) -> list[Column] | None:
        """Casts the values of stored parts. Returns None if the feature must be reshaped."""
        if found.is_flat:
            return None
        if target.is_sparse_list and found.kind == SPARSE and len(found.unit_shape) == 1:
            parts, found = [parts[found.values_part]], replace(found, encoding="list")
        if not reads_shape(target, found):
            if SPARSE not in (found.kind, target.kind):
                return None
            raise ValueError(f"feature {found.key!r} is {describe(found)}, not {describe(target)}")
        stored = parts[found.values_part]
        if stored.present is not None and found.key in self.options.schema.required:
            self._completed(stored, target)
        lists = (None,) * len(stored.offsets)
        old, new = (replace(f, encoding=None).with_shape(lists) for f in (found, target))
        values = conform(stored, old, new, self.num_rows, self.options)
        return [
            values if n == found.values_part else replace(part, present=stored.present)
            for n, part in enumerate(parts)
        ]

    def fitted(
        self, seen: Mapping[str, Feature], columns: Columns, rows: int
    ) -> dict[str, list[Column]]:
        """Returns the stored columns of each feature that any of these rows has."""
        growth, fitted = self.growth, {}
        for key in dict.fromkeys([*columns, *self.options.named_fills]):
            if key not in growth.features or growth.is_vacant(key):
                continue
            target = growth.target(key)
            column: Value = columns.get(key)
            column = column or Column(np.zeros(rows, bool), (), np.zeros(rows, bool))
            found = seen.get(key, _NOTHING)
            if not isinstance(column, Column):
                if parts := self._fitted_parts(column, found, target):
                    fitted[key] = parts
                    continue
                column = rebuild(found, column)
            column = conform(column, found, target, self.num_rows, self.options)
            column = self._completed(column, target)
            if column.present is None or column.present.any():
                fitted[key] = stored_columns(column, target)
        return fitted

    def append(
        self,
        writer: NativeWriter,
        seen: Mapping[str, Feature],
        columns: Columns,
        rows: int,
        masked: Collection[str] = (),
    ) -> None:
        """Writes columns that have been observed. The `masked` keys could have missing rows."""
        fitted = self.fitted(seen, columns, rows)
        features = list(map(self.growth.target, fitted))
        gaps = [key for key, parts in fitted.items() if parts[0].present is not None]
        masked = [
            key
            for key in masked
            if key not in self.options.schema.required
            and (seen[key].shape or key not in self.options.named_fills)
        ]
        worth_writing = self.begin(features)
        self.end({*fitted, *masked}, [*gaps, *masked], rows)
        if not worth_writing:
            return
        parts = list(itertools.chain.from_iterable(fitted.values()))
        if not parts:
            features, parts = [_NOTHING], [Column(np.zeros(rows, bool), (), np.zeros(rows, bool))]
        if self._plan is None or self._plan[0] != features:
            self._plan = features, Plan(features, self.is_sequence)
        writer.append_columns(self._plan[1], parts, rows)

    def finish(self, absent_is_empty: bool = True) -> RecordType | Redo:
        """Returns the type of what was written, unless some of that is outdated."""
        self.growth.check_options()
        absent = {key for key in self.growth.features if self._rows_with[key] < self.num_rows}
        declared = self.options.schema
        masked = (self._masked | absent) - declared.required
        final = self.growth.record_type(masked, absent if absent_is_empty else ())
        written = [f for _, features in self._runs for f in features.values()]
        same = all(
            f.key in final.features and _stored_form(f) == _stored_form(final.features[f.key])
            for f in written
        )
        # Rows that came before a key's type was known could not be filled.
        unfilled = [
            key
            for key in absent.intersection(final.features)
            if self.options.named_fills.get(key) is not None
            and not final.features[key].shape
            and not self.growth.is_vacant(key)
        ]
        if same and not self._outdated and not unfilled:
            return final
        final = final.map(lambda f: replace(f, masked=False) if f.key in unfilled else f)
        inferred = frozenset(key for key in final.features if not declared.asked_for(key))
        options = replace(self.options, schema=replace(Declared.exactly(final), inferred=inferred))
        reopen = self._reopen
        return Redo(
            lambda records: reopen(options) if reopen else self._from_records(records(), options)
        )

    def _from_records(self, first_try: FirstTry, options: DataOptions) -> Source:
        records, find = first_try
        # These records have their final numbers, whatever the source called its classes.
        options = replace(options, class_names={})

        def write(writer: NativeWriter) -> RecordType:
            sink, step = Sink(options), records.rows_in(TASK_BYTES)
            ends = [first for first, _ in self._runs[1:]] + [self.num_rows]
            for (first, written), end in zip(self._runs, ends, strict=True):
                seen = {
                    key: replace(f, masked=True)
                    for key, f in written.items()
                    if key in options.schema.features
                }
                reader = ColumnReader(
                    records, list(seen.values()) or [replace(_NOTHING, masked=True)]
                )
                for start in range(first, end, step):
                    rows = range(start, min(start + step, end))
                    places = find(rows)
                    parts = by_feature(seen.values(), reader.read(places) if seen else [])
                    sink.append(writer, seen, {f.key: own for f, own in parts}, len(rows))
            return options.schema.record_type

        return Source(write, self.num_rows)
