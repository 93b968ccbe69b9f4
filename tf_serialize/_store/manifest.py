"""The manifest: what an output consists of. docs/files.md describes the format."""

from __future__ import annotations

import functools
import json
import zlib
from dataclasses import dataclass
from typing import Any

from tf_serialize._model.record_type import FORMAT_VERSION, RecordType, check_version
from tf_serialize._native.writer import MAX_SHARDS, ShardSummary
from tf_serialize._store.layout import SUFFIXES, Layout
from tf_serialize._store.paths import FilePath

_MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class Manifest:
    layout: Layout
    record_type: RecordType | None  # None if it was written from records of unknown origin.
    shards: tuple[ShardSummary, ...]
    compression: str | None
    dealt: bool  # Whether the records went to the shards in turn.
    indexed: bool
    uncompressed_bytes: int

    @property
    def num_records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def shard_names(self) -> list[str]:
        return self.layout.shard_names(len(self.shards), self.compression)

    @property
    def index_names(self) -> list[str]:
        return self.layout.index_names(len(self.shards)) if self.indexed else []

    @property
    def seek_names(self) -> list[str]:
        """Outputs of format version 1 have no seek indexes."""
        return [self.layout.seek_name(i) for i, shard in enumerate(self.shards) if shard.seek_size]

    @property
    def paths(self) -> list[FilePath]:
        folder = self.layout.folder
        return [folder / name for name in self.shard_names]

    def to_json(self) -> str:
        document = {
            "format_version": FORMAT_VERSION,
            "num_records": self.num_records,
            "uncompressed_bytes": self.uncompressed_bytes,
            "compression": self.compression,
            "order": "round_robin" if self.dealt else "sequential",
            "index": self.indexed,
            "shards": [
                _file(name, s.size, s.crc32c)
                | {"records": s.records, "seek_index": _file(seek, s.seek_size, s.seek_crc32c)}
                for name, seek, s in zip(
                    self.shard_names, self.seek_names, self.shards, strict=True
                )
            ],
            "schema": self.record_type and self.record_type.to_document(),
        }
        document["checksum"] = _checksum(document)
        return json.dumps(document, indent=2, sort_keys=True) + "\n"


def _file(name: str, size: int, crc32c: int) -> dict[str, object]:
    return {"name": name, "bytes": size, "crc32c": f"{crc32c:08x}"}


def _checksum(document: dict[str, Any]) -> str:
    content = {name: value for name, value in document.items() if name != "checksum"}
    return f"{zlib.crc32(json.dumps(content, sort_keys=True, separators=(',', ':')).encode()):08x}"


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{value!r} is not a count")
    return value


def _shard(listed: dict[str, Any]) -> ShardSummary:
    files = [listed, listed["seek_index"]] if "seek_index" in listed else [listed]
    numbers = (n for file in files for n in (file["bytes"], int(file["crc32c"], 16)))
    return ShardSummary(*map(_count, (listed["records"], *numbers)))


# Outputs that are read together mostly have the same schema, which is then parsed only once.
@functools.lru_cache(maxsize=8)
def _record_type(text: str) -> RecordType:
    return RecordType.from_document(json.loads(text))


def _from_document(layout: Layout, document: dict[str, Any]) -> Manifest:
    listed = document["shards"]
    if not 0 < len(listed) <= MAX_SHARDS or document["compression"] not in SUFFIXES:
        raise ValueError("its shards or its compression are invalid")
    if layout.is_single_file and "/" not in listed[0]["name"]:
        # x.tfrecord and x.tfrecord.gz have one name for their manifests.
        owner = Layout.single(layout.folder / listed[0]["name"])
        layout = owner if owner.stem == layout.stem else layout
    manifest = Manifest(
        layout,
        document["schema"] and _record_type(json.dumps(document["schema"])),
        tuple(map(_shard, listed)),
        document["compression"],
        {"round_robin": True, "sequential": False}[document["order"]],
        bool(document["index"]),
        _count(document["uncompressed_bytes"]),
    )
    # The names follow from the layout, so a manifest can never point at another file.
    for shard, name in zip(listed, manifest.shard_names, strict=True):
        if shard["name"] != name:
            raise ValueError(f"it lists {shard['name']!r} where {name!r} belongs")
    if document["checksum"] != _checksum(document):
        raise ValueError("its content does not match its checksum")
    return manifest


def load(layout: Layout) -> Manifest | None:
    """Returns None if there is no manifest, and refuses a damaged one."""
    path = layout.manifest_path
    if not path.exists():
        return None
    try:
        if path.size() > _MAX_BYTES:
            raise ValueError("it is far too large")
        document = json.loads(path.read_bytes())
        check_version(document, "it")
        return _from_document(layout, document)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a usable manifest: {cause}") from error


def may_be_ours(layout: Layout) -> bool:
    """It may also be missing, as it is while a commit is unfinished."""
    path = layout.manifest_path
    return not path.exists() or path.read_bytes(15) == b'{\n  "checksum":'
