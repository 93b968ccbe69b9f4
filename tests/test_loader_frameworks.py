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


TRAINERS = """
import json, os, sys
os.environ |= {"KERAS_BACKEND": "torch", "ACCELERATE_USE_CPU": "true", "WORLD_SIZE": "2"}
os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "5052", "LOCAL_WORLD_SIZE": "2"}
import accelerate, keras, lightning, pytest, torch, torch._dynamo, tf_serialize as tfs
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment

guide, reader, seen = json.loads(sys.argv[1]), tfs.Reader("train"), {}
Trainer = lightning.Trainer
# With an environment given, Lightning does not look for a cluster.
lightning.Trainer = lambda **options: Trainer(
    plugins=[LightningEnvironment()], logger=False, enable_progress_bar=False, **options
)

def note(module, inputs):
    if type(module) is torch.nn.Linear:
        key = name if torch.is_grad_enabled() else f"{name}, validation"
        seen.setdefault(key, []).append(inputs[0][:, 0].tolist())

def fit(new_name, checkpoint=None, batch_size=16, **options):
    global name
    name = new_name
    loader = tfs.Loader(reader, batch_size, shuffle=True, tensors="torch")
    trainer = lightning.Trainer(devices=2, strategy="ddp", **options)
    trainer.fit(Regression(), loader, validation, ckpt_path=checkpoint)
    return trainer

def work(rank):
    global name
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    store = f"file://{os.getcwd()}/store"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    exec(guide["Keras"][0], globals())
    seen["Keras"] = model.weights[0].numpy().tolist()
    for refused in (loader, iter(loader)):
        try:
            model.fit(refused, epochs=2, shuffle=False, verbose=0)
        except ValueError as error:
            seen.setdefault("refusals", []).append(str(error))

    torch.nn.modules.module.register_module_forward_pre_hook(note)
    for name in ("PyTorch", "Several workers", "Accelerate"):
        exec(guide[name][0], globals())
    loader.set_epoch(0)
    list(zip(range(3), loader))
    accelerator.save_state("within")
    accelerator.wait_for_everyone()
    for saved in ("checkpoint", "within"):
        accelerator.load_state(saved)
        seen[f"Accelerate, {saved}"] = [x[:, 0].tolist() for x, _ in loader]

    name = "Lightning"
    exec(guide[name][0], globals())
    fit("after an epoch", trainer.checkpoint_callback.best_model_path, max_epochs=3)
    each_step = ModelCheckpoint("steps", "{step}", save_top_k=-1, every_n_train_steps=1)
    fit("saving", max_epochs=2, callbacks=[each_step])
    fit("within an epoch", "steps/step=9.ckpt", max_epochs=3)
    fit("after a last batch", "steps/step=14.ckpt", max_epochs=3)
    with pytest.warns(UserWarning, match="ended the resumed epoch with 11 rows left"):
        fit("larger batches", "steps/step=9.ckpt", 32, max_epochs=3)
    stopped = fit("stopping", max_steps=9)
    fit("after max_steps", stopped.checkpoint_callback.best_model_path, max_steps=14)
    fit("limited", max_epochs=2, limit_train_batches=2)
    with open(f"seen-{rank}.json", "w") as file:
        json.dump(seen, file)
    torch.distributed.destroy_process_group()

torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""


def test_the_guide_on_pytorch_keras_lightning_and_accelerate_in_two_processes(
    reader, options, tmp_path
):
    isolated.run(TRAINERS, json.dumps(guide()), **options)
    results = results_of(tmp_path, "seen", 2)
    steps = steps_of(reader, 32, 3)
    assert len(steps) == 21 and steps[:7] != steps[7:14]
    assert sorted(row for step in steps[:7] for row in step) == list(range(ROWS))
    in_order = [list(range(ROWS))[first : first + 32] for first in range(0, ROWS, 32)]
    expected = {
        "PyTorch": steps[:14],
        "Several workers": steps[:14],
        "Accelerate": steps[:14],
        "Accelerate, checkpoint": steps[14:],
        "Accelerate, within": steps[3:7],
        "Lightning": steps[:14],
        # The sanity check takes two batches.
        "Lightning, validation": in_order[:2] + in_order * 2,
        "after an epoch": steps[14:],
        "within an epoch": steps[9:],
        "after a last batch": steps[14:],
        "after max_steps": steps[9:14],
        "limited": steps[:2] + steps[7:9],
    }
    assert {name: joined(result[name] for result in results) for name in expected} == expected
    for result in results:
        assert_trained_on(result["Keras"], steps_of(reader, 32, 2, drop_remainder=True))
        assert [text.split(":")[0] for text in result["refusals"]] == ["Unrecognized data type"] * 2


JAX = """
import json, numpy as np, tf_serialize as tfs
reader = tfs.Reader("train")
early = tfs.Loader(reader, 16, shuffle=True)
{distribute}
{keras}
seen = dict(keras=model.weights[0].value.addressable_data(0).tolist(), loss=loss)
{jax}
seen |= dict(jax=weights.addressable_data(0).tolist(), early=[x[:, 0].tolist() for x, _ in early])
with open("seen-%d.json" % jax.process_index(), "w") as file:
    json.dump(seen, file)
"""


def test_the_guide_on_jax_and_keras_in_two_processes(reader, options, tmp_path):
    blocks = guide()
    code = JAX.format(distribute=blocks["Keras"][1], keras=blocks["Keras"][0], jax=blocks["JAX"][0])
    isolated.run(isolated.TWO_JAX_PROCESSES, code, tmp_path, **options)
    results = results_of(tmp_path, "seen", 2)
    assert joined(result["early"] for result in results) == steps_of(reader, 32, 1)
    steps = steps_of(reader, 32, 3, drop_remainder=True)
    trained, evaluated = steps[:12], np.concatenate(steps[12:])
    loss = np.mean((X[evaluated] @ weights_after(trained) - Y[evaluated]) ** 2)
    for result in results:
        assert_trained_on(result["jax"], trained)
        assert_trained_on(result["keras"], trained)
        assert result["loss"] == pytest.approx(loss, rel=1e-4)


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
    next(batches)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        rest = pool.apply(rest_of, [loader])
    assert rest == rest_of(batches) and [kind for kind, _ in rest] == ["Tensor"] * 8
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
