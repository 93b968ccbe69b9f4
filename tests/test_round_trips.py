"""Random data through a write, an append and a copy. It comes back bit for bit, or is refused."""

import datetime
import itertools
import json
import struct
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from sweeps import sweep

import tf_serialize as tfs
from tf_serialize._sources import rows as row_source

# Neighbours that a careless conversion would merge.
EDGES = [0, 1, -1, 2**24, 2**24 + 1, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
TIMES = st.datetimes(datetime.datetime(1700, 1, 1), datetime.datetime(2200, 1, 1))
KINDS = {
    "integer": st.sampled_from(EDGES) | st.integers(-300, 300),
    "unsigned": st.sampled_from([0, 2**63, 2**64 - 1]),
    "float": st.floats(-LARGEST_FLOAT32, LARGEST_FLOAT32) | st.sampled_from([0.1, -0.0, 5e-324]),
    "flag": st.booleans(),
    "text": st.text("a1é\0 ", max_size=3),
    "time": TIMES,
    "duration": st.timedeltas(datetime.timedelta(-9), datetime.timedelta(9)),
    "decimal": st.decimals(-99, 99, places=2) | st.sampled_from([Decimal(2**53 + 1)]),
}
REFUSALS = (ValueError, TypeError)
pytestmark = pytest.mark.filterwarnings("ignore:.*is stored as JSON")


def meaning(value):
    """Equal for two values only if they are the same number, text or time."""
    if isinstance(value, list):
        return [meaning(item) for item in value]
    if isinstance(value, float) and struct.pack("d", value) == struct.pack("d", -0.0):
        return "minus zero"
    if isinstance(value, Decimal):
        # The float that stands for a decimal prints as it does.
        return Fraction(float(value)) if Decimal(repr(float(value))) == value else Fraction(value)
    return Fraction(value) if isinstance(value, int | float) else value


@st.composite
def columns(draw, rows, most_kinds=2):
    kinds = draw(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=most_kinds))
    values = st.one_of([KINDS[kind] for kind in kinds])
    if draw(st.integers(0, 3)) == 0:
        values = st.lists(values, max_size=2)
    return draw(st.lists(st.one_of(values, values, st.none()), min_size=rows, max_size=rows))


def as_rows(values):
    return [{"id": 0, "v": value} for value in values]


def as_table(values):
    """Returns None unless Arrow itself keeps the values."""
    try:
        table = pa.table({"id": [0] * len(values), "v": values})
        kept = table["v"].to_pylist()
    except (pa.ArrowException, OverflowError, TypeError):
        return None
    return table if meaning(kept) == meaning(values) else None


FORMS = {
    "rows": as_rows,
    "stream": lambda values: iter(as_rows(values)),
    "lists": lambda values: {"id": [0] * len(values), "v": values},
    "table": as_table,
    "frame": lambda values: pd.DataFrame({"id": 0, "v": pd.Series(values, dtype=object)}),
}


def outcome(data, path, **options):
    """Returns what the output then holds, or None if the write is refused."""
    try:
        tfs.write(data, path, sync=False, **options)
    except REFUSALS as error:
        assert "'v'" in str(error)
        return None
    column = tfs.Reader(path).to_arrow()["v"]
    if column.type == pa.json_():
        return meaning([text and json.loads(text) for text in column.to_pylist()])
    return meaning(column.to_pylist())


@pytest.mark.parametrize("form", FORMS)
def test_no_form_is_refused_as_such(tmp_path, form):
    assert outcome(FORMS[form]([1, None]), tmp_path) == [1, None]
    assert outcome(FORMS[form]([2]), tmp_path, append=True) == [1, None, 2]


def has_values(kept):
    """Nulls and empty lists fit every type, so to accept them shows little."""
    return any(value is not None for value in tf.nest.flatten(kept))


@sweep(
    3,
    floors={"write": 0.15, "append": 0.06},
    data=st.data(),
    form=st.sampled_from(list(FORMS)),
    second_form=st.sampled_from(list(FORMS)),
)
def test_write_append_and_copy(tmp_path, accepted, form, data, second_form):
    values = data.draw(columns(data.draw(st.integers(2, 5))))
    cut, out = data.draw(st.integers(1, len(values) - 1)), tmp_path / "out"
    first, second = FORMS[form](values[:cut]), FORMS[second_form](values[cut:])
    if first is None or second is None:
        return
    kept = outcome(first, out)
    if kept is None:
        assert not list(out.parent.iterdir())
        return
    assert kept == meaning(values[:cut])
    appended = outcome(second, out, append=True)
    assert appended in (None, meaning(values))
    assert outcome(tfs.Reader(out), out.with_name("copy")) == (appended or kept)
    accepted["write"] += has_values(kept)
    accepted["append"] += has_values(appended and appended[cut:])


@sweep(values=st.integers(1, 5).flatmap(lambda rows: columns(rows, most_kinds=1)))
def test_values_of_one_kind_are_refused_only_for_their_digits(tmp_path, values):
    kept = outcome(as_rows(values), tmp_path)
    assert kept == (None if f"Decimal('{2**53 + 1}')" in repr(values) else meaning(values))


@sweep(
    2,
    floors={"write": 0.2},
    values=st.integers(2, 5).flatmap(lambda rows: columns(rows, most_kinds=3)),
)
def test_the_end_of_a_block_changes_nothing(tmp_path, accepted, values):
    results = []
    for size, given_as in itertools.product([0, 1 << 20], [list, iter]):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(row_source, "BLOCK_BYTES", size)
            kept = outcome(given_as(as_rows(values)), tmp_path, overwrite=True)
        results.append(kept and (kept, tfs.Reader(tmp_path).schema.to_json()))
    # A stream cannot go back to make JSON of its earlier blocks.
    if results[0] and results[1] is None and '"json"' in results[0][1]:
        del results[1]
    assert results == results[:1] * len(results)
    assert results[0] is None or results[0][0] == meaning(values)
    accepted["write"] += has_values(results[0] and results[0][0])


@sweep(
    0.2,
    seed=st.integers(0, 2**32),
    dtype=st.sampled_from(["float64", "float16", "uint64", "int8", "bool"]),
    varies=st.lists(st.booleans(), max_size=3),
    through_the_op=st.booleans(),
)
def test_datasets(tmp_path, seed, dtype, varies, through_the_op):
    rng, out = np.random.default_rng(seed), tmp_path / "out"
    shapes = [[int(rng.integers(1, 4)) if axis else 2 for axis in varies] for _ in range(4)]
    arrays = [np.array(rng.random(shape) * 100 * (rng.random() < 0.8), dtype) for shape in shapes]
    spec = {
        "id": tf.TensorSpec([], tf.int32),
        "v": tf.TensorSpec([None if axis else 2 for axis in varies], dtype),
    }
    for part in (arrays[:2], arrays[2:]):
        rows = tf.data.Dataset.from_generator(lambda p=part: as_rows(p), output_signature=spec)
        tfs.write(rows.map(tfs.serialize_example) if through_the_op else rows, out, append=True)
    tfs.write(tfs.Reader(out), out.with_name("copy"))
    for row, array in zip(tfs.Reader(out.with_name("copy")), arrays, strict=True):
        np.testing.assert_array_equal(row["v"], array, strict=True)
