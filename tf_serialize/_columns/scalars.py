"""Makes one array of Python scalars, whatever their types, and never changes a value unasked.

NumPy's own conversion would round an integer beside a float, and wrap a time beside a finer one.
So the scalars are grouped by type, and the groups are joined as the batches of a source are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Number

import numpy as np

from tf_serialize._columns.cast import MisfitError, cast, cast_decimals, dtype_of_decimals
from tf_serialize._columns.json_values import NoTensorFormError
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.joining import joined_values, numpy_dtype
from tf_serialize._schema.record_type import describe
from tf_serialize._schema.structure import Value

SCALAR_TYPES = (str, bytes, int, float, complex, Decimal, date, time, timedelta, np.generic)
_MICROSECOND = timedelta(microseconds=1)
# The kinds of group that NumPy has no dtype for.
_TEXT, _BYTES, _DECIMAL, _HUGE_INTEGER = "text", "bytes", "decimal", "huge integer"
_TIME_OF_DAY = "time of day"
_BOOLS = {bool, np.bool_}
_MIXED, _INEXACT = "its values differ in their types", "no one dtype holds all its numbers"


def _numpy_time(value: date | timedelta) -> Value:
    """A time with a zone becomes one in UTC."""
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    if isinstance(value, timedelta):
        return np.timedelta64(value // _MICROSECOND, "us")
    if isinstance(value, datetime) and (offset := value.utcoffset()) is not None:
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(offset)
    return np.datetime64(value)


def _classified(item: Value) -> tuple[np.dtype | str, bool, Value]:
    """Returns the item's dtype or kind, whether it has a time zone, and its value for NumPy."""
    if isinstance(item, str | bytes):
        return _TEXT if isinstance(item, str) else _BYTES, False, item
    if isinstance(item, Decimal):
        return _DECIMAL, False, item
    if isinstance(item, date | timedelta):
        counted = _numpy_time(item)
        return counted.dtype, isinstance(item, datetime) and item.utcoffset() is not None, counted
    if isinstance(item, time):
        since_midnight = datetime.combine(date.min, item, tzinfo=None) - datetime.min
        return _TIME_OF_DAY, item.tzinfo is not None, _numpy_time(since_midnight)
    if isinstance(item, int) and not -(2**63) <= item < 2**64:
        return _HUGE_INTEGER, False, Decimal(item)
    return np.asarray(item).dtype, False, item


def _group(
    key: str, kind: np.dtype | str, has_zone: bool, items: list[Value], asked: Feature | None
) -> tuple[np.ndarray, Feature]:
    if isinstance(kind, np.dtype):
        feature = Feature.of_numpy(key, kind)
        if has_zone:
            feature = replace(feature, info={**feature.info, "timezone": "UTC"})
        return np.array(items, kind), feature
    if kind == _TIME_OF_DAY:
        if has_zone:
            raise MisfitError(0, "it is a time of day with a zone, which needs a date too")
        return np.array(items), Feature(key, DType.int64, info={"type": "time", "unit": "us"})
    if kind in (_TEXT, _BYTES):
        return np.array(items, object), Feature(key, DType.string, text=kind == _TEXT)
    if kind == _HUGE_INTEGER and not asked:
        raise MisfitError(
            0, f"it holds {items[0]}, which fits neither int64 nor uint64", "string", _INEXACT
        )
    dtype = dtype_of_decimals(asked)
    return cast_decimals(items, asked), Feature(key, dtype, text=dtype is DType.string)


def _joined(key: str, items: Sequence[Value], asked: Feature | None) -> tuple[np.ndarray, Feature]:
    places: dict[tuple[np.dtype | str, bool], list[int]] = {}
    converted = []
    for place, item in enumerate(items):
        try:
            kind, has_zone, value = _classified(item)
        except OverflowError:
            raise MisfitError(place, f"it holds {item}, too long to count in int64") from None
        places.setdefault((kind, has_zone), []).append(place)
        converted.append(value)

    has_times = any(isinstance(value, np.datetime64 | np.timedelta64) for value in converted)
    if has_times and asked and asked.dtype is not DType.string and "unit" not in asked.info:
        # The times must first agree on a unit, or each would be counted in its own.
        asked = None
    groups, target = [], asked
    for (kind, has_zone), own in places.items():
        try:
            values, feature = _group(key, kind, has_zone, [converted[p] for p in own], asked)
        except MisfitError as misfit:
            raise MisfitError(
                own[misfit.item], misfit.problem, misfit.accepted_as, misfit.reason
            ) from None
        if len(places) == 1:
            return values, feature
        groups.append((own, values, feature))
        if not asked:
            earlier = target or feature
            target = joined_values(earlier, feature)
            if target is None:
                problem = f"it is {describe(feature)}, but other values are {describe(earlier)}"
                is_text = DType.string in (feature.dtype, earlier.dtype)
                raise MisfitError(own[0], problem, "string" if is_text else "", _MIXED)

    assert target
    result = np.empty(len(items), target.dtype.numpy)
    for own, values, feature in groups:
        try:
            result[own] = cast(values, feature, target, is_asked=bool(asked))
        except MisfitError as misfit:
            problem = f"{misfit.problem}, but the column is {describe(target.with_shape(()))}"
            reason = "" if asked else _INEXACT
            raise MisfitError(own[misfit.item], problem, misfit.accepted_as, reason) from None
    is_text = target.dtype is DType.string and (_BYTES, False) not in places
    # Keep times as times, not counts, so that a NaT is still recognized as missing.
    result = result.astype(numpy_dtype(target), copy=False)
    return result, Feature(key, target.dtype, info=target.info, text=is_text)


def _plain_numbers(items: Sequence[Value], types: set[type]) -> np.ndarray | None:
    """Converts the items with NumPy if that is sure to keep each value, or else returns None."""
    (kind, *others) = types
    if not others and issubclass(kind, np.number | np.bool_) and kind is not np.timedelta64:
        return np.array(items)
    if not types <= {bool, int, float}:
        return None
    values = np.array(items)
    if int not in types or values.dtype.kind == "i":
        return values
    is_small = values.dtype.kind == "f" and not (np.abs(values) >= 2**53).any()
    return values if is_small else None


def scalars_array(
    key: str, items: Sequence[Value], asked: Feature | None = None, keeps_bools: bool = False
) -> tuple[np.ndarray, Feature]:
    """Returns an array of the scalars, and the feature that describes it.

    `asked` is the type that the user declared. A value that does not fit raises MisfitError. With
    `keeps_bools`, so does True beside numbers; otherwise it becomes 1.
    """
    types = set(map(type, items))
    if not types:
        return np.zeros(0, np.float32), Feature(key, DType.float32)
    if all(issubclass(kind, str | bytes) for kind in types):
        is_text = all(issubclass(kind, str) for kind in types)
        return np.array(items, dtype=object), Feature(key, DType.string, text=is_text)
    others = [kind for kind in types if not issubclass(kind, SCALAR_TYPES)]
    if others and any(getattr(i, "shape", None) != () for i in items if type(i) in others):
        names = " and ".join(sorted(kind.__name__ for kind in types))
        message = f"feature {key!r} holds {names}; it must hold all numbers or all strings"
        if any(issubclass(kind, list | dict) for kind in others):
            raise NoTensorFormError(message, key, _MIXED)
        raise TypeError(message)
    if keeps_bools and types & _BOOLS and any(issubclass(t, Number) for t in types - _BOOLS):
        item = next(number for number, own in enumerate(items) if type(own) in _BOOLS)
        raise MisfitError(item, "it is bool, but other values are numbers", "float64", _MIXED)
    # As text, 1 beside 2.5 must still be spelled "1".
    is_spelled = asked is not None and asked.dtype is DType.string
    values = None if is_spelled else _plain_numbers(items, types)
    if values is None:
        return _joined(key, items, asked)
    return values, Feature.of_numpy(key, values.dtype)
