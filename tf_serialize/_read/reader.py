"""The Reader class: rows, batches, Datasets and Arrow from TFRecord files."""

from __future__ import annotations

import copy
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from tf_serialize._base.text import as_seed, counted, whole_number
from tf_serialize._columns.decoding import TASK_BYTES, ColumnReader, Cuts
from tf_serialize._columns.forms import RowForm, as_batches, fillers_for, with_python_scalars
from tf_serialize._find import infer
from tf_serialize._find.contents import find_records
from tf_serialize._format.manifest import common_metadata
from tf_serialize._format.shards import metadata_of, open_records
from tf_serialize._fs.storage import Paths, to_paths
from tf_serialize._native.passes import Order, part_size
from tf_serialize._native.records import Records
from tf_serialize._native.views import Selected, View
from tf_serialize._read import views
from tf_serialize._read.element import Element, Pad
from tf_serialize._read.schema import Schema, declared_for_reading
from tf_serialize._read.steps import as_shard
from tf_serialize._read.tensors import with_tensors
from tf_serialize._schema.catalog import Catalog
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import RECORD, Feature, Packing
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value, as_names
from tf_serialize._sources.tfrecords import StoredRows

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from tf_serialize._tf.graph import Dataset

_ARROW_BATCH_BYTES = 8 << 20
# A row in Python takes far more memory than its record.
_MAX_TASK_ROWS = 1024
_HALF_FLOATS = (DType.float16, DType.bfloat16)
_RAW_RECORDS = RecordType.of(Feature("x", DType.string, packing=Packing(RECORD)))


def _refuse_for_raw(**options: object) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise ValueError(f"`{name}` does not apply with raw=True, since a row is only bytes")


class Reader:
    """Reads TFRecord files fast, in any order, as they were when it was opened.

    `reader[i]` is one row. `reader[a:b]` and `reader[[7, 2, 7]]` are batches. It can be pickled,
    and used from several threads and in forked processes. Only `dataset` needs TensorFlow.

    Args:
      path: an output of `write`, or any TFRecord file, folder or pattern, or a list of those.
      split: the split to read, if the path holds splits.
      raw: each row is the bytes of a record, which may be any message.
      columns: the keys to decode. The name of a nested dict stands for all that it holds.
      schema: a `Schema` or a `tf.io` feature spec to decode with; or a `pyarrow.Schema` or a dict
        from key to dtype or `(dtype, shape)`, which changes the stored or inferred one. The
        dtype "tensor" decodes what `tf.io.serialize_tensor` made.
      storage_options: what fsspec needs for the URLs, such as an endpoint or credentials.
    """

    def __init__(
        self,
        path: Paths,
        *,
        split: str | None = None,
        raw: bool = False,
        columns: str | Iterable[str] | None = None,
        schema: Value = None,
        storage_options: Mapping[str, Value] | None = None,
    ) -> None:
        self._is_raw = bool(raw)
        if raw:
            _refuse_for_raw(columns=columns, schema=schema)
        given = declared_for_reading(schema)
        files = find_records(to_paths(path, storage_options), split)
        if raw:
            infer.check_files(files)
            self._catalog = Catalog({"the records": _RAW_RECORDS})
        else:
            self._catalog = infer.catalog_of(files, given, by_stock_ops=False)
        self._columns = None if columns is None else as_names(columns)
        self._defaults = dict(given.defaults)
        self._is_whole = columns is None and not given
        self._records: Records = open_records(files)
        self._pack_fillers: views.PackFillers = ()
        # Only the decoder rounds to these, so a wider dtype in a mix would undo it.
        self._halves = {k for k, f in given.features.items() if f.dtype in _HALF_FLOATS}
        self._metadata = metadata_of(files)
        if given.tensors:
            self._catalog = with_tensors(self._catalog, given.tensors, files, self._records)
        self._prepare()

    def _prepare(self) -> None:
        self._size = len(self._records)
        self._type, _ = self._catalog.for_reading(self._columns, None)
        self._fillers = fillers_for(self._type.features, None, self._defaults)
        self._row_form = RowForm(self._type, self._fillers)
        self._reader = ColumnReader(self._records, list(self._type.features.values()))

    def __getstate__(self) -> dict[str, Value]:
        prepared = ("_type", "_fillers", "_row_form", "_reader", "schema")
        return {name: value for name, value in vars(self).items() if name not in prepared}

    def __setstate__(self, state: dict[str, Value]) -> None:
        vars(self).update(state)
        self._prepare()

    def _stored_rows(self) -> StoredRows:
        """Returns the records and their type, for a `write` that has this Reader as its source."""
        record_type = None if self._is_raw else self._catalog.select(self._columns)
        return StoredRows(
            self._records, self._size, record_type, self._is_whole, self._fillers, self._metadata
        )

    @functools.cached_property
    def schema(self) -> Schema:
        """The schema of the columns that are read."""
        if self._is_raw:
            raise AttributeError("a Reader with raw=True has no schema")
        return Schema(self._catalog.select(self._columns))

    @property
    def metadata(self) -> dict[str, Value]:
        """The `metadata` given to `write`. Of several outputs, the entries that do not conflict."""
        return copy.deepcopy(self._metadata)

    @property
    def files(self) -> list[str]:
        return self._records.paths

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        # Grain compares this with the one in a checkpoint, so it holds no address.
        first, *others = self.files
        more = f" and {counted(len(others), 'other file')}" if others else ""
        kind = "view" if isinstance(self._records, View) else "Reader"
        return f"<{kind} of {counted(self._size, 'record')} in {first}{more}>"

    def _rows(self, indices: Value) -> np.ndarray:
        rows = np.asarray(indices)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise TypeError("an index must be an integer, a slice, or a list of integers")
        if rows.size and not -self._size <= int(rows.min()) <= int(rows.max()) < self._size:
            row = rows.max() if rows.max() >= self._size else rows.min()
            raise IndexError(f"there is no row {row}: the Reader has {counted(self._size, 'row')}")
        rows = rows.astype(np.int64)
        return np.remainder(rows, max(self._size, 1), out=rows)

    def _view(self, records: Records, record_type: RecordType | None = None) -> Reader:
        """Returns a copy that reads `records`. Without a `record_type`, it keeps this schema."""
        view = copy.copy(self)
        view._records = records
        if record_type:
            view._catalog, view._columns = Catalog({"the view": record_type}), None
            features = record_type.features
            view._defaults = {
                key: value
                for key, value in self._defaults.items()
                if key in features and features[key].masked
            }
            view._pack_fillers = tuple(pair for pair in self._pack_fillers if pair[0] in features)
            view._is_whole = False
        view._prepare()
        return view

    def _type_to_cut(self) -> RecordType:
        if self._is_raw:
            raise ValueError("a Reader with raw=True has no keys to cut")
        return self._catalog.select(self._columns)

    def select(self, rows: slice | Sequence[int] | Sequence[bool] | np.ndarray) -> Reader:
        """Returns a view of some rows: their numbers in any order, a slice, or a bool for each."""
        chosen: range | np.ndarray
        if isinstance(rows, slice):
            chosen = range(self._size)[rows]
        elif (given := views.as_mask_or_numbers(rows, self._size)).dtype == bool:
            chosen = np.flatnonzero(given)
        else:
            chosen = self._rows(given)
        return self._view(Selected(self._records, chosen))

    def windows(self, keys: str | Iterable[str], size: int, step: int | None = None) -> Reader:
        """Returns a view of windows along the first dimension of `keys`, as `tf.signal.frame`.

        Args:
          keys: one key or several, which have one length in each row. The other features repeat.
          size: the length of a window. A shorter row gives none.
          step: how far each window begins after the one before. The default is `size`.
        """
        return self._view(*views.windows(self._records, self._type_to_cut(), keys, size, step))

    def pack(
        self,
        keys: str | Iterable[str],
        length: int,
        split: bool = False,
        pad: Mapping[str, Value] | None = None,
    ) -> Reader:
        """Returns a view that has only `keys`, joined into rows of `length`, and two added keys.

        `segment_ids` counts the segments of a row from 1, and is 0 where the row is filled up.
        `positions` counts from 0 in each segment.

        Args:
          keys: one key or several, which have one length in each row.
          length: the length of every row of the view.
          split: lays the rows end to end, and cuts them anywhere. Otherwise only a row that is
            longer than `length` is cut.
          pad: a dict from key to filler, such as `{"labels": -100}`. Other keys get zeros.
        """
        records, record_type, fillers = views.packed(
            self._records, self._type_to_cut(), keys, length, split, pad
        )
        view = self._view(records, record_type)
        view._pack_fillers += fillers
        return view

    def __getitem__(self, index: SupportsIndex | slice | Sequence[int] | np.ndarray) -> Value:
        rows: range | np.ndarray
        if isinstance(index, slice):
            rows = range(self._size)[index]
            rows = rows if rows.step == 1 else np.arange(rows.start, rows.stop, rows.step)
        elif hasattr(index, "__index__") and not np.ndim(index):  # type: ignore[arg-type]
            row = operator.index(index)
            if not -self._size <= row < self._size:
                raise IndexError(
                    f"there is no row {row}: the Reader has {counted(self._size, 'row')}"
                )
            return self._row_form.rows(self._reader.read(np.array([row % self._size])))[0]
        else:
            rows = self._rows(index)
        (batch,) = as_batches(
            self._type.features, self._reader.read(rows), [range(len(rows))], self._fillers
        )
        return self._type.tree.pack(batch)

    def __getitems__(self, indices: Sequence[int]) -> list[Value]:
        """Returns a list of rows, which are read together. PyTorch's DataLoader calls this."""
        rows = self._row_form.rows(self._reader.read(self._rows(indices)))
        return list(map(with_python_scalars, rows))

    def __iter__(self) -> Iterator[Value]:
        chunks = self._reader.chunks(
            TASK_BYTES, lambda columns, _: self._row_form.rows(columns), _MAX_TASK_ROWS
        )
        return itertools.chain.from_iterable(chunks)

    def _plan(
        self,
        size: int,
        shuffle: bool,
        seed: int,
        epoch: int,
        shard: tuple[int, int] | None,
        start: int,
        drop: bool,
    ) -> tuple[Order, range]:
        """Checks the arguments. Returns the order, and the positions in it that are to be read."""
        part, num_parts = (0, 1) if shard is None else as_shard(shard)
        order = Order(
            bool(shuffle), as_seed(seed), whole_number("epoch", epoch, 0), part, num_parts
        )
        count = part_size(self._size, part, num_parts)
        start = whole_number("start", start, 0, count)
        if not drop:
            return order, range(start, count)
        # The shortest part decides, so that no worker waits for another's last batch.
        return order, range(start, start + max(self._size // num_parts - start, 0) // size * size)

    def batches(
        self,
        batch_size: int,
        *,
        label: str | Iterable[str] | None = None,
        pad: Pad = None,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        shard: tuple[int, int] | None = None,
        start: int = 0,
        drop_remainder: bool = False,
    ) -> Iterator[Value]:
        """Returns an iterator over one epoch, in NumPy batches. Threads decode ahead of it.

        Args:
          batch_size: the rows in a batch.
          label: a key, or several. Batches are then `(the other features, the label)`.
          pad: True makes every ragged or missing feature dense, with zeros. A dict from key to
            filler does so for the keys that it names.
          shuffle: shuffles over all the files. The order follows from `seed`, `epoch` and `shard`.
          seed: any 64-bit integer.
          epoch: gives another order for the same seed.
          shard: `(i, n)` reads the i-th of n parts, which differ in size by at most one row.
          start: skips this many rows of the part's epoch, without reading them.
          drop_remainder: gives only full batches, and equally many in every part.
        """
        element = element_of(self, label, pad)
        size = whole_number("batch_size", batch_size, 1)
        order, rows = self._plan(size, shuffle, seed, epoch, shard, start, drop_remainder)
        return element.batches(order, Cuts.of(rows, size))

    def dataset(
        self,
        batch_size: int | None = None,
        *,
        label: str | Iterable[str] | None = None,
        pad: Pad = None,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int | None = None,
        shard: tuple[int, int] | None = None,
        start: int = 0,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Returns a `tf.data.Dataset` that runs no Python, in the same order as `batches`.

        The arguments are those of `batches`. Without a `batch_size` it gives single rows. Without
        an `epoch`, each pass over a shuffled Dataset has a new order.
        """
        from tf_serialize._tf.batches import batches_dataset

        element = element_of(self, label, pad)
        size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        order, rows = self._plan(
            size or 1, shuffle, seed, 0 if epoch is None else epoch, shard, start, drop_remainder
        )
        features, fillers, pack = element.plan()
        fresh = order.shuffle and epoch is None
        return batches_dataset(
            element.records_for(order),
            features,
            pack,
            fillers,
            order,
            fresh,
            rows,
            size,
            drop_remainder,
        )

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Streams the rows in the written order, to Polars, DuckDB or whatever takes Arrow."""
        return self._arrow_reader().__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        """Returns all the rows as a table. A nested dict or tuple is a struct."""
        return self._arrow_reader().read_all()

    def to_pandas(self) -> pd.DataFrame:
        """Returns all the rows as a frame, with the columns in the order that they were written."""
        table = self.to_arrow()
        from tf_serialize._columns.pandas_out import as_frame

        return as_frame(self._type, table)

    def _arrow_reader(self) -> pa.RecordBatchReader:
        import pyarrow as pa

        from tf_serialize._columns.arrow_out import as_record_batch

        finish = functools.partial(as_record_batch, self._type)
        schema = finish(self._reader.read(range(0))).schema
        batches = self._reader.chunks(_ARROW_BATCH_BYTES, lambda columns, _: finish(columns))
        return pa.RecordBatchReader.from_batches(schema, batches)


def mix(readers: Iterable[Reader], weights: Iterable[float]) -> Reader:
    """Returns the shortest view in which each Reader has its share of the rows, and all appear.

    The rows of a Reader are repeated evenly, and one whose weight is zero is left out. The
    schemas are joined as those of several outputs are.
    """
    # A Reader is iterable too.
    given = [] if isinstance(readers, Reader) else list(readers)
    if not given or not all(isinstance(reader, Reader) for reader in given):
        raise TypeError("`readers` is a list of one or more Readers")
    shares, sources = views.shares_of(weights, len(given)), {}
    for number, (reader, share) in enumerate(zip(given, shares, strict=True)):
        if share and not len(reader):
            raise ValueError(f"Reader {number} has no rows, so its weight must be zero")
        if share:
            sources[f"Reader {number}"] = reader
    if len({(r._is_raw, repr(sorted(r._defaults.items()))) for r in sources.values()}) > 1:
        raise ValueError("the Readers must agree in `raw`, and in the defaults of their schemas")
    types = {name: reader._catalog.select(reader._columns) for name, reader in sources.items()}
    joined, parts = Catalog(types).select(), []
    for name, reader in sources.items():
        own = types[name].features
        for key in reader._halves & own.keys():
            if joined.features[key].dtype is not own[key].dtype:
                raise ValueError(
                    f"the `schema` of {name} reads {key!r} as {own[key].dtype.name}, but the mix "
                    f"has {joined.features[key].dtype.name}. Give every Reader that schema"
                )
        records = reader._records
        parts.append(records if reader._is_whole else views.as_source(records, types[name], joined))
    first = next(iter(sources.values()))
    view = first._view(views.mixed(parts, list(filter(None, shares))), joined)
    view._pack_fillers = tuple(f for reader in sources.values() for f in reader._pack_fillers)
    view._halves = {key for reader in sources.values() for key in reader._halves}
    view._metadata = common_metadata([reader._metadata for reader in sources.values()])
    return view


def arrow_batches(reader: Reader) -> pa.RecordBatchReader:
    """Streams the rows as Arrow. Unlike the C interface, this keeps the types of errors."""
    return reader._arrow_reader()


def element_of(
    reader: Reader, label: str | Iterable[str] | None, pad: Pad, is_transformed: bool = False
) -> Element:
    if reader._is_raw and not is_transformed:
        _refuse_for_raw(label=label, pad=pad)
    views.check_packed_fillers(reader._pack_fillers, pad)
    names = label if isinstance(label, str | None) else as_names(label)
    return Element(reader._records, reader._catalog, reader._columns, reader._defaults, names, pad)
