"""The public descriptions of records and of outputs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tf_serialize._base.optional import is_instance, no_autograph
from tf_serialize._base.text import counted
from tf_serialize._format import manifest as stored
from tf_serialize._schema.declared import Declared, from_dict, from_specs
from tf_serialize._schema.encodings import Encodings
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.stock_specs import stock_specs
from tf_serialize._schema.structure import Value

if TYPE_CHECKING:
    from tf_serialize._tf.graph import Tensor


class Schema:
    """What one record holds: the structure, and each feature's dtype, shape and encoding.

    Make one with `from_spec` or `from_json`. `serialize` and `parse` are inverses.

    >>> batch = {"image": tf.zeros([4, 8, 8], tf.uint8)}
    >>> schema = Schema.from_spec(tf.data.Dataset.from_tensors(batch).element_spec)
    >>> schema.parse(schema.serialize(batch))["image"].shape
    TensorShape([4, 8, 8])
    """

    def __init__(self, _record_type: RecordType) -> None:
        if not isinstance(_record_type, RecordType):
            raise TypeError("make a Schema with Schema.from_spec or Schema.from_json")
        self._record_type = _record_type

    @classmethod
    def from_spec(
        cls,
        spec: Value,
        batched: bool = True,
        encodings: Encodings = None,
        sequences: Iterable[str] = (),
    ) -> Schema:
        """Describes the elements of a Dataset.

        Args:
          spec: a `Dataset.element_spec`.
          batched: whether the first dimension of each feature is the batch.
          encodings: as for `serialize_example`.
          sequences: the keys to store as feature lists. With any, records are SequenceExamples.
        """
        from tf_serialize._tf.specs import record_type_of

        return cls(record_type_of(spec, bool(batched)).with_options(encodings, sequences))

    @property
    def class_names(self) -> dict[str, list[str]]:
        """For each feature that holds classes, their names in the order of their numbers."""
        features = self._record_type.features
        return {key: list(f.info["names"]) for key, f in features.items() if "names" in f.info}

    @no_autograph
    def serialize(self, batch: Value, *more: Value) -> Tensor:
        """Serializes a batch, or one record; the ranks tell which. Refuses what does not fit."""
        from tf_serialize._tf.serialize import serialize_as

        if packed := [f.key for f in self._record_type.features.values() if f.packing]:
            raise ValueError(
                f"feature {packed[0]!r} is packed as another tool does it, which can only be read. "
                "Use tfs.serialize_example or tfs.write"
            )
        return serialize_as(self._record_type, batch, *more)

    @no_autograph
    def parse(self, records: Value) -> Value:
        """Parses a vector of records into a batch, or a scalar into one row, with stock ops."""
        from tf_serialize._tf.parse import parse_features

        return self._record_type.tree.pack(parse_features(self._record_type, records))

    def feature_spec(self) -> Value:
        """Returns the features for `tf.io.parse_example`, by flat key and in the stored dtypes.

        For SequenceExamples, returns the pair that `tf.io.parse_sequence_example` takes.
        """
        from tf_serialize._tf.specs import make

        context, lists = map(make, stock_specs(self._record_type))
        return (context, lists) if lists else context

    def to_json(self) -> str:
        return json.dumps(self._record_type.to_document(), indent=2, sort_keys=True)

    @classmethod
    def from_json(cls, text: str | bytes) -> Schema:
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the schema is not JSON: {error}") from error
        return cls(RecordType.from_document(document))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schema):
            return NotImplemented
        return self._record_type == other._record_type

    def __hash__(self) -> int:
        return hash(self._record_type)

    def __repr__(self) -> str:
        return str(self._record_type)


def declared_in(schema: Value) -> Declared:
    """Parses the argument `schema` of a write."""
    return declared_for_reading(schema).for_writing()


def declared_for_reading(schema: Value) -> Declared:
    """Parses the argument `schema`, in any of its forms."""
    if schema is None:
        return Declared()
    if isinstance(schema, Schema):
        return Declared.exactly(schema._record_type)
    if isinstance(schema, Mapping):
        return from_dict(schema)
    if (
        isinstance(schema, tuple)
        and len(schema) == 2
        and all(isinstance(s, Mapping | None) for s in schema)
    ):
        return from_specs(schema[0] or {}, schema[1] or {})
    if is_instance(schema, "pyarrow", "Schema"):
        from tf_serialize._sources.arrow.source import declared_by

        return declared_by(schema)
    raise TypeError(
        "`schema` is a tfs.Schema, a pyarrow.Schema, a tf.io feature spec, or a dict from key to "
        f"dtype or (dtype, shape), not {type(schema).__name__}"
    )


@dataclass(frozen=True, repr=False)
class Manifest:
    """Describes a finished output.

    Attributes:
      num_records: how many records it holds.
      files: the paths of its shards, in order.
      schema: its `Schema`, or None if it was written from records of unknown origin.
    """

    num_records: int
    files: list[str] = field(hash=False)
    schema: Schema | None
    _stored: stored.Manifest

    def __repr__(self) -> str:
        size = f"{self.num_records:,} records in {counted(len(self.files), 'file')}"
        return f"<Manifest of {self._stored.layout.path}: {size}>"


def public_manifest(manifest: stored.Manifest) -> Manifest:
    schema = Schema(manifest.record_type) if manifest.record_type else None
    return Manifest(manifest.num_records, list(map(str, manifest.paths)), schema, manifest)


def stored_manifest(manifest: Manifest) -> stored.Manifest:
    return manifest._stored
