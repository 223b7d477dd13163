"""A table or a plot of any rows and metrics, from one results folder or several."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cliora.errors import InputError, unknown_name
from cliora.figures.captions import HEADLINE, caption, headlines, priors, title_of
from cliora.figures.latex import Typeset, escape
from cliora.figures.report import Report, listed
from cliora.figures.series import TICKS, draw_dots, legend, panels
from cliora.figures.table import Column, Table, table_of
from cliora.figures.tables import BOUNDS, scores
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
        rows = report.scores([name for name in wanted if name in BUILT_IN or name in report.own], split)
        basis = "; ".join(filter(None, [f"{report.corpus}, {split} split", report.basis(rows)]))
        basis += f". {helped.removesuffix('.')}" if (helped := priors(report, rows.name.unique(), HEADLINE)) else ""
        own_labels = [labels.get(name, label) for name, label in zip(rows.name, rows.label, strict=True)]
        frames.append(rows.assign(source=title, basis=basis, label=own_labels))
    found = pd.concat(frames, ignore_index=True)
    if missing := [name for name in wanted if name not in set(found.name)]:
        folders = ", ".join(str(report.folder) for report in reports.values())
        raise InputError(f"{folders}: no {split} results for {', '.join(missing)}")
    found["source"] = pd.Categorical(found.source, list(reports))
    return found.sort_values("name", key=lambda column: column.map(wanted.index), kind="stable")


def results_table(rows: pd.DataFrame, metrics: Sequence[str] | None = None, subject: str = "Results") -> Table:
    """A row for each ``label`` of `rows` and a column for each metric, under each ``source`` if there are several.

    `rows` come from `gather` or `Study.train`, or are any frame with ``label``, ``metric`` and a ``value`` for each
    seed. The highest of each column is bold, bounds apart.
    """
    rows, metrics = _chosen(rows, metrics)
    columns, spanners, several = list[Column](), [], rows.source.nunique() > 1
    for source, own in rows.assign(name=rows.label).groupby("source", observed=True):
        titles = {metric: title_of(metric) for metric in metrics if metric in set(own.metric)}
        spanners.append((source, len(columns) + 1, len(columns) + len(titles)))
        columns += [scores(own, m, Typeset(f"{source}: {t}", escape(t)) if several else t) for m, t in titles.items()]
    bounds = set(rows.label[rows.name.isin(BOUNDS)]) if "name" in rows else set()
    table = table_of(_caption(subject, rows, "Mean ±"), [("", rows.label.unique())], columns, lambda own: own, bounds)
    return replace(table, spanners=tuple(spanners)) if several else table


def plot_results(rows: pd.DataFrame, metrics: Sequence[str] | None = None, subject: str = "Results") -> Figure:
    """`results_table` as a panel for each metric, with each seed, and a marker for each source."""
    rows, metrics = _chosen(rows, metrics)
    sources, order = list(rows.source.drop_duplicates().sort_values()), list(rows.label.unique())
    figure, row = panels(len(metrics), 0.5 + len(order) * (0.07 + 0.12 * len(sources)), sharey=True)
    for axes, metric in zip(row, metrics, strict=True):
        draw_dots(axes, rows[rows.metric == metric].rename(columns={"source": "series"}), sources, order, dodge=True)
        axes.set(xlabel=title_of(metric))
    return legend(figure, _caption(subject, rows, TICKS))


def _chosen(rows: pd.DataFrame, metrics: Sequence[str] | None) -> tuple[pd.DataFrame, list[str]]:
    """The rows of `metrics`, by default of those of the three main ones that they have; each with a label."""
    if "label" not in rows and {"system", "variant"} <= set(rows.columns):
        rows = rows.assign(label=rows.system + (", " + rows.variant).where(rows.variant != "default", ""))
    if missing := {"label", "metric", "value"} - set(rows.columns):
        raise InputError(f"the rows lack the column {', '.join(sorted(missing))}")
    if "split" in rows and rows.split.nunique() > 1:
        raise InputError("the rows are of several splits; choose one, as in rows[rows.split == 'test']")
    rows, present = rows if "source" in rows else rows.assign(source=""), set(rows.metric)
    metrics = [metrics] if isinstance(metrics, str) else metrics or headlines(rows)
    for unknown in set(metrics or HEADLINE[:1]) - present:
        raise unknown_name("metric", unknown, present)
    rows = rows[rows.metric.isin(metrics)]
    if "seed" in rows and (twice := rows[rows.duplicated(["source", "label", "metric", "seed"])]).size:
        raise InputError(f"{twice.label.iloc[0]!r} has two values for one seed; give the rows distinct labels")
    return rows, list(metrics)


def _caption(subject: str, rows: pd.DataFrame, spread: str) -> str:
    if "basis" in rows:
        bases = rows.groupby("source", observed=True).basis.first()
        runs = ". ".join(f"{source}: {basis}".removeprefix(": ") for source, basis in bases.items())
    else:
        where = [*dict.fromkeys(rows.get("corpus", ())), *(f"{split} split" for split in set(rows.get("split", ())))]
        runs = "; ".join(filter(None, [", ".join(where), listed(rows.get("seed", ()))]))
    repeats = rows.groupby(["source", "label", "metric"], observed=True).cumcount()  # the rows need not name seeds
    return caption(subject, runs, rows.assign(seed=repeats), spread)
