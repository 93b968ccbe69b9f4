import io
import json
import os

import numpy as np
import pyarrow as pa
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._fs.storage import to_path
from tf_serialize._sources import json_lines

pytestmark = pytest.mark.heavy
SHARD = "x-train.tfrecord-00000-of-00001"


@pytest.fixture(scope="module")
def tfds():
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


@pytest.fixture
def write(tfds):
    import tf_serialize.tfds

    return tf_serialize.tfds.write


def test_slices_supervised_keys_and_variable_lengths(tmp_path, tfds, write):
    def split(count):
        return {
            "image": np.arange(count * 6, dtype=np.uint8).reshape(count, 2, 3),
            "label": np.arange(count) % 2 == 0,
            "more": {"tokens": [list(range(i % 3)) for i in range(count)], "name": ["é"] * count},
            "deep": [[[1.5] * (i % 2), [2.5, 3.5]] * (i % 3) for i in range(count)],
        }

    splits = {"train": split(10), "test": split(4)}
    write(splits, tmp_path / "2.1.0", name="my_data", supervised_keys=("image", "label"))
    builder = tfds.builder_from_directory(tmp_path / "2.1.0")
    assert (builder.name, builder.version, builder.info.splits["test"].num_examples) == (
        "my_data",
        "2.1.0",
        4,
    )
    images, labels = next(iter(builder.as_dataset("train[:50%]", as_supervised=True).batch(99)))
    np.testing.assert_array_equal(images, splits["train"]["image"][:5], strict=True)
    np.testing.assert_array_equal(labels, splits["train"]["label"][:5], strict=True)
    rows = list(builder.as_dataset("test"))
    assert [row["more"]["tokens"].numpy().tolist() for row in rows] == splits["test"]["more"][
        "tokens"
    ]
    assert [row["deep"].to_list() for row in rows] == splits["test"]["deep"]
    assert rows[0]["more"]["name"] == "é"


EXACT = [
    {"one": 1, "two": [0.5, 1.5], "some": [], "pairs": [], "deep": []},
    {"one": 0.1, "two": [0.1, 1 / 3], "some": [0.1], "pairs": [[0.1, 0.2]], "deep": [[0.1], []]},
    {"one": 0.5, "two": [0.5, 0.3], "some": [0.5, 2], "pairs": [[1, 2]] * 2, "deep": [[0.3, 0.5]]},
]


@pytest.mark.parametrize("kind", ["rows", "arrow", "jsonl", "dataset", "files", "reader"])
def test_float64_is_exact(tmp_path, tfds, write, kind, monkeypatch):
    # A line at a time, the schema grows from row to row.
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 1)
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, EXACT)))
    tfs.write(EXACT, tmp_path / "in")
    source = {
        "rows": EXACT,
        "arrow": pa.Table.from_pylist(EXACT),
        "jsonl": tmp_path / "in.jsonl",
        "dataset": tfs.read(tmp_path / "in"),
        "files": tmp_path / "in",
        "reader": tfs.Reader(tmp_path / "in"),
    }[kind]
    write({"train": source}, out := tmp_path / "out", name="x")
    rows = [
        {k: v.to_list() if hasattr(v, "to_list") else v.numpy().tolist() for k, v in row.items()}
        for row in tfds.builder_from_directory(out).as_dataset("train")
    ]
    assert rows == EXACT
    assert sorted(os.listdir(out)) == ["dataset_info.json", "features.json", SHARD]
    assert not any(b"/float64" in record for record in reference.stock_records(out / SHARD))


def test_encoded_images_and_class_names(tmp_path, tfds, write):
    import datasets
    from PIL import Image

    pixels = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["a", "b"])
    )
    rows = {"image": [{"bytes": file.getvalue(), "path": None}], "label": [1]}
    write({"train": datasets.Dataset.from_dict(rows, features)}, tmp_path, name="pictures")
    builder = tfds.builder_from_directory(tmp_path)
    (row,) = builder.as_dataset("train")
    np.testing.assert_array_equal(row["image"], pixels)
    assert builder.info.features["label"].int2str(int(row["label"])) == "b"


def test_rows_of_a_dataset(tmp_path, tfds, write):
    rows = tf.data.Dataset.range(3).map(lambda n: (tf.ones([n, 2]), [n]))
    write({"train": rows}, tmp_path, name="rows", supervised_keys=("x", "y"))
    loaded = tfds.builder_from_directory(tmp_path).as_dataset("train", as_supervised=True)
    assert [(x.shape, int(y[0])) for x, y in loaded] == [([n, 2], n) for n in range(3)]
    with pytest.raises(FileExistsError):
        write({"train": rows}, tmp_path, name="rows")


@pytest.mark.parametrize(
    ("splits", "options", "message"),
    [
        ({"train": {"m": [1, None]}}, {}, "'m' has missing rows"),
        ({"train": {"m": tfs.Masked([1], [True])}}, {}, "'m' has missing rows"),
        ({"train": {"s": tf.sparse.eye(2)}}, {}, "'s' is sparse"),
        ({"train": {"c": np.array([1j])}}, {}, "'c' is complex"),
        ({"train": {"a": [1]}, "test": {"b": [1]}}, {}, "'test' differs"),
        ({"train": {"a": np.int8([])}}, {}, "'train' is empty"),
        ({"../x": {"a": [1]}}, {}, "split called '../x'"),
        ({"train": {"a": [1]}}, {"name": "My-Data"}, "snake_case"),
        ({"train": {"a": [1]}}, {"supervised_keys": ("a", "b")}, "names 'b'"),
    ],
)
def test_what_tfds_cannot_represent_is_refused_by_name(tmp_path, write, splits, options, message):
    with pytest.raises(ValueError, match=message):
        write(splits, tmp_path / "out", **{"name": "data"} | options)
    assert not os.listdir(tmp_path)


def test_shuffle(tmp_path, tfds, write):
    def order(name, seed):
        write({"train": {"n": np.arange(500)}}, tmp_path / name, name="n", shuffle=True, seed=seed)
        dataset = tfds.builder_from_directory(tmp_path / name).as_dataset("train", batch_size=500)
        return next(iter(dataset))["n"].numpy().tolist()

    first = order("a", 1)
    assert order("b", 1) == first != order("c", 2) and first != sorted(first) == list(range(500))


@pytest.mark.parametrize("names", [[" ", "a", "b"], ["a ", "b"], ["a\nb", "c"], ["", "a"]])
def test_class_names_that_tfds_would_change_are_refused(tmp_path, write, names):
    import datasets

    features = datasets.Features(label=datasets.ClassLabel(names=names))
    with pytest.raises(ValueError, match="'label' has the class"):
        write({"train": datasets.Dataset.from_dict({"label": [1]}, features)}, tmp_path, name="x")


@pytest.mark.parametrize("form", ["jpeg", "png", "bmp", "gif", "webp", "tiff"])
@pytest.mark.parametrize("is_folder", [False, True])
def test_images_are_readable_or_refused(tmp_path, tfds, write, form, is_folder):
    import datasets
    from PIL import Image

    (tmp_path / "in").mkdir()
    Image.new("RGB", (4, 3)).save(path := tmp_path / f"in/a.{form}")
    source = datasets.Dataset.from_dict({"image": [str(path)]}).cast_column(
        "image", datasets.Image()
    )
    splits = {"train": tmp_path / "in" if is_folder else source}
    if form in ("gif", "webp", "tiff"):
        with pytest.raises(ValueError, match="only JPEG, PNG and BMP"):
            write(splits, tmp_path / "out", name="x")
    else:
        write(splits, tmp_path / "out", name="x")
        (row,) = tfds.builder_from_directory(tmp_path / "out").as_dataset("train")
        assert row["image"].shape == [3, 4, 3]


def _image_folder(folder, *images):
    from PIL import Image

    folder.mkdir()
    for number, (pixels, form, palette) in enumerate(images):
        image = Image.fromarray(pixels)
        if palette:
            image.putpalette(palette)
        image.save(folder / f"{number}.{form}")
    return folder


GRAY = np.uint8([[0, 1, 2, 3]])
DEEP = np.uint16([[1, 258, 65535, 4660]])


@pytest.mark.parametrize(("pixels", "form"), [(DEEP, "png"), (GRAY, "bmp"), (GRAY, "png")])
def test_images_keep_their_values(tmp_path, tfds, write, pixels, form):
    write({"train": _image_folder(tmp_path / "in", (pixels, form, None))}, tmp_path / "o", name="x")
    (row,) = tfds.builder_from_directory(tmp_path / "o").as_dataset("train")
    np.testing.assert_array_equal(row["image"], np.stack([pixels] * 3, -1), strict=True)
    assert tfs.Reader(tmp_path / "o")[0]["image"] == (tmp_path / f"in/0.{form}").read_bytes()


@pytest.mark.parametrize(
    ("images", "problem"),
    [
        ([(GRAY, "bmp", [255, 0, 0] * 256)], "row 0: 0.bmp: TFDS would misread a BMP with a pal"),
        ([(GRAY, "png", None), (DEEP, "png", None)], "row 1: 1.png: it has 16 bits"),
    ],
)
def test_images_that_tfds_would_change_are_refused(tmp_path, write, images, problem):
    with pytest.raises(ValueError, match=f"the split 'train': feature 'image', {problem}"):
        write({"train": _image_folder(tmp_path / "in", *images)}, tmp_path / "out", name="x")
    assert os.listdir(tmp_path) == ["in"]


def test_float64_is_written_once(tmp_path, tfds, write, monkeypatch):
    from tf_serialize.tfds import _destination

    monkeypatch.setattr(_destination, "drain", None)
    values = np.random.default_rng(0).random(100)
    write({"train": {"v": values}}, tmp_path, name="x")
    (batch,) = tfds.builder_from_directory(tmp_path).as_dataset("train", batch_size=100)
    np.testing.assert_array_equal(batch["v"], values, strict=True)


def test_the_splits_grow_to_one_schema(tmp_path, tfds, write):
    train, test = [{"n": 1, "v": [1]}, {"n": 2, "v": [2]}], [{"n": 0.1, "v": []}]
    write({"train": iter(train), "test": iter(test)}, tmp_path, name="x")
    builder = tfds.builder_from_directory(tmp_path)
    for split, rows in {"train": train, "test": test}.items():
        found = builder.as_dataset(split).as_numpy_iterator()
        assert [{key: value.tolist() for key, value in row.items()} for row in found] == rows


@pytest.mark.parametrize("root", ["", "memory://bucket"])
def test_overwrite_replaces_only_a_tfds_dataset(tmp_path, write, root):
    path = f"{root}{tmp_path}/out"
    labels = tfs.write({"y": [1]}, tmp_path / "in", class_names={"y": ["a", "b"]})
    write({"train": labels.files, "test": labels.files}, path, name="x")
    with pytest.raises(FileExistsError, match="pass overwrite=True"):
        write({"train": {"n": [7]}}, path, name="x")
    with pytest.raises(ValueError, match="missing rows"):
        write({"train": [{"n": 7}, {"n": None}]}, path, name="x", overwrite=True)
    assert tfs.Reader(path, split="test")[0] == {"y": 1}
    write({"train": {"n": [7]}}, path, name="x", overwrite=True, storage_options={})
    assert list(tfs.Reader(path)) == [{"n": 7}]
    assert sorted(to_path(path).names()) == ["dataset_info.json", "features.json", SHARD]
    with pytest.raises(FileExistsError, match="holds no TFDS dataset"):
        write({"train": {"n": [7]}}, tmp_path / "in", name="x", overwrite=True)


def test_evident_batches_are_taken_as_batches(tmp_path, write):
    data = {"a": np.arange(15).reshape(5, 3), "b": np.arange(15, dtype=np.float32).reshape(5, 3)}
    rows = tf.data.Dataset.from_tensor_slices(data)
    write({"rows": rows, "batches": rows.batch(2)}, tmp_path, name="pairs")
    for split in ("rows", "batches"):
        files = list(tmp_path.glob(f"*-{split}.*"))
        assert reference.stock_records(files) == reference.examples(data)
