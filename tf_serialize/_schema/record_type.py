"""The description of a whole record. `tfs.Schema` is its public wrapper."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tf_serialize._base.text import align, option
from tf_serialize._schema import encodings as encoding_rules
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.encodings import Encodings
from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.structure import MAX_FEATURES, Tree, flatten, select, structure_from_json

FORMAT_VERSION = 4


def check_version(document: object, what: str) -> None:
    version = document.get("format_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(f"{what} has no valid format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{what} has format version {version}, but this tf_serialize reads up to "
            f"{FORMAT_VERSION}. Upgrade tf_serialize."
        )


def check_parts(parts: Sequence[Feature]) -> None:
    """Checks the number of parts, and that keys are unique in the context and in the lists."""
    if not 0 < len(parts) <= MAX_FEATURES:
        raise ValueError(f"there are {len(parts):,} features; a record holds 1 to {MAX_FEATURES:,}")
    seen = set()
    for part in parts:
        if (part.key, part.sequence) in seen:
            raise ValueError(f"two features have the key {part.key!r}")
        seen.add((part.key, part.sequence))
    check_exact_keys([part for part in parts if part.is_exact_float64], parts)


def check_exact_keys(floats: Iterable[Feature], parts: Iterable[Feature]) -> None:
    """Refuses a part whose key a reader would take for the exact values of one of the `floats`."""
    kinds = {(part.key, part.sequence): part.stored_dtype for part in parts}
    for part in floats:
        kind = kinds.get((part.exact_key, part.sequence))
        is_taken = kind is DType.string or (kind is not None and part.is_exact_float64)
        if part.stored_dtype is DType.float32 and is_taken:
            raise ValueError(
                f"the key {part.exact_key!r} is reserved for the exact values of {part.key!r}; "
                f"rename it, or leave it out with {option('columns')}"
            )


def _migrated(feature: Feature, keys: Collection[str]) -> Feature:
    """Updates a feature from before version 3, when `x/float64` could be a user's own key."""
    if feature.is_exact_float64 and feature.exact_key in keys:
        return replace(feature, encoding="list")
    return feature


@dataclass(frozen=True)
class RecordType:
    tree: Tree
    features: dict[str, Feature] = field(hash=False)

    @classmethod
    def of(cls, structure: object) -> RecordType:
        """Builds the type from any nesting of dicts and tuples with a Feature at each leaf."""
        features, tree = flatten(structure)
        check_parts([part for feature in features.values() for part in feature.parts])
        return cls(tree, features)

    @property
    def is_sequence(self) -> bool:
        return any(feature.sequence for feature in self.features.values())

    @property
    def written_order(self) -> list[str]:
        return sorted(self.features, key=lambda key: self.features[key].position)

    def map(self, change: Callable[[Feature], Feature]) -> RecordType:
        return self.of(self.tree.pack({key: change(f) for key, f in self.features.items()}))

    def keep(self, keys: Collection[str]) -> RecordType:
        tree = self.tree.keep(keys)
        return self.of(tree and tree.pack(self.features))

    def with_masks(self, keys: Collection[str]) -> RecordType:
        """Marks exactly these features as having missing rows."""
        return self.map(
            lambda f: f if f.masked == (f.key in keys) else replace(f, masked=not f.masked)
        )

    def with_options(self, encodings: Encodings, sequences: Iterable[str]) -> RecordType:
        """Returns the type with the user's `encodings` and `sequences` applied."""
        dtypes = {key: feature.dtype for key, feature in self.features.items()}
        chosen = encoding_rules.resolve(encodings, dtypes)
        chosen = {key: f.encoding or chosen[key] for key, f in self.features.items()}
        lists = select("sequences", sequences, dtypes)
        if not lists and not any(chosen.values()):
            return self
        return self.map(
            lambda f: replace(f, encoding=chosen[f.key], sequence=f.sequence or f.key in lists)
        )

    def to_document(self) -> dict[str, Any]:
        document = {
            "format_version": FORMAT_VERSION,
            "structure": self.tree.to_json(),
            "features": {key: feature.to_json() for key, feature in self.features.items()},
        }
        if self.written_order != list(self.features):
            document["order"] = self.written_order
        return document

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> RecordType:
        check_version(document, "the schema")
        try:
            keys, tree = flatten(structure_from_json(document["structure"]))
            described = document["features"]
            if keys != {key: key for key in described}:
                raise ValueError("its structure and its features have different keys")
            features = {key: Feature.from_json(key, described[key]) for key in keys}
            for position, key in enumerate(document.get("order", keys)):
                features[key] = replace(features[key], position=position)
            if document["format_version"] < 3:
                features = {key: _migrated(f, keys) for key, f in features.items()}
            return cls.of(tree.pack(features))
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise ValueError(f"the schema is damaged: {error!r}") from error

    def __str__(self) -> str:
        rows = [("feature", "dtype", "shape", "kind", "notes")]
        for key, f in self.features.items():
            traits = {"text": f.text and not f.is_json, "masked": f.masked, "sequence": f.sequence}
            flags = [
                f.encoding,
                f.packing and f.packing.codec,
                *(name for name, has in traits.items() if has),
            ]
            flags += [
                f"{len(value)} {name}" if isinstance(value, list) else f"{name}={value!r}"
                for name, value in f.info.items()
            ]
            flags += [f"in the {'map' if n in f.maps else 'list'} {n!r}" for n in f.within[-1:]]
            name = key if key and key.isprintable() else repr(key)
            rows.append((name, f.dtype.name, str(f.shape), f.kind, ", ".join(filter(None, flags))))
        title = f"Schema of {'SequenceExample' if self.is_sequence else 'Example'} records"
        return "\n".join([title, *align(rows)])


def describe(feature: Feature) -> str:
    classes = f" with the classes {feature.info['names']}" if "names" in feature.info else ""
    is_sparse, is_raw = feature.kind == SPARSE, feature.encoding == "raw"
    traits = {"sparse": is_sparse, "raw": is_raw, "sequence": feature.sequence}
    words = [name for name, has in traits.items() if has]
    words += [f"{feature.packing.codec}-packed"] if feature.packing else []
    words += ["JSON" if feature.is_json else feature.dtype.name, str(feature.shape)]
    info = feature.info
    if "unit" in info:
        words += [f"as a {info['type']} in {info['unit']}", info.get("timezone", "")]
    words += [f"as {info['media']}"] if "media" in info else []
    return " ".join(words).rstrip() + classes[:200]
