"""`tf-serialize index` saves the scan of other tools' files."""

import functools
import gzip
import json
import os
import pickle
import shutil
import struct
import zlib
from pathlib import Path

import fsspec
import numpy as np
import pytest
import reference
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from isal import igzip
from sweeps import heavy_but
from zlib_ng import gzip_ng

import tf_serialize as tfs
from tf_serialize._format import saved_scan, shards
from tf_serialize._fs.storage import to_path
from tf_serialize._native.scan import extend_crc

NAME = "data/train-00000-of-00001.tfrecord"


@functools.cache
def examples(count, size=10, key="id"):
    """Their text shrinks a lot, a little and not at all, which gives every kind of block."""
    rng = np.random.default_rng(0)
    texts = (rng.integers(0, (2, 20, 256)[n // 300 % 3], size, np.uint8) for n in range(count))
    return [
        reference.example({key: np.array([n]), "text": np.array([text.tobytes()], object)})
        for n, text in enumerate(texts)
    ]


def stock_bytes(records):
    reference.stock_write("scratch", records)
    return Path("scratch").read_bytes()


def put(content, name=NAME):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_bytes(content)


def index_of(name=NAME):
    return Path(saved_scan.path_for(to_path(name, None)).text)


def gzipped(plain):
    return gzip.compress(plain, 4)


def in_members(compress, size):
    def joined(plain):
        pieces = (plain[at : at + size] for at in range(0, len(plain), size))
        return b"".join(compress(piece) + compress(b"") for piece in pieces)

    return joined


def with_fixed_codes(plain):
    deflater = zlib.compressobj(6, zlib.DEFLATED, 31, 9, zlib.Z_FIXED)
    return deflater.compress(plain) + deflater.flush()


FORMS = {
    "plain": bytes,
    "gzip": gzipped,
    "zlib": zlib.compress,
    "stored": lambda plain: gzip.compress(plain, 0),
    "fixed": with_fixed_codes,
    "one block": lambda plain: gzip_ng.compress(plain, 1),
    "isal": igzip.compress,
    "gzip members": in_members(gzipped, 300_001),
    "small members": in_members(gzipped, 4096),
    "zlib streams": in_members(zlib.compress, 512 << 10),
}


@pytest.fixture
def scans(monkeypatch):
    """Lists the files that Python has scanned."""
    scanned, scan_file = [], shards.scan_file
    monkeypatch.setattr(shards, "scan_file", lambda *a: scanned.append(a[0]) or scan_file(*a))
    return scanned


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("form", heavy_but(FORMS, "plain", "zlib", "gzip members"))
def test_indexed_files_give_the_same_rows_without_a_scan(cli, scans, form):
    records = examples(3000, 2000)
    put(content := FORMS[form](stock_bytes(records)))
    before = tfs.Reader("data")
    order = next(before.batches(3000, shuffle=True))["id"].tolist()
    assert cli("index", "data")[1].startswith("Indexed 3,000 records in 1 file")
    assert Path(NAME).read_bytes() == content
    assert index_of().stat().st_size < len(content) / 10
    scans.clear()
    start = bytes_read()
    reader = pickle.loads(pickle.dumps(tfs.Reader("data")))
    assert reader[-1]["id"] == 2999 and bytes_read() - start < len(content) / 3
    assert reader.schema == before.schema and len(reader) == 3000
    for row in range(0, 3000, 37):
        stored = tf.train.Example.FromString(records[row]).features.feature["text"]
        assert reader[row]["text"] == stored.bytes_list.value[0]
    assert next(reader.batches(3000, shuffle=True))["id"].tolist() == order
    assert json.loads(cli("inspect", "data", "--row", 2000, "--json")[1])["id"] == [2000]
    assert cli("inspect", "data")[0] == 0 and not scans
    assert "saved index" not in cli("verify", "data")[2]


@pytest.mark.heavy
def test_read_and_the_op_of_another_process_need_no_scan(cli, scans, fork):
    put(content := gzipped(stock_bytes(examples(3000, 2000))))
    cli("index", "data")
    scans.clear()
    assert len(tfs.read("data", batch_size=100)) == 30
    dataset = tfs.Reader("data").dataset(1, start=1000)
    Path("graph").write_bytes(dataset._as_serialized_graph().numpy())
    Path("spec").write_bytes(pickle.dumps(dataset.element_spec))
    # Only a scan would come upon the stream's checksum.
    put(content[:-8] + bytes(8))
    code = """if True:
        import pickle, tensorflow as tf
        os.chdir(sys.argv[1])
        variant = tf.raw_ops.DatasetFromGraph(graph_def=open("graph", "rb").read())
        rows = tf.data.experimental.from_variant(variant, pickle.load(open("spec", "rb")))
        print(int(next(iter(rows))["id"][0]))
    """
    assert fork(code, Path.cwd()).stdout == "1000\n" and not scans


def test_indexes_match_no_usual_pattern_and_are_made_once(cli):
    put(stock_bytes(examples(5)))
    cli("index", "data")
    assert sorted(os.listdir("data")) == [index_of().name, Path(NAME).name]
    for pattern in ("*.tfrecord*", "*-of-*", "train*", "*train*", "*0*"):
        assert tf.io.gfile.glob(f"data/{pattern}") == [NAME]
    assert len(tfs.Reader("data/*")) == 5
    assert cli("index", "data/*")[1] == "1 file had an index already\n"
    with pytest.raises(FileExistsError, match="no manifest"):
        tfs.write({"id": [1]}, NAME, overwrite=True)


@pytest.mark.parametrize("form", ["plain", "stored"])
@pytest.mark.parametrize("is_copied", [False, True])
def test_a_change_that_keeps_the_size_the_mtime_and_both_ends(cli, form, is_copied):
    records = list(examples(2000))
    put(FORMS[form](stock_bytes(records)))
    cli("index", "data")
    pickled, status = pickle.dumps(tfs.Reader("data")), os.stat(NAME)
    size = len(records[1000]) + len(records[1001]) + 16
    merged = (reference.example({"new": np.array([b"x" * n], object)}) for n in range(size))
    records[1000:1002] = [next(record for record in merged if len(record) == size)]
    put(FORMS[form](stock_bytes(records)))
    os.utime(NAME, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert os.stat(NAME).st_size == status.st_size
    reader = tfs.Reader(shutil.copytree("data", "copy") if is_copied else "data")
    assert len(reader) == 1999 and "new" in reader[1000]
    with pytest.raises(OSError, match="replaced"):
        pickle.loads(pickled)[1000]
    status, _, error = cli("verify", "data")
    assert status == 1 and "is stale" in error
    assert cli("index", "data")[1].startswith("Indexed 1,999") and cli("verify", "data")[0] == 0


@pytest.mark.parametrize("form", ["plain", "gzip", "zlib"])
def test_a_copied_folder_keeps_its_indexes(cli, scans, form):
    put(FORMS[form](stock_bytes(examples(100))))
    cli("index", "data")
    shutil.copytree("data", "copy", copy_function=shutil.copyfile)
    scans.clear()
    assert tfs.Reader("copy")[99]["id"] == 99 and not scans


def test_urls(cli, scans, tmp_path):
    url, store = f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    store.pipe(f"{url}/a.tfrecord", gzipped(stock_bytes(examples(2000, 1000))))
    store.pipe(f"{url}/b.tfrecord", stock_bytes(examples(3)))
    assert cli("index", url)[0] == 0 and len(store.find(url)) == 4
    scans.clear()
    assert tfs.Reader(url)[[1999, 2002]]["id"].tolist() == [1999, 2] and not scans
    assert cli("verify", url)[0] == 0
    store.pipe(f"{url}/b.tfrecord", stock_bytes(examples(3, key="di")))
    assert tfs.Reader(url)[2002]["di"] == 2


def test_records_that_are_not_examples_and_files_without_records(cli, scans):
    put(stock_bytes([b"\xff", b"other"]))
    put(b"", "data/train-1.tfrecord")
    assert cli("index", "data")[0] == 0 and cli("verify", "data")[0] == 0
    scans.clear()
    assert cli("convert", "data", "out.tfrecord")[0] == 0
    assert reference.stock_records("out.tfrecord") == [b"\xff", b"other"]
    with pytest.raises(ValueError, match="record 0"):
        tfs.Reader("data")
    assert not scans


def test_our_own_outputs(cli):
    shutil.copytree(Path(__file__).parent / "stored/v1/output", "old")
    before = tfs.Reader("old").to_arrow()
    assert "in 2 files" in cli("index", "old")[1] and cli("verify", "old")[0] == 0
    reader = tfs.Reader("old")
    assert all(reader._records.files.index_paths) and str(reader.to_arrow()) == str(before)
    tfs.write({"id": [1]}, "new")
    assert cli("index", "new")[1] == "1 file had an index already\n"


def test_one_split_or_all(cli):
    put(stock_bytes(examples(5)), "data/train.tfrecord")
    put(stock_bytes(examples(2)), "data/test.tfrecord")
    assert cli("index", "data", "--split", "test")[1].startswith("Indexed 2 records")
    assert "Split train: Indexed 5 records" in cli("index", "data")[1]
    assert cli("verify", "data", "--split", "test")[1].startswith("OK: 2 records")
    assert cli("inspect", "data", "--split", "train")[1].startswith("5 records")
    assert cli("inspect", "data", "--split", "train", "--row", 4)[0] == 0
    assert cli("convert", "data", "out", "--split", "test")[0] == 0 and len(tfs.Reader("out")) == 2
    assert cli("convert", "data", "out.jsonl", "--split", "train")[1].startswith("Wrote 5")
    assert "--split" in cli("convert", "data", "all.jsonl")[2]
    assert "--split" in cli("inspect", "data", "--row", 0)[2]
    assert "but no 'dev'" in cli("index", "data", "--split", "dev")[2]
    Path("train.csv").write_text("a\n1\n2\n")
    Path("test.csv").write_text("a\n3\n")
    os.mkdir("tables")
    for name in ("train.csv", "test.csv"):
        shutil.move(name, "tables")
    assert cli("convert", "tables", "csv", "--split", "test")[0] == 0
    assert tfs.Reader("csv")[:]["a"].tolist() == [3]


def test_a_damaged_file_gets_no_index_but_the_others_do(cli):
    put(stock_bytes(examples(5))[:-1], "data/a.tfrecord")
    put(stock_bytes(examples(5)), "data/b.tfrecord")
    status, out, error = cli("index", "data")
    assert status == 1 and "in 1 file" in out and "--skip-damaged" in error
    assert len(os.listdir("data")) == 3


def test_a_damaged_index_is_rescanned_or_named(cli):
    put(gzipped(stock_bytes(examples(700, 1000))))
    cli("index", "data")
    sound = index_of().read_bytes()
    places = [0, 400, *range(len(sound) - 520, len(sound), 13)]
    flipped = (sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in places)
    for content in (b"", sound[:-1], sound[1:], *flipped):
        index_of().write_bytes(content)
        try:
            assert tfs.Reader("data")[[0, -1]]["id"].tolist() == [0, 699]
        except OSError as error:
            assert "tf-serialize index" in str(error)
        assert "tf-serialize index" in cli("verify", "data")[2]
    index_of().write_bytes(b"\xff" + sound[1:])
    assert cli("index", "data")[0] == 0 and index_of().read_bytes() == sound


ABSURD = st.sampled_from([None, -1, 2**40, 2**63, 2**70, 1.5, "x", [], [[]], {}, {"a": 1}])


@settings(max_examples=100, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_an_absurd_description_with_the_right_checksum(cli, data):
    if not os.path.exists("sound"):
        put(stock_bytes(examples(5)))
        cli("index", "data")
        shutil.copy(index_of(), "sound")
    sound = Path("sound").read_bytes()
    start = len(sound) - 16 - struct.unpack("<I", sound[-16:-12])[0]
    fields = json.loads(sound[start:-16])
    summary, key = fields["summary"], fields["surveyed"]["keys"][0]
    places = [(fields, name) for name in fields if name != "surveyed"]
    places += [(summary, name) for name in summary] + [(key, 3), (key, 6), (key, 1)]
    holder, name = data.draw(st.sampled_from(places))
    holder[name] = data.draw(ABSURD)
    text = json.dumps(fields).encode()
    footer = struct.pack("<II8s", len(text), extend_crc(0, text), b"tfsscan1")
    index_of().write_bytes(sound[:start] + text + footer)
    assert tfs.Reader("data")[:]["id"].tolist() == [0, 1, 2, 3, 4]
