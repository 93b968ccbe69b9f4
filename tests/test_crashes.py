"""Whatever happens to a writing process, the path holds the old output or the new one."""

import glob
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs

OLD, NEW = [b"old"] * 5, [b"new"] * 7
ANY_RECORDS = {"x": tf.io.VarLenFeature(tf.int64)}


@pytest.fixture
def run(fork):
    """Runs code in a new process. Returns its error's text, "killed", or None."""

    def run(code):
        status, _, error = fork(code)
        assert status in (0, 1, -signal.SIGKILL)
        return "killed" if status < 0 else error.splitlines()[-1] if status else None

    return run


def write_records(path, records, **options):
    with tfs.Writer(path, sync=False, **options) as writer:
        writer.write(records)


def visible(path):
    """What a reader with a pattern finds."""
    files = [path] if path.suffix else glob.glob(f"{path}/*.tfrecord*")
    read = tf.compat.v1.io.tf_record_iterator
    return [record for file in files if os.path.exists(file) for record in read(str(file))]


def leftovers(root):
    return [path for path in Path(root).rglob("*") if path.name.startswith(".")]


def test_kill_at_random_moments(tmp_path, fork):
    moments = random.Random(0)
    path = tmp_path / "out"
    for _ in range(8):
        write_records(path, OLD, overwrite=True)
        status, said, _ = fork(f"""
import signal, threading
writer = tfs.Writer({str(path)!r}, overwrite=True, shard_bytes=1 << 20)
writer.write([b"x" * 10_000] * 100)
threading.Timer({moments.random() * 0.08}, os.kill, [os.getpid(), signal.SIGKILL]).start()
for _ in range(19):
    writer.write([b"x" * 10_000] * 100)
writer.close()
print("closed", flush=True)
signal.pause()
""")
        assert status == -signal.SIGKILL
        found = reference.stock_records(tfs.Reader(path, schema=ANY_RECORDS).files)
        assert found == [b"x" * 10_000] * 2000 or (found == OLD and not said)
    write_records(path, NEW, overwrite=True)
    assert not leftovers(tmp_path)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "source",
    [
        "tf.data.Dataset.range(10**12)",
        "tf.data.Dataset.from_generator(nap, output_signature=tf.TensorSpec([]))",
    ],
)
def test_ctrl_c_stops_and_cleans_up(tmp_path, source):
    code = f"""
import signal, sys, time, tensorflow as tf, tf_serialize as tfs
signal.signal(signal.SIGINT, signal.default_int_handler)
def nap():
    yield time.sleep(600)
try:
    tfs.write({source}, sys.argv[1], overwrite=True)
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""
    write_records(tmp_path / "out", OLD)
    command = [sys.executable, "-c", code, tmp_path / "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            while not leftovers(tmp_path) and process.poll() is None:
                time.sleep(0.05)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "interrupted\n"
        finally:
            process.kill()
    assert process.returncode == 0
    assert visible(tmp_path / "out") == OLD and not leftovers(tmp_path)


def test_source_that_fails_at_its_third_row(tmp_path, fork):
    status, _, error = fork(f"""
import tensorflow as tf
def generate():
    yield from (1, 2)
    raise RuntimeError("third row")
spec = tf.TensorSpec([], tf.int64)
tfs.write(tf.data.Dataset.from_generator(generate, output_signature=spec), "{tmp_path}/out")
""")
    assert status == 1 and "RuntimeError: third row" in error and not os.listdir(tmp_path)


@pytest.mark.parametrize(("rows", "limit"), [(10**6, 100_000), (10, 100), (1, 100)])
def test_file_size_limit_early_at_close_and_at_the_manifest(tmp_path, run, rows, limit):
    write_records(tmp_path / "out", OLD)
    error = run(f"""
import resource, tensorflow as tf
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, resource.RLIM_INFINITY))
try:
    tfs.write(tf.data.Dataset.range({rows}), "{tmp_path}/out", overwrite=True)
finally:
    # The limit also cuts this process's log.
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    print(file=sys.stderr)
""")
    assert error.startswith("OSError") and "File too large" in error
    assert visible(tmp_path / "out") == OLD and not leftovers(tmp_path)


def test_writer_keeps_an_error_that_its_caller_swallowed(tmp_path, run):
    error = run(f"""
import contextlib, resource
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
with tfs.Writer("{tmp_path}/out") as writer:
    with contextlib.suppress(Exception):
        writer.write([b"x" * 100_000] * 200)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
""")
    assert "File too large" in error and not os.listdir(tmp_path)


@pytest.mark.parametrize("name", [".", "out", "out.tfrecord"])
def test_unwritable_folder(tmp_path, run, name):
    # Root may write anywhere, so the child gives up that power: CAP_DAC_OVERRIDE among others.
    tmp_path.chmod(0o555)
    error = run(f"""
import ctypes
ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
tfs.Writer("{tmp_path}/{name}")
""")
    tmp_path.chmod(0o755)
    assert error.startswith("PermissionError") and not os.listdir(tmp_path)


def test_second_writer_is_refused_and_harms_nothing(tmp_path, run):
    (tmp_path / "link").symlink_to("out")
    with tfs.Writer(tmp_path / "out") as first:
        first.write(NEW)
        for name in ("out", "link"):
            assert "another writer" in run(f"tfs.Writer('{tmp_path}/{name}', overwrite=True)")
    assert visible(tmp_path / "out") == NEW


@pytest.mark.heavy
def test_writer_that_is_never_closed(tmp_path):
    code = "import sys, tf_serialize as tfs; w = tfs.Writer(sys.argv[1]); w.write([b'a'] * 10**6)"
    assert "never closed" in reference.run_python(code, tmp_path / "out").stderr
    assert not os.listdir(tmp_path)


def test_only_listed_files_are_ever_removed(tmp_path):
    write_records(tmp_path, OLD, num_shards=3, index=True)
    (tmp_path / "other.tfrecord").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_records(tmp_path, NEW)
    write_records(tmp_path, NEW, overwrite=True)
    names = ["manifest.json", "other.tfrecord", "part-00000-of-00001.tfrecord", "shard-00000.seek"]
    assert sorted(os.listdir(tmp_path)) == names
    with pytest.raises(FileExistsError, match="no manifest"):
        write_records(tmp_path / "other.tfrecord", NEW, overwrite=True)
    (tmp_path / "part-00001-of-00002.tfrecord").write_text("mine")
    with pytest.raises(FileExistsError, match="in the way"):
        write_records(tmp_path, OLD, overwrite=True, num_shards=2)
    assert (tmp_path / "other.tfrecord").read_text() == "mine"


def test_working_directory_stays_the_same_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_records(".", NEW)
    assert "manifest.json" in os.listdir(".")


@pytest.mark.heavy
@pytest.mark.parametrize("second_pass", [False, True])
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGINT", "full"])
def test_a_fault_in_either_pass_of_a_shuffle(tmp_path, fork, fault, second_pass):
    write_records(tmp_path / "out", OLD)
    status, _, error = fork(f"""
import glob, numpy, resource, signal, threading
from tf_serialize._write import staging
staging.SHUFFLE_BYTES = 1 << 20
signal.signal(signal.SIGINT, signal.default_int_handler)
def strike():
    while not glob.glob("{tmp_path}/.*/*/*.{"shard" if second_pass else "bucket"}"):
        pass
    os.kill(os.getpid(), getattr(signal, "{fault}"))
if "{fault}" == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, ({10**6 if second_pass else 10**4}, -1))
else:
    threading.Thread(target=strike, daemon=True).start()
rows = numpy.random.default_rng(0).integers(0, 1 << 60, [50_000, 100])
# Batches from an iterator go through bucket files.
tfs.write(
    iter([rows]), "{tmp_path}/out", batched=True, shuffle=True, overwrite=True, compression="gzip"
)
""")
    expected = {"SIGKILL": "", "SIGINT": "KeyboardInterrupt", "full": "File too large"}[fault]
    assert status and expected in error and visible(tmp_path / "out") == OLD
    assert fault != "full" or (".shard" if second_pass else ".bucket") in error
    assert bool(list(tmp_path.rglob("*.bucket"))) == (fault == "SIGKILL")
    write_records(tmp_path / "out", NEW, overwrite=True)
    assert not leftovers(tmp_path)
