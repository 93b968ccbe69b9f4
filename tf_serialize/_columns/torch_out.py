"""Gives NumPy batches to PyTorch, without copying their numbers."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch

from tf_serialize._columns.ragged import Ragged
from tf_serialize._schema.structure import Value


def _as_tensor(key: str, value: Value) -> Value:
    if type(value) is np.ndarray:
        if value.dtype.kind == "O":
            return value.tolist()
        # PyTorch does not know NumPy's bfloat16, which comes from another package.
        if value.dtype.kind == "V" and value.dtype.name == "bfloat16":
            return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(value)
    if isinstance(value, dict):
        return {name: _as_tensor(key, part) for name, part in value.items()}
    if value is None:
        return None
    problem = "has rows of differing lengths" if isinstance(value, Ragged) else "can be missing"
    raise ValueError(
        f"feature {key!r} {problem}, which a torch tensor cannot show. Fill it up with pad=True or "
        f"pad={{{key!r}: filler}}, or leave it out with the Reader's `columns`"
    )


def as_tensors(batch: Mapping[str, Value]) -> dict[str, Value]:
    return {key: _as_tensor(key, value) for key, value in batch.items()}


def row_as_tensors(value: Value) -> Value:
    """Converts the numbers in one row, and leaves all else as it is."""
    if isinstance(value, dict):
        return {name: row_as_tensors(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(row_as_tensors, value))
    if isinstance(value, Ragged):
        return list(map(row_as_tensors, value))
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "SUmM"
    return _as_tensor("", np.asarray(value)) if is_array else value
