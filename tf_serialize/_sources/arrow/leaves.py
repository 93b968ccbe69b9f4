"""Maps Arrow types to features."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
from pyarrow import types

from tf_serialize._base.text import option
from tf_serialize._columns.arrow_values import is_json
from tf_serialize._columns.cast import dtype_of_decimals
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import JSON_INFO, Feature, Shape
from tf_serialize._schema.joining import shaped
from tf_serialize._schema.structure import MAX_DEPTH

# The part of Hugging Face's JSON description of the features that concerns one type.
_Hint = Any
_LISTS = (
    types.is_list,
    types.is_large_list,
    types.is_list_view,
    types.is_large_list_view,
    types.is_fixed_size_list,
)
_PERIOD = "pandas.period"
_PLAIN_STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


@dataclass(frozen=True)
class Step:
    """One step from a column down to a leaf: into a struct's field, or into a list."""

    field: int | None = None
    dims: Shape = ()  # Of a list. A tensor is one list with several dimensions.
    loads_files: bool = False  # The bytes of a Hugging Face image or sound, which may be a path.


@dataclass(frozen=True)
class Leaf:
    """Where the values of one feature lie inside a nested Arrow column."""

    path: tuple[str, ...]
    type: pa.DataType
    steps: tuple[Step, ...] = ()
    info: dict[str, Any] = field(default_factory=dict)
    # Whether C++ can read the column as it is.
    direct: bool = True
    # Whether a null may become "" with nothing lost, as in the path of an image.
    optional: bool = False
    is_period: bool = False
    asked: Feature | None = None  # The type that the user gave it.
    within: tuple[str, ...] = ()  # As for a Feature.
    maps: tuple[str, ...] = ()
    # Whether its values, of any type, are to be turned into JSON.
    becomes_json: bool = False
    keeps_nulls: bool = False  # Whether even a plain list of numbers may become JSON for a null.
    json_reason: str | None = None  # Why it became JSON, unless the user asked.

    @property
    def key(self) -> str:
        return "/".join(self.path)

    @property
    def shape(self) -> Shape:
        return tuple(size for step in self.steps for size in step.dims)

    @property
    def stored_type(self) -> pa.DataType:
        """The nearest type that the encoder takes."""
        kind = pa.large_string() if self.becomes_json else self.type
        if self.is_period:
            raise TypeError(
                f"the column {self.key!r} holds pandas periods, whose numbers mean nothing without "
                "their frequency. Convert them with .dt.to_timestamp() or .astype(str), or leave "
                f"it out with {option('columns')}"
            )
        if (
            types.is_integer(kind)
            or types.is_floating(kind)
            or kind in (pa.bool_(), *_PLAIN_STRINGS)
        ):
            return kind
        if types.is_decimal(kind):
            dtype = dtype_of_decimals(self.asked)
            return pa.large_string() if dtype is DType.string else pa.from_numpy_dtype(dtype.numpy)
        if types.is_temporal(kind) and not types.is_interval(kind):
            return pa.int64()
        is_view = kind in (pa.string_view(), pa.binary_view())
        if is_view or types.is_null(kind) or types.is_fixed_size_binary(kind):
            return pa.large_binary()
        raise TypeError(
            f"the column {self.key!r} has the unsupported type {kind}; cast it, or leave it out "
            f"with {option('columns')}"
        )

    def feature(self) -> Feature:
        stored, shape = self.stored_type, self.shape
        name = f"float{stored.bit_width}" if types.is_floating(stored) else str(stored)
        dtype = DType.string if stored in _PLAIN_STRINGS else DType[name]
        # A null row is an empty one, so a ragged feature's rows have no fixed length.
        shape = (None, *shape[1:]) if None in shape else shape
        info = JSON_INFO if self.becomes_json else self.info | _time_info(self.type)
        # A column of nulls counts as text, so that text which is appended to it stays text.
        text = stored == pa.large_string() or self.type in (
            pa.string(),
            pa.string_view(),
            pa.null(),
        )
        feature = Feature(self.key, dtype, info=info, text=text, within=self.within, maps=self.maps)
        return shaped(feature, shape, rectangular=False)


def _time_info(kind: pa.DataType) -> dict[str, str]:
    if types.is_date(kind):
        return {"type": "date", "unit": "D" if kind == pa.date32() else "ms"}
    if not hasattr(kind, "unit"):
        return {}
    name = (
        "timestamp" if types.is_timestamp(kind) else "time" if types.is_time(kind) else "duration"
    )
    zone = getattr(kind, "tz", None)
    return {"type": name, "unit": kind.unit} | ({"timezone": zone} if zone else {})


def _hint_of_item(hint: _Hint) -> _Hint:
    if isinstance(hint, list):
        return hint[0]
    if isinstance(hint, dict) and str(hint.get("_type")).startswith("Array") and hint["shape"][1:]:
        return hint | {"shape": hint["shape"][1:]}
    return hint.get("feature") if isinstance(hint, dict) else None


def _hint_of_field(hint: _Hint, name: str) -> _Hint:
    if isinstance(hint, dict) and hint.get("_type") == "Sequence":
        # A Sequence of dicts is stored as a struct of lists.
        return [_hint_of_field(hint["feature"], name)]
    return hint.get(name) if isinstance(hint, dict) else None


def _holds_a_file(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and {child.name for child in kind} == {"bytes", "path"}


def _hint_of_files(kind: pa.DataType) -> _Hint:
    if types.is_struct(kind):
        return (
            {"_type": "File"}
            if _holds_a_file(kind)
            else {f.name: _hint_of_files(f.type) for f in kind}
        )
    return [_hint_of_files(kind.value_type)] if any(test(kind) for test in _LISTS) else None


def with_files_described(table: pa.Table) -> pa.Table:
    """Marks structs of bytes and path as files, in a Hugging Face table that lost its metadata."""
    hints = {column.name: _hint_of_files(column.type) for column in table.schema}
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": hints}})})


def _descend(leaf: Leaf, hint: _Hint, json_keys: Mapping[str, int]) -> Iterator[Leaf]:
    """Yields the leaves of a type. `json_keys` maps each JSON feature to its list depth."""
    kind = leaf.type
    if len(leaf.steps) > MAX_DEPTH:
        raise ValueError(f"the column {leaf.key!r} is nested more than {MAX_DEPTH} deep")
    tag = str(hint.get("_type")) if isinstance(hint, dict) else ""

    def into(child: pa.DataType, step: Step | None, direct: bool = False, **changes: Any) -> Leaf:
        steps = (*leaf.steps, step) if step else leaf.steps
        return replace(leaf, type=child, steps=steps, direct=leaf.direct and direct, **changes)

    is_bare_dict = types.is_struct(kind) and not kind.num_fields and bool(leaf.shape)
    is_asked = leaf.key in json_keys and len(leaf.shape) >= json_keys[leaf.key]
    if is_json(kind) or is_asked or is_bare_dict:
        yield replace(leaf, becomes_json=True, direct=False)
    elif isinstance(kind, pa.FixedShapeTensorType):
        if kind.permutation and list(kind.permutation) != sorted(kind.permutation):
            yield leaf
        else:
            yield from _descend(
                into(kind.value_type, Step(dims=tuple(kind.shape))), None, json_keys
            )
    elif getattr(kind, "extension_name", None) == _PERIOD:
        yield replace(leaf, is_period=True)
    elif isinstance(kind, pa.Bool8Type):
        yield into(pa.bool_(), None)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _descend(into(kind.storage_type, None), hint, json_keys)
    elif types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        yield from _descend(into(kind.value_type, None), hint, json_keys)
    elif types.is_map(kind):
        entry = pa.struct([("key", kind.key_type), ("value", kind.item_type)])
        yield from _descend(
            into(entry, Step(dims=(None,)), maps=(*leaf.maps, leaf.key)), None, json_keys
        )
    elif any(is_kind(kind) for is_kind in _LISTS):
        declared = hint["shape"][0] if tag.startswith("Array") else None
        size = getattr(kind, "list_size", None) or declared or None
        plain = types.is_list(kind) or types.is_large_list(kind)
        direct = (types.is_fixed_size_list(kind) and bool(size)) or (
            plain and not leaf.steps and not size
        )
        item = into(kind.value_type, Step(dims=(size,)), direct and kind.value_type != pa.bool_())
        yield from _descend(item, _hint_of_item(hint), json_keys)
    elif types.is_struct(kind):
        # Each of Hugging Face's types for files, such as Image or Nifti, is stored so.
        media = tag not in ("", "None") and _holds_a_file(kind)
        within = leaf.within + (leaf.key,) * (len(leaf.shape) - len(leaf.within))
        for index, child in enumerate(kind):
            content = media and child.name == "bytes"
            inner = into(
                pa.binary() if content and child.type == pa.null() else child.type,
                Step(index, loads_files=content),
                path=(*leaf.path, child.name),
                info={"media": tag} if content else {},
                optional=media and not content,
                within=within,
            )
            yield from _descend(inner, _hint_of_field(hint, child.name), json_keys)
    else:
        yield replace(leaf, info={"names": hint["names"]}) if tag == "ClassLabel" else leaf


def leaves_of(schema: pa.Schema, json_keys: Mapping[str, int] = {}) -> dict[str, Leaf]:
    described = (schema.metadata or {}).get(b"huggingface")
    hints = json.loads(described).get("info", {}).get("features") if described else None
    leaves: dict[str, Leaf] = {}
    for column in schema:
        # Until pandas has registered its types, a file's column has the name only as metadata.
        is_period = (column.metadata or {}).get(b"ARROW:extension:name") == _PERIOD.encode()
        root = Leaf((column.name,), column.type, is_period=is_period)
        for leaf in _descend(root, (hints or {}).get(column.name), json_keys):
            if leaves.setdefault(leaf.key, leaf) is not leaf:
                raise ValueError(f"two columns have the key {leaf.key!r}; rename one")
    return leaves


def is_ready(leaf: Leaf) -> bool:
    """Whether the column can go to C++ untouched."""
    same_bits = types.is_temporal(leaf.type) and leaf.type.bit_width == 64
    return leaf.direct and (same_bits or leaf.type == leaf.stored_type)
