"""Runs a Loader's `transform` on threads, and makes batches of what it returns."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np

from tf_serialize._base.ahead import across_forks, ahead
from tf_serialize._columns.collate import PLAIN_FILLER, collate
from tf_serialize._columns.decoding import ColumnReader, Cuts
from tf_serialize._columns.forms import as_batches, as_rows, fillers_for
from tf_serialize._columns.rebuild import by_feature
from tf_serialize._native.library import num_threads
from tf_serialize._native.passes import Order, Pass
from tf_serialize._read.element import Element
from tf_serialize._schema.column import Column, slice_rows
from tf_serialize._schema.feature import DENSE
from tf_serialize._schema.structure import Tree, Value, flatten, join_trees, select, split_label

Transform = Callable[[Value, np.random.Generator], Value]


def _cut(columns: Sequence[Column], bounds: Sequence[range]) -> list[list[Column]]:
    return [[slice_rows(column, rows.start, rows.stop) for column in columns] for rows in bounds]


class TransformedPass:
    """One pass of one worker. A thread makes one whole batch at a time."""

    def __init__(self, element: Element, transform: Transform, order: Order) -> None:
        self._element, self._transform, self._order = element, transform, order
        self._records = element.records_for(order)
        self._type = element.type_before_transform()
        self._defaults = fillers_for(self._type.features, None, element.defaults)
        self._pass = Pass(self._records, order)
        self._has_stopped = False

    def batches(self, cuts: Cuts) -> Generator[Value, None, None]:
        try:
            yield from across_forks(lambda done: self._batches_here(cuts.part(done)))
        finally:
            self._has_stopped = True

    def _batches_here(self, cuts: Cuts) -> Generator[Value, None, None]:
        reader = ColumnReader(self._records, list(self._type.features.values()))
        process, pool = os.getpid(), ThreadPoolExecutor(num_threads(), "tf_serialize")
        try:
            with contextlib.closing(reader.batches(self._order, cuts, _cut)) as decoded:
                begun = (
                    pool.submit(self._batch, cuts.turns_of(number), columns)
                    for number, columns in enumerate(decoded)
                )
                for batch in ahead(begun, num_threads() + 1):
                    yield batch.result()
        finally:
            if os.getpid() == process:
                pool.shutdown(wait=False, cancel_futures=True)

    def _batch(self, turns: range, columns: Sequence[Column]) -> Value:
        given = as_rows(self._type.features, columns, self._defaults)
        tree, made = Tree("none"), []
        for turn, position, row in zip(turns, self._pass.positions(turns), given, strict=True):
            if self._has_stopped:
                raise CancelledError
            try:
                values, tree = self._row(row, position, tree)
            except Exception as error:
                raise RuntimeError(
                    f"`transform` failed on row {self._number_of(turn)} of the Reader: "
                    f"{type(error).__name__}: {error}"
                ) from error
            made.append(values)
        return self._joined(columns, given, made, tree)

    def _row(
        self, row: Mapping[str, Value], position: int, so_far: Tree
    ) -> tuple[dict[str, Value], Tree]:
        """Returns the new row's values by key, and the structure of the batch with that row."""
        entropy = (self._order.seed % 2**64) << 128 | self._order.epoch << 64 | position
        result = self._transform(self._type.tree.pack(row), np.random.default_rng(entropy))
        if result is None:
            raise TypeError("it returned None, and not a row. To drop rows, use `Reader.select`")
        values, own = flatten(result, keeps_none=True)
        tree = join_trees(so_far, own)
        if tree is None:
            raise TypeError("it returned another structure than for the row before")
        return values, tree

    def _number_of(self, turn: int) -> int:
        row = self._pass.row_at(turn)
        return self._element.records.row_of_shuffled(row) if self._order.shuffle else row

    def _joined(
        self,
        columns: Sequence[Column],
        given: Sequence[Mapping[str, Value]],
        made: Sequence[Mapping[str, Value]],
        tree: Tree,
    ) -> Value:
        keys = dict.fromkeys(key for row in made for key in row)
        pad = self._element.pad
        fillers = dict.fromkeys(keys, PLAIN_FILLER) if pad is True else {}
        if isinstance(pad, Mapping):
            fillers = {key: v for name, v in pad.items() for key in select("pad", name, keys)}

        batch: dict[str, Value] = {}
        # A feature that came back as it was keeps its form, whatever this batch happens to hold.
        for feature, parts in by_feature(self._type.features.values(), columns):
            key, pairs = feature.key, zip(given, made, strict=True)
            # The rows of a dense sequence are a copy, which `transform` may have changed in place.
            is_copy = feature.sequence and feature.kind == DENSE
            if key in keys and not is_copy and all(old[key] is new.get(key) for old, new in pairs):
                own = {key: fillers[key]} if key in fillers and pad is not True else pad is True
                filler = fillers_for({key: feature}, own, self._element.defaults)
                batch |= as_batches({key: feature}, parts, [range(len(made))], filler)[0]
        for key in keys.keys() - batch.keys():
            batch[key] = collate(key, [row.get(key) for row in made], fillers.get(key))
        return split_label(tree, keys, self._element.label)(self._element.convert(batch))
