"""The only names that a search leaves out. docs/sources.md lists them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tf_serialize._find import kinds

_FOLDERS = ("_temporary", "__MACOSX")
_NEVER_DATA = re.compile(
    r"(readme|licen[cs]e)((\.\w+)?\.(txt|md|rst))?|citation\.cff|thumbs\.db|desktop\.ini"
    # Spark writes these.
    r"|_success|_metadata|_common_metadata|_(committed|started)_\w+"
    # Hugging Face and Kaggle write these.
    r"|dataset_(info|infos|dict)\.json|dataset-metadata\.json|sample_?submission\.csv",
    re.I,
)
_COMPANION = re.compile(
    r".*\.(md|rst|py|pyc|ipynb|sh|ya?ml|pbtxt|seek|idx|index|tfindex|crc)"
    r"|(.*\.)?manifest(\.splits)?\.json",
    re.I | re.DOTALL,
)


def is_hidden(name: str) -> bool:
    return name.startswith(".") and name not in (".", "..")


def is_folder_left_out(name: str) -> bool:
    return is_hidden(name) or name in _FOLDERS


def is_file_left_out(name: str, beside: Iterable[str] = ()) -> bool:
    """Whether a file is never data. license.txt is a caption if license.jpg lies `beside` it."""
    if is_hidden(name) or not _NEVER_DATA.fullmatch(name):
        return is_hidden(name)
    stem, _, ending = name.rpartition(".")
    is_sidecar = ending.lower() in kinds.SIDECARS
    return not (is_sidecar and any(stem in kinds.sidecar_stems(other) for other in beside))


def is_companion(name: str) -> bool:
    """Whether a file is prose, code, an index or a manifest, and so no part of a table.

    Where each file is a row, as an image is, such a file may be one of its columns.
    """
    return bool(_COMPANION.fullmatch(name))
