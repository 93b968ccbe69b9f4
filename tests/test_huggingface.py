import io
import json

import datasets
import numpy as np
import pyarrow as pa
import pytest
import reference
from PIL import Image

import tf_serialize as tfs


def png(shade):
    file = io.BytesIO()
    Image.new("L", (4, 3), shade).save(file, "png")
    return file.getvalue()


def everything(path):
    return next(iter(tfs.read(path, batch_size=10**6)))


def test_select_shuffle_and_filter_are_honoured(tmp_path):
    dataset = datasets.Dataset.from_dict({"i": range(300), "s": list(map(str, range(300)))})
    dataset = dataset.shuffle(seed=1).select(range(200)).filter(lambda row: row["i"] % 3)
    for source in (dataset, dataset.with_format("numpy"), dataset.to_iterable_dataset()):
        tfs.write(source, tmp_path, overwrite=True, columns=["i"])
        assert everything(tmp_path)["i"].numpy().tolist() == list(dataset["i"])


@pytest.mark.parametrize("saved", [False, True])
def test_images_arrays_and_class_names_by_split(tmp_path, saved):
    (tmp_path / "1.png").write_bytes(png(1))
    features = datasets.Features(
        image=datasets.Image(),
        grid=datasets.Array2D((2, 3), "int16"),
        steps=datasets.Array2D((None, 2), "float32"),
        label=datasets.ClassLabel(names=["cat", "dog"]),
        tags=datasets.List(datasets.ClassLabel(names=["p", "q"])),
    )
    rows = {
        "image": [{"bytes": png(0), "path": None}, str(tmp_path / "1.png")],
        "grid": np.arange(12).reshape(2, 2, 3),
        "steps": [[[1, 2]], [[3, 4], [5, 6]]],
        "label": [1, 0],
        "tags": [[0], [1, 1]],
    }
    train = datasets.Dataset.from_dict(rows, features)
    source = datasets.DatasetDict(train=train, test=train.select([1]))
    if saved:
        source.save_to_disk(tmp_path / "saved", num_shards={"train": 2, "test": 1})
        source = tmp_path / "saved"
    manifests = tfs.write(source, tmp_path / "out")
    assert {name: m.num_records for name, m in manifests.items()} == {"train": 2, "test": 1}
    batch = everything(tmp_path / "out/train")
    assert batch["image"]["bytes"].numpy().tolist() == [png(0), png(1)]
    np.testing.assert_array_equal(batch["grid"], np.int16(rows["grid"]), strict=True)
    assert batch["steps"].to_list() == rows["steps"] and batch["steps"].shape == [2, None, 2]
    described = json.loads(manifests["test"].schema.to_json())["features"]
    assert described["label"]["info"] == {"names": ["cat", "dog"]}
    assert described["tags"]["info"] == {"names": ["p", "q"]}


def test_audio_that_is_only_a_path(tmp_path):
    (tmp_path / "a.wav").write_bytes(b"RIFF sound")
    paths = [str(tmp_path / "a.wav"), str(tmp_path / "gone.wav")]
    dataset = datasets.Dataset.from_dict({"audio": [{"bytes": None, "path": p} for p in paths]})
    dataset = dataset.cast_column("audio", datasets.Audio(decode=False))
    tfs.write(dataset.select([0]), tmp_path / "out")
    assert everything(tmp_path / "out")["audio"]["bytes"] == [b"RIFF sound"]
    with pytest.raises(ValueError, match=r"'audio/bytes', row 1: .*gone.wav"):
        tfs.write(dataset, tmp_path / "other")


def test_a_lazy_transform_is_not_passed_over(tmp_path):
    dataset = datasets.Dataset.from_dict({"i": [1]}).with_transform(lambda batch: {"i": [2]})
    with pytest.raises(ValueError, match="has a transform"):
        tfs.write(dataset, tmp_path)


@pytest.mark.parametrize("kind", ["mapped", "Nifti", "Mesh"])
def test_any_column_of_files_gets_its_bytes(tmp_path, kind):
    if kind != "mapped" and not hasattr(datasets, kind):
        pytest.skip(f"this version has no {kind}")
    (tmp_path / "1.png").write_bytes(png(1))
    dataset = datasets.Dataset.from_dict({"f": [{"bytes": None, "path": str(tmp_path / "1.png")}]})
    if kind == "mapped":
        dataset = dataset.cast_column("f", datasets.Image()).to_iterable_dataset().map(dict)
    else:
        dataset = dataset.cast_column("f", getattr(datasets, kind)(decode=False))
    tfs.write(dataset, tmp_path / "out")
    assert everything(tmp_path / "out")["f"]["bytes"].numpy().tolist() == [png(1)]


def test_an_empty_stream_is_as_any_empty_iterable(tmp_path):
    empty = datasets.IterableDataset.from_generator(lambda: iter(()))
    with pytest.raises(ValueError, match="needs a whole `schema`"):
        tfs.write(empty, tmp_path / "out")
    assert tfs.write(empty, tmp_path / "out", schema=pa.schema({"a": "int64"})).num_records == 0


@pytest.mark.parametrize("mapped", [False, True])
def test_a_stream_whose_rows_lack_some_keys(tmp_path, mapped):
    rows = [{"a": 1}, {"a": 2, "b": 7}, {"b": 8}] * 100 + [{"a": 3}] * 300 + [{"c": 9}]
    stream = datasets.IterableDataset.from_generator(lambda: (yield from map(dict, rows)))
    files = tfs.write(stream.map(dict) if mapped else stream, tmp_path).files
    assert reference.stored_values(files) == [{k: [v] for k, v in row.items()} for row in rows]


def test_a_streamed_column_with_no_one_type_is_named(tmp_path):
    stream = datasets.IterableDataset.from_generator(lambda: (yield from [{"a": 1}, {"a": "x"}]))
    with pytest.raises(ValueError, match=r"'a'.*features"):
        tfs.write(stream, tmp_path)


def test_the_columns_of_a_format_are_honoured(tmp_path):
    dataset = datasets.Dataset.from_dict({"a": [1], "b": [2]})
    for every in (False, True):
        formatted = dataset.with_format("numpy", ["a"], output_all_columns=every)
        tfs.write(formatted, tmp_path, overwrite=True)
        assert everything(tmp_path).keys() == formatted[0].keys()


@pytest.mark.parametrize("every", [False, True])
def test_the_columns_of_a_saved_format_are_honoured(tmp_path, every):
    dataset = datasets.Dataset.from_dict({"a": [1, 2], "b": ["x", "y"], "c": [0.5, 1.5]})
    formatted = dataset.with_format("numpy", ["c", "a"], output_all_columns=every)
    datasets.DatasetDict(train=formatted).save_to_disk(tmp_path / "in", num_shards={"train": 2})
    loaded = datasets.load_from_disk(tmp_path / "in")["train"]
    for columns in (None, ["b"]):
        tables = []
        for source in (loaded, tmp_path / "in/train"):
            tfs.write(source, tmp_path / "out", overwrite=True, columns=columns)
            tables.append(tfs.Reader(tmp_path / "out").to_arrow())
        assert tables[0].equals(tables[1])
        assert tables[1].to_pydict() == {name: dataset[:][name] for name in columns or loaded[0]}
    assert tfs.write(tmp_path / "in/*/*", tmp_path / "by pattern").num_records == 2
