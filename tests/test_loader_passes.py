"""Where a Loader's next pass begins, in the loops that people write."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from sweeps import sweep

import tf_serialize as tfs

ROWS, SIZE, STEPS = 14, 4, 4
STORED = Path(__file__).with_name("stored") / "v3"


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    tfs.write(np.arange(ROWS), path := tmp_path_factory.mktemp("passes"))
    return tfs.Reader(path)


def new(reader, state=None):
    loader = tfs.Loader(reader, SIZE, shuffle=True)
    if state:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def lists(batches, count=None):
    return [batch.tolist() for batch in itertools.islice(batches, count)]


def steps_of(reader, *epochs):
    return [step for e in epochs for step in lists(reader.batches(SIZE, shuffle=True, epoch=e))]


class Model:
    """The documented rule. A place is an epoch, and how many of its steps have been taken."""

    def __init__(self, place=(0, 0)):
        self.loaded = self.saved = place
        self.next = (place[0] + 1, 0) if place[1] == STEPS else place
        self.is_first = True

    def take(self, count):
        """Returns the epoch and the steps of a pass that asks for `count` batches."""
        epoch, first = self.next
        steps = range(first, STEPS)[:count]
        has_ended, is_look = len(steps) < count, self.is_first and count == len(steps) == 1
        self.saved = (epoch + 1, 0) if has_ended else (epoch, steps.stop)
        if not is_look:
            self.next = (epoch + 1, 0)
            self.loaded = self.loaded if epoch == self.loaded[0] and steps.stop < STEPS else (-1, 0)
        self.is_first = False
        return epoch, steps

    def set_epoch(self, epoch):
        self.loaded = self.loaded if epoch == self.loaded[0] else (-1, 0)
        self.next = self.saved = self.loaded if epoch == self.loaded[0] else (epoch, 0)


ACTIONS = st.one_of(
    st.tuples(st.just("take"), st.sampled_from([1, 1, 2, 3, 4, 5])),
    st.tuples(st.just("set_epoch"), st.integers(0, 2)),
    st.tuples(st.sampled_from(["save", "load", "load anew"]), st.none()),
)


@sweep(3, actions=st.lists(ACTIONS, min_size=6, max_size=14))
def test_looks_breaks_saves_loads_and_set_epoch_follow_the_rule(reader, actions):
    loader, model = new(reader), Model()
    state, place = loader.state_dict(), model.saved
    for action, number in actions:
        if action == "take":
            epoch, steps = model.take(number)
            assert lists(loader, number) == steps_of(reader, epoch)[steps.start : steps.stop]
        elif action == "set_epoch":
            loader.set_epoch(number), model.set_epoch(number)
        elif action == "save":
            state, place = loader.state_dict(), model.saved
            assert state["epoch"] == place[0] + (place[1] == STEPS)
        else:
            loader, model = loader if action == "load" else new(reader), Model(place)
            loader.load_state_dict(state)


def capped_by_break(loader):
    steps = []
    for batch in loader:
        steps.append(batch.tolist())
        if len(steps) == 3:
            break
    return steps


@pytest.mark.parametrize(
    "capped",
    [
        lambda loader: lists(loader, 3),
        capped_by_break,
        lambda loader: [batch.tolist() for _, batch in zip(range(3), loader, strict=False)],
        lambda loader: [batch.tolist() for batch, _ in zip(loader, range(3), strict=False)],
    ],
)
def test_a_cap_on_the_steps_gives_new_rows_in_each_epoch(reader, capped):
    loader = new(reader)
    assert [capped(loader) for _ in range(3)] == [steps_of(reader, e)[:3] for e in range(3)]


@pytest.mark.parametrize("looks", [False, True])
@pytest.mark.parametrize("loop", ["plain", "set_epoch", "own count"])
def test_a_resumed_loop_takes_the_steps_that_were_left(reader, loop, looks):
    trained, states = new(reader), []
    for epoch in range(2):
        states += [
            (trained.state_dict(), epoch, epoch * STEPS + n) for n, _ in enumerate(trained, 1)
        ]
        states.append((trained.state_dict(), epoch + 1, (epoch + 1) * STEPS))
    for state, own_epoch, done in states:
        loader, steps = new(reader, state), []
        if looks:
            next(iter(loader))
        for epoch in range(own_epoch if loop == "own count" else state["epoch"], 3):
            if loop != "plain":
                loader.set_epoch(epoch)
            steps += lists(loader)
        assert steps == steps_of(reader, 0, 1, 2)[done:]


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_states_that_the_release_of_format_3_saved_resume_exactly(sets_epoch):
    """Each state comes with the steps that that release had left of three epochs."""
    reader = tfs.Reader(STORED / "numbers.tfrecord")
    for saved in json.loads((STORED / "loader_states.json").read_text()):
        loader, steps = tfs.Loader(reader, 8, shuffle=True, seed=5), []
        assert loader.state_dict().keys() == saved["state"].keys()
        loader.load_state_dict(saved["state"])
        for epoch in range(saved["state"]["epoch"], 3):
            if sets_epoch:
                loader.set_epoch(epoch)
            steps += lists(loader)
        assert steps == saved["left"]


def test_a_pass_goes_on_after_an_error_that_does_not_come_again(reader):
    failures = [steps_of(reader, 0)[2][1]]

    def flaky(row, rng):
        if row in failures:
            raise OSError(failures.pop())
        return row

    batches = iter(tfs.Loader(reader, SIZE, shuffle=True, transform=flaky))
    first = lists(batches, 2)
    with pytest.raises(RuntimeError, match="OSError"):
        next(batches)
    assert first + lists(batches) == steps_of(reader, 0)
