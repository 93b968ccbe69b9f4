"""How far a Loader has come, and the one rule for where its next pass begins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Position(NamedTuple):
    epoch: int
    rows: int = 0  # How many of the epoch's rows all the workers together have been given.


@dataclass
class Progress:
    """A Loader's position. Each pass is a new epoch, except a first pass of only one batch.

    Attributes:
      start: where the current epoch's pass begins. It is within the epoch only after a load.
      is_spent: whether the current epoch has had its pass.
      may_look: whether no batch has been handed out since the Loader was made or loaded.
      is_read_ahead: whether Keras is within a pass, at a place that only it knows.
    """

    start: Position
    _reached: Position
    is_spent: bool = False
    may_look: bool = True
    is_read_ahead: bool = False

    @property
    def reached(self) -> Position:
        """The end of the last batch that was handed out."""
        if self.is_read_ahead:
            raise RuntimeError(
                "Keras reads ahead, so the Loader's position within a pass is unknown. Save the "
                "state in `on_epoch_end`, or after `set_epoch` if the pass was cut short"
            )
        return self._reached

    @property
    def next_start(self) -> Position:
        return Position(self.start.epoch + 1) if self.is_spent else self.start

    def set_epoch(self, epoch: int) -> None:
        """Sets the next pass's epoch. A position loaded for it stays until a pass ends it."""
        if epoch != self.start.epoch:
            self.start = Position(epoch)
        self._reached, self.is_spent, self.is_read_ahead = self.start, False, False

    def begin_pass(self, epoch_rows: int) -> Callable[[int | None], None]:
        """Returns a function to call with the end of each batch, and with None after the last."""
        began, counts = self.next_start, False

        def note(rows: int | None) -> None:
            nonlocal counts
            is_look, self.may_look = self.may_look and rows is not None, False
            # The loop may have chosen another epoch meanwhile.
            if not (counts or is_look) and self.next_start == began:
                counts, self.start, self.is_spent = True, began, True
            if counts and rows in (None, epoch_rows) and self.start == began:
                self.start = Position(began.epoch)
            if rows is not None:
                self._reached, self.is_read_ahead = Position(began.epoch, rows), False
            elif self.next_start == Position(began.epoch + 1):
                self._reached = self.next_start

        return note
