"""What the elements of a Dataset are, and that their shapes and schema reach the output."""

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs

Dataset = tf.data.Dataset
PAIRS = {"a": np.arange(15).reshape(5, 3), "b": np.arange(15, dtype=np.float32).reshape(5, 3)}
RECORDS = reference.examples(PAIRS)
IMAGES = [np.arange(i * (i + 1) * 3, dtype=np.uint8).reshape(i, i + 1, 3) for i in range(5)]


def pairs():
    return Dataset.from_tensor_slices(PAIRS)


def generated(rows, spec):
    return Dataset.from_generator(lambda: iter(rows), output_signature=spec)


@pytest.fixture
def records(tmp_path):
    def write(dataset, **options):
        path = tmp_path / "out.tfrecord"
        write.schema = tfs.write(dataset, path, overwrite=True, sync=False, **options).schema
        return reference.stock_records(path)

    return write


UNSHOWN = {
    "slices": pairs,
    "generator": lambda: generated(list(pairs()), pairs().element_spec),
    "undone": lambda: pairs().batch(2).unbatch(),
}


@pytest.mark.parametrize("make", UNSHOWN.values(), ids=UNSHOWN)
def test_without_evidence_the_option_decides(tmp_path, records, make):
    values = reference.examples({key: array.ravel() for key, array in PAIRS.items()})
    for dataset in (make(), make().map(tfs.serialize_example)):
        with pytest.raises(ValueError, match="batched=False or batched=True"):
            dataset.apply(tfs.write_to(tmp_path / "refused"))
        assert not (tmp_path / "refused").exists()
        assert records(dataset, batched=True) == values
        assert records(dataset, batched=False) == RECORDS
        assert records.schema == tfs.Schema.from_spec(pairs().element_spec, batched=False)


BATCHED = {
    "batch": lambda d: d.batch(2),
    "padded": lambda d: d.padded_batch(2),
    "ragged": lambda d: d.ragged_batch(2),
    "bucket": lambda d: d.bucket_by_sequence_length(lambda row: tf.size(row["a"]), [9], [2, 2]),
    "rebatch": lambda d: d.batch(1).rebatch(2),
    "later steps": lambda d: d.batch(2).map(dict).cache().shuffle(1).filter(lambda _: True),
    "twice": lambda d: d.batch(1).batch(2).unbatch(),
    "zip": lambda d: Dataset.zip({k: d.map(lambda row, k=k: row[k]).batch(2) for k in "ab"}),
    "enumerate": lambda d: d.batch(2).enumerate().map(lambda _, batch: batch),
    "concatenate": lambda d: d.take(2).batch(2).concatenate(d.skip(2).batch(2)),
}


@pytest.mark.parametrize("batch", BATCHED.values(), ids=BATCHED)
def test_a_batching_step_is_evidence(records, batch):
    assert records(batch(pairs())) == RECORDS
    assert records(batch(pairs()).map(tfs.serialize_example)) == RECORDS


def test_unbatching_the_records_is_evidence(records):
    whole = Dataset.from_tensors(PAIRS).map(tfs.serialize_example)
    for dataset in (whole.unbatch(), whole.rebatch(2), whole.flat_map(Dataset.from_tensor_slices)):
        assert records(dataset) == RECORDS and records.schema
    with pytest.raises(ValueError, match="batched="):
        records(whole.batch(1).unbatch())


@pytest.mark.parametrize("size", [None, 2])
def test_our_own_datasets_show_what_they_hold(tmp_path, records, size):
    tfs.write(PAIRS, tmp_path / "in")
    own = [tfs.Reader(tmp_path / "in").dataset(size), tfs.read(tmp_path / "in", batch_size=size)]
    own.append(tfs.read(tmp_path / "in", batch_size=size, shuffle=True))
    for dataset in [*own, own[0].unbatch() if size else own[0].map(dict)]:
        assert sorted(records(dataset)) == sorted(RECORDS)
        assert sorted(records(dataset.map(tfs.serialize_example))) == sorted(RECORDS)


def test_first_dimensions_that_differ_are_one_row(tmp_path, records):
    data = {"data": np.ones([5, 4004], np.float32), "label": np.arange(10).reshape(5, 2)}
    rows, expected = Dataset.from_tensor_slices(data), reference.examples(data)
    serialized = rows.map(tfs.serialize_example)
    assert list(serialized.as_numpy_iterator()) == records(serialized) == records(rows) == expected
    record = tfs.serialize_sequence_example({"label": [1, 2]}, {"data": [3, 4, 5]})
    assert record.numpy() == reference.sequence_example({"label": [1, 2]}, {"data": [3, 4, 5]})


def test_a_map_that_cannot_be_redone_names_the_single_function(records):
    for dataset in (
        pairs().map(tfs.serialize_example).cache(),
        pairs().map(lambda row: tfs.serialize_example({"a": row["a"] + 1})),
        pairs().map(tf.function(tfs.serialize_example)),
    ):
        with pytest.raises(ValueError, match="batched="):
            records(dataset)
        with pytest.raises(ValueError, match="serialize_single_example"):
            records(dataset, batched=False)


def test_an_option_that_contradicts_the_records(records):
    for dataset, batched in [
        (pairs().map(tfs.serialize_single_example), True),
        (pairs().batch(2).map(tfs.serialize_example), False),
        (Dataset.from_tensor_slices(RECORDS), True),
        (Dataset.from_tensor_slices(RECORDS).batch(2), False),
    ]:
        with pytest.raises(ValueError, match=f"batched={batched}, but"):
            records(dataset, batched=batched)
        assert records(dataset, batched=not batched) == RECORDS


KEEPING = {
    "cache": lambda d: d.cache().prefetch(1).shuffle(1).take(9).skip(0).repeat(1).shard(1, 0),
    "filter": lambda d: d.filter(lambda _: True).take_while(lambda _: True).ignore_errors(),
    "count": lambda d: d.apply(tf.data.experimental.assert_cardinality(5)).unique().batch(2),
    "concatenate": lambda d: d.take(2).concatenate(d.skip(2)),
    "sample": lambda d: Dataset.sample_from_datasets([d.take(2), d.skip(2)]).cache(),
    "choose": lambda d: Dataset.choose_from_datasets([d, d], Dataset.range(1).repeat(5)),
}


@pytest.mark.parametrize("name", [*KEEPING, "snapshot"])
def test_the_schema_survives_steps_that_keep_the_records(tmp_path, records, name):
    steps = KEEPING.get(name, lambda d: d.snapshot(str(tmp_path / "snapshot")))
    assert sorted(records(steps(pairs().map(tfs.serialize_single_example)))) == sorted(RECORDS)
    assert records.schema == tfs.Schema.from_spec(pairs().element_spec, batched=False)


def test_records_of_two_schemas_have_none(records):
    first = pairs().take(1).map(tfs.serialize_single_example)
    second = Dataset.range(1).map(tfs.serialize_example)
    assert len(records(first.concatenate(second))) == 2 and records.schema is None


@pytest.mark.parametrize(
    ("image", "label"), [([None, None, 3], []), (None, []), (None, None), ([None] * 3, None)]
)
def test_images_of_any_size_come_back(tmp_path, records, image, label):
    spec = {"image": tf.TensorSpec(image, tf.uint8), "label": tf.TensorSpec(label, tf.int64)}
    rows = generated([{"image": x, "label": i} for i, x in enumerate(IMAGES)], spec)
    expected = [
        reference.example(
            {"image": x.ravel(), "image/shape": x.shape, "label": i}
            | ({"label/shape": np.zeros(0, int)} if label is None else {})
        )
        for i, x in enumerate(IMAGES)
    ]
    serialized = rows.map(tfs.serialize_example)
    assert list(serialized.as_numpy_iterator()) == expected
    for dataset in (rows, serialized, serialized.cache()):
        assert records(dataset) == expected
        reader = tfs.Reader(tmp_path / "out.tfrecord")
        for i, image in enumerate(IMAGES):
            np.testing.assert_array_equal(reader[i]["image"], image, strict=True)
            assert reader[i]["label"].shape == ()


def test_batches_of_unknown_rank(tmp_path, records):
    stack = np.arange(24).reshape(4, 2, 3)
    rows = generated(stack, tf.TensorSpec(None, tf.int64))
    expected = [reference.example({"x": row.ravel(), "x/shape": [2, 3]}) for row in stack]
    for dataset in (rows.batch(3), rows.batch(3).map(tfs.serialize_example)):
        assert records(dataset) == expected
        np.testing.assert_array_equal(tfs.Reader(tmp_path / "out.tfrecord")[3], stack[3])
    for dataset in (rows, rows.map(tfs.serialize_example)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="batched=False or batched=True"):
            records(dataset)
        assert records(dataset, batched=False) == expected
    declared = records(rows, batched=False, schema={"x": ("int64", [2, 3])})
    assert declared == reference.examples({"x": stack})


def test_sequences_of_unknown_rank(tmp_path, records):
    rows = generated(IMAGES[1:], tf.TensorSpec(None, tf.uint8))
    serialized = rows.map(lambda x: tfs.serialize_single_sequence_example(None, {"x": x}))
    assert records(rows, batched=False, sequences=["x"]) == records(serialized)
    np.testing.assert_array_equal(tfs.Reader(tmp_path / "out.tfrecord")[2]["x"], IMAGES[3])


def test_rows_whose_ranks_differ_are_refused(tmp_path):
    rows = generated([*IMAGES, IMAGES[2][0]], tf.TensorSpec(None, tf.uint8))
    for dataset in (rows, rows.map(tfs.serialize_single_example)):
        with pytest.raises(ValueError, match=r"'x', row 5: it has rank 2, but .* rank 3"):
            tfs.write(dataset, tmp_path / "out", batched=False)
        assert not list(tmp_path.iterdir())


def test_ragged_and_sparse_shapes_are_stored_as_write_does(records):
    rows = Dataset.range(1, 4).map(
        lambda n: {
            "n": n,
            "ragged": tf.RaggedTensor.from_row_lengths(tf.ones([n + 1, n]), [1, n]),
            "sparse": tf.sparse.from_dense(tf.range(n)),
        }
    )
    expected, schema = records(rows), records.schema
    stored = tf.train.Example.FromString(expected[2]).features.feature
    assert stored["ragged/shape"].int64_list.value == [4, 3]
    assert stored["sparse/shape"].int64_list.value == [3]
    serialized = rows.map(tfs.serialize_example)
    assert records(serialized) == records(serialized.cache()) == expected
    assert records.schema == schema


def test_the_option_means_the_same_with_and_without_a_map(tmp_path, records):
    tfs.write(PAIRS, tmp_path / "in")
    rows = tfs.Reader(tmp_path / "in").dataset()
    values = reference.examples({key: array.ravel() for key, array in PAIRS.items()})
    assert records(rows, batched=True) == values
    assert records(rows.map(tfs.serialize_example), batched=True) == values
    # Here it speaks of the records, which the last step batches.
    assert records(rows.map(tfs.serialize_example).batch(2), batched=True) == RECORDS


def test_a_scalar_of_unknown_rank_among_batches_is_refused(records):
    def with_total(batch):
        return {"a": batch["a"], "total": tf.numpy_function(np.sum, [batch["a"]], tf.int64)}

    serialized = pairs().take(4).batch(2).map(with_total).map(tfs.serialize_example)
    for dataset in (serialized, serialized.batch(2)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="a feature is a scalar"):
            records(dataset)


def test_records_of_unknown_rank_may_be_batched_and_unbatched(records):
    rows = generated(range(4), tf.TensorSpec(None, tf.int64))
    expected = [reference.example({"x": n, "x/shape": np.zeros(0, int)}) for n in range(4)]
    assert records(rows.map(tfs.serialize_example).batch(3)) == expected
    assert records(rows.batch(3).map(tfs.serialize_example).unbatch(), batched=True) == expected


def test_a_wider_dtype_keeps_denormals(tmp_path, records):
    tiny = np.float32([1e-40, -1e-45])
    rows = Dataset.from_tensor_slices(tiny).filter(lambda _: True)
    expected = [reference.example({"x": np.float64(value).tobytes()}) for value in tiny]
    assert records(rows, schema={"x": "float64"}, encodings="raw") == expected
