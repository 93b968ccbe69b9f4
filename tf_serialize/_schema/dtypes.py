"""The types of value that can be stored."""

from __future__ import annotations

import builtins
import enum

import numpy as np


class DType(enum.Enum):
    """The names and numbers are TensorFlow's. cc/example/column.h has the same numbers."""

    float32, float64, int32, uint8, int16, int8, string, complex64, int64, bool = range(1, 11)
    bfloat16, uint16, complex128, float16, uint32, uint64 = 14, 17, 18, 19, 22, 23

    @classmethod
    def of(cls, key: str, name: str) -> DType:
        try:
            return cls[name]
        except KeyError:
            raise TypeError(f"feature {key!r} has the unsupported dtype {name}") from None

    @property
    def is_integer(self) -> builtins.bool:
        return "int" in self.name or self is DType.bool

    @property
    def numpy(self) -> np.dtype:
        if self is DType.bfloat16:
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(object if self is DType.string else self.name)


# Python's own values have these dtypes.
PYTHON_DTYPES = (DType.bool, DType.int64, DType.uint64, DType.float64, DType.string)
