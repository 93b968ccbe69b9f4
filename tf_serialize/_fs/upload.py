"""An object on its way to a store."""

from __future__ import annotations

import abc
from typing import IO, TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from tf_serialize._fs.url_path import UrlPath

PART_BYTES = 8 << 20


class Upload(abc.ABC):
    """No one else writes to its path."""

    # Whether each part must wait for the one before.
    in_order: ClassVar[bool] = True

    def __init__(self, path: UrlPath) -> None:
        self.path = path

    def part_bytes(self, number: int) -> int:
        """Returns the size of a part, unless it is the last."""
        return PART_BYTES

    @abc.abstractmethod
    def start(self) -> None: ...
    @abc.abstractmethod
    def send(self, number: int, content: bytes, last: bool) -> None: ...
    @abc.abstractmethod
    def complete(self) -> None: ...
    @abc.abstractmethod
    def abort(self) -> None: ...


class StreamedUpload(Upload):
    """A file of any driver. It may be seen from its first byte on."""

    _file: IO[bytes] | None = None

    def start(self) -> None:
        self._file = self.path.open("wb")

    def send(self, number: int, content: bytes, last: bool) -> None:
        assert self._file
        with self.path.driver():
            self._file.write(content)

    def complete(self) -> None:
        if self._file:
            with self.path.driver():
                self._file.close()

    def abort(self) -> None:
        self.complete()
        self.path.remove()
