"""VLGrammar's tables: the supplement's Table 2, and clustering and retrieval."""

import pandas as pd

from cliora.corpus.partit import CLASSES
from cliora.evaluation.parts import CANDIDATES
from cliora.figures.report import Report, published
from cliora.figures.table import Table, spread, summary

_NAMES = {"vpcfg": "V-PCFG", "lpcfg": "L-PCFG", "vlgrammar": "VLG"}
_TRIVIAL = {"left": "Left branching", "right": "Right branching", "random": "Random"}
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
    trees, measures = [], []
    for side in ("vision", "language"):
        columns = [(category, f"{side}_{kind}_f1") for category in categories for kind in ("corpus", "instance")]
        for label, own in _systems(ours[ours.metric == columns[0][1]], ours, _TRIVIAL | _NAMES):
            fixed = label.endswith("branching")
            cells = (summary(own.value[(own.corpus == c) & (own.metric == m)], fixed) for c, m in columns)
            trees.append((f"{side.capitalize()}: {label}", *cells))
        cells = (spread(*quoted.loc[[(f"partit_{c}", m, "vlgrammar")], ["mean", "std"]].iloc[0]) for c, m in columns)
        trees.append((f"{side.capitalize()}: VLG on PartIt (quoted)", *cells))
    for metric, name in _OTHER_MEASURES.items():
        for label, own in _systems(ours[ours.metric == metric], ours, _NAMES):
            own = own[own.metric == metric]
            measures.append((f"{label}: {name}", *(summary(own.value[own.corpus == c]) for c in categories)))
    seeds = sorted(set(ours[ours.system.isin(_NAMES)].groupby(["corpus", "system", "variant"]).seed.nunique()))
    source = "the objects of a PartIt folder" if report.objects_are_real else "generated objects, not PartIt"
    basis = f"on {source}; test split, mean ± unbiased deviation over {' or '.join(map(str, seeds))} seed(s)."
    header = [f"{category.capitalize()} {kind}" for category in categories for kind in "CI"]
    quote = "The quoted rows are from the supplement of Hong et al. (2021)."
    chance = f"Retrieval is top-1 among {CANDIDATES} candidates, so chance is {100 / CANDIDATES}."
    tables = {
        "parts_trees": Table(f"Corpus (C) and instance (I) F1 {basis} {quote}", ("Trees", *header), tuple(trees)),
        "parts_measures": Table(
            f"Accuracy {basis} {chance}", ("Measure", *map(str.title, categories)), tuple(measures)
        ),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _systems(having: pd.DataFrame, rows: pd.DataFrame, names: dict[str, str]) -> list[tuple[str, pd.DataFrame]]:
    """The label and the `rows` of each variant in `having`, in the order of `names`, defaults first."""
    return [
        (
            label if variant == "default" else f"{label}, {variant}",
            rows[(rows.system == key) & (rows.variant == variant)],
        )
        for key, label in names.items()
        for variant in sorted(set(having.variant[having.system == key]), key=lambda name: (name != "default", name))
    ]
