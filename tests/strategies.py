"""Random features, each with the tensors to write and the Example features to expect."""

import itertools
from dataclasses import dataclass

import numpy as np
import reference
import tensorflow as tf
from hypothesis import strategies as st

import tf_serialize as tfs

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128", "string"]


def random_values(rng, dtype, shape):
    """Values of every magnitude, denormals included. Float32 holds two in three of the float64."""
    size = int(np.prod(shape))
    if dtype == "string":
        values = np.empty(size, object)
        values[:] = [rng.bytes(rng.choice([0, 1, 7, 15, 16, 200])) for _ in range(size)]
    elif dtype == "bool":
        values = rng.random(size) < 0.5
    elif dtype in INTEGERS:
        values = np.frombuffer(rng.bytes(size * np.dtype(dtype).itemsize), dtype)
        values = values >> rng.integers(0, 8 * values.itemsize, size).astype(dtype)
    elif dtype.startswith("complex"):
        values = (rng.normal(size=size) + 1j * rng.normal(size=size)).astype(dtype)
    else:
        narrow = tf.as_dtype("float32" if dtype == "float64" else dtype)
        bits = random_values(rng, f"int{8 * narrow.size}", [size])
        values = bits.view(narrow.as_numpy_dtype).copy()
        values[np.isnan(values.astype(np.float32))] = -0.0
        values = values.astype(tf.as_dtype(dtype).as_numpy_dtype)
        if dtype == "float64":
            values *= np.where(rng.random(size) < 1 / 3, rng.uniform(0.5, 1, size), 1)
    return values.reshape(shape)


def _tensor(values, dtype):
    return tf.constant(values, tf.as_dtype(dtype), values.shape)


@dataclass
class Case:
    value: object  # A batch.
    encoding: str | None
    sequence: bool
    rows: list  # For each row: its stored features by key suffix, or None if it is missing.


def _stored(values, raw):
    """Numbers stay an array, to which `reference` adds the exact key."""
    return reference.feature(values, raw) if raw or values.dtype == object else values


def _stored_units(value, leading, raw):
    """What each row, or each step, should store."""
    if isinstance(value, tf.SparseTensor):
        ordered = np.lexsort(value.indices.numpy().T[::-1])
        indices, values = value.indices.numpy()[ordered], value.values.numpy()[ordered]
        for unit in itertools.product(*map(range, value.dense_shape.numpy()[:leading])):
            inside = (indices[:, :leading] == unit).all(axis=1)
            yield {"/sparse_values": _stored(values[inside], raw)} | {
                f"/sparse_indices_{axis}": reference.feature(column)
                for axis, column in enumerate(indices[inside, leading:].T)
            }
        return
    if isinstance(value, tf.RaggedTensor):
        flat = value.flat_values.numpy()
        splits = [s.numpy() for s in value.nested_row_splits][leading - 1 :]
    else:
        flat = value.numpy()
        flat = flat.reshape(int(np.prod(flat.shape[:leading])), *flat.shape[leading:])
        splits = []
    for begin, end in itertools.pairwise(splits[0] if splits else range(len(flat) + 1)):
        stored = {}
        for depth, inner in enumerate(splits[1:]):
            lengths = np.diff(inner[begin : end + 1])
            stored[f"/ragged_row_lengths_{depth}"] = reference.feature(lengths)
            begin, end = inner[begin], inner[end]
        if splits and 0 in flat.shape[1:]:
            stored["/shape"] = reference.feature(flat[begin:end].shape)
        suffix = "/ragged_flat_values" if splits[1:] else ""
        yield stored | {suffix: _stored(flat[begin:end], raw)}


def _suffixes(value, leading):
    if isinstance(value, tf.SparseTensor):
        axes = range(value.shape.rank - leading)
        return ["/sparse_values", *(f"/sparse_indices_{axis}" for axis in axes)]
    depth = getattr(value, "ragged_rank", 0) - leading
    lengths = [f"/ragged_row_lengths_{level}" for level in range(depth)]
    shape = ["/shape"] if depth >= 0 and 0 in value.flat_values.shape[1:] else []
    return ["/ragged_flat_values" if lengths else "", *lengths, *shape]


@st.composite
def cases(draw, rows, sequences=False, smallest_dim=0):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = draw(st.sampled_from(DTYPES))
    raw = dtype != "string" and draw(st.booleans())
    sequence = sequences and draw(st.booleans())
    kind = draw(st.sampled_from(["dense", "ragged", "sparse"]))
    dims = st.lists(
        st.integers(smallest_dim, 3), min_size=sequence and kind != "ragged", max_size=3
    )
    inner = draw(dims)
    if kind == "dense":
        value = _tensor(random_values(rng, dtype, [rows, *inner]), dtype)
    elif kind == "ragged":
        lengths, count = [], rows
        splits_dtype = draw(st.sampled_from([np.int32, np.int64]))
        for _ in range(draw(st.integers(1, 3))):
            lengths.append(rng.integers(0, 4, count).astype(splits_dtype))
            count = lengths[-1].sum()
        flat = _tensor(random_values(rng, dtype, [count, *inner[:2]]), dtype)
        value = tf.RaggedTensor.from_nested_row_lengths(flat, list(map(tf.constant, lengths)))
    else:
        indices = rng.permutation(np.argwhere(rng.random([rows, *inner]) < 0.5))
        values = _tensor(random_values(rng, dtype, [len(indices)]), dtype)
        value = tf.SparseTensor(indices, values, [rows, *inner])

    stored = list(_stored_units(value, 1 + sequence, raw))
    if sequence:
        steps = value.row_lengths().numpy() if kind == "ragged" else [inner[0]] * rows
        bounds = itertools.pairwise(np.cumsum([0, *steps]))
        stored = [
            {suffix: [step[suffix] for step in stored[a:b]] for suffix in _suffixes(value, 2)}
            for a, b in bounds
        ]
    if draw(st.booleans()):
        present = rng.random(rows) < 0.6
        value = tfs.Masked(value, present)
        stored = [row if there else None for row, there in zip(stored, present, strict=True)]
    return Case(value, "raw" if raw else None, sequence, stored)


@dataclass
class Batch:
    rows: int
    cases: dict

    @property
    def values(self):
        return {key: case.value for key, case in self.cases.items()}

    @property
    def encodings(self):
        return {key: case.encoding for key, case in self.cases.items() if case.encoding}

    @property
    def sequences(self):
        return [key for key, case in self.cases.items() if case.sequence]

    def expected(self, as_sequence_example):
        for row in range(self.rows):
            context, lists = {}, {}
            for key, case in self.cases.items():
                for suffix, stored in (case.rows[row] or {}).items():
                    (lists if case.sequence else context)[key + suffix] = stored
            if as_sequence_example:
                yield reference.sequence_example(context, lists)
            else:
                yield reference.example(context)


@st.composite
def batches(draw, sequences=False, smallest_dim=0):
    rows = draw(st.integers(smallest_dim, 5))
    names = st.text("ab0é ", max_size=3) | st.sampled_from(["k" * n for n in (28, 29, 100, 130)])
    keys = draw(st.lists(names, min_size=1, max_size=3, unique=True))
    return Batch(rows, {key: draw(cases(rows, sequences, smallest_dim)) for key in keys})


def plain(value):
    """A form to compare with `==`: every bit of every value, and nothing of a missing row."""
    if isinstance(value, tfs.Masked):
        present = value.present.numpy()
        if not present.ndim:
            return "masked", plain(value.values) if present else None
        values = value.values
        if isinstance(values, tf.SparseTensor):
            values = tf.sparse.retain(_ranked(values), present[values.indices.numpy()[:, 0]])
            kept = value.values.values.numpy()[values.values.numpy()]
            values = values.with_values(_tensor(kept, value.values.dtype))
            return "masked", present.tolist(), plain(values)
        rows = [plain(values[row]) if there else None for row, there in enumerate(present)]
        return "masked", values.dtype, rows
    if isinstance(value, tf.SparseTensor):
        order = np.lexsort(value.indices.numpy().T[::-1]) if value.shape.rank else slice(None)
        values = _tensor(value.values.numpy()[order], value.dtype)
        shape = value.dense_shape.numpy().tolist()
        return "sparse", shape, value.indices.numpy()[order].tolist(), plain(values)
    if isinstance(value, tf.RaggedTensor):
        return "ragged", plain(value.row_splits), plain(value.values)
    if isinstance(value, tf.Tensor):
        array = np.asarray(value.numpy(), object if value.dtype == tf.string else None)
        return (
            value.dtype,
            array.shape,
            array.tolist() if array.dtype == object else array.tobytes(),
        )
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value).__name__, value and [plain(item) for item in value]


def _ranked(sparse):
    return sparse.with_values(tf.range(tf.size(sparse.values)))
