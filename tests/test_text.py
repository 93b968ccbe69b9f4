"""Plain text as a source. Python's own `open` says what the lines are."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
from pathlib import Path

import pytest

import tf_serialize as tfs
from tf_serialize._sources import text

BOOK = "Chapter 1\n\nIt was, they said, a dark night.\n  \nÉté 😀\x0c\u2028 ends\nno end"


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def lines(source):
    tfs.write(source, "out", text="lines", overwrite=True, sync=False)
    return tfs.Reader("out")[:]["text"].tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_book_gives_a_row_for_each_line(encoding, end):
    make({"book.txt": ("\ufeff" + BOOK.replace("\n", end)).encode(encoding)})
    assert lines("book.txt") == BOOK.split("\n")


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(ending, module):
    packed = module.compress(BOOK.encode())
    make({f"book.{ending}": packed, f"cut.{ending}": packed[:-5]})
    assert lines(f"book.{ending}") == BOOK.split("\n")
    with pytest.raises(ValueError, match=f"cut.{ending} is cut short"):
        lines(f"cut.{ending}")


def test_the_edges_of_blocks_and_files_change_nothing(monkeypatch):
    rng, expected = random.Random(0), []
    for number in range(200):
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
        content = "".join(rng.choices("ab é😀\r\n\n", k=rng.randrange(30)))
        make({f"in/{number:03}.txt": content.encode(encoding)})
        with open(f"in/{number:03}.txt", encoding=encoding) as file:
            expected += [line.removesuffix("\n") for line in file]
    for size in (5, 8, 1 << 20):
        monkeypatch.setattr(text, "_BLOCK_BYTES", size)
        assert lines("in") == expected


@pytest.mark.parametrize("size", [5, 1 << 20])
@pytest.mark.parametrize("kind", ["lines", "files"])
@pytest.mark.parametrize("bad", [b"caf\xe9\nz", b"\xc3"])
def test_invalid_text_names_its_file_and_line(monkeypatch, size, kind, bad):
    monkeypatch.setattr(text, "_BLOCK_BYTES", size)
    make({"in/a.txt": "x\n", "in/b.txt": "é\r\n\r\nabc\r".encode() + bad})
    with pytest.raises(ValueError, match=r"b\.txt, line 4: it is not UTF-8"):
        tfs.write("in", "out", text=kind)
    assert not Path("out").exists()


def test_what_only_passes_for_utf8_is_refused():
    with tarfile.open("a.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("a.txt"), io.BytesIO())
    make({"a.txt": "one\ntwo".encode("utf-16-le")})
    for name in ("a.tar", "a.txt"):
        with pytest.raises(ValueError, match="binary data, or UTF-16 with no BOM"):
            lines(name)


@pytest.mark.parametrize("kind", ["lines", "files"])
def test_a_row_past_the_limit_is_refused(monkeypatch, kind):
    monkeypatch.setattr(text, "MAX_ROW_BYTES", 10)
    make({"a.txt": "x" * 11})
    with pytest.raises(ValueError, match=r"a\.txt .* past the 2 GiB"):
        tfs.write("a.txt", "out", text=kind)


def test_names_give_splits_and_any_ending_will_do():
    make({"w/wiki.train.raw": "a\nb\n", "w/wiki.test.raw": "c\n", "w/README.md": "no"})
    counts = {name: m.num_records for name, m in tfs.write("w", "splits", text="lines").items()}
    assert counts == {"test": 1, "train": 2}
    make({"d/a.md": "a", "d/b.py": "b"})
    with pytest.raises(ValueError, match="ends unlike"):
        lines("d")
    assert lines("d/*") == ["a", "b"]


REVIEWS = {"pos/1.txt": "Good, very good.\r\nYes\r\n", "pos/2.txt": "", "neg/1.txt": "\ufeffBad"}


def test_a_folder_of_texts_has_classes():
    make({f"in/{name}": content for name, content in REVIEWS.items()})
    assert tfs.write("in", "out", text="files").schema.class_names == {"label": ["neg", "pos"]}
    assert [tfs.Reader("out")[n] for n in range(3)] == [
        {"text": "Bad", "path": "neg/1.txt", "label": 0},
        {"text": "Good, very good.\nYes\n", "path": "pos/1.txt", "label": 1},
        {"text": "", "path": "pos/2.txt", "label": 1},
    ]
    make({"in/metadata.csv": "file_name,stars\npos/1.txt,5\npos/2.txt,4\nneg/1.txt,1\n"})
    tfs.write("in", "stars", text="files")
    assert tfs.Reader("stars")[:]["stars"].tolist() == [1, 5, 4]
    tfs.write("in/neg/1.txt", "one", text="files")
    assert tfs.Reader("one")[0] == {"text": "Bad", "path": "1.txt"}


def test_a_pattern_chooses_texts_and_keeps_their_splits_and_classes():
    make({f"in/{s}/{name}": own for s in ("train", "test") for name, own in REVIEWS.items()})
    make({"in/imdb.vocab": "a", "in/train/urls_pos.txt": "b"})
    with pytest.raises(ValueError, match=r"imdb\.vocab is in none"):
        tfs.write("in", "out", text="files")
    assert sorted(tfs.write("in/*/{pos,neg}/*.txt", "out", text="files")) == ["test", "train"]
    assert tfs.Reader("out", split="test")[:]["label"].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    "files",
    [
        {"in/book.txt": BOOK},
        {"in/book.txt": "One line\nand another\n"},
        {"in/book.txt": b"caf\xe9, ol\xe9\n"},
        {"in/book": BOOK},
        {"in/a.md": BOOK},
        {f"in/{name}": content for name, content in REVIEWS.items()},
        {"in/pos/1.txt": "good,fine", "in/neg/1.txt": "bad,awful"},
    ],
)
def test_without_the_option_a_refusal_names_it(files, cli):
    make(files)
    with pytest.raises((ValueError, FileNotFoundError), match=r'text="lines".*text="files"'):
        tfs.write("in", "out")
    status, _, error = cli("convert", "in", "out")
    assert status == 1 and "--text lines" in error


def test_the_option_is_only_for_files(cli):
    with pytest.raises(ValueError, match="`text`"):
        tfs.write([{"text": "a"}], "out", text="lines")
    make({"book.txt": BOOK})
    with pytest.raises(ValueError, match="`csv_options`"):
        tfs.write("book.txt", "out", text="lines", csv_options={"header": False})
    assert cli("convert", "book.txt", "out", "--text", "lines")[0] == 0
    assert tfs.Reader("out")[:]["text"].tolist() == BOOK.split("\n")
    for more in (["x.jsonl"], ["again"], ["again", "--skip-damaged"]):
        assert cli("convert", "out", *more, "--text", "lines")[0] == 1
