"""Whatever happens to a writing process, the path holds the old output, the new one, or nothing."""

import glob
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs

OLD, NEW = [b"old"] * 5, [b"new"] * 7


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


KILL_AT_STEP = """
import signal, sys
steps = 0
def count(event, arguments):
    global steps
    if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "open"):
        steps += 1
        if steps == {step}:
            {action}
writer = tfs.Writer({path!r}, overwrite=True, index=True, **{options})
writer.write({records})
sys.addaudithook(count)
writer.close()
"""


@pytest.mark.parametrize(
    "action",
    [
        "os.kill(os.getpid(), signal.SIGKILL)",
        pytest.param("raise KeyboardInterrupt", marks=pytest.mark.heavy),
    ],
)
@pytest.mark.parametrize("kind", ["new folder", "folder", "file", "folder that stays put"])
def test_death_at_each_step_of_the_commit(tmp_path, run, kind, action):
    options = {} if kind == "file" else {"num_shards": 2}
    seen = set()
    for step in range(1, 100):
        root = tmp_path / str(step)
        path = root / ("out.tfrecord" if kind == "file" else "out")
        notes = (path if "put" in kind else root) / "notes"
        if kind != "new folder":
            write_records(path, OLD, **options)
            notes.write_text("mine")
        code = KILL_AT_STEP.format(
            step=step, action=action, path=str(path), options=options, records=NEW
        )
        outcome = run(code)
        found = visible(path)
        manifest = root / ("out.manifest.json" if kind == "file" else "out/manifest.json")
        if found and not manifest.exists():
            assert kind in ("file", "folder that stays put")
            assert found in (OLD, NEW) or "put" in kind
            # Files move one by one here, so the manifest is the commit.
            with pytest.raises(FileNotFoundError, match="is missing"):
                tfs.read(path)
            found = []
        assert found in (OLD, NEW, [])
        assert not set(tf.io.gfile.glob(f"{root}/*.tfrecord*")) - {str(path)}
        assert not tf.io.gfile.glob(f"{root}/.*/*.tfrecord*")
        seen.add(len(found))

        # The next run starts from a whole output, even if it then fails too.
        with pytest.raises(ZeroDivisionError), tfs.Writer(path, overwrite=True):
            _ = 1 / 0
        assert visible(path) in ([NEW, []] if kind == "new folder" else [OLD, NEW])
        write_records(path, [b"next"], overwrite=True)
        assert visible(path) == [b"next"] and not leftovers(root)
        assert kind == "new folder" or notes.read_text() == "mine"
        if outcome is None:
            break
    assert step > 10 and outcome is None and len(NEW) in seen and len(seen) > 1


AT_THE_SWAP = """
import signal, sys
def interfere(event, arguments):
    if event == "os.rename" and arguments[1].endswith({ending!r}):
        {action}
writer = tfs.Writer({path!r}, overwrite=True)
writer.write({records})
sys.addaudithook(interfere)
writer.close()
"""


def test_folder_that_is_made_anew_after_a_kill_in_the_swap(tmp_path, run):
    path = tmp_path / "out"
    write_records(path, OLD)
    action = "open(arguments[0] + '/../old/log', 'w').write('first'); os.kill(os.getpid(), 9)"
    code = AT_THE_SWAP.format(ending="/out", action=action, path=str(path), records=NEW)
    assert run(code) == "killed" and not path.exists()
    path.mkdir()
    (path / "log").write_text("second")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_records(path, NEW)
    assert visible(path) == OLD and not leftovers(tmp_path)
    assert [(path / name).read_text() for name in ("log.old", "log")] == ["first", "second"]


def test_file_that_is_added_during_the_swap_is_kept(tmp_path, run):
    path = tmp_path / "out"
    write_records(path, OLD)
    (tmp_path / "update").write_text("second")
    action = f"os.replace('{tmp_path}/update', '{path}/state')"
    assert not run(AT_THE_SWAP.format(ending="/old", action=action, path=str(path), records=NEW))
    assert visible(path) == NEW and (path / "state").read_text() == "second"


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
        assert visible(path) in (OLD, [b"x" * 10_000] * 2000, [])
        assert not said or visible(path) == [b"x" * 10_000] * 2000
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


def held(path, names):
    """What a Reader finds in each output: its values, or None where it finds no whole one."""

    def values(name):
        try:
            return sorted(tfs.Reader(path / name)[:].tolist())
        except FileNotFoundError:
            return None

    return [values(name) for name in names]


HALVES = {"splits": {"a": 0.5, "b": 0.5}}
CHANGES = {
    "append": ({}, {"append": True, "num_shards": 2}),
    "new splits": (None, HALVES),
    "splits over splits": ({"splits": {"a": 0.5, "c": 0.5}}, HALVES | {"overwrite": True}),
    "append to splits": (HALVES, HALVES | {"append": True, "shuffle": True}),
    "splits over one output": ({}, HALVES | {"overwrite": True}),
    "one output over splits": (HALVES, {"overwrite": True}),
}


@pytest.mark.heavy
@pytest.mark.parametrize("action", ["os._exit(9)", "raise KeyboardInterrupt"])
@pytest.mark.parametrize("change", CHANGES)
def test_death_at_each_step_of_an_append_or_of_splits(tmp_path, fork, change, action):
    before, after = CHANGES[change]
    names = ["", "a", "b", "c"]

    def prepared(root):
        if before is not None:
            tfs.write(np.arange(100), root / "out", sync=False, **before)
        return root / "out"

    old = held(prepared(tmp_path / "clean"), names)
    tfs.write(np.arange(100, 200), tmp_path / "clean/out", **after)
    new, states = held(tmp_path / "clean/out", names), []
    for step in range(1, 200):
        path = prepared(tmp_path / str(step))
        status = fork(f"""
import numpy
steps = 0
def count(event, _):
    global steps
    steps += event in ("os.rename", "os.remove", "os.rmdir")
    if steps == {step}:
        steps += 1
        {action}
writer = tfs.Writer({str(path)!r}, sync=False, **{after})
writer.add_batch(numpy.arange(100, 200))
sys.addaudithook(count)
writer.close()
""").status
        found = held(path, names)
        if after.get("append") or "raise" in action:
            assert found in (old, new)
        # Files that are being replaced can be out of reach, but old and new are never both seen.
        assert any(all(f in (v, None) for f, v in zip(found, s, strict=True)) for s in (old, new))

        with pytest.raises(ZeroDivisionError), tfs.Writer(path, overwrite=True):
            _ = 1 / 0
        states.append(held(path, names))
        assert states[-1] == (new if found == new else old) or found not in (old, new)
        assert states[-1] in (old, new) and not leftovers(path.parent)
        stock = [
            row["x"][0]
            for row in reference.stored_values(list(path.rglob("*.tfrecord")) or [os.devnull])
        ]
        assert sorted(stock) == sorted(value for part in states[-1] for value in part or ())
        if status == 0:
            break
    assert status == 0 and states[0] == old and states[-1] == new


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
tfs.write(rows, "{tmp_path}/out", shuffle=True, overwrite=True, compression="gzip")
""")
    expected = {"SIGKILL": "", "SIGINT": "KeyboardInterrupt", "full": "File too large"}[fault]
    assert status and expected in error and visible(tmp_path / "out") == OLD
    assert fault != "full" or (".shard" if second_pass else ".bucket") in error
    assert bool(list(tmp_path.rglob("*.bucket"))) == (fault == "SIGKILL")
    write_records(tmp_path / "out", NEW, overwrite=True)
    assert not leftovers(tmp_path)
