"""What is particular to Azure, on Azurite. test_stores.py has what all stores share."""

import gc
import re
import weakref

import numpy as np
import pytest
import reference
import servers
from test_protocol import at_request
from test_stores import IDS, Store, heavy

import tf_serialize as tfs
from tf_serialize._fs.storage import to_path

pytestmark = heavy


@pytest.fixture
def store(az_port):
    return Store("az", servers.azure_options(az_port))


@pytest.fixture
def proxy(az_port):
    with servers.Proxy(az_port) as proxy:
        yield proxy


@pytest.mark.parametrize("earlier", [[], [0]])
def test_of_two_appends_at_once_no_rows_are_lost(az_port, proxy, earlier):
    """A rival's whole append comes before each request in turn that changes something."""
    outcomes, through = set(), to_path("az://bucket", servers.azure_options(proxy.port))
    direct = to_path("az://bucket", servers.azure_options(az_port))
    for step in range(1, 20):
        name, winners = f"race-{len(earlier)}-{step}", []

        def append(root, row, name=name, winners=winners):
            tfs.write({"id": [row]}, root / name, append=True)
            winners.append(row)

        for row in earlier:
            append(direct, row)
        proxy.fault = at_request(step, lambda: append(direct, 2))
        try:
            append(through, 1)
        except BlockingIOError as error:
            assert "another writer" in str(error)
        assert sorted(tfs.Reader(direct / name)[:]["id"]) == sorted(winners)
        outcomes.add(frozenset(winners) - {0})
        if not proxy.fault.has_acted:
            break
    assert outcomes == {frozenset(each) for each in ([1], [2], [1, 2])}


@pytest.mark.parametrize(
    "host",
    [
        "abfs://bucket@{}.dfs.core.windows.net",
        "abfss://bucket@{}.blob.core.windows.net",
        "abfs://{}.dfs.core.windows.net/bucket",
    ],
)
def test_urls_that_name_the_account(store, host):
    """The connection string decides where the requests go."""
    root = store.root.replace("az://bucket", host.format(servers.AZURE_ACCOUNT))
    options = {"storage_options": {"az": store.options}}
    written = tfs.write(IDS, f"{root}/out", num_shards=2, **options)
    for pattern in ("out/*.tfrecord", "o?t", "**/part-*"):
        reader = tfs.Reader(f"{root}/{pattern}", **options)
        assert reader.files == written.files and len(reader) == 1000


def test_a_hash_sign_is_part_of_a_name(store):
    for number, name in enumerate(["a", "a#1", "a#2"]):
        store.write({"id": [number]}, name)
    assert store.reader("a*")[:]["id"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("end", ["success", "failed"])
def test_a_copy_is_awaited(store, proxy, end):
    """Azurite copies at once, so the proxy says that the copy is still under way."""
    states = ["pending", "pending", end]

    def headers(request):
        is_asked = request.method == "HEAD" and request.target.endswith("/x")
        return {"x-ms-copy-status": states.pop(0)} if is_asked else {}

    proxy.headers = headers
    source = to_path(store.put("staged", b"rows"), servers.azure_options(proxy.port))
    if end == "failed":
        with pytest.raises(OSError, match="copy has failed"):
            source.rename(source.parent / "x")
        assert store.names() == ["staged", "x"]
    else:
        source.rename(source.parent / "x")
        assert store.names() == ["x"]
    assert not states


def test_a_container_that_is_absent_and_a_key_that_is_wrong(store):
    with pytest.raises(FileNotFoundError, match="container does not exist"):
        tfs.write(IDS, "az://absent/out", storage_options=store.options)
    store.write(IDS)
    wrong = re.sub("AccountKey=[^;]*", "AccountKey=d3Jvbmc=", store.options["connection_string"])
    with pytest.raises(PermissionError) as caught:
        tfs.Reader(f"{store.root}/out", storage_options={"connection_string": wrong})
    assert "d3Jvbmc" not in str(caught.value)


def test_the_blocks_of_one_blob_are_few_and_small_enough():
    begun = to_path("az://bucket/x", servers.azure_options(1)).new_upload()
    sizes = np.array([begun.part_bytes(number) for number in range(50_000)])
    assert sizes.sum() > 500 << 30 and sizes.max() <= 4000 << 20


def test_a_forked_child_reads_and_exits(store):
    store.write(IDS)
    code = f"""
import os, signal, sys, tf_serialize as tfs
reader = tfs.Reader("{store.root}/out", storage_options={store.options})
is_child = not os.fork()
signal.alarm(60 if is_child else 0)
status = 0 if is_child else os.wait()[1]
print(status, reader[-1]["id"], flush=True)
"""
    finished = reference.run_python(code)
    assert (finished.stdout, finished.stderr) == ("0 999\n" * 2, "")


def test_the_driver_goes_with_its_path(store):
    path = to_path(store.put("x", b"x"), store.options)
    with path.driver() as driver:
        assert path.size() == 1
    driver = weakref.ref(driver)
    del path
    gc.collect()
    assert driver() is None
