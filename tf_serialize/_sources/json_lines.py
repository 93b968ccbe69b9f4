"""JSON files whose objects are rows, whether those stand on lines or in one array."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tf_serialize._fs.paths import FilePath
from tf_serialize._sources.compressed import decompressed
from tf_serialize._sources.json_text import Objects
from tf_serialize._sources.rows import Block, Row

_LINES_NAME = re.compile(r"\.(jsonl|ndjson)(\.\w+)?\Z", re.IGNORECASE)
# As Python objects, the rows of a block take about ten times as much.
_BLOCK_BYTES = 1 << 20
# A first object that is longer is taken for a whole table, before it fills the memory.
_MAX_FIRST_BYTES = 16 << 20
_TABLE_KEYS = ("data", "rows", "records", "items", "results", "value")


def _as_table(only: Row, is_only_file: bool) -> str | None:
    """Tells how a file's only object could be many rows, and how to write those."""
    values = list(only.values())
    lists = {key: value for key, value in only.items() if type(value) is list and value}
    if only.keys() in ({"columns", "data"}, {"columns", "index", "data"}):
        return "a table. For that, pass pandas.read_json(path, orient='split')"
    for key, items in lists.items():
        # Where each of many files is a row, any of them may well have a list of objects.
        holds_rows = type(items[0]) is dict and (is_only_file or key in _TABLE_KEYS)
        if holds_rows or len(only) == 1 or (is_only_file and key in _TABLE_KEYS):
            return (
                f"a wrapper around the rows in {key!r}. For those, pass json.load(file)[{key!r}], "
                "or save that list alone"
            )
    are_columns = is_only_file and len(lists) == len(values)
    if values and (are_columns or all(type(value) is dict for value in values)):
        return (
            "a table, by columns or by ids. For that, pass pandas.read_json(path), with "
            "orient='index' for ids, or save it with to_json(orient='records')"
        )
    return None


def _ambiguous(path: FilePath, table: str) -> ValueError:
    return ValueError(
        f"{path} holds one object, which may be {table}. It may also be one row. For that, name "
        "the file .jsonl, or pass batched=False in Python"
    )


def json_blocks(
    path: FilePath, objects_are_rows: bool = False, is_only_file: bool = True
) -> Iterator[Block]:
    """With `objects_are_rows`, a file's only object is a row even if it looks like a table."""
    is_sure = objects_are_rows or bool(_LINES_NAME.search(path.name))
    count = 0
    with path.open("rb") as raw, decompressed(raw, path.text) as file:
        objects = Objects(file, path.text, _BLOCK_BYTES)
        held: list[Block] = []
        for block in objects:
            is_sure = is_sure or objects.is_array
            if not is_sure and not count and objects.unfinished > _MAX_FIRST_BYTES:
                raise _ambiguous(
                    path, "a whole table. For that, pass its rows, or save them as one array"
                )
            if block.rows:
                count += len(block.rows)
                held.append(block)
            # The first object waits until it is known whether it is the only one.
            if is_sure or count > 1:
                yield from held
                held = []
    if held and (table := _as_table(held[0].rows[0], is_only_file)):
        raise _ambiguous(path, table)
    yield from held
