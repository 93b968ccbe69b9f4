"""A Loader's saved state: its position, and a fingerprint of the data."""

from __future__ import annotations

import hashlib
import json
import operator
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tf_serialize._native.passes import Order, Pass
from tf_serialize._native.records import Records, RecordSet
from tf_serialize._native.views import View
from tf_serialize._read.progress import Position, Progress
from tf_serialize._schema.structure import Value
from tf_serialize._tfds_folder.folder import NO_CHECKSUM

_VERSION = 1
# A state from an epoch's last batch names the next epoch, and has this for its order. A loop that
# counts the epochs itself may still call `set_epoch` with the old one, and must then get no rows.
_AFTER_LAST_BATCH = "none yet"
_GROUPED = ", by "
_HASHED_ROWS = 1 << 16


class Identity(NamedTuple):
    """Everything that determines an epoch's rows and their order, except the epoch's number."""

    rows: int
    shuffle: bool
    seed: int
    data: str
    view: str
    order: str


def _digest(value: object) -> str:
    """Returns a short hash of a JSON value, which may contain NumPy integers."""
    text = json.dumps(value, sort_keys=True, default=operator.index)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _contents(records: Records) -> Iterator[object]:
    """Yields a fingerprint of each file, without its folder, so that moved data still matches."""
    if isinstance(records, View):
        for base in records.bases:
            yield from _contents(base)
    elif isinstance(records, RecordSet):
        for path, numbers in zip(records.files.paths, records.files.numbers_by_file(), strict=True):
            compression, count, size, checksum, _, dealt_to, *_ = numbers
            name = os.fsdecode(os.path.basename(path)) if checksum == NO_CHECKSUM else checksum
            yield compression, count, size, name, dealt_to


def _recipe(value: object) -> object:
    if isinstance(value, np.ndarray):
        return hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
    if isinstance(value, range):
        # A slice is the same view as the array of its rows.
        digest = hashlib.sha256()
        for first in range(0, len(value), _HASHED_ROWS):
            rows = value[first : first + _HASHED_ROWS]
            digest.update(np.arange(rows.start, rows.stop, rows.step, dtype=np.int64).data)
        return digest.hexdigest()
    if isinstance(value, View):
        return type(value).__name__, *map(_recipe, (*value.bases, *value.arguments))
    return None if isinstance(value, Records) else value


def order_of(records: Records, order: Order, grouped_by: str | None) -> str:
    """Describes the order within an epoch. A grouped one depends on the global batch."""
    signature = Pass(records.for_shuffling() if order.shuffle else records, order).signature()
    if grouped_by is None:
        return f"{signature:x}"
    rows = order.steps.batch_size * order.steps.num_workers
    return f"{signature:x}{_GROUPED}{grouped_by!r} in global batches of {rows}"


def order_difference(saved: str, own: str) -> str:
    """Explains, for an error, how a saved order differs from the current one."""
    old, new = (order.partition(_GROUPED)[2] for order in (saved, own))
    if old == new:
        return (
            "it was saved within an epoch, and the rows were shuffled in another way there. That "
            "happens when files move between a disk and an object store, and for `windows` and "
            "`mix` between releases"
        )
    old, new = (f"grouped by {how}" if how else "not grouped" for how in (old, new))
    return (
        f"it was saved within an epoch whose rows were {old}, but here they are {new}. Finish the "
        "epoch with the same `group_by_length`, and the same batch size times workers"
    )


def identity_of(records: Records, shuffle: bool, seed: int) -> Identity:
    """Returns the records' identity, with an empty order, since that can depend on the workers."""
    data = _digest(list(_contents(records)))
    return Identity(len(records), shuffle, seed, data, _digest(_recipe(records)), "")


def to_state(reached: Position, identity: Identity) -> dict[str, Value]:
    """Returns a state dict. Its keys never vary: `torch.distributed.checkpoint` loads by key."""
    epoch, position = reached
    if position == identity.rows:
        epoch, position, identity = epoch + 1, 0, identity._replace(order=_AFTER_LAST_BATCH)
    state = {"version": _VERSION, "epoch": epoch, "position": position, **identity._asdict()}
    return state | {"checksum": _digest(state)}


def _check_whole(state: Mapping[str, Value]) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"a state is the dict that `state_dict` gave, not a {type(state).__name__}")
    if state.get("version", _VERSION) != _VERSION:
        raise ValueError(
            f"the state has the version {state['version']!r}, so it is damaged, or from a later "
            "release of tf_serialize"
        )
    names = ("version", "epoch", "position", *Identity._fields)
    if lacking := [name for name in (*names, "checksum") if name not in state]:
        raise ValueError(f"the state is damaged, or is not a Loader's: it has no {lacking[0]!r}")
    try:
        is_whole = _digest({name: state[name] for name in names}) == state["checksum"]
    except TypeError:
        is_whole = False
    if not is_whole:
        raise ValueError(f"the state is damaged: its checksum does not fit its values, {state}")


def from_state(state: Mapping[str, Value], own: Identity) -> Progress:
    """Returns the progress in a state. It refuses one that is damaged, or for other rows."""
    _check_whole(state)
    saved = Identity(*(state[name] for name in Identity._fields))
    position = Position(operator.index(state["epoch"]), operator.index(state["position"]))
    differences = [
        f"it has {name}={state[name]}, but this Loader has {name}={getattr(own, name)}"
        for name in ("seed", "shuffle")
        if state[name] != getattr(own, name)
    ]
    if saved.data != own.data:
        differences.append("it belongs to other data: the files' contents differ")
    elif saved.view != own.view:
        differences.append("it belongs to another view of the same files")
    if saved.rows != own.rows:
        differences.append(f"it has {saved.rows:,} rows, but this Loader has {own.rows:,}")
    if not differences and saved.order != own.order and 0 < position.rows < own.rows:
        differences.append(order_difference(saved.order, own.order))
    if differences:
        raise ValueError(f"the state does not fit this Loader: {'; '.join(differences)}")
    if saved.order != _AFTER_LAST_BATCH:
        return Progress(position, position)
    end = Position(position.epoch - 1, own.rows)
    return Progress(end, end, is_spent=True)
