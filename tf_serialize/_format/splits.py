"""The list of a folder's splits. Replacing it is what commits them all at once."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from tf_serialize._base.text import option
from tf_serialize._format import documents
from tf_serialize._format.find import is_note, list_folder
from tf_serialize._format.layout import Layout
from tf_serialize._fs.paths import FilePath, LocalPath
from tf_serialize._schema.feature import SPARSE
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import unknown_key

LIST_NAME = "manifest.splits.json"
MAX_SPLITS = 256


class HasSplitsError(FileNotFoundError, ValueError):
    """A folder of splits was named where one output is needed."""


def checked_fractions(splits: object) -> dict[str, float]:
    if not isinstance(splits, Mapping):
        raise TypeError(f"{option('splits')} is a dict from name to fraction, not {splits!r}")
    if not 0 < len(splits) <= MAX_SPLITS:
        raise ValueError(f"{option('splits')} has {len(splits)} splits, not 1 to {MAX_SPLITS}")
    for name, fraction in splits.items():
        is_plain = isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) < 256
        is_plain = is_plain and name == name.strip() and not {"/", "\\"} & set(name)
        if not is_plain or is_note(name) or Layout.of(LocalPath(name)).is_single_file:
            raise ValueError(f"the split {name!r} needs a plain folder name, such as 'train'")
        is_number = isinstance(fraction, numbers.Real) and not isinstance(fraction, bool)
        if not is_number or not fraction > 0:
            raise ValueError(f"the split {name!r} needs a fraction above 0, not {fraction!r}")
    if abs((total := math.fsum(splits.values())) - 1) > 1e-6:
        raise ValueError(f"the fractions of {option('splits')} must sum to 1, not {total:g}")
    return {name: float(fraction) for name, fraction in splits.items()}


@dataclass(frozen=True)
class SplitRule:
    """How a write divides its rows."""

    fractions: dict[str, float]
    seed: int
    split_by: str | None

    def check(self, record_type: RecordType | None) -> None:
        if self.split_by is None or record_type is None:
            return
        feature = record_type.features.get(self.split_by)
        if feature is None:
            raise unknown_key("split_by", self.split_by, record_type.features)
        if feature.shape or feature.kind == SPARSE:
            raise ValueError(
                f"{option('split_by')} needs a scalar, but {feature.key!r} is {describe(feature)}"
            )


@dataclass(frozen=True)
class SplitList:
    names: list[str] = field(default_factory=list)
    rule: SplitRule | None = None  # None if the source had the splits already.
    # For each folder that a commit has involved, the last such commit. "" is the list's own.
    commits: dict[str, str] = field(default_factory=dict)

    def to_json(self, fence: str = "") -> str:
        """A `fence` changes the text alone, which fails a commit that has read the earlier one."""
        rule = self.rule and asdict(self.rule)
        fields = {"splits": self.names, "rule": rule, "commits": self.commits}
        return documents.to_text(fields | ({"fence": fence} if fence else {}))

    @classmethod
    def parse(cls, path: FilePath, content: bytes | None) -> SplitList:
        if content is None:
            return cls()
        with documents.parsed(path, content) as document:
            for name in document["splits"]:
                if "/" in name or name in ("", ".", ".."):
                    raise ValueError(f"it lists {name!r}, which is not a folder beside it")
            rule = document["rule"] and SplitRule(**document["rule"])
            return cls(document["splits"], rule, dict(document["commits"]))

    @classmethod
    def load(cls, folder: FilePath) -> SplitList:
        return cls.parse(folder / LIST_NAME, documents.read(folder / LIST_NAME))


class Pending(NamedTuple):
    """A change to one output that counts only once a list of splits names its commit."""

    way: str  # From the output's folder to that of the list. A split's folder may be a link.
    name: str
    commit: str

    @classmethod
    def of(cls, output: Layout, root: Layout, name: str, commit: str) -> Pending:
        return cls(os.path.relpath(root.folder.text, output.folder.text), name, commit)

    def folder_of_list(self, output: Layout) -> FilePath:
        folder = output.resolved().folder
        for step in self.way.split("/"):
            folder = folder.parent if step == ".." else folder if step == "." else folder / step
        return folder

    def is_committed(self, output: Layout) -> bool:
        return SplitList.load(self.folder_of_list(output)).commits.get(self.name) == self.commit


def splits_of(folder: FilePath) -> list[str]:
    """Returns the splits of a folder that is not an output itself, if it has any."""
    if not folder.is_folder() or Layout(folder).manifest_path.exists():
        return []
    if names := SplitList.load(folder).names:
        return names
    # Format version 1 had no list, and neither have splits that were written one by one.
    listing = list_folder(folder)
    are_outputs = (Layout(folder / name).manifest_path.exists() for name in listing.folders)
    return listing.folders if not listing.files and all(are_outputs) else []


def refuse_splits(folder: FilePath) -> None:
    if names := SplitList.load(folder).names:
        raise HasSplitsError(
            f"{folder} holds the splits {', '.join(names)}, which are never mixed; name one, such "
            f"as {folder / names[0]}"
        )
