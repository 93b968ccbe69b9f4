"""Writes every element of a Dataset, in a loop inside TensorFlow or in Python."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._schema.structure import Value
from tf_serialize._tf.library import CPU
from tf_serialize._tf.specs import values_spec

# Writes an element, and returns how many bytes that took.
Write = Callable[[Value], tf.Tensor | int]
# Calls a Write with each element.
Loop = Callable[[tf.data.Dataset, Write], None]

# Larger batches are no faster, and are much slower for strings of tens of kilobytes.
_BATCH_BYTES = 2 << 20
_MAX_BATCH_ROWS = 4096
# Rows of unknown size can suddenly grow, so their batches stay shorter.
_MAX_ADAPTIVE_ROWS = 512
# Dense rows are first stacked by this many, which spreads the cost of grouping them. Twice as
# many would be faster for tiny rows, but rows of 4 MB would then take 300 MB.
_STACK = 8


def run(dataset: tf.data.Dataset, write: Write) -> None:
    @no_autograph
    def reducer(_: tf.Tensor, element: Value) -> tf.Tensor:
        state = tf.convert_to_tensor(write(element))
        # With any other shape than that of the first state, `reduce` would trace this again.
        state.set_shape([])
        return state

    with tf.device(CPU):
        dataset.reduce(tf.constant(0, tf.int64), reducer)


def run_eagerly(dataset: tf.data.Dataset, write: Write) -> None:
    with tf.device(CPU):
        for element in dataset:
            write(element)


def _run_in_adaptive_batches(rows: tf.data.Dataset, write: Write, loop: Loop) -> None:
    """Sizes each batch by the bytes of the one before, starting small."""
    specs = tf.nest.flatten(rows.element_spec)
    stack = _STACK if all(isinstance(spec, tf.TensorSpec) for spec in specs) else 1
    with tf.device(CPU):
        count = tf.Variable(1, dtype=tf.int64, trainable=False)

    @no_autograph
    def join(_: tf.Tensor, window: tf.data.Dataset) -> tf.data.Dataset:
        return window.rebatch(_MAX_ADAPTIVE_ROWS) if stack > 1 else window.batch(_MAX_ADAPTIVE_ROWS)

    def write_and_adapt(batch: Value) -> tf.Tensor:
        fitting = count * _BATCH_BYTES // tf.maximum(tf.cast(write(batch), tf.int64), 1)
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
    loop(batches.with_options(in_step), write_and_adapt)


def run_stacked(rows: tf.data.Dataset, write: Write, loop: Loop = run) -> None:
    """Gives `write` batches of the rows, each of about the same size in bytes."""
    specs = [values_spec(spec) for spec in tf.nest.flatten(rows.element_spec)]
    if all(isinstance(spec, tf.TensorSpec) and spec.dtype != tf.string for spec in specs):
        row_bytes = sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)
        loop(rows.batch(min(_BATCH_BYTES // (row_bytes + 1) + 1, _MAX_BATCH_ROWS)), write)
    else:
        _run_in_adaptive_batches(rows, write, loop)
