"""Turns the library's errors into exceptions."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_serialize._library import declare

_INVALID_ARGUMENT, _RESOURCE_EXHAUSTED, _FAILED_PRECONDITION, _DATA_LOSS = 3, 8, 9, 15


class _Status(ctypes.Structure):
    _fields_ = (
        ("code", ctypes.c_int32),
        ("error_number", ctypes.c_int32),
        ("message", ctypes.c_char * 4096),
    )


class ClosedError(ValueError):
    """A writer was used after it was closed."""


def data_loss(message: str) -> Exception:
    """The error for a damaged file: the same as TensorFlow's own readers raise."""
    error: Exception = tf.errors.DataLossError(None, None, message)
    return error


def _exception(status: _Status) -> Exception:
    message = status.message.decode(errors="replace")
    if status.error_number:
        return OSError(status.error_number, message)
    kinds: dict[int, Callable[[str], Exception]] = {
        _INVALID_ARGUMENT: ValueError,
        _RESOURCE_EXHAUSTED: MemoryError,
        _FAILED_PRECONDITION: ClosedError,
        _DATA_LOSS: data_loss,
    }
    return kinds.get(status.code, OSError)(message)


def fallible(name: str, *argument_types: Any) -> Callable[..., None]:
    """Declares a function whose last argument receives its status."""
    function = declare(name, None, *argument_types, ctypes.POINTER(_Status))

    def call(*arguments: Any) -> None:
        status = _Status()
        function(*arguments, status)
        if status.code:
            raise _exception(status)

    return call
