"""The list of a folder's splits, and the rule that made them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from tf_serialize._base.text import option
from tf_serialize._format import documents
from tf_serialize._format.kinds import is_note, is_private, may_be_note
from tf_serialize._format.layout import Layout
from tf_serialize._format.pending import check_name
from tf_serialize._fs.paths import FilePath, LocalPath
from tf_serialize._schema.feature import SPARSE
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import unknown_key

MAX_SPLITS = 256


def checked_fractions(splits: object) -> dict[str, float]:
    if not isinstance(splits, Mapping):
        raise TypeError(f"{option('splits')} is a dict from name to fraction, not {splits!r}")
    if not 0 < len(splits) <= MAX_SPLITS:
        raise ValueError(f"{option('splits')} has {len(splits)} splits, not 1 to {MAX_SPLITS}")
    for name, fraction in splits.items():
        is_plain = isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) < 256
        is_plain = is_plain and name == name.strip() and not {"/", "\\"} & set(name)
        is_plain = is_plain and not (is_note(name) or is_private(name) or may_be_note(name))
        if not is_plain or Layout.of(LocalPath(name)).is_single_file:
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

    def to_document(self) -> documents.Document | None:
        return (
            {"splits": self.names, "rule": self.rule and asdict(self.rule)} if self.names else None
        )

    @classmethod
    def from_document(cls, document: documents.Document) -> SplitList:
        rule = document["rule"] and SplitRule(**document["rule"])
        return cls(list(map(check_name, document["splits"])), rule)

    @classmethod
    def parse(cls, path: FilePath, content: bytes | None) -> SplitList:
        if content is None:
            return cls()
        with documents.parsed(path, content) as document:
            return cls.from_document(document)
