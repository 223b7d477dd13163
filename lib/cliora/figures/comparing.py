"""A table or a plot of any rows and metrics, from one results folder or several; and of grounding by group."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from cliora.analysis.frames import SIZES
from cliora.errors import InputError, unknown_name
from cliora.figures.captions import HEADLINE, caption, headlines, priors, title_of
from cliora.figures.latex import Typeset, escape
from cliora.figures.report import Report, listed
from cliora.figures.series import TICKS, draw_bars, draw_dots, in_percent, legend, panels
from cliora.figures.style import INK
from cliora.figures.table import Column, Table, number, summary, table_of
from cliora.figures.tables import BOUNDS, scores
from cliora.systems import System
from cliora.systems.catalogue import BUILT_IN

Source = Report | str | Path
Outcomes = Mapping[str, pd.DataFrame | Sequence[pd.DataFrame]]
_CEILING, _BY_TYPE, _BY_SIZE = "Best region", "By type of phrase", "By size of box, in quarters"
_NAMES = {"bodyparts": "body parts", "notvisual": "not visual"}


def gather(
    sources: Source | Mapping[str, Source], names: Iterable[str | System] | Mapping[str, str], split: str = "test"
) -> pd.DataFrame:
    """These rows of a results folder, or of several by title, for `results_table` and `plot_results`.

    Args:
        names: systems, ablations, bounds or the user's rows; or a mapping from these to the labels to give them.

    Returns:
        The columns of ``results.csv``, with ``name``, ``label``, ``source`` and, for captions, ``basis`` and ``help``.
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
        own_labels = [labels.get(name, label) for name, label in zip(rows.name, rows.label, strict=True)]
        helped = priors(report, dict(zip(rows.name, own_labels, strict=True)), HEADLINE)
        frames.append(rows.assign(source=title, basis=basis, help=helped, label=own_labels))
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
    return replace(table, spanners=tuple(spanners) if several else (), name=subject)


def plot_results(rows: pd.DataFrame, metrics: Sequence[str] | None = None, subject: str = "Results") -> Figure:
    """`results_table` as a panel for each metric, with each seed, and a marker for each source."""
    rows, metrics = _chosen(rows, metrics)
    sources, order = list(rows.source.drop_duplicates().sort_values()), list(rows.label.unique())
    figure, row = panels(len(metrics), 0.5 + len(order) * (0.07 + 0.12 * len(sources)), sharey=True)
    for axes, metric in zip(row, metrics, strict=True):
        draw_dots(axes, rows[rows.metric == metric].rename(columns={"source": "series"}), sources, order, dodge=True)
        axes.set(xlabel=title_of(metric))
        if rows.value[rows.metric == metric].between(0, 100).all():
            in_percent(axes, "x")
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
    helps = rows.groupby("source", observed=True).help.first() if "help" in rows else pd.Series()
    notes = helps[:1] if helps.nunique() == 1 else [f"{source}: {own}" for source, own in helps.items() if own]
    return " ".join([caption(subject, runs, rows.assign(seed=repeats), spread), *notes]).strip()


def grounding_table(systems: Outcomes, basis: str = "") -> Table | None:
    """Grounding accuracy by type and by size; None without grounded phrases.

    Args:
        systems: by name, the `outcomes` of one split: a frame, or one for each seed.
        basis: for the caption: the data, the preset and the seeds.
    """
    if (rows := _rates(systems)).empty:
        return None
    header, cells, starts = ["Phrases", "Count", *rows.label.unique()], list[list[str]](), dict[str, int]()
    for (view, name), own in rows.groupby(["view", "group"], sort=False):
        starts.setdefault(view, len(cells))
        values = (summary(own.value[own.label == label]) for label in header[2:])
        cells.append([name, str(own.phrases.iloc[0]), *values, number(own.ceiling.max())])
    header += [_CEILING] if rows.ceiling.notna().any() else []
    lines, groups = tuple(tuple(row[: len(header)]) for row in cells), tuple((r, view) for view, r in starts.items())
    return Table(_grounding_caption(rows, basis), tuple(header), lines, groups=groups)


def plot_grounding(systems: Outcomes, basis: str = "") -> Figure | None:
    """`grounding_table` as bars, each group inside the outline of its ceiling."""
    if (rows := _rates(systems)).empty:
        return None
    views = rows.groupby("view", sort=False)
    figure, row = panels(len(views), 0.65 + views.group.nunique().max() * (0.12 + 0.06 * rows.label.nunique()))
    for axes, (view, own) in zip(row, views, strict=True):
        groups = own.groupby("group", sort=False)[["phrases", "ceiling"]].max()
        draw_bars(axes, own, "group", list(groups.index), across=True)
        if groups.ceiling.notna().any():
            axes.barh(range(len(groups)), groups.ceiling, 0.8, fill=False, edgecolor=INK, linewidth=0.6, label=_CEILING)
            plt.setp(axes.containers[-1], clip_on=False)  # an outline may end at 100
        axes.set_yticks(range(len(groups)), [f"{name} ({count:,})" for name, count in groups.phrases.items()])
        axes.set(title=view, xlabel="Grounding accuracy (%)", xlim=(0, 100), ylim=(len(groups) - 0.4, -0.6))
    return legend(figure, f"{_grounding_caption(rows, basis)} The number of phrases is in brackets.")


def _rates(systems: Outcomes) -> pd.DataFrame:
    """Each system's and seed's accuracy in each group, with the group's number of ``phrases`` and its ``ceiling``."""
    rates = []
    for label, frames in systems.items():
        for seed, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            phrases = frame[frame.grounded.notna()].astype({"reachable": float})
            typed = phrases.assign(group=phrases.label.str.split("/")).explode("group")
            typed = typed[typed.group != ""].replace({"group": _NAMES})
            types = typed.group.value_counts().index if typed.group.nunique() > 1 else []
            groups = {(_BY_TYPE, name): typed[typed.group == name] for name in types}
            groups |= {(_BY_SIZE, name): phrases[phrases.box_size == name] for name in SIZES}
            for key, own in groups.items():
                if len(own):
                    rates.append((label, seed, *key, 100 * own.grounded.mean(), len(own), 100 * own.reachable.mean()))
    return pd.DataFrame(rates, columns=["label", "seed", "view", "group", "value", "phrases", "ceiling"])


def _grounding_caption(rows: pd.DataFrame, basis: str) -> str:
    typed = "type of phrase and by " if _BY_TYPE in set(rows.view) else ""
    text = caption(f"Grounding accuracy by {typed}the reference box's share of its picture", basis, rows)
    return f"{text} Best region is the ceiling for any one region." if rows.ceiling.notna().any() else text
