"""What a read holds follows from the bytes of its records, however unequal those are."""

import gzip
import hashlib
import os
import pickle
import struct

import numpy as np
import pyarrow as pa
import pytest
import reference

import tf_serialize as tfs

TINY, LARGE = 1_000_000, 1000

# Prints the peak in MB, first after the setup and then after the action.
MEASURED = """
import os, re, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import numpy as np
import tf_serialize as tfs
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
path, setup, action = sys.argv[1:]
exec(setup)
before = peak()
try:
    exec(action)
except (OSError, ValueError) as error:
    print(error)
print(before, peak())
"""


def measured(path, action, setup="r = tfs.Reader(path)"):
    """Returns what the action printed or raised, the peak in MB, and the action's share of it."""
    *printed, last = reference.run_python(MEASURED, path, setup, action).stdout.splitlines()
    before, peak = map(int, last.split())
    return "\n".join(printed), peak, peak - before


def write_skewed(path, tiny, large, **options):
    def batches():
        yield {"id": np.arange(tiny), "x": pa.array([b"x"] * tiny)}
        for row in range(tiny, tiny + large, 20):
            yield {"id": np.arange(row, row + 20), "x": pa.array([bytes(1_000_000)] * 20)}

    with tfs.Writer(path, sync=False, **options) as writer:
        for batch in batches():
            writer.add_batch(pa.table(batch))
    return path


@pytest.fixture(scope="module", params=[{}, {"compression": "gzip", "num_shards": 3}], ids=str)
def skewed(request, tmp_path_factory):
    path = write_skewed(tmp_path_factory.mktemp("skewed") / "out", TINY, LARGE, **request.param)
    yield path
    for file in path.iterdir():
        file.unlink()


def counting(rows):
    return f"print(sum(len(row['x']) for row in {rows}))"


def counting_batches(batches):
    return f"print(sum(sum(map(len, batch['x'])) for batch in {batches}))"


ALL, HEAVY = TINY + LARGE * 1_000_000, LARGE * 1_000_000
SELECTED = f"r.select(np.arange({TINY}, {TINY + LARGE}))"
READS = {
    "rows": (counting("r"), ALL),
    "batches": (counting_batches("r.batches(16)"), ALL),
    "shuffled": (counting_batches("r.batches(16, shuffle=True)"), ALL),
    "select": (counting(SELECTED), HEAVY),
    "select backwards": (counting(f"r.select(slice(None, {TINY - 1}, -1))"), HEAVY),
    "select shuffled": (counting_batches(f"{SELECTED}.batches(8, shuffle=True)"), HEAVY),
    "mix": (counting(f"tfs.mix([{SELECTED}, r.select(slice({LARGE}))], [1, 1])"), HEAVY + LARGE),
    "arrow": (
        "import pyarrow as pa; print(sum(map(len, pa.RecordBatchReader.from_stream(r))))",
        TINY + LARGE,
    ),
    "one column": ("print(len(tfs.Reader(path, columns='id')[:]['id']))", TINY + LARGE),
    "conversion": (
        "print(tfs.write(r, path + '3', columns='x', compression='gzip').num_records)",
        TINY + LARGE,
    ),
    "copy": (
        "print(tfs.write(r, path + '2', compression='gzip', overwrite=True).num_records)",
        TINY + LARGE,
    ),
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", READS)
def test_large_rows_after_a_million_tiny_ones(skewed, name):
    action, expected = READS[name]
    printed, peak, _ = measured(skewed, action)
    assert printed == str(expected)
    assert peak < 400


@pytest.mark.heavy
@pytest.mark.parametrize("size", [None, 16])
def test_a_dataset_of_large_rows_after_a_million_tiny_ones(skewed, size):
    action = f"print(int(r.dataset({size}).reduce(0, lambda n, b: n + tf.size(b['x']))))"
    printed, _, taken = measured(skewed, action, "import tensorflow as tf; r = tfs.Reader(path)")
    assert printed == str(TINY + LARGE)
    assert taken < 400


def test_rows_that_are_read_in_parts_keep_the_released_order(tmp_path):
    reader = tfs.Reader(write_skewed(tmp_path / "out", 200_000, 60), columns="id")
    assert [row["id"] for row in reader.select(slice(199_000, None))] == [*range(199_000, 200_060)]
    digest = hashlib.sha256()
    for records in (reader, reader.select(slice(199_900, None))):
        for batch in records.batches(1000, shuffle=True, seed=3):
            digest.update(batch["id"].tobytes())
    assert digest.hexdigest()[:16] == "49c551bdc43f0121"  # As the last release gives it.


def test_a_packed_row_past_the_limit_is_refused_before_memory_is_taken(tmp_path):
    tfs.write({"t": np.ones((3, 4), np.int32)}, tmp_path / "out")
    printed, _, taken = measured(tmp_path / "out", "r.pack('t', 2**28)")
    assert "past a row's 2 GiB" in printed
    assert taken < 50


def header(length):
    """Returns the header of a frame, with the CRC-32C that the format's description gives."""
    packed, crc = struct.pack("<Q", length), 0xFFFFFFFF
    for byte in packed:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return packed + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@pytest.mark.parametrize(
    ("megabytes", "length", "problem"),
    [
        (200, 2**31 - 1, "the file ends after"),
        (200, (200 << 20) - 4, "its data fails the CRC"),
        pytest.param(1600, 2**31 - 1, "the file ends after", marks=pytest.mark.heavy),
    ],
)
def test_a_huge_record_is_checked_before_it_is_held(tmp_path, megabytes, length, problem):
    path = tmp_path / "in.tfrecord.gz"
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(header(length))
        file.writelines([bytes(1 << 20)] * megabytes)
    printed, _, taken = measured(path, "tfs.Reader(path)", "tfs.Reader")
    assert f"record 0 at offset 0: {problem}" in printed
    assert taken < 100


def test_a_sound_huge_record_is_still_surveyed(tmp_path):
    values = [b"a", bytes(65 << 20), b"c"]
    reference.stock_write(tmp_path / "in.tfrecord", [reference.example({"x": [v]}) for v in values])
    assert [row["x"] for row in tfs.Reader(tmp_path / "in.tfrecord")] == values


@pytest.mark.parametrize("count", [5_000_000, pytest.param(40_000_000, marks=pytest.mark.heavy)])
def test_a_long_row_is_not_read_anew_for_each_block_of_a_shuffle(tmp_path, count):
    tokens = np.arange(count, dtype=np.int32) % 50_000
    rows = [{"t": tokens[:5]}, {"t": tokens}, {"t": tokens[:7]}]
    manifest = tfs.write(iter(rows), tmp_path / "out", batched=False, encodings="list", sync=False)
    starts, total = [], 0

    def read():
        nonlocal total
        for batch in tfs.Reader(tmp_path / "out").pack("t", 1000).batches(64, shuffle=True):
            full = batch["t"][batch["segment_ids"][:, -1] == 1]
            assert (full == full[:, :1] + np.arange(1000)).all()
            starts.extend(full[:, 0])
            total += int(batch["t"].sum())

    # It is read once for its length, and once for its tokens.
    assert reference.bytes_read_by(read) < 5 * sum(map(os.path.getsize, manifest.files))
    assert sorted(starts) == sorted(tokens[::1000])
    assert total == sum(int(row["t"].sum()) for row in rows)


def test_a_slice_takes_no_memory_for_its_rows(tmp_path):
    tfs.write({"x": np.arange(1000)}, tmp_path / "out")
    setup = "r = tfs.Reader(path); r = tfs.mix([r, r], [1, 40_000]); r[0]"
    action = "v = r.select(slice(0, 36_000_000)).select(slice(None, None, -1)); print(len(v)); v[5]"
    printed, _, taken = measured(tmp_path / "out", action, setup)
    assert printed == "36000000"
    assert taken < 20


def test_a_slice_is_the_same_view_as_the_list_of_its_rows(tmp_path):
    ids = np.arange(50)
    tfs.write({"id": ids}, tmp_path / "out")
    reader = tfs.Reader(tmp_path / "out")
    picks = [slice(3, 40), slice(None, None, -3), slice(9, 2), slice(1, None, 2**70), slice(-99, 5)]
    for first in [*picks, [7, 3, 3, 20]]:
        for second in [*picks, slice(-99, None, -1), [0, -1][: len(ids[first]) * 2]]:
            expected = ids[first][second]
            view = pickle.loads(pickle.dumps(reader.select(first).select(second)))
            assert view[:]["id"].tolist() == expected.tolist()
            if len(expected):
                own, listed = (
                    tfs.Loader(v, 50, shuffle=True) for v in (view, reader.select(expected))
                )
                assert own.state_dict() == listed.state_dict()
                assert next(iter(own))["id"].tolist() == next(iter(listed))["id"].tolist()
