"""Draws the write results."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

_COLOURS = ["#0b5cad", "#7fb2e5", "#e08a1e", "#b5651d", "#c44e52", "#55a868", "#999999"]


def draw(results: Mapping[str, Mapping[str, float]], peer: str, machine: str, path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes = figure.subplots()
    names = list(next(iter(results.values())))
    places, width = np.arange(len(results)), 0.85 / len(names)
    for number, (name, colour) in enumerate(zip(names, _COLOURS, strict=True)):
        ratios = [rates[name] / rates[peer] for rates in results.values()]
        bars = axes.bar(places + number * width, ratios, width, label=name, color=colour)
        if not number:
            axes.bar_label(bars, fmt="%.1f", fontweight="bold", fontsize=9)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(places + width * (len(names) - 1) / 2, list(results))
    axes.set_ylabel(f"rows a second, as a multiple of {peer}")
    axes.set_title(f"From memory to files\n{machine}", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(names), frameon=False)
    figure.savefig(path, dpi=100)
