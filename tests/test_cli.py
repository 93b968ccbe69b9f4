import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs

COMMAND = Path(sys.executable).with_name("tf-serialize")


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_do_not_import_tensorflow(option):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", COMMAND, option],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "tf-serialize" in result.stdout
    assert "argparse" in result.stderr and "tensorflow" not in result.stderr


def test_an_error_is_one_line_and_nothing_else(tmp_path):
    result = subprocess.run(
        [COMMAND, "verify", tmp_path / "no\x1b[1m"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"tf-serialize: no file is at or matches {tmp_path}/no\\x1b[1m\n"


def test_convert_takes_writes_options(cli):
    pq.write_table(pa.table({"a": [[1, None]] * 3, "b": [0.5] * 3, "c": [1] * 3}), "t.parquet")
    status, out, error = cli("convert", "t.parquet", "out")
    assert (status, out) == (1, "") and "--fill-nulls" in error.splitlines()[-1]
    options = ["--columns", "a,b", "--encodings", "b=raw", "--num-shards", 2, "--index"]
    status, out, _ = cli("convert", "--fill-nulls", "t.parquet", "out", *options)
    assert (
        status == 0 and out.startswith("Wrote 3 records to out: 2 files") and out.count("\n") == 1
    )
    rows = reference.stored_values(["out/part-00001-of-00002.tfrecord"])
    assert rows == [{"a": [1, 0], "b": [np.float64(0.5).tobytes()]}]
    assert "--overwrite" in cli("convert", "t.parquet", "out")[2]
    Path("t.csv").write_text("1;007\n")
    csv = ["--csv", "header=false", "--csv", "names=a,b", "--csv", "types=b:INTEGER"]
    assert cli("convert", "t.csv", "t.tfrecord", *csv)[0] == 0
    assert reference.stored_values("t.tfrecord") == [{"a": [1], "b": [7]}]


def test_convert_reshards_and_recompresses(cli):
    data = {"x": np.arange(200, dtype=np.uint8).reshape(50, 2, 2)}
    first = tfs.write(data, "a", num_shards=3)
    assert (
        cli("convert", "a", "a", "--overwrite", "--shard-bytes", "1K", "--compression", "gzip")[0]
        == 0
    )
    assert reference.stock_records(sorted(Path("a").glob("*.gz")), "GZIP") == reference.examples(
        data
    )
    assert json.loads(cli("inspect", "a", "--json")[1])["schema"] == json.loads(
        first.schema.to_json()
    )
    reference.stock_write("opaque", [b"not", b"examples"], "ZLIB")
    assert cli("convert", "opaque", "b.tfrecord")[0] == 0
    assert reference.stock_records("b.tfrecord") == [b"not", b"examples"]


def test_inspect_prints_text_as_text(cli):
    key = "[bold]\x1b[31m\u202e"
    rows = [{key: "\x1b]0;[red]x\n", "n": [1.5, np.nan], "b": b"\xff"}, {"n": [2.0, 3.0]}]
    reference.stock_write("x.tfrecord", map(reference.example, rows), "GZIP")
    status, out, _ = cli("inspect", "x.tfrecord")
    assert status == 0 and out.replace("\n", "").isprintable()
    assert "2 records in 1 file" in out and "gzip" in out and r"[bold]\x1b[31m" in out
    report = json.loads(cli("inspect", "x.tfrecord", "--json", "-n", 1)[1])
    assert report["first_records"] == [
        {key: [rows[0][key]], "n": [1.5, "nan"], "b": [{"base64": "/w=="}]}
    ]
    assert report["keys"]["n"]["bytes"] == 2 * (len(reference.example(rows[1])) - 2)


@pytest.mark.parametrize("sequences", [[], ["r"]])
def test_printed_code_reads_the_files(cli, sequences):
    data = {"it's\n": np.ones((2, 3), np.int8), "r": [[[1], [2, 3]], [[4]]]}
    tfs.write(data, "o'ut", compression="gzip", sequences=sequences)
    scope = {}
    exec(cli("inspect", "o'ut", "--code")[1], scope)
    batch = next(iter(scope["dataset"]))
    batch = batch[0] | batch[1] if sequences else batch
    assert batch["r"].to_list() == data["r"] and batch["it's\n"].shape == [2, 3]


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_verify_finds_every_cut_and_flip(cli, compression):
    shard = Path(tfs.write(np.arange(3), "out", compression=compression).files[0])
    assert cli("verify", "out")[:2] == (
        0,
        f"OK: 3 records in 1 file, {shard.stat().st_size} bytes\n",
    )
    data = shard.read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            shard.write_bytes(damaged)
            status, _, error = cli("verify", "out")
            assert status == 1 and shard.name in error and error.count("\n") == 1
            assert compression or f"record {at // 30} at offset {at // 30 * 30}:" in error


def test_verify_finds_what_stock_tensorflow_reads_in_silence(cli):
    reference.stock_write("plain", [b"a", b"b"])
    data = Path("plain").read_bytes()
    for damaged, compression in [(data[:20], ""), (gzip.compress(data)[:-8], "GZIP")]:
        Path("x").write_bytes(damaged)
        assert reference.stock_records("x", compression)
        assert cli("verify", "x")[0] == 1


def test_verify_checks_the_index(cli):
    tfs.write(np.arange(3), "out.tfrecord", index=True)
    assert cli("verify", "out.tfrecord")[0] == 0
    Path("out.idx").write_text("0 30\n31 29\n60 30\n")
    assert "out.idx: line 2" in cli("verify", "out.tfrecord")[2]


def test_convert_names_a_damaged_shard_without_the_pipeline(cli):
    shard = Path(tfs.write(np.arange(3), "out").files[0])
    shard.write_bytes(shard.read_bytes()[:-5] + b"wrong")
    status, _, error = cli("convert", "out", "again")
    assert status == 1 and error.startswith(f"tf-serialize: {shard} is damaged")


def shown_values(out):
    return dict(line.split(None, 1) for line in out.rpartition("Record ")[2].splitlines()[1:])


@pytest.mark.parametrize("options", [["-n", 1], ["--row", 0]])
def test_inspect_shows_values_as_they_were_written(cli, options):
    columns = {
        "raw": pa.array([[0.1, 2]], pa.list_(pa.float32(), 2)),
        "steps": pa.array([[[1, 2], [3]]], pa.list_(pa.list_(pa.uint8()))),
        "exact": [0.1234567890123],
        "exact_steps": [[0.5, 0.1234567890123]],
        "at": pa.array([1_700_000_000], pa.timestamp("s", "Asia/Tokyo")),
        "day": pa.array([19_000], pa.date32()),
        "clock": pa.array([3_661], pa.time32("s")),
        "took": pa.array([5], pa.duration("ms")),
    }
    encodings = {"raw": "raw", "steps": "raw"}
    tfs.write(pa.table(columns), "a", encodings=encodings, sequences=["steps", "exact_steps"])
    assert shown_values(cli("inspect", "a", *options)[1]) == {
        "raw": "[0.1, 2.0]",
        "steps": "[[1, 2], [3]]",
        "exact": "[0.1234567890123]",
        "exact_steps": "[[0.5], [0.1234567890123]]",
        "at": "[2023-11-14T22:13:20Z]",
        "day": "[2022-01-08]",
        "clock": "[01:01:01]",
        "took": "[5 milliseconds]",
    }
    stored = json.loads(cli("inspect", "a", "--row", 0, "--json")[1])
    assert stored["at"] == [1_700_000_000] and "exact/float64" in stored
    Path("a/manifest.json").unlink()
    assert shown_values(cli("inspect", "a", *options)[1])["exact"] == "[0.1234567890123]"


def test_inspect_points_out_serialized_tensors(cli):
    tensors = {"floats": [[1.0, 2.0]], "none": tf.zeros([0, 2]), "one": 3, "words": ["a", "bc"]}
    values = {key: tf.io.serialize_tensor(value).numpy() for key, value in tensors.items()}
    values |= {"text": b"\x08\x01", "cut": values["floats"][:-1], "empty": b""}
    record = reference.example({key: np.array([value], object) for key, value in values.items()})
    reference.stock_write("a.tfrecord", [record])
    schema = json.dumps(dict.fromkeys(tensors, "tensor"))
    assert f"schema={schema}" in cli("inspect", "a.tfrecord", "-n", 0)[1]
    keys = json.loads(cli("inspect", "a.tfrecord", "--json")[1])["keys"]
    assert [key for key in keys if keys[key]["looks_like_tensor"]] == list(tensors)
