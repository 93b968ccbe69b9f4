"""Decodes sounds with libsndfile, and resamples them with libsoxr."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np

from tf_serialize._base.optional import require
from tf_serialize._base.text import whole_number
from tf_serialize._decoders import file_bytes
from tf_serialize._decoders.sound_files import checked_streams
from tf_serialize._decoders.sound_files.stream import Stream, damaged
from tf_serialize._native import system

# Counts all channels, before and after resampling: 1 GiB of float32.
MAX_SAMPLES = 2**28
MAX_RATE = 2**24
# libsoxr's time and memory grow with the ratio of the rates, however short the sound is.
MAX_RATIO = 1024
_UNKNOWN_LENGTH = 2**63 - 1
_BLOCK = 2**14


@dataclass(frozen=True)
class Audio:
    """Decodes WAV, FLAC, Ogg or MP3 to float32, with full scale at 1.

    Args:
        rate: The samples a second to resample to. None keeps the file's rate.
        mono: True gives the mean of the channels, as [samples]. False gives [samples, channels].
    """

    rate: int | None = None
    _: KW_ONLY
    mono: bool = True

    def __post_init__(self) -> None:
        if self.rate is not None:
            object.__setattr__(self, "rate", whole_number("rate", self.rate, 1, MAX_RATE))
        if not isinstance(self.mono, bool):
            raise TypeError(f"`mono` must be True or False, not {self.mono!r}")
        require("soundfile", "Audio", extra="audio")
        require("soxr", "Audio", extra="audio")

    def __call__(self, data: Any, rng: np.random.Generator | None = None) -> np.ndarray:
        """Decodes a file's bytes, or a dict that has them under "bytes". `rng` is unused."""
        import soxr

        sound, rate = self._decode(checked_streams(file_bytes(data), _count))
        if self.mono:
            sound = _mean_of_channels(sound)
        if self.rate is not None and self.rate != rate:
            sound = soxr.resample(sound, rate, self.rate)
        return np.require(sound, requirements=["C", "W"])

    def _decode(self, streams: list[Stream]) -> tuple[np.ndarray, int]:
        """Returns the streams end to end, as [samples, channels], and their rate."""
        parts: list[np.ndarray] = []
        formats = set()
        total = 0
        for stream in streams:
            with _opened(stream) as file:
                rate, channels = file.samplerate, file.channels
                formats.add((rate, channels))
                if len(formats) > 1:
                    raise ValueError("the Ogg file changes its rate or channels midway. Split it")
                length = file.frames - stream.lead_in if stream.length is None else stream.length
                if stream.length is None and file.frames == _UNKNOWN_LENGTH:
                    length = _count(stream) - stream.lead_in
                if length < 0:
                    raise damaged("it ends before it starts")
                total += length
                self._check_size(total, channels, rate)
                parts.append(_read(file, length, stream.lead_in))
        return parts[0] if len(parts) == 1 else np.concatenate(parts), rate

    def _check_size(self, length: int, channels: int, rate: int) -> None:
        new_rate = self.rate or rate
        resampled = length * new_rate // rate * (1 if self.mono else channels)
        if max(length * channels, resampled) > MAX_SAMPLES:
            verb = "has" if length * channels > MAX_SAMPLES else f"at {new_rate:,} Hz would have"
            raise ValueError(
                f"the sound {verb} more than {MAX_SAMPLES:,} samples, counting all channels. "
                "Split it into shorter sounds"
            )
        if max(rate, new_rate) > MAX_RATIO * min(rate, new_rate):
            raise ValueError(
                f"the sound's rate of {rate:,} Hz and `rate` of {new_rate:,} Hz are more than "
                f"{MAX_RATIO:,} times apart. Choose a closer `rate`, or None"
            )


@cache
def _reader_class() -> Any:
    import soundfile

    class ForwardReader(soundfile.SoundFile):
        """Stops soundfile from seeking after each read, which fails at the end of a FLAC stream
        of unknown length, and makes an MP3 decoder lose its state."""

        def seekable(self) -> bool:
            return False

    return ForwardReader


@contextlib.contextmanager
def _opened(stream: Stream) -> Iterator[Any]:
    """Opens the stream as a real file, and turns libsndfile's errors into ours.

    With a BytesIO, libsndfile would call Python for every few bytes. Each call takes the GIL, and
    swallows any exception, even Ctrl-C.
    """
    import soundfile

    with system.unnamed_file() as copy:
        copy.write(stream.data)
        copy.flush()
        os.lseek(copy.fileno(), 0, os.SEEK_SET)
        try:
            # libsndfile closes its descriptor, also when it fails to open it.
            with _reader_class()(os.dup(copy.fileno())) as file:
                yield file
        except soundfile.LibsndfileError as error:
            raise ValueError(
                f"the sound is damaged, or in an encoding that libsndfile lacks "
                f"({error.error_string.rstrip('.')}). Replace it, or drop its row"
            ) from None


def _count(stream: Stream) -> int:
    """Finds a length that no header states, keeping no samples. Stops once past the limit."""
    length = 0
    with _opened(stream) as file:
        block = np.empty((_BLOCK, file.channels), np.float32)
        while length * file.channels <= MAX_SAMPLES and (read := len(file.read(out=block))):
            length += read
    return length


def _read(file: Any, length: int, lead_in: int) -> np.ndarray:
    """Reads the whole file, which must have exactly this length."""
    for start in range(0, lead_in, _BLOCK):
        file.read(min(_BLOCK, lead_in - start), "float32")
    sound = file.read(length, "float32", always_2d=True)
    # Checksums vouch for every Ogg page, and the stated length may include gaps in a clock.
    if len(sound) < length and file.format != "OGG":
        raise damaged(f"it has {len(sound):,} of its {length:,} samples")
    if len(file.read(1, "float32")):
        raise damaged(f"it has more than the {length:,} samples that its header states")
    if file.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(sound).all():
        raise damaged("some samples are NaN or infinite")
    return sound


def _mean_of_channels(sound: np.ndarray) -> np.ndarray:
    """Returns the mean of the channels. NumPy's `mean` is slow along a short last axis."""
    first, *others = sound.T
    if not others:
        return first
    total = first.copy()
    for channel in others:
        total += channel
    total /= sound.shape[1]
    return total
