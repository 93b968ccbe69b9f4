"""What every kind of data is turned into before it is written."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_serialize._native.records import RecordSet
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.record_type import RecordType


class FirstTry(NamedTuple):
    """The records that a source wrote before its schema was final."""

    records: RecordSet
    # Maps the source's rows to record numbers. Call it for all the rows, in order.
    find: Callable[[range], range | np.ndarray]


class Redo(NamedTuple):
    """A source has ended, and its schema has grown so that its records must be written again."""

    # Returns the source for the second try. Its argument opens the records of the first.
    source: Callable[[Callable[[], FirstTry]], Source]


# The type of what a source has written, or None if that is unknown.
Outcome = RecordType | Redo | None


class Source(NamedTuple):
    """Data that is ready to be written."""

    write: Callable[[NativeWriter], Outcome]
    num_records: int | None = None
    # The type as far as it is known beforehand. Writing may find that some rows are missing.
    record_type: RecordType | None = None
    metadata: Mapping[str, Any] = {}  # The user's metadata, which a copy of an output keeps.
