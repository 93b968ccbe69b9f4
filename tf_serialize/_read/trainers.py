"""What trainers ask of a Loader beyond its passes, its length and its state."""

from __future__ import annotations

import abc
import types
import warnings

from tf_serialize._base.text import counted
from tf_serialize._read.progress import Progress


class TrainerHooks(abc.ABC):
    _progress: Progress
    _rows: int

    batch_sampler = None  # Lightning expects it of whatever has a `sampler`.

    @abc.abstractmethod
    def set_epoch(self, epoch: int) -> None: ...

    @property
    def sampler(self) -> types.SimpleNamespace:
        """Lightning tells a loader each epoch's number only by calling `sampler.set_epoch`."""
        return types.SimpleNamespace(set_epoch=self._follow_trainer)

    def _follow_trainer(self, epoch: int) -> None:
        start, reached = self._progress.start, self._progress.reached
        if 0 < start.rows < self._rows:
            if reached == start:
                # Lightning counts an epoch that `max_steps` cut short as finished, but on a resume
                # it takes only the batches that the epoch had left. So the loaded place must stay.
                return
            if epoch != reached.epoch and reached.rows < self._rows:
                warnings.warn(
                    "the trainer ended the resumed epoch with "
                    f"{counted(self._rows - reached.rows, 'row')} left. Lightning counts an "
                    "epoch's batches itself, so resume with the same global batch as before",
                    stacklevel=2,
                )
        self.set_epoch(epoch)
