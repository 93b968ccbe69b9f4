"""Casts keep every number or refuse it, also where a long double is only a float64, as on macOS."""

import itertools
import math

import numpy as np
import pytest

import tf_serialize as tfs
from tf_serialize._columns.cast import MisfitError, cast
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature

NUMERIC = [dtype for dtype in DType if dtype is not DType.string]
POWERS = [0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 54, 62, 63, 64]
INTEGERS = {sign * 2**power + step for power in POWERS for sign in (1, -1) for step in (-1, 0, 1)}
FLOATS = [0.5, 0.1, 2.0**63 - 1024, 2.0**64 - 2048, 1e300, math.inf, -math.inf]


@pytest.fixture(autouse=True)
def short_long_doubles(monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)
    monkeypatch.setattr(np, "clongdouble", np.complex128)


def samples(dtype):
    """Returns the edge cases that a dtype has, each once."""
    if dtype is DType.bool:
        return np.array([False, True])
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        return np.array([n for n in INTEGERS if limits.min <= n <= limits.max], dtype.numpy)
    numbers = [*map(float, INTEGERS), *FLOATS, *([1 + 1j] if "complex" in dtype.name else [])]
    with np.errstate(all="ignore"):
        return np.array(list(set(np.array(numbers).astype(dtype.numpy).tolist())), dtype.numpy)


def python_holds(number, dtype):
    """Python compares its integers and floats exactly, so it is the judge."""
    if number.imag and "complex" not in dtype.name:
        return False
    if dtype.is_integer:
        low, high = (0, 1)
        if dtype is not DType.bool:
            low, high = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
        return low <= number.real <= high and number.real == int(number.real)
    with np.errstate(all="ignore"):
        nearest = np.array(number if number.imag else float(number.real)).astype(dtype.numpy)
    return nearest.item() == number


@pytest.mark.parametrize("source", NUMERIC, ids=lambda dtype: dtype.name)
def test_a_cast_keeps_just_the_numbers_that_fit(source):
    for value, target in itertools.product(samples(source).reshape(-1, 1), NUMERIC):
        try:
            kept = cast(value, Feature("x", source), Feature("x", target), is_asked=False).tolist()
        except MisfitError:
            kept = None
        number = value.item()
        assert kept == ([number] if python_holds(number, target) else None), (number, target)


@pytest.mark.parametrize("number", [2**53 + 1, -(2**53) - 1, 2**63 - 1, 2**64 - 1])
def test_a_column_of_floats_refuses_an_integer_that_it_would_round(tmp_path, number):
    with pytest.raises(ValueError, match=str(number)), tfs.Writer(tmp_path / "out") as writer:
        writer.add_batch({"x": np.array([0.5])})
        writer.add_batch({"x": np.array([number])})
    assert not list(tmp_path.iterdir())
