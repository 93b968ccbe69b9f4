"""One output in the making: what it replaces or adds to, and its new manifest."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tf_serialize._base.text import option
from tf_serialize._format import manifest as manifests
from tf_serialize._format.bucket_commit import BucketTransaction
from tf_serialize._format.commit import Transaction
from tf_serialize._format.layout import SHARD_NAME, Layout, counted_tags
from tf_serialize._format.manifest import Manifest
from tf_serialize._format.splits import Pending
from tf_serialize._fs.upload import Upload
from tf_serialize._fs.url_path import UrlPath
from tf_serialize._native.writer import MAX_SHARDS
from tf_serialize._schema.joining import appended
from tf_serialize._schema.record_type import RecordType
from tf_serialize._write.options import FileOptions
from tf_serialize._write.staging import Staged


class Output:
    def __init__(self, layout: Layout, sync: bool, stack: contextlib.ExitStack) -> None:
        """Claims the output, until the stack is closed."""
        self.layout, folder = layout, layout.folder
        self.transaction: Transaction | BucketTransaction
        if isinstance(folder, UrlPath):
            self.transaction = stack.enter_context(BucketTransaction(layout, folder))
        else:
            self.transaction = stack.enter_context(Transaction(layout, sync))
        self.base: Manifest | None = None  # What an append adds to.
        self._files: dict[str, str] = {}
        self._uploads: list[Mapping[str, Upload]] = []

    def earlier(self, options: FileOptions) -> Manifest | None:
        """Returns the output that is there, unless the options forbid touching it."""
        layout, transaction = self.layout, self.transaction
        if isinstance(transaction, BucketTransaction):
            old = transaction.found
        else:
            old = manifests.load(layout)
        if old is None:
            names = [] if layout.is_single_file else layout.folder.names()
            if any(map(SHARD_NAME.fullmatch, names)) or (
                layout.is_single_file and layout.path.exists()
            ):
                raise FileExistsError(
                    f"{layout.path} exists, but has no manifest. Only files that a manifest lists "
                    "are ever overwritten, so remove it yourself or choose another path"
                )
            has_orphans = isinstance(transaction, BucketTransaction) and transaction.has_orphans(
                names
            )
            if has_orphans and not options.overwrite:
                raise FileExistsError(
                    f"{layout.path} holds shards, but no manifest; pass "
                    f"{option('overwrite', True)} to replace them"
                )
        elif old.layout != layout:
            raise FileExistsError(
                f"{layout.manifest_path} belongs to {old.layout.path}, and {layout.path} would "
                "need that name too; choose another name or folder"
            )
        elif not (options.overwrite or options.append):
            adding = f", or {option('append', True)} to add to it" * (not layout.is_single_file)
            raise FileExistsError(
                f"{layout.path} exists; pass {option('overwrite', True)} to replace it{adding}"
            )
        return old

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

    def prepare(
        self, written: Sequence[Staged], record_type: RecordType | None, options: FileOptions
    ) -> Manifest:
        """Returns the manifest that `publish` needs. `record_type` is that of the whole output."""
        base = self.base or Manifest(
            self.layout, None, (), (), (), options.compression, bool(options.index), 0
        )
        written = [staged for staged in written if staged.num_records or not self.base]
        shards = base.shards + tuple(shard for staged in written for shard in staged.shards)
        if len(shards) > MAX_SHARDS:
            raise ValueError(f"the output has {len(shards):,} shards; the limit is {MAX_SHARDS:,}")
        first, dealt = len(base.shards), (options.num_shards or 0) > 1
        tags = [tag for staged in written for tag in staged.tags]
        self._uploads = [own for staged in written for own in staged.uploads]
        manifest = replace(
            base,
            record_type=record_type,
            head=b"",
            shards=shards,
            tags=base.tags + tuple(tags or counted_tags(first, len(shards))),
            writes=base.writes + ((first, dealt),) * bool(written),
            uncompressed_bytes=base.uncompressed_bytes + sum(s.uncompressed_bytes for s in written),
        )
        sources = [(staged, n) for staged in written for n in range(len(staged.shards))]
        self._files = {
            name: staged.name(n, kind)
            for number, (staged, n) in enumerate(sources, first)
            for kind, name in manifest.files_of(number).items()
        }
        return manifest

    def publish(
        self, manifest: Manifest | None, options: FileOptions, pending: Pending | None = None
    ) -> None:
        """Without a manifest, the output is removed. That needs a `pending` commit."""
        if isinstance(self.transaction, BucketTransaction):
            self.transaction.publish(manifest, self._uploads, pending)
            return
        old, name = self.earlier(options), self.layout.manifest_path.name
        if options.append and old != self.base:
            raise BlockingIOError(f"another writer has changed {self.layout.path}")
        replaces = [*(old.file_names if old and not options.append else ()), name]
        final = self.transaction.stage("manifest", manifest.to_json()) if manifest else None
        if pending:
            text = manifests.pending_json(self.base, manifest, pending)
            files = self._files | {name: self.transaction.stage("pending", text)}
            self.transaction.commit(files, replaces, (pending, final))
        else:
            assert final
            self.transaction.commit(self._files | {name: final}, replaces)
