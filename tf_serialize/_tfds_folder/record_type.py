"""Builds the type of a TFDS folder's records, from its description or, failing that, a scan."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

from tf_serialize._format.documents import reporting
from tf_serialize._format.shards import ShardFile, count_records
from tf_serialize._schema.feature import BYTES, Feature, known_size
from tf_serialize._schema.record_type import RecordType
from tf_serialize._tfds_folder.features import Described, Unknown
from tf_serialize._tfds_folder.folder import FEATURES_NAME, TfdsFolder

# Deflate cannot shrink anything by more than this.
_MAX_DEFLATE_RATIO = 1032
# An optional feature may be missing from every record, so it gets at least this many values.
_OPTIONAL_VALUES = 1 << 24


def _leaves(described: Described) -> Iterator[Feature | Unknown]:
    if not isinstance(described, dict):
        yield described
        return
    for child in described.values():
        yield from _leaves(child)


def _is_within(key: str, group: str) -> bool:
    return not group or key == group or key.startswith(f"{group}/")


def _completed(
    described: Described, stored: Mapping[str, Feature], name: str
) -> dict[str, Described]:
    """Returns the dict entries for the part `name`, with unknown features resolved.

    An unknown feature is replaced by the `stored` keys at or below its own.
    """
    if isinstance(described, Feature):
        return {name: described}
    children: dict[str, Described] = {}
    if isinstance(described, dict):
        for own, child in described.items():
            children |= _completed(child, stored, own)
    else:
        found = {key: f for key, f in stored.items() if _is_within(key, described.key)}
        if described.key in found:
            return {name + key.removeprefix(described.key): f for key, f in found.items()}
        children = {key.removeprefix(f"{described.key}/"): f for key, f in found.items()}
    return {name: children} if children else {}


def _check_fits(feature: Feature, files: Sequence[ShardFile]) -> None:
    """Refuses a fixed shape that the records are too small for, before a batch is allocated."""
    count = count_records(files)
    if not count or not feature.is_flat:
        return
    room = sum(file.stream_bytes for file in files) // count
    if feature.masked:
        room = max(_OPTIONAL_VALUES, *(file.stream_bytes for file in files))
    is_deflated = feature.packing is not None and feature.packing.codec != BYTES
    if known_size(feature.shape) > room * (_MAX_DEFLATE_RATIO if is_deflated else 1):
        raise ValueError(
            f"{feature.key!r} has the shape {feature.shape}, which these records are too small "
            "to hold"
        )


def record_type_of(
    folder: TfdsFolder, files: Sequence[ShardFile], infer: Callable[[], RecordType]
) -> RecordType:
    """Returns the records' type. `infer` scans the files, so only unknown features call it."""
    described, paths = folder.described, tuple(file.path for file in files)
    assert described is not None
    if paths in folder.types:
        return folder.types[paths]
    leaves = list(_leaves(described))
    stored: dict[str, Feature] = {}
    if unknown := [leaf for leaf in leaves if isinstance(leaf, Unknown)]:
        named = ", ".join(f"{leaf.key!r} ({leaf.kind})" for leaf in unknown)
        warnings.warn(
            f"{folder.path} has features of a kind that tf_serialize does not know, so their "
            f"values come as they are stored: {named}",
            stacklevel=2,
        )
        known = {part.key for leaf in leaves if isinstance(leaf, Feature) for part in leaf.parts}
        stored = {key: f for key, f in infer().features.items() if key not in known}
    with reporting(folder.path / FEATURES_NAME):
        structure = _completed(described, stored, "").get("")
        if not isinstance(structure, dict):
            raise ValueError("it describes no dict of features")
        record_type = RecordType.of(structure)
        for feature in record_type.features.values():
            _check_fits(feature, files)
    return folder.types.setdefault(paths, record_type)
