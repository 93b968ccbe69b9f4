"""Outputs, sources and commands on URLs: in memory, on SeaweedFS, a GCS emulator and Azurite."""

import gzip
import io
import json
import pickle
import re
import uuid
from pathlib import Path
from urllib.parse import unquote

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import servers
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._commit.transaction import Change, Transaction
from tf_serialize._format.layout import Layout
from tf_serialize._fs.storage import to_path

heavy = [pytest.mark.heavy, pytest.mark.xdist_group("stores")]
IDS = {"id": np.arange(1000)}


class Store:
    """A new folder in a store, which the tests look into through fsspec alone."""

    def __init__(self, scheme, options):
        self.options, self.root = options, f"{scheme}://{servers.BUCKET}/{uuid.uuid4().hex}"
        self.fs = fsspec.filesystem(scheme, use_listings_cache=False, **options)
        self.flags = [word for pair in options.items() for word in ("--storage", "=".join(pair))]

    def write(self, data, name="out", **options):
        return tfs.write(data, f"{self.root}/{name}", storage_options=self.options, **options)

    def reader(self, name="out"):
        return tfs.Reader(f"{self.root}/{name}", storage_options=self.options)

    def put(self, name, content):
        self.fs.pipe_file(f"{self.root}/{name}", content)
        return f"{self.root}/{name}"

    def names(self):
        # SeaweedFS lists a folder that has become empty as an object of its own.
        found = (re.sub(".*?/[0-9a-f]{32}/?", "", name) for name in self.fs.find(self.root))
        return sorted(filter(None, found))


@pytest.fixture(params=["memory", *(pytest.param(name, marks=heavy) for name in servers.OPTIONS)])
def store(request):
    if request.param == "memory":
        return Store("memory", {})
    options = servers.OPTIONS[request.param]
    return Store(request.param, options(request.getfixturevalue(f"{request.param}_port")))


def blobs(count, size=100_000):
    rng = np.random.default_rng(0)
    return {"id": np.arange(count), "blob": np.array([rng.bytes(size) for _ in range(count)], "O")}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_shards": 3, "index": True},
        {"shard_bytes": 9 << 20, "compression": "gzip", "compression_level": 1},
        {"shuffle": True, "seed": 3},
    ],
)
def test_the_shards_are_those_of_a_local_write(store, tmp_path, options):
    data = blobs(200)
    local, remote = tfs.write(data, tmp_path / "out", **options), store.write(data, **options)
    for here, there in zip(local.files, remote.files, strict=True):
        with open(here, "rb") as file:
            assert store.fs.cat_file(there) == file.read()
    assert remote.files == sorted(remote.files)
    assert len(store.names()) == len(list((tmp_path / "out").iterdir()))
    assert len(store.fs.glob(f"{store.root}/out/*.tfrecord*")) == len(local.files)

    reader, expected = store.reader(), tfs.Reader(tmp_path / "out")[:]
    assert reader[[199, 0, 77]]["blob"].tolist() == expected["blob"][[199, 0, 77]].tolist()
    for batches in (reader.batches(64), reader.dataset(64).as_numpy_iterator()):
        assert [blob for batch in batches for blob in batch["blob"]] == expected["blob"].tolist()
    shuffled = np.concatenate([batch["id"] for batch in reader.batches(64, shuffle=True)])
    assert shuffled.tolist() != sorted(shuffled) == list(range(200))


@pytest.mark.parametrize("name", ["out", "out.tfrecord", "a [b]*/ü %20+.tfrecord.gz"])
def test_overwriting_leaves_only_the_new_files_and_the_users(store, name):
    store.write({"id": np.arange(5)}, name)
    notes, count = store.put("out/notes", b"mine"), len(store.names())
    with pytest.raises(FileExistsError, match="overwrite=True"):
        store.write(IDS, name)
    store.write(IDS, name, overwrite=True)
    assert store.reader(name)[:]["id"].tolist() == list(range(1000))
    assert len(store.names()) == count and store.fs.cat_file(notes) == b"mine"


@pytest.mark.parametrize("name", ["out", "out.tfrecord"])
def test_a_source_that_fails_changes_nothing(store, name):
    def batches():
        yield blobs(200)
        raise KeyError("planned")

    store.write(IDS, name)
    before = store.names()
    with pytest.raises(KeyError, match="planned"):
        store.write(batches(), name, batched=True, overwrite=True)
    assert store.names() == before and len(store.reader(name)) == 1000


@pytest.mark.parametrize("name", ["out", "out.tfrecord"])
def test_a_schema_that_grows_after_records_have_gone_up(store, name):
    rows = [{"id": n, "words": ["late"] * (n == 19_999)} for n in range(20_000)]
    manifest = store.write(iter(rows), name)
    assert store.reader(name)[-2:]["words"].to_list() == [[], ["late"]]
    assert (manifest.num_records, len(store.names())) == (20_000, 3)


def test_appends_and_splits(store, tmp_path):
    options = {"splits": {"train": 0.8, "test": 0.2}, "append": True}
    for ids in np.split(np.arange(2000), 2):
        local = tfs.write({"id": ids}, tmp_path / "out", **options)
        store.write({"id": ids}, **options)
    for name, manifest in local.items():
        stock = [row["id"][0] for row in reference.stored_values(manifest.files)]
        assert store.reader(f"out/{name}")[:]["id"].tolist() == stock
    with pytest.raises(ValueError, match="train, test"):
        store.reader()
    store.write(IDS, overwrite=True)
    assert len(store.reader()) == 1000 and len(store.names()) == 3


@pytest.mark.parametrize("name", ["out", "out.tfrecord"])
def test_of_two_writers_only_the_first_to_commit_does(store, name):
    path = f"{store.root}/{name}"
    first, second = (tfs.Writer(path, storage_options=store.options) for _ in range(2))
    first.add_batch(blobs(100))
    second.add_batch(IDS)
    second.close()
    with pytest.raises(BlockingIOError, match="another writer"):
        first.close()
    assert len(store.reader(name)) == 1000 and len(store.names()) == 3


@pytest.mark.parametrize("name", ["out", "out.tfrecord"])
def test_a_reader_notices_a_replaced_object(store, name):
    store.write({"x": np.full(5000, 1)}, name)
    used, unused = store.reader(name), store.reader(name)
    assert used[0]["x"] == 1
    store.write({"x": np.full(5000, 2)}, name, overwrite=True)
    for reader in (used, unused):
        with pytest.raises(OSError, match=r"replaced|No such object|not the one"):
            reader[4000]


def test_sources_and_others_records(store, tmp_path):
    table, parquet, array = pa.table({"id": [1, 2, 3]}), io.BytesIO(), io.BytesIO()
    pq.write_table(table, parquet)
    np.savez(array, id=[1, 2, 3])
    expected = reference.examples({"id": [1, 2, 3]})
    reference.stock_write(tmp_path / "stock", expected, "GZIP")
    sources = [
        store.put("t.parquet", parquet.getvalue()),
        store.put("t.npz", array.getvalue()),
        store.put("t.csv.gz", gzip.compress(b"id\n1\n2\n3\n")),
        store.put("t.jsonl", b'{"id": 1}\n{"id": 2}\n{"id": 3}\n'),
        store.put("stock/t.tfrecord", (tmp_path / "stock").read_bytes()),
        f"{store.root}/stock",
        f"{store.root}/*.parquet",
    ]
    for source in sources:
        manifest = tfs.write(
            source, tmp_path / "out", overwrite=True, storage_options=store.options
        )
        assert reference.stock_records(manifest.files) == expected, source
    store.put("photos/cat/a.jpg", b"first")
    store.put("photos/dog/b.png", b"second")
    store.write(f"{store.root}/photos")
    batch = store.reader()[:]
    assert batch["image"]["bytes"].tolist() == [b"first", b"second"]
    assert batch["label"].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["out", "out.tfrecord"])
def test_a_cache_never_serves_what_has_been_replaced(store, tmp_path, name):
    scheme, cache = store.root.partition(":")[0], {"cache_storage": str(tmp_path / "cache")}
    options = {"storage_options": {scheme: store.options, "simplecache": cache}}
    for value in (1, 2):
        store.write({"x": np.full(50, value)}, name, overwrite=True)
        reader = tfs.Reader(f"simplecache::{store.root}/{name}", **options)
        assert reader[:]["x"].tolist() == [value] * 50
        store.put("t.csv", b"x\n%d\n" % value)
        tfs.write(f"simplecache::{store.root}/*.csv", tmp_path / "out", overwrite=True, **options)
        assert tfs.Reader(tmp_path / "out")[0]["x"] == value
    assert len(list((tmp_path / "cache").iterdir())) == 6


@pytest.mark.parametrize("name", ["out", "out.tfrecord"])
@pytest.mark.parametrize("store", [pytest.param("gs", marks=heavy)], indirect=True)
@pytest.mark.parametrize("refusal", [401, 403])
def test_gcs_with_the_right_to_get_but_not_to_list(store, gs_port, name, refusal):
    store.write(IDS, name)

    def fault(request):
        key = unquote(request.target.partition("?")[0]).partition("/o/")[2]
        return None if key.partition("/")[2] in present else refusal

    present = store.names()
    with servers.Proxy(gs_port) as proxy:
        proxy.fault, store.options = fault, servers.gcs_options(proxy.port)
        assert store.reader(name)[:]["id"].tolist() == list(range(1000))
        with pytest.raises(PermissionError):
            store.reader("absent")


@pytest.mark.parametrize("store", [pytest.param("gs", marks=heavy)], indirect=True)
def test_gcs_is_told_not_to_cache(store):
    store.write(blobs(100))
    said = [store.fs.info(f"{store.root}/{name}").get("cacheControl") for name in store.names()]
    assert said == ["no-cache"] * 3


@pytest.mark.parametrize("store", [pytest.param("s3", marks=heavy)], indirect=True)
def test_a_bucket_whose_requesters_pay(store, s3_port):
    with servers.Proxy(s3_port) as proxy:
        proxy.fault = lambda r: (
            None if "x-amz-request-payer" in r.headers else (403, "AccessDenied")
        )
        store.options = servers.s3_options(proxy.port) | {"requester_pays": True}
        for name in ("t/a.tfrecord", "t/b.tfrecord"):
            store.write(IDS, name)
        assert len(store.reader("t")[:]["id"]) == 2000


def test_files_that_no_manifest_lists_can_be_replaced(store):
    """That is how a TFDS folder is overwritten."""
    store.put("out/same", b"old"), store.put("out/other", b"old")
    layout = Layout(to_path(f"{store.root}/out", store.options))
    with Transaction(layout, sync=False) as transaction:
        workspace = transaction.claim(layout)
        workspace.begin()
        (staged := workspace.folder / "staged").put(b"new")
        transaction.commit(Change(None, {"same": staged}, ["same", "other"]))
    assert store.names() == ["out/same"] and store.fs.cat_file(f"{store.root}/out/same") == b"new"


def test_commands(store, cli):
    out, source = f"{store.root}/out", store.put("t.csv", b"id\n1\n2\n3\n")
    assert cli("convert", source, out, "--index", *store.flags)[0] == 0
    assert json.loads(cli("inspect", out, "--json", *store.flags)[1])["num_records"] == 3
    assert cli("verify", out, *store.flags)[0] == 0
    assert cli("convert", out, f"{out}.parquet", *store.flags)[0] == 0
    exported = pq.read_table(io.BytesIO(store.fs.cat_file(f"{out}.parquet")))
    assert exported.to_pydict() == {"id": [1, 2, 3]}
    (shard,) = store.reader().files
    store.fs.pipe_file(shard, store.fs.cat_file(shard)[:-1] + b"?")
    status, said, errors = cli("verify", out, *store.flags)
    assert status == 1 and "record 2" in said + errors


def test_write_to_returns_the_records(store):
    dataset = tf.data.Dataset.from_tensor_slices(IDS).map(tfs.serialize_example)
    records = dataset.apply(tfs.write_to(f"{store.root}/out", storage_options=store.options))
    assert list(records.as_numpy_iterator()) == reference.examples(IDS)
    assert pickle.loads(pickle.dumps(store.reader()))[999]["id"] == 999


@pytest.mark.parametrize("url", ["s3://bucket/out", "memory://bucket/out"])
def test_read_points_to_reader(url):
    with pytest.raises(ValueError, match=r"tfs\.Reader"):
        tfs.read(url)


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"),
    [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs"), ("az", "adlfs", "azure")],
)
def test_a_missing_driver_names_the_extra(fork, scheme, driver, extra):
    options = servers.OPTIONS[scheme](1)
    code = f"sys.modules[{driver!r}] = None; tfs.Reader(sys.argv[1], storage_options={options})"
    status, _, error = fork(code, f"{scheme}://bucket/out")
    assert status == 1 and error.startswith("ImportError") and f"[{extra}]" in error


def test_shards_that_have_lost_their_manifest_stay(store):
    store.write(IDS)
    store.fs.rm(f"{store.root}/out/manifest.json")
    with pytest.raises(FileExistsError, match="no manifest"):
        store.write(IDS, append=True)
    assert len(store.names()) == 2
    store.write(IDS, overwrite=True)
    assert len(store.names()) == 3


def test_what_a_user_has_made_of_a_shard_stays(store):
    name = store.write(IDS).files[0].rpartition("/")[2]
    mine = [f"out/{n}" for n in (name.replace("tfrecord", "idx"), f"old-{name}", f"{name}.gz")]
    for each in mine:
        store.put(each, b"mine")
    store.write(IDS, append=True)
    assert set(mine) <= set(store.names())


def test_a_url_that_has_passed_through_pathlib(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="pass it as a str"):
        tfs.write(IDS, Path("memory://bucket/out"))
