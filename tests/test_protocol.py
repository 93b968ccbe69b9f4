"""The commit, interrupted at every step, for each kind of output, on a local disk and on S3."""

import itertools
import os
import random
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import reference
import servers
from test_stores import Store

import tf_serialize as tfs
from tf_serialize._format import pending
from tf_serialize._fs.storage import Storage

HALVES = {"splits": {"a": 0.5, "b": 0.5}}
OVERWRITE = {"overwrite": True}
# For each kind: the path's name, the options of each earlier write, and those of the last one.
CHANGES = {
    "new folder": ("out", [], {"num_shards": 2}),
    "overwrite": ("out", [{"num_shards": 2, "index": True}], OVERWRITE | {"num_shards": 2}),
    "fewer shards": ("out", [{"num_shards": 2}], OVERWRITE),
    "new file": ("out.tfrecord", [], {}),
    "file": ("out.tfrecord", [{"index": True}], OVERWRITE),
    "append": ("out", [{}], {"append": True}),
    "new splits": ("out", [], HALVES),
    "other splits": ("out", [{"splits": {"a": 0.5, "c": 0.5}}], HALVES | OVERWRITE),
    # The first of these writes the same rows as the last.
    "splits again": ("out", [HALVES, HALVES | OVERWRITE], HALVES | OVERWRITE),
    "append to splits": ("out", [HALVES], HALVES | {"append": True, "shuffle": True}),
    "splits over an output": ("out", [{}], HALVES | OVERWRITE),
    "an output over splits": ("out", [HALVES], OVERWRITE),
}
QUICK = ("new folder", "overwrite", "file", "append")
NEW, RIVAL = {"id": np.arange(100, 200)}, {"id": np.arange(300, 400)}


class Disk:
    """A folder with the methods of a Store."""

    options = None

    def __init__(self, root):
        self.root = root

    def write(self, data, name, **options):
        return tfs.write(data, self.root / name, sync=False, **options)

    def reader(self, name):
        return tfs.Reader(self.root / name)

    def put(self, name, content):
        (self.root / name).write_bytes(content)

    def names(self):
        kept = (p for p in self.root.rglob("*") if p.is_file() or p.name.startswith("."))
        return sorted(str(path.relative_to(self.root)) for path in kept)


def held(store, name):
    """The rows that a Reader finds at the path and in each split, or None where it finds none."""

    def rows(path):
        try:
            return store.reader(path)[:]["id"].tolist()
        except FileNotFoundError:
            return None

    return [rows(name + part) for part in (("", "/a", "/b", "/c") if name == "out" else [""])]


def prepared(store, change):
    name, earlier, _ = CHANGES[change]
    for number, options in enumerate(earlier, 1):
        store.write(NEW if number < len(earlier) else {"id": np.arange(100)}, name, **options)
    if earlier and name == "out":
        store.put("out/notes.md", b"mine")
    return store


def old_and_new(store, change):
    name, _, options = CHANGES[change]
    old = held(prepared(store, change), name)
    store.write(NEW, name, **options)
    return old, held(store, name)


def check_next_write(store, change):
    name, earlier, options = CHANGES[change]
    has_splits = any("splits" in each for each in (*earlier, options))
    thirds = {"splits": {"a": 0.4, "b": 0.3, "c": 0.3}} if has_splits else {}
    store.write(RIVAL, name, overwrite=True, **thirds)
    assert sorted(itertools.chain(*filter(None, held(store, name)))) == RIVAL["id"].tolist()
    names = store.names()
    assert ("out/notes.md" in names) == bool(earlier and name == "out")
    names = [name for name in names if name != "out/notes.md"]
    # Each output is a shard, its index and a manifest, and splits have a list.
    if isinstance(store, Disk) or not has_splits:
        assert len(names) == (10 if has_splits else 3), names
    assert sum(name.count("/") == 2 for name in names if "/.tfs" not in name) == 9 * has_splits


AT_STEP = """
import fcntl, numpy
steps = 0
def count(event, _):
    global steps
    if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir"):
        steps += 1
        if steps == {step}:
            {action}
def write(first):
    rows = {{"id": numpy.arange(first, first + 100)}}
    try:
        tfs.write(rows, {path!r}, sync=False, **{options})
        print(first, flush=True)
    except (BlockingIOError, FileExistsError):
        pass
if {without_locks}:
    fcntl.flock = lambda *_: None
sys.addaudithook(count)
write(100)
sys.exit(0 if steps < {step} else 7)
"""


def run_to_step(fork, store, change, step, action):
    name, _, options = CHANGES[change]
    path, is_race = str(store.root / name), "write(" in action
    return fork(
        AT_STEP.format(step=step, action=action, path=path, options=options, without_locks=is_race)
    )


@pytest.mark.parametrize(
    "change", [pytest.param(c, marks=() if c in QUICK else pytest.mark.heavy) for c in CHANGES]
)
@pytest.mark.parametrize(
    "action",
    ["os._exit(9)", pytest.param("raise KeyboardInterrupt", marks=pytest.mark.heavy)],
)
def test_a_kill_at_each_step_on_a_disk(tmp_path, fork, change, action):
    name = CHANGES[change][0]
    (old, new), states = old_and_new(Disk(tmp_path / "clean"), change), []
    for step in itertools.count(1):
        store = prepared(Disk(tmp_path / str(step)), change)
        status = run_to_step(fork, store, change, step, action).status
        states.append(held(store, name))
        assert states[-1] in (old, new), step
        if change == "new folder":
            assert len(list(store.root.glob("out/*.tfrecord"))) == (2 if states[-1] == new else 0)

        # Even a writer that fails tidies up first, and then other tools see the same.
        with pytest.raises(ZeroDivisionError), tfs.Writer(store.root / name, overwrite=True):
            _ = 1 / 0
        assert held(store, name) == states[-1]
        stock = reference.stored_values([*store.root.rglob("*.tfrecord"), os.devnull])
        expected = itertools.chain(*filter(None, states[-1]))
        assert sorted(row["id"][0] for row in stock) == sorted(expected)
        assert not [name for name in store.names() if ".tfs" in name], step
        check_next_write(store, change)
        if status == 0:
            break
    first_new = states.index(new)
    assert first_new > 2 and states == [old] * first_new + [new] * (step - first_new)


@pytest.mark.heavy
def test_writers_that_are_killed_while_they_tidy_up(tmp_path, fork):
    steps, change = random.Random(0), "other splits"
    old, new = old_and_new(Disk(tmp_path / "clean"), change)
    for attempt in range(25):
        store = prepared(Disk(tmp_path / str(attempt)), change)
        for most in (50, 30, 30):
            run_to_step(fork, store, change, steps.randrange(1, most), "os._exit(9)")
            assert held(store, "out") in (old, new)
        check_next_write(store, change)


def check_race(store, change, winners):
    """The rows of a writer are there only if it has reported success."""
    name, _, options = CHANGES[change]
    found = {row // 100 * 100 for rows in held(store, name) for row in rows or ()}
    if options.get("append"):
        assert found == {0, *winners}
    else:
        assert len(found) == 1 and found <= (set(winners) or {0})
    check_next_write(store, change)


@pytest.mark.heavy
@pytest.mark.parametrize("change", CHANGES)
def test_a_rival_at_each_step_on_a_disk_whose_locks_do_nothing(tmp_path, fork, change):
    outcomes = set()
    for step in itertools.count(1):
        store = prepared(Disk(tmp_path / str(step)), change)
        status, said, error = run_to_step(fork, store, change, step, "write(300)")
        assert status in (0, 7), (step, error)
        outcomes.add(winners := tuple(map(int, said.split())))
        check_race(store, change, winners)
        if status == 0:
            break
    assert (300,) in outcomes


@pytest.mark.parametrize(
    "change", ["append", pytest.param("other splits", marks=pytest.mark.heavy)]
)
def test_a_rival_at_each_step_of_tidying_up_after_a_killed_writer(tmp_path, fork, change):
    name = CHANGES[change][0]
    _, new = old_and_new(Disk(tmp_path / "clean"), change)
    for switch in itertools.count(1):
        killed = prepared(Disk(tmp_path / f"killed {switch}"), change)
        run_to_step(fork, killed, change, switch, "os._exit(9)")
        if held(killed, name) == new:
            break
    for step in itertools.count(1):
        store = Disk(shutil.copytree(killed.root, tmp_path / str(step)))
        status, said, error = run_to_step(fork, store, change, step, "write(300)")
        assert status in (0, 7), (step, error)
        found = {row // 100 * 100 for rows in held(store, name) for row in rows or ()}
        assert found & set(map(int, said.split())), step
        check_next_write(store, change)
        if status == 0:
            break


def at_request(step, action):
    """Returns a proxy's fault, which acts before the store sees its n-th change."""
    changes, lock = itertools.count(1), threading.Lock()

    def fault(request):
        with lock:
            is_due = request.method not in ("GET", "HEAD") and next(changes) == step
        fault.has_acted |= is_due
        return action() if is_due else None

    fault.has_acted = False
    return fault


def new_bucket_folder(port, shared):
    """One driver serves a whole test, since making one takes longer than a write."""
    store = Store("s3", servers.s3_options(port))
    store.write = lambda data, name, **o: tfs.write(data, shared.path(f"{store.root}/{name}"), **o)
    store.reader = lambda name: tfs.Reader(shared.path(f"{store.root}/{name}"))
    return store


@pytest.fixture
def bucket(s3_port):
    shared = Storage(servers.s3_options(s3_port), {})
    return lambda: new_bucket_folder(s3_port, shared)


# Each step costs a second here, so the kinds that differ only in their names are left out.
@pytest.mark.parametrize("change", [*QUICK, "new file", "other splits", "append to splits"])
@pytest.mark.heavy
@pytest.mark.xdist_group("kills on a store")
def test_a_kill_at_each_step_on_s3(s3_port, bucket, fork, tmp_path, change):
    name, _, options = CHANGES[change]
    (old, new), states = old_and_new(bucket(), change), []

    def kill():
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
        return "drop"

    for step in itertools.count(1):
        store = prepared(bucket(), change)
        with servers.Proxy(s3_port) as proxy:
            proxy.fault = at_request(step, kill)
            status, _, error = fork(f"""
import numpy, pathlib
pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
options = {options | {"storage_options": servers.s3_options(proxy.port)}}
tfs.write({{"id": numpy.arange(100, 200)}}, "{store.root}/{name}", **options)
""")
        assert status in (0, -signal.SIGKILL), error
        states.append(held(store, name))
        assert states[-1] in (old, new), step
        check_next_write(store, change)
        if status == 0:
            break
    assert states[0] == old and states[-1] == new and step > 4


@pytest.mark.parametrize("change", ["overwrite", "file", "append to splits"])
@pytest.mark.heavy
@pytest.mark.xdist_group("kills on a store")
def test_a_rival_at_each_step_on_s3(s3_port, bucket, change):
    name, _, options = CHANGES[change]
    outcomes = set()
    for step in itertools.count(1):
        store, winners = prepared(bucket(), change), []

        def rival(store=store, winners=winners):
            store.write(RIVAL, name, **options)
            winners.append(300)

        with servers.Proxy(s3_port) as proxy:
            proxy.fault = at_request(step, rival)
            through = servers.s3_options(proxy.port)
            try:
                tfs.write(NEW, f"{store.root}/{name}", storage_options=through, **options)
                winners.append(100)
            except BlockingIOError:
                pass
        outcomes.add(tuple(winners))
        check_race(store, change, winners)
        if not proxy.fault.has_acted:
            break
    assert (300,) in outcomes


def test_a_reader_that_opens_during_the_tidying_waits_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(pending, "PATIENCE_SECONDS", 60)
    tfs.write({"id": [1]}, tmp_path / "out")
    rename, readers = os.rename, []
    opener = threading.Thread(target=lambda: readers.append(tfs.Reader(tmp_path / "out")))

    def open_before_the_shard_moves(source, target):
        if Path(target).suffix == ".tfrecord":
            opener.start()
            opener.join(0.2)
        rename(source, target)

    monkeypatch.setattr(os, "rename", open_before_the_shard_moves)
    tfs.write({"id": [2]}, tmp_path / "out", append=True)
    opener.join()
    assert readers[0][:]["id"].tolist() == [1, 2]
