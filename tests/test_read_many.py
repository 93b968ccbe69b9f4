"""`read` of many files, of outputs that change meanwhile, and within its memory."""

from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf
from sweeps import heavy

import tf_serialize as tfs


def values(dataset):
    return [value for batch in dataset.as_numpy_iterator() for value in batch.tolist()]


@pytest.mark.parametrize(
    "layouts",
    [
        [{"num_shards": 100}],
        [{"shard_bytes": 400}],
        [{"num_shards": 3}, {}, {"num_shards": 2, "compression": "gzip"}],
        heavy(
            [
                {"num_shards": 70},
                {"shard_bytes": 9000},
                {"num_shards": 2000},
                {"compression": "zlib"},
            ]
        ),
    ],
)
def test_many_shards_and_outputs_keep_the_written_order(tmp_path, layouts):
    paths = [tmp_path / str(n) for n in range(len(layouts))]
    for n, (path, options) in enumerate(zip(paths, layouts, strict=True)):
        tfs.write(np.arange(1234) + 1234 * n, path, sync=False, **options)
    expected = list(range(1234 * len(paths)))
    assert values(tfs.read(paths, batch_size=100)) == expected
    shuffled = values(tfs.read(paths, batch_size=100, shuffle=True))
    assert shuffled != sorted(shuffled) == expected


def test_damage_among_many_small_shards_stops_before_any_of_their_rows(tmp_path):
    files = tfs.write(np.arange(1000), tmp_path, num_shards=100, sync=False).files
    dataset, shard = tfs.read(tmp_path), Path(files[50])
    shard.write_bytes(shard.read_bytes()[:-40])
    with pytest.raises(tf.errors.InvalidArgumentError, match="or one of the 99 files after it"):
        next(iter(dataset))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "options", [heavy({"shard_bytes": 1 << 20}), {"num_shards": 3}, heavy({"num_shards": 99})]
)
def test_an_overwrite_gives_one_version_or_an_error(tmp_path, options, shuffle):
    def write(value, **more):
        tfs.write(np.full(200_000, value), tmp_path / "out", sync=False, **options, **more)

    write(1)
    dataset = tfs.read(tmp_path / "out", batch_size=1000, shuffle=shuffle)
    write(3, append=True)
    assert values(dataset) == [1] * 200_000
    batches, seen = dataset.as_numpy_iterator(), set()
    seen.update(next(batches).tolist())
    write(2, overwrite=True)
    try:
        for batch in batches:
            seen.update(batch.tolist())
    except (tf.errors.InvalidArgumentError, tf.errors.NotFoundError):
        pass
    assert seen == {1}
    with pytest.raises(tf.errors.InvalidArgumentError, match="was overwritten"):
        next(iter(dataset))


def test_a_dataset_never_decodes_a_later_output_with_its_schema(tmp_path):
    tfs.write(np.int8([44]), tmp_path / "x.tfrecord")
    dataset = tfs.read(tmp_path / "x.tfrecord")
    tfs.write(np.int64([300]), tmp_path / "x.tfrecord", overwrite=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="was overwritten"):
        list(dataset)


def test_an_iterator_can_be_checkpointed(tmp_path):
    tfs.write(np.arange(5000), tmp_path / "out", num_shards=2)
    first, second = (iter(tfs.read(tmp_path / "out", batch_size=100)) for _ in range(2))
    next(first)
    tf.train.Checkpoint(input=second).restore(tf.train.Checkpoint(input=first).save(tmp_path / "c"))
    assert [int(value) for batch in second for value in batch] == list(range(100, 5000))


@pytest.mark.heavy
def test_large_records_of_unknown_number_stay_within_the_shuffles_memory(tmp_path, fork):
    reference.stock_write(tmp_path / "x", reference.examples({"x": [bytes(5 << 20)] * 8}))
    code = """
import resource, tensorflow as tf
idle = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
schema = {"x": tf.io.FixedLenFeature([], tf.string)}
next(iter(tfs.read([sys.argv[1]] * 60, shuffle=True, schema=schema)))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle >> 10)
"""
    assert int(fork(code, tmp_path / "x").stdout) < 700


def test_the_shuffles_memory_holds_many_small_records(tmp_path, monkeypatch):
    from tf_serialize._tf import records

    monkeypatch.setattr(records, "_SHUFFLE_BYTES", 8 << 20)
    tfs.write(np.arange(200_000), tmp_path, sync=False)
    order = values(tfs.read(tmp_path, batch_size=1000, shuffle=True, seed=1))
    # The records take 33 bytes each, so 80,000 of them are a third of that memory.
    assert max(order[:1000]) > 80_000 and sorted(order) == list(range(200_000))


def test_under_a_low_limit_on_open_files(tmp_path, fork):
    code = """
import resource, numpy, tensorflow as tf
from tf_serialize._cli import main
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
os.chdir(sys.argv[1])
rows = tf.data.Dataset.from_tensor_slices({"x": numpy.ones([300, 8000], "f4"), "n": [0] * 300})
records = rows.map(tfs.serialize_example).apply(tfs.write_to("out", num_shards=150, sync=False))
print(len(list(records)), *(main(a) for a in (["convert", "out", "copy"], ["verify", "out"])))
"""
    status, said, error = fork(code, tmp_path)
    assert status == 0 and said.splitlines()[-1] == "300 0 0", error


def test_another_tools_file_beside_an_output_does_not_hide_an_overwrite(tmp_path):
    tfs.write({"x": [1, 2]}, tmp_path / "out")
    reference.stock_write(tmp_path / "other", reference.examples({"x": [3]}))
    spec = {"x": tf.io.FixedLenFeature([], tf.int64)}
    dataset = tfs.read([tmp_path / "out", tmp_path / "other"], schema=spec)
    tfs.write({"x": [4, 5]}, tmp_path / "out", overwrite=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="was overwritten"):
        list(dataset)
