"""Writes a tf.data.Dataset. The whole loop runs inside TensorFlow, less any needless steps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.feature import RAGGED
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Tree, Value, flatten, select
from tf_serialize._tf.calls import Described
from tf_serialize._tf.declared import as_arrays, declared_type, type_of_ready_records
from tf_serialize._tf.evidence import NO_EVIDENCE, shows_batches
from tf_serialize._tf.fit import fitted_arguments
from tf_serialize._tf.graph import mapped
from tf_serialize._tf.library import CPU, ops
from tf_serialize._tf.masked import Masked, masked
from tf_serialize._tf.origin import Origin, SerializingMap, origins_of, serializing_map
from tf_serialize._tf.ranks import Ranks
from tf_serialize._tf.slices import slices_of
from tf_serialize._tf.specs import STAND_IN_RANK, lacks_rank, record_type_of, with_rank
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


def _run_on_records(records: tf.data.Dataset, step: Callable[[Value], tf.Tensor]) -> None:
    run = _run_in_adaptive_batches if records.element_spec.shape.rank == 0 else _run
    run(records, step)


def _learning_source(
    records: tf.data.Dataset,
    described: Described,
    count: int | None,
    finish: Callable[[RecordType | None], RecordType | None] = lambda found: found,
) -> Source:
    """Writes records with features of unknown rank. `finish` is given the type that they had."""
    ranks = Ranks(described)

    def write_all(handle: int) -> None:
        def step(batch: tf.Tensor) -> tf.Tensor:
            ranks.watch(batch)
            return write_records(batch, handle)

        _run_on_records(records, step)

    def write(writer: NativeWriter) -> RecordType | None:
        try:
            _source(write_all, count, None).write(writer)
        except tf.errors.OpError as error:
            raise ranks.error or error from None
        return finish(ranks.record_type())

    return Source(write, count)


def _asserted(value: tf.Tensor, holds: tf.Tensor, problem: str) -> tf.Tensor:
    with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[problem])]):
        return tf.identity(value)


def _require_single(records: tf.Tensor) -> tf.Tensor:
    """Where ranks are unknown, only the running graph shows whether the kernel found a scalar."""
    return tf.ensure_shape(_asserted(records, tf.rank(records) == 0, NO_EVIDENCE), [])


def _declared_rank(key: str, options: DataOptions) -> int | None:
    given = options.schema.features.get(key)
    return None if given is None or key in options.schema.any_shape else len(given.shape)


def _features_source(dataset: tf.data.Dataset, options: DataOptions) -> Source:
    wrapped, tree = flatten(dataset.element_spec)
    kept = (
        tree if options.columns is None else tree.keep(select("columns", options.columns, wrapped))
    )
    assert kept
    slices, whole_spec = slices_of(dataset), dataset.element_spec
    # A column that is left out is evidence all the same.
    shown = shows_batches(dataset) if options.batched is None else options.batched
    if kept != tree:
        dataset = mapped(dataset, lambda element: kept.pack(flatten(element)[0]))
        wrapped, _ = flatten(dataset.element_spec)
    rankless = [key for key, spec in wrapped.items() if lacks_rank(spec)]
    needs_scalar = shown is None and not options.rows_by_default
    if needs_scalar and not rankless:
        raise ValueError(NO_EVIDENCE)
    batched = bool(shown)
    unranked = frozenset(key for key in rankless if _declared_rank(key, options) is None)
    for key in rankless:
        rank = _declared_rank(key, options)
        wrapped[key] = with_rank(wrapped[key], STAND_IN_RANK if rank is None else rank, batched)
    record_type, cast = declared_type(record_type_of(kept.pack(wrapped), batched), options)
    stores_shapes = any(feature.stores_shape for feature in record_type.features.values())
    specs = [_values_spec(spec) for spec in wrapped.values()]
    count = _count(dataset, specs[0].shape[0] if batched else 1)

    def arguments(element: Value) -> dict[str, Value]:
        if needs_scalar:
            values, first = flatten(element)[0], rankless[0]
            has_scalar = tf.reduce_min([tf.rank(values[key]) for key in rankless]) == 0
            element = kept.pack(values | {first: _asserted(values[first], has_scalar, NO_EVIDENCE)})
        # Only a value of unknown rank leaves open whether it is a row or a stack of rows.
        known = batched if rankless else None
        return fitted_arguments(record_type, cast(element), known, unranked)[0]

    def serialize(element: Value) -> tf.Tensor:
        with tf.device(CPU):
            records = ops.tfs_serialize_example(**arguments(element))
        records.set_shape([None] if batched else [])
        return records

    if unranked:
        return _learning_source(mapped(dataset, serialize), Described(record_type, unranked), count)

    def write_all(handle: int) -> None:
        def step(element: Value) -> tf.Tensor:
            return ops.tfs_write_examples(writer=handle, **arguments(element))

        if slices and slices.batched == batched and not stores_shapes:
            places = _places(whole_spec)
            slices.feed({key: places[key] for key in wrapped}, step)
        elif batched or stores_shapes or rankless or not all(map(_can_stack, specs)):
            # The writer gathers single rows into blocks, and nothing need be padded.
            _run(dataset, step)
        else:
            _run_stacked(dataset, specs, step)

    return _source(write_all, count, record_type)


def _encodes_stacked(found: SerializingMap, specs: Mapping[str, tf.TypeSpec]) -> bool:
    """Whether a call on single rows gives the same records, and errors, on a stack of them."""
    if found.call.rows != "single" or found.has_checks or not all(map(_can_stack, specs.values())):
        return False
    described = found.call.described[False]
    features = described.record_type.features if described else {}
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
        _run_on_records(dataset, lambda records: write_records(records, handle))


def _is_batched(origin: Origin, records: tf.data.Dataset, options: DataOptions) -> bool | None:
    """Whether the values that a call was given are batches, by the evidence or else the option."""
    if origin.batched is None:
        return False if options.batched is None and options.rows_by_default else options.batched
    # The option may also speak of the records themselves, which a later step batches or unbatches.
    if options.batched not in (None, origin.batched, bool(records.element_spec.shape.rank)):
        if origin.batched:
            raise ValueError(
                "batched=False, but this Dataset shows that its records are made from batches. "
                "Leave the option out, or map serialize_single_example for one record an element"
            )
        raise ValueError(
            "batched=True, but each element of this Dataset is serialized as one row. Leave the "
            "option out"
        )
    return origin.batched


def _redone_for_rows(records: tf.data.Dataset) -> tf.data.Dataset:
    """Replaces a map that takes rows for batches."""
    found = serializing_map(records)
    if not found or not found.call.as_single:
        raise ValueError(
            "this Dataset's elements are rows, but its map takes their first dimension for a "
            "batch. Map serialize_single_example, or serialize_single_sequence_example, instead"
        )
    as_single = found.call.as_single
    return mapped(found.features, lambda element: as_single(found.picked(element)))


def _records_source(records: tf.data.Dataset, options: DataOptions) -> Source:
    origins, rank = origins_of(records), records.element_spec.shape.rank
    count = _count(records, records.element_spec.shape.num_elements())
    if None in origins and rank is not None and options.batched not in (None, rank > 0):
        raise ValueError(
            f"batched={options.batched}, but this Dataset yields "
            f"{'batches of' if rank else 'single'} records. Leave the option out"
        )
    types: set[Described | None] = set()
    # For each call that lets the kernel look for a scalar, whether it should find a batch.
    expected: set[bool] = set()
    for origin in origins:
        if origin is None:
            types.add(None)
            continue
        batched = _is_batched(origin, records, options)
        if batched is None and origin.call.rows == "batch":
            raise ValueError(NO_EVIDENCE)
        if batched is False and origin.call.rows != "single":
            return _records_source(_redone_for_rows(records), replace(options, batched=None))
        if origin.call.rows == "auto":
            expected.add(bool(batched))
        types.add(origin.call.described[bool(batched)])
    if expected == {False}:
        records = mapped(records, _require_single)
    elif expected and options.batched:
        problem = "batched=True, but a feature is a scalar, so these are rows"
        records = mapped(records, lambda batch: _asserted(batch, tf.rank(batch) > 0, problem))
    described = types.pop() if len(types) == 1 and len(expected) < 2 else None
    if described and described.unranked:
        finish = partial(type_of_ready_records, options=options)
        return _learning_source(records, described, count, finish)
    record_type = type_of_ready_records(described.record_type if described else None, options)
    if found := serializing_map(records):
        return _source(partial(_write_without_map, found), count, record_type, replaces_map=True)
    return _source(partial(_write_ready_records, records), count, record_type)


def dataset_source(dataset: tf.data.Dataset, options: DataOptions) -> Source:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("this Dataset never ends; remove repeat(), or add take()")
    options.refuse("a Dataset", "fill_nulls", "csv_options")
    spec = dataset.element_spec
    if not (isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string):
        return _features_source(dataset, options)
    options.refuse("a Dataset of ready records", "encodings", "sequences", "columns")
    return _records_source(dataset, options)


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
