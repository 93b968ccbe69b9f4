"""Turns a record's stored lists into the values that they stand for, to be shown."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_serialize._cli.records import Steps, parsed_tensor
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import EXACT_SUFFIX, Feature
from tf_serialize._schema.record_type import RecordType

_DTYPE_NUMBERS = {dtype.value: dtype for dtype in DType}


def _raw_values(stored: list[Any] | None, dtype: DType) -> list[Any] | None:
    """Decodes a list that is one string of raw numbers. Returns None for any other list."""
    if not stored or len(stored) > 1 or not isinstance(stored[0], bytes):
        return None
    if len(stored[0]) % dtype.numpy.itemsize:
        return None
    return list(np.frombuffer(stored[0], dtype.numpy))


def _time(value: int, info: Mapping[str, Any]) -> str:
    unit: Any = info["unit"]
    if info["type"] == "duration":
        return str(np.timedelta64(value, unit))
    text = str(np.datetime64(value, unit))
    if info["type"] == "time":
        return text.partition("T")[2] or text
    if info["type"] == "date":
        return text.partition("T")[0]
    # A time with a zone is stored in UTC.
    return f"{text}Z" if info.get("timezone") and text != "NaT" else text


def _unit(stored: list[Any] | None, exact: list[Any] | None, feature: Feature) -> list[Any] | None:
    """Decodes one stored list, of a row or of a step, into its numbers or times."""
    numbers = _raw_values(exact, DType.float64)
    if feature.encoding == "raw" and feature.dtype is not DType.string:
        numbers = _raw_values(stored, feature.dtype)
    values = stored if numbers is None else numbers
    if values and "unit" in feature.info and isinstance(values[0], int | np.integer):
        try:
            return [_time(int(value), feature.info) for value in values]
        except (ValueError, TypeError, OverflowError):
            # NumPy knows no such unit.
            return values
    return values


def _float64_features(record: Mapping[str, Any]) -> list[Feature]:
    """Finds float64 features without a schema: their exact key holds as many values as theirs."""
    features = []
    for key, stored in record.items():
        exact = record.get(key + EXACT_SUFFIX)
        if exact is None or isinstance(stored, Steps) != isinstance(exact, Steps):
            continue
        units = zip(stored, exact, strict=False) if isinstance(exact, Steps) else [(stored, exact)]
        if all(
            not more or len(_raw_values(more, DType.float64) or ()) == len(floats or ())
            for floats, more in units
        ):
            features.append(Feature(key, DType.float64))
    return features


def meant_values(record: Mapping[str, Any], record_type: RecordType | None) -> dict[str, Any]:
    """Decodes raw numbers and times, and puts exact float64 values in place of rounded ones."""
    meant = dict(record)
    for feature in record_type.features.values() if record_type else _float64_features(record):
        key = feature.values_key
        if key not in meant:
            continue
        stored = meant[key]
        exact = meant.pop(feature.exact_key, None) if feature.is_exact_float64 else None
        if isinstance(stored, Steps):
            exact_steps = dict(enumerate(exact)) if isinstance(exact, Steps) else {}
            meant[key] = [_unit(s, exact_steps.get(n), feature) for n, s in enumerate(stored)]
        else:
            meant[key] = _unit(stored, exact, feature)
    return meant


def _is_tensor(value: object) -> bool:
    """Whether it looks like a serialized tensor: a dtype, a shape, and values that fill it."""
    tensor = parsed_tensor(value) if isinstance(value, bytes) and value[:1] == b"\x08" else None
    if tensor is None or not tensor.HasField("shape") or tensor.dtype not in _DTYPE_NUMBERS:
        return False
    dtype, count = _DTYPE_NUMBERS[tensor.dtype], math.prod(dim.size for dim in tensor.shape.dims)
    if dtype is DType.string:
        # Strings are listed, or else packed together with their lengths.
        return len(tensor.strings) == count or len(tensor.content) >= count > 0
    return bool(len(tensor.content) == count * dtype.numpy.itemsize)


def tensor_keys(records: Sequence[Mapping[str, Any]], record_type: RecordType | None) -> list[str]:
    """Returns the keys of strings that all look like serialized tensors."""
    features = record_type.features.values() if record_type else ()
    keys = []
    for key in (feature.values_key for feature in features if feature.dtype is DType.string):
        lists = [record[key] for record in records if record.get(key)]
        units = [unit for own in lists for unit in (own if isinstance(own, Steps) else [own])]
        values = [value for unit in units for value in unit or ()]
        if values and all(map(_is_tensor, values)):
            keys.append(key)
    return keys
