"""The Loader class: epochs of batches for PyTorch and JAX, which resume on any workers."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import types
import warnings
from collections.abc import Iterable, Iterator, Mapping

from tf_serialize._base.text import as_seed, counted, whole_number
from tf_serialize._columns.decoding import Cuts
from tf_serialize._columns.forms import check_pad
from tf_serialize._native.passes import Order, Steps
from tf_serialize._read.element import Pad
from tf_serialize._read.reader import Reader, element_of
from tf_serialize._read.state import Identity, Place, from_state, identity_of, to_state
from tf_serialize._read.steps import Shard, as_shard, own_shard, plan_steps
from tf_serialize._read.transform import Transform, TransformedPass
from tf_serialize._schema.structure import Value


class Loader:
    """Gives a trainer whole batches, which C++ threads prepare ahead. It needs no processes.

    Each pass over it is one epoch, and a finished pass moves on to the next. An epoch is one
    sequence of rows, and a step of all the workers together is the next rows of it.

    Args:
      reader: a Reader or a view.
      batch_size: the rows in a batch of one worker.
      shuffle: gives each epoch another order, which follows from the data and `seed`.
      seed: any 64-bit integer. It must be the same on every worker.
      label: a key, or several. Batches are then `(the other features, the label)`.
      pad: True makes every ragged or missing feature dense, with zeros. A dict from key to filler
        does so for the keys that it names.
      transform: `transform(row, rng)` returns a new row, and runs on threads. `label` and `pad`
        then apply to the new rows.
      tensors: "numpy", or "torch" for tensors of numbers and lists of strings.
      shard: `(i, n)` makes this worker i of n. By default that comes from `torch.distributed` or
        JAX, if one is set up when a pass starts.
      drop_remainder: leaves out the rows that do not fill a batch of every worker.
    """

    def __init__(
        self,
        reader: Reader,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        label: str | Iterable[str] | None = None,
        pad: Pad = None,
        transform: Transform | None = None,
        tensors: str = "numpy",
        shard: Shard | None = None,
        drop_remainder: bool = False,
    ) -> None:
        if not isinstance(reader, Reader):
            raise TypeError(f"a Loader takes a tfs.Reader, not a {type(reader).__name__}")
        if tensors not in ("numpy", "torch"):
            raise ValueError(f'`tensors` is "numpy" or "torch", not {tensors!r}')
        if transform is not None and not callable(transform):
            raise TypeError(f"`transform` is a function of (row, rng), not {transform!r}")
        check_pad(pad)
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._shuffle, self._seed = bool(shuffle), as_seed(seed)
        self._shard = None if shard is None else as_shard(shard)
        self._drop_remainder, self._transform = bool(drop_remainder), transform
        self._rows = len(reader)
        self._element = element_of(reader, label, pad, is_transformed=transform is not None)
        if tensors == "torch":
            from tf_serialize._columns.torch_out import as_tensors

            self._element = dataclasses.replace(self._element, convert=as_tensors)
        if transform is None:
            self._element.check()
        self._plan(0)

        self._next = Place(0, 0)  # Where a new pass begins.
        self._reached = Place(0, 0)  # Where the last batch that was handed out ends.
        self._loaded: Place | None = None  # A loaded place, until its epoch has been finished.
        self._num_loads = 0

    def _plan(self, start: int) -> tuple[Steps, Cuts]:
        shard = self._shard or own_shard()
        return plan_steps(self._rows, start, self._batch_size, shard, self._drop_remainder)

    def __len__(self) -> int:
        """The batches of a whole epoch, which are equally many for every worker."""
        return len(self._plan(0)[1].starts)

    def __iter__(self) -> Iterator[Value]:
        """Makes a pass. If it is left early, the next one begins where it began."""
        # Keras takes any generator for all its epochs, and would then train on only the first two
        # batches in each epoch but the first. It refuses other iterators.
        return itertools.chain(self._pass())

    def _pass(self) -> Iterator[Value]:
        (epoch, start), num_loads = self._next, self._num_loads
        steps, cuts = self._plan(start)
        order = Order(self._shuffle, self._seed, epoch, steps=steps)
        if self._transform is None:
            batches = self._element.batches(order, cuts)
        else:
            batches = TransformedPass(self._element, self._transform, order).batches(cuts)

        step_rows, last = steps.batch_size * steps.num_workers, len(cuts.starts)
        with contextlib.closing(batches):
            for count, batch in enumerate(batches, 1):
                if count < last:
                    self._reached = Place(epoch, start + count * step_rows)
                else:
                    # A trainer that knows the length may never ask for more than this batch.
                    self._reached = Place(epoch, self._rows)
                    self._next, self._loaded = Place(epoch + 1, 0), None
                yield batch
                if self._num_loads != num_loads:
                    raise RuntimeError("a state was loaded during this pass; begin a new pass")
        # The loop's own `set_epoch` may have come first.
        if self._next in (Place(epoch, start), Place(epoch + 1, 0)):
            self._next = self._reached = Place(epoch + 1, 0)
            self._loaded = None

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. A state that was loaded for that epoch is kept."""
        place = Place(whole_number("epoch", epoch, 0), 0)
        if self._loaded is not None and self._loaded.epoch == place.epoch:
            place = self._loaded
        self._next = self._reached = place

    batch_sampler = None  # Lightning expects it of whatever has a `sampler`.

    @property
    def sampler(self) -> types.SimpleNamespace:
        """Lightning tells a loader each epoch's number only by calling `sampler.set_epoch`."""
        return types.SimpleNamespace(set_epoch=self._follow_trainer)

    def _follow_trainer(self, epoch: int) -> None:
        loaded, reached = self._loaded, self._reached
        if loaded and loaded.epoch == reached.epoch and 0 < loaded.position < self._rows:
            if reached == loaded:
                # Lightning counts an epoch that `max_steps` cut short as finished, but on a resume
                # it takes only the batches that the epoch had left. So the loaded place must stay.
                return
            if epoch != reached.epoch:
                warnings.warn(
                    "the trainer ended the resumed epoch with "
                    f"{counted(self._rows - reached.position, 'row')} left. Lightning counts an "
                    "epoch's batches itself, so resume with the same global batch as before",
                    stacklevel=2,
                )
        self.set_epoch(epoch)

    @functools.cached_property
    def _identity(self) -> Identity:
        return identity_of(self._element.records, self._shuffle, self._seed)

    def state_dict(self) -> dict[str, Value]:
        """Returns JSON values that say how far training has come. All workers give the same."""
        return to_state(self._reached, self._identity)

    def load_state_dict(self, state: Mapping[str, Value]) -> None:
        """Makes the next pass go on from there, with any number of workers and any batch size."""
        place = from_state(state, self._identity)
        self._reached = self._loaded = place
        self._next = place if place.position < self._rows else Place(place.epoch + 1, 0)
        self._num_loads += 1

    def __getstate__(self) -> dict[str, Value]:
        """A copy goes on after the last batch that was handed out."""
        is_within_epoch = self._reached.position < self._rows
        place = {"_next": self._reached, "_loaded": self._reached} if is_within_epoch else {}
        return vars(self) | place
