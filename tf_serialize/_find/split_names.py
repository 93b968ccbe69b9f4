"""Finds the splits among a folder's files, from what their names say."""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Sequence

from tf_serialize._find import kinds
from tf_serialize._find.search import Entry

Names = Sequence[tuple[str, ...]]  # Each file's path components.
Labels = list[str | None]

_SPLITS = "train training val valid validation dev eval evaluation test testing"
SPLITS = _SPLITS.split()
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLIT_WORD = re.compile(f"({'|'.join(SPLITS)}|trainval)(?:set|data)?")
_SHARDED = re.compile(r"(.+?)(?:\.(?:tfrecords?|tfrec|record))?-\d{5}-of-\d{5}.*", re.DOTALL)
_SHARDED_BY_HUGGING_FACE = re.compile(r"\w+(\.\w+)*-\d{5}-of-\d{5}.*\..*", re.DOTALL)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# These tell the files of one split apart: a number, as in part3 or 3-of-8, or a hash.
_COUNTER = re.compile(r"(part|shard|chunk|batch|file|of)?\d*|(?=.*\d)[0-9a-f]{6,}")


def words_in(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def split_words(name: str) -> list[str]:
    """Returns the splits that a name mentions, as seg_train, train2017 and trainset all do."""
    matches = map(_SPLIT_WORD.fullmatch, words_in(name))
    return list(dict.fromkeys(match[1] for match in matches if match))


def _count(labels: Sequence[str | None]) -> int:
    return len({label.lower() for label in labels if label})


def _without_counters(name: str) -> str:
    """Returns what the files of one split share: train_sft for train_sft-03, train for train7."""
    pieces = re.split(r"[\W_]+", _UUID.sub("", name))
    kept = (piece for piece in pieces if not _COUNTER.fullmatch(piece.lower()))
    return "_".join(re.sub(r"\d+", "", p) if split_words(p) else p for p in kept).lower()


def _by_word(names: Sequence[str]) -> Labels:
    """Labels each name with the splits that it mentions."""
    words = {name: split_words(name) for name in set(names)}
    # Ignore a word that all the names have, as in eval-train and eval-test.
    common = set.intersection(*map(set, words.values()))
    labels = {
        name: "_".join([word for word in own if word not in common] or own) or None
        for name, own in words.items()
    }
    return [labels[name] for name in names]


def _by_name(names: Sequence[str]) -> Labels:
    """Labels by word, or by the whole name if words would merge train_sft with train_gen."""
    by_word, whole = _by_word(names), functools.cache(_without_counters)
    by_whole = [word and whole(name) for name, word in zip(names, by_word, strict=True)]
    return by_whole if _count(by_whole) > _count(by_word) else by_word


def _stem(name: str) -> str:
    """Drops a file's ending, unless that names its split, as in data.train."""
    stem, ending = kinds.stem_and_ending(name)
    return name if split_words(ending) else stem


def _by_file(names: Sequence[str]) -> Labels:
    """Labels tables or shards by file name. In NAME-00000-of-00003, any NAME can be a split."""
    by_name = _by_name(list(map(_stem, names)))
    sharded = [match[1] if match else None for match in map(_SHARDED.fullmatch, names)]
    if len(set(sharded) - {None}) < 2:
        return by_name
    labels = [own or other for own, other in zip(sharded, by_name, strict=True)]
    # Other tools put more into the name, as in mnist-train.tfrecord-00000-of-00001.
    is_told_apart = all(by_name) and _count(by_name) == len(set(labels))
    is_theirs = all(map(_SHARDED_BY_HUGGING_FACE.fullmatch, names))
    return by_name if is_told_apart and not is_theirs else labels


def _below_shared(files: Names) -> Names:
    """Drops the folders that hold all the files, since they divide nothing."""
    levels = zip(*(parts[:-1] for parts in files), strict=False)
    shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    return [parts[shared:] for parts in files]


def _are_classes(files: Names, folders: Sequence[str]) -> bool:
    """Whether folders of images only mention splits, as bullet_train and test_tube do."""
    words = _by_word(folders)
    if all(words):
        return _count(words) == 1 and all(len(parts) == 2 for parts in files)
    # Among other folders, seg_train and seg_test are splits, since only that word differs.
    pairs = {(folder, word) for folder, word in zip(folders, words, strict=True) if word}
    return len({folder.lower().replace(word, "") for folder, word in pairs}) == len(pairs)


def _by_folder(files: Names, is_media: bool) -> Labels:
    exact = [next((p for p in parts[:-1] if p.lower() in SPLITS), None) for parts in files]
    has_word = functools.cache(split_words)
    folders = [next(filter(has_word, parts[:-1]), "") for parts in files]
    if _count(exact) > 1 and all(
        own or not folder for own, folder in zip(exact, folders, strict=True)
    ):
        return exact
    labels = _by_name(folders)
    # One partition, as env=dev is beside env=prod, is only a value of its column.
    is_a_value = _count(labels) == 1 and any("=" in folder for folder in folders)
    if is_a_value or (is_media and _count(exact) < 2 and _are_classes(files, folders)):
        return [None] * len(files)
    return labels


def _refined(files: Names, labels: Labels, is_media: bool) -> Labels:
    """Subdivides each split's folder, such as a train/ that holds train.csv and val.csv."""
    inner = list(labels)
    for label in set(filter(None, labels)):
        places = [place for place, own in enumerate(labels) if own == label]
        found = _by_names([files[place] for place in places], is_media)
        if _count(found) > 1:
            for place, own in zip(places, found, strict=True):
                inner[place] = own or label
    pairs = set(zip(labels, inner, strict=True))
    uses = collections.Counter(own for _, own in pairs)
    # The folder's name stays in front where the inner one alone would mislead or merge.
    names: dict[tuple[str | None, str | None], str | None] = {
        (outer, own): f"{outer}_{own}"
        for outer, own in pairs
        if own and own != outer and (uses[own] > 1 or not split_words(own))
    }
    return [names.get(pair, pair[1]) for pair in zip(labels, inner, strict=True)]


def _by_names(files: Names, is_media: bool) -> Labels:
    """Returns each file's split from its folder or name, or [] if those do not divide the files."""
    files = _below_shared(files)
    by_folder = _by_folder(files, is_media)
    if _count(by_folder) > 1:
        return _refined(files, by_folder, is_media)
    names = [parts[-1] if parts else "" for parts in files]
    if is_media:
        # The name of a photo may hold any word.
        by_word = _by_word(names)
        return by_word if all(by_word) and _count(by_word) > 1 else []
    # One split may be a folder, and another a file.
    either = [own or folder for own, folder in zip(_by_file(names), by_folder, strict=True)]
    return either if len(set(either)) > 1 else []


def _by_output(entries: Sequence[Entry]) -> Labels:
    """Labels each file by its output's folder, for splits that have no list.

    Format version 1 wrote no list, and splits that were written one by one have none.
    """
    outputs = [entry.shard.manifest if entry.shard else None for entry in entries]
    if all(m and not m.layout.is_single_file for m in outputs):
        return [entry.parts[0] if len(entry.parts) == 2 else None for entry in entries]
    return []


def _are_joined(entries: Sequence[Entry]) -> bool:
    """Whether a list or a pattern gave several files or folders, none with splits of its own."""
    by_root = collections.defaultdict(list)
    for entry in entries:
        by_root[tuple(entry.path.steps[: -len(entry.parts) or None])].append(entry.parts)
    return len(by_root) > 1 and not any(
        _by_names(files, is_media=False) for files in by_root.values() if len(files) > 1
    )


def labels_of(entries: Sequence[Entry], kind: str, is_one_folder: bool) -> Labels:
    """Returns each file's split, or [] if there are no splits. None marks a file in no split."""
    if any(entry.split for entry in entries):
        return [entry.split for entry in entries]
    by_output = _by_output(entries) if is_one_folder else []
    if all(by_output) and _count(by_output) > 1:
        return by_output
    files = [entry.parts for entry in entries]
    if kind not in kinds.ROW_FILES:
        return [] if _are_joined(entries) else _by_names(files, is_media=False)
    if labels := _by_names(files, is_media=True):
        return labels
    # A lone train/ is a split if it has subfolders or all the files. Otherwise it is a class.
    tops = [parts[0] if parts[0].lower() in SPLITS else None for parts in files]
    if all(tops) or any(top and len(parts) > 2 for top, parts in zip(tops, files, strict=True)):
        return tops
    return []
