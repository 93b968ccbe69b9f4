"""Opens the zip files that a search meets, as folders."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable

from tf_serialize._find import left_out
from tf_serialize._fs.chained import ZIP_ENDING, ZipMember
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.storage import Storage


def is_zip(name: str) -> bool:
    return bool(ZIP_ENDING.search(name))


def refuse_zipped(paths: Iterable[FilePath]) -> None:
    """Refuses paths inside a zip, which TensorFlow's own ops cannot read."""
    if zipped := next((path for path in paths if isinstance(path, ZipMember)), None):
        raise ValueError(
            f"TensorFlow's own ops cannot read inside a zip, where {zipped} lies. Unpack it, or "
            "use tfs.Reader(path).dataset(...)"
        )


class Zips:
    """The zips of one search. Each one's directory is read once."""

    @functools.cached_property
    def _storage(self) -> Storage:
        return Storage({}, {})

    def folder(self, file: FilePath, beside: Collection[str] = ()) -> FilePath:
        """Opens a zip as a folder. Refuses it if the names `beside` it look like its content."""
        if isinstance(file, ZipMember):
            raise ValueError(f"{file} is a zip inside a zip. Unpack the outer one, and pass that")
        folder = self._storage.in_zip(file)
        for name in (folder.steps[-1], *folder.names()):
            if name in beside and not (
                left_out.is_folder_left_out(name) or left_out.is_file_left_out(name)
            ):
                raise ValueError(
                    f"{file} may be more data, or a copy of {name} beside it. Move one away, or "
                    "choose the files with a pattern or a list"
                )
        return folder

    def entered(self, path: FilePath) -> FilePath:
        """Returns a path that leads to a zip file, or through one, as a path inside that."""
        for ending in ZIP_ENDING.finditer(path.text):
            file = path.at(path.text[: ending.end()])
            if file.exists() and not file.is_folder():
                folder, rest = self.folder(file), path.text[ending.end() + 1 :]
                return folder / rest if rest else folder
        return path
