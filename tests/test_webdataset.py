"""WebDataset's tars, against its own writer and reader."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import tracemalloc

import fsspec
import pyarrow as pa
import pytest
import reference
import webdataset
from sweeps import seeds
from webdataset import tariterators

import tf_serialize as tfs
from tf_serialize._columns.options import DataOptions
from tf_serialize._fs.paths import LocalPath
from tf_serialize._sources.webdataset import tar_blocks

SAMPLES = [
    {
        "__key__": f"v1.0/{'é' * 60}/{number:03}",
        "JPG": bytes([number, 0, 255]),
        "seg.png": b"",
        "txt": f"é {number}\n",
        "note.txt.gz": "packed",
        "cls": number - 1,
        "json": {"id": 2**53 + number, "box": {"x": [0.1] * number}},
    }
    for number in range(1, 4)
]


def their_tar(samples=SAMPLES):
    file = io.BytesIO()
    with webdataset.TarWriter(file, mtime=0) as writer:
        for sample in samples:
            writer.write(sample)
    return file.getvalue()


def their_rows(content):
    files = tariterators.tar_file_expander([{"url": "", "stream": io.BytesIO(content)}])
    rows = map(webdataset.autodecode.Decoder([]), tariterators.group_by_keys(files))
    return [{key: value for key, value in row.items() if key != "__url__"} for row in rows]


def tar_of(*members, form=tarfile.PAX_FORMAT):
    """A member is a name, or the attributes of its header."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as archive:
        for member in members:
            header = tarfile.TarInfo()
            fields = {"name": member, "size": 1} if isinstance(member, str) else member
            for name, value in fields.items():
                setattr(header, name, value)
            archive.addfile(header, io.BytesIO(b"1" * header.size))
    return file.getvalue()


@pytest.fixture
def rows_of(tmp_path):
    def read(content, **options):
        (tmp_path / "in.tar").write_bytes(content)
        blocks = tar_blocks(LocalPath(str(tmp_path / "in.tar")), DataOptions(**options))
        return [row for block in blocks for row in block.rows]

    return read


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("in.tar", bytes),
        ("in.tar", gzip.compress),
        ("in.TAR.GZ", gzip.compress),
        ("in.tgz", gzip.compress),
        ("in.tar.bz2", bz2.compress),
        ("in.tar.xz", lzma.compress),
        ("in.tar.zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
    ],
)
@pytest.mark.parametrize("is_url", [False, True])
def test_the_samples_are_those_of_webdataset(tmp_path, name, compress, is_url):
    path = f"memory://{tmp_path.name}/{name}" if is_url else str(tmp_path / name)
    with fsspec.open(path, "wb") as file:
        file.write(compress(their_tar()))
    tfs.write(path, tmp_path / "out", sync=False)
    assert tfs.Reader(tmp_path / "out").to_arrow().to_pylist() == their_rows(their_tar())
    assert {each.name for each in tmp_path.iterdir()} <= {name, "out"}


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_names_are_grouped_as_webdataset_does(rows_of, form):
    folder = {"name": "a", "type": tarfile.DIRTYPE}
    names = ["__meta__", "__x__/a.txt", "./1.Cls", "./1.a.b.ID", "a/2.txt", "a/2.npy.x", "README"]
    content = tar_of(folder, *names, "3.jsn", "3.x", "a/2.txt", "a/2.npy.x", form=form)
    assert rows_of(content) == their_rows(content)


def test_what_macos_adds_is_left_out(rows_of):
    content = tar_of("a/._1.jpg", "a/1.jpg", "a/._1.cls", "a/1.cls", "a/.DS_Store")
    assert rows_of(content) == [{"__key__": "a/1", "jpg": b"1", "cls": 1}]


def test_a_note_is_left_out_unless_it_is_part_of_a_sample(rows_of):
    names = ["readme.md", "__MACOSX/1.jpg", ".git/HEAD", "license.jpg", "license.txt", "_1.py"]
    assert rows_of(tar_of(*names, "Thumbs.db")) == [
        {"__key__": "license", "jpg": b"1", "txt": "1"},
        {"__key__": "_1", "py": b"1"},
    ]


def test_a_tar_of_a_hidden_folder_is_not_taken_for_empty(rows_of):
    with pytest.raises(ValueError, match=r"only members that are left out, as \.cache/1\.jpg"):
        rows_of(tar_of(".cache/1.jpg"))


def test_shards_by_folder_and_by_pattern(tmp_path):
    (tmp_path / "in").mkdir()
    for split in ("train", "val"):
        pattern = str(tmp_path / "in" / f"{split}-%03d.tar")
        with webdataset.ShardWriter(pattern, maxcount=2, verbose=0) as writer:
            for number in range(5):
                writer.write({"__key__": str(number), f"{split}.cls": number})
    manifests = tfs.write(tmp_path / "in", tmp_path / "out")
    assert {name: m.num_records for name, m in manifests.items()} == {"train": 5, "val": 5}
    joined = tfs.write(tmp_path / "in/*.tar", tmp_path / "all", columns=["val.cls"])
    assert reference.stored_values(joined.files) == [{}] * 5 + [{"val.cls": [n]} for n in range(5)]


def test_a_member_that_cannot_be_decoded_can_be_kept(tmp_path):
    (tmp_path / "in.tar").write_bytes(their_tar([{"__key__": "a", "cls": b"cat"}]))
    with pytest.raises(ValueError, match=r"in\.tar, a\.cls: .*schema=\{'cls': 'string'\}"):
        tfs.write(tmp_path / "in.tar", tmp_path / "out")
    tfs.write(tmp_path / "in.tar", tmp_path / "out", schema={"cls": "string"})
    assert tfs.Reader(tmp_path / "out")[0]["cls"] == "cat"


def test_a_tar_that_is_cut_anywhere_is_refused(rows_of):
    content = their_tar(SAMPLES[:1])
    end = -(-len(content.rstrip(b"\0")) // 512) * 512 + 1024
    for size in {*range(0, end, 256), *range(1, end, 509), end - 1}:
        with pytest.raises(ValueError, match=r"in\.tar.*(cut short|damaged)"):
            rows_of(content[:size])
    with pytest.raises(ValueError, match="cut short"):
        rows_of(gzip.compress(content)[:-4])


def header_of(size, kind=tarfile.REGTYPE):
    header = tarfile.TarInfo("9.jpg")
    header.size, header.type = size, kind
    return header.tobuf(tarfile.GNU_FORMAT)


TWO = tar_of("1.jpg", "2.jpg")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TWO[:1024] + b"x" + TWO[1025:], "a header is damaged"),
        (TWO[:1024] + bytes(512) + TWO[1536:], "more follows its end"),
        (TWO + TWO, "more follows its end"),
        (b"some text\n" * 500, "no tar"),
        (header_of(2**60) + TWO, "2 GiB"),
        (header_of(2**31 - 2) + TWO, "cut short"),
        (TWO[:1024] + header_of(-512) + TWO, "damaged"),
        (header_of(2**40, tarfile.XHDTYPE) + TWO, "headers take over"),
        (header_of(2**30, tarfile.GNUTYPE_LONGNAME) + TWO, "headers take over"),
        (header_of(0, tarfile.XGLTYPE) * 2000 + TWO, "headers take over"),
        (header_of(0, tarfile.GNUTYPE_SPARSE) + TWO, "sparse"),
        (tar_of({"name": "1.jpg", "pax_headers": {"GNU.sparse.map": "0,1"}}), "sparse"),
        (tar_of({"name": "1.jpg", "type": tarfile.SYMTYPE, "linkname": "x"}), "a link"),
        (tar_of("1.jpg", {"name": "2.jpg", "type": tarfile.LNKTYPE, "linkname": "1.jpg"}), "link"),
        (tar_of("1.jpg", "1.JPG"), "two members"),
        (tar_of("1.jpg", "2.jpg", "1.cls", "2.cls"), "'1' are not next to each other"),
        (tar_of("cat/1.jpg", "dog/2.jpg"), "packed folder.*classes.*'__key__'"),
        (tar_of("train/1.jpg", "train/1.cls", "test/1.jpg", "test/1.cls"), "splits test, train"),
        (tar_of("a.csv", "b.csv"), "packed folder"),
        (tar_of(*(f"cat.{n}.jpg" for n in range(300))), "packed folder"),
        (tar_of("1.jpg", "labels"), "no extension"),
    ],
    ids=range(21),
)
def test_what_is_damaged_or_no_webdataset_takes_no_memory(rows_of, content, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"in\.tar.*{message}"):
            rows_of(content)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_files_that_stand_alone_may_be_a_webdataset(rows_of):
    assert rows_of(TWO) == their_rows(TWO)
    content = tar_of("cat/1.jpg", "dog/2.jpg")
    assert rows_of(content, columns=["__key__", "jpg"]) == their_rows(content)


@seeds(10)
def test_a_mutated_tar_gives_an_error_or_the_samples_of_webdataset(rows_of, seeds):
    original = their_tar(SAMPLES[:2])
    headers = [at for at in range(0, len(original), 512) if original[at + 257 :][:5] == b"ustar"]
    agreed = 0
    for dice in map(random.Random, seeds):
        content, at = bytearray(original), dice.choice(headers)
        place = at + dice.choice([dice.randrange(700), dice.randrange(124, 136), 156])
        content[place] = dice.choice([dice.randrange(256), *b"01257xgLKS\0\x80\xff"])
        if dice.random() < 0.8:
            # With a right checksum, the damage reaches the code behind that check.
            content[at + 148 : at + 156] = b" " * 8
            content[at + 148 : at + 155] = b"%06o\0" % sum(content[at : at + 512])
        try:
            rows = rows_of(content)
        except ValueError as error:
            assert "in.tar" in str(error)
            continue
        # WebDataset gives a name that is not UTF-8 as text, which no record can hold.
        if not any(isinstance(row["__key__"], bytes) for row in rows):
            assert rows == their_rows(content)
            agreed += 1
    assert agreed > len(seeds) / 4
