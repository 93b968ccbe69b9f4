"""Finds what the records in files hold: from their manifests, or else from a survey of them all."""

from __future__ import annotations

from collections.abc import Sequence

from tf_serialize._model.dtypes import DType
from tf_serialize._model.feature import DENSE, RAGGED, Feature, Shape
from tf_serialize._model.record_type import RecordType, merge_masks
from tf_serialize._model.structure import select
from tf_serialize._native.scan import KeyCounts, Survey
from tf_serialize._store.shards import ShardFile, scan

_KINDS = {1 << 1: DType.string, 1 << 2: DType.float32, 1 << 3: DType.int64}


def survey(files: Sequence[ShardFile], index: bool = False) -> dict[str, KeyCounts]:
    """A feature list whose key the context has too is called `<key>/steps`."""
    scan(files, surveyed := Survey(), index)
    found: dict[str, KeyCounts] = {}
    for counts in sorted(surveyed, key=lambda counts: counts.is_list):
        key = counts.key
        while key in found:
            key += "/steps"
        found[key] = counts
    return found


def unreadable(counts: KeyCounts) -> str | None:
    """Returns why TensorFlow's parser would fail on this key, or misread it."""
    kinds = [dtype.name for bit, dtype in _KINDS.items() if counts.kinds & bit]
    if len(kinds) > 1:
        return f"is {' in some records and '.join(kinds)} in others"
    if counts.split_list:
        return "has a list in several packed runs, of which TensorFlow would read only the first"
    return None


def _feature(key: str, counts: KeyCounts, num_records: int) -> Feature:
    shape: Shape = (None,)
    if counts.fewest == counts.most == 1 or (not counts.records and not counts.is_list):
        shape = ()
    elif counts.fewest == counts.most > 0:
        shape = (counts.most,)
    return Feature(
        key,
        _KINDS.get(counts.kinds, DType.string),
        (None,) * counts.is_list + shape,
        RAGGED if None in shape or counts.is_list else DENSE,
        ragged_rank=counts.is_list + (None in shape),
        masked=counts.records < num_records,
        sequence=bool(counts.is_list),
        alias=None if key == counts.key else counts.key,
    )


def inferred_type(
    found: dict[str, KeyCounts], num_records: int, wanted: Sequence[str] | None = None
) -> RecordType:
    if not found:
        raise ValueError("the files hold no features to infer a schema from; pass `schema`")
    features = {}
    for key in found if wanted is None else select("columns", wanted, found):
        if problem := unreadable(found[key]):
            raise ValueError(f"feature {key!r} {problem}; leave it out with `columns`")
        features[key] = _feature(key, found[key], num_records)
    return RecordType.of(features)


def stored_type(files: Sequence[ShardFile]) -> RecordType | None:
    """Returns what the files' manifests say, or None if any file has no stored schema."""
    manifests = {id(file.manifest): file.manifest for file in files}.values()
    types = [manifest.record_type for manifest in manifests if manifest and manifest.record_type]
    if len(types) < len(manifests):
        return None
    merged = merge_masks(types)
    if merged is None:
        paths = ", ".join(manifest.layout.path.text for manifest in manifests if manifest)
        raise ValueError(f"these outputs have different schemas: {paths}")
    return merged
