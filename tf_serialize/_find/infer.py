"""Finds what the records in files hold: from their manifests, or else from a survey of them all."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

from tf_serialize._format.shards import ShardFile, check_sizes, count_records, scan
from tf_serialize._native.scan import KeyCounts
from tf_serialize._schema.catalog import Catalog
from tf_serialize._schema.declared import Declared
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import DENSE, EXACT_SUFFIX, RAGGED, Feature, Shape
from tf_serialize._schema.record_type import RecordType
from tf_serialize._tfds_folder.folder import TfdsFolder, TfdsShard, take_listed_lengths
from tf_serialize._tfds_folder.record_type import record_type_of

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1 << 1, 1 << 2, 1 << 3
_KINDS = {_BYTES_LIST: DType.string, _FLOAT_LIST: DType.float32, _INT64_LIST: DType.int64}


def survey(files: Sequence[ShardFile], index: bool = False) -> dict[str, KeyCounts]:
    """Scans the files for counts by key. A feature list that clashes becomes `key/steps`."""
    found: dict[str, KeyCounts] = {}
    for counts in sorted(scan(files, True, index), key=lambda counts: counts.is_list):
        key = counts.key
        while key in found:
            key += "/steps"
        found[key] = counts
    return found


def unreadable(counts: KeyCounts, by_stock_ops: bool = True) -> str | None:
    """Returns why a key cannot be read, or None. TensorFlow's parser accepts less than ours."""
    kinds = [dtype.name for bit, dtype in _KINDS.items() if counts.kinds & bit]
    if len(kinds) > 1:
        return f"is {' in some records and '.join(kinds)} in others"
    if by_stock_ops and counts.split_list:
        return "has a list in several packed runs, of which TensorFlow would read only the first"
    if by_stock_ops and counts.unusual:
        return "is in a record of an unusual form, which tfs.Reader takes but TensorFlow may not"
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
    found: dict[str, KeyCounts], num_records: int, declared: Collection[str] = ()
) -> RecordType:
    """Returns the schema that a survey implies.

    A float key and the key of its exact values become one float64, unless the latter is `declared`.
    """
    if not found:
        raise ValueError("the files hold no features to infer a schema from; pass `schema`")
    features = {key: _feature(key, counts, num_records) for key, counts in found.items()}
    with_bytes = {
        (counts.key, counts.is_list): key
        for key, counts in found.items()
        if counts.kinds & _BYTES_LIST and key not in declared
    }
    for key, counts in found.items():
        exact = with_bytes.get((counts.key + EXACT_SUFFIX, counts.is_list))
        if exact is not None and counts.kinds == _FLOAT_LIST:
            features[key] = replace(features[key], dtype=DType.float64)
            del features[exact]
    return RecordType.of(features)


def _tfds_type(folder: TfdsFolder, files: Sequence[ShardFile]) -> RecordType:
    def inferred() -> RecordType:
        found = survey(files, index=True)
        return inferred_type(found, count_records(files) or 0)

    take_listed_lengths(files)
    return record_type_of(folder, files, inferred)


def stored_catalog(files: Sequence[ShardFile]) -> Catalog | None:
    """Returns what manifests and TFDS's features.json say, or None if any file has neither."""
    of_tfds: dict[TfdsFolder, list[ShardFile]] = {}
    others = []
    for file in files:
        if isinstance(file, TfdsShard) and file.folder and file.folder.described is not None:
            of_tfds.setdefault(file.folder, []).append(file)
        else:
            others.append(file)
    types: dict[int, tuple[str, RecordType]] = {}
    for manifest in {id(file.manifest): file.manifest for file in others}.values():
        if manifest is None or manifest.record_type is None:
            return None
        types.setdefault(
            id(manifest.record_type), (manifest.layout.path.text, manifest.record_type)
        )
    described = {folder.path.text: _tfds_type(folder, own) for folder, own in of_tfds.items()}
    return Catalog(dict(types.values()) | described)


def check_files(files: Sequence[ShardFile]) -> None:
    """Checks the files without reading them, and takes the lengths that TFDS lists."""
    check_sizes(files)
    take_listed_lengths(files)


def _surveyed(
    found: dict[str, KeyCounts],
    files: Sequence[ShardFile],
    by_stock_ops: bool,
    declared: Collection[str] = (),
) -> Catalog:
    problems = {k: why for k, counts in found.items() if (why := unreadable(counts, by_stock_ops))}
    return Catalog(
        {"the files": inferred_type(found, count_records(files) or 0, declared)}, problems
    )


def catalogs_of_splits(splits: Sequence[Sequence[ShardFile]]) -> list[Catalog]:
    """Returns each split's catalog. List lengths are inferred from all the splits together."""
    for files in splits:
        check_files(files)
    stored = list(map(stored_catalog, splits))
    surveys = [
        {} if own else survey(files, True) for own, files in zip(stored, splits, strict=True)
    ]

    def in_all(key: str, own: KeyCounts) -> KeyCounts:
        joined = functools.reduce(KeyCounts.plus, (each[key] for each in surveys if key in each))
        return joined._replace(records=own.records)

    return [
        own or _surveyed({key: in_all(key, c) for key, c in found.items()}, files, False)
        for own, found, files in zip(stored, surveys, splits, strict=True)
    ]


def catalog_of(files: Sequence[ShardFile], declared: Declared, by_stock_ops: bool) -> Catalog:
    """Checks the files and returns their catalog, by a scan if no schema is given or stored."""
    check_files(files)
    if declared.is_whole:
        return Catalog({"`schema`": declared.record_type})
    catalog = stored_catalog(files)
    if catalog is None:
        found = survey(files, index=not by_stock_ops)
        catalog = _surveyed(found, files, by_stock_ops, {*declared.features, *declared.tensors})
    return catalog.declaring(declared) if declared else catalog
