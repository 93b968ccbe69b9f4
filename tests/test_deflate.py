"""Shards from zlib-ng and ISA-L are read by both, by zlib and by stock TensorFlow."""

import zlib
from pathlib import Path

import numpy as np
import pytest
import reference
from sweeps import heavy

import tf_serialize as tfs
from tf_serialize._native.deflate import LIBRARIES

LEVELS = [0, 1, 2, 3, None, 9]


def mixed_rows():
    """Stretches that shrink a lot, a little and not at all."""
    rng = np.random.default_rng(0)
    return np.concatenate([rng.integers(0, top, [400, 1000], np.uint8) for top in (1, 9, 256, 2)])


def test_a_plain_install_has_both_libraries():
    assert [name.split()[0] for name in LIBRARIES] == ["zlib-ng", "ISA-L"]


@pytest.mark.parametrize(
    ("level", "compression", "num_shards"),
    [
        *((level, compression, 1) for level in LEVELS for compression in ("GZIP", "ZLIB")),
        *(heavy(level, "GZIP", 1000) if level else (level, "GZIP", 1000) for level in LEVELS),
    ],
)
def test_each_level_gives_one_stream_of_the_plain_bytes(tmp_path, level, compression, num_shards):
    data = mixed_rows() if num_shards == 1 else np.tile(mixed_rows()[::800], (1000, 30))
    options = {"num_shards": num_shards, "encodings": "raw", "sync": False}
    plain = tfs.write(data, tmp_path / "plain", **options).files[0]
    options |= {"compression": compression, "compression_level": level}
    file = tfs.write(data, tmp_path / "a", **options).files[0]
    inflater = zlib.decompressobj(31 if compression == "GZIP" else 15)
    assert inflater.decompress(Path(file).read_bytes()) == Path(plain).read_bytes()
    assert inflater.eof and not inflater.unused_data
    assert reference.stock_records(file, compression) == reference.stock_records(plain)
    rows = [1599, 0, 800, 801, 400]
    np.testing.assert_array_equal(tfs.Reader(tmp_path / "a")[rows], data[rows])
    if num_shards == 1:
        again = tfs.write(np.array_split(data, 7), tmp_path / "b", batched=True, **options).files[0]
        assert Path(again).read_bytes() == Path(file).read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sys.modules['zlib_ng'] = None", "the package zlib-ng ("),
        ("import isal; isal.ISAL_MAJOR_VERSION = 3", "the package isal (it holds ISA-L 3."),
    ],
)
def test_a_library_that_is_absent_or_unknown_stops_only_compression(tmp_path, change, message):
    tfs.write(np.arange(9), tmp_path / "ours", compression="gzip")
    reference.stock_write(tmp_path / "theirs.gz", reference.examples({"x": [1]}), "GZIP")
    code = f"""
import sys
{change}
import tf_serialize as tfs
tfs.write({{"x": [1, 2]}}, "plain")
assert tfs.Reader("plain")[1]["x"] == 2
for use in (
    lambda: tfs.write({{"x": [1, 2]}}, "new", compression="gzip"),
    lambda: tfs.Reader("ours")[0],
    lambda: tfs.Reader("theirs.gz")[0],
):
    try:
        use()
    except ImportError as error:
        print(error)
"""
    errors = reference.run_python(code, cwd=tmp_path).stdout.splitlines()
    assert [message in error and "pip install" in error for error in errors] == [True] * 3
    assert not list(tmp_path.glob("*new*"))


def test_large_files_keep_no_spare_blocks_and_have_their_checksum(tmp_path, cli):
    rows = np.random.default_rng(0).integers(0, 256, [1500, 20_001], np.uint8)
    (file,) = map(Path, tfs.write(rows, "out", encodings="raw").files)
    assert file.stat().st_blocks * 512 < file.stat().st_size + (1 << 20)
    assert cli("verify", "out")[0] == 0
