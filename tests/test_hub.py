"""hf:// URLs, through huggingface_hub's own driver, on a mock of the Hub."""

import io
import socket

import mock_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants
from test_stores import blobs

import tf_serialize as tfs

ROOT = f"hf://datasets/{mock_hub.REPO}"


@pytest.fixture
def hub(monkeypatch):
    look_up = socket.getaddrinfo

    def only_this_machine(host, *arguments, **options):
        assert host == "127.0.0.1", f"the test must not reach {host}"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_this_machine)
    with mock_hub.Hub() as hub:
        # This is what HF_ENDPOINT would have set, when the library was imported.
        endpoint = hub.options["endpoint"]
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", mock_hub.TOKEN)
        yield hub


def upload(hub, data, folder, revision="main", **options):
    tfs.write(data, folder, overwrite=True, **options)
    files = {f"{folder.name}/{file.name}": file.read_bytes() for file in folder.iterdir()}
    hub.revisions[revision] = files


def parquet(ids):
    pq.write_table(pa.table({"id": ids}), content := io.BytesIO())
    return content.getvalue()


def test_an_output_is_read_in_ranges(hub, tmp_path):
    data = blobs(100)
    upload(hub, data, tmp_path / "out", num_shards=2)
    reader = tfs.Reader(f"{ROOT}/out", storage_options=hub.options)
    assert reader[7]["blob"] == data["blob"][7] and hub.bytes_served < 1_000_000
    assert [blob for batch in reader.batches(16) for blob in batch["blob"]] == list(data["blob"])


@pytest.mark.parametrize("cache", ["", "simplecache::"])
def test_each_call_sees_the_latest_commit(hub, tmp_path, cache):
    """With no options, calls would share a driver, which remembers its listings."""
    options = {"cache_storage": str(tmp_path / "cache")} if cache else None
    for first, count, shards in [(0, 5, 1), (5, 5, 1), (0, 50, 4)]:
        ids = np.arange(first, first + count)
        upload(hub, {"id": ids}, tmp_path / "out", num_shards=shards)
        reader = tfs.Reader(f"{cache}{ROOT}/out", storage_options=options)
        assert reader[:]["id"].tolist() == ids.tolist()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", [0, 1, 2, 3]),
        ("/data/*.parquet", [0, 1, 2, 3]),
        ("/**/[bc].parquet", [1, 2]),
        ("/data/d.parquet", [3]),
        ("@refs/convert/parquet/*.parquet", [9]),
        ("@v2/x.parquet", [9]),
    ],
)
def test_sources(hub, tmp_path, source, expected):
    hub.revisions["main"] = {f"data/{x}.parquet": parquet([n]) for n, x in enumerate("abcd")}
    hub.revisions["v2"] = hub.revisions["refs/convert/parquet"] = {"x.parquet": parquet([9])}
    tfs.write(ROOT + source, tmp_path / "out", storage_options=hub.options)
    assert tfs.Reader(tmp_path / "out")[:]["id"].tolist() == expected


def test_what_is_absent_or_private_is_named(hub, tmp_path):
    upload(hub, {"id": [1]}, tmp_path / "out")
    for path, token in [("/other", mock_hub.TOKEN), ("/out", "hf_wrong_token")]:
        with pytest.raises(FileNotFoundError, match=ROOT + path) as caught:
            tfs.Reader(ROOT + path, storage_options=hub.options | {"token": token})
        assert token not in str(caught.value)


def test_the_hub_is_no_output(hub):
    with pytest.raises(ValueError, match="only for reading"):
        tfs.write({"id": [1]}, f"{ROOT}/out", storage_options=hub.options)
