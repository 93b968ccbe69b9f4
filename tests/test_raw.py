"""`Reader(raw=True)`, on records that are not Examples."""

import pickle

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs

RECORDS = [b"", b"\0", *(b"\xff" + bytes([n]) * (7 * n) for n in range(200))]


@pytest.fixture
def path(tmp_path):
    reference.stock_write(tmp_path / "a.tfrecord", RECORDS[:90])
    reference.stock_write(tmp_path / "b.tfrecord", RECORDS[90:])
    return tmp_path / "*.tfrecord"


def joined(batches):
    return [record for batch in batches for record in np.asarray(batch).tolist()]


def test_rows_and_batches(path):
    reader = tfs.Reader(path, raw=True)
    assert list(reader) == list(pickle.loads(pickle.dumps(reader))) == RECORDS
    assert type(reader[-1]) is bytes
    assert reader[[5, 0, 5]].tolist() == [RECORDS[5], b"", RECORDS[5]]
    assert reader[:0].dtype == next(reader.batches(9)).dtype == object
    assert joined(reader.batches(9)) == RECORDS
    assert reader.to_arrow()["x"].to_pylist() == RECORDS


def test_orders_and_the_dataset(path):
    reader = tfs.Reader(path, raw=True)
    parts = []
    for part in range(2):
        options = {"shuffle": True, "seed": 3, "epoch": 1, "shard": (part, 2)}
        parts += (own := joined(reader.batches(8, **options)))
        assert joined(reader.dataset(5, start=11, **options)) == own[11:]
    assert parts != RECORDS
    assert sorted(parts) == sorted(RECORDS)
    dataset = reader.dataset()
    assert dataset.element_spec == tf.TensorSpec([], tf.string)
    assert list(dataset.as_numpy_iterator()) == RECORDS
    assert b"PyFunc" not in dataset._as_serialized_graph().numpy()


def test_writing_copies_the_records(path, tmp_path):
    manifest = tfs.write(tfs.Reader(path, raw=True), tmp_path / "out", compression="gzip")
    assert manifest.schema is None
    assert list(tf.data.TFRecordDataset(manifest.files, "GZIP").as_numpy_iterator()) == RECORDS
    assert list(tfs.Reader(tmp_path / "out", raw=True)) == RECORDS


def test_options_that_cannot_apply(path, tmp_path):
    reader = tfs.Reader(path, raw=True)
    for name, call in [
        ("columns", lambda: tfs.Reader(path, raw=True, columns=["x"])),
        ("schema", lambda: tfs.Reader(path, raw=True, schema={"x": "int64"})),
        ("label", lambda: reader.batches(2, label="x")),
        ("pad", lambda: reader.dataset(2, pad=True)),
        ("encodings", lambda: tfs.write(reader, tmp_path / "out", encodings="raw")),
    ]:
        with pytest.raises(ValueError, match=f"`{name}` does not apply .*raw=True"):
            call()
    assert not hasattr(reader, "schema")


def test_the_error_without_it_names_the_option(path):
    with pytest.raises(ValueError, match=r"not a tf\.train\.Example.*raw=True"):
        tfs.Reader(path)
    with pytest.raises(ValueError, match=r"record 1.*not a tf\.train\.Example.*raw=True"):
        tfs.Reader(path, schema={"x": tf.io.VarLenFeature(tf.int64)})[1]
