"""`Audio`, against Python's `wave`, SciPy and analytic tones."""

import io
import os
import pickle
import re
import struct
import sys
import tracemalloc
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tf_serialize import Audio
from tf_serialize._decoders import audio
from tf_serialize._decoders.sound_files.ogg import _moved, _position

soundfile = pytest.importorskip("soundfile")
pytest.importorskip("soxr")
signal = pytest.importorskip("scipy.signal")
wavfile = pytest.importorskip("scipy.io.wavfile")

RATE = 16000
ID3V2 = b"ID3\4\0\0\0\0\1\0" + bytes(128)
ID3V1 = b"TAG" + b"x" * 125
APE = b"item" + b"APETAGEX" + struct.pack("<IIII8x", 2000, 36, 1, 0)
stereo = Audio(mono=False)


def tones(rate=RATE, seconds=1.0, pitches=(440, 1000)):
    return 0.5 * np.sin(2 * np.pi * np.outer(np.arange(int(rate * seconds)) / rate, pitches))


def encode(format, subtype=None, sound=None, rate=RATE, **options):
    file = io.BytesIO()
    sound = tones(rate) if sound is None else sound
    soundfile.write(file, sound, rate, subtype, format=format, **options)
    return file.getvalue()


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def without_xing(mp3):
    return mp3[mp3.index(mp3[:2], 180) :]


def without_length(flac):
    return patched(flac, 22, bytes(4))


FILES = {
    "wav": encode("WAV"),
    "extensible": encode("WAVEX", "PCM_24"),
    "rf64": encode("RF64"),
    "big-endian": encode("WAV", endian="BIG"),
    "flac": encode("FLAC"),
    "vorbis": encode("OGG", "VORBIS"),
    "opus": encode("OGG", "OPUS"),
    "vbr": encode("MP3", bitrate_mode="VARIABLE", compression_level=0.1),
    "cbr": encode("MP3", bitrate_mode="CONSTANT", compression_level=0.5),
}
LOSSY = ("vorbis", "opus", "vbr", "cbr")


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_tones(name, capfd):
    for decoder, expected in [(stereo, tones()), (Audio(), tones().mean(axis=1))]:
        sound = decoder(FILES[name])
        assert (sound.dtype, sound.shape) == (np.float32, expected.shape)
        assert sound.flags.c_contiguous and sound.flags.writeable
        assert np.abs(sound - expected).mean() < (0.02 if name in LOSSY else 1e-4)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("length", [0, 101])
def test_integers_agree_with_wave_and_scipy(width, length):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((3, width, RATE, 0, "NONE", ""))
        writer.writeframes(np.random.default_rng(0).bytes(3 * width * length))
    numbers = wavfile.read(io.BytesIO(file.getvalue()))[1]
    expected = numbers / 128 - 1 if width == 1 else numbers / 2.0 ** (8 * numbers.itemsize - 1)
    np.testing.assert_allclose(stereo(file.getvalue()), expected, atol=1e-7)
    assert Audio(2 * RATE)(file.getvalue()).shape == (2 * length,)


def test_floats_are_kept_and_must_be_finite():
    file = io.BytesIO()
    wavfile.write(file, RATE, np.float32([0.1, -3, 7]))
    np.testing.assert_array_equal(Audio()(file.getvalue()), np.float32([0.1, -3, 7]))
    with pytest.raises(ValueError, match="NaN"):
        Audio()(file.getvalue()[:-4] + struct.pack("<f", np.nan))


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000])
def test_streamed_wav(size):
    field = struct.pack("<I", size)
    streamed = patched(patched(FILES["wav"], 4, field), 40, field)
    np.testing.assert_array_equal(stereo(streamed), stereo(FILES["wav"]))
    with pytest.raises(ValueError, match="inside a sample"):
        stereo(streamed[:-2])


@pytest.mark.parametrize("length", [0, 5])
def test_chunks_after_the_samples_are_no_sound(length):
    wav = encode("WAV", "PCM_U8", np.zeros(length)) + b"LIST\4\0\0\0INFO"
    assert len(Audio()(patched(wav, 4, struct.pack("<I", len(wav) - 8)))) == length


def test_flac_of_unknown_length():
    streamed = without_length(FILES["flac"])
    np.testing.assert_array_equal(stereo(streamed), stereo(FILES["flac"]))
    for cut in (1, 2, 3, 100, 1000):
        with pytest.raises(ValueError, match="damaged"):
            stereo(streamed[:-cut])


@pytest.mark.parametrize("name", ["flac", "vbr", "cbr"])
def test_tags_change_nothing(name, capfd):
    tagged = ID3V2 + ID3V2 + bytes(7) + FILES[name] + APE + ID3V1
    np.testing.assert_array_equal(stereo(tagged), stereo(FILES[name]))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["vbr", "cbr"])
def test_mp3_without_xing_header_is_read_to_its_end(name, capfd):
    bare = without_xing(FILES[name])
    # LAME delays the sound by 576 samples, and decoders by 529.
    assert np.abs(stereo(ID3V2 + bare + ID3V1)[1105:][:RATE] - tones()).mean() < 0.02
    assert capfd.readouterr().err == ""
    for bad in (bare[:-1], patched(bare, bare.index(bare[:2], 1000), b"\x7f")):
        with pytest.raises(ValueError, match="damaged"):
            stereo(bad)


def test_joined_files_are_read_whole():
    chain = FILES["vorbis"] + FILES["opus"]
    assert np.abs(stereo(chain) - tones(seconds=2)).mean() < 0.02
    assert len(stereo((ID3V2 + FILES["cbr"] + ID3V1) * 2)) > 2 * RATE
    with pytest.raises(ValueError, match="changes its rate"):
        stereo(chain + encode("OGG", rate=8000))


@pytest.mark.parametrize("name", FILES)
def test_every_cut_is_an_error(name):
    data = FILES[name]
    joints = [match.start() for match in re.finditer(rb"OggS|\xff[\xf3\xf8]", data)][:60]
    for end in {*range(120), *range(0, len(data), len(data) // 50), *joints, len(data) - 1}:
        with pytest.raises(ValueError):
            stereo(data[:end])


@pytest.mark.parametrize("name", ["wav", "flac", "vorbis", "opus"])
def test_a_flipped_bit_is_an_error_or_harmless(name):
    data, decoder = FILES[name], Audio(8000, mono=False)
    whole = decoder(data)
    # Nothing guards a WAV file's samples.
    places = [*range(44), *([] if name == "wav" else range(44, len(data), len(data) // 60))]
    for at in places:
        for bit in (1, 16, 128):
            try:
                sound = decoder(patched(data, at, bytes([data[at] ^ bit])))
            except ValueError:
                continue
            assert np.array_equal(sound, whole), (at, bit)


def test_a_missing_ogg_page_is_an_error():
    pages = encode("OGG", "OPUS", tones(seconds=3)).split(b"OggS")
    with pytest.raises(ValueError, match="page is missing"):
        stereo(b"OggS".join(pages[:3] + pages[4:]))


@pytest.mark.parametrize("codec", ["OPUS", "VORBIS"])
def test_ogg_with_an_uneven_clock_is_whole(codec):
    data = encode("OGG", codec, np.random.default_rng(0).uniform(-0.5, 0.5, 3 * RATE))
    pages = [b"OggS" + page for page in data.split(b"OggS")[1:]]
    pages[3:] = [_moved(page, _position(page) + 99) for page in pages[3:]]
    sound = stereo(b"".join(pages))
    np.testing.assert_array_equal(sound[: 3 * RATE], stereo(data))
    assert len(sound) <= 3 * RATE + 99


def test_vorbis_drops_the_samples_before_position_zero():
    data = encode("OGG", "VORBIS", np.random.default_rng(0).uniform(-0.5, 0.5, 3 * RATE))
    pages = [b"OggS" + page for page in data.split(b"OggS")[1:]]
    pages[2:] = [_moved(page, _position(page) - 3000) for page in pages[2:]]
    np.testing.assert_array_equal(stereo(b"".join(pages)), stereo(data)[3000:])


@pytest.mark.parametrize(("old", "new"), [(44100, 16000), (8000, 22050), (48000, 16000)])
def test_resampling(old, new):
    sound = Audio(new, mono=False)(encode("WAV", "FLOAT", rate=old))
    assert sound.shape == (new, 2) and sound.flags.c_contiguous and sound.flags.writeable
    inner = slice(500, -500)
    np.testing.assert_allclose(sound[inner], tones(new)[inner], atol=1e-4)
    np.testing.assert_allclose(
        sound[inner], signal.resample_poly(tones(old), new, old)[inner], atol=2e-3
    )


def test_resampling_does_not_alias():
    high = encode("WAV", "FLOAT", tones(44100, pitches=(8200, 15000)), 44100)
    assert np.abs(Audio(16000, mono=False)(high)[500:-500]).max() < 1e-4


def test_too_many_samples_are_refused_before_memory_is_taken(monkeypatch):
    silence = encode("FLAC", sound=np.zeros((2**20, 2), np.int16))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="more than 268,435,456 samples"):
            Audio()(patched(silence, 22, struct.pack(">I", 2**27 + 1)))
        with pytest.raises(ValueError, match="would have more than"):
            Audio(RATE * 512)(silence)
        with pytest.raises(ValueError, match="more than the 10 samples"):
            Audio()(patched(silence, 22, struct.pack(">I", 10)))
        monkeypatch.setattr(audio, "MAX_SAMPLES", 2**20)
        with pytest.raises(ValueError, match="more than 1,048,576 samples"):
            Audio()(without_length(silence))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(audio, "MAX_SAMPLES", 2 * RATE - 1)
    for data in [*FILES.values(), without_xing(FILES["vbr"])]:
        with pytest.raises(ValueError, match="more than 31,999 samples"):
            Audio()(data)


def test_inputs_and_arguments(monkeypatch):
    wav = FILES["wav"]
    for data in (bytearray(wav), memoryview(wav), np.frombuffer(wav, np.uint8), {"bytes": wav}):
        np.testing.assert_array_equal(stereo(data, np.random.default_rng(0)), stereo(wav))
    for data, cause in [
        (b"\0\0\0\x20ftypM4A ", "not MP4 or M4A"),
        (b"<html>", "starts with b'<html>'"),
        ({"bytes": None, "path": "a.wav"}, "no bytes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            stereo(data)
    with pytest.raises(ValueError, match="times apart"):
        Audio(2)(wav)
    for call in (lambda: stereo("a.wav"), lambda: Audio(1.5), lambda: Audio(mono="no")):
        with pytest.raises(TypeError):
            call()
    with pytest.raises(ValueError, match="rate"):
        Audio(0)
    assert repr(pickle.loads(pickle.dumps(Audio(8000.0)))) == "Audio(rate=8000, mono=True)"
    monkeypatch.setitem(sys.modules, "soxr", None)
    with pytest.raises(ImportError, match="`audio` extra"):
        Audio()


def test_threads_agree_and_leave_no_descriptors():
    def outcome(data):
        try:
            return Audio(8000)(data).tobytes()
        except ValueError:
            return None

    files = [*FILES.values(), patched(FILES["wav"], 20, b"\x99")]
    expected = [outcome(data) for data in files]
    before = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, files * 5)) == expected * 5
    assert expected[-1] is None and len(os.listdir("/proc/self/fd")) <= before
