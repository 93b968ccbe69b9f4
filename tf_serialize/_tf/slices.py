"""Reads `from_tensor_slices` straight from its tensors, since tf.data pays for every row."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import tensorflow as tf

from tf_serialize._schema.structure import Value
from tf_serialize._tf.library import CPU
from tf_serialize._tf.steps import SlicedLeaf, sliced_leaves, steps_of

# A part of a tensor may be a copy, so parts are kept to about this size.
_PIECE_BYTES = 16 << 20
# TensorFlow shares the memory of a part whose ends are aligned to this many bytes.
_ALIGNMENT = 64


@dataclass(frozen=True)
class Slices:
    """A Dataset that yields these rows of these tensors, one by one or in batches."""

    leaves: list[SlicedLeaf]
    rows: range
    batched: bool

    def feed(
        self, places: Mapping[str, int], write: Callable[[dict[str, Value]], tf.Tensor | int]
    ) -> None:
        """Gives batches of the leaves at `places` to `write`, which returns their size in bytes."""
        leaves = {key: self.leaves[place] for key, place in places.items()}
        left = self.rows
        in_place = all(len(left) == x.num_rows and not x.is_packed for x in leaves.values())
        count = len(left) if in_place else 1
        with tf.device(CPU):
            while left:
                piece = left[:count]
                if _ALIGNMENT < len(piece) < len(left):
                    piece = piece[: len(piece) - piece.stop % _ALIGNMENT]
                size = int(write({key: leaf.batch(piece) for key, leaf in leaves.items()}))
                left = left[len(piece) :]
                # The first rows may be unlike the others, so the pieces grow by degrees.
                count = max(min(len(piece) * _PIECE_BYTES // max(size, 1), 32 * len(piece)), 1)


def slices_of(dataset: tf.data.Dataset) -> Slices | None:
    steps = list(steps_of(dataset))
    leaves = sliced_leaves(steps[-1].input if steps else dataset)
    if leaves is None:
        return None
    rows = range(next(leaf.num_rows for leaf in leaves if leaf.tensors))
    batch_size = None
    for step in reversed(steps):
        if step.kind in ("Take", "Skip"):
            # A negative count stands for all.
            cut = len(rows) if step.count < 0 else step.count * (batch_size or 1)
            rows = rows[:cut] if step.kind == "Take" else rows[cut:]
        elif step.kind == "Batch" and batch_size is None:
            batch_size = step.count
            if step.drop_remainder:
                rows = rows[: len(rows) - len(rows) % batch_size]
        elif step.kind not in ("Prefetch", "Options"):
            return None
    return Slices(leaves, rows, batch_size is not None)
