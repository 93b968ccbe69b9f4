"""S3 through a proxy: failed requests, killed writers, and what is sent and fetched."""

import itertools
import os
import signal
import threading

import numpy as np
import pytest
import reference
import servers
from test_stores import IDS, Store, blobs, heavy

import tf_serialize as tfs
from tf_serialize._fs.storage import Storage

pytestmark = heavy


@pytest.fixture
def proxy(s3_port):
    with servers.Proxy(s3_port) as proxy:
        yield proxy


@pytest.fixture
def store(proxy):
    return Store("s3", servers.s3_options(proxy.port))


def unfinished_uploads(store):
    prefix = store.root.rpartition("/")[2]
    listed = store.fs.call_s3("list_multipart_uploads", Bucket=servers.BUCKET, Prefix=prefix)
    return listed.get("Uploads", [])


def is_manifest_put(request):
    return request.method == "PUT" and request.target.endswith("manifest.json")


@pytest.mark.parametrize("fault", [503, "drop", "lose", "cut"])
@pytest.mark.parametrize("name", ["out", "out.tfrecord"])
def test_every_request_fails_at_its_first_try(store, proxy, fault, name):
    seen = set()

    def once(request):
        key = request.method, request.target, request.headers.get("range")
        is_new = key not in seen
        seen.add(key)
        return fault if is_new else None

    store.options |= {"config_kwargs": {"retries": {"mode": "standard"}}}
    proxy.fault, data = once, blobs(100)
    store.write(data, name, schema={"id": "int64", "blob": "string"})
    seen.clear()
    assert store.reader(name)[:]["blob"].tolist() == data["blob"].tolist()
    proxy.fault = lambda request: None
    assert len(store.names()) == 3


def test_a_store_that_refuses_a_part_leaves_the_old_output(store, proxy):
    store.write(IDS)
    before = store.names()
    proxy.fault = lambda request: 403 if "partNumber=2" in request.target else None
    with pytest.raises(PermissionError, match=store.root):
        store.write(itertools.repeat(blobs(100)), batched=True, overwrite=True)
    assert store.names() == before and not unfinished_uploads(store)
    assert len(store.reader()) == 1000


def test_a_range_that_never_arrives_whole_is_an_error(store, proxy):
    store.write(IDS)
    reader = store.reader()
    proxy.fault = lambda request: "cut" if ".tfrecord" in request.target else None
    with pytest.raises(OSError, match=store.root):
        list(reader.batches(100))
    proxy.fault = lambda request: None
    assert reader[:]["id"].tolist() == list(range(1000))


@pytest.mark.parametrize("append", [False, True])
def test_the_store_itself_refuses_the_second_manifest(store, proxy, s3_port, append):
    rival = Store("s3", servers.s3_options(s3_port))
    rival.root = store.root
    if append:
        store.write(IDS)

    def overtake(request):
        if is_manifest_put(request):
            proxy.fault = lambda request: None
            rival.write({"id": np.arange(7)}, append=append)

    proxy.fault = overtake
    with pytest.raises(BlockingIOError, match="another writer"):
        store.write(IDS, append=append)
    assert len(rival.reader()) == 7 + 1000 * append and len(rival.names()) == 3 + 2 * append


def test_options_by_scheme_hold_for_its_other_name(store):
    storage = Storage({"s3": store.options}, {})
    # This comes first, so that no request can go to any other endpoint.
    with storage.path("s3a://bucket/x").driver() as driver:
        assert driver.endpoint_url == store.options["endpoint_url"]
    tfs.write(
        IDS, store.root.replace("s3:", "s3a:") + "/out", storage_options={"s3": store.options}
    )
    assert len(store.reader()) == 1000


def test_an_append_goes_on_after_a_first_write_was_killed(store, proxy, fork, tmp_path):
    def kill(request):
        if is_manifest_put(request):
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
            return "drop"

    proxy.fault = kill
    fork(f"""
import pathlib
pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
tfs.write({{"id": [1]}}, "{store.root}/out", append=True, storage_options={store.options})
""")
    proxy.fault = lambda request: None
    assert any(".tfrecord" in name for name in store.names())
    with pytest.raises(FileNotFoundError, match="has not finished"):
        store.reader()
    assert store.write(IDS, append=True).num_records == 1000 and len(store.names()) == 3


def test_ctrl_c_aborts_the_uploads(store, proxy, fork, tmp_path):
    def interrupt(request):
        if "partNumber=3" in request.target:
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGINT)

    proxy.fault = interrupt
    status, _, error = fork(f"""
import itertools, numpy, pathlib, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
batches = itertools.repeat({{"x": numpy.zeros([100, 1000], "f4")}})
tfs.write(batches, "{store.root}/out", batched=True, storage_options={store.options})
""")
    assert (status, error) == (1, "KeyboardInterrupt\n")
    assert not store.names() and not unfinished_uploads(store)


def test_many_shards_take_bounded_memory(s3_port):
    store = Store("s3", servers.s3_options(s3_port))
    code = f"""
import itertools, resource, numpy, tf_serialize as tfs
def write(count, name):
    batches = itertools.repeat({{"x": numpy.ones([1000, 2500], "f4")}}, count)
    options = {{"batched": True, "num_shards": count, "storage_options": {store.options}}}
    tfs.write(batches, "{store.root}/" + name, **options)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
print(-write(1, "small") + write(60, "out"))
"""
    assert int(reference.run_python(code).stdout) < 300 and len(store.reader()) == 60_000


def test_a_listing_of_several_pages(store, proxy):
    store.write(IDS, num_shards=501)
    proxy.log.clear()
    assert store.reader("out/*.tfrecord").files == store.reader().files
    assert any("continuation-token" in request.target for request, _ in proxy.log)
    store.write(IDS, overwrite=True)
    assert len(store.names()) == 3


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_worker_fetches_about_its_own_part_in_large_ranges(store, proxy, shuffle, compression):
    values = np.random.default_rng(0).random([40_000, 500], np.float32)
    store.write(values, compression=compression, compression_level=compression and 0)
    proxy.log.clear()
    batches = store.reader().batches(512, shard=(1, 4), shuffle=shuffle)
    assert sum(map(len, batches)) == 10_000
    sizes = [size for request, size in proxy.log if request.method == "GET"]
    assert 0.25 <= sum(sizes) / values.nbytes < 0.36 and len(sizes) < 40


def test_ranges_are_fetched_several_at_once(store, proxy):
    store.write(blobs(300))
    reader, together = store.reader(), threading.Barrier(3)
    ranges = itertools.count()

    def meet(request):
        if ".tfrecord" in request.target and next(ranges) < 3:
            together.wait(30)

    proxy.fault = meet
    assert sum(len(batch["id"]) for batch in reader.batches(8)) == 300 and not together.broken


def test_credentials_stay_out_of_files_graphs_and_messages(store):
    store.write(IDS)
    reader = store.reader()
    graph = reader.dataset(8)._as_serialized_graph().numpy()
    assert store.root.encode() in graph
    texts = [graph, repr(reader).encode(), store.fs.cat_file(f"{store.root}/out/manifest.json")]
    wrong = "not-the-secret-value"
    with pytest.raises(PermissionError) as caught:
        tfs.write(IDS, f"{store.root}/other", storage_options=store.options | {"secret": wrong})
    texts.append(str(caught.getrepr(style="native")).encode())
    for secret in (servers.KEY, servers.SECRET, wrong):
        assert not any(secret.encode() in text for text in texts)


def test_a_bucket_that_is_absent_is_named_and_not_made(store):
    with pytest.raises(OSError, match="s3://absent/out"):
        tfs.Reader("s3://absent/out", storage_options=store.options)
    assert not store.fs.exists("absent")


def test_forked_workers_and_an_exit_in_the_middle(store):
    store.write(blobs(300))
    code = f"""
import multiprocessing, tf_serialize as tfs
reader = tfs.Reader("{store.root}/out", storage_options={store.options})
batches = reader.batches(8)
next(batches)
def total(part):
    return sum(int(batch["id"].sum()) for batch in reader.batches(8, shard=(part, 2)))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(sum(pool.map(total, range(2))))
later = reader.batches(8)
next(later)
"""
    result = reference.run_python(code)
    assert (result.stdout, result.stderr) == (f"{sum(range(300))}\n", "")
