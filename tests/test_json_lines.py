import bz2
import gzip
import json
import lzma
import os
import tracemalloc

import pandas as pd
import pyarrow as pa
import pytest
import reference

import tf_serialize as tfs
from tf_serialize._fs.paths import LocalPath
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
    with pytest.warns(UserWarning, match="'v' is stored as JSON"):
        assert [row["v"] for row in convert(data)] == [[b"12"], [b"0.25"], [b'"x"'], [b"true"]]
    assert convert(data, schema={"v": "string"}, overwrite=True) == [
        {"v": [b"12"], "o/a": []},
        {"v": [b"0.25"]},
        {"v": [b"x"], "o/a": [1]},
        {"v": [b"true"]},
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"v": 1', "it is not JSON"),
        (b'{"v": 1}, {"v": 2}', "not a JSON object"),
        (b"[1]", "not a JSON object"),
        (b'{"v": "\xe9"}', "not UTF-8"),
        (b'{"w": [1, null]}', "'w'.*fill_nulls"),
        (b'{"w": 1e400}', "'w'"),
        (b'{"w": 1e-400}', "'w'"),
        (b'{"w": 0.1234567890123456789}', "'w'"),
        (b'{"w": {"a": 1, "a": 2}}', "the key 'a' 2 times"),
        (b'{"w": ' + b"[" * 100_000, "nested more than 32 deep|not JSON"),
    ],
    ids=range(10),
)
@pytest.mark.usefixtures("no_garbage_collection")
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


OBJECTS = [json.loads(line) for line in CLEAN.splitlines()]
ARRAY = json.dumps(OBJECTS, indent=2)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("in.json", json.dumps(OBJECTS, separators=",:").encode()),
        ("in.json", ARRAY.replace("\n", "\r\n").encode("utf-8-sig")),
        ("in.json", ARRAY.encode("utf-16")),
        ("in.json", CLEAN),
        ("in.json", "".join(json.dumps(row, indent=1) for row in OBJECTS).encode()),
        ("in.jsonl", CLEAN.replace(b"\n", b"\r")),
        ("in.jsonl", b"".join(b"\xef\xbb\xbf" + line for line in CLEAN.splitlines(True))),
        ("in.json.gz", gzip.compress(CLEAN)),
        ("in.JSON.bz2", bz2.compress(ARRAY.encode())),
        ("in.json.xz", lzma.compress(ARRAY.encode())),
        ("in.json.zst", pa.compress(ARRAY.encode(), "zstd", asbytes=True)),
    ],
    ids=range(11),
)
def test_json_as_an_array_or_as_objects(convert, name, data):
    assert convert(data, name) == ROWS


def rows_of(path):
    return [row for block in json_lines.json_blocks(LocalPath(str(path))) for row in block.rows]


def test_a_read_may_end_anywhere(tmp_path, monkeypatch):
    row = {"a": [-1.5e-7, -float("inf"), None, True], "😀": 'é😀\\"}]' * 4, "b": {}}
    text = f"[{json.dumps(row)} ,\r\n{json.dumps(row, ensure_ascii=False)}]"
    (tmp_path / "in.json").write_bytes(text.encode())
    for size in range(1, len(text)):
        monkeypatch.setattr(json_lines, "_BLOCK_BYTES", size)
        assert rows_of(tmp_path / "in.json") == json.loads(text)


def test_an_array_that_is_cut_anywhere_is_refused(tmp_path):
    for size in range(1, len(ARRAY)):
        (tmp_path / "in.json").write_text(ARRAY[:size])
        with pytest.raises(ValueError, match=r"in\.json, line \d+"):
            rows_of(tmp_path / "in.json")


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (b'{"v": 2,}]', "not JSON.*line 3, column [89]"),
        (b"2]", "not a JSON object"),
        (b"]", "not a JSON object"),
        (b'{"v": 2} {"v": 3}]', "a comma"),
        (b'{"v": 2}] [{"v": 3}]', "more follows"),
        (b'{"v": 2, "v": 3}]', "the key 'v' 2 times"),
        (b'{"v": 0.1234567890123456789}]', "'v'"),
        (b'{"v": "\xe9"}]', "not UTF-8"),
        (b'{"w": "\\ud83d"}]', "half of a character"),
    ],
)
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_a_bad_item_is_named_by_its_line(convert, end, rest, message):
    with pytest.raises(ValueError, match=rf"in\.json, line 3: .*{message}"):
        convert(end.join([b"[", b'{"v": 1},', rest]), "in.json")


FRAME = pd.DataFrame({"a": [1, 2], "b": [3, 4]})


@pytest.mark.parametrize(
    "text",
    [
        '{"data": [{"a": 1}, {"a": 2}]}',
        '{"version": "1", "images": [{"a": 1}]}',
        '{"a": [1, 2], "b": [3, 4]}',
        *(FRAME.to_json(orient=orient) for orient in ["columns", "index", "split"]),
    ],
)
def test_one_object_that_may_be_a_table(convert, text):
    with pytest.raises(ValueError, match=r"holds one object.*pass.*one row.*batched=False"):
        convert(text.encode(), "in.json")
    assert len(convert(text.encode(), "in.json", batched=False)) == 1
    assert len(convert(text.encode(), "in.jsonl", overwrite=True)) == 1
    assert len(convert(text.encode() * 2, "in.json", overwrite=True)) == 2


def test_a_file_for_each_row(tmp_path):
    for number in range(2):
        (tmp_path / f"{number}.json").write_text(json.dumps({"id": number, "boxes": [{"x": 1}]}))
    assert tfs.write(tmp_path / "*.json", tmp_path / "out").num_records == 2


@pytest.mark.parametrize("start", ["[", '{"data": [', '[{"a": oops},'])
def test_a_long_array_is_never_in_memory(tmp_path, monkeypatch, start):
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(json_lines, "_MAX_FIRST_BYTES", 1 << 16)
    path = tmp_path / "in.json"
    path.write_text(start + ",".join([json.dumps({"a": "x" * 1000})] * 8000) + "]")
    tracemalloc.start()
    try:
        count = sum(len(block.rows) for block in json_lines.json_blocks(LocalPath(str(path))))
    except ValueError:
        count = None
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert count == (8000 if start == "[" else None)
    assert peak < 1 << 20
