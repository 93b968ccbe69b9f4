"""Runs sources into staged files. The splits of one write end up with one schema."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

from tf_serialize._base.optional import is_instance
from tf_serialize._base.progress import progress_bar
from tf_serialize._base.text import prefixing
from tf_serialize._columns.growth import Growth
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Redo, Source
from tf_serialize._find.contents import Contents
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.joining import reads
from tf_serialize._schema.structure import Value
from tf_serialize._sources import open_source
from tf_serialize._sources.files import files_sources
from tf_serialize._sources.mapped import mapped_sources
from tf_serialize._sources.sink import filled_too_early
from tf_serialize._sources.tfrecords import StoredRows, stored_source
from tf_serialize._write.destination import Destination, Written
from tf_serialize._write.staging import Staging

Opener = Callable[[Value, DataOptions], Source]


def _opened(
    open_all: Callable[[DataOptions], list[Source]], options: DataOptions, are_files: bool
) -> list[Source]:
    return mapped_sources(open_all, options, are_files) if options.map else open_all(options)


def source_of(data: Value, options: DataOptions) -> Source:
    if is_instance(data, "tensorflow", "data.Dataset"):
        from tf_serialize._tf.source import dataset_source

        if options.map:
            raise ValueError("`map` does not apply to a Dataset, which has a `map` of its own")
        return dataset_source(data, options)
    return _opened(lambda own: [open_source(data, own)], options, isinstance(data, Contents))[0]


def appending(options: DataOptions, destination: Destination) -> DataOptions:
    earlier = destination.earlier_type
    return (
        replace(options, earlier=earlier.features, earlier_tree=earlier.tree)
        if earlier
        else options
    )


def drain(
    source: Source, staging: Staging, progress: bool | None, writer: NativeWriter | None = None
) -> Written:
    """Stages all of the source, and releases the writer."""
    writer, shuffles = writer or staging.open_writer(), bool(staging.options.shuffle)
    try:
        with progress_bar(progress, source.num_records, writer.progress, shuffles=shuffles):
            outcome = source.write(writer)
            if not isinstance(outcome, Redo):
                staged = {name: [own] for name, own in staging.close(writer).items()}
                return Written(staged, outcome, source.metadata)
            again = outcome.source(lambda: staging.first_try(writer))
            again = again._replace(metadata=source.metadata)
    finally:
        writer.release()
    return drain(again, staging.for_attempt("again"), progress)


def staged_rows(written: Written, staging: Staging) -> StoredRows:
    """Opens one split's staged records for reading."""
    ((staged,),) = written.staged.values()
    return StoredRows(
        staging.records_of([staged]),
        staged.num_records,
        written.record_type,
        True,
        {},
        written.metadata,
    )


def _in_final_schema(
    written: Written, part: Value, staging: Staging, options: DataOptions, progress: bool | None
) -> Written:
    """Gives a split the schema that all splits have grown, and rewrites it only if it must."""
    own, growth = written.record_type, options.shared_growth
    if own is None:
        return written
    masked = [new for key, f in own.features.items() if f.masked for new in growth.keys_for(key)]
    keys = {new for key in own.features for new in growth.keys_for(key)}
    if not keys <= growth.features.keys():
        # Ready records bring their own schema, and are never converted.
        return written
    final = growth.record_type(masked, keys=keys)
    misfilled = [feature for feature in growth.misfilled() if feature.key in own.features]
    fits = final.features.keys() == own.features.keys()
    if fits and not misfilled and all(reads(f, own.features[k]) for k, f in final.features.items()):
        return written._replace(record_type=final)
    options, again = options.settled_as(final), staging.for_attempt("settled")
    if isinstance(part, Contents):
        return drain(source_of(part, options), again, progress)
    if misfilled:
        raise filled_too_early(misfilled[0])
    # The records have their order and their classes' numbers already.
    options = replace(options, class_names={}, columns=None, map=None)
    return drain(
        stored_source(staged_rows(written, staging), options), again.unshuffled(), progress
    )


def naming_split(split: str) -> contextlib.AbstractContextManager[None]:
    """Adds the split to the message for bad data, since each split numbers its own rows."""
    return prefixing(f"the split {split!r}")


def drain_splits(
    parts: Mapping[str, Value],
    options: DataOptions,
    destination: Destination,
    progress: bool | None,
    opener: Opener = source_of,
    growth: type[Growth] = Growth,
) -> list[Written]:
    """Stages the source of each split. One schema grows through them all."""
    shared = growth(options)
    options = replace(options, shared_growth=shared)
    # Every schema that is known beforehand is joined before the first row is written.
    if all(isinstance(part, Contents) for part in parts.values()):
        open_all = functools.partial(files_sources, list(parts.values()))
        sources = dict(zip(parts, _opened(open_all, options, True), strict=True))
    else:
        sources = {}
        for name, part in parts.items():
            shared.split = name
            with naming_split(name):
                sources[name] = opener(part, options)
    for name, source in sources.items():
        destination.check([name], source.record_type)
    written = {}
    for name, source in sources.items():
        shared.split = name
        with naming_split(name):
            written[name] = drain(source, destination.staging([name]), progress)
    for name, part in parts.items():
        with naming_split(name):
            staging = destination.staging([name])
            written[name] = _in_final_schema(written[name], part, staging, options, progress)
    return list(written.values())
