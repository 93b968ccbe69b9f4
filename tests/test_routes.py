"""One input gives one result, whether it comes as arrays, rows, a frame, Arrow or a Dataset."""

import contextlib
import datetime as dt
import json
import os
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._sources.sink import Sink


class NoSuchFormError(Exception):
    """The route's own types cannot hold the input."""


def as_rows(data):
    return [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]


def as_frame(data):
    def series(column):
        if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biufc":
            return pd.Series(column)
        return pd.Series(list(column), dtype=object)

    return pd.DataFrame({key: series(column) for key, column in data.items()})


def is_dense(column):
    return (
        all(isinstance(row, list | np.ndarray) for row in column)
        and len({len(row) for row in column}) == 1
    )


def as_table(data):
    def array(column):
        if is_dense(column):
            return pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(column))
        return pa.array(column)

    try:
        return pa.table({key: array(column) for key, column in data.items()})
    except (pa.ArrowException, ValueError):
        raise NoSuchFormError from None


def as_tensor(column):
    if isinstance(column, np.ndarray) and column.dtype.kind not in "mM":
        return tf.constant(column)
    if any(isinstance(row, dict) for row in column):
        return {name: as_tensor([row[name] for row in column]) for name in column[0]}
    present = [row is not None for row in column]
    if not all(present):
        some = next(row for row in column if row is not None)
        blank = [] if isinstance(some, list) else some
        return tfs.Masked(as_tensor([blank if row is None else row for row in column]), present)
    flat = tf.nest.flatten(list(column))
    dtype = {int: tf.int64, float: tf.float64, bytes: tf.string, str: tf.string}.get(type(flat[0]))
    if dtype is None:
        raise NoSuchFormError
    is_ragged = isinstance(column[0], list) and not is_dense(column)
    return (tf.ragged.constant if is_ragged else tf.constant)(column, dtype)


def as_dataset(data):
    return tf.data.Dataset.from_tensor_slices({key: as_tensor(c) for key, c in data.items()})


# For each route: the source, and the options that say what it is.
ROUTES = {
    "arrays": lambda data: (data, {}),
    "batches": lambda data: (
        ({key: column[a:b] for key, column in data.items()} for a, b in [(0, 1), (1, None)]),
        {"batched": True},
    ),
    "rows": lambda data: (iter(as_rows(data)), {"batched": False}),
    "frame": lambda data: (as_frame(data), {}),
    "arrow": lambda data: (as_table(data), {}),
    "beside arrow": lambda data: (data | {"id": pa.array(data["id"])}, {}),
    "beside a ragged tensor": lambda data: (data | {"r": as_tensor(data["r"])}, {}),
    "slices": lambda data: (as_dataset(data), {}),
    "dataset of rows": lambda data: (as_dataset(data).filter(lambda _: True), {}),
    "dataset of batches": lambda data: (as_dataset(data).filter(lambda _: True).batch(2), {}),
}
NOON = dt.datetime(2024, 1, 2, 12)
NOON_S = 1704196800
TINY = float(np.float32(1e-40))
# For each input: its column, the options, and the values that a record must hold.
INPUTS = {
    "int8": (np.int8([1, -2, 3]), {}, [1, -2, 3]),
    "uint64": (np.uint64([1, 2, 2**64 - 1]), {}, [1, 2, -1]),
    "bool": (np.array([True, False, True]), {}, [1, 0, 1]),
    "float16": (np.float16([0.5, 1, 2]), {}, [0.5, 1.0, 2.0]),
    "bfloat16": (np.array([0.5, 1, 2], ml_dtypes.bfloat16), {}, [0.5, 1.0, 2.0]),
    "complex": (np.complex64([1j, 2, 3]), {}, [np.complex64(v).tobytes() for v in (1j, 2, 3)]),
    "bytes": ([b"a\0", b"", b"\xff"], {}, [b"a\0", b"", b"\xff"]),
    "text": (["é", "", "c"], {}, ["é".encode(), b"", b"c"]),
    "equal lists": ([[1, 2], [3, 4], [5, 6]], {}, [[1, 2], [3, 4], [5, 6]]),
    "matrices": (np.arange(12).reshape(3, 2, 2), {}, np.arange(12).reshape(3, 4).tolist()),
    "ragged": ([[1], [], [2, 3]], {}, [[1], [], [2, 3]]),
    "missing": ([1, None, 3], {}, [1, None, 3]),
    "missing lists": ([[1], None, [2, 3]], {}, [[1], None, [2, 3]]),
    "filled": ([1, None, 3], {"fill_nulls": {"x": -1}}, [1, -1, 3]),
    "dates": ([dt.date(1970, 1, n) for n in (1, 2, 3)], {}, [0, 1, 2]),
    "times of day": ([dt.time(0, 0, n) for n in range(3)], {}, [0, 10**6, 2 * 10**6]),
    "zones": ([NOON.replace(tzinfo=dt.timezone.utc)] * 3, {}, [NOON_S * 10**6] * 3),
    "decimals": ([Decimal("0.5"), Decimal("1.25"), Decimal("2")], {}, [0.5, 1.25, 2.0]),
    "a finer unit": (
        np.array([NOON] * 3, "datetime64[s]"),
        {"schema": {"x": "datetime64[ms]"}},
        [NOON_S * 1000] * 3,
    ),
    "counts as times": (np.int64([1, 2, 3]), {"schema": {"x": "datetime64[s]"}}, [1, 2, 3]),
    "spelled": (np.int64([1, -2, 3]), {"schema": {"x": "string"}}, [b"1", b"-2", b"3"]),
    "denormal": (np.float64([1e-40, 0, 1]), {"schema": {"x": "float32"}}, [TINY, 0.0, 1.0]),
    "wider": (np.int8([1, -2, 3]), {"schema": {"x": "int64"}}, [1, -2, 3]),
    "narrower": ([[1], [], [2, 255]], {"schema": {"x": "uint8"}}, [[1], [], [2, 255]]),
    "as a list": (np.int64([1, 2, 3]), {"schema": {"x": (int, [None])}}, [1, 2, 3]),
    "raw": (np.uint8([1, 2, 3]), {"encodings": {"x": "raw"}}, [b"\1", b"\2", b"\3"]),
    "classes": (np.int64([1, -1, 0]), {"class_names": {"x": ["a", "b"]}}, [1, -1, 0]),
    "after float32": (np.int64([1, 2, 3]), {"after": np.float32([0.5])}, [1.0, 2.0, 3.0]),
    "after int8": (np.float64([1, 2, 3]), {"after": np.int8([1])}, [1, 2, 3]),
    "after lists": ([[1, 2], [3, 4], [5, 6]], {"after": [[7]]}, [[1, 2], [3, 4], [5, 6]]),
}
REFUSED = {
    "too large": (np.int64([1, 256, 3]), {"schema": {"x": "uint8"}}, "row 1: it holds 256"),
    "fraction": (np.float64([1, 2, 2.5]), {"after": np.int8([1])}, "row 2: it holds 2.5"),
    "rounded": (np.int64([1, 2**24 + 1, 3]), {"after": np.float32([1])}, "row 1: it holds 1677"),
    "no class": (np.int64([0, 1, 2]), {"class_names": {"x": ["a", "b"]}}, "row 2: it holds 2"),
    "no unit": (np.int64([1, 2, 3]), {"after": [NOON]}, "row 0: it is int64"),
    "length": ([[1], [2, 3], [4]], {"schema": {"x": (int, [1])}}, "row 1: it has a list of 2"),
    "text": (["a", "b", "c"], {"schema": {"x": int}}, "row 0: it is string"),
}


def write(route, column, options, path):
    """Writes the column between two others, whose order is not the sorted one."""
    options = dict(options)
    if "after" in options:
        earlier = {"x": options.pop("after"), "r": [[0]], "id": [0]}
        tfs.write(earlier, path, schema={"r": (int, [None])}, sync=False)
    source, own = ROUTES[route]({"x": column, "r": [[1], [], [2, 3]], "id": np.arange(3)})
    return tfs.write(source, path, append=True, sync=False, **options, **own)


def described(manifest, route):
    schema = json.loads(manifest.schema.to_json())
    if route == "slices" or route.startswith("dataset"):
        # TensorFlow's strings are bytes.
        schema["features"]["x"].pop("text", None)
    return schema


@pytest.mark.parametrize("name", INPUTS)
def test_every_route_gives_the_same_schema_and_records(tmp_path, name):
    column, options, stored = INPUTS[name]
    stored = [np.int64([]) if value == [] else value for value in stored]
    rows = as_rows({"x": stored, "r": [[1], np.int64([]), [2, 3]], "id": range(3)})
    expected = [reference.example({k: v for k, v in row.items() if v is not None}) for row in rows]
    manifests = {}
    for route in ROUTES:
        with contextlib.suppress(NoSuchFormError):
            manifests[route] = write(route, column, options, tmp_path / route)
    assert len(manifests) >= 6
    for route, manifest in manifests.items():
        assert reference.stock_records(manifest.files)[-3:] == expected, route
        assert described(manifest, route) == described(manifests["arrays"], route), route


@pytest.mark.parametrize("name", REFUSED)
def test_every_route_refuses_the_same_row(tmp_path, name):
    column, options, problem = REFUSED[name]
    for route in ROUTES:
        with pytest.raises(ValueError, match=f"'x', {problem}"):
            write(route, column, options, tmp_path / route)
        assert (
            len(tfs.Reader(tmp_path / route)) == 1
            if "after" in options
            else not os.listdir(tmp_path)
        )


@pytest.mark.parametrize("route", ["arrays", "batches", "rows", "frame", "beside arrow"])
def test_python_objects_have_one_form(tmp_path, route):
    images = [np.ones((2, 3), np.uint8), np.zeros((0, 4), np.uint8), np.ones((1, 1), np.uint8)]
    boxes = [[{"a": 1}], [], [{"a": 2}, {"a": 3}]]
    write(route, images[::2] + images[:1], {}, tmp_path / "images")
    np.testing.assert_array_equal(tfs.Reader(tmp_path / "images")[1]["x"], images[2], strict=True)
    write(route, boxes, {}, tmp_path / "boxes")
    assert tfs.Reader(tmp_path / "boxes")[:]["x"]["a"].to_list() == [[1], [], [2, 3]]


def test_arrows_bool8_is_bool(tmp_path):
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([2, 0, None], pa.int8()))
    tfs.write(pa.table({"x": flags}), tmp_path)
    batch = tfs.Reader(tmp_path)[:]["x"]
    assert batch.dtype == bool and batch.tolist() == flags.to_pylist()


@pytest.mark.parametrize("sequences", [(), ["s"]])
@pytest.mark.parametrize("shape", [[2, 3], [None, None]])
def test_a_sparse_tensor_is_cast_and_keeps_its_form(tmp_path, sequences, shape):
    sparse = tf.SparseTensor([[2, 1, 0], [0, 1, 2], [0, 0, 1]], np.int64([7, 8, 9]), [3, 2, 3])
    floats = tf.cast(sparse, tf.float32)
    spec = {"s": tf.SparseTensorSpec([None, *shape], tf.float32)}
    schema = tfs.Schema.from_spec(spec, sequences=sequences)
    expected = schema.serialize({"s": floats}).numpy().tolist()
    rows = tf.data.Dataset.from_tensor_slices({"s": tf.sparse.reorder(sparse)})
    rows = rows.filter(lambda _: True)
    for name, source in {"batch": {"s": sparse}, "rows": rows, "batches": rows.batch(2)}.items():
        options = {"batched": False} if name == "rows" else {}
        manifest = tfs.write(source, tmp_path / name, schema=schema, **options)
        assert reference.stock_records(manifest.files) == expected


@pytest.mark.parametrize("signature", [None, [None, None]])
def test_rows_of_a_dataset_that_differ_in_shape_are_cast(tmp_path, signature):
    images = [np.ones((2, 3), np.int64), np.zeros((1, 4), np.int64)]
    rows = tf.data.Dataset.from_generator(
        lambda: iter(images), output_signature=tf.TensorSpec(signature, tf.int64)
    )
    tfs.write(rows, tmp_path, schema={"x": "uint8"}, batched=False)
    for row, image in zip(tfs.Reader(tmp_path), images, strict=True):
        np.testing.assert_array_equal(row, image.astype(np.uint8), strict=True)


def test_a_dataset_that_needs_no_cast_stays_in_the_graph(tmp_path, monkeypatch):
    rows = tf.data.Dataset.range(5).map(lambda n: {"n": tf.cast(n, tf.int32), "v": tf.ones([n])})
    monkeypatch.setattr(Sink, "append", None)
    tfs.write(rows, tmp_path, schema={"n": "int64"})
    tfs.write(rows, tmp_path, append=True)
    np.testing.assert_array_equal(tfs.Reader(tmp_path)[:]["n"], [*range(5)] * 2, strict=True)


@pytest.mark.parametrize("start", [tfs.Writer, tfs.write_to])
def test_a_misspelt_option_names_the_nearest(tmp_path, start):
    with pytest.raises(TypeError, match=r"no option 'compresion'. Did you mean 'compression'\?"):
        start(tmp_path / "out", compresion="gzip")
    assert not os.listdir(tmp_path)
