"""Builds the views for windows, packing and mixing, and checks their arguments."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from tf_serialize._base.text import counted, whole_number
from tf_serialize._columns.forms import fillers_for
from tf_serialize._columns.nulls import fill_value
from tf_serialize._native import views
from tf_serialize._native.records import Records
from tf_serialize._read.element import Pad
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import BYTES, DENSE, SPARSE, Feature, known_size
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import Value, as_names, select

# The keys that `pack` has filled up, each with its filler. In a mix, a key can have several.
PackFillers = tuple[tuple[str, np.ndarray], ...]

_SEGMENT_KEYS = ("segment_ids", "positions")
_MAX_ROW_BYTES = 2**31 - 1
# Weights such as 0.1 and 1/3 are taken for the fractions that they stand for.
_FINEST_SHARE = 10**12
# With this many rows or more, a 0 or 1 for each is probably a mask, not row numbers.
_MANY_ROWS = 8


def _cut_key(feature: Feature) -> views.Key:
    """Returns the key by which C++ cuts a feature's items, and refuses one that cannot be cut."""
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


def _varint(number: int) -> bytes:
    number %= 2**64
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def _stored_filler(feature: Feature, key: views.Key, filler: np.ndarray) -> views.Filler:
    """Encodes a filler as one value of the feature's stored list."""
    if key.raw_width:
        return views.Filler(filler.tobytes())
    if feature.dtype is DType.string:
        content = filler.item().encode() if feature.text else filler.item()
        return views.Filler(b"\x0a" + _varint(len(content)) + content)
    if feature.stored_dtype is DType.int64:
        return views.Filler(_varint(int(filler)))
    with np.errstate(over="ignore"):
        rounded = filler.astype(np.float32)
    is_changed = key.is_exact and rounded.astype(filler.dtype).tobytes() != filler.tobytes()
    return views.Filler(rounded.tobytes(), filler.tobytes() if is_changed else b"")


def _of_length(feature: Feature, length: int) -> Feature:
    shape = (length, *feature.shape[1:])
    plain = replace(feature.unpacked(), masked=False, sequence=False, alias=None)
    return replace(plain, shape=shape, kind=DENSE, ragged_rank=0, splits_dtype=DType.int64)


def _as_own_list(feature: Feature) -> Feature:
    """Takes a field out of its list of dicts."""
    return replace(feature, within=(), maps=())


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
    others = [feature for key, feature in record_type.features.items() if key not in changed]
    kept = [key for feature in others for key in _kept_keys(feature)]
    lengths = _lengths(base, features, cut)
    records = views.Segmented(base, cut + kept, lengths, views.WINDOWS, size, step)
    # A list of dicts stays one only if all its fields are cut, or none.
    torn = {f.within[:1] for f in features} & {f.within[:1] for f in others}
    windowed = record_type.map(lambda feature: changed.get(feature.key, feature))
    return records, windowed.map(lambda f: _as_own_list(f) if f.within[:1] in torn else f)


def packed(
    base: Records,
    record_type: RecordType,
    keys: str | Iterable[str],
    length: int,
    split: bool,
    pad: Pad,
) -> tuple[Records, RecordType, PackFillers]:
    length = whole_number("length", length, 1, _MAX_ROW_BYTES)
    features = _chosen(record_type, keys)
    cut = list(map(_cut_key, features))
    kept = record_type.keep([feature.key for feature in features])
    kept = kept.map(lambda feature: _as_own_list(_of_length(feature, length)))
    structure = kept.tree.pack(kept.features)
    # The added keys need a dict to hold them.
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
    fillers = dict(fillers_for(packed_type.features, True, {}))
    fillers |= fillers_for(kept.features, pad, {})
    stored = [_stored_filler(f, key, fillers[f.key]) for f, key in zip(features, cut, strict=True)]
    records = views.Segmented(base, cut, _lengths(base, features, cut), how, length, 0, stored)
    return records, packed_type, tuple(fillers.items())


def check_packed_fillers(fillers: PackFillers, pad: Pad) -> None:
    """Refuses a `pad` that would do nothing, since `pack` has already put in another filler."""
    for name, wanted in pad.items() if isinstance(pad, Mapping) else ():
        for key, used in fillers:
            if not f"{key}/".startswith(f"{name}/"):
                continue
            with contextlib.suppress(ValueError):
                is_bytes = isinstance(wanted, str) and isinstance(used.item(), bytes)
                given = wanted.encode() if is_bytes else wanted
                # Compare reprs, so that NaN equals NaN.
                if repr(fill_value("pad", key, given, used.dtype).item()) == repr(used.item()):
                    continue
            way_out = f"Give the filler to `pack` itself: pack(..., pad={{{key!r}: {wanted!r}}})"
            raise ValueError(
                f"`pad` has {wanted!r} for {key!r}, but `pack` has already filled that up with "
                f"{used.item()!r}. {'That cannot be changed' if key in _SEGMENT_KEYS else way_out}"
            )


def as_mask_or_numbers(rows: Value, size: int) -> np.ndarray:
    """Returns the argument of `select` as an array. A mask has one bool for each of `size` rows."""
    given = np.asarray(rows)
    is_masked = isinstance(rows, np.ma.MaskedArray) and np.ma.is_masked(rows)
    # A mask of Arrow or pandas turns into objects if any of its values is missing.
    kinds = set(map(type, given.flat)) if given.dtype == object else set()
    if is_masked or kinds > {bool}:
        raise ValueError(
            "`rows` has missing values; say what they mean with `filled`, `fill_null` or `fillna`"
        )
    if given.dtype == bool and given.shape != (size,):
        raise ValueError(
            f"the mask has the shape {given.shape}, but the Reader has {counted(size, 'row')}"
        )
    is_like_mask = given.dtype.kind in "iu" and given.shape == (size,) and size >= _MANY_ROWS
    if is_like_mask and 0 <= given.min() <= given.max() <= 1:
        raise ValueError(
            f"`rows` has a 0 or a 1 for each of the {size:,} rows, which is ambiguous. For a mask, "
            "pass bools. For copies of rows 0 and 1, use select([0, 1]).select(rows)"
        )
    return given


def as_source(base: Records, own: RecordType, joined: RecordType) -> Records:
    """Returns a source for a mix, restricted to the stored keys that its own Reader reads.

    What a Reader leaves out must not come back because another has that key. That holds for the
    exact values of a float64 too, if it is read as float32.
    """
    own_keys, all_keys = (
        {key for feature in each.features.values() for key in _kept_keys(feature)}
        for each in (own, joined)
    )
    if all_keys <= own_keys:
        return base
    # Drop the other keys, by reusing `windows` with size 1.
    kept = [key for feature in own.features.values() for key in _kept_keys(feature)]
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
    """Interleaves sources in a balanced tree. Each is off its share by at most a row per level."""
    if len(sources) == 1:
        return sources[0]
    half = len(sources) // 2
    return views.Interleaved(_interleaved(sources[:half]), _interleaved(sources[half:]))


def mixed(sources: Sequence[Records], shares: Sequence[Fraction]) -> Records:
    """Repeats and interleaves sources in these shares. Each must have rows and a share above 0."""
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
