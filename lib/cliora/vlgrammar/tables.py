"""VLGrammar's tables: the supplement's Table 2, and clustering and retrieval."""

from dataclasses import replace

import pandas as pd

from cliora.figures.latex import Typeset, escape
from cliora.figures.report import Report, published
from cliora.figures.table import Table, spread, summary
from cliora.systems.catalogue import BUILT_IN
from cliora.vlgrammar.partit import CLASSES
from cliora.vlgrammar.scores import CANDIDATES

_FIXED = BUILT_IN["left"].label, BUILT_IN["right"].label
Cells = tuple[str, ...]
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
    quoted = published().set_index(["corpus", "metric", "system"]).sort_index()
    trees, measures = dict[str, list[Cells]](), dict[str, list[Cells]]()
    for side in ("Vision", "Language"):
        columns = [
            (category, f"{side.lower()}_{kind}_f1") for category in categories for kind in ("corpus", "instance")
        ]
        lines = {
            label: [summary(own.value[(own.corpus == c) & (own.metric == m)], label in _FIXED) for c, m in columns]
            for label, own in _systems(report, ours, columns[0][1])
        }
        quotes = (quoted.loc[[(f"partit_{c}", m, "vlgrammar")], ["mean", "std"]].iloc[0] for c, m in columns)
        lines[_QUOTED] = [spread(*quote) for quote in quotes]
        trees[side] = [(_under_title(f"{side}: {label}", label), *cells) for label, cells in lines.items()]
    for metric, name in _OTHER_MEASURES.items():
        measures[name[0].upper() + name[1:]] = [
            (_under_title(f"{label}: {name}", label), *(summary(own.value[own.corpus == c]) for c in categories))
            for label, own in _systems(report, ours[ours.metric == metric], metric)
        ]
    trained = ours[~ours.system.isin(_TRIVIAL)]
    counts = sorted(set(trained.groupby(["corpus", "system", "variant"]).seed.nunique()))
    source = "the objects of a PartIt folder" if report.objects_are_real else "generated objects, not PartIt"
    basis = f"on {source} ({'; '.join(filter(None, ['test split', report.basis(trained, 'parts')]))})."
    basis += " Mean ± one standard deviation." * (max(counts, default=1) > 1)
    basis += f" Some rows have only {min(counts, default=0)} of the seeds." * (len(counts) > 1)
    header = [Typeset(f"{category.title()} {kind}", kind) for category in categories for kind in "CI"]
    spanners = tuple((category.title(), 2 * k + 1, 2 * k + 2) for k, category in enumerate(categories))
    quote = "The quoted rows are from the supplement of Hong et al. (2021)."
    chance = f"Retrieval is top-1 among {CANDIDATES} candidates, so chance is {100 / CANDIDATES}."
    tables = {
        "parts_trees": _grouped(f"Corpus (C) and instance (I) F1 {basis} {quote}", ("Trees", *header), trees, spanners),
        "parts_measures": _grouped(f"Accuracy {basis} {chance}", ("Measure", *map(str.title, categories)), measures),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _under_title(text: str, label: str) -> str:
    """In print, the group's title says the rest of `text`."""
    return Typeset(text, escape(label.replace("no_scan", "no SCAN").replace("trained_on=", "from ").replace("&", "+")))


def _grouped(caption: str, header: Cells, groups: dict[str, list[Cells]], spanners: tuple = ()) -> Table:
    """Each group has its own best values, among those that are not quoted."""
    table = Table(caption, header, tuple(row for rows in groups.values() for row in rows), spanners=spanners)
    start = 0
    for title, rows in groups.items():
        ours = [start + k for k, row in enumerate(rows) if not row[0].endswith(_QUOTED)]
        table = replace(table, groups=(*table.groups, *[(start, title)] * bool(rows))).with_best(
            range(1, len(header)), ours
        )
        start += len(rows)
    return table


def _systems(report: Report, rows: pd.DataFrame, metric: str) -> list[tuple[str, pd.DataFrame]]:
    """The label and the `rows` of each variant that has `metric`: defaults first, and the user's systems last."""
    having, found = rows[rows.metric == metric], []
    labels = {(entry["system"], entry["variant"]): entry["label"] for entry in report.own.values()}
    for system in dict.fromkeys([*_TRIVIAL, *_TRAINED, *having.system]):
        for variant in sorted(set(having.variant[having.system == system]), key=lambda own: (own != "default", own)):
            plain = (BUILT_IN[system].label if system in BUILT_IN else system) + f", {variant}" * (variant != "default")
            own = rows[(rows.system == system) & (rows.variant == variant)]
            found.append((labels.get((system, variant), plain), own))
    return found
