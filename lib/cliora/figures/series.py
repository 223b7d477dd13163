"""Telling series apart by more than colour, and the bars, lines and dots that the plots share.

Each is drawn from rows with a ``label`` and a ``value``, as the mean and the unbiased deviation over their seeds.
"""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import accumulate, count
from math import ceil, inf
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cliora.figures.style import GREY, INK, PALETTE, SMALL, page, text_width

_LOOKS: dict[str, Sequence] = {
    "palette": [PALETTE[1], PALETTE[0], GREY, *(PALETTE[index] for index in (2, 4, 9, 3, 5, 8))],
    "markers": "os^Dv<>PX*",
    "dashes": ("", (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (2, 2), (7, 2), (3, 1, 1, 1, 1, 1)),
    "hatches": ("", "/////", ".....", "\\\\\\\\\\", "xxxxx", "-----", "|||||"),
}
# So that they look alike in every figure. The two greys never meet.
_ALWAYS = {"CLIORA": 0, "DIORA": 1, "Right branching": 2, "DIORA, same extra steps": 2}
TICKS = "Each tick is a seed; the bars are the mean ±"  # for the caption of `draw_dots`


def looks(labels: Iterable[str], *kinds: str) -> dict[str, dict[str, Any]]:
    """For each of `kinds`, such as ``palette``, that of each label: seaborn's keyword arguments."""
    labels = list(dict.fromkeys(labels))
    free = count(max(_ALWAYS.values()) + 1 if _ALWAYS.keys() & labels else 0)
    numbers = {label: _ALWAYS[label] if label in _ALWAYS else next(free) for label in labels}
    return {kind: {label: _LOOKS[kind][k % len(_LOOKS[kind])] for label, k in numbers.items()} for kind in kinds}


def panels(count: int, height: float, *, widest: float = inf, **options: Any) -> tuple[Figure, list[Axes]]:
    """One axes as wide as a column of the page, or several across its text; each at most `widest` inches."""
    width = min(page().text if count > 1 else page().column, count * widest)
    figure, axes = plt.subplots(1, count, figsize=(width, height), squeeze=False, layout="constrained", **options)
    return figure, list(axes[0])


def legend(figure: Figure, caption: str) -> Figure:
    """`figure` with its caption as its label, and one key above all its axes, in as few lines as surely fit."""
    figure.set_label(caption)
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        handles |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True) if label}
        axes.legend_ = None
    widths = sorted((text_width(label, SMALL) + 3.7 * SMALL for label in handles), reverse=True)
    if handles:
        columns = max(sum(width <= 72 * figure.get_figwidth() for width in accumulate(widths)), 1)
        figure.set_figheight(figure.get_figheight() + 0.16 * ceil(len(handles) / columns))
        figure.legend([*handles.values()], [*handles], loc="outside upper center", ncols=columns, fontsize=SMALL)
    return figure


def draw_bars(axes: Axes, rows: pd.DataFrame, by: str, order: Sequence[str], *, across: bool = False) -> None:
    """A group of bars for each of `order` in the column `by`."""
    (along, length), own = "yx" if across else "xy", looks(rows.label, "palette", "hatches")
    style = {"saturation": 1, "edgecolor": "white", "linewidth": 0.4, "err_kws": {"color": INK, "linewidth": 0.7}}
    style |= {along: by, length: "value", "order": order, "palette": own["palette"], "hue_order": list(own["palette"])}
    sns.barplot(rows, hue="label", errorbar="sd", legend=False, ax=axes, **style)
    for bars, (label, hatch) in zip(axes.containers, own["hatches"].items(), strict=True):
        bars.set_label(label)
        plt.setp(bars, hatch=hatch)
    axes.set(xlabel="", ylabel="")
    axes.tick_params(axis=along, length=0)  # type: ignore[arg-type]
    axes.grid(axis=length)  # type: ignore[arg-type]


def draw_lines(axes: Axes, rows: pd.DataFrame, x: str, labels: Iterable[str], **options: Any) -> None:
    """A line in a band over the column `x`. `labels` are those of all panels, and `options` are seaborn's."""
    options |= looks(labels, "palette", "markers", "dashes") | {"linewidth": 1.1, "markersize": 5, "mew": 0.4}
    sns.lineplot(rows, x=x, y="value", hue="label", style="label", errorbar="sd", ax=axes, **options)
    axes.set(ylabel="")
    axes.grid(True, axis="y")


def draw_dots(
    axes: Axes, rows: pd.DataFrame, series: Sequence[str], order: Sequence[str], *, dodge: bool = False, wrap: int = 32
) -> None:
    """A level for each label of `order`, with a dot in the look of the rows' ``series`` and a tick for each seed."""
    (colours, markers), step = looks(series, "palette", "markers").values(), 0.9 / len(series) if dodge else 0.9
    for (label, kind), values in rows.groupby(["label", "series"], sort=False, observed=True).value:
        y = order.index(label) + (step * (series.index(kind) - (len(series) - 1) / 2) if dodge else 0)
        axes.plot(values.mean(), y, markers[kind], color=colours[kind], markersize=5, mew=0.4, label=kind, zorder=3)
        if len(values) > 1:
            axes.errorbar(values.mean(), y, xerr=values.std(), color=colours[kind], elinewidth=1.3)
            axes.plot(values, [y + 0.36 * step] * len(values), "|", markeredgecolor=INK, markersize=3, mew=0.6)
    axes.set_yticks(range(len(order)), [broken(label, wrap) for label in order], linespacing=0.9)
    axes.set_ylim(len(order) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(True)


def broken(label: str, width: int) -> str:
    """On two lines if it is longer than `width` letters, and after its comma if it has one."""
    lines = label.split(", ", 1) if len(label) > width else [label]
    return ",\n".join(textwrap.fill(line, max(width, len(line) // 2 + 6)) for line in lines)
