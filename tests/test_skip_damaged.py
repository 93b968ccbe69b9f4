"""`convert --skip-damaged` copies the sound records, and says what it left."""

import gzip
import itertools
import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs


def framed(records):
    reference.stock_write("scratch", records)
    return Path("scratch").read_bytes()


def flip(path, *places):
    content = bytearray(Path(path).read_bytes())
    for place in places:
        content[place] ^= 0x10
    Path(path).write_bytes(content)


def salvaged(cli, source, *options):
    status, _, error = cli("convert", source, "out.tfrecord", "--skip-damaged", *options)
    assert status == 0, error
    return reference.stock_records("out.tfrecord"), error


def test_records_of_any_type_before_and_after_damage(cli):
    records = [b"\xff%d" % n * (n % 50) for n in range(20_000)]
    starts = [0, *itertools.accumulate(len(record) + 16 for record in records)]
    Path("a.tfrecord").write_bytes(framed(records)[:-1])
    flip("a.tfrecord", 1, starts[7] + 13, starts[8] + 13, starts[9000] + 5)
    for command in (["verify", "a.tfrecord"], ["convert", "a.tfrecord", "out"]):
        assert "--skip-damaged" in cli(*command)[2]
    found, error = salvaged(cli, "a.tfrecord")
    assert found == [r for n, r in enumerate(records) if n not in (0, 7, 8, 9000, 19_999)]
    assert f"a.tfrecord: left out bytes {starts[7]} to {starts[9] - 1}, which held 2 rec" in error
    assert error.count("\n") == 4 and error.count("unknown number") == 3


def test_many_ranges_are_summed_up(cli):
    Path("a.tfrecord").write_bytes(framed([b"%04d" % n for n in range(100)]))
    flip("a.tfrecord", *range(12, 2000, 40))
    found, error = salvaged(cli, "a.tfrecord")
    assert found == [b"%04d" % n for n in range(1, 100, 2)]
    assert "left out 800 bytes in 40 more ranges" in error


def test_frames_inside_records_are_not_records(cli):
    nested = b"<" + framed([b"inner"]) + b">"
    Path("a.tfrecord").write_bytes(b"junk" + framed([nested, nested, b"last"]))
    flip("a.tfrecord", 4 + len(nested) + 16 + 12)
    assert salvaged(cli, "a.tfrecord")[0] == [nested, b"last"]


def test_a_plain_file_whose_damage_looks_like_gzip(cli):
    Path("a.tfrecord").write_bytes(b"\x1f\x8b" + framed([b"a", b"b"])[2:])
    assert salvaged(cli, "a.tfrecord")[0] == [b"b"]


@pytest.mark.parametrize(("compress", "bits"), [(gzip.compress, 31), (zlib.compress, 15)])
@pytest.mark.parametrize("cut", [2, 200_000])
def test_a_compressed_file_that_is_cut_short(cli, compress, bits, cut):
    rng = np.random.default_rng(0)
    records = [rng.integers(0, 9, 984, np.uint8).tobytes() for _ in range(2000)]
    Path("a.tfrecord").write_bytes(content := compress(framed(records))[:-cut])
    whole = len(zlib.decompressobj(bits).decompress(content)) // 1000
    found, error = salvaged(cli, "a.tfrecord")
    assert found == records[:whole] and f"the first {whole:,} records" in error


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_an_output_with_a_shard_cut_and_one_missing_keeps_its_schema(cli, compression):
    data = {"x": np.arange(1200, dtype=np.uint16).reshape(300, 2, 2)}
    written = tfs.write(data, "a", num_shards=3, compression=compression, encodings="raw")
    os.remove(written.files[0])
    os.truncate(written.files[1], os.path.getsize(written.files[1]) // 2)
    assert "--skip-damaged" in cli("inspect", "a")[2]
    status, _, error = cli("convert", "a", "b", "--skip-damaged")
    assert status == 0 and "missing, with its 100 records" in error and "shard by shard" in error
    reader = tfs.Reader("b")
    kept = len(reader) - 100
    assert reader.schema == written.schema and f"found {kept} of the 100" in error and kept > 20
    np.testing.assert_array_equal(reader[:]["x"], [*data["x"][1::3][:kept], *data["x"][2::3]])


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("has_index", [True, False])
def test_restart_points_lead_past_the_damage_in_our_compressed_shards(cli, compression, has_index):
    values = np.random.default_rng(0).integers(0, 9, [3000, 1000], np.uint8)
    data = {"id": np.arange(3000), "x": values}
    (file,) = tfs.write(data, "a", compression=compression).files
    size = os.path.getsize(file)
    flip(file, *range(size // 4, size // 4 + 99), size // 2)
    if not has_index:
        Path("a/shard-00000.seek").write_bytes(b"junk")
    status, _, error = cli("convert", "a", "b", "--skip-damaged")
    found = tfs.Reader("b")[:]
    assert status == 0 and f"found {len(found['id']):,} of the 3,000" in error
    np.testing.assert_array_equal(found["x"], values[found["id"]])
    assert (np.diff(found["id"]) > 0).all() and len(found["id"]) > (2400 if has_index else 600)
    assert (found["id"][-1] == 2999) == has_index


def test_sound_files_are_copied_in_order_and_in_silence(cli):
    tfs.write({"x": np.arange(10)}, "a", num_shards=3)
    assert cli("convert", "a", "b", "--skip-damaged")[::2] == (0, "")
    assert tfs.Reader("b")[:]["x"].tolist() == list(range(10))


def test_splits_columns_and_exports_of_other_tools_files(cli):
    rows = [reference.example({"a": np.array([n]), "b": np.array([0])}) for n in range(3)]
    os.mkdir("data")
    for name in ("train-00000-of-00002", "test-00000-of-00001"):
        Path("data", name).write_bytes(framed(rows))
        flip(f"data/{name}", 14)
    status, _, error = cli("convert", "data", "out", "--skip-damaged", "--columns", "a")
    assert status == 0 and "train-00001-of-00002 is missing\n" in error
    assert list(tfs.Reader("out", split="test")) == [{"a": 1}, {"a": 2}]
    assert cli("convert", "data", "t.jsonl", "--skip-damaged", "--split", "train")[0] == 0
    assert [json.loads(line)["a"] for line in Path("t.jsonl").read_text().splitlines()] == [1, 2]


def test_a_url(cli, tmp_path):
    fsspec = pytest.importorskip("fsspec")
    url = f"memory://{tmp_path.name}/a.tfrecord"
    fsspec.filesystem("memory").pipe(url, framed([b"a"]) + bytes(99) + framed([b"b"]))
    assert salvaged(cli, url)[0] == [b"a", b"b"]


def test_nothing_sound_writes_nothing(cli):
    Path("a.tfrecord").write_bytes(tf.io.serialize_tensor([1] * 20).numpy())
    status, _, error = cli("convert", "a.tfrecord", "out", "--skip-damaged")
    assert status == 1 and "no record" in error and not os.path.exists("out")
