"""`convert` to Parquet, Arrow and JSON Lines, and `inspect --row`."""

import datetime
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tf_serialize as tfs

TABLE = pa.table(
    {
        "at": pa.array([datetime.datetime(2020, 1, 2, 3), None], pa.timestamp("ms")),
        "blob": [b"\xff", b"ok"],
        "id": [2**62 + 1, None],
        "in": [{"name": "é\n", "tags": [[1], []]}, {"name": None, "tags": []}],
        "xy": pa.array([[0.5, 1], None], pa.list_(pa.float32(), 2)),
    }
)


@pytest.fixture(autouse=True)
def output(cli):
    tfs.write(TABLE, "out", num_shards=2, compression="gzip")


@pytest.mark.parametrize(
    ("name", "load"),
    [("x.parquet", pq.read_table), ("x.ARROW", lambda path: pa.ipc.open_file(path).read_all())],
)
def test_tables(cli, name, load):
    status, out, _ = cli("convert", "out", name)
    assert status == 0 and out.startswith(f"Wrote 2 records to {name}: 1 file")
    assert load(name).to_pylist() == TABLE.to_pylist() and sorted(os.listdir()) == ["out", name]
    assert "--overwrite" in cli("convert", "out", name)[2]
    assert cli("convert", "out", name, "--overwrite", "--columns", "id")[0] == 0
    assert load(name).equals(TABLE.select(["id"]))


def test_json_lines(cli):
    assert cli("convert", "out", "x.jsonl")[0] == 0
    first, second = TABLE.to_pylist()
    first |= {"at": "2020-01-02 03:00:00.000", "blob": {"base64": "/w=="}}
    lines = Path("x.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [first, second | {"blob": "ok"}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out", "x.csv"], "export to .parquet, .arrow, .jsonl"),
        (["out", "x.parquet", "--num-shards", 2], "--num-shards does not apply"),
        (["out", "x.parquet", "--columns", "nope"], "--columns names 'nope'"),
        (["t.parquet", "x.jsonl"], "t.parquet is Parquet"),
    ],
)
def test_what_cannot_be_exported_leaves_nothing(cli, arguments, message):
    pq.write_table(TABLE, "t.parquet")
    status, _, error = cli("convert", *arguments)
    assert status == 1 and message in error and sorted(os.listdir()) == ["out", "t.parquet"]


def test_damage_leaves_the_earlier_export(cli):
    Path("x.parquet").write_text("earlier")
    shard = next(Path("out").glob("*.gz"))
    shard.write_bytes(shard.read_bytes()[:20] + bytes(shard.stat().st_size - 20))
    status, _, error = cli("convert", "out", "x.parquet", "--overwrite")
    assert status == 1 and error.startswith(f"tf-serialize: {shard.resolve()} is damaged: record 0")
    assert Path("x.parquet").read_text() == "earlier" and len(os.listdir()) == 2


def test_one_row(cli):
    tfs.write({"n": list(range(1000)), "v": [list(range(20))] * 1000}, "many", num_shards=3)
    assert json.loads(cli("inspect", "many", "--row", 998, "--json")[1]) == {
        "n": [998],
        "v": list(range(20)),
    }
    assert cli("inspect", "many", "--row", -1)[1].splitlines() == [
        "Record 999",
        "  n  [999]",
        f"  v  {list(range(20))}",
    ]
    assert "no row 1,000" in cli("inspect", "many", "--row", 1000)[2]
