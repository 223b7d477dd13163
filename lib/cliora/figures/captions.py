"""What tables and plots call each metric, and how a caption names the runs behind them."""

import re
from collections.abc import Collection

import pandas as pd

from cliora.evaluation.metrics import MIN_IOU
from cliora.figures.latex import Typeset
from cliora.figures.report import Report

HEADLINE = ("corpus_f1", "grounding_accuracy", "ccrr")
_TITLES = {
    "corpus_f1": Typeset("Corpus F1", "Corpus $F_1$"),
    "sentence_f1": Typeset("Sentence F1", "Sentence $F_1$"),
    "grounding_accuracy": "Grounding",
    "grounding_accuracy_any_box": "Any-box accuracy",
    "ccrr": "CCRR",
    "attachment_accuracy": "Attachment",
    "reconstruction": "Reconstruction loss",
}
# By configuration field: the metrics that it acts on, its value when off, and its name.
_PRIORS = {
    "right_edge": ("f1", 0, "a right-edge bonus"),
    "teacher_weight": ("f1", 0, "an induced grammar as teacher"),
    "head_initial": ("f1", 0, "a right-branching start"),
    "region_prior": ("grounding", 0, "a box prior"),
    "relative_prior": ("grounding", 0, "a box prior"),
    "head_word": ("grounding", False, "the last word as head"),
    "plural_boxes": ("grounding", 1, "unions for plurals"),
    "lexicon": ("grounding", False, "learned heads and plurals"),
}


def title_of(metric: str) -> str:
    if metric.startswith("recall_length_"):
        return f"Recall, {metric.removeprefix('recall_length_')} words"
    return f"{metric.removeprefix('recall_')} recall" if metric.startswith("recall_") else _TITLES.get(metric, metric)


def shown_split(report: Report, split: str = "test") -> str:
    """`split`, or ``val`` for a corpus without it."""
    return split if (report.tables["results"].split == split).any() else "val"


def has_spread(rows: pd.DataFrame) -> bool:
    return "seed" in rows and bool((rows.groupby("label").seed.nunique() > 1).any())


def caption_of(report: Report, subject: str, split: str, rows: pd.DataFrame, spread: str = "Mean ±") -> str:
    """The `subject`, the runs behind `rows` and, where they have several seeds, what the `spread` is."""
    variant = report.variant("cliora")
    runs = [f"{report.corpus}, {split} split", f"variant {variant}" * (variant != "default"), report.basis(rows)]
    seeded = rows[[report.row(name).seeded for name in rows.name]] if "name" in rows and len(rows) else rows
    return f"{subject} ({'; '.join(filter(None, runs))})." + f" {spread} one standard deviation." * (
        bool(spread) and has_spread(seeded)
    )


def counting(report: Report, metrics: Collection[str]) -> str:
    """The choices of the protocol that bear on these metrics, each after a space."""
    punctuation = "kept" if "keep_punctuation" in report.variant("right") else "removed"
    trees, boxes = any("f1" in metric for metric in metrics), any("f1" not in metric for metric in metrics)
    return f" Punctuation is {punctuation}." * trees + f" A box is right at IoU ≥ {MIN_IOU}." * boxes


def priors(report: Report, rows: pd.DataFrame, metrics: Collection[str]) -> str:
    """Which of `rows` have a prior or other help that their papers lack, after a space; or nothing."""
    kinds = [field for field, (on, *_) in _PRIORS.items() if any(on in m or m == "ccrr" for m in metrics)]
    names = ["diora" if name == "diora_maf_star" else name for name in rows.name.unique()]
    models, clauses = {report.row(name).label: report.model(name) for name in names}, dict[str, list[str]]()
    for field in kinds:
        on, neutral, words = _PRIORS[field]
        having = [label for label, model in models.items() if model.get(field, neutral) != neutral]
        having = [label for label in having if on == "f1" or models[label].get("feature_dim")]  # DIORA has no boxes
        # VG-NSL+HI's is in its name. A system's variants go by the system.
        having = [re.split("[,†]", label)[0] for label in having if not label.endswith("+HI")]
        if having:
            clauses.setdefault(_listed([*dict.fromkeys(having)]), []).append(words)
    said = "; ".join(f"{_listed(words)} in {systems}" for systems, words in clauses.items())
    return f" Help that their papers lack: {said}." if said else ""


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
