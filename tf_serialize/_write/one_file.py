"""Writes a file that is not an output, such as an export, all or nothing."""

from __future__ import annotations

import contextlib
import io
import secrets
from collections.abc import Iterator
from typing import IO, Any, cast

from tf_serialize._base.text import option
from tf_serialize._format.commit import Transaction
from tf_serialize._format.layout import Layout
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.uploader import Uploader
from tf_serialize._fs.url_path import UrlPath


class _UploadingFile(io.RawIOBase):
    def __init__(self, uploader: Uploader) -> None:
        self._uploader, self._size = uploader, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, content: Any) -> int:
        content = bytes(content)
        self._uploader.append("", content)
        self._size += len(content)
        return len(content)


def _check(path: FilePath, overwrite: bool) -> None:
    if path.is_folder():
        raise IsADirectoryError(f"{path} is a folder, but the export is one file")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; pass {option('overwrite', True)} to replace it")


@contextlib.contextmanager
def _uploaded(path: UrlPath, overwrite: bool) -> Iterator[IO[bytes]]:
    upload = path.new_upload(path.version())
    _check(path, overwrite)
    if not upload.is_hidden:
        upload = path.at((path.parent / f".{secrets.token_hex(8)}.tmp").text).new_upload()
    uploader = Uploader(lambda _: (upload, False))
    try:
        uploader.create("")
        yield cast("IO[bytes]", _UploadingFile(uploader))
        uploader.close("")
        uploader.finish()
        upload.complete()
        if upload.path != path:
            upload.path.rename(path)
    finally:
        uploader.stop()
        with contextlib.suppress(OSError):
            upload.abort()


@contextlib.contextmanager
def _renamed(path: FilePath, overwrite: bool, sync: bool) -> Iterator[IO[bytes]]:
    with Transaction(Layout(path, path.name).resolved(), sync) as transaction:
        _check(path, overwrite)
        staged = transaction.folder / "export"
        with staged.open("wb") as file:
            yield file
        if sync:
            staged.flush()
        transaction.commit({path.name: staged.name}, replaces=[path.name] * overwrite)


def new_file(
    path: FilePath, overwrite: bool, sync: bool
) -> contextlib.AbstractContextManager[IO[bytes]]:
    """The file appears when the block ends without an error."""
    return (
        _uploaded(path, overwrite) if isinstance(path, UrlPath) else _renamed(path, overwrite, sync)
    )
