"""Parses the user's `schema=`, in any of its forms."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tf_serialize._base.optional import is_instance
from tf_serialize._base.text import option
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import SPARSE, TENSOR, Feature, Shape
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Tree, Value, check_key

_SPECS = ("FixedLen", "VarLen", "Ragged", "FixedLenSequence", "Sparse")


@dataclass(frozen=True)
class Declared:
    features: Mapping[str, Feature] = field(default_factory=dict)
    any_shape: frozenset[str] = frozenset()  # The keys of which only the dtype is given.
    tree: Tree | None = None  # It is set if no other key may appear.
    required: frozenset[str] = frozenset()  # The keys that no row may lack.
    # Whether it also says how the features are stored, so that reading needs nothing else.
    is_whole: bool = False
    defaults: Mapping[str, Value] = field(default_factory=dict)  # Fillers for missing rows.
    # When a source is written again, these keys have the dtypes that its first pass found.
    inferred: frozenset[str] = frozenset()
    # The keys that hold results of `tf.io.serialize_tensor`, with their shapes if those are given.
    tensors: Mapping[str, Shape | None] = field(default_factory=dict)

    # The keys whose dtype is the name "string", which leaves open whether they are text or bytes.
    strings: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.features)

    @classmethod
    def exactly(cls, record_type: RecordType) -> Declared:
        required = frozenset(key for key, f in record_type.features.items() if not f.masked)
        return cls(record_type.features, tree=record_type.tree, required=required, is_whole=True)

    @property
    def record_type(self) -> RecordType:
        return RecordType.of(self.tree.pack(self.features) if self.tree else self.features)

    def for_writing(self) -> Declared:
        """Returns the schema with packed features unpacked, since packing is only ever read."""
        if self.tensors:
            raise ValueError(
                f"{option('schema')} has 'tensor' for {min(self.tensors)!r}, which is only for "
                "reading. To store the decoded values, write a tfs.Reader that has this schema"
            )
        return replace(self, features={key: f.unpacked() for key, f in self.features.items()})

    def has_shape(self, key: str) -> bool:
        return key in self.features and key not in self.any_shape

    def asked_for(self, key: str) -> Feature | None:
        """Returns the feature if the user chose its dtype, and so accepts rounding to that."""
        return None if key in self.inferred else self.features.get(key)

    def applied_to(self, found: Feature) -> Feature:
        """Returns a feature of the data with the dtype and the shape that are declared for it."""
        given = self.features.get(found.key)
        if given is None or self.is_whole:
            return given or found
        same = given.dtype is found.dtype
        # Classes keep their names in any integer dtype.
        keeps_info = same or ("names" in found.info and given.dtype.is_integer)
        info = given.info or (found.info if keeps_info else {})
        typed = replace(found, dtype=given.dtype, info=info, text=given.text)
        if found.key in self.strings and same:
            typed = replace(typed, text=found.text)
        if found.is_json and not given.is_json:
            typed = replace(typed, info={})
        if found.key in self.any_shape or (found.kind == SPARSE and found.shape == given.shape):
            return typed
        return replace(typed, shape=given.shape, kind=given.kind, ragged_rank=given.ragged_rank)


def _numpy_dtype(dtype: Value) -> np.dtype:
    """Converts Arrow's types too, by name: `to_pandas_dtype` needs pandas in older pyarrows."""
    if not is_instance(dtype, "pyarrow", "DataType"):
        return np.dtype(dtype)
    kind = re.split(r"[^a-z_]", str(dtype))[0]
    if kind in ("halffloat", "float", "double"):
        return np.dtype(f"float{dtype.bit_width}")
    if kind in ("date", "timestamp", "duration") and not getattr(dtype, "tz", None):
        return np.dtype(f"{'m' if kind == 'duration' else 'M'}8[{getattr(dtype, 'unit', 'ms')}]")
    if re.fullmatch(r"\w*(string|binary)\w*|decimal|list|map|null", kind):
        return np.dtype(object)
    raise TypeError(f"NumPy has no type for {dtype}")


def _typed(key: str, dtype: Value) -> Feature:
    """Returns a scalar feature for a NumPy, TensorFlow, Arrow or Python dtype, or its name."""
    name = str(getattr(dtype, "name", dtype))
    if name == "json" or getattr(dtype, "extension_name", None) == "arrow.json":
        return Feature.of_json(key)
    if name in DType.__members__:
        # TensorFlow's strings are bytes.
        return Feature(key, DType[name], text=name == "string" and not hasattr(dtype, "name"))
    try:
        if dtype is None:
            raise TypeError("NumPy would take None for float64")
        feature = Feature.of_numpy(key, _numpy_dtype(dtype))
        return replace(feature, text=True) if name in ("large_string", "string_view") else feature
    except (TypeError, NotImplementedError):
        raise TypeError(
            f"{option('schema')} has {dtype!r} for {key!r}, which is no dtype"
        ) from None


def _shape(sizes: Value) -> Shape:
    """Normalizes a shape, with None for -1. R passes a single size as a number, and as a float."""
    sizes = [sizes] if isinstance(sizes, int | float) else sizes
    return tuple(None if size in (None, -1) else int(size) for size in sizes)


def _from_spec(key: str, spec: Value, sequence: bool) -> Feature:
    kind = type(spec).__name__.removesuffix("Feature")
    feature, steps = _typed(key, spec.dtype), (None,) if sequence else ()
    if kind == "Sparse":
        size = _shape(spec.size)
        feature = replace(feature, shape=size, kind=SPARSE)
        named = [*np.ravel(spec.index_key), spec.value_key]
    elif kind == "Ragged":
        sizes = [getattr(partition, "length", None) for partition in spec.partitions]
        feature = replace(feature.with_shape((*steps, None, *sizes)), sequence=sequence)
        keyed = [p for p in spec.partitions if hasattr(p, "key")]
        # Only row lengths are ever stored, so any other kind of partition must not match.
        named = [p.key if type(p).__name__ == "RowLengths" else None for p in keyed]
        named.append(spec.value_key or key)
    else:
        shape = (*steps, None) if kind == "VarLen" else _shape(spec.shape)
        shape = (None, *shape) if kind == "FixedLenSequence" else shape
        has_default = kind == "FixedLen" and spec.default_value is not None
        return replace(feature.with_shape(shape), sequence=sequence, masked=has_default)
    if len(named) == 1 and named != [key] and len(feature.parts) == 1:
        return replace(feature, alias=named[0])
    if named != [part.key for part in feature.parts]:
        raise ValueError(
            f"{option('schema')} builds {key!r} from other keys than "
            f"{', '.join(repr(part.key) for part in feature.parts)}; name each of its "
            "stored keys on its own"
        )
    return feature


def _is_spec(value: object) -> bool:
    return type(value).__name__.removesuffix("Feature") in _SPECS and hasattr(value, "_fields")


def from_specs(context: Mapping[str, Value], sequences: Mapping[str, Value]) -> Declared:
    """Converts the feature specs of `tf.io.parse_example`, or both of `parse_sequence_example`."""
    features, defaults, required = {}, {}, set()
    for sequence, specs in enumerate([context, sequences]):
        for key, spec in specs.items():
            if not _is_spec(spec):
                raise TypeError(f"{option('schema')} mixes tf.io specs with {spec!r} for {key!r}")
            features[key] = feature = _from_spec(check_key(key), spec, bool(sequence))
            if feature.masked:
                defaults[key] = spec.default_value
            elif feature.is_flat:
                required.add(key)
    tree = RecordType.of(features).tree
    return Declared(features, frozenset(), tree, frozenset(required), True, defaults)


def _is_tensor(dtype: object) -> bool:
    return isinstance(dtype, str) and dtype == TENSOR


def from_dict(given: Mapping[str, Value]) -> Declared:
    """Converts a feature spec, or a dict from some of the keys to a dtype or `(dtype, shape)`."""
    if any(map(_is_spec, given.values())):
        return from_specs(given, {})
    features, any_shape, strings = {}, set(), set()
    tensors: dict[str, Shape | None] = {}
    pending = list(given.items())
    for key, value in pending:
        dtype = value[0] if isinstance(value, tuple | list) and value else value
        if isinstance(dtype, str) and dtype == "string":
            strings.add(key)
        if isinstance(value, Mapping):
            pending += ((f"{key}/{name}", item) for name, item in value.items())
        elif _is_tensor(value):
            tensors[check_key(key)] = None
        elif isinstance(value, tuple | list) and len(value) == 2 and _is_tensor(value[0]):
            tensors[check_key(key)] = _shape(value[1])
        elif isinstance(value, tuple | list) and len(value) == 2:
            features[key] = _typed(check_key(key), value[0]).with_shape(_shape(value[1]))
        else:
            features[key] = _typed(check_key(key), value)
            any_shape.add(key)
    return Declared(features, frozenset(any_shape), tensors=tensors, strings=frozenset(strings))
