"""Splits a nested column into the flat ones that a record stores. All ragged data passes here."""

from __future__ import annotations

import operator
from collections.abc import Callable

from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature


def lower(feature: Feature, column: Column, take: Callable = operator.getitem) -> list[Column]:
    """Returns a column for each level of row lengths, and then one for the values.

    Each has at most the offsets of the rows and, for a sequence, those of the steps. It works on
    arrays and on tensors alike: `take(level, positions)` looks up offsets in the next level.
    """
    steps, levels = column.offsets[: feature.sequence], column.offsets[feature.sequence :]
    # The bounds of each row or step, as offsets into the current level.
    units = levels[:1]
    lengths = []
    for depth, level in enumerate(levels[1:], 1):
        # A level past the ragged rank is a dense dimension, whose size need not be stored.
        if depth < feature.unit_ragged_rank:
            lengths.append(Column(level[1:] - level[:-1], steps + units, column.present))
        units = (take(level, units[0]),)
    return [*lengths, Column(column.values, steps + units, column.present)]
