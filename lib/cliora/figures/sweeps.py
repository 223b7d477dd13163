"""The scores of a sweep against one of its parameters."""

from itertools import cycle

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from cliora.evaluation.results import TABLES
from cliora.figures.report import listed
from cliora.figures.style import PALETTE, SMALL, page

_TITLES = {"corpus_f1": "Corpus F1", "grounding_accuracy": "Grounding accuracy", "ccrr": "CCRR"}


def plot_sweeps(rows: pd.DataFrame, split: str = "val") -> dict[str, Figure]:
    """``sweep_<parameter>`` for each parameter of `Study.sweep`'s `rows`, with a line for each value of the others.

    A sweep chooses a value, so it shows the validation split. Bars are deviations over seeds, and dots the seeds.
    """
    swept = [column for column in rows.columns if column not in (*TABLES["results"][0], "label", "preset")]
    rows = rows[(rows.split == split) & rows.metric.isin(_TITLES)]
    return {f"sweep_{name}": _plot(rows, name, [own for own in swept if own != name]) for name in swept if len(rows)}


def _plot(rows: pd.DataFrame, name: str, others: list[str]) -> Figure:
    metrics, values = [metric for metric in _TITLES if metric in set(rows.metric)], list(rows[name].unique())
    values = sorted(values) if pd.api.types.is_numeric_dtype(rows[name]) else values
    lines = list(rows.groupby(others, sort=False)) if others else [((), rows)]
    width = page().text if len(metrics) > 1 else min(page().column, 3.25)
    figure, panels = plt.subplots(1, len(metrics), figsize=(width, 2 + 0.2 * bool(others)), squeeze=False)
    for axes, metric in zip(panels[0], metrics, strict=True):
        for k, ((point, line), colour, marker) in enumerate(zip(lines, cycle(PALETTE), cycle("osD^v"))):
            own, shift = line[line.metric == metric], 0.3 * (k - (len(lines) - 1) / 2) / len(lines)
            scores = own.groupby(own[name].map(values.index)).value.agg(["mean", "std"])
            label = ", ".join(f"{other} = {value}" for other, value in zip(others, point, strict=True))
            axes.errorbar(
                scores.index + shift, scores["mean"], scores["std"], marker=marker, color=colour, capsize=2, label=label
            )
            axes.plot(own[name].map(values.index) + shift + 0.08, own.value, ".", color=colour, markersize=3, alpha=0.6)
        axes.set_xticks(
            range(len(values)), [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
        )
        axes.set(title=_TITLES[metric], xlabel=name, xlim=(-0.4, len(values) - 0.6))
        axes.grid(axis="y")
    if others:
        figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=min(len(lines), 3))
    first = rows.iloc[0]
    spread = "; mean and deviation" if rows.seed.nunique() > 1 else ""
    figure.supxlabel(
        f"{first.label} on {first.corpus}, {first.split}; preset {first.preset}; {listed(rows.seed)}{spread}",
        size=SMALL,
    )
    return figure
