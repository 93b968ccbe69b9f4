"""Streams the files in a tar, and refuses the damage that `tarfile` takes for the end."""

from __future__ import annotations

import contextlib
import tarfile
from collections.abc import Iterator
from typing import IO

from tf_serialize._fs.paths import FilePath
from tf_serialize._sources.compressed import decompressed, ending_for

# `tarfile` reads a long name or a pax header whole, whatever size that claims.
_MAX_HEADER_BYTES = 64 << 10
_STEP_BYTES = 4 << 20


class _Tape:
    """The forward-only file that `tarfile` reads. An early end is an error."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._place = file, 0
        self.header_room = _MAX_HEADER_BYTES
        self.last_read = b""

    def _steps(self, size: int) -> Iterator[bytes]:
        """Yields `size` bytes in small steps, so that a false size in a header takes no memory."""
        if size < 0:
            raise tarfile.ReadError("a header has a negative size")
        end = self._place + size
        while self._place < end:
            step = self._file.read(min(end - self._place, _STEP_BYTES))
            if not step:
                raise tarfile.ReadError("it is cut short")
            self._place += len(step)
            yield step

    def content(self, size: int) -> bytes:
        return b"".join(self._steps(size))

    def read(self, size: int) -> bytes:
        self.header_room -= size
        if self.header_room < 0:
            raise tarfile.ReadError(f"a member's headers take over {_MAX_HEADER_BYTES} bytes")
        self.last_read = self.content(size)
        return self.last_read

    def tell(self) -> int:
        return self._place

    def seek(self, place: int) -> None:
        for _ in self._steps(place - self._place):
            pass

    def check_end(self) -> None:
        """Checks that the tar ends in zeros. Reading to the end also verifies any checksum."""
        if any(self.last_read):
            raise tarfile.ReadError("a header is damaged")
        rest = self.content(tarfile.BLOCKSIZE)
        while rest:
            if rest.strip(b"\0"):
                raise tarfile.ReadError("more follows its end, as if two tars were joined")
            rest = self._file.read(_STEP_BYTES)


class Tar:
    """Yields the headers of the plain files. `content` reads the file that came last."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._tape, self._name = _Tape(file), name

    def _damaged(self, error: Exception) -> ValueError:
        return ValueError(
            f"{self._name} is damaged or no tar, near byte {self._tape.tell()}: {error}"
        )

    def _headers(self) -> Iterator[tarfile.TarInfo]:
        try:
            archive = tarfile.TarFile(fileobj=self._tape, encoding="utf-8")  # type: ignore[arg-type]
            while header := archive.next():
                if header.size < 0:
                    raise tarfile.ReadError("a header has a negative size")
                yield header
                # The archive would keep every header.
                archive.members.clear()  # type: ignore[attr-defined]
                self._tape.header_room = _MAX_HEADER_BYTES
            self._tape.check_end()
        # Odd pax and sparse headers give the errors that are not tarfile's own.
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise self._damaged(error) from None

    def __iter__(self) -> Iterator[tarfile.TarInfo]:
        for header in self._headers():
            if header.isreg() and not header.issparse():
                yield header
            elif not header.isdir():
                raise ValueError(
                    f"{self._name}: {header.name} is a link, a sparse file or a device. Pack plain "
                    "files, as `tar --dereference --hard-dereference` does without `--sparse`"
                )

    def content(self, header: tarfile.TarInfo) -> bytes:
        try:
            return self._tape.content(header.size)
        except tarfile.TarError as error:
            raise self._damaged(error) from None


@contextlib.contextmanager
def open_tar(path: FilePath) -> Iterator[Tar]:
    """Opens a tar. Its compression is detected from its content, as `tar` and WebDataset do."""
    ending = ending_for(path.read_range(0, 16))
    with path.open("rb") as raw, decompressed(raw, path.text, ending) as file:
        yield Tar(file, path.text)
