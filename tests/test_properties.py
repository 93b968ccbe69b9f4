"""Random structures against protobuf's bytes and TensorFlow's parser."""

import tensorflow as tf
from strategies import batches, plain
from sweeps import sweep

import tf_serialize as tfs


def specs_of(values):
    return {key: tf.type_spec_from_value(value) for key, value in values.items()}


def schema_of(batch):
    spec = specs_of(batch.values)
    return tfs.Schema.from_spec(spec, encodings=batch.encodings, sequences=batch.sequences)


@sweep(batch=batches())
def test_examples_are_protobufs_bytes(batch):
    records = tfs.serialize_example(batch.values, encodings=batch.encodings)
    assert records.numpy().tolist() == list(batch.expected(False))


@sweep(batch=batches(sequences=True))
def test_sequence_examples_are_protobufs_bytes(batch):
    context = {key: value for key, value in batch.values.items() if key not in batch.sequences}
    sequences = {key: batch.values[key] for key in batch.sequences}
    records = tfs.serialize_sequence_example(context, sequences, encodings=batch.encodings)
    assert records.numpy().tolist() == list(batch.expected(True))


@sweep(batch=batches(sequences=True))
def test_parse_undoes_serialize(batch):
    schema = schema_of(batch)
    records = schema.serialize(batch.values)
    assert plain(schema.parse(records)) == plain(batch.values)
    assert tfs.Schema.from_json(schema.to_json()) == schema
    for record in records:
        assert schema.serialize(schema.parse(record)).numpy() == record.numpy()


@sweep(0.25, batch=batches(sequences=True, smallest_dim=1))
def test_graphs_keep_values_and_static_shapes(batch):
    schema = schema_of(batch)
    spec = specs_of(batch.values)
    round_trip = tf.function(lambda x: schema.parse(schema.serialize(x)), autograph=False)
    traced = round_trip.get_concrete_function(spec)
    assert plain(traced(batch.values)) == plain(batch.values)
    for key, value in traced.structured_outputs.items():
        wanted = spec[key]
        if isinstance(value, tfs.Masked):
            value, wanted = value.values, wanted.values
        assert value.shape.as_list() == wanted.shape.as_list()


@sweep(batch=batches(sequences=True, smallest_dim=1))
def test_feature_spec_is_accepted_by_the_stock_parser(batch):
    schema = schema_of(batch)
    records = list(batch.expected(bool(batch.sequences)))
    if batch.sequences:
        context, lists, _ = tf.io.parse_sequence_example(records, *schema.feature_spec())
        parsed = context | lists
    else:
        parsed = tf.io.parse_example(records, schema.feature_spec())
    for key, case in batch.cases.items():
        assert any(name == key or name.startswith(key + "/") for name in parsed)
        value = case.value
        if isinstance(value, tf.RaggedTensor) and value.dtype == tf.string and not case.sequence:
            assert parsed[key].to_list() == value.to_list()
