"""Splits long sweeps into a short part, for `make test`, and the rest, which is heavy."""

import inspect
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, seed, settings

# Of the cases that TFS_TEST_EXAMPLES asks for, this many are in the short part.
SHORT = 25


def heavy(*values):
    """A case for `parametrize` that `make test` leaves out."""
    return pytest.param(*values, marks=pytest.mark.heavy)


def heavy_but(cases, *short):
    assert all(case in cases for case in short)
    return [case if case in short else heavy(case) for case in cases]


def seeds(times=1):
    """Gives a test each part's range of `seeds`. Together they are `times` the usual number."""
    total = settings().max_examples
    cut, end = int(min(SHORT, total) * times), int(total * times)
    parts = [pytest.param(range(cut), id="short")]
    if cut < end:
        parts.append(pytest.param(range(cut, end), id="rest", marks=pytest.mark.heavy))
    return pytest.mark.parametrize("seeds", parts)


def sweep(times=1, floors=None, **strategies):
    """Is Hypothesis's `given` in two parts. Each case has a `tmp_path` of its own.

    A test that lets inputs be refused counts the others in its argument `accepted`. `floors` has
    the share of all cases that each of those counts must reach.
    """

    def decorate(check):
        names = inspect.signature(check).parameters.keys() - strategies.keys()

        @seeds(times)
        def test(seeds, request, tmp_path):
            accepted, own = Counter(), {"accepted", "tmp_path"}
            fixtures = {name: request.getfixturevalue(name) for name in names - own}

            @seed(seeds.start)
            @settings(max_examples=len(seeds))
            @given(**strategies)
            def run(**drawn):
                made = {"accepted": accepted, "tmp_path": Path(tempfile.mkdtemp(dir=tmp_path))}
                check(**fixtures, **drawn, **{name: made[name] for name in names & own})

            run()
            for name, share in (floors or {}).items():
                assert accepted[name] >= share * len(seeds), (name, accepted)

        return test

    return decorate
