"""Text as `str` and chats as lists of dicts, against the same records as bytes."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import tf_serialize as tfs
from benchmarks.measure import Contender, best_rates, clear, drain, print_table

WORDS = {
    "ASCII": "the of and to in is that for it with as was on be by",
    "accents": "der für über größer été où déjà être año más and the to in is",
    "Chinese": "我们 数据 模型 训练 文件 读取 速度 文本 记录 批次",
}
WAYS: dict[str, Callable[[tfs.Reader], Iterable[object]]] = {
    "rows": iter,
    "batches": lambda reader: reader.batches(256, shuffle=True),
}


def _texts(language: str, count: int, mean_words: int) -> list[str]:
    rng, words = np.random.default_rng(0), np.array(WORDS[language].split(), object)
    return [" ".join(rng.choice(words, size)) for size in rng.poisson(mean_words, count)]


def _shares(ours: tfs.Reader, as_bytes: tfs.Reader) -> list[str]:
    def read(way: str, reader: tfs.Reader) -> None:
        drain(WAYS[way](reader))

    found = []
    for way in WAYS:
        readers = {"str": ours, "bytes": as_bytes}
        rates = best_rates(
            {n: Contender(len(r), functools.partial(read, way, r)) for n, r in readers.items()}
        )
        found += [f"{rates['str']:,.0f}", f"{rates['str'] / rates['bytes']:.2f}"]
    return found


def _write_checked(rows: list[dict[str, object]], path: Path) -> tfs.Reader:
    tfs.write(rows, path, overwrite=True, sync=False)
    if list(reader := tfs.Reader(path)) != rows:
        raise SystemExit("the rows did not come back as they were written")
    return reader


def measure(scale: float, folder: Path) -> None:
    table = []
    for language in WORDS:
        for mean_words, count in ((3, 200_000), (400, 40_000)):
            texts = _texts(language, int(count * scale), mean_words)
            reader = _write_checked([{"id": n, "t": t} for n, t in enumerate(texts)], folder / "a")
            as_bytes = tfs.Reader(folder / "a", schema={"t": bytes})
            table.append([f"{language}, {mean_words} words", *_shares(reader, as_bytes)])

    sizes = 2 * np.random.default_rng(0).integers(1, 6, int(30_000 * scale))
    contents = iter(_texts("ASCII", int(sizes.sum()), 50))
    chats = [
        [{"role": ("user", "assistant")[n % 2], "content": next(contents)} for n in range(size)]
        for size in sizes
    ]
    reader = _write_checked([{"id": n, "messages": c} for n, c in enumerate(chats)], folder / "a")
    fields = {name: [[turn[name].encode() for turn in c] for c in chats] for name in chats[0][0]}
    tfs.write({"id": np.arange(len(chats)), "messages": fields}, folder / "b", sync=False)
    table.append(["chats of 2 to 10 messages", *_shares(reader, tfs.Reader(folder / "b"))])
    header = ["data", "rows/s, one by one", "of bytes", "rows/s, in batches", "of bytes"]
    print_table("Text as str, and lists of dicts", header, table)
    clear(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        measure(1.0, Path(temporary))
