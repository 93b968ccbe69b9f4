"""Has the real TFDS write folders, and compares rows with what it reads from them."""

import numpy as np

import tf_serialize as tfs


def import_tfds():
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


def prepare(root, features, splits, name="toy", version="1.0.0", num_shards=None, **options):
    """`splits` has a list of rows for each name. Returns the builder."""
    tfds = import_tfds()

    class Toy(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version(version)

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, _):
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            yield from enumerate(rows)

    Toy.name = name
    builder = Toy(data_dir=root, **options)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=num_shards)
    builder.download_and_prepare(download_config=config)
    return builder


def plain(value):
    """Turns any form of values into dicts, lists and Python's own scalars, with text as bytes."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if hasattr(value, "present") and not isinstance(value, tfs.Ragged):
        values, present = plain(value.values), plain(value.present)
        if isinstance(present, bool):
            return values if present else None
        return [row if there else None for row, there in zip(values, present, strict=True)]
    if isinstance(value, np.ma.MaskedArray):
        missing = np.ma.getmaskarray(value).reshape(len(value), -1).all(1)
        return [None if gone else plain(row) for row, gone in zip(value.data, missing, strict=True)]
    if hasattr(value, "to_list"):
        return plain(value.to_list())
    if hasattr(value, "numpy"):
        return plain(value.numpy())
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list):
        return list(map(plain, value))
    return value.encode() if isinstance(value, str) else value


def rows_of(batch):
    """Cuts a plain batch into its rows."""
    if not isinstance(batch, dict):
        return batch
    columns = map(rows_of, batch.values())
    return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]


def unbatched(batches):
    return [row for batch in batches for row in rows_of(plain(batch))]


def every_form(path, **options):
    """Yields the name of each way to read, with the plain rows that it gives."""
    reader = tfs.Reader(path, **options)
    yield "rows", plain(list(reader))
    yield "by number", plain([reader[i] for i in range(len(reader))])
    yield "batches", unbatched(reader.batches(3))
    yield "dataset", unbatched(reader.dataset(3))
    yield "dataset of rows", plain(list(reader.dataset()))
    yield "read", unbatched(tfs.read(path, batch_size=3, **options))
    yield "read of rows", plain(list(tfs.read(path, **options)))
