"""Folders of images and of sounds."""

import io
import json
import os

import numpy as np
import pandas as pd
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
        "__MACOSX/dog/b.png",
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
        "image": {"bytes": b"test/4.png", "path": "test/4.png"}
    }


def test_a_class_may_be_called_train(folder, tmp_path):
    manifest = tfs.write(folder("bus/1.png", "train/2.png", "loose.png"), tmp_path / "out")
    assert class_names(manifest) == ["bus", "train"]
    assert tfs.Reader(tmp_path / "out")[:]["label"].tolist() == [0, None, 1]


def test_folders_that_look_like_pairs_are_classes_if_asked(folder, tmp_path):
    source = folder("images/1.png", "masks/1.png")
    manifest = tfs.write(source, tmp_path / "out", columns=["image", "label"])
    assert class_names(manifest) == ["images", "masks"]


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


@pytest.fixture(params=["csv", "jsonl"])
def describe(request, tmp_path):
    """Has pandas write a table of metadata."""

    def write(place="", **columns):
        frame, text = pd.DataFrame(columns, dtype=object), io.StringIO()
        if request.param == "csv":
            frame.to_csv(text, index=False)
        else:
            frame.to_json(text, orient="records", lines=True)
        (tmp_path / "in" / place / f"metadata.{request.param}").write_text(text.getvalue())

    return write


def written(tmp_path, **options):
    return reference.stored_values(tfs.write(tmp_path / "in", tmp_path / "out", **options).files)


def test_metadata_is_joined_by_name_and_stays_exact(folder, describe, tmp_path):
    folder("images/a.png", "images/b.png", "images/c.png")
    names = ["./images/c.png", "images\\b.png", "images/a.png"]
    describe(file_name=names, id=[2**53 + 1, None, 1], zip=["007", "010", "020"], label=[5, 6, 7])
    rows = written(tmp_path)
    assert [row.pop("image/bytes") for row in rows] == [row.pop("image/path") for row in rows]
    assert rows == [
        {"id": [1], "zip": [b"020"], "label": [7]},
        {"zip": [b"010"], "label": [6]},
        {"id": [2**53 + 1], "zip": [b"007"], "label": [5]},
    ]


def test_metadata_in_each_class_and_with_columns(folder, describe, tmp_path):
    folder("cat/1.png", "dog/1.png")
    describe("cat", file_name=["1.png"], age=[1], label=["cat"], other=["x"])
    describe("dog", file_name=["1.png"], age=[2.5], label=["dog"], other=["y"])
    rows = written(tmp_path, columns=["label", "age"])
    assert rows == [{"label": [0], "age": [1.0]}, {"label": [1], "age": [2.5]}]
    schema = tfs.Reader(tmp_path / "out").schema
    assert schema.class_names == {"label": ["cat", "dog"]}


@pytest.mark.parametrize("is_at_top", [False, True])
def test_metadata_with_splits(folder, describe, tmp_path, is_at_top):
    folder("train/1.wav", "val/1.wav", "test/1.wav")
    if is_at_top:
        describe(file_name=["val/1.wav", "train/1.wav"], text=["b", "a"])
    else:
        describe("train", file_name=["1.wav"], text=["a"])
        describe("val", file_name=["1.wav"], text=["b"], more=[1])
    manifests = tfs.write(tmp_path / "in", tmp_path / "out")
    texts = {name: reference.stored_values(m.files)[0].get("text") for name, m in manifests.items()}
    assert texts == {"train": [b"a"], "val": [b"b"], "test": None}


BOTH = ["cat/1.png", "dog/2.png"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"file_name": [*BOTH, "cat/3.png"]}, r"row 3: there is no image file 'cat/3\.png'"),
        ({"file_name": BOTH[:1]}, r"dog/2\.png has no row"),
        ({"file_name": [*BOTH, "cat\\1.png"]}, "two rows.*row 1 and.*row 3"),
        ({"file_name": [BOTH[0], "../in/dog/2.png"]}, "cannot leave"),
        ({"file_name": [BOTH[0], "cat\\..\\..\\x.png"]}, "cannot leave"),
        ({"file_name": [BOTH[0], "/dog/2.png"]}, "cannot leave"),
        ({"file_name": [BOTH[0], "C:\\dog\\2.png"]}, "cannot leave"),
        ({"file_name": [BOTH[0], None], "a": [1, 2]}, "row 2: it has no file_name"),
        ({"name": BOTH}, "row 1: it has no file_name"),
        ({"file_name": BOTH, "label": ["cat", "cat"]}, "row 2: the label is 'cat'.*'dog'"),
        ({"file_name": BOTH, "label": [1, 0]}, "row 1: the label is 1.*'cat'"),
        ({"file_name": BOTH, "image": ["a", "b"]}, "has a column 'image'"),
    ],
)
def test_metadata_that_does_not_fit_its_files(folder, describe, tmp_path, columns, message):
    folder(*BOTH)
    describe(**columns)
    with pytest.raises(ValueError, match=message):
        written(tmp_path)
    assert len(written(tmp_path, columns=["image"])) == 2


def test_a_class_cannot_describe_its_neighbour(folder, describe, tmp_path):
    folder(*BOTH)
    describe("cat", file_name=["1.png", "../dog/2.png"])
    with pytest.raises(ValueError, match="cannot leave"):
        written(tmp_path)


def test_nested_metadata_grows_and_a_bad_row_is_named(folder, tmp_path):
    table = folder("1.png", "2.png", "3.png") / "metadata.jsonl"
    rows = [{"boxes": []}, {"boxes": [{"x": 1}]}, {"boxes": [{"x": 0.5, "name": "a"}], "n": 1}]
    rows = [{"file_name": f"{number}.png", **row} for number, row in enumerate(rows, 1)]
    table.write_text("\n".join(map(json.dumps, rows)))
    with pytest.warns(UserWarning, match="'boxes' is stored as JSON"):
        assert [json.loads(r["boxes"][0]) for r in written(tmp_path)] == [r["boxes"] for r in rows]
    found = written(tmp_path, fill_nulls=True, overwrite=True)
    assert [row["boxes/x"] for row in found] == [[], [1.0], [0.5]]
    assert [row["boxes/name"] for row in found] == [[], [b""], [b"a"]]
    table.write_text("\n".join(json.dumps(row | {"m": row.get("n") and [1, None]}) for row in rows))
    with pytest.raises(ValueError, match=r"metadata\.jsonl, row 3: .*'m'"):
        written(tmp_path, fill_nulls={"boxes/name": ""}, overwrite=True)


def test_metadata_takes_the_options_of_csv(folder, tmp_path):
    (folder("1.png") / "metadata.csv").write_bytes("file_name;text\n1.png;é\n".encode("cp1252"))
    assert written(tmp_path, csv_options={"encoding": "cp1252"})[0]["text"] == ["é".encode()]
