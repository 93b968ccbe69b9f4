"""Finds the classes that the folders of images, sounds or texts stand for."""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Sequence

from tf_serialize._base.text import option
from tf_serialize._find.contents import Contents
from tf_serialize._find.search import Entry
from tf_serialize._find.split_names import split_words, words_in

# Folders with these names are not classes. They hold inputs, or the targets for those.
_INPUTS = re.compile(r"(jpeg|png)?(image|img|input)s?|rgb|audios?|wavs?|noisy|lr")
_ANSWERS = re.compile(r"(mask|label|annotation|target|segmentation|depth)s?|gt|groundtruth")


def _inside_split(entries: Sequence[Entry]) -> list[list[str]]:
    """Returns the folders of one split's files, less those that stand for the split."""
    split, folders = entries[0].split, [list(entry.parts[:-1]) for entry in entries]
    if split is None:
        return folders
    words = "_".join(split_words(split)) or split

    @functools.cache
    def is_its_name(folder: str) -> bool:
        return folder == split or words in "_".join(split_words(folder))

    # An archive often unpacks as train/train/. But a "train" that holds only some files is a class.
    while all(any(map(is_its_name, own)) for own in folders):
        for own in folders:
            place = own.index(next(filter(is_its_name, own)))
            # The split may lie inside another's folder, as train/val/ does.
            own[: place + 1] = [name for name in own[:place] if not split_words(name)]
    return folders


def classes_of(entries: Sequence[Entry]) -> dict[tuple[str, ...], str | None]:
    """Returns each file's class: its first folder, not counting its split's or a shared one."""
    splits = collections.defaultdict(list)
    for entry in entries:
        splits[entry.split].append(entry)
    folders: dict[tuple[str, ...], list[str]] = {}
    for members in splits.values():
        folders.update(zip((e.parts for e in members), _inside_split(members), strict=True))
    level = 0
    # An archive often unpacks into a folder of its own name.
    while len({tuple(own[: level + 1]) for own in folders.values()}) == 1 and any(
        len(own) > level + 1 for own in folders.values()
    ):
        level += 1
    classes = {parts: own[level] if len(own) > level else None for parts, own in folders.items()}
    # A split that shares no class with the others is unlabelled, as in test/images.
    names = {split: {classes[e.parts] for e in members} for split, members in splits.items()}
    known = set().union(*(own for own in names.values() if len(own) > 1))
    for split, own_names in names.items():
        if known and known.isdisjoint(own_names):
            classes.update(dict.fromkeys(entry.parts for entry in splits[split]))
    return classes


def _role(folder: str) -> str:
    """Returns a folder's name without its split: masks for train_masks."""
    return "".join(word for word in words_in(folder) if not split_words(word))


def refuse_pairs(folder: Contents) -> None:
    """Refuses images/ beside masks/, or beside any folder whose files have the same names.

    Equal names alone prove nothing, since the files of classes are often numbered alike.
    """
    stems = collections.defaultdict(list)
    for entry in folder.whole or folder.entries:
        stems[entry.parts[:-1]].append(entry.parts[-1].rpartition(".")[0])
    # For each folder, the stems that lie anywhere below each of its subfolders.
    inside: dict[tuple[str, ...], dict[str, list[str]]] = collections.defaultdict(dict)
    for place, own in stems.items():
        for depth, name in enumerate(place):
            inside[place[:depth]].setdefault(name, []).extend(own)
    for above, below in inside.items():
        inputs = [name for name in below if _INPUTS.fullmatch(_role(name))]
        others = [name for name in below if _role(name) and name not in inputs]
        for first, second in itertools.product(inputs, others):
            if _ANSWERS.fullmatch(_role(second)) or not set(below[first]).isdisjoint(below[second]):
                raise ValueError(
                    f"{'/'.join((*above, first))} and {second} in {folder} seem to hold parts of "
                    "the same rows, and no classes. Pair the files in a metadata.csv with a column "
                    "for each part, such as input_file_name and mask_file_name. If they are "
                    f"classes, ask for {folder.kind!r} and 'label' with {option('columns')}"
                )
