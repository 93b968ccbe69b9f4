"""Takes the batches of one output, whatever their source, while its schema grows.

Most growth changes no byte that has been written: a key appears, or lengths start to vary. Some
does, as where an empty list turns out to be one of strings. Then everything is written once more
with the final schema: from the source if that can be read twice, and otherwise from the records.
"""

from __future__ import annotations

import copy
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.cast import declaring
from tf_serialize._columns.conform import conform, stored_columns
from tf_serialize._columns.decoding import TASK_BYTES, ColumnReader
from tf_serialize._columns.growth import Growth, Seen
from tf_serialize._columns.json_values import NoTensorFormError, NotJsonError
from tf_serialize._columns.nesting import check_lengths, with_levels
from tf_serialize._columns.nulls import fill_value
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.rebuild import as_column, by_feature, rebuild
from tf_serialize._columns.source import FirstTry, Redo, Source
from tf_serialize._columns.sparse import laid_out_as
from tf_serialize._native.columns import Plan
from tf_serialize._native.views import Selected
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.joining import (
    have_one_form,
    numpy_dtype,
    reads,
    reads_shape,
    with_meaning_of,
)
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import Value

_Result = TypeVar("_Result")
# The columns of a batch by key. A sparse or a decoded feature has one for each of its parts.
Columns = Mapping[str, Column[np.ndarray] | Sequence[Column[np.ndarray]]]
# So many rows of a first try are looked up at a time.
_FOUND_ROWS = 1 << 20
# The encoder needs a feature even for empty records. It gets this one, which every row lacks.
_NOTHING = Feature("", DType.bool)


def _all_missing(rows: int) -> Column[np.ndarray]:
    return Column(np.zeros(rows, bool), (), np.zeros(rows, bool))


def _stored_form(feature: Feature) -> tuple[object, ...]:
    """Returns a signature. Features with equal ones encode rows that fit both to the same bytes."""
    exact = feature.encoding == "raw" or feature.dtype is DType.uint64
    keys = [part.key for part in feature.parts]
    return feature.stored_dtype, exact and feature.dtype, feature.info.get("unit"), keys


def json_warning(column: str, reason: str) -> str:
    return (
        f"{column!r} is stored as JSON, since {reason}. {declaring(column, 'json')} says so "
        f"with no warning. If only nulls are the cause, {option('fill_nulls')} gives tensors"
    )


class TooLateForJsonError(ValueError):
    """A column must become JSON, but rows are encoded and the source cannot be read again."""

    def __init__(self, message: str, column: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.reasons = {column: reason}


def _check_fields(fields: Sequence[tuple[Feature, Column[np.ndarray]]]) -> None:
    """Refuses fields of a list of dicts whose lists differ in length."""
    levels: dict[tuple[str, int], dict[str, np.ndarray]] = {}
    for feature, column in fields:
        if column.present is None or column.present.any():
            for level, node in enumerate(feature.within):
                levels.setdefault((node, level), {})[feature.key] = column.offsets[level]
    for (node, _), own in levels.items():
        check_lengths(node, own)


def filled_too_early(feature: Feature) -> ValueError:
    key, dtype = feature.key, feature.dtype.name
    return ValueError(
        f"the nulls in {key!r} were filled before it turned out to be {dtype}, and this source can "
        f"be read only once. Say so first with {declaring(key, dtype)}, or give "
        f"{option('fill_nulls')} a value for it"
    )


class Sink:
    """Fits one source's batches to the growing schema, and passes them to the writer.

    A source calls `observe` and then `append` for each batch, and `finish` at its end. One that
    hands its rows to the writer itself calls `begin` and `end` around that, in place of `append`.
    """

    def __init__(
        self, options: DataOptions, reopen: Callable[[DataOptions], Source] | None = None
    ) -> None:
        """`reopen` starts the source anew, if that is possible."""
        self.options, self._reopen = options, reopen
        self.growth: Growth = options.shared_growth or Growth(options)
        self.num_rows = 0
        self.is_sequence = bool(options.sequences) or any(
            f.sequence for f in (*options.schema.features.values(), *options.earlier.values())
        )
        # The Arrow source keeps its state here, to use it for the next batch of the same schema.
        self.arrow_writer: object = None
        self._masked: set[str] = set()  # Keys that some row lacks, in a batch that has them.
        self._rows_with: Counter[str] = Counter()  # By key, the rows of the batches that have it.
        self._last_seen: Seen | None = None
        # Other splits may have other keys. These are the ones that this source has or is given.
        self.keys = set(options.schema.features)
        self._with_values: set[str] = set()  # Keys that at least one row has.
        # A run is a stretch of rows in which no feature changes its stored form. Each entry has
        # the run's first row and its features, which are needed to read its records back.
        self._runs: list[tuple[int, dict[str, Feature]]] = [(0, {})]
        self._outdated = False
        self._encoded_rows: int | None = None  # In a trial, the later rows are only counted.
        self._plan: tuple[list[Feature], Plan] | None = None

    @property
    def can_read_again(self) -> bool:
        return self._reopen is not None

    @property
    def state(self) -> object:
        """A value that changes with this source's schema, or what is known of its values."""
        return self.growth.version, len(self.keys), self.growth.tree

    def trial(self) -> Sink:
        """Returns a copy on which batches can be tried out."""
        other = copy.copy(self)
        for name in ("growth", "_rows_with", "keys", "_with_values"):
            setattr(other, name, copy.copy(getattr(self, name)))
        other._encoded_rows = self.num_rows
        return other

    def outdate(self) -> None:
        """Notes that the rows so far would now be written in another way."""
        self._outdated = True

    @property
    def has_encoded_rows(self) -> bool:
        if self.options.map:
            return False
        return bool(self.num_rows if self._encoded_rows is None else self._encoded_rows)

    def adapting(self, step: Callable[[], _Result]) -> _Result:
        """Runs a step that writes nothing, and retries it after making each failing column JSON."""
        cause = None
        while True:
            try:
                return step()
            except NoTensorFormError as error:
                cause = ValueError(str(error))
                self._make_json(error.key, error.reason, cause)
            except NotJsonError as error:
                raise cause or error from None

    def _make_json(self, column: str, reason: str, cause: ValueError) -> None:
        growth = self.growth
        if column in growth.json or self.options.wants_tensors_in(column):
            raise cause from None
        if self.has_encoded_rows and growth.has_values_in(column):
            if not self.can_read_again:
                message = (
                    f"{cause}. Earlier rows are encoded already, and this source can be read only "
                    f"once. To store {column!r} as JSON, say so first with "
                    f"{declaring(column, 'json')}"
                )
                raise TooLateForJsonError(message, column, reason) from None
            self.outdate()
        growth.make_json(column, reason)
        self._last_seen = self.arrow_writer = None

    def observe(self, seen: Seen, where: str) -> None:
        """Widens the schema to fit a batch. `where` names the batch in errors."""
        last = self._last_seen
        if seen is last:
            return
        # Most batches look like the one before. The equality of features ignores `text`.
        if last == seen and all(f.text == seen.features[k].text for k, f in last.features.items()):
            return
        self.growth.observe(seen, where, self.num_rows)
        self._last_seen = seen
        self.keys.update(seen.features)
        if any(feature.sequence for feature in seen.features.values()):
            self.is_sequence = True

    def converts(self, seen: Mapping[str, Feature]) -> bool:
        """Whether columns of these features must be cast or reshaped."""
        known = self.growth.features
        return any(
            k in known and (f.dtype, f.shape) != (known[k].dtype, known[k].shape)
            for k, f in seen.items()
        )

    def takes_as_is(self, found: Feature) -> bool:
        """Whether values that are encoded as they are give the records that the schema asks for."""
        target = self.growth.target(found.key)
        if len(found.shape) < target.sequence or not have_one_form(found, target):
            return False
        if target.text and not found.text:
            return False
        found = replace(found, encoding=target.encoding, sequence=target.sequence)
        return reads(target, with_meaning_of(target, found))

    def begin(self, features: Sequence[Feature]) -> bool:
        """Notes that the next rows are written as these features.

        Returns False if there is no point in writing them, since the source will be read again.
        """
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

    def end(
        self,
        keys: Collection[str],
        masked: Collection[str],
        rows: int,
        vacant: Collection[str] = (),
    ) -> None:
        """Counts written rows that have these keys.

        Some of the rows lack the `masked` keys, and all of them lack the `vacant` ones.
        """
        required = self.options.schema.required.intersection(self.growth.features)
        if lacking := required.difference(keys):
            raise self._forbidden(min(lacking), 0)
        self._masked.update(masked)
        self._with_values.update(set(keys).difference(vacant))
        self._rows_with.update(dict.fromkeys(keys, rows))
        self.num_rows += rows

    def _forbidden(self, key: str, row: int) -> ValueError:
        return ValueError(
            f"feature {key!r}, row {self.num_rows + row}: it is missing, which the schema forbids"
        )

    def _row_filler(self, feature: Feature) -> Value:
        """Returns what `fill_nulls` puts in a missing row, or None. It applies only to scalars."""
        return None if feature.shape else self.options.named_fills.get(feature.key)

    def _completed(self, column: Column[np.ndarray], target: Feature) -> Column[np.ndarray]:
        """Fills the missing rows if the user asked for that, or refuses them if the schema does."""
        key, present = target.key, column.present
        if present is None or present.all():
            return Column(column.values, column.offsets)
        if (value := self._row_filler(target)) is not None:
            filler = fill_value("fill_nulls", key, value, numpy_dtype(target))
            return Column(np.where(present, column.values.astype(filler.dtype), filler))
        if key in self.options.schema.required:
            raise self._forbidden(key, int(np.argmin(present)))
        return column

    def _fitted_parts(
        self, parts: Sequence[Column], found: Feature, target: Feature
    ) -> list[Column] | None:
        """Casts the values of a feature that arrives as stored parts, and keeps its other parts.

        Returns None if the feature must be rebuilt, because the target has other parts.
        """
        if found.is_flat:
            return None
        if found.kind == target.kind == SPARSE:
            found, parts = laid_out_as(target, found, parts)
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
        growth, fitted, unchecked = self.growth, {}, []
        for key in dict.fromkeys([*columns, *self.options.named_fills]):
            if key not in growth.features or growth.is_vacant(key):
                continue
            target = growth.target(key)
            # A key that the batch lacks is still written if `fill_nulls` gives it a value.
            column: Value = columns.get(key) or _all_missing(rows)
            found = seen.get(key, _NOTHING)
            if not isinstance(column, Column):
                if parts := self._fitted_parts(column, found, target):
                    fitted[key] = parts
                    continue
                column = rebuild(found, column)
            column = conform(column, found, target, self.num_rows, self.options)
            column = self._completed(column, target)
            if target.within and found.within != target.within:
                unchecked.append((target, with_levels(column, len(target.within))))
            if column.present is None or column.present.any():
                fitted[key] = stored_columns(column, target)
        _check_fields(unchecked)
        return fitted

    def _conformed(self, seen: Mapping[str, Feature], columns: Columns) -> Columns:
        """Gives each column the type that its feature has so far. A sparse one keeps its parts."""
        conformed = dict(columns)
        for key, column in columns.items():
            if (found := seen[key]).kind != SPARSE:
                whole = column if isinstance(column, Column) else as_column(rebuild(found, column))
                target = self.growth.features[key]
                conformed[key] = conform(whole, found, target, self.num_rows, self.options)
        return conformed

    def append(
        self,
        writer: NativeWriter,
        seen: Mapping[str, Feature],
        columns: Columns,
        rows: int,
        masked: Collection[str] = (),
    ) -> None:
        """Writes columns that `seen` describes, and that the sink has observed.

        The schema marks the `masked` keys as having missing rows, even if these rows have them.
        """
        if self.options.map:
            cast(Value, writer).take(self, self._conformed(seen, columns), rows)
            self.end(columns, (), rows)
            return
        fitted = self.fitted(seen, columns, rows)
        features = list(map(self.growth.target, fitted))
        gaps = [key for key, parts in fitted.items() if parts[0].present is not None]
        masked = [
            key
            for key in masked
            if key not in self.options.schema.required and self._row_filler(seen[key]) is None
        ]
        worth_writing = self.begin(features)
        self.end({*fitted, *masked}, [*gaps, *masked], rows, set(masked).difference(fitted))
        if not worth_writing:
            return
        parts = list(itertools.chain.from_iterable(fitted.values()))
        if not parts:
            features, parts = [_NOTHING], [_all_missing(rows)]
        if self._plan is None or self._plan[0] != features:
            self._plan = features, Plan(features, self.is_sequence)
        writer.append_columns(self._plan[1], parts, rows)

    def _check_fillers(self) -> None:
        """Forces a rewrite if nulls got the wrong filler, which the records alone cannot show."""
        misfilled = self.growth.misfilled()
        if misfilled and not self.can_read_again:
            raise filled_too_early(misfilled[0])
        if misfilled:
            self.outdate()

    def finish(self, absent_is_empty: bool = True) -> RecordType | Redo:
        """Returns the type of what was written, or a way to write it again if it is outdated.

        With `absent_is_empty`, a batch that lacks a key counts for its shape as an empty list.
        """
        self.growth.check_options()
        if self.options.map:
            return self.growth.record_type()
        self._check_fillers()
        while self.growth.unwarned:
            warnings.warn(json_warning(*self.growth.unwarned.popitem()), stacklevel=2)
        keys = self.keys.union(self._with_values).intersection(self.growth.features)
        absent = {key for key in keys if self._rows_with[key] < self.num_rows}
        declared = self.options.schema
        masked = (self._masked | absent) - declared.required
        empty = absent if absent_is_empty else set()
        final = self.growth.record_type(masked, empty, keys)
        written = [f for _, features in self._runs for f in features.values()]
        same = all(
            f.key in final.features and _stored_form(f) == _stored_form(final.features[f.key])
            for f in written
        )
        # Rows that came before a key's type was known could not be filled.
        unfilled = [
            key
            for key in absent.intersection(final.features)
            if self._row_filler(final.features[key]) is not None and not self.growth.is_vacant(key)
        ]
        self.growth.note_gaps((masked & self._with_values).difference(unfilled), empty)
        if same and not self._outdated and not unfilled:
            return final
        final = final.map(lambda f: replace(f, masked=False) if f.key in unfilled else f)
        options, reopen = self.options.settled_as(final), self._reopen
        return Redo(
            lambda records: reopen(options) if reopen else self._from_records(records(), options)
        )

    def _from_records(self, first_try: FirstTry, options: DataOptions) -> Source:
        """Returns a source that reads the first try's records back, one run at a time."""
        records, find = first_try
        # These records have their final numbers, whatever the source called its classes.
        options = replace(options, class_names={})

        def write(writer: NativeWriter) -> RecordType:
            sink = Sink(options)
            ends = [first for first, _ in self._runs[1:]] + [self.num_rows]
            for (first, written), end in zip(self._runs, ends, strict=True):
                seen = {
                    key: replace(f, masked=True)
                    for key, f in written.items()
                    if key in options.schema.features
                }
                features = list(seen.values()) or [replace(_NOTHING, masked=True)]
                for start in range(first, end, _FOUND_ROWS):
                    found = Selected(records, find(range(start, min(start + _FOUND_ROWS, end))))
                    for parts, rows in ColumnReader(found, features).chunks(TASK_BYTES):
                        columns = {f.key: own for f, own in by_feature(seen.values(), parts)}
                        sink.append(writer, seen, columns, rows)
            return options.schema.record_type

        return Source(write, self.num_rows)
