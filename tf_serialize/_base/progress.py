"""The progress bar."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import RenderableType

# A write that is over sooner shows no bar unless one is asked for.
_PATIENCE_SECONDS = 0.5


@contextlib.contextmanager
def progress_bar(
    show: bool | None,
    total: int | None,
    poll: Callable[[], Sequence[int]],
    unit: str = "records",
    shuffles: bool = False,
) -> Iterator[None]:
    """Shows on stderr what `poll` returns: the units so far, and their bytes.

    With `shuffles`, it also returns how far the second pass is, which gets a bar of its own.
    """
    if not (sys.stderr and sys.stderr.isatty() if show is None else show):
        yield
        return
    from rich import progress
    from rich.console import Console

    class Bar(progress.Progress):
        def get_renderables(self) -> Iterable[RenderableType]:
            if not self.tasks:
                return
            first, *second = self.tasks
            count, size, *shuffled = poll()
            self.advance_to(first, count, size)
            if second and shuffled[0]:
                if not second[0].started:
                    self.stop_task(first.id)
                    self.start_task(second[0].id)
                self.update(second[0].id, total=count, of=f" of {count:,}")
                self.advance_to(second[0], shuffled[0], size * shuffled[0] // count)
            if show or sum(task.elapsed or 0.0 for task in self.tasks) > _PATIENCE_SECONDS:
                yield from super().get_renderables()

        def advance_to(self, task: progress.Task, count: int, size: int) -> None:
            self.update(task.id, completed=count, rate=size / 1e6 / max(task.elapsed or 0.0, 1e-3))

    columns = [
        *[progress.TextColumn("{task.description}")] * shuffles,
        progress.BarColumn(),
        progress.TextColumn(f"{{task.completed:,.0f}}{{task.fields[of]}} {unit}"),
        progress.TextColumn("{task.fields[rate]:,.0f} MB/s"),
        progress.TimeElapsedColumn() if total is None else progress.TimeRemainingColumn(),
    ]
    console = Console(stderr=True)
    with Bar(*columns, console=console, transient=not show, redirect_stdout=False) as bar:
        fields: dict[str, Any] = {
            "total": total,
            "rate": 0.0,
            "of": "" if total is None else f" of {total:,}",
        }
        bar.add_task("Reading", **fields)
        if shuffles:
            bar.add_task("Shuffling", start=False, **fields)
        yield
