"""Folders of images and of sounds."""

import json
import os

import numpy as np
import pytest
import reference

import tf_serialize as tfs


@pytest.fixture
def folder(tmp_path):
    """Makes files that each hold their own name."""

    def make(*names):
        for name in names:
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "in" / name).write_bytes(os.fsencode(name))
        return tmp_path / "in"

    return make


def class_names(manifest):
    return json.loads(manifest.schema.to_json())["features"]["label"]["info"]["names"]


def test_classes_and_what_is_passed_over(folder, tmp_path):
    images = ["_rest/_DSC1.JPG", "cat/a [1].png", "cat/old/b.Jpeg", "dog/é.webp"]
    litter = [
        ".DS_Store",
        "cat/._a.png",
        "cat/Thumbs.db",
        "dog/notes.txt",
        "README.md",
        ".git/x.png",
        "none/LICENSE",
    ]
    manifest = tfs.write(folder(*images, *litter), tmp_path / "out")
    rows = {"image/bytes": images, "image/path": images, "label": [0, 1, 1, 2]}
    assert reference.stock_records(manifest.files) == reference.examples(rows)
    assert class_names(manifest) == ["_rest", "cat", "dog"]
    assert tfs.Reader(tmp_path / "out").to_arrow()["image"][3].as_py() == {
        "bytes": images[3].encode(),
        "path": images[3],
    }


def test_many_sounds_keep_their_order_and_need_no_classes(folder, cli):
    names = [f"{number:04}.wav" for number in range(700)]
    assert cli("convert", folder(*names), "out", "--columns", "audio/bytes")[0] == 0
    assert tfs.Reader("out")[:]["audio"]["bytes"].tolist() == [name.encode() for name in names]


def test_splits_share_their_class_numbers(folder, tmp_path):
    source = folder("train/a/1.png", "train/b/2.png", "val/b/3.png", "test/4.png")
    manifests = tfs.write(source, tmp_path / "out")
    assert class_names(manifests["train"]) == class_names(manifests["val"]) == ["a", "b"]
    assert tfs.Reader(tmp_path / "out/val")[0]["label"] == 1
    assert tfs.Reader(tmp_path / "out/test")[0] == {
        "image": {"bytes": b"test/4.png", "path": b"test/4.png"}
    }


def test_a_class_may_be_called_train(folder, tmp_path):
    manifest = tfs.write(folder("bus/1.png", "train/2.png", "loose.png"), tmp_path / "out")
    assert class_names(manifest) == ["bus", "train"]
    assert tfs.Reader(tmp_path / "out")[:]["label"].tolist() == [0, None, 1]


def test_other_files_are_left_out_only_if_asked(folder, tmp_path):
    source = folder("a.png", "labels.csv")
    with pytest.raises(ValueError, match=r"labels\.csv.*`columns`"):
        tfs.write(source, tmp_path / "out")
    assert tfs.write(source, tmp_path / "out", columns=["image"]).num_records == 1


@pytest.mark.parametrize(
    ("names", "spoil", "message"),
    [
        (["a/1.png"], lambda path: (path / "a/2.png").symlink_to("gone"), r"a/2\.png"),
        (["a/1.png"], lambda path: (path / "a/2.png").touch(), r"a/2\.png is empty"),
        (["1.png"], lambda path: np.save(path / "x.npy", [1]), "of one kind"),
        (["1.png", "2.wav"], str, "both images and sounds"),
        (["train/a/1.png", "more/a/2.png"], str, r"more/a/2\.png is in none"),
    ],
)
def test_what_is_unreadable_or_unclear_is_named(folder, tmp_path, names, spoil, message):
    spoil(folder(*names))
    with pytest.raises((OSError, ValueError), match=message):
        tfs.write(tmp_path / "in", tmp_path / "out")
    assert os.listdir(tmp_path) == ["in"]


def test_a_failed_split_leaves_no_folder(tmp_path):
    for name, content in [("train/cat/a.jpg", b"a"), ("test/cat/b.jpg", b"")]:
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        (tmp_path / "in" / name).write_bytes(content)
    with pytest.raises(ValueError, match=r"b\.jpg is empty"):
        tfs.write(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()
