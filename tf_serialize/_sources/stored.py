"""What the sources that hand their own memory to the writer have in common."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tf_serialize._native.writer import Plan, StoredKey
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.schema import Schema


def splits_of(lengths: np.ndarray) -> np.ndarray:
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def plan_of(features: Sequence[Feature]) -> Plan:
    """Each feature's columns are its row lengths or sparse indices, and then its values."""
    keys = []
    for f in features:
        keys += [StoredKey(k, tf.int64, False, f.sequence) for k in f.lengths_keys + f.indices_keys]
        keys.append(StoredKey(f.values_key, f.dtype, f.encoding == "raw", f.sequence))
    return Plan(keys)


def nested_columns(
    feature: Feature, splits: Sequence[np.ndarray]
) -> Iterator[tuple[np.ndarray | None, list[np.ndarray]]]:
    """For each column of a feature with these levels of lists: its values, and its offsets.

    The values are row lengths, and None for the feature's own. The offsets are the rows' and,
    for a sequence, the steps'.
    """
    steps, levels = list(splits[: feature.sequence]), splits[feature.sequence :]
    units = list(levels[:1])
    for depth, inner in enumerate(levels[1:], 1):
        if depth < feature.unit_ragged_rank:
            yield np.diff(inner), steps + units
        units = [inner[units[0]]]
    yield None, steps + units


def with_masks(schema: Schema, missing: Collection[str]) -> Schema:
    return schema._map(lambda feature: replace(feature, masked=feature.key in missing))


def _describe(feature: Feature) -> str:
    notes = {name: value for name, value in feature.info.items() if name != "names"}
    classes = f" with the classes {feature.info['names']}" if "names" in feature.info else ""
    return f"{feature.dtype.name} {feature.shape}{f' {notes}' if notes else ''}{classes[:200]}"


def require_same(first: dict[str, Feature], other: dict[str, Feature], where: str) -> None:
    """`where` names the later part of the source."""
    advice = "Make them agree, or leave it out with `columns`"
    for key in sorted(first.keys() ^ other.keys()):
        state = "lacks" if key in first else "adds"
        raise ValueError(f"{where} {state} the column {key!r}, unlike the first. {advice}")
    for key, feature in first.items():
        if other[key] != feature:
            raise ValueError(
                f"the column {key!r} is {_describe(other[key])} in {where}, but "
                f"{_describe(feature)} in the first. {advice}"
            )
