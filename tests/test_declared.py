"""`schema=` in all its forms, for writing and for reading, and `single_file`."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs

DATA = {"id": [1, 2], "v": [[1, 2], [3, 4]]}
EXPECTED = reference.examples({"id": [1, 2], "v": [[1.0, 2.0], [3.0, 4.0]]})
FORMS = {
    "Schema": tfs.Schema.from_spec(
        {"id": tf.TensorSpec([], tf.int64), "v": tf.TensorSpec([None])}, False
    ),
    "pyarrow": pa.schema({"id": pa.int64(), "v": pa.list_(pa.float32())}),
    "spec": {"id": tf.io.FixedLenFeature([], tf.int64), "v": tf.io.VarLenFeature(tf.float32)},
    "ragged spec": {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "v": tf.io.RaggedFeature(tf.float32),
    },
    "names": {"v": ("float32", [None])},
    "tensorflow": {"v": (tf.float32, (None,)), "id": int},
    "numpy": {"v": (np.float32, [-1])},
}
SOURCES = {
    "arrays": lambda data: data,
    "rows": lambda data: (
        dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)
    ),
    "table": pa.table,
    "dataset": lambda data: tf.data.Dataset.from_tensor_slices(
        {k: np.array(v) for k, v in data.items()}
    ),
}


def records(data, path, **options):
    return reference.stock_records(
        tfs.write(data, path, sync=False, overwrite=True, **options).files
    )


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_with_every_source(tmp_path, form, source):
    assert records(SOURCES[source](DATA), tmp_path, schema=FORMS[form]) == EXPECTED
    batch = tfs.Reader(tmp_path)[:]
    assert batch["v"].values.dtype == np.float32 and type(batch["id"]) is np.ndarray


@pytest.mark.parametrize("form", FORMS)
def test_every_form_for_reading(tmp_path, form):
    reference.stock_write(tmp_path / "x", EXPECTED)
    assert tfs.Reader(tmp_path / "x", schema=FORMS[form])[:]["v"].to_list() == DATA["v"]
    batch = tfs.read(tmp_path / "x", schema=FORMS[form], batch_size=2).get_single_element()
    assert batch["v"].to_list() == DATA["v"] and batch["id"].numpy().tolist() == DATA["id"]


@pytest.mark.parametrize("source", ["arrays", "rows", "table"])
@pytest.mark.parametrize(
    ("values", "declared", "problem"),
    [
        ([1, 256], "uint8", "row 1: it holds 256"),
        ([1, -1], "uint64", "row 1: it holds -1"),
        ([[1.0], [2.0, 2.5]], "int64", "row 1: it holds 2.5"),
        ([0, 2], bool, "row 1: it holds 2"),
        ([1.0, 1e10], "float16", "row 1: it holds 1"),
        ([None, "1"], int, "row 1: it is string"),
        ([[1, 2], None, [3]], (int, [2]), "row 2: it has a list of 1"),
        ([[[1]], [[2]]], (int, [None]), "row 0: it has 2 dimensions"),
        ([1, None], tf.io.FixedLenFeature([], tf.int64), "row 1: it is missing"),
    ],
)
def test_a_value_that_does_not_fit_names_its_key_and_row(
    tmp_path, source, values, declared, problem
):
    with pytest.raises(ValueError, match=f"'v', {problem}"):
        tfs.write(
            SOURCES[source]({"v": values}),
            tmp_path / "out",
            schema={"v": declared},
            batched=False if source == "rows" else None,
        )
    assert not os.listdir(tmp_path)


def test_a_dataset_whose_values_do_not_fit(tmp_path):
    with pytest.raises(ValueError, match="'x', row 256: it holds 256"):
        tfs.write(tf.data.Dataset.range(300), tmp_path / "out", schema={"x": "uint8"})


@pytest.mark.parametrize("source", SOURCES)
def test_a_whole_schema_refuses_other_keys(tmp_path, source):
    data = DATA | {"more": [0, 0]}
    with pytest.raises(ValueError, match=r"'more'.* is not in the schema"):
        records(SOURCES[source](data), tmp_path, schema=FORMS["spec"])
    assert (
        records(SOURCES[source](data), tmp_path, schema=FORMS["spec"], columns=list(DATA))
        == EXPECTED
    )


@pytest.mark.parametrize("sequences", [(), ["image"]])
def test_a_schema_stores_the_shapes_of_rows(tmp_path, sequences):
    spec = {"image": tf.TensorSpec([None, None, None], tf.uint8)}
    schema = tfs.Schema.from_spec(spec, False, "raw", sequences)
    images = [np.ones((2, 3, 1), np.uint8), np.zeros((1, 2, 3), np.uint8)]
    rows = [{"image": image} for image in images]
    expected = [schema.serialize(row).numpy() for row in rows]
    assert records(rows, tmp_path, schema=schema, batched=False) == expected
    np.testing.assert_array_equal(tfs.Reader(tmp_path)[1]["image"], images[1], strict=True)
    with pytest.raises(ValueError, match="'image', row 1: it is not rectangular"):
        records([rows[0], {"image": [[[1], [2, 3]]]}], tmp_path, schema=schema, batched=False)


def test_the_spec_of_a_schema_is_a_schema(tmp_path):
    batch = {
        "deep": tf.ragged.constant([[[1], [2, 3]]], tf.int64),
        "steps": tf.ones([1, 2, 3]),
        "s": tf.sparse.eye(1, 4),
    }
    written = tfs.write(batch, tmp_path, sequences=["steps"])
    row = tfs.Reader(tmp_path, schema=written.schema.feature_spec())[0]
    assert row["deep"].to_list() == [[1], [2, 3]] and row["steps"].shape == (2, 3)
    assert row["s"]["sparse_values"].tolist() == [1]


def test_reading_with_defaults_and_with_bytes_as_numbers(tmp_path):
    reference.stock_write(
        tmp_path / "x", map(reference.example, [{"n": 1, "b": b"\1\0\2\0"}, {"b": bytes(4)}])
    )
    spec = {
        "n": tf.io.FixedLenFeature([], tf.int64, -1),
        "s": tf.io.FixedLenFeature([], tf.string, "?"),
    }
    stock = tf.io.parse_example(reference.stock_records(tmp_path / "x"), spec)
    reader = tfs.Reader(tmp_path / "x", schema=spec)
    for batch in (
        reader[:],
        next(reader.batches(2)),
        *reader.dataset(2),
        *tfs.read(tmp_path / "x", schema=spec, batch_size=2),
    ):
        np.testing.assert_equal(
            {k: np.asarray(v) for k, v in batch.items()}, {k: v.numpy() for k, v in stock.items()}
        )
    assert reader[1] == {"n": -1, "s": b"?"}
    assert tfs.Reader(tmp_path / "x", schema={"b": ("int16", [2])})[0]["b"].tolist() == [1, 2]


def test_no_rows_with_a_whole_schema(tmp_path):
    assert tfs.write(iter([]), tmp_path, schema=FORMS["Schema"]).schema == FORMS["Schema"]


def test_convert_takes_a_schema(cli):
    with open("t.csv", "w") as file:
        file.write("n,price\n1,1.50\n")
    assert cli("convert", "t.csv", "a", "--schema", "n=uint8,price=string")[0] == 0
    assert tfs.Reader("a")[0] == {"n": 1, "price": "1.50"}
    with open("schema.json", "w") as file:
        file.write(FORMS["Schema"].to_json())
    pq.write_table(pa.table(DATA), "t.parquet")
    assert (
        cli("convert", "t.parquet", "b.record", "--schema", "schema.json", "--single-file")[0] == 0
    )
    assert reference.stock_records("b.record") == EXPECTED


@pytest.mark.parametrize("name", ["train.record", "train", "train.tfrec.gz", "train.v2.bin"])
def test_single_file(cli, tmp_path, name):
    for _ in range(2):
        manifest = tfs.write(
            np.uint8([[1, 2]]), name, single_file=True, overwrite=True, index="gz" not in name
        )
    assert manifest.files == [str(tmp_path / name)]
    assert reference.stock_records(name, "GZIP" * ("gz" in name)) == reference.examples(
        {"x": [[1, 2]]}
    )
    for path in (name, tmp_path):
        assert tfs.Reader(path)[0].dtype == np.uint8 and cli("verify", path)[0] == 0


@pytest.mark.parametrize("name", ["train.record", "train.tfrec"])
def test_these_names_are_files_but_a_folder_of_that_name_still_opens(tmp_path, name):
    assert tfs.write(np.arange(2), tmp_path / name).files == [str(tmp_path / name)]
    tfs.write(np.arange(2), tmp_path / "in/out")
    folder = (tmp_path / "in/out").rename(tmp_path / "in" / name)
    with pytest.raises(IsADirectoryError, match="is a folder"):
        tfs.write(np.arange(2), folder, overwrite=True)
    assert len(tfs.Reader(folder)) == 2


def test_another_tools_manifest_beside_a_file_is_not_ours(tmp_path):
    reference.stock_write(tmp_path / "x.record", EXPECTED)
    (tmp_path / "x.manifest.json").write_text("{}")
    assert len(tfs.Reader(tmp_path / "x.record")) == 2


def test_ready_records_get_the_schema_that_is_given(tmp_path):
    ready = tf.data.Dataset.from_tensor_slices(EXPECTED)
    assert tfs.write(ready, tmp_path / "a", schema=FORMS["Schema"]).schema == FORMS["Schema"]
    with pytest.raises(ValueError, match="must describe them whole"):
        tfs.write(ready, tmp_path / "b", schema={"id": "int32"})


@pytest.mark.parametrize("source", SOURCES)
def test_a_scalar_fits_a_list_but_no_other_rank_changes(tmp_path, source):
    data = {"id": [1, 2], "v": [[1], [2]]}
    schema = {"id": (int, [None]), "v": (int, [None])}
    assert records(SOURCES[source](data), tmp_path, schema=schema) == reference.examples(data)
    assert tfs.Reader(tmp_path)[:]["id"].to_list() == [[1], [2]]
    with pytest.raises(ValueError, match=r"'v'.* in the schema it is"):
        records(SOURCES[source](data), tmp_path, schema={"v": (int, [])})


@pytest.mark.parametrize(("shape", "dtype"), [([], tf.float32), ([2], tf.int64)])
def test_a_schema_must_fit_the_map_that_made_the_records(tmp_path, shape, dtype):
    ready = tf.data.Dataset.range(2).map(lambda n: {"n": n}).map(tfs.serialize_example)
    with pytest.raises(ValueError, match="'n' is int64"):
        tfs.write(ready, tmp_path, schema={"n": tf.io.FixedLenFeature(shape, dtype)})
