"""The few file operations that the package needs, on local paths and on TensorFlow's others."""

from __future__ import annotations

import glob
import os
import re
import shutil
from typing import Any

import tensorflow as tf

AnyPath = str | os.PathLike[str]


def is_local(path: str) -> bool:
    return not re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*://", path)


def normalize(path: AnyPath) -> str:
    """Makes a local path absolute, so that a later change of directory does not move it."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"the path must be a str or os.PathLike, not {type(path).__name__}")
    text = os.fsdecode(path).removeprefix("file://")
    if not text:
        raise ValueError("the path is empty")
    if not is_local(text):
        return text.rstrip("/")
    return os.path.join(os.getcwd(), os.path.expanduser(text)).rstrip("/") or "/"


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return (folder + "/" if not folder or folder.endswith(":/") else folder), name


def join(folder: str, *names: str) -> str:
    return os.path.join(folder, *names)


def exists(path: str) -> bool:
    return os.path.lexists(path) if is_local(path) else bool(tf.io.gfile.exists(path))


def is_folder(path: str) -> bool:
    return os.path.isdir(path) if is_local(path) else bool(tf.io.gfile.isdir(path))


def size(path: str) -> int:
    return os.path.getsize(path) if is_local(path) else int(tf.io.gfile.stat(path).length)


def names_in(folder: str) -> list[str]:
    """Sorted, and empty if there is no such folder."""
    if not is_folder(folder):
        return []
    names = os.listdir(folder) if is_local(folder) else tf.io.gfile.listdir(folder)
    return sorted({name.strip("/") for name in names} - {""})


def matching(path: str) -> list[str]:
    """A path that exists is that file, whatever characters it has. Any other is a pattern."""
    if exists(path):
        return [path]
    matches = glob.glob(path, recursive=True) if is_local(path) else tf.io.gfile.glob(path)
    if not matches:
        raise FileNotFoundError(f"no file is at or matches {path}")
    return sorted(matches)


def open_file(path: str, mode: str = "rb") -> Any:
    return open(path, mode) if is_local(path) else tf.io.gfile.GFile(path, mode)


def read_bytes(path: str, most: int = -1) -> bytes:
    with open_file(path) as file:
        return bytes(file.read(most))


def write_text(path: str, text: str, sync: bool) -> None:
    with open_file(path, "wb") as file:
        file.write(text.encode())
    if sync:
        flush(path)


def flush(path: str) -> None:
    """Waits until a local file's bytes, or a local folder's names, are on the disk."""
    if is_local(path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(path: str) -> None:
    if is_local(path):
        os.makedirs(path, exist_ok=True)
    elif not path.endswith("://"):
        tf.io.gfile.makedirs(path)


def rename(source: str, target: str) -> None:
    if is_local(source):
        os.rename(source, target)
    else:
        tf.io.gfile.rename(source, target, overwrite=True)


def remove(path: str) -> None:
    if is_local(path):
        os.remove(path)
    else:
        tf.io.gfile.remove(path)


def remove_tree(path: str) -> None:
    if is_local(path):
        shutil.rmtree(path)
    else:
        tf.io.gfile.rmtree(path)
