"""Telling series apart by more than colour, and the bars and lines that the plots share."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from math import inf
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cliora.figures.style import GREY, INK, PALETTE, SMALL, page, text_width

_COLOURS = [PALETTE[1], PALETTE[0], GREY, *(PALETTE[index] for index in (2, 4, 9, 3, 5, 8))]
_MARKERS = "os^Dv<>PX*"
_LINES = ("-", *((0, dashes) for dashes in ((4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (2, 2), (7, 2), (3, 1, 1, 1, 1, 1))))
_HATCHES = ("", "/////", ".....", "\\\\\\\\\\", "xxxxx", "-----", "|||||")
# So that they look alike in every figure. The two greys never meet.
_ALWAYS = {"CLIORA": 0, "DIORA": 1, "Right branching": 2, "DIORA, same extra steps": 2}


class Look(NamedTuple):
    colour: str
    marker: str
    line: Any
    hatch: str


def looks(labels: Iterable[str]) -> dict[str, Look]:
    labels = list(dict.fromkeys(labels))
    free = count(max(_ALWAYS.values()) + 1 if _ALWAYS.keys() & labels else 0)
    numbers = {label: _ALWAYS[label] if label in _ALWAYS else next(free) for label in labels}
    kinds: tuple[Sequence, ...] = _COLOURS, _MARKERS, _LINES, _HATCHES
    return {label: Look(*(kind[k % len(kind)] for kind in kinds)) for label, k in numbers.items()}


def panels(count: int, height: float, *, widest: float = inf, **options: Any) -> tuple[Figure, list[Axes]]:
    """One axes as wide as a column of the page, or several across its text; each at most `widest` inches."""
    width = min(page().text if count > 1 else page().column, count * widest)
    figure, axes = plt.subplots(1, count, figsize=(width, height), squeeze=False, layout="constrained", **options)
    return figure, list(axes[0])


def legend(figure: Figure, caption: str) -> Figure:
    """`figure` with its caption as its label, and one key above all its axes, in as few lines as fit."""
    figure.set_label(caption)
    found = [pair for axes in figure.axes for pair in zip(*axes.get_legend_handles_labels(), strict=True)]
    handles = {label: handle for handle, label in found if label}
    widths = [text_width(label, SMALL) + 3.7 * SMALL for label in handles]
    for lines in range(1, len(widths) + 1):  # a legend fills column by column
        columns = np.array_split(widths, -(-len(widths) // lines))
        if sum(column.max() for column in columns) <= 72 * figure.get_figwidth() or lines == len(widths):
            figure.set_figheight(figure.get_figheight() + 0.16 * len(columns[0]))
            figure.legend(handles.values(), handles, loc="outside upper center", ncols=len(columns), fontsize=SMALL)
            break
    return figure


def draw_bars(axes: Axes, rows: pd.DataFrame, by: str, order: Sequence[str], *, across: bool = False) -> None:
    """For each ``label`` and each of `order` in the column `by`, the mean ``value`` and its deviation."""
    own = looks(rows.label)
    step = 0.8 / len(own)
    for k, (label, look) in enumerate(own.items()):
        values = rows[rows.label == label].groupby(by, observed=True).value.agg(["mean", "std"]).reindex(order)
        places = np.arange(len(order)) - 0.4 + step * (k + 0.5)
        (axes.barh if across else axes.bar)(
            places, values["mean"], step, label=label, color=look.colour, hatch=look.hatch, edgecolor="white", lw=0.4
        )
        low, high = values["mean"] - values["std"], values["mean"] + values["std"]
        (axes.hlines if across else axes.vlines)(places, low, high, color=INK, linewidth=0.7)
    (axes.set_yticks if across else axes.set_xticks)(range(len(order)), order)
    axes.tick_params(axis="y" if across else "x", length=0)
    axes.grid(axis="x" if across else "y")


def draw_line(
    axes: Axes, rows: pd.DataFrame, x: str, label: str, look: Look, *, marks: int = 99, bare_start: bool = False
) -> None:
    """The mean ``value`` at each `x`, in a band of one deviation, with at most `marks` markers."""
    values = rows.groupby(x).value.agg(["mean", "std"]).astype(float)
    marked = list(range(len(values) - 1, bare_start - 1, -max(-(-len(values) // marks), 1)))
    axes.plot(
        values.index, values["mean"], label=label, color=look.colour, marker=look.marker, linestyle=look.line,
        linewidth=1.1, markersize=4, markeredgewidth=0.4, markevery=marked, zorder=3 if len(values) == 1 else 2,
    )  # fmt: skip
    low, high = values["mean"] - values["std"], values["mean"] + values["std"]
    axes.fill_between(values.index, low, high, color=look.colour, alpha=0.18, linewidth=3 * (len(values) == 1))
    axes.grid(True, axis="y")


def draw_dots(
    axes: Axes,
    rows: pd.DataFrame,
    styles: Mapping[str, Look],
    *,
    order: Sequence[str] = (),
    dodge: bool = False,
    wrap: int = 32,
) -> None:
    """A line for each ``label``: the mean ``value`` and its deviation in the look of its ``series``, and each seed."""
    order, step = list(order or rows.label.unique()), 0.9 / len(styles) if dodge else 0.9
    for (label, series), own in rows.groupby(["label", "series"], sort=False, observed=True):
        look = styles[series]
        y = order.index(label) + dodge * step * (list(styles).index(series) - (len(styles) - 1) / 2)
        mean, deviation = own.value.mean(), own.value.std() if len(own) > 1 else None
        axes.errorbar(mean, y, xerr=deviation, color=look.colour, elinewidth=1.3)
        axes.plot(mean, y, look.marker, color=look.colour, markersize=5, markeredgewidth=0.4, label=series, zorder=3)
        if len(own) > 1:
            axes.plot(own.value, [y + 0.36 * step] * len(own), "|", markeredgecolor=INK, markersize=3, mew=0.6)
    axes.set_yticks(range(len(order)), [broken(label, wrap) for label in order], linespacing=0.9)
    axes.set_ylim(len(order) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(True)


def broken(label: str, width: int) -> str:
    """On two lines if it is longer than `width` letters, and after its comma if it has one."""
    lines = label.split(", ", 1) if len(label) > width else [label]
    return ",\n".join(textwrap.fill(line, max(width, len(line) // 2 + 6)) for line in lines)
