"""The manifest: what an output consists of. docs/files.md describes the format."""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tf_serialize._format import documents, pending
from tf_serialize._format.documents import Document
from tf_serialize._format.layout import SUFFIXES, Layout, counted_tags, uploaded_tag
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.writer import MAX_SHARDS, ShardSummary
from tf_serialize._schema.record_type import RecordType

_ORDERS = {False: "sequential", True: "round_robin"}


@dataclass(frozen=True)
class Manifest:
    layout: Layout
    record_type: RecordType | None  # None if it was written from records of unknown origin.
    shards: tuple[ShardSummary, ...]
    tags: tuple[str, ...]  # The part of each shard's file names that is unique to it.
    # For the first write and each append: its first shard, and whether it was round-robin.
    writes: tuple[tuple[int, bool], ...]
    compression: str | None
    indexed: bool
    uncompressed_bytes: int
    # The user's metadata. It is JSON text, so that its keys cannot be mistaken for ours.
    metadata: str = "{}"
    # The first bytes of the file it was loaded from, through the checksum.
    head: bytes = field(default=b"", compare=False)
    # The files that its commit has not yet moved in, by their final names.
    still_staged: Mapping[str, FilePath] = field(default_factory=dict, compare=False)

    @property
    def num_records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @functools.cached_property
    def shard_names(self) -> list[str]:
        return [self.layout.file_name(tag, "shard", self.compression) for tag in self.tags]

    @property
    def dealt_groups(self) -> list[range]:
        ends = [first for first, _ in self.writes[1:]] + [len(self.shards)]
        pairs = zip(self.writes, ends, strict=True)
        return [range(first, end) for (first, dealt), end in pairs if dealt]

    def files_of(self, number: int) -> dict[str, str]:
        """Returns the names of a shard and its indexes, by kind. Version 1 had no seek index."""
        kinds = ["shard"]
        if self.shards[number].seek_size:
            kinds.append("seek")
        if self.indexed:
            kinds.append("index")
        return {k: self.layout.file_name(self.tags[number], k, self.compression) for k in kinds}

    @property
    def file_names(self) -> list[str]:
        return [name for n in range(len(self.shards)) for name in self.files_of(n).values()]

    def path_of(self, name: str) -> FilePath:
        return self.still_staged.get(name) or self.layout.folder / name

    @functools.cached_property
    def paths(self) -> list[FilePath]:
        return list(map(self.path_of, self.shard_names))

    def to_document(self) -> Document:
        shards = []
        for number, shard in enumerate(self.shards):
            names = self.files_of(number)
            listed = _file(names["shard"], shard.size, shard.crc32c) | {"records": shard.records}
            if "seek" in names:
                listed["seek_index"] = _file(names["seek"], shard.seek_size, shard.seek_crc32c)
            shards.append(listed)
        appends = [{"first_shard": n, "order": _ORDERS[dealt]} for n, dealt in self.writes[1:]]
        optional = {"appends": appends, "metadata": self.metadata}
        return {
            "num_records": self.num_records,
            "uncompressed_bytes": self.uncompressed_bytes,
            "compression": self.compression,
            "order": _ORDERS[self.writes[0][1]],
            "index": self.indexed,
            "shards": shards,
            "schema": self.record_type and self.record_type.to_document(),
        } | {name: value for name, value in optional.items() if value not in ([], "{}")}


def common_metadata(sources: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Merges the metadata of several outputs, and drops the keys on which they differ."""
    joined = {key: value for source in sources for key, value in source.items()}
    return {k: v for k, v in joined.items() if all(own.get(k, v) == v for own in sources)}


def _file(name: str, size: int, crc32c: int) -> Document:
    return {"name": name, "bytes": size, "crc32c": f"{crc32c:08x}"}


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{value!r} is not a count")
    return value


def _shard(listed: Document) -> ShardSummary:
    files = [listed, listed["seek_index"]] if "seek_index" in listed else [listed]
    numbers = (n for file in files for n in (file["bytes"], int(file["crc32c"], 16)))
    return ShardSummary(*map(_count, (listed["records"], *numbers)))


# Outputs that are read together mostly have the same schema, which is then parsed only once.
@functools.lru_cache(maxsize=8)
def _record_type(text: str) -> RecordType:
    return RecordType.from_document(json.loads(text))


def _from_standing(layout: Layout, standing: pending.Standing) -> Manifest | None:
    document = pending.standing_in_version_2(layout, standing.document)
    if document is None:
        return None
    head = re.match(rb'.*?"checksum": "\w+"', standing.content, re.DOTALL)
    listed = document["shards"]
    if not 0 < len(listed) <= MAX_SHARDS or document["compression"] not in SUFFIXES:
        raise ValueError("its shards or its compression are invalid")
    if layout.is_single_file and "/" not in listed[0]["name"]:
        # x.tfrecord and x.tfrecord.gz have one name for their manifests.
        owner = Layout.single(layout.folder / listed[0]["name"])
        layout = owner if owner.stem == layout.stem else layout
    writes = [{"first_shard": 0, "order": document["order"]}, *document.get("appends", ())]
    bounds = list(itertools.pairwise([*(_count(w["first_shard"]) for w in writes), len(listed)]))
    if any(first >= end for first, end in bounds):
        raise ValueError("its appends are out of order")
    is_dealt = {order: dealt for dealt, order in _ORDERS.items()}
    counted = (tag for first, end in bounds for tag in counted_tags(first, end))
    uploaded = (uploaded_tag(shard.get("seek_index", shard)["name"]) for shard in listed)
    manifest = Manifest(
        layout,
        document["schema"] and _record_type(json.dumps(document["schema"])),
        tuple(map(_shard, listed)),
        tuple(own or tag for own, tag in zip(uploaded, counted, strict=True)),
        tuple((write["first_shard"], is_dealt[write["order"]]) for write in writes),
        document["compression"],
        bool(document["index"]),
        _count(document["uncompressed_bytes"]),
        json.dumps(dict(**json.loads(document.get("metadata", "{}")))),
        head[0] if head else b"",
        standing.still_staged,
    )
    # The names follow from the layout, so a manifest can never point at another file.
    for shard, name in zip(listed, manifest.shard_names, strict=True):
        if shard["name"] != name:
            raise ValueError(f"it lists {shard['name']!r} where {name!r} belongs")
    return manifest


def parse(layout: Layout, content: bytes | None) -> Manifest | None:
    """Parses a manifest that is not pending, and refuses a damaged one."""
    if content is None:
        return None
    with documents.parsed(layout.manifest_path, content) as document:
        return _from_standing(layout, pending.Standing(document, content))


def load(layout: Layout) -> Manifest | None:
    return pending.load(layout.manifest_path, functools.partial(_from_standing, layout))
