"""Applies a Loader's `decode` to rows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf_serialize._columns.forms import RowForm
from tf_serialize._columns.nesting import lists_of_dicts
from tf_serialize._columns.ragged import Ragged
from tf_serialize._decoders.audio import Audio
from tf_serialize._decoders.image import Image
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import Value, unknown_key

Decoder = Callable[[bytes, np.random.Generator], Value]
Decode = bool | Mapping[str, Decoder] | None

# Other tools' records, TFDS and WebDataset name a row's file under one of these keys.
_NAME_KEYS = ("path", "file_name", "filename", "image/filename", "image/file_name", "__key__")


class DecodeError(Exception):
    """Says on which key, row and file a decoder failed. Its cause is the decoder's error."""

    def __init__(self, key: str, row: int, path: Value) -> None:
        self.row = row
        self.what = f"{key!r} ({path!r})" if isinstance(path, str | bytes) else repr(key)


def _holds_files(feature: Feature) -> bool:
    return feature.dtype is DType.string and not (feature.text or feature.is_json)


def _marked(features: Mapping[str, Feature]) -> dict[str, Decoder]:
    kinds: dict[str, Callable[[], Decoder]] = {"Image": Image, "Audio": Audio}
    marked = {k: f.info["media"] for k, f in features.items() if f.info.get("media") in kinds}
    if not marked:
        key = next((key for key, feature in features.items() if _holds_files(feature)), "key")
        raise ValueError(
            "decode=True finds no feature that the schema marks as an image or a sound. Name "
            f"them, as in decode={{{key!r}: tfs.Image()}}"
        )
    return {key.removesuffix("/bytes"): kinds[medium]() for key, medium in marked.items()}


def _blank(decoder: Decoder) -> np.ndarray | None:
    """Returns an array with as much of the decoder's shape as is known, and 0 for the rest."""
    if isinstance(decoder, Audio):
        return np.zeros([0] if decoder.mono else [0, 0], np.float32)
    if isinstance(decoder, Image):
        channels = {"RGB": 3, "L": 1, None: 0}[decoder.mode]
        return np.zeros((*(decoder.size or (0, 0)), channels), np.uint8)
    return None


class _Row(NamedTuple):
    number: int  # In its batch.
    name: Value
    new_rng: Callable[[], np.random.Generator]


class _Target(NamedTuple):
    """One entry of `decode`."""

    key: str
    decoder: Decoder
    holder: str  # The key of the row's value that holds the files, which may be a list of dicts.

    def decoded(self, value: Value, row: _Row, inside: str | None = None) -> Value:
        """Returns the value with its files decoded. `inside` is their key within the value."""
        inside = self.key[len(self.holder) + 1 :] if inside is None else inside
        if value is None:
            return None
        if isinstance(value, list | np.ndarray | Ragged):
            return [self.decoded(item, row, inside) for item in value]
        if inside:
            name = inside if inside in value else inside.partition("/")[0]
            return value | {name: self.decoded(value[name], row, inside[len(name) + 1 :])}
        file = value if isinstance(value, dict) else {"bytes": value}
        try:
            return None if file["bytes"] is None else self.decoder(file["bytes"], row.new_rng())
        except Exception as error:
            raise DecodeError(self.key, row.number, file.get("path") or row.name) from error


class RowDecoder:
    """Replaces the encoded files in rows with decoded arrays.

    Attributes:
      tree: the structure of a row after that.
      blanks: by key, a row's form where no row of a batch has a file to show it.
    """

    def __init__(self, decode: Decode, record_type: RecordType) -> None:
        features, self._before = record_type.features, RowForm(record_type, {}).tree
        if not (decode is True or isinstance(decode, Mapping)):
            raise TypeError(f"`decode` is True or a dict from key to decoder, not {decode!r}")
        lists = lists_of_dicts(features.values())
        self._targets, self.blanks = [], dict[str, np.ndarray]()
        for key, decoder in (_marked(features) if decode is True else decode).items():
            if isinstance(decoder, type) or not callable(decoder):
                raise TypeError(
                    f"`decode` needs a decoder such as tfs.Image() for {key!r}, not {decoder!r}"
                )
            feature = features.get(key) or features.get(f"{key}/bytes")
            if feature is None:
                raise unknown_key("decode", key, [k.removesuffix("/bytes") for k in features])
            if not _holds_files(feature):
                raise ValueError(
                    f"`decode` needs the bytes of files, but {feature.key!r} is {describe(feature)}"
                )
            if record_type.tree.at(key).kind != "dict":
                key = feature.key
            if (blank := _blank(decoder)) is not None:
                self.blanks[key] = np.zeros([0] * len(feature.shape) + [*blank.shape], blank.dtype)
            outer = (*feature.within, key)[0]
            self._targets.append(_Target(key, decoder, outer if outer in lists else key))
        self.tree = self._before.with_leaves_at({target.holder for target in self._targets})

    def split(
        self,
        given: Mapping[str, Sequence[Value]],
        new_rngs: Sequence[Callable[[], np.random.Generator]],
    ) -> tuple[dict[str, Sequence[Value]], dict[str, Sequence[Value]]]:
        """Decodes the `given` columns. Returns the decoded ones, and those left unchanged.

        Each file gets a fresh generator from its row's function, so a row's files draw equal
        numbers.
        """
        decoded, left = dict[str, Sequence[Value]](), dict(given)
        for target in self._targets:
            # A file that is decoded on its own still has its path beside it.
            path = target.key.removesuffix("bytes") + "path"
            names = next((given[k] for k in (path, *_NAME_KEYS) if k in given), None)
            rows = map(_Row, itertools.count(), names or itertools.repeat(None), new_rngs)
            holder = target.holder
            values = decoded.get(holder) or given.get(holder)
            values = values or self._before.at(holder).pack_rows(given, len(new_rngs))
            decoded[holder] = list(map(target.decoded, values, rows))
            left = {k: own for k, own in left.items() if not f"{k}/".startswith(f"{holder}/")}
        return decoded, left
