"""A folder of images or sounds. Each file is a row, and its subfolder is its class."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.growth import Seen
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._format.find import is_note
from tf_serialize._fs.paths import REQUESTS_AT_ONCE, FilePath
from tf_serialize._native.library import num_threads
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import flatten
from tf_serialize._sources.sink import Sink

_IMAGES = "jpg jpeg jpe jfif png gif bmp webp tif tiff ppm pgm pbm pnm avif heic jp2 jxl"
_SOUNDS = "wav wave flac mp3 ogg oga opus m4a aac aif aiff au wma"
_MEDIA = dict.fromkeys(_IMAGES.split(), "image") | dict.fromkeys(_SOUNDS.split(), "audio")
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")
_SPLITS = ("train", "validation", "val", "test")

# The threads share this. The writer needs long batches to keep its own threads busy.
_AHEAD_BYTES = 24 << 20
_MAX_THREADS = 8
_MAX_TASK_FILES = 256
_MAX_FILE_BYTES = 2**31 - 1


def _medium(name: str) -> str | None:
    return _MEDIA.get(name.rpartition(".")[2].lower()) if "." in name else None


@dataclass(frozen=True)
class MediaFolder:
    root: FilePath
    medium: str  # "image" or "audio"
    files: Sequence[str]  # Below the root, in order.
    classes: Sequence[str]
    others: Sequence[str] = ()  # The files that are neither media nor notes.
    top: int = 0  # How many folders lie above those of the classes.


def _walk(folder: FilePath, prefix: str, files: list[str], others: list[str]) -> None:
    # Unlike in a folder of tables, a leading underscore hides nothing: cameras name photos so.
    for name, is_folder in folder.entries():
        if name.startswith(".") or name.lower() in _LITTER:
            continue
        if is_folder:
            _walk(folder / name, f"{prefix}{name}/", files, others)
        elif _medium(name):
            files.append(prefix + name)
        elif not is_note(name):
            others.append(prefix + name)


def _classes(files: Sequence[str], top: int) -> list[str]:
    return sorted({parts[top] for file in files if len(parts := file.split("/")) > top + 1})


def find_media(root: FilePath) -> MediaFolder | None:
    """Returns None if the folder holds no image and no sound."""
    files: list[str] = []
    others: list[str] = []
    _walk(root, "", files, others)
    examples = {_medium(file) or "": file for file in files}
    if len(examples) > 1:
        raise ValueError(
            f"{root} holds both images and sounds, such as {' and '.join(examples.values())}"
        )
    return MediaFolder(root, *examples, files, _classes(files, 0), others) if files else None  # type: ignore[call-arg,arg-type]


def media_splits(folder: MediaFolder) -> dict[str, MediaFolder] | None:
    """All the splits number their classes alike, even if one lacks some."""
    named = [name for name in folder.classes if name.lower() in _SPLITS]
    inside = {name: [f for f in folder.files if f.startswith(f"{name}/")] for name in named}
    if sum(map(len, inside.values())) == len(folder.files):
        classes = _classes(folder.files, 1)
        return {
            name: replace(folder, files=files, classes=classes, top=1)
            for name, files in inside.items()
        }
    # One such folder among others is a class, as trains are among vehicles.
    if len(named) > 1 or any(_classes(files, 1) for files in inside.values()):
        odd = next(file for file in folder.files if file.partition("/")[0] not in inside)
        raise ValueError(
            f"{folder.root} has the splits {', '.join(named)}, but {odd} is in none of them. The "
            f"splits are called {', '.join(_SPLITS)}; rename the folder, or write each on its own"
        )
    return None


def _checked_size(path: str, size: int) -> int:
    if not 0 < size <= _MAX_FILE_BYTES:
        raise ValueError(f"{path} is {'past the 2 GiB that a record holds' if size else 'empty'}")
    return size


def _read_file(root: FilePath, name: str) -> bytes:
    if not root.is_local:
        return (root / name).read_range(0, _checked_size(str(root / name), (root / name).size()))
    # Each system call hands the interpreter to another thread, and `open` makes twice as many.
    path = f"{root.text}/{name}"
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        size, content = _checked_size(path, os.fstat(descriptor).st_size), b""
        while len(content) < size and (more := os.read(descriptor, size - len(content))):
            content += more
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)
    return content


def _read_files(root: FilePath, names: Sequence[str]) -> list[bytes]:
    return [_read_file(root, name) for name in names]


def _contents(root: FilePath, names: Sequence[str]) -> Iterator[list[bytes]]:
    """Reads ahead in threads. Each task takes as many files as would have filled the last."""
    # The writer needs the other half of the CPUs.
    threads, taken, count = min((num_threads() + 1) // 2, _MAX_THREADS), 0, 1
    threads = threads if root.is_local else REQUESTS_AT_ONCE
    ahead: collections.deque[Future[list[bytes]]] = collections.deque()
    pool = ThreadPoolExecutor(threads, "tf_serialize")
    try:
        while taken < len(names) or ahead:
            while taken < len(names) and len(ahead) <= threads:
                ahead.append(pool.submit(_read_files, root, names[taken : taken + count]))
                taken += count
            contents = ahead.popleft().result()
            fitting = len(contents) * _AHEAD_BYTES // (threads + 1) // sum(map(len, contents))
            count = max(min(fitting, 2 * count, _MAX_TASK_FILES), 1)
            yield contents
    finally:
        pool.shutdown(cancel_futures=True)


def media_source(folder: MediaFolder, options: DataOptions) -> Source:
    # Naming the columns says that nothing else in the folder is wanted.
    if folder.others and options.columns is None:
        raise ValueError(
            f"{folder.root} also holds {', '.join(folder.others[:5])}, which may be data. Move "
            f"such files away, or ask for only {folder.medium!r} and 'label' with "
            f"{option('columns')}"
        )
    inner = _classes(folder.files, folder.top + 1)
    if len(folder.classes) == 1 and len(inner) > 1 and options.columns is None:
        raise ValueError(
            f"{folder.root} has the one class {folder.classes[0]!r}, but {inner[0]!r} and the "
            "other folders inside it may be the classes. If so, name that folder as the source; "
            f"if not, ask for {folder.medium!r} and 'label' with {option('columns')}"
        )
    # TFDS looks for the content under the medium's own key.
    content = folder.medium if options.media_as_bytes else f"{folder.medium}/bytes"
    paths = np.array(list(map(os.fsencode, folder.files)), object)
    is_text = not any(
        "\udc80" <= c <= "\udcff" for name in folder.files if not name.isascii() for c in name
    )
    encoded = Feature(content, DType.string, info={"media": folder.medium.title()})
    named = {"bytes": encoded, "path": Feature(f"{folder.medium}/path", DType.string, text=is_text)}
    structure: dict[str, object] = {folder.medium: encoded if options.media_as_bytes else named}
    numbers = {name: number for number, name in enumerate(folder.classes)}
    parts = (file.split("/")[folder.top : -1] for file in folder.files)
    labels = np.array([numbers[folders[0]] if folders else -1 for folders in parts], np.int64)
    if (labels >= 0).any():
        structure["label"] = Feature("label", DType.int64, info={"names": list(numbers)})
    sink = Sink(options)
    features, tree = flatten(structure)
    features = {key: features[key] for key in sink.growth.select(features)}
    sink.observe(Seen(features, (), tree), str(folder.root))
    sink.growth.check_options()

    def write(writer: NativeWriter) -> Outcome:
        for contents in _contents(folder.root, folder.files):
            rows = slice(sink.num_rows, sink.num_rows + len(contents))
            if folder.medium == "image" and content in features:
                options.check_images(content, contents, folder.files[rows].__getitem__)
            columns = {
                content: Column(np.fromiter(contents, object, len(contents))),
                f"{folder.medium}/path": Column(paths[rows]),
                "label": Column(labels[rows], (), labels[rows] >= 0),
            }
            sink.append(writer, features, {key: columns[key] for key in features}, len(contents))
        return sink.finish()

    return Source(write, len(folder.files), sink.growth.record_type())
