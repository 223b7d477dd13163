"""VLGrammar's tables: the supplement's Table 2, and clustering and retrieval."""

from dataclasses import replace

import pandas as pd

from cliora.figures.latex import Typeset, escape
from cliora.figures.report import Report, published
from cliora.figures.table import Table, spread, summary
from cliora.systems.catalogue import BUILT_IN
from cliora.vlgrammar.partit import CLASSES
from cliora.vlgrammar.scores import CANDIDATES

Lines = dict[str, list[str]]  # each row's cells, by its label
_QUOTED = "VLG on PartIt (quoted)"
_TRAINED, _TRIVIAL = ("vpcfg", "lpcfg", "vlgrammar"), ("left", "right", "random")
_OTHER_MEASURES = {
    "clustering_accuracy_before": "clustering, after SCAN",
    "clustering_accuracy": "clustering, after the grammar",
    "retrieval_sentence": "retrieval of the sentence",
    "retrieval_object": "retrieval of the object",
}


def part_tables(report: Report) -> dict[str, Table]:
    """``parts_trees`` and ``parts_measures`` on the test split, with every variant; none without such results."""
    ours = report.tables["parts"]
    ours = ours[ours.split == "test"]
    if ours.empty:
        return {}
    categories = [category for category in CLASSES if category in set(ours.corpus)]
    quoted = published().query("system == 'vlgrammar'").set_index(["corpus", "metric"])
    trees, measures = {}, {}
    for side in ("Vision", "Language"):
        columns = [(c, f"{side.lower()}_{kind}_f1") for c in categories for kind in ("corpus", "instance")]
        quotes = quoted.loc[[(f"partit_{category}", metric) for category, metric in columns]]
        trees[side] = _lines(report, ours, columns) | {_QUOTED: list(map(spread, quotes["mean"], quotes["std"]))}
    for metric, name in _OTHER_MEASURES.items():
        measures[name] = _lines(report, ours, [(category, metric) for category in categories])

    trained = ours[~ours.system.isin(_TRIVIAL)]
    seeds = trained.groupby(["corpus", "system", "variant"]).seed.nunique()
    source = "the objects of a PartIt folder" if report.objects_are_real else "generated objects, not PartIt"
    basis = f"on {source} ({'; '.join(filter(None, ['test split', report.basis(trained, 'parts')]))})."
    if seeds.max() > 1:
        basis += " Mean ± one standard deviation."
    if seeds.nunique() > 1:
        basis += f" Some rows have only {seeds.min()} of the seeds."

    titles = [category.title() for category in categories]
    caption = f"Corpus (C) and instance (I) F1 {basis} The quoted rows are from the supplement of Hong et al. (2021)."
    header = ("Trees", *(Typeset(f"{title} {kind}", kind) for title in titles for kind in "CI"))
    spanners = tuple((title, 2 * k + 1, 2 * k + 2) for k, title in enumerate(titles))
    tables = {"parts_trees": _fill(Table(caption, header, (), spanners=spanners), trees, "{group}: {label}")}
    caption = f"Accuracy {basis} Retrieval is top-1 among {CANDIDATES} candidates, so chance is {100 / CANDIDATES}."
    tables["parts_measures"] = _fill(Table(caption, ("Measure", *titles), ()), measures, "{label}: {group}")
    return {name: table for name, table in tables.items() if table.rows}


def _lines(report: Report, rows: pd.DataFrame, columns: list[tuple[str, str]]) -> Lines:
    """Each variant that has the `columns`, which are (category, metric): defaults first, the user's systems last."""
    having, lines = rows[rows.metric == columns[0][1]], {}
    labels = {(entry["system"], entry["variant"]): entry["label"] for entry in report.own.values()}
    for system in dict.fromkeys([*_TRIVIAL, *_TRAINED, *having.system]):
        name, fixed = BUILT_IN[system].label if system in BUILT_IN else system, system in ("left", "right")
        for variant in sorted(set(having.variant[having.system == system]), key=lambda own: (own != "default", own)):
            label = labels.get((system, variant), name if variant == "default" else f"{name}, {variant}")
            own = rows[(rows.system == system) & (rows.variant == variant)]
            lines[label] = [summary(own.value[(own.corpus == c) & (own.metric == m)], fixed) for c, m in columns]
    return lines


def _fill(table: Table, groups: dict[str, Lines], pattern: str) -> Table:
    """Each group has its own best values. `pattern` names a row in Markdown; in print, its group's title does."""
    for group, lines in groups.items():
        start, rows = len(table.rows), []
        for label, cells in lines.items():
            printed = label.replace("no_scan", "no SCAN").replace("trained_on=", "from ").replace("&", "+")
            rows.append((Typeset(pattern.format(group=group, label=label), escape(printed)), *cells))
        if rows:
            title = group[0].upper() + group[1:]
            table = replace(table, rows=(*table.rows, *rows), groups=(*table.groups, (start, title)))
        ranked = [row for row, label in enumerate(lines, start) if label != _QUOTED]
        table = table.with_best(range(1, len(table.header)), ranked)
    return table
