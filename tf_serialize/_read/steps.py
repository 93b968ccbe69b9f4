"""How workers share the rows of an epoch, and which worker this process is."""

from __future__ import annotations

import sys

import numpy as np

from tf_serialize._base.text import counted, whole_number
from tf_serialize._columns.decoding import Cuts
from tf_serialize._native.passes import Steps, part_size
from tf_serialize._schema.structure import Value

Shard = tuple[int, int]


def as_shard(shard: Shard) -> Shard:
    if np.shape(shard) != (2,):
        raise TypeError(f"`shard` is a pair (index, count), not {shard!r}")
    count = whole_number("shard[1]", shard[1], 1, 2**31)
    return whole_number("shard[0]", shard[0], 0, count - 1), count


def given_shard(shard: Value) -> Shard | None:
    """Converts `shard`, a pair or a PyTorch process group, to (index, count). None stays None."""
    if (torch := _torch_distributed()) and isinstance(shard, torch.ProcessGroup):
        return shard.rank(), shard.size()
    return None if shard is None else as_shard(shard)


def _torch_distributed() -> Value:
    torch = sys.modules.get("torch.distributed")
    return torch if torch and torch.is_available() and torch.is_initialized() else None


def _jax_of_several_processes() -> Value:
    """Returns the jax module if it runs in several processes, or else None.

    It asks JAX only where several are possible, since asking starts its devices.
    """
    if "jax" not in sys.modules or "torch_xla" in sys.modules:
        return None
    # JAX has no public test for a TPU host, nor before 0.5.1 one for `initialize`. The hosts of a
    # TPU pod find each other without that call.
    is_joined = sys.modules["jax._src.distributed"].global_state.client is not None
    is_tpu = sys.modules["jax._src.cloud_tpu_init"].running_in_cloud_tpu_vm
    jax = sys.modules["jax"]
    return jax if (is_joined or is_tpu) and jax.process_count() > 1 else None


def _divides_processes(mesh: Value) -> bool:
    """Whether the processes of a JAX mesh differ along another axis than its first."""
    processes = np.vectorize(lambda device: device.process_index)(mesh.devices)
    return any(np.ptp(part) for part in np.atleast_1d(processes))


def own_shard(given: Shard | None) -> Shard:
    """Returns the given shard, or this process's rank in a framework that the program imported."""
    if given:
        return given
    if (data := sys.modules.get("torch.utils.data")) and data.get_worker_info():
        raise ValueError(
            "a Loader cannot tell its share of the rows in a DataLoader's worker. It needs no "
            "workers, so use it in place of the DataLoader, or pass `shard`"
        )
    if torch := _torch_distributed():
        shard = torch.get_rank(), torch.get_world_size()
        groups = torch.distributed_c10d._world.pg_group_ranks.values()
        is_divided = any(len(ranks) < shard[1] for ranks in groups)
    elif jax := _jax_of_several_processes():
        shard = jax.process_index(), jax.process_count()
        meshes = {getattr(array.sharding, "mesh", None) for array in jax.live_arrays()} - {None}
        is_divided = any(map(_divides_processes, meshes))
    else:
        return 0, 1
    if is_divided:
        raise ValueError(
            "the processes are divided into groups, so a Loader cannot tell which of them need the "
            "same rows. Pass `shard`: this process's data-parallel group, or its (rank, size) there"
        )
    return shard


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
