"""Iterators whose items are worked on before they are asked for."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")


def ahead(items: Iterable[_Item], count: int) -> Iterator[_Item]:
    """Yields each item once `count` more have been taken.

    If taking one fails, those before it are yielded first.
    """
    taken: collections.deque[_Item] = collections.deque()
    try:
        for item in items:
            taken.append(item)
            if len(taken) > count:
                yield taken.popleft()
    except Exception:
        yield from taken
        raise
    yield from taken


def read_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Yields the items, fetching each next one on a thread. A None item ends the iteration."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


def across_forks(
    items_from: Callable[[int], Generator[_Item, None, None]],
) -> Generator[_Item, None, None]:
    """Yields from `items_from(0)`. A forked child lacks its threads, so it reopens it."""
    count = 0
    while True:
        process = os.getpid()
        with contextlib.closing(items_from(count)) as items:
            for item in items:
                yield item
                count += 1
                if os.getpid() != process:
                    break
            else:
                return
