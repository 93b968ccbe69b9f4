"""Runs the guide's trainers on two processes. test_loader_frameworks.py checks what they saw.

The frameworks are imported once, and each run is a pair of forks.
"""

import json
import os
import signal
import sys

os.environ |= {"KERAS_BACKEND": "torch", "ACCELERATE_USE_CPU": "true", "WORLD_SIZE": "2"}
os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "5052", "LOCAL_WORLD_SIZE": "2"}
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import accelerate
import keras  # noqa: F401
import lightning
import numpy as np
import pytest
import tokenizers
import torch
import torch._dynamo
import torch.distributed as dist
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ModelParallelStrategy
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import tf_serialize as tfs

guide, reader, seen = json.loads(sys.argv[1]), tfs.Reader("train"), {}
LightningTrainer = lightning.Trainer
# With an environment given, Lightning does not look for a cluster.
lightning.Trainer = lambda **options: LightningTrainer(
    plugins=[LightningEnvironment()], logger=False, enable_progress_bar=False, **options
)
SETTINGS = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "ddp_backend": "gloo"}
SETTINGS |= {"per_device_train_batch_size": 2, "num_train_epochs": 2, "learning_rate": 0.01}


def begin(new_name):
    global name
    name = new_name
    torch.manual_seed(0)


def note(module, inputs):
    """Records each step's rows, and kills the run within its second epoch if it is to die."""
    if type(module) is torch.nn.Embedding:
        rows = inputs[0].tolist()
    elif type(module) is torch.nn.Linear and module.in_features == 3:
        rows = inputs[0][:, 0].tolist()
    else:
        return
    steps = seen.setdefault(name if torch.is_grad_enabled() else f"{name}, validation", [])
    steps.append(rows)
    if name.endswith("killed") and len(steps) == 11 and torch.is_grad_enabled():
        try:
            dist.barrier()
        finally:
            os.kill(os.getpid(), signal.SIGKILL)


def note_weights(model):
    seen[f"{name}, weights"] = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()


def run_guide(heading, **names):
    names |= {"tfs": tfs, "reader": reader, "torch": torch, "__name__": "guide"}
    exec(guide[heading][0], names)
    return names


def small_model():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes))


def hugging_face(run):
    begin(f"Trainer, {run}")
    model, checkpoint = small_model(), "run/checkpoint-9" if run == "resumed" else None
    settings = SETTINGS | {"save_steps": 9 if run == "killed" else 1000}
    names = run_guide(
        "Hugging Face's Trainer", model=model, settings=settings, checkpoint=checkpoint
    )
    note_weights(model)
    if run == "whole":
        check_texts_are_apart(model, names["collate"], names["packed"])


def check_texts_are_apart(model, collate, packed):
    row = next(row for row in packed if row["segment_ids"].max() > 1)
    second = row["segment_ids"] == 2
    with torch.no_grad():
        alone = model(torch.tensor(row["input_ids"][second])[None]).logits[0]
        torch.testing.assert_close(model(**collate([row])).logits[0, second], alone)


def accelerated(run):
    begin("Accelerate")
    first = torch.nn.Linear(3, 1)
    seen["Accelerate, start"] = [*first.weight[0].tolist(), first.bias.item()]
    begin(f"Accelerate, {run}")
    note_weights(run_guide("Accelerate", checkpoint=run == "resumed" and "checkpoint")["model"])


# The guide's module, without the lines that train it.
exec(guide["Lightning"][0].partition("\nloader = ")[0])


def fit(new_name, checkpoint=None, batch_size=16, validates=True, **options):
    begin(new_name)
    model = Regression()  # noqa: F821
    loader = tfs.Loader(reader, batch_size, shuffle=True, tensors="torch")
    validation = tfs.Loader(reader, 128, tensors="torch") if validates else None
    trainer = lightning.Trainer(devices=2, strategy="ddp", num_sanity_val_steps=0, **options)
    trainer.fit(model, loader, validation, ckpt_path=checkpoint)
    note_weights(model)
    return trainer.checkpoint_callback.best_model_path


def lightning_run(run):
    each_step = ModelCheckpoint(run, "{step}", save_top_k=-1, every_n_train_steps=1)
    checkpoint = "killed/step=10.ckpt" if run == "resumed" else None
    fit(f"Lightning, {run}", checkpoint, max_epochs=3, callbacks=[each_step])


def other_lightning_runs(run):
    begin("Lightning")
    last = run_guide("Lightning")["trainer"].checkpoint_callback.best_model_path
    fit("after an epoch", last, max_epochs=3)
    fit("after a last batch", "whole/step=14.ckpt", max_epochs=3)
    fit("after a last batch, by steps", "whole/step=14.ckpt", max_steps=21)
    fit("larger batches", "whole/step=11.ckpt", 32, max_epochs=3)
    fit("smaller batches", "whole/step=11.ckpt", 8, max_epochs=2)
    for validates in (True, False):
        for steps in (7, 9):
            stopped = fit("stopping", max_steps=steps, validates=validates)
            fit(f"after {steps} steps, {validates}", stopped, 16, validates, max_steps=16)
    limited = fit("limited", max_epochs=2, limit_train_batches=2)
    fit("limited", limited, max_epochs=3, limit_train_batches=2)


def plain_loops(run):
    begin("Several workers")
    run_guide("Several workers")
    seen["Keras"] = run_guide("Keras")["model"].weights[0].numpy().tolist()


def refusals(run):
    loader = tfs.Loader(tfs.Reader("tokens").pack("input_ids", 32), 2, tensors="torch")
    arguments = TrainingArguments("refused", **SETTINGS)
    with pytest.raises(TypeError, match=r"no dataset. Give its Reader.*`train_dataset`"):
        Trainer(small_model(), arguments, train_dataset=loader).train()
    trainer = Trainer(small_model(), arguments)
    trainer.get_train_dataloader = lambda: loader
    with pytest.raises(ValueError, match="cannot resume from `get_train_dataloader`"):
        trainer.train()
    assert trainer.accelerator.prepare(loader) is loader
    with pytest.raises(ValueError, match="leave out `skip_first_batches`"):
        accelerate.skip_first_batches(loader, 1)


def tensor_parallel(run):
    class Divided(Regression):  # noqa: F821
        def configure_model(self):
            pass

        def train_dataloader(self):
            with pytest.raises(ValueError, match=r"divided into groups.*`shard`"):
                len(early)
            group = self.device_mesh.get_group("data_parallel")
            return tfs.Loader(reader, 32, shuffle=True, tensors="torch", shard=group)

    begin("tensor parallel")
    early = tfs.Loader(reader, 32)
    strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
    options = {"max_epochs": 1, "enable_checkpointing": False}
    lightning.Trainer(devices=2, strategy=strategy, **options).fit(Divided())


def work(rank, function, run):
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    store = f"file://{os.getcwd()}/store-{function.__name__}-{run}"
    dist.init_process_group("gloo", store, rank=rank, world_size=2)
    torch.nn.modules.module.register_module_forward_pre_hook(note)
    function(run)
    with open(f"seen-{rank}.jsonl", "a") as file:
        print(json.dumps(seen), file=file)
    dist.barrier()
    os._exit(0)


def start(function, run=""):
    torch.multiprocessing.start_processes(work, (function, run), 2, start_method="fork")


def check_a_loader_in_a_data_loaders_workers():
    class Batches(torch.utils.data.IterableDataset):
        def __init__(self, shard):
            self.shard = shard

        def __iter__(self):
            return iter(
                tfs.Loader(reader, 16, shard=self.shard(torch.utils.data.get_worker_info()))
            )

    with pytest.raises(ValueError, match=r"in a DataLoader's worker.*`shard`"):
        list(torch.utils.data.DataLoader(Batches(lambda _: None), None, num_workers=2))
    shared = Batches(lambda worker: (worker.id, worker.num_workers))
    rows = torch.cat([y for _, y in torch.utils.data.DataLoader(shared, None, num_workers=2)])
    assert sorted(rows[:, 0].tolist()) == sorted(reader[:][1][:, 0].tolist())


def check_collators():
    """Each must make of our rows what it makes of Python's own values."""
    words = tokenizers.models.WordLevel({"pad": 0, "other": 1}, "other")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="pad"
    )
    even, uneven = [[1, 2], [3, 4], [5, 6]], [[1, 2, 3], [4], [5, 6]]
    default, padding = transformers.default_data_collator, transformers.DataCollatorWithPadding
    cases = [
        (default, {"input_ids": even, "label": [2**24 + 1, 0, 1]}),
        (default, {"input_ids": even, "label": [0.5, 0.0, 1.0]}),
        (padding(tokenizer), {"input_ids": uneven, "label": [2, 0, 1]}),
        (transformers.DataCollatorForLanguageModeling(tokenizer, False), {"input_ids": uneven}),
        (transformers.DataCollatorForSeq2Seq(tokenizer), {"input_ids": even, "labels": uneven}),
        (transformers.DataCollatorWithFlattening(), {"input_ids": uneven, "labels": uneven}),
        (default, {"input_ids": even, "label": [True, False, True]}),
        (padding(tokenizer), {"input_ids": even, "label": [0.5, 0.0, 1.0]}),
    ]
    for number, (collator, columns) in enumerate(cases):
        tfs.write(columns, f"rows{number}")
        rows = tfs.Reader(f"rows{number}")
        expected = collator([{key: v[row] for key, v in columns.items()} for row in range(3)])
        routes = [tfs.Loader(rows, 3, collate=collator, tensors=t) for t in ("numpy", "torch")]
        # Trainer reads through a DataLoader.
        routes.append(torch.utils.data.DataLoader(rows, 3, collate_fn=collator))
        for (batch,) in routes:
            torch.testing.assert_close(dict(batch), dict(expected), rtol=0, atol=0)


lengths = np.random.default_rng(0).integers(3, 20, 76)
tfs.write({"input_ids": [[n % 49 + 1] * size for n, size in enumerate(lengths)]}, "tokens")
for trainer_run in (hugging_face, lightning_run, accelerated):
    start(trainer_run, "whole")
    with pytest.raises(torch.multiprocessing.ProcessExitedException, match="SIGKILL"):
        start(trainer_run, "killed")
    start(trainer_run, "resumed")
for other_run in (other_lightning_runs, plain_loops, refusals, tensor_parallel):
    start(other_run)
check_a_loader_in_a_data_loaders_workers()
check_collators()
