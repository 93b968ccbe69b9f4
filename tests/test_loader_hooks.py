"""What trainers rely on in a Loader, checked without them."""

import inspect
import itertools
import sys
from types import SimpleNamespace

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


def test_a_pass_is_no_generator_which_keras_would_take_for_all_epochs(reader):
    assert not inspect.isgenerator(iter(tfs.Loader(reader, 8)))


def test_the_sampler_sets_the_epoch_of_a_pass_that_has_given_nothing_yet(reader):
    loader = tfs.Loader(reader, 8, shuffle=True)
    for epoch in (3, 4):
        batches = iter(loader)
        loader.sampler.set_epoch(epoch)
        assert rows_of(batches, 2) == epoch_of(reader, epoch)[:16]


def test_a_loader_is_no_dataset(reader):
    loader = tfs.Loader(reader, 8)
    assert not hasattr(loader, "dataset")
    with pytest.raises(TypeError, match="Trainer as `train_dataset`"):
        loader[0]


@pytest.mark.parametrize(
    ("client", "is_tpu", "rows"), [(None, False, 40), ("joined", False, 10), (None, True, 10)]
)
def test_the_share_under_a_jax_without_is_initialized(reader, monkeypatch, client, is_tpu, rows):
    def started(answer):
        assert client or is_tpu, "this would start JAX's devices"
        return answer

    modules = {
        "jax": SimpleNamespace(
            process_index=lambda: started(3), process_count=lambda: started(4), live_arrays=list
        ),
        "jax._src.distributed": SimpleNamespace(global_state=SimpleNamespace(client=client)),
        "jax._src.cloud_tpu_init": SimpleNamespace(running_in_cloud_tpu_vm=is_tpu),
    }
    expected = rows_of(tfs.Loader(reader, 5, shard=(3, 4) if rows == 10 else (0, 1)))
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    assert rows_of(tfs.Loader(reader, 5)) == expected and len(expected) == rows


def test_a_keras_that_shares_no_gradients_is_refused(reader, monkeypatch):
    from tf_serialize._read import keras_batches

    monkeypatch.setattr(keras_batches, "_VERSION", (3, 15))
    monkeypatch.setattr(keras_batches.keras.backend, "backend", lambda: "torch")
    assert len(tfs.Loader(reader, 8).to_keras()) == 5
    with pytest.raises(ValueError, match=r"shares no gradients.*3\.16"):
        tfs.Loader(reader, 8, shard=(0, 2)).to_keras()
