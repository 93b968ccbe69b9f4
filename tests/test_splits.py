"""splits= and split_by=, and sources that have splits of their own."""

import json
import os

import datasets
import numpy as np
import pytest
import reference
import tensorflow as tf
from scipy import stats

import tf_serialize as tfs

SPLITS = {"train": 0.9, "validation": 0.1}


def column(manifest, key="x"):
    return [row[key][0] for row in reference.stored_values(manifest.files)]


def test_the_splits_are_disjoint_keep_their_order_and_get_their_shares(tmp_path):
    result = tfs.write(np.arange(2000), tmp_path / "out", splits=SPLITS, shard_bytes=9000)
    train, validation = map(column, result.values())
    assert list(result) == ["train", "validation"] and (len(train), len(validation)) == (1800, 200)
    assert sorted(train + validation) == list(range(2000)) and train == sorted(train)
    assert tfs.Reader(tmp_path / "out/validation")[:].tolist() == validation
    assert stats.chisquare(np.bincount(np.array(validation) % 10)).pvalue > 0.001

    other = dict(reversed(SPLITS.items()))
    shuffled = tfs.write(np.arange(2000), tmp_path / "2", splits=other, shuffle=True)
    assert validation == sorted(column(shuffled["validation"])) != column(shuffled["validation"])
    assert (
        column(tfs.write(np.arange(2000), tmp_path / "3", splits=SPLITS, seed=1)["train"]) != train
    )


def test_a_tiny_fraction_gets_its_share(tmp_path):
    result = tfs.write(np.arange(200_000), tmp_path / "out", splits={"a": 0.999, "b": 0.001})
    assert stats.binomtest(result["b"].num_records, 200_000, 0.001).pvalue > 0.001


def test_appends_give_the_splits_of_one_write(tmp_path):
    whole = tfs.write(np.arange(500), tmp_path / "whole", splits=SPLITS)
    for part in np.split(np.arange(500), [130, 131, 131]):
        result = tfs.write(part, tmp_path / "out", splits=SPLITS, append=True)
    assert [column(m) for m in result.values()] == [column(m) for m in whole.values()]


@pytest.mark.parametrize("convert", [int, str, np.float32])
def test_a_group_stays_together_across_appends(tmp_path, convert):
    options = {"splits": {"a": 0.7, "b": 0.3}, "split_by": "meta/user", "append": True}
    for users in (np.arange(3000) % 1000, np.arange(1000)[::-1]):
        rows = [{"meta": {"user": convert(user)}, "n": n} for n, user in enumerate(users)]
        result = tfs.write(rows, tmp_path / "out", **options)
    a, b = (set(column(manifest, "meta/user")) for manifest in result.values())
    assert not a & b and len(a | b) == 1000 and stats.binomtest(len(b), 1000, 0.3).pvalue > 0.001
    for change in ({"seed": 1}, {"split_by": None}, {"splits": {"a": 0.6, "b": 0.4}}):
        with pytest.raises(ValueError, match="a group could land in two splits"):
            tfs.write(rows, tmp_path / "out", **options | change)


def test_the_split_of_a_value_never_changes(tmp_path):
    """Outputs that users have stored rely on it. These are the results of format version 2."""
    options = {"splits": {"a": 0.5, "b": 0.5}, "split_by": "x"}
    assert column(tfs.write(np.arange(12), tmp_path / "n", **options)["a"]) == [0, 1, 2, 5, 9, 11]
    letters = tfs.write({"x": list("abcdefghijkl")}, tmp_path / "s", **options)
    assert b"".join(column(letters["a"])) == b"abefijkl"


def test_ready_records_are_split_by_their_values_however_they_are_spelled(tmp_path):
    options = {"splits": {"a": 0.5, "b": 0.5}, "split_by": "x"}
    expected = column(tfs.write(np.arange(100), tmp_path / "arrays", **options)["a"])
    # The first message's value is replaced by the second's, whose list is not packed.
    unpacked = b"\x0a\x0b\x0a\x09\x0a\x01x\x12\x04\x1a\x02\x08"
    with tfs.Writer(tmp_path / "records", **options) as writer:
        writer.write([reference.example({"x": 7}) + unpacked + bytes([n]) for n in range(100)])
    assert column(writer.close()["a"]) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": {"a": 0.9, "b": 0.2}}, "sum to 1, not 1.1"),
        ({"splits": {"a": 1.5, "b": -0.5}}, "'b' needs a fraction above 0"),
        ({"splits": {"a": float("nan")}}, "above 0"),
        ({"splits": {"a": "1"}}, "above 0"),
        ({"splits": {}}, "0 splits"),
        ({"splits": ["a", "b"]}, "dict from name to fraction"),
        *(
            ({"splits": {name: 1}}, "plain folder name")
            for name in ["", "..", "a/b", ".a", "a\0", "a.tfrecord", "manifest.json", 3, "a" * 300]
        ),
        ({"split_by": "n"}, "needs `splits`"),
        ({"splits": SPLITS, "split_by": "user"}, "names 'user', which is not a feature"),
        ({"splits": SPLITS, "split_by": "pair"}, "needs a scalar"),
        ({"splits": SPLITS, "single_file": True}, "name a folder"),
    ],
)
def test_bad_options_are_refused_with_nothing_written(tmp_path, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tfs.write({"n": np.arange(4), "pair": np.ones([4, 2], int)}, tmp_path / "out", **options)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("value", [None, [1, 2]])
def test_a_row_that_has_no_one_value_to_split_by(tmp_path, value):
    rows = iter([{"user": [1], "n": 0}, {"user": value, "n": 1}])
    with pytest.raises(ValueError, match="'user', but in row 1 it is missing or is not one value"):
        tfs.write(rows, tmp_path / "out", splits=SPLITS, split_by="user")
    assert not os.listdir(tmp_path)


def test_readers_never_mix_splits_and_the_commands_show_each(cli, tmp_path):
    np.save("x.npy", np.arange(100))
    status, out, _ = cli("convert", "x.npy", "out", "--shuffle", "--splits", "train=0.9,val=0.1")
    assert status == 0 and "(train: 90, val: 10)" in out
    for open_it in (tfs.Reader, tfs.read):
        with pytest.raises(ValueError, match="holds the splits train, val"):
            open_it("out")
    out = cli("inspect", "out")[1]
    assert "Split train: 90 records" in out and "Split val: 10 records" in out
    assert json.loads(cli("inspect", "out", "--json")[1])["splits"]["val"]["num_records"] == 10
    assert "train, val" in cli("inspect", "out", "--row", "0")[2]
    assert cli("convert", "out", "copy")[0] == 0 and len(tfs.Reader("copy/val")) == 10
    next(tmp_path.glob("out/train/*.tfrecord")).unlink()
    status, out, error = cli("verify", "out")
    assert status == 1 and "Split val: OK: 10 records" in out and "out/train/part" in error


def test_overwriting_leaves_nothing_that_overlaps(tmp_path):
    out = tmp_path / "out"

    def write(**options):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            tfs.write(np.arange(100), out, **options)
        tfs.write(np.arange(100), out, overwrite=True, **options)
        assert len(reference.stock_records(list(out.rglob("*.tfrecord")))) == 100
        return set(os.listdir(out)) - {"notes"}

    tfs.write(np.arange(100), out)
    (out / "notes").write_text("mine")
    assert write(splits={"a": 0.5, "b": 0.5}) == {"a", "b", "manifest.splits.json"}
    assert write(splits={"c": 1}) == {"c", "manifest.splits.json"}
    assert write() == {"manifest.json", "part-00000-of-00001.tfrecord", "shard-00000.seek"}
    assert (out / "notes").read_text() == "mine"


def test_a_split_is_an_output_of_its_own(tmp_path):
    tfs.write(np.arange(100), tmp_path / "out", splits=SPLITS)
    with tfs.Writer(tmp_path / "out/train", append=True) as writer:
        with pytest.raises(BlockingIOError):
            tfs.write(np.arange(100), tmp_path / "out", splits=SPLITS, append=True)
        writer.add_batch(np.arange(5))
    with pytest.raises(ValueError, match="append to one of them"):
        tfs.write(np.arange(5), tmp_path / "out", append=True)
    assert len(tfs.Reader((tmp_path / "out/train").rename(tmp_path / "moved"))) == 95


def test_a_split_may_be_a_link_to_another_disk(tmp_path):
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/train").symlink_to(tmp_path / "far/away")
    for _ in range(2):
        tfs.write(np.arange(100), tmp_path / "out", splits=SPLITS, append=True)
    assert len(tfs.Reader(tmp_path / "far/away")) == 180


def test_a_sources_own_splits_commit_as_one(tmp_path, monkeypatch):
    def source(value):
        parts = {name: datasets.Dataset.from_dict({"x": [value]}) for name in ("train", "test")}
        return datasets.DatasetDict(parts)

    tfs.write(source(1), tmp_path / "out")
    rename = os.rename

    def fail_in_the_second(old, new):
        if new.endswith("/out/test/manifest.json"):
            raise OSError("planned")
        rename(old, new)

    monkeypatch.setattr(os, "rename", fail_in_the_second)
    with pytest.raises(OSError, match="planned"):
        tfs.write(source(2), tmp_path / "out", overwrite=True)
    assert [tfs.Reader(tmp_path / "out" / name)[0]["x"] for name in ("train", "test")] == [1, 1]
    with pytest.raises(ValueError, match="has the splits train, test, so leave out `splits`"):
        tfs.write(source(2), tmp_path / "other", splits=SPLITS)


def test_write_to_returns_the_records_of_all_the_splits(tmp_path):
    records = tf.data.Dataset.range(100).map(tfs.serialize_example)
    written = records.apply(tfs.write_to(tmp_path / "out", splits=SPLITS))
    assert sorted(written.as_numpy_iterator()) == sorted(reference.examples({"x": range(100)}))


def test_a_dict_of_splits_is_told_how_to_write_them(tmp_path):
    import pandas as pd

    for make in (dict, pd.DataFrame):
        data = {"train": make({"x": np.arange(9)}), "val": make({"x": np.arange(2)})}
        with pytest.raises(ValueError, match=r"has 9 rows.*A dict holds features.*`splits`"):
            tfs.write(data, tmp_path / "out")
