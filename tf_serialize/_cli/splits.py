"""Finds the records that a command is to work on."""

from __future__ import annotations

import argparse

from tf_serialize._find.contents import Contents, look
from tf_serialize._find.kinds import RECORDS
from tf_serialize._fs.storage import to_paths


def named_records(arguments: argparse.Namespace) -> Contents:
    """Finds the files that the arguments name. Without --split, the result may have splits."""
    found = look(to_paths(arguments.paths, arguments.storage_options), RECORDS)
    return found if arguments.split is None else found.chosen(arguments.split)


def each_split(arguments: argparse.Namespace) -> dict[str, Contents]:
    """Returns the files of each split, under the title that its report starts with."""
    found = named_records(arguments)
    return {f"Split {name}: ": split for name, split in found.splits.items()} or {"": found}
