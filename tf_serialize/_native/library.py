"""Loads the library of C functions, and turns its errors into exceptions."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_Loaded = TypeVar("_Loaded")
_FOLDER = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


def library_path() -> str:
    """Returns the path of the op library, for hosts that load it themselves."""
    return os.path.join(_FOLDER, "libtf_serialize.so")


def load(path: str, loader: Callable[[str], _Loaded]) -> _Loaded:
    try:
        return loader(path)
    except Exception as error:
        raise ImportError(
            f"tf_serialize could not load its compiled library: {error}\nIts ops need TensorFlow "
            "2.16 or later. If it is missing, damaged or from another machine, build "
            "it here: `pip install --force-reinstall --no-deps .` or `make build`, in a clone."
        ) from error


_core = load(os.path.join(_FOLDER, "libtf_serialize_core.so"), ctypes.CDLL)


class Status(ctypes.Structure):
    _fields_ = (
        ("code", ctypes.c_int32),
        ("error_number", ctypes.c_int32),
        ("message", ctypes.c_char * 4096),
    )


class ClosedError(ValueError):
    """A writer was used after it was closed."""


class NullInListError(ValueError):
    """An Arrow list holds a null."""


# These are codes of cc/base/status.h. Any other code, such as that for damage, is an OSError.
INTERRUPTED = 1  # Ctrl-C came while C++ was calling Python.
_ERRORS = {3: ValueError, 8: MemoryError, 9: ClosedError, 12: NullInListError}


def data_loss(message: str) -> OSError:
    """Returns the error for a damaged file."""
    return OSError(message)


def declare(
    name: str, result: type | None, *arguments: type, keeps_gil: bool = False
) -> Callable[..., Any]:
    """Returns one of the C functions. Calls to it release the GIL, unless `keeps_gil` is set."""
    return (ctypes.PYFUNCTYPE if keeps_gil else ctypes.CFUNCTYPE)(result, *arguments)((name, _core))


def fallible(name: str, *argument_types: type) -> Callable[..., None]:
    """Returns a C function whose last argument receives its status, and raises its errors."""
    function = declare(name, None, *argument_types, ctypes.POINTER(Status))

    def call(*arguments: object) -> None:
        status = Status()
        function(*arguments, status)
        if status.code == INTERRUPTED:
            raise KeyboardInterrupt
        if status.code:
            message = status.message.decode(errors="replace")
            if status.error_number:
                raise OSError(status.error_number, message)
            raise _ERRORS.get(status.code, OSError)(message)

    return call


def owned_pointer(owner: object, delete: Callable[..., None]) -> ctypes.c_void_p:
    """Returns a null pointer for C++ to fill. What it then points to is deleted with `owner`."""
    pointer = ctypes.c_void_p()
    # Nothing is deleted at exit, because an interrupted call may still be using it.
    weakref.finalize(owner, delete, pointer).atexit = False
    return pointer


def vector_path() -> str:
    """Returns the name of the varint code that was chosen for this CPU."""
    return str(declare("tfs_vector_path", ctypes.c_char_p)().decode())


_available_cpus = declare("tfs_available_cpus", ctypes.c_int)


def num_threads() -> int:
    """Returns how many threads to read with: the CPUs that this process may use, up to 16."""
    return min(int(_available_cpus()), 16)
