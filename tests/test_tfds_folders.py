"""Folders that the real TFDS has written. What TFDS reads from them is what is expected."""

import io
import json
import os
import pickle
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf
from tfds_folders import every_form, import_tfds, plain, prepare, rows_of

import tf_serialize as tfs

pytestmark = pytest.mark.heavy
SIZES = {"train": 7, "held_out": 4}
NUMBERS = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
NUMBERS += ["float16", "float32", "float64"]


def all_features():
    f = import_tfds().features

    def tensor(shape, dtype=np.int32, encoding="none", **options):
        return f.Tensor(shape=shape, dtype=dtype, encoding=encoding, **options)

    features = {
        "scalars": {name: np.dtype(name).type for name in NUMBERS},
        "scalar": f.Scalar(np.float32),
        "text": f.Text(),
        "strings": tensor((None,), np.str_),
        "label": f.ClassLabel(names=["cat", "dog", "émeu"]),
        "unnamed": f.ClassLabel(num_classes=9),
        "image": f.Image(shape=(None, None, 3)),
        "segments": f.LabeledImage(labels=["a", "b"], shape=(2, 2, 1)),
        "audio": f.Audio(sample_rate=8000),
        "sound_file": f.Audio(file_format="wav", lazy_decode=True),
        "video": f.Video(shape=(None, 2, 2, 3)),
        "objects": f.Sequence({"box": f.BBoxFeature(), "kind": f.ClassLabel(names=["x", "y"])}),
        "pair": f.Translation(["de", "en"]),
        "many": f.TranslationVariableLanguages(["de", "en", "fr"]),
        "optional": {
            "number": f.Scalar(np.int32, optional=True),
            "array": tensor((2,), np.float32, optional=True),
        },
        "nested": f.Sequence(f.Sequence(tensor((2,)))),
        "deep": f.Sequence(f.Sequence(f.Sequence(f.Text()))),
        "three": f.Sequence(np.int64, length=3),
        "steps": f.Dataset(
            {
                "is_last": np.bool_,
                "observation": {"depth": tensor((2, 2), np.float64, "zlib"), "rgb": f.Image()},
                "points": tensor((None, 2), np.float32, "bytes"),
                "grid": tensor((None, None), np.uint8, "zlib"),
                "words": f.Sequence(f.Text()),
                "patches": f.Sequence(tensor((None, None), np.int16, "bytes")),
            }
        ),
    }
    for encoding in ("none", "bytes", "zlib"):
        features[encoding] = {
            "fixed": tensor((2, 3), np.float64, encoding),
            "flags": tensor((3,), np.bool_, encoding),
            "first": tensor((None, 2), np.uint64, encoding),
            "last": tensor((2, None), np.int8, encoding),
            "listed": f.Sequence(tensor((2,), np.float16, encoding)),
        }
    for encoding in ("bytes", "zlib"):
        features[encoding] |= {
            "one": tensor((), np.int32, encoding),
            "open": tensor((None, 2, None), np.float32, encoding),
            "nested": f.Sequence(f.Sequence(tensor((2,), np.int32, encoding))),
        }
    return features


def sound(frames):
    file = io.BytesIO()
    with wave.open(file, "wb") as out:
        out.setparams((1, 2, 8000, 0, "NONE", ""))
        out.writeframes(b"\1\0" * frames)
    return io.BytesIO(file.getvalue())


def a_row(n):
    rng, box = np.random.default_rng(n), import_tfds().features.BBox

    def array(shape, dtype):
        if np.dtype(dtype).kind in "iu":
            return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        return np.asarray(rng.random(shape) < 0.5 if dtype == "bool" else rng.random(shape), dtype)

    def step(i):
        return {
            "is_last": i == n % 4 - 1,
            "observation": {"depth": array((2, 2), "float64"), "rgb": array((1, 2, 3), "uint8")},
            "points": array((i, 2), "float32"),
            "grid": array((i + 1, n % 2 + 1), "uint8"),
            "words": ["w"] * i,
            "patches": [array((2, i + 1), "int16") for _ in range(i + 1)],
        }

    row = {
        "scalars": {name: array((), name) for name in NUMBERS},
        "scalar": 0.5 * n,
        "text": "é" * n,
        "strings": ["a", ""] * (n % 3),
        "label": n % 3,
        "unnamed": n,
        "image": array((n + 1, 2, 3), "uint8"),
        "segments": np.ones((2, 2, 1), np.uint8),
        "audio": np.arange(n),
        "sound_file": sound(n + 1),
        "video": [array((2, 2, 3), "uint8") for _ in range(n % 3 + 1)],
        "objects": [{"box": box(0.0, 0.1, 0.5, 1 / (i + 1)), "kind": i % 2} for i in range(n % 3)],
        "pair": {"de": f"Zahl {n}", "en": f"number {n}"},
        "many": {"en": "cat", "fr": ["chat", "chatte"][: n % 2 + 1]},
        "optional": {
            "number": n if n % 2 else None,
            "array": array((2,), "float32") if n % 3 else None,
        },
        "nested": [list(array((i, 2), "int32")) for i in range(n % 4)],
        "deep": [[["x"] * j for j in range(i + 1)] for i in range(n % 3)],
        "three": [n, 1, 2],
        "steps": [step(i) for i in range(n % 4)],
    }
    for encoding in ("none", "bytes", "zlib"):
        row[encoding] = {
            "fixed": array((2, 3), "float64"),
            "flags": array((3,), "bool"),
            "first": array((n % 3, 2), "uint64"),
            "last": array((2, n % 3 + 1), "int8"),
            "listed": list(array((n % 3 + 1, 2), "float16")),
        }
    for encoding in ("bytes", "zlib"):
        row[encoding] |= {
            "one": array((), "int32"),
            "open": array((n % 2 + 1, 2, n % 3 + 1), "float32"),
            "nested": [list(array((i + 1, 2), "int32")) for i in range(n % 2 + 1)],
        }
    return row


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    splits = {"train": list(map(a_row, range(7))), "held_out": list(map(a_row, range(3, 7)))}
    return prepare(tmp_path_factory.mktemp("tfds"), all_features(), splits, num_shards=2)


@pytest.fixture(scope="module")
def folder(builder):
    return Path(builder.data_dir)


@pytest.fixture
def copy(folder, tmp_path):
    return Path(shutil.copytree(folder, tmp_path / "toy" / "1.0.0"))


@pytest.fixture(scope="module")
def theirs(builder):
    """The rows of "train" as `tfds.as_numpy` gives them, with the decoding of media skipped."""
    tfds = import_tfds()
    skip = tfds.decode.SkipDecoding
    decoders = {name: skip() for name in ("image", "segments", "sound_file", "video")}
    decoders["steps"] = {"observation": {"rgb": skip()}}
    config = tfds.ReadConfig(interleave_cycle_length=1)
    return list(tfds.as_numpy(builder.as_dataset("train", decoders=decoders, read_config=config)))


@pytest.fixture(scope="module")
def expected(theirs):
    def by_key(steps, like):
        if isinstance(like, dict):
            return {name: by_key([step[name] for step in steps], own) for name, own in like.items()}
        return steps

    rows = []
    for n, row in enumerate(theirs):
        own = plain({name: value for name, value in row.items() if name != "steps"})
        own["steps"] = by_key(plain(list(row["steps"])), a_row(1)["steps"][0])
        # TFDS gives the lowest number of its dtype for a value that is missing.
        if own["optional"]["number"] == np.iinfo(np.int32).min:
            own["optional"]["number"] = None
        if own["optional"]["array"] == [np.finfo(np.float32).min] * 2:
            own["optional"]["array"] = None
        assert (own["optional"]["number"] is None) == (n % 2 == 0)
        rows.append(own)
    return rows


def test_every_value_in_every_form(folder, expected):
    for form, rows in every_form(folder, split="train"):
        assert rows == expected, form
    assert plain(tfs.Reader(folder, split="train").to_arrow().to_pylist()) == expected


def test_dtypes_shapes_and_classes(folder, theirs):
    reader = tfs.Reader(folder, split="train")
    for group in ("scalars", "none", "bytes", "zlib"):
        for name, value in theirs[5][group].items():
            if name != "nested":
                np.testing.assert_array_equal(reader[5][group][name], value, strict=True)
    assert reader.schema.class_names == {
        "label": ["cat", "dog", "émeu"],
        "objects/kind": ["x", "y"],
    }
    assert reader[:2]["three"].shape == (2, 3)
    assert reader[:0]["steps"]["grid"].to_list() == []


def test_pickling_schema_json_and_padding(folder, expected):
    reader = tfs.Reader(folder, split="train")
    assert plain(list(pickle.loads(pickle.dumps(reader)))) == expected
    schema = tfs.Schema.from_json(reader.schema.to_json())
    assert plain(list(tfs.Reader(folder, split="train", schema=schema))) == expected
    assert rows_of(plain(schema.parse(tfs.Reader(folder, split="train", raw=True)[:]))) == expected
    assert plain(next(reader.batches(7, pad=True))) == plain(
        next(iter(reader.dataset(7, pad=True)))
    )


def test_writing_is_faithful(folder, expected, tmp_path):
    reader = tfs.Reader(folder, split="train")
    tfs.write(reader, tmp_path / "one")
    tfs.write(reader, tmp_path / "declared", schema=reader.schema)
    tfs.write(folder, tmp_path / "all")
    for copied in (
        tfs.Reader(tmp_path / "one"),
        tfs.Reader(tmp_path / "declared"),
        tfs.Reader(tmp_path / "all", split="train"),
    ):
        assert plain(list(copied)) == expected
        assert copied.schema.class_names == reader.schema.class_names
        assert "packing" not in copied.schema.to_json()
    assert len(tfs.Reader(tmp_path / "all", split="held_out")) == 4


def test_splits_are_never_mixed_unasked(folder, expected):
    with pytest.raises(ValueError, match=r"holds the splits .*held_out.*never mixed"):
        tfs.Reader(folder)
    assert {name: len(tfs.Reader(folder, split=name)) for name in SIZES} == SIZES
    joined = tfs.Reader(f"{folder}/*.tfrecord-*")
    assert plain(list(joined)) == expected[3:] + expected
    assert plain(tfs.Reader(folder / "toy-train.tfrecord-00000-of-00002")[0]) == expected[0]


def test_a_folder_above_one_version_or_several(copy):
    assert len(tfs.Reader(copy.parents[1], split="train")) == 7
    shutil.copytree(copy, copy.parent / "2.0.0")
    with pytest.raises(ValueError, match=r"several TFDS folders.*1\.0\.0, .*2\.0\.0\. Name one"):
        tfs.Reader(copy.parent, split="train")
    assert len(tfs.Reader([copy, copy.parent / "2.0.0"], split="train")) == 14


def test_neither_tfds_nor_tensorflow_is_imported(folder):
    code = """
import sys, tf_serialize as tfs
assert len(list(tfs.Reader(sys.argv[1], split="train").batches(2))) == 4
assert not {"tensorflow", "tensorflow_datasets"} & set(sys.modules)
"""
    reference.run_python(code, folder)


def test_the_commands(folder, expected, tmp_path):
    code = "import sys; from tf_serialize._cli import main; sys.exit(main(sys.argv[1:]))"
    reference.run_python(code, "inspect", f"{folder}/*-train.*")
    reference.run_python(code, "verify", folder)
    reference.run_python(code, "convert", folder, tmp_path / "out")
    assert plain(list(tfs.Reader(tmp_path / "out", split="train"))) == expected


@pytest.mark.parametrize("form", ["typed", "plain"])
def test_the_earlier_forms_of_features_json(builder, copy, expected, form):
    f = import_tfds().features

    def as_plain(feature):
        """The form of TFDS 4.0 to 4.4, which later versions read but do not write."""
        kind = type(feature)
        if kind is f.FeaturesDict:
            content = {name: as_plain(child) for name, child in feature.items()}
        elif kind in (f.Sequence, f.Dataset):
            content = {"feature": as_plain(feature.feature), "length": feature._length}
        elif kind is f.Tensor:
            dtype = "string" if feature.np_dtype == np.object_ else np.dtype(feature.np_dtype).name
            content = {"shape": list(feature.shape), "dtype": dtype}
            content |= {"encoding": feature._encoding.value, "optional": feature._optional}
        elif kind is f.ClassLabel:
            content = {"num_classes": feature.num_classes}
        elif kind in (f.Text, f.BBoxFeature):
            content = {}
        else:
            return feature.to_json()
        return {"type": f"{kind.__module__}.{kind.__name__}", "content": content}

    features = builder.info.features
    document = features.to_json() if form == "typed" else as_plain(features)
    (copy / "features.json").write_text(json.dumps(document))
    assert repr(f.FeatureConnector.from_config(os.fspath(copy))) == repr(features)
    assert plain(list(tfs.Reader(copy, split="train"))) == expected


def test_an_unknown_feature_gives_its_stored_values(tmp_path):
    f = import_tfds().features

    class Interval(f.FeatureConnector):
        def get_tensor_info(self):
            return {name: f.TensorInfo(shape=(), dtype=np.int64) for name in ("low", "high")}

        def encode_example(self, pair):
            return {"low": pair[0], "high": pair[1]}

    class Shouted(f.Text):
        def encode_example(self, text):
            return text.upper()

    features = {"span": Interval(), "more": {"loud": Shouted(), "flag": np.bool_}}
    rows = [{"span": (n, n + 2), "more": {"loud": "a", "flag": True}} for n in range(2)]
    folder = prepare(tmp_path, features, {"train": rows}).data_dir
    with pytest.warns(UserWarning, match=r"'more/loud' \(.*Shouted\), 'span' \(.*Interval\)"):
        row = tfs.Reader(folder)[1]
    assert plain(row) == {"span": {"low": 1, "high": 3}, "more": {"loud": b"A", "flag": True}}
    assert row["more"]["flag"].dtype == bool


def test_another_file_format_is_named(tmp_path):
    rows = {"train": [{"x": 1}]}
    folder = prepare(tmp_path, {"x": np.int64}, rows, file_format="array_record").data_dir
    with pytest.raises(ValueError, match="TFDS folder of array_record files"):
        tfs.Reader(folder)


def test_a_write_for_tfds_takes_such_a_reader(folder, expected, tmp_path):
    import tf_serialize.tfds

    columns = ["zlib/fixed", "zlib/first", "bytes/flags", "label", "objects"]
    reader = tfs.Reader(folder, split="train", columns=columns)
    tf_serialize.tfds.write({"train": reader}, tmp_path / "1.0.0", name="again")
    again = import_tfds().builder_from_directory(tmp_path / "1.0.0").as_dataset("train")
    assert plain(list(again)) == plain(list(reader)) == plain(list(tfs.Reader(tmp_path / "1.0.0")))
    assert isinstance(next(iter(again))["label"], tf.Tensor)
