"""The decoder against protobuf, and all that `write` takes through each of Reader's forms."""

import numpy as np
import pytest
import reference
import tensorflow as tf
from google.protobuf.message import DecodeError
from hypothesis import strategies as st
from strategies import batches, plain
from sweeps import sweep

import tf_serialize as tfs


def listed(value):
    """Nested lists, with None for what is missing."""
    if isinstance(value, dict):
        return {key: listed(item) for key, item in value.items()}
    return (
        value.to_list() if hasattr(value, "to_list") else getattr(value, "tolist", lambda: value)()
    )


def expected_rows(case):
    """Each row of a feature, by TensorFlow's own indexing. A sparse one is its stored keys."""
    values = (
        getattr(case.value, "values", None) if isinstance(case.value, tfs.Masked) else case.value
    )
    if not isinstance(values, tf.SparseTensor):
        rows = values.to_list() if isinstance(values, tf.RaggedTensor) else values.numpy().tolist()
        return [
            row if stored is not None else None for row, stored in zip(rows, case.rows, strict=True)
        ]

    def numbers(suffix, feature):
        if isinstance(feature, np.ndarray):
            return feature.tolist()
        found = list(getattr(feature, feature.WhichOneof("kind")).value)
        if "indices" in suffix or values.dtype == tf.string:
            return found
        dtype = values.dtype.as_numpy_dtype
        raw = feature.HasField("bytes_list")
        return (np.frombuffer(found[0], dtype) if raw else np.array(found).astype(dtype)).tolist()

    return [
        row
        and {
            s[1:]: [numbers(s, x) for x in f] if case.sequence else numbers(s, f)
            for s, f in row.items()
        }
        for row in case.rows
    ]


def row_of(batch, row):
    if isinstance(batch, dict):
        parts = {key: row_of(part, row) for key, part in batch.items()}
        return None if None in parts.values() else parts
    if np.ma.isMaskedArray(batch):
        return None if batch.mask[row].any() else batch.data[row : row + 1].tolist()[0]
    return listed(batch[row : row + 1])[0]


def with_complex_as_pairs(value):
    if isinstance(value, dict):
        return {key: with_complex_as_pairs(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_complex_as_pairs, value))
    return [value.real, value.imag] if isinstance(value, complex) else value


@sweep(0.5, batch=batches(sequences=True, smallest_dim=1))
def test_all_four_forms_give_back_what_was_written(tmp_path, batch):
    spec = {key: tf.type_spec_from_value(value) for key, value in batch.values.items()}
    schema = tfs.Schema.from_spec(spec, encodings=batch.encodings, sequences=batch.sequences)
    records = list(batch.expected(bool(batch.sequences)))
    reference.stock_write(tmp_path / "x", records)
    reader = tfs.Reader(tmp_path / "x", schema=schema)
    whole, table = reader[:], reader.to_arrow()
    table.validate(full=True)
    for key, case in batch.cases.items():
        expected = expected_rows(case)
        assert [listed(row[key]) for row in reader] == expected
        assert [row_of(whole[key], row) for row in range(batch.rows)] == expected
        assert table[key].to_pylist() == with_complex_as_pairs(expected)
    assert plain(reader.dataset(9).get_single_element()) == plain(batch.values)

    # What was sparse is now a dict, whose keys are the stored ones.
    encodings = {
        k + "/sparse_values" * isinstance(whole[k], dict): e for k, e in batch.encodings.items()
    }
    again = tfs.write(
        reader.batches(2),
        tmp_path / "again",
        batched=True,
        encodings=encodings,
        sequences=batch.sequences,
        sync=False,
    )
    assert reference.stock_records(again.files) == records


def varint(value, padding=0):
    """Protobuf also takes a varint that is longer than it need be."""
    septets = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    septets += [0] * min(padding, 10 - len(septets))
    return bytes([septet | 0x80 for septet in septets[:-1]] + septets[-1:])


def field(number, content):
    return st.tuples(content, st.sampled_from([0, 0, 0, 1])).map(
        lambda drawn: bytes([number << 3 | 2]) + varint(len(drawn[0]), drawn[1]) + drawn[0]
    )


def joined(*choices, most=3):
    return st.lists(st.one_of(*choices), max_size=most).map(b"".join)


# A varint, a fixed64, a string, a group and a fixed32, all with the field number 9.
UNKNOWN = st.sampled_from(
    [b"\x48\x01", b"\x49" + bytes(8), b"\x4a\x01x", b"\x4b\x08\x01\x4c", b"\x4d1234"]
)
INTEGER = st.builds(varint, st.integers(0, 2**64 - 1) | st.integers(0, 200), st.integers(0, 1))
FLOAT = st.floats(width=32, allow_nan=False).map(lambda value: np.float32(value).tobytes())
LISTS = {
    "b": field(1, joined(field(1, st.binary(max_size=130)), UNKNOWN)),
    "f": field(2, joined(field(1, joined(FLOAT)), FLOAT.map(b"\x0d".__add__), UNKNOWN)),
    "i": field(
        3, joined(field(1, joined(INTEGER, most=40)), INTEGER.map(b"\x08".__add__), UNKNOWN)
    ),
}


@st.composite
def entries(draw, is_list):
    """The first letter of a key tells its kind. Another kind may come first, and is replaced."""
    key = draw(st.sampled_from(["b", "f", "i", "i" * 20, "fé"]))
    replaced = st.tuples(st.one_of(*LISTS.values()), LISTS[key[0]]).map(b"".join)
    feature = joined(LISTS[key[0]], LISTS[key[0]], replaced, UNKNOWN, most=2)
    value = field(2, joined(field(1, feature), UNKNOWN) if is_list else feature)
    parts = [
        draw(field(1, st.just(key.encode() + b"s" * is_list))),
        draw(joined(value, value, most=2)),
    ]
    return draw(field(1, st.just(b"".join(draw(st.permutations(parts))))))


MAPS = [
    field(1 + is_list, joined(entries(is_list), entries(is_list), UNKNOWN, most=5))
    for is_list in (0, 1)
]
RECORDS = st.tuples(MAPS[0], joined(*MAPS, UNKNOWN)).map(b"".join)


def values_by_protobuf(record):
    def values(feature):
        kind = feature.WhichOneof("kind")
        return kind and list(getattr(feature, kind).value)

    message = tf.train.SequenceExample.FromString(record)
    found = {key: values(feature) for key, feature in message.context.feature.items()}
    for key, steps in message.feature_lists.feature_list.items():
        found[f"{key}/steps" if key in found else key] = [values(s) or [] for s in steps.feature]
    return {key: value for key, value in found.items() if value is not None}


def values_by_reader(reader):
    def as_lists(value, is_list):
        value = listed(value)
        if is_list:
            return [as_lists(step, False) for step in value]
        return value if isinstance(value, list) else [value]

    lists = reader.schema.feature_spec()
    lists = lists[1] if isinstance(lists, tuple) else {}
    return [
        {
            key: as_lists(
                value, key.endswith("/steps") or (key in lists and f"{key}/steps" not in row)
            )
            for key, value in row.items()
            if value is not None
        }
        for row in reader
    ]


@sweep(records=st.lists(RECORDS, min_size=1, max_size=3))
def test_any_spelling_gives_protobufs_values(tmp_path, records):
    records = [reference.example({"i": 1}), *records]
    path = tmp_path / "x"
    reference.stock_write(path, records)
    assert values_by_reader(tfs.Reader(path)) == list(map(values_by_protobuf, records))


def test_a_changed_byte_is_refused_only_if_protobuf_refuses_it_or_it_does_not_fit(tmp_path):
    original = reference.example({"b": [b"xy", b""], "f": [1.5, 2.0], "i": [1, -1, 300]})
    dtypes = {"b": tf.string, "f": tf.float32, "i": tf.int64}
    schema = tfs.Schema.from_spec(
        {k: tf.RaggedTensorSpec([None, None], d) for k, d in dtypes.items()}
    )
    changes = [
        (at, byte)
        for at in range(1, len(original))
        for byte in (0, 1, 0x08, 0x0A, 0x12, 0x80, 0xFF)
    ]
    records = [original[:at] + bytes([byte]) + original[at + 1 :] for at, byte in changes]
    reference.stock_write(tmp_path / "x", records)
    reader, agreed = tfs.Reader(tmp_path / "x", schema=schema), 0
    for row, record in enumerate(records):
        try:
            features = tf.train.Example.FromString(record).features.feature
        except DecodeError:
            # A value that nobody asked for is not looked at, so its damage may go unseen.
            with pytest.raises(ValueError, match="is not a"):
                assert all(map(len, reader[row].values()))
            continue
        kinds = {"b": "bytes_list", "f": "float_list", "i": "int64_list"}
        if any(features[k].WhichOneof("kind") not in (None, kind) for k, kind in kinds.items()):
            with pytest.raises(ValueError, match="the schema calls for"):
                reader[row]
            continue
        np.testing.assert_equal(
            listed(reader[row]),
            {k: list(getattr(features[k], kind).value) for k, kind in kinds.items()},
        )
        agreed += 1
    assert 100 < agreed < len(records) - 100


@pytest.mark.heavy
def test_public_files_give_protobufs_values(public_data):
    files = sorted((public_data / "tfrecord").iterdir())
    assert len(files) == 6
    for file in files:
        records = reference.stock_records(file, "GZIP" if "gz" in file.name else "")
        if "not_example" in file.name:
            with pytest.raises(ValueError, match=f"{file.name}: record 0 .*not a tf.train.Example"):
                tfs.Reader(file)
            continue
        reader = tfs.Reader(file)
        assert values_by_reader(reader) == list(map(values_by_protobuf, records))
        ours, stock = reader.dataset(500), tfs.read(file, batch_size=500)
        assert plain(ours.get_single_element()) == plain(stock.get_single_element())
