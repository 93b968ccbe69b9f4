"""Finds the schema of files: in their manifests, or else by a scan of every record."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import tensorflow as tf

from tf_serialize._files.locate import ShardFile
from tf_serialize._files.scan import scan_file
from tf_serialize._native.scan import KeySummary, Scan
from tf_serialize._schema.feature import Feature, Shape
from tf_serialize._schema.schema import Schema
from tf_serialize._structure import select

_KINDS = {1 << 1: tf.string, 1 << 2: tf.float32, 1 << 3: tf.int64}


def survey(files: Sequence[ShardFile], contents: bool = True) -> list[KeySummary]:
    """Reads the files whole, and notes in each how many records it has."""
    scan = Scan(survey=contents)
    for file in files:
        scanned = scan_file(file.path, file.compression, scan)
        if file.listed is None:
            file.records, file.uncompressed_bytes = scanned.records, scanned.uncompressed_bytes
    return list(scan.keys())


def unreadable(summary: KeySummary) -> str | None:
    """Why TensorFlow's parser would fail on this key, or misread it."""
    kinds = [dtype.name for bit, dtype in _KINDS.items() if summary.kinds & bit]
    if len(kinds) > 1:
        return f"is {' in some records and '.join(kinds)} in others"
    if summary.split_list:
        return "has a list in several packed runs, of which TensorFlow would read only the first"
    return None


def by_key(summaries: Iterable[KeySummary]) -> dict[str, KeySummary]:
    """A feature list whose key the context has too is called `<key>/steps`."""
    found: dict[str, KeySummary] = {}
    for summary in sorted(summaries, key=lambda summary: summary.is_list):
        key = summary.key
        while key in found:
            key += "/steps"
        found[key] = summary
    return found


def feature_of(key: str, summary: KeySummary, num_records: int) -> Feature:
    shape: Shape = (None,)
    if summary.fewest == summary.most == 1 or (not summary.records and not summary.is_list):
        shape = ()
    elif summary.fewest == summary.most > 0:
        shape = (summary.most,)
    return Feature(
        key,
        _KINDS.get(summary.kinds, tf.string),
        (None,) * summary.is_list + shape,
        "ragged" if None in shape or summary.is_list else "dense",
        ragged_rank=summary.is_list + (None in shape),
        masked=summary.records < num_records,
        sequence=bool(summary.is_list),
        alias=None if key == summary.key else summary.key,
    )


def infer_schema(
    summaries: Iterable[KeySummary], num_records: int, wanted: Sequence[str] | None = None
) -> Schema:
    found = by_key(summaries)
    if not found:
        raise ValueError("the files hold no features to infer a schema from; pass `schema`")
    features = {}
    for key in found if wanted is None else select("columns", wanted, found):
        if problem := unreadable(found[key]):
            raise ValueError(f"feature {key!r} {problem}; leave it out with `columns`")
        features[key] = feature_of(key, found[key], num_records)
    return Schema(features)


def merge_masks(schemas: Sequence[Schema]) -> Schema | None:
    """One schema for all, if they differ only in which features have missing rows."""
    unmasked = {schema._map(lambda f: replace(f, masked=False)) for schema in set(schemas)}
    if len(unmasked) != 1:
        return None
    masked = {key for schema in schemas for key, f in schema._features.items() if f.masked}
    return schemas[0]._map(lambda f: replace(f, masked=f.key in masked))


def stored_schema(files: Sequence[ShardFile]) -> Schema | None:
    """The schema in the files' manifests, or None if any file has none."""
    manifests = {id(file.manifest): file.manifest for file in files}.values()
    schemas = [manifest.schema for manifest in manifests if manifest and manifest.schema]
    if len(schemas) < len(manifests):
        return None
    merged = merge_masks(schemas)
    if merged is None:
        paths = ", ".join(manifest._layout.path for manifest in manifests if manifest)
        raise ValueError(f"these outputs have different schemas: {paths}")
    return merged
