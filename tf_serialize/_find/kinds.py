"""Tells the kind of one file, by its name or else by its first bytes."""

from __future__ import annotations

import contextlib
import os
import re
import zlib

from tf_serialize._fs.paths import FilePath
from tf_serialize._native.scan import is_frame_header

RECORDS, CSV, JSON, PARQUET, ARROW = "TFRecord", "CSV", "JSON", "Parquet", "Arrow"
NPY, NPZ, TAR, IMAGE, AUDIO = ".npy", ".npz", ".tar", "image", "audio"
MEDIA = (IMAGE, AUDIO)
# Files are of these kinds only if `text` says so.
LINES, DOCUMENTS = "lines of text", "text"
FOR_TEXT = {"lines": LINES, "files": DOCUMENTS}
# Each file of these kinds is a row, and its folder is its class.
ROW_FILES = (*MEDIA, DOCUMENTS)
# Beside an image or a sound of its name, a file with such an ending is a column of that row.
SIDECARS = ("txt", "json")
# The kinds of files that nothing else matches.
TEXT, BINARY = "text of no known kind", "binary data of no known kind"

_IMAGES = "jpg jpeg jpe jfif png gif bmp webp tif tiff ppm pgm pbm pnm avif heic jp2 jxl"
_SOUNDS = "wav wave flac mp3 ogg oga opus m4a aac aif aiff au wma"
_MEDIA = dict.fromkeys(_IMAGES.split(), IMAGE) | dict.fromkeys(_SOUNDS.split(), AUDIO)
_ENDINGS = {
    RECORDS: re.compile(r"\.(tfrecords?|tfrec|record)([-_]\d+)?(\.gz|\.zlib|\.z)?\Z", re.I),
    CSV: re.compile(r"\.(csv|tsv|tab|txt)(\.gz|\.bz2|\.xz|\.zst)?\Z", re.I),
    JSON: re.compile(r"\.(jsonl|ndjson|json)(\.gz|\.bz2|\.xz|\.zst)?\Z", re.I),
    NPZ: re.compile(r"\.npz\Z", re.I),
    TAR: re.compile(r"\.(tar(\.gz|\.bz2|\.xz|\.zst)?|tgz|tbz2|txz)\Z", re.I),
}
_NUMBERED = re.compile(r"-of-\d+(\.gz|\.zlib|\.z)?\Z")
_MAGIC = {b"PAR1": PARQUET, b"ARROW1": ARROW, b"\xff" * 4: ARROW, b"\x93NUMPY": NPY}
_COMPRESSION = re.compile(r"\.(gz|zlib|z|bz2|xz|zst)\Z", re.I)


def stem_and_ending(name: str) -> tuple[str, str]:
    """Splits a file name at its last dot, after dropping any compression suffix."""
    return os.path.splitext(_COMPRESSION.sub("", name))


def medium_of(name: str) -> str | None:
    _, dot, extension = name.rpartition(".")
    return _MEDIA.get(extension.lower()) if dot else None


def sidecar_stems(name: str) -> tuple[str, ...]:
    """Returns the stems that a media file's sidecars may have: 1.jpg has 1.txt or 1.jpg.txt."""
    return (name.rpartition(".")[0], name) if medium_of(name) else ()


def is_metadata(name: str) -> bool:
    """Whether a file is a metadata table, which adds columns to media or text files."""
    return name.lower() in ("metadata.csv", "metadata.jsonl")


def compression_of(head: bytes) -> str | None:
    """Detects compression from a file's first bytes. A valid record header wins over the magic."""
    if is_frame_header(head, len(head)):
        return None
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return "ZLIB" if is_zlib else None


def _inflated(head: bytes) -> bytes:
    with contextlib.suppress(zlib.error):
        if compression_of(head):
            # A gzip file may begin with members that are empty.
            inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
            while not (inflated := inflater.decompress(head, 4096)) and inflater.unused_data:
                head, inflater = inflater.unused_data, zlib.decompressobj(32 + zlib.MAX_WBITS)
            return inflated
    return head


def kind_by_name(name: str) -> str | None:
    return medium_of(name) or next((k for k, end in _ENDINGS.items() if end.search(name)), None)


def kind_by_content(path: FilePath) -> str:
    head = path.read_range(0, 4096)
    inflated = _inflated(head)
    if is_frame_header(inflated, len(inflated)):
        return RECORDS
    for magic, kind in _MAGIC.items():
        if head.startswith(magic):
            return kind
    # A damaged shard may hold anything.
    if _NUMBERED.search(path.name):
        return RECORDS
    return BINARY if b"\0" in inflated else TEXT
