"""Folders as people have them: which files are found, and which splits they make."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import reference
import tensorflow as tf
import webdataset

import tf_serialize as tfs


def save(path, number):
    """Writes a file of the kind that its name says, with one row that holds the number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"id": [number]})
    if ".tfrecord" in path.name:
        with tf.io.TFRecordWriter(str(path)) as writer:
            writer.write(reference.examples({"id": [number]})[0])
    elif path.suffix == ".parquet":
        pq.write_table(table, path)
    elif path.suffix == ".arrow":
        pa.feather.write_feather(table, path)
    elif path.suffix == ".npy":
        np.save(path, np.array([(number,)], [("id", np.int64)]))
    elif path.suffix == ".npz":
        np.savez(path, id=[number])
    elif path.suffix == ".tar":
        with webdataset.TarWriter(str(path)) as writer:
            writer.write({"__key__": "a", "id": number})
    elif path.suffix in (".json", ".jsonl"):
        path.write_text(json.dumps({"id": number}))
    else:
        path.write_text(f"id\n{number}\n")


@pytest.fixture
def folder(tmp_path):
    def make(names):
        for number, name in enumerate(names.split()):
            save(tmp_path / "in" / name, number)
        return tmp_path / "in"

    return make


@pytest.fixture
def convert(tmp_path):
    """Returns the numbers in the rows, or the names of their classes, by split if there are any."""

    def rows(manifest):
        values = reference.stored_values(manifest.files)
        names = manifest.schema and manifest.schema.class_names.get("label")
        return [
            row["id"][0] if "id" in row else names[row["label"][0]] if "label" in row else None
            for row in values
        ]

    def write(source, **options):
        result = tfs.write(source, tmp_path / "out", sync=False, overwrite=True, **options)
        return {n: rows(m) for n, m in result.items()} if isinstance(result, dict) else rows(result)

    return write


@pytest.mark.parametrize(
    "ending", ["csv", "json", "jsonl", "parquet", "arrow", "npy", "npz", "tar", "tfrecord"]
)
@pytest.mark.parametrize("form", ["{}.", "{}/part."])
def test_every_kind_has_splits_which_a_list_or_a_pattern_joins(folder, convert, ending, form):
    names = [form.format(split) + ending for split in ("test", "train")]
    source = folder(" ".join(names))
    assert convert(source) == {"test": [0], "train": [1]}
    shutil.rmtree(source.parent / "out")
    assert convert([source / name for name in names]) == [0, 1]
    assert convert(source / (form.format("*") + ending)) == [0, 1]
    assert convert(source / "*") == [0, 1]


@pytest.mark.parametrize("form", ["x-{}.tfrecord-00000-of-00001", "{}/a.tfrecord"])
def test_readers_take_one_split(folder, form):
    source = folder(" ".join(form.format(split) for split in ("test", "train")))
    for open_it in (tfs.Reader, tfs.read):
        with pytest.raises(ValueError, match=r"splits test, train.*`split`"):
            open_it(source)
        with pytest.raises(ValueError, match="but no 'val'"):
            open_it(source, split="val")
    assert tfs.Reader(source, split="Train")[:]["id"].tolist() == [1]
    assert [row["id"].numpy().item() for row in tfs.read(source, split="train")] == [1]
    assert tfs.Reader(source / "*")[:]["id"].tolist() == [0, 1]


TWO_SPLITS = {"train": [0], "test": [1]}
PETS = ["cat", "dog"]
FOUND = [
    ("train.csv test.csv sample_submission.csv dataset-metadata.json", TWO_SPLITS),
    ("trainset.csv TestData.csv", TWO_SPLITS),
    ("train.jsonl test.json", TWO_SPLITS),
    ("train/part-0.csv test.csv", TWO_SPLITS),
    ("split=train/a.parquet split=test/a.parquet", TWO_SPLITS),
    ("train_data/a.csv test_data/a.csv", TWO_SPLITS),
    ("eval-train.csv eval-test.csv", TWO_SPLITS),
    ("train_val.csv test.csv", {"train_val": [0], "test": [1]}),
    ("trainval.csv test.csv", {"trainval": [0], "test": [1]}),
    ("train/train.csv test/test.csv train/val.csv", {**TWO_SPLITS, "val": [2]}),
    (
        "data/train-00000-of-00001.parquet data/test-00000-of-00001.parquet README.md"
        " .gitattributes dataset_infos.json load.py .cache/huggingface/a.lock",
        TWO_SPLITS,
    ),
    ("de/train.csv de/test.csv en/train.csv en/test.csv", {"train": [0, 2], "test": [1, 3]}),
    ("de/train/a.csv de/test/a.csv en/train/a.csv", {"train": [0, 2], "test": [1]}),
    ("train-0.csv train-1.csv", [0, 1]),
    ("latest.csv contest.csv values.csv", [1, 0, 2]),
    ("part-0-c000.snappy.parquet _SUCCESS .part-0.crc _temporary/0/part-1.parquet", [0]),
    ("y=1/part-0.json y=2/part-0.json _SUCCESS _committed_1", [0, 1]),
    ("a.tfrecord b.tfrecord preview.png", [0, 1]),
    ("a.tfrecord more/b.tfrecord more/deep/c.tfrecord", [0, 1, 2]),
    ("photos/photos/cat/1.jpg photos/photos/dog/1.jpg", PETS),
    (
        "train/cat/1.jpg train/dog/1.jpg valid/dog/1.jpg test/cat/1.jpg",
        {"train": PETS, "valid": ["dog"], "test": ["cat"]},
    ),
    (
        "Training/cat/1.jpg Training/dog/1.jpg Testing/cat/1.jpg",
        {"Training": PETS, "Testing": ["cat"]},
    ),
    (
        "seg_train/seg_train/cat/1.jpg seg_train/seg_train/dog/1.jpg seg_test/seg_test/dog/1.jpg",
        {"train": PETS, "test": ["dog"]},
    ),
    ("train/train/1.jpg test1/test1/1.jpg", {"train": [None], "test": [None]}),
    (
        "train/bus/1.jpg train/train/1.jpg test/train/1.jpg",
        {"train": ["bus", "train"], "test": ["train"]},
    ),
    (
        "train/train/cat/1.jpg train/train/dog/1.jpg train/val/dog/1.jpg test/cat/1.jpg",
        {"train": PETS, "val": ["dog"], "test": ["cat"]},
    ),
    ("train2017/1.jpg val2017/2.jpg", {"train": [None], "val": [None]}),
    (
        "train/cat/images/1.JPEG train/dog/images/1.JPEG val/images/val_0.JPEG",
        {"train": PETS, "val": [None]},
    ),
    ("bullet_train/1.jpg cat/1.jpg test_tube/1.jpg", ["bullet_train", "cat", "test_tube"]),
    ("cat/train_1.jpg dog/test.jpg dog/2.jpg", ["cat", "dog", "dog"]),
    (
        "train-clean-100/19/1.flac train-other-500/20/1.flac dev-clean/19/1.flac",
        {"train": ["19", "20"], "dev": ["19"]},
    ),
]


@pytest.mark.parametrize(("names", "expected"), FOUND, ids=range(len(FOUND)))
def test_what_is_found(folder, convert, names, expected):
    assert convert(folder(names)) == expected


REFUSED = [
    ("train.csv test.csv extra.csv", r"extra\.csv is in none"),
    ("train/a.csv test/a.csv more/a.csv", r"more/a\.csv is in none"),
    ("train.tfrecord test.tfrecord unsupervised.tfrecord", "unsupervised.* is in none"),
    ("seg_train/cat/1.jpg seg_test/cat/1.jpg seg_pred/1.jpg", "seg_pred.* is in none"),
    ("train.parquet test.json", "of one kind"),
    ("a.csv b.csv plot.png", r"also a\.csv, b\.csv"),
    ("a.tfrecord a.tfrecord.bak", r"bak may be more data, or a copy of a\.tfrecord"),
    ("train2017/1.jpg val2017/1.jpg annotations/instances.json", r"also annotations/instances"),
    ("yes/1.wav no/1.wav testing_list.txt README.md", r"also testing_list\.txt, which"),
    ("images/1.jpg labels/1.txt", r"also labels/1\.txt"),
    ("cat/1.jpg pets.tar", r"also pets\.tar"),
    ("a.parquet _delta_log/0.json", "Delta.*deltalake"),
    ("data/a.parquet metadata/v1.metadata.json", "Iceberg.*pyiceberg"),
    ("a.parquet .hoodie/hoodie.properties", "Hudi.*hudi"),
]


@pytest.mark.parametrize(("names", "message"), REFUSED, ids=range(len(REFUSED)))
def test_what_could_mean_two_things_is_refused(folder, convert, tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        convert(folder(names))
    assert not (tmp_path / "out").exists()


def test_a_pattern_settles_tables_beside_a_plot_but_not_a_delta_table(folder, convert):
    source = folder("a.csv b.csv plot.png delta/a.parquet delta/_delta_log/0.json")
    assert convert(source / "*.csv") == [0, 1]
    with pytest.raises(ValueError, match="Delta"):
        convert(source / "delta/*.parquet")


def test_readers_find_the_same_files(folder):
    source = folder("a.tfrecord more/b.tfrecord preview.png")
    assert tfs.Reader(source)[:]["id"].tolist() == [0, 1]
    shutil.copy(source / "a.tfrecord", source / "a.tfrecord.bak")
    with pytest.raises(ValueError, match="a copy of"):
        tfs.Reader(source)


@pytest.mark.parametrize("ending", ["parquet", "tfrecord"])
def test_a_pattern_takes_each_finished_file_once(folder, convert, ending):
    source = folder(f"1/a.{ending} 2/a.{ending} _temporary/0/a.{ending} 2/_temporary/b.{ending}")
    (source / "latest").symlink_to("2")
    assert convert(source / "*") == convert(source) == [0, 1]
