"""Training curves."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cliora.figures.captions import caption_of, title_of
from cliora.figures.report import Report
from cliora.figures.series import draw_line, legend, looks, panels
from cliora.figures.style import INK
from cliora.systems import SYSTEMS

_METRICS = ("val_reconstruction", "val_corpus_f1", "val_grounding_accuracy")


def plot_curves(report: Report, names: Sequence[str] | None = None, metrics: Sequence[str] = _METRICS) -> Figure | None:
    """Validation figures during training. A system counts its epochs on from the last of the one that it starts from.

    Args:
        names: by default DIORA, CLIORA, the control with as many steps, and the user's systems.
        metrics: of ``curves.csv``. One that was measured only once is no curve, and is left out if others are.
    """
    names = ("diora", "continued", "cliora", *report.own_systems()) if names is None else names
    within = report.rows(names, "steps").rename(columns={"epochs": "epoch"})
    rows = report.paired(pd.concat([report.rows(names, "curves"), within], ignore_index=True))
    rows = rows[rows.metric.isin(metrics)].astype({"epoch": float})
    if rows.empty:
        return None
    lines, joins = [], set()
    for (name, seed), own in rows.groupby(["name", "seed"], sort=False):
        before = report.rows(filter(None, [_start(report, name)]), "curves")
        if len(before := before[before.seed == seed]):
            joins.add(last := before.epoch.max())
            if own.epoch.min() > 0:  # it was not measured before its first step, so its line begins where that ended
                ended = before[(before.epoch == last) & before.metric.isin(own.metric)]
                lines.append(ended.assign(label=own.label.iloc[0], first=True))
            own = own.assign(epoch=own.epoch + last)
        lines.append(own.assign(first=False))
    drawn = pd.concat(lines, ignore_index=True)
    points = drawn.groupby("metric").epoch.nunique()
    shown = [metric for metric in metrics if points.get(metric, 0) >= min(2, points.max())]
    ends = drawn.groupby(["label", "seed"]).epoch.max()
    ragged = bool(ends.groupby("label").nunique().max() > 1)  # such seeds have no mean
    joins = set() if ragged else joins
    figure, row = panels(len(shown), 1.95)
    for axes, metric in zip(row, shown, strict=True):
        own = drawn[drawn.metric == metric]
        for label, look in looks(rows.label).items():
            whole = own[own.label == label]
            for k, (_, line) in enumerate(whole.groupby(whole.seed * ragged)):
                marks, bare = 1 if ragged else 4, line["first"].any()
                draw_line(axes, line, "epoch", "" if k else label, look, marks=marks, bare_start=bare)
        for join in joins:
            if own.epoch.min() < join:
                axes.axvline(join, color=INK, linewidth=0.5, linestyle=":")
        axes.set(xlabel="Epoch", title=title_of(metric.removeprefix("val_")))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    warm = " The dotted line ends the warm start." * any(drawn.epoch.min() < join for join in joins)
    caption = caption_of(report, "Training", "val", rows, "" if ragged else "Bands are the mean ±")
    return legend(figure, caption + warm + " Each line is one seed, and ends where it stopped." * ragged)


def _start(report: Report, name: str) -> str | None:
    if name in report.own:
        start = report.own[name].get("starts_from")
        return start if start in (*SYSTEMS, *report.own) else None
    parent = SYSTEMS[name].start
    return parent.name if parent else None
