"""The one cast of values to another dtype, unit or numbering. It refuses what does not fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.json_values import NoTensorFormError
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.joining import joined_values, time_dtype
from tf_serialize._schema.record_type import describe


class MisfitError(Exception):
    """An item that cannot be kept. Whoever knows its row turns this into a ValueError.

    Attributes:
      item: its place along the first dimension of the values.
      accepted_as: the dtype that the user could ask for, to have it written all the same.
      reason: why the values have no form as tensors, if JSON might hold them.
    """

    def __init__(self, item: int, problem: str, accepted_as: str = "", reason: str = "") -> None:
        self.item, self.problem = int(item), problem
        self.accepted_as, self.reason = accepted_as, reason

    def inside(self, levels: Sequence[np.ndarray]) -> MisfitError:
        """Returns the same error for the outermost list that holds the item."""
        item = self.item
        for level in reversed(levels):
            item = int(np.searchsorted(level, item, side="right")) - 1
        return MisfitError(item, self.problem, self.accepted_as, self.reason)

    def in_row(self, key: str, row: int, contrast: str = "") -> ValueError:
        advice = f". {declaring(key, self.accepted_as)} accepts that" if self.accepted_as else ""
        message = f"feature {key!r}, row {row}: {self.problem}{contrast}{advice}"
        return NoTensorFormError(message, key, self.reason) if self.reason else ValueError(message)


def declaring(key: str, dtype: str) -> str:
    """Spells the option that gives a key a dtype."""
    if option("schema").startswith("--"):
        return f"--schema {key}={dtype}"
    return f"schema={{{key!r}: {dtype!r}}}"


def _require(fits: np.ndarray, values: np.ndarray, accepted_as: str = "") -> None:
    if not fits.all():
        index = tuple(np.argwhere(~fits)[0])
        raise MisfitError(index[0], f"it holds {values[index]}", accepted_as)


def _equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns which numbers are exactly equal. NumPy's `==` may round an integer to a float64."""
    if first.dtype.kind not in "biu":
        first, second = second, first
    if first.dtype.kind not in "biu":
        # NumPy widens the narrower of two floats, but has no common type for bfloat16 and float16.
        return np.asarray(_at_least_float64(first) == _at_least_float64(second))
    if second.dtype.kind in "biu":
        # Numbers of one sign are equal if their 64 bits are.
        return ((first < 0) == (second < 0)) & (first.astype(np.uint64) == second.astype(np.uint64))
    # An integer must match both as a float and as an integer. The nearest float to the largest
    # integer is past it, and CPUs differ in what they turn that into.
    floats = _at_least_float64(second)
    integers = first.astype(np.uint64 if first.dtype.kind == "u" else np.int64)
    fits = floats.real < float(np.iinfo(integers.dtype).max + 1)
    return fits & (floats == integers) & (floats.real.astype(integers.dtype) == integers)


def _at_least_float64(floats: np.ndarray) -> np.ndarray:
    return floats.astype(np.promote_types(floats.dtype, np.float64), copy=False)


def _numbers(values: np.ndarray, dtype: DType, may_round: bool) -> np.ndarray:
    """Casts numbers to `dtype`, and refuses any that would change, other than by `may_round`."""
    is_complex = "complex" in dtype.name
    with np.errstate(all="ignore"):
        result = (values if is_complex else values.real).astype(dtype.numpy)
        # NumPy calls int64 to float64 safe too, though that rounds.
        if np.can_cast(values.dtype, result.dtype) and values.itemsize < result.real.itemsize:
            return result
        if not dtype.is_integer:
            # Rounding can be asked for, but overflow cannot.
            in_range = np.isfinite(result) == np.isfinite(values)
            _require(in_range & (is_complex or values.imag == 0), values)
            if may_round:
                return result
        same = _equal(result, values)
    if dtype.is_integer:
        _require(same, values)
    else:
        _require(same | np.isnan(values), values, dtype.name)
    return result


def _keeps_time(times: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Returns whether each time is the same in another unit. Some NumPys raise on overflow."""
    try:
        back = times.astype(dtype).astype(times.dtype)
    except OverflowError:
        if times.size == 1:
            return np.zeros(times.shape, bool)
        halves = np.array_split(times.ravel(), 2)
        return np.concatenate([_keeps_time(half, dtype) for half in halves]).reshape(times.shape)
    return np.asarray(back.view(np.int64) == times.view(np.int64))


def _times(counts: np.ndarray, source: Feature, target: Feature, is_asked: bool) -> np.ndarray:
    old, new = time_dtype(source.info), time_dtype(target.info)
    if old.kind != new.kind:
        raise MisfitError(0, f"it is {describe(source)}")
    if not is_asked and not joined_values(source, target):
        raise MisfitError(0, f"it is {describe(source)}", new.name)
    times = counts.view(old)
    _require(_keeps_time(times, new), times)
    return times.astype(new).view(np.int64)


def check_classes(values: np.ndarray, names: Sequence[str]) -> None:
    """Refuses a label that has no name. It allows -1, the usual mark of a row without a label."""
    _require((values >= -1) & (values < len(names)), values)


def _renumbered(values: np.ndarray, source: Feature, target: Feature, is_asked: bool) -> np.ndarray:
    old, new = source.info["names"], target.info["names"]
    if new[: len(old)] == old:
        return values
    numbers = {name: number for number, name in enumerate(new)}
    if len(numbers) < len(new) or len(set(old)) < len(old) or not numbers.keys() >= set(old):
        if is_asked:
            return values
        raise MisfitError(0, f"it is {describe(source)}")
    check_classes(values, old)
    return np.array([*map(numbers.get, old), -1])[values.astype(np.int64)]


def _spelled(values: np.ndarray, source: Feature) -> np.ndarray:
    """Spells numbers as JSON does, and dates and timestamps as ISO 8601 does."""
    if "unit" in source.info:
        values = values.view(time_dtype(source.info))
    is_nan = values != values
    if is_nan.any():
        # pandas puts NaN for missing text, but nothing here tells that this came from pandas.
        raise MisfitError(np.argwhere(is_nan)[0][0], "it holds NaN; None marks a missing value")
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, None, "UTC" if "timezone" in source.info else "naive")
    return np.char.lower(values.astype(str))


def _checked_text(values: np.ndarray) -> np.ndarray:
    for number, value in enumerate(values.ravel().tolist()):
        try:
            if isinstance(value, bytes):
                value.decode()
        except UnicodeDecodeError:
            item = number // (values.size // len(values))
            raise MisfitError(item, "it is not UTF-8 text", "bytes") from None
    return values


def cast(values: np.ndarray, source: Feature, target: Feature, is_asked: bool) -> np.ndarray:
    """Returns the same values as `target` holds them, or raises MisfitError.

    `is_asked` says that the user chose the target's dtype. Only then may floats be rounded,
    values be spelled as text, or a time's unit or zone be put on or taken off.
    """
    if not values.size:
        return np.zeros(values.shape, target.dtype.numpy)
    if values.dtype.kind in "mM":
        values = values.astype(np.int64)
    if source.dtype is DType.string:
        if target.dtype is not DType.string:
            raise MisfitError(0, f"it is {describe(source)}")
        if source.is_json != target.is_json and not (source.is_json and is_asked):
            raise MisfitError(0, f"it is {describe(source)}")
        return _checked_text(values) if target.text and not source.text else values
    if "unit" in source.info and "unit" in target.info:
        return _times(values, source, target, is_asked)
    if not is_asked and "unit" in target.info:
        raise MisfitError(0, f"it is {describe(source)}", time_dtype(target.info).name)
    if not is_asked and ("unit" in source.info or target.dtype is DType.string):
        accepted_as = "string" if target.dtype is DType.string else ""
        raise MisfitError(0, f"it is {describe(source)}", accepted_as)
    if target.dtype is DType.string:
        return _spelled(values, source)
    if "names" in source.info and "names" in target.info:
        values = _renumbered(values, source, target, is_asked)
    if values.dtype == target.dtype.numpy:
        return values
    return _numbers(values, target.dtype, is_asked)


def dtype_of_decimals(asked: Feature | None) -> DType:
    """Returns the dtype that stores decimals: float64, unless integers or text are asked for."""
    if asked is None or not (asked.dtype.is_integer or asked.dtype is DType.string):
        return DType.float64
    return asked.dtype if asked.dtype in (DType.string, DType.uint64) else DType.int64


def cast_decimals(decimals: Sequence[Decimal], asked: Feature | None) -> np.ndarray:
    """Casts decimals to their stored dtype. A float fits one if it prints as that decimal does."""
    dtype = dtype_of_decimals(asked)
    if dtype is DType.string:
        return np.array([format(decimal, "f") for decimal in decimals], object)
    result = np.empty(len(decimals), dtype.numpy)
    limits = np.iinfo(dtype.numpy if dtype.is_integer else np.int64)
    lowest, highest = limits.min, limits.max
    for item, decimal in enumerate(decimals):
        is_whole = decimal.is_finite() and lowest <= decimal <= highest and decimal == int(decimal)
        if dtype.is_integer:
            if not is_whole:
                raise MisfitError(item, f"it holds {decimal}, which {dtype.name} cannot")
            result[item] = int(decimal)
            continue
        result[item] = number = math.nan if decimal.is_nan() else float(decimal)
        may_round = asked and not math.isinf(number)
        if decimal.is_finite() and not may_round and Decimal(repr(number)) != decimal:
            problem = f"it holds {decimal}, which float64 would round"
            raise MisfitError(item, problem, "int64" if is_whole else "string")
    return result
