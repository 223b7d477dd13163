"""Telling series apart by more than colour, and the bars, lines and dots that the plots share.

Each is drawn from rows with a ``label`` and a ``value``, as the mean and the unbiased deviation over their seeds.
"""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import accumulate, count
from math import ceil, inf
from typing import Any, Literal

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
    ours = {label.replace("ORA", "ORA+"): k for label, k in _ALWAYS.items() if label not in labels}
    fixed = _ALWAYS | ours  # ours look like the paper's, unless they stand beside them
    free = count(max(fixed.values()) + 1 if fixed.keys() & labels else 0)
    numbers = {label: fixed[label] if label in fixed else next(free) for label in labels}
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
    room, sample = 72 * figure.get_figwidth(), 3.7 * SMALL
    labels = [_lines(label, room - sample) for label in handles]
    widths = sorted((max(text_width(line, SMALL) for line in lines) + sample for lines in labels), reverse=True)
    if handles:
        columns = max(sum(width <= room for width in accumulate(widths)), 1)
        figure.set_figheight(figure.get_figheight() + 0.16 * ceil(sum(map(len, labels)) / columns))
        texts = ["\n".join(lines) for lines in labels]
        figure.legend([*handles.values()], texts, loc="outside upper center", ncols=columns, fontsize=SMALL)
    return figure


def in_percent(axes: Axes, axis: Literal["x", "y"] = "y") -> None:
    """Keep this axis of a finished plot within 0 and 100. A marker on the edge stays whole."""
    low, high = axes.get_xlim() if axis == "x" else axes.get_ylim()
    axes.set(**{f"{axis}lim": (max(low, 0), min(high, 100))})
    plt.setp([line for line in axes.lines if line.get_marker() != "None"], clip_on=False, in_layout=False)


def draw_bars(axes: Axes, rows: pd.DataFrame, by: str, order: Sequence[str], *, across: bool = False) -> None:
    """A group of bars for each of `order` in the column `by`."""
    (along, length), own = "yx" if across else "xy", looks(rows.label, "palette", "hatches")
    style = {"saturation": 1, "edgecolor": "white", "linewidth": 0.4, "err_kws": {"color": INK, "linewidth": 0.7}}
    style |= {along: by, length: "value", "order": order, "palette": own["palette"], "hue_order": list(own["palette"])}
    sns.barplot(rows, hue="label", errorbar="sd", legend=False, ax=axes, **style)
    for bars, (label, hatch) in zip(axes.containers, own["hatches"].items(), strict=True):
        bars.set_label(_keyed(label))
        plt.setp(bars, hatch=hatch)
    axes.set(xlabel="", ylabel="")
    axes.tick_params(axis=along, length=0)  # type: ignore[arg-type]
    axes.grid(axis=length)  # type: ignore[arg-type]


def draw_lines(axes: Axes, rows: pd.DataFrame, x: str, labels: Iterable[str], **options: Any) -> None:
    """A line in a band over the column `x`. `labels` are those of all panels, and `options` are seaborn's."""
    options |= looks(map(_keyed, labels), "palette", "markers", "dashes")
    options |= {"linewidth": 1.1, "markersize": 5, "mew": 0.4}
    rows = rows.assign(label=rows.label.map(_keyed))
    sns.lineplot(rows, x=x, y="value", hue="label", style="label", errorbar="sd", ax=axes, **options)
    axes.set(ylabel="")
    axes.grid(True, axis="y")


def draw_dots(
    axes: Axes, rows: pd.DataFrame, series: Sequence[str], order: Sequence[str], *, dodge: bool = False
) -> None:
    """A level for each label of `order`, with a dot in the look of the rows' ``series`` and a tick for each seed."""
    (colours, markers), step = looks(series, "palette", "markers").values(), 0.9 / len(series) if dodge else 0.9
    figure: Any = axes.figure
    ticks = [_lines(label, 0.45 * 72 * figure.get_figwidth() / (1 if dodge else len(figure.axes))) for label in order]
    heights = [max(len(lines) / 1.6, 1) for lines in ticks]
    levels = {label: end - height / 2 for label, height, end in zip(order, heights, accumulate(heights), strict=True)}
    figure.set_figheight(max(figure.get_figheight(), 0.7 + 0.18 * sum(heights)))
    for (label, kind), values in rows.groupby(["label", "series"], sort=False, observed=True).value:
        y = levels[label] + (step * (series.index(kind) - (len(series) - 1) / 2) if dodge else 0)
        dot = {"color": colours[kind], "markersize": 5, "mew": 0.4, "label": _keyed(kind), "zorder": 3}
        axes.plot(values.mean(), y, markers[kind], **dot)
        if len(values) > 1:
            axes.errorbar(values.mean(), y, xerr=values.std(), color=colours[kind], elinewidth=1.3)
            axes.plot(values, [y + 0.36 * step] * len(values), "|", markeredgecolor=INK, markersize=3, mew=0.6)
    axes.set_yticks([*levels.values()], ["\n".join(lines) for lines in ticks], linespacing=0.9)
    axes.set_ylim(sum(heights) + 0.1, -0.1)
    axes.tick_params(axis="y", length=0)
    axes.grid(True)


def _keyed(label: str) -> str:
    """matplotlib leaves a label that begins with an underscore out of the key."""
    return f" {label}" if str(label).startswith("_") else label


def _lines(label: str, room: float) -> list[str]:
    """`label` in lines of at most `room` points."""
    trials = (textwrap.wrap(str(label), letters) for letters in range(len(str(label)), 0, -1))
    return next((lines for lines in trials if all(text_width(line, SMALL) <= room for line in lines)), [label])
