"""Reader's four forms, its options, and outputs that are read together."""

import collections
import datetime
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import duckdb
import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import reference
import scipy.sparse
import tensorflow as tf
from strategies import plain
from sweeps import heavy

import tf_serialize as tfs

TABLE = pa.table(
    {
        "id": pa.array([0, 1, 2], pa.uint8()),
        "name": ["é", None, ""],
        "blob": [b"\xff\0", b"", b"x" * 600],
        "tags": [[1, 2], None, []],
        "deep": [[["a"], []], [], [["b", "c"]]],
        "in": pa.array([{"xy": [1, 2]}, {"xy": None}, {"xy": [5, 6]}]).cast(
            pa.struct([("xy", pa.list_(pa.float32(), 2))])
        ),
    }
)


def reader_of(data, path, **options):
    tfs.write(data, path, sync=False, overwrite=True, **options)
    return tfs.Reader(path)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return reader_of(TABLE, tmp_path_factory.mktemp("table"), num_shards=2)


def test_a_row(reader):
    first, second, last = reader[0], reader[np.int32(1)], reader[-1]
    assert type(first["id"]) is np.uint8 and (first["name"], last["name"]) == ("é", "")
    assert [row["blob"] for row in reader] == TABLE["blob"].to_pylist()
    assert second["name"] is second["tags"] is second["in"]["xy"] is None
    np.testing.assert_array_equal(first["tags"], np.int64([1, 2]), strict=True)
    np.testing.assert_array_equal(last["in"]["xy"], np.float32([5, 6]), strict=True)
    assert first["deep"].to_list() == [["a"], []] and len(last["tags"]) == 0
    assert [row["id"] for row in reader.__getitems__([2, 0, 2])] == [2, 0, 2]


@pytest.mark.parametrize(
    "index", [slice(None), slice(1, 99), slice(None, None, -2), slice(2, 1), [2, 0, 2], [-1], []]
)
def test_a_batch(reader, index):
    rows = np.arange(3)[index]
    batch, expected = reader[index], TABLE.take(pa.array(rows))
    np.testing.assert_array_equal(batch["id"], np.uint8(rows), strict=True)
    assert batch["blob"].dtype == object and batch["blob"].tolist() == expected["blob"].to_pylist()
    assert batch["name"].mask.tolist() == expected["name"].is_null().to_pylist()
    assert batch["tags"].to_list() == expected["tags"].to_pylist()
    assert batch["tags"].present.tolist() == expected["tags"].is_valid().to_pylist()
    assert batch["in"]["xy"].tolist() == [r["xy"] or [None] * 2 for r in expected["in"].to_pylist()]


@pytest.mark.parametrize(
    ("index", "error"),
    [
        *((index, IndexError) for index in (3, -4, 2**70, [0, 3], np.uint64([2**64 - 1]))),
        *((index, TypeError) for index in ("id", 1.0, [[0]], [True, False, True], None)),
    ],
)
def test_a_bad_index(reader, index, error):
    with pytest.raises(error):
        reader[index]


def test_arrow_is_the_table_that_was_written(reader):
    assert reader.to_arrow().equals(TABLE)
    assert pl.DataFrame(reader)["tags"].to_list() == [[1, 2], None, []]
    assert duckdb.sql("SELECT sum(id), count(name) FROM reader").fetchall() == [(3, 2)]


def test_times_come_back_as_times(tmp_path):
    when = datetime.datetime(1969, 7, 20, 20, 17)
    kinds = [pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("ns"), pa.date32(), pa.date64()]
    columns = {str(kind): pa.array([when, None], kind) for kind in kinds}
    columns |= {str(k): pa.array([when.time(), None], k) for k in (pa.time32("s"), pa.time64("ns"))}
    columns["waits"] = pa.array([[datetime.timedelta(days=-1)], []], pa.list_(pa.duration("s")))
    table = pa.table(dict(sorted(columns.items())))
    assert reader_of(table, tmp_path).to_arrow().equals(table)
    arrays = {"h": np.array([when], "M8[h]"), "M": np.array([when], "M8[M]")}
    rows = reader_of(arrays | {"d": np.array([3], "m8[10s]")}, tmp_path).to_arrow().to_pylist()
    expected = {"h": when.replace(minute=0), "M": datetime.date(1969, 7, 1)}
    assert rows == [expected | {"d": datetime.timedelta(seconds=30)}]


def test_strings_are_text_only_if_all_of_them_were(tmp_path):
    batches = [
        {"a": ["x"], "b": ["x"], "c": np.array([b"x"])},
        {"a": ["y"], "b": [b"\xff"], "c": [b"y"]},
    ]
    types = reader_of(batches, tmp_path, batched=True).to_arrow().schema.types
    assert types == [pa.string(), pa.binary(), pa.binary()]


def test_structures_come_back(tmp_path):
    point = collections.namedtuple("Point", ["row", "column"])
    data = ({"p": point(np.arange(2), np.arange(2) + 5)}, np.array([True, False]))
    reader = reader_of(data, tmp_path)
    assert reader[1] == ({"p": (1, 6)}, False) and reader[1][0]["p"].column == 6
    assert pickle.loads(pickle.dumps(reader))[1] == reader[1]
    assert reader.to_arrow().to_pylist()[1] == {"x": {"p": {"row": 1, "column": 6}}, "y": False}
    assert reader_of(np.arange(3), tmp_path)[1:].tolist() == [1, 2]


def test_sparse_features_are_their_stored_keys(tmp_path):
    matrix = scipy.sparse.csr_matrix(np.float32([[0, 1, 2], [0, 0, 0]]))
    reader = reader_of({"s": matrix}, tmp_path)
    stored = {"sparse_indices_0": [[1, 2], []], "sparse_values": [[1, 2], []]}
    assert {key: value.to_list() for key, value in reader[:]["s"].items()} == stored
    assert reader[0]["s"]["sparse_values"].tolist() == [1, 2]
    assert reader.to_arrow()["s"].to_pylist()[1] == {"sparse_indices_0": [], "sparse_values": []}
    sparse = reader.dataset(2).get_single_element()["s"]
    np.testing.assert_array_equal(tf.sparse.to_dense(sparse), matrix.toarray())


@pytest.mark.parametrize("sequences", [[], ["image"]])
def test_rows_of_different_shapes(tmp_path, sequences):
    rows = tf.data.Dataset.range(1, 4).map(
        lambda n: {"image": tf.reshape(tf.range(n * (4 - n) * 2), [n, 4 - n, 2]), "n": n}
    )
    rows = rows.map(lambda row: row | {"image": tf.ensure_shape(row["image"], [None, None, 2])})
    reader = reader_of(rows, tmp_path, sequences=sequences)
    images = [row["image"].numpy() for row in rows]
    for row, image in zip(reader, images, strict=True):
        np.testing.assert_array_equal(row["image"], image, strict=True)
    assert reader[:]["image"].to_list() == [image.tolist() for image in images]
    assert reader.to_arrow()["image"].to_pylist() == [image.tolist() for image in images]
    assert list(map(plain, reader.dataset())) == list(map(plain, rows))
    assert list(map(plain, reader.dataset(2))) == list(map(plain, tfs.read(tmp_path, batch_size=2)))


@pytest.mark.parametrize("form", ["batches", "dataset"])
def test_pad(reader, form):
    def first(size=3, **options):
        return tf.nest.map_structure(
            lambda value: value.numpy() if isinstance(value, tf.Tensor) else value,
            next(iter(getattr(reader, form)(size, **options))),
        )

    a, empty, asked = ("a", "", "?") if form == "batches" else (b"a", b"", b"?")
    batch = first(pad=True)
    assert all(type(value) is np.ndarray for value in tf.nest.flatten(batch))
    assert batch["tags"].tolist() == [[1, 2], [0, 0], [0, 0]] and batch["name"][1] == empty
    assert batch["deep"][0].tolist() == [[a, empty], [empty, empty]]
    assert first(1, pad=True)["deep"].shape == (1, 2, 1)
    batch = first(pad={"tags": -1, "name": "?", "in": np.inf})
    assert batch["tags"].tolist() == [[1, 2], [-1, -1], [-1, -1]] and batch["name"][1] == asked
    assert batch["in"]["xy"].tolist() == [[1, 2], [np.inf] * 2, [5, 6]]
    assert not isinstance(batch["deep"], np.ndarray)


def test_columns_and_label(reader):
    some = tfs.Reader(reader.files, columns=["in"])
    assert some[0].keys() == {"in"} and "id" not in repr(some.schema)
    features, label = next(some.batches(2, label="id"))
    assert features.keys() == {"in"} and label.tolist() == [0, 1]
    assert some.dataset(2, label="id").element_spec[1] == tf.TensorSpec([None], tf.uint8)
    assert next(reader.batches(2, label=["id", "name"]))[1].keys() == {"id", "name"}


@pytest.mark.parametrize("form", ["batches", "dataset"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "`batch_size` must be at least 1"),
        ({"shard": (2, 2)}, r"`shard\[0\]` must be from 0 to 1"),
        ({"shard": 2}, "`shard` is a pair"),
        ({"start": 4}, "`start` must be from 0 to 3"),
        ({"seed": None}, "`seed` must be an integer"),
        ({"epoch": -1}, "`epoch` must be at least 0"),
        ({"label": "nope"}, "`label` names 'nope'"),
        ({"pad": {"nope": 0}}, "`pad` names 'nope'"),
        ({"pad": {"tags": 0.5}}, "`pad` has 0.5 for 'tags'"),
        ({"pad": {"name": 0}}, "`pad` has 0 for 'name'"),
        ({"pad": -1}, "`pad` is True or a dict"),
    ],
)
def test_bad_options_are_refused_at_once(reader, form, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(reader, form)(**{"batch_size": 2} | options)


def test_an_output_with_no_rows(tmp_path):
    reader = reader_of(TABLE[:0], tmp_path, compression="gzip")
    assert (len(reader), list(reader), list(reader.batches(2, shuffle=True))) == (0, [], [])
    assert list(reader.dataset(2, shuffle=True)) == [] and reader.to_arrow().num_rows == 0


def test_write_takes_what_a_reader_yields(reader, tmp_path):
    for data in (reader[:], reader.batches(1), reader, reader.to_arrow(), reader.dataset()):
        batched = isinstance(data, collections.abc.Iterator) or None
        files = tfs.write(data, tmp_path, batched=batched, overwrite=True, num_shards=2).files
        assert reference.stock_records(files) == reference.stock_records(reader.files)
    records = tfs.serialize_example(reader[[0, 2, 1]]).numpy().tolist()
    assert records == reference.stock_records(reader.files)


def test_ragged():
    ragged = tfs.Ragged(tfs.Ragged([1, 2, 3], [0, 1, 3]), [0, 2, 2, 2], [True, False, True])
    assert ragged.to_list() == [[[1], [2, 3]], None, []] and ragged[1:].to_list() == [None, []]
    assert ragged[0][-1].tolist() == [2, 3] and len(ragged) == 3
    with pytest.raises(IndexError):
        ragged[3]
    for splits, present in [([1, 3], None), ([0, 2], None), ([0, 4, 3], None), ([0, 3], [1])]:
        with pytest.raises(ValueError, match="must"):
            tfs.Ragged([1, 2, 3], splits, present)


def test_outputs_with_added_columns_or_ragged_for_dense_read_as_one(tmp_path):
    tfs.write({"id": [1], "v": np.array([[1, 2]]), "odd": [1]}, tmp_path / "a")
    tfs.write(
        {"id": [2, 3], "v": [[3], []], "odd": ["x", "y"], "new": {"n": [7, 8]}}, tmp_path / "b"
    )
    paths, columns = [tmp_path / "a", tmp_path / "b"], ["id", "v", "new"]
    reader = tfs.Reader(paths, columns=columns)
    assert reader[:]["v"].to_list() == [[1, 2], [3], []]
    assert reader[:]["new"]["n"].tolist() == [None, 7, 8]
    stock = tfs.read(paths, columns=columns, batch_size=3).get_single_element()
    assert plain(stock) == plain(reader.dataset(3).get_single_element())
    for read in (tfs.Reader, tfs.read):
        with pytest.raises(
            ValueError, match=r"'odd' is int64 \(\) in .*/a, but string \(\) in .*/b"
        ):
            read(paths)


@pytest.mark.parametrize("other", [np.zeros((1, 2)), np.zeros((1, 2), np.uint64), [[[1], []]]])
def test_other_differences_are_named(tmp_path, other):
    tfs.write({"v": np.zeros((1, 2), int)}, tmp_path / "a")
    tfs.write({"v": other}, tmp_path / "b")
    with pytest.raises(ValueError, match="the column 'v'"):
        tfs.Reader(tmp_path / "*")


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("foreign", [False, heavy(True)])
def test_other_processes(tmp_path, method, foreign):
    code = """
import multiprocessing, operator, sys, tf_serialize as tfs
reader = tfs.Reader(sys.argv[1])
batches = reader.batches(10_000)
before = next(batches)["i"].sum()
context = multiprocessing.get_context(sys.argv[2])
with context.Pool(2) as pool:
    print(*(row["i"] for row in pool.starmap(operator.getitem, [(reader, 7), (reader, -1)])))
child = multiprocessing.get_context("fork").Process(
    target=lambda: print(before + sum(batch["i"].sum() for batch in batches)))
child.start()
child.join()
"""
    count = 600_000
    (path,) = tfs.write({"i": np.arange(count)}, tmp_path / "out", sync=False).files
    path = shutil.copy(path, tmp_path / "foreign") if foreign else path
    assert len(pickle.dumps(tfs.Reader(path))) < 1000
    printed = reference.run_python(code, path, method).stdout.split()
    assert printed == ["7", str(count - 1), str(sum(range(count)))]


def test_threads_share_a_reader(tmp_path):
    reader = reader_of({"s": np.arange(5000).astype(str)}, tmp_path, shard_bytes=20_000)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(reader.__getitem__, range(0, 5000, 7)))
    assert [int(row["s"]) for row in rows] == list(range(0, 5000, 7))


def test_more_shards_than_descriptors(tmp_path):
    code = """
import resource, sys, tf_serialize as tfs
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
print(*next(tfs.Reader(sys.argv[1]).batches(999)))
"""
    tfs.write(np.arange(700), tmp_path, num_shards=300, sync=False)
    assert reference.run_python(code, tmp_path).stdout.split() == list(map(str, range(700)))


def test_a_url_whose_seek_index_is_missing():
    reader = reader_of(np.arange(50_000), "memory://reader/out", compression="gzip", num_shards=2)
    memory = fsspec.filesystem("memory")
    memory.rm(memory.glob("/reader/out/shard-00001*.seek"))
    assert reader[[49_999, 3, 2]].tolist() == [49_999, 3, 2]
    np.testing.assert_array_equal(reader.dataset(10**6).get_single_element(), np.arange(50_000))
