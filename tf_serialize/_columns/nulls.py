"""Missing values in Python lists and NumPy arrays, and what fills them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from tf_serialize._base.optional import is_instance
from tf_serialize._base.text import option
from tf_serialize._columns.cast import MisfitError, cast
from tf_serialize._columns.json_values import NoTensorFormError
from tf_serialize._columns.scalars import scalars_array
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Value

# Takes a dtype's default filler, and returns what replaces a null, or None to leave it unfilled.
Fill = Callable[[Value], Value]

# The default fillers for a null list, and for a null of unknown type.
EMPTY_LIST, GUESS = (), float("nan")

# These are known by name, so that pandas need not be imported.
_NULL_TYPES = ("NoneType", "MaskedConstant", "NAType", "NaTType")


def no_fill(_: Value) -> None:
    return None


def is_null(item: Value) -> bool:
    return type(item).__name__ in _NULL_TYPES


def without_nulls(items: Sequence[Value]) -> tuple[Sequence[Value], np.ndarray | None]:
    """Returns the items that are not null, and a mask of them, which is None if none is null."""
    if not any(kind.__name__ in _NULL_TYPES for kind in set(map(type, items))):
        return items, None
    present = [not is_null(item) for item in items]
    return [item for item, there in zip(items, present, strict=True) if there], np.array(present)


def spread(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Puts the values where `present` is true, and zeros between them."""
    result = np.zeros((len(present), *values.shape[1:]), values.dtype)
    if values.dtype == object:
        result[...] = ""
    result[present] = values
    return result


def mask_rows(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Returns a masked array in which each row that is not present is masked whole."""
    mask = np.empty(values.shape, bool)
    mask.T[...] = ~present
    return np.ma.MaskedArray(values, mask)


def is_pandas_array(value: Value) -> bool:
    return is_instance(value, "pandas", "Series", "Index", "api.extensions.ExtensionArray")


def as_array(value: Value) -> np.ndarray:
    """Converts to an array and keeps the nulls. NumPy would turn nullable ints into floats."""
    is_nullable = is_pandas_array(value) and not isinstance(value.dtype, np.dtype)
    if is_nullable and (missing := value.isna()).any():
        present, values = ~np.asarray(missing), np.asarray(value[~missing])
        array = spread(values, present)
        if array.dtype != object:
            return mask_rows(array, present)
        array[~present] = None
        return array
    array = np.asanyarray(value)
    if not isinstance(getattr(array.dtype, "na_object", ""), str):
        strings = np.frompyfunc(lambda item: item if isinstance(item, str) else None, 1, 1)
        return np.asanyarray(strings(array.astype(object)), object)
    return array


def unmask(array: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns plain values and, if it is a masked array or holds NaT, which are missing."""
    missing = np.ma.getmaskarray(array) if np.ma.isMaskedArray(array) else None
    array = np.ma.getdata(array)
    if array.dtype.kind in "mM" and np.isnat(array).any():
        missing = np.isnat(array) if missing is None else missing | np.isnat(array)
    return array, missing


class NullInsideError(NoTensorFormError):
    """A null lies inside a list. In a column of plain numbers, this never falls back to JSON."""


def null_inside(key: str, row: int) -> ValueError:
    return NullInsideError(
        f"feature {key!r}, row {row}: only part of the row is missing, which has no form in an "
        f"Example; {option('fill_nulls')} puts a value there",
        key,
        "it has nulls or absent keys inside a list",
    )


def default_fill(dtype: np.dtype) -> Value:
    """Returns what `fill_nulls=True` puts among values of this dtype."""
    if Feature.of_numpy("", dtype).dtype is DType.string:
        return ""
    return 0 if dtype.kind in "biumM" else np.nan


class Filler:
    """What `fill_nulls` puts in one feature of one batch.

    The default depends on the feature's dtype, which one batch cannot tell by itself.

    Attributes:
      known: with `fill_nulls=True`, the feature as the schema or earlier batches have it.
      is_guess: whether the batch has only nulls, and nothing tells their dtype.
    """

    def __init__(
        self, fill: Fill, known: Feature | None = None, note: Callable[[Value], None] | None = None
    ) -> None:
        """`note` is called with each default filler that replaces a null value."""
        self._fill, self.known, self._note = fill, known, note
        self.is_guess = False

    def __call__(self, default: Value) -> Value:
        if self._note and default is not EMPTY_LIST:
            self._note(default)
            self.is_guess = self.is_guess or default is GUESS
        return self._fill(default)

    def widens(self, dtype: np.dtype) -> bool:
        """Whether values of this dtype are to become floats, and so take NaN and not 0."""
        is_float = self.known is not None and self.known.dtype.numpy.kind not in "biuO"
        return is_float and dtype.kind in "biu"

    def widened(self, values: np.ndarray) -> np.ndarray:
        """Casts a masked array that has gaps to the feature's floats."""
        if self.known and self.widens(values.dtype) and np.ma.is_masked(values):
            found = Feature.of_numpy(self.known.key, values.dtype)
            # A value that does not fit is named later, with its row.
            with contextlib.suppress(MisfitError):
                floats = cast(np.ma.filled(values, 0), found, self.known, is_asked=False)
                return np.ma.array(floats, mask=np.ma.getmask(values))
        return values


def fill_value(argument: str, key: str, value: Value, dtype: np.dtype) -> np.ndarray:
    """Returns the value that an option gives for a feature, as an array with no dimensions.

    A time can be given as such, or as a count in the feature's unit.
    """
    target = Feature.of_numpy(key, dtype)
    is_text = target.dtype is DType.string
    with contextlib.suppress(TypeError, ValueError, MisfitError):
        values, found = scalars_array(key, [value], target)
        is_stray_time = "unit" in found.info and "unit" not in target.info
        if isinstance(value, str | bytes) == is_text and not is_stray_time:
            fitted = cast(values, found, target, is_asked=True)
            return fitted.astype(object if is_text else dtype).reshape(())
    held = "text" if is_text else dtype.name
    raise ValueError(f"{option(argument)} has {value!r} for {key!r}, which holds {held}")


def filled(key: str, values: np.ndarray, missing: np.ndarray, fill: Fill) -> np.ndarray | None:
    """Returns a copy with the gaps filled, or None if nothing fills them."""
    value = fill(default_fill(values.dtype))
    if value is None:
        return None
    filler = fill_value("fill_nulls", key, value, values.dtype)
    # Strings become objects here, because a fixed width would truncate the filler.
    return np.where(missing, filler, values.astype(filler.dtype, copy=False))


def split_mask(
    key: str, array: np.ndarray, first_row: int = 0, fill: Fill = no_fill
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns plain values, and which rows are present if some are masked or NaT.

    `fill` goes into the gaps of a row that is missing only in part.
    """
    array, missing = unmask(array)
    if missing is None:
        return array, None
    inner = tuple(range(1, array.ndim))
    touched = missing.any(axis=inner)
    absent = touched & missing.all(axis=inner)
    partial = np.flatnonzero(touched & ~absent)
    whole = filled(key, array, missing, fill) if partial.size else array
    if whole is None:
        raise null_inside(key, first_row + partial[0])
    return whole, np.asarray(~absent)
