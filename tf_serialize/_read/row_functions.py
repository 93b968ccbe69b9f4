"""Runs a Loader's functions of rows, `decode`, `transform` and `collate`, on threads."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import itertools
import operator
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Set
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from tf_serialize._base.ahead import across_forks, ahead
from tf_serialize._columns.collate import PLAIN_FILLER, OtherStructureError, by_key, collate
from tf_serialize._columns.decoding import ColumnReader, Cuts
from tf_serialize._columns.forms import RowForm, as_batches, fillers_for, with_python_scalars
from tf_serialize._columns.rebuild import by_feature
from tf_serialize._columns.rows import IMMUTABLE_TYPES, differ
from tf_serialize._native.library import num_threads
from tf_serialize._native.passes import Order, Pass
from tf_serialize._read.decoding import DecodeError, RowDecoder
from tf_serialize._read.element import Element
from tf_serialize._schema.column import Column, slice_rows
from tf_serialize._schema.feature import DENSE
from tf_serialize._schema.structure import Tree, Value, select, split_label

Transform = Callable[[Value, np.random.Generator], Value]
Collate = Callable[[list[Value]], Value]

# This many rows of a pass are made on one thread, to see whether `transform` reuses its arrays.
_WATCHED_ROWS = 4
# Marks a feature whose batch is built directly from the decoded columns.
_STORED = object()


class RowFunctions(NamedTuple):
    decoder: RowDecoder | None = None
    transform: Transform | None = None
    collate: Collate | None = None
    # Converts a row to another framework's arrays, before `collate` gets it.
    convert: Callable[[Value], Value] | None = None


class _RowSeed(ISpawnableSeedSequence):
    """Seeds the generator of one row. NumPy's own seeding takes longer than a small transform."""

    def __init__(self, entropy: bytes) -> None:
        self._entropy, self._num_children = entropy, 0

    def generate_state(self, n_words: int, dtype: Value = np.uint32) -> np.ndarray:
        # The words have 4 or 8 bytes.
        return np.frombuffer(hashlib.shake_128(self._entropy).digest(8 * n_words), dtype, n_words)

    def spawn(self, n_children: int) -> list[_RowSeed]:
        numbers = range(self._num_children, self._num_children + n_children)
        self._num_children += n_children
        return [_RowSeed(b"%s/%d" % (self._entropy, number)) for number in numbers]


def _rng(entropy: bytes) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(_RowSeed(entropy)))  # type: ignore[arg-type]


def _kept(value: Value, own: Set[int]) -> Value:
    """Copies what a transform may change in its next call, except the values with ids in `own`."""
    kind = type(value)
    if kind in IMMUTABLE_TYPES or id(value) in own:
        return value
    if kind is dict:
        return {k: v if type(v) in IMMUTABLE_TYPES else _kept(v, own) for k, v in value.items()}
    if isinstance(value, np.ndarray | bytearray):
        return copy.copy(value)
    if isinstance(value, Mapping):
        return _kept(dict(value), own)
    if isinstance(value, list | tuple):
        is_flat = IMMUTABLE_TYPES.issuperset(map(type, value))
        items = value if is_flat else (_kept(item, own) for item in value)
        return getattr(kind, "_make", list if isinstance(value, list) else tuple)(items)
    return value.clone() if hasattr(value, "clone") else value


def _cut(columns: Sequence[Column], bounds: Sequence[range]) -> list[list[Column]]:
    return [[slice_rows(column, rows.start, rows.stop) for column in columns] for rows in bounds]


class RowPass:
    """One pass of one worker. A thread makes one whole batch at a time."""

    def __init__(self, element: Element, functions: RowFunctions, order: Order) -> None:
        self._element, self._functions, self._order = element, functions, order
        self._records = element.records_for(order)
        self._type = element.type_before_transform()
        self._form = RowForm(self._type, fillers_for(self._type.features, None, element.defaults))
        self._json_keys = [k for k, f in self._type.features.items() if f.is_json and not f.within]
        self._pass = Pass(self._records, order)
        self._has_stopped = False
        # What `transform` returned for the first rows, each with its copy.
        self._watched: list[tuple[Value, Value]] = []

    def batches(self, cuts: Cuts) -> Generator[Value, None, None]:
        try:
            yield from across_forks(lambda done: self._batches_here(cuts.part(done)))
        finally:
            self._has_stopped = True

    def _batches_here(self, cuts: Cuts) -> Generator[Value, None, None]:
        reader = ColumnReader(self._records, list(self._type.features.values()))
        with contextlib.closing(reader.batches(self._order, cuts, _cut)) as decoded:
            tasks = ((cuts.turns_of(number), columns) for number, columns in enumerate(decoded))
            while self._functions.transform and len(self._watched) < _WATCHED_ROWS:
                if (task := next(tasks, None)) is None:
                    return
                yield self._batch(*task)
            # A function that fills one buffer in every call is not safe on two threads.
            reuses_memory = any(differ(*pair) for pair in self._watched)
            yield from self._on_threads(tasks, 1 if reuses_memory else num_threads())

    def _on_threads(
        self, tasks: Iterator[tuple[range, Sequence[Column]]], count: int
    ) -> Iterator[Value]:
        process, pool = os.getpid(), ThreadPoolExecutor(count, "tf_serialize")
        try:
            for batch in ahead((pool.submit(self._batch, *task) for task in tasks), count + 1):
                yield batch.result()
        finally:
            if os.getpid() == process:
                pool.shutdown(wait=False, cancel_futures=True)

    def _failure(
        self, function: str, turns: range, error: BaseException | None, what: str = ""
    ) -> RuntimeError:
        numbers = [str(self._number_of(turn)) for turn in turns[:4]] + ["..."] * (len(turns) > 4)
        rows = f"row {numbers[0]}" if len(turns) == 1 else f"the rows {', '.join(numbers)}"
        return RuntimeError(
            f"`{function}` failed on {rows} of the Reader{what and f', in {what}'}: "
            f"{type(error).__name__}: {error}"
        )

    def _number_of(self, turn: int) -> int:
        row = self._pass.row_at(turn)
        return self._element.records.row_of_shuffled(row) if self._order.shuffle else row

    def _batch(self, turns: range, columns: Sequence[Column]) -> Value:
        decoder, transform, own_collate, convert = self._functions
        given: Mapping[str, Sequence[Value]] = self._form.columns(columns)
        decoded, given = self._decoded(decoder, turns, given) if decoder else ({}, given)
        values = {**given, **decoded}
        rows = (decoder or self._form).tree.pack_rows(values, len(turns))
        if transform:
            rows = self._transformed(transform, turns, values, rows)
        if own_collate:
            try:
                return own_collate(list(map(convert or with_python_scalars, rows)))
            except Exception as error:
                raise self._failure("collate", turns, error) from error
        try:
            made, tree = by_key(rows, functools.partial(self._as_given, columns, given))
        except OtherStructureError as error:
            problem = TypeError("it returned another structure than for the row before")
            raise self._failure("transform", turns[error.row :][:1], problem) from None
        return self._joined(columns, len(turns), made, tree)

    def _entropies(self, turns: range) -> list[bytes]:
        """Returns the seed bytes of each row's generators."""
        entropy = b"%d %d %%d" % (self._order.seed, self._order.epoch)
        return [entropy % position for position in self._pass.positions(turns)]

    def _decoded(
        self, decoder: RowDecoder, turns: range, given: Mapping[str, Sequence[Value]]
    ) -> tuple[dict[str, Sequence[Value]], dict[str, Sequence[Value]]]:
        def new_rng(entropy: bytes) -> np.random.Generator:
            if self._has_stopped:
                raise CancelledError
            # Use another stream than `transform`'s, so that its draws do not repeat the crop's.
            return _rng(entropy + b" decode")

        try:
            return decoder.split(
                given, [functools.partial(new_rng, e) for e in self._entropies(turns)]
            )
        except DecodeError as error:
            cause = error.__cause__
            raise self._failure("decode", turns[error.row :][:1], cause, error.what) from cause

    def _transformed(
        self,
        transform: Transform,
        turns: range,
        given: Mapping[str, Sequence[Value]],
        rows: Sequence[Value],
    ) -> list[Value]:
        made: list[Value] = []
        watched = self._watched
        own = set(map(id, itertools.chain.from_iterable(given.values())))
        for entropy, row in zip(self._entropies(turns), rows, strict=True):
            if self._has_stopped:
                raise CancelledError
            try:
                result = transform(row, _rng(entropy))
                if result is None:
                    raise TypeError(
                        "it returned None, and not a row. To drop rows, use `Reader.select`"
                    )
                made.append(_kept(result, own))
            except Exception as error:
                raise self._failure("transform", turns[len(made) :][:1], error) from error
            if len(watched) < _WATCHED_ROWS:
                # `collate` may change the row that it gets.
                watched.append((result, _kept(result, own)))
        return made

    def _as_given(
        self,
        columns: Sequence[Column],
        given: Mapping[str, Sequence[Value]],
        key: str,
        made: Sequence[Value],
    ) -> Value:
        """Returns `_STORED` for values that came back unchanged, an array for JSON, or else None.

        An unchanged feature thus keeps its stored form, whatever this batch happens to hold.
        """
        feature = self._type.features.get(key)
        is_same = key in given and all(map(operator.is_, given[key], made))
        if is_same and feature and not feature.is_json:
            # The rows of a dense sequence are a copy, which `transform` may have changed in place.
            return None if feature.sequence and feature.kind == DENSE else _STORED
        # Python's lists and dicts may have been changed in place too, so they are built again.
        if is_same and not differ(made, self._form.columns(columns, [key])[key]):
            stored = dict.fromkeys(self._type.features, _STORED)
            return _STORED if feature else self._type.tree.at(key).pack(stored)
        # JSON's lists and dicts stay whole, under whichever key they are returned.
        for json_key in filter(given.__contains__, self._json_keys):
            pairs = zip(given[json_key], made, strict=True)
            if any(old is new and isinstance(old, dict | list) for old, new in pairs):
                return np.fromiter(made, object, len(made))
        return None

    def _joined(
        self, columns: Sequence[Column], count: int, made: Mapping[str, Value], tree: Tree
    ) -> Value:
        pad = self._element.pad
        fillers = dict.fromkeys(made, PLAIN_FILLER) if pad is True else {}
        if isinstance(pad, Mapping):
            fillers = {key: v for name, v in pad.items() for key in select("pad", name, made)}

        batch: dict[str, Value] = {}
        maker = "`transform`" if self._functions.transform else "`decode`"
        for feature, parts in by_feature(self._type.features.values(), columns):
            if made.get(key := feature.key) is _STORED:
                own = {key: fillers[key]} if key in fillers and pad is not True else pad is True
                filler = fillers_for({key: feature}, own, self._element.defaults)
                batch |= as_batches({key: feature}, parts, [range(count)], filler)[0]
        decoder, transform = self._functions[:2]
        for key, blank in decoder.blanks.items() if decoder and not transform else ():
            if key in made and all(v is None or (type(v) is list and not v) for v in made[key]):
                batch[key] = collate(key, [blank, *made[key]], fillers.get(key), maker)[1:]  # type: ignore[index]
        for key in made.keys() - batch.keys():
            is_ready = isinstance(made[key], np.ndarray)
            batch[key] = made[key] if is_ready else collate(key, made[key], fillers.get(key), maker)
        return split_label(tree, made, self._element.label)(self._element.convert(batch))
