"""Who may use the files and folders that a write makes on a local disk."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from tf_serialize._fs.paths import FilePath
from tf_serialize._native import system


class Rights(NamedTuple):
    mode: int
    group: int
    # Stands for those whom an ACL names. On Linux, the mode's group bits then limit them.
    named: int

    @classmethod
    def of(cls, path: FilePath) -> Rights:
        status = os.stat(path.text)
        return cls(status.st_mode, status.st_gid, system.acl_readers(path.text))


def rights_of(paths: Iterable[FilePath]) -> list[Rights]:
    """Returns the rights of those of the paths that exist, each kind once."""
    found: dict[Rights, None] = {}
    for path in paths:
        with contextlib.suppress(OSError):
            found[Rights.of(path)] = None
    return list(found)


def narrow(target: FilePath, models: list[Rights]) -> None:
    """Takes from `target` each right of the group or of others that one of the models lacks.

    A folder is closed to those who may not read a file, or may not enter a folder, among them.
    """
    if not models:
        return
    # The owner need not be in that group. Some file systems have no groups, or no modes.
    with contextlib.suppress(OSError):
        os.chown(target.text, -1, models[0].group)
    with contextlib.suppress(OSError):
        own = Rights.of(target)
        mode = stat.S_IMODE(own.mode)
        for model in models:
            group, others = model.mode >> 3 & 7, model.mode & 7
            if own.named != model.named and system.drop_unlimited_acl(target.text):
                # The model's ACL may shut out some whom its mode lets in.
                group = others = 0
            elif (own.group, own.named) != (model.group, model.named):
                # The group bits of the two speak of different people.
                group = others = group & others
            if stat.S_ISDIR(own.mode):
                needed = stat.S_IXOTH if stat.S_ISDIR(model.mode) else stat.S_IROTH
                group, others = (7 if bits & needed else 0 for bits in (group, others))
            mode &= 0o7700 | group << 3 | others
        if mode != stat.S_IMODE(own.mode):
            os.chmod(target.text, mode)


def copy_rights(source: FilePath, target: FilePath) -> bool:
    """Gives `target` the group, mode, ACLs and attributes of `source`. Returns whether it could."""

    def rights(path: str) -> tuple[int, int, int]:
        status = os.stat(path)
        return status.st_uid, status.st_gid, status.st_mode

    with contextlib.suppress(OSError):
        _, group, mode = wanted = rights(source.text)
        os.chown(target.text, -1, group)
        has_attributes = system.copy_attributes(source.text, target.text)
        os.chmod(target.text, mode)
        return has_attributes and rights(target.text) == wanted
    return False
