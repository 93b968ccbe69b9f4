"""The files of a writer whose hidden folder is not local."""

from __future__ import annotations

import contextlib
from typing import IO

from tf_serialize._fs.paths import FilePath


class DirectFiles:
    """Each file is written as it comes, under the URL that the writer gives."""

    def __init__(self, folder: FilePath) -> None:
        self._folder = folder
        self._files: dict[str, IO[bytes]] = {}

    def create(self, name: str) -> None:
        self._files[name] = self._folder.at(name).open("wb")
        # TensorFlow makes a file only at its first write.
        self._files[name].write(b"")

    def append(self, name: str, content: bytes) -> None:
        self._files[name].write(content)

    def close(self, name: str) -> None:
        self._files.pop(name).close()

    def interrupt(self) -> None:
        """No call ever waits for another."""

    def stop(self) -> None:
        for name in list(self._files):
            with contextlib.suppress(Exception):
                self.close(name)
