"""What the rows of windows, packing and mixing are, and the checks of their arguments."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from tf_serialize._base.text import whole_number
from tf_serialize._native import views
from tf_serialize._native.records import Records
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import BYTES, DENSE, SPARSE, Feature, known_size
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import as_names, select

_SEGMENT_KEYS = ("segment_ids", "positions")
_MAX_ROW_BYTES = 2**31 - 1
# Weights such as 0.1 and 1/3 are taken for the fractions that they stand for.
_FINEST_SHARE = 10**12


def _cut_key(feature: Feature) -> views.Key:
    """Returns how C++ finds the feature's items, or says why it cannot."""
    inner = feature.shape[1:]
    if not feature.shape or feature.kind == SPARSE or None in inner or 0 in inner:
        raise ValueError(
            f"feature {feature.key!r} is {describe(feature)}, but a key that is cut needs a first "
            "dimension, and only that may vary"
        )
    packing = feature.packing
    if packing and (packing.codec != BYTES or feature.item_depth or feature.stores_shape):
        raise ValueError(
            f"feature {feature.key!r} is stored in a form that cannot be cut; copy the rows first, "
            "with tfs.write(reader, path)"
        )
    is_raw = feature.unpacked().encoding == "raw" or "complex" in feature.dtype.name
    return views.Key(
        name=feature.key,
        stored_key=feature.values_key,
        is_list=feature.sequence,
        is_exact=feature.is_exact_float64,
        values_per_item=known_size(inner),
        raw_width=feature.dtype.numpy.itemsize if is_raw else 0,
    )


def _kept_keys(feature: Feature) -> list[views.Key]:
    keys = [part.key for part in feature.parts]
    if feature.is_exact_float64:
        keys.append(feature.exact_key)
    return [views.Key(key, key, feature.sequence) for key in keys]


def _of_length(feature: Feature, length: int) -> Feature:
    shape = (length, *feature.shape[1:])
    plain = replace(feature.unpacked(), masked=False, sequence=False, alias=None)
    return replace(plain, shape=shape, kind=DENSE, ragged_rank=0, splits_dtype=DType.int64)


def _check_row_size(features: Iterable[Feature], length: int) -> None:
    """Refuses a row past the limit before any memory is taken for it."""
    sizes = {f.key: known_size(f.shape) * f.dtype.numpy.itemsize for f in features}
    if sum(sizes.values()) > _MAX_ROW_BYTES:
        raise ValueError(
            f"{length:,} items of {', '.join(map(repr, sizes))} are past a row's 2 GiB; "
            "choose fewer"
        )


def _chosen(record_type: RecordType, keys: str | Iterable[str]) -> list[Feature]:
    names = select("keys", as_names(keys), record_type.features)
    if not names:
        raise ValueError("`keys` is empty")
    return [record_type.features[name] for name in sorted(names)]


def _lengths(base: Records, features: Sequence[Feature], keys: Sequence[views.Key]) -> np.ndarray:
    sizes = {None if feature.masked else feature.shape[0] for feature in features}
    if len(sizes) == 1 and None not in sizes:
        return np.full(len(base), sizes.pop(), np.int32)
    return views.measure_lengths(base, keys)


def windows(
    base: Records, record_type: RecordType, keys: str | Iterable[str], size: int, step: int | None
) -> tuple[Records, RecordType]:
    size = whole_number("size", size, 1, _MAX_ROW_BYTES)
    step = size if step is None else whole_number("step", step, 1, _MAX_ROW_BYTES)
    features = _chosen(record_type, keys)
    cut = list(map(_cut_key, features))
    changed = {feature.key: _of_length(feature, size) for feature in features}
    _check_row_size(changed.values(), size)
    others = (feature for key, feature in record_type.features.items() if key not in changed)
    kept = [key for feature in others for key in _kept_keys(feature)]
    lengths = _lengths(base, features, cut)
    records = views.Segmented(base, cut + kept, lengths, views.WINDOWS, size, step)
    return records, record_type.map(lambda feature: changed.get(feature.key, feature))


def packed(
    base: Records, record_type: RecordType, keys: str | Iterable[str], length: int, split: bool
) -> tuple[Records, RecordType]:
    length = whole_number("length", length, 1, _MAX_ROW_BYTES)
    features = _chosen(record_type, keys)
    cut = list(map(_cut_key, features))
    kept = record_type.keep([feature.key for feature in features])
    kept = kept.map(lambda feature: _of_length(feature, length))
    structure = kept.tree.pack(kept.features)
    # The added keys need a dict to stand in.
    structure = dict(structure if isinstance(structure, dict) else kept.features)
    for position, key in enumerate(_SEGMENT_KEYS, len(record_type.features)):
        if key in structure:
            raise ValueError(f"`keys` has {key!r}, but `pack` gives a key of that name itself")
        structure[key] = _of_length(
            Feature(key, DType.int32, encoding="raw", position=position), length
        )
    packed_type = RecordType.of(structure)
    _check_row_size(packed_type.features.values(), length)
    how = views.END_TO_END if split else views.BEST_FIT
    records = views.Segmented(base, cut, _lengths(base, features, cut), how, length, 0)
    return records, packed_type


def with_only(base: Records, record_type: RecordType) -> Records:
    """Each row is one window of no key, in which these features repeat."""
    kept = [key for feature in record_type.features.values() for key in _kept_keys(feature)]
    return views.Segmented(base, kept, np.ones(len(base), np.int32), views.WINDOWS, 1, 1)


def shares_of(weights: Iterable[float], count: int) -> list[Fraction]:
    given = list(weights) if isinstance(weights, Iterable) else []
    if len(given) != count or not count:
        raise ValueError(f"`mix` needs a weight for each of its {count} Readers, not {weights!r}")
    for weight in given:
        if not isinstance(weight, numbers.Real) or not 0 <= weight < math.inf:
            raise ValueError(
                f"a weight must be a finite number that is not negative, not {weight!r}"
            )
    exact = [Fraction(float(weight)) for weight in given]
    if not any(exact):
        raise ValueError("the weights are all zero")
    plain = [(w / max(exact)).limit_denominator(_FINEST_SHARE) or w / max(exact) for w in exact]
    return [weight / sum(plain) for weight in plain]


def _interleaved(sources: Sequence[Records]) -> Records:
    """In a balanced tree, a source is off its share by at most one row for each level."""
    if len(sources) == 1:
        return sources[0]
    half = len(sources) // 2
    return views.Interleaved(_interleaved(sources[:half]), _interleaved(sources[half:]))


def mixed(sources: Sequence[Records], shares: Sequence[Fraction]) -> Records:
    """Every source has rows, and a share above zero."""
    total = max(math.ceil(len(s) / share) for s, share in zip(sources, shares, strict=True))
    if total > views.MAX_ROWS:
        raise ValueError(
            f"with these weights, the mix would need {total:,} rows for every row to appear; the "
            f"limit is {views.MAX_ROWS:,}"
        )
    counts = [math.floor(share * total) for share in shares]
    by_remainder = sorted(range(len(counts)), key=lambda i: counts[i] - shares[i] * total)
    for number in by_remainder[: total - sum(counts)]:
        counts[number] += 1
    pairs = zip(sources, counts, strict=True)
    return _interleaved([s if len(s) == n else views.Repeated(s, n) for s, n in pairs])
