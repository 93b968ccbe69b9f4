"""Reads any range of a zip's members, with little memory and without extracting them.

`zipfile` reads only the directory here. Its member files restart at each backward seek, skip the
CRC after a seek, and silently drop whatever inflates past their stated size.
"""

from __future__ import annotations

import collections
import contextlib
import stat
import struct
import threading
import zipfile
import zlib
from typing import Any, NamedTuple

from tf_serialize._fs.paths import FilePath

BLOCK_BYTES = 1 << 20
# An inflater keeps the input that it has not used, so it gets little at a time.
_FED_BYTES = 32 << 10
_KEPT_BLOCKS, _KEPT_PLACES, _PLACES_IN_A_MEMBER = 24, 512, 256
# The header before a member's data: its mark, and the sizes of its name and its extra field.
_HEADER = struct.Struct("<4s22xHH")
_IS_ENCRYPTED, _IS_UTF8 = 1, 1 << 11
_UNPACK = "Unpack the zip, and pass the folder"


class _Place(NamedTuple):
    """A checkpoint from which the next block of a member can be unpacked."""

    offset: int  # In the zip file.
    left: int  # How many of the member's packed bytes follow.
    inflater: Any  # It is None if the member is not compressed.
    crc: int


class Recent:
    """Caches the latest blocks of one call's zips, and checkpoints from which to inflate again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.blocks: dict[object, tuple[bytes, _Place]] = {}
        self.places: dict[object, _Place] = {}

    def note(self, key: object, content: bytes, after: _Place, keeps_place: bool) -> None:
        with self._lock:
            self.blocks[key] = content, after
            if keeps_place:
                self.places[key] = after
            for kept, limit in ((self.blocks, _KEPT_BLOCKS), (self.places, _KEPT_PLACES)):
                if len(kept) > limit:
                    del kept[next(iter(kept))]

    def place_after(self, key: object) -> _Place | None:
        block = self.blocks.get(key)
        return block[1] if block else self.places.get(key)


def _stored_name(member: zipfile.ZipInfo) -> bytes:
    return member.orig_filename.encode("utf-8" if member.flag_bits & _IS_UTF8 else "cp437")


def _steps_to(member: zipfile.ZipInfo) -> list[str]:
    """Splits a member's path. macOS omits the UTF-8 flag, and PowerShell uses backslashes."""
    name = member.filename
    with contextlib.suppress(UnicodeError):
        name = _stored_name(member).decode()
    return [step for step in name.replace("\\", "/").split("/") if step not in ("", ".")]


class Archive:
    """One zip file.

    Attributes:
      members: its files, by their paths inside it.
      folders: for each folder, the size of each file in it, and None for each subfolder.
    """

    def __init__(self, file: FilePath, recent: Recent) -> None:
        self._file, self._recent = file, recent
        self.members: dict[str, zipfile.ZipInfo] = {}
        self.folders: dict[str, dict[str, int | None]] = collections.defaultdict(dict, {"": {}})
        for member in self._directory():
            if member.filename.endswith(("/", "\\")):
                continue
            steps = _steps_to(member)
            if not steps or ".." in steps:
                raise ValueError(f"{file}: the member {member.filename!r} lies outside the zip")
            if self.members.setdefault(name := "/".join(steps), member) is not member:
                raise ValueError(f"{file} has two members named {name}. Pack it again with one")
            for depth, step in enumerate(steps):
                size = member.file_size if depth == len(steps) - 1 else None
                self.folders["/".join(steps[:depth])][step] = size
        if both := self.members.keys() & self.folders.keys():
            raise ValueError(f"{file} has both a file and a folder named {min(both)}")

    def _directory(self) -> list[zipfile.ZipInfo]:
        try:
            with self._file.open("rb", reads_ahead=False) as file, zipfile.ZipFile(file) as archive:
                members = archive.infolist()
            # In a zip that is cut short, `zipfile` may find the directory of a zip inside it.
            if min((member.header_offset for member in members), default=0) not in (0, 4):
                raise zipfile.BadZipFile("its directory is not that of the whole file")
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
            raise ValueError(f"{self._file} is cut short, damaged or no zip: {error}") from None
        return members

    def _start(self, member: zipfile.ZipInfo) -> _Place:
        if member.flag_bits & _IS_ENCRYPTED:
            raise zipfile.BadZipFile(f"is encrypted. {_UNPACK}")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise zipfile.BadZipFile(f"is a link. {_UNPACK}")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile(f"is compressed with another method than deflate. {_UNPACK}")
        name = _stored_name(member)
        header = self._file.read_range(member.header_offset, _HEADER.size + len(name))
        mark, *sizes = _HEADER.unpack_from(header.ljust(_HEADER.size))
        if mark != b"PK\3\4" or header[_HEADER.size :] != name:
            raise zipfile.BadZipFile("is damaged: its header is not where the directory says")
        offset = member.header_offset + _HEADER.size + sum(sizes)
        inflater = zlib.decompressobj(-zlib.MAX_WBITS) if member.compress_type else None
        return _Place(offset, member.compress_size, inflater, 0)

    def _unpacked(self, member: zipfile.ZipInfo, place: _Place, size: int) -> tuple[bytes, _Place]:
        """Returns the next `size` bytes, or fewer at the member's end, and the place after them."""
        offset, left, inflater, crc = place
        inflater, content, packed = inflater and inflater.copy(), bytearray(), memoryview(b"")
        # Estimate the packed size, so that one request suffices and little is wasted.
        step = min(size * member.compress_size // (member.file_size + 1), size) * 9 // 8 + 4096
        while len(content) < size and not (inflater and inflater.eof):
            room = size - len(content)
            packed = packed or memoryview(self._file.read_range(offset, min(left, step)))
            piece = packed[: _FED_BYTES if inflater else room]
            more = inflater.decompress(piece, room) if inflater else piece
            if not piece and not more:
                break
            content += more
            used = len(piece) - len(inflater.unconsumed_tail if inflater else b"")
            offset, left, packed = offset + used, left - used, packed[used:]
        return bytes(content), _Place(offset, left, inflater, zlib.crc32(content, crc))

    def _next_block(
        self, member: zipfile.ZipInfo, number: int, place: _Place
    ) -> tuple[bytes, _Place]:
        size = min(member.file_size - number * BLOCK_BYTES, BLOCK_BYTES)
        is_last = number * BLOCK_BYTES + size == member.file_size
        # Ask for one extra byte at the end, to detect a wrong stated size.
        content, after = self._unpacked(member, place, size + is_last)
        if len(content) > size:
            raise zipfile.BadZipFile(f"inflates past its stated size of {member.file_size:,} bytes")
        if len(content) < size:
            raise zipfile.BadZipFile("is cut short")
        if is_last and after.crc != member.CRC:
            raise zipfile.BadZipFile("is damaged: it fails its CRC")
        return content, after

    def _block(self, member: zipfile.ZipInfo, number: int) -> bytes:
        """Returns a block, unpacked from the nearest checkpoint. The last block checks the CRC."""
        if kept := self._recent.blocks.get((member, number)):
            return kept[0]
        first, place = number, None
        while first and not (place := self._recent.place_after((member, first - 1))):
            first -= 1
        place = place or self._start(member)
        stride = member.file_size // BLOCK_BYTES // _PLACES_IN_A_MEMBER + 2
        for own in range(first, number + 1):
            content, place = self._next_block(member, own, place)
            self._recent.note((member, own), content, place, (own + 1) % stride == 0)
        return content

    def read_range(self, name: str, offset: int, size: int) -> bytes:
        member = self.members[name]
        end = min(offset + size, member.file_size)
        try:
            if not member.file_size:
                return self._block(member, 0)
            starts = range(offset - offset % BLOCK_BYTES, end, BLOCK_BYTES) if offset < end else ()
            blocks = ((start, self._block(member, start // BLOCK_BYTES)) for start in starts)
            return b"".join(block[max(offset - start, 0) : end - start] for start, block in blocks)
        except zlib.error as error:
            raise ValueError(f"{self._file}: its member {name} is damaged: {error}") from None
        except zipfile.BadZipFile as error:
            raise ValueError(f"{self._file}: its member {name} {error}") from None
