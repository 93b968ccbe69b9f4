"""Trains on mixed and packed text, is killed, and resumes on fewer workers (needs: torch)."""

import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn

import tf_serialize as tfs

LENGTH, GLOBAL_BATCH = 32, 16


def prepare(folder: str) -> None:
    """Writes two sources of text, with a token for each byte."""
    rng = np.random.default_rng(0)
    words = ["the", "loader", "reads", "every", "row", "once"]
    prose = [" ".join(rng.choice(words, rng.integers(2, 7))) for _ in range(600)]
    sums = [f"{a}+{b}={a + b}" for a, b in rng.integers(100, size=(300, 2))]
    for name, lines in {"prose": prose, "sums": sums}.items():
        tfs.write({"tokens": [list(line.encode()) for line in lines]}, f"{folder}/{name}")


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, 32), nn.Embedding(LENGTH, 32)
        self.block = nn.TransformerEncoderLayer(32, 1, 64, dropout=0, batch_first=True)
        self.head = nn.Linear(32, 256)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """Returns the loss. A token sees and predicts only tokens of its own text."""
        tokens, segments = batch["tokens"].long(), batch["segment_ids"]
        is_visible = (segments[:, :, None] == segments[:, None, :]).tril()
        hidden = self.block(self.tokens(tokens) + self.positions(batch["positions"]), ~is_visible)
        has_next = (segments[:, :-1] == segments[:, 1:]) & (segments[:, 1:] > 0)
        scores, targets = self.head(hidden[:, :-1][has_next]), tokens[:, 1:][has_next]
        return nn.functional.cross_entropy(scores, targets)


def train(rank: int, workers: int, folder: str, fatal_step: int | None) -> None:
    store = f"file://{folder}/store-{workers}"
    dist.init_process_group("gloo", store, rank=rank, world_size=workers)
    sources = [tfs.Reader(f"{folder}/{name}").pack("tokens", LENGTH) for name in ("prose", "sums")]
    text = tfs.mix(sources, [0.75, 0.25])
    loader = tfs.Loader(text, GLOBAL_BATCH // workers, shuffle=True, tensors="torch")

    torch.manual_seed(0)
    model = Model()
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(parallel.parameters(), 0.5)  # It has no state to save.

    # A folder that has its metadata is a whole checkpoint.
    state = {"model": model, "loader": loader}
    if saved := sorted(Path(folder).glob("checkpoint-*/.metadata")):
        dcp.load(state, checkpoint_id=saved[-1].parent)
    if rank == 0:
        position = loader.state_dict()["position"]
        print(f"workers: {workers}, beginning at row {position} of {len(text)}", flush=True)

    rows, losses = 0, []
    for step, batch in enumerate(loader, 1):
        optimizer.zero_grad()
        loss = parallel(batch)
        loss.backward()
        optimizer.step()
        rows += len(batch["tokens"])
        losses.append(loss.item())
        if step % 5 == 0:
            position = loader.state_dict()["position"]
            dcp.save(state, checkpoint_id=f"{folder}/checkpoint-{position:09}")
        if rank == 0 and step == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
    if rank == 0:
        print(f"trained on {rows} more rows; loss: {losses[0]:.2f}, then {losses[-1]:.2f}")
    del parallel  # If this wrapper outlives its gloo group, PyTorch can hang.
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as folder:
        prepare(folder)
        try:
            torch.multiprocessing.spawn(train, (2, folder, 12), nprocs=2)
        except torch.multiprocessing.ProcessExitedException as error:
            print(f"killed by {error.signal_name}", flush=True)
        torch.multiprocessing.spawn(train, (1, folder, None), nprocs=1)
