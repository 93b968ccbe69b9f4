"""The progress bar."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType

# A write that is over sooner shows no bar unless one is asked for.
_PATIENCE_SECONDS = 0.5


@contextlib.contextmanager
def progress_bar(
    show: bool | None, total: int | None, poll: Callable[[], tuple[int, int]], unit: str = "records"
) -> Iterator[None]:
    """Shows on stderr what `poll` returns: the units so far, and their bytes."""
    if not (sys.stderr and sys.stderr.isatty() if show is None else show):
        yield
        return
    from rich import progress
    from rich.console import Console

    class Bar(progress.Progress):
        def get_renderables(self) -> Iterable[RenderableType]:
            for task in self.tasks:
                count, size = poll()
                seconds = task.elapsed or 0.0
                self.update(task.id, completed=count, rate=size / 1e6 / max(seconds, 1e-3))
                if show or seconds > _PATIENCE_SECONDS:
                    yield from super().get_renderables()

    of_total = "" if total is None else f" of {total:,}"
    columns = [
        progress.BarColumn(),
        progress.TextColumn(f"{{task.completed:,.0f}}{of_total} {unit}"),
        progress.TextColumn("{task.fields[rate]:,.0f} MB/s"),
        progress.TimeElapsedColumn() if total is None else progress.TimeRemainingColumn(),
    ]
    console = Console(stderr=True)
    with Bar(*columns, console=console, transient=not show, redirect_stdout=False) as bar:
        bar.add_task("", total=total, rate=0.0)
        yield
