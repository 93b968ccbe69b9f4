"""Writing Datasets and records: the bytes, the shards, the options."""

import ctypes
import gzip
import json
import os
import pty
import sys
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf
from strategies import batches, plain
from sweeps import sweep

import tf_serialize as tfs

BATCH = {"id": np.arange(1000), "v": np.arange(3000, dtype=np.float32).reshape(1000, 3)}
EXPECTED = reference.examples(BATCH)


def rows():
    return tf.data.Dataset.from_tensor_slices(BATCH)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (rows, {}),
        (lambda: rows().batch(64), {}),
        (lambda: rows().map(tfs.serialize_example), {}),
        (lambda: rows().batch(10).map(tfs.serialize_example).batch(4), {}),
    ],
)
def test_file_is_identical_to_the_stock_writers(tmp_path, make, options):
    manifest = tfs.write(make(), tmp_path / "ours.tfrecord", **options)
    reference.stock_write(tmp_path / "stock", EXPECTED)
    assert (manifest.num_records, manifest.files) == (1000, [str(tmp_path / "ours.tfrecord")])
    files = contents(tmp_path)
    assert files.keys() == {"ours.tfrecord", "ours.manifest.json", "ours.seek", "stock"}
    assert files["ours.tfrecord"] == files["stock"]


@sweep(0.25, batch=batches(sequences=True, smallest_dim=1))
def test_fused_path_writes_the_ops_records_and_reads_back(tmp_path, batch):
    path = tmp_path / "out"
    options = {"encodings": batch.encodings, "sequences": batch.sequences, "sync": False}
    manifest = tfs.write(tf.data.Dataset.from_tensors(batch.values), path, batched=True, **options)
    written = reference.stock_records(manifest.files)
    assert written == manifest.schema.serialize(batch.values).numpy().tolist()
    assert written == list(batch.expected(bool(batch.sequences)))
    assert plain(tfs.read(path, batch_size=9).get_single_element()) == plain(batch.values)


def test_write_to_returns_the_records_and_keeps_the_schema(tmp_path):
    images = tf.data.Dataset.from_tensor_slices((np.ones((5, 2, 2), np.uint8), np.arange(5)))
    serialized = {
        "rows": images.map(tfs.serialize_example),
        "batches": images.batch(2).map(tfs.serialize_example, 2).unbatch().prefetch(1),
        "schema": images.map(tfs.Schema.from_spec(images.element_spec, False).serialize),
    }
    for name, records in serialized.items():
        written = records.apply(tfs.write_to(tmp_path / name, num_shards=2))
        assert list(written.as_numpy_iterator()) == list(records.as_numpy_iterator())
        assert len(written) == 5
        assert tfs.read(tmp_path / name).element_spec == images.element_spec


def test_records_that_a_later_step_changes_have_no_schema(tmp_path):
    other = reference.example({"other": 1})
    records = rows().take(2).map(tfs.serialize_example).map(lambda record: record + other)
    assert tfs.write(records, tmp_path).schema is None
    assert tfs.read(tmp_path).element_spec.keys() == {"id", "v", "other"}


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_compression_is_one_stream_that_others_read(tmp_path, compression):
    big = tf.data.Dataset.range(60_000).batch(7000)
    manifest = tfs.write(big, tmp_path / "z", batched=True, compression=compression)
    (plain_file,) = tfs.write(big, tmp_path / "p", batched=True).files
    stream = zlib.decompressobj(32 + zlib.MAX_WBITS)
    assert stream.decompress(Path(manifest.files[0]).read_bytes()) == Path(plain_file).read_bytes()
    assert stream.eof and not stream.unused_data
    stock = reference.stock_records(manifest.files, compression.upper())
    assert stock == reference.stock_records(plain_file)


def test_deflate_is_the_systems_zlib():
    def address(library):
        function = getattr(ctypes.CDLL(library), "deflate", None)
        return function and ctypes.cast(function, ctypes.c_void_p).value

    # The loader looks among the process's global symbols first, then among the library's own.
    assert (address(None) or address(tfs.library_path())) == address("libz.so.1")


def test_same_bytes_for_any_key_order_batch_size_and_cpu_count(tmp_path, fork, monkeypatch):
    code = """
import os, sys
if sys.argv[2] == "1":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import numpy as np, tensorflow as tf, tf_serialize as tfs
data = {key: np.arange(90_000) * ord(key) for key in sys.argv[3]}
batches = tf.data.Dataset.from_tensor_slices(data).batch(int(sys.argv[4]))
tfs.write(batches, sys.argv[1], batched=True, compression="gzip", num_shards=2)
"""
    assert fork(code, tmp_path / "a", 1, "abc", 77).status == 0
    # This process also hashes strings with another seed.
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "b"), "0", "cba", "50000"])
    exec(code, {})
    a, b = contents(tmp_path / "a"), contents(tmp_path / "b")
    # Only the manifest keeps the order of the columns.
    assert json.loads(b.pop("manifest.json"))["schema"]["order"] == ["c", "b", "a"]
    assert a.pop("manifest.json") and a == b


def test_shards_by_count_read_the_source_once(tmp_path):
    pulled = []

    def generate():
        for i in range(10):
            pulled.append(i)
            yield {"i": i}

    spec = {"i": tf.TensorSpec([], tf.int64)}
    source = tf.data.Dataset.from_generator(generate, output_signature=spec)
    manifest = tfs.write(source, tmp_path, num_shards=3)
    assert pulled == list(range(10))
    assert [Path(f).name for f in manifest.files] == [
        f"part-0000{i}-of-00003.tfrecord" for i in range(3)
    ]
    assert reference.stock_records(manifest.files[1]) == reference.examples({"i": [1, 4, 7]})
    assert json.loads((tmp_path / "manifest.json").read_text())["order"] == "round_robin"


def test_shards_by_size_with_an_index(tmp_path):
    manifest = tfs.write(rows(), tmp_path, shard_bytes=10_000, index=True)
    found = []
    for file in map(Path, manifest.files):
        data = file.read_bytes()
        assert len(data) <= 10_000 and (len(data) > 9_900 or str(file) == manifest.files[-1])
        for line in file.with_suffix(".idx").read_text().splitlines():
            offset, size = map(int, line.split(" "))
            found.append(data[offset + 12 : offset + size - 4])
    assert found == EXPECTED == reference.stock_records(manifest.files)


def test_more_shards_than_descriptors(tmp_path, fork):
    code = """
import resource, sys, tensorflow as tf, tf_serialize as tfs
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 4096))
tfs.write(tf.data.Dataset.range(700), sys.argv[1], num_shards=300, index=True, sync=False)
print(next(iter(tfs.read(sys.argv[1], batch_size=999))).numpy().tolist())
"""
    assert json.loads(fork(code, tmp_path).stdout) == list(range(700))


def test_rows_that_differ_in_length_or_shape(tmp_path):
    varied = tf.data.Dataset.range(1, 40).map(
        lambda n: {"tokens": tf.range(n), "image": tf.ones([n, n % 3, 2], tf.uint8), "n": n}
    )
    tfs.write(varied, tmp_path / "dense")
    assert list(map(plain, tfs.read(tmp_path / "dense"))) == list(map(plain, varied))
    ragged = tf.data.Dataset.from_tensor_slices(
        {
            "r": tf.RaggedTensor.from_row_lengths(tf.range(4950), tf.range(100, dtype=tf.int64)),
            "m": tfs.Masked(["s" * i for i in range(100)], np.arange(100) % 3 == 0),
            "s": tf.sparse.eye(100),
        }
    )
    tfs.write(ragged, tmp_path / "ragged")
    assert list(map(plain, tfs.read(tmp_path / "ragged"))) == list(map(plain, ragged))


def test_huge_rows_are_not_batched_by_count(tmp_path, fork):
    code = """
import resource, sys, tensorflow as tf, tf_serialize as tfs
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
large = tf.constant(b"x" * (4 << 20))
rows = tf.data.Dataset.range(150).map(lambda i: {"s": large + tf.as_string(i)})
before = peak()
tfs.write(rows, sys.argv[1], compression="gzip", compression_level=1)
print(peak() - before)
"""
    assert int(fork(code, tmp_path).stdout) < 300


def test_order_holds_while_the_batch_size_adapts(tmp_path):
    records = [b"%d" % i + b"." * (100_000 if i // 300 % 2 else 0) for i in range(1500)]
    source = tf.data.Dataset.from_tensor_slices(records).prefetch(tf.data.AUTOTUNE)
    assert reference.stock_records(tfs.write(source, tmp_path, sync=False).files) == records


def test_columns_of_a_dataset(tmp_path):
    manifest = tfs.write(rows().batch(99), tmp_path, batched=True, columns=["id"])
    assert reference.stock_records(manifest.files) == reference.examples({"id": BATCH["id"]})


@pytest.mark.parametrize("name", ["out", "out.tfrecord.gz"])
def test_empty_dataset(tmp_path, name):
    manifest = tfs.write(rows().take(0), tmp_path / name)
    data = Path(manifest.files[0]).read_bytes()
    assert (gzip.decompress(data) if name.endswith("gz") else data) == b""
    assert list(tfs.read(tmp_path / name, batch_size=2)) == []


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out", {"index": True, "compression": "gzip"}, "`index` needs uncompressed"),
        ("out.tfrecord.gz", {"index": True}, "`index` needs uncompressed"),
        ("out.tfrecord.gz", {"compression": "zlib"}, "names a gzip file"),
        ("out.tfrecord", {"num_shards": 2}, "names one file"),
        ("out", {"num_shards": 100_000}, "99,999"),
        ("out", {"num_shards": 0}, "from 1"),
        ("out", {"num_shards": 2, "shard_bytes": 9}, "not both"),
        ("out", {"shard_bytes": 1.5}, "must be an integer"),
        ("out", {"compression": "zstd"}, "'zstd'"),
        ("out", {"compression_level": 1}, "needs `compression`"),
        ("out", {"columns": ["nope"]}, "'nope'"),
        ("out", {"sequences": ["nope"]}, "'nope'"),
        ("out", {"batched": True}, "'id' is a scalar"),
        ("out", {"csv_options": {"header": True}}, "does not apply"),
    ],
)
def test_bad_options_leave_nothing(tmp_path, name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tfs.write(rows(), tmp_path / name, **options)
    assert not os.listdir(tmp_path)


def test_rows_or_batches_is_never_guessed(tmp_path):
    with pytest.raises(ValueError, match="batched=False or batched=True"):
        tfs.write(tf.data.Dataset.from_tensors(BATCH), tmp_path)


def test_endless_dataset_is_refused(tmp_path):
    with pytest.raises(ValueError, match="never ends"):
        tfs.write(rows().repeat(), tmp_path)


def test_errors_count_rows_from_the_start_of_the_output(tmp_path):
    values = np.zeros(9000)
    values[8765] = 1e300
    with pytest.raises(ValueError, match="'x', row 8765"):
        tfs.write(tf.data.Dataset.from_tensor_slices(values), tmp_path, encodings="list")


def test_writer_from_threads_and_graphs(tmp_path):
    with tfs.Writer(tmp_path) as writer:
        traced = tf.function(writer.write)

        def work(part):
            for start in range(part * 250, (part + 1) * 250, 10):
                block = tf.reshape(EXPECTED[start : start + 10], [2, 5])
                (traced if part % 2 else writer.write)(block)

        threads = [threading.Thread(target=work, args=[part]) for part in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert not os.listdir(tmp_path)
    assert sorted(reference.stock_records(writer.close().files)) == sorted(EXPECTED)
    with pytest.raises(ValueError, match="is closed"):
        writer.write(b"late")
    with pytest.raises(tf.errors.FailedPreconditionError, match="is closed"):
        traced(tf.reshape(EXPECTED[:10], [2, 5]))


@pytest.mark.heavy
def test_progress_shows_on_a_terminal_only(tmp_path, fork):
    code = """
import time, tensorflow as tf
os.environ.update(TERM="xterm", COLUMNS="120")
os.dup2(os.open(sys.argv[2], os.O_WRONLY | os.O_NOCTTY), 2)
slow = tf.data.Dataset.range(12).map(
    lambda i: tf.reshape(tf.py_function(lambda i: time.sleep(0.1) or i, [i], tf.int64), [1]))
tfs.write(slow, sys.argv[1] + "/terminal", batched=True)
with open(sys.argv[1] + "/log", "w") as sys.stderr:
    tfs.write(slow, sys.argv[1] + "/file", batched=True)
sys.stderr = sys.__stderr__
"""
    screen, terminal = pty.openpty()
    assert fork(code, tmp_path, os.ttyname(terminal)).status == 0
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 1 << 16)
    assert b" of 12 records" in shown and b"MB/s" in shown
    assert "records" not in (tmp_path / "log").read_text()
