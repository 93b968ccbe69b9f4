"""A Loader's `decode`, on each kind of data that holds images or sounds."""

import io
import itertools
import pickle
import wave
import zipfile

import numpy as np
import PIL.Image
import pytest

import tf_serialize as tfs

PIXELS = np.random.default_rng(0).integers(0, 256, (10, 12, 16, 3), np.uint8)
CROPS = {"image": tfs.Image((6, 6), crop="random", flip=True)}


def png(pixels):
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def wav(samples):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(np.int16(samples).tobytes())
    return file.getvalue()


FILES = list(map(png, PIXELS))


@pytest.fixture
def written(tmp_path):
    def written(data, **options):
        tfs.write(data, tmp_path / "out", overwrite=True, sync=False, **options)
        return tfs.Reader(tmp_path / "out")

    return written


@pytest.fixture
def photos(tmp_path, written):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for number, file in enumerate(FILES):
            # The bytes tell the kind, and the name does not.
            archive.writestr(f"{'ab'[number // 5]}/{number}.JPEG", file)
    return written(tmp_path / "photos.zip")


def only(reader, **options):
    (batch,) = tfs.Loader(reader, 100, **options)
    return batch


def test_the_array_takes_the_place_of_the_dict(photos):
    features, labels = only(photos, decode=True, label="label")
    assert features.keys() == {"image"} and labels.tolist() == [0] * 5 + [1] * 5
    np.testing.assert_array_equal(features["image"], PIXELS, strict=True)
    image = only(photos, decode={"image/bytes": tfs.Image()})["image"]
    assert image["path"][9] == "b/9.JPEG" and np.array_equal(image["bytes"], PIXELS)


def test_it_runs_before_transform_and_collate(photos):
    def transform(row, _):
        return {"corner": row["image"][0, 0]}

    corners = only(photos, decode=True, transform=transform, collate=list)
    assert [row["corner"].tolist() for row in corners] == PIXELS[:, 0, 0].tolist()


def test_crops_depend_on_the_seed_the_epoch_and_the_position(photos):
    def loader(size, **options):
        return tfs.Loader(photos, size, shuffle=True, decode=CROPS, **options)

    def crops(batches):
        return [image.tobytes() for batch in batches for image in batch["image"]]

    whole = loader(4)
    first, second = crops(whole), crops(whole)
    assert len({*first, *second, *crops(loader(4, seed=1))}) == 30
    assert crops(pickle.loads(pickle.dumps(loader(3)))) == first
    shares = (crops(loader(1, shard=(n, 2))) for n in range(2))
    assert sorted(itertools.chain(*shares)) == sorted(first)
    begun, resumed = loader(4), loader(5)
    next(iter(begun))
    resumed.load_state_dict(begun.state_dict())
    assert crops(resumed) == first[4:]


def test_an_image_and_its_mask_get_one_crop_and_transform_gets_other_numbers(written):
    reader = written({"image": FILES, "mask": FILES})
    same = tfs.Image((6, 6), crop="random", flip=True, mode=None)
    batch = only(reader, decode={"image": same, "mask": same})
    assert np.array_equal(batch["image"], batch["mask"])

    def draw(row, rng):
        return row | {"drawn": rng.random()}

    batch = only(reader, decode={"image": lambda _, rng: rng.random()}, transform=draw)
    assert np.array_equal(batch["drawn"], only(reader, transform=draw)["drawn"])
    assert len({*batch["image"], *batch["drawn"]}) == 20


def test_sounds_and_missing_images_are_padded(written):
    rows = [{"audio": wav([16384] * n), "image": FILES[0] if n > 1 else None} for n in (1, 3)]
    reader, decode = written(rows), {"audio": tfs.Audio(), "image": tfs.Image()}
    batch = only(reader, decode=decode, pad={"audio": -1, "image": 7})
    assert batch["audio"].tolist() == [[0.5, -1, -1], [0.5] * 3]
    assert (batch["image"][0] == 7).all() and np.array_equal(batch["image"][1], PIXELS[0])
    with pytest.raises(ValueError, match=r"`decode` gave 'audio' the shapes.*pad="):
        only(reader, decode={"audio": tfs.Audio()}, pad={"image": b""})


def test_files_in_lists_and_in_tuples(written):
    turns = [{"role": "user", "image": {"bytes": file, "path": "x"}} for file in FILES[:2]]
    reader = written([{"frames": FILES[:3], "turns": turns}] * 2)
    decode = {"frames": tfs.Image(), "turns/image": tfs.Image()}
    row = only(reader, decode=decode, collate=list)[0]
    assert np.array_equal(row["frames"], PIXELS[:3]) and row["turns"][1]["role"] == "user"
    assert np.array_equal([turn["image"] for turn in row["turns"]], PIXELS[:2])
    assert np.array_equal(only(reader, decode=decode)["frames"], [PIXELS[:3]] * 2)
    x, y = only(written((FILES, np.arange(10))), decode={"x": tfs.Image()})
    assert np.array_equal(x, PIXELS) and y.tolist() == list(range(10))


def test_hugging_faces_media(written):
    import datasets

    files = [{"bytes": file, "path": None} for file in FILES]
    kinds = {"image": datasets.Image(), "views": datasets.List(datasets.Image())}
    data = {"image": files, "views": [[file] * 2 for file in files]}
    dataset = datasets.Dataset.from_dict(data, datasets.Features(kinds))
    batch = only(written(dataset), decode=True)
    assert np.array_equal(batch["image"], [row["image"] for row in dataset])
    assert np.array_equal(batch["views"], np.stack([PIXELS] * 2, 1))


def test_webdatasets_columns(written, tmp_path):
    import webdataset

    with webdataset.TarWriter(str(tmp_path / "a.tar")) as tar:
        for n, file in enumerate([*FILES[:2], FILES[2][:-30]]):
            tar.write({"__key__": f"s{n}", "seg.png": file, "wav": wav([n]), "cls": n})
    reader, decode = written(tmp_path / "a.tar"), {"seg.png": tfs.Image(), "wav": tfs.Audio()}
    batch = only(reader.select(slice(2)), decode=decode)
    assert np.array_equal(batch["seg.png"], PIXELS[:2]) and batch["wav"][1] == 2**-15
    with pytest.raises(RuntimeError, match=r"row 2 of the Reader, in 'seg.png' \('s2'\)"):
        only(reader, decode=decode)


def test_other_tools_records(tmp_path):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        for file in [*FILES, b"x"]:
            example = tf.train.Example()
            example.features.feature["image/encoded"].bytes_list.value.append(file)
            example.features.feature["image/filename"].bytes_list.value.append(b"n01.JPEG")
            writer.write(example.SerializeToString())
    loader = tfs.Loader(
        tfs.Reader(tmp_path / "a.tfrecord"), 10, decode={"image/encoded": tfs.Image()}
    )
    batches = iter(loader)
    assert np.array_equal(next(batches)["image/encoded"], PIXELS)
    with pytest.raises(RuntimeError, match=r"row 10 .*n01\.JPEG"):
        next(batches)


def test_a_damaged_file_is_named_with_its_row(written):
    files = [file[:-30] if n == 7 else file for n, file in enumerate(FILES)]
    reader = written({"image": {"bytes": files, "path": [f"{n}.png" for n in range(10)]}})
    for key in ("image", "image/bytes"):
        with pytest.raises(RuntimeError, match=r"row 7 of .*\('7\.png'\): ValueError: the PNG"):
            list(tfs.Loader(reader, 3, shuffle=True, decode={key: tfs.Image()}))


@pytest.mark.parametrize(
    ("decode", "message"),
    [
        (True, r"finds no feature.*decode=\{'file': tfs.Image\(\)\}"),
        ({"files": tfs.Image()}, "'files'.*'file'"),
        ({"name": tfs.Image()}, "needs the bytes of files, but 'name' is"),
        ({"file": tfs.Image}, r"such as tfs.Image\(\) for 'file'"),
        (tfs.Image(), "True or a dict"),
    ],
)
def test_mistakes_show_at_once(written, decode, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tfs.Loader(written({"file": FILES[:1], "name": ["a.png"]}), 1, decode=decode)


@pytest.mark.heavy
def test_the_media_of_tfds(tmp_path):
    import tfds_folders

    kinds = tfds_folders.import_tfds().features
    features = {
        "image": kinds.Image(),
        "video": kinds.Video(shape=(None, 12, 16, 3)),
        "steps": kinds.Sequence({"rgb": kinds.Image(), "n": np.int64}),
        "sound": kinds.Audio(file_format="wav", lazy_decode=True),
    }
    steps = [{"rgb": pixels, "n": 1} for pixels in PIXELS[:2]]
    row = {
        "image": PIXELS[0],
        "video": PIXELS[:3],
        "steps": steps,
        "sound": io.BytesIO(wav([8192])),
    }
    builder = tfds_folders.prepare(tmp_path, features, {"train": [row]})
    batch = only(tfs.Reader(builder.data_dir), decode=True)
    assert np.array_equal(batch["image"], PIXELS[:1]) and batch["sound"].tolist() == [[0.25]]
    assert np.array_equal(batch["video"], [PIXELS[:3]])
    assert np.array_equal(batch["steps"]["rgb"], [PIXELS[:2]])


def test_a_batch_with_no_file_has_the_form_of_the_others(written):
    rows = [{"one": FILES[0], "many": FILES[:2]}, {"many": []}, {"many": []}]
    decode = dict.fromkeys(["one", "many"], tfs.Image((4, 5)))
    first, last = tfs.Loader(written(rows), 2, decode=decode, pad=True)
    assert (first["one"].shape, first["many"].shape) == ((2, 4, 5, 3), (2, 2, 4, 5, 3))
    assert (last["one"].shape, last["many"].shape) == ((1, 4, 5, 3), (1, 0, 4, 5, 3))
    assert last["one"].dtype == last["many"].dtype == np.uint8 and not last["one"].any()
