"""tf-serialize verify"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf
from rich.filesize import decimal

from _tf_serialize_main import describe_error, printable
from tf_serialize._files import filesystem as fs
from tf_serialize._files.locate import ShardFile, locate
from tf_serialize._files.scan import Scanned, scan_file
from tf_serialize._native.scan import Scan
from tf_serialize._native.status import data_loss
from tf_serialize._progress import progress_bar


def _check_index(file: ShardFile, scanned: Scanned) -> None:
    assert file.manifest
    position = file.manifest.files.index(file.path)
    path = fs.join(fs.split(file.path)[0], file.manifest._index_names[position])
    count = end = 0
    with fs.open_file(path) as lines:
        for line in lines:
            offset, _, size = line.removesuffix(b"\n").partition(b" ")
            if offset != b"%d" % end or not size.isdigit():
                break
            count, end = count + 1, end + int(size)
    if (count, end) != (scanned.records, scanned.size):
        raise data_loss(f"{path}: line {count + 1} does not match {file.path}")


def _check(file: ShardFile, advance: Callable[[int], None]) -> Scanned:
    if not fs.exists(file.path):
        file.check_size()
    scanned = scan_file(file.path, file.compression, Scan(survey=False), advance)
    if file.listed and scanned.records != file.listed.records:
        raise data_loss(
            f"{file.path}: record {scanned.records} at offset {scanned.uncompressed_bytes}: the "
            f"file ends here, but its manifest lists {file.listed.records} records"
        )
    file.check_size()
    if file.listed and scanned.crc32c != file.listed.crc32c:
        raise data_loss(f"{file.path}: its checksum is not the one in its manifest")
    if file.manifest and file.manifest._indexed:
        _check_index(file, scanned)
    return scanned


def run(arguments: argparse.Namespace) -> int:
    files = [file for group in locate(arguments.paths) for file in group.files]
    read: list[int] = []
    results: list[Scanned] = []
    stopping = False

    def advance(size: int) -> None:
        if stopping:
            raise KeyboardInterrupt
        read.append(size)

    with (
        progress_bar(None, len(files), lambda: (len(results), sum(read)), "files"),
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        try:
            for future in [pool.submit(_check, file, advance) for file in files]:
                try:
                    results.append(future.result())
                except (tf.errors.OpError, OSError) as error:
                    print(f"tf-serialize: {describe_error(error)}", file=sys.stderr)
        finally:
            stopping = True
    if len(results) < len(files):
        return 1
    unlisted = (
        ""
        if all(file.listed for file in files)
        else (". Without a manifest, a plain file that was cut between two records looks whole")
    )
    print(
        printable(
            f"OK: {sum(r.records for r in results):,} records in {len(files):,} "
            f"file{'s' * (len(files) != 1)}, {decimal(sum(r.size for r in results))}{unlisted}"
        )
    )
    return 0
