"""URLs, such as gs:// and ram://, through TensorFlow's file systems."""

from __future__ import annotations

import errno
from typing import IO

import tensorflow as tf

from tf_serialize._fs.paths import FilePath


class TensorFlowPath(FilePath):
    def exists(self) -> bool:
        return tf.io.gfile.exists(self.text)

    def is_folder(self) -> bool:
        return tf.io.gfile.isdir(self.text)

    def size(self) -> int:
        return tf.io.gfile.stat(self.text).length

    def names(self) -> list[str]:
        names = tf.io.gfile.listdir(self.text) if self.is_folder() else ()
        return sorted({name.strip("/") for name in names} - {""})

    def glob(self) -> list[str]:
        return tf.io.gfile.glob(self.text)

    def open(self, mode: str, reads_ahead: bool = True) -> IO[bytes]:
        if mode == "rb" and not self.exists():
            raise FileNotFoundError(errno.ENOENT, "No such file", self.text)
        return tf.io.gfile.GFile(self.text, mode)

    def make_folder(self, parents: bool = True) -> None:
        if self.name:
            tf.io.gfile.makedirs(self.text)

    def rename(self, target: FilePath) -> None:
        tf.io.gfile.rename(self.text, target.text, overwrite=True)

    def remove(self) -> None:
        (tf.io.gfile.rmtree if self.is_folder() else tf.io.gfile.remove)(self.text)


def path_of(url: str) -> TensorFlowPath | None:
    is_known = url.partition("://")[0] in tf.io.gfile.get_registered_schemes()
    return TensorFlowPath(url) if is_known else None
