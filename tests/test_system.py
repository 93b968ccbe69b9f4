"""The seam to the operating system. These tests hold on both of its sides."""

import errno
import os
import re
import resource
from pathlib import Path

import numpy as np
import pytest

import tf_serialize as tfs
from tf_serialize._native import system

ROOT = Path(__file__).parents[1]
NOT_POSIX = re.compile(
    r"\"/(proc|sys)/|<linux/|__linux__|__APPLE__|sys\.platform|longdouble|F_FULLFSYNC|\bos\.fsync\("
    r"|\b(sync_file_range|fallocate|fdatasync|getauxval|memfd_create|sched_\w+|\w+xattr|\w+_np)\("
)


def test_only_the_seam_is_particular_to_a_system():
    sources = [*ROOT.glob("cc/*/*"), *ROOT.glob("tf_serialize/**/*.py")]
    found = {str(path.relative_to(ROOT)) for path in sources if NOT_POSIX.search(path.read_text())}
    assert found == {"cc/base/system.cc", "tf_serialize/_native/system.py"}


def test_a_failed_sync_names_the_file():
    with pytest.raises(OSError, match=os.devnull) as caught:
        system.sync(os.devnull)
    assert caught.value.errno == errno.EINVAL


def test_a_synced_write_past_the_hints_takes_no_spare_blocks(tmp_path):
    values = np.random.default_rng(0).random((20, 1 << 17), np.float32)
    tfs.write({"x": values}, tmp_path / "out.tfrecord", sync=True)
    status = (tmp_path / "out.tfrecord").stat()
    assert status.st_blocks * 512 < status.st_size + (1 << 20)
    np.testing.assert_array_equal([r["x"] for r in tfs.Reader(tmp_path / "out.tfrecord")], values)


def test_an_unnamed_file_counts_as_open_and_has_no_link():
    before = system.num_open_files()
    with system.unnamed_file() as file:
        assert system.num_open_files() == before + 1 and os.fstat(file.fileno()).st_nlink == 0


@pytest.mark.parametrize(
    ("limits", "most"),
    [((256, 4096), 4096), ((256, resource.RLIM_INFINITY), 10240)],
)
def test_a_hard_limit_of_infinity_is_not_believed(monkeypatch, limits, most):
    monkeypatch.setattr(resource, "getrlimit", lambda _: limits)
    assert system.max_open_files() == most


def test_the_library_knows_whether_case_is_ignored(tmp_path):
    (tmp_path / "a").touch()
    assert system.ignores_case(str(tmp_path)) == (tmp_path / "A").exists()


@pytest.mark.parametrize(
    ("there", "name"),
    [("Out", "out"), ("Out.tfrecord", "out.tfrecord"), ("OUT.seek", "out.tfrecord")],
)
def test_where_case_is_ignored_another_spelling_is_refused(tmp_path, monkeypatch, there, name):
    monkeypatch.setattr(system, "ignores_case", lambda _: True)
    if there.endswith(".seek"):
        (tmp_path / there).write_text("not ours")
    else:
        tfs.write(np.arange(2), tmp_path / there)
        tfs.write(np.arange(3), tmp_path / there, overwrite=True)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(FileExistsError, match=f"Spell it {there}"):
        tfs.write(np.arange(4), tmp_path / name, overwrite=True)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_where_case_is_ignored_two_splits_cannot_share_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "ignores_case", lambda _: True)
    with pytest.raises(FileExistsError, match="ignores case"):
        tfs.write(np.arange(99), tmp_path / "out", splits={"a": 0.5, "A": 0.5})
    assert not list(tmp_path.iterdir())


def test_an_acl_that_the_mode_does_not_limit_leaves_the_new_file_private(tmp_path, monkeypatch):
    """As on macOS, where an old file's ACL may deny what its mode allows."""
    path, dropped = tmp_path / "out.tfrecord", []
    tfs.write(np.arange(2), path)
    path.chmod(0o644)
    monkeypatch.setattr(system, "acl_readers", lambda other: int(other == str(path)))
    monkeypatch.setattr(system, "drop_unlimited_acl", lambda other: not dropped.append(other))
    tfs.write(np.arange(3), path, overwrite=True)
    assert path.stat().st_mode & 0o777 == 0o600 and any(p.endswith(".shard") for p in dropped)
