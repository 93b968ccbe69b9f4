"""append=True."""

import fcntl
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._cli import main


def snapshot(path):
    return {f.name: (f.read_bytes(), f.stat().st_ino) for f in path.iterdir()}


def test_earlier_shards_stay_and_every_reader_gives_the_written_order(tmp_path):
    out, kept = tmp_path / "out", {}
    parts = np.split(np.arange(100), [10, 10, 45, 70])
    for part, count in zip(parts, [3, None, None, 4, 2], strict=True):
        first = {"compression": "gzip"} if not kept else {}
        manifest = tfs.write(part, out, append=True, num_shards=count, **first)
        assert kept.items() <= snapshot(out).items()
        kept = {name: file for name, file in snapshot(out).items() if name != "manifest.json"}
    assert (manifest.num_records, len(manifest.files)) == (100, 10)
    assert manifest.files == sorted(map(str, out.glob("*.tfrecord.gz")))
    assert sorted(reference.stock_records(manifest.files, "GZIP")) == sorted(
        reference.examples({"x": range(100)})
    )
    assert tfs.Reader(out)[:].tolist() == list(range(100))
    assert next(iter(tfs.read(out, batch_size=100))).numpy().tolist() == list(range(100))
    assert main(["verify", str(out)]) == 0
    (out / "manifest.json").unlink()
    assert len(tfs.Reader(out)) == 100
    os.remove(manifest.files[5])
    with pytest.raises(FileNotFoundError, match="part-00005-of-00008"):
        tfs.Reader(out)


def test_an_append_never_opens_the_old_shards(tmp_path):
    tfs.write(np.arange(9), tmp_path / "out", index=True)
    for path in (tmp_path / "out").iterdir():
        if path.name != "manifest.json":
            path.unlink()
    assert tfs.write(np.arange(3), tmp_path / "out", append=True).num_records == 12
    assert (tmp_path / "out/part-00001-of-00002.idx").read_text().count("\n") == 3


def test_an_output_of_format_1(tmp_path):
    out = shutil.copytree(Path(__file__).with_name("stored") / "v1/output", tmp_path / "out")
    tfs.write(tfs.Reader(out)[[2, 0]], out, append=True)
    for features, label in (tfs.Reader(out)[:], next(iter(tfs.read(out, batch_size=9)))):
        assert np.asarray(label).tolist() == [1, 2, 3, 3, 1]
        assert np.asarray(features["raw"]).ravel().tolist() == [0.1, 0.2, 0.3, 0.3, 0.1]
        assert features["steps"].to_list() == [[1, 2], [], [3], [3], [1, 2]]
    assert main(["verify", str(out)]) == 0


def test_columns_come_go_and_widen(tmp_path):
    out = tmp_path / "out"
    first = {"n": np.int8([1]), "f": np.float32([0.5]), "pair": [[1, 2]], "tags": [["a"]]}
    tfs.write(first | {"gone": [True]}, out)
    tfs.write([{"n": 1000, "f": 2, "pair": [3], "tags": [], "new": "x"}], out, append=True)
    tfs.write(pa.table({"n": pa.array([5], pa.int16()), "f": pa.nulls(1)}), out, append=True)
    tfs.write(tf.data.Dataset.from_tensors({"n": 6, "pair": [4, 5, 6]}), out, append=True)
    assert tfs.Reader(out).to_arrow().to_pydict() == {
        "n": [1, 1000, 5, 6],
        "f": [0.5, 2.0, None, None],
        "pair": [[1, 2], [3], None, [4, 5, 6]],
        "tags": [["a"], [], None, None],
        "gone": [True, None, None, None],
        "new": [None, "x", None, None],
    }
    assert reference.stock_records(tfs.Reader(out).files[1]) == [
        reference.example(
            {"n": 1000, "f": 2.0, "pair": [3], "new": "x", "tags": tf.train.Feature(bytes_list={})}
        )
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (np.int64([1]), np.float32([1.5])),
        (np.int64([1]), ["1"]),
        (["a"], np.int64([1])),
        (np.int64([1]), np.int64([[1, 2]])),
        (np.int64([-1]), np.uint64([2**63])),
        (np.ones([1, 2, 2], int), np.ones([1, 3, 3], int)),
        (np.array([1], "M8[s]"), np.array([1], "M8[ms]")),
    ],
)
@pytest.mark.parametrize("form", ["arrays", "batches", "dataset"])
def test_a_column_of_another_kind_is_refused_by_name(tmp_path, old, new, form):
    tfs.write({"odd": old}, tmp_path / "out")
    before, data = snapshot(tmp_path / "out"), {"odd": np.array(new)}
    if form == "dataset" and data["odd"].dtype.kind != "M":
        data = tf.data.Dataset.from_tensors(data)
    with pytest.raises(ValueError, match="'odd'"):
        tfs.write(
            [data] if form == "batches" else data, tmp_path / "out", append=True, batched=True
        )
    assert snapshot(tmp_path / "out") == before and os.listdir(tmp_path) == ["out"]


def test_raw_integers_keep_their_width(tmp_path):
    tfs.write({"b": np.uint8([[1, 2]])}, tmp_path / "out", encodings="raw")
    tfs.write({"b": [[3, 4]]}, tmp_path / "out", append=True)
    assert tfs.Reader(tmp_path / "out")[:]["b"].tobytes() == bytes([1, 2, 3, 4])
    with pytest.raises(ValueError, match="300"):
        tfs.write({"b": [[300, 4]]}, tmp_path / "out", append=True)


def test_a_csv_column_that_is_text_stays_text(cli):
    for text in ("code\nA1\n", "code\n1.50\n"):
        Path("day.csv").write_text(text)
        assert cli("convert", "day.csv", "out", "--append")[0] == 0
    assert tfs.Reader("out")[:]["code"].tolist() == ["A1", "1.50"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overwrite": True}, "not both"),
        ({"compression": "gzip"}, "is not compressed"),
        ({"index": True}, "has no `index`"),
        ({"splits": {"a": 1}}, "an output with no splits"),
    ],
)
def test_options_that_do_not_fit_the_output(tmp_path, options, message):
    tfs.write(np.arange(2), tmp_path / "out")
    with pytest.raises(ValueError, match=message):
        tfs.write(np.arange(2), tmp_path / "out", append=True, **options)
    with pytest.raises(ValueError, match="name a folder"):
        tfs.write(np.arange(2), tmp_path / "one.tfrecord", append=True)


def test_ready_records_need_a_schema_where_the_output_has_one(tmp_path):
    schema = tfs.write(np.uint8([1]), tmp_path / "out").schema
    records = tf.data.Dataset.from_tensors(reference.example({"x": 2}))
    with pytest.raises(ValueError, match="pass `schema`"):
        tfs.write(records, tmp_path / "out", append=True)
    assert tfs.write(records, tmp_path / "out", append=True, schema=schema).schema == schema
    for _ in range(2):
        manifest = tfs.write(records, tmp_path / "bare", append=True)
    assert (manifest.num_records, manifest.schema) == (2, None)


@pytest.mark.parametrize("top", ["", "train/"])
def test_class_numbers_keep_their_meaning(tmp_path, top):
    for day, classes in enumerate([["cat", "dog"], ["ant", "dog"], ["cat"]]):
        for name in classes:
            (tmp_path / f"{day}/{top}{name}").mkdir(parents=True)
            (tmp_path / f"{day}/{top}{name}/1.png").write_bytes(name.encode())
        tfs.write(tmp_path / str(day), tmp_path / "out", append=True)
    reader = tfs.Reader(tmp_path / "out" / top)
    assert reader[:]["label"].tolist() == [0, 1, 2, 1, 0]
    assert '"names":["cat","dog","ant"]' in "".join(reader.schema.to_json().split())


def test_an_open_reader_keeps_its_version(tmp_path):
    tfs.write(np.arange(5), tmp_path / "out")
    reader = tfs.Reader(tmp_path / "out")
    datasets = [reader.dataset(99), tfs.read(tmp_path / "out", batch_size=99)]
    tfs.write(np.arange(5, 9), tmp_path / "out", append=True)
    assert reader[:].tolist() == list(range(5))
    assert [next(iter(dataset)).numpy().tolist() for dataset in datasets] == [list(range(5))] * 2


@pytest.mark.parametrize("locks", [True, False])
def test_of_appends_at_once_none_is_lost_without_an_error(tmp_path, locks):
    code = f"""
import fcntl, multiprocessing, sys, numpy, tf_serialize as tfs
if not {locks}:
    fcntl.flock = lambda *_: None
def append(n):
    try:
        tfs.write(numpy.array([n]), sys.argv[1], append=True, sync=False)
        return True
    except BlockingIOError:
        return False
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(*(n for n, done in enumerate(pool.map(append, range(150), 1)) if done))
"""
    tfs.write(np.array([-1]), tmp_path / "out")
    done = set(map(int, reference.run_python(code, tmp_path / "out").stdout.split()))
    tfs.write(np.array([-2]), tmp_path / "out", append=True)
    found = tfs.Reader(tmp_path / "out")[:].tolist()
    assert done | {-1, -2} <= set(found) and len(set(found)) == len(found)
    assert not locks or len(found) == len(done) + 2


def test_where_locks_do_nothing_the_earlier_append_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    first = tfs.Writer(tmp_path / "out", append=True)
    first.add(1)
    tfs.write(np.array([2]), tmp_path / "out", append=True)
    with pytest.raises(BlockingIOError):
        first.close()
    assert tfs.Reader(tmp_path / "out")[:].tolist() == [2]
