"""The manifest: what an output consists of. docs/files.md describes the format."""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass
from typing import Any

from tf_serialize._files import filesystem as fs
from tf_serialize._files.layout import SUFFIXES, Layout
from tf_serialize._native.writer import MAX_SHARDS, ShardSummary
from tf_serialize._schema.schema import Schema, check_version

FORMAT_VERSION = 1
_MAX_BYTES = 256 << 20


def _checksum(document: dict[str, Any]) -> str:
    content = {name: value for name, value in document.items() if name != "checksum"}
    return f"{zlib.crc32(json.dumps(content, sort_keys=True, separators=(',', ':')).encode()):08x}"


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{value!r} is not a count")
    return value


@dataclass(frozen=True, repr=False)
class Manifest:
    """Describes a finished output.

    Attributes:
      num_records: how many records it holds.
      files: the paths of its shards, in order.
      schema: its `Schema`, or None if it was written from records of unknown origin.
    """

    schema: Schema | None
    _layout: Layout
    _shards: tuple[ShardSummary, ...]
    _compression: str | None
    _dealt: bool
    _indexed: bool
    _uncompressed_bytes: int

    @property
    def num_records(self) -> int:
        return sum(shard.records for shard in self._shards)

    @property
    def files(self) -> list[str]:
        return [fs.join(self._layout.folder, name) for name in self._shard_names]

    @property
    def _shard_names(self) -> list[str]:
        return self._layout.shard_names(len(self._shards), self._compression)

    @property
    def _index_names(self) -> list[str]:
        return self._layout.index_names(len(self._shards)) if self._indexed else []

    def __repr__(self) -> str:
        return (
            f"<Manifest of {self._layout.path}: {self.num_records:,} records "
            f"in {len(self._shards):,} file{'s' * (len(self._shards) != 1)}>"
        )


def to_json(manifest: Manifest) -> str:
    document = {
        "format_version": FORMAT_VERSION,
        "num_records": manifest.num_records,
        "uncompressed_bytes": manifest._uncompressed_bytes,
        "compression": manifest._compression,
        "order": "round_robin" if manifest._dealt else "sequential",
        "index": manifest._indexed,
        "shards": [
            {"name": name, "records": s.records, "bytes": s.size, "crc32c": f"{s.crc32c:08x}"}
            for name, s in zip(manifest._shard_names, manifest._shards, strict=True)
        ],
        "schema": manifest.schema and manifest.schema._to_document(),
    }
    return json.dumps(document | {"checksum": _checksum(document)}, indent=2, sort_keys=True) + "\n"


def _from_document(layout: Layout, document: dict[str, Any]) -> Manifest:
    listed = document["shards"]
    if not 0 < len(listed) <= MAX_SHARDS or document["compression"] not in SUFFIXES:
        raise ValueError("its shards or its compression are invalid")
    if layout.is_single_file and "/" not in listed[0]["name"]:
        # x.tfrecord and x.tfrecord.gz have one name for their manifests.
        owner = Layout.of(fs.join(layout.folder, listed[0]["name"]))
        layout = owner if owner.stem == layout.stem else layout
    manifest = Manifest(
        document["schema"] and Schema._from_document(document["schema"]),
        layout,
        tuple(
            ShardSummary(_count(s["records"]), _count(s["bytes"]), int(s["crc32c"], 16))
            for s in listed
        ),
        document["compression"],
        {"round_robin": True, "sequential": False}[document["order"]],
        bool(document["index"]),
        _count(document["uncompressed_bytes"]),
    )
    # The names follow from the layout, so a manifest can never point at another file.
    for shard, name in zip(listed, manifest._shard_names, strict=True):
        if shard["name"] != name:
            raise ValueError(f"it lists {shard['name']!r} where {name!r} belongs")
    if document["checksum"] != _checksum(document):
        raise ValueError("its content does not match its checksum")
    return manifest


def load(layout: Layout) -> Manifest | None:
    """Returns None if there is no manifest, and refuses a damaged one."""
    path = layout.manifest_path
    if not fs.exists(path):
        return None
    try:
        if fs.size(path) > _MAX_BYTES:
            raise ValueError("it is far too large")
        document = json.loads(fs.read_bytes(path))
        check_version(document, "it", FORMAT_VERSION)
        return _from_document(layout, document)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a usable manifest: {cause}") from error
