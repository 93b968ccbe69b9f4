"""The interface for uploading one object in parts."""

from __future__ import annotations

import abc
from typing import ClassVar

from tf_serialize._fs.paths import FilePath

PART_BYTES = 8 << 20


class Upload(abc.ABC):
    """An upload of one object in parts. No one else may write to its path."""

    # Whether each part must wait for the one before.
    in_order: ClassVar[bool] = True

    def __init__(self, path: FilePath) -> None:
        self.path = path

    def part_bytes(self, number: int) -> int:
        """Returns the size of the part with this number. The last may be smaller."""
        return PART_BYTES

    @abc.abstractmethod
    def start(self) -> None: ...
    @abc.abstractmethod
    def send(self, number: int, content: bytes, last: bool) -> None: ...
    @abc.abstractmethod
    def complete(self) -> None: ...
    @abc.abstractmethod
    def abort(self) -> None: ...
