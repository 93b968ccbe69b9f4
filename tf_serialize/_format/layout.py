"""What the files of an output are called."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
from dataclasses import dataclass

from tf_serialize._fs.paths import FilePath

SUFFIXES = {None: "", "GZIP": ".gz", "ZLIB": ".zlib"}
LIST_NAME = "manifest.splits.json"
SHARD_NAME = re.compile(r"part-\d{5}-of-\d{5}\.tfrecord(\.gz|\.zlib)?")
_SINGLE_FILE = re.compile(r"(.*)\.(tfrecords?|tfrec|record)(\.gz)?", re.DOTALL)

# On an object store, a tag ends in a token for the write, and six digits for the attempt.
_UPLOADED = re.compile(
    r".*?[-.](\d{5}(?:-\d{5,}-\d{5})?-([0-9a-f]{14})[0-9a-f]{6})"
    r"\.(?:tfrecord(?:\.gz|\.zlib)?|seek|idx)",
    re.DOTALL,
)


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def hidden_name(owner: str) -> str:
    # It is a digest, which a pattern such as *.tfrecord* cannot match.
    return f".tfs-{digest(owner)}"


def uploaded_tag(name: str) -> str | None:
    match = _UPLOADED.fullmatch(name)
    return match[1] if match and "/" not in name else None


def counted_tags(first: int, end: int) -> list[str]:
    """Returns the tags of shards `first` to `end`. An append continues the earlier numbers."""
    return [f"{number:05}-of-{end:05}" for number in range(first, end)]


@dataclass(frozen=True)
class Layout:
    """A folder of shards, or one file whose manifest lies beside it."""

    path: FilePath
    stem: str | None = None  # The one file's name, less its suffixes. None for a folder.

    @classmethod
    def of(cls, path: FilePath) -> Layout:
        single = _SINGLE_FILE.fullmatch(path.name)
        return cls(path, single[1] if single else None)

    @classmethod
    def single(cls, path: FilePath) -> Layout:
        """Returns the layout of a single file, whatever its name."""
        stem = cls.of(path).stem
        return cls(
            path, os.path.splitext(path.name.removesuffix(".gz"))[0] if stem is None else stem
        )

    @property
    def is_single_file(self) -> bool:
        return self.stem is not None

    @property
    def folder(self) -> FilePath:
        return self.path.parent if self.is_single_file else self.path

    @property
    def manifest_path(self) -> FilePath:
        prefix = f"{self.stem}." if self.is_single_file else ""
        return self.folder / f"{prefix}manifest.json"

    @property
    def hidden_beside(self) -> FilePath:
        """The folder beside the output, in which its writers have their work folders."""
        return self.path.parent / hidden_name(
            self.manifest_path.name if self.is_single_file else self.path.name
        )

    @property
    def hidden_inside(self) -> FilePath:
        """The folder for work folders inside the output, for when none can be made beside it."""
        return self.hidden_beside if self.is_single_file else self.path / hidden_name("")

    def split(self, name: str) -> Layout:
        return Layout(self.folder / name).resolved()

    def file_name(self, tag: str, kind: str, compression: str | None) -> str:
        """Names a "shard", its "seek" index, or its "index" for DALI."""
        if self.is_single_file and kind == "shard":
            return self.path.name
        if self.is_single_file:
            # On an object store, format version 2 put the tag into the names of the indexes.
            own = "" if "-of-" in tag else f".{tag}"
            return f"{self.stem}{own}.{'idx' if kind == 'index' else kind}"
        if kind == "seek":
            # It must not match the patterns by which users find shards, such as part-* and *-of-*.
            return f"shard-{tag.partition('-of-')[0]}.seek"
        return f"part-{tag}." + ("idx" if kind == "index" else f"tfrecord{SUFFIXES[compression]}")

    def token(self, random: str) -> str:
        """Returns a write's token: `random` and a hash of it with this output's location.

        So files that were copied here from another output are never taken for leftovers.
        """
        return random + digest(random + self.manifest_path.text.partition("://")[2])[:6]

    def token_in(self, name: str) -> str | None:
        """Returns the token of the write, if the file was uploaded for this output."""
        match = _UPLOADED.fullmatch(name)
        if not match or match[2] != self.token(match[2][:8]):
            return None
        kinds = itertools.product(("shard", "seek", "index"), SUFFIXES)
        return match[2] if any(name == self.file_name(match[1], *k) for k in kinds) else None

    def resolved(self) -> Layout:
        """Follows links, so that two names for one folder give the same layout."""
        folder = self.folder.real()
        return Layout(folder / self.path.name if self.is_single_file else folder, self.stem)
