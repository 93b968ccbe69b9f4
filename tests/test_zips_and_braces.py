"""Zip files as folders, and patterns with braces."""

import io
import pickle
import random
import struct
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_stores import Store

import tf_serialize as tfs
from tf_serialize._find import braces
from tf_serialize._fs import zip_archive
from tf_serialize._fs.storage import to_path

LINES = "".join(f'{{"id": {n}}}\n' for n in range(500))


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pack(name, files, method=zipfile.ZIP_DEFLATED):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(name, "w", method) as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    return name


def ids(source, **options):
    tfs.write(source, "out", overwrite=True, sync=False, **options)
    return tfs.Reader("out")[:]["id"].tolist()


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


TABLE = pa.table({"id": [1, 2]})


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.csv", b"id\n1\n2\n"),
        ("a.jsonl", b'{"id": 1}\n{"id": 2}\n'),
        ("a.parquet", saved(lambda file: pq.write_table(TABLE, file))),
        ("a.npz", saved(lambda file: np.savez(file, id=[1, 2]))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_zipped_table(name, content, method):
    files = {name: content, f"__MACOSX/._{name}": b"\0", ".DS_Store": b"\0", "README.md": "x"}
    assert ids(pack(f"{name}.zip", files, method)) == [1, 2]
    assert ids(Store("memory", {}).put("x.ZIP", Path(f"{name}.zip").read_bytes())) == [1, 2]


def test_a_zip_of_class_folders_is_as_if_unpacked():
    names = [f"pets/{s}/{c}/1.jpg" for s in ("train", "test") for c in ("cat", "été")]
    zipfile.ZipFile(pack("pets.zip", {name: name for name in names})).extractall("unpacked")
    for source in ("pets.zip", "unpacked"):
        manifests = tfs.write(source, f"{source}-out")
        assert manifests["test"].schema.class_names == {"label": ["cat", "été"]}
    for split in ("train", "test"):
        zipped, plain = (tfs.Reader(f"{s}-out", split=split) for s in ("pets.zip", "unpacked"))
        assert [zipped[0], zipped[1]] == [plain[0], plain[1]]


def test_zips_in_a_folder_give_splits_classes_and_partitions(cli):
    for number, split in enumerate(["train", "test"]):
        pack(f"in/{split}.csv.zip", {f"year=2020/{split}.csv": f"id\n{number}\n"})
    assert cli("convert", "in", "splits")[0] == 0
    assert tfs.Reader("splits", split="test")[0] == {"id": 1, "year": 2020}
    assert ids("in/*.zip") == [1, 0] and ids("in/{train,test}.csv.zip") == [0, 1]
    assert ids("in/test.csv.zip/*/*.csv") == [1]
    pack("texts/pos.zip", {"a\\1.txt": "good"})
    pack("texts/neg.zip", {"./1.txt": "bad"})
    assert tfs.write("texts", "t", text="files").schema.class_names == {"label": ["neg", "pos"]}
    assert tfs.Reader("t")[:]["path"].tolist() == ["neg/1.txt", "pos/a/1.txt"]


def test_a_zip_beside_its_own_content_is_refused():
    zipfile.ZipFile(pack("in/all.zip", {"a.jsonl": LINES})).extractall("in")
    for source in ("in", "in/*"):
        with pytest.raises(ValueError, match=r"a copy of a\.jsonl"):
            ids(source)
    assert len(ids("in/*.zip")) == 500


@pytest.mark.parametrize("has_manifest", [True, False])
def test_zipped_records(cli, has_manifest):
    tfs.write({"id": np.arange(99)}, "own", num_shards=3 if has_manifest else 1)
    files = Path("own").glob("*" if has_manifest else "*.tfrecord")
    reader = tfs.Reader(pack("own.zip", {file.name: file.read_bytes() for file in files}))
    assert pickle.loads(pickle.dumps(reader))[:]["id"].tolist() == ids("own.zip") == [*range(99)]
    assert [int(row["id"]) for row in reader.dataset()] == [*range(99)]
    assert cli("verify", "own.zip")[0] == cli("inspect", "own.zip")[0] == 0
    assert "cannot read inside a zip" in cli("inspect", "own.zip", "--code")[2]


def test_a_replaced_zip_is_read_anew():
    for number in range(2):
        assert ids(pack("a.zip", {"a.jsonl": f'{{"id": {number}}}'})) == [number]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("size", [0, 1000, 99_000, 99_001])
def test_any_range_of_a_member(monkeypatch, method, size):
    monkeypatch.setattr(zip_archive, "BLOCK_BYTES", 1000)
    rng = random.Random(size)
    content = (bytes(size // 3) + rng.randbytes(size // 3)).ljust(size, b"a")
    member = to_path(f"zip://a::{pack('a.zip', {'a': content}, method)}")
    for _ in range(200):
        offset, length = rng.randrange(size + 9), rng.randrange(3000)
        assert member.read_range(offset, length) == content[offset : offset + length]
    assert member.read_bytes() == content


@pytest.mark.parametrize(
    ("field", "form", "value", "message"),
    [
        (8, "<H", 1, "is encrypted"),
        (10, "<H", 9, "is compressed with another method"),
        (16, "<I", 0, "is damaged: it fails its CRC"),
        (20, "<I", 50, "is cut short"),
        (24, "<I", 0, "inflates past its stated size"),
        (24, "<I", 10, "inflates past its stated size of 10 bytes"),
        (24, "<I", 2**31, "is cut short"),
        (38, "<I", 0o120777 << 16, "is a link"),
        (46, "c", b"b", "is damaged: its header"),
    ],
)
def test_a_bad_member_is_named(field, form, value, message):
    content = bytearray(Path(pack("a.zip", {"a.jsonl": LINES})).read_bytes())
    struct.pack_into(form, content, content.rindex(b"PK\1\2") + field, value)
    Path("a.zip").write_bytes(content)
    with pytest.raises(ValueError, match=rf"a\.zip: its member .\.jsonl {message}"):
        ids("a.zip")
    assert not Path("out").exists()


def test_a_changed_value_in_zipped_parquet_is_found():
    table = pa.table({"id": [0x1122334455]})
    content = saved(lambda file: pq.write_table(table, file, compression="none"))
    path = Path(pack("a.zip", {"a.parquet": content}, zipfile.ZIP_STORED))
    path.write_bytes(path.read_bytes().replace(b"\x55\x44\x33", b"\x56\x44\x33"))
    with pytest.raises(ValueError, match=r"a\.parquet is damaged: it fails its CRC"):
        ids("a.zip")


def test_bad_zips_are_refused():
    inner = Path(pack("inner.zip", {"a.jsonl": LINES})).read_bytes()
    outer = Path(pack("outer.zip", {"inner.zip": inner}, zipfile.ZIP_STORED)).read_bytes()
    for cut in (inner[:-30], b"", outer[: outer.rindex(b"PK\1\2")]):
        Path("cut.zip").write_bytes(cut)
        with pytest.raises(ValueError, match=r"cut\.zip is cut short"):
            ids("cut.zip")
    for source, message in [
        ("outer.zip", "a zip inside a zip"),
        (pack("up.zip", {"../a.jsonl": LINES}), "lies outside"),
        (pack("twice.zip", {"a.jsonl": LINES, "./a.jsonl": LINES}), "two members named"),
        (pack("both.zip", {"a": LINES, "a/b": LINES}), "both a file and a folder"),
    ]:
        with pytest.raises(ValueError, match=message):
            ids(source)


@pytest.mark.parametrize(
    "pattern", ["s-{000..011}.tar", "{8..11}", "{3..01}", "{0..10}", "{a,,b}-{1..2}/x{1}"]
)
def test_braces_expand_as_in_bash(pattern):
    shown = subprocess.check_output(["bash", "-c", f"echo /none/{pattern}"], text=True)
    assert list(map(str, braces.expanded(to_path(f"/none/{pattern}")))) == shown.split()


def test_a_range_of_tars_must_be_whole():
    for number in range(3):
        with tarfile.open(f"shard-{number:03}.tar", "w") as tar:
            header = tarfile.TarInfo(f"{number}.id")
            header.size = 1
            tar.addfile(header, io.BytesIO(b"%d" % number))
    assert ids("shard-{000..001}.tar") == [0, 1]
    with pytest.raises(FileNotFoundError, match=r"shard-003\.tar"):
        ids("shard-{000..003}.tar")
    for huge in ("{0..99999999999999999999999}", "{0..999}{0..999}"):
        with pytest.raises(ValueError, match="over 100,000 paths"):
            ids(huge)


def test_braces_wherever_patterns_work(cli):
    store = Store("memory", {})
    Path("{1..2}").mkdir()
    for number in (9, 10):
        tfs.write({"id": np.array([number])}, name := f"{{1..2}}/x{number}.tfrecord")
        store.put(f"x{number}.tfrecord", Path(name).read_bytes())
    for pattern in ("{1..2}/x{9..10}.tfrecord", store.root + "/x{9..10}.tfrecord"):
        assert tfs.Reader(pattern)[:]["id"].tolist() == ids(pattern) == [9, 10]
        assert cli("verify", pattern)[0] == 0
    assert sorted(int(row["id"]) for row in tfs.read("{1..2}/x{9..10}.tfrecord")) == [9, 10]
    Path("a{1,2}.jsonl").write_text('{"id": 7}')
    assert ids("a{1,2}.jsonl") == [7]
