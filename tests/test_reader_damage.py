"""Reader gives the data that was written, or an error that names the file and the record."""

import gzip
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._cli import main

# Each record takes 30 bytes with its frame.
DATA = np.arange(100, 112)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]


def write(path, data=DATA, **options):
    return list(map(Path, tfs.write(data, path, sync=False, overwrite=True, **options).files))


def test_every_flip_and_cut_names_the_file_and_the_record(tmp_path):
    _, shard = write(tmp_path, num_shards=2)
    data, opened = shard.read_bytes(), tfs.Reader(tmp_path)
    for at in range(len(data)):
        for damaged in (flipped(data, at), data[:at]):
            shard.write_bytes(damaged)
            for read in (
                lambda: opened[:],
                lambda: list(tfs.Reader(tmp_path).batches(5, shuffle=True)),
            ):
                with pytest.raises(OSError, match=rf"{shard.name} is damaged: record {at // 30}\b"):
                    read()


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_flip_in_a_compressed_shard_never_gives_wrong_data(tmp_path, compression):
    (shard,) = write(tmp_path, compression=compression)
    data, harmless = shard.read_bytes(), 0
    for at in range(len(data)):
        shard.write_bytes(flipped(data, at))
        try:
            assert tfs.Reader(tmp_path)[:].tolist() == DATA.tolist()
            harmless += 1
        except OSError as error:
            assert type(error) is OSError
            assert f"{shard.name} is damaged: record " in str(error)
    # Only a gzip header's time and system, and the padding of the last block, say nothing.
    assert harmless <= 8


def test_every_flip_and_cut_of_the_index(tmp_path, capsys):
    write(tmp_path)
    index = tmp_path / "shard-00000.seek"
    data = index.read_bytes()
    for at in range(len(data)):
        for damaged in (flipped(data, at), data[:at]):
            index.write_bytes(damaged)
            with pytest.raises(OSError, match=rf"tfrecord: record 3 .*{index.name}"):
                tfs.Reader(tmp_path)[3]
            assert main(["verify", str(tmp_path)]) == 1 and index.name in capsys.readouterr().err
    index.unlink()
    assert tfs.Reader(tmp_path)[3] == 103 and main(["verify", str(tmp_path)]) == 1


@pytest.mark.parametrize(
    "copied", [["shard"], ["index"], ["shard", "index"], ["shard", "no index"]]
)
def test_a_shard_or_index_in_the_place_of_another(tmp_path, copied):
    shards = write(tmp_path / "out", num_shards=2)
    indexes = sorted((tmp_path / "out").glob("*.seek"))
    for name in copied:
        indexes[1].unlink() if name == "no index" else shutil.copy(
            *(shards if name == "shard" else indexes)
        )
    with pytest.raises(OSError, match=rf"{shards[1].name}.* record 0"):
        tfs.Reader(tmp_path / "out")[1]
    assert main(["convert", str(tmp_path / "out"), str(tmp_path / "again")]) == 1
    assert main(["verify", str(tmp_path / "out")]) == 1


@pytest.mark.parametrize("form", ["batches", "dataset"])
def test_an_output_that_is_overwritten_is_never_mixed_with_the_new_one(tmp_path, form):
    write(tmp_path / "out", np.full(900_000, 1), shard_bytes=3_000_000)
    batches = iter(getattr(tfs.Reader(tmp_path / "out"), form)(50_000))
    seen = {*np.unique(next(batches))}
    write(tmp_path / "out", np.full(900_000, 2), shard_bytes=3_000_000)
    damage = tf.errors.DataLossError if form == "dataset" else OSError
    with pytest.raises(damage, match="part-0000"):
        for batch in batches:
            seen |= {*np.unique(batch)}
    assert seen == {1}


def test_a_foreign_file_that_changes_after_it_was_opened(tmp_path):
    path = tmp_path / "x"
    reference.stock_write(path, reference.examples({"x": [1, 2]}))
    reader = tfs.Reader(path)
    reference.stock_write(path, reference.examples({"x": [2, 1]}))
    with pytest.raises(OSError, match=r"record 0: .*replaced"):
        reader[1]


def test_a_file_that_shrinks_while_it_is_read(tmp_path):
    (shard,) = write(tmp_path, np.zeros(2_000_000, int))
    batches = iter(tfs.Reader(tmp_path).dataset(1000))
    next(batches)
    os.truncate(shard, 30 * 1_500_000 + 7)
    with pytest.raises(tf.errors.DataLossError, match="record 1500000: the file ends"):
        list(batches)


def test_a_length_past_the_end_of_the_file_takes_no_memory(tmp_path):
    code = """
import resource, sys, tf_serialize as tfs
try:
    tfs.Reader(sys.argv[1])
except OSError as error:
    print(error, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < int(sys.argv[2]) + 200_000)
"""
    reference.stock_write(tmp_path / "crc", [struct.pack("<Q", 2**31 - 1)])
    # The CRC of those eight bytes as a payload is also theirs as a length.
    (tmp_path / "x").write_bytes((tmp_path / "crc").read_bytes()[12:] + b"short")
    # A child's peak starts at its parent's.
    inherited = int(
        reference.run_python("import resource; print(resource.getrusage(0).ru_maxrss)").stdout
    )
    printed = reference.run_python(code, tmp_path / "x", inherited).stdout
    assert "record 0" in printed and "2147483647" in printed and printed.split()[-1] == "True"


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (b"\xff\xd8\xff\xe0 not protobuf", "not a tf.train.Example"),
        (b"\x18\x01", "not a tf.train.Example"),
        (
            reference.example({"x": 1.5}),
            "'x' is a FloatList, but the schema calls for an Int64List",
        ),
        (reference.example({"x": [1, 2]}), "'x' has 2 values"),
        (reference.example({"x": 256}), "'x' holds 256"),
        (reference.example({"x": -1}), "'x' holds -1"),
        (reference.example({"y": 1}), "'x' is missing"),
    ],
)
def test_a_record_that_does_not_fit(tmp_path, record, message):
    reference.stock_write(tmp_path / "f", [reference.example({"x": 1}), record])
    reader = tfs.Reader(
        tmp_path / "f", schema=tfs.Schema.from_spec({"x": tf.TensorSpec([None], tf.uint8)})
    )
    assert reader[0] == {"x": 1}
    with pytest.raises(ValueError, match=f"/f: record 1: .*{message}"):
        reader[1]
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"/f: record 1: .*{message}"):
        list(reader.dataset(2))


def test_wrong_row_lengths_do_not_move_values_between_records(tmp_path):
    rows = [{"x/ragged_flat_values": [1, 2], "x/ragged_row_lengths_0": [n]} for n in (1, 3)]
    reference.stock_write(tmp_path / "f", map(reference.example, rows))
    schema = tfs.Schema.from_spec(tf.RaggedTensorSpec([None] * 3, tf.int64))
    with pytest.raises(ValueError, match="'x' has row lengths"):
        tfs.Reader(tmp_path / "f", schema=schema)[:]


def test_joined_gzip_files_of_which_one_is_empty(tmp_path):
    (shard,) = write(tmp_path / "out", np.arange(30_000))
    member = gzip.compress(shard.read_bytes(), 1)
    (tmp_path / "x").write_bytes(member + gzip.compress(b"") + member)
    reader = tfs.Reader(tmp_path / "x")
    assert reader[:]["x"].tolist() == list(range(30_000)) * 2 and reader[59_000] == {"x": 29_000}


@pytest.mark.parametrize("options", [{}, {"num_shards": 3}, {"compression": "gzip"}])
def test_the_index_is_small_and_matches_no_pattern_for_shards(tmp_path, options):
    shards = write(tmp_path, np.random.default_rng(0).integers(0, 2**62, 100_000), **options)
    others = set(tmp_path.iterdir()) - {*shards, tmp_path / "manifest.json"}
    assert len(others) == len(shards) and main(["verify", str(tmp_path)]) == 0
    assert sum(p.stat().st_size for p in others) < sum(p.stat().st_size for p in shards) / 100
    assert not [
        p for p in others for glob in ("*.tfrecord*", "*.idx", "part*", "*-of-*") if p.match(glob)
    ]
