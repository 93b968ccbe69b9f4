"""The one rule for joining two descriptions of a feature into one that fits the rows of both.

It serves a schema that grows, an append, and several outputs that are read as one. The last two
cannot change what is stored, so they also ask whether the result `reads` the records of each.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import RAGGED, SPARSE, VARYING, Feature, Shape
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import first_clash, join_trees

Info = Mapping[str, Any]


def _promoted(a: DType, b: DType) -> DType | None:
    if a is b:
        return a
    if DType.string in (a, b):
        return None
    # A negative number is refused later, when it is written.
    if DType.uint64 in (a, b) and a.is_integer and b.is_integer:
        return DType.uint64
    wide = (np.float32 if dtype is DType.bfloat16 else dtype.numpy for dtype in (a, b))
    return DType[np.promote_types(*wide).name]


def time_dtype(info: Info) -> np.dtype:
    """Returns NumPy's dtype for the counts of a feature that holds times."""
    letter = "m" if info["type"] in ("duration", "time") else "M"
    return np.dtype(f"{letter}8[{info['unit']}]")


def numpy_dtype(feature: Feature) -> np.dtype:
    """Returns the feature's NumPy dtype, which for times is datetime64 or timedelta64."""
    return time_dtype(feature.info) if "unit" in feature.info else feature.dtype.numpy


def _joined_times(a: Info, b: Info) -> Info | None:
    """Returns time info that fits both, or None. Zoned times count in UTC, so `a`'s zone serves."""
    types = {a["type"], b["type"]}
    if ("timezone" in a) != ("timezone" in b):
        return None
    if len(types) > 1 and types != {"date", "timestamp"}:
        return None
    try:
        finer = np.promote_types(time_dtype(a), time_dtype(b))
    except (TypeError, OverflowError):
        return None
    unit = Feature.of_numpy("", finer).info["unit"]
    # A date that counts milliseconds would hide a timestamp's time of day when it is read.
    kind = "timestamp" if "timestamp" in types and unit != "D" else a["type"]
    return {**a, "type": kind, "unit": unit}


def _joined_names(a: list[str], b: list[str]) -> list[str] | None:
    """Merges two lists of class names, keeping `a`'s numbers. None if duplicates prevent that."""
    fewer, more = sorted([a, b], key=len)
    if more[: len(fewer)] == fewer:
        return more
    if len(set(a)) < len(a) or len(set(b)) < len(b):
        return None
    return list(dict.fromkeys(a + b))


def _joined_info(a: Info, b: Info) -> Info | None:
    if a == b:
        return a
    if "unit" in a and "unit" in b:
        return _joined_times(a, b)
    if "names" in a and "names" in b and (names := _joined_names(a["names"], b["names"])):
        return {"names": names}
    return None


def joined_values(a: Feature, b: Feature) -> Feature | None:
    """Returns `a` with a dtype and info that also fit the values of `b`, or None if none do."""
    dtype, info = _promoted(a.dtype, b.dtype), _joined_info(a.info, b.info)
    if dtype is None or info is None:
        return None
    categories = a.categories or b.categories
    if a.categories and b.categories:
        categories = a.categories.followed_by(b.categories)
    if (a.within, a.maps) != (b.within, b.maps):
        a = replace(a, within=(), maps=())
    return replace(a, dtype=dtype, info=info, text=a.text and b.text, categories=categories)


def shaped(feature: Feature, sizes: Shape, rectangular: bool) -> Feature:
    """Gives a feature rows of these sizes. A `rectangular` row is one array, not nested lists."""
    if None not in sizes:
        return feature.with_shape(sizes)
    # Beside an unknown dimension, one of size 0 would hide how many lists there are.
    sizes = tuple(size or None for size in sizes)
    if rectangular and None in sizes[1:]:
        return replace(feature, shape=sizes, kind=VARYING, ragged_rank=0)
    rank = feature.with_shape(sizes).ragged_rank
    return feature.with_shape((None,) * rank + sizes[rank:])


def joined_shape(a: Feature, b: Feature, rectangular: bool) -> Feature:
    """Returns `a` with a shape that also fits `b`, which has no more dimensions."""
    sizes = [size if size == other else None for size, other in zip(a.shape, b.shape, strict=False)]
    shape = (*sizes, *a.shape[len(sizes) :])
    return replace(a, shape=shape) if a.kind == SPARSE else shaped(a, shape, rectangular)


def have_one_form(a: Feature, b: Feature) -> bool:
    return len(a.shape) == len(b.shape) and (a.kind == SPARSE) == (b.kind == SPARSE)


def _reads_values(general: Feature, other: Feature) -> bool:
    if general.packing != other.packing:
        return False
    if general.encoding == "raw" or other.encoding == "raw" or general.packing:
        if (general.encoding, general.dtype) != (other.encoding, other.dtype):
            return False
    elif general.stored_dtype is not other.stored_dtype:
        return False
    # As uint64, a negative number would come back as a huge one.
    if general.dtype is DType.uint64 and other.dtype.name.startswith("int"):
        return False
    joined = joined_values(other, general)
    if joined is None or joined.dtype is not general.dtype:
        return False
    if "unit" in general.info:
        return bool(general.info["unit"] == other.info["unit"])
    return joined.info == general.info


def reads_shape(general: Feature, other: Feature) -> bool:
    general, other = general.with_ragged_batches(), other.with_ragged_batches()
    keys, other_keys = ([(p.key, p.sequence) for p in f.parts] for f in (general, other))
    if not have_one_form(general, other) or keys != other_keys:
        return False
    if any(size not in (None, own) for size, own in zip(general.shape, other.shape, strict=True)):
        return False
    # A ragged batch needs its rows to agree in the sizes past its ragged dimensions.
    if general.kind == RAGGED and None in general.shape[general.ragged_rank :]:
        return other.ragged_rank == general.ragged_rank
    return other.ragged_rank <= max(general.ragged_rank, 1)


def reads(general: Feature, other: Feature) -> bool:
    """Whether records that were written as `other` can be read as `general`."""
    return _reads_values(general, other) and reads_shape(general, other)


def joined_as_stored(a: Feature, b: Feature) -> Feature | None:
    """Returns a feature that reads the records of both, or None if there is none."""
    typed = joined_values(a, b)
    if typed is None or not have_one_form(a, b):
        return None
    # With no encoding, the exact float64 values are read from those records that have them.
    encoding = a.encoding if a.encoding == b.encoding else None
    typed = replace(typed, masked=a.masked or b.masked, encoding=encoding)
    candidates = [
        typed,
        replace(typed, shape=b.shape, kind=b.kind, ragged_rank=b.ragged_rank),
        joined_shape(typed, b, rectangular=True),
        joined_shape(typed, b, rectangular=False),
    ]
    fitting = next((f for f in candidates if reads(f, a) and reads(f, b)), None)
    # A parser takes a dense feature's rows to agree in shape, but only one write's rows do.
    return fitting and fitting.with_ragged_batches()


def with_meaning_of(old: Feature, new: Feature) -> Feature:
    """Gives `new` the class names or media type of `old` if it has no info. Never a time unit."""
    is_class = "names" in old.info and new.dtype.is_integer
    is_medium = "media" in old.info and new.dtype is DType.string
    if not new.info and (is_class or is_medium):
        return replace(new, info=old.info)
    return new


def joined_across(key: str, outputs: Mapping[str, RecordType]) -> Feature:
    """Returns the feature that reads a key from all the outputs, which are given by name."""
    found = {name: each.features[key] for name, each in outputs.items() if key in each.features}
    (first, feature), *others = found.items()
    for name, other in others:
        joined = joined_as_stored(feature, other)
        if joined is None:
            raise ValueError(
                f"the records have different schemas: the column {key!r} is {describe(feature)} in "
                f"{first}, but {describe(other)} in {name}. Make them agree, or leave it out with "
                f"{option('columns')}"
            )
        feature = joined
    return replace(feature, masked=True) if len(found) < len(outputs) else feature


def appended(old: RecordType, new: RecordType, owner: str) -> RecordType:
    """Returns the type that reads both old and appended records. `owner` names the old output."""

    def as_added(feature: Feature) -> Feature:
        if feature.key in old.features:
            return with_meaning_of(old.features[feature.key], feature)
        return replace(feature, position=len(old.features) + feature.position)

    outputs = {owner: old, "the new data": new.map(as_added)}
    features = {key: joined_across(key, outputs) for key in old.features | new.features}
    tree = join_trees(old.tree, new.tree)
    if tree is None:
        key, was, now = first_clash(old.tree, new.tree)
        raise ValueError(
            f"the new data has another structure than {owner}: {repr(key) if key else 'a row'} is "
            f"{now}, and was {was}"
        )
    return RecordType.of(tree.pack(features))
