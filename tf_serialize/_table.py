"""Plain-text tables."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len


def align(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns an indented line for each row, with the columns lined up."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(
            f"  {c}{' ' * (w - cell_len(c))}" for c, w in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
