"""The commit on file systems that lack something, and what it keeps and waits for."""

import errno
import fcntl
import hashlib
import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import reference

import tf_serialize as tfs


def values_in(path):
    return [row["x"][0] for row in reference.stored_values(sorted(path.glob("*.tfrecord")))]


def failing_with(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("refuses", ["every folder", "the new folder"])
def test_a_folder_that_cannot_be_renamed_commits_file_by_file(tmp_path, monkeypatch, refuses):
    rename = os.rename

    def files_only(source, target):
        refused = os.path.isdir(source) and (refuses == "every folder" or source.endswith("new"))
        (failing_with(errno.EMFILE) if refused else rename)(source, target)

    monkeypatch.setattr(os, "rename", files_only)
    for values in ([1, 2], [3]):
        tfs.write(np.array(values), tmp_path / "out", overwrite=True, num_shards=len(values))
        assert values_in(tmp_path / "out") == values and os.listdir(tmp_path) == ["out"]


def test_an_empty_folder_keeps_its_rights_and_attributes(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    # The owner, user 12345, the group, the mask and all others, as the kernel stores an ACL.
    entries = [(1, 7, -1), (2, 5, 12345), (4, 0, -1), (16, 5, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    attributes = {"user.origin": b"survey", "system.posix_acl_access": acl}
    out.chmod(0o2750)
    try:
        for name, value in attributes.items():
            os.setxattr(out, name, value)
    except OSError:
        pytest.skip("this file system has no extended attributes")
    before = out.stat()
    tfs.write(np.arange(2), out, overwrite=True)
    assert out.stat().st_ino != before.st_ino and out.stat().st_mode == before.st_mode
    assert {name: os.getxattr(out, name) for name in attributes} == attributes


def test_without_locks_the_later_writer_takes_over(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing_with(errno.ENOSYS))
    first = tfs.Writer(tmp_path / "out")
    first.write(reference.example({"x": 1}))
    tfs.write(np.array([2]), tmp_path / "out")
    with pytest.raises(BlockingIOError, match="another writer"):
        first.close()
    assert values_in(tmp_path / "out") == [2] and os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("first_closes_first", [True, False])
def test_where_locks_do_nothing_only_one_of_two_writers_commits(
    tmp_path, monkeypatch, first_closes_first
):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    tfs.write(np.array([0]), tmp_path / "out")
    first = tfs.Writer(tmp_path / "out", overwrite=True)
    first.write(reference.example({"x": 1}))
    second = tfs.Writer(tmp_path / "out", overwrite=True)
    second.write(reference.example({"x": 2}))
    if not first_closes_first:
        second.close()
    with pytest.raises(BlockingIOError, match="another writer"):
        first.close()
    assert values_in(tmp_path / "out") == [0 if first_closes_first else 2]
    second.close()
    assert values_in(tmp_path / "out") == [2] and os.listdir(tmp_path) == ["out"]


def test_what_a_killed_write_of_an_earlier_release_left_is_not_removed(tmp_path):
    hidden = tmp_path / f".tfs-{hashlib.sha256(b'out').hexdigest()[:12]}" / "writer"
    tfs.write(np.array([5]), hidden / "old")
    (hidden / "journal").write_text("{}")
    with pytest.raises(FileExistsError, match="earlier release"):
        tfs.write(np.arange(2), tmp_path / "out")
    assert values_in(hidden / "old") == [5]


def test_a_file_that_nfs_keeps_for_a_reader_does_not_fail_the_commit(tmp_path, monkeypatch):
    """NFS renames a removed file that is open to .nfsXXXX, and will not remove that."""
    tfs.write(np.array([1]), tmp_path / "out")
    inode, unlink = next(tmp_path.glob("out/*.tfrecord")).stat().st_ino, os.unlink

    def silly_rename(path, *, dir_fd=None):
        if os.stat(path, dir_fd=dir_fd).st_ino != inode:
            return unlink(path, dir_fd=dir_fd)
        if os.path.basename(path).startswith(".nfs"):
            failing_with(errno.EBUSY)()
        os.rename(path, ".nfs0001", src_dir_fd=dir_fd, dst_dir_fd=dir_fd)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", silly_rename)
        for values in ([2, 3], [4]):
            tfs.write(np.array(values), tmp_path / "out", overwrite=True, num_shards=2)
            assert values_in(tmp_path / "out") == values and list(tmp_path.rglob(".nfs*"))
    tfs.write(np.array([5]), tmp_path / "out", overwrite=True)
    assert os.listdir(tmp_path) == ["out"]


# It logs each call, with the name of the file or folder, before the C library gets it.
SPY = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
static int Synced(const char* function, int descriptor) {
  char link[64], path[4096] = {};
  snprintf(link, sizeof(link), "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof(path) - 1) > 0) dprintf(1, "sync %s\n", path);
  return ((int (*)(int))dlsym(RTLD_NEXT, function))(descriptor);
}
extern "C" int fsync(int descriptor) { return Synced("fsync", descriptor); }
extern "C" int fdatasync(int descriptor) { return Synced("fdatasync", descriptor); }
extern "C" int rename(const char* from, const char* to) {
  dprintf(1, "rename %s %s\n", from, to);
  return ((int (*)(const char*, const char*))dlsym(RTLD_NEXT, "rename"))(from, to);
}
"""


@pytest.mark.parametrize("name", ["out", "out.tfrecord"])
def test_sync_waits_for_every_file_and_then_for_its_folder(tmp_path, name):
    spy, root = tmp_path / "spy.so", tmp_path / "data"
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", spy, "-ldl"], input=SPY.encode(), check=True
    )

    def calls(sync):
        code = "import sys, numpy, tf_serialize as tfs\n"
        code += f"tfs.write(numpy.arange(9), sys.argv[1], index=True, overwrite=True, sync={sync})"
        printed = reference.run_python(code, root / name, env={"LD_PRELOAD": str(spy)}).stdout
        return [line.split() for line in printed.splitlines() if str(root) in line]

    assert {call[0] for call in calls(False)} == {"rename"}
    log = calls(True)
    # Follows each file that was synced through the renames, to where it ends up.
    synced = set()
    for call, source, *target in log:
        moved = {path for path in synced if target and Path(path).is_relative_to(source)}
        synced = synced - moved | {target[0] + path.removeprefix(source) for path in moved}
        synced |= {source} if call == "sync" else set()
    files = {str(path) for path in root.rglob("*") if path.is_file()}
    assert len(files) == 4 and files <= synced
    assert log[-1] == ["sync", str(Path(min(files)).parent)]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as another user")
@pytest.mark.parametrize("splits", [None, {"a": 0.5, "b": 0.5}])
@pytest.mark.parametrize(("mode", "may_write"), [(0o777, True), (0o755, False)])
def test_executors_of_another_user_may_do_what_the_path_allows(fork, splits, mode, may_write):
    """A process that gives up root stands in for one of Spark's executors."""
    code = f"""
import tempfile
from tf_serialize._write.destination import Outputs, open_destination
from tf_serialize._write.options import FileOptions
from tf_serialize._fs.storage import to_path
with tempfile.TemporaryDirectory() as root:
    os.chmod(root, {mode})
    path = to_path(root + "/new/out")
    with open_destination(Outputs, path, FileOptions(splits={splits})) as destination:
        staging = destination.staging(destination.names)
        destination.share()
        if not os.fork():
            os.setgid(65534), os.setuid(65534)
            folders = [area.work_folder.text for area in staging.areas.values()]
            print([os.access(folder, os.W_OK) for folder in folders], flush=True)
            os._exit(0)
        os.wait()
"""
    assert fork(code).stdout == f"{[may_write] * len(splits or 'x')}\n"


def test_racing_writers_fail_only_with_their_own_messages(tmp_path):
    def write(number):
        try:
            return tfs.write(np.array([number]), tmp_path / "a/b/out", append=True, sync=False)
        except BlockingIOError as error:
            assert "another writer" in str(error)

    with ThreadPoolExecutor(4) as pool:
        done = [n for n, manifest in enumerate(pool.map(write, range(300))) if manifest]
    assert sorted(values_in(tmp_path / "a/b/out")) == done != []
