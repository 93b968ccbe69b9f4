"""What goes in comes out, or is refused with the way to have it accepted."""

import datetime
import os
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._sources import rows as row_source

IDS = [12345678901234567, 12345678901234568]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(params=["one block", "a block for each row"])
def blocks(request, monkeypatch):
    if request.param != "one block":
        monkeypatch.setattr(row_source, "BLOCK_BYTES", 0)


def back(data, path, **options):
    tfs.write(data, path, sync=False, overwrite=not options.get("append"), **options)
    return tfs.Reader(path)


def column(data, path, **options):
    return back(data, path, **options).to_arrow()["v"].to_pylist()


def rows(*values):
    return [{"v": value} for value in values]


def refused(data, path, message, **options):
    with pytest.raises((ValueError, TypeError), match=message):
        tfs.write(data, path, **options)
    assert not os.listdir(path.parent)


def test_ids_with_a_gap(out):
    ids = [123456789, None, 123456790]
    assert column(pd.DataFrame({"v": ids}), out) == ids


def test_decimals(out):
    ids = pa.table({"v": pa.array(map(Decimal, IDS), pa.decimal128(38, 0))})
    refused(ids, out, r"'v', row 0: .*schema=\{'v': 'int64'\}")
    assert column(ids, out, schema={"v": "int64"}) == IDS
    price = Decimal("19.99")
    for data in (pa.table({"v": [price]}), rows(price), pd.DataFrame({"v": [price]})):
        assert column(data, out) == [19.99]
        assert column(data, out, schema={"v": "string"}) == ["19.99"]


@pytest.mark.parametrize("given_as", [list, iter])
@pytest.mark.parametrize(
    "values",
    [
        (datetime.datetime(2020, 1, 1), datetime.timedelta(1)),
        (datetime.timedelta(1), 5),
        (np.datetime64("2500-01-01", "s"), np.datetime64(1, "ns")),
        (
            datetime.datetime(2020, 1, 1),
            datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc),
        ),
        (1, b"1"),
    ],
)
def test_values_with_no_common_type_are_refused_in_any_order(out, blocks, given_as, values):
    for order in (values, values[::-1]):
        refused(given_as(rows(*order)), out, r"'v'.*row \d|row \d.*'v'")


@pytest.mark.parametrize(
    "values", [(2**53 + 1, 0.5), (2**63, -1), (1, "1"), (True, 2), (False, 0.5)]
)
def test_values_that_only_json_holds_together_are_kept_in_any_order(out, blocks, values):
    for order in (values, values[::-1]):
        with pytest.warns(UserWarning, match="'v' is stored as JSON"):
            assert repr(list(back(rows(*order), out))) == repr(rows(*order))


def test_values_with_a_common_type(out, blocks):
    counts = back(rows(np.uint8(1), np.uint64(2**64 - 1)), out)[:]["v"]
    assert counts.dtype == np.uint64 and counts.tolist() == [1, 2**64 - 1]
    times = [np.datetime64("2500-01-01", "D"), np.datetime64("2001-02-03T04:05:06.007", "ms")]
    assert column(iter(rows(*times)), out) == [time.astype("M8[ms]").item() for time in times]


@pytest.mark.parametrize("gap", [np.datetime64("NaT"), np.datetime64("NaT", "s")])
def test_nat_among_times_of_another_unit_is_missing(out, blocks, gap):
    time = datetime.datetime(2020, 1, 1, 12, 0, 0, 5)
    refused({"v": [[time, gap]]}, out, "'v', row 0: .*fill_nulls")
    assert column(rows(time, gap), out) == [time, None]
    assert column(rows(time, gap), out, fill_nulls={"v": time}) == [time, time]


def test_times_that_are_declared_as_integers_share_a_unit(out, blocks):
    times = [datetime.date(2020, 1, 1), np.datetime64("2020-01-01T00:00:01")]
    files = back(rows(*times), out, schema={"v": "int64"}).files
    assert reference.stored_values(files) == [{"v": [pd.Timestamp(t).timestamp()]} for t in times]


def test_times_that_are_declared_as_text_are_not_spelled_as_counts(out, blocks):
    day = datetime.date(2020, 1, 1)
    time = datetime.datetime(2020, 1, 1, 2, 3, 4, 5, datetime.timezone.utc)
    as_text = {"schema": {"v": "string"}}
    expected = [day.isoformat(), time.isoformat().replace("+00:00", "Z"), "never"]
    assert column(rows(day, time, "never"), out, **as_text) == expected
    assert column(pa.table({"v": [day, None]}), out, **as_text) == [day.isoformat(), None]


@pytest.mark.parametrize("make", [np.ma.asarray, pa.array])
@pytest.mark.parametrize(
    ("dtype", "filler"),
    [
        ("M8[D]", datetime.datetime(2021, 1, 1, 12)),
        ("M8[ns]", datetime.datetime(9999, 1, 1)),
        ("float32", 1e300),
        ("bool", 7),
        ("int64", datetime.date(2021, 1, 1)),
    ],
)
def test_a_filler_that_its_column_would_change_is_refused(out, make, dtype, filler):
    values = make(np.ma.array(np.zeros(2, dtype), mask=[False, True]))
    refused({"v": values}, out, "`fill_nulls` has .* for 'v'", fill_nulls={"v": filler})


@pytest.mark.parametrize(
    "filler",
    [
        datetime.time(1, 2, 3),
        datetime.date(2021, 1, 1),
        datetime.timedelta(1),
        datetime.datetime(2021, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=9))),
    ],
)
def test_each_of_arrows_times_can_be_filled(out, filler):
    table = pa.table({"v": [filler, None]})
    assert column(table, out, fill_nulls={"v": filler}) == [filler, filler]


@pytest.mark.parametrize("nest", [list, lambda times: [{"t": time} for time in times]])
def test_times_nested_in_a_frame_are_not_given_the_type_of_the_first(out, nest):
    day, time = datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 1, 5)
    zoned = day.replace(tzinfo=datetime.timezone.utc)
    refused(pd.DataFrame({"v": [nest([zoned, time])]}), out, "'v(/t)?', row 0: .*other values")
    for given, times in [([day.date(), time], [day, time]), ([pd.Timestamp(1)],) * 2]:
        row = column(pd.DataFrame({"v": [nest(given), None]}), out)[0]
        assert row == nest(times)


@pytest.mark.parametrize("unit", ["s", "ms"])
def test_timestamps_beside_dates_keep_their_time_of_day(out, unit):
    day, time = datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 1, 5)
    dates = pa.table({"v": pa.array([day.date()], pa.date64())})
    times = pa.table({"v": pa.array([time], pa.timestamp(unit))})
    assert column([times, dates], out) == [time, day]
    assert column([dates, times], out) == [day, time]
    assert column(dates, out) == [day.date()]
    assert column(times, out, append=True) == [day, time]


@pytest.mark.parametrize(("dtype", "value", "zero"), [("int64", 3, 0), ("string", "a", "")])
def test_a_list_of_only_nulls_is_filled_as_its_declared_type(out, blocks, dtype, value, zero):
    options = {"schema": {"v": dtype}, "fill_nulls": True, "batched": False}
    assert column(rows([None], [value]), out, **options) == [[zero], [value]]


def test_a_period_is_refused(out):
    refused(pd.DataFrame({"v": pd.period_range("2024-01", periods=2, freq="M")}), out, "timestamp")


def test_an_index_of_times_is_a_column(out):
    frame = pd.DataFrame({"v": [1, 2]}, pd.date_range("2024-01-01", periods=2))
    pd.testing.assert_frame_equal(back(frame, out).to_pandas(), frame.reset_index())


def test_a_value_that_the_reading_schema_cannot_hold(out):
    tfs.write({"v": np.float32([1, 1e6])}, out)
    with pytest.raises((OSError, ValueError), match=r"record 1: feature 'v' holds 1e\+06"):
        tfs.Reader(out, schema={"v": "float16"})[:]
    with pytest.raises(tf.errors.InvalidArgumentError, match="float16"):
        list(tfs.read(out, schema={"v": "float16"}))


def test_a_reader_is_a_faithful_source(out, tmp_path):
    image = tmp_path / "in" / "dog" / "1.png"
    image.parent.mkdir(parents=True)
    image.write_bytes(b"\x89PNG")
    data = {
        "raw": np.float16([[1, 2]]),
        "text": ["é"],
        "when": np.array(["2024-01-01"], "M8[ms]"),
        "kind": [1],
    }
    outputs = [
        tfs.write(data, tmp_path / "a", encodings={"raw": "raw"}, class_names={"kind": list("xy")}),
        tfs.write(tmp_path / "in", tmp_path / "b", columns=["image", "label"]),
    ]
    for first in outputs:
        for options in ({}, {"shuffle": True}, {"columns": list(tfs.Reader(first.files)[0])}):
            copy = back(tfs.Reader(first.files), out, **options)
            assert copy.schema.to_json() == first.schema.to_json()
            assert reference.stock_records(copy.files) == reference.stock_records(first.files)


def test_a_reader_may_be_the_source_of_its_own_overwrite(out):
    reader = back({"v": np.arange(50_000), "w": np.arange(50_000) / 7}, out, num_shards=3)
    assert column(reader, out, columns=["v"], compression="gzip") == list(range(50_000))


@pytest.mark.parametrize("as_files", [False, True])
def test_an_append_renumbers_classes(out, tmp_path, as_files):
    tfs.write({"v": [0, 1]}, out, class_names={"v": ["bird", "dog"]})
    other = back({"v": [0, 1, -1]}, tmp_path / "other", class_names={"v": ["dog", "fish"]})
    joined = back(other.files if as_files else other, out, append=True)
    assert joined.schema.class_names == {"v": ["bird", "dog", "fish"]}
    assert joined[:]["v"].tolist() == [0, 1, 1, 2, -1]


def test_outputs_whose_classes_differ_are_not_read_as_one(tmp_path):
    tfs.write({"v": [0, 1]}, tmp_path / "a", class_names={"v": ["bird", "dog"]})
    tfs.write({"v": [0, 1]}, tmp_path / "b", class_names={"v": ["dog", "fish"]})
    with pytest.raises(ValueError, match=r"'v'.*classes"):
        tfs.Reader(tmp_path / "*")


@pytest.mark.parametrize(
    "make", [dict, pa.table, tf.data.Dataset.from_tensor_slices, lambda d: rows(*d["v"])]
)
def test_class_names(out, make):
    names = {"v": ["a", "b"]}
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=r"['`]v['`]"):
        tfs.write(make({"v": [0, 2]}), out, class_names=names)
    refused(make({"v": [0.5]}), out, "class_names.* is for integers", class_names=names)
    refused(make({"w": [0], "v": [0]}), out, "'x'", class_names={"x": ["a"]})
    assert back(make({"v": [1, 0]}), out, class_names=names).schema.class_names == names


@pytest.mark.parametrize("shapes", [[(3, 5), (3, 2)], [(2, 3, 3), (4, 1, 3), (2, 3, 3)]])
def test_arrays_whose_size_varies_come_back_as_arrays(out, blocks, shapes):
    arrays = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
    reader = back(iter(rows(*arrays)), out, batched=False)
    for number, array in enumerate(arrays):
        for got in (reader[number]["v"], reader.to_pandas()["v"][number]):
            assert isinstance(got, np.ndarray)
            np.testing.assert_array_equal(got, array, strict=True)


def test_a_frame_comes_back_as_it_was_written(out):
    frame = pd.DataFrame(
        {
            "z": pd.array([2**60 + 1, None, 3], "Int64"),
            "size": pd.Categorical(["m", None, "s"], ["s", "m", "xl"], ordered=True),
            "code": pd.Categorical([7, 5, 7]),
            "name": ["é", "", None],
            "when": pd.to_datetime(["2024-03-01", None, "1900-01-01"]).tz_localize("Asia/Tokyo"),
            "wait": pd.to_timedelta([1, 2, None], "h"),
            "flag": pd.array([True, None, False], "boolean"),
            "a": [0.1, np.nan, 1e-300],
            "small": np.int8([1, 2, 3]),
        }
    )
    pd.testing.assert_frame_equal(back(frame, out).to_pandas(), frame)


def test_an_append_takes_every_value_that_fits(out):
    times = pd.Series(pd.to_datetime(["2024-01-01 00:00:00.000001"]))
    tfs.write(pd.DataFrame({"text": ["a"], "id": [7], "t": times.astype("M8[us]")}), out)
    later = {"text": [np.nan] * 2, "id": [8, np.nan], "t": [*times.astype("M8[ns]")] * 2}
    table = back(pd.DataFrame(later).astype({"t": "M8[ns]"}), out, append=True).to_arrow()
    assert table.to_pydict() == {"text": ["a", None, None], "id": [7, 8, None], "t": [*times] * 3}
    assert table.schema.types[1:] == [pa.int64(), pa.timestamp("us")]
    finer = pd.DataFrame({"t": times.astype("M8[ns]") + pd.Timedelta(1)})
    with pytest.raises(ValueError, match="'t', row 0"):
        tfs.write(finer, out, append=True)


def test_a_relation_with_a_column_named_height(out):
    reader = back(duckdb.sql("SELECT 180 AS height"), out, progress=True)
    assert reader[:]["height"].tolist() == [180]
