"""The splits of one write have one schema."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference

import tf_serialize as tfs


def folder_of(tmp_path, **files):
    """Each name is that of a file, with an underscore for its dot."""
    (folder := tmp_path / "in").mkdir()
    for name, content in files.items():
        lines = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (folder / name.replace("_", ".")).write_text(lines)
    return folder


def written(source, tmp_path, **options):
    """Returns each split's table, once their schemas have been found equal."""
    manifests = tfs.write(source, tmp_path / "out", sync=False, **options)
    assert len({manifest.schema.to_json() for manifest in manifests.values()}) == 1
    return {name: tfs.Reader(tmp_path / "out", split=name).to_arrow() for name in manifests}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["01234", "56789"], ["01234", "56789"]),
        (["1.50", "n/x"], ["1.50", "n/x"]),
        (["1", "2.5"], [1.0, 2.5]),
        (
            ["13/01/2024", "02/01/2024"],
            [np.datetime64(f"2024-01-{d}").item() for d in ("13", "02")],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is stored as text")
def test_csv_files_are_typed_together(tmp_path, order, cells, values):
    train, test = (f"n,x\n1,{cell}\n" for cell in cells[::order])
    tables = written(folder_of(tmp_path, train_csv=train, test_csv=test), tmp_path)
    assert [tables[name]["x"][0].as_py() for name in ("train", "test")] == values[::order]


@pytest.mark.parametrize("test", ["n\n3\n", "n,y\n3,\n", "n,y\n3,NA\n"])
def test_a_split_without_labels_leaves_the_others_whole(tmp_path, test):
    tfs.write(folder_of(tmp_path, train_csv="n,y\n1,0\n2,1\n", test_csv=test), tmp_path / "out")
    labels = tfs.Reader(tmp_path / "out", split="train")[:]["y"]
    np.testing.assert_array_equal(labels, np.int64([0, 1]), strict=True)
    assert type(labels) is np.ndarray
    row = tfs.Reader(tmp_path / "out", split="test")[0]
    assert row == ({"n": 3, "y": None} if "y" in test else {"n": 3})


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "columns",
    [
        ([1, 2], [0.5, 0.1]),
        ([[1], [2]], [[1, 2], []]),
        ([[], []], [["a"], ["b"]]),
        ([[[1]], [[2]]], [[[1], [2, 3]], []]),
        ([1, 2], [3, None]),
    ],
)
def test_json_grows_through_all_the_splits(tmp_path, columns, order, shuffle):
    train, test = ([{"n": n, "x": x} for n, x in enumerate(own)] for own in columns[::order])
    folder = folder_of(tmp_path, train_jsonl=train, test_jsonl=test)
    tables = written(folder, tmp_path, shuffle=shuffle)
    assert tables["train"].sort_by("n").to_pylist() == train
    assert tables["test"].sort_by("n").to_pylist() == test


def test_nulls_are_filled_as_the_common_dtype_asks(tmp_path):
    folder = folder_of(tmp_path, test_jsonl=[{"x": [1, None]}], train_jsonl=[{"x": [0.5, 1]}])
    np.testing.assert_array_equal(
        written(folder, tmp_path, fill_nulls=True)["test"]["x"][0].as_py(), [1, np.nan]
    )


@pytest.mark.parametrize("shuffle", [False, True])
def test_streams_that_are_read_once_are_converted_from_their_records(tmp_path, shuffle):
    import datasets

    def stream(values):
        return datasets.IterableDataset.from_generator(lambda: ({"x": x} for x in values))

    splits = {"train": stream(range(50)), "test": stream([0.5])}
    tables = written(datasets.IterableDatasetDict(splits), tmp_path, shuffle=shuffle)
    tfs.write({"x": np.arange(50.0)}, tmp_path / "alone", shuffle=shuffle)
    assert tables["train"] == tfs.Reader(tmp_path / "alone").to_arrow()


def test_tables_are_widened_and_their_folders_typed_together(tmp_path):
    for name, values in {"train/k=1": np.int8([1]), "test/k=a": np.float32([0.5])}.items():
        (tmp_path / "in" / name).mkdir(parents=True)
        pq.write_table(pa.table({"x": values}), tmp_path / "in" / name / "0.parquet")
    tables = written(tmp_path / "in", tmp_path)
    assert tables["train"].to_pylist() == [{"x": 1.0, "k": "1"}]


@pytest.mark.filterwarnings("ignore:.*is stored as text")
def test_the_metadata_of_images_is_typed_together(tmp_path):
    for split, code in {"train": "01234", "test": "56789"}.items():
        (folder := tmp_path / "in" / split).mkdir(parents=True)
        (folder / "a.png").write_bytes(b"image")
        (folder / "metadata.csv").write_text(f"file_name,code\na.png,{code}\n")
    assert written(tmp_path / "in", tmp_path)["test"]["code"].to_pylist() == ["56789"]


def test_another_tools_splits_are_surveyed_together(tmp_path):
    (tmp_path / "in").mkdir()
    boxes = {"train": [[1, 2], [3]], "val": [[4], [5]]}
    for split, rows in boxes.items():
        records = [reference.example({"box": row}) for row in rows]
        reference.stock_write(tmp_path / f"in/{split}.tfrecord", records)
    tables = written(tmp_path / "in", tmp_path)
    assert {split: table["box"].to_pylist() for split, table in tables.items()} == boxes


def test_splits_of_other_messages_are_copied(tmp_path):
    (tmp_path / "in").mkdir()
    for split in ("train", "val"):
        reference.stock_write(tmp_path / f"in/{split}.tfrecord", [b"\xff" + split.encode()])
    manifests = tfs.write(tmp_path / "in", tmp_path / "out")
    assert reference.stock_records(manifests["val"].files) == [b"\xffval"]


def test_splits_that_fit_no_one_type_are_refused(tmp_path):
    (folder := tmp_path / "in").mkdir()
    np.savez(folder / "test.npz", x=[1])
    np.savez(folder / "train.npz", x=[[1]])
    with pytest.raises(ValueError, match=r"'x' is .*train.npz, but .*test.npz"):
        tfs.write(folder, tmp_path / "out")
    assert os.listdir(tmp_path) == ["in"]


@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"splits": {"a": 0.5, "b": 0.5}}])
@pytest.mark.parametrize(("name", "compression"), [("data.gz", "GZIP"), ("x.tfrecord", "")])
def test_a_write_never_hides_the_records_in_its_folder(tmp_path, name, compression, options):
    reference.stock_write(tmp_path / name, [reference.example({"n": 1})], compression)
    with pytest.raises(FileExistsError, match=f"{name} holds records"):
        tfs.write({"n": np.arange(9)}, tmp_path, **options)
    assert os.listdir(tmp_path) == [name]
