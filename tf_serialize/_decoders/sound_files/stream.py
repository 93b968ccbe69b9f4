"""What the check of a sound file returns or raises."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Stream:
    """A file for libsndfile. Lengths are in samples of one channel."""

    data: bytes
    # None leaves the length to libsndfile.
    length: int | None = None
    # The samples to drop before the sound starts.
    lead_in: int = 0


def damaged(cause: str) -> ValueError:
    return ValueError(f"the sound is damaged or cut short: {cause}. Replace it, or drop its row")


def unsupported(found: str) -> ValueError:
    return ValueError(
        f"Audio decodes WAV, FLAC, Ogg and MP3, not {found}. "
        "Convert the file, for example with ffmpeg, or decode it in `transform`"
    )
