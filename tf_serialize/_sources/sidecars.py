"""The .txt and .json files that lie beside an image or a sound, and are columns of its row."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence

from tf_serialize._base.text import option
from tf_serialize._columns.json_values import checked_text
from tf_serialize._find import kinds
from tf_serialize._find.search import Entry
from tf_serialize._schema.feature import Feature
from tf_serialize._sources.file_columns import FileColumn, Files
from tf_serialize._sources.text import TEXT, whole_text


def _text(entry: Entry) -> bytes:
    """Returns a file's text without its last line end, which only some editors add."""
    return whole_text(entry.path).removesuffix(b"\n")


def _json(entry: Entry) -> bytes:
    """Returns a file's own text once that is checked, so that every number keeps its digits."""
    content = _text(entry)
    try:
        checked_text(content.decode())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{entry.path} is not one JSON value: {error}. Correct or remove it, or leave 'json' "
            f"out with {option('columns')}"
        ) from None
    return content


_BY_ENDING = {"txt": (TEXT, _text), "json": (Feature.of_json("json"), _json)}


class Sidecars:
    """The files with one ending that are named for an image or a sound."""

    def __init__(self, ending: str, others: Iterable[Entry], media: Iterable[Entry]) -> None:
        self.feature, self._read = _BY_ENDING[ending]
        by_stem = collections.defaultdict(list)
        for entry in others:
            stem, _, own = entry.parts[-1].rpartition(".")
            if own.lower() == ending:
                by_stem[(*entry.parts[:-1], stem)].append(entry)
        self._beside: dict[tuple[str, ...], list[Entry]] = {}
        for entry in media if by_stem else ():
            for stem in kinds.sidecar_stems(entry.parts[-1]):
                if found := by_stem.get((*entry.parts[:-1], stem)):
                    self._beside.setdefault(entry.parts, []).extend(found)

    def files(self) -> list[Entry]:
        """Returns the sidecar files of all the splits."""
        return [entry for found in self._beside.values() for entry in found]

    def _of_row(self, files: Iterable[Entry | None]) -> Entry | None:
        found = {e.parts: e for file in files if file for e in self._beside.get(file.parts, ())}
        if len(found) > 1:
            first, second, *_ = found.values()
            raise ValueError(
                f"either {first.path} or {second.path} may be the {self.feature.key!r} of one row. "
                "Remove one, or name both in a metadata.csv, in columns that end in _file_name"
            )
        return next(iter(found.values()), None)

    def column(self, columns: Iterable[Files]) -> FileColumn:
        """Returns a column with each row's sidecar, which may lie beside any of the row's files."""
        files = list(map(self._of_row, zip(*columns, strict=True)))
        return FileColumn(self.feature, files, self._read)


def sidecars_among(others: Sequence[Entry], media: Sequence[Entry]) -> Iterator[Sidecars]:
    for ending in kinds.SIDECARS:
        if (sidecars := Sidecars(ending, others, media)).files():
            yield sidecars
