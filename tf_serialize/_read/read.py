"""Reads an output, or another tool's TFRecord files, with stock TensorFlow ops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tf_serialize._base.optional import is_instance
from tf_serialize._base.text import whole_number
from tf_serialize._columns.decoding import TASK_BYTES, ColumnReader
from tf_serialize._columns.forms import fillers_for
from tf_serialize._find import infer
from tf_serialize._find.contents import find_records
from tf_serialize._find.zips import refuse_zipped
from tf_serialize._format.shards import ShardFile, open_records, scan
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.storage import Paths, as_list, stock_ops_open, to_paths
from tf_serialize._read.schema import declared_for_reading
from tf_serialize._read.tensors import with_tensors
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value

if TYPE_CHECKING:
    from tf_serialize._tf.graph import Dataset


def _stock_paths(given: Paths) -> list[FilePath]:
    paths = as_list(given)
    if other := next((path for path in paths if not stock_ops_open(path)), None):
        raise ValueError(
            f"TensorFlow's own ops cannot open {str(other).partition('://')[0]}:// URLs, and "
            "`read` uses no others. Use tfs.Reader(path).dataset(...)"
        )
    return to_paths(paths)


def _check_exact_values(files: Sequence[ShardFile], record_type: RecordType) -> None:
    """Decodes the float64 features once, since stock ops could not name a faulty record."""
    features = [feature for feature in record_type.features.values() if feature.is_exact_float64]
    if not features:
        return
    for _ in ColumnReader(open_records(files), features).chunks(TASK_BYTES, lambda *_: None):
        pass


def read(
    path: Paths,
    *,
    split: str | None = None,
    batch_size: int | None = None,
    columns: str | Iterable[str] | None = None,
    label: str | Iterable[str] | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    drop_remainder: bool = False,
    schema: Value = None,
) -> Dataset:
    """Returns the data in TFRecord files, parsed. The Dataset uses stock ops only.

    Args:
      path: an output of `write`, or any TFRecord file, folder or pattern, or a list of those.
      split: as for `Reader`.
      batch_size: the records in a batch, or None for single rows.
      columns: the keys to parse. The name of a nested dict stands for all that it holds.
      label: a key, or several. Elements are then `(the other features, the label)`.
      shuffle: shuffles across and within shards, anew in each epoch.
      seed: makes the shuffle repeatable.
      drop_remainder: drops a last, smaller batch.
      schema: as for `Reader`.
    """
    from tf_serialize._tf.read import parsed_dataset

    if batch_size is not None and not is_instance(batch_size, "tensorflow", "Tensor", "Variable"):
        batch_size = whole_number("batch_size", batch_size, 1)
    given, files = declared_for_reading(schema), find_records(_stock_paths(path), split)
    refuse_zipped(file.path for file in files)
    catalog = infer.catalog_of(files, given, by_stock_ops=True)
    if given.tensors:
        catalog = with_tensors(catalog, given.tensors, files, open_records(files))
    record_type, pack = catalog.for_reading(columns, label)
    if not given.is_whole and infer.stored_catalog(files) is None:
        _check_exact_values(files, record_type)
    # Unless the files are counted, no overwrite is noticed, nor the records that TensorFlow drops
    # between compressed streams.
    if any(file.manifest or (file.compression and file.path.is_local) for file in files):
        scan([file for file in files if file.summary is None], survey=False, index=False)
    defaults = fillers_for(record_type.features, None, given.defaults)
    return parsed_dataset(
        files, record_type, pack, defaults, batch_size, shuffle, seed, drop_remainder, bool(given)
    )
