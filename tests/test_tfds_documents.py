"""Folders in TFDS's layout that are damaged, absurd or unusual. None of this needs TFDS."""

import json
import zlib

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs

PREFIX = "tensorflow_datasets.core.features."


def tensor(shape=(), dtype="int64", encoding="none"):
    content = {"shape": {"dimensions": list(map(str, shape))}, "dtype": dtype, "encoding": encoding}
    return {"pythonClassName": f"{PREFIX}tensor_feature.Tensor", "tensor": content}


def features_dict(**features):
    name = f"{PREFIX}features_dict.FeaturesDict"
    return {"pythonClassName": name, "featuresDict": {"features": features}}


def record(values):
    example = tf.train.Example()
    for key, value in values.items():
        if isinstance(value, bytes):
            example.features.feature[key].bytes_list.value.append(value)
        else:
            example.features.feature[key].int64_list.value.extend(np.ravel(value))
    return example.SerializeToString()


def make(folder, rows, x=None, lengths=None, name="d-train.tfrecord-00000-of-00001", **split):
    split = {"name": "train", "shardLengths": lengths or [str(len(rows))], **split}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "d", "splits": [split]}))
    (folder / "features.json").write_text(json.dumps(features_dict(x=x or tensor())))
    (folder / name).parent.mkdir(exist_ok=True)
    reference.stock_write(folder / name, list(map(record, rows)))
    return folder / name


ROWS = [{"x": n} for n in range(4)]


def test_opening_reads_no_record(tmp_path):
    shard = make(tmp_path, ROWS)
    shard.write_bytes(b"\xff" * shard.stat().st_size)
    reader = tfs.Reader(tmp_path)
    assert len(reader) == len(tfs.Reader(tmp_path, split="train", raw=True)) == 4
    with pytest.raises(OSError, match=f"{shard.name} is damaged"):
        reader[0]


@pytest.mark.parametrize("listed", [0, 2, 3, 5, 10**15])
def test_a_file_that_disagrees_with_its_listed_length(tmp_path, listed):
    shard = make(tmp_path, ROWS, lengths=[str(listed)])
    for read in (
        lambda: tfs.Reader(tmp_path)[0],
        lambda: list(tfs.Reader(tmp_path).dataset(2)),
        lambda: list(tfs.read(tmp_path, batch_size=2)),
        lambda: list(tfs.read(tmp_path, shuffle=True)),
        lambda: tfs.write(tmp_path / shard.name, tmp_path / "out"),
    ):
        with pytest.raises((OSError, tf.errors.OpError), match=f"{shard.name}.*is damaged"):
            read()


def test_a_missing_shard_is_named(tmp_path):
    make(tmp_path, ROWS, lengths=["4", "1"], name="d-train.tfrecord-00000-of-00002")
    with pytest.raises(FileNotFoundError, match=r"d-train\.tfrecord-00001-of-00002 is missing"):
        tfs.Reader(tmp_path)


def test_a_folder_at_a_url(tmp_path):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    make(tmp_path, [{"x": 1}], tensor(dtype="bool"), ["1", "1"], "d-train.tfrecord-00000-of-00002")
    for file in tmp_path.iterdir():
        memory.pipe(f"/{tmp_path.name}/{file.name}", file.read_bytes())
    url = f"memory://{tmp_path.name}"
    with pytest.raises(FileNotFoundError, match="00001-of-00002 is missing"):
        tfs.Reader(url)
    memory.copy(*(f"{url}/d-train.tfrecord-0000{n}-of-00002" for n in range(2)))
    for path in (url, f"{url}/*.tfrecord-*"):
        np.testing.assert_array_equal(tfs.Reader(path)[:]["x"], [True, True], strict=True)


def test_the_template_of_file_names(tmp_path):
    make(tmp_path, ROWS, name="train/00000.d", filepathTemplate="{SPLIT}/{SHARD_INDEX}.{DATASET}")
    assert tfs.Reader(tmp_path)[:]["x"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("split", "problem"),
    [
        ({"filepathTemplate": "../{SHARD_INDEX}"}, "not inside its folder"),
        ({"filepathTemplate": "/{SHARD_INDEX}"}, "not inside its folder"),
        ({"filepathTemplate": "{SPLIT:>999999999}"}, "unknown part"),
        ({"filepathTemplate": "same", "shardLengths": [1, 1]}, "twice"),
        ({"shardLengths": ["-1"]}, "a length of the split 'train' is -1"),
        ({"shardLengths": [1.5]}, "a length of the split"),
        ({"shardLengths": []}, "lists none of the shards"),
        ({"shardLengths": "4"}, "the lengths of the split"),
    ],
)
def test_absurd_splits(tmp_path, split, problem):
    make(tmp_path, ROWS, **split)
    with pytest.raises(ValueError, match=rf"dataset_info\.json is damaged: .*{problem}"):
        tfs.Reader(tmp_path)


def nested(depth):
    return tensor() if depth == 0 else features_dict(x=nested(depth - 1))


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        "{}",
        "[" * 100_000,
        json.dumps(features_dict()),
        json.dumps(features_dict(x=3)),
        json.dumps(features_dict(x=tensor([2**40]))),
        json.dumps(features_dict(x=tensor([10**8]))),
        json.dumps(features_dict(x=tensor([10**8], encoding="zlib"))),
        json.dumps(features_dict(x=tensor([-2]))),
        json.dumps(features_dict(x=tensor([1] * 99))),
        json.dumps(features_dict(x=tensor([10**8, -1]))),
        json.dumps(nested(40)),
    ],
    ids=range(13),
)
@pytest.mark.usefixtures("no_garbage_collection")
def test_absurd_features(tmp_path, content):
    make(tmp_path, ROWS)
    (tmp_path / "features.json").write_text(content)
    with pytest.raises(ValueError, match=r"features\.json is damaged"):
        tfs.Reader(tmp_path)
    assert len(tfs.Reader(tmp_path, raw=True)[0]) > 0
    assert tfs.Reader(tmp_path, schema={"x": tf.io.FixedLenFeature([], tf.int64)})[1] == {"x": 1}


def test_without_features_json_the_schema_is_inferred(tmp_path):
    make(tmp_path, ROWS)
    (tmp_path / "features.json").unlink()
    assert tfs.Reader(tmp_path, split="train")[3] == {"x": 3}


def test_an_unknown_encoding_gives_the_stored_bytes(tmp_path):
    make(tmp_path, [{"x": b"abc"}], tensor([2], encoding="brotli"))
    with pytest.warns(UserWarning, match="'x' .*encoding brotli"):
        assert tfs.Reader(tmp_path)[0] == {"x": b"abc"}


BOMB = zlib.compress(bytes(20 << 20))
GOOD = zlib.compress(bytes(32))


@pytest.mark.parametrize(
    ("shape", "bad", "problem"),
    [
        ([4], {"x": BOMB}, "inflates to more than the 32 bytes"),
        ([4], {"x": GOOD[:-1]}, "damaged zlib stream"),
        ([4], {"x": GOOD + b"!"}, "damaged zlib stream"),
        ([4], {"x": zlib.compress(bytes(24))}, "holds 24 bytes"),
        ([-1, 2], {"x": zlib.compress(bytes(24))}, "holds 24 bytes"),
        ([-1, 2], {}, "is missing"),
        ([-1, -1], {"x/value": BOMB, "x/shape": [2, 2]}, "inflates to more than the 32 bytes"),
        ([-1, -1], {"x/value": GOOD, "x/shape": [2**40, 0]}, "impossible shape"),
        ([-1, -1], {"x/value": GOOD, "x/shape": [-2, -2]}, "impossible shape"),
        ([-1, -1], {"x/value": GOOD, "x/shape": [4]}, "too few sizes"),
        ([-1, -1], {"x/value": GOOD, "x/shape": [2, 2, 1]}, "too many sizes"),
    ],
    ids=range(11),
)
def test_damaged_values_name_their_record(tmp_path, shape, bad, problem):
    good = {"x/value": GOOD, "x/shape": [2, 2]} if shape == [-1, -1] else {"x": GOOD}
    shard = make(tmp_path, [good, bad], tensor(shape, encoding="zlib"))
    reader = tfs.Reader(tmp_path)
    assert reader[0]["x"].size == 4
    with pytest.raises(ValueError, match=f"{shard.name}: record 1.*{problem}"):
        reader[1]


def test_a_large_value_that_deflates_well(tmp_path):
    make(tmp_path, [{"x": BOMB}], tensor([-1], "uint8", "zlib"))
    assert tfs.Reader(tmp_path)[0]["x"].tobytes() == bytes(20 << 20)


def test_a_packed_feature_keeps_its_dtype(tmp_path):
    make(tmp_path, [{"x": GOOD}], tensor([4], encoding="zlib"))
    with pytest.raises(ValueError, match="no other dtype or shape"):
        tfs.Reader(tmp_path, schema={"x": "float64"})
    with pytest.raises(ValueError, match="can only be read"):
        tfs.Reader(tmp_path).schema.serialize({"x": tf.zeros([4], tf.int64)})
