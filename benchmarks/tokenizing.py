"""`write(map=...)` with GPT-2's tokenizer, and chats with tool calls, against `datasets`.

Run it alone. It needs the package `tokenizers`, and downloads that tokenizer from Hugging Face.
"""

from __future__ import annotations

import functools
import itertools
import json
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import tokenizers

import tf_serialize as tfs
from benchmarks.files import make, table_of
from benchmarks.measure import Contender, best_rates, print_table


@functools.cache
def _tokenizer() -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_pretrained("openai-community/gpt2")


def _tokenize(batch: Any) -> dict[str, list[list[int]]]:
    return {"input_ids": [each.ids for each in _tokenizer().encode_batch_fast(batch["text"])]}


def _loaded(path: Path) -> datasets.Dataset:
    """It reads the file with no look-up on the Hub."""
    return datasets.Dataset.from_json(str(path), cache_dir=str(path.with_name("out")))


def _rates(contenders: dict[str, Any], path: Path) -> dict[str, float]:
    timed = {name: Contender(path.stat().st_size, run) for name, run in contenders.items()}
    return best_rates(timed, lambda _: shutil.rmtree(path.with_name("out"), ignore_errors=True))


def _tokenizing(folder: Path) -> list[list[str]]:
    texts = make(path := folder / "documents.jsonl", 0.1)["text"].to_pylist()
    write = functools.partial(tfs.write, path, map=_tokenize, sync=False)
    write(folder / "checked")
    expected = _tokenize({"text": texts})["input_ids"]
    if tfs.Reader(folder / "checked")[:]["input_ids"].to_list() != expected:
        raise SystemExit("the tokens were written wrongly")

    def alone() -> None:
        for first in range(0, len(texts), 1000):
            _tokenize({"text": texts[first : first + 1000]})

    def with_datasets(processes: int | None) -> None:
        table = _loaded(path)
        table.map(_tokenize, batched=True, num_proc=processes, remove_columns=table.column_names)

    contenders = {"ours": lambda: write(folder / "out"), "alone": alone}
    contenders |= {f"{n} processes": functools.partial(with_datasets, n) for n in (None, 2)}
    ours, by_itself, *theirs = _rates(contenders, path).values()
    return [
        ["tokenizing", f"{ours / 1e6:.1f}", f"{ours / rival:.2f}", name]
        for name, rival in {"the tokenizer alone": by_itself, "datasets": max(theirs)}.items()
    ]


def _chats_with_calls(count: int) -> Iterator[dict[str, Any]]:
    rows = table_of("chats", 0, count).to_pylist()
    for row, arguments in zip(rows, itertools.cycle([None, {"city": "Oslo"}, {"city": 7}])):
        call = {"type": "function", "function": {"name": "weather", "arguments": arguments}}
        turn = {"role": "assistant", "content": None, "tool_calls": [call]}
        yield row | {"messages": row["messages"] + [turn] * bool(arguments)}


def _tool_calls(folder: Path) -> list[list[str]]:
    rows, path = list(_chats_with_calls(30_000)), folder / "chats.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    write = functools.partial(tfs.write, path, sync=False, overwrite=True)
    warnings.filterwarnings("ignore", ".*is stored as JSON")
    write(folder / "checked")
    if list(tfs.Reader(folder / "checked")) != rows:
        raise SystemExit("the chats were written wrongly")
    contenders = {"ours": lambda: write(folder / "out"), "datasets": lambda: _loaded(path)}
    ours, theirs = _rates(contenders, path).values()
    return [["chats with tool calls", f"{ours / 1e6:.1f}", f"{ours / theirs:.2f}", "datasets"]]


if __name__ == "__main__":
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as temporary:
        found = _tokenizing(Path(temporary)) + _tool_calls(Path(temporary))
    print_table("Tokenizing, and JSON features", ["job", "MB/s", "ratio", "against"], found)
