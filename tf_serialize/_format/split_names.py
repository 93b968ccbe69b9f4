"""Finds the splits among a folder's files, from what their names say."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tf_serialize._format import kinds
from tf_serialize._format.search import Entry

NAMES = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _count(labels: Sequence[str | None]) -> int:
    return len({label.lower() for label in labels if label})


def _by_folder(entries: Sequence[Entry], shared: int) -> list[str | None]:
    return [next((p for p in e.parts[shared:-1] if p.lower() in NAMES), None) for e in entries]


def _by_word(entries: Sequence[Entry]) -> list[str | None]:
    found = [
        {word.lower() for word in _WORD.findall(entry.parts[-1])}.intersection(NAMES)
        if entry.parts
        else set()
        for entry in entries
    ]
    # A word that all the files have, as in eval-train and eval-test, tells nothing.
    common = set.intersection(*found)
    return [min(words - common) if len(words - common) == 1 else None for words in found]


def _by_output(entries: Sequence[Entry]) -> list[str | None]:
    """Format version 1 had no list of splits, and neither have those written one by one."""
    outputs = [entry.shard.manifest if entry.shard else None for entry in entries]
    if all(m and not m.layout.is_single_file for m in outputs):
        return [entry.parts[0] if len(entry.parts) == 2 else None for entry in entries]
    return []


def labels_of(entries: Sequence[Entry], kind: str, is_one_folder: bool) -> list[str | None]:
    """Returns each file's split, or nothing if there are no splits. None is a file in no split."""
    if any(entry.split for entry in entries):
        return [entry.split for entry in entries]
    # The folders that hold all the files divide nothing.
    levels = zip(*(entry.parts[:-1] for entry in entries), strict=False)
    distinct = [len(set(level)) > 1 for level in levels]
    shared = distinct.index(True) if True in distinct else len(distinct)
    by_folder, by_word = _by_folder(entries, shared), _by_word(entries)
    if _count(by_folder) > 1:
        return by_folder
    if kind in kinds.MEDIA:
        # One such folder is a split if it holds classes. Otherwise it is a class, as trains are.
        tops = [entry.parts[0] if entry.parts[0].lower() in NAMES else None for entry in entries]
        if all(tops) or any(top and len(e.parts) > 2 for top, e in zip(tops, entries, strict=True)):
            return tops
        # The name of a photo may hold any word.
        return by_word if all(by_word) else []
    if _count(by_word) > 1:
        return by_word
    by_output = _by_output(entries) if is_one_folder else []
    return by_output if all(by_output) and _count(by_output) > 1 else []
