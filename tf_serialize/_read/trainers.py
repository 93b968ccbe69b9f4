"""The hooks that Keras, Lightning and Hugging Face's Trainer look for on a Loader."""

from __future__ import annotations

import abc
import sys
import types
from typing import TYPE_CHECKING, NoReturn

from tf_serialize._columns.decoding import Cuts
from tf_serialize._native.passes import Order
from tf_serialize._read.progress import Progress
from tf_serialize._schema.structure import Value

if TYPE_CHECKING:
    import keras

_NOT_A_DATASET = (
    "a Loader makes whole batches and shares them out itself, so it is no dataset. Give its "
    "Reader or view to a DataLoader, or to Hugging Face's Trainer as `train_dataset`"
)


class TrainerHooks(abc.ABC):
    _progress: Progress
    _epochs_behind = 0  # Lightning counts an epoch that `max_steps` cut short as finished.

    batch_sampler = None  # Lightning expects it of whatever has a `sampler`.

    @abc.abstractmethod
    def set_epoch(self, epoch: int) -> None: ...

    @abc.abstractmethod
    def _plan(self, epoch: int = 0, start: int = 0) -> tuple[Order, Cuts]: ...

    def to_keras(self) -> keras.utils.PyDataset:
        """Returns the batches for Keras' `fit`, `validation_data`, `evaluate` and `predict`."""
        from tf_serialize._read.keras_batches import KerasBatches

        return KerasBatches(self)

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(_NOT_A_DATASET)

    @property
    def dataset(self) -> NoReturn:
        """Refuses Hugging Face's Trainer when it starts, since it could not resume a Loader."""
        asker = sys._getframe(1).f_globals.get("__name__", "")
        if asker.startswith("transformers."):
            raise ValueError(f"Trainer cannot resume from `get_train_dataloader`: {_NOT_A_DATASET}")
        if asker == "accelerate.data_loader":
            raise ValueError("a Loader resumes by its state, so leave out `skip_first_batches`")
        raise AttributeError("a Loader has no `dataset`")

    @property
    def sampler(self) -> types.SimpleNamespace:
        """Gives Lightning the `sampler.set_epoch` through which it sets each epoch's number."""
        return types.SimpleNamespace(set_epoch=self._follow_lightning)

    def _follow_lightning(self, epoch: int) -> None:
        """Sets the epoch. On a resume, it also sets Lightning's count of that epoch's batches.

        Lightning ends an epoch by its count, which is wrong after a change of the global batch,
        and stale with `max_steps`. It hands a loader nothing, so its loop is found on the stack.
        """
        caller = sys._getframe(1).f_back
        loop: Value = caller and caller.f_locals.get("self")
        if not (hasattr(loop, "epoch_loop") and loop.restarting):
            return self.set_epoch(max(epoch - self._epochs_behind, 0))
        batches = loop.epoch_loop.batch_progress
        if batches.is_last_batch or not self._progress.start.rows:
            self.set_epoch(epoch)
        count, start = batches.current, self._progress.next_start
        self._epochs_behind = epoch - start.epoch
        # Lightning itself moves on from a checkpoint of a last batch that it has not completed.
        if not batches.is_last_batch or (count.ready == count.completed and not start.rows):
            done = len(self._plan()[1].starts) - len(self._plan(*start)[1].starts)
            vars(count).update({name: n + done - count.ready for name, n in vars(count).items()})
            batches.is_last_batch = False
