"""Writes a tf.data.Dataset. The whole loop runs inside TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import tensorflow as tf

from tf_serialize._columns.options import DataOptions
from tf_serialize._model.dtypes import DType
from tf_serialize._model.feature import DENSE, known_size
from tf_serialize._model.optional import no_autograph
from tf_serialize._model.record_type import RecordType
from tf_serialize._model.structure import Tree, Value, flatten, select
from tf_serialize._native.writer import NativeWriter
from tf_serialize._store.output import Source
from tf_serialize._tf.fit import fitted_arguments
from tf_serialize._tf.library import CPU, ops
from tf_serialize._tf.masked import Masked, masked, unmasked
from tf_serialize._tf.origin import record_type_of_records
from tf_serialize._tf.specs import record_type_of

# Larger batches are no faster, and are much slower for strings of tens of kilobytes.
_BATCH_BYTES = 2 << 20
_MAX_BATCH_ROWS = 4096
# Rows of unknown size can suddenly grow, so their batches stay shorter.
_MAX_ADAPTIVE_ROWS = 512
# Dense rows are first stacked by this many, which spreads the cost of grouping them. Twice as
# many would be faster for tiny rows, but rows of 4 MB would then take 300 MB.
_STACK = 8


def _run(dataset: tf.data.Dataset, step: Callable[[Value], tf.Tensor]) -> None:
    with tf.device(CPU):
        dataset.reduce(tf.constant(0, tf.int64), no_autograph(lambda _, element: step(element)))


def _run_in_adaptive_batches(rows: tf.data.Dataset, step: Callable[[Value], tf.Tensor]) -> None:
    """Sizes each batch by the bytes of the one before, starting small."""
    specs = tf.nest.flatten(rows.element_spec)
    stack = _STACK if all(isinstance(spec, tf.TensorSpec) for spec in specs) else 1
    with tf.device(CPU):
        count = tf.Variable(1, dtype=tf.int64, trainable=False)

    @no_autograph
    def join(_: tf.Tensor, window: tf.data.Dataset) -> tf.data.Dataset:
        return window.rebatch(_MAX_ADAPTIVE_ROWS) if stack > 1 else window.batch(_MAX_ADAPTIVE_ROWS)

    def step_and_adapt(batch: Value) -> tf.Tensor:
        fitting = count * _BATCH_BYTES // tf.maximum(step(batch), 1)
        most = tf.minimum(2 * count, _MAX_ADAPTIVE_ROWS // stack)
        return count.assign(tf.clip_by_value(fitting, 1, most))

    # tf.data asks for a window's size once for each key, so the size is the key. It must change
    # only between windows, or rows would change places; hence nothing may fetch ahead.
    batches = (rows.batch(stack) if stack > 1 else rows).group_by_window(
        no_autograph(lambda *_: count.read_value()),
        join,
        window_size_func=no_autograph(lambda key: key),
    )
    in_step = tf.data.Options()
    in_step.experimental_optimization.inject_prefetch = False
    in_step.experimental_slack = False
    _run(batches.with_options(in_step), step_and_adapt)


def _count(dataset: tf.data.Dataset, rows_each: int | None) -> int | None:
    elements = int(dataset.cardinality())
    return elements * rows_each if elements >= 0 and rows_each is not None else None


def _source(
    run: Callable[[int], None], count: int | None, record_type: RecordType | None
) -> Source:
    """`run` writes everything, given the writer's handle."""

    def write(writer: NativeWriter) -> RecordType | None:
        try:
            writer.interruptibly(lambda: run(writer.handle))
        except tf.errors.OpError as error:
            # If the writer itself has failed, its own error is clearer than the graph's long one.
            raise writer.release() or error from None
        return record_type

    return Source(write, count, record_type)


def write_records(records: Value, handle: int) -> tf.Tensor:
    with tf.device(CPU):
        return ops.tfs_write_records(tf.convert_to_tensor(records, tf.string), handle)


def _can_stack(spec: tf.TypeSpec) -> bool:
    """Whether `Dataset.batch` takes any such rows, and keeps the shape of each."""
    return isinstance(spec, tf.RaggedTensorSpec) or bool(spec.shape.is_fully_defined())


def _without_others(dataset: tf.data.Dataset, kept: Tree) -> tf.data.Dataset:
    # Dataset.map unpacks a plain tuple.
    unpacked = type(dataset.element_spec) is tuple
    return dataset.map(no_autograph(lambda *x: kept.pack(flatten(x if unpacked else x[0])[0])))


def _features_source(dataset: tf.data.Dataset, options: DataOptions) -> Source:
    wrapped, tree = flatten(dataset.element_spec)
    kept = (
        tree if options.columns is None else tree.keep(select("columns", options.columns, wrapped))
    )
    assert kept
    if kept != tree:
        dataset = _without_others(dataset, kept)
        wrapped, _ = flatten(dataset.element_spec)
    specs = [s.values if isinstance(s, Masked.Spec) else s for s in wrapped.values()]
    shapes = [getattr(spec, "shape", tf.TensorShape(None)) for spec in specs]
    masks = [s.present.shape for s in wrapped.values() if isinstance(s, Masked.Spec)]
    batched = options.batched
    if batched is None:
        if not options.rows_by_default and not any(shape.rank == 0 for shape in shapes + masks):
            raise ValueError(
                "no feature of this Dataset is a scalar, so its elements could be rows or "
                "batches: pass batched=False or batched=True"
            )
        batched = False
    record_type = record_type_of(dataset.element_spec, bool(batched))
    record_type = record_type.with_options(options.encodings, options.sequences)
    features = record_type.features.values()

    def write_all(handle: int) -> None:
        def step(element: Value) -> tf.Tensor:
            arguments, _ = fitted_arguments(record_type, element)
            return ops.tfs_write_examples(writer=handle, **arguments)

        if batched or not all(map(_can_stack, specs)) or any(f.stores_shape for f in features):
            # The writer gathers single rows into blocks, and nothing need be padded.
            _run(dataset, step)
        elif all(f.kind == DENSE and f.dtype is not DType.string for f in features):
            row_bytes = sum(known_size(f.shape) * f.dtype.numpy.itemsize for f in features)
            _run(dataset.batch(min(_BATCH_BYTES // (row_bytes + 1) + 1, _MAX_BATCH_ROWS)), step)
        else:
            _run_in_adaptive_batches(dataset, step)

    return _source(write_all, _count(dataset, shapes[0][0] if batched else 1), record_type)


def dataset_source(dataset: tf.data.Dataset, options: DataOptions) -> Source:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("this Dataset never ends; remove repeat(), or add take()")
    options.refuse("a Dataset", "fill_nulls", "csv_options")
    spec = dataset.element_spec
    if not (isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string):
        return _features_source(dataset, options)
    options.refuse("a Dataset of ready records", "encodings", "sequences", "columns")
    run = _run_in_adaptive_batches if spec.shape.rank == 0 else _run
    return _source(
        lambda handle: run(dataset, lambda records: write_records(records, handle)),
        _count(dataset, spec.shape.num_elements()),
        record_type_of_records(dataset),
    )


def tensors_source(values: Mapping[str, Value], tree: Tree, options: DataOptions) -> Source:
    """Writes one batch that holds ragged, sparse or masked tensors."""
    # TensorFlow's own conversion would drop masks, and round Python floats to float32.
    batch = tree.pack({key: masked(unmasked(key, value)) for key, value in values.items()})
    dataset = tf.data.Dataset.from_tensors(batch)
    return dataset_source(dataset, replace(options, batched=True, columns=None))
