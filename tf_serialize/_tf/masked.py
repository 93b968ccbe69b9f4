"""The type of a feature that some rows lack."""

from typing import NoReturn, Union

import tensorflow as tf

from tf_serialize._schema.column import Column
from tf_serialize._schema.structure import Value
from tf_serialize._tf.graph import AnyTensor
from tf_serialize._tf.tensors import to_tensor

_ADVICE = (
    "Some rows lack this feature, so it is no plain tensor. Fill it as you read, with "
    'pad={"key": value} or pad=True, or use its `values` and `present`'
)


class Masked(tf.experimental.BatchableExtensionType):
    """A feature that some rows lack. Those rows are written without its key.

    It passes through `Dataset.map`, `batch` and `unbatch`.

    Args:
      values: a dense, ragged or sparse tensor. What it holds in missing rows is ignored.
      present: bool, with an entry for each row of a batch, or a scalar for one row.
    """

    __name__ = "tf_serialize.Masked"  # SavedModels store it.

    values: Union[tf.Tensor, tf.RaggedTensor, tf.SparseTensor]  # noqa: UP007 (TensorFlow reads it)
    present: tf.Tensor

    def __init__(self, values: Value, present: Value) -> None:
        self.values, own_mask = to_tensor("Masked.values", values)
        self.present = tf.convert_to_tensor(present, dtype_hint=tf.bool)
        if self.present.dtype != tf.bool:
            raise TypeError(f"Masked.present must be bool, not {self.present.dtype.name}")
        if own_mask is not None:
            self.present &= own_mask

    # These four methods are where Keras trips over a Masked, so each gives advice.
    def __str__(self) -> str:
        return f"{self!r}. {_ADVICE}"

    def __getattr__(self, name: str) -> NoReturn:
        advice = f". {_ADVICE}" if name in ("shape", "dtype") else ""
        raise AttributeError(f"a Masked has no attribute {name!r}{advice}")

    def __tf_tensor__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"a Masked cannot be converted. {_ADVICE}")

    __array__ = __tf_tensor__


def unmasked(key: str, value: Value) -> Column[AnyTensor]:
    """Returns any value as one tensor, which may be ragged or sparse, with its presence."""
    values, present = (
        (value.values, value.present) if isinstance(value, Masked) else to_tensor(key, value)
    )
    return Column(values, present=present)
