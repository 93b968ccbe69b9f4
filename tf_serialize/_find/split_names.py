"""Finds the splits among a folder's files, from what their names say."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from tf_serialize._find import kinds
from tf_serialize._find.search import Entry

Names = Sequence[tuple[str, ...]]  # For each file, the names that lead to it.
Labels = list[str | None]


def _count(labels: Sequence[str | None]) -> int:
    return len({label.lower() for label in labels if label})


def _by_word(names: Sequence[str]) -> Labels:
    words = {name: kinds.split_words(name) for name in set(names)}
    # A word that all the names have, as in eval-train and eval-test, tells nothing.
    common = set.intersection(*map(set, words.values()))
    labels = {
        name: "_".join([word for word in own if word not in common] or own) or None
        for name, own in words.items()
    }
    return [labels[name] for name in names]


def _by_file(files: Names) -> Labels:
    return _by_word([parts[-1] if parts else "" for parts in files])


def _below_shared(files: Names) -> Names:
    """The folders that hold all the files divide nothing."""
    levels = zip(*(parts[:-1] for parts in files), strict=False)
    shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    return [parts[shared:] for parts in files]


def _by_folder(files: Names) -> Labels:
    return [next((p for p in parts[:-1] if p.lower() in kinds.SPLITS), None) for parts in files]


def _by_word_in_folder(files: Names, is_media: bool) -> Labels:
    has_word = functools.cache(kinds.split_words)
    folders = [next(filter(has_word, parts[:-1]), "") for parts in files]
    labels = _by_word(folders)
    if not is_media or all(labels):
        return labels
    # Among other classes, bullet_train and test_tube are no splits, but seg_train and seg_test are.
    pairs = {(folder, label) for folder, label in zip(folders, labels, strict=True) if label}
    rests = {folder.lower().replace(label, "") for folder, label in pairs}
    return labels if len(rests) < len(pairs) else [None] * len(files)


def _refined(files: Names, labels: Labels, is_media: bool) -> Labels:
    """A split's folder may be divided again, as train/ is by train.csv and val.csv."""
    refined = list(labels)
    for label in set(filter(None, labels)):
        places = [place for place, own in enumerate(labels) if own == label]
        inner = _by_names([files[place] for place in places], is_media)
        for place, own in zip(places, inner, strict=False):
            refined[place] = own or label
    return refined


def _by_names(files: Names, is_media: bool) -> Labels:
    """Returns labels only if the names tell of two splits or more."""
    files = _below_shared(files)
    by_folder = _by_folder(files)
    if _count(by_folder) < 2:
        by_folder = _by_word_in_folder(files, is_media)
    if _count(by_folder) > 1:
        return _refined(files, by_folder, is_media)
    by_file = _by_file(files)
    if is_media:
        # The name of a photo may hold any word.
        return by_file if all(by_file) and _count(by_file) > 1 else []
    # One split may be a folder, and another a file.
    either = [own or folder for own, folder in zip(by_file, by_folder, strict=True)]
    return either if _count(either) > 1 else []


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
    by_output = _by_output(entries) if is_one_folder else []
    if all(by_output) and _count(by_output) > 1:
        return by_output
    labels = _by_names([entry.parts for entry in entries], kind in kinds.MEDIA)
    if labels or kind not in kinds.MEDIA:
        return labels
    # One such folder is a split if it holds classes. Otherwise it is a class, as trains are.
    tops = [entry.parts[0] if entry.parts[0].lower() in kinds.SPLITS else None for entry in entries]
    if all(tops) or any(top and len(e.parts) > 2 for top, e in zip(tops, entries, strict=True)):
        return tops
    return []
