"""Which files a path, a pattern or a folder stands for, in every verb."""

import gzip
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs


def stock(path, *values, compression=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    reference.stock_write(path, reference.examples({"x": values}), compression)


@pytest.fixture
def found(cli):
    """Returns the values that Reader, read and convert agree on, and that verify counts."""

    def found(path):
        values = tfs.Reader(path)[:]["x"].tolist()
        assert [row["x"].numpy().tolist() for row in tfs.read(path)] == values
        assert cli("convert", path, "_copy", "--overwrite")[0] == 0
        assert tfs.Reader("_copy")[:]["x"].tolist() == values
        assert f"OK: {len(values)} record" in cli("verify", path)[1]
        return values

    return found


@pytest.mark.parametrize("pattern", ["in/**", "in/**/*", "in/**/*.tfrecord", "in/**/**/*"])
def test_two_stars_take_each_file_once(found, pattern):
    stock("in/a.tfrecord", 1)
    stock("in/b/b.tfrecord", 2)
    stock("in/b/c/c.tfrecord", 3)
    tfs.write({"x": [4, 5, 6]}, "in/d/out", num_shards=2)
    os.mkdir("in/empty")
    os.symlink("b", "in/latest")
    assert found(pattern) == [1, 2, 3, 4, 5, 6]


def test_two_stars_over_tables(cli):
    for name in ("in/a.jsonl", "in/b/b.jsonl", "in/b/c/c.jsonl"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f'{{"x": {len(name)}}}')
    assert reference.stored_values(tfs.write("in/**", "out").files) == [
        {"x": [n]} for n in (10, 12, 14)
    ]


def test_two_dots_after_a_link(found):
    os.makedirs("real/sub")
    os.symlink("real/sub", "deep")
    tfs.write({"x": [9]}, "up")
    tfs.write({"x": [1]}, "deep/../up")
    assert found("deep/../up") == found("real/up") == found("d*/../up/*.tfrecord") == [1]


@pytest.mark.parametrize("name", ["in/x.tfrecord", "in/out"])
def test_a_link_to_a_file_has_its_schema(found, name):
    (file,) = tfs.write({"x": np.ones([1, 2, 2], np.uint8)}, name).files
    os.symlink(file, "link.tfrecord")
    assert found("link.tfrecord") == [[[1, 1], [1, 1]]]
    assert tfs.Reader("link.tfrecord")[0]["x"].dtype == np.uint8


@pytest.mark.parametrize("path", ["in", "in/*"])
@pytest.mark.parametrize("names", [("a.tfrecord", "b.tfrecord"), ("data_1", "data_2")])
def test_an_index_beside_shards_is_passed_over_but_a_damaged_shard_is_not(found, cli, path, names):
    for value, name in enumerate(names):
        stock(f"in/{name}", value)
    Path("in/a.tfindex").write_text("0 31\n")
    Path("in/schema.pbtxt").write_text('feature { name: "x" }')
    assert found(path) == [0, 1]
    Path("in/labels.csv.gz").write_bytes(gzip.compress(b"id,name\n1,cat\n"))
    for command in (["convert", path, "other"], ["verify", path], ["inspect", path]):
        status, _, error = cli(*command)
        assert status == 1 and "labels.csv.gz may hold rows" in error
    os.remove("in/labels.csv.gz")
    for damage in (b"\1" + Path("in", names[0]).read_bytes()[1:], b"<html>Not found</html>"):
        Path("in", names[0]).write_bytes(damage)
        with pytest.raises(OSError, match=names[0]):
            tfs.Reader(path)
        status, _, error = cli("convert", path, "third")
        assert status == 1 and names[0] in error


def test_a_count_of_shards(found):
    for number in range(2):
        stock(f"ex.tfrecord-{number:05}-of-00002.gz", number, compression="GZIP")
    assert found("ex.tfrecord@2.gz") == [0, 1]
    os.remove("ex.tfrecord-00001-of-00002.gz")
    with pytest.raises(FileNotFoundError, match=r"00001-of-00002\.gz is missing"):
        tfs.Reader("ex.tfrecord@2.gz")


@pytest.mark.parametrize("digits", [4, 5])
@pytest.mark.parametrize(("numbers", "missing"), [((1, 2, 4), 3), ((0, 1, 3), 2), ((1, 2, 3), 0)])
def test_a_gap_is_named(tmp_path, digits, numbers, missing):
    for number in numbers:
        stock(tmp_path / f"x-{number:0{digits}}-of-{4:0{digits}}", 1)
    with pytest.raises(FileNotFoundError, match=f"x-{missing:0{digits}}-of-.* is missing"):
        tfs.Reader(tmp_path)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
@pytest.mark.parametrize("empty_at", [0, 1])
def test_joined_streams_of_which_one_is_empty(cli, compress, empty_at):
    stock("plain", 1, 2, 3)
    members = [compress(Path("plain").read_bytes())] * 2
    members.insert(empty_at, compress(b""))
    Path("joined").write_bytes(b"".join(members))
    assert tfs.Reader("joined")[:]["x"].tolist() == [1, 2, 3] * 2
    assert tfs.write("joined", "out").num_records == 6
    with pytest.raises(tf.errors.InvalidArgumentError, match="could not be read to its end"):
        list(tfs.read("joined", schema={"x": tf.io.FixedLenFeature([], tf.int64)}))
    status, _, error = cli("verify", "joined")
    assert status == 1 and "stock TensorFlow loses records here" in error


def test_joined_gzip_members_get_a_warning(cli):
    stock("one", 1, compression="GZIP")
    Path("joined").write_bytes(Path("one").read_bytes() * 2)
    status, said, error = cli("verify", "joined")
    assert status == 0 and "OK: 2 records" in said and "can lose records" in error


def test_a_shard_that_is_copied_over_its_sibling(cli):
    first, second = tfs.write({"x": [1, 2, 3, 4]}, "out", num_shards=2).files
    shutil.copy(first, second)
    for command in (["convert", "out", "copy"], ["convert", "out", "copy", "--columns", "x"]):
        status, _, error = cli(*command)
        assert status == 1 and Path(second).name in error and not os.path.exists("copy")


def test_an_index_whose_lines_add_up_but_are_wrong(cli):
    tfs.write({"x": [1, 2, 3]}, "out", index=True)
    (index,) = Path("out").glob("*.idx")
    assert index.read_text() == "0 30\n30 30\n60 30\n"
    index.write_text("0 30\n30 31\n61 29\n")
    status, _, error = cli("verify", "out")
    assert status == 1 and "line 2 does not match" in error


def test_the_working_directory_is_no_pattern(found, monkeypatch):
    stock("here[1]/in/a.tfrecord", 1)
    stock("here1/in/a.tfrecord", 2)
    monkeypatch.chdir("here[1]")
    assert found("in/*.tfrecord") == [1]


def test_a_pattern_keeps_any_file_that_has_a_manifest_of_its_own(found):
    tfs.write({"x": [1]}, "in")
    tfs.write({"x": [2]}, "in/_extra.tfrecord")
    assert found("in/**") == [1, 2] and found("in/*.tfrecord") == [2, 1]


def test_what_is_left_out_or_mistaken_is_said(cli):
    for name in ("j/a.jsonl", "j/b.json", "zip/pets/cat/1.jpg", "zip/pets/dog/1.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text('{"a": 1}')
    assert "b.json may hold rows" in cli("convert", "j/*.json*", "out")[2]
    assert cli("convert", "j/*.jsonl", "out")[0] == 0
    assert tfs.write("zip", "pets").schema.class_names == {"label": ["cat", "dog"]}
    assert "will be a folder" in cli("convert", "out", "back.jsonl.gz")[2]


def test_an_output_inside_a_folder_of_tables_is_named(cli):
    os.mkdir("in")
    Path("in/a.csv").write_text("a\n1\n")
    assert cli("convert", "in", "in/out")[0] == 0
    assert "must be of one kind" in cli("convert", "in", "again")[2]
