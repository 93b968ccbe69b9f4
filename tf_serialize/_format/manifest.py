"""The manifest: what an output consists of. docs/files.md describes the format."""

from __future__ import annotations

import functools
import itertools
import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tf_serialize._format import documents
from tf_serialize._format.documents import Document
from tf_serialize._format.layout import SUFFIXES, Layout, counted_tags, uploaded_tag
from tf_serialize._format.splits import Pending
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.writer import MAX_SHARDS, ShardSummary
from tf_serialize._schema.record_type import RecordType

_ORDERS = {False: "sequential", True: "round_robin"}


@dataclass(frozen=True)
class Manifest:
    layout: Layout
    record_type: RecordType | None  # None if it was written from records of unknown origin.
    shards: tuple[ShardSummary, ...]
    tags: tuple[str, ...]  # What tells each shard's names from the others'.
    # For the first write and each append: its first shard, and whether it dealt records in turn.
    writes: tuple[tuple[int, bool], ...]
    compression: str | None
    indexed: bool
    uncompressed_bytes: int
    # How the file began from which it was loaded, up to its checksum.
    head: bytes = field(default=b"", compare=False)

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
        kinds = [
            "shard",
            *["seek"] * bool(self.shards[number].seek_size),
            *["index"] * self.indexed,
        ]
        return {k: self.layout.file_name(self.tags[number], k, self.compression) for k in kinds}

    @property
    def file_names(self) -> list[str]:
        return [name for n in range(len(self.shards)) for name in self.files_of(n).values()]

    @functools.cached_property
    def paths(self) -> list[FilePath]:
        folder = self.layout.folder
        return [folder / name for name in self.shard_names]

    def to_document(self) -> Document:
        shards = []
        for number, shard in enumerate(self.shards):
            names = self.files_of(number)
            listed = _file(names["shard"], shard.size, shard.crc32c) | {"records": shard.records}
            if "seek" in names:
                listed["seek_index"] = _file(names["seek"], shard.seek_size, shard.seek_crc32c)
            shards.append(listed)
        appends = [{"first_shard": n, "order": _ORDERS[dealt]} for n, dealt in self.writes[1:]]
        return {
            "num_records": self.num_records,
            "uncompressed_bytes": self.uncompressed_bytes,
            "compression": self.compression,
            "order": _ORDERS[self.writes[0][1]],
            "index": self.indexed,
            "shards": shards,
            "schema": self.record_type and self.record_type.to_document(),
        } | ({"appends": appends} if appends else {})

    def to_json(self) -> str:
        return documents.to_text(self.to_document())


class Replacing(NamedTuple):
    """A change to a single file on an object store, which counts once that object is replaced."""

    version: str

    def is_committed(self, output: Layout) -> bool:
        return output.path.version() != self.version


def pending_json(
    before: Manifest | None, after: Manifest | None, awaited: Pending | Replacing
) -> str:
    """Returns a manifest that stands for `before` until what it awaits is committed."""
    versions = {"before": before and before.to_document(), "after": after and after.to_document()}
    name = "pending" if isinstance(awaited, Pending) else "replacing"
    return documents.to_text(versions | {name: awaited._asdict()})


def _awaited(document: Document) -> Pending | Replacing | None:
    if "replacing" in document:
        return Replacing(**document["replacing"])
    return Pending(**document["pending"]) if "pending" in document else None


def awaited_by(layout: Layout, content: bytes | None) -> Pending | Replacing | None:
    if content is None:
        return None
    with documents.parsed(layout.manifest_path, content) as document:
        return _awaited(document)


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


def _from_document(layout: Layout, document: Document, head: bytes) -> Manifest:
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
        head,
    )
    # The names follow from the layout, so a manifest can never point at another file.
    for shard, name in zip(listed, manifest.shard_names, strict=True):
        if shard["name"] != name:
            raise ValueError(f"it lists {shard['name']!r} where {name!r} belongs")
    return manifest


def parse(layout: Layout, content: bytes | None) -> Manifest | None:
    """Returns None if there is no manifest, and refuses a damaged one."""
    if content is None:
        return None
    with documents.parsed(layout.manifest_path, content) as document:
        if awaited := _awaited(document):
            document = document["after" if awaited.is_committed(layout) else "before"]
        head = re.match(rb'.*?"checksum": "\w+"', content, re.DOTALL)
        return _from_document(layout, document, head[0] if head else b"") if document else None


def load(layout: Layout) -> Manifest | None:
    return parse(layout, documents.read(layout.manifest_path))


def may_be_ours(layout: Layout) -> bool:
    """It may also be missing, as it is while a commit is unfinished."""
    path = layout.manifest_path
    return not path.exists() or path.read_bytes(15) == b'{\n  "checksum":'
