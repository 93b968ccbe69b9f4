"""A Reader, or TFRecord files, as a source. Records are copied unless something must change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.decoding import TASK_BYTES, ColumnReader
from tf_serialize._columns.forms import Fillers, RowForm, with_defaults
from tf_serialize._columns.growth import Seen
from tf_serialize._columns.json_values import json_texts
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.rebuild import as_column, by_feature, rebuild
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._find import infer
from tf_serialize._format.shards import ShardFile, count_records, metadata_of, open_records
from tf_serialize._native.records import Records
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.joining import reads
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value
from tf_serialize._sources.sink import Sink


class StoredRows(NamedTuple):
    """What a Reader gives to a writer."""

    records: Records
    num_rows: int
    record_type: RecordType | None  # None if the rows are the records themselves.
    is_whole: bool  # Whether the type describes all that the records hold, as they hold it.
    defaults: Fillers
    metadata: Mapping[str, Value] = {}


def _as_offered(feature: Feature, rows: StoredRows, options: DataOptions) -> Feature:
    """Returns a stored feature as the sink should see it. This write's `encodings` win."""
    given, feature = options.encodings, feature.unpacked()
    is_chosen = feature.key in given if isinstance(given, Mapping) else given is not None
    if is_chosen:
        feature = replace(feature, encoding=None)
    return replace(feature, masked=False) if feature.key in rows.defaults else feature


def _json_key(sink: Sink, feature: Feature) -> str | None:
    """Returns the key of the JSON feature that a stored one must be turned into, if any."""
    key = sink.growth.json_around(feature.key)
    if key is None or sink.growth.json[key] or len(key) > len((*feature.within, key)[0]):
        return None
    return None if feature.is_json and (feature.key, feature.shape) == (key, ()) else key


def _as_json(
    sink: Sink, form: RowForm, key: str, parts: Sequence[Column], count: int
) -> Column[np.ndarray]:
    """Returns decoded rows as one JSON column. `form` has only the features under `key`."""
    tree = form.tree.at(key) if form.tree.children else form.tree
    rows = tree.pack_rows(form.columns(parts), count)
    texts = json_texts(key, rows, 0, sink.num_rows, sink.growth.json_reasons.get(key))
    present = np.array([text is not None for text in texts])
    return Column(np.array([text or "" for text in texts], object), (), present)


def _observed(sink: Sink, rows: StoredRows, name: str) -> list[Feature]:
    """Lets the sink's schema grow, and returns the features to decode."""
    if rows.record_type is None:
        raise TypeError(
            "a Reader with raw=True is no batch of features. Pass it to `write` on its own, or "
            "pass its batches to Writer.write"
        )
    stored = rows.record_type.features
    features = [stored[key] for key in sink.growth.select(rows.record_type.written_order)]
    offered = {}
    for feature in features:
        key = _json_key(sink, feature)
        own = Feature.of_json(key) if key else feature.with_ragged_batches()
        offered[own.key] = _as_offered(own, rows, sink.options)
    sink.observe(Seen(offered, (), rows.record_type.tree.with_leaves_at(offered)), name)
    return features


def _can_copy(sink: Sink, rows: StoredRows, features: Sequence[Feature]) -> bool:
    options = sink.options
    changes = (options.encodings, options.schema, options.named_fills, options.class_names)
    if any(changes) or options.map:
        return False
    assert rows.record_type
    is_all = rows.is_whole and len(features) == len(rows.record_type.features)
    if not is_all or any(_json_key(sink, feature) for feature in features):
        return False
    pairs = ((sink.growth.target(feature.key), feature) for feature in features)
    return all(reads(t, f) and t.text <= f.text and t.within in (f.within, ()) for t, f in pairs)


def _as_unpacked(feature: Feature, parts: Sequence[Column]) -> Column | Sequence[Column]:
    """Returns the parts, rebuilt if items vary in size, as the unpacked feature's parts differ."""
    if not feature.items_vary:
        return parts
    return as_column(rebuild(feature, parts))


def append_stored(sink: Sink, writer: NativeWriter, rows: StoredRows, name: str) -> None:
    features = _observed(sink, rows, name)
    json_keys = {feature.key: _json_key(sink, feature) for feature in features}
    masked = [f.key for f in features if f.masked and f.key not in rows.defaults]
    masked = [key for key in masked if not json_keys[key]]
    if _can_copy(sink, rows, features):
        sink.begin([sink.growth.target(feature.key) for feature in features])
        rows.records.copy_to(writer)
        sink.end([feature.key for feature in features], masked, rows.num_rows)
        return
    found = {feature.key: feature.unpacked().with_ragged_batches() for feature in features}
    forms = {}
    for key in filter(None, set(json_keys.values())):
        assert rows.record_type
        kept = rows.record_type.keep([own for own in json_keys if json_keys[own] == key])
        found[key] = Feature.of_json(key)
        forms[key] = kept.map(Feature.with_ragged_batches)
    for parts, count in ColumnReader(rows.records, features).chunks(TASK_BYTES):
        read = {f.key: (f, own) for f, own in by_feature(features, parts)}
        columns = {
            key: _as_unpacked(feature, with_defaults(own, rows.defaults.get(key)))
            for key, (feature, own) in read.items()
            if not json_keys[key]
        }
        for key, kept in forms.items():
            own = [part for name in kept.features for part in read[name][1]]
            columns[key] = _as_json(sink, RowForm(kept, rows.defaults), key, own, count)
        sink.append(writer, found, columns, count, masked)


def _options_that_need_features(options: DataOptions) -> list[str]:
    names = ("columns", "encodings", "sequences", "fill_nulls", "schema", "class_names", "map")
    return [name for name in names if getattr(options, name)]


def _raw_source(rows: StoredRows, options: DataOptions) -> Source:
    if given := _options_that_need_features(options):
        raise ValueError(f"{option(given[0])} does not apply to a Reader with raw=True")
    if options.earlier:
        raise ValueError("this output needs a schema, which a Reader with raw=True does not have")
    return Source(rows.records.copy_to, rows.num_rows, None, rows.metadata)


def stored_source(rows: StoredRows, options: DataOptions) -> Source:
    if rows.record_type is None:
        return _raw_source(rows, options)
    sink = Sink(options)
    features = _observed(sink, rows, "the records")
    sink.growth.check_options()
    known = sink.growth.record_type()

    def write(writer: NativeWriter) -> Outcome:
        append_stored(sink, writer, rows, "the records")
        final = sink.finish(absent_is_empty=False)
        # A plain copy keeps the stored schema exactly, down to its features' kinds.
        return (
            rows.record_type if _can_copy(sink, rows, features) and not options.earlier else final
        )

    return Source(write, rows.num_rows, known, rows.metadata)


def _copying(files: Sequence[ShardFile]) -> Source:
    """Returns a source that copies records unparsed, so they need not be Examples."""
    infer.check_files(files)
    return Source(open_records(files).copy_to, count_records(files), None, metadata_of(files))


def tfrecord_sources(splits: Sequence[Sequence[ShardFile]], options: DataOptions) -> list[Source]:
    """Returns a source for each split's files. Schemas are inferred from all splits together."""
    is_described = all(map(infer.stored_catalog, splits))
    needs_schema = is_described or _options_that_need_features(options) or options.earlier
    if len(splits) == 1 and not needs_schema:
        return [_copying(splits[0])]
    try:
        types = [catalog.select(options.columns) for catalog in infer.catalogs_of_splits(splits)]
    except ValueError:
        if needs_schema:
            raise
        return list(map(_copying, splits))
    sources = []
    for files, record_type in zip(splits, types, strict=True):
        records, count = open_records(files), count_records(files) or 0
        rows = StoredRows(records, count, record_type, not options.columns, {}, metadata_of(files))
        sources.append(stored_source(rows, options))
    return sources
