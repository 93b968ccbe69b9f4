"""The one interface to file systems: a path, with the few operations that the package needs."""

from __future__ import annotations

import abc
import contextlib
import glob
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, ClassVar, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

REQUESTS_AT_ONCE = 16


def in_threads(request: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Maps a function that mostly waits for a server."""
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
    def parent(self) -> FilePath:
        folder = self.text.rpartition("/")[0]
        return self.at(folder + "/" if not folder or folder.endswith(":/") else folder)

    def real(self) -> FilePath:
        """Follows symbolic links."""
        return self

    def read_bytes(self, most: int = -1) -> bytes:
        with self.open("rb") as file:
            return file.read(most)

    def read_range(self, offset: int, size: int) -> bytes:
        """Returns fewer bytes only where the file ends."""
        with self.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def version(self) -> str:
        """Returns what changes when an object is replaced, or "" if there is none."""
        raise FileNotFoundError(f"a write to {self} has not finished on the store that it is from")

    def listed_sizes(self) -> dict[str, int]:
        """Returns the sizes of a folder's files, where that is quicker than asking for each."""
        return {}

    def entries(self) -> list[tuple[str, bool]]:
        """Returns what a folder holds, sorted, and whether each is a folder itself."""
        return [(name, (self / name).is_folder()) for name in self.names()]

    def write_text(self, text: str, sync: bool) -> None:
        with self.open("wb") as file:
            file.write(text.encode())
        if sync:
            self.flush()

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            if self.exists() and self.name and not self.names():
                self.remove()

    def flush(self) -> None:  # noqa: B027 (most storage has nothing to flush)
        """Waits until a file's bytes, or a folder's names, are on the disk."""

    @abc.abstractmethod
    def exists(self) -> bool: ...
    @abc.abstractmethod
    def is_folder(self) -> bool: ...
    @abc.abstractmethod
    def size(self) -> int: ...
    @abc.abstractmethod
    def names(self) -> list[str]:
        """Returns what a folder holds, sorted. It is empty if there is no such folder."""

    @abc.abstractmethod
    def glob(self) -> list[str]: ...
    @abc.abstractmethod
    def open(self, mode: str, reads_ahead: bool = True) -> IO[bytes]: ...
    @abc.abstractmethod
    def make_folder(self, parents: bool = True) -> None:
        """With `parents`, it makes those too, and the folder may exist already."""

    @abc.abstractmethod
    def rename(self, target: FilePath) -> None:
        """Replaces a file that is there. Only a local rename is atomic, or takes a folder."""

    @abc.abstractmethod
    def remove(self) -> None:
        """Removes a file, or a folder with all that it holds."""


class LocalPath(FilePath):
    is_local = True

    @classmethod
    def of(cls, text: str) -> LocalPath:
        """Resolves each .. as the system does. TensorFlow would only drop the name before it."""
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

    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.text))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def entries(self) -> list[tuple[str, bool]]:
        with os.scandir(self.text) as entries:
            return sorted((entry.name, entry.is_dir()) for entry in entries)

    def glob(self) -> list[str]:
        # A folder that exists, such as the working directory, is no pattern.
        folder = self.parent
        while not folder.is_folder():
            folder = folder.parent
        pattern = glob.escape(folder.text) + self.text.removeprefix(folder.text)
        return [self.of(match).text for match in glob.glob(pattern, recursive=True)]

    def open(self, mode: str, reads_ahead: bool = True) -> IO[bytes]:
        return open(self.text, mode)

    def make_folder(self, parents: bool = True) -> None:
        if parents:
            os.makedirs(self.text, exist_ok=True)
        else:
            os.mkdir(self.text)

    def rename(self, target: FilePath) -> None:
        os.rename(self.text, target.text)

    def remove(self) -> None:
        (shutil.rmtree if self.is_folder() else os.remove)(self.text)

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.text)

    def flush(self) -> None:
        descriptor = os.open(self.text, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
