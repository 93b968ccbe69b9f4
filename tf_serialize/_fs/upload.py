"""An object on its way to a store."""

from __future__ import annotations

import abc
import contextlib
import zlib
from typing import IO, TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from tf_serialize._fs.url_path import UrlPath

PART_BYTES = 8 << 20


class ConflictError(OSError):
    """A conditional write has found another version of the object."""


class Upload(abc.ABC):
    """Once its last part is sent it can be pickled, and completed on another machine."""

    # Whether each part must wait for the one before.
    in_order: ClassVar[bool] = True
    # Whether the object stays as it was until `complete`.
    is_hidden: ClassVar[bool] = True

    def __init__(self, path: UrlPath, replaces: str | None) -> None:
        self.path, self.replaces = path, replaces
        self._size = self._crc = 0
        self.held = b""  # What cannot be sent before `complete`.
        self.is_open = True

    def part_bytes(self, number: int) -> int:
        """Returns the size of a part, unless it is the last."""
        return PART_BYTES

    @abc.abstractmethod
    def start(self) -> None: ...
    @abc.abstractmethod
    def send(self, number: int, content: bytes, last: bool) -> None: ...
    @abc.abstractmethod
    def _complete(self) -> None: ...
    @abc.abstractmethod
    def _abort(self) -> None: ...

    def count(self, part: bytes) -> None:
        """Takes each part, in order."""
        self._size += len(part)
        # Only the name of an object that is replaced can be another writer's too.
        if self.replaces is not None:
            self._crc = zlib.crc32(part, self._crc)

    def _has_arrived(self) -> bool:
        if self.path.version() in ("", self.replaces) or self.path.size() != self._size:
            return False
        crc = 0
        for offset in range(0, self._size, PART_BYTES) if self.replaces is not None else ():
            crc = zlib.crc32(self.path.read_range(offset, PART_BYTES), crc)
        return crc == self._crc

    def complete(self) -> None:
        if not self.is_open:
            return
        try:
            self._complete()
        except (FileNotFoundError, ConflictError):
            # The driver sends a request again if its answer is lost, and then that is refused.
            if not self._has_arrived():
                raise
        self.is_open, self.held = False, b""

    def abort(self) -> None:
        if self.is_open:
            self.is_open, self.held = False, b""
            with contextlib.suppress(FileNotFoundError):
                self._abort()


class StreamedUpload(Upload):
    """A file of any driver. It may be seen from its first byte on, and is whole at its last."""

    is_hidden = False
    _file: IO[bytes] | None = None

    def start(self) -> None:
        self._file = self.path.open("wb")

    def send(self, number: int, content: bytes, last: bool) -> None:
        assert self._file
        with self.path.driver():
            self._file.write(content)
        if last:
            self.complete()

    def _complete(self) -> None:
        file, self._file = self._file, None
        if file:
            with self.path.driver():
                file.close()

    def _abort(self) -> None:
        if self._file:
            self._complete()
            self.path.remove_file()
