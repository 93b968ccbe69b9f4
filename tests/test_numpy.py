import numpy as np
import pytest
import reference
import scipy.sparse
import tensorflow as tf
from strategies import Batch, batches, plain
from sweeps import sweep

import tf_serialize as tfs


@pytest.fixture
def written(tmp_path):
    def write(data, **options):
        manifest = tfs.write(data, tmp_path / "out", overwrite=True, sync=False, **options)
        return reference.stock_records(manifest.files)

    return write


def objects(*rows):
    array = np.empty(len(rows), object)
    array[:] = rows
    return array


GRID = np.arange(24).reshape(4, 3, 2) * 1000
TEXT = ["", "a", "é列😀", "a\0b"]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (GRID, GRID),
        (GRID.astype(">i4"), GRID),
        (np.asfortranarray(GRID), GRID),
        (GRID[::-1, :, ::2], GRID[::-1, :, ::2]),
        (np.broadcast_to(7, (3, 2)), np.full((3, 2), 7)),
        (np.frombuffer(b"\0" + GRID.tobytes(), GRID.dtype, offset=1), GRID.ravel()),
        (np.array([2, 0], np.uint8).view(bool), [1, 0]),
        (np.zeros((2, 0), np.float16), np.zeros((2, 0))),
        (np.array([1 + 2j]), [np.array([1 + 2j])]),
        (np.array(TEXT), TEXT),
        (np.array(TEXT, ">U5").reshape(2, 2), [TEXT[:2], TEXT[2:]]),
        (np.array([b"a\0b", b""]), [b"a\0b", b""]),
        (np.array([b"a\0", b"\0\0"], "V2"), [b"a\0", b"\0\0"]),
        (objects("é", b"\xff\0", np.bytes_(b"n")), ["é", b"\xff\0", b"n"]),
        (objects(np.int8([1, 2]), np.int8([]), [3]), [[1, 2], np.int64([]), [3]]),
        (objects(["a"], ["b", "c"]), [["a"], ["b", "c"]]),
        (np.array(["1970-01-02"], "M8[h]"), [24]),
        (np.array([5], ">m8[s]"), [5]),
        ([np.timedelta64(-5, "s")], [-5]),
    ],
)
def test_every_kind_of_array(written, array, expected):
    assert written({"k": array}) == reference.examples({"k": expected})


def dense_part(batch):
    return Batch(
        batch.rows, {k: c for k, c in batch.cases.items() if isinstance(c.value, tf.Tensor)}
    )


@sweep(0.3, batch=batches(sequences=True, smallest_dim=1).map(dense_part).filter(lambda b: b.cases))
def test_arrays_give_the_same_records_as_tensors(tmp_path, batch):
    arrays = {key: value.numpy() for key, value in batch.values.items()}
    options = {"encodings": batch.encodings, "sequences": batch.sequences, "sync": False}
    manifest = tfs.write(arrays, tmp_path, **options)
    assert reference.stock_records(manifest.files) == list(batch.expected(bool(batch.sequences)))


def test_structures_come_back(tmp_path):
    table = np.array(
        [(1, ("a", [1, 2])), (2, ("bc", [3, 4]))],
        [("id", "i2"), ("in", [("s", "U2"), ("v", "f4", 2)])],
    )
    tfs.write((table, np.array([True, False])), tmp_path)
    inner = {"s": tf.constant(["a", "bc"]), "v": tf.constant([[1.0, 2], [3, 4]])}
    expected = ({"id": tf.constant([1, 2], tf.int16), "in": inner}, tf.constant([True, False]))
    assert plain(next(iter(tfs.read(tmp_path, batch_size=2)))) == plain(expected)


def test_missing_values(written):
    data = {
        "m": np.ma.array([0, 5], mask=[0, 1]),
        "o": objects(None, ""),
        "t": np.array(["NaT", "1970-01-01"], "M8[s]"),
    }
    assert written(data) == [reference.example({"m": 0}), reference.example({"o": "", "t": 0})]
    assert written(data, fill_nulls={"m": -1}, columns=["m"]) == reference.examples({"m": [0, -1]})
    gaps = {"g": np.ma.array([[1, 2], [3, 4], [5, 6]], mask=[[1, 1], [0, 0], [0, 1]])}
    with pytest.raises(ValueError, match=r"'g', row 5: .*fill_nulls"):
        written([{"g": np.zeros((3, 2), int)}, gaps], batched=True)
    assert written(gaps, fill_nulls=True) == list(
        map(reference.example, [{}, {"g": [3, 4]}, {"g": [5, 0]}])
    )


NAT, DAY = np.datetime64("NaT", "D"), np.datetime64(3, "D")


@pytest.mark.parametrize(
    ("rows", "fill", "expected"),
    [
        ([[1], None, [2, None]], True, [[1], None, [2, 0]]),
        ([[1], None, [2, None]], {"a": -1}, [[1], None, [2, -1]]),
        ([[], [], [None]], {"a": "?"}, [np.array([], object), np.array([], object), ["?"]]),
        ([[DAY], None, [DAY, NAT]], True, [[3], None, [3, 0]]),
        (
            objects(np.int8([1]), None, np.ma.array(np.int8([2, 9]), mask=[0, 1])),
            True,
            [[1], None, [2, 0]],
        ),
        (objects([1], None, np.ma.array([2, 9], mask=[0, 1])), True, [[1], None, [2, 0]]),
        (
            np.ma.array([["a", "b"]] * 3, mask=[[0, 0], [1, 1], [0, 1]]),
            {"a": "missing"},
            [["a", "b"], None, ["a", "missing"]],
        ),
    ],
)
def test_a_null_inside_a_row_is_named_or_filled(written, rows, fill, expected):
    # Where nothing shows that it is a list of numbers, it becomes JSON with a warning.
    with pytest.raises((ValueError, UserWarning), match=r"'a'(, row 2:| is stored as).*fill_nulls"):
        written({"a": rows})
    records = [reference.example({} if row is None else {"a": row}) for row in expected]
    assert written({"a": rows}, fill_nulls=fill) == records


def test_a_null_list_is_filled_as_an_empty_one(written):
    with pytest.raises(ValueError, match="'a', row 1"):
        written({"a": [[[1, 2]], [None, [3]]]})
    expected = {"a/ragged_flat_values": [[1, 2], [3]], "a/ragged_row_lengths_0": [[2], [0, 1]]}
    assert written({"a": [[[1, 2]], [None, [3]]]}, fill_nulls=True) == reference.examples(expected)


def test_nat_in_a_list_of_times_is_missing(written):
    expected = list(map(reference.example, [{"t": 3}, {}, {}]))
    assert written({"t": [DAY, None, NAT]}) == expected
    assert tfs.serialize_example({"t": [DAY, None, NAT]}).numpy().tolist() == expected


@pytest.mark.parametrize("fill", [-0.5, 300, "1", np.nan])
@pytest.mark.parametrize("mask", [[0, 1], [[0, 1]]])
def test_a_fill_that_the_column_cannot_hold_is_refused(written, fill, mask):
    with pytest.raises(ValueError, match=r"`fill_nulls` has .* for 'a', which holds int8"):
        written({"a": np.ma.array(np.int8(mask), mask=mask)}, fill_nulls={"a": fill})


def test_a_ragged_tensor_does_not_change_the_other_features(written):
    data = {"masked": np.ma.array([1, -9], mask=[0, 1]), "exact": [0.1, 2.0**24 + 1]}
    data |= {"gaps": [None, 1], "r": tf.ragged.constant([[1], [2, 3]])}
    raw = [reference.feature(np.float64(value), raw=True) for value in data["exact"]]
    rows = [{"masked": 1, "exact": raw[0], "r": [1]}, {"exact": raw[1], "gaps": 1, "r": [2, 3]}]
    expected = list(map(reference.example, rows))
    assert written(data, encodings={"exact": "raw"}) == expected
    assert written([data], batched=True, encodings={"exact": "raw"}) == expected


def test_a_later_batch_of_lists_may_happen_to_be_uniform(written):
    batches = [{"a": [[1, 2], [3]]}, {"a": [[4], [5]]}]
    assert written(batches, batched=True) == reference.examples({"a": [[1, 2], [3], [4], [5]]})


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_npz_field_names_beyond_latin_1(tmp_path, written):
    np.savez(tmp_path / "z.npz", t=np.array([(1, 2)], [("温度", "i2"), ("é", "i2")]))
    assert written(tmp_path / "z.npz") == [reference.example({"t/温度": 1, "t/é": 2})]


def test_slices_of_a_large_array_that_needs_converting(tmp_path):
    values = np.arange(6_000_000, dtype=">i4").reshape(-1, 600)
    tfs.write(values, tmp_path, sync=False)
    np.testing.assert_array_equal(next(iter(tfs.read(tmp_path, batch_size=10**4))), values)


def test_generator_may_reuse_its_buffer(written):
    def generate():
        buffer = np.zeros(3, int)
        for start in (0, 3):
            buffer[:] = range(start, start + 3)
            yield {"i": buffer}

    assert written(generate(), batched=True) == reference.examples({"i": range(6)})


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
def test_scipy_matrix(tmp_path, kind):
    matrix = scipy.sparse.coo_matrix((np.float32([1, 2, 4]), ([2, 0, 2], [5, 1, 5])), (4, 7))
    tfs.write({"s": matrix.asformat(kind)}, tmp_path)
    sparse = next(iter(tfs.read(tmp_path, batch_size=4)))["s"]
    np.testing.assert_array_equal(tf.sparse.to_dense(sparse), matrix.toarray())


def test_npy_and_npz_files(tmp_path, written):
    np.save(tmp_path / "a.npy", GRID)
    np.save(tmp_path / "b.npy", np.asfortranarray(GRID))
    assert written(tmp_path / "*.npy") == reference.examples({"x": GRID}) * 2
    members = {"c": GRID, "f": np.asfortranarray(GRID), "s": np.array(TEXT)}
    np.savez_compressed(tmp_path / "z.npz", pickled=objects(1, 2, 3, {}), **members)
    expected = reference.examples(members | {"s": TEXT})
    assert written(tmp_path / "z.npz", columns=list(members)) == expected
    with pytest.raises(ValueError, match=r"z.npz: pickled.npy holds pickles"):
        written(tmp_path / "z.npz")
    np.save(tmp_path / "c.npy", objects({}))
    with pytest.raises(ValueError, match=r"c.npy: .*Python objects"):
        written(tmp_path / "c.npy")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": np.zeros(2), "b": np.zeros(3)}, "'a' has 2 rows, but feature 'b' has 3"),
        ({"a": np.zeros(2, np.longdouble)}, "'a' has the unsupported dtype"),
        ({"a": objects(b"x", 1)}, "'a', row 1: it is int64.*other values are string"),
        ({"a": np.array(["\ud800"])}, "'a' holds text"),
        ({"a": 1}, "'a' is a scalar.*a list of them"),
        ([[1, 2], [3]], "could be rows or batches"),
        ([{"a": tf.sparse.eye(2), "b": 1}], "'a' holds SparseTensor"),
        ([], "no batch"),
        (3, "of the type int"),
    ],
)
def test_bad_input_leaves_nothing(tmp_path, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tfs.write(data, tmp_path / "out")
    assert not list(tmp_path.iterdir())
