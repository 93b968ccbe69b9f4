"""Joins two descriptions of a feature into one that fits the rows of both."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tf_serialize._model.catalog import reads
from tf_serialize._model.dtypes import DType
from tf_serialize._model.feature import SPARSE, Feature
from tf_serialize._model.record_type import RecordType, describe
from tf_serialize._model.structure import join_trees
from tf_serialize._model.text import option

# The kinds of value. Each can hold those before it.
INTEGER, FLOAT, COMPLEX, TEXT = range(4)


def kind_of(dtype: DType) -> int:
    if dtype is DType.string:
        return TEXT
    return COMPLEX if "complex" in dtype.name else FLOAT if "float" in dtype.name else INTEGER


def promoted(a: DType, b: DType) -> DType:
    if a is b or DType.string in (a, b):
        return a if a is DType.string else b
    # A negative number is then refused as it is written.
    if DType.uint64 in (a, b) and kind_of(a) == kind_of(b):
        return DType.uint64
    wide = (np.float32 if dtype is DType.bfloat16 else dtype.numpy for dtype in (a, b))
    return DType[np.promote_types(*wide).name]


def joined_shape(a: Feature, b: Feature) -> Feature:
    """Returns `a` with a shape that also fits `b`, which has no more dimensions."""
    if a.kind == SPARSE:
        return a
    sizes = [size if size == other else None for size, other in zip(a.shape, b.shape, strict=False)]
    sizes += a.shape[len(sizes) :]
    rank = a.with_shape(tuple(sizes)).ragged_rank
    # Under a ragged dimension, one of size 0 would hide how many lists there are.
    rank = rank and max([rank, *(axis + 1 for axis, size in enumerate(sizes) if size == 0)])
    return a.with_shape((None,) * rank + tuple(sizes[rank:]))


def appended_info(old: Feature, new: Feature) -> Mapping[str, Any] | None:
    """Returns None if the same number would mean another thing in the new rows."""
    # Bare numbers can be classes, but nothing tells their unit if they are times.
    if (not new.info and "unit" not in old.info) or old.info == new.info:
        return old.info
    if old.info.keys() == new.info.keys() == {"names"}:
        fewer, more = sorted([old.info["names"], new.info["names"]], key=len)
        return {"names": more} if more[: len(fewer)] == fewer else None
    return None


def _appended_feature(old: Feature, new: Feature) -> Feature | None:
    dtypes, info = {old.dtype, new.dtype}, appended_info(old, new)
    # The records stay as they are, so a dtype can widen only where that changes no byte.
    is_exact = "raw" in (old.encoding, new.encoding) or (
        DType.uint64 in dtypes and any(dtype.name.startswith("int") for dtype in dtypes)
    )
    if info is None or kind_of(old.dtype) != kind_of(new.dtype) or (is_exact and len(dtypes) > 1):
        return None
    shared = {"dtype": promoted(old.dtype, new.dtype), "info": info, "text": old.text and new.text}
    old, new = (replace(f, masked=old.masked or new.masked, **shared) for f in (old, new))  # type: ignore[arg-type]
    candidates = [old, new]
    if len(old.shape) == len(new.shape):
        candidates.append(joined_shape(old, new))
    fitting = next((f for f in candidates if reads(f, old) and reads(f, new)), None)
    # A parser takes a dense feature's rows to agree in shape, but only one write's rows do.
    return fitting and fitting.with_ragged_batches()


def appended(old: RecordType, new: RecordType, owner: str) -> RecordType:
    """Returns the type that reads the stored records of both. `owner` has the old ones."""
    features = {}
    for key in sorted(old.features.keys() | new.features.keys()):
        a, b = old.features.get(key), new.features.get(key)
        joined = (
            _appended_feature(a, b) if a and b else replace(a or new.features[key], masked=True)
        )
        if joined is None:
            assert a and b
            raise ValueError(
                f"the column {key!r} is {describe(a)} in {owner}, but {describe(b)} in the new "
                f"data. Make them agree, or leave it out with {option('columns')}"
            )
        features[key] = joined
    tree = join_trees(old.tree, new.tree)
    if tree is None:
        raise ValueError(
            f"the new data has another structure than {owner}: {new.tree.to_json()} against "
            f"{old.tree.to_json()}"
        )
    return RecordType.of(tree.pack(features))
