"""The values of JSON features: from Python to their text, and back."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.ragged import Ragged
from tf_serialize._schema.structure import MAX_DEPTH, Value


class NoTensorFormError(ValueError):
    """Raised when values have no exact form as tensors, so their column may have to be JSON.

    Attributes:
      key: the feature's, or that of the column once that is known.
      reason: a few words for a warning.
    """

    def __init__(self, message: str, key: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.key, self.reason = key, reason


class NotJsonError(ValueError):
    """A JSON feature has a value that JSON cannot hold."""

    def __init__(self, key: str, row: int, problem: str) -> None:
        super().__init__(f"feature {key!r}, row {row}: {problem}")
        self.row, self.problem = row, problem

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return ValueError, (str(self),)


class _HasDecimalError(Exception):
    """Signals a Decimal, which Python's JSON encoder cannot write exactly."""


def _as_plain(value: Value) -> Value:
    if isinstance(value, Decimal):
        raise _HasDecimalError
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Ragged):
        return value.to_list()
    is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mMc"
    if is_numpy and not isinstance(plain := value.tolist(), np.generic):
        return plain
    raise TypeError(f"it holds {type(value).__name__}")


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_plain
).encode


def _with_decimals(value: Value) -> str:
    if isinstance(value, Decimal):
        return str(value) if value.is_finite() else _encode(float(value))
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{_encode(str(k))}:{_with_decimals(v)}' for k, v in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_with_decimals, value))}]"
    try:
        return _encode(value)
    except _HasDecimalError:
        return _with_decimals(_as_plain(value))


def _check_keys_and_depth(values: Sequence[Value]) -> None:
    """Refuses too deep nesting, and keys that are not str: the encoder would turn 1 into "1"."""
    for _ in range(MAX_DEPTH + 1):
        kinds = set(map(type, values))
        dicts = {kind for kind in kinds if issubclass(kind, Mapping)}
        lists = {kind for kind in kinds if issubclass(kind, list | tuple)}
        if not dicts and not lists:
            return
        found = [value for value in values if type(value) in dicts] if dicts else []
        for kind in set(map(type, itertools.chain.from_iterable(found))):
            if not issubclass(kind, str):
                raise TypeError(f"it has a key of the type {kind.__name__}")
        inside = (value for value in values if type(value) in lists) if lists else ()
        values = list(itertools.chain(*inside, *(each.values() for each in found)))
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def _text_of(value: Value, takes_bytes: bool) -> str:
    if takes_bytes and isinstance(value, bytes):
        return checked_text(value.decode())
    try:
        text = _encode(value)
    except _HasDecimalError:
        text = _with_decimals(value)
    if not text.isascii():
        # This refuses half of a surrogate pair.
        text.encode()
    return text


def _refuse_constant(name: str) -> None:
    raise ValueError(f"it holds {name}")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode


def checked_text(text: str) -> str:
    """Checks that the text is valid JSON within the depth limit, and returns it."""
    _check_keys_and_depth([_decode(text)])
    return text


def _texts(values: Sequence[Value], depth: int, takes_bytes: bool) -> list[Value]:
    """Encodes the values that lie `depth` lists deep. A None at that depth becomes "null"."""
    if not depth:
        texts = [_text_of(value, takes_bytes) for value in values]
        _check_keys_and_depth(values)
        return texts
    if not all(isinstance(value, list | tuple | np.ndarray | None) for value in values):
        raise TypeError("it is no list, which the schema asks for")
    return [None if value is None else _texts(value, depth - 1, takes_bytes) for value in values]


def json_texts(
    key: str, rows: Sequence[Value], depth: int, first_row: int, reason: str | None = None
) -> list[Value]:
    """Turns the values that lie `depth` lists deep in each row into JSON. A row of None stays.

    Args:
      reason: why the column became JSON, if the user did not ask for that. Otherwise bytes are
        taken for JSON text, since TensorFlow has no other way to give it.
    """
    problems = (TypeError, ValueError, RecursionError)
    try:
        texts = _texts(rows, depth, reason is None)
        return [None if row is None else text for row, text in zip(rows, texts, strict=True)]
    except problems:
        for number, row in enumerate(rows):
            try:
                _texts([row], depth, reason is None)
            except problems as error:
                is_deep = isinstance(error, RecursionError)
                problem = f"it is nested more than {MAX_DEPTH} deep" if is_deep else error
                message = f"it is no JSON value: {problem}"
                if reason:
                    message += (
                        f". The column has no form as tensors either, since {reason}. If only "
                        f"nulls are the cause, {option('fill_nulls')} gives it one"
                    )
                raise NotJsonError(key, first_row + number, message) from None
        raise


def json_values(key: str, texts: np.ndarray) -> np.ndarray:
    """Parses JSON texts into an object array. An empty text marks a missing row, and gives None."""
    try:
        values = [json.loads(text) if text else None for text in texts.ravel().tolist()]
    except (ValueError, RecursionError) as error:
        start = repr(getattr(error, "doc", "")[:40])
        raise ValueError(
            f"feature {key!r} is JSON in the schema, but a value that begins {start} is not: "
            f"{error}. To read the text, give it the dtype str in `schema`"
        ) from None
    return np.fromiter(values, object, len(values)).reshape(texts.shape)
