"""Unpacks a nested or encoded Arrow column into the plain lists that C++ reads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tf_serialize._base.text import option
from tf_serialize._columns.arrow_out import in_lists
from tf_serialize._columns.arrow_values import is_json, python_values
from tf_serialize._columns.cast import MisfitError, cast_decimals
from tf_serialize._columns.json_values import NotJsonError, json_texts
from tf_serialize._columns.lower import lower
from tf_serialize._columns.nulls import default_fill, fill_value
from tf_serialize._schema.column import Column, offsets_of
from tf_serialize._schema.feature import MAX_UNORDERED_CATEGORIES, Categories, Feature
from tf_serialize._schema.joining import numpy_dtype
from tf_serialize._sources.arrow.leaves import Leaf, Step


def _decode(array: pa.Array) -> pa.Array:
    while True:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        elif isinstance(array, pa.DictionaryArray):
            # Arrow cannot take from views, and many long values can overflow 32-bit offsets.
            words = array.dictionary
            if words.type in (pa.string(), pa.binary(), pa.string_view(), pa.binary_view()):
                words = words.cast(pa.large_binary())
            # Below a null struct, Arrow leaves an index of 0 even if there are no words.
            array = words.take(array.indices) if len(words) else pa.nulls(len(array), words.type)
        elif isinstance(array, pa.RunEndEncodedArray):
            array = pc.run_end_decode(array)
        elif isinstance(array, pa.MapArray):
            # The same buffers as a list of entries, since the list functions refuse a map.
            kind, buffers = pa.list_(array.values.type), array.buffers()[:2]
            return pa.Array.from_buffers(
                kind, len(array), buffers, -1, array.offset, [array.values]
            )
        else:
            return array


def _valid(array: pa.Array) -> np.ndarray:
    valid: np.ndarray = array.is_valid().to_numpy(zero_copy_only=False)
    return valid


def _field(structs: pa.Array, index: int) -> pa.Array:
    """Returns a field, null where the struct is. Arrow forgets that for a run-end encoding."""
    field = _decode(structs.field(index))
    if not structs.null_count or field.type == pa.null():
        return field
    return pa.StructArray.from_arrays([field], ["field"], mask=structs.is_null()).flatten()[0]


def _from_decimals(leaf: Leaf, array: pa.Array) -> pa.Array:
    """Converts decimals to the stored type. Floats go through text, as Arrow's cast misrounds."""
    if types.is_floating(leaf.stored_type):
        text = array.cast(pa.string())
        # Any decimal of up to 15 digits survives a round trip through float64.
        if not pc.any(pc.match_substring_regex(text, r"[1-9](\.?\d){14,}\.?[1-9]")).as_py():
            return text.cast(pa.float64())
    values = cast_decimals([Decimal() if d is None else d for d in array.to_pylist()], leaf.asked)
    return pa.array(values, leaf.stored_type, mask=~_valid(array))


def _to_stored(leaf: Leaf, array: pa.Array) -> pa.Array:
    if types.is_decimal(array.type):
        return _from_decimals(leaf, array)
    if types.is_temporal(array.type):
        array = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    # A dictionary's strings are already large.
    if array.type == pa.large_binary():
        return array
    return array.cast(leaf.stored_type)


def fill_scalar(leaf: Leaf, value: object) -> pa.Scalar:
    """Returns the value that `fill_nulls` gives for a leaf, in the leaf's stored type."""
    feature = leaf.feature()
    filler = fill_value("fill_nulls", leaf.key, value, numpy_dtype(feature))
    return pa.array(filler.astype(feature.dtype.numpy).reshape(1), leaf.stored_type)[0]


def may_become_json(leaf: Leaf) -> bool:
    """Whether nulls in a leaf's lists make it JSON. In a plain numeric list they are an error."""
    is_text = leaf.feature().text or leaf.type == pa.bool_()
    return bool(leaf.within) or ((is_text or leaf.keeps_nulls) and bool(leaf.shape))


def has_nulls_in_lists(array: pa.Array, is_inside: bool = False) -> bool:
    """Whether any list may hold a null. It is quick, and may count nulls outside a slice."""
    array = _decode(array)
    if is_inside and array.null_count:
        return True
    if types.is_struct(array.type):
        return any(
            has_nulls_in_lists(array.field(i), is_inside) for i in range(array.type.num_fields)
        )
    return types.is_nested(array.type) and has_nulls_in_lists(array.values, True)


class _Walk:
    """Goes down from a column to one leaf, noting the lists on the way."""

    def __init__(self, leaf: Leaf, first_row: int, fill: pa.Scalar | None) -> None:
        self.leaf, self.first_row, self.fill = leaf, first_row, fill
        self.offsets: list[np.ndarray] = []
        self.present: np.ndarray | None = None
        self.has_filled = False

    def error(self, index: int, problem: str) -> ValueError:
        return self.explained(MisfitError(index, problem))

    def explained(self, misfit: MisfitError) -> ValueError:
        return misfit.in_row(self.leaf.key, self.first_row + misfit.inside(self.offsets).item)

    def note_nulls(self, array: pa.Array) -> None:
        if not array.null_count:
            return
        if not self.offsets:
            self.present = _valid(array)
        elif self.fill is None:
            problem = "a null inside a list has no form in an Example"
            problem += f"; {option('fill_nulls')} puts a value there"
            reason = "it has nulls inside a list" if may_become_json(self.leaf) else ""
            raise self.explained(MisfitError(int(np.argmin(_valid(array))), problem, "", reason))

    def into_list(self, array: pa.Array, step: Step) -> pa.Array:
        self.note_nulls(array)
        counts = pc.list_value_length(array)
        lengths = (counts.fill_null(0) if counts.null_count else counts).to_numpy()
        # Where there are no items, Arrow can return an invalid array, and then aborts on it.
        items = array.flatten() if lengths.any() else pa.nulls(0, array.type.value_type)
        if step.dims[0] is None:
            self.offsets.append(offsets_of(lengths))
            return items
        size = math.prod(dim or 0 for dim in step.dims)
        valid = _valid(array)
        is_misfit = valid & (lengths != size)
        if is_misfit.any():
            index = int(is_misfit.argmax())
            raise self.error(index, f"a list has {lengths[index]} items, but its shape has {size}")
        if self.offsets and array.null_count:
            # A null of fixed size becomes that many nulls, which are filled further down.
            # It joins slices, because Arrow cannot take from every type.
            items = _decode(items)
            cuts = [0, *(np.cumsum(valid)[~valid] * size), len(items)]
            runs = [items[start:stop] for start, stop in itertools.pairwise(cuts)]
            gap = pa.nulls(size, items.type)
            items = pa.concat_arrays([part for run in runs for part in (gap, run)][1:])
            valid[:] = True
        self.offsets.append(offsets_of(np.where(valid, step.dims[0], 0)))
        for dim in step.dims[1:]:
            self.offsets.append(np.arange(self.offsets[-1][-1] + 1) * (dim or 0))
        return items

    def load_files(self, structs: pa.Array) -> pa.Array:
        content, paths = (pc.struct_field(structs, [name]) for name in ("bytes", "path"))
        wanted = ~_valid(content) & _valid(paths)
        if not wanted.any():
            return content
        loaded = []
        for index in np.flatnonzero(wanted):
            try:
                loaded.append(Path(paths[index].as_py()).read_bytes())
            except OSError as error:
                raise self.error(int(index), f"it holds only a path, and {error}") from error
        large = pa.large_binary()
        return pc.replace_with_mask(content.cast(large), pa.array(wanted), pa.array(loaded, large))

    def as_json(self, array: pa.Array) -> pa.Array:
        """Returns the values as JSON text. Text that is JSON already is checked and kept."""
        if is_json(self.leaf.type):
            values = _decode(array).cast(pa.large_binary()).to_pylist()
        else:
            values = python_values(array, self.leaf.type)
        try:
            texts = pa.array(
                json_texts(self.leaf.key, values, 0, 0, self.leaf.json_reason), pa.large_string()
            )
        except NotJsonError as error:
            raise self.error(error.row, error.problem) from None
        return texts.fill_null("null") if self.offsets else texts

    def values(self, array: pa.Array, fill_rows: bool) -> pa.Array:
        for step in self.leaf.steps:
            array = _decode(array)
            if step.field is None:
                array = self.into_list(array, step)
            else:
                array = self.load_files(array) if step.loads_files else _field(array, step.field)
        array = (
            self.as_json(array) if self.leaf.becomes_json else _to_stored(self.leaf, _decode(array))
        )
        if self.offsets:
            self.note_nulls(array)
        if array.null_count and self.fill is not None and (self.offsets or fill_rows):
            if types.is_floating(self.fill.type) or self.leaf.type == pa.null():
                array = array.cast(self.fill.type)
            array = array.fill_null(self.fill.cast(array.type))
            self.has_filled = True
        return array


def unpack(
    leaf: Leaf, array: pa.Array, first_row: int, fill: pa.Scalar | None, fill_rows: bool
) -> tuple[Column, bool]:
    """Returns a leaf's column, whose values stay an Arrow array, and whether any was filled.

    With `fill_rows`, a column of scalars is filled too. Integers take the type of a float filler,
    and a column of nulls that of any filler.
    """
    walk = _Walk(leaf, first_row, fill)
    try:
        return Column(
            walk.values(array, fill_rows), tuple(walk.offsets), walk.present
        ), walk.has_filled
    except MisfitError as misfit:
        raise walk.explained(misfit) from None
    except pa.ArrowException as error:
        raise ValueError(f"Arrow cannot unpack the column {leaf.key!r}: {error}") from error


def categories_of(array: pa.DictionaryArray) -> Categories:
    """Returns a dictionary's categories, or none if JSON cannot hold their type."""
    words, ordered = array.dictionary, array.type.ordered
    is_text = words.type in (pa.string(), pa.large_string(), pa.string_view())
    if not (is_text or types.is_integer(words.type) or words.type in (pa.float64(), pa.bool_())):
        return Categories()
    listed = (words if ordered else words[:MAX_UNORDERED_CATEGORIES]).to_pylist()
    return Categories(tuple(dict.fromkeys(w for w in listed if w is not None and w == w)), ordered)


def flat_arrays(feature: Feature, unpacked: Column) -> Iterator[pa.Array]:
    """Yields an array for each of the feature's parts."""
    for part in lower(feature, unpacked):
        items = pa.array(part.values) if isinstance(part.values, np.ndarray) else part.values
        yield in_lists(items, part, large=True)


def to_numpy(leaf: Leaf, unpacked: Column) -> Column[np.ndarray]:
    values, present = unpacked.values, unpacked.present
    if values.null_count:
        present = _valid(values)
        stand_in = fill_scalar(leaf, default_fill(leaf.feature().dtype.numpy))
        values = values.fill_null(stand_in.cast(values.type))
    return Column(values.to_numpy(zero_copy_only=False), unpacked.offsets, present)
