"""Spark on a real cluster of two executor processes."""

import glob
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import reference
import servers
from test_stores import Store

import tf_serialize as tfs
from tf_serialize._cli import main

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("spark")]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    import pyspark

    # In the executors, importing TensorFlow fails.
    blocker = tmp_path_factory.mktemp("blocker")
    (blocker / "tensorflow.py").write_text("raise ImportError('blocked by the test')")

    settings = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(tmp_path_factory.mktemp("spark-local")),
        "SPARK_HOME": os.path.dirname(pyspark.__file__),
        "PYSPARK_PYTHON": sys.executable,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        session = (
            pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.executorEnv.PYTHONPATH", f"{blocker}:{Path(tfs.__file__).parents[1]}")
            .config("spark.ui.enabled", "false")
            .config("spark.task.maxFailures", "2")
            .config("spark.sql.execution.arrow.maxRecordsPerBatch", "100")
            .getOrCreate()
        )
        yield session
        session.stop()


@pytest.fixture
def write():
    import tf_serialize.spark

    return tf_serialize.spark.write


def test_nested_columns_and_empty_partitions(spark, write, tmp_path):
    frame = spark.range(0, 40, numPartitions=4).where("id < 10 OR id >= 30")
    frame = frame.selectExpr(
        "id",
        "named_struct('a', IF(id = 35, NULL, id), 'b', array(array(id), array())) AS s",
        "map('k', id) AS m",
        "timestamp_seconds(id) AS `at.time`",
        "id AS unwanted",
    )
    manifest = write(
        frame, tmp_path / "out", columns=["id", "s", "m", "at.time"], compression="gzip"
    )
    ids = [*range(10), *range(30, 40)]
    assert (manifest.num_records, len(manifest.files)) == (20, 2)
    batch = next(iter(tfs.read(tmp_path / "out", batch_size=99)))
    assert batch["id"].numpy().tolist() == ids and "unwanted" not in batch
    assert batch["s"]["a"].present.numpy().tolist() == [i != 35 for i in ids]
    assert batch["s"]["b"].to_list() == [[[i], []] for i in ids]
    assert batch["m"]["value"].to_list() == [[i] for i in ids]
    assert batch["at.time"].numpy().tolist() == [i * 10**6 for i in ids]
    assert write(frame.where("id < 0"), tmp_path / "none").num_records == 0
    assert len(write(frame, tmp_path / "three", num_shards=3).files) == 3


def test_the_executors_cannot_import_tensorflow(spark):
    def importing(batches):
        import tensorflow  # noqa: F401

        yield from batches

    with pytest.raises(Exception, match="blocked by the test"):
        spark.range(1, numPartitions=1).mapInArrow(importing, "id long").collect()


def failing(frame, marker, always):
    """Partition 1 fails after most of its rows, once or every time."""

    def pass_on(batches):
        from pyspark import TaskContext

        task = TaskContext.get()
        for number, batch in enumerate(batches):
            if task.partitionId() == 1 and number == 8 and (always or not task.attemptNumber()):
                Path(marker).touch()
                raise RuntimeError("planned failure")
            yield batch

    return frame.mapInArrow(pass_on, frame.schema)


def test_a_retried_task_loses_and_duplicates_nothing(spark, write, tmp_path):
    frame = failing(spark.range(0, 3000, numPartitions=3), str(tmp_path / "failed"), False)
    manifest = write(frame, tmp_path / "out", shard_bytes=10_000)
    assert reference.stock_records(manifest.files) == reference.examples({"id": range(3000)})
    assert sorted(os.listdir(tmp_path)) == ["failed", "out"]
    assert len(os.listdir(tmp_path / "out")) == 2 * len(manifest.files) + 1
    assert main(["verify", str(tmp_path / "out")]) == 0
    assert tfs.Reader(tmp_path / "out")[[2999, 1500]]["id"].tolist() == [2999, 1500]


def test_an_attempt_that_ends_but_loses_is_not_committed(spark, write, tmp_path, monkeypatch):
    # As with speculation, every partition is written twice, and Spark reports one of the two.
    frame = spark.range(0, 200, numPartitions=2)
    collect = type(frame).collect
    monkeypatch.setattr(type(frame), "collect", lambda self: collect(self) and collect(self))
    manifest = write(frame, tmp_path / "out")
    assert reference.stock_records(manifest.files) == reference.examples({"id": range(200)})
    assert os.listdir(tmp_path) == ["out"] and len(os.listdir(tmp_path / "out")) == 5


def test_a_failed_job_leaves_no_output(spark, write, tmp_path):
    frame = failing(spark.range(0, 3000, numPartitions=3), str(tmp_path / "failed"), True)
    with pytest.raises(Exception, match="planned failure"):
        write(frame, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def ids_in(manifest):
    return [row["id"][0] for row in reference.stored_values(manifest.files)]


def test_the_engine_shuffles(spark, write, tmp_path):
    frame = spark.range(0, 4000, numPartitions=4)
    first, again, other = (
        ids_in(write(frame, tmp_path / str(n), shuffle=True, seed=seed, num_shards=3))
        for n, seed in enumerate([1, 1, 2])
    )
    assert first == again != other and sorted(first) == list(range(4000))
    assert abs(np.corrcoef(first, range(4000))[0, 1]) < 0.06
    assert 0.45 < np.mean(np.diff(first) > 0) < 0.55


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_stage_that_runs_again_gives_every_row_once(spark, write, tmp_path, monkeypatch, shuffle):
    import tf_serialize.spark

    shuffled = f"{glob.escape(os.environ['SPARK_LOCAL_DIRS'])}/**/shuffle_*"
    older = set(glob.glob(shuffled, recursive=True))

    def in_another_order_each_time(batches):
        import pyarrow as pa
        from pyspark import TaskContext

        table, task = pa.Table.from_batches(batches), TaskContext.get()
        (tmp_path / f"ran-{task.partitionId()}-{task.taskAttemptId()}").touch()
        order = np.random.default_rng(task.taskAttemptId()).permutation(len(table))
        yield from table.take(order).to_batches()

    def losing_the_shuffle(batches):
        """The first task to end takes away the files that the later ones must fetch."""
        yield from list(batches)
        if not (tmp_path / "lost").exists():
            (tmp_path / "lost").touch()
            for name in set(glob.glob(shuffled, recursive=True)) - older:
                Path(name).unlink(missing_ok=True)

    arranged = tf_serialize.spark._arranged
    monkeypatch.setattr(
        tf_serialize.spark,
        "_arranged",
        lambda frame, files: arranged(frame, files).mapInArrow(losing_the_shuffle, frame.schema),
    )
    frame = spark.range(0, 2000, numPartitions=2).mapInArrow(in_another_order_each_time, "id long")
    frame = frame.selectExpr("map('k', id % 7) AS m", "id")
    manifest = write(frame, tmp_path / "out", shuffle=shuffle, num_shards=5)
    assert len(list(tmp_path.glob("ran-*"))) > 2
    assert sorted(ids_in(manifest)) == list(range(2000))


def test_float64_is_exact(spark, write, tmp_path):
    values = [0.5, 1234567.89, 1e-300, None]
    frame = spark.createDataFrame([(v, [v or 0.1]) for v in values], "x double, l array<double>")
    write(frame, tmp_path / "out")
    back = tfs.Reader(tmp_path / "out").to_arrow().to_pydict()
    assert back == frame.toArrow().to_pydict()


def test_splits_and_appends_put_a_group_where_a_local_write_does(spark, write, tmp_path):
    frame = spark.range(0, 900, numPartitions=3).selectExpr("id", "CAST(id % 90 AS STRING) AS user")
    options = {"splits": {"train": 0.7, "test": 0.3}, "split_by": "user", "seed": 5}
    local = tfs.write(frame.toArrow(), tmp_path / "local", **options)
    write(frame.where("id < 500"), tmp_path / "out", append=True, **options)
    rest = frame.where("id >= 500").selectExpr("*", "id * 2 AS late")
    result = write(rest, tmp_path / "out", append=True, **options)
    for name in ("train", "test"):
        assert ids_in(result[name]) == ids_in(local[name]) != []
        late = tfs.Reader(tmp_path / "out" / name)[:]["late"]
        assert late.tolist() == [2 * i if i >= 500 else None for i in ids_in(local[name])]
    with pytest.raises(ValueError, match="'late'"):
        write(frame.selectExpr("*", "'x' AS late"), tmp_path / "out", append=True, **options)
    by_row = write(frame, tmp_path / "rows", splits=options["splits"])
    assert [manifest.num_records for manifest in by_row.values()] == [630, 270]
    assert main(["verify", str(tmp_path / "out")]) == 0


def test_tasks_upload_to_s3_and_the_driver_commits(spark, write, s3_port, tmp_path):
    store = Store("s3", servers.s3_options(s3_port))
    frame = failing(spark.range(0, 3000, numPartitions=3), str(tmp_path / "failed"), False)
    for _ in range(2):
        manifest = write(frame, f"{store.root}/out", append=True, storage_options=store.options)
    assert store.reader()[:]["id"].tolist() == [*range(3000)] * 2
    assert manifest.files == sorted(manifest.files) and len(store.names()) == 13


def test_an_unsupported_type_beside_a_timestamp_is_named(spark, write, tmp_path):
    frame = spark.sql("SELECT current_timestamp() AS t, make_interval(1, 2, 3) AS span")
    with pytest.raises(TypeError, match=r"(?i)interval"):
        write(frame, tmp_path / "out")


def test_ml_vectors_are_stored_as_their_fields(spark, write, tmp_path):
    from pyspark.ml.linalg import Vectors

    frame = spark.createDataFrame([(Vectors.dense([1, 2]),), (Vectors.sparse(2, {1: 3}),)], ["v"])
    assert reference.stored_values(write(frame, tmp_path / "out", encodings="list").files) == [
        {"v/type": [1], "v/values": [1, 2]},
        {"v/type": [0], "v/size": [2], "v/indices": [1], "v/values": [3]},
    ]


def test_a_column_becomes_json_for_one_odd_row_in_one_partition(spark, write, tmp_path):
    content = "IF(id = 35, NULL, CAST(id AS STRING))"
    frame = spark.range(0, 40, numPartitions=4).selectExpr(
        "id",
        f"array(named_struct('role', 'user', 'content', {content})) AS messages",
        "array(named_struct('n', id)) AS tidy",
    )
    with pytest.warns(UserWarning, match="'messages' is stored as JSON") as caught:
        write(frame, tmp_path / "out", metadata={"day": 1})
    assert sum("as JSON" in str(each.message) for each in caught) == 1
    write(frame.where("id < 2"), tmp_path / "out", append=True)
    reader, rows = tfs.Reader(tmp_path / "out"), [row.asDict(True) for row in frame.collect()]
    assert list(reader) == rows + rows[:2] and reader.metadata == {"day": 1}
    assert len(list((tmp_path / "out").glob("*.tfrecord"))) == len(reader.files)
