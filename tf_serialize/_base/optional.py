"""Deals with packages that may be absent, or that are slow to import."""

from __future__ import annotations

import importlib
import sys
from operator import attrgetter
from typing import TypeVar

_Function = TypeVar("_Function")


def is_instance(value: object, module: str, *class_names: str) -> bool:
    """Tests a value's class without importing its module: until then, it has no instances."""
    loaded = sys.modules.get(module)
    try:
        return any(isinstance(value, attrgetter(name)(loaded)) for name in class_names)
    except AttributeError:
        # The module is not loaded, or it is the user's own and only has the same name.
        return False


def require(module: str, purpose: str, extra: str) -> None:
    """Imports a module, or raises an ImportError that names the extra which brings it."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module} ({error}). Install tf_serialize with its `{extra}` extra: "
            f"pip install '.[{extra}]' in a clone"
        ) from error


def no_autograph(function: _Function) -> _Function:
    """Makes AutoGraph skip a function that has no control flow on tensors, to save time.

    This is the mark that AutoGraph puts on its own output. Setting it needs no TensorFlow.
    """
    vars(function)["autograph_info__"] = None
    return function
