"""Reading our outputs, other tools' files, and damaged ones."""

import gzip
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf
from sweeps import heavy

import tf_serialize as tfs

REFUSED = (tf.errors.DataLossError, tf.errors.InvalidArgumentError)


def numbered(path, count=100, **options):
    rows = tf.data.Dataset.range(count).map(
        lambda i: {"i": i, "f": {"half": tf.cast(i, "float32") / 2}}
    )
    return tfs.write(rows, path, sync=False, **options)


def order_of(dataset):
    return [i for element in dataset for i in np.ravel(element["i"]).tolist()]


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (100, {"shard_bytes": 500}),
        (100, {"num_shards": 7, "compression": "zlib"}),
        (3, {"num_shards": 5}),
        (2049, {"num_shards": 2}),
        heavy(4000, {"num_shards": 3}),
    ],
)
def test_written_order_and_known_cardinality(tmp_path, count, options):
    numbered(tmp_path, count, **options)
    rows = tfs.read(tmp_path)
    assert len(rows) == count and order_of(rows.batch(500)) == list(range(count))
    batches = tfs.read(tmp_path, batch_size=32)
    assert len(batches) == -(-count // 32) and order_of(batches) == list(range(count))
    whole = tfs.read(tmp_path, batch_size=32, drop_remainder=True)
    assert whole.element_spec["i"].shape == [32]
    assert len(whole) == count // 32 and order_of(whole) == list(range(count // 32 * 32))


def test_seeded_shuffle_across_and_within_shards(tmp_path):
    numbered(tmp_path, 300, shard_bytes=3000)
    dataset = tfs.read(tmp_path, batch_size=64, shuffle=True, seed=1)
    first, second = order_of(dataset), order_of(dataset)
    assert first == order_of(tfs.read(tmp_path, batch_size=64, shuffle=True, seed=1))
    assert first != second and sorted(first) == sorted(second) == list(range(300))
    assert max(first[:30]) - min(first[:30]) > 200
    assert [i for i in first if i < 30] != list(range(30))


def test_columns_and_label(tmp_path):
    numbered(tmp_path)
    assert tfs.read(tmp_path, columns=["f"]).element_spec == {"f": {"half": tf.TensorSpec([])}}
    features, label = next(iter(tfs.read(tmp_path, batch_size=3, label="f/half")))
    assert list(features) == ["i"] and label.numpy().tolist() == [0, 0.5, 1]
    with pytest.raises(ValueError, match=r"`label` names 'x'.*'f/half', 'i'"):
        tfs.read(tmp_path, label="x")


def test_lists_patterns_and_odd_names(tmp_path):
    odd = tmp_path / "a[1]* é"
    numbered(odd, 4, num_shards=2, encodings="raw")
    numbered(tmp_path / "b.tfrecord", 3, encodings="raw")
    numbered(tmp_path / "c", 3)
    assert order_of(tfs.read([odd, tmp_path / "b.tfrecord"])) == [0, 1, 2, 3, 0, 1, 2]
    assert order_of(tfs.read(tmp_path / "a*" / "*")) == [0, 1, 2, 3]
    assert order_of(tfs.read(sorted(odd.glob("part*"), reverse=True))) == [1, 3, 0, 2]
    with pytest.raises(ValueError, match="different schemas"):
        tfs.read([odd, tmp_path / "c"])
    with pytest.raises(FileNotFoundError, match="nothing"):
        tfs.read(tmp_path / "nothing*")


def test_a_single_file_that_is_named_like_a_shard_keeps_its_schema(tmp_path):
    path = tmp_path / "part-00000-of-00001.tfrecord"
    numbered(path, 3, encodings="raw")
    assert order_of(tfs.read(path)) == order_of(tfs.read(tmp_path)) == [0, 1, 2]


def test_files_whose_manifests_would_have_one_name(tmp_path):
    plain, packed = tmp_path / "x.tfrecord", tmp_path / "x.tfrecord.gz"
    numbered(plain, 3)
    with pytest.raises(FileExistsError, match=r"belongs to .*x\.tfrecord, "):
        tfs.write(plain, packed, overwrite=True)
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    assert order_of(tfs.read(packed)) == order_of(tfs.read(plain)) == [0, 1, 2]


def test_a_folder_tells_what_it_lacks_or_leaves_out(tmp_path):
    for name in ("a.tfrecord", "b.tfrecord", "more/c.tfrecord"):
        numbered(tmp_path / name, 2)
    (tmp_path / "foreign.manifest.json").write_text("{}")
    assert len(tfs.read(tmp_path)) == len(tfs.read(tmp_path / "*")) == 6
    (tmp_path / "b.tfrecord").unlink()
    (tmp_path / "more").rename(tmp_path / "_more")
    with pytest.raises(FileNotFoundError, match=r"b\.tfrecord is miss"):
        tfs.read(tmp_path)


def test_arguments_of_the_wrong_type(tmp_path):
    with pytest.raises(TypeError, match=r"`schema` is a tfs\.Schema"):
        tfs.read(tmp_path, schema=["i"])
    with pytest.raises(TypeError, match=r"the path must be .*not dict"):
        tfs.write("out", {"i": [1]})


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_foreign_file_with_a_late_feature(tmp_path, compression):
    rows = [{"i": i, "pair": [1.0, 2.0], "k": tf.train.Feature()} for i in range(3000)]
    rows[-1] |= {"late": [b"a", b"b"], "k": 5}
    rows[-2] |= {"late": np.array([], object)}
    reference.stock_write(tmp_path / "x.tfrecord", map(reference.example, rows), compression)
    dataset = tfs.read(tmp_path / "x.tfrecord", batch_size=3000)
    batch = dataset.get_single_element()
    assert len(dataset) == 1 and batch["pair"].shape == [3000, 2]
    assert batch["late"].present.numpy().tolist() == [False] * 2998 + [True] * 2
    assert batch["late"].values[-2:].to_list() == [[], [b"a", b"b"]]
    assert np.flatnonzero(batch["k"].present).tolist() == [2999] and batch["k"].values[-1] == 5


def test_plain_file_that_starts_as_gzip_does(tmp_path):
    record = reference.example({"s": b"x" * (0x088B1F - 23)})
    reference.stock_write(tmp_path / "x", [record])
    assert (tmp_path / "x").read_bytes().startswith(b"\x1f\x8b\x08")
    assert len(list(tfs.read(tmp_path / "x"))) == 1


def test_what_the_stock_parser_would_misread_is_refused(tmp_path):
    two_runs = bytes.fromhex("0a0f0a0d0a017312081a060a01010a0102")
    records = [
        reference.example({"i": 1, "m": 1}),
        reference.example({"i": 2, "m": 1.0}) + two_runs,
    ]
    reference.stock_write(tmp_path / "x", records)
    with pytest.raises(ValueError, match="'m' is float32 in some records and int64 in others"):
        tfs.read(tmp_path / "x", columns=["m"])
    with pytest.raises(ValueError, match="'s' has a list in several packed runs"):
        tfs.read(tmp_path / "x", columns=["s"])
    assert order_of(tfs.read(tmp_path / "x", columns=["i"])) == [1, 2]


def test_gzip_members_that_the_stock_reader_drops_are_noticed(tmp_path):
    reference.stock_write(tmp_path / "plain", [reference.example({"i": 1})])
    member = gzip.compress((tmp_path / "plain").read_bytes())
    (tmp_path / "x").write_bytes(member + gzip.compress(b"") + member)
    if len(reference.stock_records(tmp_path / "x", "GZIP")) == 2:
        pytest.skip("this TensorFlow reads them all")
    with pytest.raises(REFUSED, match="could not be read to its end"):
        list(tfs.read(tmp_path / "x"))


def values_in(record):
    message = tf.train.SequenceExample.FromString(record)
    context = {k: f for k, f in message.context.feature.items() if f.WhichOneof("kind")}
    lists = message.feature_lists.feature_list
    return context, {key.removesuffix("/steps"): steps for key, steps in lists.items()}


def test_public_files_read_and_write_again(tmp_path, public_data):
    files = sorted((public_data / "tfrecord").iterdir())
    assert len(files) == 6
    for file in files:
        if "not_example" in file.name:
            with pytest.raises(ValueError, match=f"{file.name}.*not a tf.train.Example"):
                tfs.read(file)
            continue
        original = reference.stock_records(file, "GZIP" if "gz" in file.name else "")
        sequences = list(values_in(original[0])[1])
        dataset = tfs.read(file, batch_size=100)
        # Where the context has a list's key too, the list is read under another.
        sequences = [f"{k}/steps" if f"{k}/steps" in dataset.element_spec else k for k in sequences]
        again = tfs.write(dataset, tmp_path / f"{file.name}.d", batched=True, sequences=sequences)
        written = reference.stock_records(again.files)
        assert list(map(values_in, written)) == list(map(values_in, original))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_every_cut_and_a_missing_shard_name_the_file(tmp_path, compression):
    shard = Path(numbered(tmp_path, 6, num_shards=2, compression=compression).files[1])
    data = shard.read_bytes()
    for size in range(len(data)):
        shard.write_bytes(data[:size])
        with pytest.raises(OSError, match=shard.name):
            tfs.read(tmp_path)
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=shard.name):
        tfs.read(tmp_path)
    (tmp_path / "manifest.json").unlink()
    with pytest.raises(FileNotFoundError, match=shard.name):
        tfs.read(tmp_path)


@pytest.mark.parametrize("sixths", [[0], heavy([1, 2, 3, 4, 5])], ids=["short", "rest"])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "options", [{"shard_bytes": 200}, {"num_shards": 2, "compression": "gzip"}]
)
def test_damage_met_while_reading_names_the_file(tmp_path, options, shuffle, sixths):
    shard = Path(numbered(tmp_path, 6, **options).files[1])
    dataset = tfs.read(tmp_path, batch_size=4, shuffle=shuffle)
    data = shard.read_bytes()
    # The first ten bytes of a gzip file, and its last, say nothing of the records.
    places = range(11, len(data) - 10, 5) if "compression" in options else range(0, len(data), 3)
    for at in (at for sixth in sixths for at in places[sixth::6]):
        shard.write_bytes(data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :])
        with pytest.raises(REFUSED, match=shard.name):
            list(dataset)
    shard.write_bytes(data[: len(data) // 3])
    with pytest.raises(REFUSED, match=shard.name):
        list(dataset)
    shard.unlink()
    with pytest.raises(tf.errors.NotFoundError, match=shard.name):
        list(dataset)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "not a usable manifest"),
        (lambda text: "[]", "format_version"),
        (lambda text: text.replace("int64", "int32"), "checksum"),
        (lambda text: re.sub('part-[^"]*', "../precious", text), "lists '../precious'"),
        (lambda text: re.sub('part-[^"]*', "notes", text), "lists 'notes'"),
        (lambda text: json.dumps(json.loads(text) | {"format_version": 99}), "Upgrade"),
    ],
)
def test_bad_manifest_is_refused_and_nothing_is_deleted(tmp_path, damage, message):
    out = tmp_path / "out"
    numbered(out)
    (tmp_path / "precious").touch()
    (out / "notes").touch()
    (out / "manifest.json").write_text(damage((out / "manifest.json").read_text()))
    with pytest.raises(ValueError, match=message):
        tfs.read(out)
    with pytest.raises(ValueError, match=message):
        numbered(out, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["out", "precious"] and len(os.listdir(out)) == 4
