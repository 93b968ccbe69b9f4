"""An output in the making: from the claim on its path to its manifest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import tensorflow as tf

from tf_serialize._files import filesystem as fs
from tf_serialize._files import manifest as manifests
from tf_serialize._files.commit import Transaction
from tf_serialize._files.layout import SHARD_NAME, resolve
from tf_serialize._files.manifest import Manifest
from tf_serialize._files.options import FileOptions
from tf_serialize._native.writer import MAX_SHARDS, NativeWriter, ShardSummary
from tf_serialize._schema.schema import Schema


class Part(NamedTuple):
    """What one writer has left in the hidden folder."""

    prefix: str
    shards: list[ShardSummary]
    uncompressed_bytes: int

    @classmethod
    def close(cls, writer: NativeWriter, prefix: str = "") -> Part:
        return cls(prefix, writer.close(), writer.progress()[1])

    def staged_names(self, suffix: str) -> list[str]:
        return [f"{self.prefix}{number}.{suffix}" for number in range(len(self.shards))]


@contextmanager
def releasing(writer: NativeWriter) -> Iterator[NativeWriter]:
    """Where the writer itself has failed, raises its own error in place of a graph's long one."""
    try:
        yield writer
    except tf.errors.OpError as error:
        raise writer.release() or error from None
    finally:
        writer.release()


class Output:
    """Claims a path. `transaction.end()` must follow, whether or not `commit` does."""

    def __init__(self, path: fs.AnyPath, options: FileOptions) -> None:
        self.layout = resolve(path)
        self.options = options.checked(self.layout)
        if fs.exists(self.layout.folder) and not fs.is_folder(self.layout.folder):
            raise NotADirectoryError(
                f"{self.layout.folder} is a file, but the output needs a folder there. Only a "
                "path that ends in .tfrecord or .tfrecords, with or without .gz, is one file"
            )
        self.transaction = Transaction(self.layout, self.options.sync)
        try:
            self._files_to_replace()
        except BaseException:
            self.transaction.end()
            raise

    def _files_to_replace(self) -> list[str]:
        layout = self.layout
        old = manifests.load(layout)
        if old is None:
            names = [] if layout.is_single_file else fs.names_in(layout.folder)
            if any(map(SHARD_NAME.fullmatch, names)) or (
                layout.is_single_file and fs.exists(layout.path)
            ):
                raise FileExistsError(
                    f"{layout.path} exists, but has no manifest. Only files that a manifest lists "
                    "are ever overwritten, so remove it yourself or choose another path"
                )
            return []
        if old._layout != layout:
            raise FileExistsError(
                f"{layout.manifest_path} belongs to {old._layout.path}, and {layout.path} would "
                "need that name too; choose another name or folder"
            )
        if not self.options.overwrite:
            raise FileExistsError(f"{layout.path} exists; pass overwrite=True to replace it")
        return [*old._shard_names, *old._index_names, layout.manifest_name]

    def open_writer(self) -> NativeWriter:
        return self.options.open_writer(self.transaction.folder + "/")

    def commit(self, parts: Sequence[Part], schema: Schema | None) -> Manifest:
        shards = tuple(shard for part in parts for shard in part.shards)
        if len(shards) > MAX_SHARDS:
            raise ValueError(f"the output has {len(shards):,} shards; the limit is {MAX_SHARDS:,}")
        manifest = Manifest(
            schema,
            self.layout,
            shards,
            self.options.compression,
            _dealt=(self.options.num_shards or 0) > 1,
            _indexed=bool(self.options.index),
            _uncompressed_bytes=sum(part.uncompressed_bytes for part in parts),
        )
        staged = [
            name
            for suffix in (["shard", "index"] if self.options.index else ["shard"])
            for part in parts
            for name in part.staged_names(suffix)
        ]
        files = dict(zip(manifest._shard_names + manifest._index_names, staged, strict=True))
        text = manifests.to_json(manifest)
        fs.write_text(fs.join(self.transaction.folder, "manifest"), text, self.options.sync)
        files[self.layout.manifest_name] = "manifest"
        self.transaction.commit(files, self._files_to_replace())
        return manifest
