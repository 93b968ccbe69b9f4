"""The Loader under real trainers, in processes that cannot import TensorFlow.

Importing a framework takes seconds, so each launch checks several things.
"""

import json
import pickle
import re
from pathlib import Path

import isolated
import ml_dtypes
import numpy as np
import pytest

import tf_serialize as tfs

pytestmark = pytest.mark.heavy

ROOT = Path(__file__).parents[1]
# It leaves a last step that 2, 3 and 4 workers share unevenly.
ROWS = 203
X = np.random.default_rng(0).random((ROWS, 3), np.float32)
Y = X.sum(1, keepdims=True)
NUMBERS = {value: number for number, value in enumerate(X[:, 0].tolist())}


@pytest.fixture
def options(tmp_path):
    return {"env": isolated.without_tensorflow(tmp_path), "cwd": tmp_path}


@pytest.fixture
def reader(tmp_path):
    tfs.write((X, Y), tmp_path / "train")
    return tfs.Reader(tmp_path / "train")


def guide():
    """Returns the guide's blocks that need a framework, by their heading."""
    sections = re.split(r"^## (.*)\n", (ROOT / "docs/loader.md").read_text(), flags=re.M)
    blocks = {
        heading: re.findall(r"^```py\n(.*?)^```", text, re.S | re.M)
        for heading, text in zip(sections[1::2], sections[2::2], strict=True)
    }
    # A known start lets NumPy work out the weights.
    blocks["Keras"][0] = blocks["Keras"][0].replace("Dense(1)", "Dense(1, None, False, 'zeros')")
    return blocks


def steps_of(reader, global_batch, epochs, **options):
    """Returns the row numbers of each step, as one worker gets them."""
    loader = tfs.Loader(reader, global_batch, shuffle=True, **options)
    batches = (batch for _ in range(epochs) for batch in loader)
    return joined([[x[:, 0].tolist() for x, _ in batches]])


def joined(batches_by_worker):
    """Each batch is given by the first column of its `x`."""
    steps = zip(*batches_by_worker, strict=True)
    return [sorted(NUMBERS[value] for batch in step for value in batch) for step in steps]


def weights_after(steps):
    weights = np.zeros((3, 1))
    for rows in steps:
        weights -= 0.1 * 2 * X[rows].T @ (X[rows] @ weights - Y[rows]) / len(rows)
    return weights


def assert_trained_on(weights, steps):
    np.testing.assert_allclose(np.reshape(weights, (3, 1)), weights_after(steps), rtol=2e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("images_ddp", r"accuracy: (0\.9\d|1\.00) on 360 images\n"),
        (
            "language_model",
            r"workers: 2, beginning at row 0 of 563\nkilled by SIGKILL\n"
            r"workers: 1, beginning at row 160 of 563\n"
            r"trained on 403 more rows; loss: [23]\.\d\d, then 1\.\d\d\n",
        ),
        ("jax_training", r"the same weights: True\naccuracy: 0\.9\d\n"),
    ],
    ids=["images_ddp", "language_model", "jax_training"],
)
def test_example(options, name, expected):
    assert re.fullmatch(expected, isolated.run_python(ROOT / f"examples/{name}.py", **options))


DDP = """
import json, os, signal, torch, torch._dynamo, tf_serialize as tfs
import torch.distributed as dist, torch.distributed.checkpoint as dcp

def train(rank, name, workers):
    # The Loader is older than the process group.
    loader = tfs.Loader(tfs.Reader("train"), 24 // workers, shuffle=True, tensors="torch")
    store = f"file://{os.getcwd()}/store-{name}"
    dist.init_process_group("gloo", store, rank=rank, world_size=workers)
    model = torch.nn.Linear(3, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    state = {"model": model, "loader": loader}
    if name.startswith("resumed"):
        dcp.load(state, checkpoint_id="checkpoint")
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), []
    for epoch in range(loader.state_dict()["epoch"], 3):
        loader.set_epoch(epoch)
        for x, y in loader:
            rows = torch.tensor(len(y))
            dist.all_reduce(rows)
            optimizer.zero_grad()
            (((parallel(x) - y) ** 2).sum() * workers / rows).backward()
            optimizer.step()
            seen.append(x[:, 0].tolist())
            if name == "killed" and len(seen) == 12:
                dcp.save(state, checkpoint_id="checkpoint")
            if name == "killed" and len(seen) == 14 and rank == 0:
                os.kill(os.getpid(), signal.SIGKILL)
    with open(f"{name}-{rank}.json", "w") as file:
        json.dump({"seen": seen, "weights": model.weight.tolist()}, file)
    del parallel  # If this wrapper outlives its gloo group, PyTorch can hang.
    dist.destroy_process_group()

runs = {"whole1": 1, "whole2": 2, "whole4": 4, "killed": 2, "resumed1": 1, "resumed3": 3}
for name, workers in runs.items():
    try:
        torch.multiprocessing.start_processes(train, (name, workers), workers, start_method="fork")
    except torch.multiprocessing.ProcessExitedException as error:
        print(name, error.signal_name)
"""


def results_of(folder, name, workers):
    return [json.loads((folder / f"{name}-{rank}.json").read_text()) for rank in range(workers)]


def test_any_number_of_gloo_workers_reach_the_same_weights_also_after_a_kill(
    reader, options, tmp_path
):
    assert isolated.run(DDP, **options) == "killed SIGKILL\n"
    steps = steps_of(reader, 24, 3)
    for name, first, counts in [("whole", 0, [1, 2, 4]), ("resumed", 12, [1, 3])]:
        for workers in counts:
            results = results_of(tmp_path, f"{name}{workers}", workers)
            assert joined(result["seen"] for result in results) == steps[first:]
            for result in results:
                assert_trained_on(result["weights"], steps)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Returns the Reader, and what each of the two processes saw in each run."""
    folder = tmp_path_factory.mktemp("trainers")
    tfs.write((X, Y), folder / "train")
    options = {"env": isolated.without_tensorflow(folder), "cwd": folder}
    isolated.run_python(ROOT / "tests/trainer_runs.py", json.dumps(guide()), **options)
    logs = [(folder / f"seen-{rank}.jsonl").read_text().splitlines() for rank in range(2)]
    results = [{k: v for line in log for k, v in json.loads(line).items()} for log in logs]
    return tfs.Reader(folder / "train"), results


# These share one launch.
trainers = pytest.mark.xdist_group("trainers")


@trainers
@pytest.mark.parametrize(("name", "saved"), [("Trainer", 9), ("Lightning", 10), ("Accelerate", 9)])
def test_a_killed_trainer_resumes_to_the_weights_of_an_unbroken_run(runs, name, saved):
    _, results = runs
    for result in results:
        assert result[f"{name}, resumed"] == result[f"{name}, whole"][saved:] != []
        assert result[f"{name}, resumed, weights"] == results[0][f"{name}, whole, weights"]


@trainers
def test_trainer_takes_each_text_of_a_packed_view_in_each_epoch(runs):
    reader, results = runs
    packed = tfs.Reader(Path(reader.files[0]).parents[1] / "tokens").pack("input_ids", 32)
    rows = sorted(packed[:]["input_ids"].tolist())
    steps = list(zip(*(result["Trainer, whole"] for result in results), strict=True))
    assert len(rows) == 28 and len(steps) == 14
    for epoch in (steps[:7], steps[7:]):
        assert sorted(row for step in epoch for batch in step for row in batch) == rows


@trainers
def test_accelerate_updates_on_an_epochs_last_batch(runs):
    reader, results = runs
    batches = [result["Accelerate, whole"] for result in results]
    assert joined(batches) == steps_of(reader, 32, 3)
    inputs, weights = np.c_[X, np.ones(ROWS)], np.array(results[0]["Accelerate, start"])
    for first in (0, 7, 14):
        for steps in ([0, 1], [2, 3], [4, 5], [6]):
            each = [[NUMBERS[v] for v in own[first + step]] for own in batches for step in steps]
            slopes = [2 * inputs[r].T @ (inputs[r] @ weights - Y[r, 0]) / len(r) for r in each]
            weights = weights - 0.1 * sum(slopes) / 4
    np.testing.assert_allclose(results[0]["Accelerate, whole, weights"], weights, rtol=1e-5)


@trainers
def test_the_guide_on_pytorch_keras_and_lightning_in_two_processes(runs):
    reader, results = runs
    steps = steps_of(reader, 32, 3)
    assert len(steps) == 21 and steps[:7] != steps[7:14]
    assert sorted(row for step in steps[:7] for row in step) == list(range(ROWS))
    in_order = [list(range(ROWS))[first : first + 32] for first in range(0, ROWS, 32)]
    expected = {
        "Several workers": steps[:14],
        "Lightning": steps[:14],
        # The sanity check takes two batches.
        "Lightning, validation": in_order[:2] + in_order * 2,
        "Lightning, whole": steps,
        "after an epoch": steps[14:],
        "after a last batch": steps[14:],
        "after a last batch, by steps": steps[14:],
        "larger batches": steps_of(reader, 64, 3)[6:],
        "larger batches, validation": [list(range(ROWS))] * 2,
        "smaller batches": steps_of(reader, 16, 2)[13 + 8 :],
        "smaller batches, validation": [list(range(ROWS))],
        "limited": steps[:2] + steps[7:9] + steps[14:16],
    }
    expected |= {f"after {n} steps, {v}": steps[n:16] for n in (7, 9) for v in (True, False)}
    for name, wanted in expected.items():
        assert joined(result[name] for result in results) == wanted, name
    for result in results:
        assert joined([result["tensor parallel"]]) == steps[:7]
        assert_trained_on(result["Keras"], steps_of(reader, 32, 2, drop_remainder=True))


JAX = """
import json, numpy as np, tf_serialize as tfs
reader = tfs.Reader("train")
early = tfs.Loader(reader, 16, shuffle=True)
{distribute}
{keras}
seen = dict(keras=model.weights[0].value.addressable_data(0).tolist())
seen["loss"] = history.history["val_loss"][-1]
{jax}
seen |= dict(jax=weights.addressable_data(0).tolist(), early=[x[:, 0].tolist() for x, _ in early])
mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (1, 2)), ("data", "model"))
divided = jax.device_put(np.zeros(2), jax.NamedSharding(mesh, jax.P("model")))
try:
    len(early)
except ValueError as error:
    seen["refusal"] = str(error)
with open("seen-%d.json" % jax.process_index(), "w") as file:
    json.dump(seen, file)
"""


def test_the_guide_on_jax_and_keras_in_two_processes(reader, options, tmp_path):
    blocks = guide()
    code = JAX.format(distribute=blocks["Keras"][1], keras=blocks["Keras"][0], jax=blocks["JAX"][0])
    isolated.run(isolated.TWO_JAX_PROCESSES, code, tmp_path, **options)
    results = results_of(tmp_path, "seen", 2)
    assert joined(result["early"] for result in results) == steps_of(reader, 32, 1)
    trained, evaluated = steps_of(reader, 32, 2, drop_remainder=True), slice(192)
    loss = np.mean((X[evaluated] @ weights_after(trained) - Y[evaluated]) ** 2)
    for result in results:
        assert_trained_on(result["jax"], trained)
        assert_trained_on(result["keras"], trained)
        assert result["loss"] == pytest.approx(loss, rel=1e-4)
        assert "divided into groups" in result["refusal"]


TENSORS = """
import gc, multiprocessing, pickle, warnings
import numpy as np, pytest, torch, tf_serialize as tfs
from tf_serialize._columns.torch_out import as_tensors

# PyTorch warns of an array that is not writable.
warnings.simplefilter("error", UserWarning)

def unchanged(row, rng):
    return row

def copied(row, rng):
    return {key: value if key in ("name", "names") else value.copy() for key, value in row.items()}

def bytes_of(tensor):
    return tensor.contiguous().view(torch.uint8).numpy().tobytes()

def check_values(path, shuffle, transform):
    loader = tfs.Loader(tfs.Reader(path), 7, shuffle=shuffle, transform=transform, tensors="torch")
    kept = list(loader)
    # Overwriting some batches, of this pass and of the next, must not change the others.
    for batch in [*kept[::2], *loader]:
        for key in batch.keys() - {"name", "names"}:
            batch[key].view(torch.uint8).fill_(1)
    del loader
    gc.collect()
    for batch in kept[1::2]:
        rows = batch["id"].tolist()
        assert batch.pop("name") == [b"%d\\0" % row for row in rows]
        assert batch.pop("names") == [[b"a", b"%d" % row] for row in rows]
        assert batch.keys() == data.keys()
        for key, tensor in batch.items():
            assert tensor.dtype == getattr(torch, data[key].dtype.name), key
            assert tensor.shape == data[key][rows].shape, key
            assert bytes_of(tensor) == data[key][rows].tobytes(), key

def rest_of(loader):
    return [(type(batch["id"]).__name__, batch["id"].tolist()) for batch in loader]

if __name__ == "__main__":
    with open("data", "rb") as file:
        data = pickle.load(file)
    for path in ("list", "raw"):
        for shuffle in (False, True):
            for transform in (None, unchanged, copied):
                check_values(path, shuffle, transform)

    arrays = next(iter(tfs.Loader(tfs.Reader("raw", columns=list(data)), 7)))
    for key, tensor in as_tensors(arrays).items():
        assert tensor.data_ptr() == arrays[key].ctypes.data, key

    for key, problem, filled in [
        ("tokens", "has rows of differing lengths", [[1, 9], [2, 3]]),
        ("age", "can be missing", [9, 4]),
    ]:
        reader, message = tfs.Reader("uneven", columns=key), f"'{key}' {problem}.*pad=True"
        with pytest.raises(ValueError, match=message):
            tfs.Loader(reader, 2, tensors="torch")
        with pytest.raises(ValueError, match=message):
            list(tfs.Loader(reader, 2, tensors="torch", transform=unchanged))
        (batch,) = tfs.Loader(reader, 2, tensors="torch", pad={key: 9})
        assert torch.equal(batch[key], torch.tensor(filled))

    loader = tfs.Loader(tfs.Reader("raw"), 7, shuffle=True, transform=copied, tensors="torch")
    batches = iter(loader)
    next(batches), next(batches)  # One batch would only be a look.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        rest = pool.apply(rest_of, [loader])
    assert rest == rest_of(batches) and [kind for kind, _ in rest] == ["Tensor"] * 7
"""


def test_torch_tensors(options, tmp_path):
    dtypes = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    dtypes += ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    values = np.arange(60 * 4).reshape(60, 2, 2) / 3
    data = {np.dtype(d).name: values.astype(d) for d in [*dtypes, ml_dtypes.bfloat16]}
    data |= {f"one_{key}": array[:, 0, 0].copy() for key, array in data.items()}
    data["id"] = np.arange(60)
    (tmp_path / "data").write_bytes(pickle.dumps(data))
    strings = {
        "name": np.array([b"%d\0" % row for row in range(60)], object),
        "names": np.array([[b"a", b"%d" % row] for row in range(60)], object),
    }
    tfs.write(data | strings, tmp_path / "list")
    tfs.write(data | strings, tmp_path / "raw", encodings=dict.fromkeys(data, "raw"))
    tfs.write({"tokens": [[1], [2, 3]], "age": [None, 4]}, tmp_path / "uneven")
    (tmp_path / "tensors.py").write_text(TENSORS)
    isolated.run_python("tensors.py", **options)
