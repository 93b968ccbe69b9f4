"""Writes a file that has no manifest, such as an export. Renaming it commits it."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import IO, Any, cast

from tf_serialize._base.text import option
from tf_serialize._commit.transaction import Transaction
from tf_serialize._format.layout import Layout
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.uploader import Uploader


class _UploadingFile(io.RawIOBase):
    """A file that writes through an Uploader. The drivers' own cut uneven parts, and block."""

    def __init__(self, path: FilePath) -> None:
        self.uploader, self._size = Uploader(lambda _: path), 0
        self.uploader.create("")

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, content: Any) -> int:
        content = bytes(content)
        self.uploader.append("", content)
        self._size += len(content)
        return len(content)


@contextlib.contextmanager
def _uploading(path: FilePath) -> Iterator[IO[bytes]]:
    file = _UploadingFile(path)
    try:
        yield cast("IO[bytes]", file)
        file.uploader.close("")
        file.uploader.finish()
    finally:
        file.uploader.stop()


@contextlib.contextmanager
def new_file(path: FilePath, overwrite: bool, sync: bool) -> Iterator[IO[bytes]]:
    """Gives a file to write, which appears at `path` when the block ends without an error."""
    layout = Layout(path, path.name).resolved()
    with Transaction(layout, sync) as transaction:
        workspace = transaction.claim(layout)
        if path.is_folder():
            raise IsADirectoryError(f"{path} is a folder, but the export is one file")
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; pass {option('overwrite', True)} to replace it")
        workspace.begin()
        staged = workspace.folder / "file"
        with staged.open("wb") if staged.is_local else _uploading(staged) as file:
            yield file
        transaction.commit_file(staged)
