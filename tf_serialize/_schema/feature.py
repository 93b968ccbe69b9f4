"""The description of one feature."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.structure import MAX_DEPTH, check_key

Shape = tuple[int | None, ...]

DENSE = "dense"
# Each row is dense, but rows differ in shape, so a batch is ragged.
VARYING = "varying"
RAGGED = "ragged"
SPARSE = "sparse"

# The ways in which an array is packed into a bytes value. cc/example/packing.h describes them.
BYTES, ZLIB, TENSOR, RECORD = "bytes", "zlib", "tensor", "record"
CODECS = (None, BYTES, ZLIB, TENSOR, RECORD)

# If float32 cannot hold a record's float64 values, they are also stored under key + this.
EXACT_SUFFIX = "/float64"
JSON_INFO = {"format": "json"}
# This keeps the manifest small. Further categories are recovered from the values.
MAX_UNORDERED_CATEGORIES = 10_000


def known_size(shape: Shape) -> int:
    """The product of the known dimensions."""
    return math.prod(size for size in shape if size is not None)


class Categories(NamedTuple):
    """The categories of a categorical column. The records hold its values, not its codes."""

    # Those that are known, in their order. The column may hold others too.
    values: tuple[str | float, ...] = ()
    ordered: bool = False

    def followed_by(self, other: Categories) -> Categories:
        values = tuple(dict.fromkeys(self.values + other.values))
        # The result is ordered only if one order contains the other.
        longer, shorter = sorted([self.values, other.values], key=len, reverse=True)
        among = set(shorter)
        if self.ordered and other.ordered and tuple(v for v in longer if v in among) == shorter:
            return Categories(longer, True)
        return Categories(values[:MAX_UNORDERED_CATEGORIES])


class Packing(NamedTuple):
    """How another tool has packed an array, called an *item*, into each bytes value.

    The feature's last dimensions are those of an item, and any before them count the items. Such
    features are only read: a write stores them in the usual way.
    """

    codec: str
    shape: Shape = ()  # Of an item.
    # The key that stores each item's shape, if the number of values does not determine it.
    shape_key: str | None = None


@dataclass(frozen=True)
class Feature:
    """What a record holds under one name. docs/records.md describes the fields.

    A *unit* is what one list of the record holds: a row, or one step of a sequence.
    """

    key: str
    dtype: DType
    shape: Shape = ()  # Of one record.
    kind: str = DENSE
    ragged_rank: int = 0  # Of a batch, if the kind is RAGGED.
    splits_dtype: DType = DType.int64
    masked: bool = False
    encoding: str | None = None
    sequence: bool = False
    # Its key in the record, where another tool gave one key to a context feature and a list.
    alias: str | None = None
    packing: Packing | None = None
    # What the source knew beyond the dtype, such as a time's unit or the names of classes.
    info: Mapping[str, Any] = field(default_factory=dict, hash=False)
    # If it is a field of dicts in lists: for each of its first dimensions, the key of that list.
    within: tuple[str, ...] = ()
    maps: tuple[str, ...] = ()  # Those of them that are maps, with the fields "key" and "value".
    # The last three fields change no record, so equality ignores them.
    text: bool = field(default=False, compare=False)  # Whether its strings were text.
    categories: Categories | None = field(default=None, compare=False)
    position: int = field(default=0, compare=False)  # Its place among the columns as written.

    def __post_init__(self) -> None:
        problem = None
        if self.kind not in (DENSE, VARYING, RAGGED, SPARSE):
            problem = f"has the unknown kind {self.kind!r}"
        elif self.encoding not in (None, "raw", "list"):
            problem = f"has the unknown encoding {self.encoding!r}"
        elif any(size is not None and (type(size) is not int or size < 0) for size in self.shape):
            problem = f"has the invalid shape {self.shape}"
        elif self.packing and (self.packing.codec not in CODECS[1:] or self.kind == SPARSE):
            problem = f"cannot be packed as {self.packing.codec!r}"
        elif self.ragged_rank > MAX_DEPTH:
            problem = f"is nested more than {MAX_DEPTH} deep"
        elif (self.kind == RAGGED) != (0 < self.ragged_rank <= len(self.shape)):
            problem = f"cannot have the ragged rank {self.ragged_rank}"
        elif self.sequence and not self.shape:
            problem = "is named as a sequence, but has no dimension for its steps"
        elif self.is_sparse_list and len(self.unit_shape) != 1:
            problem = "is sparse with the encoding 'list', which can restore only one dimension"
        if problem:
            raise ValueError(f"feature {self.key!r} {problem}")

    @property
    def is_json(self) -> bool:
        return self.info == JSON_INFO

    @property
    def unit_shape(self) -> Shape:
        return self.shape[1:] if self.sequence else self.shape

    @property
    def unit_ragged_rank(self) -> int:
        return max(self.ragged_rank - self.sequence, 0)

    @property
    def block_shape(self) -> Shape:
        """The shape of a unit's flat values."""
        if self.unit_ragged_rank:
            return (None, *self.unit_shape[self.unit_ragged_rank :])
        return self.unit_shape

    @property
    def item_depth(self) -> int:
        """How many of a packed unit's dimensions count its items."""
        return len(self.unit_shape) - len(self.packing.shape) if self.packing else 0

    @property
    def items_vary(self) -> bool:
        """Whether a row has several items that may differ in size. Each then has its offset."""
        return self.packing is not None and self.item_depth > 0 and None in self.packing.shape

    @property
    def item(self) -> Feature:
        """Describes the items of a packed feature as if each were a row."""
        assert self.packing
        shape, packing = self.packing.shape, self.packing
        return Feature(
            self.key, self.dtype, shape, VARYING, packing=packing, splits_dtype=self.splits_dtype
        )

    def unpacked(self) -> Feature:
        """Returns the feature that stores the same values in the usual way."""
        if not self.packing:
            return self
        encoding = None if self.dtype is DType.string else "raw"
        return replace(self, packing=None, alias=None, encoding=encoding)

    @property
    def is_sparse_list(self) -> bool:
        return self.kind == SPARSE and self.encoding == "list"

    @property
    def is_fixed(self) -> bool:
        """Whether every unit has the same number of values."""
        return self.kind != SPARSE and None not in self.block_shape

    @cached_property
    def is_flat(self) -> bool:
        """Whether every row is one list of a known length."""
        return self.is_fixed and not self.sequence

    @property
    def stores_shape(self) -> bool:
        """Whether a record stores the shape, since the number of values does not determine it."""
        if self.packing and self.packing.shape_key:
            return True
        if self.items_vary:
            return False
        unknown = self.block_shape.count(None)
        if self.kind == SPARSE:
            return unknown > 0 and not self.is_sparse_list
        return unknown > 1 or (unknown == 1 and known_size(self.block_shape) == 0)

    @property
    def survives_unbatch(self) -> bool:
        """Whether a row of a parsed batch is the same as that record parsed alone."""
        return self.items_vary or (self.kind in (DENSE, RAGGED) and not self.stores_shape)

    @property
    def values_key(self) -> str:
        if self.kind == SPARSE and not self.is_sparse_list:
            return f"{self.key}/sparse_values"
        if self.lengths_keys:
            return f"{self._stem}/ragged_flat_values"
        return self.alias or self.key

    @property
    def _stem(self) -> str:
        return self.alias if self.alias and self.packing else self.key

    @property
    def lengths_keys(self) -> list[str]:
        levels = self.item_depth if self.items_vary else self.unit_ragged_rank
        return [f"{self._stem}/ragged_row_lengths_{n}" for n in range(levels - 1)]

    @property
    def indices_keys(self) -> list[str]:
        rank = len(self.unit_shape) if self.kind == SPARSE and not self.is_sparse_list else 0
        return [f"{self.key}/sparse_indices_{axis}" for axis in range(rank)]

    @property
    def shape_key(self) -> str:
        return (self.packing and self.packing.shape_key) or f"{self.key}/shape"

    @property
    def is_exact_float64(self) -> bool:
        """Whether a record holds `exact_key` if rounding to float32 changes any of its values."""
        return self.dtype is DType.float64 and self.encoding is None and not self.packing

    @property
    def exact_key(self) -> str:
        return self.values_key + EXACT_SUFFIX

    @property
    def stored_dtype(self) -> DType:
        if self.encoding == "raw" or self.dtype is DType.string or self.packing:
            return DType.string
        return DType.float32 if "float" in self.dtype.name else DType.int64

    @cached_property
    def parts(self) -> list[Feature]:
        """The flat features that a record stores for this one, each under a key of its own."""

        def part(key: str, dtype: DType = DType.int64, encoding: str | None = None) -> Feature:
            shape = (None, None) if self.sequence else (None,)
            return Feature(key, dtype, shape, encoding=encoding, sequence=self.sequence)

        values = replace(
            part(self.values_key, self.dtype, self.unpacked().encoding), text=self.text
        )
        shape = [part(self.shape_key)] if self.stores_shape else []
        return [*map(part, self.lengths_keys + self.indices_keys), values, *shape]

    @property
    def values_part(self) -> int:
        """Which of the parts holds the values, and tells whether the row is present."""
        return len(self.parts) - (2 if self.stores_shape else 1)

    @classmethod
    def of_numpy(cls, key: str, dtype: np.dtype) -> Feature:
        if dtype.kind in "mM":
            unit, count = np.datetime_data(dtype)
            counted_unit = f"{count}{unit}" if count > 1 else unit
            kind = (
                "duration" if dtype.kind == "m" else "date" if counted_unit == "D" else "timestamp"
            )
            return cls(key, DType.int64, info={"type": kind, "unit": counted_unit})
        if dtype.kind in "SUTO" or dtype.type is np.void:
            return cls(key, DType.string, text=dtype.kind in "UT")
        if dtype.name not in DType.__members__:
            raise TypeError(
                f"feature {key!r} has the unsupported dtype {dtype}; cast it with astype"
            )
        return cls(key, DType[dtype.name])

    @classmethod
    def of_json(cls, key: str) -> Feature:
        return cls(key, DType.string, info=JSON_INFO, text=True)

    def with_shape(self, shape: Shape) -> Feature:
        """Returns a feature that is ragged up to its last unknown dimension, or else dense."""
        rank = max((axis + 1 for axis, size in enumerate(shape) if size is None), default=0)
        return replace(self, shape=shape, kind=RAGGED if rank else DENSE, ragged_rank=rank)

    def with_ragged_batches(self) -> Feature:
        """Returns the same stored form, for batches whose rows may differ in shape."""
        if self.kind != DENSE or None not in self.shape:
            return self
        if None in self.shape[1:]:
            return replace(self, kind=VARYING)
        return replace(self, kind=RAGGED, ragged_rank=1)

    def to_json(self) -> dict[str, Any]:
        optional = {
            "ragged_rank": self.ragged_rank,
            "splits_dtype": self.splits_dtype is DType.int32 and "int32",
            "masked": self.masked,
            "encoding": self.encoding,
            "sequence": self.sequence,
            "alias": self.alias,
            "packing": self.packing and self.packing._asdict(),
            "within": list(self.within),
            "maps": list(self.maps),
            "text": self.text,
            "info": dict(self.info),
            "categories": self.categories and self.categories._asdict(),
        }
        required = {"dtype": self.dtype.name, "shape": list(self.shape), "kind": self.kind}
        return required | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_json(cls, key: str, fields: Mapping[str, Any]) -> Feature:
        splits_dtype = {"int32": DType.int32, "int64": DType.int64}[
            fields.get("splits_dtype", "int64")
        ]
        typed = {"dtype": DType[fields["dtype"]], "shape": tuple(fields["shape"])}
        for name in ("within", "maps"):
            typed[name] = tuple(map(check_key, fields.get(name, ())))
        if listed := fields.get("categories"):
            typed["categories"] = Categories(tuple(listed["values"]), bool(listed["ordered"]))
        if packed := fields.get("packing"):
            typed["packing"] = Packing(packed["codec"], tuple(packed["shape"]), packed["shape_key"])
        return cls(key, **{**fields, **typed, "splits_dtype": splits_dtype})
