"""A table or a plot of any rows and metrics, from one results folder or several."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cliora.errors import InputError, unknown_name
from cliora.figures.captions import HEADLINE, title_of
from cliora.figures.latex import Typeset, escape
from cliora.figures.report import Report, listed
from cliora.figures.series import draw_dots, legend, looks, panels
from cliora.figures.table import Table, summary
from cliora.systems import System
from cliora.systems.catalogue import BUILT_IN

Source = Report | str | Path


def gather(
    sources: Source | Mapping[str, Source], names: Iterable[str | System] | Mapping[str, str], split: str = "test"
) -> pd.DataFrame:
    """These rows of a results folder, or of several by title, for `results_table` and `plot_results`.

    Args:
        names: systems, ablations, bounds or the user's rows; or a mapping from these to the labels to give them.

    Returns:
        The columns of ``results.csv``, with ``name``, ``label``, ``source`` and, for captions, ``basis``.
    """
    labels = dict(names) if isinstance(names, Mapping) else {}
    wanted, frames = [name if isinstance(name, str) else name.name for name in names], []
    titled = sources if isinstance(sources, Mapping) else {"": sources}
    reports = {title: own if isinstance(own, Report) else Report(own) for title, own in titled.items()}
    known = {*BUILT_IN, *(name for report in reports.values() for name in report.own)}
    for unknown in set(wanted) - known:
        raise unknown_name("row", unknown, known)
    for title, report in reports.items():
        own = [name for name in wanted if name in BUILT_IN or name in report.own]
        rows = pd.concat([report.rows(own, table, split=split) for table in ("results", "bounds")], ignore_index=True)
        fixed = rows.name.isin([name for name in own if not report.row(name).seeded])
        rows = rows[~(fixed & rows.duplicated(["name", "metric"]))]  # one value, however many seeds recorded it
        basis = "; ".join(filter(None, [f"{report.corpus}, {split} split", report.basis(rows)]))
        own_labels = [labels.get(name, label) for name, label in zip(rows.name, rows.label, strict=True)]
        frames.append(rows.assign(source=title, basis=basis, label=own_labels))
    found = pd.concat(frames, ignore_index=True)
    if missing := [name for name in wanted if name not in set(found.name)]:
        folders = ", ".join(str(report.folder) for report in reports.values())
        raise InputError(f"{folders}: no {split} results for {', '.join(missing)}")
    return found.sort_values("name", key=lambda column: column.map(wanted.index), kind="stable").assign(
        source=lambda frame: pd.Categorical(frame.source, list(reports))
    )


def results_table(rows: pd.DataFrame, metrics: Sequence[str] | None = None, subject: str = "Results") -> Table:
    """A row for each ``label`` of `rows` and a column for each metric, under each ``source`` if there are several.

    `rows` come from `gather` or `Study.train`, or are any frame with ``label``, ``metric`` and a ``value`` for each
    seed. The highest of each column is bold, bounds apart.
    """
    rows, metrics = _chosen(rows, metrics)
    columns = [
        (source, m) for source, own in rows.groupby("source", observed=True) for m in metrics if m in {*own.metric}
    ]
    several, header = rows.source.nunique() > 1, ["System"]
    for source, metric in columns:
        title = title_of(metric)
        header.append(Typeset(f"{source}: {title}", escape(title)) if several else title)
    cells = [
        (label, *(summary(own.value[(own.source == source) & (own.metric == m)]) for source, m in columns))
        for label, own in rows.groupby("label", sort=False)
    ]
    places = {source: [c for c, own in enumerate(columns, 1) if own[0] == source] for source, _ in columns}
    spanners = tuple((source, own[0], own[-1]) for source, own in places.items() if several)
    bounds = set(rows.label[rows.name.isin(["best_binary", "best_region"])]) if "name" in rows else set()
    table = Table(_caption(subject, rows, "Mean ±"), tuple(header), tuple(cells), spanners=spanners)
    return table.with_best(range(1, len(header)), [r for r, row in enumerate(cells) if row[0] not in bounds])


def plot_results(rows: pd.DataFrame, metrics: Sequence[str] | None = None, subject: str = "Results") -> Figure:
    """`results_table` as a panel for each metric, with each seed, and a marker for each source."""
    rows, metrics = _chosen(rows, metrics)
    sources, order = rows.source.drop_duplicates().sort_values(), list(rows.label.unique())
    figure, row = panels(len(metrics), 0.5 + len(order) * (0.07 + 0.12 * len(sources)), sharey=True)
    for axes, metric in zip(row, metrics, strict=True):
        own = rows[rows.metric == metric]
        draw_dots(axes, own.assign(series=own.source), looks(sources), order=order, dodge=True)
        axes.set(xlabel=title_of(metric))
    return legend(figure, _caption(subject, rows, "Each tick is a seed; the bars are the mean ±"))


def _chosen(rows: pd.DataFrame, metrics: Sequence[str] | None) -> tuple[pd.DataFrame, list[str]]:
    """The rows of `metrics`, by default of those of the three main ones that they have; each with a label."""
    if "label" not in rows and {"system", "variant"} <= set(rows.columns):
        rows = rows.assign(label=rows.system + (", " + rows.variant).where(rows.variant != "default", ""))
    if missing := {"label", "metric", "value"} - set(rows.columns):
        raise InputError(f"the rows lack the column {', '.join(sorted(missing))}")
    if "split" in rows and rows.split.nunique() > 1:
        raise InputError("the rows are of several splits; choose one, as in rows[rows.split == 'test']")
    rows, present = rows if "source" in rows else rows.assign(source=""), set(rows.metric)
    metrics = [metrics] if isinstance(metrics, str) else metrics or [m for m in HEADLINE if m in present]
    for unknown in set(metrics or HEADLINE[:1]) - present:
        raise unknown_name("metric", unknown, present)
    rows = rows[rows.metric.isin(metrics)]
    if "seed" in rows and (twice := rows[rows.duplicated(["source", "label", "metric", "seed"])]).size:
        raise InputError(f"{twice.label.iloc[0]!r} has two values for one seed; give the rows distinct labels")
    return rows, list(metrics)


def _caption(subject: str, rows: pd.DataFrame, spread: str) -> str:
    if "basis" in rows:
        own = rows.drop_duplicates("source").sort_values("source")
        runs = ". ".join(f"{row.source}: {row.basis}".removeprefix(": ") for row in own.itertuples())
    else:
        where = (
            [f"{', '.join(rows.corpus.unique())}, {rows.split.iloc[0]} split"] if {"corpus", "split"} <= {*rows} else []
        )
        runs = "; ".join([*where, *([listed(rows.seed.dropna())] if "seed" in rows else [])])
    several = rows.duplicated(["source", "label", "metric"]).any()
    return f"{subject}{f' ({runs})' * bool(runs)}." + f" {spread} one standard deviation." * bool(several)
