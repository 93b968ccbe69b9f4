"""One output in the making: what it replaces or adds to, and its new manifest."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tf_serialize._base.text import option
from tf_serialize._commit.transaction import Change, Transaction
from tf_serialize._find import kinds
from tf_serialize._format import manifest as manifests
from tf_serialize._format.layout import SHARD_NAME, Layout, counted_tags
from tf_serialize._format.manifest import Manifest
from tf_serialize._fs.paths import FilePath, for_each
from tf_serialize._native.writer import MAX_SHARDS
from tf_serialize._schema.joining import appended
from tf_serialize._schema.record_type import RecordType
from tf_serialize._write.options import FileOptions
from tf_serialize._write.staging import Staged, StagingArea


def _holds_records(path: FilePath) -> bool:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        return (kinds.kind_by_name(path.name) or kinds.kind_by_content(path)) == kinds.RECORDS
    return False


class Output:
    def __init__(self, transaction: Transaction, layout: Layout) -> None:
        self.layout, self.workspace = layout, transaction.claim(layout)
        self.old = manifests.parse(layout, transaction.found(layout, layout.manifest_path))
        self.base: Manifest | None = None  # What an append adds to.

    def check_may_change(self, options: FileOptions) -> None:
        layout, old = self.layout, self.old
        if old is None:
            if layout.is_single_file:
                is_taken = layout.path.exists()
            else:
                is_taken = any(map(SHARD_NAME.fullmatch, layout.folder.names()))
            if is_taken:
                raise FileExistsError(
                    f"{layout.path} exists, but has no manifest. Only files that a manifest lists "
                    "are ever overwritten, so remove it yourself or choose another path"
                )
            if not options.overwrite and self.workspace.has_orphans():
                raise FileExistsError(
                    f"{layout.path} holds shards, but no manifest; pass "
                    f"{option('overwrite', True)} to replace them"
                )
            self.check_hides_nothing()
        elif old.layout != layout:
            raise FileExistsError(
                f"{layout.manifest_path} belongs to {old.layout.path}, and {layout.path} would "
                "need that name too; choose another name or folder"
            )
        elif not (options.overwrite or options.append):
            adding = "" if layout.is_single_file else f", or {option('append', True)} to add to it"
            raise FileExistsError(
                f"{layout.path} exists; pass {option('overwrite', True)} to replace it{adding}"
            )

    def check_hides_nothing(self) -> None:
        """Refuses a folder with other record files, which a manifest would hide from readers."""
        if self.old or self.layout.is_single_file or not self.layout.folder.exists():
            return
        files = [
            self.layout.folder / name
            for name, is_folder in self.layout.folder.entries()
            if not (is_folder or name.startswith(".") or self.layout.token_in(name))
        ]
        for file, is_records in zip(files, for_each(_holds_records, files), strict=True):
            if is_records:
                raise FileExistsError(
                    f"{file} holds records, which an output in its folder would hide from every "
                    "reader. Move it, or choose another path"
                )

    def area(self) -> StagingArea:
        self.workspace.begin()
        token = self.workspace.token if self.workspace.names_shards else None
        first_shard = len(self.base.shards) if self.base else 0
        return StagingArea(self.layout, self.workspace.folder, token, first_shard)

    def joined_type(self, added: RecordType | None) -> RecordType | None:
        """Returns the output's type once records of this type are in it."""
        base, path = self.base, self.layout.path
        if base is None or not (base.num_records or base.record_type):
            return added
        if base.record_type and added:
            return appended(base.record_type, added, path.text)
        if added:
            raise ValueError(
                f"{path} has no stored schema, so nothing but ready records can be appended to it"
            )
        if base.record_type:
            raise ValueError(
                f"{path} has a schema, but nothing is known of these records; pass "
                f"{option('schema')} to say what they hold"
            )
        return None

    def with_shards(
        self,
        written: Sequence[Staged],
        record_type: RecordType | None,
        metadata: Mapping[str, Any],
        options: FileOptions,
    ) -> tuple[Manifest, Change]:
        """Returns the new manifest with the staged shards, and the change that commits it.

        `record_type` is that of the whole output, and `metadata` that of the source.
        """
        base = self.base or Manifest(
            self.layout, None, (), (), (), options.compression, bool(options.index), 0
        )
        if self.base:
            written = [staged for staged in written if staged.num_records]
        added = [shard for staged in written for shard in staged.shards]
        first, end = len(base.shards), len(base.shards) + len(added)
        if end > MAX_SHARDS:
            raise ValueError(f"the output has {end:,} shards; the limit is {MAX_SHARDS:,}")
        tags = [s.tag or tag for s, tag in zip(added, counted_tags(first, end), strict=True)]
        is_dealt = (options.num_shards or 0) > 1
        manifest = replace(
            base,
            record_type=record_type,
            metadata=json.dumps(
                {**metadata, **json.loads(base.metadata), **(options.metadata or {})}
            ),
            head=b"",
            shards=base.shards + tuple(shard.summary for shard in added),
            tags=base.tags + tuple(tags),
            writes=(*base.writes, (first, is_dealt)) if added else base.writes,
            uncompressed_bytes=base.uncompressed_bytes + sum(s.uncompressed_bytes for s in written),
        )
        files = {
            name: shard.files[kind]
            for number, shard in enumerate(added, first)
            for kind, name in manifest.files_of(number).items()
        }
        replaces = () if self.base else self.removal().replaces
        return manifest, Change(manifest.to_document(), files, replaces)

    def removal(self) -> Change:
        return Change(None, replaces=self.old.file_names if self.old else ())

    def no_change(self) -> Change:
        return Change(self.old.to_document() if self.old else None)
