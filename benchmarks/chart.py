"""Draws the main results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_OURS, _OURS_TOO, _PEER = "#0b5cad", "#7fb2e5", "#999999"
_OTHERS = ("#e08a1e", "#8c6d31", "#c7b299")


class Panel(NamedTuple):
    title: str
    rates: Mapping[str, Mapping[str, float]]  # By workload, and then by contender.
    bars: Mapping[str, str]  # From label to contender.
    peer: str  # The rate of which all are multiples.


def _two_digits(ratio: float) -> str:
    return np.format_float_positional(ratio, precision=2, fractional=False, trim="-")


def _draw_panel(axes: Axes, panel: Panel) -> None:
    peer, others = panel.peer, iter(_OTHERS)
    places, width = np.arange(len(panel.rates)), 0.85 / len(panel.bars)
    for number, (label, name) in enumerate(panel.bars.items()):
        is_ours = label.startswith(("tfs.", "Reader."))
        if is_ours:
            colour = _OURS_TOO if number else _OURS
        else:
            colour = _PEER if name == peer else next(others)
        ratios = [rates[name] / rates[peer] for rates in panel.rates.values()]
        bars = axes.bar(places + number * width, ratios, width, label=label, color=colour)
        if is_ours:
            axes.bar_label(bars, fmt=_two_digits, fontsize=8)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    axes.set_xticks(places + width * (len(panel.bars) - 1) / 2, list(panel.rates))
    axes.set_ylabel(f"rows a second, as a multiple of {peer}")
    axes.set_title(panel.title, fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=4, fontsize=9)


def draw(panels: Sequence[Panel], machine: str, path: Path) -> None:
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(11, 4.2 * rows), layout="constrained")
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        _draw_panel(axes, panel)
    figure.suptitle(machine, fontsize=9)
    figure.savefig(path, dpi=100)
