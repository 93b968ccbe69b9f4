"""Outputs that are copied in the middle of a commit, and who may read what a write makes."""

import contextlib
import os
import shutil
import signal
import stat
import struct

import numpy as np
import pytest

import tf_serialize as tfs

OLD, NEW = {"id": np.arange(10)}, {"id": np.arange(10, 20)}
HALVES = {"splits": {"a": 0.5, "b": 0.5}}


def kill_in_the_tidying(fork, path, moved=0, **options):
    """Writes NEW, and dies once the commit is made and so many of its files have been moved in."""
    status, _, error = fork(f"""
import numpy
moves = []
def watch(event, arguments):
    if event == "os.rename":
        source, target = arguments[:2]
        is_last_step = len(moves) == 2 and target.endswith("manifest.json")
        if is_last_step or source.endswith((".shard", ".seek")):
            if len(moves) == {moved}:
                os._exit(9)
            moves.append(source)
sys.addaudithook(watch)
tfs.write({{"id": numpy.arange(10, 20)}}, {str(path)!r}, sync=False, **{options})
""")
    assert status == 9, error


def files_in(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def ids(path):
    return tfs.Reader(path)[:]["id"].tolist()


@pytest.mark.parametrize("where", ["copy", "elsewhere/out"])
@pytest.mark.parametrize("moved", [0, 1])
@pytest.mark.parametrize("killed", ["overwrite", "append"])
def test_a_copy_without_its_staged_files_is_refused(tmp_path, fork, killed, moved, where):
    out, copy = tmp_path / "out", tmp_path / where
    tfs.write(OLD, out)
    kill_in_the_tidying(fork, out, moved, **{killed: True})
    shutil.copytree(out, copy)
    before = files_in(tmp_path)
    for use in (
        lambda: tfs.write(OLD, copy, overwrite=True),
        lambda: tfs.write(OLD, copy, append=True),
        lambda: tfs.Reader(copy),
    ):
        with pytest.raises(FileNotFoundError, match=f"{where} lacks its .* was copied"):
            use()
        assert files_in(tmp_path) == before
    assert ids(out) == list(range(0 if killed == "append" else 10, 20))


def test_a_copy_that_has_all_its_files_is_an_output_of_its_own(tmp_path, fork):
    tfs.write(OLD, tmp_path / "out")
    kill_in_the_tidying(fork, tmp_path / "out", moved=2, overwrite=True)
    before = files_in(tmp_path)
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy")
    assert ids(copy) == list(range(10, 20))
    tfs.write(OLD, copy, append=True)
    assert ids(copy) == [*range(10, 20), *range(10)]
    assert before.items() <= files_in(tmp_path).items()


def test_a_moved_output_is_whole_again_once_it_is_put_back(tmp_path, fork):
    tfs.write(OLD, tmp_path / "out")
    kill_in_the_tidying(fork, tmp_path / "out", overwrite=True)
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match="put it back"):
        tfs.write(OLD, moved, append=True)
    tfs.write(OLD, moved.rename(tmp_path / "out"), append=True)
    assert ids(tmp_path / "out") == [*range(10, 20), *range(10)]


def test_copies_of_splits(tmp_path, fork):
    out = tmp_path / "out"
    tfs.write(OLD, out, **HALVES)
    kill_in_the_tidying(fork, out, overwrite=True, **HALVES)
    rows = ids(out / "a")
    # The splits' work folders are inside, and so come along.
    tfs.write(OLD, shutil.copytree(out, tmp_path / "copy") / "a", append=True)
    assert ids(tmp_path / "copy/a") == [*rows, *range(10)]
    with pytest.raises(FileNotFoundError, match="was copied"):
        tfs.write(OLD, shutil.copytree(out / "a", out / "c"), append=True)
    assert ids(out / "a") == rows and min(rows) >= 10


def test_a_copy_of_a_single_file(tmp_path, fork):
    tfs.write(OLD, tmp_path / "here/x.tfrecord")
    kill_in_the_tidying(fork, tmp_path / "here/x.tfrecord", overwrite=True)
    copy = shutil.copytree(
        tmp_path / "here",
        tmp_path / "there",
        ignore=lambda _, names: [name for name in names if name.startswith(".")],
    )
    with pytest.raises(FileNotFoundError, match="was copied"):
        tfs.Reader(copy / "x.tfrecord")


@pytest.fixture
def root(tmp_path):
    """A folder that anyone may enter, under the usual umask."""
    umask = os.umask(0o022)
    tmp_path.chmod(0o755)
    yield tmp_path
    os.umask(umask)


def modes(root):
    return {stat.S_IMODE(path.stat().st_mode) for path in root.rglob("*") if path.is_file()}


def open_to_others(root):
    """The files with something in them that another user could reach from `root`, and read."""
    for path in root.iterdir():
        mode = path.stat().st_mode
        if path.is_dir() and mode & 0o011:
            yield from open_to_others(path)
        elif path.is_file() and mode & 0o044 and path.stat().st_size:
            yield path


@pytest.mark.parametrize(
    ("folder_mode", "file_mode"), [(0o700, 0o600), (0o755, 0o600), (0o700, 0o644)]
)
@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("out", {}, {"overwrite": True, "num_shards": 2, "index": True, "shuffle": True}),
        ("out", {}, {"append": True}),
        ("out", {}, {"overwrite": True, **HALVES}),
        ("out", HALVES, {"overwrite": True, "splits": {"a": 0.5, "c": 0.5}}),
        ("out", HALVES, {"overwrite": True}),
        ("out/x.tfrecord", {}, {"overwrite": True}),
    ],
)
def test_a_private_output_is_private_at_each_step(
    root, monkeypatch, name, first, second, folder_mode, file_mode
):
    tfs.write(OLD, root / name, **first)
    for path in root.rglob("*"):
        path.chmod(folder_mode if path.is_dir() else file_mode)
    rename, exposed = os.rename, set()

    def looking(source, target):
        exposed.update(open_to_others(root))
        rename(source, target)

    monkeypatch.setattr(os, "rename", looking)
    tfs.write(NEW, root / name, **second)
    assert not exposed and not list(open_to_others(root)) and modes(root) == {file_mode}


def test_an_export_keeps_its_mode_and_an_open_output_stays_open(root, cli):
    for _ in range(2):
        tfs.write(OLD, "out", overwrite=True)
    assert cli("convert", "out", "export/x.jsonl")[0] == 0 and modes(root) == {0o644}
    os.chmod("export/x.jsonl", 0o640)
    assert cli("convert", "out", "export/x.jsonl", "--overwrite")[0] == 0
    assert modes(root / "export") == {0o640}


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file to any group")
@pytest.mark.parametrize("may_join", [True, False])
def test_the_rights_of_one_group_do_not_pass_to_another(root, monkeypatch, may_join):
    def refuse(*_):
        raise PermissionError

    tfs.write(OLD, root / "out")
    for path in (root / "out").iterdir():
        os.chown(path, -1, 12345)
        path.chmod(0o640)
    if not may_join:
        monkeypatch.setattr(os, "chown", refuse)
    tfs.write(NEW, root / "out", overwrite=True)
    groups = {path.stat().st_gid for path in (root / "out").iterdir()}
    assert (modes(root), groups == {12345}) == ({0o640 if may_join else 0o600}, may_join)


def test_what_an_acl_gave_to_one_user_does_not_pass_to_the_group(root):
    # The owner, user 12345, the group, the mask and all others, as the kernel stores an ACL.
    entries = [(1, 6, -1), (2, 4, 12345), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    tfs.write(OLD, root / "out")
    try:
        for path in (root / "out").iterdir():
            os.setxattr(path, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    tfs.write(NEW, root / "out", overwrite=True)
    assert modes(root) == {0o600}


def test_rows_on_their_way_to_a_store_are_private(root, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(root))
    with tfs.Writer(f"memory://{root.name}", shuffle=True) as writer:
        writer.add_batch(OLD)
        assert [
            path.stat().st_mode & 0o777 for path in root.glob(".tfs-*/*/") if path.is_dir()
        ] == [0o700]


def test_the_forked_workers_of_a_killed_writer_do_not_keep_its_lock(tmp_path, fork):
    status, said, _ = fork(f"""
import signal, time
writer = tfs.Writer({str(tmp_path / "out")!r})
started, start = os.pipe()
if not (worker := os.fork()):
    os.write(start, b".")
    time.sleep(600)
    os._exit(0)
os.read(started, 1)
try:
    tfs.Writer({str(tmp_path / "out")!r})
except BlockingIOError:
    print(worker, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
os.kill(worker, signal.SIGKILL)
""")
    assert status == -signal.SIGKILL
    with contextlib.ExitStack() as stack:
        stack.callback(os.kill, int(said), signal.SIGKILL)
        tfs.write(NEW, tmp_path / "out")
    assert ids(tmp_path / "out") == list(range(10, 20))
