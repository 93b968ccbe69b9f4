"""The Loader class: epochs of batches for PyTorch, JAX and Keras, which resume on any workers."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Generator, Iterable, Iterator, Mapping

from tf_serialize._base.text import as_seed, whole_number
from tf_serialize._columns.decoding import Cuts
from tf_serialize._columns.forms import check_pad
from tf_serialize._native.passes import Lengths, Order
from tf_serialize._read.decoding import Decode, RowDecoder
from tf_serialize._read.element import Pad
from tf_serialize._read.grouping import lengths_of
from tf_serialize._read.progress import Position, Progress
from tf_serialize._read.reader import Reader, element_of
from tf_serialize._read.row_functions import Collate, RowFunctions, RowPass, Transform
from tf_serialize._read.state import (
    Identity,
    from_state,
    identity_of,
    order_difference,
    order_of,
    to_state,
)
from tf_serialize._read.steps import Shard, given_shard, own_shard, plan_steps
from tf_serialize._read.trainers import TrainerHooks
from tf_serialize._schema.structure import Value


class Loader(TrainerHooks):
    """Gives a trainer whole batches, which C++ threads prepare ahead. It needs no processes.

    Each pass over it is a new epoch, however it ends. An epoch is one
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
      shard: `(i, n)` makes this worker i of n, and so does a process group of PyTorch. By default
        that comes from `torch.distributed` or JAX, if one is set up when a pass starts.
      drop_remainder: leaves out the rows that do not fill a batch of every worker.
      collate: `collate(rows)` makes the batch of a list of rows. It runs on threads, after
        `transform`, and takes the place of `label` and `pad`.
      group_by_length: the key of a list or a string. Each step then has rows of about one length.
        It needs `shuffle`, and reads all the rows once to measure them.
      decode: a dict from key to a decoder, such as `tfs.Image()`, or True for every feature that
        the schema marks as an image or a sound. It runs on threads, before `transform`.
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
        collate: Collate | None = None,
        group_by_length: str | None = None,
        decode: Decode = None,
    ) -> None:
        if not isinstance(reader, Reader):
            raise TypeError(f"a Loader takes a tfs.Reader, not a {type(reader).__name__}")
        if tensors not in ("numpy", "torch"):
            raise ValueError(f'`tensors` is "numpy" or "torch", not {tensors!r}')
        if transform is not None and not callable(transform):
            raise TypeError(f"`transform` is a function of (row, rng), not {transform!r}")
        if collate is not None and not callable(collate):
            raise TypeError(f"`collate` is a function of a list of rows, not {collate!r}")
        if collate is not None and (label is not None or pad):
            raise ValueError("`collate` makes the whole batch, so `label` and `pad` do not apply")
        if group_by_length is not None and not shuffle:
            raise ValueError("`group_by_length` changes the order, so it needs shuffle=True")
        check_pad(pad)
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._shuffle, self._seed = bool(shuffle), as_seed(seed)
        self._shard = given_shard(shard)
        self._drop_remainder, self._rows = bool(drop_remainder), len(reader)
        decodes = decode is not None and decode is not False
        has_functions, convert_row = decodes or transform is not None or collate is not None, None
        self._element = element_of(reader, label, pad, is_transformed=has_functions)
        if tensors == "torch":
            from tf_serialize._columns.torch_out import as_tensors, row_as_tensors

            self._element = dataclasses.replace(self._element, convert=as_tensors)
            convert_row = row_as_tensors
        decoder = RowDecoder(decode, self._element.type_before_transform()) if decodes else None
        functions = RowFunctions(decoder, transform, collate, convert_row)
        self._functions = functions if has_functions else None
        if not has_functions:
            self._element.check()
        self._grouped_by = group_by_length
        self._lengths: Lengths | None = None
        if group_by_length is not None:
            self._lengths = lengths_of(self._element, group_by_length)
        self._progress = Progress(Position(0), Position(0))
        # The order that the position refers to. Asking JAX for the shard would start its devices.
        self._order = self._describe(self._plan(shard=self._shard or (0, 1))[0])

    def _plan(
        self, epoch: int = 0, start: int = 0, shard: Shard | None = None
    ) -> tuple[Order, Cuts]:
        shard = shard or own_shard(self._shard)
        steps, cuts = plan_steps(self._rows, start, self._batch_size, shard, self._drop_remainder)
        return Order(self._shuffle, self._seed, epoch, steps=steps, lengths=self._lengths), cuts

    def _describe(self, order: Order) -> str:
        return order_of(self._element.records, order, self._grouped_by)

    def _plan_next(self) -> tuple[Order, Cuts]:
        """Plans the next pass, and refuses to resume in mid-epoch if the order has changed.

        The number of workers may have changed since the state was loaded, or the Loader was copied.
        """
        order, cuts = self._plan(*self._progress.next_start)
        own = self._describe(order)
        if own != self._order and 0 < order.steps.start < self._rows:
            raise ValueError(
                f"the state does not fit this Loader: {order_difference(self._order, own)}"
            )
        self._order = own
        return order, cuts

    def __len__(self) -> int:
        """The batches of a whole epoch, which are equally many for every worker."""
        return len(self._plan()[1].starts)

    def __iter__(self) -> Iterator[Value]:
        """Makes a pass, which begins when its first batch is asked for."""
        return _Pass(self)

    def _batches(self, order: Order, cuts: Cuts) -> Generator[Value, None, None]:
        if self._functions is None:
            return self._element.batches(order, cuts)
        return RowPass(self._element, self._functions, order).batches(cuts)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. A state that was loaded for that epoch is kept."""
        self._progress.set_epoch(whole_number("epoch", epoch, 0))

    @functools.cached_property
    def _identity(self) -> Identity:
        return identity_of(self._element.records, self._shuffle, self._seed)

    def state_dict(self) -> dict[str, Value]:
        """Returns JSON values that say how far training has come. All workers give the same."""
        return to_state(self._progress.reached, self._identity._replace(order=self._order))

    def load_state_dict(self, state: Mapping[str, Value]) -> None:
        """Makes the next pass go on from there, with any number of workers and any batch size.

        With `group_by_length`, their product must stay the same within an epoch.
        """
        order = self._describe(self._plan()[0])
        self._progress = from_state(state, self._identity._replace(order=order))
        self._order = order

    def __getstate__(self) -> dict[str, Value]:
        """Makes a copy resume after the last batch handed out, unless that was a one-batch peek."""
        progress = self._progress
        if progress.is_spent:
            reached = progress.reached
            progress = Progress(reached, reached, is_spent=reached.rows == self._rows)
        return vars(self) | {"_progress": dataclasses.replace(progress, may_look=True)}


class _Pass(Iterator[Value]):
    """One pass of a Loader. After an error it tries the same batch again, and so never ends early.

    It is no generator, since Keras would take one for all its epochs, and repeat its first batches.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._progress: Progress | None = None
        self._batches: Generator[Value, None, None] | None = None
        self._count = 0  # The batches that have been handed out.

    def _begin(self) -> None:
        loader = self._loader
        self._order, self._cuts = loader._plan_next()
        self._progress = loader._progress
        self._note = self._progress.begin_pass(loader._rows)

    def __next__(self) -> Value:
        if self._progress is None:
            self._begin()
        loader, steps, total = self._loader, self._order.steps, len(self._cuts.starts)
        if self._count < total and self._progress is not loader._progress:
            raise RuntimeError("a state was loaded during this pass; begin a new pass")
        if self._count >= total:
            if self._count == total:
                batches, self._batches, self._count = self._batches, None, total + 1
                self._note(None)
                # Close it here: a Ctrl-C while the garbage collector closes it would be lost.
                if batches:
                    batches.close()
            raise StopIteration
        batches, self._batches = self._batches, None
        batches = batches or loader._batches(self._order, self._cuts.part(self._count))
        batch = next(batches)
        self._batches, self._count = batches, self._count + 1
        end = steps.start + self._count * steps.batch_size * steps.num_workers
        self._note(end if self._count < total else loader._rows)
        return batch
