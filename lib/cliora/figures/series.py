"""Telling series apart by more than colour, and the bars and lines that the plots share."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cliora.figures.style import GREY, INK, PALETTE, SMALL, page, text_width

_COLOURS = [PALETTE[1], PALETTE[0], GREY, *(PALETTE[index] for index in (2, 4, 9, 3, 5, 8))]
_MARKERS, _LINES = "os^Dv<>PX*", ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_HATCHES = ("", "/////", ".....", "\\\\\\\\\\", "xxxxx", "-----", "|||||")
_ALWAYS = {"CLIORA": 0, "DIORA": 1, "Right branching": 2}  # so that they look alike in every figure


class Look(NamedTuple):
    colour: str
    marker: str
    line: Any
    hatch: str


def looks(labels: Iterable[str]) -> dict[str, Look]:
    labels = list(dict.fromkeys(labels))
    free = (k for k in count(len(_ALWAYS) if _ALWAYS.keys() & labels else 0))
    numbers = {label: _ALWAYS[label] if label in _ALWAYS else next(free) for label in labels}
    kinds: tuple[Sequence, ...] = _COLOURS, _MARKERS, _LINES, _HATCHES
    return {label: Look(*(kind[k % len(kind)] for kind in kinds)) for label, k in numbers.items()}


def panels(count: int, height: float, *, wide: bool = False, **options: Any) -> tuple[Figure, list[Axes]]:
    """A row of axes, as wide as a column of the page or, if `wide` or several, as its text."""
    width = page().text if wide or count > 1 else page().column
    figure, axes = plt.subplots(1, count, figsize=(width, height), squeeze=False, layout="constrained", **options)
    return figure, list(axes[0])


def legend(figure: Figure, *, extra: Sequence[Any] = ()) -> None:
    """One key above all the axes, in as few lines as fit. The figure grows by them."""
    found = [pair for axes in figure.axes for pair in zip(*axes.get_legend_handles_labels(), strict=True)]
    handles = {label: handle for handle, label in found} | {handle.get_label(): handle for handle in extra}
    widths = [text_width(label, SMALL) + 3.8 * SMALL for label in handles]
    for lines in range(1, len(widths) + 1):  # a legend fills column by column
        columns = np.array_split(widths, -(-len(widths) // lines))
        if sum(column.max() for column in columns) <= 72 * figure.get_figwidth():
            break
    figure.set_figheight(figure.get_figheight() + 0.16 * len(columns[0]))
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=len(columns), fontsize=SMALL)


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


def draw_line(axes: Axes, rows: pd.DataFrame, x: str, label: str, look: Look, *, marks: int | None = None) -> None:
    """The mean ``value`` at each `x`, in a band of one deviation, with at most about `marks` markers."""
    values = rows.groupby(x).value.agg(["mean", "std"])
    every = -(-len(values) // marks) if marks else 1
    axes.plot(
        values.index, values["mean"], label=label, color=look.colour, marker=look.marker, linestyle=look.line,
        linewidth=1.1, markersize=4, markeredgewidth=0.4, markevery=slice((len(values) - 1) % every, None, every),
    )  # fmt: skip
    low, high = values["mean"] - values["std"], values["mean"] + values["std"]
    axes.fill_between(values.index, low, high, color=look.colour, alpha=0.18, linewidth=0)
    axes.grid(True, axis="y")
