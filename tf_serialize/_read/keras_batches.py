"""A Loader as a Keras PyDataset. Only `Loader.to_keras` imports this module."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping

import keras
import numpy as np

from tf_serialize._columns.decoding import ColumnReader
from tf_serialize._columns.forms import as_batches
from tf_serialize._columns.ragged import Ragged
from tf_serialize._read.progress import Position, Progress
from tf_serialize._read.steps import own_shard
from tf_serialize._schema.structure import Value

_VERSION = tuple(map(int, keras.__version__.split(".")[:2]))


def _for_keras(value: Value, name: str = "the batch") -> Value:
    """Converts what Keras would not take as it is, and refuses what it cannot take at all."""
    if isinstance(value, Mapping):
        return {key: _for_keras(item, f"feature {key!r}") for key, item in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(_for_keras(item, name) for item in value)
    if isinstance(value, Ragged | np.ma.MaskedArray):
        raise ValueError(
            f"{name} is ragged or can be missing, which Keras cannot take. Fill it up with "
            "pad=True, or leave it out with the Reader's `columns`"
        )
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        if keras.backend.backend() != "tensorflow":
            raise ValueError(
                f"{name} holds strings, which Keras takes only on TensorFlow. Make numbers of them "
                "with `transform`, or leave them out with the Reader's `columns`"
            )
        return keras.ops.convert_to_tensor(value, "string")
    return value


def _num_shares() -> int:
    """Returns n if a Keras distribution gives each process only every n-th index, or else 1."""
    distribution = keras.distribution.distribution()
    is_sharing = getattr(distribution, "auto_shard_dataset", False)
    return getattr(distribution, "num_data_shards", 1) if is_sharing else 1


class KerasBatches(keras.utils.PyDataset):
    """Gives Keras a Loader's passes, in the Loader's own order.

    `fit` shuffles the indexes, so each new index of a pass gets the pass's next batch. Keras reads
    ahead, so the batches come from copies of the Loader, which itself moves on in `on_epoch_end`.

    `fit` and `evaluate` first look at some batches, and then call `on_epoch_end` once. Until then
    an index is a batch's place in a whole epoch, which is also all that `predict` needs.
    """

    def __init__(self, loader: Value) -> None:
        if _VERSION < (3, 8):
            raise ValueError(f"`to_keras` needs Keras 3.8 or later, not {keras.__version__}")
        super().__init__()
        self._loader, self._lock = loader, threading.RLock()
        self._thread = threading.get_ident()  # Others are TensorFlow's prefetching threads.
        self._is_looking = self._is_within_epoch = False
        self._steps: dict[int, int] = {}  # From Keras' index to the step of the pass.
        self._batches: dict[Position, Iterator[Value]] = {}  # At most one iterator, by position.
        self._refuse_unjoined_processes()

    def _refuse_unjoined_processes(self) -> None:
        is_unjoined = _VERSION < (3, 16) and keras.backend.backend() == "torch"
        if is_unjoined and own_shard(self._loader._shard)[1] > 1:
            raise ValueError(
                f"Keras {keras.__version__} shares no gradients between PyTorch's processes, so "
                "each would train a model of its own. Install Keras 3.16 or later"
            )

    @property
    def workers(self) -> int:
        """Resets the pass. Keras reads this as `fit`, `evaluate` or `predict` starts."""
        self._refuse_unjoined_processes()
        with self._lock:
            if self._is_within_epoch:
                self.on_epoch_end()  # A callback has stopped the last call.
            self._forget_pass()
            self._thread, self._is_looking = threading.get_ident(), True
        return 0  # The Loader has threads of its own.

    @workers.setter
    def workers(self, value: int) -> None:
        raise ValueError("a Loader prepares batches on its own threads, so it takes no `workers`")

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Value]:
        return map(_for_keras, self._loader)

    def _forget_pass(self) -> None:
        self._steps, self._loader._progress.is_read_ahead = {}, False

    def _count_from(self, start: Position) -> int:
        return len(self._loader._plan(*start)[1].starts)

    def _pass_start(self) -> Position:
        """Returns where the pass starts. It skips a finished epoch: Keras fails on an empty one."""
        if not self._steps:
            start = self._loader._progress.next_start
            if start.rows and not self._count_from(start):
                self._loader.set_epoch(start.epoch + 1)
            self._start: Position = self._loader._progress.next_start
        return self._start

    @property
    def num_batches(self) -> int:
        """The batches of a whole epoch while Keras plans, and later those of each pass."""
        with self._lock:
            count = len(self) if self._is_looking else self._count_from(self._pass_start())
        return count * _num_shares()

    def _batch(self, start: Position, step: int) -> Value:
        order, _ = self._loader._plan(*start)
        rows = order.steps.batch_size * order.steps.num_workers
        place = Position(start.epoch, start.rows + step * rows)
        if (batches := self._batches.pop(place, None)) is None:
            self._batches.clear()
            copy = object.__new__(type(self._loader))
            vars(copy).update(vars(self._loader), _progress=Progress(place, place))
            copy._order = copy._describe(order)
            batches = iter(copy)
        batch = next(batches)
        self._batches[Position(place.epoch, place.rows + rows)] = batches
        return batch

    def _look(self, index: int) -> Value:
        loader, is_for_shapes = self._loader, self._is_looking and not self._is_within_epoch
        if is_for_shapes and index == 1 and loader._functions is None:
            # An empty batch keeps TensorFlow from fixing sizes that the first two batches share.
            features, fillers, pack = loader._element.plan()
            columns = ColumnReader(loader._element.records, list(features.values())).read(range(0))
            return pack(as_batches(features, columns, [range(0)], fillers)[0])
        step = range(len(self))[index // _num_shares() if self._is_looking else index]
        return self._batch(Position(loader._progress.next_start.epoch), step)

    def __getitem__(self, index: int) -> Value:
        with self._lock:
            is_outside = threading.get_ident() == self._thread and not self._is_within_epoch
            if self._is_looking or is_outside:
                return _for_keras(self._look(index))
            start, progress = self._pass_start(), self._loader._progress
            if not self._steps:
                self._loader._plan_next()  # Refuses a loaded position from another order.
                self._note = progress.begin_pass(self._loader._rows)
            progress.is_read_ahead |= self._is_within_epoch
            return _for_keras(self._batch(start, self._steps.setdefault(index, len(self._steps))))

    def on_epoch_begin(self) -> None:
        self._is_within_epoch = True

    def on_epoch_end(self) -> None:
        """Records the pass as done. With `steps_per_epoch`, Keras may continue it next epoch."""
        with self._lock:
            self._is_within_epoch = self._is_looking = False
            if self._steps:
                self._note(None)
                if len(self._steps) == self._count_from(self._start):
                    self._forget_pass()
