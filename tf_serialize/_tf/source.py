"""Writes a tf.data.Dataset. The whole loop runs inside TensorFlow, less any needless steps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

import tensorflow as tf

from tf_serialize._columns.options import DataOptions
from tf_serialize._model.feature import RAGGED
from tf_serialize._model.optional import no_autograph
from tf_serialize._model.record_type import RecordType
from tf_serialize._model.structure import Tree, Value, flatten, select
from tf_serialize._native.writer import NativeWriter
from tf_serialize._store.staging import Source
from tf_serialize._tf.declared import as_arrays, declared_type, type_of_ready_records
from tf_serialize._tf.fit import fitted_arguments
from tf_serialize._tf.library import CPU, ops
from tf_serialize._tf.masked import Masked, masked
from tf_serialize._tf.origin import SerializingMap, record_type_of_records, serializing_map
from tf_serialize._tf.slices import slices_of
from tf_serialize._tf.specs import record_type_of
from tf_serialize._tf.tensors import filled_tensor

# Larger batches are no faster, and are much slower for strings of tens of kilobytes.
_BATCH_BYTES = 2 << 20
_MAX_BATCH_ROWS = 4096
# Rows of unknown size can suddenly grow, so their batches stay shorter.
_MAX_ADAPTIVE_ROWS = 512
# Dense rows are first stacked by this many, which spreads the cost of grouping them. Twice as
# many would be faster for tiny rows, but rows of 4 MB would then take 300 MB.
_STACK = 8
# How the messages of the encoder begin, unlike those of the files.
_ENCODER_ERROR = "feature "


def _run(dataset: tf.data.Dataset, step: Callable[[Value], tf.Tensor]) -> None:
    @no_autograph
    def reducer(_: tf.Tensor, element: Value) -> tf.Tensor:
        state = step(element)
        # With any other shape than that of the first state, `reduce` would trace this again.
        state.set_shape([])
        return state

    with tf.device(CPU):
        dataset.reduce(tf.constant(0, tf.int64), reducer)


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
    run: Callable[[int], None],
    count: int | None,
    record_type: RecordType | None,
    replaces_map: bool = False,
) -> Source:
    """`run` writes everything, given the writer's handle."""

    def write(writer: NativeWriter) -> RecordType | None:
        try:
            writer.interruptibly(lambda: run(writer.handle))
        except tf.errors.OpError as error:
            own = writer.release()
            # A map reports a bad feature as TensorFlow's error, so what stands in for it does too.
            if replaces_map and str(own).startswith(_ENCODER_ERROR):
                raise
            # If the writer itself has failed, its own error is clearer than the graph's long one.
            raise own or error from None
        return record_type

    return Source(write, count, record_type)


def write_records(records: Value, handle: int) -> tf.Tensor:
    with tf.device(CPU):
        return ops.tfs_write_records(tf.convert_to_tensor(records, tf.string), handle)


def _values_spec(spec: tf.TypeSpec) -> tf.TypeSpec:
    return spec.values if isinstance(spec, Masked.Spec) else spec


def _can_stack(spec: tf.TypeSpec) -> bool:
    """Whether `Dataset.batch` takes any such rows, and keeps the shape of each."""
    return isinstance(spec, tf.RaggedTensorSpec) or bool(spec.shape.is_fully_defined())


def _run_stacked(
    rows: tf.data.Dataset, specs: Collection[tf.TypeSpec], step: Callable[[Value], tf.Tensor]
) -> None:
    """`specs` are those of a row's values, without their masks."""
    if all(isinstance(spec, tf.TensorSpec) and spec.dtype != tf.string for spec in specs):
        row_bytes = sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)
        _run(rows.batch(min(_BATCH_BYTES // (row_bytes + 1) + 1, _MAX_BATCH_ROWS)), step)
    else:
        _run_in_adaptive_batches(rows, step)


def _places(element_spec: Value) -> dict[str, int]:
    """For each key, the place of its value among an element's flattened leaves."""
    places = list(range(len(tf.nest.flatten(element_spec))))
    return flatten(tf.nest.pack_sequence_as(element_spec, places))[0]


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
    slices, whole_spec = slices_of(dataset), dataset.element_spec
    if kept != tree:
        dataset = _without_others(dataset, kept)
        wrapped, _ = flatten(dataset.element_spec)
    specs = [_values_spec(spec) for spec in wrapped.values()]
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
    record_type, cast = declared_type(record_type_of(dataset.element_spec, bool(batched)), options)
    stores_shapes = any(feature.stores_shape for feature in record_type.features.values())

    def write_all(handle: int) -> None:
        def step(element: Value) -> tf.Tensor:
            arguments, _ = fitted_arguments(record_type, cast(element))
            return ops.tfs_write_examples(writer=handle, **arguments)

        if slices and slices.batched == bool(batched) and not stores_shapes:
            places = _places(whole_spec)
            slices.feed({key: places[key] for key in wrapped}, step)
        elif batched or stores_shapes or not all(map(_can_stack, specs)):
            # The writer gathers single rows into blocks, and nothing need be padded.
            _run(dataset, step)
        else:
            _run_stacked(dataset, specs, step)

    return _source(write_all, _count(dataset, shapes[0][0] if batched else 1), record_type)


def _encodes_stacked(found: SerializingMap, specs: Mapping[str, tf.TypeSpec]) -> bool:
    """Whether a call on single rows gives the same records, and errors, on a stack of them."""
    if found.call.rows != "single" or found.has_checks or not all(map(_can_stack, specs.values())):
        return False
    features = found.call.record_type.features if found.call.record_type else {}
    # A stack of ragged rows is ragged, though each row may pass for a dense one.
    return not any(
        f.stores_shape or (isinstance(specs[key], tf.RaggedTensorSpec) and f.kind != RAGGED)
        for key, f in features.items()
    )


def _write_without_map(found: SerializingMap, handle: int) -> None:
    """Encodes the map's input straight into frames."""
    dataset, call, places = found.features, found.call, found.places

    def picked(element: Value) -> dict[str, Value]:
        leaves = tf.nest.flatten(element)
        return {key: leaves[place] for key, place in places.items()}

    def value_specs() -> dict[str, tf.TypeSpec]:
        return {key: _values_spec(spec) for key, spec in picked(dataset.element_spec).items()}

    def write(values: Mapping[str, Value], rows: str = "batch") -> tf.Tensor:
        return ops.tfs_write_examples(writer=handle, **call.make_arguments(values, rows))

    slices = None if found.has_checks else slices_of(dataset)
    if slices and (
        call.rows == "batch" if slices.batched else _encodes_stacked(found, value_specs())
    ):
        slices.feed(places, write)
        return
    used = sorted(set(places.values()))
    if call.rows == "single" and len(used) < len(tf.nest.flatten(dataset.element_spec)):
        # What the call does not use may be large, or impossible to stack.
        dataset = dataset.map(no_autograph(lambda *x: tuple(tf.nest.flatten(x)[i] for i in used)))
        places = {key: used.index(place) for key, place in places.items()}
    if _encodes_stacked(found, value_specs()):
        _run_stacked(dataset, value_specs().values(), lambda batch: write(picked(batch)))
    else:
        _run(dataset, lambda element: write(picked(element), call.rows))


def _write_ready_records(dataset: tf.data.Dataset, handle: int) -> None:
    if slices := slices_of(dataset):
        slices.feed({"records": 0}, lambda batch: write_records(batch["records"], handle))
    else:
        run = _run_in_adaptive_batches if dataset.element_spec.shape.rank == 0 else _run
        run(dataset, lambda records: write_records(records, handle))


def dataset_source(dataset: tf.data.Dataset, options: DataOptions) -> Source:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("this Dataset never ends; remove repeat(), or add take()")
    options.refuse("a Dataset", "fill_nulls", "csv_options")
    spec = dataset.element_spec
    if not (isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string):
        return _features_source(dataset, options)
    options.refuse("a Dataset of ready records", "encodings", "sequences", "columns")
    count = _count(dataset, spec.shape.num_elements())
    record_type = type_of_ready_records(record_type_of_records(dataset), options)
    if found := serializing_map(dataset):
        return _source(partial(_write_without_map, found), count, record_type, replaces_map=True)
    return _source(partial(_write_ready_records, dataset), count, record_type)


def tensors_source(values: Mapping[str, Value], tree: Tree, options: DataOptions) -> Source:
    """Writes one batch that holds ragged, sparse or masked tensors."""
    # TensorFlow's own conversion would drop masks, and round Python floats to float32.
    tensors, infos = {}, {}
    for key, value in values.items():
        if (
            isinstance(value, Masked)
            and key in options.named_fills
            and value.values.shape.rank == 1
        ):
            value = as_arrays(value)
        if isinstance(value, Masked):
            tensors[key] = value
        else:
            column, infos[key] = filled_tensor(key, value, options)
            tensors[key] = masked(column)
    dataset = tf.data.Dataset.from_tensors(tree.pack(tensors))
    source = dataset_source(dataset, replace(options, batched=True, columns=None, fill_nulls=None))
    assert source.record_type
    final = source.record_type.map(lambda f: replace(f, info=f.info or infos.get(f.key, {})))
    return Source(lambda writer: source.write(writer) and final, source.num_records, final)
