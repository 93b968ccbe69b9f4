"""Gives DuckDB a local file to read."""

import os
import shutil
import tempfile
import weakref

from tf_serialize._store.paths import FilePath


class LocalText:
    """A remote file is read several times, so it is first copied to a temporary one."""

    def __init__(self, source: FilePath) -> None:
        self.name = self.path = source.text
        self.compression = {"gz": "gzip", "zst": "zstd"}.get(self.name.rpartition(".")[2].lower())
        if not source.is_local:
            descriptor, self.path = tempfile.mkstemp(".csv")
            weakref.finalize(self, os.remove, self.path)
            with open(descriptor, "wb") as copy, source.open("rb") as file:
                shutil.copyfileobj(file, copy, 8 << 20)
