"""`write` leaves out the tf.data steps that it can prove needless, and no others."""

import functools
import gc
import weakref

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._tf import feed, ready, slices, steps

from_slices = tf.data.Dataset.from_tensor_slices
ROWS = 200
DATA = {
    "id": np.arange(ROWS) - 3,
    "name": np.array([b"n" * (row % 7) for row in range(ROWS)], object),
    "xy": np.arange(2 * ROWS, dtype=np.float32).reshape(ROWS, 2) * np.float32(1e-41),
}
RECORDS = reference.examples(DATA)
TOKENS = [list(range(row % 4)) for row in range(ROWS)]
SCHEMA = tfs.Schema.from_spec(from_slices(DATA).element_spec, batched=False)


def streamed(data):
    return from_slices(data).filter(lambda *_: True)


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Writes a Dataset. Returns its records, and the way that they took."""
    calls = []

    def spy(name):
        op = getattr(feed.ops, name)

        def call(*arguments, **named):
            if name == "tfs_write_records":
                calls.append("records from tensors" if tf.executing_eagerly() else "records")
            else:
                calls.append("tensors" if tf.executing_eagerly() else named["rows"])
            return op(*arguments, **named)

        monkeypatch.setattr(feed.ops, name, call)

    spy("tfs_write_examples")
    spy("tfs_write_records")

    def write(dataset, **options):
        calls.clear()
        path = tmp_path / "out.tfrecord"
        write.manifest = tfs.write(dataset, path, overwrite=True, sync=False, **options)
        return reference.stock_records(path), "+".join(set(calls))

    write.calls = calls
    return write


def without_shortcuts(monkeypatch):
    monkeypatch.setattr(feed, "slices_of", lambda _: None)
    monkeypatch.setattr(ready, "serializing_map", lambda _: None)


CUTS = {
    "all": lambda d: d,
    "skip, take": lambda d: d.skip(3).prefetch(2).take(150),
    "take, skip": lambda d: d.take(90).skip(7).take(1000),
    "take all": lambda d: d.take(-1).with_options(tf.data.Options()),
    "batch": lambda d: d.batch(16, num_parallel_calls=2),
    "drop": lambda d: d.skip(5).batch(16, drop_remainder=True),
    "batches cut": lambda d: d.take(100).batch(16).skip(2).prefetch(1).take(3),
    "short last batch": lambda d: d.batch(16).skip(11).take(5),
    "skip all": lambda d: d.skip(-1),
    "drop all": lambda d: d.batch(ROWS + 1, drop_remainder=True),
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_slices_are_written_from_their_tensors(written, monkeypatch, cut):
    monkeypatch.setattr(slices, "_PIECE_BYTES", 5000)
    rows = [row for rows in cut(tf.data.Dataset.range(ROWS)) for row in np.ravel(rows)]
    expected = [RECORDS[row] for row in rows]
    dataset = cut(from_slices(DATA))
    batched = dataset.element_spec["id"].shape.rank == 1
    way = "tensors" if rows else ""
    assert written(dataset, batched=batched) == (expected, way)
    assert written(dataset.map(tfs.serialize_example)) == (expected, way)
    assert written(cut(from_slices(RECORDS))) == (expected, way and "records from tensors")


def test_whole_tensors_reach_the_op_in_one_call(tmp_path, monkeypatch):
    tensor, seen, op = tf.range(100_000), [], feed.ops.tfs_write_examples

    def spy(**named):
        seen.extend(named["values"])
        return op(**named)

    monkeypatch.setattr(feed.ops, "tfs_write_examples", spy)
    tfs.write(from_slices({"a": tensor}).batch(7).map(tfs.serialize_example), tmp_path / "out")
    assert [value is tensor for value in seen] == [True]


def test_other_sources_go_through_tf_data(written):
    assert written(from_slices(DATA).shard(2, 1)) == (RECORDS[1::2], "batch")
    assert written(from_slices(DATA).repeat(2)) == (RECORDS * 2, "batch")
    pairs = {"xy": DATA["xy"]}
    whole = [reference.example({"xy": half}) for half in np.split(DATA["xy"], 2)]
    assert written(from_slices(pairs).batch(100), batched=False) == (whole, "single")
    each = reference.examples({"xy": DATA["xy"].ravel()})
    assert written(from_slices(pairs), batched=True) == (each, "batch")
    assert written(from_slices(pairs).map(tfs.serialize_example), batched=True) == (each, "batch")
    rows = (reference.examples(pairs), "tensors")
    assert written(from_slices(pairs).map(tfs.serialize_example), batched=False) == rows


def test_columns_are_chosen_from_the_tensors(written):
    dataset = from_slices((DATA, None, DATA["id"] * 2))
    expected = reference.examples({"x/xy": DATA["xy"], "sample_weight": DATA["id"] * 2})
    assert written(dataset, columns=["x/xy", "sample_weight"]) == (expected, "tensors")


RAW = [
    reference.example({k: reference.feature(v[row], raw=k == "xy") for k, v in DATA.items()})
    for row in range(ROWS)
]
LISTS = [
    reference.sequence_example({"id": i}, {"xy": xy})
    for i, xy in zip(DATA["id"], DATA["xy"], strict=True)
]
FUNCTIONS = {
    "example": (tfs.serialize_example, RECORDS),
    "single": (tfs.serialize_single_example, RECORDS),
    "schema": (SCHEMA.serialize, RECORDS),
    "partial": (functools.partial(tfs.serialize_example, encodings={"xy": "raw"}), RAW),
    "lambda": (lambda r: tfs.serialize_example(r, encodings={"xy": "raw"}), RAW),
    "renamed": (
        lambda r: tfs.serialize_example({"xy": r["id"], "a": r["xy"], "b": r["id"]}),
        reference.examples({"xy": DATA["id"], "a": DATA["xy"], "b": DATA["id"]}),
    ),
    "sequence": (lambda r: tfs.serialize_sequence_example({"id": r["id"]}, {"xy": r["xy"]}), LISTS),
    "single sequence": (
        lambda r: tfs.serialize_single_sequence_example({"id": r["id"]}, {"xy": r["xy"]}),
        LISTS,
    ),
    "no sequences": (
        lambda r: tfs.serialize_sequence_example({"id": r["id"]}, {}),
        [reference.sequence_example({"id": i}, {}) for i in DATA["id"]],
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_last_map_becomes_the_batched_encoder(written, monkeypatch, name):
    function, expected = FUNCTIONS[name]
    dataset = from_slices(DATA).map(function)
    assert written(dataset) == (expected, "tensors")
    schema = written.manifest.schema
    assert written(streamed(DATA).map(function, tf.data.AUTOTUNE)) == (expected, "batch")
    if "single" not in name:
        assert written(streamed(DATA).batch(64).map(function)) == (expected, "batch")
    without_shortcuts(monkeypatch)
    assert written(dataset) == (expected, "records")
    assert schema is not None
    assert schema == written.manifest.schema


def test_steps_that_keep_the_records_may_follow(written):
    batches = from_slices(DATA).batch(64).map(tfs.serialize_example)
    dataset = batches.unbatch().batch(9).prefetch(2).with_options(tf.data.Options())
    assert written(dataset) == (RECORDS, "tensors")


def test_steps_that_change_the_records_are_run(written):
    records = from_slices(DATA).map(tfs.serialize_example)
    assert written(records.batch(64, drop_remainder=True)) == (RECORDS[:192], "records")
    assert written(records.skip(190)) == (RECORDS[190:], "records")
    with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot"):
        written(from_slices(DATA).batch(64).map(tfs.serialize_example).batch(4))


def test_a_function_that_does_more_is_run(written):
    ids, count, one = from_slices({"id": DATA["id"]}), tf.Variable(0), tf.constant(1, tf.int64)
    plain = reference.examples({"id": DATA["id"]})

    def count_before(row):
        count.assign_add(1)
        return tfs.serialize_example(row)

    def count_after(value):
        count.assign_add(1)
        return value

    def check(row):
        record = tfs.serialize_example(row)
        tf.debugging.assert_less(row["id"], one, "too large")
        return record

    for dataset in (
        ids.map(count_before),
        ids.map(lambda row: count_after(tfs.serialize_example(row))),
        ids.map(tfs.serialize_example).map(count_after),
    ):
        count.assign(0)
        assert written(dataset) == (plain, "records")
        assert int(count) == ROWS
    changed = ids.map(lambda row: tfs.serialize_example({"id": row["id"] + 1}))
    assert written(changed) == (reference.examples({"id": DATA["id"] + 1}), "records")
    expected = reference.examples({"id": DATA["id"], "one": [1] * ROWS})
    for extra in (one, 1):
        added = ids.map(lambda row, extra=extra: tfs.serialize_example({**row, "one": extra}))
        assert written(added) == (expected, "records")
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        written(ids.map(check))


def test_a_batch_as_one_record_stays_one_record(written):
    dataset = from_slices({"id": DATA["id"]}).batch(100, True).map(tfs.serialize_single_example)
    expected = [reference.example({"id": half}) for half in np.split(DATA["id"], 2)]
    assert written(dataset) == (expected, "records")


def composite_data():
    dense = np.arange(3 * ROWS).reshape(ROWS, 3) % 4 // 2
    data = {
        "masked": tfs.Masked(DATA["id"], DATA["id"] % 3 > 0),
        "nested": tf.ragged.constant([[row, row[:1]] for row in TOKENS], tf.int64),
        "sparse": tf.sparse.from_dense(dense),
        "tokens": tf.ragged.constant(TOKENS, tf.int64),
    }
    rows = [
        {
            "nested/ragged_flat_values": np.int64(tokens + tokens[:1]),
            "nested/ragged_row_lengths_0": [len(tokens), len(tokens[:1])],
            "sparse/sparse_indices_0": np.flatnonzero(row),
            "sparse/sparse_values": row[row > 0],
            "tokens": np.int64(tokens),
        }
        | ({"masked": i} if i % 3 else {})
        for i, tokens, row in zip(DATA["id"], TOKENS, dense, strict=True)
    ]
    return data, list(map(reference.example, rows))


def test_ragged_sparse_and_masked_features(written, monkeypatch):
    data, expected = composite_data()
    rows = from_slices(data).skip(1)
    schema = tfs.Schema.from_spec(rows.element_spec, batched=False)
    datasets = [rows, rows.map(tfs.serialize_example), rows.batch(9).map(schema.serialize)]
    schemas = []
    for dataset in datasets:
        assert written(dataset) == (expected[1:], "tensors")
        schemas.append(written.manifest.schema)
    assert written(streamed(data).map(tfs.serialize_example)) == (expected, "batch")
    without_shortcuts(monkeypatch)
    for dataset, schema in zip(datasets, schemas, strict=True):
        assert written(dataset)[0] == expected[1:]
        assert written.manifest.schema == schema


def test_a_changed_ragged_feature_is_noticed(written):
    batches = from_slices(tf.ragged.constant(TOKENS, tf.int64)).batch(50)
    dataset = batches.map(lambda x: tfs.serialize_example(x.with_values(x.values + 1)))
    assert written(dataset) == (
        reference.examples({"x": [np.int64(t) + 1 for t in TOKENS]}),
        "records",
    )


def test_rows_that_cannot_be_stacked_are_encoded_one_by_one(written):
    rows = tf.data.Dataset.range(5).map(lambda n: {"n": n, "up": tf.range(n)})
    expected = [reference.example({"n": n, "up": np.arange(n)}) for n in range(5)]
    assert written(rows.map(tfs.serialize_example)) == (expected, "single")
    only_n = rows.map(lambda row: tfs.serialize_example({"n": row["n"]}))
    assert written(only_n) == (reference.examples({"n": range(5)}), "batch")


def broken_datasets():
    pairs = tfs.Schema.from_spec({"a": tf.TensorSpec([2], tf.int32)}, batched=False)
    uneven = tf.data.Dataset.range(2).batch(2).map(lambda n: {"a": n, "b": n[:1]})
    # A negative number takes ten bytes.
    huge = from_slices({"a": np.full([1, 215_000_000], -1, np.int8)})
    return {
        "shape in the schema": from_slices({"a": tf.ragged.constant([[1, 2], [3]])}).map(
            pairs.serialize
        ),
        "has 2 rows, but feature": uneven.map(tfs.serialize_example),
        "limit of 2 GiB": huge.map(tfs.serialize_single_example),
    }


def test_errors_are_those_of_the_map(written, monkeypatch, tmp_path):
    datasets = broken_datasets()
    for way in ("shortcut", "records"):
        for message, dataset in datasets.items():
            with pytest.raises(tf.errors.InvalidArgumentError, match=message):
                written(dataset)
            assert ("records" in written.calls) == (way == "records")
            assert not list(tmp_path.iterdir())
        without_shortcuts(monkeypatch)


def test_float64_is_exact_on_the_shortest_path(written):
    data = {"a": np.array([0.1, 1e-40])}
    dataset = from_slices(data).map(tfs.serialize_example)
    assert written(dataset) == (reference.examples(data), "tensors")


@pytest.mark.parametrize(
    ("step", "attribute"),
    [(0, "_tensors"), (1, "_drop_remainder"), (2, "_count")],
)
def test_other_insides_take_the_general_path(written, step, attribute):
    chain = [from_slices(DATA)]
    chain.append(chain[0].batch(10))
    chain.append(chain[1].take(3))
    dataset = chain[2].map(tfs.serialize_example)
    delattr(chain[step], attribute)
    assert written(dataset, batched=True) == (RECORDS[:30], "batch")


def test_the_note_of_a_call_lets_its_graph_go():
    dataset = from_slices(DATA).map(FUNCTIONS["sequence"][0])
    graph = weakref.ref(next(steps.steps_of(dataset)).graph)
    del dataset
    gc.collect()
    assert graph() is None
