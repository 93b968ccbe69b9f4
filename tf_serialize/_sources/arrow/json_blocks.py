"""The fast route for JSON: pyarrow parses a piece of a file with the types that are known so far.

Its result counts only if it would leave the schema as it is, and holds nothing that pyarrow may
have changed. Any other piece takes the exact route, which also finds every error.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tf_serialize._native.screening import count_lines, doubtful_numbers
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import SPARSE, Feature, Shape
from tf_serialize._schema.structure import Tree
from tf_serialize._sources.arrow.source import BatchWriter, Stream
from tf_serialize._sources.json_text import Piece, exact_number
from tf_serialize._sources.sink import Sink

# Below these, an integer among floats is not rounded.
_LARGEST = {DType.float64: 2**53, DType.float32: 2**24}


class _UnfitError(Exception):
    """The piece does not fit the known types, and must take the exact route."""


def _value_type(feature: Feature) -> pa.DataType:
    if feature.info.keys() - {"names"} or feature.kind == SPARSE:
        raise _UnfitError
    if feature.dtype is DType.string:
        return pa.string()
    if feature.dtype in _LARGEST:
        return pa.float64()
    if feature.dtype.numpy.kind not in "biu":
        raise _UnfitError
    return pa.from_numpy_dtype(feature.dtype.numpy)


def _in_lists(kind: pa.DataType, shape: Shape, is_sized: bool) -> pa.DataType:
    for size in reversed(shape):
        kind = pa.list_(kind, size if size and is_sized else -1)
    return kind


class KnownTypes:
    """A snapshot of a sink's schema, as Arrow types. Any thread may call `parse`."""

    def __init__(self, sink: Sink) -> None:
        growth, self.state = sink.growth, sink.state
        self._features = {key: f for key, f in growth.features.items() if key in sink.keys}
        self._untyped = {key for key in self._features if not growth.typed(key)}
        self._unnoted = {key: growth.still_fitting(key) for key in self._features}
        self._has_floats = any(f.dtype in _LARGEST for f in self._features.values())
        self._row: pa.DataType | None = None
        try:
            tree = growth.tree.keep(self._features) or Tree("none")
            # pyarrow parses no list of a fixed size, so those are cast.
            row, self._sized_row = (self._type_of(tree, "", 0, sized) for sized in (False, True))
            # This refuses a filler of the wrong type even where there is nothing to fill.
            self._writer = BatchWriter(Stream("", pa.schema(self._sized_row), lambda _: ()), sink)
        except (_UnfitError, ValueError):
            return
        self._row = row
        # If `columns` names only known top-level columns, all other fields can be ignored.
        wanted = sink.options.columns
        self._ignores_others = wanted is not None and all(
            name in self._features and "/" not in name for name in wanted
        )

    def _type_of(self, tree: Tree, key: str, depth: int, is_sized: bool) -> pa.DataType:
        """Returns the Arrow type at `key`, for the items of lists that lie `depth` deep."""
        if tree.kind == "feature" and key == tree.name:
            feature = self._features[key]
            if len(feature.within) != depth or len(feature.shape) < depth:
                raise _UnfitError
            return _in_lists(_value_type(feature), feature.shape[depth:], is_sized)
        if tree.kind != "dict":
            raise _UnfitError
        inside = (f for own, f in self._features.items() if own.startswith(f"{key}/"))
        lists = next((f.shape[depth : depth + f.within.count(key)] for f in inside), ())
        fields = [
            (name, self._type_of(child, own, depth + len(lists), is_sized))
            for name, child in tree.children
            for own in [f"{key}/{name}" if key else name]
        ]
        return _in_lists(pa.struct(fields), lists, is_sized)

    def _leaves(
        self, array: pa.Array, key: str, lists: tuple[pa.Array, ...] = ()
    ) -> Iterator[tuple[str, tuple[pa.Array, ...], pa.Array]]:
        """Yields each feature's key, the lists around its values, and the values."""
        if lists and array.null_count:
            raise _UnfitError
        if pa.types.is_struct(array.type):
            for field, child in zip(array.type, array.flatten(), strict=True):
                yield from self._leaves(child, f"{key}/{field.name}" if key else field.name, lists)
        elif pa.types.is_list(array.type):
            yield from self._leaves(array.values, key, (*lists, array))
        else:
            yield key, lists, array

    def _check(self, key: str, lists: tuple[pa.Array, ...], values: pa.Array) -> None:
        feature = self._features[key]
        for size, level in zip(feature.shape, lists, strict=True):
            lengths = np.diff(level.offsets.to_numpy())
            if size is not None and (level.null_count or (lengths != size).any()):
                raise _UnfitError
        if values.null_count == len(values):
            return
        if key in self._untyped:
            raise _UnfitError
        if feature.dtype in _LARGEST:
            numbers = (values.drop_null() if values.null_count else values).to_numpy()
            # NaN fails this too.
            if (
                not -_LARGEST[feature.dtype]
                < numbers.min()
                <= numbers.max()
                < _LARGEST[feature.dtype]
            ):
                raise _UnfitError
        elif feature.dtype.is_integer and (unnoted := self._unnoted[key]):
            low, high = pc.min_max(values).as_py().values()
            is_past_floats = DType.float64 in unnoted and max(-low, high) > 2**53
            if is_past_floats or (DType.uint64 in unnoted and low < 0):
                raise _UnfitError

    def _read(self, content: np.ndarray, row: pa.DataType) -> pa.StructArray:
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(content)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(row),
                unexpected_field_behavior="ignore" if self._ignores_others else "error",
            ),
        )
        # Older versions of pyarrow take text that is not UTF-8.
        table.validate(full=True)
        (batch,) = table.combine_chunks().to_batches()
        return batch.to_struct_array()

    def _rows(self, piece: Piece, objects: int) -> pa.StructArray:
        """Parses a piece into rows. `objects` is the number of lines that begin with a brace."""
        if not piece.is_in_array:
            rows = self._read(piece.content, self._row)
        else:
            items = piece.content.tobytes().rstrip(b" \t\r\n").removesuffix(b",")
            wrapped = np.frombuffer(b'{"":[%s]}' % items, np.uint8)
            (rows,) = self._read(wrapped, pa.struct([("", pa.list_(self._row))])).field(0)
            rows, objects = rows.values, len(rows)
        # Older versions of pyarrow stop in silence at a stray bracket.
        if len(rows) != objects or rows.null_count:
            raise _UnfitError
        return rows

    def parse(self, piece: Piece) -> tuple[pa.RecordBatch, int] | None:
        """Returns the piece's rows and the number of its line ends, or None if it is unfit."""
        if self._row is None:
            return None
        lines, braces = count_lines(piece.content)
        doubtful = doubtful_numbers(piece.content) if self._has_floats else []
        try:
            if doubtful is None or "-0" in doubtful:
                return None
            if not all(isinstance(exact_number(number), float) for number in doubtful):
                return None
            rows = self._rows(piece, braces + 1)
            for leaf in self._leaves(rows, ""):
                self._check(*leaf)
            rows = rows.cast(self._sized_row)
        except (_UnfitError, pa.ArrowException, ValueError, ArithmeticError):
            return None
        return pa.RecordBatch.from_struct_array(rows), lines

    def write(self, writer: NativeWriter, batch: pa.RecordBatch) -> None:
        """Writes a batch from `parse`. It fits the schema, so the sink need not observe it."""
        self._writer.write(writer, batch)
