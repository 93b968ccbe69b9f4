"""Source files that are damaged, or that hold more than their reader would give by itself."""

import bz2
import gzip
import io
import lzma
import os
import zlib
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference

import tf_serialize as tfs

IDS = np.random.default_rng(0).integers(0, 10**9, 600).tolist()
TABLE = pa.table({"id": IDS})
TEXTS = {
    "csv": ("id\n" + "".join(f"{n}\n" for n in IDS)).encode(),
    "jsonl": "".join(f'{{"id": {n}}}\n' for n in IDS).encode(),
}
COMPRESSORS = {
    "gz": lambda data: gzip.compress(data, mtime=0),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def content_of(name, scratch):
    """Returns a file's bytes, and the one place where a cut would leave a whole file."""
    _, kind, *compression = name.split(".")
    file = io.BytesIO()
    if kind in TEXTS:
        text, compress = TEXTS[kind], COMPRESSORS[compression[0]]
        middle = text.index(b"\n", len(text) // 2) + 1
        first = compress(text[:middle])
        return first + compress(text[middle:]), len(first)
    if kind == "tfrecord":
        reference.stock_write(scratch, reference.examples({"id": IDS}), "")
        return {"gz": COMPRESSORS["gz"], "zlib": zlib.compress}[compression[0]](
            scratch.read_bytes()
        ), None
    if kind == "npz":
        np.savez_compressed(file, id=IDS)
    elif kind == "parquet":
        pq.write_table(TABLE, file, write_page_checksum=True, use_dictionary=False)
    else:
        new = pa.ipc.new_file if kind == "arrow" else pa.ipc.new_stream
        with new(file, TABLE.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(TABLE, 300)
    return file.getvalue(), None


CHECKSUMMED = ["x.csv.gz", "x.jsonl.gz", "x.jsonl.bz2", "x.jsonl.xz", "x.parquet"]
CHECKSUMMED += ["x.tfrecord.gz", "x.tfrecord.zlib"]


@pytest.mark.parametrize(
    "name", [*CHECKSUMMED, "x.npz", "x.csv.zst", "x.jsonl.zst", "x.arrow", "x.arrows"]
)
def test_a_file_that_is_cut_is_refused(tmp_path, name):
    content, seam = content_of(name, tmp_path / "scratch")
    (whole := tmp_path / f"whole-{name}").write_bytes(content)
    files = tfs.write(whole, tmp_path / "whole", sync=False).files
    assert reference.stored_values(files) == [{"id": [n]} for n in IDS]
    size = len(content)
    cuts = {*range(0, size, size // 12), *range(size - 9, size), 1, 2}
    cuts |= set(range(seam - 2, seam + 7)) if seam else set()
    for cut in sorted(cuts - {seam}):
        (tmp_path / name).write_bytes(content[:cut])
        with pytest.raises((ValueError, OSError), match=name):
            tfs.write([whole, tmp_path / name], tmp_path / "out", sync=False)
            pytest.fail(f"{cut} of {size} bytes were taken")
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", CHECKSUMMED)
def test_a_flipped_byte_changes_no_row(tmp_path, name):
    content, seam = content_of(name, tmp_path / "scratch")
    size, refused = len(content), 0
    for place in [*range(size // 10, size * 8 // 10, size // 12), size - 6, size - 3, seam or 0]:
        damaged = bytearray(content)
        damaged[place] ^= 0x10
        (tmp_path / name).write_bytes(damaged)
        try:
            files = tfs.write(tmp_path / name, tmp_path / "out", overwrite=True, sync=False).files
        except (ValueError, OSError) as error:
            assert name in str(error)
            refused += 1
        else:
            assert reference.stored_values(files) == [{"id": [n]} for n in IDS]
    assert refused >= 9


def int96(path, **columns):
    pq.write_table(
        pa.table(columns), path, use_deprecated_int96_timestamps=True, store_schema=False
    )


@pytest.mark.parametrize(
    ("ticks", "unit"),
    [
        ([-(10**18) - 1, None, 10**18 + 1], "ns"),
        ([253402300799999999, -1], "us"),
        ([10**16 + 1, 0], "ms"),
    ],
)
def test_int96_times_get_the_finest_unit_that_holds_them(tmp_path, ticks, unit):
    times = pa.array(ticks, pa.timestamp(unit))
    int96(tmp_path / "in", t=times, nested=pa.ListArray.from_arrays(range(len(ticks) + 1), times))
    tfs.write(tmp_path / "in", tmp_path / "out", columns="t")
    assert tfs.Reader(tmp_path / "out").to_arrow()["t"].combine_chunks().equals(times)
    files = tfs.write(tmp_path / "in", tmp_path / "lists", columns="nested", fill_nulls=True).files
    assert reference.stored_values(files) == [{"nested": [n or 0]} for n in ticks]


def test_int96_times_that_no_unit_holds_are_refused(tmp_path):
    int96(tmp_path / "a", t=pa.array([1], pa.timestamp("ns")), n=[1])
    int96(tmp_path / "b", t=[datetime(9999, 1, 1)], n=[2])
    with pytest.raises(ValueError, match=r"INT96 times of 't' in .*b and 't' in .*a.*columns"):
        tfs.write(tmp_path / "?", tmp_path / "out")
    assert tfs.write(tmp_path / "?", tmp_path / "out", columns="n").num_records == 2


def partitioned(root, kind, folder, value):
    os.makedirs(root / folder)
    path = root / folder / f"0.{kind}"
    if kind == "parquet":
        pq.write_table(pa.table({"k": [value]}), path)
    else:
        path.write_text(f"k\n{value}\n" if kind == "csv" else f'{{"k": {value}}}\n')


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_a_folder_and_its_files_own_column_must_agree(tmp_path, kind):
    partitioned(tmp_path / "in", kind, "k=01", 1)
    assert reference.stored_values(tfs.write(tmp_path / "in", tmp_path / "a").files) == [{"k": [1]}]
    partitioned(tmp_path / "in", kind, "k=2", 3)
    with pytest.raises(ValueError, match=r"'k' of k=2/.* holds 3, but its folder says '2'"):
        tfs.write(tmp_path / "in", tmp_path / "b")
    partitioned(tmp_path / "twice", kind, "j=1/j=2", 1)
    with pytest.raises(ValueError, match="give 'j' two values"):
        tfs.write(tmp_path / "twice", tmp_path / "b")


@pytest.mark.parametrize("values", [["01", "1"], ["+1", "1"], ["-0", "0"]])
def test_two_spellings_of_a_folders_number_stay_apart(tmp_path, values):
    for value in values:
        partitioned(tmp_path / "in", "parquet", f"j={value}", 1)
    rows = reference.stored_values(tfs.write(tmp_path / "in", tmp_path / "out").files)
    assert [row["j"] for row in rows] == [[value.encode()] for value in values]
