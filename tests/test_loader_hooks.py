"""What Keras and Lightning rely on in a Loader, checked without them."""

import inspect
import itertools

import numpy as np
import pytest

import tf_serialize as tfs


@pytest.fixture
def reader(tmp_path):
    tfs.write(np.arange(40), tmp_path)
    return tfs.Reader(tmp_path)


def rows_of(batches, count=None):
    return np.concatenate(list(itertools.islice(batches, count))).tolist()


def epoch_of(reader, epoch):
    return rows_of(reader.batches(40, shuffle=True, epoch=epoch))


def resumed(reader, num_batches):
    first, second = (tfs.Loader(reader, 8, shuffle=True) for _ in range(2))
    rows_of(first, num_batches)
    second.load_state_dict(first.state_dict())
    return second


def test_a_pass_is_no_generator_which_keras_would_take_for_all_epochs(reader):
    assert not inspect.isgenerator(iter(tfs.Loader(reader, 8)))


def test_the_sampler_sets_the_epoch_of_a_pass_that_has_given_nothing_yet(reader):
    loader = tfs.Loader(reader, 8, shuffle=True)
    for epoch in (3, 4):
        batches = iter(loader)
        loader.sampler.set_epoch(epoch)
        assert rows_of(batches, 2) == epoch_of(reader, epoch)[:16]


@pytest.mark.filterwarnings("error")
def test_the_sampler_finishes_a_loaded_epoch_whatever_the_trainer_calls_it(reader):
    loader = resumed(reader, 2)
    loader.sampler.set_epoch(1)
    assert rows_of(loader) == epoch_of(reader, 0)[16:]
    loader.sampler.set_epoch(2)
    assert rows_of(loader) == epoch_of(reader, 2)

    finished = resumed(reader, 5)
    finished.sampler.set_epoch(3)
    assert rows_of(finished) == epoch_of(reader, 3)


def test_a_trainer_that_cuts_a_resumed_epoch_short_is_warned_once(reader):
    loader = resumed(reader, 2)
    with pytest.warns(UserWarning, match="ended the resumed epoch with 16 rows left") as caught:
        for epoch in range(3):
            loader.sampler.set_epoch(epoch)
            first = rows_of(loader, 1)
    assert len(caught) == 1 and first == epoch_of(reader, 2)[:8]
