"""What the uploads of one write are called."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field, replace

from tf_serialize._format.layout import Layout, digest
from tf_serialize._fs.upload import Upload
from tf_serialize._fs.url_path import UrlPath


@dataclass(frozen=True)
class Target:
    """Every name but that of a single file has a token, so no upload can replace an object."""

    layout: Layout
    folder: UrlPath
    token: str
    # The version of the single file that is replaced.
    replaces: str = ""
    first_shard: int = 0
    partition: int | None = None
    # A single file then goes up under a hidden name, since an unfinished upload cannot be read.
    may_be_read_back: bool = False
    started: list[Upload] = field(default_factory=list)

    @classmethod
    def of(cls, layout: Layout, folder: UrlPath, replaces: str) -> Target:
        return cls(layout, folder, layout.token(secrets.token_hex(4)), replaces)

    def for_partition(self, number: int) -> Target:
        return replace(self, partition=number, started=[])

    def tag(self, attempt: str, shard: int) -> str:
        """The names of an output's shards sort in their order."""
        place = f"{self.first_shard + shard:05}"
        if self.partition is not None:
            place = f"{self.first_shard:05}-{self.partition:05}-{shard:05}"
        return f"{place}-{self.token}{digest(attempt)[:6]}"

    def start(self, tag: str, kind: str, compression: str | None) -> Upload:
        name = self.layout.file_name(tag, kind, compression)
        is_the_file = kind == "shard" and self.layout.is_single_file
        upload = (self.folder / name).new_upload(self.replaces if is_the_file else None)
        if is_the_file and (self.may_be_read_back or not upload.is_hidden):
            upload = (self.folder / self.layout.hidden_name(tag)).new_upload()
        self.started.append(upload)
        return upload
