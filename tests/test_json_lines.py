import bz2
import gzip
import lzma
import os

import pyarrow as pa
import pytest
import reference

import tf_serialize as tfs
from tf_serialize._sources import json_lines

CLEAN = """{"id": 9007199254740993, "day": "2020-01-02", "v": 1, "in": {"tags": []}}
{"id": 2, "day": null, "v": 0.5, "in": {"tags": ["é\u2028"]}, "late": true}
""".encode()
ROWS = [
    {"id": [2**53 + 1], "day": [b"2020-01-02"], "v": [1.0], "in/tags": []},
    {"id": [2], "v": [0.5], "in/tags": ["é\u2028".encode()], "late": [1]},
]


@pytest.fixture(params=[1, 1 << 20], ids=["a line at a time", "one block"])
def convert(request, tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", request.param)

    def convert(data, name="in.jsonl", **options):
        (tmp_path / name).write_bytes(data)
        return reference.stored_values(
            tfs.write(tmp_path / name, tmp_path / "out", sync=False, **options).files
        )

    return convert


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("in.jsonl", CLEAN),
        ("in.NDJSON", b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n")),
        ("in.jsonl", b"\n" + CLEAN.replace(b"\n", b"\n \t\r\n\n")),
        ("in.jsonl", CLEAN.rstrip()),
        ("in.jsonl.gz", gzip.compress(CLEAN, mtime=0)),
        ("in.jsonl.bz2", bz2.compress(CLEAN)),
        ("in.jsonl.xz", lzma.compress(CLEAN)),
        ("in.jsonl.zst", pa.compress(CLEAN, "zstd", asbytes=True)),
    ],
    ids=range(8),
)
def test_as_people_save_it(convert, tmp_path, name, data):
    assert convert(data, name) == ROWS
    assert tfs.Reader(tmp_path / "out").to_arrow().schema.field("day").type == pa.string()


def test_kinds_widen_and_lists_of_objects_are_lists(convert):
    data = b'{"v": 12, "o": []}\n{"v": 0.25, "o": null}\n{"v": "x", "o": [{"a": 1}]}\n{"v": true}'
    with pytest.raises(ValueError, match=r"line 3: .*schema=\{'v': 'string'\}"):
        convert(data)
    assert convert(data, schema={"v": "string"}) == [
        {"v": [b"12"], "o/a": []},
        {"v": [b"0.25"]},
        {"v": [b"x"], "o/a": [1]},
        {"v": [b"true"]},
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"v": 1', "it is not JSON"),
        (b'{"v": 1} {"v": 2}', "it is not JSON"),
        (b"[1]", "not a JSON object"),
        (b'{"v": "\xe9"}', "not UTF-8"),
        (b'{"v": [1]}', "'v'"),
        (b'{"v": 123456789012345678901234567890}', "'v'.*neither int64 nor uint64"),
        (b'{"w": [1, null]}', "'w'.*fill_nulls"),
        (b'{"w": 1e400}', "'w'"),
        (b'{"w": 1e-400}', "'w'"),
        (b'{"w": 0.1234567890123456789}', "'w'"),
        (b'{"w": {"a": 1, "a": 2}}', "the key 'a' 2 times"),
        (b'{"w": ' + b"[" * 100_000, "recursion|not JSON"),
    ],
    ids=range(12),
)
def test_a_bad_line_is_named(convert, tmp_path, line, message):
    with pytest.raises((TypeError, ValueError), match=rf"in\.jsonl, line 3: .*({message})"):
        convert(b'{"v": 1}\n\n' + line + b'\n{"v": 2}\n')
    assert os.listdir(tmp_path) == ["in.jsonl"]


@pytest.mark.parametrize("data", [b"", gzip.compress(CLEAN, mtime=0)[:-9]], ids=["empty", "cut"])
def test_a_bad_file_is_named(convert, data):
    with pytest.raises(ValueError, match=r"in\.jsonl\.gz"):
        convert(data, "in.jsonl.gz")


@pytest.mark.parametrize("form", ["%r", "%.17g", "%.18e"])
def test_floats_as_programs_print_them_are_exact(convert, tmp_path, form):
    values = [1234567.89, 0.1, 2.0**-44, 5e-324, 1e300]
    convert("".join(f'{{"v": {form % value}}}\n' for value in values).encode(), encodings="raw")
    assert tfs.Reader(tmp_path / "out")[:]["v"].tolist() == values


def test_a_folder_with_partitions_and_back(cli):
    for year in (2020, 2021):
        os.makedirs(f"in/year={year}")
        with open(f"in/year={year}/0.jsonl", "w") as file:
            file.write('{"name": "é"}\n')
    assert cli("convert", "in", "out")[0] == cli("convert", "out", "back.jsonl")[0] == 0
    with open("back.jsonl") as file:
        assert file.read() == '{"name": "é", "year": 2020}\n{"name": "é", "year": 2021}\n'
