"""fsspec's chained URLs. test_stores.py reads through a cache from each kind of store."""

import gc
import io
import os
import pickle
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from test_stores import IDS, Store

import tf_serialize as tfs


@pytest.fixture
def store():
    return Store("memory", {})


@pytest.fixture
def downloads(monkeypatch):
    """The URLs of the objects that have been downloaded whole."""
    urls, get_file = [], MemoryFileSystem.get_file

    def noting(self, url, *rest):
        urls.append(url)
        get_file(self, url, *rest)

    monkeypatch.setattr(MemoryFileSystem, "get_file", noting)
    return urls


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache://"])
def test_each_object_is_downloaded_once(store, tmp_path, downloads, cache):
    store.write(IDS, num_shards=2)
    url, options = f"{cache}::{store.root}/out", {"cache_storage": tmp_path / "cache"}

    def read(_):
        return tfs.Reader(url, storage_options=options)[:]["id"].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(8))) == [list(range(1000))] * 8
    copies = list((tmp_path / "cache").iterdir())
    assert len(downloads) == len(set(downloads)) == len(copies) == 4
    assert {copy.stat().st_mode & 0o777 for copy in copies} == {0o600}


def test_the_default_cache_goes_with_its_reader(store, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    store.write(IDS)
    reader = tfs.Reader(f"simplecache::{store.root}/out")
    assert pickle.loads(pickle.dumps(reader))[5]["id"] == reader[5]["id"] == 5
    assert [int(row["id"]) for row in reader.dataset().take(2)] == [0, 1]
    assert len(tfs.Reader(reader.files)) == 1000 and list(tmp_path.glob("tfs-cache-*/*"))
    del reader
    gc.collect()
    assert not list(tmp_path.glob("tfs-cache-*"))


def test_an_open_reader_keeps_to_its_version_or_fails(store):
    store.write({"x": np.full(50, 1)}, "x.tfrecord")
    used, unused = (tfs.Reader(f"simplecache::{store.root}/x.tfrecord") for _ in range(2))
    assert used[0]["x"] == 1
    store.write({"x": np.full(50, 2)}, "x.tfrecord", overwrite=True)
    assert used[:]["x"].tolist() == [1] * 50
    with pytest.raises(OSError, match=r"replaced|not the one"):
        unused[0]


def test_a_download_that_fails_leaves_nothing_to_be_served(store, tmp_path, monkeypatch):
    def cut_short(self, url, target):
        with open(target, "wb") as file:
            file.write(self.cat_file(url)[:-2])

    source = "simplecache::" + store.put("t.csv", b"id\n1\n2\n")
    options = {"storage_options": {"simplecache": {"cache_storage": str(tmp_path / "cache")}}}
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"t\.csv"):
        patch.setattr(MemoryFileSystem, "get_file", cut_short)
        tfs.write(source, tmp_path / "out", **options)
    assert tfs.write(source, tmp_path / "out", **options).num_records == 2


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ("zip://t/a.csv::{url}", [1]),
        ("zip://t/*.csv::simplecache::{url}", [1, 2]),
        ("simplecache::zip://t::{url}", [1, 2]),
        ("zip://*/b.csv::{local}", [2]),
        ("zip::{url}", [1, 2]),
    ],
)
def test_the_members_of_a_zip_file_as_a_source(store, tmp_path, chain, expected):
    content = zipped({"t/a.csv": "id\n1\n", "t/b.csv": "id\n2\n"})
    (local := tmp_path / "x.zip").write_bytes(content)
    tfs.write(chain.format(url=store.put("x.zip", content), local=local), tmp_path / "out")
    assert tfs.Reader(tmp_path / "out")[:]["id"].tolist() == expected


def test_an_output_in_a_zip_file_and_a_cached_local_one(store, tmp_path):
    tfs.write(IDS, tmp_path / "out", num_shards=3)
    files = {f"out/{file.name}": file.read_bytes() for file in (tmp_path / "out").iterdir()}
    for url in (f"zip://out::{store.put('x.zip', zipped(files))}", f"filecache::{tmp_path}/out"):
        reader = tfs.Reader(url)
        assert reader[:]["id"].tolist() == tfs.Reader(reader.files)[:]["id"].tolist()
        assert reader[:]["id"].tolist() == list(range(1000))


@pytest.mark.parametrize("chain", ["simplecache::{}/x", "filecache::{}/x.tfrecord", "zip://x::{}"])
def test_a_chained_url_is_no_output(store, tmp_path, cli, chain):
    store.put("in.zip", zipped({"a": "b"}))
    url = chain.format(f"{store.root}/in.zip" if "zip" in chain else store.root)
    for write in (lambda: tfs.write(IDS, url), lambda: tfs.Writer(url)):
        with pytest.raises(ValueError, match="only for reading"):
            write()
    assert store.names() == ["in.zip"] and not os.listdir(tmp_path)
    store.write(IDS)
    status, _, error = cli("convert", f"{store.root}/out", f"simplecache::{store.root}/x.jsonl")
    assert status and "only for reading" in error and not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("simplecash::memory://b/x", None, "cannot start with 'simplecash'"),
        ("tar://x::memory://b/x.tar", None, "cannot start with 'tar'"),
        ("simplecache::memory://b/x", {"simplecache": {"compression": "gzip"}}, "'compression'"),
    ],
)
def test_a_chain_that_is_not_understood(url, options, message):
    with pytest.raises(ValueError, match=message):
        tfs.Reader(url, storage_options=options)


def test_what_is_absent_is_named_and_read_points_to_reader():
    with pytest.raises(FileNotFoundError, match="simplecache::memory://b/x"):
        tfs.Reader("simplecache::memory://b/x")
    with pytest.raises(ValueError, match=r"tfs\.Reader"):
        tfs.read("simplecache::memory://b/x")


def test_two_colons_in_a_name_make_no_chain(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in ("a::b", f"{store.root}/a::b"):
        tfs.write(IDS, path)
        assert len(tfs.Reader(path)) == 1000
    assert os.listdir() == ["a::b"]
