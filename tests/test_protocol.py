"""The commit, interrupted at every step, for each kind of output, on a local disk and on S3."""

import contextlib
import functools
import itertools
import json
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
# These kinds have a writer of their own.
OTHER_WRITERS = {
    "spark": ("out", [{}], OVERWRITE),
    "spark, append to splits": ("out", [HALVES], HALVES | {"append": True}),
    "tfds": ("out", [], {}),
    "export": ("out.jsonl", [], {}),
}
KINDS = CHANGES | OTHER_WRITERS
QUICK = ("new folder", "overwrite", "file", "append")
# No write has this many steps.
NEVER = 10**6
NEW, RIVAL = {"id": np.arange(100, 200)}, {"id": np.arange(300, 400)}


# For each writer: what its server of processes runs once, which defines `write(ids, path)`.
SETUPS = {
    "tfs": """
def write(ids, path, **options):
    tfs.write({"id": ids}, path, sync=False, **options)
""",
    "spark": f"""
import concurrent.futures, time, pandas, pyarrow, pyspark, tf_serialize.spark
os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="127.0.0.1")
os.environ.update(SPARK_HOME=pyspark.__path__[0], PYSPARK_PYTHON=sys.executable)
builder = pyspark.sql.SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
builder = builder.config("spark.executorEnv.PYTHONPATH", {str(Path(tfs.__file__).parents[1])!r})
spark = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
def with_own_connection(work):
    # The main thread's connection to Java belongs to the parent.
    concurrent.futures.ThreadPoolExecutor(1).submit(work).result()
def write(ids, path, **options):
    frame = lambda: spark.range(int(ids[0]), int(ids[-1]) + 1, numPartitions=1)
    with_own_connection(lambda: tfs.spark.write(frame(), path, sync=False, **options))
def wait_for_tasks():
    while spark.sparkContext.statusTracker().getActiveJobsIds():
        time.sleep(0.01)
""",
    "export": """
import pandas, pyarrow
from tf_serialize._cli.export import export
from tf_serialize._fs.storage import to_path
def write(ids, path, storage_options=None):
    tfs.write({"id": ids}, "memory://source")
    target = to_path(path, storage_options)
    export([to_path("memory://source")], target, None, False, overwrite=True, sync=False)
""",
    "tfds": """
import tensorflow, tensorflow_datasets, tf_serialize.tfds
tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
tensorflow_datasets.core.DatasetInfo, tensorflow_datasets.features.FeaturesDict
def write(ids, path, **options):
    tfs.tfds.write({"a": {"id": ids[:50]}, "b": {"id": ids[50:]}}, path, name="x", **options)
""",
}


def writer_of(kind):
    return kind.partition(",")[0] if kind in OTHER_WRITERS else "tfs"


@pytest.fixture(scope="module")
def forks(tmp_path_factory):
    """Gives the server of processes for the writer of a kind, and starts it at its first use."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(writer):
            folder = tmp_path_factory.mktemp(writer)
            setup = f"import servers\nservers.preload_s3_driver()\n{SETUPS[writer]}"
            return stack.enter_context(servers.forking(folder, setup))

        yield lambda kind: start(writer_of(kind))


AT_STEP = """
import fcntl, numpy
steps = 0
def count(event, _):
    global steps
    if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir"):
        steps += 1
        if steps == {step}:
            {action}
def attempt(first):
    try:
        write(numpy.arange(first, first + 100), {path!r}, **{options})
        print(first, flush=True)
    except (BlockingIOError, FileExistsError):
        pass
if {without_locks}:
    fcntl.flock = lambda *_: None
sys.addaudithook(count)
attempt(100)
sys.exit(0 if steps < {step} else 7)
"""
KILL, INTERRUPT, RACE = "os._exit(9)", "raise KeyboardInterrupt", "attempt(300)"


class Disk:
    """A folder with the methods of a Store. Its steps are the calls that change a folder."""

    def __init__(self, root):
        self.root = root

    def write(self, data, name, **options):
        return tfs.write(data, self.root / name, sync=False, **options)

    def reader(self, name, **options):
        return tfs.Reader(self.root / name, **options)

    def get(self, name):
        return (self.root / name).read_bytes()

    def put(self, name, content):
        self.root.mkdir(exist_ok=True)
        (self.root / name).write_bytes(content)

    def names(self):
        kept = (p for p in self.root.rglob("*") if p.is_file() or p.name.startswith("."))
        return sorted(str(path.relative_to(self.root)) for path in kept)

    def run_to_step(self, fork, kind, step, action=KILL):
        """Writes the NEW rows in another process, which acts just before this step."""
        name, _, options = KINDS[kind]
        path, is_race = str(self.root / name), action == RACE
        return fork(
            AT_STEP.format(
                step=step, action=action, path=path, options=options, without_locks=is_race
            )
        )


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


class Bucket(Store):
    """A folder on S3. Its steps are the requests that change something."""

    def __init__(self, port, driver, pid_file):
        super().__init__("s3", servers.s3_options(port))
        self.port, self._driver, self._pid_file = port, driver, pid_file

    def write(self, data, name, **options):
        return tfs.write(data, self._driver.path(f"{self.root}/{name}"), **options)

    def reader(self, name, **options):
        return tfs.Reader(self._driver.path(f"{self.root}/{name}"), **options)

    def get(self, name):
        return self.fs.cat_file(f"{self.root}/{name}")

    def _kill(self):
        os.kill(int(self._pid_file.read_text()), signal.SIGKILL)
        return "drop"

    def run_to_step(self, fork, kind, step, action=KILL):
        assert action == KILL
        name, _, options = KINDS[kind]
        with servers.Proxy(self.port) as proxy:
            proxy.fault = at_request(step, self._kill)
            options = options | {"storage_options": servers.s3_options(proxy.port)}
            finished = fork(f"""
import numpy, pathlib
pathlib.Path({str(self._pid_file)!r}).write_text(str(os.getpid()))
write(numpy.arange(100, 200), "{self.root}/{name}", **{options})
""")
            if writer_of(kind) == "spark":
                # Tasks upload too, and outlive their driver.
                assert fork("with_own_connection(wait_for_tasks)").status == 0
        return finished


@pytest.fixture
def disk(tmp_path):
    numbers = itertools.count()
    return lambda: Disk(tmp_path / str(next(numbers)))


@pytest.fixture
def bucket(s3_port, tmp_path):
    """One driver serves a whole test, since making one takes longer than a write."""
    driver = Storage(servers.s3_options(s3_port), {})
    return lambda: Bucket(s3_port, driver, tmp_path / "pid")


def held(store, kind):
    """The rows that a Reader finds at the path and in each split, or None where it finds none."""

    def rows(path, **options):
        try:
            return store.reader(path, **options)[:]["id"].tolist()
        except FileNotFoundError:
            return None

    name = KINDS[kind][0]
    if kind == "export":
        return [[json.loads(line)["id"] for line in store.get(name).splitlines()]]
    if kind == "tfds":
        everything = rows(f"{name}/*.tfrecord-*")
        splits = [rows(name, split=split) for split in (None, "a", "b")]
        assert (everything or []) == list(itertools.chain(*filter(None, splits)))
        return splits
    return [rows(name + part) for part in (("", "/a", "/b", "/c") if name == "out" else [""])]


def prepared(store, kind):
    name, earlier, _ = KINDS[kind]
    for number, options in enumerate(earlier, 1):
        store.write(NEW if number < len(earlier) else {"id": np.arange(100)}, name, **options)
    if earlier and name == "out":
        store.put("out/notes.md", b"mine")
    if kind == "export":
        store.put(name, b'{"id": 1}\n')
    return store


def old_and_new(store, fork, kind):
    old = held(prepared(store, kind), kind)
    finished = store.run_to_step(fork, kind, NEVER)
    assert finished.status == 0, finished.stderr
    new = held(store, kind)
    kept = range(100) if KINDS[kind][2].get("append") else ()
    assert sorted(itertools.chain(*filter(None, new))) == [*kept, *NEW["id"]]
    return old, new


def check_next_write(store, kind):
    name, earlier, options = KINDS[kind]
    has_splits = any("splits" in each for each in (*earlier, options))
    thirds = {"splits": {"a": 0.4, "b": 0.3, "c": 0.3}} if has_splits else {}
    store.write(RIVAL, name, overwrite=True, **thirds)
    assert sorted(itertools.chain(*filter(None, held(store, kind)))) == RIVAL["id"].tolist()
    names = store.names()
    assert ("out/notes.md" in names) == bool(earlier and name == "out")
    names = [name for name in names if name != "out/notes.md"]
    # Each output is a shard, its index and a manifest, and splits have a list.
    assert len(names) == (10 if has_splits else 3), names


# For the kinds that only their own writer can follow, the files that then remain.
REMAINING = {
    "export": ["out.jsonl"],
    "tfds": [
        *("out/dataset_info.json", "out/features.json"),
        *(f"out/x-{split}.tfrecord-00000-of-00001" for split in "ab"),
    ],
}


def check_same_write_again(store, fork, kind, new):
    finished = store.run_to_step(fork, kind, NEVER)
    # `tfds.write` replaces nothing. After the switch, it finishes the earlier write and stops.
    assert finished.status == 0 or "pass overwrite=True" in finished.stderr, finished.stderr
    assert held(store, kind) == new and store.names() == REMAINING[kind]


def check_what_other_tools_see(store, kind, state):
    if kind == "new folder":
        assert len(list(store.root.glob("out/*.tfrecord"))) == (2 if any(state) else 0)
    # Even a writer that fails tidies up first.
    path = store.root / KINDS[kind][0]
    failures = (ZeroDivisionError, FileExistsError) if kind == "tfds" else ZeroDivisionError
    with pytest.raises(failures), tfs.Writer(path, overwrite=True):
        _ = 1 / 0
    assert held(store, kind) == state
    stock = reference.stored_values([*store.root.rglob("*.tfrecord*"), os.devnull])
    assert sorted(row["id"][0] for row in stock) == sorted(itertools.chain(*filter(None, state)))
    assert not [name for name in store.names() if ".tfs" in name]


def kill_case(storage, action, kind):
    marks = [] if (storage, action) == ("disk", KILL) and kind in QUICK else [pytest.mark.heavy]
    if kind in OTHER_WRITERS:
        # Their servers are slow to start.
        marks.append(pytest.mark.xdist_group(f"kills of {writer_of(kind)}"))
    return pytest.param(storage, action, kind, marks=marks)


@pytest.mark.parametrize(
    ("storage", "action", "kind"),
    [
        *(kill_case(storage, KILL, kind) for kind in KINDS for storage in ("disk", "bucket")),
        *(kill_case("disk", INTERRUPT, kind) for kind in CHANGES),
    ],
)
def test_a_kill_at_each_step(request, forks, storage, action, kind):
    new_store, fork = request.getfixturevalue(storage), forks(kind)
    (old, new), states = old_and_new(new_store(), fork, kind), []
    for step in itertools.count(1):
        store = prepared(new_store(), kind)
        status, _, error = store.run_to_step(fork, kind, step, action)
        assert status in (0, 9, -signal.SIGKILL) or action == INTERRUPT, error
        states.append(held(store, kind))
        assert states[-1] in (old, new), step
        if storage == "disk" and kind != "export":
            check_what_other_tools_see(store, kind, states[-1])
        if kind in REMAINING:
            check_same_write_again(store, fork, kind, new)
        else:
            check_next_write(store, kind)
        if status == 0:
            break
    first_new = states.index(new)
    assert first_new > 2 and states == [old] * first_new + [new] * (step - first_new)


@pytest.mark.heavy
@pytest.mark.xdist_group("kills of tfds")
def test_a_killed_overwrite_of_a_tfds_folder_is_never_a_mixture(tmp_path, disk, forks):
    """While its files change, the folder has no info, so that TFDS does not open it either."""
    fork, states = forks("tfds"), []
    assert (
        fork(f"import numpy; write(numpy.arange(100), {str(tmp_path / 'old/out')!r})").status == 0
    )
    old, new = ([None, list(range(n, n + 50)), list(range(n + 50, n + 100))] for n in (0, 100))
    for step in itertools.count(1):
        store = Disk(shutil.copytree(tmp_path / "old", disk().root))
        arguments = {"path": str(store.root / "out"), "options": OVERWRITE, "without_locks": False}
        status = fork(AT_STEP.format(step=step, action=KILL, **arguments)).status
        is_whole = "out/dataset_info.json" in store.names()
        states.append(held(store, "tfds"))
        assert states[-1] in ((old, new) if is_whole else ([None] * 3,)), step
        # A write that may not overwrite still finishes the one before it.
        assert store.run_to_step(fork, "tfds", NEVER).stdout == ""
        assert held(store, "tfds") in (old, new) and store.names() == REMAINING["tfds"], step
        if status == 0:
            break
    assert states[0] == old and states[-1] == new


@pytest.mark.heavy
def test_writers_that_are_killed_while_they_tidy_up(disk, forks):
    steps, kind = random.Random(0), "other splits"
    old, new = old_and_new(disk(), forks(kind), kind)
    for _ in range(25):
        store = prepared(disk(), kind)
        for most in (50, 30, 30):
            store.run_to_step(forks(kind), kind, steps.randrange(1, most))
            assert held(store, kind) in (old, new)
        check_next_write(store, kind)


def found_in(store, kind):
    """The first id of each write whose rows are there."""
    return {row // 100 * 100 for rows in held(store, kind) for row in rows or ()}


def check_race(store, kind, winners):
    """The rows of a writer are there only if it has reported success."""
    found = found_in(store, kind)
    if KINDS[kind][2].get("append"):
        assert found == {0, *winners}
    else:
        assert len(found) == 1 and found <= (set(winners) or {0})
    check_next_write(store, kind)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", CHANGES)
def test_a_rival_at_each_step_on_a_disk_whose_locks_do_nothing(disk, forks, kind):
    outcomes = set()
    for step in itertools.count(1):
        store = prepared(disk(), kind)
        status, said, error = store.run_to_step(forks(kind), kind, step, RACE)
        assert status in (0, 7), (step, error)
        outcomes.add(winners := tuple(map(int, said.split())))
        check_race(store, kind, winners)
        if status == 0:
            break
    assert (300,) in outcomes


@pytest.mark.parametrize("kind", ["append", pytest.param("other splits", marks=pytest.mark.heavy)])
def test_a_rival_at_each_step_of_tidying_up_after_a_killed_writer(tmp_path, disk, forks, kind):
    _, new = old_and_new(disk(), forks(kind), kind)
    for switch in itertools.count(1):
        killed = prepared(disk(), kind)
        killed.run_to_step(forks(kind), kind, switch)
        if held(killed, kind) == new:
            break
    for step in itertools.count(1):
        store = Disk(shutil.copytree(killed.root, tmp_path / f"copy {step}"))
        status, said, error = store.run_to_step(forks(kind), kind, step, RACE)
        assert status in (0, 7), (step, error)
        assert found_in(store, kind) & set(map(int, said.split())), step
        check_next_write(store, kind)
        if status == 0:
            break


@pytest.mark.parametrize("kind", ["overwrite", "file", "append to splits"])
@pytest.mark.heavy
def test_a_rival_at_each_step_on_s3(bucket, kind):
    name, _, options = KINDS[kind]
    outcomes = set()
    for step in itertools.count(1):
        store, winners = prepared(bucket(), kind), []

        def rival(store=store, winners=winners):
            store.write(RIVAL, name, **options)
            winners.append(300)

        with servers.Proxy(store.port) as proxy:
            proxy.fault = at_request(step, rival)
            through = servers.s3_options(proxy.port)
            try:
                tfs.write(NEW, f"{store.root}/{name}", storage_options=through, **options)
                winners.append(100)
            except BlockingIOError:
                pass
        outcomes.add(tuple(winners))
        check_race(store, kind, winners)
        if not proxy.fault.has_acted:
            break
    assert (300,) in outcomes


@pytest.mark.heavy
def test_a_writer_on_s3_notices_an_output_that_has_come_and_gone(bucket):
    store = bucket()

    def fault(request):
        # The writer has checked all that it can, and asks for the manifest to be made.
        if request.method == "PUT" and request.target.endswith("/manifest.json"):
            proxy.fault = lambda _: None
            for options in ({}, HALVES):
                store.write(RIVAL, "out", overwrite=True, **options)

    with servers.Proxy(store.port) as proxy, pytest.raises(BlockingIOError):
        proxy.fault = fault
        tfs.write(NEW, f"{store.root}/out", storage_options=servers.s3_options(proxy.port))
    assert found_in(store, "new splits") == {300} and len(store.names()) == 7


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
