"""WebDataset's tars. Neighbouring files with one name and different extensions are a row."""

from __future__ import annotations

import array
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.cast import declaring
from tf_serialize._columns.options import DataOptions
from tf_serialize._find import left_out
from tf_serialize._find.split_names import SPLITS
from tf_serialize._fs.paths import FilePath
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.structure import Value
from tf_serialize._sources.compressed import decompressed
from tf_serialize._sources.json_text import DECODER
from tf_serialize._sources.rows import BLOCK_BYTES, Block, Row
from tf_serialize._sources.tar import open_tar

_KEY = "__key__"
# WebDataset reserves these names for members that are not samples.
_RESERVED = re.compile(r"__[^/]*__(/.*)?", re.DOTALL)
_TEXTS = ("txt", "text", "transcript")
_NUMBERS = ("cls", "cls2", "index", "inx", "id")
_JSONS = ("json", "jsn")
_TABLES = re.compile(r"(.*\.)?(csv|tsv|jsonl|ndjson|parquet|arrow|tfrecords?)(\.\w+)?")
_MAX_SAMPLE_BYTES = 2**31 - 1
_MAX_INFLATED_BYTES = 64 << 20
_MAX_EXTENSIONS = 256
_SAMPLES_TO_JUDGE = 1024
_UNPACK = "unpack it, and pass the folder"


@dataclass
class _Sample:
    key: str
    size: int = 0
    is_data: bool = False  # Not so for license.txt, unless it lies beside license.jpg.
    # An extension that is not wanted has None.
    members: dict[str, bytes | None] = field(default_factory=dict)


def _key_and_extension(path: FilePath, name: str) -> tuple[str, str]:
    """Splits a member's path at the first dot of its file name."""
    folder, slash, own = name.rpartition("/")
    stem, _, extension = own.partition(".")
    if not extension or extension.lower() == _KEY:
        raise ValueError(
            f"{path}: {name} has no extension that could name a column. If this is a packed "
            f"folder and no WebDataset, {_UNPACK}"
        )
    return folder + slash + stem, extension.lower()


def _is_left_out(name: str) -> bool:
    """Whether a member is part of no sample, whatever lies beside it."""
    *folders, own = name.split("/")
    if _RESERVED.fullmatch(name) or any(map(left_out.is_folder_left_out, folders)):
        return True
    return left_out.is_hidden(own) or ("." not in own and left_out.is_file_left_out(own))


def _samples(path: FilePath, options: DataOptions) -> Iterator[_Sample]:
    sample, passed_over = None, None
    is_wanted: dict[str, bool] = {}
    with open_tar(path) as tar:
        for header in tar:
            if _is_left_out(header.name):
                passed_over = header.name
                continue
            key, extension = _key_and_extension(path, header.name)
            if sample is None or sample.key != key:
                if sample and sample.is_data:
                    yield sample
                sample = _Sample(key)
            sample.is_data |= not left_out.is_file_left_out(header.name.rpartition("/")[2])
            if extension in sample.members:
                raise ValueError(f"{path}: the sample {key!r} has two members for {extension!r}")
            if extension not in is_wanted:
                is_wanted[extension] = options.may_want(extension)
                if options.columns is None and len(is_wanted) > _MAX_EXTENSIONS:
                    raise ValueError(
                        f"{path} has over {_MAX_EXTENSIONS} extensions, such as {extension!r}, as "
                        f"each starts at a name's first dot. If it is a packed folder, {_UNPACK}. "
                        f"If it is a WebDataset, name them with {option('columns')}"
                    )
            sample.members[extension] = None
            if is_wanted[extension]:
                sample.size += header.size
                if sample.size > _MAX_SAMPLE_BYTES:
                    raise ValueError(
                        f"{path}: {header.name} claims {header.size} bytes, which puts its sample "
                        "past the 2 GiB that a record holds"
                    )
                sample.members[extension] = tar.content(header)
    if sample and sample.is_data:
        yield sample
    if passed_over and not sample:
        raise ValueError(
            f"{path} has only members that are left out, as {passed_over} is; {_UNPACK}"
        )


def _decoded(extension: str, content: bytes, is_string: bool) -> Value:
    """Decodes a member by its last extension, less any .gz. With `is_string` it is not parsed."""
    last = extension.removesuffix(".gz").rpartition(".")[2]
    if last not in (*_TEXTS, *_NUMBERS, *_JSONS):
        return content
    if extension.endswith(".gz"):
        with decompressed(io.BytesIO(content), "it", "gz") as file:
            content = file.read(_MAX_INFLATED_BYTES + 1)
        if len(content) > _MAX_INFLATED_BYTES:
            raise ValueError(f"it inflates to over {_MAX_INFLATED_BYTES >> 20} MiB")
    if is_string:
        return _text_or_bytes(content)
    if last in _TEXTS:
        return content.decode()
    return int(content) if last in _NUMBERS else DECODER.decode(content.decode("utf-8-sig"))


def _row(path: FilePath, sample: _Sample, options: DataOptions) -> Row:
    row: Row = {_KEY: _text_or_bytes(sample.key.encode(errors="surrogateescape"))}
    for extension, content in sample.members.items():
        if content is None:
            continue
        asked = options.schema.asked_for(extension)
        is_plain = asked is not None and not (asked.shape or asked.is_json)
        is_string = is_plain and options.schema.features[extension].dtype is DType.string
        try:
            row[extension] = _decoded(extension, content, is_string)
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise ValueError(
                f"{path}, {sample.key}.{extension}: {error}. To keep it unparsed, use "
                f"{declaring(extension, 'string')}"
            ) from None
    return row


def _text_or_bytes(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


class _Survey:
    """Looks for signs that a tar is not a WebDataset, with 16 bytes of memory for each sample."""

    def __init__(self, path: FilePath, options: DataOptions) -> None:
        self._path, self._options = path, options
        # These are hashes of each sample's key, and of its extensions.
        self._keys, self._forms = array.array("q"), array.array("q")
        self._num_single = 0
        self._folder: str | None = None
        self._splits: set[str] = set()
        self._sign: str | None = None  # Why single files suggest a packed folder.

    def add(self, sample: _Sample) -> None:
        self._keys.append(hash(sample.key))
        self._forms.append(hash(frozenset(sample.members)))
        folder = sample.key.rpartition("/")[0]
        if folder != self._folder:
            if self._folder is not None:
                self._sign = "its files stand alone in several folders, which may be classes"
            self._folder = folder
            self._splits.update(set(folder.lower().split("/")).intersection(SPLITS))
        if len(sample.members) == 1:
            self._num_single += 1
            (extension,) = sample.members
            if _TABLES.fullmatch(extension):
                self._sign = f"{sample.key}.{extension} may hold many rows"
        if len(self._keys) % _SAMPLES_TO_JUDGE == 0:
            self._refuse_folder()

    def _refuse_folder(self) -> None:
        sign = self._sign if 2 * self._num_single > len(self._keys) else None
        if len(self._splits) > 1:
            sign = f"it has the splits {', '.join(sorted(self._splits))}"
        if sign and _KEY not in (self._options.columns or ()):
            raise ValueError(
                f"{self._path} may be a packed folder, since {sign}. If so, {_UNPACK}. If it is "
                f"one WebDataset, ask for {_KEY!r} and its extensions with {option('columns')}"
            )

    def finish(self) -> None:
        """Refuses scattered samples and packed folders. A key may repeat with equal extensions."""
        keys, forms = np.asarray(self._keys), np.asarray(self._forms)
        order = np.argsort(keys, kind="stable")
        earlier, later = order[:-1], order[1:]
        torn = later[(keys[earlier] == keys[later]) & (forms[earlier] != forms[later])]
        if torn.size:
            samples = _samples(self._path, DataOptions(columns=[_KEY]))
            sample = next(itertools.islice(samples, int(torn.min()), None))
            raise ValueError(
                f"{self._path}: the members of the sample {sample.key!r} are not next to each "
                "other, so it would become several rows. Pack it with `tar --sort=name`"
            )
        self._refuse_folder()


def _block(path: FilePath, rows: list[Row]) -> Block:
    return Block(rows, lambda number: f"{path}, sample {rows[number][_KEY]!r}")


def tar_blocks(path: FilePath, options: DataOptions) -> Iterator[Block]:
    survey = _Survey(path, options)
    rows: list[Row] = []
    size = 0
    for sample in _samples(path, options):
        survey.add(sample)
        rows.append(_row(path, sample, options))
        # What a .gz member holds may be far larger than it is.
        has_inflated = any(
            name.endswith(".gz") and not isinstance(value, bytes)
            for name, value in rows[-1].items()
        )
        size += 512 * len(sample.members) + sample.size * (100 if has_inflated else 1)
        if size >= BLOCK_BYTES:
            yield _block(path, rows)
            rows, size = [], 0
    survey.finish()
    if rows:
        yield _block(path, rows)
