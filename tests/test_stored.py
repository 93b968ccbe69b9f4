"""What earlier releases stored still opens. The files in stored/ are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._cli import main
from tf_serialize._format import documents

V1 = Path(__file__).with_name("stored") / "v1"


def test_output_of_format_1():
    features, label = next(iter(tfs.read(V1 / "output", batch_size=3)))
    assert label.dtype == tf.uint8 and label.numpy().tolist() == [1, 2, 3]
    assert features["raw"].numpy().tolist() == [[0.1], [0.2], [0.3]]
    assert features["deep"].to_list() == [[[1], []], [], [[2, 3]]]
    assert features["name"].present.numpy().tolist() == [True, False, True]
    assert features["steps"].to_list() == [[1, 2], [], [3]]


def test_saved_model_of_format_1():
    model = tf.saved_model.load(str(V1 / "model"))
    expected = {"dense": [0, 7], "sparse/sparse_values": 7, "sparse/sparse_indices_0": 1}
    assert model.serialize(tf.constant([[0, 7]])).numpy().tolist() == [reference.example(expected)]


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v4"])
def test_reader_opens_each_format(version):
    path = V1.with_name(version) / "output"
    features, label = tfs.Reader(path)[[2, 0, 1]]
    assert label.dtype == np.uint8 and label.tolist() == [3, 1, 2]
    assert features["raw"].tolist() == [[0.3], [0.1], [0.2]]
    assert features["deep"].to_list() == [[[2, 3]], [[1], []], []]
    assert features["name"].mask.tolist() == [False, False, True]
    assert features["steps"].to_list() == [[3], [1, 2], []]
    assert main(["verify", str(path)]) == 0


def test_an_output_of_format_1_is_overwritten_whole_and_its_damage_is_found(tmp_path):
    out = shutil.copytree(V1 / "output", tmp_path / "out")
    shard = out / "part-00001-of-00002.tfrecord.gz"
    # This byte of a gzip header changes no record, so only the manifest's checksum can tell.
    shard.write_bytes(shard.read_bytes()[:4] + b"\1" + shard.read_bytes()[5:])
    with pytest.raises(OSError, match=f"{shard.name}.*checksum"):
        tfs.Reader(out)[1]
    tfs.write(np.arange(2), out, overwrite=True)
    assert len(list(out.iterdir())) == 3


def test_restart_points_of_format_2():
    reader = tfs.Reader(V1.with_name("v2") / "restarts.tfrecord.gz")
    records = reference.stock_records(reader.files, "GZIP")
    assert len(reader) == len(records) == 700
    for row in (699, 0, 300):
        assert reference.example(reader[row]) == records[row]
    assert reader.to_arrow()["text"][699].as_py() == "699 " * 250


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v4"])
def test_each_format_can_be_appended_to(tmp_path, version):
    out = shutil.copytree(V1.with_name(version) / "output", tmp_path / "out")
    before = tfs.Reader(out).to_arrow().to_pylist()
    tfs.write(tfs.Reader(out), out, append=True)
    assert tfs.Reader(out).to_arrow().to_pylist() == before * 2
    assert main(["verify", str(out)]) == 0


def test_float64_of_format_2_stays_rounded_and_appended_rows_are_exact(tmp_path):
    out = shutil.copytree(V1.with_name("v2") / "floats", tmp_path / "out")
    tfs.write({"x": [0.1], "y": [0.5], "y/float64": [8]}, out, append=True)
    for batch in (tfs.Reader(out)[:], next(tfs.read(out, batch_size=2).as_numpy_iterator())):
        assert batch["x"].tolist() == [float(np.float32(0.1)), 0.1]
        # Before version 3, this key could be the user's own.
        assert batch["y/float64"].tolist() == [7, 8]


def test_what_format_3_added():
    reader = tfs.Reader(V1.with_name("v3") / "frame.tfrecord")
    frame = reader.to_pandas()
    assert list(frame) == ["price", "label", "size"]
    assert frame["price"].tolist() == [19.99, 0.5]
    assert frame["size"].cat.categories.tolist() == ["s", "m", "l"]
    assert reader.schema.class_names == {"label": ["cat", "dog"]}
    exact = [list(record) for record in reference.stored_values(reader.files)]
    assert ["price/float64" in keys for keys in exact] == [True, False]


def test_a_list_of_dicts_of_format_3_stays_a_dict_of_lists_and_takes_appends(tmp_path):
    out = shutil.copytree(V1.with_name("v3") / "chats", tmp_path / "out")
    tfs.write([{"id": 1, "messages": [{"role": "tool", "content": "é"}]}], out, append=True)
    assert [{k: v.tolist() for k, v in row["messages"].items()} for row in tfs.Reader(out)] == [
        {"role": ["user", "assistant"], "content": ["hi", "hello"]},
        {"role": ["tool"], "content": ["é"]},
    ]


def test_what_format_4_added():
    reader = tfs.Reader(V1.with_name("v4") / "chats.tfrecord")
    assert list(reader) == [
        {"messages": [{"role": "user", "content": "é"}], "counts": {3: 1}, "any": {"a": [None]}},
        {"messages": [], "counts": {}, "any": "b"},
    ]
    assert reader.metadata == {"tokenizer": "gpt2"}


@pytest.mark.parametrize("is_committed", [False, True])
def test_splits_whose_write_was_killed_in_format_2(tmp_path, is_committed):
    """The earlier release left two manifests in one, and its list told which stands."""
    tfs.write({"x": [1]}, tmp_path / "a")
    before = json.loads((tmp_path / "a/manifest.json").read_text())
    tfs.write({"x": [2]}, tmp_path / "a", append=True)
    after = json.loads((tmp_path / "a/manifest.json").read_text())
    awaited = {"way": "..", "name": "a", "commit": "1f"}
    commits = {"a": "1f" if is_committed else "00"}
    for name, fields in {
        "a/manifest.json": {"before": before, "after": after, "pending": awaited},
        "manifest.splits.json": {"splits": ["a"], "rule": None, "commits": commits},
    }.items():
        (tmp_path / name).write_bytes(documents.encode(fields | {"format_version": 2}))
    expected = [1, 2] if is_committed else [1]
    # On an object store, where this can be found, the files of a lost commit are in no one's way.
    for file in () if is_committed else tmp_path.glob("a/part-00001-*"):
        file.unlink()
        (tmp_path / "a/shard-00001.seek").unlink()
    assert tfs.Reader(tmp_path, split="a")[:]["x"].tolist() == expected
    tfs.write({"x": [3, 4]}, tmp_path / "a", append=True, num_shards=2)
    assert tfs.Reader(tmp_path / "a")[:]["x"].tolist() == [*expected, 3, 4]
