"""Scores against the epochs of training, and against a parameter of a sweep."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cliora.evaluation.results import TABLES
from cliora.figures.captions import HEADLINE, caption, caption_of, headlines, title_of
from cliora.figures.report import Report, listed
from cliora.figures.series import draw_lines, legend, panels
from cliora.figures.style import INK, SMALL, text_width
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
    rows = rows[rows.metric.isin(metrics)].astype({"epoch": float, "value": float})
    if rows.empty:
        return None
    lines, joins = [], set()
    for (name, seed), own in rows.groupby(["name", "seed"], sort=False):
        start = report.own[name].get("starts_from") if name in report.own else getattr(SYSTEMS[name].start, "name", "")
        before = report.rows({start} & {*SYSTEMS, *report.own}, "curves")
        if len(before := before[before.seed == seed]):
            joins.add(last := before.epoch.max())
            if own.epoch.min() > 0:  # it was not measured before its first step, so its line begins where that ended
                ended = before[(before.epoch == last) & before.metric.isin(own.metric)]
                lines.append(ended.assign(label=own.label.iloc[0]))
            own = own.assign(epoch=own.epoch + last)
        lines.append(own)
    drawn = pd.concat(lines, ignore_index=True)
    points = drawn.groupby("metric").epoch.nunique()
    shown = [metric for metric in metrics if points.get(metric, 0) >= min(2, points.max())]
    text, seeds = caption_of(report, "Training", "val", rows, "Bands are the mean ±"), {}
    if drawn.groupby(["label", "seed"]).epoch.max().groupby("label").nunique().max() > 1:  # such seeds have no mean
        text = caption_of(report, "Training", "val", rows, "") + " Each line is one seed, and ends where it stopped."
        joins, seeds = set(), {"units": "seed", "estimator": None}
    elif any(drawn.epoch.min() < join for join in joins):
        text += " The dotted line ends the warm start."
    figure, row = panels(len(shown), 1.95)
    for axes, metric in zip(row, shown, strict=True):
        own = drawn[drawn.metric == metric]
        draw_lines(axes, own, "epoch", rows.label, markevery=slice(-1, None), **seeds)
        for join in (join for join in joins if own.epoch.min() < join):
            axes.axvline(join, color=INK, linewidth=0.5, linestyle=":")
        axes.set(xlabel="Epoch", title=title_of(metric.removeprefix("val_")))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    return legend(figure, text)


def plot_sweeps(rows: pd.DataFrame, split: str = "val") -> dict[str, Figure]:
    """``sweep_<parameter>`` for each parameter of `Study.sweep`'s `rows`, with a line for each value of the others.

    A sweep chooses a value, so it shows the validation split. The values stand evenly spaced.
    """
    swept = [column for column in rows.columns if column not in (*TABLES["results"][0], "label", "preset")]
    rows = rows[(rows.split == split) & rows.metric.isin(HEADLINE)]
    return {f"sweep_{name}": _sweep(rows, name, [own for own in swept if own != name]) for name in swept if len(rows)}


def _sweep(rows: pd.DataFrame, name: str, others: list[str]) -> Figure:
    places, values = pd.factorize(rows[name], sort=pd.api.types.is_numeric_dtype(rows[name]), use_na_sentinel=False)
    labels = pd.Series(", ".join(f"{key} = {_text(row[key])}" for key in others) for row in rows.to_dict("records"))
    lines, _ = labels.factorize()
    drawn = rows.assign(label=labels.to_numpy(), x=places + 0.3 * (lines - lines.max() / 2) / (lines.max() + 1))
    metrics, ticks, first = headlines(rows), [*map(_text, values)], rows.iloc[0]
    figure, row = panels(len(metrics), 1.75, widest=3.25)
    room = (72 * figure.get_figwidth() / len(metrics) - 30) / len(values)
    slant = {"rotation": 40, "ha": "right"} if max(text_width(tick, SMALL) for tick in ticks) > room - 2 else {}
    for axes, metric in zip(row, metrics, strict=True):
        draw_lines(axes, drawn[drawn.metric == metric], "x", labels, err_style="bars", err_kws={"elinewidth": 0.7})
        axes.set_xticks(range(len(values)), ticks, **slant)  # type: ignore[arg-type]
        axes.set(title=title_of(metric), xlabel=name, xlim=(-0.4, len(values) - 0.6))
    runs = f"{first.corpus}, {first.split} split; preset {first.preset}; {listed(rows.seed)}"
    return legend(figure, caption(f"{first.label} for each value of {name}", runs, rows, "Bars are the mean ±"))


def _text(value: object) -> str:
    return f"{value:g}".replace("e-0", "e-").replace("-", "−") if isinstance(value, float) else str(value)
