"""The Schema class."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tf_serialize import _encodings
from tf_serialize._columns import check_stored_keys, op_arguments
from tf_serialize._encodings import Encodings
from tf_serialize._graph import no_autograph
from tf_serialize._library import CPU
from tf_serialize._schema import fit
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.parse import parse_features
from tf_serialize._schema.specs import stock_specs
from tf_serialize._serialize import Leaf, note_origin, run_op
from tf_serialize._structure import flatten, select, structure_from_json
from tf_serialize._table import align

FORMAT_VERSION = 1


def check_version(document: Any, what: str, known: int) -> None:
    version = document.get("format_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(f"{what} has no valid format_version")
    if version > known:
        raise ValueError(
            f"{what} has format version {version}, but this tf_serialize reads up to {known}. "
            "Upgrade tf_serialize."
        )


class Schema:
    """What one record holds: the structure, and each feature's dtype, shape and encoding.

    Make one with `from_spec` or `from_json`. `serialize` and `parse` are inverses.

    >>> batch = {"image": tf.zeros([4, 8, 8], tf.uint8)}
    >>> schema = Schema.from_spec(tf.data.Dataset.from_tensors(batch).element_spec)
    >>> schema.parse(schema.serialize(batch))["image"].shape
    TensorShape([4, 8, 8])
    """

    def __init__(self, _structure: Any) -> None:
        features, self._tree = flatten(_structure)
        if not all(isinstance(feature, Feature) for feature in features.values()):
            raise TypeError("make a Schema with Schema.from_spec or Schema.from_json")
        self._features: dict[str, Feature] = features
        check_stored_keys([(key, f.sequence) for f in features.values() for key in f.stored])

    @classmethod
    def from_spec(
        cls,
        spec: Any,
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
        specs, tree = flatten(spec)
        features = {key: Feature.from_spec(key, s, bool(batched)) for key, s in specs.items()}
        return cls(tree.pack(features))._with_options(encodings, sequences)

    def _with_options(self, encodings: Encodings, sequences: Iterable[str]) -> Schema:
        """Applies the user's options, and warns of rounding."""
        dtypes = {key: feature.dtype for key, feature in self._features.items()}
        chosen = _encodings.resolve(encodings, dtypes)
        lists = select("sequences", sequences, dtypes)
        _encodings.warn_of_rounding(dtypes, chosen)
        return self._map(
            lambda f: replace(f, encoding=chosen[f.key], sequence=f.sequence or f.key in lists)
        )

    def _map(self, change: Callable[[Feature], Feature]) -> Schema:
        return Schema(self._tree.pack({key: change(f) for key, f in self._features.items()}))

    def _keep(self, keys: Collection[str]) -> Schema:
        tree = self._tree.keep(keys)
        return Schema(tree and tree.pack(self._features))

    @property
    def _is_sequence(self) -> bool:
        return any(feature.sequence for feature in self._features.values())

    def _op_arguments(self, data: Any) -> tuple[dict[str, Any], Collection[Leaf]]:
        values, _ = flatten(data)
        for key in sorted(values.keys() - self._features.keys()):
            raise ValueError(f"feature {key!r} is not in the schema")
        for key in sorted(self._features.keys() - values.keys()):
            raise ValueError(f"feature {key!r} is in the schema, but not in the data")
        leaves = {key: fit.typed_leaf(self._features[key], v) for key, v in values.items()}
        batched = fit.is_batch(self._features, leaves)
        columns = [
            column
            for key, leaf in leaves.items()
            for column in fit.fitted_columns(self._features[key], leaf, batched)
        ]
        rows = "batch" if batched else "single"
        return op_arguments(columns, rows, self._is_sequence), leaves.values()

    @no_autograph
    def serialize(self, batch: Any, *more: Any) -> tf.Tensor:
        """Serializes a batch, or one record; the ranks tell which. Refuses what does not fit."""
        # Dataset.map unpacks a tuple, even one of a single item.
        unpacked = more or (self._tree.kind == "tuple" and len(self._tree.children) == 1)
        data = (batch, *more) if unpacked and (more or type(batch) is not tuple) else batch
        with tf.device(CPU):
            records = run_op(*self._op_arguments(data))
        note_origin(records, self)
        return records

    @no_autograph
    def parse(self, records: Any) -> Any:
        """Parses a vector of records into a batch, or a scalar into one row, with stock ops."""
        with tf.device(CPU):
            records = tf.convert_to_tensor(records, tf.string)
            if records.shape.rank not in (0, 1, None):
                raise ValueError(f"records must be a scalar or a vector, not {records.shape}")
            return self._tree.pack(parse_features(self._features.values(), records))

    def feature_spec(self) -> Any:
        """Returns the features for `tf.io.parse_example`, by flat key and in the stored dtypes.

        For SequenceExamples, returns the pair that `tf.io.parse_sequence_example` takes.
        """
        context: dict[str, Any] = {}
        lists: dict[str, Any] = {}
        for feature in self._features.values():
            (lists if feature.sequence else context).update(stock_specs(feature))
        return (context, lists) if lists else context

    def _to_document(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "structure": self._tree.to_json(),
            "features": {key: feature.to_json() for key, feature in self._features.items()},
        }

    @classmethod
    def _from_document(cls, document: Any) -> Schema:
        check_version(document, "the schema", FORMAT_VERSION)
        try:
            keys, tree = flatten(structure_from_json(document["structure"]))
            described: Mapping[str, Any] = document["features"]
            if keys != {key: key for key in described}:
                raise ValueError("its structure and its features have different keys")
            features = {key: Feature.from_json(key, described[key]) for key in keys}
            return cls(tree.pack(features))
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise ValueError(f"the schema is damaged: {error!r}") from error

    def to_json(self) -> str:
        return json.dumps(self._to_document(), indent=2, sort_keys=True)

    @classmethod
    def from_json(cls, text: str | bytes) -> Schema:
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the schema is not JSON: {error}") from error
        return cls._from_document(document)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schema):
            return NotImplemented
        return (self._tree, self._features) == (other._tree, other._features)

    def __hash__(self) -> int:
        return hash(self._tree)

    def __repr__(self) -> str:
        rows = [("feature", "dtype", "shape", "kind", "notes")]
        for key, f in self._features.items():
            flags = [f.encoding, "masked" * f.masked, "sequence" * f.sequence]
            flags += [
                f"{len(value)} {name}" if isinstance(value, list) else f"{name}={value!r}"
                for name, value in f.info.items()
            ]
            name = key if key and key.isprintable() else repr(key)
            rows.append((name, f.dtype.name, str(f.shape), f.kind, ", ".join(filter(None, flags))))
        title = f"Schema of {'SequenceExample' if self._is_sequence else 'Example'} records"
        return "\n".join([title, *align(rows)])
