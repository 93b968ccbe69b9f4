"""What `group_by_length` measures. cc/read/grouping.h has the order that follows from it."""

from __future__ import annotations

from tf_serialize._native import views
from tf_serialize._native.passes import Lengths
from tf_serialize._read.element import Element
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import describe
from tf_serialize._schema.structure import select


def _counted_key(feature: Feature) -> views.Key:
    """Returns the stored list whose number of values stands for a row's length."""
    key, width = feature.values_key, 0
    if feature.lengths_keys and feature.shape[0] is None and not feature.sequence:
        key = feature.lengths_keys[0]
    elif feature.packing:
        # One packed array is measured by its bytes, and several by their number.
        width = int(feature.item_depth == 0)
    elif feature.dtype is DType.string:
        width = int(not feature.shape)
    elif feature.encoding == "raw" or "complex" in feature.dtype.name:
        width = feature.dtype.numpy.itemsize
    return views.Key(feature.key, key, feature.sequence, values_per_item=1, raw_width=width)


def lengths_of(element: Element, name: str) -> Lengths:
    """Reads all the rows once, and measures each: a list in items, and a string in bytes."""
    if not isinstance(name, str):
        raise TypeError(f"`group_by_length` is one key, not {name!r}")
    keys = select("group_by_length", name, element.catalog.keys)
    features = list(element.catalog.select(keys).features.values())
    # The name of a list of dicts stands for its fields, which all have its length.
    is_list = all(feature.shape[:1] == (None,) for feature in features)
    if len(features) > 1 and not is_list:
        raise ValueError(
            f"`group_by_length` has {name!r}, which holds several keys; name one, such as "
            f"{features[0].key!r}"
        )
    feature = min(features, key=lambda each: len(each.shape))
    if not feature.shape and feature.dtype is not DType.string:
        raise ValueError(
            f"`group_by_length` needs a list or a string, but {name!r} is {describe(feature)}"
        )
    records = element.records.for_shuffling()
    return Lengths(views.measure_lengths(records, [_counted_key(feature)]))
