"""Folders as people have them: which files are found, and which splits they make."""

import json
import shutil

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import reference
import tensorflow as tf
import webdataset
from datasets.data_files import DataFilesDict, get_data_patterns
from hypothesis import strategies as st
from sweeps import sweep

import tf_serialize as tfs
from tf_serialize._find.contents import look
from tf_serialize._fs.storage import to_paths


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
    ("p-0.parquet _metadata _common_metadata _started_12 _committed_12 __MACOSX/p.parquet", [0]),
    ("_b.csv a.csv _c/d.csv", [0, 2, 1]),
    ("a.csv readme/b.csv notes.md/c.csv _SUCCESS/d.csv", [3, 0, 2, 1]),
    ("passport/1.jpg license/1.jpg id_card/1.jpg", ["id_card", "license", "passport"]),
    ("cat/1.jpg dog/1.jpg README.roboflow.txt LICENSE", PETS),
    ("hats/1.jpg masks/1.jpg", ["hats", "masks"]),
    ("mask/1.jpg no_mask/1.jpg", ["mask", "no_mask"]),
    ("cat_images/1.jpg dog_images/1.jpg", ["cat_images", "dog_images"]),
    ("train_images/1.jpg test_images/1.jpg", {"train": [None], "test": [None]}),
    ("bullet_train/1.jpg steam_train/1.jpg", ["bullet_train", "steam_train"]),
    ("train_a/cat/1.jpg train_b/dog/1.jpg", {"train_a": ["cat"], "train_b": ["dog"]}),
    ("train.csv evaluation.csv", {"train": [0], "evaluation": [1]}),
    ("train/a.csv evaluation/a.csv", {"train": [0], "evaluation": [1]}),
    ("train_sft.csv test_sft.csv", TWO_SPLITS),
    ("train_0.csv train_1.csv train_part2.csv train3.csv", [3, 0, 1, 2]),
    ("train-0a1b2c3d.csv train-9e8f7a6b.csv test-1-of-1.csv", {"train": [0, 1], "test": [2]}),
    ("train_r1.csv train_r2.csv", {"train_r1": [0], "train_r2": [1]}),
    ("train/a.csv test/a.csv test_hard/a.csv", {**TWO_SPLITS, "test_hard": [2]}),
    ("train/a.csv train/b_test.csv test/a.csv", {"train": [0, 1], "test": [2]}),
    ("env=dev/a.parquet env=prod/a.parquet", [0, 1]),
    ("x.train.tfrecord-00000-of-00001 x.test.tfrecord-00000-of-00001", TWO_SPLITS),
    ("fit.tfrecord-00000-of-00001 holdout.tfrecord-00000-of-00001", {"fit": [0], "holdout": [1]}),
    (
        "train/a-00000-of-00001.csv train/b-00000-of-00001.csv test/a-00000-of-00001.csv",
        {"train_a": [0], "train_b": [1], "test": [2]},
    ),
    (
        "train/train.csv train/val.csv val/a.csv",
        {"train": [0], "train_val": [1], "val": [2]},
    ),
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
        {"train_clean": ["19"], "train_other": ["20"], "dev_clean": ["19"]},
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
    ("train.csv holdout.csv", r"holdout\.csv is in none"),
    ("train/a.csv holdout/a.csv", r"holdout/a\.csv is in none"),
    ("a-00000-of-00001.csv b-00000-of-00001.csv c.csv", r"c\.csv is in none"),
    ("a.tfrecord a.tfrecord.bak", r"bak may be more data, or a copy of a\.tfrecord"),
    ("a.csv a.csv.gz", r"a\.csv\.gz may be more data"),
    ("a.csv notes.txt", r"notes\.txt may hold rows"),
    ("a.json manifest.json", r"manifest\.json may hold rows"),
    ("a.parquet more.json", r"more\.json may hold rows.*pattern"),
    ("a.parquet _more.txt", r"_more\.txt may hold rows"),
    ("a.tfrecord b.tfrecord preview.png", r"preview\.png may hold rows"),
    ("a.tfrecord rows.dat", r"rows\.dat is not Parquet.*pattern"),
    ("train/1.jpg train/_annotations.coco.json", r"also train/_annotations\.coco\.json"),
    ("1.wav train.manifest.json", r"also train\.manifest\.json"),
    ("1.png 1.md", r"also 1\.md"),
    ("images/1.png masks/1.png", r"images and masks in .*metadata\.csv"),
    ("images/1.png masks/1_mask.png", r"metadata\.csv"),
    ("JPEGImages/1.jpg SegmentationClass/1.png", r"metadata\.csv"),
    ("train/img/1.jpg train/gt/1.png val/img/1.jpg val/gt/1.png", r"metadata\.csv"),
    ("images/train/1.png images/val/2.png masks/train/1.png masks/val/2.png", r"metadata\.csv"),
    ("a/images/1.png a/masks/2.png b/images/3.png b/masks/4.png", r"a/images and masks"),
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
    source = folder("_a.tfrecord license/b.tfrecord README.md make.py label_map.pbtxt _a.idx")
    assert tfs.Reader(source)[:]["id"].tolist() == [0, 1]
    save(source / "test.csv", 2)
    for open_it in (tfs.Reader, tfs.read):
        for path in (source, source / "*"):
            with pytest.raises(ValueError, match=r"test\.csv may hold rows"):
                open_it(path)
    assert tfs.Reader(source / "**/*.tfrecord")[:]["id"].tolist() == [0, 1]


@pytest.mark.parametrize("ending", ["parquet", "tfrecord"])
def test_a_pattern_takes_each_finished_file_once(folder, convert, ending):
    source = folder(f"1/a.{ending} 2/a.{ending} _temporary/0/a.{ending} 2/_temporary/b.{ending}")
    (source / "latest").symlink_to("2")
    assert convert(source / "*") == convert(source) == [0, 1]


@pytest.mark.parametrize("pattern", ["", "*", "*/*", "**/*.parquet"])
def test_a_partition_may_have_any_name(tmp_path, pattern):
    table = pa.table({"id": range(5), "ext": [".c", ".md", ".py", "_x", "test"]})
    pq.write_to_dataset(table, tmp_path / "in", ["ext"])
    tfs.write(tmp_path / "in" / pattern, tmp_path / "out")
    rows = tfs.Reader(tmp_path / "out").to_arrow().to_pylist()
    assert rows == pq.read_table(tmp_path / "in").to_pylist() and len(rows) == 5


def their_splits(source):
    """Returns the files of each split, as Hugging Face's `datasets` finds them."""
    found = DataFilesDict.from_patterns(get_data_patterns(str(source)), str(source))
    return {str(name): sorted(files) for name, files in found.items()}


@pytest.mark.parametrize(
    "splits",
    [
        "train holdout",
        "train evaluation",
        "train_sft train_gen test_sft test_gen",
        "train_sft test_sft",
        "train validation_matched validation_mismatched",
        "train_0 train_1",
        "de en 2024 v1.1",
    ],
)
def test_sharded_names_are_the_splits_that_hugging_face_finds(folder, convert, splits):
    names = [f"data/{s}-0000{n}-of-00002-c0ffee1.parquet" for s in splits.split() for n in (0, 1)]
    source = folder(" ".join(names))
    assert convert(source) == {
        split: [pq.read_table(file)["id"][0].as_py() for file in files]
        for split, files in their_splits(source).items()
    }


@pytest.mark.parametrize("form", ["{}.jsonl", "{}/a.csv", "{}-01.tfrecord"])
@pytest.mark.parametrize(
    "splits", ["train_sft train_gen test_sft test_gen", "validation_matched validation_mismatched"]
)
def test_each_name_is_a_split(folder, convert, form, splits):
    source = folder(" ".join(map(form.format, splits.split())))
    assert convert(source) == {name: [number] for number, name in enumerate(splits.split())}


SOME_NAMES = st.tuples(
    st.sampled_from(["", "data/", "train/", "test/", "val_2/", "more/", "_x/"]),
    st.sampled_from(["", "my_", "_"]),
    st.sampled_from(["train", "training", "dev", "test", "evaluation", "holdout", "a"]),
    st.sampled_from(["", "_0", "1", "_sft", "-00000-of-00001"]),
).map(lambda pieces: "".join(pieces) + ".csv")


@sweep(1.5, floors={"splits": 0.1}, names=st.sets(SOME_NAMES, min_size=1, max_size=4))
def test_no_file_is_lost_and_no_two_splits_of_hugging_face_are_merged(tmp_path, accepted, names):
    source = tmp_path / "in"
    for name in names:
        save(source / name, 0)
    try:
        found = look(to_paths(source, None))
    except ValueError as error:
        assert "is in none" in str(error)
        return
    accepted["splits"] += len(found.splits) > 1
    ours = [{file.text for file in part.files} for part in found.splits.values() or [found]]
    assert sorted(file for files in ours for file in files) == sorted(
        f"{source}/{n}" for n in names
    )
    theirs = list(map(set, their_splits(source).values()))
    for files in ours:
        assert sum(not files.isdisjoint(other) for other in theirs) <= 1 or any(
            files <= other for other in theirs
        )


def test_a_split_answers_to_its_word_unless_another_has_that_too(folder):
    splits = ["mnist_train", "test_a", "test_b"]
    source = folder(" ".join(f"{name}-00000-of-00001.tfrecord" for name in splits))
    assert tfs.Reader(source, split="train")[:]["id"].tolist() == [0]
    with pytest.raises(ValueError, match="test_a, test_b, but no 'test'"):
        tfs.Reader(source, split="test")


def test_a_list_joins_folders_and_endings(folder, convert):
    source = folder("a/x-00000-of-00001.csv b/y-00000-of-00001.csv c/1.json c/2.jsonl")
    assert convert([source / "a", source / "b"]) == convert(source / "[ab]") == [0, 1]
    assert convert([source / "c/*.json", source / "c/*.jsonl"]) == [2, 3]


CARD = """---
license: mit
configs:
- config_name: main
  data_files:
  - split: train
    path: main/{}*
  - split: test
    path: main/{}*
{}tags: [a]
---
config_name: prose
"""


@pytest.mark.parametrize(
    "other",
    [
        "- config_name: other\n  data_files: other/*\n",
        '- {data_files: other/*, config_name: "other"}\n',
    ],
)
def test_the_configs_of_a_hugging_face_repository_are_not_joined(folder, convert, other):
    source = folder("main/train.csv main/test.csv other/train.csv")
    (source / "README.md").write_text(CARD.format("train", "test", other))
    names = datasets.get_dataset_config_names(str(source))
    with pytest.raises(ValueError, match=f"README.md lists the configs {', '.join(names)},"):
        convert(source)
    assert convert(source / "main") == TWO_SPLITS
    shutil.rmtree(source / "other")
    (source / "README.md").write_text(CARD.format("train", "test", "# - config_name: old\n"))
    assert convert(source) == TWO_SPLITS


def test_splits_that_only_a_readme_names_are_not_joined(folder, convert):
    source = folder("main/a.csv main/b.csv")
    (source / "README.md").write_text(CARD.format("a", "b", ""))
    with pytest.raises(ValueError, match="lists the splits train, test, but"):
        convert(source)
    for number, name in enumerate("ab"):
        (source / f"main/{name}.csv").rename(source / f"main/train-{number}.csv")
    assert convert(source) == [0, 1]


def test_links_to_one_file(folder, convert):
    source = folder("blobs/1.parquet plain/train.parquet")
    (source / "snapshot").mkdir()
    for name in ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"):
        (source / f"snapshot/{name}.parquet").symlink_to("../blobs/1.parquet")
    assert convert(source / "snapshot") == {"train": [0, 0], "test": [0]}
    for name in ("test", "train_1"):
        (source / f"plain/{name}.parquet").symlink_to("train.parquet")
    assert convert(source / "plain") == {"train": [1], "test": [1]}


def test_a_split_of_our_own_may_have_any_plain_name(tmp_path):
    tfs.write({"id": np.arange(40)}, tmp_path, splits={"license": 0.5, "_rest": 0.5})
    assert sorted(tfs.Reader(tmp_path / "*")[:]["id"]) == list(range(40))
