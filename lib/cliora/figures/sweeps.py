"""The scores of a sweep against one of its parameters."""

import pandas as pd
from matplotlib.figure import Figure

from cliora.evaluation.results import TABLES
from cliora.figures.captions import HEADLINE, has_spread, title_of
from cliora.figures.report import listed
from cliora.figures.series import legend, looks, panels
from cliora.figures.style import SMALL, text_width


def plot_sweeps(rows: pd.DataFrame, split: str = "val") -> dict[str, Figure]:
    """``sweep_<parameter>`` for each parameter of `Study.sweep`'s `rows`, with a line for each value of the others.

    A sweep chooses a value, so it shows the validation split. The values stand evenly spaced.
    """
    swept = [column for column in rows.columns if column not in (*TABLES["results"][0], "label", "preset")]
    rows = rows[(rows.split == split) & rows.metric.isin(HEADLINE)]
    return {f"sweep_{name}": _plot(rows, name, [own for own in swept if own != name]) for name in swept if len(rows)}


def _plot(rows: pd.DataFrame, name: str, others: list[str]) -> Figure:
    metrics, values = [metric for metric in HEADLINE if metric in set(rows.metric)], list(rows[name].unique())
    values = sorted(values) if pd.api.types.is_numeric_dtype(rows[name]) else values
    points = [", ".join(f"{other} = {_text(row[other])}" for other in others) for row in rows.to_dict("records")]
    rows, styles, ticks = (
        rows.assign(point=points, x=rows[name].map(values.index)),
        looks(points),
        [*map(_text, values)],
    )
    figure, row = panels(len(metrics), 1.75, widest=3.25)
    room = (72 * figure.get_figwidth() / len(metrics) - 30) / len(values)
    slant = {"rotation": 40, "ha": "right"} if max(text_width(tick, SMALL) for tick in ticks) > room - 2 else {}
    for axes, metric in zip(row, metrics, strict=True):
        for k, (point, look) in enumerate(styles.items()):
            own = rows[(rows.point == point) & (rows.metric == metric)]
            scores, shift = own.groupby("x").value.agg(["mean", "std"]), 0.3 * (k - (len(styles) - 1) / 2) / len(styles)
            axes.errorbar(
                scores.index + shift, scores["mean"], scores["std"] if has_spread(rows) else None, label=point,
                color=look.colour, marker=look.marker, linestyle=look.line, linewidth=1.1, elinewidth=0.7, mew=0.4,
            )  # fmt: skip
        axes.set_xticks(range(len(values)), ticks, **slant)  # type: ignore[arg-type]
        axes.set(title=title_of(metric), xlabel=name, xlim=(-0.4, len(values) - 0.6))
        axes.grid(axis="y")
    first = rows.iloc[0]
    runs = f"{first.corpus}, {first.split} split; preset {first.preset}; {listed(rows.seed)}"
    spread = " Bars are the mean ± one standard deviation." * has_spread(rows)
    return legend(figure, f"{first.label} for each value of {name} ({runs}).{spread}")


def _text(value: object) -> str:
    return f"{value:g}".replace("e-0", "e-").replace("-", "−") if isinstance(value, float) else str(value)
