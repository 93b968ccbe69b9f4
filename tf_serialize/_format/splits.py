"""The list of a folder's splits, and the rule that made them."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from tf_serialize._base.text import option
from tf_serialize._format import documents
from tf_serialize._format.pending import check_name
from tf_serialize._fs.paths import FilePath
from tf_serialize._schema.feature import SPARSE
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import unknown_key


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
