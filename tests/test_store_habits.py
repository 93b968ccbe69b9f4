"""What particular stores do, by their own docs. A proxy or a fake stands in for most of them."""

import base64
import gc
import os
import re
import weakref
import zlib

import numpy as np
import pytest
import reference
import servers
from test_store_faults import is_manifest_put, proxy, store, unfinished_uploads  # noqa: F401
from test_stores import IDS, Store, blobs, heavy

import tf_serialize as tfs
from tf_serialize._fs import s3, upload
from tf_serialize._fs.storage import Storage, to_path

# ruff: noqa: F811
pytestmark = heavy
HALVES = {"splits": {"a": 0.5, "b": 0.5}}


@pytest.mark.parametrize("options", [{}, HALVES])
def test_ceph_takes_an_etag_only_without_quotes(store, proxy, options):
    proxy.fault = lambda r: (
        (412, "PreconditionFailed") if '"' in r.headers.get("if-match", "") else None
    )
    for count in (10, 200):
        store.write({"id": np.arange(count)}, overwrite=True, **options)
    assert len(store.reader("out/a" if options else "out")) == (100 if options else 200)


@pytest.mark.parametrize(
    "answer", [(412, "PreconditionFailed"), (409, "ConditionalRequestConflict")]
)
def test_every_retry_has_a_bound(store, proxy, monkeypatch, answer):
    monkeypatch.setattr(s3, "_TRIES_AMONG_RIVALS", 2)
    store.write(IDS, **HALVES)
    proxy.fault = lambda request: answer if "if-match" in request.headers else None
    with pytest.raises(BlockingIOError):
        store.write({"id": [1, 2]}, overwrite=True, **HALVES)
    assert len(store.reader("out/a")) == 500


def test_a_conflict_with_a_request_under_way_is_tried_again(store, proxy):
    answers = [(409, "ConditionalRequestConflict")] * 3
    proxy.fault = lambda request: answers.pop() if answers and is_manifest_put(request) else None
    assert store.write(IDS).num_records == len(store.reader()) == 1000 and not answers


def test_a_full_shard_survives_the_removal_of_unfinished_uploads(store, proxy):
    def batches():
        yield blobs(200)
        # The writer works behind its source, so this waits until it has begun a third shard.
        while not any("part-00002" in request.target for request, _ in proxy.log):
            yield blobs(1)
        while not any("part-00000" in name for name in store.names()):
            pass
        assert not [each for each in unfinished_uploads(store) if "part-00000" in each["Key"]]

    manifest = store.write(batches(), batched=True, shard_bytes=9 << 20)
    assert len(store.reader()) == manifest.num_records


def test_r2_needs_parts_of_one_size_and_s3_at_most_ten_thousand():
    begun = to_path("s3://bucket/x", servers.s3_options(1)).new_upload()
    sizes = np.array([begun.part_bytes(number) for number in range(10_000)])
    assert sizes[sizes == sizes[0]].sum() > 70 << 30
    assert sizes.sum() > 800 << 30 and 5 << 20 <= sizes.min() <= sizes.max() <= 5 << 30


def test_an_access_point_is_named_by_its_arn(monkeypatch):
    import s3fs

    arn, calls = "arn:aws:s3:us-west-2:123456789012:accesspoint/data", []
    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", None)
    path = to_path(f"s3://{arn}/train", servers.s3_options(1))
    with path.driver() as driver:
        driver.call_s3 = lambda method, **arguments: calls.append(arguments) or {}
    (path / "manifest.json").replace("", b"{}")
    assert path.names() == [] and [call["Bucket"] for call in calls] == [arn, arn]
    assert (calls[0]["Key"], calls[1]["Prefix"]) == ("train/manifest.json", "train/")


def test_each_part_has_its_checksum(store, proxy):
    (file,) = store.write(blobs(200)).files
    content, size = store.fs.cat_file(file), 8 << 20
    sent = {
        int(number[1]): request.headers["x-amz-checksum-crc32"]
        for request, _ in proxy.log
        if (number := re.search(r"partNumber=(\d+)", request.target))
    }
    parts = (content[start : start + size] for start in range(0, len(content), size))
    crcs = (base64.b64encode(zlib.crc32(part).to_bytes(4, "big")).decode() for part in parts)
    assert sent == dict(enumerate(crcs, 1)) and len(sent) == 3


@pytest.mark.parametrize(
    ("name", "options", "split"),
    [("out", {}, None), ("x.tfrecord", {}, None), ("out", HALVES, "a")],
)
def test_someone_who_may_only_get_objects(store, proxy, name, options, split):
    store.write(IDS, name, **options)
    present = {f"/{store.root.removeprefix('s3://')}/{name}" for name in store.names()}
    proxy.fault = lambda request: None if request.target in present else (403, "AccessDenied")
    reader = tfs.Reader(f"{store.root}/{name}", split=split, storage_options=store.options)
    assert len(reader[:]["id"]) == (500 if split else 1000)
    with pytest.raises(PermissionError):
        store.reader("absent")


def test_sftp(tmp_path, monkeypatch):
    monkeypatch.setattr(upload, "PART_BYTES", 200_000)
    (tmp_path / "served").mkdir()
    options = {"look_for_keys": False, "allow_agent": False}
    with servers.sftp_server(tmp_path / "served") as port:
        root = f"sftp://{servers.KEY}:{servers.SECRET}@127.0.0.1:{port}/data"
        for name in ("out", "one.tfrecord"):
            for data in (IDS, blobs(5)):
                tfs.write(data, f"{root}/{name}", overwrite=True, storage_options=options)
            reader = tfs.Reader(f"{root}/{name}", storage_options=options)
            assert [b for batch in reader.batches(8) for b in batch["blob"]] == list(data["blob"])
    folder = tmp_path / "served/data"
    assert len(os.listdir(folder / "out")) == 3 and len(os.listdir(folder)) == 4
    assert len(reference.stock_records(folder / "one.tfrecord")) == 5


def test_gcs_is_reached_without_grpc_and_a_manifest_in_one_request(gs_port):
    from gcsfs.core import GCSFileSystem

    direct = Store("gs", servers.gcs_options(gs_port))
    direct.write(IDS)
    with servers.Proxy(gs_port) as proxy:
        path = to_path(f"{direct.root}/out", servers.gcs_options(proxy.port))
        assert len(tfs.Reader(path)) == 1000
    assert sum("manifest.json" in request.target for request, _ in proxy.log) == 1
    code = f"""
import multiprocessing, tf_serialize as tfs
reader = tfs.Reader("{direct.root}/out", storage_options={direct.options})
def last(_):
    return int(reader[-1]["id"])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(last(0), *pool.map(last, [0]))
"""
    assert reference.run_python(code).stdout == "999 999\n"
    with path.driver() as driver:
        assert type(driver) is GCSFileSystem


def test_options_go_with_their_reader(store):
    store.write(IDS)
    reader = store.reader()
    batches, storage = iter(reader.dataset(100)), weakref.ref(reader._records.files.storage)
    del reader
    gc.collect()
    assert sum(len(batch["id"]) for batch in batches) == 1000 and isinstance(storage(), Storage)
    del batches
    gc.collect()
    assert storage() is None
