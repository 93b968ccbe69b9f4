"""Trains with JAX, and resumes from a checkpoint within an epoch (needs: jax, orbax-checkpoint)."""

import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from sklearn.datasets import load_digits

import tf_serialize as tfs

Arrays = dict[str, jax.Array]


def scores(params: Arrays, pixels: jax.Array) -> jax.Array:
    return pixels @ params["weights"] + params["bias"]


@jax.jit
def train_step(params: Arrays, batch: Arrays) -> Arrays:
    def loss(params: Arrays) -> jax.Array:
        chances = jax.nn.log_softmax(scores(params, batch["pixels"]))
        return -jnp.take_along_axis(chances, batch["label"][:, None], 1).mean()

    return jax.tree.map(lambda value, slope: value - slope, params, jax.grad(loss)(params))


def train(reader: tfs.Reader, checkpoints: str, last_step: int) -> Arrays:
    """Goes on from the latest checkpoint, if there is one."""
    # Batches of one shape are compiled once.
    loader = tfs.Loader(reader, 64, shuffle=True, drop_remainder=True)
    params = {"weights": jnp.zeros((64, 10)), "bias": jnp.zeros(10)}

    with ocp.CheckpointManager(checkpoints) as manager:
        step = manager.latest_step() or 0
        if step:
            wanted = ocp.args.Composite(
                params=ocp.args.StandardRestore(params), loader=ocp.args.JsonRestore()
            )
            restored = manager.restore(step, args=wanted)
            params = restored["params"]
            loader.load_state_dict(restored["loader"])

        while step < last_step:
            for batch in loader:
                params = train_step(params, batch)
                step += 1
                if step == last_step:
                    break

        state = ocp.args.Composite(
            params=ocp.args.StandardSave(params), loader=ocp.args.JsonSave(loader.state_dict())
        )
        manager.save(step, args=state)
    return params


def main(folder: str) -> None:
    digits = load_digits()
    tfs.write({"pixels": np.float32(digits.data / 16), "label": digits.target}, f"{folder}/digits")
    reader = tfs.Reader(f"{folder}/digits")

    train(reader, f"{folder}/stopped", 40)
    resumed = train(reader, f"{folder}/stopped", 100)
    unbroken = train(reader, f"{folder}/unbroken", 100)
    print("the same weights:", np.array_equal(resumed["weights"], unbroken["weights"]))

    rows = reader[:]
    print(f"accuracy: {np.mean(scores(resumed, rows['pixels']).argmax(1) == rows['label']):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
