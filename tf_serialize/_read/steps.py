"""How workers share the rows of an epoch, and which worker this process is."""

from __future__ import annotations

import sys

import numpy as np

from tf_serialize._base.text import counted, whole_number
from tf_serialize._columns.decoding import Cuts
from tf_serialize._native.passes import Steps, part_size

Shard = tuple[int, int]


def as_shard(shard: Shard) -> Shard:
    if np.shape(shard) != (2,):
        raise TypeError(f"`shard` is a pair (index, count), not {shard!r}")
    count = whole_number("shard[1]", shard[1], 1, 2**31)
    return whole_number("shard[0]", shard[0], 0, count - 1), count


def given_shard(shard: Shard | None) -> Shard | None:
    return None if shard is None else as_shard(shard)


def own_shard(given: Shard | None) -> Shard:
    """Asks only a framework that the program has imported, and never starts one of its devices."""
    if given:
        return given
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return 0, 1


def plan_steps(
    rows: int, start: int, batch_size: int, shard: Shard, drop_remainder: bool
) -> tuple[Steps, Cuts]:
    """Returns the steps from the position `start` on, and one worker's batch in each."""
    worker, num_workers = shard
    if rows < num_workers:
        raise ValueError(
            f"the Reader has {counted(rows, 'row')}, too few for {counted(num_workers, 'worker')}"
        )
    batch_size = min(batch_size, rows + 1)
    full_steps, rest = divmod(rows - start, batch_size * num_workers)
    if drop_remainder or not rest:
        # The rest makes one more step, which is never read.
        steps = Steps(start, batch_size, full_steps + 1, worker, num_workers)
        end = full_steps * batch_size
        return steps, Cuts(range(0, end, batch_size), end)
    num_steps = full_steps + 1 if rest >= num_workers else full_steps
    if not num_steps:
        raise ValueError(
            f"the epoch has {counted(rest, 'row')} left, too few for {num_workers:,} workers. "
            "Finish it with fewer workers, or leave those rows out by calling `set_epoch` with the "
            "next epoch"
        )
    before_last = (num_steps - 1) * batch_size
    last = part_size(rows - start - before_last * num_workers, worker, num_workers)
    steps = Steps(start, batch_size, num_steps, worker, num_workers)
    return steps, Cuts(range(0, before_last + 1, batch_size), before_last + last)
