"""The JSON files that describe an output. Each has a format version and a checksum."""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Iterator
from typing import Any

from tf_serialize._fs.paths import FilePath
from tf_serialize._schema.record_type import FORMAT_VERSION, check_version

Document = dict[str, Any]
MAX_BYTES = 256 << 20


def _checksum(document: Document) -> str:
    content = {name: value for name, value in document.items() if name != "checksum"}
    return f"{zlib.crc32(json.dumps(content, sort_keys=True, separators=(',', ':')).encode()):08x}"


def encode(fields: Document | None) -> bytes | None:
    """Serializes a document with its version and checksum. None means no file, and stays None."""
    if fields is None:
        return None
    document = {"format_version": FORMAT_VERSION} | fields
    document["checksum"] = _checksum(document)
    return f"{json.dumps(document, indent=2, sort_keys=True)}\n".encode()


def is_ours(content: bytes) -> bool:
    """Whether this package wrote the content. Other tools also call their files manifests."""
    return content.startswith(b'{\n  "checksum":') or is_pending(content)


def is_pending(content: bytes) -> bool:
    """Whether a commit is changing the document. Fields are sorted, so "after" then comes first."""
    return content.startswith(b'{\n  "after":')


@contextlib.contextmanager
def reporting(path: FilePath, verdict: str = "is damaged") -> Iterator[None]:
    """Turns the block's parsing errors into a ValueError that names the file."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} {verdict}: {cause}") from error


@contextlib.contextmanager
def parsed(path: FilePath, content: bytes) -> Iterator[Document]:
    """Parses one of our documents for the block, and verifies its checksum after the block."""
    with reporting(path, "is not a usable manifest"):
        if len(content) > MAX_BYTES:
            raise ValueError("it is far too large")
        document = json.loads(content)
        check_version(document, "it")
        yield document
        if document["checksum"] != _checksum(document):
            raise ValueError("its content does not match its checksum")


def read(path: FilePath) -> bytes | None:
    try:
        if path.is_local and path.size() > MAX_BYTES:
            raise ValueError(f"{path} is not a usable manifest: it is far too large")
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
