"""Draws the results for writing and for reading."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_OURS, _OURS_TOO, _OTHER, _PEER = "#0b5cad", "#7fb2e5", "#e08a1e", "#999999"


class Panel(NamedTuple):
    title: str
    rates: Mapping[str, Mapping[str, float]]  # By workload, and then by contender.
    bars: Mapping[str, str]  # From label to contender. The others are multiples of the last.


def _draw_panel(axes: Axes, panel: Panel) -> None:
    *_, (peer_label, peer) = panel.bars.items()
    places, width = np.arange(len(panel.rates)), 0.85 / len(panel.bars)
    for number, (label, name) in enumerate(panel.bars.items()):
        is_ours = label.startswith(("tfs.", "Reader."))
        colour = (_OURS_TOO if number else _OURS) if is_ours else _PEER if name == peer else _OTHER
        ratios = [rates[name] / rates[peer] for rates in panel.rates.values()]
        bars = axes.bar(places + number * width, ratios, width, label=label, color=colour)
        if is_ours:
            axes.bar_label(
                bars, fmt=lambda ratio: f"{ratio:.{0 if ratio > 9.9 else 1}f}", fontsize=8
            )
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.set_xticks(places + width * (len(panel.bars) - 1) / 2, list(panel.rates))
    axes.set_ylabel(f"rows a second, as a multiple of {peer_label}")
    axes.set_title(panel.title, fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=3, fontsize=9)


def draw(panels: Sequence[Panel], machine: str, path: Path) -> None:
    figure = Figure(figsize=(5.5 * len(panels), 4.2), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _draw_panel(axes, panel)
    figure.suptitle(machine, fontsize=9)
    figure.savefig(path, dpi=100)
