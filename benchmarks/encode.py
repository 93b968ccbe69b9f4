"""Encoding alone: one batch at a time, with no file."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
import tensorflow as tf

import tf_serialize as tfs
from benchmarks import peers, workloads
from benchmarks.measure import Contender, best_rates, drain, print_table
from benchmarks.workloads import WORKLOADS, Columns, Workload

# The slow contenders get a part of the rows.
SLOW_SHARE = 20


def measure(workload: Workload, columns: Columns) -> dict[str, float]:
    rows = workloads.count_rows(columns)
    size = workload.batch_size
    batches = peers.tensor_batches(columns, size)
    table = workloads.list_table(columns)
    ours = tf.function(lambda batch: tfs.serialize_example(batch), autograph=False)
    stock = tf.function(peers.encode_proto, autograph=False)
    # A concrete function skips the Python by which tf.function finds a trace on every call.
    specs = {name: tf.TensorSpec([None, *t.shape[1:]], t.dtype) for name, t in batches[0].items()}
    concrete = tf.function(ours.python_function, autograph=False).get_concrete_function(specs)
    ours(batches[-1])

    expected = list(peers.tutorial(workloads.rows_of(columns, 0, size)))
    peers.require_same_examples("tf_serialize", ours(batches[0]).numpy(), expected)
    peers.require_same_examples("encode_proto", stock(batches[0]).numpy(), expected)
    peers.require_same_examples("tfx-bsl", next(peers.tfx_bsl(table, size)), expected)

    few = max(len(batches) // SLOW_SHARE, 1)
    head = workloads.rows_of(columns, 0, max(few * size // 4, 1))
    return best_rates(
        {
            "tf_serialize": Contender(rows, lambda: drain(map(ours, batches))),
            "as a concrete function": Contender(rows, lambda: drain(map(concrete, batches))),
            "tfx-bsl": Contender(rows, lambda: drain(peers.tfx_bsl(table, size))),
            "encode_proto": Contender(few * size, lambda: drain(map(stock, batches[:few]))),
            "tutorial": Contender(workloads.count_rows(head), lambda: drain(peers.tutorial(head))),
        }
    )


def ragged_against_dense(scale: float) -> None:
    workload = WORKLOADS["tokens"]
    dense = peers.tensor_batches(workload.columns(scale / 2), workload.batch_size)
    rng = np.random.default_rng(0)
    ragged = []
    for batch in dense:
        values = tf.reshape(batch["tokens"], [-1])
        starts = np.sort(rng.integers(0, len(values), len(batch["tokens"])))
        ragged.append({"tokens": tf.RaggedTensor.from_row_starts(values, starts - starts[0])})
    serialize = tf.function(
        lambda batch: tfs.serialize_example(batch), autograph=False, reduce_retracing=True
    )
    spec = {"tokens": tf.io.RaggedFeature(tf.int64)}
    if tf.io.parse_example(serialize(ragged[0]), spec)["tokens"].to_list() != (
        ragged[0]["tokens"].to_list()
    ):
        raise SystemExit("the ragged records are wrong")
    # tf.function spends more Python on a RaggedTensor argument, so its parts are passed too.
    parts = [(batch["tokens"].values, batch["tokens"].row_splits) for batch in ragged]
    join = functools.partial(tf.RaggedTensor.from_row_splits, validate=False)
    from_parts = tf.function(
        lambda part: tfs.serialize_example({"tokens": join(*part)}),
        autograph=False,
        reduce_retracing=True,
    )
    rates = best_rates(
        {
            "dense": Contender(1, lambda: drain(map(serialize, dense))),
            "a RaggedTensor": Contender(1, lambda: drain(map(serialize, ragged))),
            "values and splits": Contender(1, lambda: drain(map(from_parts, parts))),
        }
    )
    ratios = [f"{rate / rates['dense']:.2f}" for rate in rates.values()]
    print_table("The same tokens in rows of random length, by argument", list(rates), [ratios])


def cost_of_a_call() -> None:
    """A graph of many calls on distinct rows, against the same graph of a trivial stock op."""
    calls, repeats = 500, 100

    def graph_of(op: Any) -> Any:
        def run(values: tf.Tensor) -> list[tf.Tensor]:
            items = tf.unstack(values)
            result: Any = []
            for a, b in itertools.pairwise(items):
                with tf.control_dependencies(result):
                    result = [op(a, b)]
            return result

        values = tf.range(calls + 1, dtype=tf.int64)
        function = tf.function(run, autograph=False).get_concrete_function(values)
        return Contender(calls * repeats, lambda: drain(map(function, [values] * repeats)))

    rates = best_rates(
        {
            "serialize_example": graph_of(lambda a, b: tfs.serialize_example({"a": a, "b": b})),
            "tf.less": graph_of(tf.less),
        }
    )
    row = [f"{1e6 / rate:.2f}" for rate in rates.values()]
    print_table("One row of two features: µs a node, the executor included", list(rates), [row])
