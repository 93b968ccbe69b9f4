"""Checks the pages of an Ogg file."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterator

from tf_serialize._decoders.sound_files.stream import Stream, damaged, unsupported

_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_FIRST_PAGE, _LAST_PAGE = 2, 4
# The samples at 48 kHz in an Opus frame, by the top five bits of its packet.
_OPUS_FRAME_LENGTHS = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4


def ogg_streams(data: bytes, count: Callable[[Stream], int]) -> list[Stream]:
    """Checks every page, and splits a chain, of which libsndfile would read only the first link."""
    links = []
    # The pages of the link's first stream of sound. A video has other streams too.
    pages: list[bytes] = []
    next_page: dict[int, int] = {}
    at = 0
    while data.startswith(b"OggS", at):
        flags, _, serial, number, checksum, segments = struct.unpack_from("<BqII4sB", data, at + 5)
        body = at + 27 + segments
        end = body + sum(data[at + 27 : body])
        page = data[at:end]
        if end > len(data) or _ogg_checksum(page) != checksum:
            raise damaged(f"the Ogg page at byte {at:,} fails its checksum")
        if not flags & _FIRST_PAGE and next_page.get(serial) != number:
            raise damaged(f"an Ogg page is missing before byte {at:,}")
        if flags & _FIRST_PAGE and serial in next_page:
            break
        starts_sound = not pages and data.startswith((b"\1vorbis", b"OpusHead"), body)
        if starts_sound or (pages and page[14:18] == pages[0][14:18]):
            pages.append(page)
        next_page[serial] = number + 1
        if flags & _LAST_PAGE:
            del next_page[serial]
        if not next_page:
            if not pages:
                raise unsupported("Ogg without Vorbis or Opus")
            is_opus = pages[0].startswith(b"OpusHead", 27 + pages[0][26])
            links.append(Stream(b"".join(_retimed(pages))) if is_opus else _vorbis(pages, count))
            pages = []
        at = end
    if next_page or data.find(b"OggS", at) >= 0:
        raise damaged(f"the Ogg stream breaks off at byte {at:,}")
    return links


def _vorbis(pages: list[bytes], count: Callable[[Stream], int]) -> Stream:
    """Finds the samples before position 0, which a cut without encoding anew leaves.

    libsndfile would keep them, and drop as many at the end.
    """
    first = next((i for i, page in enumerate(pages[:-1]) if _position(page) > 0), None)
    if first is None:
        return Stream(b"".join(pages))
    # A far later position makes libsndfile keep all the samples up to this page.
    probe = [*pages[:first], _moved(pages[first], 2**40)]
    lead_in = max(count(Stream(b"".join(probe))) - _position(pages[first]), 0)
    moved = (_moved(page, _position(page) + lead_in) for page in pages[first:])
    return Stream(b"".join([*pages[:first], *moved]), lead_in=lead_in)


def _retimed(pages: list[bytes]) -> Iterator[bytes]:
    """Gives Opus pages the positions that their packets add up to.

    ffmpeg copies the gaps and rounding of its input's clock, which libsndfile takes for damage.
    """
    packets = position = drift = length = 0
    starts_packet = True
    for page in pages:
        at, before = 27 + page[26], position
        for size in page[27:at]:
            # The first two packets are headers.
            if starts_packet:
                length = _opus_length(page[at : at + size]) if size and packets >= 2 else 0
            at += size
            starts_packet = size < 255
            if starts_packet:
                packets, position = packets + 1, position + length
        stated = _position(page)
        right = position
        if page is pages[-1]:
            # The last position also trims the encoder's padding.
            right = min(max(stated - drift, before), position)
        if position > before:
            drift = stated - position
        yield _moved(page, right)


def _position(page: bytes) -> int:
    """Returns the time at the page's end, in samples. It is -1 if no packet ends there."""
    return int.from_bytes(page[6:14], "little", signed=True)


def _moved(page: bytes, position: int) -> bytes:
    """Returns the page with another position, if it has one."""
    if _position(page) in (position, -1):
        return page
    page = page[:6] + struct.pack("<Q", position % 2**64) + page[14:]
    return page[:22] + _ogg_checksum(page) + page[26:]


def _opus_length(packet: bytes) -> int:
    frames = (1, 2, 2, int.from_bytes(packet[1:2], "big") & 63)[packet[0] & 3]
    return frames * _OPUS_FRAME_LENGTHS[packet[0] >> 3]


def _ogg_checksum(page: bytes) -> bytes:
    """Ogg's CRC is zlib's with the bits in the other order, and without the two inversions."""
    page = page.translate(_MIRRORED)
    crc = zlib.crc32(page[:22] + bytes(4) + page[26:], 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_MIRRORED)
