"""Files that are columns: a .txt or .json beside an image, and NAME_file_name in a table."""

import json
import shutil
import tracemalloc
from pathlib import Path

import datasets
import fsspec
import pytest
import reference
import test_media

import tf_serialize as tfs

describe = test_media.describe


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(names="", contents=None):
    """Makes files in the folder "in". Those in `names` each hold their own name."""
    for name, content in ({name: name for name in names.split()} | (contents or {})).items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_bytes(content.encode() if isinstance(content, str) else content)


def rows(source="in", **options):
    tfs.write(source, "out", overwrite=True, sync=False, **options)
    return list(tfs.Reader("out"))


def column(key, *args, **options):
    return [row[key] for row in rows(*args, **options)]


def file(name):
    return {"bytes": name and name.encode(), "path": name}


@pytest.mark.parametrize(("name", "key"), [("1.jpg", "image"), ("1.wav", "audio")])
def test_a_text_beside_a_file_is_a_column(name, key):
    make(name, {"1.txt": "a cat"})
    expected = {f"{key}/bytes": [name], f"{key}/path": [name], "text": ["a cat"]}
    assert reference.stock_records(tfs.write("in", "out").files) == reference.examples(expected)


def test_captions_as_people_save_them():
    texts = {
        "1.txt": "one\n",
        "2.TXT": "\ufeffé\r\n\r\ntwo \r\n",
        "3.jpg.txt": "three".encode("utf-16"),
        "4.txt": "",
        "6.v2.txt": "both",
        "license.txt": "a licence",
        "README.txt": "no caption",
    }
    make("1.jpg 2.JPG 3.jpg 4.jpg 5.jpg 6.v2.jpg 6.v2.png license.jpg", texts)
    expected = ["one", "é\n\ntwo ", "three", "", None, "both", "both", "a licence"]
    assert column("text") == column("text", "in/*") == expected


def test_json_comes_back_as_it_was():
    values = [{"boxes": [[1, 2.5]], "id": 2**70}, [1, "a", None], "text"]
    texts = {f"{n}.json": "\ufeff" + json.dumps(v, indent=1) for n, v in enumerate(values)}
    make("0.png 1.png 2.png 3.png 3.txt", texts)
    found = rows()
    assert [row["json"] for row in found] == [*values, None]
    assert [row["text"] for row in found] == [None, None, None, "3.txt"]
    assert json.loads(column("json", schema={"json": str})[0]) == values[0]
    assert column("text", schema={"text": bytes})[3] == b"3.txt"
    assert column("same", map=lambda batch: {"same": batch["json"]}) == [*values, None]


@pytest.mark.parametrize("columns", [None, ["text", "label"]])
def test_sidecars_in_classes_and_in_only_some_splits(columns):
    make("train/a/1.png train/a/1.txt train/b/1.png train/b/1.txt test/b/1.png")
    tfs.write("in", "out", columns=columns)
    train, test = (tfs.Reader("out", split=split) for split in ("train", "test"))
    assert [(r["text"], r["label"]) for r in train] == [("train/a/1.txt", 0), ("train/b/1.txt", 1)]
    assert (test[0]["text"], test[0]["label"]) == (None, 1)


def test_sidecars_in_a_zip_at_a_url_and_by_pattern():
    make("a/1.jpg a/1.txt b/1.jpg b/1.txt")
    expected = rows()
    assert rows(shutil.make_archive("photos", "zip", "in")) == expected
    fsspec.filesystem("memory").put("in", "/captions", recursive=True)
    assert rows("memory://captions") == expected
    assert rows(["in/*/*.jpg", "in/*/*.txt"]) == expected
    assert rows("in/*/*.jpg") == [{"image": r["image"], "label": r["label"]} for r in expected]
    assert rows("in/a/*.jpg") == [{"image": {"bytes": b"a/1.jpg", "path": "1.jpg"}}]
    with pytest.raises(ValueError, match="name one folder"):
        rows(["in/a", "in/b"])


def test_sidecars_with_map_and_append():
    make("1.jpg 1.txt 2.jpg")
    upper = column("text", map=lambda b: {"text": [t and t.upper() for t in b["text"]]})
    assert upper == ["1.TXT", None]
    rows()
    make("2.txt")
    tfs.write("in", "out", append=True)
    assert [row["text"] for row in tfs.Reader("out")] == ["1.txt", None, "1.txt", "2.txt"]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"1.txt": "a", "2.txt": "b"}, r"also 2\.txt, which.*'image', 'text' with `columns`"),
        ({"a/1.txt": "a"}, r"also a/1\.txt"),
        ({"1.txt": "a", "1.jpg.txt": "b"}, r"either .*1\.txt or .*1\.jpg\.txt"),
        ({"1.txt": "é".encode("cp1252")}, r"1\.txt, line 1: it is not UTF-8"),
        ({"1.json": '{"a": 1'}, r"1\.json is not one JSON value"),
        ({"1.json": "{}\n{}"}, r"1\.json is not one JSON value"),
        ({"1.json": ""}, r"1\.json is not one JSON value"),
        ({"1.json": "[NaN]"}, r"1\.json is not one JSON value"),
        ({"1.json": "[" * 10**5}, r"1\.json is not one JSON value"),
    ],
)
def test_a_bad_sidecar_is_named(contents, message):
    make("1.jpg", contents)
    with pytest.raises(ValueError, match=message):
        rows()
    assert not Path("out").exists()
    assert rows(columns=["image"]) == [{"image": file("1.jpg")}]


def test_sidecars_are_streamed():
    make("0.jpg", {"0.txt": "a" * (1 << 20)})
    for number in range(1, 128):
        for ending in ("jpg", "txt"):
            Path(f"in/{number}.{ending}").hardlink_to(f"in/0.{ending}")
    tracemalloc.start()
    tfs.write("in", "out", map=lambda batch: {"n": list(map(len, batch["text"]))})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 << 20 and tfs.Reader("out")[:]["n"].tolist() == [1 << 20] * 128


def test_sidecars_beside_a_table(describe):
    make("1.jpg 1.txt")
    describe(file_name=["1.jpg"], age=[3])
    assert rows() == [{"image": file("1.jpg"), "text": "1.txt", "age": 3}]
    describe(file_name=["1.jpg"], text=["other"])
    with pytest.raises(ValueError, match=r"metadata\.\w+ has a column 'text'.*1\.txt"):
        rows()


def test_named_files_are_those_that_hugging_face_finds(describe):
    make("images/1.png images/2.png masks/1.png masks/2.png")
    describe(
        input_file_name=["images/2.png", "images/1.png", "./images/2.png"],
        mask_file_name=["masks/2.png", "masks/1.png", None],
        label=[5, 6, 7],
    )
    theirs = datasets.load_dataset("imagefolder", data_dir="in", cache_dir="cache", split="train")
    expected = theirs.data.to_pylist()
    for row in expected:
        for key in ("input", "mask"):
            row[key] = file(row[key] and str(Path(row[key]["path"]).relative_to(Path.cwd() / "in")))
    assert rows() == expected and len(expected) == 3
    assert rows(shutil.make_archive("pairs", "zip", "in")) == expected


def test_an_image_a_sound_and_any_other_file_in_one_row(describe):
    make("a/1.wav a/1.txt b/1.jpg c/1.npz")
    describe(
        file_name=["a/1.wav", None],
        cover_file_name=["b\\1.jpg", ""],
        notes_file_name=["c/1.npz", None],
        n=[1, 2],
    )
    first, second = rows()
    named = {"audio": file("a/1.wav"), "cover": file("b/1.jpg"), "notes": file("c/1.npz")}
    assert first == named | {"text": "a/1.txt", "n": 1}
    assert second == dict.fromkeys(named, file(None)) | {"text": None, "n": 2}
    features = json.loads(tfs.Reader("out").schema.to_json())["features"]
    marks = [features[f"{key}/bytes"].get("info", {}).get("media") for key in named]
    assert marks == ["Audio", "Image", None]


def test_columns_choose_among_named_files(describe):
    make("images/1.png masks/1.png")
    describe(file_name=["images/1.png"], mask_file_name=["masks/1.png"], n=[1])
    assert rows(columns=["image"]) == [{"image": file("images/1.png")}]
    assert rows(columns=["mask/path", "n"]) == [{"mask": {"path": "masks/1.png"}, "n": 1}]
    Path("in/masks/1.png").unlink()
    assert rows(columns=["image"]) == [{"image": file("images/1.png")}]


@pytest.mark.parametrize("is_at_top", [False, True])
def test_named_files_in_splits(describe, is_at_top):
    make("train/images/1.png train/masks/1.png test/images/1.png")
    if is_at_top:
        names = ["test/images/1.png", "train/images/1.png"]
        describe(file_name=names, mask_file_name=[None, "train/masks/1.png"])
    else:
        describe("train", file_name=["images/1.png"], mask_file_name=["masks/1.png"])
        with pytest.raises(ValueError, match=r"test/images/1\.png has no row"):
            tfs.write("in", "out")
        describe("test", file_name=["images/1.png"])
    tfs.write("in", "out")
    (train,), (test,) = (tfs.Reader("out", split=split) for split in ("train", "test"))
    assert train == {"image": file("train/images/1.png"), "mask": file("train/masks/1.png")}
    assert test.pop("image") == file("test/images/1.png")
    assert test in ({}, {"mask": file(None)})


A_AND_B = {"a_file_name": ["a/1.png"], "b_file_name": ["b/1.png"]}
SPLITS = "train/1.png val/1.png"


@pytest.mark.parametrize(
    ("names", "columns", "message"),
    [
        ("a/1.png b/1.png b/2.png", A_AND_B, r"b/2\.png has no row"),
        ("a/1.png b/1.png b/2.txt", A_AND_B, r"also b/2\.txt"),
        ("a/1.png b/1.png a/1.txt b/1.txt", A_AND_B, "may be the 'text' of one row"),
        ("a/1.png", A_AND_B, r"row 1: there is no file 'b/1\.png'.*b_file_name"),
        ("a/1.png b/1.png", A_AND_B | {"b": [1]}, "has a column 'b'"),
        ("1.png", {"a_file_name": ["../in/1.png"]}, "cannot leave"),
        ("1.png", {"a_file_name": ["/1.png"]}, "cannot leave"),
        ("1.png", {"a_file_name": ["file:///1.png"]}, "cannot leave"),
        ("1.png", {"a_file_name": [1]}, "must be the path of one file"),
        ("1.png", {"file_names": [["1.png"]]}, "lists of files"),
        ("1.png", {"file_name": ["1.png"], "a_file_names": [["1.png"]]}, "lists of files"),
        ("1.png", {"file_name": ["1.png"], "image_file_name": ["1.png"]}, "two columns"),
        ("1.png 2.wav", {"a_file_name": ["1.png", "2.wav"]}, "two kinds"),
        ("1.png 2.wav", {"file_name": ["1.png", "2.wav"]}, "both images and sounds"),
        (SPLITS, {"a_file_name": ["train/1.png"], "b_file_name": ["val/1.png"]}, "two splits"),
        (SPLITS, {"a_file_name": [*SPLITS.split(), None], "n": [1, 2, 3]}, "row 3.*in no split"),
    ],
)
def test_named_files_that_do_not_fit(describe, names, columns, message):
    make(names)
    describe(**columns)
    with pytest.raises(ValueError, match=message):
        rows()
    assert not Path("out").exists()
