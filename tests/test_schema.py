import collections
import json

import numpy as np
import pytest
import reference
import tensorflow as tf
from strategies import plain
from sweeps import heavy

import tf_serialize as tfs


def schema_of(value, **options):
    return tfs.Schema.from_spec(tf.data.Dataset.from_tensors(value).element_spec, **options)


def test_structure_comes_back():
    point = collections.namedtuple("Point", ["y", "x"])
    one = tf.constant([1])
    batch = ({"p": point(one, one + 1), "t": (one + 2,), "none": None}, one + 3, tf.constant([0.5]))
    schema = schema_of(batch)
    dataset = tf.data.Dataset.from_tensors(batch)
    restored = dataset.map(schema.serialize).map(schema.parse)
    assert restored.element_spec == dataset.element_spec
    assert type(restored.get_single_element()[0]["p"]) is point
    reloaded = tfs.Schema.from_json(schema.to_json())
    assert plain(reloaded.parse(schema.serialize(batch))) == plain(batch)


def test_raw_restores_dtype_and_shape():
    row = {"x": tf.constant([1, 2, 3])}
    schema = schema_of(row, batched=False, encodings="raw")
    assert schema.serialize(row).numpy() == reference.example({"x": np.int32([1, 2, 3]).tobytes()})
    assert plain(schema.parse(schema.serialize(row))) == plain(row)


@pytest.mark.parametrize("sequences", [(), ["x"]])
@pytest.mark.parametrize("encodings", [None, "raw"])
@pytest.mark.parametrize(
    "shape",
    [
        (None, None, 3),
        (None, 2, 3),
        *map(heavy, [(None, 2, None), (2, None, 3), (None, None, None)]),
    ],
)
def test_rows_of_different_shapes(shape, encodings, sequences):
    spec = {"x": tf.TensorSpec(shape, tf.uint8)}
    schema = tfs.Schema.from_spec(spec, False, encodings, sequences)
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 255, [size or n for size in shape], np.uint8) for n in (1, 4, 2)]
    records = [schema.serialize({"x": image}).numpy() for image in images]
    parse_row = tf.function(schema.parse).get_concrete_function(tf.TensorSpec([], tf.string))
    assert parse_row.structured_outputs["x"].shape.as_list() == list(shape)
    for record, image in zip(records, images, strict=True):
        np.testing.assert_array_equal(parse_row(tf.constant(record))["x"], image, strict=True)
    batch = schema.parse(records)
    assert batch["x"].to_list() == [image.tolist() for image in images]
    assert schema.serialize(batch).numpy().tolist() == records
    assert tf.function(schema.serialize)(batch).numpy().tolist() == records


def test_shape_is_stored_only_where_two_dimensions_are_unknown():
    image = np.arange(6).reshape(1, 2, 3)
    for shape, extra in [((None, None, 3), {"x/shape": [1, 2, 3]}), ((None, 2, 3), {})]:
        schema = tfs.Schema.from_spec(tf.TensorSpec(shape, tf.int64), batched=False)
        assert schema.serialize(image).numpy() == reference.example({"x": image} | extra)


@pytest.mark.parametrize(
    ("spec", "batch"),
    [
        (tf.TensorSpec([None, None]), tf.ones([2, 3])),
        (tf.TensorSpec([None, None, None]), tf.ones([2, 3, 4])),
        (tf.TensorSpec([None, None, 0]), tf.ones([2, 3, 0])),
        (tf.SparseTensorSpec([None, None]), tf.sparse.from_dense([[0.0, 1, 0], [0, 0, 0]])),
        (
            tf.RaggedTensorSpec([None, None, None], ragged_rank=1),
            tf.RaggedTensor.from_row_lengths(tf.ones([3, 2]), [0, 3]),
        ),
        (
            tf.RaggedTensorSpec([None, 2, None]),
            tf.RaggedTensor.from_uniform_row_length(tf.ragged.constant([[1.0], []]), 2),
        ),
    ],
)
def test_batches_with_unknown_dimensions(spec, batch):
    schema = tfs.Schema.from_spec(spec)
    traced = tf.function(lambda x: schema.parse(schema.serialize(x))).get_concrete_function(spec)
    assert plain(traced(batch)) == plain(batch)
    assert traced.structured_outputs.shape.as_list() == spec.shape.as_list()


def test_rows_and_batches_give_one_schema():
    rows = tf.data.Dataset.range(4).map(lambda i: {"id": i, "tokens": tf.range(i)})
    from_rows = tfs.Schema.from_spec(rows.element_spec, batched=False)
    assert from_rows == tfs.Schema.from_spec(rows.ragged_batch(2).element_spec)
    assert from_rows != tfs.Schema.from_spec(rows.element_spec, False, encodings="raw")


def test_missing_empty_and_kindless_lists():
    spec = tf.type_spec_from_value(tfs.Masked(tf.ragged.constant([[1]], tf.int64), [True]))
    rows = [{"x": [1]}, {"x": np.int64([])}, {}, {"x": tf.train.Feature()}]
    parsed = tfs.Schema.from_spec(spec).parse([reference.example(row) for row in rows])
    assert parsed.present.numpy().tolist() == [True, True, False, False]
    assert parsed.values.to_list() == [[1], [], [], []]


def test_parse_uses_stock_ops():
    batch = {
        "masked": tfs.Masked(tf.ragged.constant([[1]]), [True]),
        "sparse": tf.sparse.from_dense([[1]]),
    }
    graph = tf.function(schema_of(batch).parse).get_concrete_function(tf.constant([""])).graph
    assert "ParseExampleV2" in {op.type for op in graph.get_operations()}
    assert all(hasattr(tf.raw_ops, op.type) for op in graph.get_operations())


def test_feature_spec_returns_a_sparse_row():
    row = {"x": tf.SparseTensor([[3]], [0.5], [10])}
    schema = schema_of(row, batched=False)
    parsed = tf.io.parse_single_example(schema.serialize(row), schema.feature_spec())
    assert plain(parsed) == plain(row)


def test_python_values_take_the_schemas_dtype():
    spec = {"i": tf.TensorSpec([], tf.uint8), "f": tf.TensorSpec([None])}
    schema = tfs.Schema.from_spec(spec, batched=False, encodings="raw")
    expected = reference.example({"i": b"\x07", "f": np.float32(0.1).tobytes()})
    assert schema.serialize({"i": 7, "f": [0.1]}).numpy() == expected
    with pytest.raises(TypeError, match="'i'"):
        schema.serialize({"i": 256, "f": [0.1]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"b": tf.zeros([1, 3], tf.int32)}, "'b' is int32, but the schema has float32"),
        ({"b": tf.zeros([1, 4])}, r"'b' has the shape \(1, 4\)"),
        ({"b": tf.zeros([1, 1, 3])}, "'b' has the shape"),
        ({"b": tf.zeros([3])}, "'a' is a batch but feature 'b' is one record"),
        ({"b": tf.ragged.constant([[1.0, 2, 3]])}, "'b' is ragged"),
        ({"b": tfs.Masked(tf.zeros([1, 3]), [True])}, "'b' has missing rows"),
        ({"b": None}, "'b' is in the schema, but not"),
        ({"c": [1]}, "'c' is not in the schema"),
    ],
)
def test_serialize_refuses_what_does_not_fit(change, message):
    batch = {"a": tf.zeros([1]), "b": tf.zeros([1, 3])}
    with pytest.raises((TypeError, ValueError), match=message):
        schema_of(batch).serialize(batch | change)


@pytest.mark.parametrize("shape", [[None, None], None])
def test_shape_is_checked_at_run_time_too(shape):
    schema = schema_of({"b": tf.zeros([1, 3])})
    serialize = tf.function(schema.serialize, input_signature=[{"b": tf.TensorSpec(shape)}])
    assert serialize({"b": tf.zeros([2, 3])}).shape == [2]
    with pytest.raises(tf.errors.InvalidArgumentError, match="`b` does not have the shape"):
        serialize({"b": tf.zeros([2, 4])})


def test_wrong_row_lengths_do_not_move_values_between_records():
    records = [
        reference.example({"x/ragged_flat_values": [1, 2], "x/ragged_row_lengths_0": [n]})
        for n in (1, 3)
    ]
    with pytest.raises(tf.errors.InvalidArgumentError, match="`x` has row lengths"):
        tfs.Schema.from_spec(tf.RaggedTensorSpec([None] * 3, tf.int64)).parse(records)


def test_dense_batch_of_unequal_records_is_refused():
    records = [reference.example({"x": row}) for row in ([1], [1, 2, 3])]
    with pytest.raises(tf.errors.InvalidArgumentError, match="`x` differs in shape"):
        tfs.Schema.from_spec(tf.TensorSpec([None, None], tf.int64)).parse(records)


@pytest.mark.usefixtures("no_garbage_collection")
def test_newer_and_damaged_json_are_refused():
    document = json.loads(schema_of({"a": [1]}).to_json())
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        tfs.Schema.from_json(json.dumps(document | {"format_version": 99}))
    feature = document["features"]["a"]
    for change in [{"dtype": "resource"}, {"shape": [-1]}, {"kind": "ragged"}, {"colour": 1}]:
        with pytest.raises(ValueError, match="damaged"):
            tfs.Schema.from_json(json.dumps(document | {"features": {"a": feature | change}}))
    for text in ["", "[]", "[" * 100_000, json.dumps(document | {"structure": "b"})]:
        with pytest.raises(ValueError, match="the schema"):
            tfs.Schema.from_json(text)


def test_repr_is_a_table():
    batch = {"image": tf.zeros([1, 8, 8], tf.uint8), "tag": tfs.Masked(["a"], [True])}
    assert repr(schema_of(batch, encodings="raw")).splitlines() == [
        "Schema of Example records",
        "  feature  dtype   shape   kind   notes",
        "  image    uint8   (8, 8)  dense  raw",
        "  tag      string  ()      dense  masked",
    ]
