"""A sweep's table and plots, from the rows of `Study.sweep`, which have a column for each parameter."""

import pandas as pd
from matplotlib.figure import Figure

from cliora.evaluation.results import TABLES
from cliora.figures.captions import CHOOSING, HEADLINE, SPLITS, caption, headlines, title_of
from cliora.figures.report import listed
from cliora.figures.series import draw_lines, in_percent, legend, panels
from cliora.figures.style import SMALL, text_width
from cliora.figures.table import Table, summary


def sweep_table(rows: pd.DataFrame) -> Table | None:
    """A row for each point, with validation beside test. Only validation has a best, since a sweep chooses a value."""
    if (rows := rows[rows.metric.isin(HEADLINE)]).empty:
        return None
    swept, splits = _swept(rows), [split for split in SPLITS if split in set(rows.split)]
    columns = [(metric, split) for metric in headlines(rows) for split in splits]
    cells = tuple(
        (*map(_text, point), *(summary(own.value[(own.metric == m) & (own.split == split)]) for m, split in columns))
        for point, own in rows.groupby(swept, sort=False, dropna=False)
    )
    header = (*swept, *(f"{title_of(metric)}, {split}" for metric, split in columns))
    text = f"{_caption(rows, swept, 'Mean ±')} {CHOOSING}"
    best = [c for c, (_, split) in enumerate(columns, len(swept)) if split == "val"]
    return Table(text, header, cells, name="sweep").with_best(best)


def plot_sweeps(rows: pd.DataFrame, split: str = "val") -> dict[str, Figure]:
    """``sweep_<parameter>`` for each parameter, with a line for each value of the others.

    A sweep chooses a value, so it shows the validation split. The values stand evenly spaced.
    """
    rows = rows[(rows.split == split) & rows.metric.isin(HEADLINE)]
    return {f"sweep_{name}": _plot(rows, name) for name in _swept(rows) if len(rows)}


def _plot(rows: pd.DataFrame, name: str) -> Figure:
    places, values = pd.factorize(rows[name], sort=pd.api.types.is_numeric_dtype(rows[name]), use_na_sentinel=False)
    others = [own for own in _swept(rows) if own != name]
    labels = pd.Series(", ".join(f"{key} = {_text(row[key])}" for key in others) for row in rows.to_dict("records"))
    lines, _ = labels.factorize()
    drawn = rows.assign(label=labels.to_numpy(), x=places + 0.3 * (lines - lines.max() / 2) / (lines.max() + 1))
    metrics, ticks = headlines(rows), [*map(_text, values)]
    figure, row = panels(len(metrics), 1.75, widest=3.25)
    room = (72 * figure.get_figwidth() / len(metrics) - 30) / len(values)
    slant = {"rotation": 40, "ha": "right"} if max(text_width(tick, SMALL) for tick in ticks) > room - 2 else {}
    for axes, metric in zip(row, metrics, strict=True):
        draw_lines(axes, drawn[drawn.metric == metric], "x", labels, err_style="bars", err_kws={"elinewidth": 0.7})
        axes.set_xticks(range(len(values)), ticks, **slant)  # type: ignore[arg-type]
        axes.set(title=title_of(metric), xlabel=name, xlim=(-0.4, len(values) - 0.6))
        in_percent(axes)
    return legend(figure, _caption(rows, [name], "Bars are the mean ±"))


def _swept(rows: pd.DataFrame) -> list[str]:
    return [column for column in rows.columns if column not in (*TABLES["results"][0], "label", "preset")]


def _caption(rows: pd.DataFrame, names: list[str], spread: str) -> str:
    first, splits = rows.iloc[0], " and ".join(split for split in SPLITS if split in set(rows.split))
    runs = f"{first.corpus}, {splits} split; preset {first.preset}; {listed(rows.seed)}"
    return caption(f"{first.label} for each value of {' and '.join(names)}", runs, rows, spread)


def _text(value: object) -> str:
    return f"{value:g}".replace("e-0", "e-").replace("-", "−") if isinstance(value, float) else str(value)
