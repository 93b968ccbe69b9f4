"""The ops inside training graphs: SavedModel, Keras, strategies, devices and the data service."""

import os
import re
import shutil
from pathlib import Path

import isolated
import numpy as np
import pytest
import reference
import tensorflow as tf
from tensorflow.python.framework.ops import get_gradient_function

import tf_serialize as tfs

OUR_OPS = {"TfsSerializeExample", "TfsSparseRows", "TfsWriteRecords"}

LOAD = """
import sys, tensorflow as tf
{prepare}
print(tf.saved_model.load(sys.argv[1]).serialize(tf.constant([[0, 7]])).numpy()[0].hex())
"""


def save_serializing_model(path):
    model = tf.Module()
    model.serialize = tf.function(
        lambda x: tfs.serialize_example({"d": x, "s": tf.sparse.from_dense(x)}),
        input_signature=[tf.TensorSpec([None, 2], tf.int32)],
    )
    tf.saved_model.save(model, str(path))
    return reference.example({"d": [0, 7], "s/sparse_values": 7, "s/sparse_indices_0": 1}).hex()


@pytest.mark.parametrize("prepare", ["import tf_serialize", "tf.load_op_library(sys.argv[2])"])
@pytest.mark.heavy
def test_saved_model_loads_in_a_new_process(tmp_path, prepare):
    expected = save_serializing_model(tmp_path)
    result = reference.run_python(LOAD.format(prepare=prepare), tmp_path, tfs.library_path())
    assert result.stdout.strip() == expected


@pytest.mark.heavy
def test_saved_model_with_masked_loads_when_tensorflow_is_imported_last(tmp_path):
    model = tf.Module()
    model.mask = tf.function(lambda x: tfs.Masked(x, x > 0), [tf.TensorSpec([None], tf.int32)])
    model.serialize = tf.function(
        tfs.serialize_example, [model.mask.get_concrete_function().structured_outputs._type_spec]
    )
    tf.saved_model.save(model, str(tmp_path))
    code = """
import sys, tf_serialize
assert "tensorflow" not in sys.modules
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
print(*(record.hex() for record in model.serialize(model.mask(tf.constant([0, 7]))).numpy()))
"""
    expected = [reference.example(row).hex() for row in ({}, {"x": 7})]
    assert reference.run_python(code, tmp_path).stdout.split() == expected


@pytest.mark.heavy
@pytest.mark.skipif("TFS_OTHER_PYTHON" not in os.environ, reason="TFS_OTHER_PYTHON is not set")
def test_saved_model_loads_on_another_tensorflow(tmp_path):
    expected = save_serializing_model(tmp_path)
    code = LOAD.format(prepare="import tf_serialize; print(tf.__version__)")
    result = reference.run_python(
        code, tmp_path, python=os.environ["TFS_OTHER_PYTHON"], cwd=tmp_path
    )
    version, record = result.stdout.split()
    assert version != tf.__version__ and record == expected


@pytest.mark.heavy
def test_graph_built_on_read_loads_without_the_package(tmp_path):
    manifest = tfs.write({"n": [1, 2, 3], "m": [[4], None, []]}, tmp_path / "data", num_shards=2)
    model = tf.Module()
    model.total = tf.function(
        lambda: model.data.reduce(np.int64(0), lambda total, row: total + row["n"]), []
    )
    model.data = tfs.read(tmp_path / "data").map(lambda row: {"n": row["n"]})
    model.present = tf.function(
        lambda records: manifest.schema.parse(records)["m"].present,
        [tf.TensorSpec([None], "string")],
    )
    tf.saved_model.save(model, str(tmp_path / "model"))
    code = """
import sys, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
present = model.present([bytes.fromhex(sys.argv[2])])
print(int(model.total()), bool(present[0]), "tf_serialize" in sys.modules)
"""
    assert reference.run_python(
        code, tmp_path / "model", reference.example({"n": 1}).hex()
    ).stdout.split() == ["6", "False", "False"]


def test_keras_with_dict_inputs_labels_and_weights(tmp_path):
    import keras

    rng = np.random.default_rng(0)
    x = {"a": rng.random((50, 3), np.float32), "b": rng.random((50, 1), np.float32)}
    y, weights = x["a"].sum(1, keepdims=True) - x["b"], rng.random(50, np.float32)
    tfs.write((x, y, weights), tmp_path)
    inputs = {"a": keras.Input([3], name="a"), "b": keras.Input([1], name="b")}
    model = keras.Model(
        inputs, keras.layers.Dense(1)(keras.layers.Concatenate()([*inputs.values()]))
    )
    model.compile(keras.optimizers.SGD(0.3), "mse")
    history = model.fit(tfs.read(tmp_path, batch_size=10, shuffle=True), epochs=4, verbose=0)
    assert history.history["loss"][-1] < history.history["loss"][0]
    batches = tfs.read(tmp_path, batch_size=50)
    predictions = model.predict(batches, verbose=0)
    np.testing.assert_allclose(predictions, model(x), rtol=1e-5)
    expected = np.mean(weights * (predictions - y)[:, 0] ** 2)
    np.testing.assert_allclose(model.evaluate(batches, verbose=0), expected, rtol=1e-4)


def test_keras_fits_on_a_reader_with_a_new_order_in_each_epoch(tmp_path):
    import keras

    x = np.random.default_rng(0).random((64, 2), np.float32)
    tfs.write({"x": [row[: 1 + i % 2] for i, row in enumerate(x)], "y": x[:, 0]}, tmp_path)
    dataset = tfs.Reader(tmp_path).dataset(8, label="y", pad=True, shuffle=True)
    inputs = {"x": keras.Input([2], name="x")}
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs["x"]))
    # With no learning, an epoch's first loss changes only with its first batch.
    model.compile(keras.optimizers.SGD(0.0), "mse")
    losses = []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: losses.append(logs["loss"])
    )
    history = model.fit(dataset, epochs=2, shuffle=False, callbacks=[note], verbose=0).history
    assert len(losses) == 16 and losses[0] != losses[8]
    padded = x * [[1, i % 2] for i in range(64)]
    expected = np.mean((model({"x": padded})[:, 0] - x[:, 0]) ** 2)
    np.testing.assert_allclose(history["loss"], [expected] * 2, rtol=1e-4)


def test_rows_of_any_length_can_be_padded_and_bucketed(tmp_path):
    tfs.write({"tokens": [[1], [2, 3], [4, 5, 6], [7]]}, tmp_path)
    for rows in (tfs.Reader(tmp_path).dataset(),):
        padded = [batch["tokens"].numpy().tolist() for batch in rows.padded_batch(2)]
        assert padded == [[[1, 0], [2, 3]], [[4, 5, 6], [7, 0, 0]]]
        buckets = rows.bucket_by_sequence_length(lambda row: tf.size(row["tokens"]), [2], [2, 2])
        bucketed = [batch["tokens"].numpy().tolist() for batch in buckets]
        assert bucketed == [[[2, 3, 0], [4, 5, 6]], [[1], [7]]]
        assert next(iter(rows.ragged_batch(2)))["tokens"].to_list() == [[1], [2, 3]]


def test_a_missing_value_that_reaches_keras_names_pad(tmp_path):
    import keras

    class Doubling(keras.Model):
        def call(self, x):
            return keras.ops.multiply(x, 2)

    tfs.write((tfs.Masked(np.float32([[1], [2]]), [True, False]), np.float32([1, 2])), tmp_path)
    reader, dense = tfs.Reader(tmp_path), keras.layers.Dense

    def compiled_models():
        inputs = keras.Input([1])
        for model in (
            keras.Model(inputs, dense(1)(inputs)),
            keras.Sequential([dense(1)]),
            Doubling(),
        ):
            model.compile("sgd", "mse")
            yield model

    for model in compiled_models():
        with pytest.raises(Exception, match="pad=True"):
            model.evaluate(reader.dataset(2), verbose=0)
    for model in compiled_models():
        assert np.isfinite(model.evaluate(reader.dataset(2, pad=True), verbose=0))
    with pytest.raises(TypeError, match="pad=True"):
        np.asarray(next(iter(reader.dataset(2)))[0])


@pytest.mark.heavy
def test_a_reader_under_a_strategy_gives_every_row_once(tmp_path, fork):
    code = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
reader = tfs.Reader(sys.argv[1])

def part(context):
    shard = (context.input_pipeline_id, context.num_input_pipelines)
    return reader.dataset(context.get_per_replica_batch_size(8), shuffle=True, shard=shard)

whole = strategy.experimental_distribute_dataset(reader.dataset(8, shuffle=True))
for batches in (strategy.distribute_datasets_from_function(part), whole):
    print(*(n for batch in batches for n in strategy.gather(batch, 0).numpy()))
"""
    tfs.write(np.arange(64), tmp_path)
    result = fork(code, tmp_path)
    orders = [list(map(int, line.split())) for line in result.stdout.splitlines()]
    assert list(map(sorted, orders)) == [list(range(64))] * 2 != orders, result.stderr


@pytest.mark.heavy
def test_a_readers_dataset_runs_no_python_and_needs_only_the_op_library(tmp_path):
    tfs.write({"n": [1, 2, 3]}, tmp_path / "data", num_shards=2, compression="gzip")
    model = tf.Module()
    model.data = tfs.Reader(tmp_path / "data").dataset(2, shuffle=True)
    model.total = tf.function(
        lambda: model.data.reduce(np.int64(0), lambda n, b: n + tf.reduce_sum(b["n"])), []
    )
    tf.saved_model.save(model, str(tmp_path / "model"))
    code = """
import sys, tensorflow as tf
tf.load_op_library(sys.argv[2])
print(int(tf.saved_model.load(sys.argv[1]).total()), "tf_serialize" in sys.modules)
"""
    library = shutil.copy(tfs.library_path(), tmp_path / "copy.so")
    assert reference.run_python(code, tmp_path / "model", library).stdout.split() == ["6", "False"]


def test_training_step_logs_every_record_once(tmp_path, fork):
    code = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
tf.config.set_soft_device_placement(False)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    scale = tf.Variable(2.0)
predict = tf.function(lambda x, scale: x * scale, jit_compile=True)

with tfs.Writer(sys.argv[1]) as writer:
    def step(x):
        with tf.GradientTape() as tape:
            prediction = predict(x, scale.read_value())
            writer.write(tfs.serialize_example({"x": x, "prediction": prediction}))
        return tape.gradient(prediction, scale)

    train = tf.function(lambda x: strategy.reduce("SUM", strategy.run(step, [x]), None))
    batches = tf.data.Dataset.from_tensor_slices(tf.range(21.0)).batch(4)
    print(sum(float(train(x)) for x in strategy.experimental_distribute_dataset(batches)))
"""
    result = fork(code, tmp_path)
    assert result.stdout == "210.0\n", result.stderr
    rows = reference.stored_values(list(tmp_path.glob("*.tfrecord")))
    assert sorted((row["x"], row["prediction"]) for row in rows) == [
        ([i], [2 * i]) for i in range(21)
    ]


def test_ops_have_no_gradient(tmp_path):
    with tfs.Writer(tmp_path) as writer:
        graph = logging_step(writer).get_concrete_function(tf.TensorSpec([2])).graph
    # For an op that has not declared this, the look-up raises LookupError.
    found = {
        op.type: get_gradient_function(op) for op in graph.get_operations() if op.type in OUR_OPS
    }
    assert found == dict.fromkeys(OUR_OPS)


def logging_step(writer):
    def step(x):
        with tf.device("GPU:0"):
            y = x * 2
            features = {"y": y, "r": tf.RaggedTensor.from_row_splits(y, [0, 0, 2], validate=False)}
            features["s"] = tf.SparseTensor([[0, 1], [1, 0]], y, [2, 2])
            writer.write(tfs.serialize_example(features))

    return tf.function(step)


def test_ops_are_placed_on_the_cpu_inside_a_gpu_scope(tmp_path):
    with tfs.Writer(tmp_path) as writer:
        graph = logging_step(writer).get_concrete_function(tf.TensorSpec([2])).graph
    devices = {op.type: op.device for op in graph.get_operations()}
    assert devices["Mul"] == "/device:GPU:0"
    assert {devices[name] for name in OUR_OPS} == {"/device:CPU:0"}


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="there is no GPU")
def test_features_on_a_real_gpu_with_soft_placement_off(tmp_path):
    tf.config.set_soft_device_placement(False)
    try:
        with tfs.Writer(tmp_path) as writer:
            step = logging_step(writer)
            step(tf.constant([1.0, 2.0]))
            step.python_function(tf.constant([3.0, 4.0]))
    finally:
        tf.config.set_soft_device_placement(True)
    assert [row["y"] for row in reference.stored_values(writer.close().files)] == [
        [2],
        [4],
        [6],
        [8],
    ]


SERVICE = """
import os, subprocess, sys
import tensorflow as tf
import tf_serialize as tfs
service = tf.data.experimental.service
dispatcher = service.DispatchServer(service.DispatcherConfig(port=5050))
WORKER = '''
import sys, tensorflow as tf, tf_serialize
service = tf.data.experimental.service
worker = service.WorkerServer(service.WorkerConfig("127.0.0.1:5050", "127.0.0.1:%port%"))
print("ready", flush=True)
sys.stdin.read()
'''
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
workers = [subprocess.Popen([sys.executable, "-c", WORKER], **pipes) for _ in range(2)]
assert all(worker.stdout.readline() == b"ready\\n" for worker in workers)
records = tf.data.Dataset.range(100).batch(7).map(lambda i: tfs.serialize_example({"i": i}))
for mode, path in [("distributed_epoch", "once"), ("parallel_epochs", "by_each")]:
    served = records.apply(service.distribute(mode, "grpc://127.0.0.1:5050"))
    tfs.write(served, f"{sys.argv[1]}/{path}.tfrecord")
reader = tfs.Reader(f"{sys.argv[1]}/once.tfrecord")
batches = reader.dataset(7, shuffle=True)
served = batches.apply(service.distribute("distributed_epoch", "grpc://127.0.0.1:5050"))
tfs.write(served, f"{sys.argv[1]}/read.tfrecord", batched=True)
for worker in workers:
    worker.kill()
os._exit(0)
"""


@pytest.mark.heavy
def test_data_service_with_two_worker_processes(tmp_path):
    isolated.run(SERVICE, tmp_path)
    expected = reference.examples({"i": range(100)})
    assert sorted(reference.stock_records(tmp_path / "once.tfrecord")) == sorted(expected)
    assert sorted(reference.stock_records(tmp_path / "by_each.tfrecord")) == sorted(expected * 2)
    assert sorted(reference.stock_records(tmp_path / "read.tfrecord")) == sorted(expected)


REPORT = """
import numpy as np
labels = np.concatenate([y for _, y in dataset])
kernel = model.weights[0].value.addressable_data(0)
np.savez(f"{shard[0]}.npz", labels=labels, kernel=kernel, loss=model.history.history["loss"])
"""


@pytest.mark.heavy
def test_keras_distribution_over_two_processes_as_in_the_docs(tmp_path):
    page = (Path(__file__).parents[1] / "docs/training.md").read_text()
    (code,) = re.findall(r"^```py\n(import jax\n.*?)^```", page, re.S | re.M)
    x = np.random.default_rng(0).random((64, 3), np.float32)
    tfs.write((x, x.sum(1)), tmp_path / "train")
    isolated.run(isolated.TWO_JAX_PROCESSES, code + REPORT, tmp_path)
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in "01")
    assert sorted([*first["labels"], *second["labels"]]) == sorted(x.sum(1))
    np.testing.assert_array_equal(first["kernel"], second["kernel"])
    assert first["loss"][1] < first["loss"][0]
