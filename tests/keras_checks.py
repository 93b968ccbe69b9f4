"""Checks `to_keras` on one back end. test_loader_keras.py runs this in an empty folder."""

import itertools

import keras
import numpy as np
import pytest

import tf_serialize as tfs

ROWS = 43
tfs.write((np.arange(ROWS, dtype=np.float32)[:, None], np.zeros(ROWS, np.float32)), "numbers")
reader = tfs.Reader("numbers")


class Witness(keras.Model):
    """Writes the rows that its steps get into variables, which works in compiled steps too."""

    def __init__(self):
        super().__init__()
        self.scale = self.add_weight((), "ones")
        self.counts = self.add_weight((2,), "zeros", trainable=False)
        self.rows = self.add_weight((2, 300), "zeros", trainable=False)

    def call(self, x, training=False):
        ops, line = keras.ops, int(bool(training))
        ones = ops.ones_like(x[:, 0])
        places = ops.cast(self.counts[line] + ops.cumsum(ones) - 1, "int32")
        which = ops.convert_to_tensor([1.0 - line, 1.0 * line])
        self.rows.assign_add(which[:, None] * ops.sum(ops.one_hot(places, 300) * x, axis=0))
        self.counts.assign_add(which * ops.sum(ones))
        return x * self.scale

    def taken(self):
        """Returns the rows of training and of the other steps, and forgets them."""
        counts, rows = (variable.numpy().astype(int) for variable in (self.counts, self.rows))
        for variable in (self.counts, self.rows):
            variable.assign(np.zeros(variable.shape, np.float32))
        return [rows[line, : counts[line]].tolist() for line in (1, 0)]


def witness(**options):
    model = Witness()
    model.build((None, 1))
    model.compile("sgd", "mse", **options)
    return model


def epochs(*numbers):
    batches = (reader.batches(ROWS, shuffle=True, epoch=number) for number in numbers)
    return [int(row) for ((x, _),) in batches for row in x[:, 0]]


def new_loader(done=0):
    first, second = (tfs.Loader(reader, 8, shuffle=True) for _ in range(2))
    list(itertools.islice(first, done))
    second.load_state_dict(first.state_dict())
    return second


def check_every_row_in_every_epoch_and_states_between_them():
    loader, states = new_loader(), []
    saver = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: states.append(loader.state_dict())
    )
    in_order = tfs.Loader(reader, 8).to_keras()
    model.fit(loader.to_keras(), validation_data=in_order, epochs=3, callbacks=[saver], verbose=0)
    assert model.taken() == [epochs(0, 1, 2), list(range(ROWS)) * 3]
    loader.load_state_dict(states[0])
    model.fit(loader.to_keras(), initial_epoch=states[0]["epoch"], epochs=3, verbose=0)
    assert model.taken()[0] == epochs(1, 2)

    model.evaluate(in_order, verbose=0)
    assert model.taken()[1] == list(range(ROWS))
    assert in_order[3][0][0] == 24 and len(in_order) == len(list(in_order)) == 6
    model.scale.assign(1.0)
    for _ in range(2):
        assert model.predict(in_order, verbose=0)[:, 0].tolist() == list(range(ROWS))
    model.taken()


def check_a_state_from_within_an_epoch():
    # A new model makes Keras look at batches first, here at all that are left.
    for done, resumed in [
        (2, model),
        (5, witness()),
        (6, model),
        (1, witness(steps_per_execution=2)),
    ]:
        resumed.fit(new_loader(done).to_keras(), epochs=2, verbose=0)
        assert resumed.taken()[0] == (epochs(0, 1)[8 * done :] if done < 6 else epochs(1, 2))


def check_passes_that_are_cut_short():
    loader = new_loader()
    batches = loader.to_keras()
    model.fit(batches, epochs=3, steps_per_epoch=3, verbose=0)
    assert model.taken()[0] == epochs(0) + epochs(1)[:24]

    def stop(batch, logs):
        with pytest.raises(RuntimeError, match=r"Keras reads ahead.*on_epoch_end"):
            loader.state_dict()
        model.stop_training = batch == 1

    stopper = keras.callbacks.LambdaCallback(on_train_batch_end=stop)
    for epoch in (2, 3):
        model.fit(batches, callbacks=[stopper], verbose=0)
        assert model.taken()[0] == epochs(epoch)[:16]
    loader.set_epoch(7)
    assert loader.state_dict()["epoch"] == 7
    with pytest.raises(ValueError, match="takes no `workers`"):
        batches.workers = 4


def check_a_resumed_loader_that_groups_by_length():
    tfs.write({"x": reader[:][0], "y": reader[:][1], "s": [[1] * n for n in range(ROWS)]}, "long")

    def grouped():
        return tfs.Loader(
            tfs.Reader("long"),
            8,
            shuffle=True,
            group_by_length="s",
            transform=lambda row, rng: (row["x"], row["y"]),
        )

    first, resumed = grouped(), grouped()
    batches = itertools.chain(first, first)
    next(batches), next(batches)
    resumed.load_state_dict(first.state_dict())
    model.fit(resumed.to_keras(), epochs=2, verbose=0)
    assert model.taken()[0] == [row for x, _ in batches for row in x[:, 0]]


def check_a_table_with_splits():
    rng = np.random.default_rng(0)
    rows = [f"{p:.3f},{rng.integers(5)},{int(p > 0)}\n" for p in rng.normal(size=400)]
    with open("clicks.csv", "w") as file:
        file.writelines(["price,slot,clicked\n", *rows])
    tfs.write("clicks.csv", "clicks", splits={"train": 0.9, "val": 0.1})
    train, val = (tfs.Reader("clicks", split=split) for split in ("train", "val"))
    train_loader = tfs.Loader(train, 32, shuffle=True, label="clicked")
    val_loader = tfs.Loader(val, 32, label="clicked")
    inputs = {key: keras.Input((1,), name=key) for key in ("price", "slot")}
    joined = keras.layers.Concatenate()(list(inputs.values()))
    table = keras.Model(
        inputs, keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros")(joined)
    )
    table.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
    history = table.fit(
        train_loader.to_keras(), validation_data=val_loader.to_keras(), epochs=5, verbose=0
    )
    assert history.history["val_accuracy"][-1] > 0.9


def check_padding_strings_and_missing_values():
    tfs.write({"ids": [[1], [2], [3], [4, 5]], "age": [1, None, 3, 4], "s": list("abcd")}, "odd")
    ids = keras.Input((None,), name="ids")
    summing = keras.Model({"ids": ids}, keras.ops.sum(ids, axis=1))
    # The first two batches have one shape, and the last another.
    padded = tfs.Loader(tfs.Reader("odd", columns="ids"), 1, pad=True).to_keras()
    assert summing.predict(padded, verbose=0).tolist() == [1, 2, 3, 9]
    for key in ("ids", "age"):
        with pytest.raises(ValueError, match=rf"'{key}' is ragged or can be missing.*pad=True"):
            tfs.Loader(tfs.Reader("odd", columns=key), 2).to_keras()[0]
    strings = tfs.Loader(tfs.Reader("odd", columns="s"), 3).to_keras()
    if keras.backend.backend() == "tensorflow":
        s = keras.Input((), dtype="string", name="s")
        lookup = keras.Model({"s": s}, keras.layers.StringLookup(vocabulary=list("dcba"))(s))
        assert lookup.predict(strings, verbose=0).tolist() == [4, 3, 2, 1]
    else:
        with pytest.raises(ValueError, match=r"'s' holds strings.*`transform`"):
            summing.predict(strings, verbose=0)


def check_a_strategy_whose_iterators_start_early():
    if keras.backend.backend() == "tensorflow":
        with tf.distribute.MirroredStrategy().scope():
            mirrored = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
            mirrored.compile(
                "sgd",
                "mse",
                metrics=[keras.metrics.MeanMetricWrapper(lambda y, _: y, name="label")],
            )
        tfs.write((np.zeros((48, 1), np.float32), np.arange(48, dtype=np.float32) ** 2), "squares")
        loader = tfs.Loader(tfs.Reader("squares"), 8, shuffle=True)
        history = mirrored.fit(loader.to_keras(), epochs=4, verbose=0).history
        assert history["label"] == pytest.approx([np.mean(np.arange(48) ** 2)] * 4)
        assert loader.state_dict()["epoch"] == 4


if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

model = witness()
for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
