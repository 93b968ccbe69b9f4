"""Turns the description in TFDS's features.json into features.

TFDS has written that file in three forms: as the JSON of a protobuf message, as a `type` with
such a message for its `content`, and as a `type` with a plain dict.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import BYTES, ZLIB, Feature, Packing, Shape, known_size
from tf_serialize._schema.structure import MAX_DEPTH, MAX_FEATURES, check_key

_MAX_ROW_BYTES = 2**31 - 1
_MAX_EMPTY_LISTS = 1 << 20
_KINDS_OF_CONTENT = (
    *("featuresDict", "sequence", "tensor", "classLabel", "text", "translation"),
    *("image", "video", "audio", "boundingBox"),
)
_STRING_NAMES = ("string", "str", "str_", "object", "bytes")


class Unknown(NamedTuple):
    """A feature whose stored form is not known, and so must be found in the records."""

    key: str
    kind: str


Described = Feature | Unknown | dict[str, "Described"]


class _Place(NamedTuple):
    """Where a feature lies among the dicts and the sequences."""

    names: tuple[str, ...] = ()
    lengths: Shape = ()  # Of the sequences around it, from the outside in.

    @property
    def key(self) -> str:
        return "/".join(self.names)

    def at(self, name: str) -> _Place:
        return self._replace(names=(*self.names, check_key(name)))

    def in_sequence(self, length: int | None) -> _Place:
        return self._replace(lengths=(*self.lengths, length))


def field(message: Mapping[str, Any], name: str, default: Any = None) -> Any:
    """Returns a field of protobuf's JSON, spelled in camel case as `name` is, or in snake case."""
    with_underscores = re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", name)
    return message.get(name, message.get(with_underscores, default))


def integer(value: object, what: str, lowest: int = 0) -> int:
    """Parses and checks an integer. Protobuf's JSON writes 64-bit integers as strings."""
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,19}", value):
        value = int(value)
    if type(value) is not int or not lowest <= value < 2**63:
        raise ValueError(f"{what} is {value!r:.50}")
    return value


def _size(value: object, place: _Place) -> int | None:
    size = -1 if value is None else integer(value, f"a size of {place.key!r}", -1)
    return None if size == -1 else size


def _shape(content: Mapping[str, Any], place: _Place) -> Shape:
    sizes = content.get("shape") or []
    if isinstance(sizes, Mapping):
        sizes = sizes.get("dimensions", [])
    if not isinstance(sizes, list) or len(sizes) > MAX_DEPTH:
        raise ValueError(f"the shape of {place.key!r} is {sizes!r:.50}")
    return tuple(_size(size, place) for size in sizes)


def _kind_and_content(node: Mapping[str, Any]) -> tuple[str, Any]:
    if "type" in node:
        name, content = node["type"], node["content"]
    else:
        name = field(node, "pythonClassName")
        found = (field(node, kind) for kind in _KINDS_OF_CONTENT)
        content = next((own for own in found if own is not None), None)
        if content is None:
            content = field(node, "jsonFeature", {}).get("json", "{}")
    if not isinstance(name, str):
        raise ValueError("a feature does not name its class")
    return name, json.loads(content) if isinstance(content, str) else content


def _array(place: _Place, dtype: DType, shape: Shape = (), codec: str | None = None) -> Described:
    """Describes arrays of one shape, in the sequences of their place."""
    key, depth = place.key, len(place.lengths)
    whole = (*place.lengths, *shape)
    width = 1 if dtype is DType.string else dtype.numpy.itemsize
    # Each list ahead of an unknown dimension takes an offset, even if the record has no values.
    last_unknown = max((axis for axis, size in enumerate(whole) if size is None), default=0)
    is_absurd = known_size(whole[:last_unknown]) > _MAX_EMPTY_LISTS
    if is_absurd or known_size(whole) * width > _MAX_ROW_BYTES:
        raise ValueError(f"{key!r} has the shape {whole}, which no record can hold")
    feature = Feature(key, dtype, whole)
    if codec:
        packing = Packing(codec, shape)
        if shape.count(None) > 1:
            shape_key = f"{key}/shape/ragged_flat_values" if depth > 1 else f"{key}/shape"
            packing, feature = (
                Packing(codec, shape, shape_key),
                replace(feature, alias=f"{key}/value"),
            )
        feature = replace(feature, packing=packing)
    elif dtype is DType.float64:
        feature = replace(feature, encoding="list")
    # Sequences within sequences store their lengths, even where those are fixed.
    if depth > 1 or (depth and codec and None in shape):
        feature = feature.with_shape((None,) * depth + shape)
        is_stored = bool(codec) or None not in shape
    else:
        feature = feature.with_ragged_batches()
        is_stored = (bool(codec) and not depth) or whole.count(None) < 2
    # Beside a dimension of size 0, an unknown one cannot be recovered.
    if not is_stored or (feature.stores_shape and shape.count(None) < 2):
        return Unknown(key, f"a Tensor of the shape {whole}")
    return feature


class _Parser:
    def __init__(self, class_names: Callable[[str], list[str] | None]) -> None:
        self._class_names, self._count = class_names, 0

    def parse(self, node: Mapping[str, Any], place: _Place) -> Described:
        self._count += 1
        if len(place.names) + len(place.lengths) > MAX_DEPTH:
            raise ValueError(f"{place.key!r:.100} is nested more than {MAX_DEPTH} deep")
        if self._count > MAX_FEATURES:
            raise ValueError(f"it has more than {MAX_FEATURES:,} features")
        name, content = _kind_and_content(node)
        # Anyone's subclass may store its values in another way than the class that it extends.
        kind = name.rpartition(".")[2] if name.startswith("tensorflow_datasets.") else None
        # In a message, a field that is left out is zero.
        is_message = "type" not in node or bool(node.get("proto_cls"))
        match kind:
            case "FeaturesDict":
                children = content.get("features", {}) if is_message else content
                return {own: self.parse(child, place.at(own)) for own, child in children.items()}
            case "Sequence" | "Dataset":
                length = _size(content.get("length", 0 if is_message else None), place)
                return self.parse(content["feature"], place.in_sequence(length))
            case "Translation":
                return {own: _text(place.at(own)) for own in content.get("languages", [])}
            case "TranslationVariableLanguages":
                steps = place.in_sequence(None)
                return {own: _text(steps.at(own)) for own in ("language", "translation")}
            case "Text":
                # The encoders of old versions stored the numbers of tokens.
                is_encoded = content.get("use_encoder")
                return _array(place, DType.int64, (None,)) if is_encoded else _text(place)
            case "ClassLabel":
                return self._class_label(content, place)
            case "Image" | "LabeledImage":
                return _medium(place, "Image")
            case "Video":
                frames = _shape(content, place) or (None,)
                return _medium(place.in_sequence(frames[0]), "Image")
            case "Audio" if field(content, "lazyDecode"):
                return _medium(place, "Audio")
            case "BBoxFeature":
                return _array(place, DType.float32, (4,))
            case "Tensor" | "Scalar" | "Audio":
                return _tensor(content, place)
        return Unknown(place.key, name)

    def _class_label(self, content: Mapping[str, Any], place: _Place) -> Described:
        stem = "-".join(name.replace("/", ".") for name in place.names)
        names = self._class_names(f"{stem}.labels.txt") or content.get("names")
        if names and not (isinstance(names, list) and all(isinstance(n, str) for n in names)):
            raise ValueError(f"the classes of {place.key!r} are {names!r:.50}")
        return _changed(_array(place, DType.int64), info={"names": names} if names else {})


def _changed(described: Described, **changes: Any) -> Described:
    return replace(described, **changes) if isinstance(described, Feature) else described


def _text(place: _Place) -> Described:
    return _changed(_array(place, DType.string), text=True)


def _medium(place: _Place, medium: str) -> Described:
    return _changed(_array(place, DType.string), info={"media": medium})


def _tensor(content: Mapping[str, Any], place: _Place) -> Described:
    name, encoding = content["dtype"], (content.get("encoding") or "none").lower()
    dtype = DType.string if name in _STRING_NAMES else DType.__members__.get(name)
    codec = {"bytes": BYTES, "zlib": ZLIB}.get(encoding)
    is_known = encoding == "none" and "complex" not in name
    if dtype is None or not (is_known or (codec and dtype is not DType.string)):
        return Unknown(place.key, f"a Tensor of {name} with the encoding {encoding}")
    is_optional = bool(content.get("optional")) and not place.lengths
    return _changed(_array(place, dtype, _shape(content, place), codec), masked=is_optional)


def described_in(
    document: Mapping[str, Any], class_names: Callable[[str], list[str] | None]
) -> Described:
    """Parses features.json. `class_names` reads a labels file, or gives None without one."""
    return _Parser(class_names).parse(document, _Place())
