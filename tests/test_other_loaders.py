"""Reader as a source for PyTorch and Grain, in processes that cannot import TensorFlow."""

import pickle
import re
from pathlib import Path

import isolated
import numpy as np
import pytest
import reference
import tfds_folders

import tf_serialize as tfs

pytestmark = pytest.mark.heavy

EXAMPLES = Path(__file__).parents[1] / "examples"
ROWS = 500
DATA = {
    "id": np.arange(ROWS),
    "image": np.random.default_rng(0).integers(0, 256, (ROWS, 8, 8), np.uint8),
    "score": np.random.default_rng(1).random(ROWS, np.float32),
}


@pytest.fixture
def run(tmp_path):
    """Runs code in a fresh process."""
    env = isolated.without_tensorflow(tmp_path)
    return lambda code, *arguments: reference.run_python(code, *arguments, env=env, cwd=tmp_path)


@pytest.fixture
def outputs(tmp_path):
    """One output with seek indexes, and another tool's file, which a spawned worker must scan."""
    tfs.write(DATA, tmp_path / "ours", num_shards=3, compression="gzip")
    reference.stock_write(tmp_path / "foreign.tfrecord", reference.examples(DATA))
    return {
        "ours": DATA,
        "foreign.tfrecord": DATA | {"image": DATA["image"].reshape(ROWS, 64).astype(np.int64)},
    }


def assert_shuffled_copy(batches, written):
    assert [len(batch["id"]) for batch in batches] == [64] * 7 + [52]
    rows = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    assert rows.keys() == written.keys()
    assert rows["id"].tolist() != sorted(rows["id"]) == list(range(ROWS))
    for key, values in written.items():
        np.testing.assert_array_equal(rows[key], values[rows["id"]], strict=True)


def test_pytorch_trains_on_a_tfds_folder(run, tmp_path):
    from sklearn.datasets import load_digits

    digits, features = load_digits(), tfds_folders.import_tfds().features
    images = np.uint8(digits.images[..., None] * 15)
    rows = [{"image": x, "label": y} for x, y in zip(images, digits.target, strict=True)]
    described = {
        "image": features.Image(shape=(8, 8, 1)),
        "label": features.ClassLabel(num_classes=10),
    }
    builder = tfds_folders.prepare(tmp_path, described, {"train": rows[::2], "test": rows[1::2]})
    code = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    result = run(code, EXAMPLES / "tfds_pytorch.py", builder.data_dir)
    assert re.search(r"accuracy: (0\.8[5-9]|0\.9|1\.0)", result.stdout)


PYTORCH = """
import pickle, sys, torch, tf_serialize as tfs
torch.manual_seed(0)
results = {}
for path in sys.argv[2:]:
    reader = tfs.Reader(path)
    reader[0]  # A forked worker then inherits a Reader that has been used.
    loader = torch.utils.data.DataLoader(
        reader, 64, shuffle=True, num_workers=2, multiprocessing_context=sys.argv[1]
    )
    results[path] = [{key: tensor.numpy() for key, tensor in batch.items()} for batch in loader]
with open("results", "wb") as file:
    pickle.dump(results, file)
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_data_loader_with_two_workers(run, outputs, tmp_path, start_method):
    run(PYTORCH, start_method, *outputs)
    results = pickle.loads((tmp_path / "results").read_bytes())
    for path, written in outputs.items():
        assert_shuffled_copy(results[path], written)


GRAIN = """
import pickle, sys, grain, numpy as np, tf_serialize as tfs
from absl import flags
flags.FLAGS.mark_as_parsed()
results = {}
for path in sys.argv[1:]:
    batches = grain.MapDataset.source(tfs.Reader(path)).shuffle(seed=0).to_iter_dataset().batch(64)
    batches = batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=1))
    results[path] = [{key: np.array(values) for key, values in batch.items()} for batch in batches]
with open("results", "wb") as file:
    pickle.dump(results, file)
"""


def test_grain_with_a_worker_process(run, outputs, tmp_path):
    run(GRAIN, *outputs)
    results = pickle.loads((tmp_path / "results").read_bytes())
    for path, written in outputs.items():
        assert_shuffled_copy(results[path], written)
