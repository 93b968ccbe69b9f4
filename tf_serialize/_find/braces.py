"""Patterns that spell out their files, as shard-{000..127}.tar and {train,test}.csv do."""

from __future__ import annotations

import contextlib
import itertools
import math
import re

from tf_serialize._fs.paths import FilePath

_BRACES = re.compile(r"\{([0-9]{1,100}\.\.[0-9]{1,100}|[^{}/,]*(?:,[^{}/,]*)+)\}")
_MAX_PATHS = 100_000


def literal_start(path: FilePath) -> FilePath:
    """Returns the longest prefix of a path that is not a pattern. An existing path is literal."""
    while path != path.parent and (re.search(r"[*?[]", path.text) or _BRACES.search(path.text)):
        # Without the right to list the bucket, S3 also refuses a missing key this way.
        with contextlib.suppress(PermissionError):
            if path.exists():
                break
        path = path.parent
    return path


def _choices(inside: str) -> tuple[range | list[str], int]:
    """Returns the choices in a pair of braces, and the width to which numbers are zero-padded."""
    if "," in inside:
        return inside.split(","), 0
    ends = inside.split("..")
    first, last = map(int, ends)
    step = 1 if first <= last else -1
    is_padded = any(re.match("0.", end) for end in ends)
    # Numbers past the limit are cut off, since `len` fails on a huge range.
    return range(first, last + step, step)[: _MAX_PATHS + 1], max(map(len, ends)) * is_padded


def expanded(pattern: FilePath) -> list[FilePath]:
    """Expands the braces in the shell's order. Returns [] if the pattern has none."""
    if not _BRACES.search(pattern.text):
        return []
    start = literal_start(pattern).text
    pieces = _BRACES.split(pattern.text.removeprefix(start))
    groups = [_choices(p) if n % 2 else ([p], 0) for n, p in enumerate(pieces)]
    if math.prod(len(choices) for choices, _ in groups) > _MAX_PATHS:
        raise ValueError(f"{pattern} stands for over {_MAX_PATHS:,} paths. Use * for the numbers")
    texts = ([str(choice).zfill(digits) for choice in choices] for choices, digits in groups)
    return [pattern.at(start + "".join(own)) for own in itertools.product(*texts) if pieces[1:]]
