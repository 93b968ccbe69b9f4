"""tfs.Image, against Pillow."""

import contextlib
import io
import pickle
import struct
import zlib

import numpy as np
import PIL.Image
import PIL.ImageFile
import pytest
from PIL import ImageOps
from scipy import stats
from sklearn.datasets import load_sample_images

import tf_serialize as tfs

BILINEAR = PIL.Image.Resampling.BILINEAR
PHOTO = PIL.Image.fromarray(load_sample_images().images[0][:301, :450])


def saved(image, kind, **options):
    image = PIL.Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return exif


def upright(data, mode="RGB"):
    return ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data))).convert(mode)


def assert_close(found, expected, mean=3):
    expected = np.atleast_3d(expected)
    assert (found.shape, found.dtype) == (expected.shape, np.uint8)
    assert found.flags.c_contiguous and found.flags.writeable
    assert np.abs(found - expected.astype(float)).mean() <= mean


def png(width, height, depth, colour, rows):
    """Pillow saves neither 16-bit colour nor a header that lies."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    chunks = (b"IHDR" + header, b"IDAT" + pixels, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def with_alpha():
    image = PHOTO.copy()
    image.putalpha(PHOTO.convert("L"))
    return image


FILES = {
    "jpeg": saved(PHOTO, "JPEG", quality=90),
    "jpeg 4:4:4": saved(PHOTO, "JPEG", subsampling=0),
    "gray jpeg": saved(PHOTO.convert("L"), "JPEG"),
    "cmyk jpeg": saved(PHOTO.convert("CMYK"), "JPEG"),
    "progressive jpeg": saved(PHOTO, "JPEG", progressive=True),
    "mpo": saved(PHOTO, "MPO", save_all=True, append_images=[PHOTO.rotate(90)]),
    **{f"jpeg turned {n}": saved(PHOTO, "JPEG", exif=turned(n)) for n in range(9)},
    "png": saved(PHOTO, "PNG", compress_level=1),
    "turned png": saved(PHOTO, "PNG", compress_level=1, exif=turned(6)),
    "palette png": saved(PHOTO.convert("P"), "PNG", transparency=3),
    "alpha png": saved(with_alpha(), "PNG", compress_level=1),
    "1-bit png": saved(PHOTO.convert("1"), "PNG"),
    "16-bit colour png": png(450, 301, 16, 2, map(bytes, np.repeat(np.asarray(PHOTO), 2, 2))),
    "webp": saved(PHOTO, "WEBP", method=0),
    "turned webp": saved(with_alpha(), "WEBP", method=0, exif=turned(8)),
    "turned tiff": saved(PHOTO, "TIFF", exif=turned(6), compression="tiff_lzw"),
    "gif": saved(PHOTO.convert("P"), "GIF"),
    "bmp": saved(PHOTO, "BMP"),
}


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("name", FILES)
def test_the_pixels_are_pillows(name, mode):
    data, expected = FILES[name], upright(FILES[name], mode)
    assert_close(tfs.Image(mode=mode)(data), expected, 1 if mode == "L" else 0)
    for height, width in [(224, 224), (70, 101), (33, 33), (16, 20), (400, 500)]:
        found = tfs.Image((height, width), mode=mode)(data)
        assert_close(found, expected.resize((width, height), BILINEAR))
        found = tfs.Image((height, width), crop="center", mode=mode)(data)
        ratio = min(expected.width / width, expected.height / height)
        own = round(width * ratio), round(height * ratio)
        left, top = (expected.width - own[0]) // 2, (expected.height - own[1]) // 2
        box = expected.crop((left, top, left + own[0], top + own[1]))
        assert_close(found, box.resize((width, height), BILINEAR))


def test_16_bits_of_gray_are_scaled_and_not_clipped():
    gray = PHOTO.convert("L")
    data = saved(np.asarray(gray).astype(np.uint16) * 257, "PNG")
    assert_close(tfs.Image()(data), gray.convert("RGB"), 0)
    assert_close(tfs.Image((50, 50), mode="L")(data), gray.resize((50, 50), BILINEAR))


def places(height, width):
    """Returns an image whose pixels are their own numbers."""
    return saved(np.arange(height * width, dtype=np.int32).reshape(height, width), "TIFF")


def box_and_flip(options, height, width, seed):
    """A result as large as the image shows each edge of the box."""
    decoder = tfs.Image((height, width), mode=None, **options)
    rows, columns = np.divmod(decoder(places(height, width), np.random.default_rng(seed)), width)
    box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    return box, columns[0, 0, 0] > columns[0, -1, 0]


@pytest.mark.parametrize("name", ["jpeg", "png", *(f"jpeg turned {n}" for n in range(2, 9))])
def test_an_image_gets_the_random_crop_of_its_mask(name):
    options, expected = {"crop": "random", "flip": True}, upright(FILES[name])
    for seed in range(8):
        box, is_flipped = box_and_flip(options, expected.height, expected.width, seed)
        size = [(128, 96), (24, 40)][seed % 2]
        found = tfs.Image(size, **options)(FILES[name], np.random.default_rng(seed))
        crop = expected.crop(box).resize(size[::-1], BILINEAR)
        assert_close(found, ImageOps.mirror(crop) if is_flipped else crop)


def test_random_boxes_have_the_stated_distribution():
    options = {"crop": "random", "flip": True, "scale": (0.1, 0.5)}
    boxes, flips = zip(*(box_and_flip(options, 200, 200, seed) for seed in range(400)), strict=True)
    left, top, right, bottom = np.transpose(boxes)
    width, height = right - left, bottom - top
    # Every box of this scale fits, so each of these is uniform from 0 to 1.
    for draws in (
        (width * height / 200**2 - 0.1) / 0.4,
        (np.log(width / height) / np.log(4 / 3) + 1) / 2,
        (left + 0.5) / (201 - width),
        (top + 0.5) / (201 - height),
    ):
        assert stats.kstest(draws, "uniform").pvalue > 0.01
    assert 160 < sum(flips) < 240


def test_where_no_random_box_fits_the_widest_central_one_is_taken():
    assert box_and_flip({"crop": "random", "scale": (1, 1)}, 30, 300, 0)[0] == (130, 0, 170, 30)


def palette_image(numbers):
    image = PIL.Image.fromarray(numbers)
    image.putpalette(np.random.default_rng(0).bytes(768))
    return image


NUMBERS = np.random.default_rng(0).integers(0, 256, (37, 53), np.uint8)


@pytest.mark.parametrize(
    ("data", "values"),
    [
        (saved(NUMBERS, "PNG"), NUMBERS),
        (saved(palette_image(NUMBERS), "PNG"), NUMBERS),
        (saved(palette_image(NUMBERS % 4), "PNG", bits=2), NUMBERS % 4),
        (saved(NUMBERS > 99, "PNG"), (NUMBERS > 99).astype(np.uint8)),
        (
            png(
                53,
                37,
                4,
                0,
                (
                    bytes(np.pad(r // 16, (0, 1)).reshape(-1, 2) @ np.uint8([16, 1]))
                    for r in NUMBERS
                ),
            ),
            NUMBERS // 16,
        ),
        (saved(NUMBERS * np.uint16(199), "PNG"), NUMBERS * np.uint16(199)),
        (saved(NUMBERS / np.float32(7), "TIFF"), NUMBERS / np.float32(7)),
        (saved(np.dstack([NUMBERS] * 4), "PNG"), np.dstack([NUMBERS] * 4)),
    ],
    ids=["gray", "palette", "2-bit palette", "1-bit", "4-bit", "16-bit", "float", "alpha"],
)
def test_a_mask_keeps_its_numbers(data, values):
    values = np.atleast_3d(values)
    np.testing.assert_array_equal(tfs.Image(mode=None)(data), values, strict=True)
    for size in [(16, 32), (128, 64)]:
        nearest = PIL.Image.open(io.BytesIO(places(37, 53))).resize(size[::-1], 0)
        expected = values.reshape(37 * 53, -1)[np.asarray(nearest)]
        np.testing.assert_array_equal(tfs.Image(size, mode=None)(data), expected, strict=True)


def test_values_that_would_change_are_refused():
    with pytest.raises(ValueError, match="several channels of 16 bits"):
        tfs.Image(mode=None)(FILES["16-bit colour png"])
    with pytest.raises(ValueError, match="mode=None"):
        tfs.Image()(places(3, 3))


@pytest.mark.parametrize("is_lenient", [False, True])
@pytest.mark.parametrize("name", [name for name in FILES if "turned " not in name[3:]])
def test_a_cut_file_is_an_error(name, is_lenient, monkeypatch):
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
    # The second picture of an MPO file is not read.
    data = FILES[name][: len(FILES[name]) // 3] if name == "mpo" else FILES[name]
    for end in [0, 1, 20, 300, len(data) // 2, len(data) - 40]:
        with pytest.raises(ValueError, match="damaged"):
            tfs.Image((8, 8), crop="random")(data[:end])


@pytest.mark.parametrize("name", ["jpeg", "cmyk jpeg", "progressive jpeg", "png"])
def test_a_file_with_a_hole_is_an_error(name):
    data = FILES[name]
    middle = len(data) // 2
    for damaged in (data[:middle] + data[-2:], data[:middle] + data[middle + 2000 :]):
        with pytest.raises(ValueError, match="damaged"):
            tfs.Image()(damaged)


def with_habits(data):
    """Has what cameras write, and libjpeg warns of."""
    scan = data.index(b"\xff\xda")
    end = scan + 2 + int.from_bytes(data[scan + 2 : scan + 4], "big")
    return {
        "zeros for the scan's parameters": data[: end - 3] + bytes(3) + data[end:],
        "stray bytes in the header": data[:scan] + b"\0\1\2" + data[scan:],
        "an unknown version": data.replace(b"JFIF\0\1", b"JFIF\0\3", 1),
        "padding": data[:-2] + bytes(100) + data[-2:],
        "a trailer": data + b"more",
    }


@pytest.mark.parametrize("habit", with_habits(FILES["jpeg"]))
def test_a_cameras_habit_is_no_damage_and_hides_none(habit):
    data = with_habits(FILES["jpeg"])[habit]
    assert_close(tfs.Image()(data), upright(FILES["jpeg"]), 0)
    with pytest.raises(ValueError, match="damaged"):
        tfs.Image()(data[:5000] + data[9000:])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_header_that_claims_too_much_is_refused(side):
    size = struct.pack(">HH", 301, 450), struct.pack(">HH", side, side)
    for data in (png(side, side, 8, 2, [b""]), FILES["jpeg"].replace(*size, 1)):
        with pytest.raises(ValueError, match="claims too many pixels"):
            tfs.Image((8, 8))(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 224}, r"\(height, width\)"),
        ({"size": (0, 5)}, "at least 1"),
        ({"size": (2**20, 2**20)}, "past the limit"),
        ({"crop": "random"}, "needs a `size`"),
        ({"size": (5, 5), "crop": "centre"}, "'centre'"),
        ({"scale": (0.5, 0.1)}, "least, most"),
        ({"mode": "CMYK"}, "'CMYK'"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tfs.Image(**options)


def test_it_is_a_plain_function():
    decoder = pickle.loads(pickle.dumps(tfs.Image((9, 7), crop="random", flip=True)))
    row = {"bytes": FILES["jpeg"], "path": "a.jpg"}
    assert len({decoder(row).tobytes() for _ in range(5)}) > 1
    with pytest.raises(TypeError, match="bytes, not str"):
        decoder("a.jpg")
    with pytest.raises(ValueError, match="no image of the kinds JPEG"):
        decoder(b"<html>Not found</html>")


@pytest.mark.parametrize("sampling", [0x11, 0x21, 0x12, 0x22, 0x41, 0x14, 0x31, 0x42, 0x24])
def test_every_subsampling_of_a_jpeg(sampling):
    """Pillow saves only a few, so this file is made by hand. Each of its blocks is gray."""
    across, down = divmod(sampling, 16)
    codes = bytes(7) + b"\1" + bytes(9)  # One code of 8 bits, for the symbol 0.
    segments = [
        (0xDB, b"\0" + b"\1" * 64),
        (
            0xC0,
            struct.pack(">BHHB", 8, 8 * down, 8 * across, 3)
            + bytes([1, sampling, 0, 2, 17, 0, 3, 17, 0]),
        ),
        (0xC4, b"\0" + codes + b"\x10" + codes),
        (0xDA, bytes([3, 1, 0, 2, 0, 3, 0, 0, 63, 0])),
    ]
    header = b"".join(struct.pack(">BBH", 255, mark, len(own) + 2) + own for mark, own in segments)
    data = b"\xff\xd8" + header + bytes(2 * (across * down + 2)) + b"\xff\xd9"
    assert_close(tfs.Image()(data), upright(data), 0)


@pytest.mark.parametrize("largest", [1, 20, 255, 4095, 65535])
def test_a_pgm_keeps_its_numbers(largest):
    values = np.arange(largest + 1, dtype=">u2" if largest > 255 else "u1")
    found = tfs.Image(mode=None)(b"P5 %d 1 %d\n" % (len(values), largest) + values.tobytes())
    assert (found.ravel().tolist(), found.itemsize) == (values.tolist(), values.itemsize)


def test_what_pillow_would_misread_is_refused():
    with pytest.raises(ValueError, match="several channels of 16 bits"):
        tfs.Image(mode=None)(b"P6 1 1 65535\n\1\2\3\4\5\6")
    mask = PIL.Image.fromarray(np.uint8([[0, 1, 1, 0]] * 2))
    mask.putpalette([0, 0, 0, 255, 255, 255])
    # Whether Pillow misreads it depends on its version.
    with contextlib.suppress(ValueError):
        assert tfs.Image(mode="L")(saved(mask, "BMP")).ravel().tolist() == [0, 255, 255, 0] * 2
