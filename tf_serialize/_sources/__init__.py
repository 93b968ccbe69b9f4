"""Everything that `write` can take."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_serialize._sources.dataset import dataset_source
from tf_serialize._sources.source import DataOptions, Source


def open_source(data: Any, options: DataOptions) -> Source:
    if isinstance(data, tf.data.Dataset):
        return dataset_source(data, options)
    raise TypeError(f"cannot write a {type(data).__name__}")
