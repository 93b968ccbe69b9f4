"""The one interface to files: a path, with the few operations that the package needs."""

from __future__ import annotations

import abc
import contextlib
import glob
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, ClassVar, TypeVar

from tf_serialize._native import system

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

REQUESTS_AT_ONCE = 16


def in_threads(request: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Calls a function on each item, in threads. It suits one that waits for a server."""
    if len(items) < 2:
        return list(map(request, items))
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "tf_serialize")
    try:
        try:
            results = pool.map(request, items)
        except RuntimeError:
            # The interpreter is shutting down, and starts no more threads.
            results = map(request, items)
        return list(results)
    finally:
        pool.shutdown(cancel_futures=True)


def for_each(work: Callable[[FilePath], _Result], paths: Sequence[FilePath]) -> list[_Result]:
    """Maps a function over paths, several at a time unless they are local."""
    if all(path.is_local for path in paths):
        return list(map(work, paths))
    return in_threads(work, paths)


@dataclass(frozen=True, order=True)
class FilePath(abc.ABC):
    """An absolute path or a URL. Each kind of storage has a subclass."""

    text: str
    is_local: ClassVar[bool] = False

    def __str__(self) -> str:
        return self.text

    def at(self, text: str) -> FilePath:
        """Returns another path in the same storage."""
        return type(self)(text)

    def __truediv__(self, name: str) -> FilePath:
        return self.at(self.text + name if self.text[-1] == "/" else f"{self.text}/{name}")

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def steps(self) -> list[str]:
        """The names that lead to it. A zip counts as a folder, named without its ending."""
        return self.text.removeprefix("file://").rstrip("/").split("/")

    @property
    def parent(self) -> FilePath:
        folder = self.text.rpartition("/")[0]
        return self.at(folder + "/" if not folder or folder.endswith(":/") else folder)

    def way_to(self, other: FilePath) -> str:
        """Returns the relative path from this folder to `other`. Neither may go through a link."""
        return os.path.relpath(f"/{other}", f"/{self}")

    def follow(self, way: str) -> FilePath:
        """Returns the path that a result of `way_to` leads to from this folder."""
        path = self.real()
        for step in way.split("/"):
            path = path.parent if step == ".." else path / step
        return path

    def real(self) -> FilePath:
        """Returns the path with its symbolic links followed."""
        return self

    def names(self) -> list[str]:
        return [name for name, _ in self.entries()]

    def listed_sizes(self) -> dict[str, int]:
        """Returns the sizes of a folder's files, where that is quicker than asking for each."""
        return {}

    def check_writable(self) -> None:  # noqa: B027 (most kinds of storage are)
        """Refuses a kind of path that is only for reading."""

    def stamp(self) -> str:
        """Returns what changes whenever a file does, or "" if the storage has no such thing."""
        return ""

    @abc.abstractmethod
    def exists(self) -> bool: ...
    @abc.abstractmethod
    def is_folder(self) -> bool: ...
    @abc.abstractmethod
    def size(self) -> int: ...
    @abc.abstractmethod
    def entries(self) -> list[tuple[str, bool]]:
        """Returns a folder's names, sorted, and whether each is a folder, or [] if absent."""

    @abc.abstractmethod
    def glob(self) -> list[str]: ...
    @abc.abstractmethod
    def open(self, mode: str, reads_ahead: bool = True) -> IO[bytes]: ...
    @abc.abstractmethod
    def read_bytes(self) -> bytes: ...
    @abc.abstractmethod
    def read_range(self, offset: int, size: int) -> bytes:
        """Returns `size` bytes from `offset`, or fewer where the file ends."""

    @abc.abstractmethod
    def put(self, content: bytes) -> None: ...
    @abc.abstractmethod
    def rename(self, target: FilePath) -> None:
        """Moves the file to `target`, replacing any file there in one step."""

    @abc.abstractmethod
    def remove_if_empty(self) -> None: ...

    def flush(self) -> None:  # noqa: B027 (a store has nothing to flush)
        """Waits until a file's bytes, or a folder's names, are on the disk."""


class LocalPath(FilePath):
    is_local = True

    @classmethod
    def of(cls, text: str) -> LocalPath:
        """Makes a path with each .. resolved. TensorFlow would only drop the name before it."""
        above, step, rest = f"{text}/".rpartition("/../")
        if step and os.path.isdir(above + step):
            text = os.path.join(os.path.realpath(above + step), rest)
        return cls(text.rstrip("/") or "/")

    def real(self) -> FilePath:
        return LocalPath(os.path.realpath(self.text))

    def exists(self) -> bool:
        return os.path.lexists(self.text)

    def is_folder(self) -> bool:
        return os.path.isdir(self.text)

    def size(self) -> int:
        return os.stat(self.text).st_size

    def stamp(self) -> str:
        # A program can set the mtime back, but not the ctime.
        status = os.stat(self.text)
        return f"{status.st_ino}-{status.st_ctime_ns}-{status.st_mtime_ns}"

    def entries(self) -> list[tuple[str, bool]]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return sorted((entry.name, entry.is_dir()) for entry in os.scandir(self.text))
        return []

    def glob(self) -> list[str]:
        # A folder that exists, such as the working directory, is no pattern.
        folder = self.parent
        while not folder.is_folder():
            folder = folder.parent
        pattern = glob.escape(folder.text) + self.text.removeprefix(folder.text)
        return [self.of(match).text for match in glob.glob(pattern, recursive=True)]

    def open(self, mode: str, reads_ahead: bool = True) -> IO[bytes]:
        return open(self.text, mode)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def read_range(self, offset: int, size: int) -> bytes:
        # Each system call hands the interpreter to another thread, and `open` makes twice as many.
        descriptor, content = os.open(self.text, os.O_RDONLY | os.O_NONBLOCK), b""
        try:
            while len(content) < size:
                wanted = min(size - len(content), system.MAX_TRANSFER_BYTES)
                more = os.pread(descriptor, wanted, offset + len(content))
                if not more:
                    break
                content += more
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.text) from None
        finally:
            os.close(descriptor)
        return content

    def put(self, content: bytes) -> None:
        with self.open("wb") as file:
            file.write(content)

    def rename(self, target: FilePath) -> None:
        os.rename(self.text, target.text)

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.text)

    def flush(self) -> None:
        system.sync(self.text)
